//! What an application tells the master about itself, and the executors that it wants.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;
use std::{env, fmt};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::model::constraints::Constraints;
use crate::model::dependency::Dependency;
use crate::model::environment::{Environment, Inheritance};
use crate::model::giving_back::Activity;
use crate::model::ids::{AppId, ExecutorId, ProfileId};
use crate::model::quantity::Quantity;
use crate::model::resources::Resources;
use crate::model::warning::Warning;
use crate::text::OsText;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ApplicationDescription {
    pub name: String,
    /// A dotted path. `None` is the default queue.
    pub queue: Option<String>,
    pub workload: Workload,
    /// `None` follows the master's `--assign`.
    pub assign: Option<Assign>,
    /// The most cores that it may hold, over all profiles.
    pub total_cores: Option<u32>,
    /// Counted from its first executor.
    pub time_limit: Option<Duration>,
    /// How long its poller may be silent. `None` follows the master's `--lease`.
    #[serde(default)]
    pub lease: Option<Duration>,
    /// Whether it has an [`Attachment::Files`](crate::protocol::Attachment) for workers to unpack.
    pub ships_files: bool,
    /// The address of its own web page, such as the Spark UI.
    pub link: Option<String>,
    /// Shown in place of `link` once it is over, such as its page in Spark's History Server.
    #[serde(default)]
    pub history_link: Option<String>,
    /// The task that waits for its end, and holds an executor meanwhile.
    #[serde(default)]
    pub waiter: Option<Waiter>,
    /// Among its user's applications in a queue, higher goes first.
    #[serde(default)]
    pub priority: i32,
    /// For the executors of all profiles together.
    #[serde(default)]
    pub constraints: Constraints,
    #[serde(default)]
    pub after: Vec<Dependency>,
    /// Those of all its steps, or a service's one.
    #[serde(default)]
    pub warnings: BTreeSet<Warning>,
    /// The `run` script of a service, to be shown. Its profile has it as it was rewritten for bash.
    #[serde(default)]
    pub script: Option<String>,
}

impl ApplicationDescription {
    /// In the default queue, with no limits.
    pub fn new(name: impl Into<String>, workload: Workload) -> Self {
        let name = name.into();
        Self {
            name,
            queue: None,
            workload,
            assign: None,
            total_cores: None,
            time_limit: None,
            ships_files: false,
            link: None,
            history_link: None,
            waiter: None,

            lease: None,
            priority: 0,
            constraints: Constraints::default(),
            after: Vec::new(),
            warnings: BTreeSet::new(),
            script: None,
        }
    }
}

/// What `hearth update` changes of an unfinished application. `None` leaves a setting as it is.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Amendment {
    /// Still counted from its first executor. Zero is no limit.
    pub time_limit: Option<Duration>,
    pub priority: Option<i32>,
    pub queue: Option<String>,
}

/// The executor of a task that waits for another application.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Waiter {
    pub app: AppId,
    pub executor: ExecutorId,
}

impl Waiter {
    /// The executor under which this process runs, if any.
    pub fn of_this_process() -> Option<Self> {
        let (app, executor) = (env::var("HEARTH_APP_ID").ok()?, env::var("HEARTH_EXECUTOR_ID").ok()?);
        Some(Self { app: app.parse().ok()?, executor: ExecutorId(executor.parse().ok()?) })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ApplicationKind {
    /// A driver runs tasks on built-in executors, and says when it is over.
    Tasks,
    /// The executors run the application's own command.
    Service,
}

/// Of a [`Workload::DrivenService`].
pub const DRIVER_PROFILE: ProfileId = ProfileId(0);

/// What kind of work an application is, and who keeps it alive.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Workload {
    /// Its driver runs in the client that registered it, under a lease.
    AttachedJob,
    /// The master runs its driver on one of `nodes`, or anywhere if there are none.
    DetachedJob {
        nodes: BTreeSet<String>,
    },
    /// The client that registered it holds a lease.
    AttachedService,
    /// A program polls the HTTP API, under the same lease. It alone ends its service: executors that exit 0 are still
    /// not replaced, until it next raises or lowers its total.
    PolledService,
    DetachedService,
    /// Spark's cluster mode. Its first profile has one executor, which is its driver: that states the demand of the other
    /// profiles through the HTTP API, and the application ends as it does.
    DrivenService {
        /// A driver that fails or is lost starts again.
        supervise: bool,
    },
    /// The text of a job file, as the HTTP API takes it. The master runs a planner for it, as it would a driver. That
    /// registers a detached job or service in its place, with the application's id as the `submission`.
    JobFile {
        kind: ApplicationKind,
        nodes: BTreeSet<String>,
    },
}

impl Workload {
    pub fn kind(&self) -> ApplicationKind {
        match self {
            Self::AttachedJob | Self::DetachedJob { .. } => ApplicationKind::Tasks,
            Self::AttachedService | Self::PolledService | Self::DetachedService | Self::DrivenService { .. } => {
                ApplicationKind::Service
            }
            Self::JobFile { kind, .. } => *kind,
        }
    }

    /// Whether the master keeps it alive.
    pub fn is_detached(&self) -> bool {
        match self {
            Self::DetachedJob { .. } | Self::DetachedService | Self::DrivenService { .. } | Self::JobFile { .. } => {
                true
            }
            Self::AttachedJob | Self::AttachedService | Self::PolledService => false,
        }
    }

    /// The profile whose executor is its driver.
    pub fn driver_profile(&self) -> Option<ProfileId> {
        matches!(self, Self::DrivenService { .. }).then_some(DRIVER_PROFILE)
    }
}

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
pub enum Assign {
    /// One executor on each worker in turn.
    #[default]
    Spread,
    /// Fill a worker before the next.
    Pack,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    ToSchema,
    strum::Display,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum ApplicationState {
    /// It has not had an executor yet.
    Waiting,
    Running,
    Finished,
    Failed,
    Killed,
}

impl ApplicationState {
    pub fn is_over(self) -> bool {
        !matches!(self, Self::Waiting | Self::Running)
    }
}

/// How an application ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Finished,
    /// With the cause in words, for the user alone.
    Failed(String),
    Killed,
    TimedOut(Duration),
    ClientLost,
}

impl Outcome {
    pub fn state(&self) -> ApplicationState {
        match self {
            Self::Finished => ApplicationState::Finished,
            Self::Killed => ApplicationState::Killed,
            Self::Failed(_) | Self::TimedOut(_) | Self::ClientLost => ApplicationState::Failed,
        }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Finished => f.write_str("finished"),
            Self::Failed(cause) => write!(f, "failed: {cause}"),
            Self::Killed => f.write_str("killed"),
            Self::TimedOut(limit) => write!(f, "failed: timed out after {}", crate::units::Span(*limit)),
            Self::ClientLost => f.write_str("failed: client lost"),
        }
    }
}

/// All that an application wants of one profile. A list of these, indexed by
/// [`ProfileId`], is its whole demand, so sending it twice does no harm.
/// The list may grow, but a profile never changes its shape.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ExecutorDemand {
    pub profile: Profile,
    /// Counts those it holds, but not those being killed. Lowering it cancels requests and kills nothing.
    pub total: Count,
    pub hints: LocalityHints,
    /// Nodes that must not get a new executor.
    pub excluded_nodes: BTreeSet<String>,
    /// While it holds fewer than this many, the missing ones are granted all at once or not at all.
    pub together: u32,
    pub activity: Activity,
}

impl ExecutorDemand {
    /// `total` executors, anywhere.
    pub fn new(profile: Profile, total: Count) -> Self {
        Self {
            profile,
            total,
            hints: LocalityHints::default(),
            excluded_nodes: BTreeSet::new(),
            together: 0,
            activity: Activity::default(),
        }
    }
}

/// A number of executors. It is stored as a plain number, of which the largest stands for `All`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "u32", into = "u32")]
pub enum Count {
    Exactly(u32),
    /// All that the cluster will give.
    All,
}

impl Count {
    pub fn number(self) -> Option<u32> {
        match self {
            Self::Exactly(number) => Some(number),
            Self::All => None,
        }
    }

    pub fn at_most(self, most: u32) -> u32 {
        self.number().map_or(most, |number| number.min(most))
    }

    pub fn exceeds(self, number: u32) -> bool {
        self > Self::Exactly(number)
    }

    /// What is left of it without `taken`, and never less than none.
    pub fn less(self, taken: u32) -> Self {
        self.number().map_or(Self::All, |number| Self::Exactly(number.saturating_sub(taken)))
    }
}

impl Default for Count {
    fn default() -> Self {
        Self::Exactly(0)
    }
}

impl From<u32> for Count {
    fn from(number: u32) -> Self {
        if number == u32::MAX { Self::All } else { Self::Exactly(number) }
    }
}

impl From<Count> for u32 {
    fn from(count: Count) -> Self {
        count.at_most(u32::MAX)
    }
}

/// One shape of executor.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Profile {
    pub sizing: Sizing,
    pub program: Program,
    #[serde(default)]
    pub constraints: Constraints,
}

impl Profile {
    /// For any worker that has the room.
    pub fn new(sizing: Sizing, program: Program) -> Self {
        Self { sizing, program, constraints: Constraints::default() }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Sizing {
    Fixed(Resources),
    /// One executor a worker, with as many cores as can be granted.
    Elastic {
        memory: u64,
        named: BTreeMap<String, Quantity>,
    },
}

impl Sizing {
    /// Without a number of cores it is elastic.
    pub fn new(cores: Option<u32>, memory: u64, named: BTreeMap<String, Quantity>) -> Self {
        match cores {
            Some(cores) => Self::Fixed(Resources { cores, memory, named }),
            None => Self::Elastic { memory, named },
        }
    }

    /// The least with which an executor can start.
    pub fn least(&self) -> Resources {
        match self {
            Self::Fixed(resources) => resources.clone(),
            Self::Elastic { memory, named } => Resources { cores: 1, memory: *memory, named: named.clone() },
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Program {
    /// Hearth's own executor, which runs a driver's tasks.
    BuiltIn,
    Service(ServiceCommand),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ServiceCommand {
    /// `{app_id}`, `{executor_id}`, `{node}`, `{host}`, `{cores}` and `{work_dir}` are filled in, here and in
    /// the values of `env`.
    pub arguments: Vec<OsText>,
    pub env: Environment,
    #[serde(default = "Inheritance::of_version_1")]
    pub inheritance: Inheritance,
    pub cwd: WorkingDirectory,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum WorkingDirectory {
    /// The executor's own folder.
    #[default]
    Executor,
    /// The folder of the shipped files.
    Files,
    /// The submit folder, or the executor's where a worker lacks it.
    Preferred(OsText),
    /// An explicit `--cwd`, which never falls back.
    Required(OsText),
}

/// Where an application's pending tasks would like to run.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LocalityHints {
    /// How many tasks have a preference.
    pub tasks: u32,
    pub tasks_per_executor: u32,
    /// How many of those name each node. A key may also be a worker's advertised host, as Spark's are.
    pub tasks_by_node: BTreeMap<String, u32>,
    /// How long a request waits at each level. `None` follows the master's setting.
    pub wait: Option<Duration>,
}
