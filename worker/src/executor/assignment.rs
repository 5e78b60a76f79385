//! What a built-in executor is given when it starts, and what it tells its worker in return.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use hearth_common::access::credential::Keys;
use hearth_common::model::ids::{AppId, AttemptId, Epoch, ExecutorId, WorkerId};
use hearth_common::model::resources::Resources;
use hearth_common::transport::Masters;
use serde::{Deserialize, Serialize};

use crate::storage::data::DataFolders;
use crate::storage::tree::remove_tree;
use crate::system::environment::Passing;
use crate::system::memory::Enforcer;

/// The ids of those named resources that have any, such as `gpu` to `["0", "1"]`.
pub type ResourceIds = BTreeMap<String, Vec<String>>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Assignment {
    pub app: AppId,
    pub executor: ExecutorId,
    pub epoch: Epoch,
    pub worker: WorkerId,
    pub node: String,
    /// It relays to the workers that this one cannot reach.
    pub master: Masters,
    pub lease: Duration,
    pub kill_grace: Duration,
    /// The most that is kept of one stream of one task.
    pub log_cap: u64,
    pub resources: Resources,
    pub resource_ids: ResourceIds,
    pub folders: Folders,
    pub data: DataFolders,
    pub memory: Enforcer,
    /// The application's.
    pub keys: Keys,
    pub passing: Passing,
    /// The soft limit that the worker was given, which its tasks get.
    pub open_files: Option<u64>,
}

/// A keeper makes those that its child needs from the start.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Folders {
    /// Stays until retention takes it.
    pub logs: PathBuf,
    /// Where a service runs for want of another folder. Stays as long as the logs.
    pub work: PathBuf,
    /// Deleted when the executor ends.
    pub scratch: PathBuf,
    /// The same, but with a short path: programs put sockets in their `TMPDIR`, and those have 107 bytes at most.
    pub temporary: PathBuf,
    /// Where a built-in executor listens. It is not within `scratch`, which may pass to another application.
    pub socket: PathBuf,
    /// Where `scratch` can wait for the keeper's next order. `temporary` waits where it is.
    pub spare_scratch: PathBuf,
    /// Shared by the application's executors on this worker, and deleted when the application is over.
    pub blocks: PathBuf,
    /// The shipped files, which are shared and deleted likewise.
    pub files: Option<PathBuf>,
}

impl Folders {
    /// Where the files are kept that an attempt left or, with none named, a service's executor.
    pub(crate) fn left_by(logs: &Path, attempt: Option<AttemptId>) -> PathBuf {
        attempt.map_or_else(|| logs.join("work"), |attempt| logs.join("left").join(attempt.to_string()))
    }

    /// The `HEARTH_HOME` of its tasks.
    pub(crate) fn home(&self) -> PathBuf {
        self.scratch.join("home")
    }

    /// Deletes those that go with the executor. Blocks the thread.
    pub(crate) fn remove_short_lived(&self) {
        _ = fs::remove_file(&self.socket);
        remove_tree(&self.scratch);
        self.remove_spares();
    }

    /// Deletes those that a keeper has kept for a next order. Blocks the thread.
    pub(crate) fn remove_spares(&self) {
        remove_tree(&self.temporary);
        remove_tree(&self.spare_scratch);
    }
}

/// What a task's `TMPDIR` is called, within [`Folders::temporary`].
pub(crate) fn task_number(folder: &Path) -> Option<u32> {
    folder.file_name()?.to_str()?.parse().ok()
}

/// Why a built-in executor ended of its own accord.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// It got TERM.
    Stopped,
    /// It had nothing to do, and its driver was silent.
    Idle,
}

/// Tells the worker that the executor is not frozen, and will say so again within that time. It never blocks.
pub(crate) type RenewLease<'a> = &'a dyn Fn(Duration);

/// The variables that tell a task or a service which named resources are its own: the ids, or else the amount.
pub(crate) fn resource_variables(resources: &Resources, ids: &ResourceIds) -> Vec<(String, String)> {
    let named = resources.named.iter().map(|(name, amount)| {
        let value = ids.get(name).map_or_else(|| amount.to_string(), |ids| ids.join(","));
        (format!("HEARTH_RESOURCE_{}", name.to_ascii_uppercase().replace('-', "_")), value)
    });
    named.chain(ids.get("gpu").map(|ids| ("CUDA_VISIBLE_DEVICES".to_owned(), ids.join(",")))).collect()
}
