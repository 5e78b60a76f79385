//! `/api/v1`. Its routes and JSON are a promise: add to them, and change nothing.

mod applications;
mod cluster;
mod fields;
mod flags;
mod hold;
mod submission;
mod tasks;
mod usage;

use actix_web::web::{Json, ServiceConfig, resource};
use utoipa::OpenApi;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{self, Content, Ref, ResponseBuilder};

use super::error::ErrorBody;

pub(super) fn routes(config: &mut ServiceConfig) {
    config
        .service(resource("/openapi.json").get(async || Json(document())))
        .service(resource("/cluster").get(cluster::read_cluster))
        .service(resource("/masters").get(cluster::list_masters))
        .service(resource("/workers").get(cluster::list_workers))
        .service(resource("/whoami").get(cluster::read_caller))
        .service(resource("/queues").get(cluster::list_queues))
        .service(resource("/usage").get(usage::read_usage))
        .service(resource("/nodes/{node}/drain").post(cluster::drain_node))
        .service(resource("/nodes/{node}/undrain").post(cluster::undrain_node))
        .service(resource("/nodes/{node}/forget").post(cluster::forget_node))
        .service(resource("/applications").get(applications::list_applications).post(submission::submit))
        .service(resource("/applications/{app}").get(applications::read_application))
        .service(resource("/applications/{app}/events").get(applications::await_events))
        .service(resource("/applications/{app}/kill").post(applications::kill_application))
        .service(resource("/applications/{app}/scale").post(applications::scale_application))
        .service(resource("/applications/{app}/update").post(applications::update_application))
        .service(resource("/applications/{app}/demand").put(submission::put_demand))
        .service(resource("/applications/{app}/hold").post(hold::hold_lease))
        .service(resource("/applications/{app}/links").put(applications::put_links))
        .service(resource("/applications/{app}/waiter").put(applications::put_waiter))
        .service(resource("/applications/{app}/end").post(applications::end_application))
        .service(resource("/applications/{app}/why").get(applications::explain_waiting))
        .service(resource("/applications/{app}/executors").get(applications::list_executors))
        .service(resource("/applications/{app}/executors/{executor}/kill").post(applications::kill_executor))
        .service(resource("/applications/{app}/progress").get(tasks::read_progress))
        .service(resource("/applications/{app}/tasks").get(tasks::list_tasks))
        .service(resource("/applications/{app}/logs").get(tasks::read_logs));
}

#[derive(OpenApi)]
#[openapi(
    info(title = "Hearth", description = "The HTTP API of a Hearth master."),
    paths(
        cluster::read_cluster,
        cluster::list_masters,
        cluster::list_workers,
        cluster::list_queues,
        cluster::read_caller,
        usage::read_usage,
        cluster::drain_node,
        cluster::undrain_node,
        cluster::forget_node,
        applications::list_applications,
        submission::submit,
        applications::read_application,
        applications::await_events,
        applications::kill_application,
        applications::scale_application,
        applications::update_application,
        submission::put_demand,
        hold::hold_lease,
        applications::put_links,
        applications::put_waiter,
        applications::end_application,
        applications::explain_waiting,
        applications::list_executors,
        applications::kill_executor,
        tasks::read_progress,
        tasks::list_tasks,
        tasks::read_logs,
    ),
    components(schemas(ErrorBody)),
    security(("token" = [])),
)]
struct Document;

/// The OpenAPI document, with what all operations share: the token, and the shape of errors.
fn document() -> openapi::OpenApi {
    let mut document = Document::openapi();
    let token = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document.components.get_or_insert_default().add_security_scheme("token", token);

    let body = Content::new(Some(Ref::from_schema_name("ErrorBody")));
    let error = ResponseBuilder::new().description("An error").content("application/json", body).build();
    let paths = document.paths.paths.values_mut();
    for operation in paths.flat_map(|path| [&mut path.get, &mut path.post, &mut path.put]).flatten() {
        operation.responses.responses.insert("default".to_owned(), error.clone().into());
    }
    document
}
