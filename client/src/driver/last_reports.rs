//! The attempts that their application's end cut short. They are recorded as killed at once, and what they used
//! follows with their executors' reports, for which the driver stays a moment.

use std::collections::BTreeMap;
use std::time::Duration;

use hearth_common::model::ids::{AttemptId, ExecutorId};
use hearth_common::time::Timestamp;

use super::alarm::Alarm;

/// Most tasks die of TERM within milliseconds. One that does not must not keep the user waiting.
const PATIENCE: Duration = Duration::from_millis(500);

#[derive(Debug, Default)]
pub(super) struct LastReports {
    awaited: BTreeMap<AttemptId, ExecutorId>,
    give_up_at: Timestamp,
}

impl LastReports {
    pub(super) fn expect(&mut self, attempt: AttemptId, executor: ExecutorId, now: Timestamp) {
        self.awaited.insert(attempt, executor);
        self.give_up_at = now + PATIENCE;
    }

    /// Returns whether it was awaited from that executor.
    pub(super) fn take(&mut self, attempt: AttemptId, executor: ExecutorId) -> bool {
        self.awaited.get(&attempt) == Some(&executor) && self.awaited.remove(&attempt).is_some()
    }

    pub(super) fn give_up_when_due(&mut self, alarm: &mut Alarm) {
        if self.is_waiting() && alarm.is_due_or_set(self.give_up_at) {
            self.awaited.clear();
        }
    }

    pub(super) fn is_waiting(&self) -> bool {
        !self.awaited.is_empty()
    }
}
