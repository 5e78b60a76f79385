//! What is fixed until a worker restarts, and shared by its actor, its port and its background work.

use std::time::Duration;

use hearth_common::home::Home;
use hearth_common::model::executor::WorkerInfo;
use hearth_common::transport::{Endpoint, Masters};

use crate::daemon::restart::Fixtures;
use crate::storage::data::DataFolders;
use crate::storage::work_folder::WorkFolder;
use crate::system::environment::Passing;
use crate::system::memory::Enforcer;

pub(crate) struct Shared {
    pub worker: WorkerInfo,
    pub master: Masters,
    pub endpoint: Endpoint,
    pub home: Home,
    pub work: WorkFolder,
    pub data: DataFolders,
    pub memory: Enforcer,
    pub kill_grace: Duration,
    pub log_cap: u64,
    pub passing: Passing,
    pub fixtures: Fixtures,
}
