//! Starting from what the store holds.
//!
//! Stored workers keep their executors but get no new ones until they register again. Each is dialled, so one whose
//! process has gone is dropped at once and a silent one at its timeout. Leases start afresh.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use hearth_common::application::{ApplicationKind, Outcome};
use hearth_common::ids::{AppId, WorkerId};
use hearth_common::time::Timestamp;

use super::application::Application;
use super::journal::{Journal, Pace};
use super::options::ClusterOptions;
use super::timers::TimerTable;
use super::{Cluster, Identity};
use crate::metrics::Metrics;
use crate::records::{Snapshot, StoredApplication};
use crate::scheduler::{Grant, Scheduler};

/// Watchers may have seen revisions that were never stored, but not this many.
const UNSTORED_REVISIONS: u64 = 1_000_000;

impl Cluster {
    pub fn new(
        options: ClusterOptions,
        identity: Identity,
        scheduler: Scheduler,
        snapshot: Snapshot,
        now: Timestamp,
    ) -> Self {
        let mut cluster = Self {
            options,
            identity,
            scheduler,
            journal: Journal::default(),
            timers: TimerTable::default(),
            metrics: Metrics::default(),
            peers: BTreeMap::new(),
            uploads: BTreeMap::new(),
            reads: BTreeMap::new(),
            reads_made: 0,
            workers: BTreeMap::new(),
            addresses: BTreeMap::new(),
            lost_workers: VecDeque::new(),
            drains: snapshot.drains,
            applications: BTreeMap::new(),
            finished: BTreeSet::new(),
            submissions: BTreeMap::new(),
            ids_made: 0,
            unstored_admissions: VecDeque::new(),
            driverless: BTreeSet::new(),
            touched: BTreeSet::new(),
        };
        snapshot.workers.into_iter().for_each(|worker| cluster.add_worker(worker, now));
        snapshot.applications.into_iter().for_each(|app| cluster.restore_application(app, now));
        for worker in cluster.worker_ids() {
            cluster.review_worker(&worker, now);
        }
        cluster
    }

    /// Finds out which of the stored workers are still there.
    pub fn call_workers(&mut self) {
        self.worker_ids().iter().for_each(|worker| self.redial(worker));
    }

    /// For an embedded cluster, whose worker and client ended with its master.
    pub(crate) fn write_off_everything(&mut self, now: Timestamp) {
        for app in self.applications.keys().cloned().collect::<Vec<_>>() {
            self.end_application(&app, Outcome::ClientLost, now);
        }
        self.workers.values_mut().for_each(|worker| worker.leaves_at = Some(now));
        self.worker_ids().iter().for_each(|worker| self.lose_worker(worker, "its run has ended", now));
        self.lost_workers.clear();
    }

    fn worker_ids(&self) -> Vec<WorkerId> {
        self.workers.keys().cloned().collect()
    }

    fn restore_application(&mut self, stored: StoredApplication, now: Timestamp) {
        let id = stored.record.id.clone();
        let mut app = Application::new(stored, now);
        let (is_over, kind) = (app.is_over(), app.kind());
        if !is_over {
            app.record.revision += UNSTORED_REVISIONS;
            app.save(&mut self.journal, Pace::Binding);
        }
        if let Some(worker) = app.driver().and_then(|driver| self.workers.get_mut(&driver.worker)) {
            worker.drivers.insert(id.clone());
        }
        self.remember(app);
        if !is_over {
            self.activate(&id, now);
        }
        if !is_over && kind == ApplicationKind::Tasks {
            // Its driver has moved on meanwhile, and says what it wants now when it comes back.
            self.set_demand(&id, Vec::new(), now);
        }
        self.restore_executors(&id, now);
    }

    fn restore_executors(&mut self, id: &AppId, now: Timestamp) {
        for executor in self.applications[id].executors.values().cloned().collect::<Vec<_>>() {
            let worker = self.workers.get_mut(&executor.worker).expect("the store has checked the snapshot");
            worker.executors.insert((id.clone(), executor.id));
            self.scheduler.restore(&Grant {
                app: id.clone(),
                executor: executor.id,
                profile: executor.profile,
                worker: executor.worker,
                resources: executor.resources,
            });
            if executor.dismissal.is_some() {
                self.scheduler.mark_leaving(id, executor.id);
                self.enforce_dismissal(id, executor.id, now);
            }
        }
    }
}
