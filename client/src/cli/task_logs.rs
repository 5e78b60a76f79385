//! Prints tasks' logs in task order: of each task the attempt that counts, or else its latest.

use std::collections::{BTreeMap, BTreeSet, btree_map};
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use hearth_common::address::Address;
use hearth_common::history::AttemptState;
use hearth_common::ids::{AppId, AttemptId, ExecutorId, StageId};
use hearth_common::protocol::{LogId, TaskFilter};
use hearth_common::remote::LogReader;
use hearth_common::task::OutputStream;
use hearth_common::transport::TransportError;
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
    fn filters(&self, stages: &[StageView], stream: OutputStream) -> anyhow::Result<Vec<(TaskFilter, bool)>> {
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
                let unknown =
                    || format!("it has no step `{}`: `hearth status` lists them", output::optional(step.as_ref()));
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
    readers: BTreeMap<Address, LogReader>,
    /// Those whose worker is out of reach, which is said once.
    unreachable: BTreeSet<ExecutorId>,
    exit: Exit,
}

impl<'a> TaskLogs<'a> {
    pub(super) fn new(link: &'a mut Link, selection: Selection, attempt: Option<u32>, stream: OutputStream) -> Self {
        let (printed, settled, logs, readers, unreachable) = Default::default();
        Self { link, selection, attempt, stream, printed, settled, logs, readers, unreachable, exit: Exit::Success }
    }

    pub(super) async fn print(mut self, mut view: ApplicationView, follow: bool) -> anyhow::Result<Exit> {
        loop {
            let (began, is_last_pass) = (Instant::now(), !follow || view.state.is_over());
            let stages = self.link.progress(&view.id).await?.stages;
            let filters = self.selection.filters(&stages, self.stream)?;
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
            for attempt in chosen.iter().filter(|it| is_last || streams || it.state == AttemptState::Finished) {
                self.print_attempt(app, attempt, streams && attempt.state == AttemptState::Running).await?;
            }
            if page.is_none() {
                return Ok(());
            }
        }
    }

    async fn print_attempt(&mut self, app: &AppId, attempt: &TaskView, follow: bool) -> anyhow::Result<()> {
        let id = attempt_id(attempt);
        if attempt.state == AttemptState::Finished {
            let settled = self.settled.entry(id.stage).or_default();
            *settled += u32::from(*settled == id.index);
        }
        if self.printed.range(AttemptId { attempt: 0, ..id }..id).next().is_some() && !self.printed.contains(&id) {
            output::notice(&format!("task {}:{} ran again, so its output starts over", attempt.step, id.index));
        }
        if !self.printed.insert(id) || self.unreachable.contains(&attempt.executor) {
            return Ok(());
        }
        let log = match self.logs.entry(attempt.executor) {
            btree_map::Entry::Occupied(known) => known.into_mut(),
            btree_map::Entry::Vacant(slot) => {
                slot.insert(Log::locate(self.link, app, LogId::Executor(attempt.executor)).await?)
            }
        };
        let log = Log { id: LogId::Attempt(attempt.executor, id), ..log.clone() };
        let copied =
            if follow { log.copy(self.stream, OutputStream::Stdout, true).await } else { self.copy(&log).await };
        if copied.as_ref().is_err_and(anyhow::Error::is::<TransportError>) {
            self.unreachable.insert(attempt.executor);
        }
        self.exit = self.exit.max(carry_on(copied)?);
        Ok(())
    }

    /// Keeps the connection to each worker, as a handshake costs far more than a short log.
    async fn copy(&mut self, log: &Log) -> anyhow::Result<()> {
        let only_holder = if let [holder] = log.holders.as_slice() { Some(holder) } else { None };
        let reader = match only_holder.and_then(|holder| self.readers.remove(holder)) {
            Some(mut reader) => reader.turn_to(&log.app, log.id, self.stream).await.map(|()| reader),
            None => LogReader::open(&log.endpoint, &log.holders, &log.app, log.id, self.stream, false).await,
        };
        let mut reader = reader.with_context(|| log.unreadable())?;
        while let Some(piece) = reader.next().await.with_context(|| log.unreadable())? {
            output::write(&piece)?;
        }
        self.readers.extend(only_holder.map(|holder| (holder.clone(), reader)));
        Ok(())
    }
}
