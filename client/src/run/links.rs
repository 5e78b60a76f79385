//! The client's connections, each as a task that tells the actor what happens on it.

use std::fs::File;
use std::io::Seek;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use hearth_common::address::Address;
use hearth_common::ids::{AppId, AttemptId, Epoch, ExecutorId, StageId, WorkerId};
use hearth_common::protocol::{Answer, Attachment, ExecutorHello, MasterHello, Request, WorkerRequest};
use hearth_common::remote::{self, Requests};
use hearth_common::split::{self, Fingerprint};
use hearth_common::transport::{Chunk, Connection, Endpoint, Outbox, TransportError};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout};

use super::input::{Generation, Input, LinkEvent, Mailbox};
use super::interface::{Cluster, RunError};
use crate::driver::LinkFailure;

/// How many executors are dialled at once. A thousand handshakes that shared one core would all time out together.
pub(super) const MAX_DIALS: usize = 64;
/// A dial that takes longer is waiting for its worker, and lets the next one begin.
const DIAL_TURN: Duration = Duration::from_secs(1);
const DOWNLOAD_PAUSE: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(super) struct Attachments {
    pub plan: Option<Bytes>,
    pub files: Option<File>,
}

/// What it takes to speak to a daemon about the application.
pub(super) struct Reach {
    pub endpoint: Endpoint,
    pub app: AppId,
    pub epoch: Epoch,
    /// How long the daemon may stay silent.
    pub lease: Duration,
}

/// An executor, and the way to it.
pub(super) struct Route {
    pub reach: Reach,
    pub worker: Address,
    pub executor: ExecutorId,
}

pub(super) async fn master(cluster: Cluster, attachments: Rc<Attachments>, generation: Generation, mailbox: Mailbox) {
    let report = |event| mailbox.do_send(Input::Master(generation, event));
    let error = match dial_master(&cluster, &attachments).await {
        Ok(connection) => converse(connection, report).await,
        Err(error) => error,
    };
    report(LinkEvent::Failed(error));
}

async fn dial_master(
    cluster: &Cluster,
    Attachments { plan, files }: &Attachments,
) -> Result<Connection, TransportError> {
    let mut connection = cluster.endpoint.dial(&cluster.master).await?;
    let listed = [plan.as_ref().map(|_| Attachment::Plan), files.as_ref().map(|_| Attachment::Files)];
    connection.writer.queue(&MasterHello::Client { attachments: listed.into_iter().flatten().collect() })?;
    if let Some(plan) = plan {
        connection.writer.send_bytes(plan.clone()).await?;
    }
    if let Some(files) = files {
        let mut files = files.try_clone().map_err(TransportError::Local)?;
        files.rewind().map_err(TransportError::Local)?;
        connection.writer.send_stream(files).await?;
    }
    Ok(connection)
}

pub(super) async fn executor(route: Route, dials: Arc<Semaphore>, generation: Generation, mailbox: Mailbox) {
    let report = |event| mailbox.do_send(Input::Executor(route.executor, generation, event));
    let hello = ExecutorHello::Driver { epoch: route.reach.epoch };
    let mut dialling = std::pin::pin!(route.dial(&hello));
    let turn = dials.acquire().await;
    let prompt = timeout(DIAL_TURN, &mut dialling).await;
    drop(turn);
    let dialled = match prompt {
        Ok(dialled) => dialled,
        Err(_) => dialling.await,
    };
    let failure = match dialled {
        Ok(Ok(connection)) => LinkFailure::Broken(converse(connection, report).await.to_string()),
        Ok(Err(_gone)) => LinkFailure::Gone,
        Err(TransportError::Refused) => LinkFailure::Refused,
        Err(error) => LinkFailure::Broken(error.to_string()),
    };
    report(LinkEvent::Failed(failure));
}

/// Reports the connection and all that comes in on it, until it fails.
async fn converse<Out: Serialize, In: DeserializeOwned, Failure>(
    Connection { mut reader, writer }: Connection,
    report: impl Fn(LinkEvent<Out, In, Failure>),
) -> TransportError {
    report(LinkEvent::Connected(Outbox::spawn(writer)));
    loop {
        match reader.receive().await {
            Ok(message) => report(LinkEvent::Received(message)),
            Err(error) => return error,
        }
    }
}

impl Route {
    async fn dial(&self, hello: &ExecutorHello) -> Result<Result<Connection, String>, TransportError> {
        remote::dial_executor(&self.reach.endpoint, &self.worker, self.reach.app.clone(), self.executor, hello).await
    }
}

/// The executor turns any failure into its task's. It may also hang up early, having read enough.
pub(super) async fn push_input(route: Route, attempt: AttemptId, file: Fingerprint, range: Range<u64>) {
    let pushing = async {
        let Ok(mut connection) = route.dial(&ExecutorHello::Input(attempt)).await? else { return Ok(()) };
        let opening = tokio::task::spawn_blocking(move || open_input(&file, range));
        match opening.await.unwrap_or_else(|cancelled| Err(cancelled.to_string())) {
            Ok(lines) => connection.writer.send_stream(lines).await.map(drop)?,
            Err(cause) => connection.writer.send(&Chunk::Failed(cause)).await?,
        }
        // Closing first, with anything unread, would reset the connection under the data still on its way.
        connection.reader.receive::<()>().await
    };
    if let Err(error) = pushing.await {
        log::debug!("the input of attempt {attempt} ended: {error}");
    }
}

fn open_input(expected: &Fingerprint, range: Range<u64>) -> Result<std::io::Take<File>, String> {
    let path = expected.path.as_path();
    let unreadable = |error| format!("cannot read {}: {error}", path.display());
    if Fingerprint::of(path).map_err(unreadable)? != *expected {
        return Err(format!("{} has changed since the job was submitted", path.display()));
    }
    let file = File::open(path).map_err(unreadable)?;
    if split::is_compressed(path) {
        return Ok(std::io::Read::take(file, expected.size));
    }
    split::read_lines(file, range).map_err(unreadable)
}

/// What is not dropped now goes when the application ends.
pub(super) async fn drop_stages(Reach { endpoint, app, .. }: Reach, worker: Address, stages: Vec<StageId>) {
    let dropping = async {
        let mut connection = endpoint.dial(&worker).await?;
        connection.writer.queue(&WorkerRequest::DropStages { app, stages })?;
        // The answer to this shows that the request before it was read.
        connection.call::<WorkerId>(&WorkerRequest::Identify).await
    };
    if let Err(error) = dropping.await {
        log::debug!("cannot drop blocks at {worker}: {error}");
    }
}

pub(super) async fn load_history(Reach { endpoint, app, lease, .. }: Reach, master: Address, mailbox: Mailbox) {
    let loading = async {
        let mut requests = Requests::dial(&endpoint, &master).await.ok()?;
        let mut after = None;
        loop {
            let request = Request::TaskRecords { app: app.clone(), after };
            let Ok(Ok(Ok(Answer::TaskRecords(page)))) = timeout(lease, requests.ask(&request)).await else {
                return None;
            };
            after = page.last().map(|record| (record.stage, record.index));
            mailbox.do_send(Input::TaskRecords(Some(page)));
            if after.is_none() {
                return Some(());
            }
        }
    };
    if loading.await.is_none() {
        mailbox.do_send(Input::TaskRecords(None));
    }
}

/// Tries again for as long as the cluster's patience lasts: a detached driver may start just as the master restarts.
pub(super) async fn download_patiently<T, F: Future<Output = Result<T, RunError>>>(
    cluster: &Cluster,
    download: impl Fn() -> F,
) -> Result<T, RunError> {
    let started = Instant::now();
    loop {
        match download().await {
            Err(RunError::Unreachable { .. }) if started.elapsed() < cluster.patience => sleep(DOWNLOAD_PAUSE).await,
            result => return result,
        }
    }
}
