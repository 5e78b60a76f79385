//! Making the folders of a keeper's child, and the `HEARTH_HOME` in which its tasks find their application's login.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::Path;

use anyhow::Context;
use hearth_common::home::{Home, create_private_dir};

use super::protocol::{HomeOrder, Order, Program};
use crate::executor::assignment::Folders;

/// Call it with the rights of the child's account.
pub(super) fn create(order: &Order) -> anyhow::Result<()> {
    let Folders { scratch, logs, work, temporary, .. } = &order.folders;
    let lasting = if let Program::Service(_) = order.program { work } else { logs };
    for folder in [scratch, lasting] {
        // Retention may take the application's empty folder from under the first try.
        let created = create_private_dir(folder).or_else(|_| create_private_dir(folder));
        created.with_context(|| format!("cannot create {}", folder.display()))?;
    }
    if let Program::Driver(_) = order.program {
        return Ok(());
    }
    // Its parent is open to all users, so one that is there already cannot be trusted.
    let created = fs::DirBuilder::new().mode(0o700).create(temporary);
    created.with_context(|| format!("cannot create {} (the worker's --tmp-dir)", temporary.display()))?;
    let home = order.folders.home();
    let filled = order.home.as_ref().map(|contents| fill_home(&home, contents)).transpose();
    filled.map(drop).with_context(|| format!("cannot create {}", home.display()))
}

/// It goes with the executor, so nothing waits for the disk.
fn fill_home(folder: &Path, HomeOrder { login, config }: &HomeOrder) -> io::Result<()> {
    let home = Home::at(folder)?;
    create_private_dir(folder)?;
    for (path, line) in [(home.login_file(), &login.to_text()), (home.token_file(), &login.token)] {
        File::create(path)?.write_all(format!("{line}\n").as_bytes())?;
    }
    config.iter().try_for_each(|config| symlink(config, home.config_file()))
}
