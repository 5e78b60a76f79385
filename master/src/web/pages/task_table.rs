//! An application's attempts, a page at a time.

use actix_web::HttpResponse;
use actix_web::web::{Path, Query};
use askama::Template;
use hearth_common::model::application::ApplicationKind;
use hearth_common::model::history::AttemptState;
use hearth_common::protocol::call;
use hearth_common::view::{ApplicationView, StageView};
use strum::VariantArray;

use super::link::Link;
use super::render::render;
use super::rights::Rights;
use super::words;
use crate::web::context::Caller;
use crate::web::error::HttpResult;
use crate::web::task_list::{TaskPage, TaskQuery};

const PAGE_SIZE: u32 = 200;

#[derive(Template)]
#[template(path = "tasks.html")]
struct TasksPage {
    app: ApplicationView,
    rights: Rights,
    stages: Vec<StageView>,
    query: TaskQuery,
    page: TaskPage,
}

pub(super) async fn page(caller: Caller, app: Path<String>, query: Query<TaskQuery>) -> HttpResult<HttpResponse> {
    let app = caller.call(call::application(&app)).await?;
    let stages = caller.call(call::progress(app.id.as_str())).await?.stages;
    let page = query.read(&caller, app.id.as_str(), PAGE_SIZE).await?;
    Ok(render(&TasksPage { rights: Rights::to(&app, &caller).await, app, stages, query: query.into_inner(), page }))
}

impl TasksPage {
    /// The first page of the same search, under these filters.
    fn link(&self, stage: Option<u32>, state: Option<AttemptState>, failed_for_good: bool) -> Link {
        Link::to(format!("/applications/{}/tasks", self.app.id))
            .with("stage", stage)
            .with("index", self.query.index)
            .with("item", self.query.item.as_ref())
            .with("item_contains", self.query.item_contains.as_ref())
            .with("state", state)
            .with("failed_for_good", failed_for_good.then_some(true))
    }

    /// For the stage and for the state: each choice's label, its link, and whether it is the current one.
    fn filters(&self) -> Vec<Vec<(&str, Link, bool)>> {
        let TaskQuery { stage, state, failed_for_good, .. } = self.query;
        let stages = self.stages.iter().map(|stage| (stage.steps.last().map_or("", String::as_str), Some(stage.id.0)));
        let by_stage = |(label, choice)| (label, self.link(choice, state, failed_for_good), choice == stage);
        let states = AttemptState::VARIANTS.iter().map(|state| (state.into_str(), Some(*state)));
        let by_state = |(label, choice)| (label, self.link(stage, choice, false), choice == state && !failed_for_good);
        let final_failures = ("failed for good", self.link(stage, None, true), failed_for_good);
        vec![
            [("all stages", None)].into_iter().chain(stages).map(by_stage).collect(),
            [("all", None)].into_iter().chain(states).map(by_state).chain([final_failures]).collect(),
        ]
    }

    fn first_page(&self) -> Link {
        self.link(self.query.stage, self.query.state, self.query.failed_for_good)
    }
}
