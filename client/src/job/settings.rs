//! Every setting of a submission, defined once. Each is a flag, a key of the job file and of the config file's
//! `[submit]`, and a `HEARTH_SUBMIT_*` variable.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use clap::builder::{OsStringValueParser, TypedValueParser};
use hearth_common::application::Assign;
use hearth_common::units::{Size, Span};

use super::values::{self, Numbers, Selection, Variable, at_least_one, fraction, label, positive, whole};
use crate::plan::{Allocation, Scheduling};

#[derive(Args, Clone, Debug)]
pub(crate) struct Settings {
    #[command(flatten, next_help_heading = "What to run")]
    pub(super) work: WorkSettings,
    #[command(flatten, next_help_heading = "The application")]
    pub(crate) application: ApplicationSettings,
    #[command(flatten, next_help_heading = "Tasks")]
    pub(super) tasks: TaskSettings,
    #[command(flatten, next_help_heading = "Surroundings")]
    pub(super) surroundings: Surroundings,
    #[command(flatten, next_help_heading = "Output")]
    pub(crate) output: OutputSettings,
    #[command(flatten, next_help_heading = "Executors")]
    pub(super) executors: ExecutorSettings,
    #[command(flatten, next_help_heading = "Scheduling")]
    pub(super) scheduling: SchedulingSettings,
    #[command(flatten, next_help_heading = "Embedded runs")]
    pub(crate) retention: Retention,
}

#[derive(Args, Clone, Debug)]
pub(super) struct WorkSettings {
    /// One task a number: 1-1000, 0-90:10 or 1,5,9
    #[arg(long, value_name = "RANGES", value_parser = values::numbers)]
    pub(super) array: Option<Numbers>,
    /// One task a line of FILE; - is standard input
    #[arg(long, value_name = "FILE")]
    pub(super) each_line: Option<PathBuf>,
    /// What in an argument becomes the item
    #[arg(long, value_name = "STR", default_value = "{}")]
    pub(super) replace: OsString,
    /// Run the command as the executors themselves, not as tasks
    #[arg(long)]
    pub(super) service: bool,
    /// Run just what this step, or those partitions of it, need
    #[arg(long, value_name = "STEP[:0-3]", value_parser = values::selection)]
    pub(super) only: Option<Selection>,
}

#[derive(Args, Clone, Debug)]
pub(crate) struct ApplicationSettings {
    /// hearth://host:port, host:port or host; local or local:CORES for an embedded cluster
    #[arg(long, value_name = "ADDRESS")]
    pub(crate) master: Option<String>,
    /// Stands for its id in other commands [default: the program's, or the job file's]
    #[arg(long, value_parser = label)]
    pub(super) name: Option<String>,
    /// The queue's dotted path [default: default]
    #[arg(long, value_parser = label)]
    pub(super) queue: Option<String>,
    /// Fail it this long after its first executor starts
    #[arg(long, value_name = "DURATION")]
    pub(super) time_limit: Option<Span>,
    /// Print its id and return; `hearth logs` has what it prints
    #[arg(long)]
    pub(crate) detach: bool,
    /// How long to go on redialling a master that went away
    #[arg(long, value_name = "DURATION", default_value = "5m")]
    pub(crate) master_patience: Span,
}

#[derive(Args, Clone, Debug)]
pub(super) struct TaskSettings {
    /// Cores for each task [default: 1]
    #[arg(long, value_name = "N", value_parser = at_least_one)]
    pub(super) task_cores: Option<u32>,
    /// Memory for each task, such as 2g [default: none reserved or enforced]
    #[arg(long, value_name = "SIZE")]
    pub(super) task_memory: Option<Size>,
    /// A named resource for each task, or for each executor of a service
    #[arg(long, value_name = "NAME=N", value_parser = values::resource)]
    pub(super) resource: Vec<(String, u32)>,
    /// How often to run a failed task again; a lost one always runs again [default: 0]
    #[arg(long, value_name = "N", value_parser = whole)]
    pub(super) retries: Option<u32>,
    /// Fail a task that has run for this long
    #[arg(long, value_name = "DURATION")]
    pub(super) task_timeout: Option<Span>,
    /// Stop everything at the first task that fails for good
    #[arg(long)]
    fail_fast: bool,
}

#[derive(Args, Clone, Debug)]
pub(super) struct Surroundings {
    /// Set a variable; a NAME alone passes on its value from here
    #[arg(long, value_name = "NAME[=VALUE]", value_parser = OsStringValueParser::new().try_map(values::variable))]
    pub(super) env: Vec<Variable>,
    /// Pass on the whole environment from here
    #[arg(long)]
    pub(super) export_env: bool,
    /// Run in this folder, which every worker must have [default: the submit folder]
    #[arg(long, value_name = "DIR")]
    pub(super) cwd: Option<PathBuf>,
    /// Ship a file or folder to each worker, into $HEARTH_FILES, and run there
    #[arg(long, value_name = "PATH")]
    pub(super) file: Vec<PathBuf>,
}

#[derive(Args, Clone, Debug)]
pub(crate) struct OutputSettings {
    /// Print tasks' output in task order
    #[arg(long)]
    pub(super) keep_order: bool,
    /// Print none of the tasks' output
    #[arg(long)]
    pub(crate) quiet: bool,
    /// Write the output to DIR/part-00000 and so on, then DIR/_SUCCESS
    #[arg(long, value_name = "DIR")]
    pub(super) output: Option<PathBuf>,
    /// Replace the output of an earlier run
    #[arg(long)]
    pub(super) overwrite: bool,
}

#[derive(Args, Clone, Debug)]
pub(super) struct ExecutorSettings {
    /// Cores for each executor [default: one task's; for a service, all that a worker can give]
    #[arg(long, value_name = "N", value_parser = at_least_one)]
    pub(super) executor_cores: Option<u32>,
    /// Memory for each executor [default: that of its tasks]
    #[arg(long, value_name = "SIZE")]
    pub(super) executor_memory: Option<Size>,
    /// The most cores to hold in all
    #[arg(long, value_name = "N", value_parser = at_least_one)]
    pub(super) total_cores: Option<u32>,
    /// Put executors on many workers, or on few [default: the master's choice]
    #[arg(long, value_name = "spread|pack")]
    pub(super) assign: Option<Assign>,
    /// A fixed number of executors, instead of as many as the tasks need
    #[arg(long, value_name = "N", value_parser = at_least_one)]
    pub(super) executors: Option<u32>,
    /// Keep at least this many executors
    #[arg(long, value_name = "N", value_parser = whole, default_value_t = Allocation::default().min)]
    pub(super) min_executors: u32,
    /// Start with this many executors
    #[arg(long, value_name = "N", value_parser = whole, default_value_t = Allocation::default().initial)]
    pub(super) initial_executors: u32,
    /// Hold at most this many executors
    #[arg(long, value_name = "N", value_parser = at_least_one)]
    pub(super) max_executors: Option<u32>,
    /// The share of its tasks to have executors for at once
    #[arg(long, value_name = "FRACTION", value_parser = fraction, default_value_t = Allocation::default().ratio)]
    allocation_ratio: f64,
    /// Ask for more executors once tasks have waited this long
    #[arg(long, value_name = "DURATION", default_value_t = Span(Allocation::default().backlog_timeout))]
    backlog_timeout: Span,
    /// Ask again this often while they still wait [default: the backlog timeout]
    #[arg(long, value_name = "DURATION")]
    sustained_backlog_timeout: Option<Span>,
    /// Release an executor that has been idle this long
    #[arg(long, value_name = "DURATION", default_value_t = Span(Allocation::default().idle_timeout))]
    idle_timeout: Span,
    /// The same for one with cached partitions [default: none while a later step needs them]
    #[arg(long, value_name = "DURATION")]
    cached_idle_timeout: Option<Span>,
}

#[derive(Args, Clone, Debug)]
pub(super) struct SchedulingSettings {
    /// Share executors between steps by weight, instead of first come first served
    #[arg(long)]
    fair: bool,
    /// Start a second copy of a slow task on another node
    #[arg(long)]
    speculate: bool,
    /// How much of a stage must have succeeded before a task is copied
    #[arg(long, value_name = "FRACTION", value_parser = fraction)]
    #[arg(default_value_t = Scheduling::default().speculation_quantile)]
    speculation_quantile: f64,
    /// How many times the median a task must have run for to be copied
    #[arg(long, value_name = "FACTOR", value_parser = positive)]
    #[arg(default_value_t = Scheduling::default().speculation_multiplier)]
    speculation_multiplier: f64,
    /// How long a task waits at each level for a slot near its data; 0 turns locality off
    #[arg(long, value_name = "DURATION", default_value_t = Span(Scheduling::default().node_wait))]
    locality_wait: Span,
    /// The wait for the executor that caches its partition [default: the locality wait]
    #[arg(long, value_name = "DURATION")]
    locality_wait_process: Option<Span>,
    /// The wait for a node that it prefers [default: the locality wait]
    #[arg(long, value_name = "DURATION")]
    locality_wait_node: Option<Span>,
    /// The wait for the rack of such a node [default: the locality wait]
    #[arg(long, value_name = "DURATION")]
    locality_wait_rack: Option<Span>,
    /// How often a task may be lost with its executor before it fails
    #[arg(long, value_name = "N", value_parser = whole, default_value_t = Scheduling::default().max_losses)]
    max_losses: u32,
    /// How many attempts of a stage may fail in a row
    #[arg(long, value_name = "N", value_parser = at_least_one)]
    #[arg(default_value_t = Scheduling::default().max_stage_attempts)]
    max_stage_attempts: u32,
    /// How long a node that fails tasks is left alone
    #[arg(long, value_name = "DURATION", default_value_t = Span(Scheduling::default().exclusion_time))]
    exclusion_time: Span,
    /// How long a barrier step that the cluster cannot hold waits for it to grow
    #[arg(long, value_name = "DURATION", default_value_t = Span(Scheduling::default().barrier_wait))]
    barrier_wait: Span,
}

#[derive(Args, Clone, Debug)]
pub(crate) struct Retention {
    /// Keep the history and logs of at most this many earlier runs
    #[arg(long, value_name = "N", value_parser = at_least_one, default_value = "50")]
    pub(crate) keep_runs: u32,
    /// Keep them for at most this long
    #[arg(long, value_name = "DURATION", default_value = "7d")]
    pub(crate) keep_runs_for: Span,
    /// Keep at most this much of them
    #[arg(long, value_name = "SIZE", default_value = "1g")]
    pub(crate) keep_runs_size: Size,
}

impl Settings {
    pub(super) fn allocation(&self) -> Allocation {
        let given = &self.executors;
        Allocation {
            executor_cores: given.executor_cores,
            executor_memory: given.executor_memory.map(|size| size.0),
            fixed: given.executors,
            min: given.min_executors,
            initial: given.initial_executors,
            max: given.max_executors.unwrap_or(u32::MAX),
            ratio: given.allocation_ratio,
            backlog_timeout: given.backlog_timeout.0,
            sustained_backlog_timeout: given.sustained_backlog_timeout.unwrap_or(given.backlog_timeout).0,
            idle_timeout: given.idle_timeout.0,
            cached_idle_timeout: given.cached_idle_timeout.map(|span| span.0),
        }
    }

    pub(super) fn scheduling(&self) -> Scheduling {
        let given = &self.scheduling;
        let wait = |level: Option<Span>| level.unwrap_or(given.locality_wait).0;
        Scheduling {
            fair: given.fair,
            fail_fast: self.tasks.fail_fast,
            speculate: given.speculate,
            speculation_quantile: given.speculation_quantile,
            speculation_multiplier: given.speculation_multiplier,
            process_wait: wait(given.locality_wait_process),
            node_wait: wait(given.locality_wait_node),
            rack_wait: wait(given.locality_wait_rack),
            max_losses: given.max_losses,
            max_stage_attempts: given.max_stage_attempts,
            exclusion_time: given.exclusion_time.0,
            barrier_wait: given.barrier_wait.0,
        }
    }
}

/// A limit of 0 is no limit, so that a flag can lift one that a file sets.
pub(super) fn time_limit(given: Option<Span>) -> Option<Duration> {
    given.map(|span| span.0).filter(|limit| !limit.is_zero())
}
