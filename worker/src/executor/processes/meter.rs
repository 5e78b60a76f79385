//! The CPU time and the peak memory of one attempt.
//!
//! Reaping gives both for nothing, but it misses the children of a step that is killed, and of processes that run
//! side by side it knows only the largest. So a task that runs for long, or is about to be killed, is also sampled.

use std::cell::Cell;
use std::time::Duration;

use hearth_common::model::usage::AttemptUsage;
use tokio::time::{Instant, sleep};

use crate::system::memory::owned_by_all;
use crate::system::process::usage::{self, ProcessUsage};

const SHORTEST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// A step starts with its executor's peak as its own. Up to this size the error is not worth a system call.
const TOLERATED_INHERITANCE: u64 = 32 << 20;

/// An attempt's pipelines run one after another: its steps, and then each combiner.
#[derive(Default)]
pub(crate) struct Meter {
    /// Of the pipelines that have been reaped.
    reaped_cpu: Cell<Option<Duration>>,
    /// Of the pipeline that runs.
    sampled_cpu: Cell<Duration>,
    peak_memory: Cell<Option<u64>>,
}

impl Meter {
    /// `None` if no process was started.
    pub(crate) fn usage(&self) -> Option<AttemptUsage> {
        self.reaped_cpu.get().map(|cpu| AttemptUsage { cpu, peak_memory: self.peak_memory.get() })
    }

    /// Never returns.
    pub(super) async fn keep_sampling<T>(&self, steps: impl Fn() -> Vec<u32>) -> T {
        let started = Instant::now();
        loop {
            sleep((started.elapsed() / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
            self.sample(steps());
        }
    }

    pub(super) fn sample(&self, steps: Vec<u32>) {
        let members = usage::running_trees(steps);
        self.sampled_cpu.set(self.sampled_cpu.get().max(usage::cpu_time(&members)));
        let resident_pages: u64 = members.iter().map(|member| member.resident_pages).sum();
        let resident = resident_pages * rustix::param::page_size() as u64;
        if resident > self.peak_memory.get().unwrap_or(0) {
            // That sum counts a shared page once for each process. The true figure costs more.
            self.note_memory(if members.len() == 1 { resident } else { owned_by_all(&members) });
        }
    }

    pub(super) fn note_memory(&self, bytes: u64) {
        self.peak_memory.set(self.peak_memory.get().max(Some(bytes)));
    }

    /// Ends a pipeline.
    pub(super) fn note_reaped(&self, steps: &[ProcessUsage]) {
        if steps.is_empty() {
            return;
        }
        let cpu = steps.iter().map(|step| step.cpu).sum::<Duration>().max(self.sampled_cpu.take());
        self.reaped_cpu.set(Some(self.reaped_cpu.get().unwrap_or_default() + cpu));
        let largest = steps.iter().map(|step| step.max_resident).max().unwrap_or(0);
        if is_own_peak(largest, || usage::of_this_process().max_resident) {
            self.note_memory(largest);
        }
    }
}

/// The kernel's counters of pages lag a little, so a figure just above the executor's may still be the executor's.
fn is_own_peak(bytes: u64, executors_peak: impl FnOnce() -> u64) -> bool {
    bytes <= TOLERATED_INHERITANCE || bytes - bytes / 32 > executors_peak()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_executor_does_not_lend_a_step_its_peak() {
        assert!(is_own_peak(6 << 20, || unreachable!("a small task costs no system call")));
        assert!(is_own_peak(100 << 20, || 6 << 20));
        assert!(!is_own_peak(500 << 20, || 500 << 20));
        assert!(!is_own_peak(500 << 20, || 900 << 20));
    }

    #[test]
    fn pipelines_add_their_cpu_time_and_not_their_memory() {
        let step =
            |seconds, mebibytes: u64| ProcessUsage { cpu: Duration::from_secs(seconds), max_resident: mebibytes << 20 };
        let meter = Meter::default();
        meter.note_reaped(&[]);
        assert_eq!(meter.usage(), None);
        meter.note_reaped(&[step(1, 10), step(2, 20)]);
        meter.note_reaped(&[step(4, 15)]);
        assert_eq!(meter.usage(), Some(AttemptUsage { cpu: Duration::from_secs(7), peak_memory: Some(20 << 20) }));
    }
}
