//! Reading the queue file, and reading it again while the master runs.

use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::queue_file::{self, QueueFile, QueueFileError};
use crate::scheduler::QueueConfig;

pub(crate) struct QueueWatch {
    path: PathBuf,
    /// The reading that was last acted on.
    known: Result<QueueFile, QueueFileError>,
}

impl QueueWatch {
    pub(crate) fn open(path: &Path) -> Result<(Self, QueueConfig), QueueFileError> {
        let file = queue_file::read(path)?;
        log_warnings(path, &file);
        let config = file.config.clone();
        Ok((Self { path: path.to_owned(), known: Ok(file) }, config))
    }

    /// Polls, because the file may be on a network file system, or be replaced through a link.
    pub(crate) async fn run(mut self, interval: Duration, apply: impl Fn(QueueConfig)) {
        /// An editor may be half way through saving, so a change counts once it reads the same after this long.
        const SETTLING: Duration = Duration::from_millis(100);
        loop {
            tokio::time::sleep(interval).await;
            let Some(changed) = self.read().await.filter(|reading| *reading != self.known) else { continue };
            tokio::time::sleep(SETTLING).await;
            if self.read().await.as_ref() != Some(&changed) {
                continue;
            }
            match &changed {
                Ok(file) if file.is_blank => log::error!(
                    "the queues stay as they were: {} is blank; to remove them all, write `[queues.default]` in it",
                    self.path.display()
                ),
                Ok(file) => {
                    log::info!("reloaded the queues from {}", self.path.display());
                    log_warnings(&self.path, file);
                    apply(file.config.clone());
                }
                Err(error) => log::error!("the queues stay as they were: {error}"),
            }
            self.known = changed;
        }
    }

    async fn read(&self) -> Option<Result<QueueFile, QueueFileError>> {
        let path = self.path.clone();
        tokio::task::spawn_blocking(move || queue_file::read(&path)).await.ok()
    }
}

fn log_warnings(path: &Path, file: &QueueFile) {
    file.warnings.iter().for_each(|warning| log::warn!("{}: {warning}", path.display()));
}
