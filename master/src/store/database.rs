//! One connection to the store. All its calls block.

use std::path::Path;

use hearth_common::ids::AppId;
use hearth_common::protocol::Answer;
use rusqlite::{Connection, OpenFlags, OptionalExtension, Params, Result, Row};

use crate::records::{Found, Query};

/// Raise it with any change to `schema.sql` or the records that an older master could not read.
pub(super) const VERSION: u32 = 1;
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
        connection.set_prepared_statement_cache_capacity(32);
        connection.pragma_update(None, "cache_size", -CACHE_KIB)?;
        Ok(Self(connection))
    }

    pub(super) fn create_schema(&self) -> Result<()> {
        let schema = include_str!("schema.sql");
        self.0.execute_batch(&format!(
            "PRAGMA auto_vacuum = INCREMENTAL; BEGIN; {schema} PRAGMA user_version = {VERSION}; COMMIT;"
        ))
    }

    pub fn read(&self, query: &Query) -> Result<Found> {
        // One transaction, so that all its statements see the same commit.
        let _reading = self.0.unchecked_transaction()?;
        let answer = match query {
            Query::Application(name) => {
                return Ok(found(self.find_application(name)?.map(Box::new), Found::Application));
            }
            Query::Applications { state, offset, limit } => {
                return self.list_applications(*state, *offset, *limit).map(Found::Applications);
            }
            Query::Executor(app, executor) => {
                let record = self.find_executor(app, *executor)?;
                return Ok(found(record, |record| Found::Executor(app.clone(), Box::new(record))));
            }
            Query::Progress(app) => self.history(app)?.map(|it| it.progress().map(Answer::Progress)),
            Query::Timeline(app) => self.history(app)?.map(|it| it.timeline().map(Answer::Timeline)),
            Query::Tasks { app, filter, after, limit } => {
                self.history(app)?.map(|it| it.tasks(filter, *after, *limit).map(Answer::Tasks))
            }
            Query::TaskRecords { app, after } => {
                self.history(app)?.map(|it| it.task_records(*after).map(Answer::TaskRecords))
            }
        };
        Ok(found(answer.transpose()?, Found::Answer))
    }

    pub(super) fn number_of(&self, app: &AppId) -> Result<Option<i64>> {
        self.first("SELECT number FROM applications WHERE id = ?1", [app.as_str()], |row| row.get(0))
    }

    pub(super) fn execute(&self, sql: &str, values: impl Params) -> Result<usize> {
        self.0.prepare_cached(sql)?.execute(values)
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
