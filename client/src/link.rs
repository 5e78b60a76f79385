//! A client's questions to the master, over one connection that is redialled when it drops.

use std::time::Duration;

use hearth_common::ids::{AppId, AttemptId};
use hearth_common::protocol::{Answer, MAX_PAGE, Refusal, Request, TaskFilter};
use hearth_common::remote::Requests;
use hearth_common::transport::TransportError;
use hearth_common::view::{ApplicationView, ProgressView, TaskView};
use tokio::time::{Instant, sleep, timeout};

use crate::run::{Cluster, RunError};

/// A master that has not answered by then counts as gone.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(20);
const REDIAL_PAUSE: Duration = Duration::from_millis(200);
/// How long the master may hold one `Watch`, so that a frozen master is noticed.
pub(crate) const WATCH_WAIT: Duration = Duration::from_secs(5);

/// Asks, and takes apart the kind of answer that the request names.
macro_rules! ask {
    ($link:expr, $request:expr, $kind:pat => $value:expr) => {
        $link.ask(&$request).await.and_then(|answer| match answer {
            $kind => Ok($value),
            _ => Err($crate::run::RunError::Unusable("the master answered another question".to_owned())),
        })
    };
}
pub(crate) use ask;

pub(crate) struct Link {
    pub(crate) cluster: Cluster,
    requests: Option<Requests>,
    rides_out_restarts: bool,
}

impl Link {
    /// It dials when it is first used.
    pub(crate) fn new(cluster: Cluster) -> Self {
        Self { cluster, requests: None, rides_out_restarts: false }
    }

    /// From now on, a master that goes away is redialled for the cluster's patience. Requests may then be repeated.
    pub(crate) fn ride_out_restarts(&mut self) {
        self.rides_out_restarts = true;
    }

    pub(crate) async fn ask(&mut self, request: &Request) -> Result<Answer, RunError> {
        let (master, patience) = (self.cluster.master.clone(), self.cluster.patience);
        let cause = match self.ask_once(request).await {
            Ok(answer) => return Ok(answer?),
            Err(cause) => cause,
        };
        if !self.rides_out_restarts {
            return Err(RunError::Unreachable { master, cause });
        }
        log::warn!("lost the master at {master} ({cause}); trying to reach it again");
        let lost_at = Instant::now();
        loop {
            // Dialled apart, so that a master which is back may take its time over a `Watch`.
            let dialling = Requests::dial(&self.cluster.endpoint, &master);
            self.requests =
                timeout(patience.saturating_sub(lost_at.elapsed()), dialling).await.ok().and_then(Result::ok);
            if self.requests.is_some()
                && let Ok(answer) = self.ask_once(request).await
            {
                return Ok(answer?);
            }
            if lost_at.elapsed() >= patience {
                return Err(RunError::MasterLost { master, waited: patience });
            }
            sleep(REDIAL_PAUSE).await;
        }
    }

    async fn ask_once(&mut self, request: &Request) -> Result<Result<Answer, Refusal>, TransportError> {
        let mut requests = match self.requests.take() {
            Some(requests) => requests,
            None => Requests::dial(&self.cluster.endpoint, &self.cluster.master).await?,
        };
        let answer = timeout(ANSWER_TIMEOUT, requests.ask(request)).await.map_err(|_| TransportError::TimedOut)??;
        self.requests = Some(requests);
        Ok(answer)
    }

    /// `app` is an id or a name.
    pub(crate) async fn application(&mut self, app: &str) -> Result<ApplicationView, RunError> {
        ask!(self, Request::Application { app: app.to_owned() }, Answer::Application(view) => *view)
    }

    /// The application once it has changed, or after `wait`, with only the executors that changed.
    pub(crate) async fn watch(&mut self, seen: &ApplicationView, wait: Duration) -> Result<ApplicationView, RunError> {
        let request = Request::Watch { app: seen.id.to_string(), after: seen.revision, wait, renew: false };
        ask!(self, request, Answer::Application(view) => *view)
    }

    pub(crate) async fn wait_for_end(&mut self, mut view: ApplicationView) -> Result<ApplicationView, RunError> {
        self.ride_out_restarts();
        while !view.state.is_over() {
            view = self.watch(&view, WATCH_WAIT).await?;
        }
        Ok(view)
    }

    pub(crate) async fn progress(&mut self, app: &AppId) -> Result<ProgressView, RunError> {
        ask!(self, Request::Progress { app: app.to_string() }, Answer::Progress(progress) => progress)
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
        let request = Request::Tasks { app: app.to_string(), filter: filter.clone(), after: *after, limit: MAX_PAGE };
        let page = ask!(link, request, Answer::Tasks(page) => page)?;
        let Some(last) = page.last() else { return Ok(None) };
        *after = Some(attempt_id(last));
        Ok(Some(page))
    }
}

pub(crate) fn attempt_id(view: &TaskView) -> AttemptId {
    AttemptId { stage: view.stage, index: view.index, attempt: view.attempt }
}
