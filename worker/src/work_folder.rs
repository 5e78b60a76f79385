//! The layout of a work folder, which several workers may share.
//!
//! ```text
//! apps/APP/executor-N/               logs, and `work/` to run in. Stays until retention takes it
//! apps/APP/driver-N/
//! workers/ID.hearth/lock             locked for as long as that worker lives
//! workers/ID.hearth/APP/blocks/      until the application is over
//! workers/ID.hearth/APP/files/
//! workers/ID.hearth/APP/executor-N/  scratch. Made before the logs and deleted at the end, so it marks them as live
//! ```
//!
//! The folder may be one that holds the user's own things too, so a name of any other form is never touched.

use std::fs::{self, DirEntry, File, Metadata, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{self, Path, PathBuf};

use hearth_common::home::create_private_dir;
use hearth_common::ids::{AppId, WorkerId, random_hex};

use crate::assignment::Folders;
use crate::decider::{ProcessId, Role};

const LOCK: &str = "lock";
const BLOCKS: &str = "blocks";
const WORKER_SUFFIX: &str = ".hearth";

/// One worker's view of the work folder. Its methods block the thread.
#[derive(Debug)]
pub(crate) struct WorkFolder {
    root: PathBuf,
    own: PathBuf,
    _lock: File,
}

/// The folders under `workers/`.
#[derive(Debug, Default)]
pub(crate) struct Workers {
    pub alive: Vec<(WorkerId, PathBuf)>,
    pub dead: Vec<(WorkerId, PathBuf)>,
}

impl WorkFolder {
    pub(crate) fn claim(root: &Path, worker: &WorkerId) -> io::Result<Self> {
        let root = path::absolute(root)?;
        let own = root.join("workers").join(format!("{worker}{WORKER_SUFFIX}"));
        create_private_dir(&root.join("workers"))?;
        let _turn = take_turn(&root)?;
        create_private_dir(&own)?;
        let lock = File::create(own.join(LOCK))?;
        lock.lock()?;
        Ok(Self { root, own, _lock: lock })
    }

    pub(crate) fn applications(&self) -> PathBuf {
        self.root.join("apps")
    }

    /// The folders that `logs` names, of all workers.
    pub(crate) fn all_logs(&self) -> Vec<PathBuf> {
        let is_a_process = |name: &str| {
            let number = name.strip_prefix("executor-").or(name.strip_prefix("driver-"));
            number.is_some_and(|number| number.parse::<u32>().is_ok())
        };
        let folders = entries(&self.applications()).flat_map(|app| entries(&app.path()));
        folders.filter(|entry| entry.file_name().to_str().is_some_and(is_a_process)).map(|entry| entry.path()).collect()
    }

    pub(crate) fn logs(&self, id: &ProcessId) -> PathBuf {
        self.applications().join(id.app.as_str()).join(folder_name(id.role))
    }

    pub(crate) fn blocks(&self, app: &AppId) -> PathBuf {
        self.own.join(app.as_str()).join(BLOCKS)
    }

    pub(crate) fn files(&self, app: &AppId) -> PathBuf {
        self.own.join(app.as_str()).join("files")
    }

    pub(crate) fn scratch(&self, id: &ProcessId) -> PathBuf {
        self.own.join(id.app.as_str()).join(folder_name(id.role))
    }

    pub(crate) fn socket(&self, id: &ProcessId) -> PathBuf {
        self.scratch(id).join("socket")
    }

    pub(crate) fn folders(&self, id: &ProcessId, ships_files: bool) -> Folders {
        let logs = self.logs(id);
        let files = ships_files.then(|| self.files(&id.app));
        Folders { work: logs.join("work"), logs, scratch: self.scratch(id), blocks: self.blocks(&id.app), files }
    }

    /// Moves the application's data out of the way, for the caller to delete at leisure. A resumed application can
    /// so start afresh at once.
    pub(crate) fn discard(&self, app: &AppId) -> Option<PathBuf> {
        let aside = self.own.join(format!(".discarded-{}", random_hex(8)));
        fs::rename(self.own.join(app.as_str()), &aside).ok().map(|()| aside)
    }

    pub(crate) fn holds_blocks(&self) -> bool {
        let mut applications = entries(&self.own).filter(|entry| entry.file_name().to_str().is_some_and(is_id));
        applications.any(|app| walk(&app.path().join(BLOCKS)).any(|(_, metadata)| metadata.is_file()))
    }

    /// Deletes all that this worker holds. Logs stay.
    pub(crate) fn vacate(&self) {
        remove_worker_folder(&self.own);
    }

    pub(crate) fn workers(&self) -> io::Result<Workers> {
        let _turn = take_turn(&self.root)?;
        let mut workers = Workers::default();
        for entry in entries(&self.root.join("workers")) {
            let Some(id) = entry.file_name().to_str().and_then(worker_of) else { continue };
            let is_alive = entry.path() == self.own || !is_abandoned(&entry.path());
            let list = if is_alive { &mut workers.alive } else { &mut workers.dead };
            list.push((id, entry.path()));
        }
        Ok(workers)
    }
}

fn worker_of(folder: &str) -> Option<WorkerId> {
    folder.strip_suffix(WORKER_SUFFIX)?.parse().ok()
}

fn is_id(name: &str) -> bool {
    name.parse::<AppId>().is_ok()
}

fn folder_name(role: Role) -> String {
    match role {
        Role::Executor(executor) => format!("executor-{executor}"),
        Role::Driver(epoch) => format!("driver-{epoch}"),
    }
}

/// Held while a worker makes its folder and while one looks for the dead, so that none is seen before it has its lock.
fn take_turn(root: &Path) -> io::Result<File> {
    let turn = File::options().append(true).create(true).open(root.join("workers").join(LOCK))?;
    turn.lock()?;
    Ok(turn)
}

/// Only a lock that can be taken proves it. A live worker's may have been deleted by a cleaner of old files.
fn is_abandoned(worker: &Path) -> bool {
    File::open(worker.join(LOCK)).is_ok_and(|lock| lock.try_lock_shared().is_ok())
}

/// The lock goes last, so that another worker finishes the job if this one is killed meanwhile.
pub(crate) fn remove_worker_folder(worker: &Path) {
    entries(worker).filter(|entry| entry.file_name() != LOCK).for_each(|entry| remove_tree(&entry.path()));
    remove_tree(worker);
}

/// None, for a folder that cannot be read.
pub(crate) fn entries(folder: &Path) -> impl Iterator<Item = DirEntry> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten()
}

/// `root` and all beneath it, following no link. A folder is read only after it has been yielded.
pub(crate) fn walk(root: &Path) -> impl Iterator<Item = (PathBuf, Metadata)> + use<> {
    let (mut found, mut unread) = (vec![root.to_owned()], None::<PathBuf>);
    std::iter::from_fn(move || {
        found.extend(unread.take().iter().flat_map(|folder| entries(folder)).map(|entry| entry.path()));
        loop {
            let path = found.pop()?;
            if let Ok(metadata) = path.symlink_metadata() {
                unread = metadata.is_dir().then(|| path.clone());
                return Some((path, metadata));
            }
        }
    })
}

/// Deletes a folder, even where a task has left read-only folders in it.
pub(crate) fn remove_tree(root: &Path) {
    if fs::remove_dir_all(root).is_err_and(|error| error.kind() != io::ErrorKind::NotFound) {
        for (folder, _) in walk(root).filter(|(_, metadata)| metadata.is_dir()) {
            _ = fs::set_permissions(folder, Permissions::from_mode(0o700));
        }
        if let Err(error) = fs::remove_dir_all(root)
            && error.kind() != io::ErrorKind::NotFound
        {
            log::warn!("cannot delete {}: {error}", root.display());
        }
    }
}
