//! The master's store: a real database in memory that outlives the master, on a disk that can fill up or break.
//! It also holds what the master says against what is stored. A record that is missing fails each such check.

use std::collections::{BTreeMap, BTreeSet};

use hearth_common::model::application::{ApplicationKind, Outcome};
use hearth_common::model::ids::{AppId, Epoch, ExecutorId, WorkerId};
use hearth_common::protocol::{MasterToClient, MasterToWorker};
use hearth_common::time::Timestamp;
use hearth_master::records::{ApplicationSpec, ApplicationStatus, Batch, ExecutorRecord, Facts, Written};
use hearth_master::store::Database;

use crate::names::{CAPPED_QUEUE, CAPPED_QUEUE_CORES};

const NO_ROOM: &str = "the simulated disk has no room";

pub(super) struct Store {
    pub database: Database,
    /// Until then only the reserve takes writes.
    pub full_until: Timestamp,
    /// Until then every write fails.
    pub broken_until: Timestamp,
    /// Copies of what is stored.
    pub applications: BTreeMap<AppId, Application>,
    pub executors: BTreeMap<(AppId, ExecutorId), ExecutorRecord>,
    /// Those that the master has given up, even if they came back.
    pub lost_workers: BTreeSet<WorkerId>,
}

pub(super) struct Application {
    pub spec: ApplicationSpec,
    pub status: ApplicationStatus,
}

impl Application {
    pub(super) fn is_job(&self) -> bool {
        self.spec.description.workload.kind() == ApplicationKind::Tasks
    }

    pub(super) fn outcome(&self) -> Option<&Outcome> {
        self.status.life.end.as_ref().map(|(_, outcome)| outcome)
    }

    /// Whether it was thrown out again because the store could not take it.
    pub(super) fn was_refused(&self) -> bool {
        matches!(self.outcome(), Some(Outcome::Failed(cause)) if cause.ends_with(NO_ROOM))
    }

    /// Whether a later epoch has begun, or `holds` in this one.
    fn is_past_or(&self, epoch: Epoch, holds: bool) -> bool {
        let stored = self.status.progress.epoch;
        stored > epoch || (stored == epoch && holds)
    }
}

impl Store {
    pub(super) fn new() -> Self {
        let (full_until, broken_until, applications, executors, lost_workers) = Default::default();
        Self {
            database: Database::in_memory().unwrap(),
            full_until,
            broken_until,
            applications,
            executors,
            lost_workers,
        }
    }

    pub(super) fn named(&self, name: &str) -> impl Iterator<Item = &Application> {
        self.applications.values().filter(move |app| app.spec.description.name == name)
    }

    pub(super) fn executors_of(&self, app: &AppId) -> impl Iterator<Item = &ExecutorRecord> {
        self.executors.iter().filter(move |((owner, _), _)| owner == app).map(|(_, executor)| executor)
    }

    pub(super) fn write(&mut self, batch: Box<Batch>, now: Timestamp) -> Written {
        let (is_full, cause) = (now < self.full_until, NO_ROOM.to_owned());
        if now < self.broken_until || (is_full && !batch.may_use_reserve) {
            return Written::Nothing { batch, cause };
        }
        self.copy(&batch.facts);
        if is_full {
            self.database.apply(&Batch { facts: batch.facts.clone(), ..Batch::default() }).unwrap();
            return Written::FactsOnly { batch, cause };
        }
        self.database.apply(&batch).unwrap();
        Written::Whole(batch)
    }

    pub(super) fn check_order(&self, order: &MasterToWorker) {
        let executor = |app: &AppId, executor: &ExecutorId| self.executors.get(&(app.clone(), *executor));
        let application = |app: &AppId| self.applications.get(app);
        let is_stored = match order {
            MasterToWorker::LaunchExecutor(launch) => executor(&launch.app, &launch.executor).is_some(),
            MasterToWorker::KillExecutor { app, executor: id, .. } => {
                executor(app, id).is_some_and(|it| it.dismissal.is_some() || it.end.is_some())
            }
            MasterToWorker::WarnExecutor { .. } => unreachable!("no simulated job has a signal"),
            MasterToWorker::ExecutorEndStored { app, executor: id } => {
                executor(app, id).is_some_and(|it| it.end.is_some())
            }
            MasterToWorker::LaunchDriver { app, epoch, .. } => application(app)
                .is_some_and(|it| it.is_past_or(*epoch, it.status.drivers.iter().any(|driver| driver.epoch == *epoch))),
            MasterToWorker::KillDriver { app, epoch, .. } | MasterToWorker::DriverEndStored { app, epoch } => {
                application(app).is_some_and(|it| it.is_past_or(*epoch, it.outcome().is_some()))
            }
            MasterToWorker::ReleaseApplication { app } => {
                application(app).is_some_and(|it| it.outcome().is_some() || it.status.progress.resumed_in > Epoch(0))
            }
            MasterToWorker::Policy(_)
            | MasterToWorker::RegisteredWorker { .. }
            | MasterToWorker::RegisterWorkerFailed { .. }
            | MasterToWorker::Drained(_)
            | MasterToWorker::Heartbeat => true,
        };
        assert!(is_stored, "the master sent {order:?} before storing it");
    }

    /// `message` goes to the driver of `job` in `epoch`.
    pub(super) fn check_acknowledgement(&self, job: usize, epoch: Epoch, message: &MasterToClient) {
        let name = job.to_string();
        let stored = self.named(&name).next();
        let is_stored = match message {
            MasterToClient::RegisteredApplication(it) => stored.is_some_and(|app| app.spec.id == it.app),
            MasterToClient::ExecutorAdded(it) => {
                stored.is_some_and(|app| self.executors.contains_key(&(app.spec.id.clone(), it.id)))
            }
            MasterToClient::EventsStored { count } => {
                stored.is_some_and(|app| app.is_past_or(epoch, app.status.progress.events >= *count))
            }
            MasterToClient::ApplicationRemoved(_) => {
                stored.is_some_and(|app| app.is_past_or(epoch, app.outcome().is_some()))
            }
            _ => true,
        };
        assert!(is_stored, "the master sent {message:?} before storing it");
    }

    fn copy(&mut self, facts: &Facts) {
        let removed = facts.workers.iter().filter(|(_, worker)| worker.is_none());
        self.lost_workers.extend(removed.map(|(id, _)| id.clone()));
        for (id, facts) in &facts.applications {
            let earlier = self.applications.remove(id);
            let (spec, status) = earlier.map(|app| (app.spec, app.status)).unzip();
            let spec = facts.spec.clone().or(spec).expect("the spec comes first");
            let status = facts.status.clone().or(status).expect("a spec comes with a status");
            self.applications.insert(id.clone(), Application { spec, status });
            self.executors.extend(facts.executors.values().map(|it| ((id.clone(), it.id), it.clone())));
        }
        self.check_queue_maximum();
    }

    fn check_queue_maximum(&self) {
        let capped = self.applications.values().filter(|app| app.spec.queue == CAPPED_QUEUE);
        let executors = capped.flat_map(|app| self.executors_of(&app.spec.id));
        let at_work = executors.filter(|executor| executor.end.is_none() && executor.dismissal.is_none());
        let cores: u32 = at_work.map(|executor| executor.resources.cores).sum();
        assert!(cores <= CAPPED_QUEUE_CORES, "queue {CAPPED_QUEUE} has {cores} cores");
    }
}
