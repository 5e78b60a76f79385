//! `/json/`: the cluster as Spark standalone's master describes its own. Memory is in MiB, and times are milliseconds.

use actix_web::web::{Data, Json};
use hearth_common::model::executor::WorkerState;
use hearth_common::protocol::call;
use hearth_common::time::Timestamp;
use hearth_common::view::{ApplicationView, ClusterView, WorkerView};
use serde_json::{Value, json};

use super::{driver_state, latest_driver, submission_id};
use crate::web::context::{Caller, WebContext};
use crate::web::error::HttpResult;

/// As Java prints a date.
const DATE: &str = "%a %b %d %H:%M:%S UTC %Y";

pub(in crate::web) async fn overview(caller: Caller, context: Data<WebContext>) -> HttpResult<Json<Value>> {
    let (cluster, me) = (caller.call(call::overview()).await?, caller.call(call::who_am_i()).await?);
    let ClusterView { master, web, workers, applications, .. } = &cluster;
    let alive = || workers.iter().filter(|worker| worker.state == WorkerState::Alive);
    let apps = |is_over| applications.iter().filter(move |app| app.state.is_over() == is_over);
    let drivers = |is_over| {
        let driven = apps(is_over).filter(|app| app.driver_profile.is_some());
        // The id is the right to kill it, so it is for its owner alone, and not for a viewer of the same name.
        let is_own = |app: &ApplicationView| app.user == me.name && me.role.submits();
        Vec::from_iter(
            driven.map(|app| driver(app, submission_id::of(&app.id, &context.secret).filter(|_| is_own(app)))),
        )
    };
    Ok(Json(json!({
        "url": master,
        "status": "ALIVE",
        "workers": Vec::from_iter(workers.iter().map(|it| worker(it, web.as_deref()))),
        "aliveworkers": alive().count(),
        "cores": alive().map(|worker| u64::from(worker.cores)).sum::<u64>(),
        "coresused": alive().map(|worker| u64::from(worker.cores_used)).sum::<u64>(),
        "memory": alive().map(|worker| mebibytes(worker.memory)).sum::<u64>(),
        "memoryused": alive().map(|worker| mebibytes(worker.memory_used)).sum::<u64>(),
        "activeapps": Vec::from_iter(apps(false).map(application)),
        "completedapps": Vec::from_iter(apps(true).map(application)),
        "activedrivers": drivers(false),
        "completeddrivers": drivers(true),
    })))
}

fn worker(worker: &WorkerView, web: Option<&str>) -> Value {
    let (host, port) = worker.address.rsplit_once(':').unwrap_or_default();
    let state = match worker.state {
        WorkerState::Alive => "ALIVE",
        WorkerState::Draining => "DECOMMISSIONED",
        WorkerState::Left | WorkerState::Lost => "DEAD",
    };
    json!({
        "id": worker.id,
        "host": host,
        "port": port.parse::<u16>().ok(),
        "webuiaddress": web,
        "cores": worker.cores,
        "coresused": worker.cores_used,
        "coresfree": worker.cores.saturating_sub(worker.cores_used),
        "memory": mebibytes(worker.memory),
        "memoryused": mebibytes(worker.memory_used),
        "memoryfree": mebibytes(worker.memory.saturating_sub(worker.memory_used)),
        "state": state,
        "lastheartbeat": milliseconds(worker.silent_since.unwrap_or_else(Timestamp::wall)),
    })
}

fn application(app: &ApplicationView) -> Value {
    let executors = || app.executors.iter().filter(|executor| Some(executor.profile) != app.driver_profile);
    let memory = executors().next_back().map_or(0, |executor| mebibytes(executor.memory));
    json!({
        "id": app.id,
        "name": app.name,
        "user": app.user,
        "state": app.state.to_string().to_uppercase(),
        "starttime": milliseconds(app.submitted),
        "submitdate": app.submitted.format(DATE),
        "duration": app.finished.unwrap_or_else(Timestamp::wall).since(app.submitted).as_millis() as u64,
        "cores": executors().filter(|it| it.finished.is_none()).map(|it| u64::from(it.cores)).sum::<u64>(),
        "memoryperexecutor": memory,
        "memoryperslave": memory,
    })
}

/// To those who may not see its submission's id, it goes by that of the application.
fn driver(app: &ApplicationView, submission: Option<String>) -> Value {
    let driver = latest_driver(app);
    json!({
        "id": submission.unwrap_or_else(|| app.id.to_string()),
        "state": driver_state(app),
        "starttime": milliseconds(app.submitted).to_string(),
        "submitdate": app.submitted.format(DATE),
        "cores": driver.map_or(0, |driver| driver.cores),
        "memory": driver.map_or(0, |driver| mebibytes(driver.memory)),
        "worker": driver.map_or("None", |driver| driver.worker.as_str()),
        "mainclass": app.name,
    })
}

fn mebibytes(bytes: u64) -> u64 {
    bytes >> 20
}

fn milliseconds(time: Timestamp) -> u64 {
    time.as_micros() / 1_000
}
