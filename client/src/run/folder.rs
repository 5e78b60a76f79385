//! Output folders on disk. All that is published comes out of the driver's staging folder by a rename, so a driver
//! whose staging folder was taken away by its successor can publish nothing. Executors write in another hidden folder,
//! which stays from one driver to the next.
//!
//! A job that overwrites an output commits its parts to a hidden folder beside the old ones, which outlives its
//! driver. They take the old ones' place only when all are there.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::hash::Hasher;
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};

use hearth_common::files::output_folder::{AUTHOR_ATTRIBUTE, AUTHOR_FILE, SUCCESS, author, is_part, part_name};
use hearth_common::model::ids::{AppId, AttemptId, Epoch, ExecutorId};
use hearth_common::model::task::staged_name;
use hearth_common::text::OsText;
use rustix::fs::{XattrFlags, setxattr};
use twox_hash::XxHash3_64;

use crate::driver::{DeliveryError, FolderStep, OutputFolder};

/// Before the application's id, in the name of the folder of parts that wait to replace the old ones.
const REPLACEMENT_PREFIX: &str = ".replacement-";
/// In a staging folder: locked for as long as its driver lives.
const LOCK: &str = "lock";
/// A killed attempt can still create its file while the staging folder is being removed.
const REMOVAL_TRIES: u32 = 5;

/// The output folders that one driver has open.
#[derive(Default)]
pub(super) struct Folders {
    locks: BTreeMap<OsText, File>,
}

impl Folders {
    pub(super) fn take_step(&mut self, folder: &OutputFolder, step: FolderStep) -> Result<(), String> {
        // NFS cannot remove a folder while a file in it is open.
        if step != FolderStep::Unseal {
            self.locks.remove(&folder.staging);
        }
        let result = Output::of(folder).and_then(|output| match step {
            FolderStep::Open { overwrite, committed } => {
                self.locks.insert(folder.staging.clone(), output.open(overwrite, committed)?);
                Ok(())
            }
            FolderStep::Inherit { predecessors, parts } => output.inherit(&predecessors, &parts),
            FolderStep::Unseal => output.unseal(),
            FolderStep::Seal { parts } => output.seal(parts).inspect_err(|_| _ = output.remove_staging()),
            FolderStep::Publish => output.replace_parts().and_then(|()| output.remove_staging()),
            FolderStep::Close => output.close(),
        });
        result.map_err(|error| explain(folder, &error))
    }
}

/// Whether this entry of an output folder is Hearth's own, and no output.
pub(crate) fn is_bookkeeping(entry: &Path) -> bool {
    OutputFolder::owner(entry).is_some() || is_applications_own(entry) || entry.ends_with(AUTHOR_FILE)
}

/// Whether one of these applications wrote the output in `folder`, or was replacing it.
pub(crate) fn is_output_of(folder: &Path, apps: &[AppId]) -> bool {
    apps.iter().any(|app| is_author(folder, app) || replacement(folder, app).is_dir())
}

/// Where a part is that `app` committed, if it is still there.
pub(crate) fn find_part(folder: &Path, app: &AppId, index: u32) -> Option<PathBuf> {
    let waiting = Some(replacement(folder, app).join(part_name(index))).filter(|part| part.exists());
    waiting.or_else(|| Some(folder.join(part_name(index))).filter(|part| part.exists() && is_author(folder, app)))
}

fn is_author(folder: &Path, app: &AppId) -> bool {
    author(folder).is_some_and(|author| author == app.as_str().as_bytes())
}

fn replacement(folder: &Path, app: &AppId) -> PathBuf {
    folder.join(format!("{REPLACEMENT_PREFIX}{app}"))
}

/// The application whose staging folder this is, if its driver is known to live.
pub(crate) fn live_writer(entry: &Path) -> Option<AppId> {
    let (app, _) = OutputFolder::owner(entry)?;
    matches!(File::open(entry.join(LOCK)).ok()?.try_lock_shared(), Err(TryLockError::WouldBlock)).then_some(app)
}

/// Whether it is one of the folders that an application keeps from driver to driver.
fn is_applications_own(entry: &Path) -> bool {
    let name = entry.file_name().unwrap_or_default().as_encoded_bytes();
    [REPLACEMENT_PREFIX, OutputFolder::ATTEMPTS_PREFIX].iter().any(|prefix| name.starts_with(prefix.as_bytes()))
}

pub(super) fn explain(folder: &OutputFolder, error: &io::Error) -> String {
    let path = &folder.path;
    if error.kind() == io::ErrorKind::NotFound && !folder.staging.as_path().exists() {
        return format!("cannot write the output folder {path}: it was removed, or another job has taken it over");
    }
    format!("cannot write the output folder {path}: {error}")
}

/// Where the driver itself writes an attempt's output, if the executor does not see the folder.
pub(super) fn own_file(folder: &OutputFolder, attempt: AttemptId) -> PathBuf {
    folder.staging.as_path().join(attempt.to_string())
}

/// Where the output to be committed is.
pub(super) enum Part<'a> {
    Bytes(&'a [u8]),
    /// In its [`own_file`].
    Fetched,
    /// Where its executor wrote it.
    Staged {
        executor: ExecutorId,
        checksum: u64,
    },
}

/// Publishes an attempt's output as its task's part.
pub(super) fn commit(folder: &OutputFolder, attempt: AttemptId, part: Part) -> Result<(), DeliveryError> {
    match Output::of(folder).and_then(|output| output.commit(attempt, part)) {
        Ok(true) => Ok(()),
        Ok(false) => Err(DeliveryError::Unavailable(format!("it was removed from {}", folder.attempts))),
        Err(error) => Err(DeliveryError::Failed(explain(folder, &error))),
    }
}

/// As an executor computes it.
fn checksum_of(path: &Path) -> io::Result<u64> {
    let (mut file, mut hasher) = (BufReader::new(File::open(path)?), XxHash3_64::new());
    loop {
        let bytes = file.fill_buf()?;
        if bytes.is_empty() {
            return Ok(hasher.finish());
        }
        hasher.write(bytes);
        let length = bytes.len();
        file.consume(length);
    }
}

/// One driver's view of an output folder.
struct Output<'a> {
    path: &'a Path,
    staging: &'a Path,
    attempts: &'a Path,
    /// Where parts wait. It exists only while an old output is being overwritten.
    replacement: PathBuf,
    app: AppId,
    epoch: Epoch,
}

impl<'a> Output<'a> {
    fn of(folder: &'a OutputFolder) -> io::Result<Self> {
        let (path, staging) = (folder.path.as_path(), folder.staging.as_path());
        let (app, epoch) =
            OutputFolder::owner(staging).ok_or_else(|| io::Error::other("its staging folder names no application"))?;
        Ok(Self {
            path,
            staging,
            attempts: folder.attempts.as_path(),
            replacement: replacement(path, &app),
            app,
            epoch,
        })
    }

    /// Kept parts are linked, so the old output stays whole until the new one is. One that is gone is missed on opening.
    fn inherit(&self, predecessors: &[AppId], parts: &[(u32, u32)]) -> io::Result<()> {
        let Some(last) = predecessors.last().filter(|_| is_output_of(self.path, predecessors)) else { return Ok(()) };
        fs::create_dir_all(&self.replacement)?;
        for &(was, index) in parts {
            let link = self.replacement.join(part_name(index));
            if let Some(part) = find_part(self.path, last, was).filter(|_| !link.exists()) {
                fs::hard_link(part, link)?;
            }
        }
        Ok(())
    }

    /// Returns the lock of the staging folder.
    fn open(&self, overwrite: bool, committed: Vec<u32>) -> io::Result<File> {
        self.check_parts(committed)?;
        let holds_output = self.path.is_dir() && (self.path.join(SUCCESS).exists() || !parts_in(self.path)?.is_empty());
        let is_replacing = holds_output && !self.is_author();
        if is_replacing && !overwrite && !self.replacement.is_dir() {
            return Err(io::Error::other("it holds another job's output; move that away, or submit with --overwrite"));
        }
        // A detached job may have been submitted long before, while nobody wrote here.
        let entries = fs::read_dir(self.path).into_iter().flatten().flatten().filter(|_| !overwrite);
        if let Some(other) = entries.filter_map(|entry| live_writer(&entry.path())).find(|app| *app != self.app) {
            return Err(io::Error::other(format!("{other} is writing to it; choose another folder")));
        }
        // Made before the others are looked at, so that of two drivers at least one sees the other.
        fs::create_dir_all(self.staging)?;
        let mut fenced = Vec::new();
        for entry in fs::read_dir(self.path)? {
            let other = entry?.path();
            match OutputFolder::owner(&other) {
                Some((owner, later)) if owner == self.app && later > self.epoch => {
                    remove_folder(self.staging)?;
                    return Err(io::Error::other("a later driver has taken it over"));
                }
                Some((owner, _)) if owner == self.app && other != self.staging => fenced.push(other),
                // Another application's is left over from a crash, or is being overwritten.
                Some(_) if other != self.staging => remove_folder(&other)?,
                None if is_applications_own(&other) && other != self.replacement && other != self.attempts => {
                    remove_folder(&other)?
                }
                _ => {}
            }
        }
        fs::create_dir_all(self.attempts)?;
        for staging in fenced {
            self.fence_off(&staging)?;
        }
        if is_replacing {
            fs::create_dir_all(&self.replacement)?;
        }
        let lock = File::create(self.staging.join(LOCK))?;
        // The lock only lets a second job be refused early, so a file system without locks can do without.
        _ = lock.try_lock();
        Ok(lock)
    }

    /// Takes an earlier driver's staging folder away, and puts back the output that it was about to publish.
    fn fence_off(&self, staging: &Path) -> io::Result<()> {
        // Renamed first, so that a driver which still runs can move nothing more into it.
        let taken = self.attempts.join(staging.file_name().unwrap_or_default());
        match fs::rename(staging, &taken) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            renamed => renamed?,
        }
        for entry in fs::read_dir(&taken)? {
            let entry = entry?;
            if entry.file_name() != LOCK {
                _ = fs::rename(entry.path(), self.attempts.join(entry.file_name()));
            }
        }
        remove_folder(&taken)
    }

    /// Returns false if the output is gone.
    fn commit(&self, attempt: AttemptId, part: Part) -> io::Result<bool> {
        let folder = if self.replacement.is_dir() { &self.replacement } else { self.path };
        let (mut staged, published) = (self.staging.join(attempt.to_string()), folder.join(part_name(attempt.index)));
        match part {
            Part::Bytes(bytes) => {
                let mut file = File::create(&staged)?;
                file.write_all(bytes)?;
                file.sync_data()?;
            }
            Part::Fetched => {}
            Part::Staged { executor, checksum } => {
                let name = staged_name(attempt, executor);
                staged = self.staging.join(&name);
                match fs::rename(self.attempts.join(name), &staged) {
                    // An earlier driver may have published it, and died before the master had stored that.
                    Err(error) if error.kind() == io::ErrorKind::NotFound && self.staging.exists() => {
                        let moved_on = self.is_author().then(|| self.path.join(part_name(attempt.index)));
                        let part = Some(published).filter(|part| part.exists()).or(moved_on);
                        return Ok(part.is_some_and(|part| checksum_of(&part).is_ok_and(|found| found == checksum)));
                    }
                    renamed => renamed?,
                }
            }
        }
        fs::rename(staged, published).map(|()| true)
    }

    /// A driver that has been fenced off leaves the attempts' folder to its successor.
    fn remove_staging(&self) -> io::Result<()> {
        if self.staging.exists() {
            remove_folder(self.attempts)?;
        }
        remove_folder(self.staging)
    }

    fn is_author(&self) -> bool {
        is_author(self.path, &self.app)
    }

    fn check_parts(&self, committed: impl IntoIterator<Item = u32>) -> io::Result<()> {
        let (is_author, is_replacing) = (self.is_author(), self.replacement.is_dir());
        for part in
            committed.into_iter().map(part_name).filter(|part| !(is_replacing && self.replacement.join(part).exists()))
        {
            if !self.path.join(&part).exists() || (is_replacing && !is_author) {
                return Err(io::Error::other(format!(
                    "{part} was removed after it was committed; submit the job again"
                )));
            }
            if !is_author {
                return Err(io::Error::other(
                    "another job has replaced what this one had committed; submit the job again",
                ));
            }
        }
        Ok(())
    }

    /// An output that is being overwritten stays as it is for now.
    fn unseal(&self) -> io::Result<()> {
        if self.replacement.is_dir() && !self.is_author() {
            self.staging.metadata().map(drop)
        } else {
            self.take_over()
        }
    }

    /// Marks the folder as this application's, and takes `_SUCCESS` away.
    fn take_over(&self) -> io::Result<()> {
        let (app, staged, file) = (self.app.as_str(), self.staging.join(AUTHOR_FILE), self.path.join(AUTHOR_FILE));
        // Written first in any case, since it fails for a driver that has been fenced off.
        fs::write(&staged, app)?;
        if file.exists() || setxattr(self.path, AUTHOR_ATTRIBUTE, app.as_bytes(), XattrFlags::empty()).is_err() {
            fs::rename(staged, file)?;
        }
        if self.path.join(SUCCESS).exists() { self.discard(&self.path.join(SUCCESS)) } else { Ok(()) }
    }

    /// Moving a file into the staging folder fails for a driver that has been fenced off.
    fn discard(&self, file: &Path) -> io::Result<()> {
        let discarded = self.staging.join("discarded");
        fs::rename(file, &discarded).and_then(|()| fs::remove_file(&discarded))
    }

    /// Moves the parts that have waited over the old ones. A driver that dies meanwhile leaves each in one place or
    /// the other, and its successor goes on.
    fn replace_parts(&self) -> io::Result<()> {
        if !self.replacement.is_dir() {
            return Ok(());
        }
        File::open(&self.replacement)?.sync_all()?;
        self.take_over()?;
        for part in parts_in(&self.replacement)? {
            fs::rename(self.replacement.join(&part), self.path.join(&part))?;
        }
        remove_folder(&self.replacement)
    }

    fn seal(&self, parts: u32) -> io::Result<()> {
        self.check_parts(0..parts)?;
        self.replace_parts()?;
        // Only what Hearth writes is removed, so that `--overwrite` on the wrong folder loses nothing else.
        for part in parts_in(self.path)? {
            let index = part.trim_start_matches(|c: char| !c.is_ascii_digit()).parse().ok();
            if index.is_none_or(|index| index >= parts || part_name(index) != part) {
                self.discard(&self.path.join(part))?;
            }
        }
        // The parts must be on disk before the file that vouches for them.
        let folder = File::open(self.path)?;
        folder.sync_all()?;
        File::create(self.staging.join(SUCCESS))?;
        fs::rename(self.staging.join(SUCCESS), self.path.join(SUCCESS))?;
        self.remove_staging()?;
        folder.sync_all()
    }

    fn close(&self) -> io::Result<()> {
        // The replacement folder goes only if it is empty, and only while no later driver can be about to use it.
        if self.staging.exists() {
            _ = fs::remove_dir(&self.replacement);
        }
        self.remove_staging()
    }
}

/// The names of the parts in a folder.
fn parts_in(folder: &Path) -> io::Result<Vec<String>> {
    let mut parts = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if is_part(&entry.path()) && entry.file_type()?.is_file() {
            parts.extend(entry.file_name().into_string());
        }
    }
    Ok(parts)
}

fn remove_folder(folder: &Path) -> io::Result<()> {
    let mut tries = 1;
    loop {
        match fs::remove_dir_all(folder) {
            Err(error) if error.kind() == io::ErrorKind::DirectoryNotEmpty && tries < REMOVAL_TRIES => tries += 1,
            Err(error) if !matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
                return Err(error);
            }
            _ => return Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use hearth_common::model::ids::StageId;

    use super::*;

    const OPEN: FolderStep = FolderStep::Open { overwrite: true, committed: Vec::new() };
    const OPEN_UNUSED: FolderStep = FolderStep::Open { overwrite: false, committed: Vec::new() };

    fn folder(path: &Path, epoch: u32) -> OutputFolder {
        OutputFolder::new(path.to_owned().into(), &"app-1".parse().unwrap(), Epoch(epoch))
    }

    fn take_step(folder: &OutputFolder, step: FolderStep) -> Result<(), String> {
        Folders::default().take_step(folder, step)
    }

    fn attempt(index: u32) -> AttemptId {
        AttemptId { stage: StageId(0), index, attempt: 0 }
    }

    fn names(path: &Path) -> Vec<String> {
        let mut names: Vec<_> = path.read_dir().unwrap().map(|entry| entry.unwrap().file_name()).collect();
        names.sort();
        names.into_iter().map(|name| name.into_string().unwrap()).collect()
    }

    #[test]
    fn an_earlier_driver_can_change_nothing_once_a_later_one_has_opened() {
        let path = tempfile::tempdir().unwrap();
        let (old, new) = (folder(path.path(), 9), folder(path.path(), 10));
        take_step(&old, OPEN).unwrap();
        take_step(&new, OPEN).unwrap();
        take_step(&new, FolderStep::Unseal).unwrap();
        commit(&new, attempt(0), Part::Bytes(b"new")).unwrap();

        assert!(commit(&old, attempt(0), Part::Bytes(b"old")).is_err());
        assert!(take_step(&old, FolderStep::Unseal).is_err());
        assert!(take_step(&old, FolderStep::Seal { parts: 1 }).is_err());
        assert!(take_step(&old, OPEN).unwrap_err().contains("a later driver"));

        take_step(&new, FolderStep::Seal { parts: 1 }).unwrap();
        assert_eq!(names(path.path()), ["_SUCCESS", "part-00000"]);
        assert_eq!(fs::read(path.path().join("part-00000")).unwrap(), b"new");
    }

    #[test]
    fn a_successor_commits_staged_output_however_far_its_predecessor_came() {
        let path = tempfile::tempdir().unwrap();
        let (old, new, executor) = (folder(path.path(), 0), folder(path.path(), 1), ExecutorId(7));
        let staged = |text: &str| Part::Staged { executor, checksum: XxHash3_64::oneshot(text.as_bytes()) };
        let name = |index| staged_name(attempt(index), executor);
        take_step(&old, OPEN).unwrap();
        take_step(&old, FolderStep::Unseal).unwrap();
        for index in 0..3 {
            fs::write(old.attempts.as_path().join(name(index)), index.to_string()).unwrap();
        }
        commit(&old, attempt(0), staged("0")).unwrap();
        fs::rename(old.attempts.as_path().join(name(1)), old.staging.as_path().join(name(1))).unwrap();

        take_step(&new, OPEN).unwrap();
        assert!(matches!(commit(&old, attempt(2), staged("2")), Err(DeliveryError::Failed(_))));
        take_step(&old, FolderStep::Close).unwrap();
        assert!(matches!(commit(&new, attempt(0), staged("other")), Err(DeliveryError::Unavailable(_))));
        for index in 0..3 {
            commit(&new, attempt(index), staged(&index.to_string())).unwrap();
            assert_eq!(fs::read_to_string(path.path().join(part_name(index))).unwrap(), index.to_string());
        }
        take_step(&new, FolderStep::Seal { parts: 3 }).unwrap();
        assert_eq!(names(path.path()), ["_SUCCESS", "part-00000", "part-00001", "part-00002"]);
    }

    #[test]
    fn a_later_driver_accepts_its_own_applications_success_and_another_application_does_not() {
        let path = tempfile::tempdir().unwrap();
        for epoch in 0..2 {
            take_step(&folder(path.path(), epoch), OPEN_UNUSED).unwrap();
            take_step(&folder(path.path(), epoch), FolderStep::Unseal).unwrap();
            take_step(&folder(path.path(), epoch), FolderStep::Seal { parts: 0 }).unwrap();
        }
        let other = OutputFolder::new(path.path().to_owned().into(), &"app-2".parse().unwrap(), Epoch(0));
        assert!(take_step(&other, OPEN_UNUSED).unwrap_err().contains("another job's output"));
    }

    #[test]
    fn a_job_that_starts_later_leaves_a_live_writer_alone_unless_it_overwrites() {
        let path = tempfile::tempdir().unwrap();
        let (mut running, first) = (Folders::default(), folder(path.path(), 0));
        running.take_step(&first, OPEN_UNUSED).unwrap();
        let later = OutputFolder::new(path.path().to_owned().into(), &"app-2".parse().unwrap(), Epoch(0));
        assert!(take_step(&later, OPEN_UNUSED).unwrap_err().contains("app-1 is writing to it"));
        commit(&first, attempt(0), Part::Bytes(b"first")).unwrap();
        take_step(&later, OPEN).unwrap();
    }

    #[test]
    fn a_folder_that_names_its_author_in_a_file_goes_on_doing_so() {
        let path = tempfile::tempdir().unwrap();
        fs::write(path.path().join(AUTHOR_FILE), "app-2").unwrap();
        take_step(&folder(path.path(), 0), OPEN).unwrap();
        take_step(&folder(path.path(), 0), FolderStep::Unseal).unwrap();
        assert_eq!(author(path.path()).unwrap(), b"app-1");
    }

    #[test]
    fn overwriting_removes_only_parts_and_only_when_asked() {
        let path = tempfile::tempdir().unwrap();
        for name in ["_SUCCESS", "part-00007", "part-time.txt"] {
            fs::write(path.path().join(name), "").unwrap();
        }
        let folder = folder(path.path(), 0);
        assert!(take_step(&folder, OPEN_UNUSED).unwrap_err().contains("--overwrite"));
        take_step(&folder, OPEN).unwrap();
        take_step(&folder, FolderStep::Unseal).unwrap();
        assert!(take_step(&folder, FolderStep::Seal { parts: 1 }).unwrap_err().contains("part-00000"));
        assert_eq!(names(path.path()), [".replacement-app-1", "_SUCCESS", "part-00007", "part-time.txt"]);

        take_step(&folder, OPEN).unwrap();
        commit(&folder, attempt(0), Part::Bytes(b"new")).unwrap();
        take_step(&folder, FolderStep::Seal { parts: 1 }).unwrap();
        assert_eq!(names(path.path()), ["_SUCCESS", "part-00000", "part-time.txt"]);
    }

    #[test]
    fn a_successor_completes_a_replacement_that_was_cut_off_halfway() {
        let path = tempfile::tempdir().unwrap();
        for name in ["_SUCCESS", "part-00000", "part-00001", "part-00002"] {
            fs::write(path.path().join(name), "old").unwrap();
        }
        let (first, second) = (folder(path.path(), 0), folder(path.path(), 1));
        take_step(&first, OPEN).unwrap();
        for index in 0..2 {
            commit(&first, attempt(index), Part::Bytes(b"new")).unwrap();
        }
        let output = Output::of(&first).unwrap();
        output.take_over().unwrap();
        fs::rename(output.replacement.join("part-00000"), path.path().join("part-00000")).unwrap();

        take_step(&second, FolderStep::Open { overwrite: true, committed: vec![0, 1] }).unwrap();
        take_step(&second, FolderStep::Seal { parts: 2 }).unwrap();
        assert_eq!(names(path.path()), ["_SUCCESS", "part-00000", "part-00001"]);
        assert_eq!(fs::read(path.path().join("part-00001")).unwrap(), b"new");
    }
}
