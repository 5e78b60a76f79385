//! What the master shows of itself. These types are also the JSON of the command line and the HTTP API, so their
//! field names are a promise. None of them holds an environment value.

pub mod commands;
pub mod explanation;
pub mod log_choice;
pub mod masters;
pub mod problems;
pub mod usage;
pub mod users;
pub mod waiting;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::model::application::{ApplicationKind, ApplicationState};
use crate::model::executor::{ExecutorState, KillReason, MemoryEnforcement, WorkerState};
use crate::model::history::{AttemptState, KeptTasks, LeftFiles, Locality, StageState};
use crate::model::ids::{AppId, ExecutorId, ProfileId, StageId, WorkerId};
use crate::model::quantity::Quantity;
use crate::model::user::Name;
use crate::text::count;
use crate::time::Timestamp;
use crate::view::masters::MasterView;
use crate::view::problems::{Problem, WaitView};
use crate::view::waiting::{DriverWait, Waiting};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ClusterView {
    /// The leader's `hearth://host:port`.
    pub master: String,
    /// The address of its web page, if there is one.
    pub web: Option<String>,
    /// The gravest first. Empty when all is well.
    pub problems: Vec<Problem>,
    /// Of the applications that want executors and have none, the one that has waited longest. One that waits for
    /// other applications does not count.
    pub oldest_wait: Option<WaitView>,
    pub masters: Vec<MasterView>,
    pub workers: Vec<WorkerView>,
    /// The unfinished ones and the latest finished ones, oldest first.
    pub applications: Vec<ApplicationView>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct WorkerView {
    pub id: WorkerId,
    pub node: String,
    pub rack: Option<String>,
    pub labels: BTreeMap<String, String>,
    /// `host:port`
    pub address: String,
    pub state: WorkerState,
    pub cores: u32,
    pub cores_used: u32,
    pub memory: u64,
    pub memory_used: u64,
    pub resources: BTreeMap<String, Quantity>,
    pub resources_used: BTreeMap<String, Quantity>,
    pub memory_enforcement: MemoryEnforcement,
    pub drain_deadline: Option<Timestamp>,
    /// Set while its work folder has no room, and names the path. It gets no new work until there is room.
    pub disk_full: Option<String>,
    /// How many detached jobs it drives. A driver takes no core.
    pub drivers: u32,
    /// Whether stopping it would cost nothing: it is gone, or it is drained and has no executor, no driver and no
    /// data that a job still needs.
    pub safe_to_stop: bool,
    /// When it was last heard, once that is half of the master's `--worker-timeout` ago.
    pub silent_since: Option<Timestamp>,
}

impl WorkerView {
    /// What stopping this drained worker would cost, in words, unless that is nothing.
    pub fn remaining(&self) -> Option<String> {
        let (cores, drivers) = (count(self.cores_used, "core"), count(self.drivers, "driver"));
        (!self.safe_to_stop).then(|| match (self.cores_used, self.drivers) {
            (0, 0) => "data that a job may need".to_owned(),
            (0, _) => drivers,
            (_, 0) => format!("executors on {cores}"),
            (_, _) => format!("executors on {cores}, and {drivers}"),
        })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ApplicationView {
    pub id: AppId,
    pub name: String,
    /// Who submitted it.
    pub user: Name,
    pub queue: String,
    /// Among its user's applications in its queue, higher goes first.
    pub priority: i32,
    /// In seconds, counted from `started`.
    pub time_limit: Option<f64>,
    pub kind: ApplicationKind,
    pub state: ApplicationState,
    /// Why it failed.
    pub error: Option<String>,
    /// Who killed it.
    pub ended_by: Option<Name>,
    pub detached: bool,
    /// Held now.
    pub cores: u32,
    pub memory: u64,
    /// Cores held times seconds held, so far.
    pub core_seconds: f64,
    /// `None` where it takes all that it can get.
    pub target_executors: Option<u32>,
    pub held_executors: u32,
    pub submitted: Timestamp,
    /// When it was last resumed.
    pub resumed: Option<Timestamp>,
    /// When it got its first executor since it was submitted or last resumed.
    pub started: Option<Timestamp>,
    pub finished: Option<Timestamp>,
    pub link: Option<String>,
    /// A detached application's current driver or, once it has ended, its last.
    pub driver: Option<DriverView>,
    /// Set where its driver is one of its executors, as in Spark's cluster mode: that executor's `profile`.
    pub driver_profile: Option<ProfileId>,
    pub tasks: TaskCounts,
    /// The live executors and the latest ended ones, by id.
    pub executors: Vec<ExecutorView>,
    /// What the master asks of it now, because others wait. Each list replaces the last.
    pub give_back: Vec<GiveBackView>,
    /// Grows with every change to its state, its executors or `give_back`, also across restarts of the master.
    pub revision: u64,
}

impl ApplicationView {
    /// When its latest run began to wait.
    pub fn admitted(&self) -> Timestamp {
        self.resumed.unwrap_or(self.submitted)
    }

    /// The executors that are or were its driver, oldest first.
    pub fn driver_executors(&self) -> impl DoubleEndedIterator<Item = &ExecutorView> {
        self.executors.iter().filter(|executor| Some(executor.profile) == self.driver_profile)
    }
}

/// Of these executors, keep at most so many. The application chooses which ones go.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct GiveBackView {
    /// All of one profile. No executor is in two entries, and none has a `kill_reason`.
    pub executors: Vec<ExecutorId>,
    pub keep: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct DriverView {
    pub epoch: u32,
    pub worker: WorkerId,
    pub node: String,
    pub pid: Option<u32>,
}

/// Summed over an application's stages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct TaskCounts {
    pub total: u64,
    pub running: u64,
    pub finished: u64,
    pub failed: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ExecutorView {
    pub id: ExecutorId,
    pub profile: ProfileId,
    pub worker: WorkerId,
    pub node: String,
    pub rack: Option<String>,
    /// The host that its worker advertises.
    pub host: String,
    pub state: ExecutorState,
    pub cores: u32,
    pub memory: u64,
    pub resources: BTreeMap<String, Quantity>,
    pub pid: Option<u32>,
    pub started: Timestamp,
    pub finished: Option<Timestamp>,
    /// Set from the moment that it is warned or told to end.
    pub kill_reason: Option<KillReason>,
    pub exit_code: Option<i32>,
    /// Why it ended, in words. The application is to blame only if the state is `failed`.
    pub cause: Option<String>,
    /// The application's revision when this executor last changed.
    pub revision: u64,
}

/// One attempt of a task.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct TaskView {
    pub stage: StageId,
    /// The last step of its stage.
    pub step: String,
    pub index: u32,
    pub item: Option<String>,
    pub attempt: u32,
    pub state: AttemptState,
    pub executor: ExecutorId,
    pub node: String,
    pub locality: Locality,
    pub speculative: bool,
    pub exit_code: Option<i32>,
    pub started: Timestamp,
    pub finished: Option<Timestamp>,
    pub error: Option<String>,
    pub stderr_tail: String,
    pub remote_bytes: u64,
    /// User and system time of its processes. Known once it has ended, unless it was lost.
    pub cpu_seconds: Option<f64>,
    /// In bytes.
    pub peak_memory: Option<u64>,
    /// What it wrote in a folder of Hearth's, for `hearth fetch`.
    pub left_files: Option<LeftFiles>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct StageView {
    pub id: StageId,
    pub steps: Vec<String>,
    pub parents: Vec<StageId>,
    pub prints: bool,
    pub kept: Option<KeptTasks>,
    pub state: StageState,
    pub tasks: TaskCounts,
}

/// What an application's driver has reported, apart from its attempts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ProgressView {
    pub stages: Vec<StageView>,
    /// Thinned to a bounded number.
    pub allocation: Vec<AllocationSample>,
    /// The latest ones.
    pub notices: Vec<NoticeView>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct AllocationSample {
    pub at: Timestamp,
    pub target: u32,
    pub held: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct NoticeView {
    pub at: Timestamp,
    pub text: String,
}

/// When an application's attempts ran, and where. Neighbours are merged to keep its size bounded.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TimelineView {
    /// How many executors of consecutive ids share a row.
    pub executors_per_row: u32,
    /// Whether a bar may stand for several attempts.
    pub merged: bool,
    pub bars: Vec<TimelineBar>,
}

/// One attempt, or several of one locality and state, which the first then names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TimelineBar {
    pub stage: StageId,
    pub index: u32,
    pub executor: ExecutorId,
    pub locality: Locality,
    pub state: AttemptState,
    pub started: Timestamp,
    pub finished: Option<Timestamp>,
    pub attempts: u32,
}

/// Why an application waits, in figures. Its JSON is that of [`crate::view::explanation::Explanation`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WhyView {
    pub id: AppId,
    pub state: ApplicationState,
    pub lacks_driver: Option<DriverWait>,
    pub waiting: Vec<Waiting>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct QueueView {
    /// A dotted path without `root.`.
    pub name: String,
    pub weight: f64,
    pub policy: Policy,
    pub min: Amount,
    /// The least of its own and those above it, with percentages worked out. With no limit, the cluster's size.
    pub max: Amount,
    pub used: Amount,
    pub demand: Amount,
    pub fair_share: Amount,
    /// The named resources, such as `gpu`, that it has a limit on, holds or wants.
    pub resources: BTreeMap<String, QueueResource>,
    pub max_running_apps: Option<u32>,
    /// The part of `max`, from 0 to 1, that drivers may hold.
    pub max_driver_share: f64,
    pub running_apps: u32,
    pub waiting_apps: u32,
    /// The shorter of the next two.
    pub preempt_after_seconds: Option<f64>,
    /// How long it stays below its minimum before executors are killed for it. `None` is never, as with no minimum.
    pub preempt_below_minimum_seconds: Option<f64>,
    /// The same for its fair share.
    pub preempt_below_share_seconds: Option<f64>,
    /// False if it, or a queue above it, keeps its executors from being preempted.
    pub preemptible: bool,
    /// Whether it takes new applications: a leaf that is neither closed nor removed from the file.
    pub open: bool,
    /// A placement rule has made it, and it goes when it is empty.
    pub on_demand: bool,
    /// Who may submit, beside administrators and those in `admin`: users, `@groups`, or `*` for everybody.
    pub submit: Vec<String>,
    /// Who may read and steer what others run here, with those that the queues above it name.
    pub admin: Vec<String>,
    /// The least of its own and those above it.
    pub max_running_apps_per_user: Option<u32>,
    /// The same, by resource: `cores`, `memory` in bytes, or a named one.
    pub max_per_user: BTreeMap<String, Quantity>,
}

impl QueueView {
    /// "apps=20", "cores=8", "memory=64g"
    pub fn limits_per_user(&self) -> Vec<String> {
        let maximums = self.max_per_user.iter().map(|(name, max)| match name.as_str() {
            "memory" => format!("{name}={}", crate::units::Size(max.whole_ids())),
            _ => format!("{name}={max}"),
        });
        self.max_running_apps_per_user.map(|most| format!("apps={most}")).into_iter().chain(maximums).collect()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Amount {
    pub cores: u32,
    pub memory: u64,
}

/// A queue's amounts of one named resource.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct QueueResource {
    pub min: Quantity,
    /// The least of its own and those above it, if there is any.
    pub max: Option<Quantity>,
    pub used: Quantity,
    pub demand: Quantity,
}

/// How a queue orders what is inside it.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    ToSchema,
    strum::Display,
    strum::EnumString,
    strum::VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", parse_err_ty = String, parse_err_fn = crate::text::not_one_of::<Self>)]
pub enum Policy {
    /// By cores over weight.
    Fair,
    /// By the dominant resource over weight.
    #[default]
    Drf,
    /// By arrival.
    Fifo,
}
