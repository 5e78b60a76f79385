//! The layout of a work folder, which several workers may share.
//!
//! ```text
//! apps/, workers/               the `area` of the worker's own account
//! apps/APP/ownership.json       whose the application is
//! workers/ID.hearth/lock        locked for as long as that worker lives
//! accounts/NAME/                under a worker that is root, the area of another account
//! TMP/hearth-ID-RANDOM/         an executor's temporary files, under `--tmp-dir`
//! ```
//!
//! The folder may be one that holds the user's own things too, so a name of any other form is never touched.

use std::path::{self, Path, PathBuf};
use std::{fs, io};

use hearth_common::files::folder_lock::FolderLock;
use hearth_common::home::create_private_dir;
use hearth_common::model::ids::{AppId, WorkerId, random_hex};
use hearth_common::model::user::{Name, User};

use super::area::{Area, worker_of};
use super::disk;
use super::ownership::OwnershipFile;
use super::tree::{create_passage, entries, entries_starting_with, is_passage, remove_tree};
use crate::decider::ProcessId;
use crate::executor::assignment::Folders;
use crate::system::account::{Rights, act_as};

const LOCK: &str = "lock";
const NEW_LOCK: &str = "lock.new";
const ACCOUNTS: &str = "accounts";
/// For the accounts' areas, where they could not get into the work folder: root's home is closed to them.
const ACCOUNTS_ELSEWHERE: &str = "/var/lib/hearth-accounts";

/// One worker's view of the work folder. Its methods block the thread.
#[derive(Debug)]
pub(crate) struct WorkFolder {
    own: Area,
    worker: WorkerId,
    /// Where the other accounts' areas are, if the worker is root.
    accounts: Option<PathBuf>,
    /// `--tmp-dir`
    temporary: PathBuf,
    lock: FolderLock,
}

/// Those that have a folder under `workers/`.
#[derive(Debug, Default)]
pub(crate) struct Workers {
    pub alive: Vec<WorkerId>,
    pub dead: Vec<WorkerId>,
}

impl WorkFolder {
    /// Where a worker that is root keeps the accounts' areas. It opens up no folder that is there already.
    pub(crate) fn place_for_accounts(root: &Path) -> io::Result<PathBuf> {
        let root = path::absolute(root)?;
        create_passage(&root)?;
        let tag = blake3::hash(root.as_os_str().as_encoded_bytes()).to_hex();
        Ok(if is_passage(&root) { root.join(ACCOUNTS) } else { Path::new(ACCOUNTS_ELSEWHERE).join(&tag[..8]) })
    }

    pub(crate) fn claim(
        root: &Path,
        accounts: Option<PathBuf>,
        temporary: &Path,
        worker: &WorkerId,
    ) -> io::Result<Self> {
        let own = Area::new(root.to_owned(), worker.clone(), None).folder_of(worker);
        create_private_dir(&own)?;
        // It gets its name only once it is held, so that no other worker finds it free and takes this one for dead.
        let lock = FolderLock::acquire(&own.join(NEW_LOCK))?;
        fs::rename(own.join(NEW_LOCK), own.join(LOCK))?;
        Self::with_lock(root, accounts, temporary, worker, lock)
    }

    /// For a worker that has claimed it already.
    pub(crate) fn with_lock(
        root: &Path,
        accounts: Option<PathBuf>,
        temporary: &Path,
        worker: &WorkerId,
        lock: FolderLock,
    ) -> io::Result<Self> {
        let own = Area::new(path::absolute(root)?, worker.clone(), None);
        Ok(Self { own, worker: worker.clone(), accounts, temporary: path::absolute(temporary)?, lock })
    }

    pub(crate) fn lock(&self) -> &FolderLock {
        &self.lock
    }

    pub(crate) fn own_area(&self) -> &Area {
        &self.own
    }

    /// Where that user's work lies. It need not exist yet.
    pub(crate) fn area_of(&self, user: &User) -> Area {
        user.account().and_then(|account| self.area_of_account(account.clone())).unwrap_or_else(|| self.own.clone())
    }

    /// All that exist, the worker's own last.
    pub(crate) fn areas(&self) -> Vec<Area> {
        let names = self.accounts.iter().flat_map(|accounts| entries(accounts));
        let others = names.filter_map(|entry| self.area_of_account(entry.file_name().to_str()?.parse().ok()?));
        others.chain([self.own.clone()]).collect()
    }

    fn area_of_account(&self, account: Name) -> Option<Area> {
        Some(Area::new(self.accounts.as_ref()?.join(account.as_str()), self.worker.clone(), Some(account)))
    }

    pub(crate) fn ownership(&self, app: &AppId) -> OwnershipFile {
        OwnershipFile::within(&self.own.applications().join(app.as_str()))
    }

    pub(crate) fn folders(&self, area: &Area, id: &ProcessId, ships_files: bool) -> Folders {
        area.folders(id, ships_files, self.temporary.join(temporary_prefix(&self.worker) + &random_hex(4)))
    }

    /// What is wrong, if the disk of any area has no room.
    pub(crate) fn lack_of_room(&self) -> Option<String> {
        disk::lack_of_room(self.own.disk()).or_else(|| disk::lack_of_room(self.accounts.as_ref()?))
    }

    /// Finishes the deletions that a restart in place cut short, on other threads. Call it before any launch.
    pub(crate) fn remove_discarded(&self) {
        for area in self.areas() {
            for folder in area.enter(|| area.discarded()).unwrap_or_default() {
                area.clone().in_background(move || remove_tree(&folder));
            }
        }
    }

    pub(crate) fn holds_blocks(&self) -> bool {
        self.areas().iter().any(|area| area.enter(|| area.holds_blocks()).unwrap_or(false))
    }

    /// Deletes all that this worker holds. Logs stay.
    pub(crate) fn vacate(&self) {
        self.remove_folders_of(&self.worker);
    }

    /// The lock goes last, so that another worker finishes the job if this one is killed meanwhile.
    pub(crate) fn remove_folders_of(&self, worker: &WorkerId) {
        for area in self.areas() {
            let folder = area.folder_of(worker);
            _ = area.enter(|| {
                if folder.symlink_metadata().is_ok_and(|metadata| metadata.is_dir()) {
                    entries(&folder).filter(|it| it.file_name() != LOCK).for_each(|entry| remove_tree(&entry.path()));
                }
                remove_tree(&folder);
            });
        }
    }

    /// Deletes the temporary files of a dead worker's executors, each as whoever owns them.
    pub(crate) fn remove_temporary_files(&self, worker: &WorkerId) {
        for entry in entries_starting_with(&self.temporary, &temporary_prefix(worker)) {
            let Ok(metadata) = entry.metadata() else { continue };
            let rights = self.accounts.is_some().then(|| Rights::of_owner(&metadata));
            _ = act_as(rights.as_ref(), || remove_tree(&entry.path()));
        }
    }

    pub(crate) fn workers(&self) -> Workers {
        let mut workers = Workers::default();
        for entry in entries(&self.own.workers()) {
            let Some(id) = entry.file_name().to_str().and_then(worker_of) else { continue };
            let is_alive = id == self.worker || FolderLock::take_abandoned(&entry.path().join(LOCK)).is_none();
            let list = if is_alive { &mut workers.alive } else { &mut workers.dead };
            list.push(id);
        }
        workers
    }
}

/// With the random end of the worker's id alone, since a `TMPDIR` must be short.
fn temporary_prefix(worker: &WorkerId) -> String {
    format!("hearth-{}-", worker.as_str().rsplit('-').next().unwrap_or_default())
}
