//! Every setting of a submission, defined once. Each is a flag, a key of the job file and of the config file's
//! `[submit]`, and a `HEARTH_SUBMIT_*` variable.

use std::path::PathBuf;
use std::time::Duration;

use hearth_common::model::application::{Assign, Count};
use hearth_common::model::constraints::Constraints;
use hearth_common::model::quantity::Quantity;
use hearth_common::model::warning::Warning;
use hearth_common::settings;
use hearth_common::settings::{bytes, number, optional_switch, parsed, path, switch, text};
use hearth_common::text::OsText;
use hearth_common::units::{Size, Span};

use super::grid;
use super::values::{self, Numbers, Requirement, Selection, Variable, at_least_one, fraction, label, positive, whole};
use crate::plan::{Allocation, Axis, Scheduling};

const DYNAMIC_BOUNDS: [&str; 3] = ["min_executors", "initial_executors", "max_executors"];

settings! {
    pub(crate) struct Settings {}
    including {
        pub(super) work: WorkSettings,
        pub(crate) application: ApplicationSettings,
        pub(super) tasks: TaskSettings,
        pub(super) surroundings: Surroundings,
        pub(crate) output: OutputSettings,
        pub(super) executors: ExecutorSettings,
        pub(super) scheduling: SchedulingSettings,
        pub(crate) retention: Retention,
    }
}

settings! {
    pub(super) struct WorkSettings under "What to run" {
        /// One task a number: 1-1000, 0-90:10 or 1,5,9
        pub(super) array: Option<Numbers> =
            text("RANGES", values::numbers).optional().of_one_job().ruling_out(&["each_line", "each_row", "each"]),
        /// One task a line of FILE; - is standard input
        pub(super) each_line: Option<PathBuf> = path("FILE").optional().of_one_job().ruling_out(&["each_row", "each"]),
        /// One task a row of a CSV or TSV sheet with a header; {COLUMN} becomes its value
        pub(super) each_row: Option<PathBuf> = path("FILE").optional().of_one_job().ruling_out(&["each"]),
        /// An axis of a grid, such as lr=0.1,0.01 or seed=1-3: one task a combination; {NAME} becomes its value
        pub(super) each: Vec<Axis> = text("NAME=VALUES", grid::axis).repeated().of_one_job(),
        /// What in an argument becomes the item
        pub(super) replace: OsText = bytes("STR", |marker| Ok(OsText::from(marker))).or("{}".into()),
        /// Run the command as the executors themselves, not as tasks
        pub(super) service: bool = switch().of_one_job(),
        /// Run just what this step, or those partitions of it, need
        pub(super) only: Option<Selection> = text("STEP[:0-3]", values::selection).optional().of_one_job(),
    }
}

settings! {
    pub(crate) struct ApplicationSettings under "The application" {
        /// hearth://host:port, host:port or host; local or local:CORES for an embedded cluster
        pub(crate) master: Option<String> = parsed("ADDRESS").optional(),
        /// Stands for its id in other commands [default: the program's, or the job file's]
        pub(super) name: Option<String> = text("NAME", label).optional(),
        /// The queue's dotted path [default: default]
        pub(super) queue: Option<String> = text("QUEUE", label).optional(),
        /// Among your applications in its queue, higher goes first
        pub(super) priority: i32 = number("N", i32::MIN..=i32::MAX).with_hyphens().or(0),
        /// Fail it this long after its first executor starts
        pub(super) time_limit: Option<Span> = parsed("DURATION").optional(),
        /// Start once this application has finished well, and fail if it does not
        pub(super) after: Vec<String> = text("APP", label).comma_separated().adding_up(),
        /// Start once this application has ended, in any way
        pub(super) after_any: Vec<String> = text("APP", label).comma_separated().adding_up(),
        /// Print its id and return; `hearth logs` has what it prints
        pub(crate) detach: bool = switch(),
        /// How long to go on redialling a master that went away
        pub(crate) master_patience: Span = parsed("DURATION").or(Span::minutes(5)),
    }
}

settings! {
    pub(super) struct TaskSettings under "Tasks" {
        /// Cores for each task [default: 1]
        pub(super) task_cores: Option<u32> = text("N", at_least_one).optional(),
        /// Memory for each task, such as 2g [default: none reserved or enforced]
        pub(super) task_memory: Option<Size> = parsed("SIZE").optional(),
        /// A named resource for each task, or for each executor of a service; gpu=0.5 is half of one
        pub(super) resource: Vec<(String, Quantity)> = text("NAME=N", values::resource).repeated().adding_up(),
        /// How often to run a failed task again; a lost one always runs again [default: 0]
        pub(super) retries: Option<u32> = text("N", whole).optional(),
        /// Fail a task that has run for this long
        pub(super) task_timeout: Option<Span> = parsed("DURATION").optional(),
        /// Send a signal this long before a time limit, a timeout or a drain's deadline, and when preemption warns
        pub(super) signal: Option<Warning> = parsed("USR1@90s").optional(),
        /// What runs a job file's `run` strings, such as 'sh -c' [default: bash, up to the first failure]
        pub(super) shell: Vec<String> = parsed("COMMAND").with_hyphens().repeated(),
        /// Stop everything at the first task that fails for good
        fail_fast: bool = switch(),
    }
}

settings! {
    pub(super) struct Surroundings under "Surroundings" {
        /// Set a variable; a NAME alone passes on its value from here
        pub(super) env: Vec<Variable> = bytes("NAME[=VALUE]", values::variable).repeated().adding_up(),
        /// Pass on credentials and the login session's variables too; =false passes on none at all
        pub(super) export_env: Option<bool> = optional_switch(),
        /// Run in this folder, which every worker must have [default: the submit folder]
        pub(super) cwd: Option<PathBuf> = path("DIR").optional(),
        /// Ship a file or folder to each worker, and run each task in a copy of its own
        pub(super) file: Vec<PathBuf> = path("PATH").repeated().adding_up(),
    }
}

settings! {
    pub(crate) struct OutputSettings under "Output" {
        /// Print tasks' output in task order
        pub(super) keep_order: bool = switch(),
        /// Print none of the tasks' output
        pub(crate) quiet: bool = switch(),
        /// Write the output to DIR/part-00000 and so on, then DIR/_SUCCESS
        pub(super) output: Option<PathBuf> = path("DIR").optional().of_one_job(),
        /// Replace the output of an earlier run, once the new one is whole
        pub(super) overwrite: bool = switch(),
    }
}

settings! {
    pub(super) struct ExecutorSettings under "Executors" {
        /// Cores for each executor [default: one task's; for a service, all that a worker can give]
        pub(super) executor_cores: Option<u32> = text("N", at_least_one).optional(),
        /// Memory for each executor [default: that of its tasks]
        pub(super) executor_memory: Option<Size> = parsed("SIZE").optional(),
        /// The most cores to hold in all
        pub(super) total_cores: Option<u32> = text("N", at_least_one).optional(),
        /// Put executors on many workers, or on few [default: the master's choice]
        pub(super) assign: Option<Assign> = parsed("spread|pack").optional(),
        /// Use only workers whose --label KEY has one of these values
        require: Vec<Requirement> = text("KEY=VALUE[,VALUE]", values::requirement).repeated().adding_up(),
        /// Put no executor on this node
        exclude_node: Vec<String> = text("NODE", values::node).comma_separated().adding_up(),
        /// Put at most this many executors on a node; 0 is no limit
        pub(super) per_node: Option<u32> = text("N", whole).optional(),
        /// A fixed number of executors, instead of as many as the tasks need
        pub(super) executors: Option<u32> = text("N", at_least_one).optional().ruling_out(&DYNAMIC_BOUNDS),
        /// Keep at least this many executors
        pub(super) min_executors: u32 = text("N", whole).or(Allocation::default().min),
        /// Start with this many executors
        pub(super) initial_executors: u32 = text("N", whole).or(Allocation::default().initial),
        /// Hold at most this many executors
        pub(super) max_executors: Option<u32> = text("N", at_least_one).optional(),
        /// The share of its tasks to have executors for at once
        allocation_ratio: f64 = text("FRACTION", fraction).or(Allocation::default().ratio),
        /// Ask for more executors once tasks have waited this long
        backlog_timeout: Span = parsed("DURATION").or(Span(Allocation::default().backlog_timeout)),
        /// Ask again this often while they still wait [default: the backlog timeout]
        sustained_backlog_timeout: Option<Span> = parsed("DURATION").optional(),
        /// Release an executor that has been idle this long
        idle_timeout: Span = parsed("DURATION").or(Span(Allocation::default().idle_timeout)),
        /// The same for one with cached partitions [default: none while a later step needs them]
        cached_idle_timeout: Option<Span> = parsed("DURATION").optional(),
    }
}

settings! {
    pub(super) struct SchedulingSettings under "Scheduling" {
        /// Share executors between steps by weight, instead of first come first served
        fair: bool = switch(),
        /// Start a second copy of a slow task on another node
        speculate: bool = switch(),
        /// How much of a stage must have succeeded before a task is copied
        speculation_quantile: f64 = text("FRACTION", fraction).or(Scheduling::default().speculation_quantile),
        /// How many times the median a task must have run for to be copied
        speculation_multiplier: f64 = text("FACTOR", positive).or(Scheduling::default().speculation_multiplier),
        /// How long a task waits at each level for a slot near its data; 0 turns locality off
        locality_wait: Span = parsed("DURATION").or(Span(Scheduling::default().node_wait)),
        /// The wait for the executor that caches its partition [default: the locality wait]
        locality_wait_process: Option<Span> = parsed("DURATION").optional(),
        /// The wait for a node that it prefers [default: the locality wait]
        locality_wait_node: Option<Span> = parsed("DURATION").optional(),
        /// The wait for the rack of such a node [default: the locality wait]
        locality_wait_rack: Option<Span> = parsed("DURATION").optional(),
        /// How often a task may be lost with its executor before it fails
        max_losses: u32 = text("N", whole).or(Scheduling::default().max_losses),
        /// How many attempts of a stage in a row may lose their input
        max_stage_attempts: u32 = text("N", at_least_one).or(Scheduling::default().max_stage_attempts),
        /// How long a node that fails tasks is left alone
        exclusion_time: Span = parsed("DURATION").or(Span(Scheduling::default().exclusion_time)),
        /// How long a barrier step that the cluster cannot hold waits for it to grow
        barrier_wait: Span = parsed("DURATION").or(Span(Scheduling::default().barrier_wait)),
    }
}

settings! {
    pub(crate) struct Retention under "Embedded runs" {
        /// Keep the history, logs and unfetched files of at most this many earlier runs
        pub(crate) keep_runs: u32 = text("N", at_least_one).or(50),
        /// Keep them for at most this long
        pub(crate) keep_runs_for: Span = parsed("DURATION").or(Span::days(7)),
        /// Keep at most this much of them
        pub(crate) keep_runs_size: Size = parsed("SIZE").or(Size(1 << 30)),
    }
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
            max: given.max_executors.map_or(Count::All, Count::from),
            ratio: given.allocation_ratio,
            backlog_timeout: given.backlog_timeout.0,
            sustained_backlog_timeout: given.sustained_backlog_timeout.unwrap_or(given.backlog_timeout).0,
            idle_timeout: given.idle_timeout.0,
            cached_idle_timeout: given.cached_idle_timeout.map(|span| span.0),
        }
    }

    /// Of two requirements for one label, the later counts.
    pub(super) fn constraints(&self) -> Constraints {
        let given = &self.executors;
        Constraints {
            require: given.require.iter().cloned().collect(),
            excluded_nodes: given.exclude_node.iter().cloned().collect(),
            per_node: given.per_node.filter(|most| *most > 0),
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
