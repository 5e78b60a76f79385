//! The folders of a keeper's child, and the `HEARTH_HOME` in which its tasks find their application's login.

use std::fs::{self, File, Metadata};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, symlink};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use anyhow::Context;
use hearth_common::files;
use hearth_common::home::{Home, create_private_dir};
use rustix::fs::{CWD, RenameFlags, renameat_with};
use walkdir::{DirEntry, WalkDir};

use super::protocol::{HomeOrder, Kind, Order};
use crate::executor::assignment::{Folders, task_number};
use crate::storage::tree::{PRIVATE, is_private_folder, remove_tree};

/// Makes and removes them for one order after another. Call its methods with the rights of the child's account.
///
/// A short-lived folder that was left as it was made passes to the next order, since a new name costs a fraction of a new
/// folder. If none comes, the worker [deletes it](Folders::remove_spares).
#[derive(Default)]
pub(super) struct Housekeeping {
    spare_scratch: Option<PathBuf>,
    spare_temporary: Option<PathBuf>,
}

impl Housekeeping {
    /// Gives a built-in executor's listener.
    pub(super) fn prepare(&mut self, order: &Order) -> anyhow::Result<Option<UnixListener>> {
        let (Folders { scratch, logs, work, temporary, socket, .. }, kind) = (&order.folders, order.program.kind());
        scratch.parent().map(create).transpose()?;
        if !reuse(&mut self.spare_scratch, scratch) {
            create(scratch)?;
        }
        // Early, since a driver on this worker waits for it.
        let listener = (kind == Kind::BuiltIn).then(|| files::socket::bind(socket)).transpose();
        let listener = listener.context("cannot create the executor's socket")?;
        create(if kind == Kind::Service { work } else { logs })?;
        if kind == Kind::Driver {
            return Ok(None);
        }
        if !reuse(&mut self.spare_temporary, temporary) {
            // Its parent is open to all users, so one that is there already cannot be trusted.
            let created = fs::DirBuilder::new().mode(PRIVATE).create(temporary);
            created.with_context(|| format!("cannot create {} (the worker's --tmp-dir)", temporary.display()))?;
        }
        let home = order.folders.home();
        let filled = order.home.as_ref().map(|contents| fill_home(&home, contents)).transpose();
        filled.map(|_| listener).with_context(|| format!("cannot create {}", home.display()))
    }

    /// Once the tree is gone.
    pub(super) fn clear_up(&mut self, order: &Order) {
        let Folders { scratch, spare_scratch, temporary, socket, .. } = &order.folders;
        for unused in [self.spare_scratch.take(), self.spare_temporary.take()].iter().flatten() {
            remove_tree(unused);
        }
        if order.program.kind() == Kind::Service {
            return order.folders.remove_short_lived();
        }
        _ = fs::remove_file(socket);
        if holds_only_a_home(&order.folders) && fs::rename(scratch, spare_scratch).is_ok() {
            self.spare_scratch = Some(spare_scratch.clone());
        } else {
            remove_tree(scratch);
        }
        if holds_only_task_folders(temporary) {
            self.spare_temporary = Some(temporary.clone());
        } else {
            remove_tree(temporary);
        }
    }
}

/// Returns whether `spare` has become `folder`.
fn reuse(spare: &mut Option<PathBuf>, folder: &Path) -> bool {
    spare.take_if(|spare| renameat_with(CWD, &*spare, CWD, folder, RenameFlags::NOREPLACE).is_ok()).is_some()
}

fn create(folder: &Path) -> anyhow::Result<()> {
    // Retention may take the application's empty folder from under the first try.
    let created = create_private_dir(folder).or_else(|_| create_private_dir(folder));
    created.with_context(|| format!("cannot create {}", folder.display()))
}

/// It goes with the executor, so nothing waits for the disk.
fn fill_home(folder: &Path, HomeOrder { login, config }: &HomeOrder) -> io::Result<()> {
    let home = Home::at(folder)?;
    create_private_dir(folder)?;
    for (path, line) in [(home.login_file(), &login.to_text()), (home.token_file(), &login.token)] {
        // ext4 writes a file out at once that was first cut to nothing.
        let mut file = File::options().write(true).create(true).truncate(false).open(path)?;
        file.write_all(format!("{line}\n").as_bytes())?;
        file.set_len(line.len() as u64 + 1)?;
    }
    _ = fs::remove_file(home.config_file());
    config.iter().try_for_each(|config| symlink(config, home.config_file()))
}

/// Whether the scratch folder holds nothing that [`fill_home`] would not replace.
fn holds_only_a_home(folders: &Folders) -> bool {
    let Ok(home) = Home::at(folders.home()) else { return false };
    is_all_expected(&folders.scratch, |entry, found| match entry.path() {
        path if path == folders.scratch || path == home.path() => is_private_folder(found),
        path if path == home.login_file() || path == home.token_file() => {
            found.is_file() && found.nlink() == 1 && found.mode() & 0o600 == 0o600
        }
        path => path == home.config_file() && found.is_symlink(),
    })
}

/// Whether it holds nothing but empty folders, as an executor keeps them for its next tasks.
fn holds_only_task_folders(temporary: &Path) -> bool {
    is_all_expected(temporary, |entry, found| {
        is_private_folder(found) && (entry.depth() == 0 || entry.depth() == 1 && task_number(entry.path()).is_some())
    })
}

fn is_all_expected(root: &Path, is_expected: impl Fn(&DirEntry, &Metadata) -> bool) -> bool {
    let mut entries = WalkDir::new(root).follow_root_links(false).into_iter();
    entries.all(|entry| entry.is_ok_and(|entry| entry.metadata().is_ok_and(|found| is_expected(&entry, &found))))
}
