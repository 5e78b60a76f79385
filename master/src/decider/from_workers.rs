//! What workers say, and what follows when one joins, comes back, drains or is lost.

use std::collections::{BTreeMap, BTreeSet};

use hearth_common::model::executor::{ExitCause, KillReason, WorkerInfo};
use hearth_common::model::ids::{AppId, Epoch, ExecutorId, WorkerId};
use hearth_common::model::resources::Resources;
use hearth_common::protocol::{MasterToClient, MasterToWorker, ProcessEnd, ProcessState, Redial, WorkerToMaster};
use hearth_common::time::Timestamp;
use hearth_common::units::Span;

use super::MasterDecider;
use super::drivers::DriverReport;
use super::effect::{Effect, PeerId};
use super::sessions::Role;
use super::timers::Timer;
use super::validation::check_worker;
use super::workers::{Departure, Worker, recheck_interval};

/// What a worker says of its executors as it registers.
type Reports = BTreeMap<(AppId, ExecutorId), ProcessState>;

impl MasterDecider {
    pub fn handle_worker(&mut self, peer: PeerId, message: WorkerToMaster, now: Timestamp) {
        self.cx.clock.advance(now);
        let sender = match self.cx.sessions.role(peer) {
            Some(Role::Worker(id)) => self.workers.get_mut(id),
            Some(Role::Client(_)) => None,
            None => return self.register_worker(peer, message),
        };
        let Some(worker) = sender else { return };
        let id = worker.id().clone();
        let mut needs_review = worker.hear(&self.cx);
        match message {
            WorkerToMaster::RegisterWorker { .. } => log::warn!("worker {id} registered twice on one connection"),
            WorkerToMaster::Heartbeat => {
                self.cx.journal.emit_at_once(Effect::ToWorker(peer, MasterToWorker::Heartbeat))
            }
            WorkerToMaster::ExecutorStateChanged { app, executor, state } => {
                self.handle_executor_state(&id, app, executor, state);
            }
            WorkerToMaster::ExecutorCpu { app, executor, cpu } => {
                if worker.executors().contains(&(app.clone(), executor))
                    && let Some(app) = self.applications.get_mut(&app)
                {
                    app.note_cpu(executor, cpu, &mut self.cx);
                }
            }
            WorkerToMaster::DriverStateChanged { app, epoch, state } => {
                self.handle_driver_state(&id, DriverReport { app, epoch, state });
            }
            WorkerToMaster::OpenFiles { limit } => worker.set_open_files(limit),
            WorkerToMaster::Leaving { within } => {
                worker.leave_within(within, now);
                needs_review = true;
            }
            WorkerToMaster::DiskFull { problem } => {
                worker.set_disk_full(problem.as_deref());
                needs_review = true;
            }
            WorkerToMaster::Vacant(is_vacant) => worker.set_vacant(is_vacant),
        }
        if needs_review {
            self.review_worker(&id);
        }
        // A worker that leaves waits for its acknowledgements.
        if self.workers.get(&id).is_some_and(Worker::is_drained) {
            self.cx.journal.hurry();
        }
    }

    pub fn handle_redial(&mut self, id: &WorkerId, found: Redial, now: Timestamp) {
        self.cx.clock.advance(now);
        let Some(worker) = self.workers.get_mut(id) else { return };
        match found {
            Redial::Answered(other) if other != *id => {
                let address = &worker.info().address;
                let reason = format!("worker {other} answers at {address}: give this one its own with --advertise");
                self.cx.tell_worker(id, MasterToWorker::RegisterWorkerFailed { reason });
                self.lose_worker(id, "another worker answers at its address");
            }
            Redial::Refused if !worker.is_connected() => self.lose_worker(id, "its process is gone"),
            Redial::Refused | Redial::Answered(_) | Redial::Silent => worker.redial_later(&mut self.cx),
        }
    }

    /// A message on a connection that belongs to no worker, or no longer does. Only a registration counts there.
    fn register_worker(&mut self, peer: PeerId, message: WorkerToMaster) {
        let WorkerToMaster::RegisterWorker { worker: info, executors, drivers, applications } = message else { return };
        let info = *info;
        let id = info.id.clone();
        let executors =
            Reports::from_iter(executors.into_iter().map(|(app, executor, state)| ((app, executor), state)));
        let known = self.workers.get(&id).map(Worker::info);
        let has_changed = known.is_some_and(|known| *known != info);
        let has_shrunk = known.is_some_and(|known| !info.resources.covers(&known.resources));
        if let Err(reason) = check_worker(&info, known).and_then(|()| self.check_room(&info, &executors)) {
            log::warn!("refused worker {id}: {reason}");
            self.cx.journal.emit(Effect::ToWorker(peer, MasterToWorker::RegisterWorkerFailed { reason }));
            return self.cx.close(peer);
        }
        self.cx.journal.emit(Effect::ToWorker(peer, MasterToWorker::Policy(self.users.policy().clone())));
        self.workers.find_or_join(info.clone(), &mut self.cx).connect(peer, &mut self.cx);
        self.reconcile_executors(&id, &executors, has_shrunk);
        if has_changed {
            self.change_offer(info);
        }
        self.reconcile_drivers(&id, drivers);
        for app in applications {
            match self.applications.get_mut(&app).filter(|app| !app.is_over()) {
                Some(app) => app.note_files_on(&id),
                None => self.cx.tell_worker(&id, MasterToWorker::ReleaseApplication { app }),
            }
        }
        self.review_worker(&id);
    }

    /// A worker that has restarted in place must still offer what its executors hold.
    fn check_room(&self, info: &WorkerInfo, reported: &Reports) -> Result<(), String> {
        let mut used = Resources::default();
        for key in self.workers.get(&info.id).into_iter().flat_map(Worker::executors) {
            let runs = reported.get(key).is_some_and(|state| !matches!(state, ProcessState::Ended(_)));
            if runs && let Some(executor) = self.applications.get(&key.0).and_then(|app| app.executors().live(key.1)) {
                used += &executor.resources;
            }
        }
        if info.resources.covers(&used) { Ok(()) } else { Err(format!("it offers less than the {used} that it runs")) }
    }

    /// The worker has restarted in place with other settings. The scheduler meets it anew, with all that it runs.
    fn change_offer(&mut self, info: WorkerInfo) {
        let Some(worker) = self.workers.get_mut(&info.id) else { return };
        worker.change_offer(info, &mut self.cx);
        for (app, executor) in worker.executors() {
            if let Some(app) = self.applications.get(app) {
                app.recount_executor(*executor, &mut self.cx);
            }
        }
    }

    /// Takes the worker's word for what it runs, and repeats the launches and kills that did not reach it. If it
    /// offers less than before, those launches may no longer fit, and are called off instead.
    fn reconcile_executors(&mut self, id: &WorkerId, reported: &Reports, has_shrunk: bool) {
        for ((app, executor), state) in reported.clone() {
            self.handle_executor_state(id, app, executor, state);
        }
        for key in self.executors_on(id) {
            let (app_id, executor) = (&key.0, key.1);
            let Some(app) = self.applications.get(app_id) else { continue };
            let Some(record) = app.executors().live(executor) else { continue };
            match (reported.contains_key(&key), record.dismissal, record.pid) {
                (true, ..) => app.enforce_dismissal(executor, &mut self.cx),
                (false, Some(dismissal), _) => {
                    self.end_executor(id, app_id, executor, ProcessEnd::new(ExitCause::Killed(dismissal.reason)))
                }
                (false, None, Some(_)) => {
                    self.end_executor(id, app_id, executor, ProcessEnd::new(ExitCause::WorkerLost))
                }
                (false, None, None) if has_shrunk => {
                    self.end_executor(id, app_id, executor, ProcessEnd::new(ExitCause::Killed(KillReason::Drained)));
                }
                (false, None, None) => app.send_launch(executor, &mut self.cx),
            }
        }
    }

    fn reconcile_drivers(&mut self, id: &WorkerId, reported: Vec<(AppId, Epoch, ProcessState)>) {
        let seen: BTreeSet<_> = reported.iter().map(|(app, epoch, _)| (app.clone(), *epoch)).collect();
        for (app, epoch, state) in reported {
            self.handle_driver_state(id, DriverReport { app, epoch, state });
        }
        for app_id in self.drivers.on(id) {
            if let Some(app) = self.applications.get_mut(&app_id)
                && !seen.contains(&(app_id, app.epoch()))
            {
                self.drivers.handle_missing(app, &mut self.cx);
            }
        }
    }

    fn handle_executor_state(&mut self, id: &WorkerId, app: AppId, executor: ExecutorId, state: ProcessState) {
        let Some(worker) = self.workers.get_mut(id) else { return };
        let is_known = worker.executors().contains(&(app.clone(), executor));
        match state {
            ProcessState::Launching | ProcessState::Running { .. } if !is_known => {
                worker.add_stray(app, executor, &mut self.cx);
            }
            ProcessState::Launching => {}
            ProcessState::Running { pid } => {
                if let Some(app) = self.applications.get_mut(&app) {
                    app.note_running(executor, pid, &mut self.cx);
                }
            }
            ProcessState::Ended(end) => {
                let was_stray = worker.remove_stray(&app, executor);
                self.end_executor(id, &app, executor, end);
                self.cx.acknowledge(id, MasterToWorker::ExecutorEndStored { app, executor });
                if was_stray {
                    self.review_worker(id);
                }
            }
        }
    }

    fn handle_driver_state(&mut self, id: &WorkerId, report: DriverReport) {
        let Some(worker) = self.workers.get(id) else { return };
        let (app, epoch) = (report.app.clone(), report.epoch);
        let has_ended = matches!(report.state, ProcessState::Ended(_));
        if let Some(outcome) = self.drivers.handle_report(worker, report, self.applications.get_mut(&app), &mut self.cx)
        {
            self.end_application(&app, outcome);
        }
        if has_ended {
            self.cx.timers.cancel(&Timer::KillDriver(id.clone(), app.clone(), epoch));
            self.cx.tell_worker(id, MasterToWorker::DriverEndStored { app, epoch });
        }
    }

    /// Does nothing unless the master has that executor on that worker.
    fn end_executor(&mut self, id: &WorkerId, app_id: &AppId, executor: ExecutorId, end: ProcessEnd) {
        let (Some(worker), Some(app)) = (self.workers.get_mut(id), self.applications.get_mut(app_id)) else { return };
        if !worker.remove_executor(app_id, executor) {
            return;
        }
        let is_worker_to_blame = worker.is_to_blame_for(&end.cause);
        if let Some(outcome) = app.end_executor(executor, end, is_worker_to_blame, &mut self.cx) {
            self.end_application(app_id, outcome);
        }
    }

    pub(super) fn review_workers(&mut self, ids: Vec<WorkerId>) {
        for id in ids {
            self.review_worker(&id);
        }
    }

    /// After a change to anything that decides whether the worker drains, or takes work.
    fn review_worker(&mut self, id: &WorkerId) {
        let cx = &mut self.cx;
        let Some((worker, news)) = self.workers.review(id, cx) else { return };
        if let Some(member) = news {
            self.applications.tell_drivers(&MasterToClient::WorkerUpdated(member), cx);
        }
        if worker.is_open() {
            self.drivers.retry_unplaced(cx);
        }
        for (app, _) in worker.executors() {
            // Its warnings follow the drain's deadline, and one may have been missed while the worker was away.
            if self.applications.get(app).is_some_and(|app| !app.spec().description.warnings.is_empty()) {
                cx.mark_dirty(app);
            }
        }
        if worker.is_drained() {
            for (app, executor) in worker.executors() {
                // A plain service has nobody to act on a warning, and would run twice if it were replaced early.
                if let Some(app) = self.applications.get_mut(app).filter(|app| !app.workload().is_plain_service()) {
                    app.dismiss_executor(*executor, KillReason::Drained, None, cx);
                }
            }
        }
        self.drivers.leave_drained_workers(&mut self.applications, &self.workers, cx);
    }

    /// The deadline of the worker's drain has come.
    pub(super) fn evacuate(&mut self, id: &WorkerId) {
        for (app, executor) in self.executors_on(id) {
            if let Some(app) = self.applications.get_mut(&app) {
                app.kill_executor(executor, KillReason::Drained, &mut self.cx);
            }
        }
        self.replace_drivers_on(id, KillReason::Drained);
    }

    pub(super) fn check_worker_silence(&mut self, id: &WorkerId) {
        if !self.workers.get_mut(id).is_some_and(|worker| worker.check_silence(&mut self.cx)) {
            return;
        }
        match self.workers.blame_for_silence(id, &self.cx) {
            Some(silence) => self.lose_worker(id, &format!("it was silent for {}", Span(silence))),
            None => {
                let again = self.cx.now() + recheck_interval(self.cx.settings.worker_timeout);
                self.cx.timers.set(Timer::WorkerSilence(id.clone()), again);
            }
        }
    }

    pub(super) fn disconnect_worker(&mut self, id: &WorkerId) {
        let Some(worker) = self.workers.get_mut(id) else { return };
        if worker.has_wound_up() {
            self.remove_worker(id, Departure::Left);
        } else {
            worker.disconnect(&mut self.cx);
        }
    }

    /// A user says that these are gone, which also settles it for those that the master has spared so far.
    pub(super) fn forget_workers(&mut self, target: &str) {
        for id in self.workers.overdue(target) {
            self.lose_worker(&id, "it was silent, and a user has said that it is gone");
        }
        self.workers.forget(target, &mut self.cx);
    }

    fn lose_worker(&mut self, id: &WorkerId, why: &str) {
        let has_wound_up = self.workers.get(id).is_some_and(Worker::has_wound_up);
        self.remove_worker(id, if has_wound_up { Departure::Left } else { Departure::Lost(why) });
    }

    pub(super) fn remove_worker(&mut self, id: &WorkerId, departure: Departure) {
        if let Some(peer) = self.cx.sessions.of_worker(id) {
            self.cx.close(peer);
        }
        for (app, executor) in self.executors_on(id) {
            self.end_executor(id, &app, executor, ProcessEnd::new(ExitCause::WorkerLost));
        }
        self.replace_drivers_on(id, KillReason::Orphaned);
        self.workers.remove(id, departure, &mut self.cx);
        self.applications.tell_drivers(&MasterToClient::WorkerRemoved(id.clone()), &mut self.cx);
    }

    fn replace_drivers_on(&mut self, id: &WorkerId, reason: KillReason) {
        for app in self.drivers.on(id) {
            if let Some(app) = self.applications.get_mut(&app) {
                self.drivers.replace(app, reason, &mut self.cx);
            }
        }
    }

    fn executors_on(&self, id: &WorkerId) -> BTreeSet<(AppId, ExecutorId)> {
        self.workers.get(id).map(|worker| worker.executors().clone()).unwrap_or_default()
    }
}
