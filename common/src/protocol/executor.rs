//! Between a driver and a built-in executor. These messages travel in a [`Session`](crate::protocol::session::Session), so
//! each arrives once and in order, however often the connection drops.
//!
//! An executor outlives its driver. It begins a new session with the driver of a later epoch, and opens that by
//! handing over the attempts that it holds.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::model::ids::{AttemptId, StageId};
use crate::model::task::{BlockId, OutputStream, Provenance, StageSpec, TaskReport, TaskSpec};
use crate::model::usage::AttemptUsage;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum DriverToExecutor {
    /// The first message of a driver that can have a successor: hold on to each ended attempt until told otherwise.
    KeepResults,
    /// The master has stored the ends of these attempts.
    ForgetResults(Vec<AttemptId>),
    /// Precedes the stage's first task. A later description applies to the tasks launched after it.
    DescribeStage(Arc<StageSpec>),
    /// The executor queues it, and starts its tasks in order as their resources come free.
    LaunchTask(Arc<TaskSpec>),
    /// Takes back a task that has not started. Ignored if it has.
    RecallTask(AttemptId),
    /// A running task gets TERM, then KILL, and ends as `Killed`. A queued one is recalled.
    KillTask(AttemptId),
    /// This many bytes of the attempt's streamed output, over both streams, are printed.
    OutputTaken { attempt: AttemptId, bytes: u64 },
    /// Every task of the stage has called `hearth barrier`.
    BarrierPassed(AttemptId),
    /// Frees the stage's description.
    ForgetStage(StageId),
    /// Frees the stage's cached partitions.
    Uncache(StageId),
    /// Deletes blocks that will not be read: a loser's, or output that is not wanted any more.
    DropBlocks(Vec<BlockId>),
    /// Answers `WorkingDirectoryMissing`: whether any worker sees the submit folder.
    SubmitFolderSeen(bool),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ExecutorToDriver {
    /// An attempt that an earlier driver launched. Those that were only queued are dropped.
    HandOver(Box<HeldAttempt>),
    /// It has nothing more to hand over, and takes tasks.
    RegisterExecutor,
    StatusUpdate {
        attempt: AttemptId,
        status: TaskStatus,
    },
    TaskOutput {
        attempt: AttemptId,
        stream: OutputStream,
        bytes: Bytes,
    },
    /// It does not see the task's input file, and waits for a [`ExecutorHello::Input`](super::ExecutorHello).
    NeedInput(AttemptId),
    BarrierReached(AttemptId),
    /// Sent once: the submit folder is missing here, so tasks run in a folder of Hearth's.
    WorkingDirectoryMissing,
    /// It was idle and its driver silent, so it has exited to free its cores. An attempt whose end it has not reported
    /// never reached it. Its worker keeps the last frames of the session, and answers the driver's next dial with them.
    Farewell,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HeldAttempt {
    pub id: AttemptId,
    pub provenance: Provenance,
    /// How long ago it started.
    pub age: Duration,
    pub barriers_passed: u32,
    pub state: HeldState,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum HeldState {
    Running,
    AtBarrier,
    Ended(Box<TaskReport>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum TaskStatus {
    Started,
    /// It never started, and does not count as an attempt.
    Recalled,
    /// Its process group is gone.
    Ended(Box<TaskReport>),
    /// It was stopped with its executor, and this is what it used. The executor's end says what becomes of it.
    Interrupted(Option<AttemptUsage>),
}
