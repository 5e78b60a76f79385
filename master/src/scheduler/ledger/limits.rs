//! A worker's capacity and a queue's or a user's maximum are one thing, a limit. This reads what is planned on each.

use std::collections::BTreeSet;
use std::iter;

use hearth_common::time::Timestamp;

use super::Ledger;
use crate::scheduler::executor::{Executor, NOT_YET, State};
use crate::scheduler::keys::{AppKey, ExecutorKey, PromiseKey, QueueKey, WorkerKey};
use crate::scheduler::load::Load;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::scheduler) enum Limit {
    Worker(WorkerKey),
    Maximum(QueueKey),
}

impl Ledger {
    /// All whose limits bind the application: its queues, lowest first, and then the limits on its user.
    pub(in crate::scheduler) fn queues_over(&self, app: AppKey) -> impl Iterator<Item = QueueKey> {
        let app = &self.apps[app];
        self.queues.lineage(app.queue).chain(app.user_limits.iter().copied())
    }

    pub(in crate::scheduler) fn maximums_of(&self, app: AppKey) -> impl Iterator<Item = QueueKey> {
        self.queues_over(app).filter(|queue| self.queues[*queue].has_maximum())
    }

    pub(in crate::scheduler) fn limits_of(&self, app: AppKey, worker: WorkerKey) -> impl Iterator<Item = Limit> {
        iter::once(Limit::Worker(worker)).chain(self.maximums_of(app).map(Limit::Maximum))
    }

    /// Whether `more` fits on the limit beside `load`.
    pub(in crate::scheduler) fn admits(&self, limit: Limit, load: &Load, more: &Load) -> bool {
        match limit {
            Limit::Worker(worker) => load.admits(more, &self.workers[worker].capacity),
            Limit::Maximum(queue) => self.queues[queue].max.passed_by(load.sum(), more.sum()).is_none(),
        }
    }

    /// What is in use now.
    pub(in crate::scheduler) fn used(&self, limit: Limit) -> Load {
        match limit {
            Limit::Worker(worker) => self.workers[worker].used.clone(),
            Limit::Maximum(queue) => self.queues[queue].used.clone().into(),
        }
    }

    /// What is in use or promised.
    fn claimed(&self, limit: Limit) -> Load {
        match limit {
            Limit::Worker(worker) => self.workers[worker].claimed().into_owned(),
            Limit::Maximum(queue) => self.queues[queue].claimed().into_owned().into(),
        }
    }

    /// What is in use or promised, less what is going.
    pub(in crate::scheduler) fn planned(&self, limit: Limit) -> Load {
        match limit {
            Limit::Worker(worker) => Load::of(self.executors_on(worker).filter(|executor| !executor.is_going())),
            Limit::Maximum(queue) => self.queues[queue].claimed().saturating_sub(&self.queues[queue].going).into(),
        }
    }

    /// What is in use, less what is leaving.
    fn running(&self, limit: Limit) -> Load {
        let mut load = self.planned(limit);
        for executor in self.plans_on(limit) {
            match executor.state {
                State::Promised(_) => load.count_out(executor),
                State::Running | State::Finishing | State::Leaving => load.count_in(executor),
            }
        }
        load
    }

    pub(in crate::scheduler) fn executors_on(&self, worker: WorkerKey) -> impl Iterator<Item = &Executor> {
        self.workers[worker].executors.iter().map(|key| &self.executors[*key])
    }

    /// The promised executors and the victims on a limit.
    pub(in crate::scheduler) fn plans_on(&self, limit: Limit) -> impl Iterator<Item = &Executor> {
        let (on_worker, under_maximum) = match limit {
            Limit::Worker(worker) => (Some(&self.workers[worker].executors), None),
            Limit::Maximum(queue) => (None, Some(&self.queues[queue].plans)),
        };
        let keys = on_worker.into_iter().flatten().chain(under_maximum.into_iter().flatten());
        keys.map(|key| &self.executors[*key]).filter(|it| it.promise().is_some() || it.victim.is_some())
    }

    /// The promises, older than `before`, that would not fit on the limit beside `more` once their victims have gone.
    pub(in crate::scheduler) fn conflicts(&self, limit: Limit, more: &Load, before: PromiseKey) -> Vec<PromiseKey> {
        if self.admits(limit, &self.claimed(limit), more) {
            return Vec::new();
        }
        let plans = self.plans_on(limit).filter_map(|it| Some((it.promise().or(it.awaited_by())?, it)));
        let mut plans = Vec::from_iter(plans.filter(|(promise, _)| *promise < before));
        plans.sort_by_key(|(promise, _)| *promise);
        let (mut load, mut conflicts) = (self.running(limit), Vec::new());
        for step in plans.chunk_by(|a, b| a.0 == b.0) {
            for (_, executor) in step {
                match executor.state {
                    State::Promised(_) => load.count_in(executor),
                    State::Running | State::Finishing | State::Leaving => load.count_out(executor),
                }
            }
            if step.iter().any(|(_, executor)| executor.promise().is_some()) && !self.admits(limit, &load, more) {
                conflicts.push(step[0].0);
            }
        }
        conflicts
    }

    /// What the promise needs of each of its limits, the workers first.
    pub(in crate::scheduler) fn needs(&self, key: PromiseKey) -> impl Iterator<Item = (Limit, Load)> {
        let promise = &self.promises[&key];
        let worker_of = |place: ExecutorKey| self.executors[place].worker;
        let load_of = |places: &[ExecutorKey]| Load::of(places.iter().map(|place| &self.executors[*place]));
        let by_worker = promise.places.chunk_by(move |a, b| worker_of(*a) == worker_of(*b));
        let on_workers = by_worker.map(move |places| (Limit::Worker(worker_of(places[0])), load_of(places)));
        let maximums = self.maximums_of(promise.ask.app);
        on_workers.chain(maximums.map(move |queue| (Limit::Maximum(queue), load_of(&promise.places))))
    }

    /// The first limit on which the promise does not fit now, or would keep an older promise waiting.
    pub(in crate::scheduler) fn obstacle(&self, key: PromiseKey) -> Option<Limit> {
        let is_obstacle = |(limit, need): &(Limit, Load)| {
            !self.admits(*limit, &self.used(*limit), need) || !self.conflicts(*limit, need, key).is_empty()
        };
        self.needs(key).find(is_obstacle).map(|(limit, _)| limit)
    }

    /// When the promise fits at the latest, where the time limits of its victims tell.
    pub(in crate::scheduler) fn latest_start(&self, key: PromiseKey) -> Option<Timestamp> {
        let mut latest = self.now;
        for (limit, need) in self.needs(key) {
            if self.admits(limit, &self.claimed(limit), &need) {
                continue;
            }
            let mut load = self.running(limit);
            let mut ends = Vec::new();
            for executor in self.plans_on(limit) {
                if executor.promise().is_some_and(|other| other < key) {
                    load.count_in(executor);
                } else if executor.awaited_by().is_some() {
                    let recall_at = executor.victim.and_then(|victim| victim.recall_at);
                    ends.extend(self.latest_end(executor, recall_at).map(|end| (end, executor)));
                }
            }
            ends.sort_by_key(|(end, _)| std::cmp::Reverse(*end));
            while !self.admits(limit, &load, &need) {
                let (end, victim) = ends.pop()?;
                load.count_out(victim);
                latest = latest.max(end);
            }
        }
        Some(latest)
    }

    /// When a running executor is gone at the latest, if it is asked for at `recall_at`.
    pub(in crate::scheduler) fn latest_end(&self, it: &Executor, recall_at: Option<Timestamp>) -> Option<Timestamp> {
        let work = &self[it.ask].work;
        let after_task = recall_at.and_then(|recall_at| {
            if work.idle.contains(&it.id) {
                return Some(recall_at);
            }
            let task_started = work.last_start.map_or(recall_at, |start| start.max(it.started).min(recall_at));
            Some(task_started + work.task_limit?)
        });
        let ends = after_task.into_iter().chain(self.apps[it.ask.app].deadline);
        ends.min().filter(|end| *end < NOT_YET && it.state == State::Running).map(|end| end.max(self.now))
    }

    pub(in crate::scheduler) fn promises_on(&self, limit: Limit) -> BTreeSet<PromiseKey> {
        self.plans_on(limit).filter_map(Executor::promise).collect()
    }
}
