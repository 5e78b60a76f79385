//! Which logs a request means.

use hearth_common::access::Access;
use hearth_common::model::application::ApplicationKind;
use hearth_common::model::ids::{Epoch, ExecutorId};
use hearth_common::model::task::OutputStream;
use hearth_common::protocol::{LogId, MAX_PAGE, call};
use hearth_common::view::log_choice::{AttemptChoice, TaskSelection};
use hearth_common::view::{ApplicationView, ExecutorView, TaskView};
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};

use crate::web::context::Caller;
use crate::web::error::{HttpError, HttpResult};
use crate::web::task_list::attempt_id;

const MAX_TAIL_BYTES: u32 = 1 << 20;

pub(super) struct ChosenLog {
    pub id: LogId,
    /// Where it was written. `None` only for a log that is chosen alone, by its executor or its driver.
    pub node: Option<String>,
}

/// With no `executor`, `task`, `item` or `driver`: all that the application printed.
#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(in crate::web) struct LogQuery {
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
    /// Leave out the logs that cannot be read now, and say so at the end. Otherwise such a log is an error.
    #[serde(default)]
    pub partial: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub(in crate::web) enum Stream {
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

    pub(super) async fn select(&self, caller: &Caller, application: &ApplicationView) -> HttpResult<Vec<ChosenLog>> {
        self.check()?;
        let app = application.id.as_str();
        // Otherwise a partial reading would tell one who may not look that each log is missing.
        caller.call(call::check(app, Access::Read)).await?;
        let selection = if let Some(executor) = self.executor {
            return Ok(vec![ChosenLog { id: LogId::Executor(ExecutorId(executor)), node: None }]);
        } else if let Some(epoch) = self.driver {
            return Ok(vec![ChosenLog { id: LogId::Driver(Epoch(epoch)), node: None }]);
        } else if let Some(task) = &self.task {
            TaskSelection::Task(task.parse().map_err(HttpError::invalid)?)
        } else if let Some(item) = &self.item {
            TaskSelection::Item(item.clone())
        } else if application.kind == ApplicationKind::Service {
            return Ok(application.executors.iter().map(log_of_executor).collect());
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
                logs.extend(choice.settle(after.map(|_| page)).into_iter().map(log_of_attempt));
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

fn log_of_attempt(task: TaskView) -> ChosenLog {
    ChosenLog { id: LogId::Attempt(task.executor, attempt_id(&task)), node: Some(task.node) }
}

fn log_of_executor(executor: &ExecutorView) -> ChosenLog {
    ChosenLog { id: LogId::Executor(executor.id), node: Some(executor.node.clone()) }
}
