//! What can be asked of a worker's port, by drivers, executors, the master and the command line.

use serde::{Deserialize, Serialize};

use crate::files::split::{Cuts, Fingerprint, Piece, Splitting};
use crate::model::ids::{AppId, AttemptId, Epoch, ExecutorId, StageId, WorkerId};
use crate::model::task::{BlockId, OutputStream};
use crate::model::warning::{Threat, Warning};
use crate::text::OsText;
use crate::time::Timestamp;

/// A worker answers any number of these on one connection, in turn.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum WorkerRequest {
    /// Answered by a `Result<(), String>`. From then on the worker relays the connection to the executor, which
    /// expects an [`ExecutorHello`]. An executor that is still launching is waited for; an error means it is gone.
    Executor { app: AppId, executor: ExecutorId },
    /// Answered by the [`WorkerId`], so that a redial can tell a worker from its successor on the same port.
    Identify,
    /// Answered by a byte stream: a `Kept`, `Stdout` or `Stderr` block, as the task wrote it.
    /// The last two are deleted once sent, unless the reader says to `keep` them.
    ReadBlock { app: AppId, block: BlockId, keep: bool },
    /// Answered by one byte stream for each block: that partition of it, as stored.
    ReadShuffle { app: AppId, blocks: Vec<BlockId>, partition: u32 },
    /// Not answered. Deletes these stages' shuffle and kept blocks.
    DropStages { app: AppId, stages: Vec<StageId> },
    /// Answered by a `Result<Vec<DataFile>, String>`: what matches under the `--data` folders.
    ListData(DataQuery),
    /// Answered by a byte stream: the piece, still packed.
    ReadData { path: OsText, size: u64, piece: Piece },
    /// Answered by a `bool`: whether this worker sees these very files, and these folders.
    Sees { files: Vec<Fingerprint>, folders: Vec<OsText> },
    /// Answered by one byte stream for each log. With `follow`, a stream ends when its writer does.
    /// A log of which something is missing gives what there is, and then fails with the cause.
    ReadLogs { app: AppId, logs: Vec<LogId>, stream: OutputStream, follow: bool },
    /// The files that an attempt left or, with none named, a service's executor. Answered by a
    /// `Result<Vec<LeftFile>, String>`, and then by one byte stream for each file that is no link.
    ReadLeft { app: AppId, executor: ExecutorId, attempt: Option<AttemptId> },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ExecutorHello {
    /// Session frames follow, both ways. A new connection replaces the one before, unless its epoch is earlier.
    Driver { epoch: Epoch },
    /// A byte stream follows: the input that the executor asked for, still packed if the file is. For a task of
    /// `hearth run`, a [`terminal`](super::terminal) conversation follows instead.
    Input(AttemptId),
    /// Answered by a byte stream: a cached partition.
    ReadCached(BlockId),
    /// From `hearth barrier`. Answered by `()` once all the stage's tasks have called it.
    Barrier(AttemptId),
    /// From its worker, which passes on the master's `WarnExecutor`. Not answered.
    Warn(Warning, Threat),
    /// From a task of the gang that was launched at that time. Answered by a `Result<u16, String>`: a port that was
    /// free here when the first of them asked.
    Rendezvous(StageId, Timestamp),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LogId {
    /// A service's own output, or a built-in executor's messages and all that its tasks printed.
    Executor(ExecutorId),
    Attempt(ExecutorId, AttemptId),
    Driver(Epoch),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DataFile {
    /// Relative to a data folder.
    pub path: OsText,
    pub size: u64,
    pub cuts: Cuts,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct DataQuery {
    pub glob: String,
    /// The worker finds the cuts, since that may take reading the files.
    pub splitting: Option<Splitting>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LeftFile {
    /// Relative to the folder that it was written in.
    pub path: OsText,
    pub mode: u32,
    /// Where it leads, if it is a symbolic link.
    pub link: Option<OsText>,
}

/// What dialling a worker again found, after its connection dropped.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Redial {
    Answered(WorkerId),
    /// Nothing listens there, so the process is gone.
    Refused,
    /// Says nothing about the process.
    Silent,
}
