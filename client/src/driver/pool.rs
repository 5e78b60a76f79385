//! The executors that a driver holds, with the indexes that spare it from scanning them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use hearth_common::executor::KillReason;
use hearth_common::ids::{AttemptId, ExecutorId, ProfileId, StageId};
use hearth_common::protocol::DriverToExecutor;
use hearth_common::task::StageSpec;
use hearth_common::time::Timestamp;

use super::cluster::{NodeKey, RackKey, WorkerKey};
use super::executor_link::ExecutorLink;
use super::task_set::Place;

#[derive(Debug)]
pub(super) struct Executor {
    pub profile: ProfileId,
    pub worker: WorkerKey,
    pub place: Place,
    pub link: ExecutorLink,
    /// In the order launched, so those beyond its slots are queued.
    pub attempts: Vec<AttemptId>,
    /// Whether all that are queued have been asked back.
    pub is_recalled: bool,
    /// It gets no new task, and is released once it is idle.
    pub is_leaving: bool,
    /// Set once the master means to end it.
    pub kill_reason: Option<KillReason>,
    /// The master counts it as lost, but it may still be running.
    pub is_disowned: bool,
    pub idle_since: Timestamp,
    pub described: BTreeMap<StageId, Arc<StageSpec>>,
    /// The stages of which it caches a partition.
    pub caches: BTreeSet<StageId>,
    /// Its entry in [`Pool::timers`].
    timer: Option<Timestamp>,
}

/// The executors of one profile. Leaving ones count only in `attempts`, `queued` and `backed_up`.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Group {
    pub slots: u32,
    /// Those that are still starting too, here and by node and rack.
    pub held: u32,
    pub by_node: BTreeMap<NodeKey, u32>,
    pub by_rack: BTreeMap<RackKey, u32>,
    pub attempts: u32,
    pub queued: u32,
    /// Connected, with a free slot.
    pub free: BTreeSet<ExecutorId>,
    /// With queued tasks that have not been asked back.
    pub backed_up: BTreeSet<ExecutorId>,
    /// Longest idle first.
    pub idle: BTreeSet<(Timestamp, ExecutorId)>,
    pub idle_caching: BTreeSet<(Timestamp, ExecutorId)>,
}

#[derive(Debug)]
pub(super) struct Pool {
    executors: BTreeMap<ExecutorId, Executor>,
    groups: Vec<Group>,
    /// An entry may be earlier than its link's deadline, which spares moving it for each frame.
    timers: BTreeSet<(Timestamp, ExecutorId)>,
    /// Links that may have something to do.
    touched: BTreeSet<ExecutorId>,
}

impl Executor {
    pub(super) fn new(profile: ProfileId, worker: WorkerKey, place: Place, link: ExecutorLink, now: Timestamp) -> Self {
        Self {
            profile,
            worker,
            place,
            link,
            attempts: Vec::new(),
            is_recalled: false,
            is_leaving: false,
            kill_reason: None,
            is_disowned: false,
            idle_since: now,
            described: BTreeMap::new(),
            caches: BTreeSet::new(),
            timer: None,
        }
    }

    /// Whether a signal that ends one of its tasks is likely to be Hearth's own.
    pub(super) fn is_being_killed(&self) -> bool {
        self.kill_reason.is_some_and(|reason| reason != KillReason::Drained)
    }

    pub(super) fn has_left(&self) -> bool {
        self.is_leaving && self.attempts.is_empty()
    }

    pub(super) fn takes_tasks(&self) -> bool {
        !self.is_leaving && self.link.is_up()
    }
}

/// All that the indexes depend on.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Footprint {
    is_held: bool,
    takes_tasks: bool,
    attempts: u32,
    is_recalled: bool,
    idle_since: Timestamp,
    is_caching: bool,
}

impl Footprint {
    fn of(executor: &Executor) -> Self {
        Self {
            is_held: !executor.is_leaving,
            takes_tasks: executor.takes_tasks(),
            attempts: executor.attempts.len() as u32,
            is_recalled: executor.is_recalled,
            idle_since: executor.idle_since,
            is_caching: !executor.caches.is_empty(),
        }
    }
}

impl Group {
    fn index(&mut self, place: Place, footprint: Footprint, is_present: bool) {
        let Footprint { attempts, takes_tasks, .. } = footprint;
        let change = |count: &mut u32, by: u32| *count = if is_present { *count + by } else { *count - by };
        change(&mut self.attempts, attempts);
        change(&mut self.queued, attempts.saturating_sub(self.slots));
        if footprint.is_held {
            change(&mut self.held, 1);
            tally(&mut self.by_node, place.node, is_present);
            place.rack.into_iter().for_each(|rack| tally(&mut self.by_rack, rack, is_present));
        }
        if takes_tasks && attempts < self.slots {
            mark(&mut self.free, place.executor, is_present);
        }
        if attempts > self.slots && !footprint.is_recalled {
            mark(&mut self.backed_up, place.executor, is_present);
        }
        if takes_tasks && attempts == 0 {
            let idle = if footprint.is_caching { &mut self.idle_caching } else { &mut self.idle };
            mark(idle, (footprint.idle_since, place.executor), is_present);
        }
    }
}

fn mark<T: Ord>(set: &mut BTreeSet<T>, item: T, is_present: bool) {
    _ = if is_present { set.insert(item) } else { set.remove(&item) };
}

fn tally<K: Ord + Copy>(counts: &mut BTreeMap<K, u32>, key: K, is_present: bool) {
    let count = counts.entry(key).or_default();
    *count = if is_present { *count + 1 } else { *count - 1 };
    if *count == 0 {
        counts.remove(&key);
    }
}

impl Pool {
    pub(super) fn new(slots: impl Iterator<Item = u32>) -> Self {
        let groups = slots.map(|slots| Group { slots, ..Group::default() }).collect();
        Self { executors: BTreeMap::new(), groups, timers: BTreeSet::new(), touched: BTreeSet::new() }
    }

    pub(super) fn get(&self, id: ExecutorId) -> Option<&Executor> {
        self.executors.get(&id)
    }

    pub(super) fn group(&self, profile: ProfileId) -> &Group {
        &self.groups[profile.index()]
    }

    pub(super) fn len(&self) -> u32 {
        self.executors.len() as u32
    }

    /// A scan, for what happens to a whole worker, node or stage.
    pub(super) fn select(&self, filter: impl Fn(&Executor) -> bool) -> Vec<ExecutorId> {
        self.executors.iter().filter(|(_, executor)| filter(executor)).map(|(id, _)| *id).collect()
    }

    pub(super) fn insert(&mut self, executor: Executor) {
        self.groups[executor.profile.index()].index(executor.place, Footprint::of(&executor), true);
        self.touched.insert(executor.place.executor);
        self.executors.insert(executor.place.executor, executor);
    }

    pub(super) fn remove(&mut self, id: ExecutorId) -> Option<Executor> {
        let executor = self.executors.remove(&id)?;
        self.groups[executor.profile.index()].index(executor.place, Footprint::of(&executor), false);
        executor.timer.into_iter().for_each(|timer| _ = self.timers.remove(&(timer, id)));
        Some(executor)
    }

    /// Changes an executor, if it is still held, and has its link looked at in the next pass.
    pub(super) fn update<T>(&mut self, id: ExecutorId, change: impl FnOnce(&mut Executor) -> T) -> Option<T> {
        let result = self.reindex(id, change)?;
        self.touched.insert(id);
        Some(result)
    }

    pub(super) fn send(&mut self, id: ExecutorId, message: DriverToExecutor) {
        self.update(id, |executor| executor.link.send(message));
    }

    fn reindex<T>(&mut self, id: ExecutorId, change: impl FnOnce(&mut Executor) -> T) -> Option<T> {
        let executor = self.executors.get_mut(&id)?;
        let before = Footprint::of(executor);
        let result = change(executor);
        let after = Footprint::of(executor);
        if before != after {
            let group = &mut self.groups[executor.profile.index()];
            group.index(executor.place, before, false);
            group.index(executor.place, after, true);
        }
        Some(result)
    }

    /// Lets `poll` work on the link of the next executor that was touched or whose timer is due.
    pub(super) fn poll_link<T>(
        &mut self,
        now: Timestamp,
        poll: impl FnOnce(&mut Executor) -> T,
    ) -> Option<(ExecutorId, T)> {
        while let Some(&(_, id)) = self.timers.first().filter(|(timer, _)| *timer <= now) {
            self.timers.pop_first();
            self.update(id, |executor| executor.timer = None);
        }
        let id = std::iter::from_fn(|| self.touched.pop_first()).find(|id| self.executors.contains_key(id))?;
        let result = self.reindex(id, poll)?;
        let executor = self.executors.get_mut(&id)?;
        if let Some(deadline) = executor.link.deadline()
            && executor.timer.is_none_or(|timer| deadline < timer)
        {
            executor.timer.replace(deadline).into_iter().for_each(|timer| _ = self.timers.remove(&(timer, id)));
            self.timers.insert((deadline, id));
        }
        Some((id, result))
    }

    pub(super) fn deadline(&self) -> Option<Timestamp> {
        self.timers.first().map(|(timer, _)| *timer)
    }

    pub(super) fn check_invariants(&self) {
        let mut rebuilt = Self::new(self.groups.iter().map(|group| group.slots)).groups;
        for executor in self.executors.values() {
            rebuilt[executor.profile.index()].index(executor.place, Footprint::of(executor), true);
        }
        assert_eq!(rebuilt, self.groups, "the indexes match the executors");
    }
}
