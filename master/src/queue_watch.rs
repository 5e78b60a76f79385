//! Reading the queue file, and reading it again while the master runs.

use std::path::{Path, PathBuf};
use std::time::Duration;

use hearth_common::access::Principal;
use hearth_common::protocol::{Envelope, QueueOffer, RefusalKind, call};
use tokio::sync::watch;

use crate::handle::MasterHandle;
use crate::queue_file::{self, QueueFile, QueueFileError};

/// A mistake may quote the file, and is stored and shown.
const MAX_MISTAKE_BYTES: usize = 4 << 10;

pub(crate) struct QueueWatch {
    path: PathBuf,
    /// The reading that was last acted on.
    known: Result<QueueFile, QueueFileError>,
}

impl QueueWatch {
    /// With the text of the file.
    pub(crate) fn open(path: &Path) -> Result<(Self, String), QueueFileError> {
        let file = queue_file::read(path)?;
        log_warnings(path, &file);
        let text = file.text.clone();
        Ok((Self { path: path.to_owned(), known: Ok(file) }, text))
    }

    /// Polls, because the file may be on a network file system, or be replaced through a link.
    pub(crate) async fn run(mut self, interval: Duration, offer: watch::Sender<QueueOffer>) {
        /// An editor may be half way through saving, so a change counts once it reads the same after this long.
        const SETTLING: Duration = Duration::from_millis(100);
        loop {
            tokio::time::sleep(interval).await;
            let Some(changed) = self.read().await.filter(|reading| *reading != self.known) else { continue };
            tokio::time::sleep(SETTLING).await;
            if self.read().await.as_ref() != Some(&changed) {
                continue;
            }
            match self.judge(&changed) {
                Ok(file) => {
                    log::info!("reloaded the queues from {}", self.path.display());
                    log_warnings(&self.path, file);
                    offer.send_modify(|offer| (offer.text, offer.mistake) = (Some(file.text.clone()), None));
                }
                Err(mut mistake) => {
                    log::error!("the queues stay as they were: {mistake}");
                    mistake.truncate(mistake.floor_char_boundary(MAX_MISTAKE_BYTES));
                    offer.send_modify(|offer| offer.mistake = Some(mistake));
                }
            }
            self.known = changed;
        }
    }

    fn judge<'a>(&self, reading: &'a Result<QueueFile, QueueFileError>) -> Result<&'a QueueFile, String> {
        match reading {
            // An editor may have truncated it.
            Ok(file) if file.text.trim().is_empty() => {
                Err(format!("{} is blank; to remove all queues, write `[queues.default]` in it", self.path.display()))
            }
            Ok(file) => Ok(file),
            Err(error) => Err(error.to_string()),
        }
    }

    async fn read(&self) -> Option<Result<QueueFile, QueueFileError>> {
        let path = self.path.clone();
        tokio::task::spawn_blocking(move || queue_file::read(&path)).await.ok()
    }
}

/// Tells the leader of this master's queue file, at first and after each change.
pub(crate) async fn offer_queues(handle: MasterHandle, mut own: watch::Receiver<QueueOffer>) {
    const PAUSE: Duration = Duration::from_secs(1);
    loop {
        let offer = Envelope::new(call::offer_queues(own.borrow_and_update().clone()));
        match handle.ask(&Principal::Master, offer).await {
            Err(refusal) if refusal.kind == RefusalKind::Unavailable => {
                tokio::time::sleep(PAUSE).await;
                continue;
            }
            Err(refusal) => log::error!("the queues stay as they were: {refusal}"),
            Ok(_) => {}
        }
        if own.changed().await.is_err() {
            return;
        }
    }
}

fn log_warnings(path: &Path, file: &QueueFile) {
    file.warnings.iter().for_each(|warning| log::warn!("{}: {warning}", path.display()));
}
