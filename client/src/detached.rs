//! What runs on a worker for a detached job: its driver or, for a job file that came over HTTP, its planner.

use std::time::Duration;

use anyhow::Context;
use hearth_common::model::application::Workload;
use hearth_common::protocol::{DialLocal, DriverAssignment, call};
use hearth_common::transport::backoff::retry;

use crate::http_job;
use crate::link::Link;
use crate::run::{self, RunError};
use crate::submission::cluster_at;

/// Like its worker, it waits for the master for ever: nobody else could take its place meanwhile.
const PATIENCE: Duration = Duration::from_secs(100 * 365 * 86_400);

pub(crate) async fn drive(
    DriverAssignment { master, app, epoch, keys, .. }: DriverAssignment,
    dial_local: DialLocal,
) -> anyhow::Result<()> {
    let mut link = Link::new(cluster_at(master, &keys, PATIENCE));
    link.ride_out_restarts();
    let driving = async {
        // It may start just as the master restarts.
        let may_pass = |error: &RunError| matches!(error, RunError::Unreachable { .. });
        match retry(PATIENCE, may_pass, async |_| run::stored_plan(&link.cluster, &app).await).await {
            Ok(plan) => Ok(run::drive_detached(&link.cluster, app.clone(), epoch, plan, dial_local).await?),
            // A job file has no plan yet.
            Err(error) => match link.call(call::description(&app)).await?.workload {
                Workload::JobFile { nodes, .. } => http_job::plan(&mut link, &app, nodes).await,
                _ => Err(error.into()),
            },
        }
    };
    driving.await.with_context(|| format!("the driver of {app}"))
}
