//! The files that a job ships to its workers.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufWriter, Seek, Write};
use std::path::{Path, PathBuf};

use anyhow::Context;
use hearth_common::protocol::MAX_ATTACHMENT_BYTES;
use hearth_common::units::Size;

use super::mistake::Mistake;

/// Absolute paths, by the names that they get on a worker.
#[derive(Debug, Default)]
pub(crate) struct Shipment(BTreeMap<PathBuf, PathBuf>);

impl Shipment {
    /// `folder` is the job's own, which is shipped as its contents so that relative paths still lead to them.
    pub(super) fn add(&mut self, path: PathBuf, folder: Option<&Path>) -> Result<(), Mistake> {
        let name = path.file_name().filter(|_| folder != Some(&path)).map_or(Path::new("."), Path::new).to_owned();
        self.insert(name, path, "ship their folders instead")
    }

    /// For a file of a Spark program, which may have another name on the worker.
    pub(crate) fn add_as(&mut self, name: &str, path: PathBuf) -> anyhow::Result<()> {
        self.insert(name.into(), path, "rename one, as with FILE#NAME").map_err(|mistake| anyhow::anyhow!("{mistake}"))
    }

    fn insert(&mut self, name: PathBuf, path: PathBuf, if_name_is_taken: &str) -> Result<(), Mistake> {
        let unshippable =
            |cause: &dyn std::fmt::Display| Mistake::missing_file(format!("cannot ship {}: {cause}", path.display()));
        let metadata = path.metadata().map_err(|error| unshippable(&error))?;
        if !metadata.is_file() && !metadata.is_dir() {
            return Err(unshippable(&"it is neither a file nor a folder"));
        }
        match self.0.insert(name, path.clone()) {
            Some(other) if other != path => {
                Err(unshippable(&format!("{} has the same name", other.display())).fix(if_name_is_taken))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// A tar archive in a file with no name. Links are followed, since their targets are not on the workers.
pub(crate) fn pack(shipment: &Shipment) -> anyhow::Result<File> {
    let file = tempfile::tempfile().context("cannot make a temporary file for the shipped files")?;
    let mut archive = tar::Builder::new(BufWriter::new(Bounded { file, room: MAX_ATTACHMENT_BYTES }));
    for (name, path) in &shipment.0 {
        let added =
            if path.is_dir() { archive.append_dir_all(name, path) } else { archive.append_path_with_name(path, name) };
        added.with_context(|| format!("cannot ship {}", path.display()))?;
    }
    let mut file = archive.into_inner()?.into_inner().map_err(io::IntoInnerError::into_error)?.file;
    file.rewind()?;
    Ok(file)
}

struct Bounded {
    file: File,
    room: u64,
}

impl Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let full = || io::Error::other(format!("shipped files may come to {} at most", Size(MAX_ATTACHMENT_BYTES)));
        self.room = self.room.checked_sub(bytes.len() as u64).ok_or_else(full)?;
        self.file.write_all(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
