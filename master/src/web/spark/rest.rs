//! `/v1/submissions`, on a port of its own, since spark-submit can use neither HTTPS nor a header for the token.

use std::net::TcpListener;

use actix_web::body::MessageBody;
use actix_web::dev::{Server, ServiceRequest, ServiceResponse};
use actix_web::http::StatusCode;
use actix_web::middleware::{Next, from_fn};
use actix_web::web::{Bytes, Data, Path, PayloadConfig, resource};
use actix_web::{App, HttpRequest, HttpResponse, HttpServer};
use anyhow::Context as _;
use hearth_common::access::Principal;
use hearth_common::model::application::Outcome;
use hearth_common::model::user::Name;
use hearth_common::protocol::{RefusalKind, call};
use hearth_common::spark::OTHER_MASTERS;
use hearth_common::view::ApplicationView;
use serde_json::json;

use super::message::{CreateRequest, response};
use super::{driver_state, latest_driver, submission_id};
use crate::web::access::Gate;
use crate::web::body_deadline;
use crate::web::context::{Caller, WebContext};
use crate::web::error::{HttpError, HttpResult};
use crate::web::options::WebOptions;

const MAX_CONNECTIONS: usize = 64;
const NO_TOKEN: &str = "give the contents of $HEARTH_HOME/token as the property spark.hearth.token, or send it in \
                        `Authorization: Bearer`";

/// `None` if it is off.
pub(in crate::web) fn start(
    options: &WebOptions,
    context: Data<WebContext>,
    gate: Data<Gate>,
) -> anyhow::Result<Option<Server>> {
    let Some(port) = options.spark_rest_port else { return Ok(None) };
    let host = options.webui_host.as_ref().unwrap_or(&context.host);
    let listener = TcpListener::bind((host.trim_matches(['[', ']']), port)).with_context(|| {
        format!("cannot take Spark's submissions on {host} port {port} (--spark-rest-port picks another)")
    })?;
    if !listener.local_addr()?.ip().is_loopback() {
        log::warn!("--spark-rest-port serves plain HTTP beyond loopback, where the token can be overheard");
    }
    let (body_limit, body_timeout) = (usize::try_from(options.webui_body_limit.0)?, options.webui_body_timeout);
    let server = HttpServer::new(move || {
        App::new()
            .app_data(context.clone())
            .app_data(gate.clone())
            .app_data(PayloadConfig::new(body_limit))
            .wrap(from_fn(explain_errors))
            .wrap(from_fn(move |request, next| body_deadline::enforce(body_timeout, request, next)))
            .service(resource("/v1/submissions/create").post(create))
            .service(resource("/v1/submissions/status/{id}").get(status))
            .service(resource("/v1/submissions/kill/{id}").post(kill))
            .service(resource("/v1/submissions/readyz").get(readyz))
    });
    Ok(Some(server.workers(1).max_connections(MAX_CONNECTIONS).disable_signals().listen(listener)?.run()))
}

/// No error names the submission: Airflow takes an answer that does, and has no state, for UNKNOWN.
async fn explain_errors(
    request: ServiceRequest,
    next: Next<impl MessageBody + 'static>,
) -> actix_web::Result<ServiceResponse<impl MessageBody>> {
    let answer = next.call(request).await?;
    if answer.status().is_success() {
        return Ok(answer.map_into_left_body());
    }
    let routes = "under /v1/submissions there are POST create, GET status/ID, POST kill/ID and GET readyz";
    let message = answer.response().error().map_or(routes.to_owned(), ToString::to_string);
    let explained = response(answer.status(), "ErrorResponse", json!({ "message": message }));
    Ok(answer.into_response(explained).map_into_right_body())
}

async fn create(
    context: Data<WebContext>,
    gate: Data<Gate>,
    http: HttpRequest,
    body: Bytes,
) -> HttpResult<HttpResponse> {
    // Serde's own words could quote the token.
    let request: CreateRequest = serde_json::from_slice(&body).map_err(|error| {
        let (line, column) = (error.line(), error.column());
        HttpError::invalid(format!(
            "the request is malformed at line {line}, column {column}: send a CreateSubmissionRequest, with action, \
             appResource, mainClass, appArgs and sparkProperties"
        ))
    })?;
    let principal = gate.admit_with_token(&http, request.token(), &context).await?;
    let principal = principal.ok_or_else(|| HttpError::new(StatusCode::UNAUTHORIZED, NO_TOKEN))?;
    let (caller, unknown_fields) = (Caller::new(context.clone().into_inner(), principal), request.unknown_fields());
    let mut driver = request.into_driver().map_err(HttpError::invalid)?;
    let masters = Vec::from_iter(caller.call(call::masters()).await?.into_iter().filter_map(|master| master.url));
    driver.properties.set(OTHER_MASTERS, masters.join(","));
    let (description, demand) = driver.application().map_err(HttpError::invalid)?;
    let app = caller.call(call::register(description, demand)).await?.id;
    let id = submission_id::of(&app, &context.secret).unwrap_or_default();
    let message = format!("Driver successfully submitted as {id}, which is application {app}");
    let fields = json!({ "success": true, "message": message, "submissionId": id, "unknownFields": unknown_fields });
    Ok(response(StatusCode::OK, "CreateSubmissionResponse", fields))
}

async fn status(context: Data<WebContext>, id: Path<String>) -> HttpResult<HttpResponse> {
    let mut fields = json!({ "success": false, "submissionId": *id });
    if let Some(app) = find(&context, &id).await? {
        (fields["success"], fields["driverState"]) = (true.into(), driver_state(&app).into());
        if let Some(driver) = latest_driver(&app) {
            let workers = as_master(&context).call(call::workers()).await?;
            let address =
                workers.iter().find(|it| it.worker.id == driver.worker).map(|it| it.worker.address.to_string());
            (fields["workerId"], fields["workerHostPort"]) = (driver.worker.as_str().into(), address.into());
        }
    }
    Ok(response(StatusCode::OK, "SubmissionStatusResponse", fields))
}

async fn kill(context: Data<WebContext>, id: Path<String>) -> HttpResult<HttpResponse> {
    let app = find(&context, &id).await?.filter(|app| !app.state.is_over());
    let message = match &app {
        Some(app) => {
            as_owner(&context, app.user.clone()).call(call::end(&app.id, Outcome::Killed)).await?;
            format!("Kill request for {id} submitted")
        }
        None => format!("Driver {id} has already finished or does not exist"),
    };
    let fields = json!({ "success": app.is_some(), "message": message, "submissionId": *id });
    Ok(response(StatusCode::OK, "KillSubmissionResponse", fields))
}

async fn readyz(context: Data<WebContext>) -> HttpResult<HttpResponse> {
    // Unlike the overview, this is refused while the store takes nothing.
    as_master(&context).call(call::workers()).await?;
    Ok(response(StatusCode::OK, "ReadyzResponse", json!({ "success": true, "message": "" })))
}

async fn find(context: &Data<WebContext>, id: &str) -> HttpResult<Option<ApplicationView>> {
    let Some(app) = submission_id::application(id, &context.secret) else { return Ok(None) };
    // The master itself may look at the cluster, but at no single application.
    match as_owner(context, Name::of_caller()).call(call::application(app)).await {
        Err(refusal) if refusal.kind == RefusalKind::NotFound => Ok(None),
        found => Ok(Some(found?)),
    }
}

fn as_master(context: &Data<WebContext>) -> Caller {
    Caller::new(context.clone().into_inner(), Principal::Master)
}

/// Only for one who has shown a submission's id, and only for that application.
fn as_owner(context: &Data<WebContext>, name: Name) -> Caller {
    Caller::new(context.clone().into_inner(), Principal::holder_of_secret(name))
}
