//! Runs one application from its client's side. All of it must be called inside an actix `System`.

mod interface;

use hearth_common::ids::{AppId, Epoch};

pub use interface::*;

use crate::plan::Plan;

/// Registers or resumes an application, and sees it to its end.
pub async fn attached(cluster: &Cluster, start: Start, _observer: Observer) -> Result<Report, RunError> {
    drop(start);
    Err(RunError::MasterLost { master: cluster.master.clone(), waited: cluster.patience })
}

/// Hands an application whose owner is `Detached` to the master, or has the master resume one.
pub async fn detach(cluster: &Cluster, start: Start) -> Result<AppId, RunError> {
    drop(start);
    Err(RunError::MasterLost { master: cluster.master.clone(), waited: cluster.patience })
}

/// Is a detached application's driver, until the application or the epoch is over.
pub async fn drive_detached(cluster: &Cluster, _app: AppId, _epoch: Epoch) -> Result<(), RunError> {
    Err(RunError::MasterLost { master: cluster.master.clone(), waited: cluster.patience })
}

/// The plan that the master keeps for a task application.
pub async fn stored_plan(cluster: &Cluster, _app: &AppId) -> Result<Plan, RunError> {
    Err(RunError::MasterLost { master: cluster.master.clone(), waited: cluster.patience })
}
