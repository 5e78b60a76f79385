//! The account of a run: events for the user and for the master's store, and the summary at the end.
//!
//! It owns the events until the master has stored them. It is told what happened, and must never know stages,
//! executors or attempts in flight.

mod event_log;

use std::collections::BTreeSet;
use std::time::Duration;

use hearth_common::model::history::{AttemptRecord, Event, Locality, StageProgress};
use hearth_common::model::ids::StageId;
use hearth_common::model::resources::Resources;
use hearth_common::model::usage::AttemptUsage;
use hearth_common::time::Timestamp;

use self::event_log::EventLog;
use super::alarm::Alarm;
use super::effect::{Effect, Effects};
use super::report::{Summary, Update};
use super::usage::StageUsage;

const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Debug, Default)]
pub(super) struct History {
    log: EventLog,
    /// No task is launched until the master has stored this many events.
    fence: u64,
    /// Stages whose counts have changed since they were last reported.
    progressed: BTreeSet<StageId>,
    progress_due_at: Timestamp,
    summary: Summary,
}

impl History {
    pub(super) fn record(&mut self, event: Event, effects: &mut Effects, now: Timestamp) {
        effects.push_back(Effect::Update(Update::Event(event.clone())));
        self.log.push(event, now);
    }

    /// Holds launches back until all that has been recorded so far is stored.
    pub(super) fn fence(&mut self) {
        self.fence = self.log.count();
    }

    /// How many events there have been.
    pub(super) fn count(&self) -> u64 {
        self.log.count()
    }

    pub(super) fn holds_launches(&self) -> bool {
        self.log.is_full() || self.log.awaits(self.fence)
    }

    pub(super) fn is_sent(&self) -> bool {
        self.log.is_sent()
    }

    pub(super) fn has_unstored_events(&self) -> bool {
        self.log.awaits(self.log.count())
    }

    pub(super) fn handle_stored(&mut self, count: u64, now: Timestamp) {
        self.log.handle_stored(count, now);
    }

    /// What was sent on the connection that dropped, and not stored, is sent again.
    pub(super) fn handle_reconnection(&mut self, stored: u64, now: Timestamp) {
        self.log.rewind();
        self.log.handle_stored(stored, now);
    }

    /// Call it only while the master answers: a master that is away is not a stalled one.
    pub(super) fn check_for_stall(&mut self, now: Timestamp) {
        self.log.check_for_stall(now);
    }

    /// Events wait to share a message, unless the application's end or a launch is waiting for them.
    pub(super) fn send(&mut self, is_ending: bool, effects: &mut Effects, alarm: &mut Alarm, now: Timestamp) {
        if is_ending || self.log.awaits(self.fence) {
            self.log.hurry();
        }
        while let Some(batch) = self.log.poll_batch(now) {
            effects.push_back(Effect::ToMaster(batch));
        }
        if let Some(deadline) = self.log.deadline() {
            alarm.set(deadline);
        }
    }

    pub(super) fn note_progress(&mut self, stage: StageId) {
        self.progressed.insert(stage);
    }

    pub(super) fn record_stage(
        &mut self,
        stage: StageId,
        progress: StageProgress,
        effects: &mut Effects,
        now: Timestamp,
    ) {
        self.progressed.remove(&stage);
        self.record(Event::StageChanged { stage, progress }, effects, now);
    }

    /// The stages whose counts have changed, at most once in each interval.
    pub(super) fn take_due_progress(&mut self, alarm: &mut Alarm, now: Timestamp) -> BTreeSet<StageId> {
        if self.progressed.is_empty() || !alarm.is_due_or_set(self.progress_due_at) {
            return BTreeSet::new();
        }
        self.progress_due_at = now + PROGRESS_INTERVAL;
        self.take_progress()
    }

    pub(super) fn take_progress(&mut self) -> BTreeSet<StageId> {
        std::mem::take(&mut self.progressed)
    }

    pub(super) fn summary(&self) -> &Summary {
        &self.summary
    }

    pub(super) fn count_remote_bytes(&mut self, bytes: u64) {
        self.summary.remote_bytes = self.summary.remote_bytes.saturating_add(bytes);
    }

    pub(super) fn count_usage(&mut self, stage: StageId, asked: &Resources, usage: AttemptUsage, duration: Duration) {
        self.summary.usage.entry(stage).or_insert_with(|| StageUsage::new(asked)).add(usage, duration);
    }

    pub(super) fn count_left_files(&mut self, record: &AttemptRecord) {
        if let Some(left) = &record.left {
            self.summary.left.add(left);
        }
    }

    pub(super) fn count_finished_task(&mut self, locality: Locality) {
        self.summary.finished_tasks += 1;
        if locality != Locality::NoPref {
            self.summary.located_tasks += 1;
        }
        if locality < Locality::NoPref {
            self.summary.local_tasks += 1;
        }
    }

    pub(super) fn count_failed_task(&mut self, last_attempt: &AttemptRecord) {
        self.summary.failed_tasks += 1;
        if self.summary.failures.len() < Summary::MAX_FAILURES {
            self.summary.failures.push(last_attempt.clone());
        }
    }
}
