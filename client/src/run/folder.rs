//! Output folders on disk. All that is published comes out of the driver's staging folder by a rename, so a driver
//! whose staging folder was taken away by its successor can publish nothing.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use hearth_common::ids::{AppId, AttemptId, Epoch};
use rustix::fs::{XattrFlags, fsetxattr, getxattr};
use rustix::io::Errno;

use crate::driver::{FolderStep, OutputFolder};

const SUCCESS: &str = "_SUCCESS";
/// On `_SUCCESS`, which stays empty: the application that wrote it.
const AUTHOR_ATTRIBUTE: &str = "user.hearth.application";
const PART_PREFIX: &str = "part-";
/// A killed attempt can still create its file while the staging folder is being removed.
const REMOVAL_TRIES: u32 = 5;

pub(super) fn take_step(folder: &OutputFolder, step: FolderStep) -> Result<(), String> {
    let (path, staging) = (folder.path.as_path(), folder.staging.as_path());
    let result = match step {
        FolderStep::Open { refuse_finished } => open(path, staging, refuse_finished),
        FolderStep::Unseal { remove_parts } => unseal(path, staging, remove_parts),
        FolderStep::Seal { parts } => seal(path, staging, parts),
        FolderStep::Close => remove_staging(staging),
    };
    result.map_err(|error| explain(folder, &error))
}

pub(super) fn explain(folder: &OutputFolder, error: &io::Error) -> String {
    let path = &folder.path;
    if error.kind() == io::ErrorKind::NotFound && !folder.staging.as_path().exists() {
        return format!("cannot write the output folder {path}: it was removed, or another job has taken it over");
    }
    format!("cannot write the output folder {path}: {error}")
}

pub(super) fn staged_file(folder: &OutputFolder, attempt: AttemptId) -> PathBuf {
    folder.staging.as_path().join(attempt.to_string())
}

/// Publishes the attempt's staged file, which is first written from `bytes` if the executor could not stage it.
pub(super) fn commit(folder: &OutputFolder, attempt: AttemptId, bytes: Option<&[u8]>) -> io::Result<()> {
    let staged = staged_file(folder, attempt);
    if let Some(bytes) = bytes {
        let mut file = File::create(&staged)?;
        file.write_all(bytes)?;
        file.sync_data()?;
    }
    fs::rename(staged, folder.path.as_path().join(part_name(attempt.index)))
}

fn part_name(index: u32) -> String {
    format!("{PART_PREFIX}{index:05}")
}

fn open(path: &Path, staging: &Path, refuse_finished: bool) -> io::Result<()> {
    let (app, epoch) = owner(staging)?;
    if refuse_finished && is_anothers(&path.join(SUCCESS), &app, epoch) {
        return Err(io::Error::other("it holds another job's finished output; move that away, or use --overwrite"));
    }
    // Made before the others are looked at, so that of two drivers at least one sees the other.
    fs::create_dir_all(staging)?;
    for entry in fs::read_dir(path)? {
        let other = entry?.path();
        match OutputFolder::owner(&other) {
            Some((owner, later)) if owner == app && later > epoch => {
                remove_staging(staging)?;
                return Err(io::Error::other("a later driver has taken it over"));
            }
            // Another application's is left over from a crash, or is being overwritten.
            Some(owner) if owner != (app.clone(), epoch) => remove_staging(&other)?,
            _ => {}
        }
    }
    Ok(())
}

fn owner(staging: &Path) -> io::Result<(AppId, Epoch)> {
    OutputFolder::owner(staging).ok_or_else(|| io::Error::other("its staging folder names no application"))
}

/// An earlier driver may have sealed the folder and died before the history knew. Where the file system has no
/// extended attributes, a later driver assumes so.
fn is_anothers(success: &Path, app: &AppId, epoch: Epoch) -> bool {
    let mut author = [0; 256];
    match getxattr(success, AUTHOR_ATTRIBUTE, &mut author[..]) {
        Ok(length) => author[..length] != *app.as_str().as_bytes(),
        Err(Errno::NODATA) => true,
        Err(_) => epoch == Epoch(0) && success.exists(),
    }
}

/// Only what Hearth writes is removed, so that `--overwrite` on the wrong folder loses nothing else.
fn unseal(path: &Path, staging: &Path, remove_parts: bool) -> io::Result<()> {
    // Moving a file into the staging folder fails for a driver that has been fenced off.
    let remove = |file: &Path| {
        let discarded = staging.join("discarded");
        fs::rename(file, &discarded).and_then(|()| fs::remove_file(&discarded))
    };
    if path.join(SUCCESS).exists() {
        remove(&path.join(SUCCESS))?;
    }
    for entry in fs::read_dir(path)?.filter(|_| remove_parts) {
        let entry = entry?;
        let number = entry.file_name().to_str().and_then(|name| name.strip_prefix(PART_PREFIX)?.parse::<u32>().ok());
        if number.is_some() && entry.file_type()?.is_file() {
            remove(&entry.path())?;
        }
    }
    Ok(())
}

fn seal(path: &Path, staging: &Path, parts: u32) -> io::Result<()> {
    if let Some(missing) = (0..parts).map(part_name).find(|part| !path.join(part).exists()) {
        return Err(io::Error::other(format!("{missing} was removed after it was committed; submit the job again")));
    }
    // The parts must be on disk before the file that vouches for them.
    let folder = File::open(path)?;
    folder.sync_all()?;
    let success = File::create(staging.join(SUCCESS))?;
    _ = fsetxattr(success, AUTHOR_ATTRIBUTE, owner(staging)?.0.as_str().as_bytes(), XattrFlags::empty());
    fs::rename(staging.join(SUCCESS), path.join(SUCCESS))?;
    remove_staging(staging)?;
    folder.sync_all()
}

fn remove_staging(staging: &Path) -> io::Result<()> {
    let mut tries = 1;
    loop {
        match fs::remove_dir_all(staging) {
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
    use hearth_common::ids::StageId;

    use super::*;

    const OPEN: FolderStep = FolderStep::Open { refuse_finished: false };

    fn folder(path: &Path, epoch: u32) -> OutputFolder {
        OutputFolder::new(path.to_owned().into(), &"app-1".parse().unwrap(), Epoch(epoch))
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
        commit(&new, attempt(0), Some(b"new")).unwrap();

        assert!(commit(&old, attempt(0), Some(b"old")).is_err());
        assert!(take_step(&old, FolderStep::Unseal { remove_parts: true }).is_err());
        assert!(take_step(&old, FolderStep::Seal { parts: 1 }).is_err());
        assert!(take_step(&old, OPEN).unwrap_err().contains("a later driver"));

        take_step(&new, FolderStep::Seal { parts: 1 }).unwrap();
        assert_eq!(names(path.path()), ["_SUCCESS", "part-00000"]);
        assert_eq!(fs::read(path.path().join("part-00000")).unwrap(), b"new");
    }

    #[test]
    fn a_later_driver_accepts_its_own_applications_success_and_another_application_does_not() {
        let path = tempfile::tempdir().unwrap();
        let open = FolderStep::Open { refuse_finished: true };
        for epoch in 0..2 {
            take_step(&folder(path.path(), epoch), open).unwrap();
            take_step(&folder(path.path(), epoch), FolderStep::Seal { parts: 0 }).unwrap();
        }
        let other = OutputFolder::new(path.path().to_owned().into(), &"app-2".parse().unwrap(), Epoch(0));
        assert!(take_step(&other, open).unwrap_err().contains("another job's finished output"));
    }

    #[test]
    fn overwriting_removes_only_parts_and_only_when_asked() {
        let path = tempfile::tempdir().unwrap();
        for name in ["_SUCCESS", "part-00007", "part-time.txt"] {
            fs::write(path.path().join(name), "").unwrap();
        }
        let folder = folder(path.path(), 0);
        assert!(take_step(&folder, FolderStep::Open { refuse_finished: true }).unwrap_err().contains("--overwrite"));
        take_step(&folder, OPEN).unwrap();
        take_step(&folder, FolderStep::Unseal { remove_parts: true }).unwrap();
        assert!(take_step(&folder, FolderStep::Seal { parts: 1 }).unwrap_err().contains("part-00000"));
        take_step(&folder, FolderStep::Close).unwrap();
        assert_eq!(names(path.path()), ["part-time.txt"]);
    }
}
