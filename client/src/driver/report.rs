//! What a run tells its user, as it goes and at its end.

use std::collections::BTreeMap;

use hearth_common::model::application::Outcome;
use hearth_common::model::executor::ExecutorStatus;
use hearth_common::model::history::{AttemptRecord, Event, LeftFiles};
use hearth_common::model::ids::{AppId, AttemptId, ExecutorId, StageId};
use hearth_common::transport::address::Address;
use hearth_common::view::waiting::Waiting;

use super::StageUsage;

#[derive(Clone, Debug, PartialEq)]
#[expect(clippy::large_enum_variant, reason = "nearly all are attempts, so a box would only add an allocation")]
pub enum Update {
    /// The first update, sent once.
    Registered(AppId),
    /// A task application's event. Warnings come as [`Event::Notice`].
    Event(Event),
    /// One of the application's executors was granted, or changed.
    Executor {
        executor: ExecutorId,
        status: ExecutorStatus,
    },
    /// Why its demand is unmet. Empty once it is met.
    Waiting(Vec<Waiting>),
    /// The task of `hearth run` waits for its client to dial in. It says so again until that has happened.
    TerminalWanted {
        attempt: AttemptId,
        executor: ExecutorId,
        worker: Address,
    },
    /// The master stopped answering. Tasks go on.
    MasterAway,
    MasterBack,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Report {
    pub app: AppId,
    pub outcome: Outcome,
    /// It was killed because the reader of its standard output went away.
    pub output_closed: bool,
    /// All zero for a service.
    pub summary: Summary,
}

/// The figures of one run. A resumed run counts only what it ran itself.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Summary {
    pub finished_tasks: u64,
    /// Tasks that have no retry left.
    pub failed_tasks: u64,
    /// The last attempt of each of the first [`MAX_FAILURES`](Self::MAX_FAILURES) of those.
    pub failures: Vec<AttemptRecord>,
    /// Finished tasks that preferred some place.
    pub located_tasks: u64,
    /// Those of them that ran process-local or node-local.
    pub local_tasks: u64,
    pub remote_bytes: u64,
    pub peak_executors: u32,
    /// Of all attempts that reported, however they ended.
    pub usage: BTreeMap<StageId, StageUsage>,
    /// What its tasks wrote in Hearth's folders.
    pub left: LeftFiles,
}

impl Summary {
    pub(crate) const MAX_FAILURES: usize = 1_000;
}
