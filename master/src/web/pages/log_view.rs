//! The end of a log.

use actix_web::web::{Path, Query};
use actix_web::{HttpRequest, HttpResponse};
use askama::Template;
use hearth_common::model::application::ApplicationKind;
use hearth_common::protocol::call;
use hearth_common::view::ApplicationView;

use super::render::render;
use super::words;
use crate::web::context::Caller;
use crate::web::error::HttpResult;
use crate::web::logs::{LogQuery, Logs, Stream};

const SHOWN_BYTES: usize = 256 << 10;
/// Of an application's many logs, each costs a round trip to its worker.
const SHOWN_LOGS: usize = 100;

#[derive(Template)]
#[template(path = "logs.html")]
struct LogPage {
    app: ApplicationView,
    subject: String,
    /// The part of the query that says which log, ready for more.
    selector: String,
    stream: Stream,
    is_cut: bool,
    /// Or why it cannot be read now. The page tries again.
    text: Result<String, String>,
}

pub(super) async fn page(
    request: HttpRequest,
    caller: Caller,
    app: Path<String>,
    query: Query<LogQuery>,
) -> HttpResult<HttpResponse> {
    let app = caller.call(call::application(&app)).await?;
    let query = LogQuery { follow: false, ..query.into_inner() };
    let mut logs = Logs::choose(caller, &app, &query).await?;
    let skips_logs = logs.keep_last(SHOWN_LOGS);
    let tail = logs.tail(SHOWN_BYTES).await;
    let pairs = request.query_string().split('&').filter(|pair| !pair.is_empty() && !pair.starts_with("stream="));
    Ok(render(&LogPage {
        app,
        subject: subject(&query),
        selector: pairs.map(|pair| format!("{pair}&")).collect(),
        stream: query.stream,
        is_cut: skips_logs || tail.as_ref().is_ok_and(|tail| tail.is_cut),
        text: tail.map(|tail| String::from_utf8_lossy(&tail.bytes).into_owned()).map_err(|error| error.to_string()),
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
