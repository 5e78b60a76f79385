//! The thread that writes the store, and does its chores between commits.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{io, mem, thread};

use hearth_common::model::ids::AppId;
use hearth_common::time::Timestamp;
use tokio::sync::oneshot;

use super::folder::StateFolder;
use super::retention::Retention;
use crate::records::{Batch, Found, Query, Written};

/// Between two steps of garbage collection, so that commits get most of the disk.
const GARBAGE_PAUSE: Duration = Duration::from_millis(5);
/// How long erased variables stay in the database's log. A run of short jobs shares one scrub.
const SCRUB_DELAY: Duration = Duration::from_secs(2);

pub(crate) enum StoreReport {
    Written(Written),
    Expired(Vec<AppId>),
}

enum Job {
    Store(Box<Batch>),
    Read(Query, oneshot::Sender<Result<Found, String>>),
    /// The sender is dropped once the folder is free.
    Close(Box<Batch>, oneshot::Sender<()>),
}

/// Its queue needs no bound: the decider sends one batch at a time, and each connection asks for one read.
pub(crate) struct Writer {
    jobs: mpsc::Sender<Job>,
    is_on_reserve: Arc<AtomicBool>,
}

impl Writer {
    /// Without `retention`, everything is kept.
    pub(crate) fn spawn(
        folder: StateFolder,
        retention: Option<Retention>,
        report: impl Fn(StoreReport) + Send + 'static,
    ) -> io::Result<Self> {
        let (sender, jobs) = mpsc::channel();
        let is_on_reserve = Arc::new(AtomicBool::new(folder.is_on_reserve()));
        let writing = WriterThread {
            folder,
            report,
            is_on_reserve: is_on_reserve.clone(),
            retention: retention.map(|retention| (retention, Instant::now())),
            // The last master may have died between an erasure and its scrub.
            scrub_at: Some(Instant::now() + SCRUB_DELAY),
            has_failed: false,
        };
        thread::Builder::new().name("store".to_owned()).spawn(move || writing.run(&jobs))?;
        Ok(Self { jobs: sender, is_on_reserve })
    }

    pub(crate) fn store(&self, batch: Box<Batch>) {
        _ = self.jobs.send(Job::Store(batch));
    }

    /// Whether some facts are in the reserve alone, where only [`Self::read`] sees them.
    pub(crate) fn is_on_reserve(&self) -> bool {
        self.is_on_reserve.load(Ordering::Acquire)
    }

    /// The error is the cause in words.
    pub(crate) fn read(&self, query: Query) -> impl Future<Output = Result<Found, String>> + use<> {
        let (answer, found) = oneshot::channel();
        _ = self.jobs.send(Job::Read(query, answer));
        async { found.await.map_err(|_| "the master is stopping".to_owned())? }
    }

    /// Stores `last`, and unlocks the state folder.
    pub(crate) fn close(&self, last: Batch) -> impl Future<Output = ()> + use<> {
        let (closing, closed) = oneshot::channel();
        _ = self.jobs.send(Job::Close(Box::new(last), closing));
        async { _ = closed.await }
    }
}

struct WriterThread<F> {
    folder: StateFolder,
    report: F,
    is_on_reserve: Arc<AtomicBool>,
    /// With the time at which it is next applied.
    retention: Option<(Retention, Instant)>,
    scrub_at: Option<Instant>,
    /// Whether nothing of the latest batch was stored.
    has_failed: bool,
}

impl<F: Fn(StoreReport)> WriterThread<F> {
    fn run(mut self, jobs: &mpsc::Receiver<Job>) {
        self.folder.refill_reserve();
        loop {
            let next_chore = self.retention.iter().map(|(_, at)| *at).chain(self.scrub_at).min();
            let patience = next_chore.map_or(Duration::MAX, |at| at.saturating_duration_since(Instant::now()));
            match jobs.recv_timeout(patience) {
                Ok(Job::Store(batch)) => self.store(batch),
                Ok(Job::Read(query, answer)) => _ = answer.send(self.folder.read(&query)),
                Ok(Job::Close(last, _closing)) => return self.close(last),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
            self.scrub_when_due();
            self.apply_retention_when_due();
        }
    }

    fn store(&mut self, batch: Box<Batch>) {
        if batch.facts.may_erase_variables() {
            self.scrub_at.get_or_insert(Instant::now() + SCRUB_DELAY);
        }
        let mut written = self.folder.write(batch);
        self.has_failed = matches!(written, Written::Nothing { .. });
        self.is_on_reserve.store(self.folder.is_on_reserve(), Ordering::Release);
        // The bulk of a stored batch is freed here, after the report and off the scheduling thread.
        let mut bulk = None;
        if let Written::Whole(batch) = &mut written {
            if let Some((_, at)) = self.retention.as_mut().filter(|_| !batch.facts.removed.is_empty()) {
                *at = Instant::now();
            }
            let tasks = Vec::from_iter(batch.facts.applications.values_mut().map(|app| mem::take(&mut app.tasks)));
            bulk = Some((tasks, mem::take(&mut batch.history)));
        }
        (self.report)(StoreReport::Written(written));
        drop(bulk);
    }

    fn scrub_when_due(&mut self) {
        if self.scrub_at.is_some_and(|at| at <= Instant::now()) {
            // A reader in the way, or a full disk, passes.
            self.scrub_at = self.folder.scrub().is_err().then(|| Instant::now() + SCRUB_DELAY);
            self.is_on_reserve.store(self.folder.is_on_reserve(), Ordering::Release);
        }
    }

    fn apply_retention_when_due(&mut self) {
        let Some((retention, _)) = self.retention.take_if(|(_, at)| *at <= Instant::now()) else { return };
        let pause = self.apply_retention(&retention).unwrap_or_else(|error| {
            log::warn!("cannot apply retention: {error}");
            retention.retention_interval.0
        });
        self.retention = Some((retention, Instant::now() + pause));
    }

    /// Does one step, and returns the time until the next.
    fn apply_retention(&self, retention: &Retention) -> rusqlite::Result<Duration> {
        if self.folder.is_on_reserve() {
            return Ok(retention.retention_interval.0);
        }
        if self.folder.collect_garbage()? || self.folder.database.expire_usage(Timestamp::wall())? {
            return Ok(GARBAGE_PAUSE);
        }
        self.folder.refill_reserve();
        let expired = self.folder.database.expired(retention, Timestamp::wall())?;
        if !expired.is_empty() {
            (self.report)(StoreReport::Expired(expired));
        }
        Ok(retention.retention_interval.0)
    }

    fn close(mut self, last: Box<Batch>) {
        // A batch that failed may not be part of `last`, and the series must have no gap.
        if self.has_failed {
            log::error!("the latest changes are lost, since the store has failed");
        } else if !last.is_empty() {
            match self.folder.write(last) {
                Written::Whole(_) => {}
                Written::FactsOnly { cause, .. } => log::error!("the latest history is lost: {cause}"),
                Written::Nothing { cause, .. } => log::error!("the latest changes are lost: {cause}"),
            }
        }
        self.folder.close();
    }
}
