//! The master's store: one SQLite database in the state folder, written by one thread and read by others.
//! Large blobs are files beside it, and a reserve takes the control facts while the disk is full.

mod blobs;
mod columns;
mod commands;
mod database;
mod folder;
mod history;
mod identity;
mod image;
mod load;
mod migration;
mod readers;
mod reserve;
mod retention;
#[cfg(test)]
pub(crate) mod samples;
#[cfg(test)]
mod tests;
mod usage;
mod write_facts;
mod write_history;
mod writer;

use std::io;
use std::path::PathBuf;

use hearth_common::model::ids::AppId;

pub(crate) use self::blobs::{BlobFolder, UploadError};
pub(crate) use self::columns::{Json, json, signed};
pub use self::database::Database;
pub(crate) use self::folder::{ATTACHMENTS, DATABASE, Durability, StateFolder};
pub(crate) use self::identity::FolderIdentity;
pub(crate) use self::image::{Image, ImageCopy};
pub(crate) use self::readers::Readers;
pub use self::retention::Retention;
pub(crate) use self::writer::Writer;

/// The ways into a state folder that is open. Cheap to clone.
#[derive(Clone)]
pub(crate) struct Store {
    pub path: PathBuf,
    pub writer: Writer,
    pub readers: Readers,
    pub blobs: BlobFolder,
}

impl Store {
    /// Without `retention`, everything is kept. `on_expired` is given the applications that it picks.
    pub(crate) fn start(
        folder: StateFolder,
        retention: Option<Retention>,
        on_expired: impl Fn(Vec<AppId>) + Send + 'static,
    ) -> io::Result<Self> {
        let (path, readers, blobs) = (folder.path().to_owned(), Readers::new(folder.database_path()), folder.blobs());
        Ok(Self { path, writer: Writer::spawn(folder, retention, on_expired)?, readers, blobs })
    }
}
