//! Keeping a client's lease for as long as its connection stays open.
//!
//! A client that is paused cannot be told from a dead one by its silence. But the kernel closes a dead one's sockets.

use std::time::Duration;

use actix_web::HttpResponse;
use actix_web::http::header::ContentType;
use actix_web::web::{Bytes, Path, Query};
use futures_util::{StreamExt, stream};
use hearth_common::protocol::call;
use hearth_common::time::Timestamp;
use hearth_common::units::Span;
use serde::Deserialize;
use utoipa::IntoParams;

use super::fields::AppPath;
use crate::web::access::TokenHolder;
use crate::web::context::Caller;
use crate::web::error::{HttpError, HttpResult};

const DEFAULT_WAIT: Span = Span::minutes(10);
const LONGEST_WAIT: Span = Span::days(7);
/// Sent at each renewal, so that a proxy does not take the connection for idle.
const TICK: Bytes = Bytes::from_static(b"\n");

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct HoldQuery {
    /// The longest to hold it: 10m by default, and never more than 7d.
    #[param(value_type = Option<String>, example = "0")]
    wait: Option<Span>,
}

/// Have the master renew a client's lease while this connection stays open. The answer need not be read.
#[utoipa::path(post, path = "/api/v1/applications/{app}/hold", tag = "client", params(AppPath, HoldQuery),
    responses((status = OK, content_type = "text/plain", body = String)))]
pub(super) async fn hold_lease(
    _: TokenHolder,
    caller: Caller,
    path: Path<AppPath>,
    query: Query<HoldQuery>,
) -> HttpResult<HttpResponse> {
    // It changes nothing, and is refused unless the caller can be the application's client.
    let app = caller.call(call::demand(&path.app, None, Vec::new())).await?.id;
    let end = Timestamp::now() + query.wait.unwrap_or(DEFAULT_WAIT).0.min(LONGEST_WAIT.0);
    let renewals = stream::unfold((caller, app), move |(caller, app)| async move {
        let left = Some(end.since(Timestamp::now())).filter(|left| *left > Duration::ZERO)?;
        let view = caller.call(call::watch(&app, u64::MAX, left, true)).await.ok()?;
        (!view.state.is_over()).then_some((TICK, (caller, app)))
    });
    let ticks = stream::iter([TICK]).chain(renewals).map(Ok::<_, HttpError>);
    Ok(HttpResponse::Ok().content_type(ContentType::plaintext()).streaming(ticks))
}
