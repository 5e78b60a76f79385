//! An application as users see it.

use std::collections::BTreeMap;

use hearth_common::model::application::{ApplicationState, Outcome};
use hearth_common::model::executor::ExitCause;
use hearth_common::model::giving_back::Quota;
use hearth_common::model::resources::Resources;
use hearth_common::time::Timestamp;
use hearth_common::view::{ApplicationView, DriverView, ExecutorView, GiveBackView, TaskCounts};

use super::application::Application;
use super::executors::Executors;
use crate::records::ExecutorRecord;

/// How many finished applications the overview has, and how many ended executors of each application.
pub(super) const LATEST: usize = 10;

/// Which executors an application's view has.
#[derive(Clone, Copy)]
pub(crate) enum Detail {
    LiveExecutors,
    Latest,
    Everything,
    ChangedAfter(u64),
}

pub(crate) fn view(app: &Application, detail: Detail, wall: Timestamp) -> ApplicationView {
    let (spec, life, executors) = (app.spec(), app.life(), app.executors());
    let (mut held, mut core_seconds) = (Resources::default(), executors.ended_core_seconds());
    for executor in executors.all_live() {
        held += &executor.resources;
        core_seconds += executor.core_seconds(wall);
    }
    let history_link = spec.description.history_link.clone().filter(|_| app.is_over());
    let driver = if app.is_over() { app.workload().drivers().last() } else { app.driver() };
    ApplicationView {
        id: spec.id.clone(),
        name: spec.description.name.clone(),
        user: spec.owner.name.clone(),
        queue: spec.queue.clone(),
        ended_by: life.ended_by.clone(),
        priority: spec.description.priority,
        time_limit: spec.description.time_limit.map(|limit| limit.as_secs_f64()),
        kind: spec.description.workload.kind(),
        state: app.state(),
        error: life.end.as_ref().and_then(|(_, outcome)| error_of(outcome)),
        detached: app.workload().is_detached(),
        cores: held.cores,
        memory: held.memory,
        core_seconds,
        target_executors: if app.is_over() { Some(0) } else { app.demand().wanted_in_all() },
        held_executors: executors.all_live().len() as u32,
        submitted: spec.submitted,
        resumed: app.resumed(),
        started: life.started,
        finished: life.end.as_ref().map(|(at, _)| *at),
        link: history_link.or_else(|| spec.description.link.clone()),
        driver_profile: spec.description.workload.driver_profile(),
        driver: driver.map(|driver| DriverView {
            epoch: driver.epoch.0,
            worker: driver.worker.clone(),
            node: driver.node.clone(),
            pid: driver.pid.filter(|_| !app.is_over()),
        }),
        tasks: task_counts(app),
        executors: executor_views(executors, detail),
        give_back: give_back_views(app.quotas(), executors),
        revision: life.revision,
    }
}

fn error_of(outcome: &Outcome) -> Option<String> {
    outcome.to_string().strip_prefix("failed: ").map(str::to_owned)
}

fn task_counts(app: &Application) -> TaskCounts {
    app.stages().iter().fold(TaskCounts::default(), |sum, stage| TaskCounts {
        total: sum.total + stage.total,
        running: if app.state() == ApplicationState::Running { sum.running + stage.running } else { 0 },
        finished: sum.finished + stage.finished,
        failed: sum.failed + stage.failed,
    })
}

/// The quotas that are exceeded, each with the active executors that it covers.
fn give_back_views(quotas: &[Quota], executors: &Executors) -> Vec<GiveBackView> {
    let unfilled = |quota: &Quota| GiveBackView { executors: Vec::new(), keep: quota.keep };
    let mut views: BTreeMap<_, _> =
        quotas.iter().map(|quota| ((quota.profile, quota.worker.as_ref()), unfilled(quota))).collect();
    for executor in executors.all_active() {
        let own = (executor.profile, Some(&executor.worker));
        let place = if views.contains_key(&own) { own } else { (executor.profile, None) };
        if let Some(view) = views.get_mut(&place) {
            view.executors.push(executor.id);
        }
    }
    views.into_values().filter(|view| view.executors.len() > view.keep as usize).collect()
}

fn executor_views(executors: &Executors, detail: Detail) -> Vec<ExecutorView> {
    let (most_ended, after) = match detail {
        Detail::LiveExecutors => (0, 0),
        Detail::Latest => (LATEST, 0),
        Detail::Everything => (usize::MAX, 0),
        Detail::ChangedAfter(revision) => (usize::MAX, revision),
    };
    let shown = executors.all_live().chain(executors.latest_ended().rev().take(most_ended));
    let mut views: Vec<_> = shown.filter(|executor| executor.revision > after).map(executor_view).collect();
    views.sort_by_key(|view| view.id);
    views
}

fn executor_view(executor: &ExecutorRecord) -> ExecutorView {
    let cause = executor.end.as_ref().map(|(_, cause)| cause);
    ExecutorView {
        id: executor.id,
        profile: executor.profile,
        worker: executor.worker.clone(),
        node: executor.node.clone(),
        rack: executor.rack.clone(),
        host: executor.host.to_string(),
        state: executor.state(),
        cores: executor.resources.cores,
        memory: executor.resources.memory,
        resources: executor.resources.named.clone(),
        pid: executor.pid,
        started: executor.started,
        finished: executor.end.as_ref().map(|(at, _)| *at),
        kill_reason: match cause {
            Some(ExitCause::Killed(reason)) => Some(*reason),
            _ => executor.dismissal.map(|dismissal| dismissal.reason),
        },
        exit_code: match cause {
            Some(ExitCause::Done) => Some(0),
            Some(ExitCause::Crashed { status, .. }) => Some(status.code()),
            _ => None,
        },
        cause: cause.map(ExitCause::to_string),
        revision: executor.revision,
    }
}
