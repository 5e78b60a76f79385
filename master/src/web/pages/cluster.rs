//! The front page: use over time, the unfinished applications, and each worker's cores.

use std::time::Duration;

use actix_web::HttpResponse;
use actix_web::web::Data;
use askama::Template;
use hearth_common::model::application::ApplicationState;
use hearth_common::model::executor::WorkerState;
use hearth_common::model::resources::Resources;
use hearth_common::protocol::call;
use hearth_common::time::Timestamp;
use hearth_common::view::{ClusterView, WorkerView};

use super::application_list::ApplicationTable;
use super::chart::{Chart, Period};
use super::render::render;
use super::worker_card::{WorkerCard, assign_colours, worker_cards};
use super::{rights, text, words};
use crate::web::context::Caller;
use crate::web::error::HttpResult;
use crate::web::usage::{Usage, UsageHistory, WINDOW};

const SHORTEST_CHART: Duration = Duration::from_secs(30);
const SHOWN_UNFINISHED: usize = 50;
const SHOWN_ENDED: usize = 5;
const SHOWN_PROBLEMS: usize = 8;

#[derive(Template)]
#[template(path = "cluster.html")]
struct ClusterPage<'a> {
    cluster: &'a ClusterView,

    usage: Usage,
    charted_since: Timestamp,
    cores_chart: Chart,
    memory_chart: Chart,
    unfinished: ApplicationTable<'a>,
    unfinished_left_out: usize,
    ended: ApplicationTable<'a>,
    workers: Vec<WorkerCard<'a>>,
}

pub(super) async fn page(caller: Caller, history: Data<UsageHistory>) -> HttpResult<HttpResponse> {
    let cluster = caller.call(call::overview()).await?;
    let (now, usage) = (Timestamp::wall(), usage_of(&cluster.workers));
    let mut changes = history.changes();
    changes.push((now, usage.clone()));
    let charted_since = changes[0].0.clamp(now - WINDOW, now - SHORTEST_CHART);
    let chart = |of: fn(&Resources) -> u64| {
        let points = changes.iter().map(|(time, usage)| ((*time, of(&usage.used)), (*time, of(&usage.offered))));
        let (used, offered): (Vec<_>, Vec<_>) = points.unzip();
        Chart::new(Period::new(charted_since, now), &used, &offered)
    };

    let coloured = assign_colours(&cluster.applications);
    let mut unfinished: Vec<_> = coloured.iter().filter(|(app, _)| !app.state.is_over()).collect();
    unfinished.sort_by_key(|(app, _)| app.state == ApplicationState::Waiting);
    let shown = unfinished.iter().take(SHOWN_UNFINISHED).map(|(app, colour)| (*app, Some(*colour)));
    let mut ended: Vec<_> = cluster.applications.iter().filter(|app| app.state.is_over()).collect();
    ended.sort_by_key(|app| app.finished);

    Ok(render(&ClusterPage {
        cluster: &cluster,

        usage,
        charted_since,
        cores_chart: chart(|resources| resources.cores.into()),
        memory_chart: chart(|resources| resources.memory),
        unfinished_left_out: unfinished.len().saturating_sub(SHOWN_UNFINISHED),
        unfinished: ApplicationTable::new(shown, &caller).await,
        ended: ApplicationTable::new(ended.into_iter().rev().take(SHOWN_ENDED).map(|app| (app, None)), &caller).await,
        workers: worker_cards(&cluster.workers, &coloured, rights::may_operate(&caller).await),
    }))
}

impl ClusterPage<'_> {
    fn workers_in(&self, state: WorkerState) -> usize {
        self.cluster.workers.iter().filter(|worker| worker.state == state).count()
    }

    fn applications_in(&self, state: ApplicationState) -> usize {
        self.cluster.applications.iter().filter(|application| application.state == state).count()
    }
}

fn usage_of(workers: &[WorkerView]) -> Usage {
    let mut usage = Usage::default();
    for worker in workers.iter().filter(|worker| !worker.state.is_gone()) {
        usage.used += &Resources::new(worker.cores_used, worker.memory_used);
        usage.offered += &Resources::new(worker.cores, worker.memory);
    }
    usage
}
