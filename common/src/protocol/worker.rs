//! Between a worker and the master. After a dropped connection the worker registers again with all that it runs,
//! and the master repeats whatever that shows to be missing.

use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use serde::{Deserialize, Serialize};

use super::Timers;
use crate::access::Policy;
use crate::access::credential::{Keys, Tenant};
use crate::model::application::Program;
use crate::model::executor::{ExitCause, KillReason, WorkerInfo};
use crate::model::ids::{AppId, Epoch, ExecutorId};
use crate::model::resources::Resources;
use crate::model::warning::{Threat, Warning};
use crate::transport::Masters;
use crate::transport::address::Address;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum WorkerToMaster {
    RegisterWorker {
        worker: Box<WorkerInfo>,
        /// All that have not ended, and the ended ones that the master has not acknowledged.
        executors: Vec<(AppId, ExecutorId, ProcessState)>,
        drivers: Vec<(AppId, Epoch, ProcessState)>,
        /// The applications whose blocks or shipped files it holds.
        applications: Vec<AppId>,
    },
    Heartbeat,
    ExecutorStateChanged {
        app: AppId,
        executor: ExecutorId,
        state: ProcessState,
    },
    /// The CPU time of a running executor's tree so far.
    ExecutorCpu {
        app: AppId,
        executor: ExecutorId,
        cpu: Duration,
    },
    DriverStateChanged {
        app: AppId,
        epoch: Epoch,
        state: ProcessState,
    },
    /// Its limit of open files, which bounds its drivers and executors. It follows each registration.
    OpenFiles {
        limit: u32,
    },
    /// It was told to stop, and asks to be drained. It exits when it has nothing left, or at the deadline.
    /// Repeated after each registration. The drain is this worker's alone, and ends with it. Zero is its
    /// farewell: it now ends what is left, and goes.
    Leaving {
        within: Duration,
    },
    /// Its work folder has no room, so it must get no new executor or driver. `problem` names the path, and is
    /// `None` once there is room again. Repeated after each registration, unless there is room.
    DiskFull {
        problem: Option<String>,
    },
    /// Whether it is drained, runs nothing and holds no block. False after each registration, until it says otherwise.
    Vacant(bool),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ProcessState {
    Launching,
    Running {
        pid: u32,
    },
    /// The whole process tree is gone.
    Ended(ProcessEnd),
}

impl ProcessState {
    pub const fn ended(cause: ExitCause) -> Self {
        Self::Ended(ProcessEnd::new(cause))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProcessEnd {
    pub cause: ExitCause,
    /// Of the whole tree.
    pub cpu: Duration,
    /// How long ago it ended. The master may have been away.
    pub ago: Duration,
}

impl ProcessEnd {
    /// Just now, with nothing measured.
    pub const fn new(cause: ExitCause) -> Self {
        Self { cause, cpu: Duration::ZERO, ago: Duration::ZERO }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum MasterToWorker {
    /// Precedes `RegisteredWorker`, and comes again with each change.
    Policy(Arc<Policy>),
    RegisteredWorker {
        timers: Timers,
    },
    /// Final: the worker exits with this reason.
    RegisterWorkerFailed {
        reason: String,
    },
    /// Answers each heartbeat, so that the worker notices a dead link.
    Heartbeat,
    /// Ignored if the worker knows that executor already.
    LaunchExecutor(Box<ExecutorLaunch>),
    /// TERM, then KILL. The worker reports an executor that it does not know as ended.
    KillExecutor {
        app: AppId,
        executor: ExecutorId,
        reason: KillReason,
    },
    /// The signal is due for a service, or for the executor's running tasks that asked for this very warning.
    WarnExecutor {
        app: AppId,
        executor: ExecutorId,
        warning: Warning,
        threat: Threat,
    },
    /// The executor's end is stored, so the worker can forget it.
    ExecutorEndStored {
        app: AppId,
        executor: ExecutorId,
    },
    /// A driver takes no resources.
    LaunchDriver {
        app: AppId,
        epoch: Epoch,
        tenant: Arc<Tenant>,
    },
    KillDriver {
        app: AppId,
        epoch: Epoch,
        reason: KillReason,
    },
    DriverEndStored {
        app: AppId,
        epoch: Epoch,
    },
    /// The application is over: its blocks and shipped files can go once its processes have. Logs stay.
    ReleaseApplication {
        app: AppId,
    },
    /// Whether it is drained, and must say when it is vacant. False after each registration, until it hears otherwise.
    Drained(bool),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ExecutorLaunch {
    pub app: AppId,
    pub tenant: Arc<Tenant>,
    pub executor: ExecutorId,
    /// A built-in executor obeys no driver of an earlier one.
    pub epoch: Epoch,
    pub resources: Resources,
    /// If it has part of an id: executors on this worker with the same number share one id of that resource.
    pub sharing_group: Option<u32>,
    pub program: Program,
    /// The worker first downloads the application's files, once.
    pub ships_files: bool,
}

/// What a worker gives the detached driver that it starts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DriverAssignment {
    pub master: Masters,
    /// The driver's own.
    pub worker: Address,
    pub app: AppId,
    pub epoch: Epoch,
    /// The application's.
    pub keys: Keys,
}

/// Connects a detached driver to an executor of its job, if the address is that of the driver's own worker. The stream
/// does not block.
pub type DialLocal = Box<dyn Fn(&Address, ExecutorId) -> LocalBoxFuture<'static, Option<UnixStream>>>;
