//! Embedded runs. Each has a folder with its store and logs, on which a later command starts a cluster again.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io, thread};

use anyhow::Context;
use hearth_common::files::folder_lock::FolderLock;
use hearth_common::home::discovery::{Announced, Announcement};
use hearth_common::home::{Home, create_private_dir};
use hearth_common::model::ids::{AppId, random_hex};
use hearth_common::time::Timestamp;
use hearth_common::transport::address::{Address, MASTER_PORT};
use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use crate::job::Retention;

/// Starts a master and a worker on a thread of their own, with their files in `folder`, and blocks until both are up.
pub type Embedder = fn(&Home, folder: &Path, cores: Option<u32>) -> anyhow::Result<Embedded>;

/// A running embedded cluster.
pub struct Embedded {
    pub master: Address,
    /// Blocks until its processes are gone and its store is flushed.
    pub stop: Box<dyn FnOnce() + Send>,
}

/// What a run's folder holds, so that finding an application opens no store.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Label {
    pub(super) app: AppId,
    pub(super) name: String,
    pub(super) cores: Option<u32>,
    /// The ids and names of the applications that this one revises, which are in the same store.
    #[serde(default)]
    earlier: BTreeSet<String>,
}

impl Label {
    pub(super) fn knows(&self, app: &str) -> bool {
        self.app.as_str() == app || self.name == app || self.earlier.contains(app)
    }
}

#[derive(Clone, Debug)]
pub(super) struct RunFolder(PathBuf);

impl RunFolder {
    /// Its name sorts by age.
    pub(super) fn create(home: &Home) -> anyhow::Result<Self> {
        let path =
            home.embedded_dir().join(format!("{}-{}", Timestamp::wall().format("%Y%m%d-%H%M%S-%6f"), random_hex(3)));
        create_private_dir(&path).with_context(|| format!("cannot create {}", path.display()))?;
        Ok(Self(path))
    }

    /// Newest first.
    fn all(home: &Home) -> Vec<Self> {
        let entries = fs::read_dir(home.embedded_dir()).into_iter().flatten().flatten();
        let mut folders: Vec<_> = entries.map(|entry| Self(entry.path())).collect();
        folders.sort_by_cached_key(|folder| Reverse(folder.0.clone()));
        folders
    }

    /// The runs that got as far as an application, newest first.
    pub(super) fn labelled(home: &Home) -> impl Iterator<Item = (Self, Label)> {
        Self::all(home).into_iter().filter_map(|folder| folder.label().map(|label| (folder, label)))
    }

    fn label(&self) -> Option<Label> {
        serde_json::from_slice(&fs::read(self.0.join("label.json")).ok()?).ok()
    }

    fn relabel(&self, app: AppId, name: String, cores: Option<u32>) -> io::Result<()> {
        let known = |label: Label| label.earlier.into_iter().chain([label.app.to_string(), label.name]);
        let earlier = self.label().into_iter().flat_map(known).collect();
        fs::write(self.0.join("label.json"), serde_json::to_vec(&Label { app, name, cores, earlier })?)
    }

    /// Its master keeps its things there as a daemon does in `HEARTH_HOME`.
    pub(super) fn as_home(&self) -> io::Result<Home> {
        Home::at(&self.0)
    }

    /// The master of the `submit` or `resume` that is running in it.
    pub(super) fn live_master(&self) -> Option<Address> {
        Address::parse(&Announcement::current(&self.as_home().ok()?)?.master, MASTER_PORT).ok()
    }

    /// Waits for any other command that has it open.
    pub(super) fn open(self, home: &Home, embed: Embedder, cores: Option<u32>) -> anyhow::Result<OpenRun> {
        let lock = FolderLock::acquire(&self.lock_file());
        let lock = lock.with_context(|| format!("cannot open the embedded run in {}", self.0.display()))?;
        let Embedded { master, stop } = embed(home, &self.0, cores).context("cannot start an embedded cluster")?;
        Ok(OpenRun { master, folder: self, cores, announced: None, stop: Some(stop), pruning: None, _lock: lock })
    }

    fn lock_file(&self) -> PathBuf {
        self.0.join("lock")
    }

    /// NFS cannot remove a folder while a file in it is open, so the lock goes first. Without its label, no
    /// command finds the run meanwhile.
    fn delete(&self, lock: FolderLock) -> io::Result<()> {
        _ = fs::remove_file(self.0.join("label.json"));
        drop(lock);
        fs::remove_dir_all(&self.0)
    }

    /// When it last ran, and how large it then was. A run whose client was killed has to be measured now.
    fn age_and_size(&self) -> (Duration, u64) {
        let noted = self.0.join("size");
        let modified = noted.metadata().or_else(|_| self.0.metadata()).and_then(|metadata| metadata.modified());
        let age = modified.ok().and_then(|modified| modified.elapsed().ok()).unwrap_or_default();
        (age, fs::read_to_string(noted).ok().and_then(|size| size.parse().ok()).unwrap_or_else(|| self.measure()))
    }

    fn measure(&self) -> u64 {
        WalkDir::new(&self.0).into_iter().flatten().filter_map(|entry| Some(entry.metadata().ok()?.len())).sum()
    }
}

/// An embedded cluster that this process runs, until it is dropped.
pub(super) struct OpenRun {
    pub(super) master: Address,
    folder: RunFolder,
    cores: Option<u32>,
    announced: Option<Announced>,
    stop: Option<Box<dyn FnOnce() + Send>>,
    pruning: Option<thread::JoinHandle<()>>,
    _lock: FolderLock,
}

impl OpenRun {
    /// Says that an application is about to run here, so that commands which name it come to this master. Call what it
    /// returns with the application's id.
    pub(super) fn announce(&mut self, name: String) -> io::Result<impl FnOnce(&AppId) + use<>> {
        let announcement = Announcement { master: self.master.url(), web: None };
        self.announced = Some(announcement.publish(&self.folder.as_home()?)?);
        let (folder, cores) = (self.folder.clone(), self.cores);
        Ok(move |app: &AppId| {
            if let Err(error) = folder.relabel(app.clone(), name, cores) {
                log::warn!("later commands will not find this run: {error}");
            }
        })
    }

    /// Deletes old runs while this one goes on.
    pub(super) fn prune_others(&mut self, home: Home, retention: Retention) {
        self.pruning = thread::Builder::new().name("pruning".into()).spawn(move || prune(&home, &retention)).ok();
    }
}

impl Drop for OpenRun {
    fn drop(&mut self) {
        let has_run = self.announced.take().is_some();
        self.stop.take().into_iter().for_each(|stop| stop());
        if has_run {
            _ = fs::write(self.folder.0.join("size"), self.folder.measure().to_string());
        }
        _ = self.pruning.take().map(thread::JoinHandle::join);
    }
}

/// Runs that are open do not count. The latest of the others is kept whatever its size, as it may yet be resumed.
fn prune(home: &Home, retention: &Retention) {
    /// A folder this new may belong to a command that has not locked it yet.
    const SETTING_UP: Duration = Duration::from_secs(60);
    let (mut runs, mut bytes) = (0, 0);
    for folder in RunFolder::all(home) {
        let Some(lock) = FolderLock::take_abandoned(&folder.lock_file()) else { continue };
        let (age, size) = folder.age_and_size();
        if age < SETTING_UP && !folder.0.join("size").exists() {
            continue;
        }
        (runs, bytes) = (runs + 1, bytes + size);
        let is_too_much = runs > retention.keep_runs || runs > 1 && bytes > retention.keep_runs_size.0;
        if (is_too_much || age > retention.keep_runs_for.0)
            && let Err(error) = folder.delete(lock)
        {
            log::warn!("cannot delete the old run {}: {error}", folder.0.display());
        }
    }
}
