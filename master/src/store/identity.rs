//! Which master a state folder is. It stays out of the database, which other masters and backups get copies of.

use std::fs;
use std::io::{self, ErrorKind, Write};
use std::path::Path;

use hearth_common::model::ids::MasterId;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use super::blobs::sync_folder;

const FILE: &str = "identity.json";

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct FolderIdentity {
    pub id: MasterId,
    /// The id of the cluster's first master.
    pub cluster: MasterId,
}

impl FolderIdentity {
    /// Of a new cluster's first master.
    pub(crate) fn draw() -> Self {
        let id = MasterId::random();
        Self { id, cluster: id }
    }

    pub(crate) fn load(folder: &Path) -> io::Result<Option<Self>> {
        match fs::read(folder.join(FILE)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            json => Ok(serde_json::from_slice(&json?)?),
        }
    }

    pub(crate) fn save(self, folder: &Path) -> io::Result<()> {
        let mut file = NamedTempFile::new_in(folder)?;
        file.write_all(&serde_json::to_vec(&self)?)?;
        file.as_file().sync_all()?;
        file.persist(folder.join(FILE))?;
        sync_folder(folder)
    }
}
