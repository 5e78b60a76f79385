//! Turning control facts into rows. Each function runs inside its caller's transaction.

use std::collections::BTreeSet;

use hearth_common::model::ids::{AppId, AttemptId};
use rusqlite::{Result, params};
use serde::Serialize;

use super::blobs::{FileChore, put_attachment};
use super::columns::{Json, micros, padding, signed};
use super::database::Database;
use crate::records::{ApplicationFacts, ApplicationSpec, ApplicationStatus, ExecutorRecord, Facts, TaskFact};

pub(super) fn put_facts(database: &Database, facts: &Facts) -> Result<Vec<FileChore>> {
    for (id, worker) in &facts.workers {
        put_record(database, "workers", id.as_str(), worker.as_ref())?;
    }
    for (target, drain) in &facts.drains {
        put_record(database, "drains", target, drain.as_ref())?;
    }
    for (serial, login) in &facts.logins {
        put_record(database, "logins", &serial.0.to_string(), Some(login))?;
    }
    for (key, receipt) in &facts.receipts {
        put_record(database, "receipts", key, receipt.as_ref())?;
    }
    if let Some(queues) = &facts.queues {
        put_record(database, "singletons", "queues", Some(queues))?;
    }
    for id in &facts.removed {
        database.execute("INSERT INTO garbage SELECT number FROM applications WHERE id = ?1", [id.as_str()])?;
        database.execute("DELETE FROM applications WHERE id = ?1", [id.as_str()])?;
    }
    let mut chores = Vec::new();
    for (id, facts) in &facts.applications {
        // A driver can report on an application that retention has just deleted.
        let Some(app) = find_or_insert(database, id, facts)? else { continue };
        if let Some(spec) = &facts.spec {
            put_spec(database, app, spec)?;
        }
        if let Some(status) = &facts.status {
            put_status(database, app, status)?;
        }
        for executor in facts.executors.values() {
            put_executor(database, app, executor)?;
        }
        for (kind, hash) in &facts.attachments {
            chores.extend(put_attachment(database, app, *kind, hash.as_ref())?);
        }
        put_tasks(database, app, &facts.tasks)?;
    }
    Ok(chores)
}

fn put_record(database: &Database, table: &str, id: &str, record: Option<&impl Serialize>) -> Result<()> {
    match record {
        Some(record) => database.execute(&format!("REPLACE INTO {table} VALUES (?1, ?2)"), (id, Json(record))),
        None => database.execute(&format!("DELETE FROM {table} WHERE id = ?1"), [id]),
    }
}

/// The application's number. A new row is filled in from the spec and the status.
fn find_or_insert(database: &Database, id: &AppId, facts: &ApplicationFacts) -> Result<Option<i64>> {
    let known = database.number_of(id)?;
    if known.is_some() || facts.spec.is_none() || facts.status.is_none() {
        return Ok(known);
    }
    database.execute("INSERT INTO applications (id, name, state, status) VALUES (?1, '', '', '')", [id.as_str()])?;
    Ok(Some(database.0.last_insert_rowid()))
}

pub(super) fn put_spec(database: &Database, app: i64, spec: &ApplicationSpec) -> Result<()> {
    let columns = (app, &spec.description.name, spec.owner.name.as_str(), micros(spec.submitted));
    database.execute("UPDATE applications SET name = ?2, user = ?3, submitted = ?4 WHERE number = ?1", columns)?;
    let values = (app, padding(spec.holds_variables()), Json(spec));
    database.execute("REPLACE INTO specs VALUES (?1, zeroblob(?2), ?3)", values)
}

pub(super) fn put_status(database: &Database, app: i64, status: &ApplicationStatus) -> Result<()> {
    let finished = status.life.end.as_ref().map(|(at, _)| micros(*at));
    database.execute(
        "UPDATE applications SET state = ?2, finished = ?3, status = ?4 WHERE number = ?1",
        (app, status.life.state().into_str(), finished, Json(status)),
    )
}

fn put_executor(database: &Database, app: i64, executor: &ExecutorRecord) -> Result<()> {
    database.charge_news(app, executor)?;
    let ended = executor.end.as_ref().map(|_| signed(executor.revision));
    database.execute("REPLACE INTO executors VALUES (?1, ?2, ?3, ?4)", (app, executor.id.0, ended, Json(executor)))
}

fn put_tasks(database: &Database, app: i64, facts: &[TaskFact]) -> Result<()> {
    if facts.is_empty() {
        return Ok(());
    }
    // A later record of an attempt replaces an earlier one, even one that had it finished.
    let mut unfinished = database.0.prepare_cached(
        "INSERT INTO tasks (app, stage, task, attempts) VALUES (?1, ?2, ?3, ?4)
         ON CONFLICT DO UPDATE SET attempts = max(attempts, ?4), finished = nullif(finished, ?5)",
    )?;
    let mut finished = database.0.prepare_cached(
        "INSERT INTO tasks VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8)
         ON CONFLICT DO UPDATE SET attempts = max(attempts, ?4), finished = ?5, epoch = ?6, executor = ?7, blocks = ?8
         WHERE finished IS NULL OR finished <= ?5",
    )?;
    let mut started = database.0.prepare_cached("REPLACE INTO unended_attempts VALUES (?1, ?2, ?3, ?4, ?5, ?6)")?;
    let mut ended = database
        .0
        .prepare_cached("DELETE FROM unended_attempts WHERE (app, stage, task, attempt) = (?1, ?2, ?3, ?4)")?;
    let key = |id: &AttemptId| (app, id.stage.0, id.index, id.attempt.saturating_add(1), id.attempt);
    let mut placed = BTreeSet::new();
    for fact in facts {
        match fact {
            TaskFact::Started(id, epoch, executor) => {
                unfinished.execute(key(id))?;
                started.execute((app, id.stage.0, id.index, id.attempt, epoch.0, executor.0))?;
            }
            TaskFact::Attempted(id) => {
                unfinished.execute(key(id))?;
                ended.execute((app, id.stage.0, id.index, id.attempt))?;
            }
            TaskFact::Failed(id, epoch) | TaskFact::FailedForGood(id, epoch) => {
                unfinished.execute(key(id))?;
                ended.execute((app, id.stage.0, id.index, id.attempt))?;
                let values =
                    (app, id.stage.0, id.index, id.attempt, epoch.0, matches!(fact, TaskFact::FailedForGood(..)));
                database.execute("REPLACE INTO failed_attempts VALUES (?1, ?2, ?3, ?4, ?5, ?6)", values)?;
            }
            TaskFact::Finished { id, epoch, executor, worker, blocks } => {
                ended.execute((app, id.stage.0, id.index, id.attempt))?;
                if placed.insert(*executor) {
                    let values = (app, executor.0, worker.as_str());
                    database.execute("INSERT OR IGNORE INTO executor_workers VALUES (?1, ?2, ?3)", values)?;
                }
                let (_, stage, task, attempts, attempt) = key(id);
                finished.execute(params![
                    app,
                    stage,
                    task,
                    attempts,
                    attempt,
                    epoch.0,
                    executor.0,
                    blocks.map(Json)
                ])?;
            }
            TaskFact::Invalidated { stage, indices } => {
                for index in indices {
                    // A task that its plan kept from an earlier application has no row yet.
                    let sql = "INSERT INTO tasks (app, stage, task, attempts) VALUES (?1, ?2, ?3, 0)
                               ON CONFLICT DO UPDATE SET finished = NULL";
                    database.execute(sql, (app, stage.0, index))?;
                }
            }
        }
    }
    Ok(())
}
