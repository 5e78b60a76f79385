//! Executors that fail: growing delays, and in the end the failure of their application.

use hearth_common::model::executor::ExitCause;
use hearth_common::text::count;
use hearth_common::time::Timestamp;

use super::executors::Executors;
use super::workload::WorkloadState;
use crate::decider::context::Context;
use crate::records::ExecutorRecord;

/// The executors of one application that have failed in a row.
#[derive(Default)]
pub(super) struct Failures {
    count: u32,
    /// On the steady clock.
    last_at: Timestamp,
}

/// What follows from the end of an executor.
pub(super) enum Verdict {
    Blameless,
    /// Its replacement waits until then.
    BackOff(Timestamp),
    /// The application fails, with this cause.
    GiveUp(String),
}

impl Failures {
    pub(super) fn count(&self) -> u32 {
        self.count
    }

    pub(super) fn clear(&mut self) {
        self.count = 0;
    }

    /// `ended` is no longer among the live `executors`.
    pub(super) fn judge(
        &mut self,
        ended: &ExecutorRecord,
        cause: &ExitCause,
        executors: &Executors,
        workload: &WorkloadState,
        cx: &Context,
    ) -> Verdict {
        let now = cx.now();
        // After the wall clock was set back, a start can seem to lie in the future.
        let started = |executor: &ExecutorRecord| cx.clock.steady(executor.started).min(now);
        let healthy_at = |executor: &ExecutorRecord| started(executor) + cx.settings.healthy_after;
        // A healthy driver says nothing of whether its executors can run.
        let peers = || executors.all_active().filter(|executor| !workload.is_driven_by(executor));
        if *cause == ExitCause::Done || healthy_at(ended) <= now {
            self.clear();
        }
        if !cause.blames_application() {
            return Verdict::Blameless;
        }
        if peers().any(|other| started(other) > self.last_at && healthy_at(other) <= now) {
            self.clear();
        }
        (self.count, self.last_at) = (self.count.saturating_add(1), now);

        // Waiting mends no missing program, but another worker may have it.
        let none_has_started = || executors.all_live().chain(executors.latest_ended()).all(|it| it.pid.is_none());
        let cannot_start = !workload.is_job() && matches!(cause, ExitCause::LaunchFailed(_)) && none_has_started();
        let resume_at = now + cx.settings.delay_after(if cannot_start { 1 } else { self.count });
        if self.count < cx.settings.max_executor_failures {
            return Verdict::BackOff(resume_at);
        }
        // Executors that still live may yet prove healthy, so the verdict waits for the oldest.
        match peers().map(healthy_at).min() {
            Some(verdict_at) => Verdict::BackOff(resume_at.max(verdict_at)),
            None if cannot_start => Verdict::GiveUp(format!("it cannot be started on {}: {cause}", ended.node)),
            None => {
                let failures = count(self.count, if workload.is_driven_by(ended) { "driver" } else { "executor" });
                Verdict::GiveUp(format!("{failures} failed in a row, the last on {}: {cause}", ended.node))
            }
        }
    }
}
