//! Choosing logs as `hearth logs` does, and reading them from the workers that keep them.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, VecDeque};

use actix_web::http::StatusCode;
use bytes::Bytes;
use hearth_common::model::application::ApplicationKind;
use hearth_common::model::ids::{AppId, Epoch, ExecutorId};
use hearth_common::model::task::OutputStream;
use hearth_common::protocol::remote::LogReader;
use hearth_common::protocol::{LogId, MAX_PAGE, call};
use hearth_common::transport::TransportError;
use hearth_common::transport::address::Address;
use hearth_common::view::log_choice::{AttemptChoice, TaskSelection};
use hearth_common::view::{ApplicationView, TaskView};
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};

use super::context::Caller;
use super::error::{HttpError, HttpResult};
use super::task_list::attempt_id;

const MAX_TAIL_BYTES: u32 = 1 << 20;
/// How many workers' connections one reader keeps for its later logs. A worker indexes its logs once for each.
const MAX_IDLE_CONNECTIONS: usize = 256;

/// With no `executor`, `task`, `item` or `driver`: all that the application printed.
#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct LogQuery {
    /// One executor's log.
    pub executor: Option<u32>,
    /// One task's log: `STEP:INDEX`, or `INDEX` for the last step that prints.
    pub task: Option<String>,
    /// The logs of the tasks that have this item.
    pub item: Option<String>,
    /// With `task` or `item`: this attempt instead of the one that counts, or else the latest.
    pub attempt: Option<u32>,
    /// The log of the detached driver of this epoch.
    pub driver: Option<u32>,
    #[serde(default)]
    #[param(inline)]
    pub stream: Stream,
    /// Keep sending one log until its writer ends.
    #[serde(default)]
    pub follow: bool,
    /// Only this many bytes, from the end.
    #[param(maximum = 1048576)]
    pub tail: Option<u32>,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum Stream {
    #[default]
    Stdout,
    Stderr,
}

impl From<Stream> for OutputStream {
    fn from(stream: Stream) -> Self {
        match stream {
            Stream::Stdout => Self::Stdout,
            Stream::Stderr => Self::Stderr,
        }
    }
}

impl LogQuery {
    fn names_one_log(&self) -> bool {
        self.selectors() == 1
    }

    fn selectors(&self) -> usize {
        let given = [self.executor.is_some(), self.task.is_some(), self.item.is_some(), self.driver.is_some()];
        given.into_iter().filter(|given| *given).count()
    }

    fn check(&self) -> HttpResult<()> {
        Err(HttpError::invalid(if self.selectors() > 1 {
            "give only one of executor, task, item and driver".to_owned()
        } else if self.attempt.is_some() && self.task.is_none() && self.item.is_none() {
            "attempt needs task or item".to_owned()
        } else if self.follow && (!self.names_one_log() || self.tail.is_some()) {
            "follow needs one of executor, task, item and driver, and no tail".to_owned()
        } else if self.tail > Some(MAX_TAIL_BYTES) {
            format!("tail is at most {MAX_TAIL_BYTES}")
        } else {
            return Ok(());
        }))
    }

    async fn select(&self, caller: &Caller, application: &ApplicationView) -> HttpResult<Vec<LogId>> {
        let app = application.id.as_str();
        let selection = if let Some(executor) = self.executor {
            return Ok(vec![LogId::Executor(ExecutorId(executor))]);
        } else if let Some(epoch) = self.driver {
            return Ok(vec![LogId::Driver(Epoch(epoch))]);
        } else if let Some(task) = &self.task {
            TaskSelection::Task(task.parse().map_err(HttpError::invalid)?)
        } else if let Some(item) = &self.item {
            TaskSelection::Item(item.clone())
        } else if application.kind == ApplicationKind::Service {
            return Ok(application.executors.iter().map(|executor| LogId::Executor(executor.id)).collect());
        } else {
            TaskSelection::All
        };
        let filters = selection.filters(&caller.call(call::progress(app)).await?.stages, self.stream.into());
        let mut logs = Vec::new();
        for filter in filters.map_err(|unknown| HttpError::not_found(unknown.to_string()))? {
            let (mut choice, mut after) = (AttemptChoice::new(self.attempt), None);
            loop {
                let page = caller.call(call::tasks(app, filter.clone(), after, MAX_PAGE)).await?;
                after = page.last().map(attempt_id);
                logs.extend(choice.settle(after.map(|_| page)).iter().map(log_of));
                if after.is_none() {
                    break;
                }
            }
        }
        if logs.is_empty() && selection != TaskSelection::All {
            return Err(HttpError::not_found(format!("{app} has started no such task")));
        }
        Ok(logs)
    }
}

fn log_of(task: &TaskView) -> LogId {
    LogId::Attempt(task.executor, attempt_id(task))
}

/// The chosen logs, one after another.
pub(super) struct Logs {
    caller: Caller,
    app: AppId,
    stream: OutputStream,
    follow: bool,
    unread: VecDeque<LogId>,
    holders: BTreeMap<ExecutorId, Vec<Address>>,
    reading: Option<(Vec<Address>, LogReader)>,
    idle: BTreeMap<Vec<Address>, LogReader>,
}

/// The end of some logs.
pub(super) struct Tail {
    pub bytes: Vec<u8>,
    /// Whether something before it is left out.
    pub is_cut: bool,
}

impl Logs {
    pub(super) async fn choose(caller: Caller, application: &ApplicationView, query: &LogQuery) -> HttpResult<Self> {
        query.check()?;
        let unread = query.select(&caller, application).await?.into();
        let stream = query.stream.into();
        let app = application.id.clone();
        let (holders, reading, idle) = Default::default();
        Ok(Self { caller, app, stream, follow: query.follow, unread, holders, reading, idle })
    }

    /// Leaves out all but the last `count` logs, and says whether there were others.
    pub(super) fn keep_last(&mut self, count: usize) -> bool {
        self.unread.drain(..self.unread.len().saturating_sub(count)).len() > 0
    }

    pub(super) async fn next(&mut self) -> HttpResult<Option<Bytes>> {
        loop {
            let (holders, mut reader) = match self.reading.take() {
                Some(reading) => reading,
                None => match self.unread.pop_front() {
                    Some(log) => self.open(log).await?,
                    None => return Ok(None),
                },
            };
            let chunk = match reader.next().await {
                // The answer is under way by now, and the logs after this one are still wanted.
                Err(TransportError::StreamFailed(gap)) => {
                    return Ok(Some(format!("\n[hearth: this log is not whole: {gap}]\n").into()));
                }
                chunk => chunk.map_err(unreadable)?,
            };
            if let Some(chunk) = chunk {
                self.reading = Some((holders, reader));
                return Ok(Some(chunk));
            }
            if self.idle.len() < MAX_IDLE_CONNECTIONS {
                self.idle.insert(holders, reader);
            }
        }
    }

    /// Reads from the last log back, and no further than it must.
    pub(super) async fn tail(mut self, limit: usize) -> HttpResult<Tail> {
        let mut earlier = std::mem::take(&mut self.unread);
        let mut tail = VecDeque::new();
        while let Some(log) = earlier.pop_back() {
            self.unread.push_back(log);
            let (room, mut end, mut is_cut) = (limit - tail.len(), VecDeque::new(), false);
            while let Some(chunk) = self.next().await? {
                end.extend(&chunk);
                is_cut |= end.drain(..end.len().saturating_sub(room)).len() > 0;
            }
            end.append(&mut tail);
            tail = end;
            if is_cut {
                return Ok(Tail { bytes: tail.into(), is_cut });
            }
        }
        Ok(Tail { bytes: tail.into(), is_cut: false })
    }

    /// Asks the master once for all attempts of an executor.
    async fn locate(&mut self, log: LogId) -> HttpResult<Vec<Address>> {
        let LogId::Attempt(executor, _) = log else {
            return Ok(self.caller.call(call::locate_log(&self.app, log)).await?.holders);
        };
        Ok(match self.holders.entry(executor) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(slot) => {
                slot.insert(self.caller.call(call::locate_log(&self.app, log)).await?.holders).clone()
            }
        })
    }

    async fn open(&mut self, log: LogId) -> HttpResult<(Vec<Address>, LogReader)> {
        let holders = self.locate(log).await?;
        if let Some(mut reader) = self.idle.remove(&holders)
            && reader.turn_to(&self.app, log, self.stream).await.is_ok()
        {
            return Ok((holders, reader));
        }
        let endpoint = self.caller.endpoint();
        let opening = LogReader::open(&endpoint, &holders, &self.app, log, self.stream, self.follow);
        let reader = opening.await.map_err(unreadable)?;
        Ok((holders, reader))
    }
}

fn unreadable(error: TransportError) -> HttpError {
    match error {
        // The master has allowed it, so a worker that refuses has nothing of the application left.
        TransportError::StreamFailed(cause) | TransportError::Forbidden(cause) => HttpError::not_found(cause),
        other => {
            HttpError::new(StatusCode::SERVICE_UNAVAILABLE, format!("cannot read the log from its worker: {other}"))
        }
    }
}
