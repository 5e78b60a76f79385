//! Plans, environments and shipped files, by their hash. A small blob is stored in its application's commit, and costs
//! no sync of its own. A large one streams into a file of a random name, so an upload never touches a stored blob.

use std::collections::BTreeSet;
use std::fs::{self, DirEntry, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytes::Bytes;
use hearth_common::home::create_private_dir;
use hearth_common::model::ids::{AppId, random_hex};
use hearth_common::protocol::{Attachment, MAX_ATTACHMENT_BYTES};
use hearth_common::transport::{FrameReader, TransportError};
use rusqlite::Row;
use tempfile::{NamedTempFile, TempPath};
use tokio::io::AsyncWriteExt;

use super::columns::{padding, signed, unsigned};
use super::database::Database;
use crate::records::{BlobFile, BlobHash, Content};

const MAX_INLINE_BYTES: usize = 64 << 10;

pub(crate) enum UploadError {
    TooLarge,
    /// With the cause in words.
    Unstorable(String),
    Connection(TransportError),
}

/// It is deleted with this value.
pub(super) struct ReceivedFile {
    pub path: TempPath,
    bytes: u64,
    hash: BlobHash,
}

/// What a commit leaves to do in the folder.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum FileChore {
    Remove(String),
    /// The same bytes were uploaded again. The fresh copy takes the place of the stored one, which may be damaged.
    Replace {
        stored: String,
        fresh: String,
    },
}

/// The folder of the large blobs. It is made when the first arrives.
#[derive(Clone)]
pub(crate) struct BlobFolder(pub(super) PathBuf);

impl BlobFolder {
    pub(crate) async fn receive(&self, reader: &mut FrameReader) -> Result<Content, UploadError> {
        let mut head = Vec::new();
        while head.len() <= MAX_INLINE_BYTES {
            match reader.receive_chunk().await.map_err(UploadError::Connection)? {
                Some(chunk) => head.extend_from_slice(&chunk),
                None => return Ok(Content::Inline(head.into())),
            }
        }
        let file = self.receive_file(head.into(), reader, MAX_ATTACHMENT_BYTES).await?;
        self.keep(file, random_hex(16)).await.map(Content::File)
    }

    /// Receives another master's file, under the name that it has there.
    pub(crate) async fn receive_copy(&self, name: String, reader: &mut FrameReader) -> Result<(), UploadError> {
        let file = self.receive_file(Bytes::new(), reader, MAX_ATTACHMENT_BYTES).await?;
        self.keep(file, name).await.map(drop)
    }

    /// `head`, and then the rest of a byte stream.
    pub(super) async fn receive_file(
        &self,
        head: Bytes,
        reader: &mut FrameReader,
        limit: u64,
    ) -> Result<ReceivedFile, UploadError> {
        let unstorable = |error| self.unstorable(&error);
        let (file, path) = self.temporary_file().map_err(unstorable)?.into_parts();
        let mut file = tokio::fs::File::from_std(file);
        let (mut next, mut bytes, mut hasher) = (Some(head), 0, blake3::Hasher::new());
        while let Some(chunk) = next {
            bytes += chunk.len() as u64;
            if bytes > limit {
                return Err(UploadError::TooLarge);
            }
            hasher.update(&chunk);
            file.write_all(&chunk).await.map_err(unstorable)?;
            next = reader.receive_chunk().await.map_err(UploadError::Connection)?;
        }
        file.flush().await.map_err(unstorable)?;
        file.sync_all().await.map_err(unstorable)?;
        Ok(ReceivedFile { path, bytes, hash: hasher.finalize().into() })
    }

    async fn keep(
        &self,
        ReceivedFile { path, bytes, hash }: ReceivedFile,
        name: String,
    ) -> Result<BlobFile, UploadError> {
        let (folder, destination) = (self.0.clone(), self.0.join(&name));
        let keeping = tokio::task::spawn_blocking(move || {
            path.persist(destination)?;
            folder.ancestors().take(2).try_for_each(sync_folder)
        });
        keeping.await.map_err(io::Error::from).flatten().map_err(|error| self.unstorable(&error))?;
        Ok(BlobFile { name, bytes, hash })
    }

    /// One that a crash leaves behind is swept like any file that no blob names.
    pub(super) fn temporary_file(&self) -> io::Result<NamedTempFile> {
        create_private_dir(&self.0).and_then(|()| NamedTempFile::new_in(&self.0))
    }

    fn unstorable(&self, error: &io::Error) -> UploadError {
        UploadError::Unstorable(format!("cannot write to {}: {error}", self.0.display()))
    }

    pub(crate) fn open(&self, BlobFile { name, bytes, .. }: &BlobFile) -> io::Result<File> {
        let file = File::open(self.0.join(name))?;
        if file.metadata()?.len() != *bytes {
            return Err(io::Error::other("its file in the state folder has been cut or changed"));
        }
        Ok(file)
    }

    pub(crate) fn discard(&self, content: &Content) {
        if let Content::File(file) = content {
            self.remove(&file.name);
        }
    }

    pub(super) fn hash(&self, name: &str) -> io::Result<BlobHash> {
        Ok(blake3::Hasher::new().update_reader(File::open(self.0.join(name))?)?.finalize().into())
    }

    pub(super) fn carry_out(&self, chore: &FileChore) {
        match chore {
            FileChore::Remove(name) => self.remove(name),
            FileChore::Replace { stored, fresh } => {
                fs::rename(self.0.join(fresh), self.0.join(stored)).unwrap_or_else(|_| self.remove(fresh));
            }
        }
    }

    fn remove(&self, name: &str) {
        let path = self.0.join(name);
        fs::remove_file(&path).unwrap_or_else(|error| log::warn!("cannot delete {}: {error}", path.display()));
    }

    /// Deletes the files that no blob names, and that are at least `age` old. A younger one may be on its way in.
    pub(super) fn sweep(&self, database: &Database, age: Duration) -> rusqlite::Result<()> {
        let Ok(entries) = fs::read_dir(&self.0) else { return Ok(()) };
        let known = BTreeSet::from_iter(database.blob_files()?.into_iter().map(|file| file.name));
        let is_old = |entry: &DirEntry| {
            entry.metadata().and_then(|it| it.modified()).is_ok_and(|at| at.elapsed().unwrap_or_default() >= age)
        };
        let names = entries.flatten().filter(is_old).filter_map(|entry| entry.file_name().into_string().ok());
        names.filter(|name| !known.contains(name)).for_each(|name| self.remove(&name));
        Ok(())
    }
}

impl Database {
    pub fn attachment(&self, app: &AppId, kind: Attachment) -> rusqlite::Result<Option<Content>> {
        self.first(
            "SELECT file, file_bytes, hash, content FROM attachments JOIN blobs USING (hash)
             WHERE app = ?1 AND kind = ?2",
            (self.number_of(app)?, kind_name(kind)),
            |row| match row.get::<_, Option<String>>(0)? {
                Some(_) => blob_file(row).map(Content::File),
                None => Ok(Content::Inline(row.get::<_, Vec<u8>>(3)?.into())),
            },
        )
    }

    pub(crate) fn blob_file(&self, BlobHash(hash): &BlobHash) -> rusqlite::Result<Option<BlobFile>> {
        self.first("SELECT file, file_bytes, hash FROM blobs WHERE hash = ?1 AND file NOT NULL", [hash], blob_file)
    }

    pub(super) fn blob_files(&self) -> rusqlite::Result<Vec<BlobFile>> {
        self.all("SELECT file, file_bytes, hash FROM blobs WHERE file NOT NULL", [], blob_file)
    }
}

fn blob_file(row: &Row<'_>) -> rusqlite::Result<BlobFile> {
    Ok(BlobFile { name: row.get(0)?, bytes: unsigned(row, 1)?, hash: BlobHash(row.get(2)?) })
}

/// `None` deletes the attachment, and its blob unless another attachment names that.
pub(super) fn put_attachment(
    database: &Database,
    app: i64,
    kind: Attachment,
    hash: Option<&BlobHash>,
) -> rusqlite::Result<Option<FileChore>> {
    if let Some(hash) = hash {
        database.execute("REPLACE INTO attachments VALUES (?1, ?2, ?3)", (app, kind_name(kind), &hash.0))?;
        return Ok(None);
    }
    let sql = "DELETE FROM attachments WHERE app = ?1 AND kind = ?2 RETURNING hash";
    match database.first(sql, (app, kind_name(kind)), |row| row.get::<_, String>(0))? {
        Some(hash) => delete_unused_blob(database, &hash),
        None => Ok(None),
    }
}

pub(super) fn delete_unused_blob(database: &Database, hash: &str) -> rusqlite::Result<Option<FileChore>> {
    let sql =
        "DELETE FROM blobs WHERE hash = ?1 AND NOT EXISTS (SELECT 1 FROM attachments WHERE hash = ?1) RETURNING file";
    Ok(database.first(sql, [hash], |row| row.get::<_, Option<String>>(0))?.flatten().map(FileChore::Remove))
}

/// Call it after the facts, since a blob is kept only if an attachment names it.
pub(super) fn put_blob(database: &Database, content: &Content) -> rusqlite::Result<Option<FileChore>> {
    let BlobHash(hash) = content.hash();
    let (file, file_bytes, inline) = match content {
        Content::Inline(bytes) => (None, None, Some(&bytes[..])),
        Content::File(BlobFile { name, bytes, .. }) => (Some(name.clone()), Some(signed(*bytes)), None),
    };
    let stored = database.first("SELECT file FROM blobs WHERE hash = ?1", [&hash], |row| row.get(0))?;
    let kind =
        database.first("SELECT kind FROM attachments WHERE hash = ?1", [&hash], |row| row.get::<_, String>(0))?;
    match (stored, kind) {
        (Some(Some(stored)), _) => Ok(file.map(|fresh| FileChore::Replace { stored, fresh })),
        (Some(None), _) | (None, None) => Ok(file.map(FileChore::Remove)),
        (None, Some(kind)) => {
            let values = (hash, file, file_bytes, padding(kind == kind_name(Attachment::Environment)), inline);
            database.execute("INSERT INTO blobs VALUES (?1, ?2, ?3, zeroblob(?4), ?5)", values)?;
            Ok(None)
        }
    }
}

fn kind_name(kind: Attachment) -> &'static str {
    match kind {
        Attachment::Plan => "plan",
        Attachment::Environment => "environment",
        Attachment::JobFile => "job_file",
        Attachment::Files => "files",
    }
}

pub(super) fn sync_folder(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}
