//! One connection to the store. All its calls block.

use std::path::Path;
use std::time::Duration;

use hearth_common::model::ids::AppId;
use hearth_common::protocol::Answer;
use rusqlite::backup::Backup;
use rusqlite::{Connection, OpenFlags, OptionalExtension, Params, Result, Row};

use super::blobs::{FileChore, put_blob};
use super::columns::{signed, unsigned};
use super::write_facts::put_facts;
use super::write_history::put_history;
use crate::records::{Batch, Facts, Found, Query};

/// Raise it with any change to `schema.sql` or the records that an older master could not read.
pub(super) const VERSION: u32 = 2;
pub(super) const SCHEMA: &str = include_str!("schema.sql");
/// Small, because the system caches the file too.
const CACHE_KIB: i32 = 512;

pub struct Database(pub(super) Connection);

impl Database {
    /// An empty store that ends with this value.
    pub fn in_memory() -> Result<Self> {
        let database = Self(Connection::open_in_memory()?);
        database.create_schema()?;
        Ok(database)
    }

    /// Never creates the file.
    pub(super) fn open(path: &Path) -> Result<Self> {
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let connection = Connection::open_with_flags(path, flags)?;
        connection.set_prepared_statement_cache_capacity(48);
        connection.pragma_update(None, "cache_size", -CACHE_KIB)?;
        // Deleted rows are overwritten, since some held users' variables.
        connection.pragma_update(None, "secure_delete", true)?;
        Ok(Self(connection))
    }

    pub(super) fn create_schema(&self) -> Result<()> {
        self.0.execute_batch(&format!(
            "PRAGMA auto_vacuum = INCREMENTAL; BEGIN; {SCHEMA} PRAGMA user_version = {VERSION}; COMMIT;"
        ))
    }

    /// Stores all of it or nothing, and returns how many commits there have been.
    pub fn apply(&self, batch: &Batch) -> Result<u64> {
        let number = self.commits()? + 1;
        self.commit(number, &Facts::default(), batch, None)?;
        Ok(number)
    }

    /// Stores `earlier` and the batch, as batch `number` of the series. `applied` is its place in the masters' log.
    pub(super) fn commit(
        &self,
        number: u64,
        earlier: &Facts,
        batch: &Batch,
        applied: Option<&str>,
    ) -> Result<Vec<FileChore>> {
        let transaction = self.0.unchecked_transaction()?;
        let mut chores = put_facts(self, earlier)?;
        chores.extend(put_facts(self, &batch.facts)?);
        for content in &batch.blobs {
            chores.extend(put_blob(self, content)?);
        }
        put_history(self, &batch.history)?;
        if let Some(applied) = applied {
            self.execute("REPLACE INTO singletons VALUES ('applied', ?1)", [applied])?;
        }
        self.execute("UPDATE series SET commits = ?1", [signed(number)])?;
        transaction.commit()?;
        Ok(chores)
    }

    /// How far it has followed the log of several masters. A single master's has followed none.
    pub(crate) fn applied(&self) -> Result<Option<String>> {
        self.first("SELECT record FROM singletons WHERE id = 'applied'", [], |row| row.get(0))
    }

    pub(super) fn forget_applied(&self) -> Result<()> {
        self.execute("DELETE FROM singletons WHERE id = 'applied'", [])
    }

    /// Takes over all that `source` holds, in one transaction.
    pub(super) fn overwrite_from(&mut self, source: &Self) -> Result<()> {
        const ALL_PAGES: i32 = i32::MAX;
        Backup::new(&source.0, &mut self.0)?.run_to_completion(ALL_PAGES, Duration::from_millis(10), None)
    }

    pub(super) fn commits(&self) -> Result<u64> {
        self.0.prepare_cached("SELECT commits FROM series")?.query_row([], |row| unsigned(row, 0))
    }

    /// Reads as if `facts` were stored. It writes nothing to the disk, so it works on a full one.
    pub(super) fn read_with<T>(&self, facts: &Facts, read: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        self.0.pragma_update(None, "cache_spill", false)?;
        let found = self.0.unchecked_transaction().and_then(|_rolled_back| {
            put_facts(self, facts)?;
            read(self)
        });
        self.0.pragma_update(None, "cache_spill", true)?;
        found
    }

    pub fn read(&self, query: &Query) -> Result<Found> {
        // One transaction, so that all its statements see the same commit.
        let _reading = self.0.unchecked_transaction()?;
        self.find(query)
    }

    pub(super) fn find(&self, query: &Query) -> Result<Found> {
        let answer = match query {
            Query::Application { name, caller } => {
                return Ok(found(self.find_application(name, caller.as_ref())?.map(Box::new), Found::Application));
            }
            Query::Applications { filter, offset, limit } => {
                return self.list_applications(filter, *offset, *limit).map(Found::Applications);
            }
            Query::Executor(app, executor) => {
                let record = self.find_executor(app, *executor)?;
                return Ok(found(record, |record| Found::Executor(Box::new(record))));
            }
            Query::Progress(app) => self.history(app)?.map(|it| it.progress().map(Answer::Progress)),
            Query::Timeline(app) => self.history(app)?.map(|it| it.timeline().map(Answer::Timeline)),
            Query::Commands(app) => self.commands(app)?.map(|commands| Ok(Answer::Commands(commands))),
            Query::Tasks { app, filter, after, limit } => {
                self.history(app)?.map(|it| it.tasks(filter, *after, *limit).map(Answer::Tasks))
            }
            Query::Usage { filter, now } => Some(self.usage(*filter, *now).map(Answer::Usage)),
            Query::DailyUsage { filter, now } => Some(self.daily_usage(*filter, *now).map(Answer::DailyUsage)),
            Query::TaskRecords { app, after } => {
                self.task_records(app, *after)?.map(|records| Ok(Answer::TaskRecords(records)))
            }
        };
        Ok(found(answer.transpose()?, Found::Answer))
    }

    pub(super) fn number_of(&self, app: &AppId) -> Result<Option<i64>> {
        self.first("SELECT number FROM applications WHERE id = ?1", [app.as_str()], |row| row.get(0))
    }

    pub(super) fn execute(&self, sql: &str, values: impl Params) -> Result<()> {
        self.0.prepare_cached(sql)?.execute(values).map(drop)
    }

    pub(super) fn first<T>(
        &self,
        sql: &str,
        values: impl Params,
        convert: impl FnOnce(&Row<'_>) -> Result<T>,
    ) -> Result<Option<T>> {
        self.0.prepare_cached(sql)?.query_row(values, convert).optional()
    }

    pub(super) fn all<T>(
        &self,
        sql: &str,
        values: impl Params,
        convert: impl FnMut(&Row<'_>) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.0.prepare_cached(sql)?.query_map(values, convert)?.collect()
    }
}

fn found<T>(value: Option<T>, wrap: impl FnOnce(T) -> Found) -> Found {
    value.map_or(Found::Nothing, wrap)
}
