//! The masters, and how far each is behind the leader.

use std::collections::BTreeMap;

use actix_web::HttpResponse;
use askama::Template;
use hearth_common::model::ids::MasterId;
use hearth_common::protocol::call;
use hearth_common::view::masters::{MasterRole, MasterView, Quorum};

use super::render::render;
use super::{text, words};
use crate::web::context::Caller;
use crate::web::error::HttpResult;

#[derive(Template)]
#[template(path = "masters.html")]
struct MastersPage<'a> {
    masters: &'a [MasterView],
    quorum: Quorum<'a>,
    /// `None` on any page but the leader's.
    lags: Option<BTreeMap<MasterId, u64>>,
}

pub(super) async fn page(caller: Caller) -> HttpResult<HttpResponse> {
    let masters = &caller.call(call::masters()).await?;
    Ok(render(&MastersPage { masters, quorum: Quorum::of(masters), lags: caller.lags() }))
}

impl MastersPage<'_> {
    fn lag(&self, master: &MasterView) -> String {
        match self.lags.as_ref().and_then(|lags| lags.get(&master.id)).filter(|_| master.role != MasterRole::Leader) {
            None => String::new(),
            Some(0) => "up to date".to_owned(),
            Some(1) => "1 write behind".to_owned(),
            Some(&u64::MAX) => "has nothing yet".to_owned(),
            Some(writes) => format!("{} writes behind", words::number(writes)),
        }
    }
}
