//! The front page: use over time, the unfinished applications, and each worker's cores.

use std::collections::BTreeMap;
use std::time::Duration;

use actix_web::HttpResponse;
use actix_web::web::Data;
use askama::Template;
use hearth_common::model::application::ApplicationState;
use hearth_common::model::executor::WorkerState;
use hearth_common::model::ids::WorkerId;
use hearth_common::model::resources::Resources;
use hearth_common::protocol::call;
use hearth_common::text::count;
use hearth_common::time::Timestamp;
use hearth_common::view::masters::Quorum;
use hearth_common::view::{ApplicationView, ClusterView, WorkerView};

use super::application_list::ApplicationTable;
use super::chart::{Chart, Period};
use super::meter::Meter;
use super::render::render;
use super::words;
use crate::web::context::Caller;
use crate::web::error::HttpResult;
use crate::web::usage::{Usage, UsageHistory, WINDOW};

const COLOURS: [&str; 10] = ["c0", "c1", "c2", "c3", "c4", "c5", "c6", "c7", "c8", "c9"];
const SHORTEST_CHART: Duration = Duration::from_secs(30);
const SHOWN_UNFINISHED: usize = 50;
const SHOWN_ENDED: usize = 5;

#[derive(Template)]
#[template(path = "cluster.html")]
struct ClusterPage<'a> {
    cluster: &'a ClusterView,
    quorum_warning: Option<String>,
    usage: Usage,
    charted_since: Timestamp,
    cores_chart: Chart,
    memory_chart: Chart,
    unfinished: ApplicationTable<'a>,
    unfinished_left_out: usize,
    ended: ApplicationTable<'a>,
    workers: Vec<WorkerCard<'a>>,
}

struct WorkerCard<'a> {
    worker: &'a WorkerView,
    cores: Meter,
    memory: Meter,
}

type Coloured<'a> = (&'a ApplicationView, &'static str);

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

    // One that is over keeps its colour for as long as its executors take to end.
    let coloured = assign_colours(cluster.applications.iter().filter(|app| !app.state.is_over() || app.cores > 0));
    let mut unfinished: Vec<_> = coloured.iter().filter(|(app, _)| !app.state.is_over()).collect();
    unfinished.sort_by_key(|(app, _)| app.state == ApplicationState::Waiting);
    let mut ended: Vec<_> = cluster.applications.iter().filter(|app| app.state.is_over()).collect();
    ended.sort_by_key(|app| app.finished);

    Ok(render(&ClusterPage {
        cluster: &cluster,
        quorum_warning: Quorum::of(&cluster.masters).warning(),
        usage,
        charted_since,
        cores_chart: chart(|resources| resources.cores.into()),
        memory_chart: chart(|resources| resources.memory),
        unfinished_left_out: unfinished.len().saturating_sub(SHOWN_UNFINISHED),
        unfinished: unfinished.iter().take(SHOWN_UNFINISHED).map(|(app, colour)| (*app, Some(*colour))).collect(),
        ended: ended.into_iter().rev().take(SHOWN_ENDED).map(|app| (app, None)).collect(),
        workers: worker_cards(&cluster.workers, &coloured),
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

/// An application's id picks its colour, so that it stays as others come and go, unless an older one has that.
fn assign_colours<'a>(oldest_first: impl Iterator<Item = &'a ApplicationView>) -> Vec<Coloured<'a>> {
    let mut uses = [0; COLOURS.len()];
    let mut pick = |application: &ApplicationView| {
        let own: usize = application.id.as_str().bytes().map(usize::from).sum();
        let candidates = (own..own + COLOURS.len()).map(|colour| colour % COLOURS.len());
        let colour = candidates.min_by_key(|colour| uses[*colour]).unwrap_or_default();
        uses[colour] += 1;
        COLOURS[colour]
    };
    oldest_first.map(|application| (application, pick(application))).collect()
}

fn worker_cards<'a>(workers: &'a [WorkerView], applications: &[Coloured]) -> Vec<WorkerCard<'a>> {
    let mut held: BTreeMap<&WorkerId, BTreeMap<usize, Resources>> = BTreeMap::new();
    for (position, (application, _)) in applications.iter().enumerate() {
        for executor in application.executors.iter().filter(|executor| executor.finished.is_none()) {
            *held.entry(&executor.worker).or_default().entry(position).or_default() +=
                &Resources::new(executor.cores, executor.memory);
        }
    }
    let card = |worker: &'a WorkerView| {
        let (mut cores, mut memory) = (Meter::of_cores(worker.cores), Meter::new(worker.memory));
        for (position, grant) in held.get(&worker.id).into_iter().flatten() {
            let (ApplicationView { name, .. }, colour) = applications[*position];
            cores = cores.with(grant.cores.into(), colour, format!("{name}: {}", count(grant.cores, "core")));
            memory = memory.with(grant.memory, colour, format!("{name}: {}", words::size(&grant.memory)));
        }
        WorkerCard { worker, cores, memory }
    };
    let mut cards: Vec<_> = workers.iter().map(card).collect();
    cards.sort_by_key(|card| natural_order(&card.worker.node));
    cards
}

/// Puts `n2` before `n10`.
fn natural_order(node: &str) -> (&str, usize, &str) {
    (node.split(|c: char| c.is_ascii_digit()).next().unwrap_or(node), node.len(), node)
}
