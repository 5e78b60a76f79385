//! What Spark standalone's master serves to programs: its REST submission, and its `/json/`.

mod message;
mod overview;
mod rest;
mod submission_id;

use hearth_common::model::application::ApplicationState;
use hearth_common::view::{ApplicationView, ExecutorView};

pub(super) use self::overview::overview;
pub(super) use self::rest::start;

/// The driver that runs now, or else the last.
fn latest_driver(app: &ApplicationView) -> Option<&ExecutorView> {
    app.driver_executors().next_back()
}

/// Never UNKNOWN, on which Airflow fails its task.
fn driver_state(app: &ApplicationView) -> &'static str {
    match app.state {
        ApplicationState::Waiting => "SUBMITTED",
        ApplicationState::Running if latest_driver(app).is_some_and(|driver| driver.finished.is_none()) => "RUNNING",
        ApplicationState::Running => "RELAUNCHING",
        ApplicationState::Finished => "FINISHED",
        ApplicationState::Killed => "KILLED",
        ApplicationState::Failed => "FAILED",
    }
}
