//! The CPU time of a keeper's tree, and when the worker next hears of it.

use std::time::{Duration, Instant};

use hearth_common::model::usage::cpu_report_pause;

use crate::system::process::usage;

#[derive(Clone, Copy)]
pub(super) struct CpuReports {
    /// That of the keeper's earlier trees.
    earlier: Duration,
    started: Instant,
    due: Instant,
}

impl CpuReports {
    pub(super) fn start() -> Self {
        let started = Instant::now();
        Self { earlier: usage::of_reaped_children().cpu, started, due: started + cpu_report_pause(Duration::ZERO) }
    }

    /// The total so far, if a report is due.
    pub(super) fn poll(&mut self, now: Instant) -> Option<Duration> {
        if now < self.due {
            return None;
        }
        self.due = now + cpu_report_pause(now - self.started);
        Some(self.of_reaped() + usage::cpu_time(&usage::running_trees(usage::children(std::process::id()))))
    }

    /// Once the tree is gone this is all of it, since a process whose parent was killed falls to the keeper.
    pub(super) fn of_reaped(&self) -> Duration {
        usage::of_reaped_children().cpu.saturating_sub(self.earlier)
    }
}
