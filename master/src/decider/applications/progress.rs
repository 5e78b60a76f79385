//! The stream of events from an application's drivers: whose epoch it is, how far it has come, and the task counts.

use hearth_common::model::history::{AttemptState, Event, StageOutline};
use hearth_common::model::ids::Epoch;
use hearth_common::view::TaskCounts;

use crate::metrics::Metrics;
use crate::records::ProgressRecord;

pub(super) struct Progress {
    record: ProgressRecord,
    /// How many of this epoch's events are stored.
    stored: u64,
}

impl Progress {
    pub(super) fn new(record: ProgressRecord) -> Self {
        Self { stored: record.events, record }
    }

    pub(super) fn record(&self) -> &ProgressRecord {
        &self.record
    }

    pub(super) fn events_stored(&self) -> u64 {
        self.stored
    }

    pub(super) fn begin_epoch(&mut self) {
        self.record.epoch = Epoch(self.record.epoch.0 + 1);
        (self.record.events, self.stored) = (0, 0);
    }

    /// Failures and blocks of earlier epochs no longer count.
    pub(super) fn mark_resumed(&mut self) {
        self.record.resumed_in = self.record.epoch;
    }

    pub(super) fn plan(&mut self, stages: &[StageOutline]) {
        let counts = stages.iter().map(|stage| TaskCounts { total: stage.tasks.into(), ..Default::default() });
        self.record.stages = counts.collect();
    }

    /// `first` numbers the first of `events`. Returns those that are no repeats.
    pub(super) fn receive(&mut self, first: u64, mut events: Vec<Event>, metrics: &mut Metrics) -> Vec<Event> {
        let repeats = usize::try_from(self.record.events.saturating_sub(first)).unwrap_or(usize::MAX);
        if repeats >= events.len() {
            return Vec::new();
        }
        self.record.events = first.saturating_add(events.len() as u64);
        events.drain(..repeats);
        // Progress of a stage that was never planned would be kept for nothing while the disk is full.
        let mut known = Vec::with_capacity(events.len());
        for event in events {
            if self.count(&event, metrics) {
                known.push(event);
            }
        }
        known
    }

    /// Returns how many events are stored now, if that is more than before.
    pub(super) fn note_stored(&mut self, stored: &ProgressRecord) -> Option<u64> {
        if stored.epoch != self.record.epoch || stored.events <= self.stored {
            return None;
        }
        self.stored = stored.events;
        Some(self.stored)
    }

    /// Returns false for an event about a stage that does not exist.
    fn count(&mut self, event: &Event, metrics: &mut Metrics) -> bool {
        match event {
            Event::Planned(stages) => self.plan(stages),
            Event::StageChanged { stage, progress } => {
                let Some(counts) = self.record.stages.get_mut(stage.index()) else { return false };
                counts.running = progress.running.into();
                counts.finished = progress.finished.into();
                counts.failed = progress.failed.into();
            }
            Event::Attempt(attempt) if attempt.state != AttemptState::Running => {
                *metrics.attempts.entry(attempt.state).or_default() += 1;
                *metrics.localities.entry(attempt.locality).or_default() += 1;
            }
            Event::Attempt(_)
            | Event::LateUsage { .. }
            | Event::Invalidated { .. }
            | Event::Allocation { .. }
            | Event::Notice { .. } => {}
        }
        true
    }
}
