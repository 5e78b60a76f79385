//! Turning changes into rows.

use std::collections::BTreeSet;

use hearth_common::history::{AttemptRecord, AttemptState, Event, StageOutline, StageState};
use hearth_common::ids::{AppId, Epoch};
use rusqlite::{Result, Statement, params};
use serde::Serialize;

use super::attachments::kind_name;
use super::columns::{Json, micros, signed, unsigned};
use super::database::Database;
use crate::records::{ApplicationRecord, Changes, Content, ExecutorRecord, Upload};

impl Database {
    /// Stores all of it or nothing, and returns how many commits there have been.
    pub fn apply(&self, changes: &Changes) -> Result<u64> {
        let transaction = self.0.unchecked_transaction()?;
        for (id, worker) in &changes.workers {
            self.put("workers", id.as_str(), worker.as_ref())?;
        }
        for (target, drain) in &changes.drains {
            self.put("drains", target, drain.as_ref())?;
        }
        for (id, record) in &changes.applications {
            match record {
                Some(record) => self.put_application(record)?,
                None => self.delete_application(id)?,
            }
        }
        for ((app, _), executor) in &changes.executors {
            self.number_of(app)?.map_or(Ok(()), |app| self.put_executor(app, executor))?;
        }
        for (app, upload) in &changes.uploads {
            self.number_of(app)?.map_or(Ok(()), |app| self.put_attachment(app, upload))?;
        }
        for (app, epoch, events) in &changes.events {
            self.number_of(app)?.map_or(Ok(()), |app| self.put_events(app, *epoch, events))?;
        }
        self.execute("UPDATE series SET commits = commits + 1", [])?;
        let commits = self.commits()?;
        transaction.commit()?;
        Ok(commits)
    }

    pub(super) fn commits(&self) -> Result<u64> {
        self.0.prepare_cached("SELECT commits FROM series")?.query_row([], |row| unsigned(row, 0))
    }

    fn put(&self, table: &str, id: &str, record: Option<&impl Serialize>) -> Result<()> {
        match record {
            Some(record) => self.execute(&format!("REPLACE INTO {table} VALUES (?1, ?2)"), (id, Json(record))),
            None => self.execute(&format!("DELETE FROM {table} WHERE id = ?1"), [id]),
        }
        .map(drop)
    }

    fn put_application(&self, record: &ApplicationRecord) -> Result<()> {
        let finished = record.end.as_ref().map(|(at, _)| micros(*at));
        let values = (record.id.as_str(), &record.description.name, record.state().name(), finished, Json(record));
        let sql = match self.number_of(&record.id)? {
            Some(_) => "UPDATE applications SET name = ?2, state = ?3, finished = ?4, record = ?5 WHERE id = ?1",
            None => "INSERT INTO applications (id, name, state, finished, record) VALUES (?1, ?2, ?3, ?4, ?5)",
        };
        self.execute(sql, values).map(drop)
    }

    fn delete_application(&self, id: &AppId) -> Result<()> {
        self.execute("INSERT INTO garbage SELECT number FROM applications WHERE id = ?1", [id.as_str()])?;
        self.execute("DELETE FROM applications WHERE id = ?1", [id.as_str()]).map(drop)
    }

    fn put_executor(&self, app: i64, executor: &ExecutorRecord) -> Result<()> {
        let ended = executor.end.as_ref().map(|_| signed(executor.revision));
        self.execute("REPLACE INTO executors VALUES (?1, ?2, ?3, ?4)", (app, executor.id.0, ended, Json(executor)))
            .map(drop)
    }

    fn put_attachment(&self, app: i64, (kind, content): &Upload) -> Result<()> {
        let (file, file_bytes, inline) = match content {
            Content::Inline(bytes) => (None, None, Some(&bytes[..])),
            Content::File { name, bytes } => (Some(name), Some(signed(*bytes)), None),
        };
        let values = (app, kind_name(*kind), file, file_bytes, inline);
        self.execute("REPLACE INTO attachments VALUES (?1, ?2, ?3, ?4, ?5)", values).map(drop)
    }

    fn put_events(&self, app: i64, epoch: Epoch, events: &[Event]) -> Result<()> {
        let mut attempts = self.0.prepare_cached(
            "REPLACE INTO attempts
             VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, FALSE, ?10, ?11, ?12, ?13, ?14, ?15, ?16, ?17)",
        )?;
        let mut placed = BTreeSet::new();
        for event in events {
            match event {
                Event::Attempt(attempt) => {
                    if placed.insert(attempt.executor) {
                        let values = (app, attempt.executor.0, attempt.worker.as_str(), &attempt.node);
                        self.execute("INSERT OR IGNORE INTO placements VALUES (?1, ?2, ?3, ?4)", values)?;
                    }
                    put_attempt(&mut attempts, app, epoch, attempt)?
                }
                Event::Planned(stages) => self.put_stages(app, stages)?,
                Event::StageChanged { stage, progress } => self.execute(
                    "UPDATE stages SET state = ?3, running = ?4, finished = ?5, failed = ?6 WHERE app = ?1 AND id = ?2",
                    (app, stage.0, progress.state.name(), progress.running, progress.finished, progress.failed),
                )?,
                Event::Invalidated { stage, indices } => {
                    let sql = "UPDATE attempts SET invalidated = TRUE WHERE app = ?1 AND stage = ?2 AND task = ?3 AND state = ?4";
                    let invalidate = |index| self.execute(sql, (app, stage.0, index, AttemptState::Finished as u8));
                    indices.iter().map(invalidate).sum::<Result<_>>()?
                }
                Event::Allocation { at, target, held } => {
                    self.execute("REPLACE INTO allocations VALUES (?1, ?2, ?3, ?4)", (app, micros(*at), target, held))?
                }
                Event::Notice { at, text } => {
                    self.execute("REPLACE INTO notices VALUES (?1, ?2, ?3)", (app, micros(*at), text))?
                }
            };
        }
        Ok(())
    }

    fn put_stages(&self, app: i64, stages: &[StageOutline]) -> Result<usize> {
        self.execute("DELETE FROM stages WHERE app = ?1", [app])?;
        let put = |(id, stage): (u32, &StageOutline)| {
            let values = (app, id, StageState::Waiting.name(), stage.tasks, Json(stage));
            self.execute("INSERT INTO stages VALUES (?1, ?2, ?3, ?4, 0, 0, 0, ?5)", values)
        };
        (0..).zip(stages).map(put).sum()
    }
}

fn put_attempt(statement: &mut Statement<'_>, app: i64, epoch: Epoch, attempt: &AttemptRecord) -> Result<usize> {
    statement.execute(params![
        app,
        attempt.id.stage.0,
        attempt.id.index,
        attempt.id.attempt,
        epoch.0,
        attempt.state as u8,
        attempt.executor.0,
        attempt.locality as u8,
        attempt.speculative,
        micros(attempt.started),
        attempt.finished.map(|finished| signed(finished.as_micros().saturating_sub(attempt.started.as_micros()))),
        attempt.exit_code,
        signed(attempt.remote_bytes),
        attempt.item,
        attempt.blocks.map(Json),
        attempt.error,
        attempt.stderr_tail,
    ])
}
