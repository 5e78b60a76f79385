//! All that leaves the scheduler: effects, events, and the time at which it wants to run again.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use hearth_common::history::Event;
use hearth_common::ids::StageId;
use hearth_common::time::Timestamp;

use crate::driver::effect::Effect;
use crate::driver::journal::Journal;
use crate::driver::report::Update;
use crate::driver::stage::Stages;

const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Debug, Default)]
pub(super) struct Outlet {
    effects: VecDeque<Effect>,
    pub journal: Journal,
    /// Stages whose counts have changed since they were last reported.
    progressed: BTreeSet<StageId>,
    progress_due_at: Timestamp,
    pass_time: Timestamp,
    wake_time: Option<Timestamp>,
}

impl Outlet {
    pub(super) fn emit(&mut self, effect: Effect) {
        self.effects.push_back(effect);
    }

    pub(super) fn poll_effect(&mut self) -> Option<Effect> {
        self.effects.pop_front()
    }

    pub(super) fn record(&mut self, event: Event, now: Timestamp) {
        self.emit(Effect::Update(Update::Event(event.clone())));
        self.journal.push(event, now);
    }

    pub(super) fn notice(&mut self, text: String, now: Timestamp) {
        self.record(Event::Notice { at: now, text }, now);
    }

    pub(super) fn note_progress(&mut self, stage: StageId) {
        self.progressed.insert(stage);
    }

    pub(super) fn report_stage(&mut self, stages: &Stages, stage: StageId, now: Timestamp) {
        self.progressed.remove(&stage);
        self.record(Event::StageChanged { stage, progress: stages[stage].progress() }, now);
    }

    pub(super) fn report_progress(&mut self, stages: &Stages, now: Timestamp) {
        if !self.progressed.is_empty() && self.is_due(self.progress_due_at) {
            self.progress_due_at = now + PROGRESS_INTERVAL;
            self.flush_progress(stages, now);
        }
    }

    pub(super) fn flush_progress(&mut self, stages: &Stages, now: Timestamp) {
        std::mem::take(&mut self.progressed).into_iter().for_each(|stage| self.report_stage(stages, stage, now));
    }

    pub(super) fn send_events(&mut self, is_urgent: bool, now: Timestamp) {
        if is_urgent {
            self.journal.hurry();
        }
        while let Some(batch) = self.journal.poll_batch(now) {
            self.emit(Effect::ToMaster(batch));
        }
        self.journal.deadline().into_iter().for_each(|deadline| self.wake_at(deadline));
    }

    /// Each pass names afresh all the times that it waits for.
    pub(super) fn begin_pass(&mut self, now: Timestamp) {
        (self.pass_time, self.wake_time) = (now, None);
    }

    /// Whether `time` has come. If not, there will be a pass when it does.
    pub(super) fn is_due(&mut self, time: Timestamp) -> bool {
        if self.pass_time < time {
            self.wake_at(time);
        }
        time <= self.pass_time
    }

    pub(super) fn wake_at(&mut self, time: Timestamp) {
        self.wake_time = Some(self.wake_time.map_or(time, |earliest| earliest.min(time)));
    }

    pub(super) fn wake_time(&self) -> Option<Timestamp> {
        self.wake_time
    }
}
