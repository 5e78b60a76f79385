//! What is fixed for the life of a worker, and shared by its actor, its port and its background work.

use std::time::Duration;

use hearth_common::address::Address;
use hearth_common::executor::WorkerInfo;
use hearth_common::home::Home;
use hearth_common::transport::Endpoint;

use crate::data::DataFolders;
use crate::memory::Enforcer;
use crate::work_folder::WorkFolder;

pub(crate) struct Site {
    pub worker: WorkerInfo,
    pub master: Address,
    pub endpoint: Endpoint,
    pub home: Home,
    pub work: WorkFolder,
    pub data: DataFolders,
    pub memory: Enforcer,
    pub kill_grace: Duration,
    pub log_cap: u64,
}
