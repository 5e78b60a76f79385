//! What an application tells the master about itself, and the executors that it wants.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::resources::Resources;
use crate::text::OsText;

/// Gives a fieldless enum the lower-case names that it has in JSON, for `Display` and `FromStr`.
#[macro_export]
macro_rules! named_variants {
    ($kind:ident { $($variant:ident = $name:literal),+ $(,)? }) => {
        impl $kind {
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name),+ }
            }
        }

        impl std::fmt::Display for $kind {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.name())
            }
        }

        impl std::str::FromStr for $kind {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                let known = Self::ALL.iter().copied().find(|variant| variant.name() == text);
                known.ok_or_else(|| format!("{text:?} is not one of: {}", [$($name),+].join(", ")))
            }
        }
    };
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ApplicationDescription {
    pub name: String,
    /// A dotted path. `None` is the default queue.
    pub queue: Option<String>,
    pub kind: ApplicationKind,
    pub owner: Owner,
    /// `None` follows the master's `--assign`.
    pub assign: Option<Assign>,
    /// The most cores that it may hold, over all profiles.
    pub total_cores: Option<u32>,
    /// Counted from its first executor.
    pub time_limit: Option<Duration>,
    /// Whether it has an [`Attachment::Files`](crate::protocol::Attachment) for workers to unpack.
    pub ships_files: bool,
    /// The address of its own web page, such as the Spark UI.
    pub link: Option<String>,
}

impl ApplicationDescription {
    /// An attached application in the default queue, with no limits.
    pub fn new(name: impl Into<String>, kind: ApplicationKind) -> Self {
        let (name, owner) = (name.into(), Owner::Client);
        Self {
            name,
            queue: None,
            kind,
            owner,
            assign: None,
            total_cores: None,
            time_limit: None,
            ships_files: false,
            link: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ApplicationKind {
    /// A driver runs tasks on built-in executors, and says when it is over.
    Tasks,
    /// The executors run the application's own command.
    Service,
}
named_variants!(ApplicationKind { Tasks = "tasks", Service = "service" });

/// Who keeps an application alive.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Owner {
    /// The client that registered it, under a lease.
    Client,
    /// A program that polls the HTTP API, under the same lease. It alone ends its service: executors that
    /// exit 0 are still not replaced, until it next raises or lowers its total.
    Poller,
    /// The master. It runs a task application's driver on one of `driver_nodes`, or anywhere if there are none.
    Detached { driver_nodes: BTreeSet<String> },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Assign {
    /// One executor on each worker in turn.
    #[default]
    Spread,
    /// Fill a worker before the next.
    Pack,
}
named_variants!(Assign { Spread = "spread", Pack = "pack" });

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ApplicationState {
    /// It has not had an executor yet.
    Waiting,
    Running,
    Finished,
    Failed,
    Killed,
}
named_variants!(ApplicationState {
    Waiting = "waiting",
    Running = "running",
    Finished = "finished",
    Failed = "failed",
    Killed = "killed",
});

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
/// [`ProfileId`](crate::ids::ProfileId), is its whole demand, so sending it twice does no harm.
/// The list may grow, but a profile never changes its shape.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ExecutorDemand {
    pub profile: Profile,
    /// Counts those it holds, but not those being killed. Lowering it cancels requests and kills nothing.
    /// `u32::MAX` takes all that the cluster will give.
    pub total: u32,
    pub hints: LocalityHints,
    /// Nodes that must not get a new executor.
    pub excluded_nodes: BTreeSet<String>,
    /// While it holds fewer than this many, the missing ones are granted all at once or not at all.
    pub together: u32,
}

impl ExecutorDemand {
    /// `total` executors, anywhere.
    pub fn new(profile: Profile, total: u32) -> Self {
        Self { profile, total, hints: LocalityHints::default(), excluded_nodes: BTreeSet::new(), together: 0 }
    }
}

/// One shape of executor.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Profile {
    pub resources: Resources,
    /// One executor a worker, with as many cores as can be granted. `resources.cores` is then 1.
    pub elastic: bool,
    pub program: Program,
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
    pub cwd: WorkingDirectory,
}

/// Variables to set on top of the worker's. Values can be secrets, so `Debug` shows only names.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Environment(pub BTreeMap<String, OsText>);

impl fmt::Debug for Environment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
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
