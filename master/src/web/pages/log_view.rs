//! The end of a log.

use actix_web::web::{Path, Query};
use actix_web::{HttpRequest, HttpResponse};
use askama::Template;
use hearth_common::model::application::ApplicationKind;
use hearth_common::protocol::call;
use hearth_common::view::ApplicationView;

use super::render::render;
use super::rights::Rights;
use super::words;
use crate::web::context::Caller;
use crate::web::error::HttpResult;
use crate::web::logs::{LogQuery, Stream, Tail};

const SHOWN_BYTES: usize = 256 << 10;

#[derive(Template)]
#[template(path = "logs.html")]
struct LogPage {
    app: ApplicationView,
    rights: Rights,
    subject: String,
    /// The part of the query that says which log, ready for more.
    selector: String,
    stream: Stream,
    is_cut: bool,
    text: String,
    /// What cannot be read now. The page tries again.
    gaps: Vec<String>,
}

pub(super) async fn page(
    request: HttpRequest,
    caller: Caller,
    app: Path<String>,
    query: Query<LogQuery>,
) -> HttpResult<HttpResponse> {
    let app = caller.call(call::application(&app)).await?;
    let query = LogQuery { follow: false, partial: true, ..query.into_inner() };
    let Tail { bytes, is_cut, gaps } = Tail::read(&caller, &app, &query, SHOWN_BYTES).await?;
    let is_selector =
        |pair: &&str| ["executor=", "task=", "item=", "attempt=", "driver="].iter().any(|key| pair.starts_with(key));
    let pairs = request.query_string().split('&').filter(is_selector);
    Ok(render(&LogPage {
        rights: Rights::to(&app, &caller).await,
        app,
        subject: subject(&query),
        selector: pairs.map(|pair| format!("{pair}&")).collect(),
        stream: query.stream,
        is_cut,
        text: String::from_utf8_lossy(&bytes).into_owned(),
        gaps: gaps.sentences(),
    }))
}

fn subject(query: &LogQuery) -> String {
    let attempt = query.attempt.map(|attempt| format!(", attempt {attempt}")).unwrap_or_default();
    match query {
        LogQuery { executor: Some(executor), .. } => format!("Executor {executor}"),
        LogQuery { driver: Some(epoch), .. } => format!("Driver {epoch}"),
        LogQuery { task: Some(task), .. } => format!("Task {task}{attempt}"),
        LogQuery { item: Some(item), .. } => format!("Item {item}{attempt}"),
        _ => "What it printed".to_owned(),
    }
}
