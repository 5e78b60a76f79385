//! What the web server has of the master, with a typed method for each kind of answer.

use std::path::PathBuf;
use std::sync::Arc;

use hearth_common::address::Address;
use hearth_common::application::ApplicationState;
use hearth_common::ids::{AppId, AttemptId};
use hearth_common::protocol::{Answer, LogId, Member, Refusal, Request, TaskFilter};
use hearth_common::secret::Secret;
use hearth_common::transport::Endpoint;
use hearth_common::view::{ApplicationView, ClusterView, ProgressView, QueueView, TaskView, TimelineView, WhyView};

use crate::handle::MasterHandle;

/// Submits a job file as a detached application of the master at that address. Planning a job is the client's
/// work, which the master does not know, so the binary supplies this. It is called on a thread that may block.
pub type JobSubmitter = Arc<dyn Fn(&Address, JobSubmission) -> Result<AppId, Refusal> + Send + Sync>;

/// A job that arrived over HTTP.
pub struct JobSubmission {
    /// A job file's text.
    pub job: String,
    /// Where its relative paths start.
    pub folder: Option<PathBuf>,
}

pub(crate) struct WebContext {
    /// The host that the master binds.
    pub host: String,
    /// The address that the master advertises.
    pub master: Address,
    pub handle: MasterHandle,
    pub secret: Secret,
    pub endpoint: Endpoint,
    pub submitter: JobSubmitter,
}

/// Asks the master, and takes apart the one answer that the protocol gives to that request.
macro_rules! ask {
    ($context:expr, $request:expr, $answer:pat => $value:expr) => {
        match $context.handle.ask($request).await? {
            $answer => Ok($value),
            other => unreachable!("{} was answered by {other:?}", stringify!($request)),
        }
    };
}

impl WebContext {
    pub(super) async fn cluster(&self) -> Result<ClusterView, Refusal> {
        ask!(self, Request::Cluster, Answer::Cluster(cluster) => cluster)
    }

    pub(super) async fn members(&self) -> Result<Vec<Member>, Refusal> {
        ask!(self, Request::Workers, Answer::Workers(members) => members)
    }

    pub(super) async fn queues(&self) -> Result<Vec<QueueView>, Refusal> {
        ask!(self, Request::Queues, Answer::Queues(queues) => queues)
    }

    pub(super) async fn applications(
        &self,
        state: Option<ApplicationState>,
        offset: u32,
        limit: u32,
    ) -> Result<Vec<ApplicationView>, Refusal> {
        ask!(self, Request::Applications { state, offset, limit }, Answer::Applications(list) => list)
    }

    pub(super) async fn application(&self, app: &str) -> Result<ApplicationView, Refusal> {
        self.application_after(Request::Application { app: app.to_owned() }).await
    }

    /// For any of the requests that are answered by the application.
    pub(super) async fn application_after(&self, request: Request) -> Result<ApplicationView, Refusal> {
        ask!(self, request, Answer::Application(application) => *application)
    }

    pub(super) async fn why(&self, app: &str) -> Result<WhyView, Refusal> {
        ask!(self, Request::Why { app: app.to_owned() }, Answer::Why(why) => why)
    }

    pub(super) async fn progress(&self, app: &str) -> Result<ProgressView, Refusal> {
        ask!(self, Request::Progress { app: app.to_owned() }, Answer::Progress(progress) => progress)
    }

    pub(super) async fn timeline(&self, app: &str) -> Result<TimelineView, Refusal> {
        ask!(self, Request::Timeline { app: app.to_owned() }, Answer::Timeline(timeline) => timeline)
    }

    pub(super) async fn tasks(
        &self,
        app: &str,
        filter: TaskFilter,
        after: Option<AttemptId>,
        limit: u32,
    ) -> Result<Vec<TaskView>, Refusal> {
        ask!(self, Request::Tasks { app: app.to_owned(), filter, after, limit }, Answer::Tasks(tasks) => tasks)
    }

    /// The workers that may have the log.
    pub(super) async fn log_holders(&self, app: &AppId, log: LogId) -> Result<Vec<Address>, Refusal> {
        ask!(self, Request::LocateLog { app: app.to_string(), log }, Answer::LogSource { addresses, .. } => addresses)
    }
}
