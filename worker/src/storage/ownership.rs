//! Whose an application is, kept for as long as its logs, so that the port can say who may read them.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use hearth_common::access::Ownership;
use hearth_common::home::create_private_dir;
use serde::{Deserialize, Serialize};

/// In the application's folder within the worker's own area, where no other account can change it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct OwnershipFile(PathBuf);

/// Its methods block the thread.
impl OwnershipFile {
    pub(super) fn within(application: &Path) -> Self {
        Self(application.join("ownership.json"))
    }

    pub(crate) fn read(&self) -> Option<Ownership> {
        serde_json::from_slice(&fs::read(&self.0).ok()?).ok()
    }

    /// Several keepers may do this at once.
    pub(crate) fn write(&self, ownership: &Ownership) -> io::Result<()> {
        if self.read().as_ref() == Some(ownership) {
            return Ok(());
        }
        let folder = self.0.with_file_name("");
        create_private_dir(&folder)?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(&serde_json::to_vec(ownership)?)?;
        file.persist(&self.0).map(drop).map_err(|failure| failure.error)
    }

    /// With its folder, if that holds nothing else.
    pub(super) fn remove(&self) {
        _ = fs::remove_file(&self.0);
        self.0.parent().map(fs::remove_dir);
    }
}
