//! Masters, workers and queues.

use actix_web::HttpResponse;
use actix_web::web::{Json, Path, Query};
use hearth_common::protocol::call;
use hearth_common::units::Span;
use hearth_common::view::masters::MasterView;
use hearth_common::view::users::CallerView;
use hearth_common::view::{ClusterView, QueueView, WorkerView};
use serde::Deserialize;
use utoipa::IntoParams;

use crate::web::context::Caller;
use crate::web::error::HttpResult;

/// The workers, the unfinished applications and the latest finished ones.
#[utoipa::path(get, path = "/api/v1/cluster", tag = "cluster", responses((status = OK, body = ClusterView)))]
pub(super) async fn read_cluster(caller: Caller) -> HttpResult<Json<ClusterView>> {
    Ok(Json(caller.call(call::overview()).await?))
}

/// The masters, each with its role and the address of its API.
#[utoipa::path(get, path = "/api/v1/masters", tag = "cluster", responses((status = OK, body = Vec<MasterView>)))]
pub(super) async fn list_masters(caller: Caller) -> HttpResult<Json<Vec<MasterView>>> {
    Ok(Json(caller.call(call::masters()).await?))
}

/// The workers.
#[utoipa::path(get, path = "/api/v1/workers", tag = "cluster", responses((status = OK, body = Vec<WorkerView>)))]
pub(super) async fn list_workers(caller: Caller) -> HttpResult<Json<Vec<WorkerView>>> {
    Ok(Json(caller.call(call::overview()).await?.workers))
}

/// The queues, each with its use and its fair share.
#[utoipa::path(get, path = "/api/v1/queues", tag = "cluster", responses((status = OK, body = Vec<QueueView>)))]
pub(super) async fn list_queues(caller: Caller) -> HttpResult<Json<Vec<QueueView>>> {
    Ok(Json(caller.call(call::queues()).await?))
}

/// Whose token this is.
#[utoipa::path(get, path = "/api/v1/whoami", tag = "cluster", responses((status = OK, body = CallerView)))]
pub(super) async fn read_caller(caller: Caller) -> HttpResult<Json<CallerView>> {
    Ok(Json(caller.call(call::who_am_i()).await?))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(super) struct NodePath {
    /// A node's name, or one worker's id.
    node: String,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct DrainQuery {
    /// After this long, what still runs there is killed. By default it may take as long as it needs.
    #[param(value_type = Option<String>, example = "10m")]
    deadline: Option<Span>,
}

/// Give a node no new work.
#[utoipa::path(post, path = "/api/v1/nodes/{node}/drain", tag = "cluster", params(NodePath, DrainQuery),
    responses((status = NO_CONTENT)))]
pub(super) async fn drain_node(
    caller: Caller,
    path: Path<NodePath>,
    query: Query<DrainQuery>,
) -> HttpResult<HttpResponse> {
    let deadline = query.deadline.map(|deadline| deadline.0);
    caller.call(call::drain(&path.node, deadline)).await?;
    Ok(HttpResponse::NoContent().finish())
}

/// Give a drained node work again.
#[utoipa::path(post, path = "/api/v1/nodes/{node}/undrain", tag = "cluster", params(NodePath),
    responses((status = NO_CONTENT)))]
pub(super) async fn undrain_node(caller: Caller, path: Path<NodePath>) -> HttpResult<HttpResponse> {
    caller.call(call::undrain(&path.node)).await?;
    Ok(HttpResponse::NoContent().finish())
}

/// Drop a node's lost and stopped workers from the lists.
#[utoipa::path(post, path = "/api/v1/nodes/{node}/forget", tag = "cluster", params(NodePath),
    responses((status = NO_CONTENT)))]
pub(super) async fn forget_node(caller: Caller, path: Path<NodePath>) -> HttpResult<HttpResponse> {
    caller.call(call::forget(&path.node)).await?;
    Ok(HttpResponse::NoContent().finish())
}
