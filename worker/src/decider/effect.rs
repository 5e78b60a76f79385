//! What the decider asks of the world.

use std::fmt;
use std::sync::Arc;

use hearth_common::access::Ownership;
use hearth_common::access::credential::Tenant;
use hearth_common::model::application::Program;
use hearth_common::model::ids::{AppId, Epoch, ExecutorId};
use hearth_common::model::resources::Resources;
use hearth_common::model::warning::{SignalName, Threat, Warning};
use hearth_common::protocol::{ExecutorLaunch, WorkerToMaster};
use serde::{Deserialize, Serialize};

use crate::executor::assignment::ResourceIds;

#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    /// Answer with `handle_connected`, `handle_disconnected` or `handle_mismatch`.
    Dial,
    /// Drop the connection to the master, and deliver nothing more from it.
    HangUp,
    Send(WorkerToMaster),
    /// Answer with `handle_started` if it starts, and in any case with `handle_ended`.
    Launch(Box<Launch>),
    /// TERM.
    Terminate(ProcessId),
    /// KILL, to its whole tree.
    Kill(ProcessId),
    /// Signal a service, whose process group this is.
    WarnService {
        group: u32,
        signal: SignalName,
    },
    /// Tell a built-in executor, which knows the tasks that asked for this warning.
    WarnTasks {
        id: ProcessId,
        ownership: Ownership,
        warning: Warning,
        threat: Threat,
    },
    /// Fetch and unpack the application's shipped files. Answer with `handle_downloaded`.
    Download(Arc<Tenant>),
    /// Delete the application's blocks and shipped files.
    Delete(Ownership),
    /// Answer with `handle_blocks_inspected`.
    InspectBlocks,
    /// The last effect. The error is why the master refused this worker.
    Exit(Result<(), String>),
}

/// An executor or a detached driver.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ProcessId {
    pub app: AppId,
    pub role: Role,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Role {
    Executor(ExecutorId),
    Driver(Epoch),
}

impl ProcessId {
    pub fn executor(app: AppId, executor: ExecutorId) -> Self {
        Self { app, role: Role::Executor(executor) }
    }

    pub fn driver(app: AppId, epoch: Epoch) -> Self {
        Self { app, role: Role::Driver(epoch) }
    }
}

impl fmt::Display for ProcessId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.role {
            Role::Executor(executor) => write!(f, "executor {executor} of {}", self.app),
            Role::Driver(epoch) => write!(f, "driver {epoch} of {}", self.app),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Launch {
    pub id: ProcessId,
    pub tenant: Arc<Tenant>,
    pub epoch: Epoch,
    /// A driver's is `BuiltIn`.
    pub program: Program,
    pub resources: Resources,
    pub sharing_group: Option<u32>,
    /// Those that it has, whole or in part, for as long as it runs.
    pub resource_ids: ResourceIds,
    pub ships_files: bool,
}

impl Launch {
    /// In a service's command, a folder that outlives the executor and goes with the application.
    pub(crate) const APP_DIR: &str = "{app_dir}";
    pub(super) fn of_executor(launch: ExecutorLaunch) -> Self {
        let ExecutorLaunch { app, tenant, executor, epoch, resources, sharing_group, program, ships_files } = launch;
        let id = ProcessId::executor(app, executor);
        Self { id, tenant, epoch, program, resources, sharing_group, resource_ids: ResourceIds::new(), ships_files }
    }

    pub(super) fn of_driver(app: AppId, epoch: Epoch, tenant: Arc<Tenant>) -> Self {
        Self {
            id: ProcessId::driver(app, epoch),
            tenant,
            epoch,
            program: Program::BuiltIn,
            resources: Resources::default(),
            sharing_group: None,
            resource_ids: ResourceIds::new(),
            ships_files: false,
        }
    }

    /// Whether it may leave something that its application needs after its end.
    pub(super) fn leaves_data(&self) -> bool {
        let Program::Service(command) = &self.program else { return self.is_built_in_executor() };
        let mut texts = command.arguments.iter().chain(command.env.0.values());
        texts.any(|text| memchr::memmem::find(text.as_bytes(), Self::APP_DIR.as_bytes()).is_some())
    }

    pub(crate) fn is_built_in_executor(&self) -> bool {
        matches!((self.id.role, &self.program), (Role::Executor(_), Program::BuiltIn))
    }
}
