//! An application's attempts, a page at a time.

use actix_web::HttpResponse;
use actix_web::web::{Path, Query};
use askama::Template;
use hearth_common::model::application::ApplicationKind;
use hearth_common::model::history::AttemptState;
use hearth_common::protocol::call;
use hearth_common::view::{ApplicationView, StageView};
use strum::VariantArray;

use super::render::render;
use super::words;
use crate::web::context::Caller;
use crate::web::error::HttpResult;
use crate::web::task_list::{TaskPage, TaskQuery};

const PAGE_SIZE: u32 = 200;

#[derive(Template)]
#[template(path = "tasks.html")]
struct TasksPage {
    app: ApplicationView,
    stages: Vec<StageView>,
    query: TaskQuery,
    page: TaskPage,
}

pub(super) async fn page(caller: Caller, app: Path<String>, query: Query<TaskQuery>) -> HttpResult<HttpResponse> {
    let app = caller.call(call::application(&app)).await?;
    let stages = caller.call(call::progress(app.id.as_str())).await?.stages;
    let page = query.read(&caller, app.id.as_str(), PAGE_SIZE).await?;
    Ok(render(&TasksPage { app, stages, query: query.into_inner(), page }))
}

impl TasksPage {
    /// The first page under these filters.
    fn link(&self, stage: Option<u32>, state: Option<AttemptState>) -> String {
        let filters = [stage.map(|stage| format!("stage={stage}")), state.map(|state| format!("state={state}"))];
        format!("/applications/{}/tasks?{}", self.app.id, filters.into_iter().flatten().collect::<Vec<_>>().join("&"))
    }

    /// For the stage and for the state: each choice's label, its link, and whether it is the current one.
    fn filters(&self) -> Vec<Vec<(&str, String, bool)>> {
        let stages = self.stages.iter().map(|stage| (stage.steps.last().map_or("", String::as_str), Some(stage.id.0)));
        let by_stage = |(label, stage)| (label, self.link(stage, self.query.state), stage == self.query.stage);
        let states = AttemptState::VARIANTS.iter().map(|state| (state.into_str(), Some(*state)));
        let by_state = |(label, state)| (label, self.link(self.query.stage, state), state == self.query.state);
        vec![
            [("all stages", None)].into_iter().chain(stages).map(by_stage).collect(),
            [("all", None)].into_iter().chain(states).map(by_state).collect(),
        ]
    }

    fn first_page(&self) -> String {
        self.link(self.query.stage, self.query.state)
    }
}
