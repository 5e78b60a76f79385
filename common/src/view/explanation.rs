//! Why an application waits, in figures and in words: the JSON of `hearth why` and of the HTTP API.
//!
//! It is made from a [`WhyView`] where it is shown, and never travels between peers.

use serde::Serialize;
use utoipa::ToSchema;

use crate::model::application::ApplicationState;
use crate::model::ids::AppId;
use crate::view::WhyView;
use crate::view::waiting::{DriverWait, Waiting};

#[derive(Debug, Serialize, ToSchema)]
pub struct Explanation {
    id: AppId,
    state: ApplicationState,
    /// Set while a job has no driver that asks for executors.
    lacks_driver: Option<ExplainedDriverWait>,
    /// One for each profile whose demand is unmet.
    waiting: Vec<ExplainedWaiting>,
}

#[derive(Debug, Serialize, ToSchema)]
struct ExplainedDriverWait {
    reason: DriverWaitName,
    /// The reason in words.
    message: String,
    /// What would let it run.
    remedies: Vec<String>,
}

/// Why a job has no driver that asks for executors.
#[derive(Debug, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = DriverWait)]
enum DriverWaitName {
    Starting,
    Planning,
    Suspended,
    NoWorkers,
    Draining,
    WorkersNotReady,
    OpenFiles,
    NoSuitableNode,
    ForAdministrators,
    DiskFull,
}

impl From<&DriverWait> for DriverWaitName {
    fn from(reason: &DriverWait) -> Self {
        match reason {
            DriverWait::Starting => Self::Starting,
            DriverWait::Planning => Self::Planning,
            DriverWait::Suspended => Self::Suspended,
            DriverWait::NoWorkers => Self::NoWorkers,
            DriverWait::Draining => Self::Draining,
            DriverWait::WorkersNotReady => Self::WorkersNotReady,
            DriverWait::OpenFiles => Self::OpenFiles,
            DriverWait::NoSuitableNode => Self::NoSuitableNode,
            DriverWait::ForAdministrators => Self::ForAdministrators,
            DriverWait::DiskFull { .. } => Self::DiskFull,
        }
    }
}

#[derive(Debug, Serialize, ToSchema)]
struct ExplainedWaiting {
    #[serde(flatten)]
    figures: Waiting,
    /// Whether only a change to the cluster or its limits can end the wait.
    hopeless: bool,
    /// The figures in words.
    message: String,
    /// What would let it run.
    remedies: Vec<String>,
}

impl From<WhyView> for Explanation {
    fn from(WhyView { id, state, lacks_driver, waiting }: WhyView) -> Self {
        let lacks_driver = lacks_driver.map(|reason| ExplainedDriverWait {
            reason: DriverWaitName::from(&reason),
            message: reason.to_string(),
            remedies: reason.remedy().into_iter().map(str::to_owned).collect(),
        });
        let waiting = waiting.into_iter().map(|figures| ExplainedWaiting {
            hopeless: figures.is_hopeless(),
            message: figures.to_string(),
            remedies: figures.remedies(),
            figures,
        });
        Self { id, state, lacks_driver, waiting: waiting.collect() }
    }
}
