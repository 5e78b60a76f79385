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
use crate::records::{Batch, Facts, Found, Query, Written};

/// Between two steps of garbage collection, so that commits get most of the disk.
const GARBAGE_PAUSE: Duration = Duration::from_millis(5);
/// How long erased variables stay in the database's log. A run of short jobs shares one scrub.
const SCRUB_DELAY: Duration = Duration::from_secs(2);

enum Job {
    Run(Box<dyn FnOnce(&mut WriterThread) + Send>),
    /// The sender is dropped once the folder is free.
    Close(oneshot::Sender<()>),
}

/// Its queue needs no bound: the decider and the masters' log each send one batch at a time, and each connection asks
/// for one read.
#[derive(Clone)]
pub(crate) struct Writer {
    jobs: mpsc::Sender<Job>,
    is_on_reserve: Arc<AtomicBool>,
}

/// The store's thread has ended.
#[derive(Debug, thiserror::Error)]
#[error("the master is stopping")]
pub(crate) struct Closed;

impl Writer {
    pub(super) fn spawn(
        folder: StateFolder,
        retention: Option<Retention>,
        on_expired: impl Fn(Vec<AppId>) + Send + 'static,
    ) -> io::Result<Self> {
        let (sender, jobs) = mpsc::channel();
        let is_on_reserve = Arc::new(AtomicBool::new(folder.is_on_reserve()));
        let writing = WriterThread {
            folder,
            on_expired: Box::new(on_expired),
            is_on_reserve: is_on_reserve.clone(),
            retention: retention.map(|retention| (retention, Instant::now())),
            // The last master may have died between an erasure and its scrub.
            scrub_at: Some(Instant::now() + SCRUB_DELAY),
            has_failed: false,
        };
        thread::Builder::new().name("store".to_owned()).spawn(move || writing.run(&jobs))?;
        Ok(Self { jobs: sender, is_on_reserve })
    }

    /// For a single master. `report` is called on the store's thread.
    pub(crate) fn store(&self, batch: Box<Batch>, report: impl FnOnce(Written) + Send + 'static) {
        _ = self.jobs.send(Job::Run(Box::new(|thread| thread.store(batch, report))));
    }

    /// Stores what a decider that has stopped leaves behind.
    pub(crate) fn store_remainder(&self, last: Batch) {
        _ = self.jobs.send(Job::Run(Box::new(|thread| thread.store_remainder(last))));
    }

    /// Commits one entry of the masters' log, with its place there. It is decoded on the store's thread.
    pub(crate) async fn apply(
        &self,
        decode: impl FnOnce() -> io::Result<Batch> + Send + 'static,
        applied: String,
    ) -> io::Result<()> {
        let applying = self.run(move |thread| {
            let batch = decode()?;
            thread.folder.commit_at(&batch, Some(&applied)).map_err(io::Error::other)?;
            thread.plan_chores(&batch.facts);
            Ok(())
        });
        applying.await.map_err(io::Error::other)?
    }

    /// Whether some facts are in the reserve alone, where only [`Self::read`] sees them.
    pub(crate) fn is_on_reserve(&self) -> bool {
        self.is_on_reserve.load(Ordering::Acquire)
    }

    /// The error is the cause in words.
    pub(crate) fn read(&self, query: Query) -> impl Future<Output = Result<Found, String>> + use<> {
        let reading = self.run(move |thread| thread.folder.read(&query));
        async { reading.await.map_err(|closed| closed.to_string())? }
    }

    /// Does `work` between two commits.
    pub(crate) async fn with_folder<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut StateFolder) -> anyhow::Result<T> + Send + 'static,
    ) -> anyhow::Result<T> {
        self.run(|thread| work(&mut thread.folder)).await?
    }

    /// Unlocks the state folder.
    pub(crate) async fn close(&self) {
        let (closing, closed) = oneshot::channel();
        _ = self.jobs.send(Job::Close(closing));
        _ = closed.await;
    }

    fn run<T: Send + 'static, F: FnOnce(&mut WriterThread) -> T + Send + 'static>(
        &self,
        work: F,
    ) -> impl Future<Output = Result<T, Closed>> + use<T, F> {
        let (answer, answered) = oneshot::channel();
        _ = self.jobs.send(Job::Run(Box::new(|thread| _ = answer.send(work(thread)))));
        async { answered.await.map_err(|_| Closed) }
    }
}

struct WriterThread {
    folder: StateFolder,
    on_expired: Box<dyn Fn(Vec<AppId>) + Send>,
    is_on_reserve: Arc<AtomicBool>,
    /// With the time at which it is next applied.
    retention: Option<(Retention, Instant)>,
    scrub_at: Option<Instant>,
    /// Whether nothing of the latest batch was stored.
    has_failed: bool,
}

impl WriterThread {
    fn run(mut self, jobs: &mpsc::Receiver<Job>) {
        self.folder.refill_reserve();
        loop {
            let next_chore = self.retention.iter().map(|(_, at)| *at).chain(self.scrub_at).min();
            let patience = next_chore.map_or(Duration::MAX, |at| at.saturating_duration_since(Instant::now()));
            match jobs.recv_timeout(patience) {
                Ok(Job::Run(work)) => work(&mut self),
                Ok(Job::Close(_closing)) => return self.folder.close(),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
            self.scrub_when_due();
            self.note_reserve();
            self.apply_retention_when_due();
        }
    }

    fn store(&mut self, batch: Box<Batch>, report: impl FnOnce(Written)) {
        self.plan_chores(&batch.facts);
        let mut written = self.folder.write(batch);
        self.has_failed = matches!(written, Written::Nothing { .. });
        self.note_reserve();
        // The bulk of a stored batch is freed here, after the report and off the scheduling thread.
        let mut bulk = None;
        if let Written::Whole(batch) = &mut written {
            let tasks = Vec::from_iter(batch.facts.applications.values_mut().map(|app| mem::take(&mut app.tasks)));
            bulk = Some((tasks, mem::take(&mut batch.history)));
        }
        report(written);
        drop(bulk);
    }

    fn store_remainder(&mut self, last: Batch) {
        // A batch that failed may not be part of `last`, and the series must have no gap.
        if mem::take(&mut self.has_failed) {
            log::error!("the latest changes are lost, since the store has failed");
        } else if !last.is_empty() {
            self.plan_chores(&last.facts);
            match self.folder.write(Box::new(last)) {
                Written::Whole(_) => {}
                Written::FactsOnly { cause, .. } => log::error!("the latest history is lost: {cause}"),
                Written::Nothing { cause, .. } => log::error!("the latest changes are lost: {cause}"),
            }
        }
    }

    fn plan_chores(&mut self, facts: &Facts) {
        if facts.may_erase_variables() {
            self.scrub_at.get_or_insert(Instant::now() + SCRUB_DELAY);
        }
        if let Some((_, at)) = self.retention.as_mut().filter(|_| !facts.removed.is_empty()) {
            *at = Instant::now();
        }
    }

    fn note_reserve(&self) {
        self.is_on_reserve.store(self.folder.is_on_reserve(), Ordering::Release);
    }

    fn scrub_when_due(&mut self) {
        if self.scrub_at.is_some_and(|at| at <= Instant::now()) {
            // A reader in the way, or a full disk, passes.
            self.scrub_at = self.folder.scrub().is_err().then(|| Instant::now() + SCRUB_DELAY);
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
            (self.on_expired)(expired);
        }
        Ok(retention.retention_interval.0)
    }
}
