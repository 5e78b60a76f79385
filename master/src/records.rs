//! What passes between the cluster decider and the store: the facts that outlive a master, and reads of them.
//!
//! The `*Record` types are stored as JSON, so a new field needs a default.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use hearth_common::application::{ApplicationDescription, ApplicationState, ExecutorDemand, Outcome};
use hearth_common::executor::{ExitCause, KillReason, WorkerInfo};
use hearth_common::history::Event;
use hearth_common::ids::{AppId, AttemptId, Epoch, ExecutorId, ProfileId, StageId, WorkerId};
use hearth_common::protocol::{Answer, Attachment, TaskFilter};
use hearth_common::resources::Resources;
use hearth_common::time::Timestamp;
use hearth_common::view::TaskCounts;
use serde::{Deserialize, Serialize};

/// How many finished applications the master keeps in memory, and how many ended executors of each.
pub(crate) const RECENT_APPLICATIONS: usize = 128;
pub(crate) const RECENT_EXECUTORS: usize = 100;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ApplicationRecord {
    pub id: AppId,
    /// The client's random name for its registration.
    pub submission: Option<Arc<str>>,
    pub description: Arc<ApplicationDescription>,
    pub queue: String,
    pub demand: Arc<[ExecutorDemand]>,
    /// One for each profile.
    pub tallies: Vec<Tally>,
    pub scaled: Option<u32>,
    pub epoch: Epoch,
    /// The first epoch since it was submitted or last resumed.
    pub resumed_in: Epoch,
    /// How many events this epoch's driver has sent.
    pub events: u64,
    /// Its latest detached drivers, oldest first.
    pub drivers: Vec<DriverRecord>,
    pub next_executor: ExecutorId,
    /// Of the executors that have ended.
    pub core_seconds: f64,
    pub revision: u64,
    pub submitted: Timestamp,
    pub started: Option<Timestamp>,
    pub end: Option<(Timestamp, Outcome)>,
}

impl ApplicationRecord {
    pub fn state(&self) -> ApplicationState {
        match (&self.end, self.started) {
            (Some((_, outcome)), _) => outcome.state(),
            (None, Some(_)) => ApplicationState::Running,
            (None, None) => ApplicationState::Waiting,
        }
    }
}

/// What decides whether a service's executors are replaced.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    /// Executors that exited 0.
    pub done: u32,
    /// The most that were ever at work or done.
    pub peak: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DriverRecord {
    pub epoch: Epoch,
    pub worker: WorkerId,
    pub node: String,
    pub pid: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExecutorRecord {
    pub id: ExecutorId,
    pub profile: ProfileId,
    pub epoch: Epoch,
    pub worker: WorkerId,
    pub node: String,
    pub rack: Option<String>,
    pub host: Arc<str>,
    pub resources: Resources,
    pub started: Timestamp,
    /// Known once it runs.
    pub pid: Option<u32>,
    pub dismissal: Option<Dismissal>,
    pub end: Option<(Timestamp, ExitCause)>,
    pub revision: u64,
}

/// An executor has been warned, or told to end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dismissal {
    pub reason: KillReason,
    /// `None` leaves it to its application.
    pub kill_at: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DrainRecord {
    pub deadline: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Content {
    Inline(Bytes),
    /// A file in the store's attachment folder, already synced to disk.
    File {
        name: String,
        bytes: u64,
    },
}

pub type Upload = (Attachment, Content);

/// One step in the ordered series of durable changes. It is stored whole or not at all. `None` deletes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Changes {
    pub workers: BTreeMap<WorkerId, Option<WorkerInfo>>,
    /// By node, or by worker id.
    pub drains: BTreeMap<String, Option<DrainRecord>>,
    pub applications: BTreeMap<AppId, Option<ApplicationRecord>>,
    pub executors: BTreeMap<(AppId, ExecutorId), ExecutorRecord>,
    pub uploads: Vec<(AppId, Upload)>,
    pub events: Vec<(AppId, Epoch, Vec<Event>)>,
}

impl Changes {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn append(&mut self, mut later: Self) {
        self.workers.append(&mut later.workers);
        self.drains.append(&mut later.drains);
        self.applications.append(&mut later.applications);
        self.executors.append(&mut later.executors);
        self.uploads.append(&mut later.uploads);
        self.events.append(&mut later.events);
    }
}

/// What a master starts from.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Snapshot {
    pub workers: Vec<WorkerInfo>,
    pub drains: BTreeMap<String, DrainRecord>,
    /// Those that are unfinished or still have executors, and the latest others, in order of arrival.
    pub applications: Vec<StoredApplication>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct StoredApplication {
    pub record: ApplicationRecord,
    /// The live ones and the latest ended ones.
    pub executors: Vec<ExecutorRecord>,
    pub stages: Vec<TaskCounts>,
}

/// Each names its [`Found`].
#[derive(Clone, Debug, PartialEq)]
pub enum Query {
    /// `Application`: the one with this id, else the latest of this name.
    Application(String),
    /// `Applications`, newest first, without their executors.
    Applications { state: Option<ApplicationState>, offset: u32, limit: u32 },
    /// `Executor`
    Executor(AppId, ExecutorId),
    /// `Answer`
    Progress(AppId),
    /// `Answer`
    Timeline(AppId),
    /// `Answer`
    Tasks { app: AppId, filter: TaskFilter, after: Option<AttemptId>, limit: u32 },
    /// `Answer`
    TaskRecords { app: AppId, after: Option<(StageId, u32)> },
}

#[derive(Clone, Debug, PartialEq)]
pub enum Found {
    Nothing,
    Application(Box<StoredApplication>),
    Applications(Vec<StoredApplication>),
    Executor(AppId, Box<ExecutorRecord>),
    Answer(Answer),
}
