//! All applications that the master remembers, newest first.

use actix_web::HttpResponse;
use actix_web::web::Query;
use askama::Template;
use askama::filters::HtmlSafe;
use hearth_common::model::application::ApplicationState;
use hearth_common::protocol::call;
use hearth_common::view::ApplicationView;
use serde::Deserialize;
use strum::VariantArray;

use super::meter::Meter;
use super::render::render;
use super::words;
use crate::web::context::Caller;
use crate::web::error::HttpResult;

const PAGE_SIZE: u32 = 50;

#[derive(Template)]
#[template(path = "parts/application_table.html")]
pub(super) struct ApplicationTable<'a> {
    /// Each with the class that colours its cores, if the page shows those.
    pub rows: Vec<(&'a ApplicationView, Option<&'static str>)>,
}

impl HtmlSafe for ApplicationTable<'_> {}

impl<'a> FromIterator<(&'a ApplicationView, Option<&'static str>)> for ApplicationTable<'a> {
    fn from_iter<I: IntoIterator<Item = (&'a ApplicationView, Option<&'static str>)>>(rows: I) -> Self {
        Self { rows: rows.into_iter().collect() }
    }
}

#[derive(Deserialize)]
pub(super) struct ListQuery {
    state: Option<ApplicationState>,
    #[serde(default)]
    offset: u32,
}

#[derive(Template)]
#[template(path = "applications.html")]
struct ListPage<'a> {
    state: Option<ApplicationState>,
    table: ApplicationTable<'a>,
    newer: Option<String>,
    older: Option<String>,
}

pub(super) async fn page(caller: Caller, query: Query<ListQuery>) -> HttpResult<HttpResponse> {
    let ListQuery { state, offset } = query.into_inner();
    let applications = caller.call(call::applications(state, offset, PAGE_SIZE + 1)).await?;
    let filter = state.map(|state| format!("&state={state}")).unwrap_or_default();
    let link = |offset: u32| format!("/applications?offset={offset}{filter}");
    Ok(render(&ListPage {
        state,
        table: applications.iter().take(PAGE_SIZE as usize).map(|application| (application, None)).collect(),
        newer: (offset > 0).then(|| link(offset.saturating_sub(PAGE_SIZE))),
        older: (applications.len() > PAGE_SIZE as usize).then(|| link(offset.saturating_add(PAGE_SIZE))),
    }))
}
