//! Starting and stopping a master.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use hearth_common::address::Address;
use hearth_common::home::Home;
use hearth_common::ids::AppId;
use hearth_common::protocol::Refusal;
use hearth_common::secret::Secret;

use crate::options::MasterOptions;

pub type JobSubmitter = Arc<dyn Fn(&Address, JobSubmission) -> Result<AppId, Refusal> + Send + Sync>;

pub struct JobSubmission {
    pub job: String,
    pub folder: Option<PathBuf>,
}

pub struct RunningMaster {
    address: Address,
}

pub async fn start(_: MasterOptions, _: &Home, _: JobSubmitter) -> anyhow::Result<RunningMaster> {
    anyhow::bail!("this build has no master")
}

pub async fn start_embedded(_: &Path, _: &Secret) -> anyhow::Result<RunningMaster> {
    anyhow::bail!("this build has no master")
}

impl RunningMaster {
    pub fn address(&self) -> Address {
        self.address.clone()
    }

    pub fn web(&self) -> Option<String> {
        None
    }

    pub async fn stop(self) {}
}
