//! The applications that the master remembers, newest first, and searching them.

use actix_web::HttpResponse;
use actix_web::web::Query;
use askama::Template;
use askama::filters::HtmlSafe;
use hearth_common::model::application::ApplicationState;
use hearth_common::protocol::{ApplicationFilter, call};
use hearth_common::view::ApplicationView;
use strum::VariantArray;

use super::link::Link;
use super::meter::Meter;
use super::render::render;
use super::{rights, words};
use crate::web::application_list::ListQuery;
use crate::web::context::Caller;
use crate::web::error::HttpResult;

const PAGE_SIZE: u32 = 50;

#[derive(Template)]
#[template(path = "parts/application_table.html")]
pub(super) struct ApplicationTable<'a> {
    pub rows: Vec<Row<'a>>,
}

impl HtmlSafe for ApplicationTable<'_> {}

pub(super) struct Row<'a> {
    app: &'a ApplicationView,
    /// The class that colours its cores, if the page shows those.
    colour: Option<&'static str>,
    may_kill: bool,
}

impl<'a> ApplicationTable<'a> {
    pub(super) async fn new(
        applications: impl Iterator<Item = (&'a ApplicationView, Option<&'static str>)>,
        caller: &Caller,
    ) -> Self {
        let (applications, colours): (Vec<_>, Vec<_>) = applications.unzip();
        let may_kill = rights::may_kill(&applications, caller).await;
        let rows = applications.into_iter().zip(colours).zip(may_kill);
        Self { rows: rows.map(|((app, colour), may_kill)| Row { app, colour, may_kill }).collect() }
    }
}

#[derive(Template)]
#[template(path = "applications.html")]
struct ListPage<'a> {
    filter: ApplicationFilter,
    table: ApplicationTable<'a>,
    /// The offsets of the pages before and after.
    newer: Option<u32>,
    older: Option<u32>,
}

pub(super) async fn page(caller: Caller, query: Query<ListQuery>) -> HttpResult<HttpResponse> {
    let (filter, offset) = (query.filter(), query.offset);
    let applications = caller.call(call::applications(filter.clone(), offset, PAGE_SIZE + 1)).await?;
    let shown = applications.iter().take(PAGE_SIZE as usize).map(|application| (application, None));
    Ok(render(&ListPage {
        filter,
        table: ApplicationTable::new(shown, &caller).await,
        newer: (offset > 0).then(|| offset.saturating_sub(PAGE_SIZE)),
        older: (applications.len() > PAGE_SIZE as usize).then(|| offset.saturating_add(PAGE_SIZE)),
    }))
}

impl ListPage<'_> {
    fn is_search(&self) -> bool {
        self.filter != ApplicationFilter { state: self.filter.state, ..ApplicationFilter::default() }
    }

    /// The same search, in that state.
    fn link(&self, state: Option<ApplicationState>) -> Link {
        let ApplicationFilter { name, user, queue, .. } = &self.filter;
        let search = Link::to("/applications").with("name", name.as_ref()).with("user", user.as_ref());
        search.with("queue", queue.as_ref()).with("state", state)
    }

    fn states(&self) -> Vec<(&str, Link, bool)> {
        let states = [None].into_iter().chain(ApplicationState::VARIANTS.iter().copied().map(Some));
        states
            .map(|state| (state.map_or("all", |state| state.into_str()), self.link(state), state == self.filter.state))
            .collect()
    }

    fn page_at(&self, offset: &u32) -> Link {
        self.link(self.filter.state).with("offset", Some(offset))
    }
}
