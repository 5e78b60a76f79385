//! A client's questions to the master, over one connection that is redialled when it drops.

use std::time::Duration;

use hearth_common::access::Access;
use hearth_common::model::application::Waiter;
use hearth_common::model::ids::{AppId, AttemptId};
use hearth_common::protocol::call::{self, Call, Reply};
use hearth_common::protocol::remote::Requests;
use hearth_common::protocol::{Envelope, MAX_PAGE, Refusal, RefusalKind, TaskFilter};
use hearth_common::transport::TransportError;
use hearth_common::transport::backoff::retry;
use hearth_common::view::{ApplicationView, ProgressView, TaskView};
use tokio::time::timeout;

use crate::run::{Cluster, RunError};

/// How long the master may hold one `Watch`, so that a frozen master is noticed.
pub(crate) const WATCH_WAIT: Duration = Duration::from_secs(5);

pub(crate) struct Link {
    pub(crate) cluster: Cluster,
    requests: Requests,
    rides_out_restarts: bool,
}

impl Link {
    /// It dials when it is first used.
    pub(crate) fn new(cluster: Cluster) -> Self {
        let requests = Requests::new(cluster.endpoint.clone(), cluster.master.clone());
        Self { cluster, requests, rides_out_restarts: false }
    }

    /// From now on, a master that goes away is redialled for the cluster's patience.
    pub(crate) fn ride_out_restarts(&mut self) {
        self.rides_out_restarts = true;
    }

    pub(crate) async fn call<R: Reply>(&mut self, call: Call<R>) -> Result<R, RunError> {
        let (master, patience) = (self.cluster.master.clone(), self.cluster.patience);
        let envelope = Envelope::new(call);
        let cause = match self.requests.send(&envelope).await {
            Ok(answer) => return Ok(answer?),
            Err(cause) => cause,
        };
        if !self.rides_out_restarts {
            return Err(RunError::Unreachable { master, cause });
        }
        log::warn!("lost the master at {master} ({cause}); trying to reach it again");
        let redial = async |time_left| {
            // Dialled apart, so that a master which is back may take its time over a `Watch`.
            timeout(time_left, self.requests.connect()).await.map_err(|_| TransportError::TimedOut)??;
            self.requests.send(&envelope).await
        };
        match retry(patience, |_| true, redial).await {
            Ok(answer) => Ok(answer?),
            Err(_) => Err(RunError::MasterLost { master, waited: patience }),
        }
    }

    /// `app` is an id or a name.
    pub(crate) async fn application(&mut self, app: &str) -> Result<ApplicationView, RunError> {
        self.call(call::application(app)).await
    }

    /// The application once it has changed, or after `wait`, with only the executors that changed.
    pub(crate) async fn watch(&mut self, seen: &ApplicationView, wait: Duration) -> Result<ApplicationView, RunError> {
        let request = call::watch(&seen.id, seen.revision, wait, false);
        self.call(request).await
    }

    pub(crate) async fn wait_for_end(&mut self, mut view: ApplicationView) -> Result<ApplicationView, RunError> {
        self.ride_out_restarts();
        self.announce_waiting(&view.id).await?;
        while !view.state.is_over() {
            view = self.watch(&view, WATCH_WAIT).await?;
        }
        Ok(view)
    }

    /// A task that waits for an application holds an executor, which that one may need.
    pub(crate) async fn announce_waiting(&mut self, app: &AppId) -> Result<(), RunError> {
        match Waiter::of_this_process() {
            Some(waiter) => self.call(call::awaited_by(app, waiter.executor)).await,
            None => Ok(()),
        }
    }

    /// Whether the caller may see more of it than everybody does.
    pub(crate) async fn may_read(&mut self, app: &AppId) -> Result<bool, RunError> {
        match self.call(call::check(app, Access::Read)).await {
            Err(RunError::Refused(Refusal { kind: RefusalKind::Forbidden, .. })) => Ok(false),
            checked => checked.map(|()| true),
        }
    }

    pub(crate) async fn progress(&mut self, app: &AppId) -> Result<ProgressView, RunError> {
        self.call(call::progress(app)).await
    }
}

/// An application's attempts in order, a page at a time.
pub(crate) struct Attempts {
    pub(crate) app: AppId,
    pub(crate) filter: TaskFilter,
    pub(crate) after: Option<AttemptId>,
}

impl Attempts {
    pub(crate) async fn next_page(&mut self, link: &mut Link) -> Result<Option<Vec<TaskView>>, RunError> {
        let Self { app, filter, after } = self;
        let request = call::tasks(&app, filter.clone(), *after, MAX_PAGE);
        let page = link.call(request).await?;
        let Some(last) = page.last() else { return Ok(None) };
        *after = Some(attempt_id(last));
        Ok(Some(page))
    }
}

pub(crate) fn attempt_id(view: &TaskView) -> AttemptId {
    AttemptId { stage: view.stage, index: view.index, attempt: view.attempt }
}
