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

use super::blobs::{BlobFolder, sync_folder};
use super::database::{Database, VERSION};
use super::image::Image;
use super::migration;
use super::reserve::Reserve;
use crate::records::{Batch, Found, Query, Snapshot, Written};

pub(crate) const DATABASE: &str = "master.db";
const LOG: &str = "master.db-wal";
const COMMIT_COUNT: &str = "commits";
const LOCK: &str = "lock";
pub(crate) const ATTACHMENTS: &str = "attachments";
const RESERVE: &str = "reserve";
const RESERVE_BYTES: u64 = 16 << 20;
const EMBEDDED_RESERVE_BYTES: u64 = 4 << 20;
/// How long the database is left alone after it has refused a write, since each try repeats all that is pending.
const DATABASE_RETRY_DELAY: Duration = Duration::from_millis(500);
/// What the write-ahead log shrinks to after a burst.
const IDLE_LOG_BYTES: u32 = 8 << 20;
const BUSY_TIMEOUT: Duration = Duration::from_secs(5);
/// Among several masters, a blob's file comes before the entry that names it. This is long enough for any upload.
const STRAY_BLOB_AGE: Duration = Duration::from_secs(3_600);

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
    reserve: Reserve,
    commit_count: File,
    /// The number of the latest write. One that failed may yet turn up after a crash, so its number is not reused.
    last_number: u64,
    /// When and why the database refused the latest write that it was offered.
    refusal: Option<(Instant, String)>,
    durability: Durability,
    sync_from: Option<Instant>,
    /// Its commits repeat the masters' log, which is synced already. So they are neither synced nor counted.
    follows_log: bool,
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
        let database = open_database(&path)?;
        let capacity = if durability == Durability::Always { RESERVE_BYTES } else { EMBEDDED_RESERVE_BYTES };
        let commits = database.commits().map_err(|error| explain(&path, &error))?;
        let (reserve, last_number) = Reserve::open(path.join(RESERVE), capacity, commits)
            .map_err(|error| damaged(&path, &format!("cannot read its folder `{RESERVE}`: {error}")))?;
        let snapshot =
            database.read_with(reserve.facts(), Database::snapshot).map_err(|error| explain(&path, &error))?;
        let commit_count = open_file(&path.join(COMMIT_COUNT)).with_context(unusable)?;
        let sync_from = match durability {
            Durability::Always => None,
            Durability::After(delay) => Some(Instant::now() + delay),
        };
        let follows_log = database.applied().map_err(|error| explain(&path, &error))?.is_some();
        let synchronous = match (sync_from, follows_log) {
            (Some(_), _) => "OFF",
            (None, true) => "NORMAL",
            (None, false) => "FULL",
        };
        let settings = format!("PRAGMA synchronous = {synchronous}; PRAGMA journal_size_limit = {IDLE_LOG_BYTES}");
        database.0.execute_batch(&settings).with_context(unusable)?;

        let folder = Self {
            path: path.clone(),
            database,
            reserve,
            commit_count,
            last_number,
            refusal: None,
            durability,
            sync_from,
            follows_log,
            _lock: lock,
        };
        if !follows_log {
            folder.blobs().sweep(&folder.database, Duration::ZERO).with_context(unusable)?;
        }
        Ok((folder, snapshot))
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn applied(&self) -> rusqlite::Result<Option<String>> {
        self.database.applied()
    }

    /// Sees the facts in the reserve too.
    pub(crate) fn snapshot(&self) -> rusqlite::Result<Snapshot> {
        self.database.read_with(self.reserve.facts(), Database::snapshot)
    }

    pub(crate) fn blobs(&self) -> BlobFolder {
        BlobFolder(self.path.join(ATTACHMENTS))
    }

    pub(crate) fn database_path(&self) -> PathBuf {
        self.path.join(DATABASE)
    }

    /// To the database or, if that refuses and the batch allows it, to the reserve.
    pub(super) fn write(&mut self, batch: Box<Batch>) -> Written {
        let cause = match &self.refusal {
            Some((at, cause)) if batch.may_use_reserve && at.elapsed() < DATABASE_RETRY_DELAY => cause.clone(),
            _ => match self.commit(&batch) {
                Ok(()) => return Written::Whole(batch),
                Err(cause) => cause,
            },
        };
        if !batch.may_use_reserve {
            return Written::Nothing { batch, cause };
        }
        if !batch.facts.is_empty() {
            self.last_number += 1;
            if let Err(error) = self.reserve.append(self.last_number, &batch.facts) {
                let cause = format!("{cause}, nor to {}: {error}", self.reserve.folder().display());
                return Written::Nothing { batch, cause };
            }
        }
        Written::FactsOnly { batch, cause }
    }

    /// Commits what the reserve holds, and the batch. The error is the cause in words.
    pub(super) fn commit(&mut self, batch: &Batch) -> Result<(), String> {
        self.commit_at(batch, None)
    }

    /// The same for an entry of the masters' log, with its place there.
    pub(super) fn commit_at(&mut self, batch: &Batch, applied: Option<&str>) -> Result<(), String> {
        self.last_number += 1;
        let number = self.last_number;
        let committed = self
            .sync_when_due()
            .and_then(|()| Ok(self.database.commit(number, self.reserve.facts(), batch, applied)?));
        let chores = match committed {
            Ok(chores) => chores,
            Err(error) => {
                let cause = format!("cannot write to {}: {error}", self.database_path().display());
                self.refusal = Some((Instant::now(), cause.clone()));
                return Err(cause);
            }
        };
        self.refusal = None;
        if !self.follows_log {
            // Not synced: it may fall behind the database, which is harmless, but it cannot get ahead.
            _ = self.commit_count.write_all_at(format!("{number:020}\n").as_bytes(), 0);
        }
        self.reserve.clear();
        chores.iter().for_each(|chore| self.blobs().carry_out(chore));
        Ok(())
    }

    /// From now on the store follows the log of several masters, from `applied` on.
    pub(crate) fn begin_following(&mut self, applied: &str) -> anyhow::Result<()> {
        self.commit_count.set_len(0)?;
        self.commit_count.sync_all()?;
        self.follows_log = true;
        self.synced(|folder| folder.commit_at(&Batch::default(), Some(applied)).map_err(anyhow::Error::msg))
    }

    /// It is a single master's again.
    pub(crate) fn stop_following(&mut self) -> anyhow::Result<()> {
        self.database.0.execute_batch("PRAGMA synchronous = FULL")?;
        self.database.forget_applied()?;
        self.follows_log = false;
        Ok(())
    }

    /// Makes all commits so far durable, so that the masters' log can do without them.
    pub(crate) fn sync(&mut self) -> anyhow::Result<()> {
        self.synced(|folder| folder.commit(&Batch::default()).map_err(anyhow::Error::msg))
    }

    /// Takes over the leader's store. The files of its blobs must be here already.
    pub(crate) fn install(&mut self, image: &Image) -> anyhow::Result<()> {
        self.synced(|folder| Ok(folder.database.overwrite_from(&image.database)?))?;
        self.last_number = self.database.commits()?;
        Ok(())
    }

    /// Deletes the files of uploads that no application came of. Call it when all of the log is applied.
    pub(crate) fn sweep_stray_blobs(&self) -> rusqlite::Result<()> {
        self.blobs().sweep(&self.database, STRAY_BLOB_AGE)
    }

    fn synced(&mut self, write: impl FnOnce(&mut Self) -> anyhow::Result<()>) -> anyhow::Result<()> {
        self.database.0.execute_batch("PRAGMA synchronous = FULL")?;
        write(self)?;
        Ok(self.database.0.execute_batch("PRAGMA synchronous = NORMAL")?)
    }

    /// Whether the reserve holds facts that the database lacks.
    pub(super) fn is_on_reserve(&self) -> bool {
        !self.reserve.facts().is_empty()
    }

    pub(super) fn refill_reserve(&self) {
        if !self.is_on_reserve() {
            self.reserve.refill();
        }
    }

    /// Sees the facts in the reserve too. The error is the cause in words.
    pub(super) fn read(&self, query: &Query) -> Result<Found, String> {
        let found = self.database.read_with(self.reserve.facts(), |database| database.find(query));
        found.map_err(|error| format!("cannot read {}: {error}", self.database_path().display()))
    }

    /// One step. Returns whether there was any garbage.
    pub(super) fn collect_garbage(&self) -> rusqlite::Result<bool> {
        let Some(chores) = self.database.collect_garbage()? else { return Ok(false) };
        chores.iter().for_each(|chore| self.blobs().carry_out(chore));
        Ok(true)
    }

    pub(super) fn close(self) {
        if self.durability != Durability::Always {
            self.reserve.release();
        }
        self.checkpoint().unwrap_or_else(|error| log::warn!("cannot tidy the store's log: {error}"));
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

    /// Empties the write-ahead log, which still holds the rows that were erased. It does not wait for readers.
    pub(super) fn scrub(&mut self) -> anyhow::Result<()> {
        self.database.0.busy_timeout(Duration::ZERO)?;
        let is_blocked = self.database.0.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get::<_, bool>(0));
        self.database.0.busy_timeout(BUSY_TIMEOUT)?;
        ensure!(!is_blocked?, "a reader is using the log");
        let was_on_reserve = self.is_on_reserve();
        // The first commit to an empty log syncs twice. Let that not be a job's.
        self.commit(&Batch::default()).map_err(anyhow::Error::msg)?;
        // An erasure that waited in the reserve has only now reached the database.
        if was_on_reserve { self.scrub() } else { Ok(()) }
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

fn damaged(folder: &Path, cause: &dyn std::fmt::Display) -> anyhow::Error {
    let shown = folder.display();
    anyhow!(
        "the store in {shown} is damaged: {cause}. Restore the folder from a backup, or move it away to start empty"
    )
}

/// Tells damage from other reasons why the database cannot be opened, such as a full disk.
fn explain(folder: &Path, error: &rusqlite::Error) -> anyhow::Error {
    match error.sqlite_error_code() {
        None | Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase | ErrorCode::Unknown) => {
            damaged(folder, error)
        }
        Some(_) => anyhow!("cannot open {}: {error}", folder.join(DATABASE).display()),
    }
}

/// Checks it, and brings it to the present version.
fn open_database(folder: &Path) -> anyhow::Result<Database> {
    let (path, shown) = (folder.join(DATABASE), folder.display());
    let damaged = |cause: &dyn std::fmt::Display| damaged(folder, cause);
    let explain = |error: rusqlite::Error| explain(folder, &error);
    // SQLite would delete the log of an empty file, and with it all that could be salvaged.
    ensure!(path.metadata().is_ok_and(|file| file.len() > 0), damaged(&format!("{DATABASE} is empty or missing")));
    let database = Database::open(&path).map_err(explain)?;
    let version: u32 = database.0.pragma_query_value(None, "user_version", |row| row.get(0)).map_err(explain)?;
    ensure!(version > 0, damaged(&format!("{DATABASE} is not one of Hearth's")));
    ensure!(
        version <= VERSION,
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
    if version == 1 {
        migration::from_version_1(&database, &BlobFolder(folder.join(ATTACHMENTS))).map_err(explain)?;
    }
    Ok(database)
}
