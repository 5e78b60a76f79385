//! Reading workers and applications back.

use std::collections::BTreeSet;

use hearth_common::application::ApplicationState;
use hearth_common::executor::WorkerInfo;
use hearth_common::ids::{AppId, ExecutorId};
use hearth_common::view::TaskCounts;
use rusqlite::types::FromSqlError;
use rusqlite::{Result, Row};

use super::columns::{json, unsigned};
use super::database::Database;
use crate::records::{
    ApplicationRecord, ExecutorRecord, RECENT_APPLICATIONS, RECENT_EXECUTORS, Snapshot, StoredApplication,
};

impl Database {
    pub fn snapshot(&self) -> Result<Snapshot> {
        let workers = self.all("SELECT record FROM workers", [], |row| json(row, 0))?;
        let drains = self.all("SELECT id, record FROM drains", [], |row| Ok((row.get(0)?, json(row, 1)?)))?;
        let applications = self.all(
            "SELECT number, record FROM applications
             WHERE finished IS NULL
                OR number IN (SELECT number FROM applications ORDER BY finished DESC LIMIT ?1)
                OR EXISTS (SELECT 1 FROM executors WHERE app = number AND ended IS NULL)
             ORDER BY number",
            [RECENT_APPLICATIONS as u32],
            |row| self.whole_application(row),
        )?;
        check_references(&workers, &applications)?;
        Ok(Snapshot { workers, drains: drains.into_iter().collect(), applications })
    }

    pub(super) fn find_application(&self, name: &str) -> Result<Option<StoredApplication>> {
        let by_id = "SELECT number, record FROM applications WHERE id = ?1";
        let by_name = "SELECT number, record FROM applications WHERE name = ?1 ORDER BY number DESC LIMIT 1";
        match self.first(by_id, [name], |row| self.whole_application(row))? {
            None => self.first(by_name, [name], |row| self.whole_application(row)),
            found => Ok(found),
        }
    }

    pub(super) fn list_applications(
        &self,
        state: Option<ApplicationState>,
        offset: u32,
        limit: u32,
    ) -> Result<Vec<StoredApplication>> {
        self.all(
            "SELECT number, record FROM applications WHERE ?1 IS NULL OR state = ?1
             ORDER BY number DESC LIMIT ?2 OFFSET ?3",
            (state.map(ApplicationState::name), limit, offset),
            |row| self.bare_application(row),
        )
    }

    pub(super) fn find_executor(&self, app: &AppId, executor: ExecutorId) -> Result<Option<ExecutorRecord>> {
        let sql = "SELECT record FROM executors WHERE app = ?1 AND id = ?2";
        self.first(sql, (self.number_of(app)?, executor.0), |row| json(row, 0))
    }

    /// From a row of its number and its record.
    fn bare_application(&self, row: &Row<'_>) -> Result<StoredApplication> {
        let sql = "SELECT tasks, running, finished, failed FROM stages WHERE app = ?1 ORDER BY id";
        let stages = self.all(sql, [row.get::<_, i64>(0)?], task_counts)?;
        Ok(StoredApplication { record: json(row, 1)?, executors: Vec::new(), stages })
    }

    fn whole_application(&self, row: &Row<'_>) -> Result<StoredApplication> {
        let executors = self.all(
            "SELECT record FROM executors WHERE app = ?1 AND ended IS NULL
             UNION ALL
             SELECT * FROM (SELECT record FROM executors WHERE app = ?1 AND ended IS NOT NULL ORDER BY ended DESC LIMIT ?2)",
            (row.get::<_, i64>(0)?, RECENT_EXECUTORS as u32),
            |row| json(row, 0),
        )?;
        Ok(StoredApplication { executors, ..self.bare_application(row)? })
    }
}

/// From the first four columns of a row of `stages`.
pub(super) fn task_counts(row: &Row<'_>) -> Result<TaskCounts> {
    Ok(TaskCounts {
        total: unsigned(row, 0)?,
        running: unsigned(row, 1)?,
        finished: unsigned(row, 2)?,
        failed: unsigned(row, 3)?,
    })
}

/// The decider relies on these, and a damaged file must not make it panic.
fn check_references(workers: &[WorkerInfo], applications: &[StoredApplication]) -> Result<()> {
    let workers: BTreeSet<_> = workers.iter().map(|worker| &worker.id).collect();
    for StoredApplication { record, executors, .. } in applications {
        let ApplicationRecord { id, demand, tallies, next_executor, .. } = record;
        let is_sound = |executor: &ExecutorRecord| {
            executor.profile.index() < demand.len()
                && executor.id < *next_executor
                && (executor.end.is_some() || workers.contains(&executor.worker))
        };
        if tallies.len() != demand.len() || !executors.iter().all(is_sound) {
            return Err(FromSqlError::Other(format!("the records of {id} contradict one another").into()).into());
        }
    }
    Ok(())
}
