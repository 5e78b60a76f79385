//! Each queue's use against its fair share.

use actix_web::HttpResponse;
use askama::Template;
use hearth_common::model::resources::Resources;
use hearth_common::protocol::call;
use hearth_common::view::problems::{Problem, ProblemKind};
use hearth_common::view::{Amount, QueueView};

use super::meter::Meter;
use super::render::render;
use super::{text, words};
use crate::web::context::Caller;
use crate::web::error::HttpResult;

#[derive(Template)]
#[template(path = "queues.html")]
struct QueuesPage<'a> {
    problems: Vec<Problem>,
    rows: Vec<Row<'a>>,
}

struct Row<'a> {
    queue: &'a QueueView,
    /// The parent's path with its dot, then the queue's own name.
    path: (&'a str, &'a str),
    is_closed: bool,
    user_rules: Vec<String>,
    shares: [Share; 2],
}

/// Of one resource, on the scale of the whole cluster.
struct Share {
    meter: Meter,
    used: String,
    figures: Vec<String>,
}

pub(super) async fn page(caller: Caller) -> HttpResult<HttpResponse> {
    let queues = caller.call(call::queues()).await?;
    let mut cluster = Resources::default();
    caller.call(call::workers()).await?.iter().for_each(|member| cluster += &member.worker.resources);
    let rows = queues.iter().map(|queue| Row {
        queue,
        path: queue.name.split_at(queue.name.rfind('.').map_or(0, |dot| dot + 1)),
        is_closed: !queue.open && !queues.iter().any(|other| is_inside(&other.name, &queue.name)),
        user_rules: user_rules(queue),
        shares: [
            share(queue, cluster.cores.into(), |amount| amount.cores.into(), words::number),
            share(queue, cluster.memory, |amount| amount.memory, |bytes| words::size(&bytes).to_string()),
        ],
    });
    let mut problems = caller.call(call::overview()).await?.problems;
    problems.retain(|problem| problem.kind == ProblemKind::BadQueueFile);
    Ok(render(&QueuesPage { problems, rows: rows.collect() }))
}

/// A line for each of its lists and limits that differs from having none.
fn user_rules(queue: &QueueView) -> Vec<String> {
    let limits = queue.limits_per_user();
    let submitters = if queue.submit.is_empty() { "administrators".to_owned() } else { queue.submit.join(", ") };
    let lines = [
        (queue.submit != ["*"]).then(|| format!("for {submitters}")),
        (!queue.admin.is_empty()).then(|| format!("administered by {}", queue.admin.join(", "))),
        (!limits.is_empty()).then(|| format!("each user at most {}", limits.join(", "))),
    ];
    lines.into_iter().flatten().collect()
}

fn is_inside(path: &str, parent: &str) -> bool {
    path.strip_prefix(parent).is_some_and(|rest| rest.starts_with('.'))
}

fn share(queue: &QueueView, whole: u64, of: fn(Amount) -> u64, write: fn(u64) -> String) -> Share {
    let [used, fair, demand, min, max] = [queue.used, queue.fair_share, queue.demand, queue.min, queue.max].map(of);
    let meter = Meter::new(whole)
        .with(used.min(fair), "used", "used".to_owned())
        .with(used.saturating_sub(fair), "over", "used beyond its fair share".to_owned())
        .with(demand.saturating_sub(used), "wanted", "wanted".to_owned())
        .marked_at(fair);
    let wanted = if demand > whole { "more than there is".to_owned() } else { write(demand) };
    let figures = [
        Some(format!("fair share {}", write(fair))),
        (demand > used).then(|| format!("wants {wanted}")),
        (min > 0).then(|| format!("min {}", write(min))),
        (max < whole).then(|| format!("max {}", write(max))),
    ];
    Share { meter, used: write(used), figures: figures.into_iter().flatten().collect() }
}
