//! What a driver tells an executor to run, and what comes of it.

use std::fmt;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::files::split::{Fingerprint, Piece};
use crate::model::application::WorkingDirectory;
use crate::model::environment::{Environment, Inheritance};
use crate::model::executor::ExitStatus;
use crate::model::history::{LeftFiles, Locality};
use crate::model::ids::{AttemptId, ExecutorId, StageId, WorkerId};
use crate::model::item::Field;
use crate::model::resources::Resources;
use crate::model::usage::AttemptUsage;
use crate::model::warning::Warning;
use crate::text::OsText;
use crate::time::Timestamp;
use crate::transport::address::Address;
use crate::units::{Size, Span};

/// The most that a task's result carries of one stream. More goes into a block on the worker.
pub const INLINE_OUTPUT_BYTES: usize = 16 << 10;
/// How much streamed output an executor sends before it waits for `OutputTaken`.
pub const STREAM_WINDOW_BYTES: u64 = 1 << 20;
/// How much of a failed task's standard error is kept for summaries.
pub const STDERR_TAIL_BYTES: usize = 1 << 10;

/// What all tasks of a stage have in common. It travels once to each executor.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StageSpec {
    pub id: StageId,
    /// Piped into one another, first to last. Never empty.
    pub steps: Vec<StepSpec>,
    pub task_count: u32,
    /// What each task takes of its executor. Its memory is enforced unless it is 0.
    pub resources: Resources,
    /// Counted from the task's start.
    pub timeout: Option<Duration>,
    /// Sent before the timeout, and whenever the master says that it is due.
    pub warning: Option<Warning>,
    pub cwd: WorkingDirectory,
    pub inheritance: Inheritance,
    /// The last step's output goes to all of these, and to the task's [`Destination`].
    pub shuffles: Vec<ShuffleSpec>,
    pub keep: Option<Keep>,
    /// For a stage that reads shuffles: where its parents' output is.
    pub map_outputs: Vec<MapOutputs>,
    /// For a barrier stage.
    pub peers: Option<Peers>,
}

/// Where the tasks of a gang run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Peers {
    /// Of each task, by index.
    pub hosts: Vec<String>,
    /// The first task's executor, which picks the port at which they meet.
    pub first: (Holder, ExecutorId),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StepSpec {
    pub name: String,
    /// Run with no shell.
    pub arguments: Vec<OsText>,
    /// Where the task has an item, it replaces this in each argument. An empty marker stands nowhere.
    pub marker: OsText,
    /// Whether the task fails if it leaves idle processes behind, whose work may be unfinished.
    pub must_leave_nothing: bool,
    /// On top of what the stage inherits.
    pub env: Environment,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ShuffleSpec {
    pub reader: StageId,
    pub partitions: u32,
    /// Runs on each map task's sorted lines, with the reading step's name and environment.
    pub combine: Option<StepSpec>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Keep {
    Disk,
    /// In the executor's memory, or on disk where it does not fit.
    Memory,
}

/// The shuffle blocks that one worker holds for a stage.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MapOutputs {
    pub holder: Holder,
    pub blocks: Vec<BlockId>,
}

/// A worker that has something to read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holder {
    pub worker: WorkerId,
    pub address: Address,
}

/// Data that an attempt left with its worker, or in its executor's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct BlockId {
    pub attempt: AttemptId,
    /// A new driver may repeat an attempt's number, but never on the same executor.
    pub executor: ExecutorId,
    pub kind: BlockKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum BlockKind {
    /// All partitions of the shuffle that this stage reads.
    Shuffle(StageId),
    Kept,
    Cached,
    /// Standard output on its way to the driver.
    Stdout,
    /// Standard error on its way to the driver.
    Stderr,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TaskSpec {
    pub id: AttemptId,
    /// `$HEARTH_ITEM`. It follows a partition through narrow steps.
    pub item: Option<OsText>,
    /// The item's columns or axes.
    pub fields: Vec<Field>,
    /// `$HEARTH_INPUT`. It follows a partition through narrow steps.
    pub input_name: Option<OsText>,
    pub input: TaskInput,
    pub stdout: Destination,
    /// Never [`Destination::Folder`].
    pub stderr: Destination,
    pub provenance: Provenance,
}

/// How an attempt came to be launched. The executor only keeps it, for the driver that adopts the attempt.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Provenance {
    /// On its driver's clock. The attempts of one gang have the same.
    pub launched: Timestamp,
    /// Of what the parents had made, which shows whether that has changed since.
    pub input_checksum: u64,
    pub locality: Locality,
    pub speculative: bool,
    /// Its task had finished, and runs again for its blocks.
    pub is_rerun: bool,
    /// Whether its output is printed or committed.
    pub delivers: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum TaskInput {
    Empty,
    /// A piece of a file of the driver's.
    /// An executor that does not see this very file asks for its bytes with `NeedInput`.
    File {
        file: Fingerprint,
        piece: Piece,
    },
    /// The same, of a file under workers' `--data` folders: the executor's own worker's, else a holder's.
    Data {
        path: OsText,
        size: u64,
        piece: Piece,
        holders: Vec<Holder>,
    },
    /// A kept or cached partition.
    Block {
        holder: Holder,
        block: BlockId,
    },
    /// This task's partition of the stage's `map_outputs`, merged.
    Shuffle,
    /// `hearth run`: all three streams are the client's, which dials in when the executor says `NeedInput`.
    Terminal,
}

/// Where a stream goes besides the stage's shuffles and kept partitions. Standard error, and standard output
/// that feeds nothing else, also go to the executor's task log, within its cap.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Destination {
    Nowhere,
    /// It is a result, and the task log has the only copy. So a log that cannot be written fails the task.
    Log,
    /// To the driver when the task ends, as a [`Payload`].
    Collect,
    /// To the driver as it is written, as `TaskOutput` messages.
    Stream,
    /// To its [`staged_name`] in this folder, synced to disk. An executor that does not see
    /// the folder collects instead.
    Folder(OsText),
}

/// It names the executor, since a new driver may repeat the number of an attempt that still runs behind a partition.
pub fn staged_name(attempt: AttemptId, executor: ExecutorId) -> String {
    format!("{attempt}-{executor}")
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum OutputStream {
    Stdout,
    Stderr,
}

/// A stream's bytes, or where to find them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Payload {
    #[default]
    Empty,
    Inline(Bytes),
    /// The attempt's `Stdout` or `Stderr` block.
    Block {
        bytes: u64,
    },
    /// The file in the staging folder.
    Staged,
}

/// The end of an attempt.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TaskReport {
    pub result: Result<TaskProduct, TaskFailure>,
    pub duration: Duration,
    pub stdout: Payload,
    pub stderr: Payload,
    /// Empty on success.
    pub stderr_tail: String,
    /// Input that came from another worker or from the driver.
    pub remote_bytes: u64,
    pub left: Option<LeftFiles>,
    /// `None` if no process was started.
    pub usage: Option<AttemptUsage>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TaskProduct {
    /// XXH3 of the last step's output, where that is stored or read. A rerun that differs invalidates its readers.
    pub checksum: u64,
    /// For each of the stage's shuffles, the bytes of each partition.
    pub shuffle_bytes: Vec<Vec<u64>>,
    /// Where the partition was in fact kept.
    pub kept: Option<Keep>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TaskFailure {
    Exited {
        step: String,
        status: ExitStatus,
    },
    /// The program or its folder is missing. The text says which.
    NotStarted(String),
    TimedOut(Duration),
    OutOfMemory {
        peak: u64,
        limit: u64,
    },
    /// The kernel killed one of its processes, though it was within its own limit.
    MachineOutOfMemory,
    /// It ran in a folder of Hearth's for want of the submit folder, and wrote these files there.
    StrayFiles {
        folder: OsText,
        left: LeftFiles,
    },
    /// Its script ended while processes that it had started were waiting for something.
    LeftProcesses,
    /// Like `Io`, but the tasks after it would fail there too.
    DiskFull(String),
    /// Reading or writing on the task's own machine failed. The text names the path.
    Io(String),
    /// A parent's block could not be read. Without `block`, nothing could be had from that worker.
    FetchFailed {
        worker: WorkerId,
        block: Option<BlockId>,
        cause: String,
    },
    /// An input file could not be had from the driver or from any holder. Not the task's fault.
    InputUnavailable(String),
    /// The connection of `hearth run` ended before the command did.
    TerminalLost,
    /// It was warned of an eviction, and made way by ending with this status.
    MadeWay(ExitStatus),
    /// The driver asked for it.
    Killed,
}

impl fmt::Display for TaskFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exited { status, .. } => status.fmt(f),
            Self::NotStarted(cause) | Self::DiskFull(cause) | Self::Io(cause) | Self::InputUnavailable(cause) => f.write_str(cause),
            Self::TimedOut(limit) => write!(f, "timed out after {}", Span(*limit)),
            Self::OutOfMemory { peak, limit } => {
                write!(f, "out of memory: peak {}, limit {}", Size(*peak), Size(*limit))
            }
            Self::FetchFailed { worker, cause, .. } => write!(f, "could not fetch from {worker}: {cause}"),
            Self::MachineOutOfMemory => f.write_str(
"killed by the kernel, as the machine ran out of memory: reserve what each task needs with --task-memory"),
Self::StrayFiles { folder, left } => write!(f,
"this node lacks {folder}, which other workers see, so what the task wrote is not there ({left}): \
mount the folder on this node, or drain it"),
Self::LeftProcesses => f.write_str("its script left processes running, which were killed: `wait` for them, or `kill` them"),
Self::TerminalLost => f.write_str("its connection to `hearth run` was lost"),
Self::MadeWay(status) => write!(f, "{status}, after the signal that warned of a drain or a preemption"),
Self::Killed => f.write_str("killed"),
        }
    }
}
