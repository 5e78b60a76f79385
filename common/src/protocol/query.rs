//! What the command line and the HTTP API ask of the master. Where a request has an `app`, that is an id, or a name
//! for the latest application of that name.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::address::Address;
use crate::application::{ApplicationDescription, ApplicationState, ExecutorDemand, Outcome};
use crate::history::{AttemptState, TaskRecord};
use crate::ids::{AppId, AttemptId, Epoch, ExecutorId, StageId};
use crate::view::{ApplicationView, ClusterView, ProgressView, QueueView, TaskView, TimelineView, WhyView};

use super::{LogId, Member};

/// The most rows in one answer.
pub const MAX_PAGE: u32 = 5_000;

/// Each names its [`Answer`]. A request that changes something is answered once the change is stored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Request {
    /// `Cluster`
    Cluster,
    /// `Workers`: those that are not lost.
    Workers,
    /// `Queues`
    Queues,
    /// `Applications`, newest first, without their ended executors.
    Applications { state: Option<ApplicationState>, offset: u32, limit: u32 },
    /// `Application`
    Application { app: String },
    /// `Application`, with only the executors that changed after revision `after`. It comes once there is a later
    /// revision, the application is over, or `wait` has passed. With `renew`, it also renews a poller's lease.
    Watch { app: String, after: u64, wait: Duration, renew: bool },
    /// `Why`
    Why { app: String },
    /// `Progress`
    Progress { app: String },
    /// `Tasks`, ordered by stage, index and attempt, starting behind `after`.
    Tasks { app: String, filter: TaskFilter, after: Option<AttemptId>, limit: u32 },
    /// `Timeline`
    Timeline { app: String },
    /// `TaskRecords`, ordered by stage and index, starting behind `after`. The last page is empty.
    TaskRecords { app: AppId, after: Option<(StageId, u32)> },
    /// `LogSource`
    LocateLog { app: String, log: LogId },
    /// `Stored`
    Stored { app: String },

    /// `Application`. For services that are detached or polled, and that ship no files.
    Register { description: ApplicationDescription, demand: Vec<ExecutorDemand> },
    /// `Application`. A poller's `RequestExecutors` and `KillExecutors`, in one step.
    Demand { app: String, demand: Option<Vec<ExecutorDemand>>, release: Vec<ExecutorId> },
    /// `Application`. Ends it as `outcome`, which `hearth kill` gives as `Killed`. One that is over stays as it is.
    End { app: String, outcome: Outcome },
    /// `Application`
    KillExecutors { app: String, executors: Vec<ExecutorId>, replace: bool },
    /// `Application`
    Scale { app: String, executors: u32 },
    /// `Resumed`. Reopens a failed or killed task application in a new epoch. `description` replaces the stored one.
    Resume { app: AppId, description: ApplicationDescription },
    /// `Done`. `node` may also be a worker's id. With no deadline, running work may take as long as it needs.
    Drain { node: String, deadline: Option<Duration> },
    /// `Done`
    Undrain { node: String },
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TaskFilter {
    pub stage: Option<StageId>,
    pub index: Option<u32>,
    pub item: Option<String>,
    pub state: Option<AttemptState>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Answer {
    Done,
    Cluster(ClusterView),
    Workers(Vec<Member>),
    Queues(Vec<QueueView>),
    Applications(Vec<ApplicationView>),
    Application(Box<ApplicationView>),
    Why(WhyView),
    Progress(ProgressView),
    Tasks(Vec<TaskView>),
    Timeline(TimelineView),
    TaskRecords(Vec<TaskRecord>),
    /// The worker that ran it or, where that one is lost, the live workers of its node, which may share its folder.
    LogSource {
        app: AppId,
        node: String,
        addresses: Vec<Address>,
    },
    /// What was registered, for `resume`.
    Stored {
        app: AppId,
        state: ApplicationState,
        description: ApplicationDescription,
    },
    Resumed {
        epoch: Epoch,
    },
}

/// Why the master will not do something.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub kind: RefusalKind,
    /// One line with the cause and the fix.
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RefusalKind {
    /// The request itself is wrong, such as an unknown queue.
    Invalid,
    /// No such application, executor or node.
    NotFound,
    /// Not in the state that it is in.
    Conflict,
    /// The master cannot now: its disk is full, or it is at a limit.
    Unavailable,
}

impl RefusalKind {
    pub fn because(self, message: impl Into<String>) -> Refusal {
        Refusal { kind: self, message: message.into() }
    }
}
