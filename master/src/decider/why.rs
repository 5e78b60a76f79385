//! Why an application waits, and when its client is told.

use hearth_common::files::open_files::processes_within;
use hearth_common::model::application::{ApplicationState, Count};
use hearth_common::model::ids::ProfileId;
use hearth_common::model::user::User;
use hearth_common::view::WhyView;
use hearth_common::view::waiting::{DriverWait, WaitReason, Waiting};

use super::applications::Application;
use super::context::Context;
use super::drivers::Drivers;
use super::timers::Timer;
use super::workers::{Worker, Workers};

pub(super) fn view(app: &Application, workers: &Workers, drivers: &Drivers, cx: &Context) -> WhyView {
    let is_unplaced = !app.is_held() && drivers.is_unplaced(app, workers);
    let lacks_driver = match app.workload().driver_nodes() {
        _ if app.is_held() => None,
        Some(nodes) if is_unplaced => Some(why_unplaced(
            &app.spec().owner,
            workers,
            workers.iter().filter(|worker| worker.is_on_any(nodes)).collect(),
        )),
        Some(_) if app.workload().is_job_file() && !app.is_over() => Some(DriverWait::Planning),
        None if app.is_suspended() && app.workload().is_job() && !app.is_over() => Some(DriverWait::Suspended),
        Some(_) | None => is_driver_starting(app).then_some(DriverWait::Starting),
    };
    let waiting = if is_unplaced && app.is_queued() { Vec::new() } else { waiting(app, workers, cx) };
    WhyView { id: app.id().clone(), state: app.state(), lacks_driver, waiting }
}

/// After a scheduling pass, for an application that has changed. A hopeless wait is explained at once, and
/// so is one for other applications.
pub(super) fn review(app: &mut Application, workers: &Workers, cx: &mut Context) {
    let timer = Timer::Explain(app.id().clone());
    if !app.review_shortage(cx.now()) {
        cx.timers.cancel(&timer);
        return app.explain(Vec::new(), cx);
    }
    if cx.sessions.of_client(app.id()).is_none() {
        return;
    }
    let is_newly_hopeless = !app.explained().iter().any(Waiting::is_hopeless) && cx.scheduler.is_hopeless(app.id());
    if is_newly_hopeless || (app.is_held() && app.explained().is_empty()) {
        explain(app, workers, cx);
    } else if !cx.timers.is_set(&timer) {
        cx.timers.set(timer, cx.now() + cx.settings.explain_after);
    }
}

/// Repeats while the application waits, since the reasons change with what others do.
pub(super) fn explain(app: &mut Application, workers: &Workers, cx: &mut Context) {
    if cx.sessions.of_client(app.id()).is_some() {
        app.explain(waiting(app, workers, cx), cx);
        cx.timers.set(Timer::Explain(app.id().clone()), cx.now() + cx.settings.explain_after);
    }
}

/// `on_nodes` are the workers on the nodes where the driver may run.
fn why_unplaced(owner: &User, workers: &Workers, on_nodes: Vec<&Worker>) -> DriverWait {
    let suitable = Vec::from_iter(on_nodes.iter().copied().filter(|worker| worker.info().serves(owner)));
    if workers.iter().next().is_none() {
        DriverWait::NoWorkers
    } else if on_nodes.is_empty() {
        DriverWait::NoSuitableNode
    } else if suitable.is_empty() {
        DriverWait::ForAdministrators
    } else if suitable.iter().all(|worker| worker.is_drained()) {
        DriverWait::Draining
    } else if suitable.iter().any(|worker| worker.is_open()) {
        DriverWait::OpenFiles
    } else if let Some((node, problem)) = suitable.into_iter().find_map(full_disk) {
        DriverWait::DiskFull { node, problem }
    } else {
        DriverWait::WorkersNotReady
    }
}

fn is_driver_starting(app: &Application) -> bool {
    let demand = app.demand();
    let asks_for_nothing =
        demand.scaled() != Some(0) && demand.profiles().all(|profile| demand.asked(profile) == Count::Exactly(0));
    let has_never_asked =
        app.spec().profiles.is_empty() || (app.state() == ApplicationState::Waiting && asks_for_nothing);
    app.workload().is_job() && !app.is_over() && has_never_asked
}

/// The node and the problem of a worker that is not drained, and whose disk is full.
fn full_disk(worker: &Worker) -> Option<(String, String)> {
    let problem = worker.disk_full().filter(|_| !worker.is_drained())?;
    Some((worker.info().node.clone(), problem.to_owned()))
}

/// The scheduler's reasons for a wait, and those that only the decider knows. It scans every worker, so it is too slow
/// to call for each event.
fn waiting(app: &Application, workers: &Workers, cx: &Context) -> Vec<Waiting> {
    if app.is_over() {
        return Vec::new();
    }
    if app.is_held() {
        return vec![held_for_dependencies(app)];
    }
    let unconfirmed = workers.iter().filter(|worker| !worker.is_confirmed()).count() as u32;
    let full_disks: Vec<_> = workers.iter().filter_map(full_disk).collect();
    let mut waiting = cx.scheduler.why(app.id());
    for entry in &mut waiting {
        entry.reasons = entry.reasons.drain(..).flat_map(|reason| refine(reason, &full_disks, cx)).collect();
        if cx.timers.is_set(&Timer::Backoff(app.id().clone(), entry.profile)) {
            entry.reasons.push(WaitReason::BackingOff { failures: app.failures_in_a_row().max(1) });
        }
        if unconfirmed > 0 {
            entry.reasons.push(WaitReason::Recovering { workers: unconfirmed });
        }
    }
    waiting.extend(held_back_by_scaling(app));
    waiting.extend(held_back_by_open_files(app, workers));
    waiting
}

/// The scheduler counts every worker that takes no work as draining, and knows only the steady clock.
fn refine(reason: WaitReason, full_disks: &[(String, String)], cx: &Context) -> Vec<WaitReason> {
    match (reason, full_disks.first().cloned()) {
        (WaitReason::Draining { workers }, Some((node, problem))) => {
            let full = full_disks.len() as u32;
            let draining = (workers > full).then(|| WaitReason::Draining { workers: workers - full });
            draining.into_iter().chain([WaitReason::DiskFull { workers: full, node, problem }]).collect()
        }
        (WaitReason::PreferredNodes { until }, _) => vec![WaitReason::PreferredNodes { until: cx.clock.wall(until) }],
        (WaitReason::RoomFrees { by }, _) => vec![WaitReason::RoomFrees { by: cx.clock.wall(by) }],
        (WaitReason::Reserving { workers, preempting, latest_start }, _) => {
            vec![WaitReason::Reserving { workers, preempting, latest_start: latest_start.map(|it| cx.clock.wall(it)) }]
        }
        (reason, _) => vec![reason],
    }
}

/// One entry stands for all its profiles, of which a job file has none yet.
fn held_for_dependencies(app: &Application) -> Waiting {
    let profile = ProfileId(0);
    Waiting {
        profile,
        held: 0,
        missing: app.demand().asked(profile).number(),
        resources: app.spec().profiles.first().map(|it| it.sizing.least()).unwrap_or_default(),
        reasons: vec![WaitReason::After { dependencies: app.awaits().to_vec() }],
    }
}

fn held_back_by_scaling(app: &Application) -> Vec<Waiting> {
    let Some(executors) = app.demand().scaled() else { return Vec::new() };
    let mut waiting = Vec::new();
    for profile in app.demand().scalable_profiles() {
        let shape = &app.spec().profiles[profile.index()];
        let (held, asked) = (app.executors().active(profile), app.demand().asked(profile));
        // Scaling lowers a driver's demand too, but with no executors the job stands still whatever it asks for.
        if executors == 0 || (asked.exceeds(held) && held >= executors) {
            let missing = asked.less(held).number().filter(|missing| *missing > 0);
            let reasons = vec![WaitReason::ScaledTo { executors }];
            waiting.push(Waiting { profile, held, missing, resources: shape.sizing.least(), reasons });
        }
    }
    waiting
}

/// Executors that are granted, and that their workers cannot start yet.
fn held_back_by_open_files(app: &Application, workers: &Workers) -> Option<Waiting> {
    let is_crowded = |worker: &&Worker| worker.executors().len() > processes_within(worker.open_files());
    let launching = app.executors().all_live().filter(|executor| executor.pid.is_none());
    let mut held_back = launching.filter_map(|it| Some((it, workers.get(&it.worker).filter(is_crowded)?)));
    let (first, worker) = held_back.next()?;
    let missing = 1 + held_back.filter(|(executor, _)| executor.profile == first.profile).count() as u32;
    Some(Waiting {
        profile: first.profile,
        held: app.executors().active(first.profile).saturating_sub(missing),
        missing: Some(missing),
        resources: first.resources.clone(),
        reasons: vec![WaitReason::OpenFiles { node: first.node.clone(), limit: worker.open_files() }],
    })
}
