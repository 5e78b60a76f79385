//! Making, listing and deleting folders. All of it blocks the thread.

use std::fs::{self, DirEntry, Metadata, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use walkdir::WalkDir;

/// The mode of a folder for its owner alone.
pub(crate) const PRIVATE: u32 = 0o700;

pub(crate) fn is_private_folder(found: &Metadata) -> bool {
    found.is_dir() && found.permissions().mode() & 0o777 == PRIVATE
}

/// Creates a folder, and any missing parents, that every account can pass through and none but its owner can list.
pub(super) fn create_passage(folder: &Path) -> io::Result<()> {
    let missing = Vec::from_iter(folder.ancestors().take_while(|folder| !folder.exists()));
    for folder in missing.into_iter().rev() {
        hearth_common::home::create_private_dir(folder)?;
        // Apart from its making, which the umask would narrow.
        fs::set_permissions(folder, Permissions::from_mode(0o711))?;
    }
    Ok(())
}

/// Whether every account can pass through the folder, and all above it.
pub(super) fn is_passage(folder: &Path) -> bool {
    let is_open = |folder: &Path| folder.metadata().is_ok_and(|metadata| metadata.permissions().mode() & 0o001 != 0);
    folder.ancestors().all(is_open) && folder.canonicalize().is_ok_and(|real| real.ancestors().all(is_open))
}

/// The dot makes it a test of entering the folder, which another user's home fails.
pub(crate) fn can_enter(folder: &Path) -> bool {
    folder.join(".").is_dir()
}

pub(super) fn entries_starting_with(folder: &Path, prefix: &str) -> impl Iterator<Item = DirEntry> {
    entries(folder).filter(move |entry| entry.file_name().as_encoded_bytes().starts_with(prefix.as_bytes()))
}

/// None, for a folder that cannot be read.
pub(crate) fn entries(folder: &Path) -> impl Iterator<Item = DirEntry> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten()
}

/// `root` and all beneath it that can be read, following no link.
pub(crate) fn walk(root: &Path) -> impl Iterator<Item = Metadata> + use<> {
    WalkDir::new(root).follow_root_links(false).into_iter().flatten().filter_map(|entry| entry.metadata().ok())
}

/// Deletes a folder, even where a task has left read-only folders in it.
pub(crate) fn remove_tree(root: &Path) {
    if fs::remove_dir_all(root).is_err_and(|error| error.kind() != io::ErrorKind::NotFound) {
        // A folder must be opened up before it can be listed, which is too late for a walker.
        let mut closed = Vec::from_iter(root.symlink_metadata().is_ok_and(|it| it.is_dir()).then(|| root.to_owned()));
        while let Some(folder) = closed.pop() {
            _ = fs::set_permissions(&folder, Permissions::from_mode(PRIVATE));
            let subfolders = entries(&folder).filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
            closed.extend(subfolders.map(|entry| entry.path()));
        }
        if let Err(error) = fs::remove_dir_all(root)
            && error.kind() != io::ErrorKind::NotFound
        {
            log::warn!("cannot delete {}: {error}", root.display());
        }
    }
}
