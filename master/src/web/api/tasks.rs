//! An application's stages, tasks and logs.

use actix_web::HttpResponse;
use actix_web::http::header::ContentType;
use actix_web::web::{Json, Path, Query};
use futures_util::{StreamExt, stream};
use hearth_common::protocol::call;
use hearth_common::view::ProgressView;

use super::fields::{AppPath, page_size};
use crate::web::context::Caller;
use crate::web::error::{HttpError, HttpResult};
use crate::web::logs::{LogQuery, Tail, Whole};
use crate::web::task_list::{TaskPage, TaskQuery};

/// An application's stages, its target against held executors over time, and its driver's notices.
#[utoipa::path(get, path = "/api/v1/applications/{app}/progress", tag = "tasks", params(AppPath),
    responses((status = OK, body = ProgressView)))]
pub(super) async fn read_progress(caller: Caller, path: Path<AppPath>) -> HttpResult<Json<ProgressView>> {
    Ok(Json(caller.call(call::progress(&path.app)).await?))
}

/// The attempts of an application's tasks, ordered by stage, index and attempt.
#[utoipa::path(get, path = "/api/v1/applications/{app}/tasks", tag = "tasks", params(AppPath, TaskQuery),
    responses((status = OK, body = TaskPage)))]
pub(super) async fn list_tasks(
    caller: Caller,
    path: Path<AppPath>,
    query: Query<TaskQuery>,
) -> HttpResult<Json<TaskPage>> {
    Ok(Json(query.read(&caller, &path.app, page_size(query.limit, 1_000)?).await?))
}

/// One log, or all that an application printed, byte for byte.
#[utoipa::path(get, path = "/api/v1/applications/{app}/logs", tag = "tasks", params(AppPath, LogQuery),
    responses((status = OK, body = String, content_type = "text/plain")))]
pub(super) async fn read_logs(caller: Caller, path: Path<AppPath>, query: Query<LogQuery>) -> HttpResult<HttpResponse> {
    let application = caller.call(call::application(&path.app)).await?;
    let mut response = HttpResponse::Ok();
    response.content_type(ContentType::plaintext());
    if let Some(limit) = query.tail {
        let Tail { bytes, gaps, .. } = Tail::read(&caller, &application, &query, limit as usize).await?;
        return Ok(response.body([bytes, gaps.lines().into()].concat()));
    }
    let mut logs = Whole::choose(caller, &application, &query).await?;
    // Read ahead, so that a missing log has a status. A later failure can only break the connection.
    let first = logs.next().await?;
    let rest = stream::try_unfold(logs, async |mut logs| Ok(logs.next().await?.map(|chunk| (chunk, logs))));
    Ok(response.streaming::<_, HttpError>(stream::iter(first.map(Ok)).chain(rest)))
}
