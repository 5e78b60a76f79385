//! Keeping the work folder bounded, and clearing up after workers that were killed. All of it blocks the thread.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use hearth_common::model::ids::WorkerId;

use crate::storage::area::{Area, logs_in};
use crate::storage::tree::{entries, remove_tree, walk};
use crate::storage::work_folder::WorkFolder;
use crate::system::memory::Enforcer;
use crate::system::process::orphans;

/// Some file systems charge nothing for a folder, which would leave their number unbounded.
const MIN_FOLDER_BYTES: u64 = 4096;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Retention {
    pub age: Duration,
    pub size: u64,
}

/// The logs and work folder of a process that has ended.
#[derive(Debug)]
struct EndedFolder {
    area: Arc<Area>,
    path: PathBuf,
    /// Whether a live worker still holds anything of its application.
    is_application_live: bool,
    ended: SystemTime,
    bytes: u64,
}

impl Retention {
    pub(crate) fn apply(self, work: &WorkFolder, memory: &Enforcer) {
        for worker in clean_up_after_dead_workers(work, memory) {
            work.remove_folders_of(&worker);
        }
        let ended_folders = work.areas().into_iter().flat_map(|area| find_ended_folders(work, area)).collect();
        for EndedFolder { area, path, .. } in self.expired(ended_folders, SystemTime::now()) {
            _ = area.enter(|| {
                // The application may have been resumed since, but never with the same executor.
                remove_tree(&path);
                path.parent().map(fs::remove_dir);
            });
        }
        forget_owners(work);
    }

    /// Age applies once an application is over. Size takes from the account that holds the most, so that one user's flood
    /// costs no other their results: its oldest first, and a running application's last of all.
    fn expired(self, mut ended_folders: Vec<EndedFolder>, now: SystemTime) -> Vec<EndedFolder> {
        ended_folders.sort_by_key(|each| (each.is_application_live, each.ended));
        let is_old = |each: &EndedFolder| {
            !each.is_application_live && now.duration_since(each.ended).is_ok_and(|age| age >= self.age)
        };
        let (mut expired, kept): (Vec<_>, Vec<_>) = ended_folders.into_iter().partition(is_old);
        let mut total: u64 = kept.iter().map(|each| each.bytes).sum();
        let mut by_account = BTreeMap::<_, (u64, VecDeque<_>)>::new();
        for folder in kept {
            let (bytes, folders) = by_account.entry(folder.area.account().cloned()).or_default();
            *bytes += folder.bytes;
            folders.push_back(folder);
        }
        while total > self.size
            && let Some((bytes, folders)) = by_account.values_mut().max_by_key(|(bytes, _)| *bytes)
            && let Some(oldest) = folders.pop_front()
        {
            (*bytes, total) = (*bytes - oldest.bytes, total - oldest.bytes);
            expired.push(oldest);
        }
        expired
    }
}

/// Ends the processes and removes the cgroups of the workers that died in this folder, and returns them.
/// Keepers do that themselves, so something is left only where they were killed along with their worker.
pub(crate) fn clean_up_after_dead_workers(work: &WorkFolder, memory: &Enforcer) -> Vec<WorkerId> {
    let dead = work.workers().dead;
    for worker in &dead {
        orphans::kill_marked(worker);
        work.remove_temporary_files(worker);
        memory.remove_limits(|name| name.starts_with(&Enforcer::prefix_of(worker)));
    }
    dead
}

fn find_ended_folders(work: &WorkFolder, area: Area) -> Vec<EndedFolder> {
    let area = Arc::new(area);
    let folders = area.enter(|| area.all_logs()).unwrap_or_default();
    // A process's scratch folder precedes its logs, so looking in this order never misses a live one.
    let workers = work.workers().alive;
    let ended_folders = folders.into_iter().filter_map(|path| {
        let relative =
            path.strip_prefix(area.applications()).ok().filter(|relative| !is_held(&area, &workers, relative))?;
        Some(EndedFolder {
            area: area.clone(),
            is_application_live: is_held(&area, &workers, relative.parent()?),
            ended: path.symlink_metadata().ok()?.modified().ok()?,
            bytes: walk(&path).map(|metadata| metadata.blocks() * 512).sum::<u64>().max(MIN_FOLDER_BYTES),
            path,
        })
    });
    area.enter(|| ended_folders.collect()).unwrap_or_default()
}

/// `relative` is an application's folder, or that of one of its processes.
fn is_held(area: &Area, workers: &[WorkerId], relative: &Path) -> bool {
    workers.iter().any(|worker| area.folder_of(worker).join(relative).try_exists().unwrap_or(true))
}

/// Of the applications of which nothing is left. A keeper makes its folders before it writes the owner.
fn forget_owners(work: &WorkFolder) {
    let applications = Vec::from_iter(entries(&work.own_area().applications()));
    let workers = work.workers().alive;
    for app in applications.iter().filter_map(|entry| entry.file_name().to_str()?.parse().ok()) {
        let file = work.ownership(&app);
        let Some(ownership) = file.read() else { continue };
        let (area, folder) = (work.area_of(&ownership.owner), Path::new(app.as_str()));
        let has_logs = || logs_in(&area.applications().join(folder)).next().is_some();
        if !area.enter(|| has_logs() || is_held(&area, &workers, folder)).unwrap_or(false) {
            file.remove();
        }
    }
}
