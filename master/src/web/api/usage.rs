//! Who has used how much.

use actix_web::HttpResponse;
use actix_web::web::Query;
use hearth_common::model::usage::{Grouping, UsageFilter, When};
use hearth_common::protocol::{RefusalKind, call};
use hearth_common::time::Timestamp;
use hearth_common::view::usage::UsageView;
use serde::Deserialize;
use utoipa::IntoParams;

use crate::web::context::Caller;
use crate::web::error::HttpResult;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct UsageQuery {
    /// What each row stands for. By default a user.
    #[param(inline)]
    by: Option<Grouping>,
    /// The first day (UTC): a date, or a time ago. By default the first that is kept.
    #[param(value_type = Option<String>, example = "30d")]
    since: Option<When>,
    /// The last day, which is included. By default today.
    #[param(value_type = Option<String>, example = "2027-01-31")]
    until: Option<When>,
}

/// What was held and used, the most core-seconds first.
#[utoipa::path(get, path = "/api/v1/usage", tag = "cluster", params(UsageQuery),
    responses((status = OK, body = Vec<UsageView>,
        headers(("Hearth-Omitted-Rows" = u64, description = "How many smaller rows were cut, if any were.")))))]
pub(super) async fn read_usage(caller: Caller, query: Query<UsageQuery>) -> HttpResult<HttpResponse> {
    let filter = UsageFilter::new(query.by.unwrap_or_default(), query.since, query.until, Timestamp::wall());
    let report = caller.call(call::usage(filter.map_err(|cause| RefusalKind::Invalid.because(cause))?)).await?;
    let mut response = HttpResponse::Ok();
    if report.omitted > 0 {
        response.insert_header(("Hearth-Omitted-Rows", report.omitted));
    }
    Ok(response.json(report.rows))
}
