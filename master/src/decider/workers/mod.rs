//! The table of workers: those that are in the cluster, those that have gone lately, and the drains that name them.

mod doubt;
mod drains;
mod worker;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use hearth_common::model::executor::{WorkerInfo, WorkerState};
use hearth_common::model::ids::WorkerId;
use hearth_common::model::resources::Resources;
use hearth_common::protocol::Member;
use hearth_common::time::Timestamp;
use hearth_common::transport::address::Address;
use hearth_common::view::WorkerView;

pub(super) use self::doubt::recheck_interval;
use self::drains::Drains;
pub(super) use self::worker::Worker;
use super::clock::Jump;
use super::context::Context;
use super::drivers::Drivers;
use super::journal::Urgency;
use super::timers::Timer;
use crate::records::DrainRecord;

const MAX_GONE_WORKERS: usize = 1_000;

#[derive(Clone, Copy)]
pub(super) enum Departure<'a> {
    Left,
    /// With the reason, for the log.
    Lost(&'a str),
}

struct Gone {
    info: WorkerInfo,
    state: WorkerState,
    /// On the steady clock.
    at: Timestamp,
}

pub(super) struct Workers {
    by_id: BTreeMap<WorkerId, Worker>,
    by_address: BTreeMap<Address, BTreeSet<WorkerId>>,
    /// Oldest first.
    gone: VecDeque<Gone>,
    /// When each worker joined that has taken no other's place. It may yet turn out to be a restart of one that is silent.
    newcomers: BTreeMap<WorkerId, Timestamp>,
    drains: Drains,
    /// When the log last said that the master doubts itself.
    doubt_logged_at: Option<Timestamp>,
}

impl Workers {
    pub(super) fn restore(stored: Vec<WorkerInfo>, drains: BTreeMap<String, DrainRecord>, cx: &mut Context) -> Self {
        let (by_id, by_address, gone, newcomers, doubt_logged_at) = Default::default();
        let mut workers = Self { by_id, by_address, gone, newcomers, drains: Drains::new(drains), doubt_logged_at };
        for info in stored {
            let id = workers.insert(info, cx).id().clone();
            // No driver is connected yet, so this news goes to nobody.
            workers.review(&id, cx);
        }
        workers
    }

    pub(super) fn get(&self, id: &WorkerId) -> Option<&Worker> {
        self.by_id.get(id)
    }

    pub(super) fn get_mut(&mut self, id: &WorkerId) -> Option<&mut Worker> {
        self.by_id.get_mut(id)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Worker> {
        self.by_id.values()
    }

    pub(super) fn ids(&self) -> Vec<WorkerId> {
        self.by_id.keys().cloned().collect()
    }

    pub(super) fn members(&self) -> Vec<Member> {
        self.iter().map(Worker::member).collect()
    }

    /// The worker that has registered, which joins the cluster unless it is known.
    pub(super) fn find_or_join(&mut self, info: WorkerInfo, cx: &mut Context) -> &mut Worker {
        if !self.by_id.contains_key(&info.id) {
            let WorkerInfo { id, node, address, resources, .. } = &info;
            log::info!("worker {id} joined from {address} as node {node}, with {resources}");
            cx.journal.facts(Urgency::Lazy).workers.insert(id.clone(), Some(info.clone()));
            if !self.unlist_predecessor(&info) {
                self.newcomers.insert(id.clone(), cx.now());
            }
            let address = address.clone();
            self.insert(info.clone(), cx);
            self.redial_rivals(&address, cx);
        }
        self.insert(info, cx)
    }

    /// Call it once nothing runs there any more.
    pub(super) fn remove(&mut self, id: &WorkerId, departure: Departure, cx: &mut Context) {
        let Some(worker) = self.by_id.remove(id) else { return };
        assert!(worker.executors().is_empty(), "worker {id} goes before its executors");
        let info = worker.info().clone();
        let state = match departure {
            Departure::Left => {
                log::info!("worker {id} on {} has left", info.node);
                WorkerState::Left
            }
            Departure::Lost(why) => {
                log::warn!("lost worker {id} on {}: {why}", info.node);
                cx.metrics.workers_lost += 1;
                WorkerState::Lost
            }
        };
        cx.journal.facts(Urgency::Binding).workers.insert(id.clone(), None);
        self.drains.lift(id.as_str(), &mut cx.journal);
        cx.scheduler.remove_worker(id);
        for timer in [Timer::WorkerSilence, Timer::Redial, Timer::DrainDeadline] {
            cx.timers.cancel(&timer(id.clone()));
        }
        if let Some(sharing) = self.by_address.get_mut(&info.address) {
            sharing.remove(id);
            if sharing.is_empty() {
                self.by_address.remove(&info.address);
            }
        }
        self.newcomers.remove(id);
        if let Some(successor) = self.successor(&worker) {
            self.newcomers.remove(&successor);
            return;
        }
        if self.gone.len() == MAX_GONE_WORKERS {
            self.gone.pop_front();
        }
        self.gone.push_back(Gone { info, state, at: cx.now() });
    }

    /// Whether `target` names workers, and all of them are in the cluster and within their timeout.
    pub(super) fn has_nothing_to_forget(&self, target: &str) -> bool {
        let has_gone = self.gone.iter().any(|gone| is_named(&gone.info, target));
        !has_gone && self.overdue(target).is_empty() && self.named(target).next().is_some()
    }

    pub(super) fn overdue(&self, target: &str) -> Vec<WorkerId> {
        self.named(target).filter(|worker| worker.is_overdue()).map(|worker| worker.id().clone()).collect()
    }

    /// Drops those that have gone from the lists. A node with no worker left loses its drain too.
    pub(super) fn forget(&mut self, target: &str, cx: &mut Context) {
        self.gone.retain(|gone| !is_named(&gone.info, target));
        if self.named(target).next().is_none() {
            self.drains.lift(target, &mut cx.journal);
        }
    }

    /// Whether a peer's silence of `timeout` is that peer's fault, and not the master's.
    pub(super) fn hears_enough(&self, timeout: Duration, now: Timestamp) -> bool {
        doubt::hears_enough(self.by_id.values().map(Worker::contact), timeout, now)
    }

    /// For a worker whose timeout has run out: how long it has been silent, unless the master suspects itself.
    pub(super) fn blame_for_silence(&mut self, id: &WorkerId, cx: &Context) -> Option<Duration> {
        let (worker, timeout, now) = (self.get(id)?, cx.settings.worker_timeout, cx.now());
        let silence = now.since(worker.contact().heard_at());
        let contacts = self.by_id.values().map(Worker::contact);
        if self.hears_enough(timeout, now) || doubt::has_run_out_of_patience(silence, contacts, &cx.settings, now) {
            return Some(silence);
        }
        if self.doubt_logged_at.is_none_or(|logged_at| now.since(logged_at) > silence) {
            log::warn!("this master hears too few workers, so it may be cut off itself: it counts nobody as lost yet");
            self.doubt_logged_at = Some(now);
        }
        None
    }

    /// After a change to anything that decides whether the worker takes work. Also returns the news for drivers.
    pub(super) fn review(&mut self, id: &WorkerId, cx: &mut Context) -> Option<(&Worker, Option<Member>)> {
        let worker = self.by_id.get_mut(id)?;
        let news = worker.review(&self.drains, cx);
        Some((worker, news))
    }

    /// Whether `target` is a worker's id or a node, even one whose workers are down.
    pub(super) fn knows(&self, target: &str) -> bool {
        let has_gone = self.gone.iter().any(|gone| is_named(&gone.info, target));
        has_gone || self.drains.contains(target) || self.named(target).next().is_some()
    }

    /// If `target` is a worker's id, and the whole node of that worker is drained: the node.
    pub(super) fn drained_node_of(&self, target: &str) -> Option<&str> {
        let mut nodes = self.named(target).map(|worker| worker.info().node.as_str());
        nodes.find(|node| *node != target && self.drains.contains(node))
    }

    /// Returns the workers to review.
    pub(super) fn drain(&mut self, target: &str, within: Option<Duration>, cx: &mut Context) -> Vec<WorkerId> {
        let deadline = within.map(|within| cx.wall() + within);
        // A drain by id ends with its worker, so one that has gone gets none.
        if self.gone.iter().all(|gone| gone.info.id.as_str() != target || gone.info.node == target) {
            self.drains.set(target, DrainRecord { deadline }, &mut cx.journal);
        }
        self.named(target).map(|worker| worker.id().clone()).collect()
    }

    /// Returns the workers to review.
    pub(super) fn undrain(&mut self, target: &str, cx: &mut Context) -> Vec<WorkerId> {
        let workers: Vec<_> = self.named(target).map(|worker| worker.id().clone()).collect();
        for name in workers.iter().map(WorkerId::as_str).chain([target]) {
            self.drains.lift(name, &mut cx.journal);
        }
        workers
    }

    /// Review every worker afterwards.
    pub(super) fn follow_clock(&mut self, jump: Jump, cx: &mut Context) {
        self.drains.follow_clock(jump, &mut cx.journal);
    }

    /// Where a log may be: with the worker that wrote it or, if that is lost, with the others on its node.
    pub(super) fn log_holders(&self, writer: &WorkerId, node: &str) -> Vec<Address> {
        match self.get(writer) {
            Some(worker) => vec![worker.info().address.clone()],
            None => {
                let on_node = self.iter().map(Worker::info).filter(|info| info.node == node);
                on_node.map(|info| info.address.clone()).collect()
            }
        }
    }

    /// Of all, or of those that `target` names.
    pub(super) fn views(&self, target: Option<&str>, drivers: &Drivers, cx: &Context) -> Vec<WorkerView> {
        let is_wanted = |info: &WorkerInfo| target.is_none_or(|target| is_named(info, target));
        let is_recent = |gone: &Gone| cx.now().since(gone.at) < cx.settings.show_lost_workers;
        let gone = self.gone.iter().filter(|gone| is_wanted(&gone.info) && is_recent(gone));
        let gone = gone.map(|gone| worker::plain_view(&gone.info, gone.state, Resources::default()));
        let present = self.iter().filter(|worker| is_wanted(worker.info()));
        let mut views: Vec<_> =
            present.map(|worker| worker.view(drivers.count_on(worker.id()), cx)).chain(gone).collect();
        views.sort_by(|a, b| a.node.cmp(&b.node));
        views
    }

    pub(super) fn check_invariants(&self, cx: &Context) {
        assert_eq!(self.by_address.values().flatten().count(), self.by_id.len());
        for (id, worker) in &self.by_id {
            assert!(cx.timers.is_set(&Timer::WorkerSilence(id.clone())), "{id} could stay silent for ever");
            assert_eq!(worker.is_connected(), cx.sessions.of_worker(id).is_some(), "the session of {id}");
        }
    }

    /// A worker that has restarted is listed once. Returns whether `joiner` takes the place of one that has gone.
    fn unlist_predecessor(&mut self, joiner: &WorkerInfo) -> bool {
        let listed = self.gone.len();
        let is_same =
            |old: &WorkerInfo| old.id == joiner.id || (old.address == joiner.address && old.node == joiner.node);
        self.gone.retain(|gone| !is_same(&gone.info));
        // With `--port 0` it comes back at another port.
        if self.gone.len() == listed
            && let Some(latest) = self.gone.iter().rposition(|gone| is_on_same_machine(&gone.info, joiner))
        {
            self.gone.remove(latest);
        }
        self.gone.len() < listed
    }

    /// The worker that took the place of `departed` before the master knew that it had gone.
    fn successor(&self, departed: &Worker) -> Option<WorkerId> {
        let later = self.newcomers.iter().filter(|(_, joined)| **joined > departed.contact().heard_at());
        let mut later = later.filter_map(|(id, _)| self.get(id));
        later.find(|worker| is_on_same_machine(worker.info(), departed.info())).map(|worker| worker.id().clone())
    }

    fn insert(&mut self, info: WorkerInfo, cx: &mut Context) -> &mut Worker {
        self.by_address.entry(info.address.clone()).or_default().insert(info.id.clone());
        self.by_id.entry(info.id.clone()).or_insert_with(|| Worker::new(info, cx))
    }

    /// Of several workers with one address, either one has restarted or one advertises another's. Whoever answers
    /// there keeps it.
    fn redial_rivals(&self, address: &Address, cx: &mut Context) {
        let Some(rivals) = self.by_address.get(address).filter(|rivals| rivals.len() > 1) else { return };
        for rival in rivals.iter().filter_map(|id| self.get(id)) {
            rival.redial(cx);
        }
    }

    fn named(&self, target: &str) -> impl Iterator<Item = &Worker> {
        self.iter().filter(move |worker| is_named(worker.info(), target))
    }
}

fn is_named(worker: &WorkerInfo, target: &str) -> bool {
    worker.node == target || worker.id.as_str() == target
}

fn is_on_same_machine(one: &WorkerInfo, other: &WorkerInfo) -> bool {
    one.node == other.node && one.address.host == other.address.host
}
