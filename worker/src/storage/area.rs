//! Where the work of one Unix account lies. That of the worker's own is the work folder itself.
//!
//! ```text
//! apps/APP/executor-N/               logs, `left/ATTEMPT/`, and `work/` for a service. Stays until retention
//! apps/APP/driver-N/
//! workers/ID.hearth/APP/blocks/      until the application is over
//! workers/ID.hearth/APP/files/
//! workers/ID.hearth/APP/executor-N/  scratch. Made before the logs and deleted at the end, so it marks them as live
//! workers/ID.hearth/APP/executor-N.socket
//! workers/ID.hearth/.discarded-*/    soon to be deleted, unless it is a scratch folder that its keeper gets to use again
//! ```
//!
//! Another account's area is that account's to change, so root touches nothing in it but through [`Area::enter`].

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, lchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use hearth_common::model::ids::{AppId, WorkerId, random_hex};
use hearth_common::model::user::{FIRST_USER_UID, Name};
use serde::{Deserialize, Serialize};

use super::tree::{create_passage, entries, entries_starting_with, walk};
use crate::decider::{ProcessId, Role};
use crate::executor::assignment::Folders;
use crate::system::account::{Account, Rights};

const BLOCKS: &str = "blocks";
const DISCARDED_PREFIX: &str = ".discarded-";
const WORKER_SUFFIX: &str = ".hearth";

/// One worker's view of it. Those methods that do more than name a path block the thread.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Area {
    root: PathBuf,
    worker: WorkerId,
    /// `None` is the worker's own.
    account: Option<Name>,
}

impl Area {
    pub(super) fn new(root: PathBuf, worker: WorkerId, account: Option<Name>) -> Self {
        Self { root, worker, account }
    }

    pub(crate) fn account(&self) -> Option<&Name> {
        self.account.as_ref()
    }

    /// A folder on its disk that the worker itself may write to.
    pub(crate) fn disk(&self) -> &Path {
        self.root.parent().filter(|_| self.account.is_some()).unwrap_or(&self.root)
    }

    /// Looks its account up, and makes the area for that if it is new.
    pub(crate) fn provide(&self) -> anyhow::Result<Option<Account>> {
        let Some(name) = &self.account else { return Ok(None) };
        let account = Account::find(name)?;
        let (uid, gid) = (account.rights.uid.as_raw(), account.rights.gid.as_raw());
        let providing = || {
            create_passage(self.disk())?;
            DirBuilder::new().recursive(true).mode(0o700).create(&self.root)?;
            if self.root.symlink_metadata()?.uid() == 0 {
                lchown(&self.root, Some(uid), Some(gid))?;
            }
            self.root.symlink_metadata()
        };
        let folder = providing().with_context(|| format!("cannot create {}", self.root.display()))?;
        ensure!(
            folder.is_dir() && folder.uid() == uid,
            "{} is of an earlier account {name}, with another uid: an administrator can delete it",
            self.root.display()
        );
        Ok(Some(account))
    }

    /// Does `work` with the rights of the area's account.
    pub(crate) fn enter<T>(&self, work: impl FnOnce() -> T) -> io::Result<T> {
        if self.account.is_none() {
            return Ok(work());
        }
        let folder = self.root.symlink_metadata()?;
        // It is root's for a moment as it is made.
        if folder.uid() < FIRST_USER_UID {
            return Err(io::ErrorKind::NotFound.into());
        }
        Rights::of_owner(&folder).act(work)
    }

    pub(crate) fn applications(&self) -> PathBuf {
        self.root.join("apps")
    }

    pub(super) fn workers(&self) -> PathBuf {
        self.root.join("workers")
    }

    /// What that worker holds here.
    pub(crate) fn folder_of(&self, worker: &WorkerId) -> PathBuf {
        self.workers().join(format!("{worker}{WORKER_SUFFIX}"))
    }

    pub(crate) fn logs(&self, id: &ProcessId) -> PathBuf {
        self.applications().join(id.app.as_str()).join(folder_name(id.role))
    }

    pub(crate) fn blocks(&self, app: &AppId) -> PathBuf {
        self.held(app).join(BLOCKS)
    }

    pub(crate) fn files(&self, app: &AppId) -> PathBuf {
        self.held(app).join("files")
    }

    pub(crate) fn socket(&self, id: &ProcessId) -> PathBuf {
        self.scratch(id).with_added_extension("socket")
    }

    pub(super) fn folders(&self, id: &ProcessId, ships_files: bool, temporary: PathBuf) -> Folders {
        let (logs, files) = (self.logs(id), ships_files.then(|| self.files(&id.app)));
        let (work, scratch, blocks) = (Folders::left_by(&logs, None), self.scratch(id), self.blocks(&id.app));
        let spare_scratch =
            self.folder_of(&self.worker).join(format!("{DISCARDED_PREFIX}{}-{}", id.app, folder_name(id.role)));
        Folders { logs, work, scratch, temporary, socket: self.socket(id), spare_scratch, blocks, files }
    }

    /// The folders that `logs` names, of all workers.
    pub(crate) fn all_logs(&self) -> Vec<PathBuf> {
        entries(&self.applications()).flat_map(|app| logs_in(&app.path())).collect()
    }

    /// Moves the application's data, if it has any, out of the way for the caller to delete at leisure. A resumed
    /// application can so start afresh at once.
    pub(crate) fn discard(&self, app: &AppId) -> Option<PathBuf> {
        if fs::remove_dir(self.held(app)).is_ok() {
            return None;
        }
        let aside = self.held(app).with_file_name(format!("{DISCARDED_PREFIX}{}", random_hex(8)));
        fs::rename(self.held(app), &aside).ok().map(|()| aside)
    }

    /// What waits to be deleted.
    pub(super) fn discarded(&self) -> Vec<PathBuf> {
        entries_starting_with(&self.folder_of(&self.worker), DISCARDED_PREFIX).map(|entry| entry.path()).collect()
    }

    /// Does `work` with the rights of the area's account, on another thread.
    pub(crate) fn in_background(self, work: impl FnOnce() + Send + 'static) {
        match tokio::runtime::Handle::try_current() {
            Ok(runtime) => _ = runtime.spawn_blocking(move || self.enter(work)),
            // The worker is at its end.
            Err(_) => _ = self.enter(work),
        }
    }

    pub(super) fn holds_blocks(&self) -> bool {
        let is_id = |name: &str| name.parse::<AppId>().is_ok();
        let mut held = entries(&self.folder_of(&self.worker)).filter(|it| it.file_name().to_str().is_some_and(is_id));
        held.any(|app| walk(&app.path().join(BLOCKS)).any(|metadata| metadata.is_file()))
    }

    fn held(&self, app: &AppId) -> PathBuf {
        self.folder_of(&self.worker).join(app.as_str())
    }

    fn scratch(&self, id: &ProcessId) -> PathBuf {
        self.held(&id.app).join(folder_name(id.role))
    }
}

/// The folders of its processes, within an application's folder under `apps/`.
pub(super) fn logs_in(application: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let is_a_process = |name: &str| {
        let number = name.strip_prefix("executor-").or(name.strip_prefix("driver-"));
        number.is_some_and(|number| number.parse::<u32>().is_ok())
    };
    entries(application).filter(move |it| it.file_name().to_str().is_some_and(is_a_process)).map(|entry| entry.path())
}

pub(super) fn worker_of(folder: &str) -> Option<WorkerId> {
    folder.strip_suffix(WORKER_SUFFIX)?.parse().ok()
}

fn folder_name(role: Role) -> String {
    match role {
        Role::Executor(executor) => format!("executor-{executor}"),
        Role::Driver(epoch) => format!("driver-{epoch}"),
    }
}
