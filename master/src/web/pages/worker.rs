//! One worker: what it offers, and what runs on it.

use actix_web::HttpResponse;
use actix_web::web::Path;
use askama::Template;
use hearth_common::protocol::call;
use hearth_common::view::ExecutorView;

use super::render::render;
use super::worker_card::{Coloured, WorkerCard, assign_colours, worker_cards};
use super::{rights, words};
use crate::web::context::Caller;
use crate::web::error::{HttpError, HttpResult};

#[derive(Template)]
#[template(path = "worker.html")]
struct WorkerPage<'a> {
    card: &'a WorkerCard<'a>,
    executors: Vec<(Coloured<'a>, &'a ExecutorView)>,
    driven: Vec<Coloured<'a>>,
}

/// `name` is a worker's id, or a node for one of its workers.
pub(super) async fn page(caller: Caller, name: Path<String>) -> HttpResult<HttpResponse> {
    let cluster = caller.call(call::overview()).await?;
    let named = cluster.workers.iter().filter(|worker| worker.id.as_str() == *name || worker.node == *name);
    let worker = named.min_by_key(|worker| worker.state.is_gone()).ok_or_else(|| {
        HttpError::not_found(format!("there is no worker {:?}: one that has restarted has a new id", *name))
    })?;
    let cards = worker_cards([worker], &assign_colours(&cluster.applications), rights::may_operate(&caller).await);
    let (card, mut executors, mut driven) = (&cards[0], Vec::new(), Vec::new());
    for &coloured @ (app, _) in &card.applications {
        let here = app.executors.iter().filter(|executor| executor.worker == worker.id && executor.finished.is_none());
        executors.extend(here.map(|executor| (coloured, executor)));
        if !app.state.is_over() && app.driver.as_ref().is_some_and(|driver| driver.worker == worker.id) {
            driven.push(coloured);
        }
    }
    Ok(render(&WorkerPage { card, executors, driven }))
}
