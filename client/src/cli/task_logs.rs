//! Prints tasks' logs in task order: of each task the attempt that counts, or else its latest.

use std::collections::{BTreeMap, BTreeSet, btree_map};
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use hearth_common::address::Address;
use hearth_common::history::AttemptState;
use hearth_common::ids::{AppId, AttemptId, ExecutorId, StageId};
use hearth_common::protocol::{LogId, TaskFilter, WorkerRequest};
use hearth_common::task::OutputStream;
use hearth_common::transport::{Connection, TransportError};
use hearth_common::view::{ApplicationView, StageView, TaskView};

use super::executor_logs::{Log, carry_on};
use super::exit::Exit;
use super::output;
use crate::link::{Attempts, Link, attempt_id};

/// The master does not announce tasks, so `--follow` looks for new ones this often.
const FOLLOW_PAUSE: Duration = Duration::from_millis(200);

#[derive(Clone, Debug)]
pub(super) enum Selection {
    /// What the job prints, or the standard error of all its tasks.
    All,
    Task {
        step: Option<String>,
        index: u32,
    },
    Item(String),
}

impl Selection {
    pub(super) fn task(text: &str) -> Result<Self, &'static str> {
        let (step, index) = text.rsplit_once(':').map_or((None, text), |(step, index)| (Some(step.to_owned()), index));
        Ok(Self::Task { step, index: index.parse().map_err(|_| "write a task's index from 0, such as 3 or counts:3")? })
    }

    /// What to ask for, and whether that is a single task.
    fn filters(
        &self,
        app: &AppId,
        stages: &[StageView],
        stream: OutputStream,
    ) -> anyhow::Result<Vec<(TaskFilter, bool)>> {
        let whole = |stage: &StageView| TaskFilter { stage: Some(stage.id), ..TaskFilter::default() };
        Ok(match self {
            Self::All => {
                let shown = stages.iter().filter(|stage| stage.prints || stream == OutputStream::Stderr);
                shown.map(|stage| (whole(stage), stage.tasks.total == 1)).collect()
            }
            Self::Item(item) => vec![(TaskFilter { item: Some(item.clone()), ..TaskFilter::default() }, true)],
            Self::Task { .. } if stages.is_empty() => Vec::new(),
            Self::Task { step, index } => {
                let stage = match step {
                    Some(step) => stages.iter().find(|stage| stage.steps.contains(step)),
                    None => stages.iter().rfind(|stage| stage.prints).or(stages.last()),
                };
                let unknown = || {
                    format!("{app} has no step `{}`: `hearth status {app}` lists them", output::optional(step.as_ref()))
                };
                vec![(TaskFilter { index: Some(*index), ..whole(stage.with_context(unknown)?) }, true)]
            }
        })
    }
}

pub(super) struct TaskLogs<'a> {
    link: &'a mut Link,
    selection: Selection,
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
    exit: Exit,
}

impl<'a> TaskLogs<'a> {
    pub(super) fn new(link: &'a mut Link, selection: Selection, attempt: Option<u32>, stream: OutputStream) -> Self {
        let (printed, settled, logs, connections, ordered, unreadable) = Default::default();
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
            exit: Exit::Success,
        }
    }

    pub(super) async fn print(mut self, mut view: ApplicationView, follow: bool) -> anyhow::Result<Exit> {
        loop {
            let (began, is_last_pass) = (Instant::now(), !follow || view.state.is_over());
            let stages = self.link.progress(&view.id).await?.stages;
            let filters = self.selection.filters(&view.id, &stages, self.stream)?;
            if filters.is_empty() && !stages.is_empty() {
                output::notice("this job prints nothing: its output goes to folders");
                return Ok(Exit::Success);
            }
            for (filter, is_single) in filters {
                self.pass(&view.id, filter, is_single && follow, is_last_pass).await?;
            }
            if is_last_pass || matches!(self.selection, Selection::Task { .. }) && !self.settled.is_empty() {
                break;
            }
            // Asking again for a long list must not keep the master busy.
            view = self.link.watch(&view, began.elapsed().clamp(FOLLOW_PAUSE, 10 * FOLLOW_PAUSE)).await?;
        }
        if !matches!(self.selection, Selection::All) && self.printed.is_empty() {
            bail!("no such task of {} has run: `hearth tasks {0}` lists those that have", view.id);
        }
        Ok(self.exit)
    }

    /// Before the last pass it prints only what has finished, as another attempt may yet replace the rest,
    /// unless it `streams` the attempt that runs.
    async fn pass(&mut self, app: &AppId, filter: TaskFilter, streams: bool, is_last: bool) -> anyhow::Result<()> {
        let last_settled =
            |stage| Some(AttemptId { stage, index: self.settled.get(&stage)?.checked_sub(1)?, attempt: u32::MAX });
        let mut attempts = Attempts { app: app.clone(), after: filter.stage.and_then(last_settled), filter };
        let mut best: Option<TaskView> = None;
        loop {
            let page = attempts.next_page(self.link).await?;
            let mut chosen = Vec::new();
            for attempt in page.iter().flatten().filter(|it| self.attempt.is_none_or(|wanted| wanted == it.attempt)) {
                chosen.extend(best.take_if(|best| (best.stage, best.index) != (attempt.stage, attempt.index)));
                if attempt.state == AttemptState::Finished
                    || best.as_ref().is_none_or(|it| it.state != AttemptState::Finished)
                {
                    best = Some(attempt.clone());
                }
            }
            chosen.extend(best.take_if(|_| page.is_none()));
            chosen.retain(|attempt| is_last || streams || attempt.state == AttemptState::Finished);
            chosen.retain(|attempt| self.is_new(attempt));
            self.print_attempts(app, &chosen, streams).await?;
            if page.is_none() {
                return Ok(());
            }
        }
    }

    /// Notes that an attempt is being printed, and says whether that is the first time.
    fn is_new(&mut self, attempt: &TaskView) -> bool {
        let id = attempt_id(attempt);
        if attempt.state == AttemptState::Finished {
            let settled = self.settled.entry(id.stage).or_default();
            *settled += u32::from(*settled == id.index);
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
            let copied = match self.take_ordered(&log).await {
                Some(copied) => copied,
                None if is_unreadable => continue,
                None => {
                    log.copy(self.stream, OutputStream::Stdout, follow && attempt.state == AttemptState::Running).await
                }
            };
            let is_out_of_reach = copied.as_ref().is_err_and(anyhow::Error::is::<TransportError>);
            if !is_out_of_reach || self.unreadable.insert(attempt.executor) {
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
                None => self.link.cluster.endpoint.dial(holder).await,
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
