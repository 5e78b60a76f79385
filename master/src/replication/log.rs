//! One master's copy of the log, and its vote: a second SQLite database, on a thread of its own.
//!
//! The thread does its jobs in order, so a read sees every earlier write. An append returns before its sync, so that
//! the leader's disk and its followers' work at the same time.

use std::collections::VecDeque;
use std::fmt::Debug;
use std::ops::{Bound, Range, RangeBounds};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, mpsc};
use std::{fs, io, thread};

use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{LogState, RaftLogReader};
use rusqlite::{Connection, OptionalExtension};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::oneshot;

use super::types::{Entry, LogId, Types, Vote};
use crate::store::{Json, json, signed};

const FILE: &str = "log.db";
/// Entries hold users' variables, so what is purged is overwritten.
const SCHEMA: &str = "
    PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON;
    CREATE TABLE IF NOT EXISTS entries (position INTEGER PRIMARY KEY, entry TEXT NOT NULL);
    CREATE TABLE IF NOT EXISTS marks (name TEXT PRIMARY KEY, mark TEXT NOT NULL);";
const VOTE: &str = "vote";
const PURGED: &str = "purged";
/// The leader has one batch under way at a time, so a few entries serve every master that keeps up.
const CACHED_ENTRIES: usize = 8;

type Job = Box<dyn FnOnce(&Connection) + Send>;

#[derive(Clone)]
pub(super) struct Log {
    jobs: mpsc::Sender<Job>,
    path: Arc<PathBuf>,
    cache: Arc<Mutex<Cache>>,
}

/// What replication reads without waiting for the disk.
struct Cache {
    vote: Option<Vote>,
    /// The end of the log.
    latest: VecDeque<Entry>,
}

impl Log {
    pub(super) fn open(folder: &Path) -> io::Result<Self> {
        let path = folder.join(FILE);
        let opened = Connection::open(&path).and_then(|database| {
            database.execute_batch(SCHEMA)?;
            Ok((mark(&database, VOTE)?, database))
        });
        let (vote, database) = opened.map_err(|error| explain(&path, &error))?;
        let (jobs, queue) = mpsc::channel::<Job>();
        thread::Builder::new()
            .name("log".to_owned())
            .spawn(move || queue.into_iter().for_each(|job| job(&database)))?;
        Ok(Self { jobs, path: path.into(), cache: Mutex::new(Cache { vote, latest: VecDeque::new() }).into() })
    }

    pub(super) fn exists(folder: &Path) -> bool {
        folder.join(FILE).exists()
    }

    pub(super) fn delete(folder: &Path) -> io::Result<()> {
        for suffix in ["-wal", "-shm", ""] {
            match fs::remove_file(folder.join(format!("{FILE}{suffix}"))) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                Ok(()) | Err(_) => {}
            }
        }
        Ok(())
    }

    fn cache(&self) -> MutexGuard<'_, Cache> {
        self.cache.lock().expect("a panic ends the process")
    }

    fn start<T>(
        &self,
        work: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
        report: impl FnOnce(io::Result<T>) + Send + 'static,
    ) {
        let path = self.path.clone();
        _ = self.jobs.send(Box::new(move |database| report(work(database).map_err(|error| explain(&path, &error)))));
    }

    async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let (answer, answered) = oneshot::channel();
        self.start(work, |result| _ = answer.send(result));
        answered.await.map_err(io::Error::other)?
    }
}

impl RaftLogReader<Types> for Log {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<Entry>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        let Range { start, end } = half_open(&range);
        {
            let latest = &self.cache().latest;
            if latest.front().is_some_and(|first| first.log_id.index <= start) {
                return Ok(latest.iter().filter(|entry| range.contains(&entry.log_id.index)).cloned().collect());
            }
        }
        let sql = "SELECT entry FROM entries WHERE position >= ?1 AND position < ?2 ORDER BY position";
        self.run(move |database| {
            database.prepare_cached(sql)?.query_map([signed(start), signed(end)], |row| json(row, 0))?.collect()
        })
        .await
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.cache().vote)
    }
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        self.run(|database| {
            let sql = "SELECT entry FROM entries ORDER BY position DESC LIMIT 1";
            let last: Option<Entry> = database.query_row(sql, [], |row| json(row, 0)).optional()?;
            let purged = mark(database, PURGED)?;
            Ok(LogState { last_purged_log_id: purged, last_log_id: last.map(|entry| entry.log_id).or(purged) })
        })
        .await
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        let vote = *vote;
        self.run(move |database| set_mark(database, VOTE, &vote)).await?;
        self.cache().vote = Some(vote);
        Ok(())
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
    {
        let entries = Vec::from_iter(entries);
        let latest = &mut self.cache().latest;
        latest.extend(entries.iter().cloned());
        latest.drain(..latest.len().saturating_sub(CACHED_ENTRIES));
        let write = move |database: &Connection| {
            let transaction = database.unchecked_transaction()?;
            for entry in &entries {
                let values = (signed(entry.log_id.index), Json(entry));
                database.prepare_cached("REPLACE INTO entries VALUES (?1, ?2)")?.execute(values)?;
            }
            transaction.commit()
        };
        self.start(write, |result| callback.io_completed(result));
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        let first_gone = last.map_or(0, |last| last.index + 1);
        self.cache().latest.retain(|entry| entry.log_id.index < first_gone);
        let sql = "DELETE FROM entries WHERE position >= ?1";
        self.run(move |database| database.execute(sql, [signed(first_gone)]).map(drop)).await
    }

    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        self.cache().latest.retain(|entry| entry.log_id.index > last.index);
        let purge = move |database: &Connection| {
            let transaction = database.unchecked_transaction()?;
            database.execute("DELETE FROM entries WHERE position <= ?1", [signed(last.index)])?;
            set_mark(database, PURGED, &last)?;
            transaction.commit()?;
            database.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(()))
        };
        // Not awaited: Raft would send no heartbeat meanwhile, and an entry that stays longer does no harm.
        self.start(purge, |purged| purged.unwrap_or_else(|error| log::warn!("cannot shorten the log: {error}")));
        Ok(())
    }
}

fn half_open(range: &impl RangeBounds<u64>) -> Range<u64> {
    const END: u64 = i64::MAX.cast_unsigned();
    let start = match range.start_bound() {
        Bound::Included(first) => *first,
        Bound::Excluded(before) => before.saturating_add(1),
        Bound::Unbounded => 0,
    };
    let end = match range.end_bound() {
        Bound::Included(last) => last.saturating_add(1),
        Bound::Excluded(end) => *end,
        Bound::Unbounded => END,
    };
    start.min(END)..end.min(END)
}

fn mark<T: DeserializeOwned>(database: &Connection, name: &str) -> rusqlite::Result<Option<T>> {
    database.query_row("SELECT mark FROM marks WHERE name = ?1", [name], |row| json(row, 0)).optional()
}

fn set_mark(database: &Connection, name: &str, mark: &impl Serialize) -> rusqlite::Result<()> {
    database.execute("REPLACE INTO marks VALUES (?1, ?2)", (name, Json(mark))).map(drop)
}

fn explain(path: &Path, error: &rusqlite::Error) -> io::Error {
    io::Error::other(format!("cannot use {}: {error}", path.display()))
}
