//! The state folder: who may use it, and whether what is in it can be trusted.
//!
//! SQLite takes an empty file for a new database, and a log that was cut short for an older one. So the database
//! gets its name only once it has its tables, and a file beside it counts the commits that it must hold.

use std::fs::{File, OpenOptions, TryLockError};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{self, Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail, ensure};
use hearth_common::home::create_private_dir;
use hearth_common::text::count;
use rusqlite::ErrorCode;
use tempfile::NamedTempFile;

use super::attachments::{Attachments, sync_folder};
use super::database::{Database, VERSION};
use crate::records::{Changes, Snapshot};

const DATABASE: &str = "master.db";
const LOG: &str = "master.db-wal";
const COMMIT_COUNT: &str = "commits";
const LOCK: &str = "lock";
const ATTACHMENTS: &str = "attachments";
/// What the write-ahead log shrinks to after a burst.
const IDLE_LOG_BYTES: u32 = 8 << 20;

/// When commits start to survive a power failure. They always survive the end of the process.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Durability {
    Always,
    /// For an embedded run, which may be over in less time than a few syncs take.
    After(Duration),
}

pub(crate) struct StateFolder {
    path: PathBuf,
    pub(super) database: Database,
    commit_count: File,
    sync_from: Option<Instant>,
    _lock: File,
}

impl StateFolder {
    pub(crate) fn open(path: &Path, durability: Durability) -> anyhow::Result<(Self, Snapshot)> {
        let unusable = || format!("cannot use the state folder {}", path.display());
        let path = path::absolute(path).with_context(unusable)?;
        let lock = create_private_dir(&path).and_then(|()| open_file(&path.join(LOCK))).with_context(unusable)?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => {
                bail!("another master is using {}: stop it, or give this one its own --state-dir", path.display())
            }
            locked => locked.with_context(unusable)?,
        }
        if [DATABASE, LOG, COMMIT_COUNT].iter().all(|name| !path.join(name).exists()) {
            create_database(&path, durability).with_context(unusable)?;
        }
        let (database, snapshot) = open_database(&path)?;
        let commit_count = open_file(&path.join(COMMIT_COUNT)).with_context(unusable)?;
        let sync_from = match durability {
            Durability::Always => None,
            Durability::After(delay) => Some(Instant::now() + delay),
        };
        let synchronous = if sync_from.is_some() { "OFF" } else { "FULL" };
        let settings = format!("PRAGMA synchronous = {synchronous}; PRAGMA journal_size_limit = {IDLE_LOG_BYTES}");
        database.0.execute_batch(&settings).with_context(unusable)?;

        let folder = Self { path: path.clone(), database, commit_count, sync_from, _lock: lock };
        folder.attachments().sweep(&folder.database).with_context(unusable)?;
        Ok((folder, snapshot))
    }

    pub(crate) fn attachments(&self) -> Attachments {
        Attachments(self.path.join(ATTACHMENTS))
    }

    pub(crate) fn database_path(&self) -> PathBuf {
        self.path.join(DATABASE)
    }

    /// The error is the cause in words.
    pub(super) fn commit(&mut self, changes: &Changes) -> Result<(), String> {
        let commits = self.sync_when_due().and_then(|()| Ok(self.database.apply(changes)?));
        let commits =
            commits.map_err(|error| format!("cannot write to {}: {error}", self.database_path().display()))?;
        // Not synced: it may fall behind the database, which is harmless, but it cannot get ahead.
        _ = self.commit_count.write_all_at(format!("{commits:020}\n").as_bytes(), 0);
        Ok(())
    }

    fn sync_when_due(&mut self) -> anyhow::Result<()> {
        if self.sync_from.is_some_and(|from| from <= Instant::now()) {
            self.database.0.execute_batch("PRAGMA synchronous = FULL")?;
            self.checkpoint()?;
            sync_folder(&self.path)?;
            self.sync_from = None;
        }
        Ok(())
    }

    /// Moves the log into the database file.
    pub(super) fn checkpoint(&self) -> rusqlite::Result<()> {
        self.database.0.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(()))
    }
}

fn open_file(path: &Path) -> io::Result<File> {
    OpenOptions::new().create(true).truncate(false).write(true).open(path)
}

fn create_database(folder: &Path, durability: Durability) -> anyhow::Result<()> {
    let file = NamedTempFile::new_in(folder)?;
    let database = Database::open(file.path())?;
    database.0.execute_batch("PRAGMA synchronous = OFF; PRAGMA journal_mode = OFF")?;
    database.create_schema()?;
    database.0.execute_batch("PRAGMA journal_mode = WAL")?;
    drop(database);
    if durability == Durability::Always {
        file.as_file().sync_all()?;
    }
    file.persist(folder.join(DATABASE))?;
    if durability == Durability::Always {
        folder.ancestors().take(2).try_for_each(sync_folder).or_else(|_| sync_folder(folder))?;
    }
    Ok(())
}

fn open_database(folder: &Path) -> anyhow::Result<(Database, Snapshot)> {
    let (path, shown) = (folder.join(DATABASE), folder.display());
    let damaged = |cause: &dyn std::fmt::Display| {
        anyhow!(
            "the store in {shown} is damaged: {cause}. Restore the folder from a backup, or move it away to start empty"
        )
    };
    let explain = |error: rusqlite::Error| match error.sqlite_error_code() {
        None | Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase | ErrorCode::Unknown) => damaged(&error),
        Some(_) => anyhow!("cannot open {}: {error}", path.display()),
    };
    // SQLite would delete the log of an empty file, and with it all that could be salvaged.
    ensure!(path.metadata().is_ok_and(|file| file.len() > 0), damaged(&format!("{DATABASE} is empty or missing")));
    let database = Database::open(&path).map_err(explain)?;
    let version: u32 = database.0.pragma_query_value(None, "user_version", |row| row.get(0)).map_err(explain)?;
    ensure!(version > 0, damaged(&format!("{DATABASE} is not one of Hearth's")));
    ensure!(
        version == VERSION,
        "the store in {shown} has version {version} and this master reads version {VERSION}: \
         run the release that wrote it, or move the folder away to start empty"
    );

    let commits = database.commits().map_err(explain)?;
    let expected = std::fs::read_to_string(folder.join(COMMIT_COUNT)).ok().and_then(|text| text.trim().parse().ok());
    if commits > 0 || expected.is_some() {
        let verdict: String = database.0.query_row("PRAGMA quick_check(1)", [], |row| row.get(0)).map_err(explain)?;
        ensure!(verdict == "ok", damaged(&verdict.replace('\n', " ")));
    }
    let missing = expected.map_or(0, |expected: u64| expected.saturating_sub(commits));
    ensure!(
        missing == 0,
        "the store in {shown} is damaged: it has lost its last {}. Restore the folder from a backup, \
         or delete the file `{COMMIT_COUNT}` in it to go on with what is left",
        count(missing, "commit")
    );
    let snapshot = database.snapshot().map_err(explain)?;
    Ok((database, snapshot))
}
