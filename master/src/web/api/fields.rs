//! Fields that several routes share.

use hearth_common::protocol::MAX_PAGE;
use serde::Deserialize;
use utoipa::IntoParams;

use crate::web::error::{HttpError, HttpResult};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(super) struct AppPath {
    /// An application's id, or its name for the latest of that name.
    pub app: String,
}

pub(super) fn page_size(limit: Option<u32>, default: u32) -> HttpResult<u32> {
    match limit.unwrap_or(default) {
        size @ 1..=MAX_PAGE => Ok(size),
        _ => Err(HttpError::invalid(format!("limit must be from 1 to {MAX_PAGE}"))),
    }
}
