//! Draining: a worker gets no new work, and what it has may finish until a deadline.

use std::time::Duration;

use hearth_common::executor::KillReason;
use hearth_common::ids::WorkerId;
use hearth_common::protocol::{MasterToClient, Refusal, RefusalKind};
use hearth_common::text::closest;
use hearth_common::time::Timestamp;

use super::Cluster;
use super::journal::Pace;
use super::timers::{Timer, earliest};
use super::worker::Worker;
use crate::records::DrainRecord;

impl Cluster {
    /// A node's drain also binds the workers that join it later.
    pub(super) fn drain(&mut self, target: &str, within: Option<Duration>, now: Timestamp) -> Result<(), Refusal> {
        let workers = self.workers_named(target)?;
        self.set_drain(target, Some(DrainRecord { deadline: within.map(|within| now + within) }));
        workers.iter().for_each(|worker| self.review_worker(worker, now));
        Ok(())
    }

    pub(super) fn undrain(&mut self, target: &str, now: Timestamp) -> Result<(), Refusal> {
        let workers = self.workers_named(target)?;
        let mut nodes = workers.iter().map(|worker| &self.workers[worker].info.node);
        if let Some(node) = nodes.find(|node| *node != target && self.drains.contains_key(*node)) {
            return Err(RefusalKind::Conflict.because(format!("all of node {node} is drained: undrain the node")));
        }
        self.set_drain(target, None);
        for worker in &workers {
            self.set_drain(worker.as_str(), None);
            self.review_worker(worker, now);
        }
        Ok(())
    }

    fn set_drain(&mut self, target: &str, drain: Option<DrainRecord>) {
        self.journal.changes(Pace::Binding).drains.insert(target.to_owned(), drain);
        match drain {
            Some(drain) => self.drains.insert(target.to_owned(), drain),
            None => self.drains.remove(target),
        };
    }

    /// May be empty, for a node whose workers are down.
    fn workers_named(&self, target: &str) -> Result<Vec<WorkerId>, Refusal> {
        let named = self.workers.values().filter(|worker| worker.answers_to(target));
        let named: Vec<_> = named.map(|worker| worker.info.id.clone()).collect();
        let was_lost = self.lost_workers.iter().any(|(_, lost)| lost.node == target);
        if !named.is_empty() || was_lost || self.drains.contains_key(target) {
            return Ok(named);
        }
        let hint = match closest(target, self.workers.values().map(|worker| worker.info.node.as_str())) {
            Some(node) => format!("did you mean {node}?"),
            None => "`hearth status` lists them".to_owned(),
        };
        Err(RefusalKind::NotFound.because(format!("there is no node or worker {target:?}: {hint}")))
    }

    pub(super) fn drain_of(&self, worker: &Worker) -> Option<DrainRecord> {
        let names = [worker.info.node.as_str(), worker.info.id.as_str()];
        let ordered = names.into_iter().filter_map(|name| self.drains.get(name).copied());
        let own = worker.leaves_at.map(|at| DrainRecord { deadline: Some(at) });
        ordered.chain(own).reduce(|a, b| DrainRecord { deadline: earliest(a.deadline, b.deadline) })
    }

    /// Works out whether the worker drains and whether it takes work, and acts on that.
    pub(super) fn review_worker(&mut self, id: &WorkerId, now: Timestamp) {
        let drain = self.drain_of(&self.workers[id]);
        let worker = self.workers.get_mut(id).expect("it was just read");
        let was_draining = std::mem::replace(&mut worker.drain, drain).is_some();
        let is_open = worker.is_open();
        self.scheduler.set_draining(id, !is_open);
        if was_draining != drain.is_some() {
            self.tell_drivers(&MasterToClient::WorkerUpdated(self.workers[id].member()));
        }
        match drain.and_then(|drain| drain.deadline) {
            Some(deadline) => self.timers.set(Timer::DrainDeadline(id.clone()), deadline),
            None => self.timers.cancel(&Timer::DrainDeadline(id.clone())),
        }
        if drain.is_some() {
            self.warn_of_drain(id, now);
        }
        if is_open {
            self.wake_driverless(now);
        }
    }

    /// A plain service has nobody to act on a warning, and would run twice if it were replaced before the deadline.
    fn warn_of_drain(&mut self, id: &WorkerId, now: Timestamp) {
        for (app, executor) in self.workers[id].executors.clone() {
            if !self.applications[&app].is_plain_service() {
                self.dismiss_executor(&app, executor, KillReason::Drained, None, now);
            }
        }
    }

    /// The deadline has come.
    pub(super) fn evacuate(&mut self, id: &WorkerId, now: Timestamp) {
        for (app, executor) in self.workers[id].executors.clone() {
            self.kill_executor(&app, executor, KillReason::Drained, now);
        }
        for app in self.workers[id].drivers.clone() {
            self.move_driver(&app, KillReason::Drained, now);
        }
    }
}
