//! Reads of the store, and what they find.

use std::collections::BTreeMap;

use hearth_common::model::executor::WorkerInfo;
use hearth_common::model::ids::{AppId, AttemptId, ExecutorId, StageId};
use hearth_common::model::usage::UsageFilter;
use hearth_common::model::user::Name;
use hearth_common::protocol::{Answer, ApplicationFilter, TaskFilter};
use hearth_common::time::Timestamp;

use super::{
    ApplicationSpec, ApplicationStatus, DailyUsage, DrainRecord, ExecutorRecord, LoginRecord, QueuesRecord, Receipt,
};

/// What a master starts from.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Snapshot {
    pub workers: Vec<WorkerInfo>,
    pub drains: BTreeMap<String, DrainRecord>,
    pub logins: Vec<LoginRecord>,
    pub queues: QueuesRecord,
    pub receipts: Vec<(String, Receipt)>,
    /// Those that are unfinished or still have executors, and the latest others, in order of arrival.
    pub applications: Vec<StoredApplication>,
    /// Oldest first. A live executor counts until its latest report of CPU time.
    pub recent_usage: Vec<DailyUsage>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct StoredApplication {
    pub spec: ApplicationSpec,
    pub status: ApplicationStatus,
    /// The live ones and the latest ended ones.
    pub executors: Vec<ExecutorRecord>,
}

/// Each names its [`Found`].
#[derive(Clone, Debug, PartialEq)]
pub enum Query {
    /// `Application`: the one with this id, else the caller's latest of this name, else anybody's.
    Application { name: String, caller: Option<Name> },
    /// `Applications`, newest first, without their executors.
    Applications { filter: ApplicationFilter, offset: u32, limit: u32 },
    /// `Executor`
    Executor(AppId, ExecutorId),
    /// `Answer`
    Progress(AppId),
    /// `Answer`
    Timeline(AppId),
    /// `Answer`
    Commands(AppId),
    /// `Answer`
    Tasks { app: AppId, filter: TaskFilter, after: Option<AttemptId>, limit: u32 },
    /// `Answer`
    TaskRecords { app: AppId, after: Option<(StageId, u32)> },
    /// `Answer`. Live executors count until `now`.
    Usage { filter: UsageFilter, now: Timestamp },
    /// `Answer`. Likewise.
    DailyUsage { filter: UsageFilter, now: Timestamp },
}

#[derive(Clone, Debug, PartialEq)]
pub enum Found {
    Nothing,
    Application(Box<StoredApplication>),
    Applications(Vec<StoredApplication>),
    Executor(Box<ExecutorRecord>),
    Answer(Answer),
}
