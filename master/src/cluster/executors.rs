//! An executor's life: launched, running, perhaps dismissed, ended.

use hearth_common::application::{ApplicationKind, Outcome};
use hearth_common::executor::{ExecutorInfo, ExecutorStatus, ExitCause, KillReason};
use hearth_common::ids::{AppId, ExecutorId};
use hearth_common::protocol::{ExecutorLaunch, MasterToClient, MasterToWorker};
use hearth_common::time::Timestamp;

use super::Cluster;
use super::journal::Pace;
use super::timers::{Timer, earliest};
use crate::records::{Dismissal, ExecutorRecord};
use crate::scheduler::Grant;

impl Cluster {
    pub(super) fn launch_executor(&mut self, grant: Grant, now: Timestamp) {
        let Grant { app: app_id, executor: id, profile, worker: worker_id, resources } = grant;
        let app = self.applications.get_mut(&app_id).expect("grants go to known applications");
        let worker = self.workers.get_mut(&worker_id).expect("grants are on known workers");
        worker.executors.insert((app_id.clone(), id));
        app.workers.insert(worker_id.clone());
        app.record.next_executor = ExecutorId(id.0 + 1);
        app.active[profile.index()] += 1;
        let tally = &mut app.record.tallies[profile.index()];
        tally.peak = tally.peak.max(app.active[profile.index()] + tally.done);
        let executor = ExecutorRecord {
            id,
            profile,
            epoch: app.record.epoch,
            worker: worker_id,
            node: worker.info.node.clone(),
            rack: worker.info.rack.clone(),
            host: worker.info.address.host.clone(),
            resources,
            started: now,
            pid: None,
            dismissal: None,
            end: None,
            revision: 0,
        };
        app.executors.insert(id, executor);
        self.metrics.scheduling_latency.observe(now.since(app.wanting_since.unwrap_or(now)));
        if app.record.started.is_none() {
            app.record.started = Some(now);
            self.start_time_limit(&app_id);
        }
        self.publish_executor(&app_id, id, Pace::Binding);
        self.send_launch(&app_id, id);
    }

    pub(super) fn send_launch(&mut self, app_id: &AppId, id: ExecutorId) {
        let app = &self.applications[app_id];
        let executor = &app.executors[&id];
        let launch = ExecutorLaunch {
            app: app_id.clone(),
            executor: id,
            epoch: executor.epoch,
            resources: executor.resources.clone(),
            program: app.record.demand[executor.profile.index()].profile.program.clone(),
            ships_files: app.record.description.ships_files,
        };
        self.journal.tell_worker(self.workers[&executor.worker].peer, MasterToWorker::LaunchExecutor(launch));
    }

    pub(super) fn note_running(&mut self, app_id: &AppId, id: ExecutorId, pid: u32) {
        let executor = self.applications.get_mut(app_id).and_then(|app| app.executors.get_mut(&id));
        if executor.is_some_and(|executor| executor.pid.replace(pid) != Some(pid)) {
            self.publish_executor(app_id, id, Pace::Lazy);
        }
    }

    pub(super) fn kill_executor(&mut self, app_id: &AppId, id: ExecutorId, reason: KillReason, now: Timestamp) {
        self.dismiss_executor(app_id, id, reason, Some(now), now);
    }

    pub(super) fn kill_all_executors(&mut self, app_id: &AppId, reason: KillReason, now: Timestamp) {
        let executors: Vec<_> = self.applications[app_id].executors.keys().copied().collect();
        executors.into_iter().for_each(|id| self.kill_executor(app_id, id, reason, now));
    }

    /// The first reason and the earliest kill count. An executor that has ended or never was is passed over.
    pub(super) fn dismiss_executor(
        &mut self,
        app_id: &AppId,
        id: ExecutorId,
        reason: KillReason,
        kill_at: Option<Timestamp>,
        now: Timestamp,
    ) {
        let Some(app) = self.applications.get_mut(app_id) else { return };
        let Some(executor) = app.executors.get_mut(&id) else { return };
        let dismissal = match executor.dismissal {
            Some(earlier) => Dismissal { kill_at: earliest(earlier.kill_at, kill_at), ..earlier },
            None => {
                app.active[executor.profile.index()] -= 1;
                self.scheduler.mark_leaving(app_id, id);
                Dismissal { reason, kill_at }
            }
        };
        if executor.dismissal.replace(dismissal) != Some(dismissal) {
            self.publish_executor(app_id, id, Pace::Binding);
            self.enforce_dismissal(app_id, id, now);
        }
    }

    /// Sends the kill if it is due, or sees to it that it will be sent.
    pub(super) fn enforce_dismissal(&mut self, app_id: &AppId, id: ExecutorId, now: Timestamp) {
        let executor = &self.applications[app_id].executors[&id];
        let Some(Dismissal { reason, kill_at: Some(kill_at) }) = executor.dismissal else { return };
        let timer = Timer::KillExecutor(app_id.clone(), id);
        if kill_at > now {
            return self.timers.set(timer, kill_at);
        }
        self.timers.cancel(&timer);
        let kill = MasterToWorker::KillExecutor { app: app_id.clone(), executor: id, reason };
        self.journal.tell_worker(self.workers[&executor.worker].peer, kill);
    }

    pub(super) fn end_executor(&mut self, app_id: &AppId, id: ExecutorId, reported: ExitCause, now: Timestamp) {
        let app = self.applications.get_mut(app_id).expect("its executor keeps it");
        let is_plain_service = app.is_plain_service();
        let executor = app.executors.get_mut(&id).expect("it ends once");
        let cause = true_cause(reported, executor.dismissal, is_plain_service, now);
        *self.metrics.executors.entry(cause.state()).or_default() += 1;
        executor.end = Some((now, cause.clone()));
        let executor = executor.clone();
        let profile = executor.profile.index();
        app.record.core_seconds += executor.core_seconds(now);
        app.active[profile] -= u32::from(executor.dismissal.is_none());
        // One that was surplus anyway takes no other's place with it.
        let is_done = cause == ExitCause::Done && app.kind() == ApplicationKind::Service && !app.is_over();
        if is_done && app.active[profile] < app.wanted(executor.profile) {
            app.record.tallies[profile].done += 1;
            self.scheduler.set_demand(app_id, &app.effective_demand());
        }
        self.scheduler.release(app_id, id);
        self.timers.cancel(&Timer::KillExecutor(app_id.clone(), id));
        let worker = self.workers.get_mut(&executor.worker).expect("its executors end before it");
        worker.executors.remove(&(app_id.clone(), id));
        self.publish_executor(app_id, id, Pace::Binding);

        let app = self.applications.get_mut(app_id).expect("its executor keeps it");
        app.ended.extend(app.executors.remove(&id));
        app.trim_ended(self.options.lease.0, now);
        if app.is_done() {
            self.end_application(app_id, Outcome::Finished, now);
        } else if !app.is_over() {
            self.judge_end(app_id, &executor, &cause, now);
        }
    }

    /// Stores an executor's change, and tells its application.
    fn publish_executor(&mut self, app_id: &AppId, id: ExecutorId, pace: Pace) {
        let app = self.applications.get_mut(app_id).expect("its executor keeps it");
        app.record.revision += 1;
        app.save(&mut self.journal, pace);
        let client = app.client.filter(|_| !app.is_over());
        let executor = app.executors.get_mut(&id).expect("it is published before it is put away");
        let is_new = std::mem::replace(&mut executor.revision, app.record.revision) == 0;
        self.journal.changes(pace).executors.insert((app_id.clone(), id), executor.clone());
        let news = match is_new {
            true => MasterToClient::ExecutorAdded(executor.info()),
            false => MasterToClient::ExecutorUpdated { executor: id, status: executor.status() },
        };
        self.journal.tell_client(client.filter(|_| executor.epoch == app.record.epoch), news);
        self.touched.insert(app_id.clone());
    }
}

/// A dismissed executor is not to blame for how it goes. Only a plain service, which hears no warning, can still
/// be done before the kill.
fn true_cause(reported: ExitCause, dismissal: Option<Dismissal>, is_plain_service: bool, now: Timestamp) -> ExitCause {
    let Some(Dismissal { reason, kill_at }) = dismissal else { return reported };
    match reported {
        ExitCause::Done if is_plain_service && kill_at.is_none_or(|at| now < at) => reported,
        ExitCause::WorkerLost => reported,
        _ => ExitCause::Killed(reason),
    }
}

impl ExecutorRecord {
    pub(super) fn status(&self) -> ExecutorStatus {
        match (&self.end, self.dismissal, self.pid) {
            (Some((_, cause)), ..) => ExecutorStatus::Ended(cause.clone()),
            (None, Some(dismissal), _) => ExecutorStatus::Leaving(dismissal.reason),
            (None, None, Some(_)) => ExecutorStatus::Running,
            (None, None, None) => ExecutorStatus::Launching,
        }
    }

    pub(super) fn info(&self) -> ExecutorInfo {
        let Self { id, profile, .. } = *self;
        ExecutorInfo {
            id,
            profile,
            worker: self.worker.clone(),
            resources: self.resources.clone(),
            status: self.status(),
        }
    }

    pub(super) fn core_seconds(&self, until: Timestamp) -> f64 {
        f64::from(self.resources.cores) * until.since(self.started).as_secs_f64()
    }
}
