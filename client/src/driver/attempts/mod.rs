//! The attempts in flight, from their launch until they leave their executor, and the gangs of barrier stages.
//!
//! It owns what is known of each attempt, and says what each kind of end costs. It must never know a task's phase,
//! what an executor is doing otherwise, or where output goes, and it sends nothing.

mod activity;
mod ended;
mod gang;

use std::collections::BTreeMap;
use std::time::Duration;

use hearth_common::model::executor::WorkerInfo;
use hearth_common::model::history::{AttemptRecord, AttemptState, Locality, UnendedAttempt};
use hearth_common::model::ids::{AttemptId, ExecutorId, StageId};
use hearth_common::model::usage::AttemptUsage;
use hearth_common::text::OsText;
use hearth_common::time::Timestamp;

use self::activity::Activity;
pub(super) use self::ended::{Cancellation, Charge, EndedAttempt};
use self::gang::Gang;
pub(super) use self::gang::GangEvent;
use super::alarm::Alarm;
use super::dag::StagePlan;
use super::fleet::WorkerKey;
use crate::plan::Scheduling;

/// An item is cut to this in the history. The task gets all of it.
const MAX_RECORDED_ITEM_BYTES: usize = 4 << 10;

#[derive(Debug)]
pub(super) struct Attempts {
    in_flight: BTreeMap<AttemptId, Attempt>,
    /// By stage.
    activity: Vec<Activity>,
    gangs: BTreeMap<StageId, Gang>,
}

/// One attempt, as a value. The table hands out copies.
#[derive(Clone, Copy, Debug)]
pub(super) struct Attempt {
    pub executor: ExecutorId,
    pub worker: WorkerKey,
    pub locality: Locality,
    pub speculative: bool,
    /// Whether its output is printed or committed.
    pub delivers: bool,
    pub stage_attempt: u32,
    pub launched: Timestamp,
    /// A short attempt ends with no word of its start.
    pub started: Option<Timestamp>,
    /// Set once it has been told to stop. Its result then does not count.
    pub cancellation: Option<Cancellation>,
    /// Known ahead of its end if it was stopped with its executor.
    pub usage: Option<AttemptUsage>,
}

impl Attempt {
    /// Whether its task waits for its end, which is so until another attempt has won.
    fn is_contender(&self) -> bool {
        self.cancellation != Some(Cancellation::Superseded)
    }

    /// Its entry in the history while it runs.
    pub(super) fn record(&self, id: AttemptId, label: Option<OsText>, worker: &WorkerInfo) -> AttemptRecord {
        let running = UnendedAttempt {
            attempt: id.attempt,
            executor: self.executor,
            worker: worker.id.clone(),
            node: worker.node.clone(),
            locality: self.locality,
            speculative: self.speculative,
            started: self.started.unwrap_or(self.launched),
            executor_end: None,
        };
        AttemptRecord { usage: self.usage, ..running_record(id, label, running) }
    }
}

pub(super) fn running_record(id: AttemptId, label: Option<OsText>, running: UnendedAttempt) -> AttemptRecord {
    let UnendedAttempt { executor, worker, node, locality, speculative, started, .. } = running;
    let shorten = |bytes: &[u8]| String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_RECORDED_ITEM_BYTES)]).into();
    AttemptRecord {
        id,
        item: label.map(|label| shorten(label.as_bytes())),
        state: AttemptState::Running,
        executor,
        worker,
        node,
        locality,
        speculative,
        started,
        finished: None,
        exit_code: None,
        error: None,
        stderr_tail: String::new(),
        remote_bytes: 0,
        usage: None,
        blocks: None,
        left: None,
        was_last_chance: false,
    }
}

impl Attempts {
    pub(super) fn new(stages: &[StagePlan], settings: &Scheduling) -> Self {
        let activity = stages.iter().map(|stage| Activity::new(stage, settings)).collect();
        Self { in_flight: BTreeMap::new(), activity, gangs: BTreeMap::new() }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.in_flight.is_empty()
    }

    pub(super) fn get(&self, id: AttemptId) -> Option<Attempt> {
        self.in_flight.get(&id).copied()
    }

    pub(super) fn activity(&self, stage: StageId) -> &Activity {
        &self.activity[stage.index()]
    }

    pub(super) fn of_stage(&self, stage: StageId) -> impl Iterator<Item = AttemptId> {
        let first = AttemptId { stage, index: 0, attempt: 0 };
        self.in_flight.range(first..).map(|(id, _)| *id).take_while(move |id| id.stage == stage)
    }

    /// The attempts on whose end the task waits.
    pub(super) fn contenders(&self, stage: StageId, index: u32) -> impl Iterator<Item = AttemptId> {
        let following = self.in_flight.range(AttemptId { stage, index, attempt: 0 }..);
        let of_task = following.take_while(move |(id, _)| (id.stage, id.index) == (stage, index));
        of_task.filter(|(_, attempt)| attempt.is_contender()).map(|(id, _)| *id)
    }

    /// Whether an attempt that has been removed leaves its task with no other to wait for.
    pub(super) fn was_last_contender(&self, id: AttemptId, removed: &Attempt) -> bool {
        removed.is_contender() && self.contenders(id.stage, id.index).next().is_none()
    }

    pub(super) fn insert(&mut self, id: AttemptId, attempt: Attempt) {
        self.activity[id.stage.index()].handle_launch(&attempt);
        self.in_flight.insert(id, attempt);
    }

    pub(super) fn note_usage(&mut self, id: AttemptId, usage: Option<AttemptUsage>) {
        if let Some(attempt) = self.in_flight.get_mut(&id) {
            attempt.usage = usage;
        }
    }

    /// Returns the attempt, unless it was known to have started.
    pub(super) fn mark_started(&mut self, id: AttemptId, now: Timestamp) -> Option<Attempt> {
        let attempt = self.in_flight.get_mut(&id).filter(|attempt| attempt.started.is_none())?;
        attempt.started = Some(now);
        self.activity[id.stage.index()].handle_start(id.index, attempt, now);
        Some(*attempt)
    }

    /// Returns the executor that must be told to kill the attempt, unless it has been told already.
    pub(super) fn cancel(&mut self, id: AttemptId, cancellation: Cancellation) -> Option<ExecutorId> {
        let attempt = self.in_flight.get_mut(&id)?;
        let is_first = attempt.cancellation.is_none();
        // Being superseded outweighs an earlier reason, or the attempt's end would requeue a task that has finished.
        if is_first || cancellation == Cancellation::Superseded {
            attempt.cancellation = Some(cancellation);
        }
        is_first.then_some(attempt.executor)
    }

    pub(super) fn remove(&mut self, id: AttemptId) -> Option<Attempt> {
        let attempt = self.in_flight.remove(&id)?;
        self.activity[id.stage.index()].handle_end(id.index, &attempt);
        Some(attempt)
    }

    pub(super) fn note_success(&mut self, stage: StageId, duration: Duration) {
        self.activity[stage.index()].handle_success(duration);
    }

    /// The next task that has run for so long that it deserves a speculative copy, and the worker that it runs on.
    /// `succeeded` is how many of the stage's tasks have. Each attempt is named once.
    pub(super) fn poll_straggler(
        &mut self,
        stage: StageId,
        succeeded: u32,
        alarm: &mut Alarm,
    ) -> Option<(u32, WorkerKey)> {
        loop {
            let index = self.activity[stage.index()].poll_straggler(succeeded, alarm)?;
            let mut contenders = self.contenders(stage, index).filter_map(|id| self.get(id));
            if let (Some(original), None) = (contenders.next(), contenders.next())
                && original.cancellation.is_none()
            {
                return Some((index, original.worker));
            }
        }
    }

    /// Call it before the `size` attempts of a barrier stage are launched.
    pub(super) fn form_gang(&mut self, stage: StageId, size: u32) {
        self.gangs.insert(stage, Gang::new(size));
    }

    pub(super) fn reach_barrier(&mut self, id: AttemptId) -> Option<GangEvent> {
        self.gangs.get_mut(&id.stage)?.reach_barrier(id)
    }

    /// Keeps a successful attempt of a barrier stage until the rest of its gang has succeeded too.
    pub(super) fn hold_for_gang(&mut self, ended: EndedAttempt) -> Option<GangEvent> {
        let stage = ended.record.id.stage;
        let gang = self.gangs.get_mut(&stage).expect("the attempts of a gang that is broken up are all cancelled");
        let event = gang.hold(ended);
        if let Some(GangEvent::Succeeded(_)) = event {
            self.gangs.remove(&stage);
        }
        event
    }

    /// Returns the successful attempts that the stage's gang held, or `None` if it has no gang. The caller must cancel
    /// those that are in flight.
    pub(super) fn disband_gang(&mut self, stage: StageId) -> Option<Vec<EndedAttempt>> {
        Some(self.gangs.remove(&stage)?.take_held())
    }

    /// Whether some attempt will yet decide what becomes of the task.
    pub(super) fn is_attempted(&self, stage: StageId, index: u32) -> bool {
        self.gangs.get(&stage).is_some_and(|gang| gang.holds(index)) || self.contenders(stage, index).next().is_some()
    }

    /// `slots` lists the attempts that the executors are believed to have.
    pub(super) fn check_invariants(&self, slots: impl Iterator<Item = (AttemptId, ExecutorId)>) {
        let mut slots: Vec<_> = slots.collect();
        slots.sort_unstable();
        let own = self.in_flight.iter().map(|(id, attempt)| (*id, attempt.executor));
        assert!(own.eq(slots), "each attempt is on one executor");
        for (stage, activity) in (0..).map(StageId).zip(&self.activity) {
            assert_eq!(activity.launched() as usize, self.of_stage(stage).count());
        }
    }
}
