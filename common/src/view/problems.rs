//! What is wrong with a cluster. `hearth status`, the page and the metrics all draw on this list and its words.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::masters::{MasterView, Quorum};
use crate::model::ids::{AppId, WorkerId};
use crate::time::Timestamp;
use crate::units::Span;

/// Something that an operator should mend. It is listed for as long as it lasts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Problem {
    pub kind: ProblemKind,
    /// The id of the one master or worker that has it, if it is not the whole cluster's.
    pub subject: Option<String>,
    /// The cause, what follows from it, and the fix.
    pub message: String,
}

/// The gravest first.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    ToSchema,
    strum::Display,
    strum::VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ProblemKind {
    NoLeader,
    StoreUnwritable,
    MasterMissing,
    /// Each needs the other.
    TwoMasters,
    BadQueueFile,
    WorkerDiskFull,
}

impl Problem {
    /// For one who has reached some of `masters`, and no leader.
    pub fn no_leader(masters: &[MasterView]) -> Self {
        let electing = "no master that answers is the leader: try again, and see `hearth masters`";
        let no_majority = Self::of_masters(masters).filter(|problem| problem.kind == ProblemKind::NoLeader);
        no_majority.unwrap_or(Self { kind: ProblemKind::NoLeader, subject: None, message: electing.to_owned() })
    }

    pub fn of_masters(masters: &[MasterView]) -> Option<Self> {
        let quorum = Quorum::of(masters);
        Some(Self { kind: quorum.problem_kind(), subject: None, message: quorum.warning()? })
    }

    /// The database takes nothing, and control facts go to the reserve.
    pub fn store_on_reserve(cause: &str) -> Self {
        let message = format!("{cause}: running applications go on, and new ones are refused until that is mended");
        Self { kind: ProblemKind::StoreUnwritable, subject: None, message }
    }

    /// The reserve takes nothing either.
    pub fn store_stalled(cause: &str) -> Self {
        let message = format!("{cause}: nothing is started, ended or acknowledged until that is mended");
        Self { kind: ProblemKind::StoreUnwritable, subject: None, message }
    }

    pub fn bad_queue_file(MasterView { id, address, .. }: &MasterView, mistake: &str) -> Self {
        let message =
            format!("the queues stay as they were until the file of the master at {address} is mended: {mistake}");
        Self { kind: ProblemKind::BadQueueFile, subject: Some(id.to_string()), message }
    }

    pub fn worker_disk_full(worker: &WorkerId, node: &str, cause: &str) -> Self {
        let message = format!("worker {worker} on {node} takes no work: {cause}");
        Self { kind: ProblemKind::WorkerDiskFull, subject: Some(worker.to_string()), message }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

/// An application that wants executors and has none. A busy cluster always has some, so this is no [`Problem`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct WaitView {
    pub application: AppId,
    pub name: String,
    pub queue: String,
    pub since: Timestamp,
    /// So far, by the master's clock.
    pub seconds: f64,
}

impl fmt::Display for WaitView {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { application, name, queue, seconds, .. } = self;
        let waited = Span(Duration::try_from_secs_f64(*seconds).unwrap_or_default());
        write!(f, "{application} ({name}) has waited {waited} for an executor in queue {queue}")
    }
}
