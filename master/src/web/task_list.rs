//! Filtering and paging an application's attempts, for the API and the page.

use hearth_common::model::history::AttemptState;
use hearth_common::model::ids::{AttemptId, StageId};
use hearth_common::protocol::{TaskFilter, call};
use hearth_common::view::TaskView;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::context::Caller;
use super::error::{HttpError, HttpResult};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct TaskQuery {
    pub stage: Option<u32>,
    pub index: Option<u32>,
    pub item: Option<String>,
    /// A part of the item, with ASCII letters in any case.
    pub item_contains: Option<String>,
    #[param(inline)]
    pub state: Option<AttemptState>,
    /// Only the last attempt of each task that has failed for good.
    #[serde(default)]
    pub failed_for_good: bool,
    /// The `next` of the previous page.
    pub after: Option<String>,
    #[param(default = 1000, minimum = 1, maximum = 5000)]
    pub limit: Option<u32>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct TaskPage {
    pub tasks: Vec<TaskView>,
    /// The `after` of the next page, or `null` on the last.
    pub next: Option<String>,
}

impl TaskQuery {
    pub(super) async fn read(&self, caller: &Caller, app: &str, size: u32) -> HttpResult<TaskPage> {
        let unknown = || HttpError::invalid("after must be the `next` of the previous page");
        let after = self.after.as_deref().map(|cursor| parse_cursor(cursor).ok_or_else(unknown)).transpose()?;
        let filter = TaskFilter {
            left_files: false,
            stage: self.stage.map(StageId),
            index: self.index,
            item: self.item.clone(),
            item_contains: self.item_contains.clone().filter(|part| !part.is_empty()),
            state: self.state,
            failed_for_good: self.failed_for_good,
        };
        let tasks = caller.call(call::tasks(app, filter.clone(), after, size)).await?;
        // A full page may be the last, so ask whether more follow.
        let last = tasks.last().map(attempt_id);
        let has_more = last.is_some() && !caller.call(call::tasks(app, filter, last, 1)).await?.is_empty();
        Ok(TaskPage { tasks, next: last.filter(|_| has_more).map(|last| last.to_string()) })
    }
}

pub(super) fn attempt_id(task: &TaskView) -> AttemptId {
    AttemptId { stage: task.stage, index: task.index, attempt: task.attempt }
}

fn parse_cursor(cursor: &str) -> Option<AttemptId> {
    let (stage, rest) = cursor.split_once('-')?;
    let (index, attempt) = rest.split_once('-')?;
    Some(AttemptId { stage: StageId(stage.parse().ok()?), index: index.parse().ok()?, attempt: attempt.parse().ok()? })
}
