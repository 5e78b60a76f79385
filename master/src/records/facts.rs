//! Control facts: all that a master needs to go on where another left off.
//!
//! They are stored as JSON, so a new field needs a default. Each states a value and not a difference, so applying a
//! batch twice does no harm.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use hearth_common::model::application::{
    ApplicationDescription, ApplicationState, Count, ExecutorDemand, LocalityHints, Outcome, Profile, Program,
};
use hearth_common::model::dependency::Dependency;
use hearth_common::model::executor::{ExitCause, KillReason, WorkerInfo};
use hearth_common::model::giving_back::Activity;
use hearth_common::model::history::{AttemptState, BlocksRecord, Event};
use hearth_common::model::ids::{AppId, AttemptId, Epoch, ExecutorId, ProfileId, StageId, WorkerId};
use hearth_common::model::resources::Resources;
use hearth_common::model::user::{Name, Serial, User};
use hearth_common::protocol::Attachment;
use hearth_common::time::Timestamp;
use hearth_common::view::TaskCounts;
use serde::{Deserialize, Serialize};

use super::{BlobHash, Metering, QueuesRecord, Receipt};

/// The facts that changed in one batch. They are stored whole or not at all. In a map, `None` deletes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Facts {
    pub workers: BTreeMap<WorkerId, Option<WorkerInfo>>,
    /// By node, or by worker id.
    pub drains: BTreeMap<String, Option<DrainRecord>>,
    pub logins: BTreeMap<Serial, LoginRecord>,
    pub queues: Option<QueuesRecord>,
    pub receipts: BTreeMap<String, Option<Receipt>>,
    /// Applications that go with all that is known of them, before `applications` applies.
    pub removed: BTreeSet<AppId>,
    pub applications: BTreeMap<AppId, ApplicationFacts>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ApplicationFacts {
    /// Comes with a `status`.
    pub spec: Option<ApplicationSpec>,
    pub status: Option<ApplicationStatus>,
    pub executors: BTreeMap<ExecutorId, ExecutorRecord>,
    pub attachments: BTreeMap<Attachment, Option<BlobHash>>,
    /// In the order in which they happened.
    pub tasks: Vec<TaskFact>,
}

impl Facts {
    pub fn is_empty(&self) -> bool {
        self.workers.is_empty()
            && self.drains.is_empty()
            && self.logins.is_empty()
            && self.queues.is_none()
            && self.receipts.is_empty()
            && self.removed.is_empty()
            && self.applications.is_empty()
    }

    pub fn application(&mut self, app: &AppId) -> &mut ApplicationFacts {
        self.applications.entry(app.clone()).or_default()
    }

    pub fn remove_application(&mut self, app: AppId) {
        self.applications.remove(&app);
        self.removed.insert(app);
    }

    pub fn task_facts(&self) -> usize {
        self.applications.values().map(|app| app.tasks.len()).sum()
    }

    /// Whether users' variables may leave the store with this batch.
    pub(crate) fn may_erase_variables(&self) -> bool {
        let has_ended = |app: &ApplicationFacts| app.status.as_ref().is_some_and(|status| status.life.end.is_some());
        !self.removed.is_empty() || self.applications.values().any(has_ended)
    }

    pub fn append(&mut self, later: Self) {
        self.workers.extend(later.workers);
        self.drains.extend(later.drains);
        self.logins.extend(later.logins);
        self.queues = later.queues.or(self.queues.take());
        self.receipts.extend(later.receipts);
        for app in later.removed {
            self.remove_application(app);
        }
        for (app, later) in later.applications {
            let facts = self.applications.entry(app).or_default();
            facts.spec = later.spec.or(facts.spec.take());
            facts.status = later.status.or(facts.status.take());
            facts.executors.extend(later.executors);
            facts.attachments.extend(later.attachments);
            facts.tasks.extend(later.tasks);
        }
    }
}

/// What was submitted. It is written again only on a resume, for a new profile, and to erase a service's variables.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ApplicationSpec {
    pub id: AppId,
    /// The client's random name for its registration.
    pub submission: Option<Arc<str>>,
    pub owner: Arc<User>,
    pub description: Arc<ApplicationDescription>,
    pub queue: String,
    /// By [`ProfileId`].
    pub profiles: Arc<[Profile]>,
    pub submitted: Timestamp,
}

impl ApplicationSpec {
    /// Whether a service's command in it has variables, which can be secrets.
    pub(crate) fn holds_variables(&self) -> bool {
        self.profiles.iter().any(|profile| match &profile.program {
            Program::Service(command) => !command.env.0.is_empty() || command.inheritance != Default::default(),
            Program::BuiltIn => false,
        })
    }

    pub(crate) fn erase_variables(&mut self) {
        for profile in Arc::make_mut(&mut self.profiles) {
            if let Program::Service(command) = &mut profile.program {
                (command.env, command.inheritance) = Default::default();
            }
        }
    }
}

/// What changes as an application runs. It is written whole each time, so it holds nothing large.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ApplicationStatus {
    pub life: LifeRecord,
    pub demand: DemandRecord,
    pub progress: ProgressRecord,
    /// Its latest detached drivers, oldest first.
    pub drivers: Vec<DriverRecord>,
    pub next_executor: ExecutorId,
    /// Of the executors that have ended.
    pub core_seconds: f64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LifeRecord {
    pub revision: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resumed: Option<Timestamp>,
    pub started: Option<Timestamp>,
    /// When its time limit runs out.
    pub deadline: Option<Timestamp>,
    pub end: Option<(Timestamp, Outcome)>,
    /// Who killed it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ended_by: Option<Name>,
    /// Its client fell silent with its connection open.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_suspended: bool,
    /// The dependencies that are not met yet.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub awaits: Vec<Dependency>,
    /// Since when it has wanted executors and had none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waiting_since: Option<Timestamp>,
}

impl LifeRecord {
    pub fn state(&self) -> ApplicationState {
        match (&self.end, self.started) {
            (Some((_, outcome)), _) => outcome.state(),
            (None, Some(_)) => ApplicationState::Running,
            (None, None) => ApplicationState::Waiting,
        }
    }
}

/// The lists are by [`ProfileId`]. They are empty for a job, whose driver states its demand afresh to each master,
/// but for a detached one that has had no grant.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DemandRecord {
    pub requests: Arc<[ExecutorRequest]>,
    pub tallies: Vec<Tally>,
    /// The number of executors that `hearth scale` has set.
    pub scaled: Option<u32>,
}

/// An [`ExecutorDemand`] without its profile, which is in the spec.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ExecutorRequest {
    pub total: Count,
    pub hints: LocalityHints,
    pub excluded_nodes: BTreeSet<String>,
    pub together: u32,
    #[serde(default)]
    pub activity: Activity,
}

impl ExecutorRequest {
    pub(crate) fn split(demand: ExecutorDemand) -> (Profile, Self) {
        let ExecutorDemand { profile, total, hints, excluded_nodes, together, activity } = demand;
        (profile, Self { total, hints, excluded_nodes, together, activity })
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

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ProgressRecord {
    pub epoch: Epoch,
    /// The first epoch since it was submitted or last resumed.
    pub resumed_in: Epoch,
    /// How many events this epoch's driver has sent.
    pub events: u64,
    /// Facts, and not history, since `hearth logs` tells by these counts that some history is missing.
    pub stages: Vec<TaskCounts>,
}

/// What the next driver must know of a task.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TaskFact {
    /// The attempt may have started, and its end is still to come.
    Started(AttemptId, Epoch, ExecutorId),
    /// The attempt was killed or lost, and its number is taken.
    Attempted(AttemptId),
    Failed(AttemptId, Epoch),
    /// The attempt failed, and its task gets no other.
    FailedForGood(AttemptId, Epoch),
    Finished {
        id: AttemptId,
        epoch: Epoch,
        executor: ExecutorId,
        worker: WorkerId,
        blocks: Option<BlocksRecord>,
    },
    Invalidated {
        stage: StageId,
        indices: Vec<u32>,
    },
}

impl TaskFact {
    pub(super) fn of(event: &Event, epoch: Epoch) -> Option<Self> {
        match event {
            Event::Attempt(attempt) => Some(match attempt.state {
                AttemptState::Running => Self::Started(attempt.id, epoch, attempt.executor),
                AttemptState::Killed | AttemptState::Lost => Self::Attempted(attempt.id),
                AttemptState::Failed if attempt.was_last_chance => Self::FailedForGood(attempt.id, epoch),
                AttemptState::Failed => Self::Failed(attempt.id, epoch),
                AttemptState::Finished => Self::Finished {
                    id: attempt.id,
                    epoch,
                    executor: attempt.executor,
                    worker: attempt.worker.clone(),
                    blocks: attempt.blocks,
                },
            }),
            Event::Invalidated { stage, indices } => {
                Some(Self::Invalidated { stage: *stage, indices: indices.clone() })
            }
            Event::Planned(_)
            | Event::LateUsage { .. }
            | Event::StageChanged { .. }
            | Event::Allocation { .. }
            | Event::Notice { .. } => None,
        }
    }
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
    /// In which it was granted. It serves later ones too, until its application ends.
    pub epoch: Epoch,
    pub worker: WorkerId,
    pub node: String,
    pub rack: Option<String>,
    pub host: Arc<str>,
    pub resources: Resources,
    /// If it has part of an id: executors on its worker with the same number share that id.
    #[serde(default)]
    pub sharing_group: Option<u32>,
    pub started: Timestamp,
    /// Known once it runs.
    pub pid: Option<u32>,
    pub dismissal: Option<Dismissal>,
    pub end: Option<(Timestamp, ExitCause)>,
    /// It was a job's, and was told to end because its work was done. That is how such an executor exits.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_retired: bool,
    #[serde(default)]
    pub metering: Metering,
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

/// A login that `hearth user add` has printed. It stays when it is revoked, so that its holder is told so.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LoginRecord {
    pub serial: Serial,
    pub user: Arc<User>,
    pub token_hash: String,
    pub added: Timestamp,
    pub revoked: Option<Timestamp>,
}
