//! The supervisor of detached jobs' drivers. Each runs on a worker in an epoch of its own, and takes no resources.
//!
//! A *queued* job has none: its first driver starts with its first grant.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;

use hearth_common::files::open_files::processes_within;
use hearth_common::model::application::Outcome;
use hearth_common::model::executor::{ExitCause, KillReason};
use hearth_common::model::ids::{AppId, Epoch, WorkerId};
use hearth_common::protocol::{MasterToWorker, ProcessState};
use hearth_common::text::count;

use super::applications::{Application, Applications};
use super::context::Context;
use super::timers::Timer;
use super::workers::{Worker, Workers};

/// A burst of job files is planned so many at a time, for each worker of the cluster.
const PLANNERS_PER_WORKER: usize = 8;

#[derive(Default)]
pub(super) struct Drivers {
    /// The jobs whose current driver each worker runs.
    by_worker: BTreeMap<WorkerId, BTreeSet<AppId>>,
    /// The jobs for whose driver no worker qualifies.
    unplaced: BTreeSet<AppId>,
    /// The jobs whose driver waits for another to end. The oldest goes first, and each also has a timer.
    crowded_out: BTreeSet<AppId>,
    /// The job files whose planner runs.
    planning: BTreeSet<AppId>,
}

/// What a worker says of a driver.
pub(super) struct DriverReport {
    pub app: AppId,
    pub epoch: Epoch,
    pub state: ProcessState,
}

impl Drivers {
    pub(super) fn on(&self, worker: &WorkerId) -> Vec<AppId> {
        self.by_worker.get(worker).into_iter().flatten().cloned().collect()
    }

    pub(super) fn count_on(&self, worker: &WorkerId) -> usize {
        self.by_worker.get(worker).map_or(0, BTreeSet::len)
    }

    /// Whether the job waits for a worker that could run its driver.
    pub(super) fn is_unplaced(&self, app: &Application, workers: &Workers) -> bool {
        let is_crowded_out = self.crowded_out.contains(app.id()) && !app.workload().is_job_file();
        is_crowded_out
            || self.unplaced.contains(app.id())
            || (app.is_queued() && qualified(app, workers).next().is_none())
    }

    /// Tracks a detached job's driver, or schedules its start if it has none. Other applications are left alone.
    pub(super) fn supervise(&mut self, app: &Application, cx: &mut Context) {
        if let Some(driver) = app.driver() {
            self.by_worker.entry(driver.worker.clone()).or_default().insert(app.id().clone());
            if app.workload().is_job_file() {
                self.planning.insert(app.id().clone());
            }
        } else if app.is_queued() {
            if app.demand().asks_for_gang() {
                cx.timers.set(Timer::StartDriver(app.id().clone()), cx.now() + cx.settings.explain_after);
            }
        } else if app.lacks_driver() {
            cx.timers.set(Timer::StartDriver(app.id().clone()), cx.now());
        }
    }

    /// The job's timer has come. A queued job only goes back in line, unless its gang can never fit: the driver decides
    /// how long that may last.
    pub(super) fn start(&mut self, app: &mut Application, workers: &Workers, cx: &mut Context) {
        self.crowded_out.remove(app.id());
        let Some(worker) = self.choose_worker(app, None, workers, cx) else {
            if qualified(app, workers).next().is_none() {
                self.unplaced.insert(app.id().clone());
            } else {
                self.crowded_out.insert(app.id().clone());
                cx.timers.set(Timer::StartDriver(app.id().clone()), cx.now() + cx.settings.explain_after);
            }
            return;
        };
        if app.is_queued() {
            set_paused(app, false, cx);
        }
        if !app.is_queued() || (app.demand().asks_for_gang() && cx.scheduler.is_hopeless(app.id())) {
            app.launch_driver(worker.info(), cx);
        }
        self.supervise(app, cx);
    }

    /// A queued job has its first grant. Returns false if its driver can run nowhere: the job must then give the grant
    /// back, and gets no other until a worker qualifies.
    pub(super) fn start_with_grant(
        &mut self,
        app: &mut Application,
        granted: &WorkerId,
        workers: &Workers,
        cx: &mut Context,
    ) -> bool {
        self.retire(app, cx);
        let Some(worker) = self.choose_worker(app, Some(granted), workers, cx) else {
            set_paused(app, true, cx);
            // The timer also brings the pass in which others get the room.
            cx.timers.set(Timer::StartDriver(app.id().clone()), cx.now());
            return false;
        };
        app.launch_driver(worker.info(), cx);
        self.supervise(app, cx);
        true
    }

    /// The worker of the first grant, whose executor the driver then reaches without the network, or else that with the
    /// fewest drivers. If possible it is away from excluded nodes and from the last driver's. An excluded node will do where
    /// no other qualifies: it may be the only one that sees the job's files.
    /// Each driver takes open files of its worker and of the master.
    fn choose_worker<'a>(
        &self,
        app: &Application,
        granted: Option<&WorkerId>,
        workers: &'a Workers,
        cx: &Context,
    ) -> Option<&'a Worker> {
        let are_planners_busy = || self.planning.len() >= PLANNERS_PER_WORKER * workers.iter().count();
        let running: usize = self.by_worker.values().map(BTreeSet::len).sum();
        if running >= cx.settings.max_drivers || (app.workload().is_job_file() && are_planners_busy()) {
            return None;
        }
        let previous = app.workload().drivers().last().map(|driver| &driver.worker);
        let load = |worker: &Worker| self.count_on(worker.id());
        let with_room = qualified(app, workers).filter(|worker| load(worker) < processes_within(worker.open_files()));
        let is_excluded = |worker: &Worker| app.spec().description.constraints.excludes(worker.info());
        with_room.min_by_key(|worker| {
            (is_excluded(worker), Some(worker.id()) == previous, Some(worker.id()) != granted, load(worker))
        })
    }

    /// A worker has opened, and may qualify.
    pub(super) fn retry_unplaced(&mut self, cx: &mut Context) {
        for app in mem::take(&mut self.unplaced) {
            cx.timers.set(Timer::StartDriver(app), cx.now());
        }
    }

    /// `app` is the report's application, if that is in memory. Returns its outcome, if it must end.
    #[must_use]
    pub(super) fn handle_report(
        &mut self,
        worker: &Worker,
        report: DriverReport,
        app: Option<&mut Application>,
        cx: &mut Context,
    ) -> Option<Outcome> {
        let DriverReport { app: id, epoch, state } = report;
        let unfinished = app.filter(|app| !app.is_over());
        let is_unfinished = unfinished.is_some();
        let is_current =
            |app: &Application| app.driver().is_some_and(|it| it.epoch == epoch && it.worker == *worker.id());
        match (unfinished.filter(|app| is_current(app)), state) {
            (Some(_), ProcessState::Launching) => {}
            (Some(app), ProcessState::Running { pid }) => app.note_driver_running(pid, cx),
            (Some(app), ProcessState::Ended(end)) if worker.is_to_blame_for(&end.cause) => {
                self.replace(app, KillReason::Orphaned, cx);
            }
            (Some(app), ProcessState::Ended(end)) => return self.handle_end(app, &end.cause, cx),
            (None, ProcessState::Ended(_)) => {}
            (None, ProcessState::Launching | ProcessState::Running { .. }) if is_unfinished => {
                cx.tell_worker(
                    worker.id(),
                    MasterToWorker::KillDriver { app: id, epoch, reason: KillReason::Orphaned },
                );
            }
            (None, ProcessState::Launching | ProcessState::Running { .. }) => let_finish(worker.id(), id, epoch, cx),
        }
        None
    }

    /// The worker of the job's current driver has registered again, and did not report that driver.
    pub(super) fn handle_missing(&mut self, app: &mut Application, cx: &mut Context) {
        let Some(driver) = app.driver() else { return };
        if driver.pid.is_some() {
            return self.replace(app, KillReason::Orphaned, cx);
        }
        let launch =
            MasterToWorker::LaunchDriver { app: app.id().clone(), epoch: driver.epoch, tenant: app.tenant(cx) };
        cx.tell_worker(&driver.worker, launch);
    }

    /// The current driver has gone, or fallen silent, before its job ended. Returns the outcome, if the job must end.
    #[must_use]
    pub(super) fn handle_end(&mut self, app: &mut Application, cause: &ExitCause, cx: &mut Context) -> Option<Outcome> {
        if let ExitCause::Killed(reason) = cause {
            self.replace(app, *reason, cx);
            return None;
        }
        let failures = app.count_driver_failure(cx);
        log::warn!("the driver of {} ended early: {:?}", app.id(), cause.to_string());
        if failures >= cx.settings.max_executor_failures {
            return Some(Outcome::Failed(format!("{} failed in a row, the last: {cause}", count(failures, "driver"))));
        }
        self.replace(app, KillReason::Orphaned, cx);
        cx.timers.set(Timer::StartDriver(app.id().clone()), cx.now() + cx.settings.delay_after(failures));
        None
    }

    /// Fences the current driver off, and has another adopt its executors.
    pub(super) fn replace(&mut self, app: &mut Application, reason: KillReason, cx: &mut Context) {
        let retired = self.retire(app, cx);
        app.begin_epoch(cx);
        if let Some((worker, epoch)) = retired {
            cx.tell_worker(&worker, MasterToWorker::KillDriver { app: app.id().clone(), epoch, reason });
        }
        self.supervise(app, cx);
    }

    /// Replaces each driver on a drained worker, unless no other worker could run it. A planner soon ends by itself.
    pub(super) fn leave_drained_workers(
        &mut self,
        applications: &mut Applications,
        workers: &Workers,
        cx: &mut Context,
    ) {
        let drained = self.by_worker.iter().filter(|(id, _)| workers.get(id).is_some_and(Worker::is_drained));
        for id in Vec::from_iter(drained.flat_map(|(_, jobs)| jobs).cloned()) {
            if let Some(app) = applications.get_mut(&id).filter(|app| !app.workload().is_job_file())
                && qualified(app, workers).next().is_some()
            {
                self.replace(app, KillReason::Drained, cx);
            }
        }
    }

    /// The application has just ended, or its planner has answered.
    pub(super) fn release(&mut self, app: &Application, cx: &mut Context) {
        if let Some((worker, epoch)) = self.retire(app, cx) {
            let_finish(&worker, app.id().clone(), epoch, cx);
        }
    }

    pub(super) fn check_invariants<'a>(&self, applications: impl Iterator<Item = &'a Application>, cx: &Context) {
        let mut running = 0;
        for app in applications {
            let id = app.id();
            let is_awaited = self.unplaced.contains(id) || cx.timers.is_set(&Timer::StartDriver(id.clone()));
            let may_rest = app.is_queued() && !app.demand().asks_for_gang();
            assert!(may_rest || is_awaited == app.lacks_driver(), "the driver of {id}");
            if let Some(driver) = app.driver() {
                assert!(self.on(&driver.worker).contains(id), "the driver of {id} is not supervised");
                running += 1;
            }
        }
        assert_eq!(self.by_worker.values().flatten().count(), running);
    }

    /// Stops tracking the driver of the job's present epoch, or the wish for one.
    fn retire(&mut self, app: &Application, cx: &mut Context) -> Option<(WorkerId, Epoch)> {
        for jobs in [&mut self.unplaced, &mut self.crowded_out, &mut self.planning] {
            jobs.remove(app.id());
        }
        cx.timers.cancel(&Timer::StartDriver(app.id().clone()));
        let driver = app.workload().drivers().last().filter(|driver| driver.epoch == app.epoch())?;
        let jobs = self.by_worker.get_mut(&driver.worker)?;
        jobs.remove(app.id());
        if jobs.is_empty() {
            self.by_worker.remove(&driver.worker);
        }
        if let Some(next) = self.crowded_out.pop_first() {
            cx.timers.set(Timer::StartDriver(next), cx.now());
        }
        Some((driver.worker.clone(), driver.epoch))
    }
}

/// The workers that could run the job's driver, however many they run already.
fn qualified<'a>(app: &Application, workers: &'a Workers) -> impl Iterator<Item = &'a Worker> {
    let (nodes, owner) = (app.workload().driver_nodes(), &app.spec().owner);
    let suits =
        move |worker: &Worker| worker.info().serves(owner) && nodes.is_some_and(|nodes| worker.is_on_any(nodes));
    workers.iter().filter(move |worker| worker.is_open() && suits(worker))
}

fn set_paused(app: &Application, is_paused: bool, cx: &mut Context) {
    for profile in app.demand().profiles() {
        cx.scheduler.set_paused(app.id(), profile, is_paused);
    }
}

/// The driver of a job that is over has a lease in which to record its attempts, tidy up and exit by itself.
fn let_finish(worker: &WorkerId, app: AppId, epoch: Epoch, cx: &mut Context) {
    cx.timers.set(Timer::KillDriver(worker.clone(), app, epoch), cx.now() + cx.settings.lease);
}
