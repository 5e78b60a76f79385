//! The drivers of detached applications. Each runs on a worker in an epoch of its own, and takes no resources.

use std::collections::BTreeSet;
use std::mem;

use hearth_common::application::{Outcome, Owner};
use hearth_common::executor::{ExitCause, KillReason};
use hearth_common::ids::{AppId, Epoch, WorkerId};
use hearth_common::protocol::{MasterToWorker, ProcessState};
use hearth_common::text::count;
use hearth_common::time::Timestamp;

use super::Cluster;
use super::journal::Pace;
use super::timers::Timer;
use crate::records::DriverRecord;

/// The logs of this many drivers can be found.
const MAX_DRIVER_RECORDS: usize = 16;

impl Cluster {
    /// On the worker with the fewest drivers, and away from the last one's if possible.
    pub(super) fn start_driver(&mut self, app_id: &AppId, now: Timestamp) {
        let app = self.applications.get_mut(app_id).expect("its timers end with it");
        let Owner::Detached { driver_nodes } = &app.record.description.owner else { return };
        let previous = app.record.drivers.last().map(|driver| &driver.worker);
        let chosen = (self.workers.values_mut())
            .filter(|worker| worker.is_open() && worker.is_on_any(driver_nodes))
            .min_by_key(|worker| (Some(&worker.info.id) == previous, worker.drivers.len()));
        let Some(worker) = chosen else {
            self.driverless.insert(app_id.clone());
            return;
        };
        let epoch = app.record.epoch;
        if app.record.drivers.len() == MAX_DRIVER_RECORDS {
            app.record.drivers.remove(0);
        }
        let (id, node) = (worker.info.id.clone(), worker.info.node.clone());
        app.record.drivers.push(DriverRecord { epoch, worker: id, node, pid: None });
        app.save(&mut self.journal, Pace::Binding);
        worker.drivers.insert(app_id.clone());
        self.journal.tell_worker(worker.peer, MasterToWorker::LaunchDriver { app: app_id.clone(), epoch });
        self.start_lease(app_id, now);
    }

    /// A worker has opened, and may qualify.
    pub(super) fn wake_driverless(&mut self, now: Timestamp) {
        for app in mem::take(&mut self.driverless) {
            self.timers.set(Timer::StartDriver(app), now);
        }
    }

    pub(super) fn handle_driver_state(
        &mut self,
        worker: &WorkerId,
        app_id: AppId,
        epoch: Epoch,
        state: ProcessState,
        now: Timestamp,
    ) {
        let app = self.applications.get_mut(&app_id);
        let is_fenced = app.as_ref().is_some_and(|app| !app.is_over());
        let current = app.filter(|app| app.driver().is_some_and(|it| it.epoch == epoch && it.worker == *worker));
        match (current, state) {
            (Some(_), ProcessState::Launching) => {}
            (Some(app), ProcessState::Running { pid }) => {
                app.record.drivers.last_mut().expect("it is the current one").pid = Some(pid);
                app.save(&mut self.journal, Pace::Lazy);
            }
            (current, ProcessState::Ended(cause)) => {
                if current.is_some() {
                    self.handle_driver_end(&app_id, &cause, now);
                }
                self.timers.cancel(&Timer::KillDriver(worker.clone(), app_id.clone(), epoch));
                let stored = MasterToWorker::DriverEndStored { app: app_id, epoch };
                self.journal.tell_worker(self.workers[worker].peer, stored);
            }
            (None, _) if is_fenced => self.kill_driver(worker, app_id, epoch, KillReason::Orphaned),
            (None, _) => self.let_driver_finish(worker, &app_id, epoch, now),
        }
    }

    pub(super) fn reconcile_drivers(
        &mut self,
        worker: &WorkerId,
        reported: Vec<(AppId, Epoch, ProcessState)>,
        now: Timestamp,
    ) {
        let seen: BTreeSet<_> = reported.iter().map(|(app, epoch, _)| (app.clone(), *epoch)).collect();
        for (app, epoch, state) in reported {
            self.handle_driver_state(worker, app, epoch, state, now);
        }
        for app in self.workers[worker].drivers.clone() {
            let DriverRecord { epoch, pid, .. } = *self.applications[&app].driver().expect("it is indexed");
            match (seen.contains(&(app.clone(), epoch)), pid) {
                (true, _) => {}
                (false, Some(_)) => self.move_driver(&app, KillReason::Orphaned, now),
                (false, None) => {
                    self.journal.tell_worker(self.workers[worker].peer, MasterToWorker::LaunchDriver { app, epoch });
                }
            }
        }
    }

    /// The current driver has gone, or fallen silent, before its application ended.
    pub(super) fn handle_driver_end(&mut self, app_id: &AppId, cause: &ExitCause, now: Timestamp) {
        if let ExitCause::Killed(reason) = cause {
            return self.move_driver(app_id, *reason, now);
        }
        let app = self.applications.get_mut(app_id).expect("its driver keeps it");
        app.driver_failures += 1;
        let failures = app.driver_failures;
        log::warn!("the driver of {app_id} ended early: {:?}", cause.to_string());
        if failures >= self.options.max_executor_failures {
            let cause = format!("{} failed in a row, the last: {cause}", count(failures, "driver"));
            return self.end_application(app_id, Outcome::Failed(cause), now);
        }
        self.move_driver(app_id, KillReason::Orphaned, now);
        self.timers.set(Timer::StartDriver(app_id.clone()), now + self.options.delay_after(failures));
    }

    /// Fences the current driver off, and has another take over from the history.
    pub(super) fn move_driver(&mut self, app_id: &AppId, reason: KillReason, now: Timestamp) {
        let retired = self.retire_driver(app_id);
        self.begin_epoch(app_id, now);
        if let Some((worker, epoch)) = retired {
            self.kill_driver(&worker, app_id.clone(), epoch, reason);
        }
        self.timers.set(Timer::StartDriver(app_id.clone()), now);
    }

    /// Drops all that tracks the current driver, or the wish for one.
    pub(super) fn retire_driver(&mut self, app_id: &AppId) -> Option<(WorkerId, Epoch)> {
        self.driverless.remove(app_id);
        self.timers.cancel(&Timer::StartDriver(app_id.clone()));
        self.timers.cancel(&Timer::Lease(app_id.clone()));
        let driver = self.applications[app_id].driver()?;
        self.workers.get_mut(&driver.worker)?.drivers.remove(app_id);
        Some((driver.worker.clone(), driver.epoch))
    }

    /// The driver of an application that is over exits by itself, once it has recorded its attempts and tidied up.
    pub(super) fn let_driver_finish(&mut self, worker: &WorkerId, app_id: &AppId, epoch: Epoch, now: Timestamp) {
        self.timers.set(Timer::KillDriver(worker.clone(), app_id.clone(), epoch), now + self.options.lease.0);
    }

    pub(super) fn kill_driver(&mut self, worker: &WorkerId, app: AppId, epoch: Epoch, reason: KillReason) {
        let peer = self.workers.get(worker).and_then(|worker| worker.peer);
        self.journal.tell_worker(peer, MasterToWorker::KillDriver { app, epoch, reason });
    }
}
