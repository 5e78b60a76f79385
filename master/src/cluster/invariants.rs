//! Cross-checks of the decider's indexes, for tests and the simulator.

use hearth_common::resources::Resources;

use super::application::Application;
use super::timers::Timer;
use super::worker::Worker;
use super::{Cluster, Peer};

impl Cluster {
    /// Panics if the state contradicts itself. Call it after [`Self::advance`].
    pub fn check_invariants(&self) {
        self.scheduler.check_invariants();
        self.workers.values().for_each(|worker| self.check_worker(worker));
        self.applications.values().for_each(|app| self.check_application(app));
        for (peer, role) in &self.peers {
            let owner = match role {
                Peer::Worker(worker) => self.workers[worker].peer,
                Peer::Client(app) => self.applications[app].client,
            };
            assert_eq!(owner, Some(*peer), "a connection and its owner disagree");
        }
        assert_eq!(self.finished.len(), self.applications.values().filter(|app| app.is_over()).count());
        assert_eq!(self.addresses.values().flatten().count(), self.workers.len());
    }

    fn check_worker(&self, worker: &Worker) {
        let id = &worker.info.id;
        let mut used = Resources::default();
        for (app, executor) in &worker.executors {
            let executor = &self.applications[app].executors[executor];
            assert_eq!(executor.worker, *id);
            used += &executor.resources;
        }
        assert!(worker.info.resources.covers(&used), "{id} is overcommitted");
        assert_eq!(used, self.scheduler.used_on(id), "the scheduler counts otherwise on {id}");
        for app in &worker.drivers {
            assert_eq!(self.applications[app].driver().map(|driver| &driver.worker), Some(id));
        }
        assert!(self.timers.is_set(&Timer::WorkerSilence(id.clone())), "{id} could stay silent for ever");
    }

    fn check_application(&self, app: &Application) {
        let id = &app.record.id;
        for executor in app.executors.values() {
            assert!(executor.end.is_none() && executor.id < app.record.next_executor);
            assert!(self.workers[&executor.worker].executors.contains(&(id.clone(), executor.id)));
            let is_current = executor.epoch == app.record.epoch && !app.is_over();
            let is_doomed = executor.dismissal.is_some_and(|dismissal| dismissal.kill_at.is_some());
            assert!(is_current || is_doomed, "executor {} of {id} has no owner", executor.id);
        }
        for profile in app.profiles() {
            let active = app.active_executors().filter(|executor| executor.profile == profile).count();
            assert_eq!(app.active[profile.index()] as usize, active);
        }
        let is_leased = app.driver().is_some() || !(app.is_detached() || app.is_over());
        assert_eq!(self.timers.is_set(&Timer::Lease(id.clone())), is_leased, "the lease of {id}");
        let awaits_driver = self.driverless.contains(id) || self.timers.is_set(&Timer::StartDriver(id.clone()));
        assert_eq!(awaits_driver, app.needs_driver() && app.driver().is_none(), "the driver of {id}");
    }
}
