//! Plans and shipped files. A small one is stored in its application's commit, and costs no sync of its own.
//! A large one streams into a file.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Cursor, Read};
use std::path::{Path, PathBuf};

use hearth_common::home::create_private_dir;
use hearth_common::ids::{AppId, random_hex};
use hearth_common::protocol::{Attachment, MAX_ATTACHMENT_BYTES};
use hearth_common::transport::{FrameReader, TransportError};
use tempfile::NamedTempFile;
use tokio::io::AsyncWriteExt;

use super::columns::unsigned;
use super::database::Database;
use crate::records::Content;

const MAX_INLINE_BYTES: usize = 64 << 10;

pub(crate) enum UploadError {
    TooLarge,
    /// With the cause in words.
    Unstorable(String),
    Connection(TransportError),
}

/// The folder of the large ones. It is made when the first arrives.
#[derive(Clone)]
pub(crate) struct Attachments(pub(super) PathBuf);

impl Attachments {
    pub(crate) async fn receive(&self, reader: &mut FrameReader) -> Result<Content, UploadError> {
        let mut head = Vec::new();
        while head.len() <= MAX_INLINE_BYTES {
            match reader.receive_chunk().await.map_err(UploadError::Connection)? {
                Some(chunk) => head.extend_from_slice(&chunk),
                None => return Ok(Content::Inline(head.into())),
            }
        }
        let unstorable = |error| UploadError::Unstorable(format!("cannot write to {}: {error}", self.0.display()));
        let created = create_private_dir(&self.0).and_then(|()| NamedTempFile::new_in(&self.0));
        let (file, path) = created.map_err(unstorable)?.into_parts();
        let mut file = tokio::fs::File::from_std(file);
        let (mut next, mut bytes) = (Some(head.into()), 0);
        while let Some(chunk) = next {
            bytes += bytes::Bytes::len(&chunk) as u64;
            if bytes > MAX_ATTACHMENT_BYTES {
                return Err(UploadError::TooLarge);
            }
            file.write_all(&chunk).await.map_err(unstorable)?;
            next = reader.receive_chunk().await.map_err(UploadError::Connection)?;
        }
        file.flush().await.map_err(unstorable)?;
        file.sync_all().await.map_err(unstorable)?;

        let name = random_hex(16);
        let (folder, destination) = (self.0.clone(), self.0.join(&name));
        let keeping = tokio::task::spawn_blocking(move || {
            path.persist(destination)?;
            folder.ancestors().take(2).try_for_each(sync_folder)
        });
        keeping.await.map_err(io::Error::from).flatten().map_err(unstorable)?;
        Ok(Content::File { name, bytes })
    }

    pub(crate) fn open(&self, content: Content) -> io::Result<Box<dyn Read + Send>> {
        let (name, bytes) = match content {
            Content::Inline(bytes) => return Ok(Box::new(Cursor::new(bytes))),
            Content::File { name, bytes } => (name, bytes),
        };
        let file = File::open(self.0.join(name))?;
        if file.metadata()?.len() != bytes {
            return Err(io::Error::other("its file in the state folder has been cut or changed"));
        }
        Ok(Box::new(file))
    }

    pub(crate) fn discard(&self, content: &Content) {
        if let Content::File { name, .. } = content {
            self.remove(name);
        }
    }

    pub(super) fn remove(&self, name: &str) {
        let path = self.0.join(name);
        fs::remove_file(&path).unwrap_or_else(|error| log::warn!("cannot delete {}: {error}", path.display()));
    }

    /// Deletes what a crash left behind. No upload may be under way.
    pub(super) fn sweep(&self, database: &Database) -> rusqlite::Result<()> {
        let Ok(entries) = fs::read_dir(&self.0) else { return Ok(()) };
        let known = database.all("SELECT file FROM attachments WHERE file NOT NULL", [], |row| row.get(0))?;
        let known: BTreeSet<String> = known.into_iter().collect();
        let names = entries.flatten().filter_map(|entry| entry.file_name().into_string().ok());
        names.filter(|name| !known.contains(name)).for_each(|name| self.remove(&name));
        Ok(())
    }
}

impl Database {
    pub fn attachment(&self, app: &AppId, kind: Attachment) -> rusqlite::Result<Option<Content>> {
        let sql = "SELECT file, file_bytes, content FROM attachments WHERE app = ?1 AND kind = ?2";
        self.first(sql, (self.number_of(app)?, kind_name(kind)), |row| {
            Ok(match row.get(0)? {
                Some(name) => Content::File { name, bytes: unsigned(row, 1)? },
                None => Content::Inline(row.get::<_, Vec<u8>>(2)?.into()),
            })
        })
    }
}

pub(super) fn kind_name(kind: Attachment) -> &'static str {
    match kind {
        Attachment::Plan => "plan",
        Attachment::Files => "files",
    }
}

pub(super) fn sync_folder(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}
