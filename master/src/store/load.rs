//! Reading control facts back.

use std::collections::BTreeSet;

use hearth_common::model::executor::WorkerInfo;
use hearth_common::model::history::{FinishedAttempt, Locality, TaskRecord, UnendedAttempt};
use hearth_common::model::ids::{AppId, Epoch, ExecutorId, StageId};
use hearth_common::model::user::Name;
use hearth_common::protocol::{ApplicationFilter, MAX_PAGE};
use rusqlite::types::FromSqlError;
use rusqlite::{Result, Row};
use strum::VariantArray;

use super::columns::{Json, json, parsed, time_from, variant};
use super::database::Database;
use crate::records::{
    ApplicationStatus, ExecutorRecord, RECENT_APPLICATIONS, RECENT_EXECUTORS, Snapshot, StoredApplication,
};

impl Database {
    pub fn snapshot(&self) -> Result<Snapshot> {
        let workers = self.all("SELECT record FROM workers", [], |row| json(row, 0))?;
        let drains = self.all("SELECT id, record FROM drains", [], |row| Ok((row.get(0)?, json(row, 1)?)))?;
        let logins = self.all("SELECT record FROM logins", [], |row| json(row, 0))?;
        let queues = self.first("SELECT record FROM singletons WHERE id = 'queues'", [], |row| json(row, 0))?;
        let receipts = self.all("SELECT id, record FROM receipts", [], |row| Ok((row.get(0)?, json(row, 1)?)))?;
        let applications = self.all(
            "SELECT number, spec, status FROM applications LEFT JOIN specs ON app = number
             WHERE finished IS NULL
                OR number IN (SELECT number FROM applications ORDER BY finished DESC LIMIT ?1)
                OR EXISTS (SELECT 1 FROM executors WHERE executors.app = number AND ended IS NULL)
             ORDER BY number",
            [RECENT_APPLICATIONS as u32],
            |row| self.whole_application(row),
        )?;
        check_references(&workers, &applications)?;
        Ok(Snapshot {
            workers,
            drains: drains.into_iter().collect(),
            logins,
            queues: queues.unwrap_or_default(),
            receipts,
            applications,
            recent_usage: self.recent_usage()?,
        })
    }

    pub(super) fn find_application(&self, name: &str, caller: Option<&Name>) -> Result<Option<StoredApplication>> {
        let by_id = "SELECT number, spec, status FROM applications LEFT JOIN specs ON app = number WHERE id = ?1";
        let by_name = "SELECT number, spec, status FROM applications LEFT JOIN specs ON app = number WHERE name = ?1
                       ORDER BY user IS ?2 DESC, number DESC LIMIT 1";
        match self.first(by_id, [name], |row| self.whole_application(row))? {
            None => self.first(by_name, (name, caller.map(Name::as_str)), |row| self.whole_application(row)),
            found => Ok(found),
        }
    }

    pub(super) fn list_applications(
        &self,
        ApplicationFilter { state, name, user, queue }: &ApplicationFilter,
        offset: u32,
        limit: u32,
    ) -> Result<Vec<StoredApplication>> {
        self.all(
            "SELECT number, spec, status FROM applications LEFT JOIN specs ON app = number
             WHERE (?1 IS NULL OR state = ?1) AND (?4 IS NULL OR id = ?4 OR instr(lower(name), lower(?4)))
               AND (?5 IS NULL OR user = ?5) AND (?6 IS NULL OR instr((spec ->> '$.queue') || '.', ?6 || '.') = 1)
             ORDER BY number DESC LIMIT ?2 OFFSET ?3",
            (state.map(|state| state.into_str()), limit, offset, name, user, queue),
            bare_application,
        )
    }

    pub(super) fn find_executor(&self, app: &AppId, executor: ExecutorId) -> Result<Option<ExecutorRecord>> {
        let sql = "SELECT record FROM executors WHERE app = ?1 AND id = ?2";
        self.first(sql, (self.number_of(app)?, executor.0), |row| json(row, 0))
    }

    /// One page of what the next driver must know.
    pub(super) fn task_records(&self, app: &AppId, after: Option<(StageId, u32)>) -> Result<Option<Vec<TaskRecord>>> {
        let sql = "SELECT number, status FROM applications WHERE id = ?1";
        let found = self.first(sql, [app.as_str()], |row| Ok((row.get::<_, i64>(0)?, json(row, 1)?)))?;
        let Some((app, ApplicationStatus { life, progress, .. })) = found else { return Ok(None) };
        let (stage, index) = after.map_or((-1, 0), |(stage, index)| (i64::from(stage.0), index));
        let is_released = |epoch: u32| epoch < progress.resumed_in.0 || life.end.is_some();
        let mut page = self.all(
            "SELECT stage, task, attempts, finished, epoch, executor, worker, blocks, (
                 SELECT count(*) FROM failed_attempts AS failed
                 WHERE (failed.app, failed.stage, failed.task) = (tasks.app, tasks.stage, tasks.task)
                   AND failed.epoch >= ?4
             ), EXISTS (
                 SELECT 1 FROM failed_attempts AS failed
                 WHERE (failed.app, failed.stage, failed.task) = (tasks.app, tasks.stage, tasks.task)
                   AND failed.epoch >= ?4 AND was_last_chance
             ) FROM tasks LEFT JOIN executor_workers USING (app, executor)
             WHERE app = ?1 AND (stage, task) > (?2, ?3) ORDER BY stage, task LIMIT ?5",
            (app, stage, index, progress.resumed_in.0, MAX_PAGE),
            |row| task_record(row, is_released),
        )?;
        self.add_unended_attempts(app, progress.resumed_in, &mut page)?;
        Ok(Some(page))
    }

    /// How each began is history, which a full disk may have cost. Its executor's start then stands in.
    fn add_unended_attempts(&self, app: i64, since: Epoch, page: &mut [TaskRecord]) -> Result<()> {
        let (Some(first), Some(last)) = (page.first(), page.last()) else { return Ok(()) };
        let unended = self.all(
            "SELECT stage, task, attempt, record, started, locality, speculative, submitted
             FROM unended_attempts AS unended LEFT JOIN attempts USING (app, stage, task, attempt)
             JOIN applications ON number = unended.app
             JOIN executors ON (executors.app, executors.id) = (unended.app, unended.executor)
             WHERE unended.app = ?1 AND unended.epoch >= ?2 AND (stage, task) BETWEEN (?3, ?4) AND (?5, ?6)",
            (app, since.0, first.stage.0, first.index, last.stage.0, last.index),
            |row| Ok(((StageId(row.get(0)?), row.get::<_, u32>(1)?), unended_attempt(row)?)),
        )?;
        for (task, attempt) in unended {
            if let Ok(position) = page.binary_search_by_key(&task, |record| (record.stage, record.index)) {
                page[position].unended.push(attempt);
            }
        }
        Ok(())
    }

    fn whole_application(&self, row: &Row<'_>) -> Result<StoredApplication> {
        let executors = self.all(
            "SELECT record FROM executors WHERE app = ?1 AND ended IS NULL
             UNION ALL
             SELECT * FROM (SELECT record FROM executors WHERE app = ?1 AND ended IS NOT NULL ORDER BY ended DESC LIMIT ?2)",
            (row.get::<_, i64>(0)?, RECENT_EXECUTORS as u32),
            |row| json(row, 0),
        )?;
        Ok(StoredApplication { executors, ..bare_application(row)? })
    }
}

/// From a row of its number, its spec and its status.
fn bare_application(row: &Row<'_>) -> Result<StoredApplication> {
    Ok(StoredApplication { spec: json(row, 1)?, status: json(row, 2)?, executors: Vec::new() })
}

fn task_record(row: &Row<'_>, is_released: impl Fn(u32) -> bool) -> Result<TaskRecord> {
    let finished = match row.get(3)? {
        Some(attempt) => Some(FinishedAttempt {
            attempt,
            executor: ExecutorId(row.get(5)?),
            worker: parsed(row, 6)?,
            blocks: row.get::<_, Option<Json<_>>>(7)?.map(|Json(blocks)| blocks),
            released: is_released(row.get(4)?),
        }),
        None => None,
    };
    Ok(TaskRecord {
        stage: StageId(row.get(0)?),
        index: row.get(1)?,
        attempts: row.get(2)?,
        failures: row.get(8)?,
        finished,
        has_failed: row.get(9)?,
        unended: Vec::new(),
    })
}

fn unended_attempt(row: &Row<'_>) -> Result<UnendedAttempt> {
    let ExecutorRecord { id, worker, node, started, end, .. } = json(row, 3)?;
    let (started, locality, speculative) = match row.get::<_, Option<bool>>(6)? {
        Some(speculative) => (time_from(row.get(7)?, row, 4)?, variant(Locality::VARIANTS, row, 5)?, speculative),
        None => (started, Locality::NoPref, false),
    };
    Ok(UnendedAttempt {
        attempt: row.get(2)?,
        executor: id,
        worker,
        node,
        locality,
        speculative,
        started,
        executor_end: end,
    })
}

/// The decider relies on these, and a damaged file must not break its invariants.
fn check_references(workers: &[WorkerInfo], applications: &[StoredApplication]) -> Result<()> {
    let workers: BTreeSet<_> = workers.iter().map(|worker| &worker.id).collect();
    for StoredApplication { spec, status, executors } in applications {
        let id = &spec.id;
        // A driven service drops a profile once it has dismissed that one's executors.
        let may_drop_profiles = spec.description.workload.driver_profile().is_some() && !spec.profiles.is_empty();
        let is_sound = |executor: &ExecutorRecord| {
            let is_active = executor.end.is_none() && executor.dismissal.is_none();
            (executor.profile.index() < spec.profiles.len() || (may_drop_profiles && !is_active))
                && executor.id < status.next_executor
                && (executor.end.is_some() || workers.contains(&executor.worker))
        };
        if status.demand.requests.len() > spec.profiles.len() || !executors.iter().all(is_sound) {
            return Err(FromSqlError::Other(format!("the records of {id} contradict one another").into()).into());
        }
    }
    Ok(())
}
