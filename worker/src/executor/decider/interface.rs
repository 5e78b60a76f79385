//! What goes into the executor's decider, and what comes out.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use hearth_common::model::ids::{AttemptId, Epoch, StageId};
use hearth_common::model::resources::Resources;
use hearth_common::model::task::{BlockId, OutputStream, StageSpec, TaskReport, TaskSpec};
use hearth_common::model::warning::SignalName;
use hearth_common::protocol::ExecutorToDriver;
use hearth_common::protocol::session::Frame;

use crate::executor::assignment::{Ending, ResourceIds};

#[derive(Clone, Debug)]
pub struct Settings {
    /// It obeys no driver of an earlier one.
    pub epoch: Epoch,
    pub lease: Duration,
    pub kill_grace: Duration,
    pub resources: Resources,
    pub resource_ids: ResourceIds,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    /// Answered, in the end, by [`TaskEvent::Ended`].
    Start(Launch),
    Signal(AttemptId, StopSignal),
    /// The signal of `--signal`.
    Warn(AttemptId, SignalName),
    /// Stop reading the task's output, so that it blocks.
    PauseOutput(AttemptId),
    ResumeOutput(AttemptId),
    PassBarrier(AttemptId),
    Uncache(StageId),
    DropBlocks(Vec<BlockId>),
    /// For the tasks that wrote files while this worker lacks the submit folder.
    SubmitFolderSeen(bool),
    /// Tells the worker that the executor is not frozen, and will say so again within this time.
    RenewLease(Duration),
    /// Leaves the session's last frames with the worker, for the driver to fetch.
    LeaveFarewell(Vec<Frame<ExecutorToDriver>>),
    /// The last effect. No task is left.
    Exit(Ending),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Launch {
    pub stage: Arc<StageSpec>,
    pub task: Arc<TaskSpec>,
    pub resource_ids: ResourceIds,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StopSignal {
    Term,
    Kill,
}

/// News from a running task.
#[derive(Clone, Debug, PartialEq)]
pub enum TaskEvent {
    /// For a stream whose destination is the driver.
    Output(OutputStream, Bytes),
    NeedInput,
    BarrierReached,
    WorkingDirectoryMissing,
    /// Its processes are gone.
    Ended(Box<TaskReport>),
}
