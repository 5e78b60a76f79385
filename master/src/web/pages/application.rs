//! One application: why it waits, its stages, its tasks over time, its failures and its executors.

use std::cmp::Reverse;

use actix_web::HttpResponse;
use actix_web::web::{Path, Query};
use askama::Template;
use hearth_common::model::application::{ApplicationKind, ApplicationState};
use hearth_common::model::executor::{ExecutorState, KillReason};
use hearth_common::protocol::{Refusal, RefusalKind, TaskFilter, call};
use hearth_common::time::Timestamp;
use hearth_common::view::{AllocationSample, ApplicationView, ExecutorView, ProgressView, TaskView, WhyView};
use serde::Deserialize;

use super::chart::{Chart, Period, Tick};
use super::commands::Commands;
use super::render::render;
use super::rights::Rights;
use super::stage_graph::StageGraph;
use super::timeline::Timeline;
use super::{text, words};
use crate::web::context::Caller;
use crate::web::error::HttpResult;

const SHOWN_FAILURES: u32 = 5;
const SHOWN_EXECUTORS: usize = 25;

#[derive(Deserialize)]
pub(super) struct PageQuery {
    #[serde(default)]
    all_executors: bool,
}

#[derive(Template)]
#[template(path = "application.html")]
struct ApplicationPage<'a> {
    app: &'a ApplicationView,
    rights: Rights,
    why: WhyView,
    /// Why the visitor sees no more than everybody does.
    withheld: Option<String>,
    progress: &'a ProgressView,
    graph: StageGraph<'a>,
    timeline: Timeline,
    allocation: Chart,
    ticks: Vec<Tick>,
    commands: Commands,
    failures: Vec<TaskView>,
    executors: Vec<&'a ExecutorView>,
}

pub(super) async fn page(caller: Caller, app: Path<String>, query: Query<PageQuery>) -> HttpResult<HttpResponse> {
    let app = &caller.call(call::application(&app)).await?;
    let id = app.id.as_str();
    let failed = TaskFilter { failed_for_good: true, ..TaskFilter::default() };
    let details = async {
        tokio::try_join!(
            caller.call(call::progress(id)),
            caller.call(call::timeline(id)),
            caller.call(call::tasks(id, failed, None, SHOWN_FAILURES)),
            caller.call(call::commands(id)),
        )
    };
    let (why, details) = tokio::join!(caller.call(call::why(id)), details);
    let ((progress, timeline, failures, commands), withheld) = match details {
        Err(Refusal { kind: RefusalKind::Forbidden, message }) => (Default::default(), Some(message)),
        details => (details?, None),
    };

    // A long wait is left out, or it would squeeze the work into a corner.
    let start = timeline.bars.iter().map(|bar| bar.started).chain(app.started).min().unwrap_or(app.admitted());
    let period = Period::new(start, app.finished.unwrap_or_else(Timestamp::wall));
    let mut executors: Vec<_> = app.executors.iter().collect();
    executors.sort_by_key(|executor| executor.finished.map(|_| Reverse(executor.id)));
    executors.truncate(if query.all_executors { usize::MAX } else { SHOWN_EXECUTORS });
    Ok(render(&ApplicationPage {
        app,
        rights: Rights::to(app, &caller).await,
        why: why?,
        withheld,
        progress: &progress,
        graph: StageGraph::new(&app.id, &progress.stages),
        timeline: Timeline::new(&timeline, app, &progress.stages, period),
        allocation: allocation_chart(app, &progress.allocation, period),
        ticks: period.ticks(),
        commands: Commands::new(commands),
        failures,
        executors,
    }))
}

impl ApplicationPage<'_> {
    fn failures_left_out(&self) -> u64 {
        self.app.tasks.failed.saturating_sub(self.failures.len() as u64)
    }

    /// A service's executors are `killed` even where all went well, since that is how they are ended.
    fn state_of(&self, executor: &ExecutorView) -> &'static str {
        let went_well = self.app.kind == ApplicationKind::Service && self.app.state == ApplicationState::Finished;
        match (executor.state, executor.kill_reason) {
            (ExecutorState::Killed, Some(KillReason::Released)) => "released",
            (ExecutorState::Killed, Some(KillReason::ApplicationEnded)) if went_well => "released",
            (state, _) => state.into_str(),
        }
    }

    fn is_driver(&self, executor: &ExecutorView) -> bool {
        self.app.driver_profile == Some(executor.profile)
    }

    fn target_is_off_the_chart(&self) -> bool {
        self.progress.allocation.iter().any(|sample| u64::from(sample.target) > self.allocation.top)
    }
}

fn allocation_chart(application: &ApplicationView, samples: &[AllocationSample], period: Period) -> Chart {
    let series = |of: fn(&AllocationSample) -> u32| {
        Vec::from_iter(samples.iter().map(|sample| (sample.at, u64::from(of(sample)))))
    };
    // A driver's samples lag behind the master's grants, so they serve only where those are not all listed.
    let lists_all = application.executors.iter().all(|executor| (executor.id.0 as usize) < application.executors.len());
    let held = if lists_all || samples.is_empty() { held_over_time(application) } else { series(|sample| sample.held) };
    // A large job's target is far above what any cluster grants, and would flatten what it held.
    let ceiling = 2 * held.iter().map(|(_, held)| *held).fold(1, u64::max);
    let target = series(|sample| sample.target).into_iter().map(|(at, target)| (at, target.min(ceiling)));
    Chart::new(period, &held, &Vec::from_iter(target))
}

fn held_over_time(application: &ApplicationView) -> Vec<(Timestamp, u64)> {
    let starts = application.executors.iter().map(|executor| (executor.started, 1));
    let ends = application.executors.iter().filter_map(|executor| Some((executor.finished?, -1)));
    let mut changes: Vec<(Timestamp, i64)> = starts.chain(ends).chain([(application.submitted, 0)]).collect();
    changes.sort_by_key(|(time, _)| *time);
    let mut held = 0_u64;
    let apply = |(time, change)| {
        held = held.saturating_add_signed(change);
        (time, held)
    };
    changes.into_iter().map(apply).collect()
}
