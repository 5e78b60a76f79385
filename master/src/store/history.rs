//! Reading an application's history, for display.

use std::time::Duration;

use hearth_common::model::application::ApplicationState;
use hearth_common::model::history::{AttemptState, Locality, StageOutline, StageState};
use hearth_common::model::ids::{AppId, AttemptId, ExecutorId, StageId};
use hearth_common::protocol::TaskFilter;
use hearth_common::time::Timestamp;
use hearth_common::view::{
    AllocationSample, NoticeView, ProgressView, StageView, TaskCounts, TaskView, TimelineBar, TimelineView,
};
use rusqlite::{Result, Row, params};
use strum::VariantArray;

use super::columns::{Json, json, parsed, time, time_from, unsigned, variant};
use super::database::Database;
use crate::records::{ApplicationStatus, ExecutorRecord, LifeRecord, ProgressRecord};
use crate::timeline;

const MAX_ALLOCATION_SAMPLES: u32 = 500;
const MAX_NOTICES: u32 = 100;
/// A page of attempts ends early at this much text, so that it fits in a frame.
const MAX_PAGE_BYTES: usize = 16 << 20;

pub(super) struct HistoryReader<'a> {
    database: &'a Database,
    app: i64,
    submitted: i64,
    status: ApplicationStatus,
}

impl Database {
    pub(super) fn history(&self, app: &AppId) -> Result<Option<HistoryReader<'_>>> {
        self.first("SELECT number, status, submitted FROM applications WHERE id = ?1", [app.as_str()], |row| {
            Ok(HistoryReader { database: self, app: row.get(0)?, status: json(row, 1)?, submitted: row.get(2)? })
        })
    }
}

impl HistoryReader<'_> {
    pub(super) fn progress(&self) -> Result<ProgressView> {
        let sql = "SELECT tasks, running, finished, failed, id, state, outline FROM stages WHERE app = ?1 ORDER BY id";
        let stages = self.database.all(sql, [self.app], |row| self.stage(row))?;
        let allocation = self.database.all(
            "SELECT at, target, held FROM (
                 SELECT *, row_number() OVER (ORDER BY at DESC) - 1 AS age FROM allocations WHERE app = ?1
             ) WHERE age % ((SELECT count(*) FROM allocations WHERE app = ?1) / ?2 + 1) = 0 ORDER BY at",
            (self.app, MAX_ALLOCATION_SAMPLES),
            |row| Ok(AllocationSample { at: time(row, 0)?, target: row.get(1)?, held: row.get(2)? }),
        )?;
        let notices = self.database.all(
            "SELECT * FROM (SELECT at, text FROM notices WHERE app = ?1 ORDER BY at DESC LIMIT ?2) ORDER BY at",
            (self.app, MAX_NOTICES),
            |row| Ok(NoticeView { at: time(row, 0)?, text: row.get(1)? }),
        )?;
        Ok(ProgressView { stages, allocation, notices })
    }

    fn stage(&self, row: &Row<'_>) -> Result<StageView> {
        let StageOutline { steps, parents, prints, kept, .. } = json(row, 6)?;
        let (life, mut tasks) = (&self.status.life, task_counts(row)?);
        if life.state() != ApplicationState::Running {
            tasks.running = 0;
        }
        let state = stage_state(parsed(row, 5)?, tasks, life);
        Ok(StageView { id: StageId(row.get(4)?), steps, parents, prints, kept, state, tasks })
    }

    /// An attempt's state in SQL. One whose end is not recorded still runs only if a driver has it, or can adopt it.
    fn state_expression(&self) -> String {
        let (running, lost) = (AttemptState::Running as u8, AttemptState::Lost as u8);
        let unended = match self.status.life.state() {
            ApplicationState::Waiting | ApplicationState::Running => running,
            ApplicationState::Killed => AttemptState::Killed as u8,
            ApplicationState::Finished | ApplicationState::Failed => lost,
        };
        let ProgressRecord { epoch, resumed_in, .. } = self.status.progress;
        let is_adoptable = format!(
            "EXISTS (SELECT 1 FROM unended_attempts AS unended WHERE unended.epoch >= {resumed_in}
                 AND (unended.app, unended.stage, unended.task, unended.attempt)
                   = (attempts.app, attempts.stage, attempts.task, attempts.attempt))"
        );
        format!(
            "CASE WHEN state != {running} THEN state WHEN epoch < {epoch} AND NOT {is_adoptable} THEN {lost}
                  ELSE {unended} END"
        )
    }

    /// Whether an attempt is the one with which its task failed for good, in SQL. In a job that has failed, that is
    /// also any failure that no retry followed: the job stopped first, or version 1 of the store did not mark it.
    fn final_failure_expression(&self) -> String {
        let (failed, resumed_in) = (AttemptState::Failed as u8, self.status.progress.resumed_in);
        let job_has_failed = self.status.life.state() == ApplicationState::Failed;
        format!(
            "(state = {failed} AND epoch >= {resumed_in} AND EXISTS (
                 SELECT 1 FROM failed_attempts AS failed JOIN tasks USING (app, stage, task)
                 WHERE (failed.app, failed.stage, failed.task, failed.attempt)
                     = (attempts.app, attempts.stage, attempts.task, attempts.attempt)
                   AND (was_last_chance OR ({job_has_failed} AND failed.attempt + 1 = tasks.attempts AND finished IS NULL))
             ))"
        )
    }

    /// When and why an attempt stopped whose end no driver recorded: with its executor, or else with its application.
    fn unrecorded_end(&self, executor: ExecutorId, started: Timestamp) -> Result<(Timestamp, String)> {
        let sql = "SELECT record FROM executors WHERE app = ?1 AND id = ?2";
        let record = self.database.first(sql, (self.app, executor.0), |row| json::<ExecutorRecord>(row, 0))?;
        let (at, cause) = match (record.and_then(|record| record.end), &self.status.life.end) {
            (Some((at, cause)), _) => (at, format!("executor {executor} ended: {cause}")),
            (None, Some((at, _))) => (*at, "its application ended".to_owned()),
            (None, None) => (started, "its end was not recorded".to_owned()),
        };
        Ok((at.max(started), cause))
    }

    fn ended_bar(&self, row: &Row<'_>) -> Result<TimelineBar> {
        let mut bar = bar(row, self.submitted)?;
        if bar.state != AttemptState::Running && bar.finished.is_none() {
            bar.finished = Some(self.unrecorded_end(bar.executor, bar.started)?.0);
        }
        Ok(bar)
    }

    pub(super) fn tasks(&self, filter: &TaskFilter, after: Option<AttemptId>, limit: u32) -> Result<Vec<TaskView>> {
        let sql = "SELECT outline FROM stages WHERE app = ?1 ORDER BY id";
        let steps = self.database.all(sql, [self.app], |row| Ok(json::<StageOutline>(row, 0)?.name().to_owned()))?;

        // The filter narrows the range of the primary key, so that one task is found without a scan.
        let (stage, index) = (filter.stage.map(|stage| i64::from(stage.0)), filter.index.map(i64::from));
        let (first, last) = match stage {
            Some(stage) => ((stage, index.unwrap_or(0), -1), (stage, index.unwrap_or(i64::MAX))),
            None => ((0, 0, -1), (i64::MAX, 0)),
        };
        let after = after.map_or(first, |id| first.max((id.stage.0.into(), id.index.into(), i64::from(id.attempt))));
        let mut statement = self.database.0.prepare_cached(&format!(
            "SELECT stage, task, executor, locality, {state}, started, duration,
                    attempt, item, node, speculative, exit_code, error, stderr_tail, remote_bytes, left_files,
                    cpu / 1e6, peak_memory
             FROM attempts CROSS JOIN placements USING (app, executor)
             WHERE app = ?1 AND (stage, task, attempt) > (?2, ?3, ?4) AND (stage, task) <= (?5, ?6)
               AND (?7 IS NULL OR task = ?7) AND (?8 IS NULL OR item = ?8) AND (?9 IS NULL OR {state} = ?9)
               AND (NOT ?11 OR left_files NOT NULL) AND (?12 IS NULL OR instr(lower(item), lower(?12)))
               AND (NOT ?13 OR {has_failed_for_good})
             ORDER BY stage, task, attempt LIMIT ?10",
            state = self.state_expression(),
            has_failed_for_good = self.final_failure_expression()
        ))?;
        let state = filter.state.map(|state| state as u8);
        let mut rows = statement.query(params![
            self.app,
            after.0,
            after.1,
            after.2,
            last.0,
            last.1,
            index,
            filter.item,
            state,
            limit,
            filter.left_files,
            filter.item_contains,
            filter.failed_for_good
        ])?;
        let (mut tasks, mut bytes) = (Vec::new(), 0);
        while bytes < MAX_PAGE_BYTES
            && let Some(row) = rows.next()?
        {
            let mut task = task_view(row, &steps, self.submitted)?;
            if task.state != AttemptState::Running && task.finished.is_none() {
                (task.finished, task.error) = Some(self.unrecorded_end(task.executor, task.started)?).unzip();
            }
            bytes += task.item.iter().chain(&task.error).chain([&task.stderr_tail]).map(String::len).sum::<usize>();
            bytes += task.left_files.iter().flat_map(|left| &left.names).map(String::len).sum::<usize>();
            tasks.push(task);
        }
        Ok(tasks)
    }

    pub(super) fn timeline(&self) -> Result<TimelineView> {
        let mut statement = self.database.0.prepare_cached(&format!(
            "SELECT stage, task, executor, locality, {}, started, duration FROM attempts WHERE app = ?1",
            self.state_expression()
        ))?;
        let mut failure = None;
        let bars = statement.query_map([self.app], |row| self.ended_bar(row))?;
        let view = timeline::fold(bars.map_while(|bar| bar.map_err(|error| failure = Some(error)).ok()));
        failure.map_or(Ok(view), Err)
    }
}

/// What a driver last reported of a stage may be from before the application ended, or from before it was resumed. And
/// to a driver, a stage runs as soon as it has tasks to place.
fn stage_state(reported: StageState, tasks: TaskCounts, life: &LifeRecord) -> StageState {
    let has_begun = tasks.running + tasks.finished + tasks.failed > 0;
    match (reported, life.state()) {
        (StageState::Finished, _) => reported,
        (_, ApplicationState::Waiting) => StageState::Waiting,
        (StageState::Running, ApplicationState::Running) if !has_begun => StageState::Waiting,
        (_, ApplicationState::Running) => reported,
        (StageState::Waiting, _) => StageState::Skipped,
        (StageState::Running | StageState::Killed, _) if life.started.is_none() => StageState::Skipped,
        (StageState::Running, ApplicationState::Killed) => StageState::Killed,
        (StageState::Running, _) => StageState::Failed,
        (StageState::Failed | StageState::Skipped | StageState::Killed, _) => reported,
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

fn bar(row: &Row<'_>, submitted: i64) -> Result<TimelineBar> {
    let started = time_from(submitted, row, 5)?;
    let duration = row.get::<_, Option<i64>>(6)?.map(|micros| Duration::from_micros(micros.cast_unsigned()));
    Ok(TimelineBar {
        stage: StageId(row.get(0)?),
        index: row.get(1)?,
        executor: ExecutorId(row.get(2)?),
        locality: variant(Locality::VARIANTS, row, 3)?,
        state: variant(AttemptState::VARIANTS, row, 4)?,
        started,
        finished: duration.map(|duration| started + duration),
        attempts: 1,
    })
}

fn task_view(row: &Row<'_>, steps: &[String], submitted: i64) -> Result<TaskView> {
    let TimelineBar { stage, index, executor, locality, state, started, finished, .. } = bar(row, submitted)?;
    Ok(TaskView {
        stage,
        step: steps.get(stage.index()).cloned().unwrap_or_default(),
        index,
        item: row.get(8)?,
        attempt: row.get(7)?,
        state,
        executor,
        node: row.get(9)?,
        locality,
        speculative: row.get(10)?,
        exit_code: row.get(11)?,
        started,
        finished,
        error: row.get(12)?,
        stderr_tail: row.get(13)?,
        remote_bytes: unsigned(row, 14)?,
        left_files: row.get::<_, Option<Json<_>>>(15)?.map(|Json(left)| left),
        cpu_seconds: row.get(16)?,
        peak_memory: row.get::<_, Option<i64>>(17)?.map(i64::cast_unsigned),
    })
}
