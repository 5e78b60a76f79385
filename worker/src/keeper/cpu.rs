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
    /// `unreaped` is that of a resident.
    pub(super) fn start(unreaped: Duration) -> Self {
        let (started, earlier) = (Instant::now(), usage::of_reaped_children().cpu + unreaped);
        Self { earlier, started, due: started + cpu_report_pause(Duration::ZERO) }
    }

    /// The total so far, if a report is due.
    pub(super) fn poll(&mut self, now: Instant) -> Option<Duration> {
        if now < self.due {
            return None;
        }
        self.due = now + cpu_report_pause(now - self.started);
        Some(self.total(usage::cpu_time(&usage::running_trees(usage::children(std::process::id())))))
    }

    /// A process whose parent was killed falls to the keeper, so all else has been reaped by it.
    pub(super) fn total(&self, unreaped: Duration) -> Duration {
        (usage::of_reaped_children().cpu + unreaped).saturating_sub(self.earlier)
    }
}
