//! The thread that writes the store, and applies retention between commits.

use std::io;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use hearth_common::ids::AppId;
use hearth_common::time::Timestamp;
use tokio::sync::oneshot;

use super::folder::StateFolder;
use super::retention::Retention;
use crate::records::Changes;

/// Between two steps of garbage collection, so that commits get most of the disk.
const GARBAGE_PAUSE: Duration = Duration::from_millis(5);

pub(crate) enum StoreReport {
    Stored(Box<Changes>),
    Failed(Box<Changes>, String),
    Expired(Vec<AppId>),
}

enum Job {
    Store(Box<Changes>),
    /// The sender is dropped once the folder is free.
    Close(Box<Changes>, oneshot::Sender<()>),
}

/// Its queue needs no bound, since the decider sends one batch at a time.
pub(crate) struct Writer(mpsc::Sender<Job>);

impl Writer {
    /// Without `retention`, everything is kept.
    pub(crate) fn spawn(
        folder: StateFolder,
        retention: Option<Retention>,
        report: impl Fn(StoreReport) + Send + 'static,
    ) -> io::Result<Self> {
        let (sender, jobs) = mpsc::channel();
        let scribe = Scribe { folder, retention, report, tidy_at: Instant::now(), has_failed: false };
        thread::Builder::new().name("store".to_owned()).spawn(move || scribe.run(&jobs))?;
        Ok(Self(sender))
    }

    pub(crate) fn store(&self, changes: Box<Changes>) {
        _ = self.0.send(Job::Store(changes));
    }

    /// Stores `last`, and unlocks the state folder.
    pub(crate) fn close(&self, last: Changes) -> impl Future<Output = ()> + use<> {
        let (closing, closed) = oneshot::channel();
        _ = self.0.send(Job::Close(Box::new(last), closing));
        async { _ = closed.await }
    }
}

struct Scribe<F> {
    folder: StateFolder,
    retention: Option<Retention>,
    report: F,
    tidy_at: Instant,
    has_failed: bool,
}

impl<F: Fn(StoreReport)> Scribe<F> {
    fn run(mut self, jobs: &mpsc::Receiver<Job>) {
        loop {
            let patience = match self.retention {
                Some(_) => self.tidy_at.saturating_duration_since(Instant::now()),
                None => Duration::MAX,
            };
            match jobs.recv_timeout(patience) {
                Ok(Job::Store(changes)) => self.store(changes),
                Ok(Job::Close(last, _closing)) => return self.close(&last),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
            if let Some(retention) = self.retention.as_ref().filter(|_| self.tidy_at <= Instant::now()) {
                let pause = self.tidy(retention).unwrap_or_else(|error| {
                    log::warn!("cannot apply retention: {error}");
                    retention.retention_interval.0
                });
                self.tidy_at = Instant::now() + pause;
            }
        }
    }

    fn store(&mut self, mut changes: Box<Changes>) {
        let committed = self.folder.commit(&changes);
        self.has_failed = committed.is_err();
        if let Err(cause) = committed {
            return (self.report)(StoreReport::Failed(changes, cause));
        }
        if changes.applications.values().any(Option::is_none) {
            self.tidy_at = Instant::now();
        }
        // Freed here, off the scheduling thread.
        let events = std::mem::take(&mut changes.events);
        (self.report)(StoreReport::Stored(changes));
        drop(events);
    }

    /// Does one chore, and returns the time until the next.
    fn tidy(&self, retention: &Retention) -> rusqlite::Result<Duration> {
        if let Some(files) = self.folder.database.collect_garbage()? {
            files.iter().for_each(|file| self.folder.attachments().remove(file));
            return Ok(GARBAGE_PAUSE);
        }
        let expired = self.folder.database.expired(retention, Timestamp::now())?;
        if !expired.is_empty() {
            (self.report)(StoreReport::Expired(expired));
        }
        Ok(retention.retention_interval.0)
    }

    fn close(mut self, last: &Changes) {
        // A batch that failed may not be part of `last`, and the series must have no gap.
        let committed = match (self.has_failed, last.is_empty()) {
            (true, _) => Err("the store has failed".to_owned()),
            (false, true) => Ok(()),
            (false, false) => self.folder.commit(last),
        };
        committed.unwrap_or_else(|cause| log::error!("the latest changes are lost: {cause}"));
        self.folder.checkpoint().unwrap_or_else(|error| log::warn!("cannot tidy the store's log: {error}"));
    }
}
