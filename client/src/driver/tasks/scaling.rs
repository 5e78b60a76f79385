//! How many executors each profile should hold, and which of them go.

use std::collections::BTreeSet;
use std::time::Duration;

use hearth_common::ids::{ExecutorId, ProfileId, StageId};
use hearth_common::text::count;
use hearth_common::time::Timestamp;
use hearth_common::waiting::{WaitReason, Waiting};

use super::Scheduler;
use crate::driver::allocation::Target;
use crate::driver::cluster::NodeKey;
use crate::driver::stage::Phase;
use crate::plan::Allocation;

/// How long a profile may lack executors before the idle ones of other profiles make room.
const ROOM_WAIT: Duration = Duration::from_millis(50);
/// The same for those with a cache, which go only for a profile that cannot start at all.
const ROOM_WAIT_FOR_CACHES: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub(super) struct Scaling {
    target: Target,
    /// It keeps only busy executors, whatever its minimum: it has had no task yet, or makes room for another profile.
    is_dormant: bool,
    /// The most that the master lets it keep while others wait.
    keep: u32,
    short_since: Option<Timestamp>,
    /// Since when the master has said that the cluster holds only this many.
    capacity: Option<(Timestamp, u32)>,
    pub wish: Wish,
}

/// What a demand is made from, apart from the hints' detail.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Wish {
    pub total: u32,
    pub together: u32,
    pub excluded: BTreeSet<NodeKey>,
    pub located_tasks: u32,
}

/// The work of one profile.
#[derive(Debug, Default)]
struct Load {
    pending: u32,
    needed: u32,
    /// The first barrier stage that waits, and the executors that it needs.
    gang: Option<(StageId, u32)>,
    /// The nodes that no pending task will run on.
    avoided: Vec<NodeKey>,
    located_tasks: u32,
}

impl Load {
    fn together(&self) -> u32 {
        self.gang.map_or(0, |(_, executors)| executors)
    }
}

impl Scaling {
    pub(super) fn new(settings: &Allocation, slots: u32) -> Self {
        let (target, wish) = (Target::new(settings, slots), Wish::default());
        Self { target, is_dormant: true, keep: u32::MAX, short_since: None, capacity: None, wish }
    }

    pub(super) fn limit(&self) -> u32 {
        self.target.max()
    }
}

impl Scheduler {
    pub(super) fn handle_give_back(&mut self, keep: &[u32], vacate: &[ExecutorId]) {
        for (index, profile) in self.profiles.iter_mut().enumerate() {
            profile.scaling.keep = keep.get(index).copied().unwrap_or(u32::MAX);
        }
        vacate.iter().for_each(|executor| self.retire(*executor));
    }

    pub(super) fn handle_scaled(&mut self, executors: u32) {
        self.profiles.iter_mut().for_each(|profile| profile.scaling.target.fix(executors));
    }

    pub(super) fn handle_waiting(&mut self, waiting: &[Waiting], now: Timestamp) {
        for (id, profile) in self.profile_ids().zip(&mut self.profiles) {
            let reasons = waiting.iter().filter(|waiting| waiting.profile == id).flat_map(|waiting| &waiting.reasons);
            let capacities = reasons.filter_map(|reason| match reason {
                WaitReason::GangTooLarge { capacity, .. } => Some(*capacity),
                WaitReason::NoWorkers | WaitReason::TooLarge { .. } => Some(0),
                _ => None,
            });
            let since = profile.scaling.capacity.map_or(now, |(since, _)| since);
            profile.scaling.capacity = capacities.min().map(|capacity| (since, capacity));
        }
    }

    /// A gang is never broken up, as it could then not run at all.
    pub(super) fn has_too_many(&self, id: ProfileId) -> bool {
        let scaling = &self.profiles[id.index()].scaling;
        self.pool.group(id).held > scaling.keep.max(scaling.wish.together).min(scaling.limit())
    }

    /// Before free slots are offered, so that an executor goes as soon as a task of it ends.
    pub(super) fn give_back(&mut self, id: ProfileId) {
        if self.has_too_many(id) {
            let free = self.pool.group(id).free.iter().filter_map(|executor| self.pool.get(*executor));
            let mut cheapest: Vec<_> = free.map(|it| (it.attempts.len(), it.caches.len(), it.place.executor)).collect();
            cheapest.sort_unstable();
            for (.., executor) in cheapest {
                if self.has_too_many(id) {
                    self.retire(executor);
                }
            }
        }
    }

    /// Whether it will ask for more executors than it holds.
    pub(super) fn is_growing(&self, id: ProfileId) -> bool {
        self.load(id).needed.min(self.profiles[id.index()].scaling.limit()) > self.pool.group(id).held
    }

    fn load(&self, id: ProfileId) -> Load {
        let (group, target) = (self.pool.group(id), &self.profiles[id.index()].scaling.target);
        let (mut load, mut avoided) = (Load::default(), None::<Vec<NodeKey>>);
        for (id, stage) in self.open_stages(id).map(|id| (id, &self.stages[id])) {
            let Some(set) = &stage.set else { continue };
            load.pending = load.pending.saturating_add(set.len());
            load.located_tasks = load.located_tasks.saturating_add(set.hints().0);
            if stage.plan.barrier && stage.count(Phase::Pending) > 0 {
                load.gang.get_or_insert((id, stage.plan.partitions.div_ceil(group.slots)));
            }
            for nodes in set.avoidances() {
                avoided.get_or_insert_with(|| nodes.to_vec()).retain(|node| nodes.contains(node));
            }
        }
        load.avoided = avoided.unwrap_or_default();
        load.needed = target.needed(u64::from(load.pending) + u64::from(group.attempts)).max(load.together());
        if !load.avoided.is_empty() {
            let useless: u32 = load.avoided.iter().filter_map(|node| group.by_node.get(node)).sum();
            load.needed = load.needed.max(useless.saturating_add(target.needed(load.pending.into())));
        }
        load
    }

    /// Executors are kept while the master is away, since none could be had back.
    pub(super) fn scale(&mut self, has_master: bool, now: Timestamp) {
        let loads: Vec<Load> = self.profile_ids().map(|id| self.load(id)).collect();
        self.profile_ids().zip(&loads).for_each(|(id, load)| self.follow_load(id, load, now));
        for (id, load) in self.profile_ids().zip(&loads).filter(|_| has_master) {
            self.check_gang_fits(id, load, now);
            self.make_room_for(id, &loads, now);
            self.release_idle(id, load, now);
        }
        for (id, load) in self.profile_ids().zip(loads) {
            let scaling = &mut self.profiles[id.index()].scaling;
            scaling.wish = Wish {
                total: scaling.target.executors().min(if scaling.is_dormant { load.needed } else { u32::MAX }),
                together: load.together().min(scaling.limit()),
                excluded: self.cluster.excluded().chain(load.avoided).collect(),
                located_tasks: load.located_tasks,
            };
        }
    }

    fn follow_load(&mut self, id: ProfileId, load: &Load, now: Timestamp) {
        let (group, scaling) = (self.pool.group(id), &mut self.profiles[id.index()].scaling);
        scaling.is_dormant &= load.pending == 0;
        if scaling.is_dormant {
            scaling.short_since = None;
            return;
        }
        let target = &mut scaling.target;
        target.set_backlog(load.pending > 0 || group.queued > 0, now);
        target.follow(load.needed, group.held, now);
        if target.executors() == 0 && load.pending > 0 {
            target.grow(load.needed, group.held, now);
        }
        target.raise_to(load.together());
        target.deadline(load.needed).into_iter().for_each(|deadline| self.out.wake_at(deadline));
        let is_short = load.pending > 0 && group.held < target.executors().min(load.needed);
        scaling.short_since = is_short.then(|| scaling.short_since.unwrap_or(now));
    }

    fn check_gang_fits(&mut self, id: ProfileId, load: &Load, now: Timestamp) {
        let Some((stage, executors)) = load.gang else { return };
        let (scaling, slots) = (&self.profiles[id.index()].scaling, self.pool.group(id).slots);
        let wait = self.plan.scheduling.barrier_wait;
        let (capacity, remedy) = match scaling.capacity {
            _ if scaling.limit() < executors => (scaling.limit(), "allow it more executors"),
            Some((since, capacity)) if capacity < executors && self.out.is_due(since + wait) => {
                (capacity, "add workers, or run fewer tasks together")
            }
            _ => return,
        };
        let (needed, present) = (count(self.stages[stage].plan.partitions, "slot"), capacity.saturating_mul(slots));
        let cause = format!("its barrier needs {needed} at once, and there is room for {present}: {remedy}");
        self.fail_stage(stage, &cause, now);
    }

    fn make_room_for(&mut self, id: ProfileId, loads: &[Load], now: Timestamp) {
        let Some(since) = self.profiles[id.index()].scaling.short_since else { return };
        let cannot_start = self.pool.group(id).held < loads[id.index()].together().max(1);
        for other in self.profile_ids().filter(|other| loads[other.index()].pending == 0) {
            if !self.out.is_due(since + ROOM_WAIT) {
                return;
            }
            let group = self.pool.group(other);
            let takes_caches = cannot_start && self.out.is_due(since + ROOM_WAIT_FOR_CACHES);
            let idle = group.idle.iter().chain(group.idle_caching.iter().filter(|_| takes_caches));
            let idle: Vec<_> = idle.map(|(_, executor)| *executor).collect();
            self.profiles[other.index()].scaling.is_dormant = true;
            idle.into_iter().for_each(|executor| self.release_unused(executor, now));
        }
    }

    fn release_idle(&mut self, id: ProfileId, load: &Load, now: Timestamp) {
        let Allocation { idle_timeout, cached_idle_timeout, .. } = self.plan.allocation;
        let (group, scaling) = (self.pool.group(id), &self.profiles[id.index()].scaling);
        // Two applications that each held half of a gang would wait for ever.
        let holds_half_a_gang = group.held < load.together();
        let floor = if holds_half_a_gang || scaling.is_dormant { 0 } else { scaling.target.executors() };
        let cached_idle_timeout = if holds_half_a_gang { Some(idle_timeout) } else { cached_idle_timeout };

        let mut unused = Vec::new();
        for (idle, timeout) in [(&group.idle, Some(idle_timeout)), (&group.idle_caching, cached_idle_timeout)] {
            let surplus = (group.held.saturating_sub(floor) as usize).saturating_sub(unused.len());
            let is_due =
                |(since, _): &&(Timestamp, _)| timeout.is_some_and(|timeout| self.out.is_due(*since + timeout));
            unused.extend(idle.iter().take(surplus).take_while(is_due).map(|(_, executor)| *executor));
        }
        // At its limit, it can only get an executor on another node in exchange for one that no task will use.
        if !load.avoided.is_empty()
            && unused.is_empty()
            && group.held >= scaling.limit()
            && group.by_node.keys().all(|node| load.avoided.contains(node))
            && self.cluster.can_host_outside(&load.avoided, &self.profiles[id.index()].shape.executor)
        {
            unused.extend(group.idle.first().map(|(_, executor)| *executor));
        }
        unused.into_iter().for_each(|executor| self.release_unused(executor, now));
    }
}
