//! One round of offers: sharing a list of free slots among the stages that have tasks waiting.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap, VecDeque};

use hearth_common::model::fair_order::Standing;
use hearth_common::model::history::Locality;
use hearth_common::model::ids::{ExecutorId, StageId};
use hearth_common::time::Timestamp;

use super::task_set::{Launch, Offer, Round, TaskSet};
use super::{Assignment, View};
use crate::driver::alarm::Alarm;
use crate::driver::fleet::{Fleet, Place};
use crate::driver::graph::Phase;

/// A stage with waiting tasks, during one round of offers.
pub(super) struct WaitingStage<'a> {
    stage: StageId,
    set: &'a mut TaskSet,
    round: Round,
    /// Its attempts in flight, with those that this round has assigned.
    launched: u32,
    /// Whether any of those is rack-local or worse.
    has_distant: bool,
}

impl<'a> WaitingStage<'a> {
    pub(super) fn new(stage: StageId, set: &'a mut TaskSet, view: View) -> Self {
        let activity = view.attempts.activity(stage);
        Self { stage, set, round: Round::default(), launched: activity.launched(), has_distant: activity.has_distant() }
    }

    /// Under FIFO all stages stand alike, so their order decides.
    pub(super) fn standing(&self, view: View) -> Standing {
        if view.graph.plan().scheduling.fair {
            Standing::new(self.launched.into(), 0, 1, view.graph[self.stage].plan().weight)
        } else {
            Standing::new(0, 0, 1, 1.0)
        }
    }

    pub(super) fn stage(&self) -> StageId {
        self.stage
    }

    /// Takes a task to queue on a busy executor, if it has one that is not distant from there.
    pub(super) fn take_near(&mut self, place: Place, now: Timestamp) -> Option<Assignment> {
        let launch = self.set.offer(place, Locality::NoPref, now)?;
        self.round.count(launch);
        Some(self.assign(launch))
    }

    fn assign(&mut self, launch: Launch) -> Assignment {
        self.launched += 1;
        self.has_distant |= launch.locality > Locality::NoPref;
        Assignment::Task(self.stage, launch)
    }

    /// Gives one task, out of turn, the nearest free slot on a node that it does not avoid.
    fn take_nearest(&mut self, index: u32, offers: &mut [Offer]) -> Option<Launch> {
        let usable = offers.iter_mut().filter(|offer| offer.free > 0 && self.set.accepts(index, offer.place.node));
        let offer = usable.min_by_key(|offer| self.set.locality(index, offer.place))?;
        offer.free -= 1;
        Some(self.set.take(index, offer.place))
    }

    /// A set that is using distant slots does not start waiting again for each near one that it gets: that would
    /// leave the distant ones idle for most of the time.
    pub(super) fn end_round(&mut self, saw_all_free_slots: bool, now: Timestamp) {
        if !self.has_distant {
            self.set.end_round(&self.round, saw_all_free_slots, now);
        }
    }
}

/// Whether ordered output waits for a task of another stage, which may need the cores that this one would hold idle.
fn awaits_followed(stage: StageId, view: View) -> bool {
    let next = view.output.deliveries().next_to_print(stage);
    next.is_some_and(|index| view.graph[stage].tasks().phase(index) == Phase::Blocked)
}

/// The free slots of those of these executors that take tasks.
pub(super) fn offers(executors: &BTreeSet<ExecutorId>, fleet: &Fleet) -> Vec<Offer> {
    let executors = executors.iter().filter_map(|id| fleet.executor(*id)).filter(|executor| executor.takes_tasks());
    let offers = executors.map(|executor| Offer { place: executor.place(), free: executor.free_slots() });
    offers.filter(|offer| offer.free > 0).collect()
}

/// Moves each set past the locality levels whose wait is over. Returns whether any moved.
pub(super) fn relax(stages: &mut [WaitingStage], alarm: &mut Alarm, now: Timestamp) -> bool {
    let mut has_relaxed = false;
    for WaitingStage { set, .. } in stages.iter_mut().filter(|waiting| !waiting.set.is_empty()) {
        has_relaxed |= set.relax(now);
        if let Some(ends) = set.wait_ends() {
            alarm.set(ends);
        }
    }
    has_relaxed
}

/// Gives each slot to the first stage in order that takes it. `stages` is in FIFO order.
pub(super) fn run_round(
    stages: &mut [WaitingStage],
    offers: &mut [Offer],
    view: View,
    assignments: &mut VecDeque<Assignment>,
    now: Timestamp,
) {
    let mut free: u64 = offers.iter().map(|offer| u64::from(offer.free)).sum();
    let mut order: BinaryHeap<_> = (0..stages.len()).map(|at| Reverse((stages[at].standing(view), at))).collect();
    while free > 0
        && let Some(Reverse((_, at))) = order.pop()
    {
        let waiting = &mut stages[at];
        let (stage, deliveries) = (&view.graph[waiting.stage], view.output.deliveries());
        if stage.plan().barrier {
            let size = stage.plan().partitions;
            if stage.tasks().count(Phase::Pending) < size {
                continue;
            }
            if u64::from(size) <= free {
                let launches =
                    (0..size).map(|index| waiting.take_nearest(index, offers).expect("a gang has its slots"));
                let launches = launches.collect();
                assignments.push_back(Assignment::Gang(waiting.stage, launches));
            }
            // Slots are held for a gang that lacks some, or it might never see them free together.
            free = free.saturating_sub(size.into());
        } else if deliveries.is_window_full(waiting.stage) && !awaits_followed(waiting.stage, view) {
            // While ordered output waits for one task, only that one may start.
            if let Some(index) = deliveries.next_to_print(waiting.stage)
                && stage.tasks().phase(index) == Phase::Pending
                && let Some(launch) = waiting.take_nearest(index, offers)
            {
                assignments.push_back(waiting.assign(launch));
                free -= 1;
            }
        } else if let Some(launch) = waiting.set.next_launch(&mut waiting.round, offers, now) {
            assignments.push_back(waiting.assign(launch));
            free -= 1;
            order.push(Reverse((waiting.standing(view), at)));
        }
    }
}
