//! Watching and steering applications and their executors.

use std::time::Duration;

use actix_web::web::{Json, Path, Query};
use hearth_common::model::application::{Amendment, Outcome};
use hearth_common::model::ids::ExecutorId;
use hearth_common::protocol::call::{self, Call};
use hearth_common::units::Span;
use hearth_common::view::explanation::Explanation;
use hearth_common::view::{ApplicationView, ExecutorView};
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};

use super::fields::{AppPath, page_size};
use crate::web::application_list::ListQuery;
use crate::web::context::Caller;
use crate::web::error::{HttpError, HttpResult};

const DEFAULT_WAIT: Duration = Duration::from_secs(10);
const LONGEST_WAIT: Duration = Duration::from_secs(60);
const MAX_ERROR_CHARS: usize = 4_096;

type Answered = HttpResult<Json<ApplicationView>>;

async fn answer(caller: &Caller, request: Call<ApplicationView>) -> Answered {
    Ok(Json(caller.call(request).await?))
}

/// Applications, newest first, without their ended executors.
#[utoipa::path(get, path = "/api/v1/applications", tag = "applications", params(ListQuery),
    responses((status = OK, body = Vec<ApplicationView>)))]
pub(super) async fn list_applications(
    caller: Caller,
    query: Query<ListQuery>,
) -> HttpResult<Json<Vec<ApplicationView>>> {
    Ok(Json(caller.call(call::applications(query.filter(), query.offset, page_size(query.limit, 100)?)).await?))
}

/// One application.
#[utoipa::path(get, path = "/api/v1/applications/{app}", tag = "applications", params(AppPath),
    responses((status = OK, body = ApplicationView)))]
pub(super) async fn read_application(caller: Caller, path: Path<AppPath>) -> Answered {
    Ok(Json(caller.call(call::application(&path.app)).await?))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct EventsQuery {
    /// The `revision` of the previous answer.
    #[serde(default)]
    after: u64,
    /// The longest to wait for a change: 10s by default, and never more than 1m.
    #[param(value_type = Option<String>, example = "0")]
    wait: Option<Span>,
    /// Renew the lease of a service that is not detached. This shortens `wait` to fit the lease.
    #[serde(default)]
    renew: bool,
}

/// Wait until the application changes or is over. The answer has only the executors that changed.
#[utoipa::path(get, path = "/api/v1/applications/{app}/events", tag = "applications", params(AppPath, EventsQuery),
    responses((status = OK, body = ApplicationView)))]
pub(super) async fn await_events(caller: Caller, path: Path<AppPath>, query: Query<EventsQuery>) -> Answered {
    let EventsQuery { after, wait, renew } = query.into_inner();
    let wait = wait.map_or(DEFAULT_WAIT, |wait| wait.0).min(LONGEST_WAIT);
    answer(&caller, call::watch(&path.app, after, wait, renew)).await
}

/// Kill an application. One that is over stays as it is.
#[utoipa::path(post, path = "/api/v1/applications/{app}/kill", tag = "applications", params(AppPath),
    responses((status = OK, body = ApplicationView)))]
pub(super) async fn kill_application(caller: Caller, path: Path<AppPath>) -> Answered {
    answer(&caller, call::end(&path.app, Outcome::Killed)).await
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Scale {
    executors: u32,
}

/// Fix the number of an application's executors.
#[utoipa::path(post, path = "/api/v1/applications/{app}/scale", tag = "applications", params(AppPath),
    request_body = Scale, responses((status = OK, body = ApplicationView)))]
pub(super) async fn scale_application(caller: Caller, path: Path<AppPath>, scale: Json<Scale>) -> Answered {
    answer(&caller, call::scale(&path.app, scale.executors)).await
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Update {
    /// Counted from its first executor. "0" is none.
    #[schema(value_type = Option<String>, example = "1h30m")]
    time_limit: Option<Span>,
    priority: Option<i32>,
    queue: Option<String>,
}

/// Change an unfinished application's time limit, priority or queue. What is left out stays as it is.
#[utoipa::path(post, path = "/api/v1/applications/{app}/update", tag = "applications", params(AppPath),
    request_body = Update, responses((status = OK, body = ApplicationView)))]
pub(super) async fn update_application(caller: Caller, path: Path<AppPath>, update: Json<Update>) -> Answered {
    let Update { time_limit, priority, queue } = update.into_inner();
    let amendment = Amendment { time_limit: time_limit.map(|limit| limit.0), priority, queue };
    answer(&caller, call::update(&path.app, amendment)).await
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Ending {
    #[schema(inline)]
    state: EndState,
    /// Why it failed. The first 4096 characters are kept.
    error: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum EndState {
    Finished,
    Failed,
}

/// End a service as its client, and kill its executors.
#[utoipa::path(post, path = "/api/v1/applications/{app}/end", tag = "client", params(AppPath),
    request_body = Ending, responses((status = OK, body = ApplicationView)))]
pub(super) async fn end_application(caller: Caller, path: Path<AppPath>, ending: Json<Ending>) -> Answered {
    let outcome = match (&ending.state, &ending.error) {
        (EndState::Finished, None) => Outcome::Finished,
        (EndState::Finished, Some(_)) => return Err(HttpError::invalid("an error goes only with the state `failed`")),
        (EndState::Failed, None) => Outcome::Failed("its client gave no cause".to_owned()),
        (EndState::Failed, Some(error)) => Outcome::Failed(error.chars().take(MAX_ERROR_CHARS).collect()),
    };
    answer(&caller, call::end(&path.app, outcome)).await
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Links {
    /// The `http` or `https` address of its own page.
    link: Option<String>,
    /// Shown in place of `link` once the application is over.
    history_link: Option<String>,
}

/// Replace the addresses of an application's own page.
#[utoipa::path(put, path = "/api/v1/applications/{app}/links", tag = "client", params(AppPath),
    request_body = Links, responses((status = OK, body = ApplicationView)))]
pub(super) async fn put_links(caller: Caller, path: Path<AppPath>, links: Json<Links>) -> Answered {
    let Links { link, history_link } = links.into_inner();
    answer(&caller, call::link(&path.app, link, history_link)).await
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Waiter {
    /// The caller's `HEARTH_EXECUTOR_ID`.
    executor: ExecutorId,
}

/// Say, as a task, that it waits for this application, so that it counts as a driver. From others this does nothing.
#[utoipa::path(put, path = "/api/v1/applications/{app}/waiter", tag = "client", params(AppPath),
    request_body = Waiter, responses((status = OK, body = ApplicationView)))]
pub(super) async fn put_waiter(caller: Caller, path: Path<AppPath>, waiter: Json<Waiter>) -> Answered {
    caller.call(call::awaited_by(&path.app, waiter.executor)).await?;
    answer(&caller, call::application(&path.app)).await
}

/// Why an application lacks executors that it wants.
#[utoipa::path(get, path = "/api/v1/applications/{app}/why", tag = "applications", params(AppPath),
    responses((status = OK, body = Explanation)))]
pub(super) async fn explain_waiting(caller: Caller, path: Path<AppPath>) -> HttpResult<Json<Explanation>> {
    Ok(Json(caller.call(call::why(&path.app)).await?.into()))
}

/// An application's live executors and the latest ended ones.
#[utoipa::path(get, path = "/api/v1/applications/{app}/executors", tag = "applications", params(AppPath),
    responses((status = OK, body = Vec<ExecutorView>)))]
pub(super) async fn list_executors(caller: Caller, path: Path<AppPath>) -> HttpResult<Json<Vec<ExecutorView>>> {
    Ok(Json(caller.call(call::application(&path.app)).await?.executors))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(super) struct ExecutorPath {
    executor: u32,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct KillQuery {
    /// With `false`, the application goes on with one executor fewer.
    #[param(default = true)]
    replace: Option<bool>,
}

/// Kill one executor. Its tasks run again.
#[utoipa::path(post, path = "/api/v1/applications/{app}/executors/{executor}/kill", tag = "applications",
    params(AppPath, ExecutorPath, KillQuery), responses((status = OK, body = ApplicationView)))]
pub(super) async fn kill_executor(
    caller: Caller,
    path: Path<AppPath>,
    target: Path<ExecutorPath>,
    query: Query<KillQuery>,
) -> Answered {
    let (executors, replace) = (vec![ExecutorId(target.executor)], query.replace.unwrap_or(true));
    answer(&caller, call::kill_executors(&path.app, executors, replace)).await
}
