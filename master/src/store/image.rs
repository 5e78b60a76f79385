//! The whole store at one moment, for a master that catches up and for a backup.

use std::fs::File;
use std::io;
use std::path::Path;

use bytes::Bytes;
use hearth_common::transport::FrameReader;
use tempfile::TempPath;

use super::blobs::{BlobFolder, UploadError};
use super::database::Database;
use crate::records::BlobFile;

/// An open read of a database, which later commits do not change. It costs nothing until it is copied.
pub(crate) struct Image {
    pub(super) database: Database,
    applied: Option<String>,
    /// Of one that came from another master.
    _file: Option<TempPath>,
}

/// A database file with no name, and the files that its blobs lie in.
pub(crate) struct ImageCopy {
    pub database: File,
    pub blobs: Vec<BlobFile>,
}

impl Image {
    pub(super) fn of(path: &Path) -> rusqlite::Result<Self> {
        let database = Database::open(path)?;
        database.0.execute_batch("BEGIN")?;
        // The transaction takes its view with its first read.
        Ok(Self { applied: database.applied()?, database, _file: None })
    }

    pub(crate) async fn receive(folder: &BlobFolder, reader: &mut FrameReader) -> Result<Self, UploadError> {
        let path = folder.receive_file(Bytes::new(), reader, u64::MAX).await?.path;
        let image = Self::of(&path).map_err(|error| UploadError::Unstorable(error.to_string()))?;
        Ok(Self { _file: Some(path), ..image })
    }

    pub(crate) fn applied(&self) -> Option<&str> {
        self.applied.as_deref()
    }

    pub(crate) async fn copy(self, folder: &BlobFolder) -> io::Result<ImageCopy> {
        self.copy_and(folder, |_| Ok(())).await
    }

    /// A copy that a single master starts from.
    pub(crate) async fn copy_for_backup(self, folder: &BlobFolder) -> io::Result<ImageCopy> {
        self.copy_and(folder, Database::forget_applied).await
    }

    async fn copy_and(self, folder: &BlobFolder, edit: fn(&Database) -> rusqlite::Result<()>) -> io::Result<ImageCopy> {
        let file = folder.temporary_file()?;
        let copying = tokio::task::spawn_blocking(move || {
            let mut copy = Database::open(file.path())?;
            copy.overwrite_from(&self.database)?;
            edit(&copy)?;
            let blobs = copy.blob_files()?;
            // Closing moves what is in its write-ahead log into the file.
            copy.0.close().map_err(|(_, error)| error)?;
            Ok::<_, rusqlite::Error>(ImageCopy { database: file.into_file(), blobs })
        });
        copying.await?.map_err(io::Error::other)
    }
}
