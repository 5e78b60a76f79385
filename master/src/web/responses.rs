//! What all responses have in common: protective headers, and one shape for errors wherever they arose.

use std::io;

use actix_web::body::MessageBody;
use actix_web::dev::{ServiceRequest, ServiceResponse};
use actix_web::error::{JsonPayloadError, PathError, PayloadError, QueryPayloadError};
use actix_web::http::{StatusCode, header};
use actix_web::middleware::{DefaultHeaders, Next};
use actix_web::web::{JsonConfig, PathConfig, QueryConfig, ServiceConfig};
use actix_web::{HttpRequest, HttpResponse};
use hearth_common::units::Size;

use super::error::{ErrorBody, HttpError};
use super::{access, pages};

const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

pub(super) fn protective_headers() -> DefaultHeaders {
    DefaultHeaders::new()
        .add((header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY))
        .add((header::X_CONTENT_TYPE_OPTIONS, "nosniff"))
        .add((header::X_FRAME_OPTIONS, "DENY"))
        .add((header::CROSS_ORIGIN_RESOURCE_POLICY, "same-origin"))
        .add((header::REFERRER_POLICY, "same-origin"))
        .add((header::CACHE_CONTROL, "no-store"))
}

/// Limits bodies, and words what the framework finds wrong with a request.
pub(super) fn configure_extractors(config: &mut ServiceConfig, body_limit: Size) {
    let body_error = move |error| match error {
        JsonPayloadError::Overflow { .. } | JsonPayloadError::OverflowKnownLength { .. } => HttpError::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("the body is over the limit of {body_limit}: send less, or raise the master's --webui-body-limit"),
        ),
        JsonPayloadError::ContentType => {
            HttpError::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "send JSON, with `Content-Type: application/json`")
        }
        JsonPayloadError::Payload(PayloadError::Io(cause)) if cause.kind() == io::ErrorKind::TimedOut => {
            HttpError::new(StatusCode::REQUEST_TIMEOUT, cause.to_string())
        }
        JsonPayloadError::Deserialize(cause) => HttpError::invalid(format!("in the body: {cause}")),
        other => HttpError::invalid(other.to_string()),
    };
    let query_error = |error| match error {
        QueryPayloadError::Deserialize(cause) => HttpError::invalid(format!("in the query: {cause}")),
        other => HttpError::invalid(other.to_string()),
    };
    let path_error = |error| match error {
        PathError::Deserialize(cause) => HttpError::invalid(format!("in the path: {cause}")),
        other => HttpError::invalid(other.to_string()),
    };
    let limit = usize::try_from(body_limit.0).unwrap_or(usize::MAX);
    config
        .app_data(JsonConfig::default().limit(limit).error_handler(move |error, _| body_error(error).into()))
        .app_data(QueryConfig::default().error_handler(move |error, _| query_error(error).into()))
        .app_data(PathConfig::default().error_handler(move |error, _| path_error(error).into()));
}

/// Gives every error a body: a page where a browser navigates, and JSON otherwise.
pub(super) async fn explain_errors(
    request: ServiceRequest,
    next: Next<impl MessageBody + 'static>,
) -> actix_web::Result<ServiceResponse<impl MessageBody>> {
    let response = next.call(request).await?;
    let status = response.status();
    if !status.is_client_error() && !status.is_server_error() {
        return Ok(response.map_into_left_body());
    }
    let request = response.request();
    let allowed = response.headers().get(header::ALLOW).cloned();
    let message = match (response.response().error(), allowed.as_ref().and_then(|methods| methods.to_str().ok())) {
        (Some(error), _) => error.to_string(),
        (None, Some(methods)) => format!("{} takes {methods}, not {}", request.path(), request.method()),
        (None, None) => format!("there is nothing at {}: /api/v1/openapi.json lists the API's routes", request.path()),
    };
    let mut explained = match wants_page(request) {
        true => pages::error_page(status, &message, &access::destination(request)),
        false => HttpResponse::build(status).json(ErrorBody::new(status, message)),
    };
    if let Some(methods) = allowed {
        explained.headers_mut().insert(header::ALLOW, methods);
    }
    if status == StatusCode::UNAUTHORIZED {
        explained.headers_mut().insert(header::WWW_AUTHENTICATE, header::HeaderValue::from_static("Bearer"));
    }
    Ok(response.into_response(explained).map_into_right_body())
}

fn wants_page(request: &HttpRequest) -> bool {
    let accepted = request.headers().get(header::ACCEPT).and_then(|types| types.to_str().ok());
    !request.path().starts_with("/api/") && accepted.is_some_and(|types| types.contains("text/html"))
}
