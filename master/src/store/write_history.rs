//! Turning history into rows, inside the caller's transaction.

use std::collections::BTreeSet;

use hearth_common::model::history::{AttemptRecord, StageOutline, StageState};
use hearth_common::model::ids::Epoch;
use hearth_common::model::usage::AttemptUsage;
use rusqlite::{Result, params};

use super::columns::{Json, micros, signed};
use super::database::Database;
use crate::records::History;

pub(super) fn put_history(database: &Database, history: &History) -> Result<()> {
    for (id, history) in &history.0 {
        let sql = "SELECT number, submitted FROM applications WHERE id = ?1";
        let Some((app, submitted)) = database.first(sql, [id.as_str()], |row| row.try_into())? else { continue };
        if let Some(stages) = &history.stages {
            put_stages(database, app, stages)?;
        }
        for (stage, progress) in &history.progress {
            database.execute(
                "UPDATE stages SET state = ?3, running = ?4, finished = ?5, failed = ?6 WHERE app = ?1 AND id = ?2",
                (app, stage.0, progress.state.into_str(), progress.running, progress.finished, progress.failed),
            )?;
        }
        put_attempts(database, app, submitted, &history.attempts)?;
        for (id, usage) in &history.late_usage {
            database.execute(
                "UPDATE attempts SET cpu = ?5, peak_memory = ?6 WHERE (app, stage, task, attempt) = (?1, ?2, ?3, ?4)",
                (app, id.stage.0, id.index, id.attempt, cpu_micros(*usage), usage.peak_memory.map(signed)),
            )?;
        }
        for sample in &history.allocations {
            let values = (app, micros(sample.at), sample.target, sample.held);
            database.execute("REPLACE INTO allocations VALUES (?1, ?2, ?3, ?4)", values)?;
        }
        for notice in &history.notices {
            database.execute("REPLACE INTO notices VALUES (?1, ?2, ?3)", (app, micros(notice.at), &notice.text))?;
        }
    }
    Ok(())
}

fn cpu_micros(usage: AttemptUsage) -> i64 {
    i64::try_from(usage.cpu.as_micros()).unwrap_or(i64::MAX)
}

fn put_stages(database: &Database, app: i64, stages: &[StageOutline]) -> Result<()> {
    database.execute("DELETE FROM stages WHERE app = ?1", [app])?;
    for (id, stage) in (0u32..).zip(stages) {
        let values = (app, id, StageState::Waiting.into_str(), stage.tasks, Json(stage));
        database.execute("INSERT INTO stages VALUES (?1, ?2, ?3, ?4, 0, 0, 0, ?5)", values)?;
    }
    Ok(())
}

fn put_attempts(database: &Database, app: i64, submitted: i64, attempts: &[(Epoch, AttemptRecord)]) -> Result<()> {
    let mut statement = database.0.prepare_cached(
        "REPLACE INTO attempts
         VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, ?14, ?15, ?16, ?17, ?18, ?19)",
    )?;
    let mut placed = BTreeSet::new();
    for (epoch, attempt) in attempts {
        if placed.insert(attempt.executor) {
            let values = (app, attempt.executor.0, &attempt.node);
            database.execute("INSERT OR IGNORE INTO placements VALUES (?1, ?2, ?3)", values)?;
        }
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
            micros(attempt.started).wrapping_sub(submitted),
            attempt.finished.map(|finished| signed(finished.as_micros().saturating_sub(attempt.started.as_micros()))),
            attempt.exit_code,
            signed(attempt.remote_bytes),
            attempt.item,
            attempt.error,
            attempt.stderr_tail,
            attempt.left.as_ref().map(Json),
            attempt.usage.map(cpu_micros),
            attempt.usage.and_then(|usage| usage.peak_memory).map(signed),
        ])?;
    }
    Ok(())
}
