//! The client's connections, each as a task that tells the actor what happens on it.

use std::cell::Cell;
use std::fs::File;
use std::io::Seek;
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::OptionFuture;
use futures_util::{StreamExt, stream};
use hearth_common::files::split::{Fingerprint, Piece, PieceReader};
use hearth_common::model::ids::{AppId, AttemptId, Epoch, ExecutorId, StageId, WorkerId};
use hearth_common::protocol::remote::{self, Requests};
use hearth_common::protocol::{
    Attachment, ExecutorHello, MasterHello, MasterToClient, RefusalKind, WorkerRequest, call,
};
use hearth_common::text::OsText;
use hearth_common::transport::address::Address;
use hearth_common::transport::{Chunk, Connection, Endpoint, Masters, Outbox, QuietStream, TransportError};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::input::{Generation, Input, LinkEvent, Mailbox};
use super::interface::Cluster;
use crate::driver::LinkFailure;

/// How many executors are dialled at once. A thousand handshakes that shared one core would all time out together.
pub(super) const MAX_DIALS: usize = 64;
/// A dial that takes longer is waiting for its worker, and lets the next one begin.
const DIAL_TURN: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Attachments {
    /// With its variables.
    pub plan: Option<[Bytes; 2]>,
    pub files: Option<File>,
    /// A connection to the master that is ready for its hello, to be used in place of the first dial.
    pub dialled: Cell<Option<Connection>>,
}

/// What it takes to speak to a daemon about the application.
pub(super) struct Reach {
    pub endpoint: Endpoint,
    pub app: AppId,
    pub epoch: Epoch,
    /// How long the daemon may stay silent.
    pub lease: Duration,
    /// Whether a later driver may need what this one reads.
    pub hands_over: bool,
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
    report(match error {
        // Redialling would not help.
        TransportError::Forbidden(words) => {
            LinkEvent::Received(MasterToClient::Refused(RefusalKind::Forbidden.because(words)))
        }
        error => LinkEvent::Failed(error),
    });
}

async fn dial_master(
    cluster: &Cluster,
    Attachments { plan, files, dialled }: &Attachments,
) -> Result<Connection, TransportError> {
    let mut connection = match dialled.take() {
        Some(connection) => connection,
        None => cluster.endpoint.dial_master(&cluster.master).await?,
    };
    let of_plan = plan.iter().flat_map(|_| [Attachment::Plan, Attachment::Environment]);
    let attachments = of_plan.chain(files.as_ref().map(|_| Attachment::Files)).collect();
    connection.writer.queue(&MasterHello::Client { attachments })?;
    for json in plan.iter().flatten() {
        connection.writer.queue_bytes(json.clone()).await?;
    }
    if let Some(files) = files {
        let mut files = files.try_clone().map_err(TransportError::Local)?;
        files.rewind().map_err(TransportError::Local)?;
        connection.writer.send_stream(files).await?;
    }
    Ok(connection)
}

/// `local` may give a stream that leads straight to it, which saves the handshake and the worker's relaying. For an
/// executor that is elsewhere, slow to start or gone, its worker answers.
pub(super) async fn executor(
    route: Route,
    local: Option<impl Future<Output = Option<UnixStream>>>,
    dials: Arc<Semaphore>,
    generation: Generation,
    mailbox: Mailbox,
) {
    let report = |event| mailbox.do_send(Input::Executor(route.executor, generation, event));
    let hello = ExecutorHello::Driver { epoch: route.reach.epoch };
    let dialled = match OptionFuture::from(local).await.flatten() {
        Some(stream) => greet_locally(stream, &hello).map(Ok),
        None => route.dial_in_turn(&hello, &dials).await,
    };
    let failure = match dialled {
        Ok(Ok(connection)) => LinkFailure::Broken(converse(connection, report).await.to_string()),
        Ok(Err(_gone)) => LinkFailure::Gone,
        Err(TransportError::Refused) => LinkFailure::Refused,
        Err(error) => LinkFailure::Broken(error.to_string()),
    };
    report(LinkEvent::Failed(failure));
}

fn greet_locally(stream: UnixStream, hello: &ExecutorHello) -> Result<Connection, TransportError> {
    let mut connection = Connection::over(QuietStream::new(stream)?);
    connection.writer.queue(hello).map(|()| connection)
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

    async fn dial_in_turn(
        &self,
        hello: &ExecutorHello,
        dials: &Semaphore,
    ) -> Result<Result<Connection, String>, TransportError> {
        let mut dialling = std::pin::pin!(self.dial(hello));
        let turn = dials.acquire().await;
        let prompt = timeout(DIAL_TURN, &mut dialling).await;
        drop(turn);
        match prompt {
            Ok(dialled) => dialled,
            Err(_) => dialling.await,
        }
    }
}

/// The executor asks again if the connection fails. It may also hang up early, having read enough.
pub(super) async fn push_input(route: Route, attempt: AttemptId, file: Fingerprint, piece: Piece) {
    let pushing = async {
        let Ok(mut connection) = route.dial(&ExecutorHello::Input(attempt)).await? else { return Ok(()) };
        let opening = tokio::task::spawn_blocking(move || open_input(&file, &piece));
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

fn open_input(expected: &Fingerprint, piece: &Piece) -> Result<PieceReader<File>, String> {
    let path = expected.path.as_path();
    let unreadable = |error| format!("cannot read {}: {error}", path.display());
    if Fingerprint::of(path).map_err(unreadable)? != *expected {
        return Err(format!("{} has changed since the job was submitted", path.display()));
    }
    File::open(path).and_then(|file| piece.read(file)).map_err(unreadable)
}

/// A worker that does not answer in time counts as one that does not see it.
pub(super) async fn seek_folder(reach: Reach, workers: Vec<Address>, folder: OsText, mailbox: Mailbox) {
    let request = WorkerRequest::Sees { files: Vec::new(), folders: vec![folder] };
    let sees = async |worker: Address| {
        let asking = async { reach.endpoint.dial_worker(&worker).await?.call::<bool>(&request).await };
        matches!(timeout(reach.lease / 4, asking).await, Ok(Ok(true)))
    };
    let is_seen = stream::iter(workers).map(sees).buffer_unordered(MAX_DIALS).any(std::future::ready).await;
    mailbox.do_send(Input::FolderSought { is_seen });
}

/// What is not dropped now goes when the application ends.
pub(super) async fn drop_stages(Reach { endpoint, app, .. }: Reach, worker: Address, stages: Vec<StageId>) {
    let request = WorkerRequest::DropStages { app, stages };
    let dropping = async |mut connection: Connection| {
        connection.writer.queue(&request)?;
        // The answer to this shows that the request before it was read.
        connection.call::<WorkerId>(&WorkerRequest::Identify).await
    };
    if let Err(error) = remote::consult(&endpoint, &worker, dropping).await {
        log::debug!("cannot drop blocks at {worker}: {error}");
    }
}

pub(super) async fn load_history(Reach { endpoint, app, lease, .. }: Reach, master: Masters, mailbox: Mailbox) {
    let loading = async {
        let mut requests = Requests::new(endpoint, master);
        let mut after = None;
        loop {
            let request = call::task_records(&app, after);
            let Ok(Ok(Ok(page))) = timeout(lease, requests.call(request)).await else {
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
