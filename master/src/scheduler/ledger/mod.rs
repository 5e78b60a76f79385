//! The scheduler's books. Every change to workers, applications, executors and promises is made here, so that the
//! sums and indexes follow it.

mod admission;
mod amendments;
mod demand;
mod drivers;
mod fifo;
mod holdings;
mod invariants;
mod limits;
mod locations;
mod members;
mod promises;
mod quotas;
mod recent_use;

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::ops::{Index, IndexMut};

use hearth_common::model::executor::WorkerInfo;
use hearth_common::model::ids::{AppId, ExecutorId};
use hearth_common::time::Timestamp;
use rustc_hash::FxHashMap;
use slab::Slab;

use self::fifo::FifoOrder;
pub(super) use self::holdings::Chosen;
pub(super) use self::limits::Limit;
use self::locations::MembershipChanges;
pub(super) use self::promises::{Kind, Plan, Promise};
use super::amounts::Amounts;
use super::app::{App, Ask};
use super::cohorts::Cohorts;
use super::config::{QueueConfig, lineage};
use super::executor::Executor;
use super::keys::{AppKey, AskKey, ExecutorKey, PromiseKey, QueueKey, WorkerKey};
use super::options::SchedulerOptions;
use super::queues::{Origin, Queue, Queues};
use super::usage::Usage;
use super::waits::Waits;
use super::workers::Workers;

#[derive(Debug)]
pub(super) struct Ledger {
    pub options: SchedulerOptions,
    pub config: QueueConfig,
    pub workers: Workers,
    pub queues: Queues,
    pub apps: Slab<App>,
    pub executors: Slab<Executor>,
    pub waits: Waits,
    pub cohorts: Cohorts,
    pub usage: Usage,
    pub promises: BTreeMap<PromiseKey, Promise>,
    /// The one promise that stands outside the fair order.
    pub turn: Option<PromiseKey>,
    /// The applications that have executors.
    pub holders: BTreeSet<AppKey>,
    /// The applications that the guard on drivers watches: those that have drivers, and those that a task waits for.
    pub guarded: BTreeSet<AppKey>,
    /// The executors whose tasks wait for one of those, as of the last pass.
    waiters: BTreeSet<(AppKey, ExecutorId)>,
    /// The latest time that the scheduler was told.
    pub now: Timestamp,
    /// The grants made so far.
    pub grants: u64,
    pub dirty: Dirty,
    app_keys: FxHashMap<AppId, AppKey>,
    fifo_order: FifoOrder,
    /// When every user's recent use is to be read again.
    next_reading: Timestamp,
    /// The applications that a limit on running applications holds back, by arrival.
    held_back: BTreeMap<u64, AppKey>,
    /// The victims that are yet to be recalled.
    recalls: BTreeSet<(Timestamp, ExecutorKey)>,
    /// Numbers applications, waits and promises in the order in which they come.
    arrivals: u64,
}

/// What has changed since the last pass, and so what the next one must look at.
#[derive(Debug, Default)]
pub(super) struct Dirty {
    /// Something changed that may allow a grant.
    pub any: bool,
    /// An application that the guard on drivers watches has changed.
    pub drivers: bool,
    pub membership: MembershipChanges,
    /// Workers that gained room, or gained or lost a promise. Some may have been removed since.
    pub workers: Vec<WorkerKey>,
    /// Asks whose requests no longer match their hints.
    pub asks: BTreeSet<AskKey>,
    /// Promises that fit on their workers, and wait for room under another limit.
    pub promises: BTreeSet<PromiseKey>,
    /// The queues in which executors have ended. Some may have been removed since.
    recent_uses: Vec<QueueKey>,
    /// Applications whose quotas may be out of date.
    quotas: BTreeSet<AppKey>,
}

impl Ledger {
    pub(super) fn new(options: SchedulerOptions, config: QueueConfig) -> Self {
        Self {
            queues: Queues::new(&config, BTreeMap::new(), options.policy, Amounts::default()),
            usage: Usage::new(options.usage_half_life),
            fifo_order: FifoOrder::new(),
            next_reading: Timestamp::default(),
            options,
            config,
            workers: Workers::default(),
            apps: Slab::new(),
            executors: Slab::new(),
            waits: Waits::default(),
            cohorts: Cohorts::default(),
            promises: BTreeMap::new(),
            turn: None,
            holders: BTreeSet::new(),
            guarded: BTreeSet::new(),
            waiters: BTreeSet::new(),
            now: Timestamp::default(),
            recalls: BTreeSet::new(),
            grants: 0,
            dirty: Dirty::default(),
            app_keys: FxHashMap::default(),
            held_back: BTreeMap::new(),
            arrivals: 0,
        }
    }

    pub(super) fn app_key(&self, id: &AppId) -> Option<AppKey> {
        self.app_keys.get(id).copied()
    }

    pub(super) fn apps(&self) -> impl Iterator<Item = (AppKey, &App)> {
        self.apps.iter().map(|(key, app)| (AppKey::new(key), app))
    }

    /// A copy, for changing the applications one by one.
    pub(super) fn app_keys(&self) -> Vec<AppKey> {
        self.apps().map(|(key, _)| key).collect()
    }

    pub(super) fn add_worker(&mut self, info: &WorkerInfo) {
        let worker = self.workers.add(info);
        self.dirty.membership.note(&self.workers[worker]);
        self.end_evictions();
    }

    pub(super) fn set_draining(&mut self, worker: WorkerKey, draining: bool) {
        if self.workers[worker].draining != draining {
            self.workers.set_draining(worker, draining);
            for promise in self.promises_on(Limit::Worker(worker)) {
                self.cancel_promise(promise);
            }
            self.dirty.membership.note(&self.workers[worker]);
        }
    }

    pub(super) fn remove_worker(&mut self, worker: WorkerKey) {
        self.set_draining(worker, true);
        while let Some(executor) = self.workers[worker].executors.last() {
            self.release(*executor);
        }
        self.dirty.membership.note(&self.workers[worker]);
        assert_eq!(*self.workers[worker].used.sum(), Amounts::NOTHING, "a worker with no executors has nothing in use");
        self.workers.remove(worker);
    }

    /// Follows the workers that came, went or drained. Percentages and ranks are relative to the cluster's size, so
    /// those of every queue and application may change.
    pub(super) fn follow_workers(&mut self) {
        let membership = mem::take(&mut self.dirty.membership);
        let old_maximums = Vec::from_iter(self.queues.with_user_limits().map(|(key, queue)| (key, queue.max.clone())));
        self.queues.resize(self.workers.total());
        for (key, old) in old_maximums {
            if self.queues[key].max.iter().any(|(kind, max)| old.get(kind).is_none_or(|old| max < old)) {
                self.cancel_promises_over(key);
            }
        }
        let mut hostings = BTreeMap::new();
        for key in self.app_keys() {
            for ask in self.apps[key].ask_keys(key) {
                let request = (self[ask].shape.clone(), self[ask].constraints.clone(), self.most_per_node(ask));
                let hosting = *hostings.entry((request, self[ask].is_privileged)).or_insert_with(|| self.hosting(ask));
                self.update_capacity(ask, hosting);
                self.follow_membership(ask, &membership);
            }
            self.refresh(key);
        }
        self.dirty.any = true;
    }

    /// Cancels the promises that a lowered maximum has no room for, youngest first.
    fn cancel_promises_over(&mut self, queue: QueueKey) {
        let limit = Limit::Maximum(queue);
        for promise in self.promises_on(limit).into_iter().rev() {
            let planned = self.planned(limit);
            if self.queues[queue].max.passed_by(&Amounts::NOTHING, planned.sum()).is_some() {
                self.cancel_promise(promise);
            }
        }
    }

    /// The named queue at `path`, which is made if it is not there.
    pub(super) fn provide_queue(&mut self, path: &str) -> QueueKey {
        // An empty queue stays in the tree until the next rebuild, and may have been made to hold other queues.
        let is_outdated = |queue: &Queue| queue.origin == Origin::OnDemand && queue.present == 0 && queue.is_parent;
        if self.queues.key(path).is_none_or(|key| is_outdated(&self.queues[key])) {
            self.rebuild_queues(Some(path));
        }
        self.queues.key(path).expect("the queue was just added")
    }

    /// Builds the queues afresh, for a new configuration. The queue `also` is there afterwards even if the
    /// configuration lacks it. Promises stay, where the new maximums have room for them.
    pub(super) fn rebuild_queues(&mut self, also: Option<&str>) {
        self.cohorts = Cohorts::default();
        let occupied = self.queues.named().filter(|(_, queue)| queue.present > 0);
        let needed = occupied.map(|(_, queue)| queue.path.as_str()).chain(also).flat_map(lineage);
        let old_rules = |path| self.queues.key(path).map(|key| self.queues[key].rules.clone()).unwrap_or_default();
        let others = needed.filter(|path| !self.config.queues().contains_key(*path));
        let others = others.map(|path| (path.to_owned(), old_rules(path))).collect();
        let queues = Queues::new(&self.config, others, self.options.policy, self.workers.total().clone());
        let old = mem::replace(&mut self.queues, queues);
        for key in self.app_keys() {
            let app = &mut self.apps[key];
            let queue = self.queues.key(&old[app.queue].path).expect("a queue with applications stays");
            (app.position, app.demand) = (None, Amounts::default());
            for ask in &mut app.asks {
                ask.in_line_for = None;
            }
            self.enter_queue(key, queue);
        }
        self.deal_all_places();
        let planned = self.executors.iter().filter(|(_, it)| it.promise().is_some() || it.victim.is_some());
        for (key, executor) in planned {
            self.queues.edit_sums(&self.apps[executor.ask.app], |queue| queue.note_plan(ExecutorKey::new(key)));
        }
        for queue in Vec::from_iter(self.queues.with_user_limits().map(|(key, _)| key)) {
            self.cancel_promises_over(queue);
        }
        self.follow_workers();
        self.start_held_back();
    }
}

impl Index<AskKey> for Ledger {
    type Output = Ask;

    fn index(&self, key: AskKey) -> &Ask {
        &self.apps[key.app].asks[key.profile]
    }
}

impl IndexMut<AskKey> for Ledger {
    fn index_mut(&mut self, key: AskKey) -> &mut Ask {
        &mut self.apps[key.app].asks[key.profile]
    }
}
