//! What an executor is charged. Its record states totals, from which the store works out the usage of each day.

use std::time::Duration;

use hearth_common::model::executor::ExitCause;
use hearth_common::model::usage::{Day, cpu_report_pause};
use hearth_common::model::user::Name;
use hearth_common::protocol::ProcessEnd;
use hearth_common::time::Timestamp;
use serde::{Deserialize, Serialize};

use super::ExecutorRecord;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Metering {
    /// In which it was granted. A resume may move its application before it has ended.
    pub queue: String,
    /// Of its whole tree.
    pub cpu: Duration,
    /// The latest time at which it is known to have run. Once it has ended, it is charged until then.
    pub until: Option<Timestamp>,
}

/// For the scheduler's fair order.
#[derive(Clone, Debug, PartialEq)]
pub struct DailyUsage {
    pub user: Name,
    pub day: Day,
    pub core_seconds: f64,
}

impl ExecutorRecord {
    /// A sample can miss a process that is being reaped, so the total never falls.
    pub(crate) fn meter(&mut self, cpu: Duration, at: Timestamp) {
        self.metering.cpu = self.metering.cpu.max(cpu);
        self.metering.until = Some(at.max(self.last_metered()));
    }

    /// The master may hear of an end long after it, and charges nothing for the time between.
    pub(crate) fn meter_end(&mut self, end: &ProcessEnd, wall: Timestamp) {
        let last = self.last_metered();
        let ended = match end.cause {
            // It went before the report that it never made.
            ExitCause::WorkerLost => wall.min(last + cpu_report_pause(last.since(self.started))),
            _ => wall - end.ago,
        };
        self.meter(end.cpu, ended);
    }

    pub(crate) fn last_metered(&self) -> Timestamp {
        self.metering.until.unwrap_or(self.started)
    }

    pub(crate) fn charged_until(&self, now: Timestamp) -> Timestamp {
        self.end.as_ref().map_or(now, |(heard, _)| self.metering.until.unwrap_or(*heard))
    }

    pub(crate) fn core_seconds(&self, now: Timestamp) -> f64 {
        f64::from(self.resources.cores) * self.charged_until(now).since(self.started).as_secs_f64()
    }
}
