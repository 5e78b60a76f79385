//! Output folders on disk. All that is published comes out of the driver's staging folder by a rename, so a driver
//! whose staging folder was taken away by its successor can publish nothing.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use hearth_common::ids::{AppId, AttemptId, Epoch};
use rustix::fs::{XattrFlags, getxattr, setxattr};

use crate::driver::{FolderStep, OutputFolder};

const SUCCESS: &str = "_SUCCESS";
/// On the folder: the application that last committed to it.
const AUTHOR_ATTRIBUTE: &str = "user.hearth.application";
/// Holds the same, where the folder takes no extended attributes.
const AUTHOR_FILE: &str = ".application";
const PART_PREFIX: &str = "part-";
/// A killed attempt can still create its file while the staging folder is being removed.
const REMOVAL_TRIES: u32 = 5;

pub(super) fn take_step(folder: &OutputFolder, step: FolderStep) -> Result<(), String> {
    let (path, staging) = (folder.path.as_path(), folder.staging.as_path());
    let result = match step {
        FolderStep::Open { overwrite, committed } => open(path, staging, overwrite, committed),
        FolderStep::Unseal { remove_parts } => unseal(path, staging, remove_parts),
        FolderStep::Seal { parts } => seal(path, staging, parts).inspect_err(|_| _ = remove_staging(staging)),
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

fn open(path: &Path, staging: &Path, overwrite: bool, committed: Vec<u32>) -> io::Result<()> {
    let (app, epoch) = owner(staging)?;
    let (is_own, has_committed) = (is_author(path, &app), !committed.is_empty());
    check_parts(path, committed)?;
    if !is_own && has_committed {
        return Err(io::Error::other("another job has replaced what this one had committed; submit the job again"));
    }
    if !is_own && !overwrite && path.is_dir() && (path.join(SUCCESS).exists() || !part_files(path)?.is_empty()) {
        return Err(io::Error::other("it holds another job's output; move that away, or submit with --overwrite"));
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

fn is_author(path: &Path, app: &AppId) -> bool {
    let (app, mut attribute) = (app.as_str().as_bytes(), [0; 256]);
    match fs::read(path.join(AUTHOR_FILE)) {
        Ok(author) => author == app,
        Err(_) => getxattr(path, AUTHOR_ATTRIBUTE, &mut attribute[..]).is_ok_and(|length| attribute[..length] == *app),
    }
}

fn set_author(path: &Path, staging: &Path) -> io::Result<()> {
    let (app, _) = owner(staging)?;
    let (staged, file) = (staging.join(AUTHOR_FILE), path.join(AUTHOR_FILE));
    // Written first in any case, since it fails for a driver that has been fenced off.
    fs::write(&staged, app.as_str())?;
    if file.exists() || setxattr(path, AUTHOR_ATTRIBUTE, app.as_str().as_bytes(), XattrFlags::empty()).is_err() {
        fs::rename(staged, file)?;
    }
    Ok(())
}

fn part_files(path: &Path) -> io::Result<Vec<PathBuf>> {
    let mut parts = Vec::new();
    for entry in fs::read_dir(path)? {
        let entry = entry?;
        let number = entry.file_name().to_str().and_then(|name| name.strip_prefix(PART_PREFIX)?.parse::<u32>().ok());
        if number.is_some() && entry.file_type()?.is_file() {
            parts.push(entry.path());
        }
    }
    Ok(parts)
}

fn check_parts(path: &Path, committed: impl IntoIterator<Item = u32>) -> io::Result<()> {
    let Some(missing) = committed.into_iter().map(part_name).find(|part| !path.join(part).exists()) else {
        return Ok(());
    };
    Err(io::Error::other(format!("{missing} was removed after it was committed; submit the job again")))
}

/// Only what Hearth writes is removed, so that `--overwrite` on the wrong folder loses nothing else.
fn unseal(path: &Path, staging: &Path, remove_parts: bool) -> io::Result<()> {
    set_author(path, staging)?;
    // Moving a file into the staging folder fails for a driver that has been fenced off.
    let remove = |file: &Path| {
        let discarded = staging.join("discarded");
        fs::rename(file, &discarded).and_then(|()| fs::remove_file(&discarded))
    };
    if path.join(SUCCESS).exists() {
        remove(&path.join(SUCCESS))?;
    }
    if remove_parts {
        part_files(path)?.iter().try_for_each(|part| remove(part))?;
    }
    Ok(())
}

fn seal(path: &Path, staging: &Path, parts: u32) -> io::Result<()> {
    check_parts(path, 0..parts)?;
    // The parts must be on disk before the file that vouches for them.
    let folder = File::open(path)?;
    folder.sync_all()?;
    File::create(staging.join(SUCCESS))?;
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

    const OPEN: FolderStep = FolderStep::Open { overwrite: true, committed: Vec::new() };
    const OPEN_UNUSED: FolderStep = FolderStep::Open { overwrite: false, committed: Vec::new() };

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
        for epoch in 0..2 {
            take_step(&folder(path.path(), epoch), OPEN_UNUSED).unwrap();
            take_step(&folder(path.path(), epoch), FolderStep::Unseal { remove_parts: false }).unwrap();
            take_step(&folder(path.path(), epoch), FolderStep::Seal { parts: 0 }).unwrap();
        }
        let other = OutputFolder::new(path.path().to_owned().into(), &"app-2".parse().unwrap(), Epoch(0));
        assert!(take_step(&other, OPEN_UNUSED).unwrap_err().contains("another job's output"));
    }

    #[test]
    fn a_folder_that_names_its_author_in_a_file_goes_on_doing_so() {
        let path = tempfile::tempdir().unwrap();
        fs::write(path.path().join(AUTHOR_FILE), "app-2").unwrap();
        take_step(&folder(path.path(), 0), OPEN).unwrap();
        take_step(&folder(path.path(), 0), FolderStep::Unseal { remove_parts: true }).unwrap();
        assert!(is_author(path.path(), &"app-1".parse().unwrap()));
        assert!(!is_author(path.path(), &"app-2".parse().unwrap()));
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
        take_step(&folder, FolderStep::Unseal { remove_parts: true }).unwrap();
        assert!(take_step(&folder, FolderStep::Seal { parts: 1 }).unwrap_err().contains("part-00000"));
        assert_eq!(names(path.path()), ["part-time.txt"]);
    }
}
