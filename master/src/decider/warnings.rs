//! When `--signal` is due: before an application's time limit, before a drain's deadline, and as a preemption warns.
//!
//! What has been sent is not stored, so a master that starts within the lead of an end warns of it once more.

use std::collections::{BTreeMap, BTreeSet};

use hearth_common::model::executor::KillReason;
use hearth_common::model::ids::{AppId, ExecutorId};
use hearth_common::model::warning::{Threat, Warning};
use hearth_common::protocol::MasterToWorker;
use hearth_common::time::Timestamp;

use super::applications::Application;
use super::context::Context;
use super::timers::{Timer, earliest};
use super::workers::{Worker, Workers};
use crate::records::ExecutorRecord;

#[derive(Default)]
pub(super) struct Warnings {
    /// Only while they are due. So a limit that is extended is warned of again when it comes near.
    sent: BTreeMap<AppId, BTreeSet<(ExecutorId, Warning, Threat)>>,
}

impl Warnings {
    /// After any change to the application, or to a worker that has one of its executors.
    pub(super) fn review(&mut self, app: &Application, workers: &Workers, cx: &mut Context) {
        let warnings = &app.spec().description.warnings;
        if warnings.is_empty() {
            return;
        }
        let (before, mut sent, mut next) = (self.sent.remove(app.id()).unwrap_or_default(), BTreeSet::new(), None);
        for executor in app.executors().all_live().filter(|executor| executor.pid.is_some() && !app.is_over()) {
            for (&warning, threat) in warnings.iter().flat_map(|it| [(it, Threat::TimeLimit), (it, Threat::Eviction)]) {
                let Some(due) = due_at(app, executor, warning, threat, workers, cx) else { continue };
                let key = (executor.id, warning, threat);
                if due > cx.now() {
                    next = earliest(next, Some(due));
                } else if before.contains(&key) {
                    sent.insert(key);
                } else if cx.sessions.of_worker(&executor.worker).is_some() {
                    let (app, id) = (app.id().clone(), executor.id);
                    cx.tell_worker(
                        &executor.worker,
                        MasterToWorker::WarnExecutor { app, executor: id, warning, threat },
                    );
                    sent.insert(key);
                }
            }
        }
        if !sent.is_empty() {
            self.sent.insert(app.id().clone(), sent);
        }
        let timer = Timer::Warning(app.id().clone());
        match next {
            Some(due) => cx.timers.set(timer, due),
            None => cx.timers.cancel(&timer),
        }
    }
}

/// On the steady clock.
fn due_at(
    app: &Application,
    executor: &ExecutorRecord,
    warning: Warning,
    threat: Threat,
    workers: &Workers,
    cx: &Context,
) -> Option<Timestamp> {
    let is_preempted = executor.dismissal.is_some_and(|dismissal| dismissal.reason == KillReason::Preempted);
    let (end, lead) = match threat {
        Threat::TimeLimit => (app.deadline()?, warning.lead_within(app.spec().description.time_limit?)),
        Threat::Eviction if is_preempted => return Some(cx.now()),
        Threat::Eviction => (workers.get(&executor.worker).and_then(Worker::drain_deadline)?, warning.lead),
    };
    Some(cx.clock.steady(end) - lead)
}
