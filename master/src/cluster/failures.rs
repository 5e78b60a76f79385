//! Executors that fail: growing delays, and in the end the failure of their application.

use std::time::Duration;

use hearth_common::application::{ApplicationKind, Outcome};
use hearth_common::executor::ExitCause;
use hearth_common::ids::AppId;
use hearth_common::text::count;
use hearth_common::time::Timestamp;

use super::Cluster;
use super::options::ClusterOptions;
use super::timers::{Timer, doubling_delay};
use crate::records::ExecutorRecord;

impl Cluster {
    /// Counts or clears the failures in a row of an unfinished application.
    pub(super) fn judge_end(&mut self, app_id: &AppId, ended: &ExecutorRecord, cause: &ExitCause, now: Timestamp) {
        let app = self.applications.get_mut(app_id).expect("its executor keeps it");
        let healthy_at = |executor: &ExecutorRecord| executor.started + self.options.healthy_after.0;
        if *cause == ExitCause::Done || healthy_at(ended) <= now {
            app.executor_failures = 0;
        }
        if !cause.blames_application() {
            return;
        }
        if app.active_executors().any(|other| other.started > app.failed_at && healthy_at(other) <= now) {
            app.executor_failures = 0;
        }
        (app.executor_failures, app.failed_at) = (app.executor_failures.saturating_add(1), now);

        // Waiting mends no missing program, but another worker may have it.
        let cannot_start = matches!(cause, ExitCause::LaunchFailed(_))
            && app.kind() == ApplicationKind::Service
            && app.executors.values().chain(&app.ended).all(|executor| executor.pid.is_none());
        let mut resume_at = now + self.options.delay_after(if cannot_start { 1 } else { app.executor_failures });
        if app.executor_failures >= self.options.max_executor_failures {
            // Those that still live may yet prove healthy, so the verdict waits for the oldest.
            let Some(verdict_at) = app.active_executors().map(healthy_at).min() else {
                let failures = count(app.executor_failures, "executor");
                let cause = match cannot_start {
                    true => format!("it cannot be started on {}: {cause}", ended.node),
                    false => format!("{failures} failed in a row, the last on {}: {cause}", ended.node),
                };
                return self.end_application(app_id, Outcome::Failed(cause), now);
            };
            resume_at = resume_at.max(verdict_at);
        }
        self.scheduler.avoid(app_id, ended.profile, &ended.worker);
        self.scheduler.set_paused(app_id, ended.profile, true);
        self.timers.set(Timer::Backoff(app_id.clone(), ended.profile), resume_at);
    }
}

impl ClusterOptions {
    pub(super) fn delay_after(&self, failures: u32) -> Duration {
        doubling_delay(self.restart_delay.0, failures, self.max_restart_delay.0)
    }
}
