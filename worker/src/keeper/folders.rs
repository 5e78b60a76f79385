//! The folders of a keeper's child, and the `HEARTH_HOME` in which its tasks find their application's login.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, symlink};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use anyhow::Context;
use hearth_common::files;
use hearth_common::home::{Home, create_private_dir};
use walkdir::WalkDir;

use super::protocol::{HomeOrder, Kind, Order};
use crate::executor::assignment::Folders;
use crate::storage::tree::remove_tree;

/// Makes and removes them for one order after another. Call its methods with the rights of the child's account.
#[derive(Default)]
pub(super) struct Housekeeping {
    /// The last order's scratch folder, if that was left as it was made. A new name costs a fraction of a new folder.
    spare: Option<PathBuf>,
}

impl Housekeeping {
    /// Gives a built-in executor's listener.
    pub(super) fn prepare(&mut self, order: &Order) -> anyhow::Result<Option<UnixListener>> {
        let Folders { scratch, logs, work, temporary, socket, .. } = &order.folders;
        if self.spare.as_ref().is_some_and(|spare| move_into_place(spare, scratch).is_ok()) {
            self.spare = None;
        } else {
            create(scratch)?;
        }
        // Early, since a driver on this worker that does not find it takes the way through the port.
        let listener = (order.program.kind() == Kind::BuiltIn).then(|| files::socket::bind(socket)).transpose();
        let listener = listener.context("cannot create the executor's socket")?;
        create(if order.program.kind() == Kind::Service { work } else { logs })?;
        if order.program.kind() == Kind::Driver {
            return Ok(None);
        }
        // Its parent is open to all users, so one that is there already cannot be trusted.
        let created = fs::DirBuilder::new().mode(0o700).create(temporary);
        created.with_context(|| format!("cannot create {} (the worker's --tmp-dir)", temporary.display()))?;
        let home = order.folders.home();
        let filled = order.home.as_ref().map(|contents| fill_home(&home, contents)).transpose();
        filled.map(|_| listener).with_context(|| format!("cannot create {}", home.display()))
    }

    /// Once the tree is gone.
    pub(super) fn clear_up(&mut self, folders: &Folders) {
        if let Some(unused) = self.spare.take() {
            remove_tree(&unused);
        }
        if is_as_made(folders) && fs::rename(&folders.scratch, &folders.spare).is_ok() {
            self.spare = Some(folders.spare.clone());
        }
        folders.remove_short_lived();
    }
}

fn create(folder: &Path) -> anyhow::Result<()> {
    // Retention may take the application's empty folder from under the first try.
    let created = create_private_dir(folder).or_else(|_| create_private_dir(folder));
    created.with_context(|| format!("cannot create {}", folder.display()))
}

fn move_into_place(spare: &Path, scratch: &Path) -> io::Result<()> {
    scratch.parent().map(create_private_dir).transpose()?;
    fs::rename(spare, scratch)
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
fn is_as_made(folders: &Folders) -> bool {
    let Ok(home) = Home::at(folders.home()) else { return false };
    let is_expected = |path: &Path, found: fs::Metadata| {
        if path == folders.scratch || path == home.path() {
            found.is_dir() && found.mode() & 0o777 == 0o700
        } else if path == home.login_file() || path == home.token_file() {
            found.is_file() && found.nlink() == 1 && found.mode() & 0o600 == 0o600
        } else {
            path == home.config_file() && found.is_symlink()
        }
    };
    let mut entries = WalkDir::new(&folders.scratch).follow_root_links(false).into_iter();
    entries.all(|entry| entry.and_then(|entry| Ok(is_expected(entry.path(), entry.metadata()?))).unwrap_or(false))
}
