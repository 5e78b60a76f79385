//! A worker's cores and memory, coloured by the applications that hold them.

use std::collections::BTreeMap;

use askama::Template;
use askama::filters::HtmlSafe;
use hearth_common::model::executor::WorkerState;
use hearth_common::model::ids::WorkerId;
use hearth_common::model::resources::Resources;
use hearth_common::text::count;
use hearth_common::view::{ApplicationView, WorkerView};

use super::meter::Meter;
use super::words;

pub(super) const COLOURS: [&str; 10] = ["c0", "c1", "c2", "c3", "c4", "c5", "c6", "c7", "c8", "c9"];
/// Of the applications that keep a drained worker from being empty.
const NAMED_APPLICATIONS: usize = 3;

/// With the class that colours it.
pub(super) type Coloured<'a> = (&'a ApplicationView, &'static str);

#[derive(Template)]
#[template(path = "parts/worker_card.html")]
pub(super) struct WorkerCard<'a> {
    pub worker: &'a WorkerView,
    /// Those that have an executor or their driver on it.
    pub applications: Vec<Coloured<'a>>,
    cores: Meter,
    memory: Meter,
    may_operate: bool,
}

impl HtmlSafe for WorkerCard<'_> {}

/// An application's id picks its colour, so that it stays as others come and go, unless an older one has that.
pub(super) fn assign_colours(oldest_first: &[ApplicationView]) -> Vec<Coloured<'_>> {
    let mut uses = [0; COLOURS.len()];
    let mut pick = |application: &ApplicationView| {
        let own: usize = application.id.as_str().bytes().map(usize::from).sum();
        let candidates = (own..own + COLOURS.len()).map(|colour| colour % COLOURS.len());
        let colour = candidates.min_by_key(|colour| uses[*colour]).unwrap_or_default();
        uses[colour] += 1;
        COLOURS[colour]
    };
    // One that is over keeps its colour for as long as its executors take to end.
    let present = oldest_first.iter().filter(|app| !app.state.is_over() || app.cores > 0);
    present.map(|application| (application, pick(application))).collect()
}

pub(super) fn worker_cards<'a>(
    workers: impl IntoIterator<Item = &'a WorkerView>,
    applications: &[Coloured<'a>],
    may_operate: bool,
) -> Vec<WorkerCard<'a>> {
    let mut held: BTreeMap<&WorkerId, BTreeMap<usize, Resources>> = BTreeMap::new();
    for (position, (application, _)) in applications.iter().enumerate() {
        for executor in application.executors.iter().filter(|executor| executor.finished.is_none()) {
            *held.entry(&executor.worker).or_default().entry(position).or_default() +=
                &Resources::new(executor.cores, executor.memory);
        }
        if let Some(driver) = application.driver.as_ref().filter(|_| !application.state.is_over()) {
            held.entry(&driver.worker).or_default().entry(position).or_default();
        }
    }
    let card = |worker: &'a WorkerView| {
        let (mut cores, mut memory, mut present) =
            (Meter::of_cores(worker.cores), Meter::new(worker.memory), Vec::new());
        for (position, grant) in held.get(&worker.id).into_iter().flatten() {
            let (ApplicationView { name, .. }, colour) = applications[*position];
            cores = cores.with(grant.cores.into(), colour, format!("{name}: {}", count(grant.cores, "core")));
            memory = memory.with(grant.memory, colour, format!("{name}: {}", words::size(&grant.memory)));
            present.push(applications[*position]);
        }
        WorkerCard { worker, applications: present, cores, memory, may_operate }
    };
    let mut cards: Vec<_> = workers.into_iter().map(card).collect();
    cards.sort_by_key(|card| natural_order(&card.worker.node));
    cards
}

/// Puts `n2` before `n10`.
fn natural_order(node: &str) -> (&str, usize, &str) {
    (node.split(|c: char| c.is_ascii_digit()).next().unwrap_or(node), node.len(), node)
}
