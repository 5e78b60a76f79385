//! Workers and executors, as master, workers and clients speak of them.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::model::constraints::Labels;
use crate::model::ids::{ExecutorId, ProfileId, WorkerId};
use crate::model::resources::Resources;
use crate::model::user::User;
use crate::transport::address::Address;
use crate::units::Size;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WorkerInfo {
    pub id: WorkerId,
    pub node: String,
    pub rack: Option<String>,
    /// What it advertises.
    pub address: Address,
    /// All that it offers.
    pub resources: Resources,
    pub memory_enforcement: MemoryEnforcement,
    #[serde(default)]
    pub labels: Labels,
    /// Whether it runs the work of users who are not administrators: it is root, or has `--shared-account`.
    #[serde(default)]
    pub serves_users: bool,
}

impl WorkerInfo {
    pub fn serves(&self, user: &User) -> bool {
        self.serves_users || user.is_admin()
    }
}

/// How a worker holds executors to their memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum MemoryEnforcement {
    CgroupV2,
    CgroupV1,
    /// By watching the memory of the process tree.
    Watch,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::Display, strum::VariantArray)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum WorkerState {
    Alive,
    Draining,
    /// It stopped in good order.
    Left,
    Lost,
}

impl WorkerState {
    pub fn is_gone(self) -> bool {
        matches!(self, Self::Left | Self::Lost)
    }
}

/// An executor that has not ended, as its application knows it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExecutorInfo {
    pub id: ExecutorId,
    pub profile: ProfileId,
    pub worker: WorkerId,
    pub resources: Resources,
    pub status: ExecutorStatus,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ExecutorStatus {
    Launching,
    Running,
    /// It should get no new work. It holds its resources until it has ended.
    Leaving(KillReason),
    /// Its whole process tree is gone, unless the cause is [`ExitCause::WorkerLost`].
    Ended(ExitCause),
}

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
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum ExecutorState {
    Launching,
    Running,
    Exited,
    Failed,
    Killed,
    Lost,
}

/// Why Hearth ends an executor. None of these is the application's fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum KillReason {
    /// `hearth kill` or `hearth scale`.
    ByUser,
    /// Its application gave it back.
    Released,
    Preempted,
    Drained,
    ApplicationEnded,
    /// The master does not know it or, of a driver, has replaced it.
    Orphaned,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ExitStatus {
    Code(i32),
    Signal(i32),
}

impl ExitStatus {
    /// As a shell reports it.
    pub fn code(self) -> i32 {
        match self {
            Self::Code(code) => code,
            Self::Signal(signal) => signal.saturating_add(128),
        }
    }
}

impl fmt::Display for ExitStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Code(code) => write!(f, "exit status {code}"),
            Self::Signal(signal) => write!(f, "killed by signal {signal}"),
        }
    }
}

/// Why an executor, or a detached driver, ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ExitCause {
    /// It exited 0.
    Done,
    Crashed {
        status: ExitStatus,
        stderr_tail: String,
    },
    /// It could not be started. The text says why.
    LaunchFailed(String),
    OutOfMemory {
        peak: u64,
        limit: u64,
    },
    Killed(KillReason),
    /// A built-in executor or a driver that was silent for a lease, as a frozen one is.
    LeaseExpired,
    /// Its worker is gone or silent. Behind a partition it may still run, until its worker is back.
    WorkerLost,
}

impl ExitCause {
    pub fn state(&self) -> ExecutorState {
        match self {
            Self::Done => ExecutorState::Exited,
            Self::Crashed { .. } | Self::LaunchFailed(_) | Self::OutOfMemory { .. } => ExecutorState::Failed,
            Self::Killed(_) => ExecutorState::Killed,
            Self::LeaseExpired | Self::WorkerLost => ExecutorState::Lost,
        }
    }

    pub fn blames_application(&self) -> bool {
        self.state() == ExecutorState::Failed
    }
}

impl fmt::Display for ExitCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Done => f.write_str("exited"),
            Self::Crashed { status, stderr_tail } => match stderr_tail.trim() {
                "" => status.fmt(f),
                tail => write!(f, "{status}: {tail}"),
            },
            Self::LaunchFailed(cause) => f.write_str(cause),
            Self::OutOfMemory { peak, limit } => {
                write!(f, "out of memory: peak {}, limit {}", Size(*peak), Size(*limit))
            }
            Self::Killed(KillReason::ByUser) => f.write_str("killed by hand"),
            Self::Killed(KillReason::Released) => f.write_str("released by its application"),
            Self::Killed(KillReason::Preempted) => f.write_str("preempted"),
            Self::Killed(KillReason::Drained) => f.write_str("its worker was drained"),
            Self::Killed(KillReason::ApplicationEnded) => f.write_str("its application ended"),
            Self::Killed(KillReason::Orphaned) => f.write_str("it no longer had an owner"),
            Self::LeaseExpired => f.write_str("it fell silent"),
            Self::WorkerLost => f.write_str("its worker was lost"),
        }
    }
}
