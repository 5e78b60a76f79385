//! A job with everything resolved: globs expanded, items read, defaults applied. A driver needs nothing else.
//!
//! The master keeps it as JSON for `resume` and for detached drivers, so a new field needs a default.

mod descent;
mod items;
mod stored;

use std::collections::BTreeSet;
use std::time::Duration;

use hearth_common::files::split::{Fingerprint, Piece};
use hearth_common::model::application::{Count, WorkingDirectory};
use hearth_common::model::constraints::Constraints;
use hearth_common::model::environment::{Environment, Inheritance};
use hearth_common::model::resources::Resources;
use hearth_common::model::warning::Warning;
use hearth_common::text::OsText;
use hearth_common::view::commands::{command_line, shorten};
use serde::{Deserialize, Serialize};

pub use self::descent::{Descent, Recipe};
pub(crate) use self::descent::{KeptTask, digest};
pub use self::items::{Axis, Items, NumberRange};
pub(crate) use self::stored::Stored;

pub const PLAN_VERSION: u32 = 2;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    pub version: u32,
    /// Each step comes after all that it reads or waits for.
    pub steps: Vec<Step>,
    /// `--only`. Without it, every step that has an `output` or that nothing reads is wanted.
    pub only: Option<Only>,
    pub cwd: WorkingDirectory,
    /// Stored apart, as the steps' `env` is.
    #[serde(skip)]
    pub inheritance: Inheritance,
    pub printing: Printing,
    pub overwrite: bool,
    pub allocation: Allocation,
    pub scheduling: Scheduling,
    /// Of `hearth run`: its one task has the client's own streams.
    #[serde(default)]
    pub is_interactive: bool,
    /// `None` in a plan of version 1.
    #[serde(default)]
    pub recipe: Option<Recipe>,
    #[serde(default)]
    pub descent: Descent,
}

/// A position in [`Plan::steps`].
pub type StepIndex = usize;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub name: String,
    pub command: Command,
    pub source: Source,
    pub after: Vec<StepIndex>,
    /// Absolute.
    pub output: Option<OsText>,
    pub cache: bool,
    pub barrier: bool,
    pub prefer: Vec<String>,
    /// Of each task.
    pub resources: Resources,
    /// Its own. Those of the whole job are in the application's description.
    #[serde(default)]
    pub constraints: Constraints,
    pub retries: u32,
    pub timeout: Option<Duration>,
    #[serde(default)]
    pub warning: Option<Warning>,
    /// The job's, with the step's own on top.
    #[serde(default, skip_serializing)]
    pub env: Environment,
    pub weight: f64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Command {
    /// For bash, which stops at the first failure. Items reach it only as variables.
    Script(String),
    /// Run with no shell. Where the task has an item, it replaces each `marker`, unless that is empty.
    Arguments { arguments: Vec<OsText>, marker: OsText },
}

impl Command {
    pub(crate) fn shown(&self) -> String {
        match self {
            Self::Script(script) => shorten(script.trim()),
            Self::Arguments { arguments, .. } => command_line(arguments),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Source {
    /// One task with no input.
    Nothing,
    Items(Items),
    Files(Vec<FileSplit>),
    Data(Vec<DataSplit>),
    From(StepIndex),
    /// The tasks of that step again, each once its own there has finished. No data passes.
    AfterEach(StepIndex),
    Shuffle {
        parents: Vec<StepIndex>,
        partitions: u32,
        combine: Option<Command>,
    },
}

impl Source {
    pub(crate) fn is_files(&self) -> bool {
        matches!(self, Self::Files(_) | Self::Data(_))
    }

    /// The steps that it reads.
    pub fn steps(&self) -> &[StepIndex] {
        match self {
            Self::From(parent) => std::slice::from_ref(parent),
            Self::Shuffle { parents, .. } => parents,
            Self::Nothing | Self::Items(_) | Self::Files(_) | Self::Data(_) | Self::AfterEach(_) => &[],
        }
    }

    /// What tells a task from the others: its item, or the name of its input file.
    pub(crate) fn label(&self, index: u32) -> Option<OsText> {
        match self {
            Self::Items(items) => items.get(index),
            Self::Files(splits) => Some(splits[index as usize].file.path.clone()),
            Self::Data(splits) => Some(splits[index as usize].path.clone()),
            Self::Nothing | Self::From(_) | Self::AfterEach(_) | Self::Shuffle { .. } => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileSplit {
    pub file: Fingerprint,
    pub piece: Piece,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DataSplit {
    /// Relative to a data folder.
    pub path: OsText,
    pub size: u64,
    pub piece: Piece,
    /// The nodes that had the file when the job was planned.
    pub nodes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Only {
    pub step: StepIndex,
    /// `None` is all of them.
    pub partitions: Option<BTreeSet<u32>>,
}

/// What becomes of tasks' standard error, and of the standard output of a last step that has no `output`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Printing {
    /// Each task's whole, as it ends. Where only one task prints, it is streamed.
    Grouped,
    /// The same, in task order.
    Ordered,
    /// It only goes to the logs: `--quiet` and `--detach`.
    Logged,
}

/// How many executors to ask for, of each profile, and how large.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Allocation {
    /// `None` makes an executor as large as one task.
    pub executor_cores: Option<u32>,
    /// `None` is the memory of the tasks that fit in its cores.
    pub executor_memory: Option<u64>,
    /// `--executors`: no dynamic allocation.
    pub fixed: Option<u32>,
    pub min: u32,
    pub initial: u32,
    pub max: Count,
    pub ratio: f64,
    pub backlog_timeout: Duration,
    pub sustained_backlog_timeout: Duration,
    pub idle_timeout: Duration,
    /// `None` keeps an executor for as long as a later stage needs its cache.
    pub cached_idle_timeout: Option<Duration>,
}

impl Default for Allocation {
    fn default() -> Self {
        Self {
            executor_cores: None,
            executor_memory: None,
            fixed: None,
            min: 0,
            initial: 0,
            max: Count::All,
            ratio: 1.0,
            backlog_timeout: Duration::from_millis(5),
            sustained_backlog_timeout: Duration::from_millis(5),
            idle_timeout: Duration::from_secs(2),
            cached_idle_timeout: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Scheduling {
    /// Whether jobs share executors by weight, instead of first come first served.
    pub fair: bool,
    pub fail_fast: bool,
    pub speculate: bool,
    /// How much of a stage must have succeeded before a task is copied.
    pub speculation_quantile: f64,
    /// How many times the median a task must have run for.
    pub speculation_multiplier: f64,
    /// All zero turns locality off, for executors as for tasks.
    pub process_wait: Duration,
    pub node_wait: Duration,
    pub rack_wait: Duration,
    /// How often a task may be lost with its executor before it fails.
    pub max_losses: u32,
    /// How many attempts of a stage may fail in a row.
    pub max_stage_attempts: u32,
    /// How long a node that fails tasks is left alone.
    pub exclusion_time: Duration,
    /// How long a barrier stage that the cluster cannot hold waits for it to grow.
    pub barrier_wait: Duration,
}

impl Default for Scheduling {
    fn default() -> Self {
        let wait = Duration::from_millis(500);
        Self {
            fair: false,
            fail_fast: false,
            speculate: false,
            speculation_quantile: 0.75,
            speculation_multiplier: 1.5,
            process_wait: wait,
            node_wait: wait,
            rack_wait: wait,
            max_losses: 10,
            max_stage_attempts: 4,
            exclusion_time: Duration::from_secs(600),
            barrier_wait: Duration::from_secs(15),
        }
    }
}
