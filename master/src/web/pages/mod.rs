//! The pages.

use actix_web::HttpResponse;
use actix_web::http::StatusCode;
use actix_web::web::ServiceConfig;

pub(super) fn routes(_: &mut ServiceConfig) {}

pub(super) fn error_page(status: StatusCode, message: &str) -> HttpResponse {
    HttpResponse::build(status).body(message.to_owned())
}
