//! The queue file, in Hearth's TOML or as YARN's `fair-scheduler.xml`.

use std::path::{Path, PathBuf};

use hearth_common::view::{Amount, QueueView};

use crate::scheduler::{QueueConfig, steady_queues};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct QueueFile {
    pub config: QueueConfig,
    /// What the file says that Hearth does not apply, each on one line.
    pub warnings: Vec<String>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}: {problem}", path.display())]
pub struct QueueFileError {
    path: PathBuf,
    problem: String,
}

pub fn read(_path: &Path) -> Result<QueueFile, QueueFileError> {
    Ok(QueueFile::default())
}

/// What the queue file at `path` means.
pub fn describe_queue_file(path: &Path, cluster: Amount) -> anyhow::Result<(Vec<QueueView>, Vec<String>)> {
    let file = read(path)?;
    Ok((steady_queues(&file.config, cluster), file.warnings))
}
