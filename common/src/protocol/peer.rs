//! What can be asked of a worker's port, by drivers, executors, the master and the command line.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::ids::{AppId, AttemptId, Epoch, ExecutorId, StageId, WorkerId};
use crate::split::Fingerprint;
use crate::task::{BlockId, OutputStream};
use crate::text::OsText;

/// A worker answers any number of these on one connection, in turn.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum WorkerRequest {
    /// Answered by a `Result<(), String>`. From then on the worker relays the connection to the executor, which
    /// expects an [`ExecutorHello`]. An executor that is still launching is waited for; an error means it is gone.
    Executor { app: AppId, executor: ExecutorId },
    /// Answered by the [`WorkerId`], so that a redial can tell a worker from its successor on the same port.
    Identify,
    /// Answered by a byte stream: a `Kept`, `Stdout` or `Stderr` block, as the task wrote it.
    /// The last two are deleted once sent.
    ReadBlock { app: AppId, block: BlockId },
    /// Answered by one byte stream for each block: that partition of it, as stored.
    ReadShuffle { app: AppId, blocks: Vec<BlockId>, partition: u32 },
    /// Not answered. Deletes these stages' shuffle and kept blocks.
    DropStages { app: AppId, stages: Vec<StageId> },
    /// Answered by a `Result<Vec<DataFile>, String>`: what matches under the `--data` folders.
    ListData { glob: String },
    /// Answered by a byte stream: the lines that start within `range`, or all of a compressed file, still packed.
    ReadData { path: OsText, size: u64, range: Range<u64> },
    /// Answered by a `bool`: whether this worker sees these very files, and these folders.
    Sees { files: Vec<Fingerprint>, folders: Vec<OsText> },
    /// Answered by one byte stream for each log. With `follow`, a stream ends when its writer does.
    ReadLogs { app: AppId, logs: Vec<LogId>, stream: OutputStream, follow: bool },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ExecutorHello {
    /// Session frames follow, both ways. A new connection replaces the one before.
    Driver { epoch: Epoch },
    /// A byte stream follows: the input that the executor asked for, still packed if the file is.
    Input(AttemptId),
    /// Answered by a byte stream: a cached partition.
    ReadCached(BlockId),
    /// From `hearth barrier`. Answered by `()` once all the stage's tasks have called it.
    Barrier(AttemptId),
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
