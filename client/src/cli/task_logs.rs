//! Prints tasks' logs in task order: of each task the attempt that counts, or else its latest.

use std::collections::{BTreeMap, BTreeSet, btree_map};
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail};
use hearth_common::model::application::ApplicationState;
use hearth_common::model::history::AttemptState;
use hearth_common::model::ids::{AppId, AttemptId, ExecutorId, StageId};
use hearth_common::model::task::OutputStream;
use hearth_common::protocol::{LogId, TaskFilter, WorkerRequest, call};
use hearth_common::text::count;
use hearth_common::transport::address::Address;
use hearth_common::transport::{Connection, TransportError};
use hearth_common::view::log_choice::{AttemptChoice, TaskSelection};
use hearth_common::view::{ApplicationView, StageView, TaskView};

use super::executor_logs::{Log, carry_on};
use super::exit::Exit;
use super::kept::{count_kept, tell_of_kept};
use super::output;
use crate::error::Absent;
use crate::link::{Attempts, Link, attempt_id};

/// The master does not announce tasks, so `--follow` looks for new ones this often.
const FOLLOW_PAUSE: Duration = Duration::from_millis(200);
const MAX_MISSING_NAMED: usize = 20;

pub(super) struct TaskLogs<'a> {
    link: &'a mut Link,
    selection: TaskSelection,
    attempt: Option<u32>,
    stream: OutputStream,
    printed: BTreeSet<AttemptId>,
    /// For each stage with a finished task, how many of its first tasks are printed for good, and need no asking for.
    settled: BTreeMap<StageId, u32>,
    logs: BTreeMap<ExecutorId, Log>,
    /// To workers, between pages.
    connections: BTreeMap<Address, Connection>,
    /// Those on which logs are on their way.
    ordered: BTreeMap<Address, Connection>,
    /// The executors whose logs are out of reach, which is said once.
    unreadable: BTreeSet<ExecutorId>,
    /// The tasks whose logs were not printed whole.
    missing: Vec<String>,

    exit: Exit,
}

impl<'a> TaskLogs<'a> {
    pub(super) fn new(
        link: &'a mut Link,
        selection: TaskSelection,
        attempt: Option<u32>,
        stream: OutputStream,
    ) -> Self {
        let (printed, settled, logs, connections, ordered, unreadable, missing) = Default::default();
        Self {
            link,
            selection,
            attempt,
            stream,
            printed,
            settled,
            logs,
            connections,
            ordered,
            unreadable,
            missing,
            exit: Exit::Success,
        }
    }

    pub(super) async fn print(mut self, mut view: ApplicationView, follow: bool) -> anyhow::Result<Exit> {
        loop {
            let (began, is_last_pass) = (Instant::now(), !follow || view.state.is_over());
            let stages = self.link.progress(&view.id).await?.stages;
            let filters = self.selection.filters(&stages, self.stream);
            let filters = filters.map_err(|unknown| anyhow!("{unknown}: `hearth status {}` lists them", view.id))?;
            if filters.is_empty() && !stages.is_empty() {
                output::notice("this job prints nothing: its output goes to folders");
                return Ok(Exit::Success);
            }
            for filter in filters {
                let is_only_task = |stage: &StageView| Some(stage.id) == filter.stage && stage.tasks.total == 1;
                let is_single = self.selection != TaskSelection::All || stages.iter().any(is_only_task);
                self.pass(&view.id, filter, is_single && follow, is_last_pass).await?;
            }
            if is_last_pass && matches!(self.selection, TaskSelection::All) {
                self.check_history(&view, &stages);
            }
            if is_last_pass || matches!(self.selection, TaskSelection::Task(_)) && !self.settled.is_empty() {
                break;
            }
            // Asking again for a long list must not keep the master busy.
            view = self.link.watch(&view, began.elapsed().clamp(FOLLOW_PAUSE, 10 * FOLLOW_PAUSE)).await?;
        }
        if !matches!(self.selection, TaskSelection::All) && self.printed.is_empty() {
            if let Ok(progress) = self.link.call(call::progress(&view.id)).await {
                tell_of_kept(&progress.stages, "logs");
            }
            bail!("no such task of {} has run: `hearth tasks {0}` lists those that have", view.id);
        }
        if !self.missing.is_empty() {
            let (shown, more) = self.missing.split_at(self.missing.len().min(MAX_MISSING_NAMED));
            let more = if more.is_empty() { String::new() } else { format!(" and {} more", more.len()) };
            output::notice(&format!("output is missing, in whole or in part, of {}{more}", shown.join(", ")));
        }
        Ok(self.exit)
    }

    /// A master whose disk is full counts tasks that it cannot list, and their logs would be left out in silence.
    fn check_history(&mut self, view: &ApplicationView, stages: &[StageView]) {
        let is_whole = view.state == ApplicationState::Finished;
        let expected = |stage: &StageView| if is_whole { stage.tasks.total } else { stage.tasks.finished };
        let mut unlisted = view.tasks.finished.saturating_sub(stages.iter().map(expected).sum());
        let is_shown = |stage: &&StageView| stage.prints || self.stream == OutputStream::Stderr;
        tell_of_kept(stages.iter().filter(is_shown), "logs");
        for stage in stages.iter().filter(is_shown) {
            let first = AttemptId { stage: stage.id, index: 0, attempt: 0 };
            let printed = self.printed.range(first..).take_while(|id| id.stage == stage.id).count();
            unlisted += expected(stage).saturating_sub(printed as u64 + count_kept([stage]));
        }
        if unlisted > 0 || (is_whole && stages.is_empty()) {
            let tasks = if unlisted > 0 { count(unlisted, "finished task") } else { "its tasks".to_owned() };
            let problem =
                format!("the output of {tasks} is missing: the master has not stored their history, as on a full disk");
            self.exit = self.exit.max(Exit::report(Absent(problem).into()));
        }
    }

    /// Before the last pass it prints only what has finished, as another attempt may yet replace the rest,
    /// unless it `streams` the attempt that runs.
    async fn pass(&mut self, app: &AppId, filter: TaskFilter, streams: bool, is_last: bool) -> anyhow::Result<()> {
        let last_settled =
            |stage| Some(AttemptId { stage, index: self.settled.get(&stage)?.checked_sub(1)?, attempt: u32::MAX });
        let mut attempts = Attempts { app: app.clone(), after: filter.stage.and_then(last_settled), filter };
        let mut choice = AttemptChoice::new(self.attempt);
        loop {
            let page = attempts.next_page(self.link).await?;
            let is_end = page.is_none();
            let mut chosen = Vec::new();
            for attempt in choice.settle(page) {
                let is_due = is_last || streams || attempt.state == AttemptState::Finished;
                if is_due && self.note_printed(&attempt) {
                    chosen.push(attempt);
                }
            }
            self.print_attempts(app, &chosen, streams).await?;
            if is_end {
                return Ok(());
            }
        }
    }

    /// Notes that an attempt is being printed, and says whether that is the first time.
    fn note_printed(&mut self, attempt: &TaskView) -> bool {
        let id = attempt_id(attempt);
        if attempt.state == AttemptState::Finished {
            let settled = self.settled.entry(id.stage).or_default();
            if *settled == id.index {
                *settled += 1;
            }
        }
        let is_new = self.printed.insert(id);
        if is_new && self.printed.range(AttemptId { attempt: 0, ..id }..id).next().is_some() {
            output::notice(&format!("task {}:{} ran again, so its output starts over", attempt.step, id.index));
        }
        is_new
    }

    async fn print_attempts(&mut self, app: &AppId, attempts: &[TaskView], follow: bool) -> anyhow::Result<()> {
        let mut logs = Vec::new();
        for attempt in attempts {
            let of_executor = match self.logs.entry(attempt.executor) {
                btree_map::Entry::Occupied(known) => known.into_mut(),
                btree_map::Entry::Vacant(slot) => {
                    slot.insert(Log::locate(self.link, app, LogId::Executor(attempt.executor)).await?)
                }
            };
            logs.push(Log { id: LogId::Attempt(attempt.executor, attempt_id(attempt)), ..of_executor.clone() });
        }
        if !follow {
            self.order(app, &logs).await;
        }
        for (log, attempt) in logs.into_iter().zip(attempts) {
            let is_unreadable = self.unreadable.contains(&attempt.executor);
            let name = || format!("{}:{}", attempt.step, attempt.index);
            let copied = match self.take_ordered(&log).await {
                Some(copied) => copied,
                None if is_unreadable => {
                    self.missing.push(name());
                    continue;
                }
                None => {
                    log.copy(self.stream, OutputStream::Stdout, follow && attempt.state == AttemptState::Running).await
                }
            };
            let Some(failure) = copied.as_ref().err().and_then(anyhow::Error::downcast_ref::<TransportError>) else {
                copied?;
                continue;
            };
            // A worker that has answered may well have the executor's other logs.
            let is_news =
                matches!(failure, TransportError::StreamFailed(_)) || self.unreadable.insert(attempt.executor);
            self.missing.push(name());
            if is_news && self.missing.len() <= MAX_MISSING_NAMED {
                self.exit = self.exit.max(carry_on(copied)?);
            }
        }
        self.connections.append(&mut self.ordered);
        Ok(())
    }

    /// Asks each worker for all its logs at once, as a round trip costs far more than a short log. Where that
    /// fails, or it is not sure which worker has a log, it is left to be asked for alone.
    async fn order(&mut self, app: &AppId, logs: &[Log]) {
        let mut by_holder = BTreeMap::<&Address, Vec<LogId>>::new();
        for log in logs {
            if let [holder] = log.holders.as_slice() {
                by_holder.entry(holder).or_default().push(log.id);
            }
        }
        for (holder, logs) in by_holder {
            let connection = match self.connections.remove(holder) {
                Some(connection) => Ok(connection),
                None => self.link.cluster.endpoint.dial_worker(holder).await,
            };
            let request = WorkerRequest::ReadLogs { app: app.clone(), logs, stream: self.stream, follow: false };
            if let Ok(mut connection) = connection
                && connection.writer.send(&request).await.is_ok()
            {
                self.ordered.insert(holder.clone(), connection);
            }
        }
    }

    /// Prints the next log from its worker, if it was ordered.
    async fn take_ordered(&mut self, log: &Log) -> Option<anyhow::Result<()>> {
        let [holder] = log.holders.as_slice() else { return None };
        let reader = &mut self.ordered.get_mut(holder)?.reader;
        let failure = loop {
            match reader.receive_chunk().await {
                Ok(Some(piece)) => match output::write(&piece) {
                    Ok(()) => {}
                    failed => return Some(failed),
                },
                Ok(None) => return Some(Ok(())),
                Err(failure) => break failure,
            }
        };
        if !matches!(failure, TransportError::StreamFailed(_)) {
            self.ordered.remove(holder);
        }
        Some(Err(failure).with_context(|| log.unreadable()))
    }
}
