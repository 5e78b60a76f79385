//! Offering free slots to the task sets, queueing short tasks ahead, and taking them back.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

use hearth_common::fair_order::Standing;
use hearth_common::history::Locality;
use hearth_common::ids::{ExecutorId, ProfileId, StageId};
use hearth_common::protocol::DriverToExecutor;
use hearth_common::resources::Resources;
use hearth_common::time::Timestamp;

use super::Scheduler;
use crate::driver::cluster::{Cluster, NodeKey, RackKey};
use crate::driver::pool::{Executor, Group, Pool};
use crate::driver::stage::Phase;
use crate::driver::task_set::{Offer, Presence, Round};

/// Behind each slot, about this much work is queued.
const QUEUED_WORK: Duration = Duration::from_millis(25);
const MAX_QUEUED_PER_SLOT: u32 = 128;
/// A task that takes longer gains nothing from a hidden round trip.
const LONGEST_QUEUED_TASK: Duration = Duration::from_millis(100);

/// Where a profile has executors. While it is `growing`, so do the nodes that could be granted one.
struct Whereabouts<'a> {
    pool: &'a Pool,
    group: &'a Group,
    growing: Option<(&'a Cluster, &'a Resources)>,
}

impl Presence for Whereabouts<'_> {
    fn has_executor(&self, executor: ExecutorId) -> bool {
        self.pool.get(executor).is_some_and(|executor| !executor.is_leaving)
    }

    fn has_node(&self, node: NodeKey) -> bool {
        self.group.by_node.contains_key(&node)
            || self.growing.is_some_and(|(cluster, executor)| cluster.can_host(node, executor))
    }

    fn has_rack(&self, rack: RackKey) -> bool {
        self.group.by_rack.contains_key(&rack)
    }
}

impl Scheduler {
    pub(super) fn dispatch(&mut self, now: Timestamp) {
        for profile in self.profile_ids() {
            self.give_back(profile);
            if !self.is_paused() {
                self.dispatch_profile(profile, now);
            }
            let group = self.pool.group(profile);
            if !group.free.is_empty() || self.has_too_many(profile) {
                group.backed_up.clone().into_iter().for_each(|executor| self.recall(executor));
            }
        }
    }

    /// Whether what finished tasks have made is piling up.
    fn is_paused(&self) -> bool {
        let journal = &self.out.journal;
        self.deliveries.is_congested() || journal.is_full() || journal.awaits(self.history_fence)
    }

    pub(super) fn is_offer_due(&self) -> bool {
        let is_due = self.profiles.iter().any(|profile| profile.must_reoffer || profile.has_moved);
        is_due && self.outcome.is_none() && !self.is_paused()
    }

    pub(super) fn is_waiting_for_locality(&self) -> bool {
        let mut with_free_slots = self.profile_ids().filter(|profile| !self.pool.group(*profile).free.is_empty());
        !self.is_paused()
            && with_free_slots.any(|profile| {
                let mut sets = self.open_stages(profile).filter_map(|id| self.stages[id].set.as_ref());
                sets.any(|set| !set.is_empty() && set.wait_ends().is_some())
            })
    }

    fn dispatch_profile(&mut self, id: ProfileId, now: Timestamp) {
        let profile = &mut self.profiles[id.index()];
        let (has_moved, fresh) = (std::mem::take(&mut profile.has_moved), std::mem::take(&mut profile.fresh));
        let must_reoffer = std::mem::take(&mut profile.must_reoffer) || has_moved;
        if has_moved {
            self.compute_levels(id);
        }
        let has_tasks = |stage: &StageId| self.stages[*stage].set.as_ref().is_some_and(|set| !set.is_empty());
        let waiting: Vec<StageId> = self.open_stages(id).filter(has_tasks).collect();
        if waiting.is_empty() {
            return;
        }

        let has_gang = waiting.iter().any(|stage| self.stages[*stage].plan.barrier);
        let offers_all = self.loosen(&waiting, id, now) || must_reoffer || has_gang;
        let free = &self.pool.group(id).free;
        let mut offers = if offers_all { self.offers(free.iter()) } else { self.offers(fresh.intersection(free)) };
        let saw_all = offers.len() == free.len();
        if !offers.is_empty() {
            let rounds = &mut self.profiles[id.index()].rounds;
            let first = std::mem::replace(rounds, rounds.wrapping_add(1)) % offers.len();
            offers.rotate_left(first);
            self.offer_round(&waiting, &mut offers, saw_all, now);
            self.profiles[id.index()].must_reoffer |= self.loosen(&waiting, id, now);
        }
        if self.pool.group(id).free.is_empty() && !has_gang && !self.has_too_many(id) {
            fresh.into_iter().for_each(|executor| self.queue_ahead(&waiting, executor, now));
        }
    }

    fn compute_levels(&mut self, id: ProfileId) {
        let is_growing = self.is_growing(id);
        let profile = &self.profiles[id.index()];
        let growing = is_growing.then_some((&self.cluster, &profile.shape.executor));
        let whereabouts = Whereabouts { pool: &self.pool, group: self.pool.group(id), growing };
        for (_, stage) in &profile.sets {
            self.stages[*stage].set.iter_mut().for_each(|set| set.compute_levels(&whereabouts));
        }
    }

    /// Whether a set has become less choosy. Its wait matters only while there is a slot to turn down.
    fn loosen(&mut self, stages: &[StageId], profile: ProfileId, now: Timestamp) -> bool {
        let mut has_loosened = false;
        for stage in stages.iter().filter(|_| !self.pool.group(profile).free.is_empty()) {
            if let Some(set) = self.stages[*stage].set.as_mut().filter(|set| !set.is_empty()) {
                has_loosened |= set.loosen(now);
                set.wait_ends().into_iter().for_each(|ends| self.out.wake_at(ends));
            }
        }
        has_loosened
    }

    fn offers<'a>(&self, executors: impl Iterator<Item = &'a ExecutorId>) -> Vec<Offer> {
        let free_slots = |executor: &Executor| Offer {
            place: executor.place,
            free: self.pool.group(executor.profile).slots - executor.attempts.len() as u32,
        };
        executors.filter_map(|id| self.pool.get(*id)).map(free_slots).collect()
    }

    /// Gives each slot to the first set in order that takes it. `stages` is in FIFO order.
    fn offer_round(&mut self, stages: &[StageId], offers: &mut [Offer], saw_all: bool, now: Timestamp) {
        let mut free: u64 = offers.iter().map(|offer| u64::from(offer.free)).sum();
        let mut rounds: Vec<Round> = stages.iter().map(|_| Round::default()).collect();
        let mut order: BinaryHeap<_> = (0..stages.len()).map(|at| Reverse((self.standing(stages[at]), at))).collect();
        while free > 0
            && let Some(Reverse((_, at))) = order.pop()
        {
            let id = stages[at];
            let stage = &mut self.stages[id];
            if stage.plan.barrier {
                let size = u64::from(stage.plan.partitions);
                if self.is_gang_pending(id) {
                    if size <= free {
                        self.launch_gang(id, offers, now);
                    }
                    // Slots are held for a gang that lacks some, or it might never see them free together.
                    free = free.saturating_sub(size);
                }
            } else if self.deliveries.is_window_full(id) {
                free -= u64::from(self.launch_next_to_print(id, offers, now));
            } else if let Some(launch) =
                stage.set.as_mut().and_then(|set| set.next_launch(&mut rounds[at], offers, now))
            {
                self.launch(id, launch, now);
                free -= 1;
                order.push(Reverse((self.standing(id), at)));
            }
        }
        stages.iter().zip(&rounds).for_each(|(id, round)| self.end_round(*id, round, saw_all, now));
    }

    /// Under FIFO all stand alike, so their order decides.
    fn standing(&self, id: StageId) -> Standing {
        let stage = &self.stages[id];
        if self.plan.scheduling.fair {
            Standing::new(stage.activity.launched.into(), 0, 1, stage.plan.weight)
        } else {
            Standing::new(0, 0, 1, 1.0)
        }
    }

    /// A set that is using distant slots does not start waiting again for each near one that it gets: that would
    /// leave the distant ones idle for most of the time.
    fn end_round(&mut self, id: StageId, round: &Round, saw_all: bool, now: Timestamp) {
        let stage = &mut self.stages[id];
        if let Some(set) = stage.set.as_mut().filter(|_| stage.activity.distant == 0) {
            set.end_round(round, saw_all, now);
        }
    }

    /// While ordered output waits for one task, only that one may start.
    fn launch_next_to_print(&mut self, id: StageId, offers: &mut [Offer], now: Timestamp) -> bool {
        let stage = &mut self.stages[id];
        let next = self.deliveries.next_to_print(id).filter(|index| stage.task(*index).phase() == Phase::Pending);
        let (Some(index), Some(set)) = (next, &mut stage.set) else { return false };
        let free = offers.iter_mut().filter(|offer| offer.free > 0 && set.accepts(index, offer.place.node));
        let Some(offer) = free.min_by_key(|offer| set.locality(index, offer.place)) else { return false };
        offer.free -= 1;
        let launch = set.take(index, offer.place);
        self.launch(id, launch, now);
        true
    }

    /// Only near tasks are queued, from the first set in order, and never more than an even share of what is left.
    fn queue_ahead(&mut self, stages: &[StageId], executor: ExecutorId, now: Timestamp) {
        let has_pending = |id: &StageId| self.stages[*id].count(Phase::Pending) > 0;
        let Some(id) = stages.iter().copied().filter(has_pending).min_by_key(|id| self.standing(*id)) else { return };
        let Some(executor) = self.pool.get(executor).filter(|executor| executor.takes_tasks()) else { return };
        let (stage, group, place) = (&self.stages[id], self.pool.group(executor.profile), executor.place);
        let settings = &self.plan.scheduling;
        // A queued task would start after the failure that is to stop the job, and a copy must not wait in a queue.
        if settings.fail_fast || settings.speculate || self.deliveries.is_window_full(id) {
            return;
        }
        let Some(typical) = stage.activity.typical_duration.filter(|typical| *typical <= LONGEST_QUEUED_TASK) else {
            return;
        };
        let per_slot = (QUEUED_WORK.div_duration_f32(typical) as u32).clamp(1, MAX_QUEUED_PER_SLOT);
        let share = stage.count(Phase::Pending).saturating_add(group.queued) / group.held;
        let depth = per_slot.saturating_mul(group.slots).min(share);
        let mut round = Round::default();
        for _ in executor.attempts.len() as u32..group.slots.saturating_add(depth) {
            let set = self.stages[id].set.as_mut();
            let Some(launch) = set.and_then(|set| set.offer(place, Locality::NoPref, now)) else { break };
            round.count(launch);
            self.launch(id, launch, now);
        }
        self.end_round(id, &round, true, now);
    }

    /// Asks for all the executor's queued tasks back.
    pub(super) fn recall(&mut self, id: ExecutorId) {
        let slots = self.pool.get(id).map_or(0, |executor| self.pool.group(executor.profile).slots as usize);
        self.pool.update(id, |executor| {
            if !std::mem::replace(&mut executor.is_recalled, true) {
                // Last first, so that none moves up and starts in place of one that is taken away.
                for attempt in executor.attempts.iter().skip(slots).rev() {
                    executor.link.send(DriverToExecutor::RecallTask(*attempt));
                }
            }
        });
    }
}
