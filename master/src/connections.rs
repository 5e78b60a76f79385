//! The master's port: one task for each connection, which reads for the actor or serves the peer itself.

use std::fmt::Display;
use std::io;

use actix::Recipient;
use futures_util::FutureExt;
use hearth_common::access::{Need, Principal};
use hearth_common::model::ids::{AppId, WorkerId};
use hearth_common::protocol::{
    Answer, ApplicationRequest, Attachment, ClientToMaster, MAX_ATTACHMENT_BYTES, MasterHello, MasterToClient, Refusal,
    RefusalKind, Request, call,
};
use hearth_common::transport::address::{Address, WORKER_PORT};
use hearth_common::transport::{
    Chunk, Connection, Endpoint, FrameReader, Listener, Outbox, Peer, REFUSAL_PATIENCE, TransportError,
};
use hearth_common::units::Size;
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::actor::Input;
use crate::decider::{PeerId, unstorable};
use crate::file_budget::FileBudget;
use crate::handle::MasterHandle;
use crate::records::{Content, Upload};
use crate::store::{BlobFolder, Readers, UploadError};

/// The most messages of one connection that share a turn of the actor. Few, since each may hold many events.
const MAX_BURST: usize = 4;

#[derive(Clone)]
pub(crate) struct Port {
    pub master: Recipient<Input>,
    pub handle: MasterHandle,
    pub endpoint: Endpoint,
    pub readers: Readers,
    pub blobs: BlobFolder,
    pub congested: watch::Receiver<bool>,
    pub budget: FileBudget,
}

/// One connection, and how many others were open when it came.
struct Arrival {
    peer: PeerId,
    caller: Principal,
    others: usize,
}

impl Port {
    /// Runs until it is dropped, which ends every connection.
    pub(crate) async fn serve(self, listener: Listener) {
        let mut conversations = JoinSet::new();
        let mut peers_seen = 0;
        let serving = listener.serve(|hello, connection, from| {
            while conversations.try_join_next().is_some() {}
            peers_seen += 1;
            let arrival =
                Arrival { peer: PeerId(peers_seen), caller: from.principal.clone(), others: conversations.len() };
            // Boxed like the handshake, so that it leaves no hole in the heap.
            conversations.spawn(Box::pin(self.clone().converse(arrival, hello, connection, from)));
        });
        serving.await;
    }

    async fn converse(self, arrival: Arrival, hello: MasterHello, connection: Connection, from: Peer) {
        let ending = match self.check(&arrival.caller, &hello).await {
            Ok(()) => tokio::select! {
                ending = self.follow_hello(&arrival, hello, connection) => ending,
                () = self.handle.revocation_of(&arrival.caller) => {
                    log::info!("hung up on {from}, whose login is revoked");
                    return self.tell(Input::Disconnected(arrival.peer)).await;
                }
            },
            Err(refusal) => refuse(refusal, &from, connection).await,
        };
        match ending {
            Ok(()) | Err(TransportError::Closed) => {}
            Err(error) => log::warn!("dropped {from}: {error}"),
        }
    }

    async fn check(&self, caller: &Principal, hello: &MasterHello) -> Result<(), Refusal> {
        match hello.need() {
            Need::Cluster(privilege) => self.handle.permit(caller, privilege),
            Need::Application(access, app) => self.handle.ask(caller, call::check(app, access)).await.map(drop),
        }
    }

    async fn follow_hello(
        &self,
        arrival: &Arrival,
        mut hello: MasterHello,
        mut connection: Connection,
    ) -> Result<(), TransportError> {
        loop {
            // Boxed, so that the many workers' tasks are not as large as the others.
            match hello {
                MasterHello::Worker => {
                    self.check_member(arrival)?;
                    return self.listen_to_worker(arrival.peer, connection).await;
                }
                MasterHello::Client { attachments } => {
                    return Box::pin(self.listen_to_client(arrival, attachments, connection)).await;
                }
                MasterHello::Requests => return Box::pin(self.answer_requests(arrival, connection)).await,
                MasterHello::Relay { worker } => return Box::pin(self.relay(arrival, worker, connection)).await,
                MasterHello::Download { app, attachment } => {
                    Box::pin(self.send_attachment(app, attachment, &mut connection)).await?;
                    hello = connection.reader.receive().await?;
                    if let Err(refusal) = self.check(&arrival.caller, &hello).await {
                        return refuse(refusal, &arrival.caller, connection).await;
                    }
                }
            }
        }
    }

    /// A worker or a driver is dropped and not refused, so that it dials again and loses no work.
    fn check_member(&self, arrival: &Arrival) -> Result<(), TransportError> {
        if arrival.others < self.budget.for_members() {
            return Ok(());
        }
        Err(TransportError::Local(io::Error::other(self.budget.refusal("stop some workers or clients"))))
    }

    fn may_stay(&self, arrival: &Arrival) -> bool {
        arrival.others < self.budget.for_newcomers()
    }

    /// Waits for the actor, so that a peer cannot get ahead of it.
    async fn tell(&self, input: Input) {
        _ = self.master.send(input).await;
    }

    async fn listen_to_worker(&self, peer: PeerId, connection: Connection) -> Result<(), TransportError> {
        let Connection { mut reader, writer } = connection;
        self.tell(Input::WorkerConnected(peer, Outbox::spawn(writer))).await;
        loop {
            let (messages, state) = receive_burst(&mut reader).await;
            self.tell(Input::FromWorker(peer, messages)).await;
            if state.is_err() {
                self.tell(Input::Disconnected(peer)).await;
                return state;
            }
        }
    }

    async fn listen_to_client(
        &self,
        arrival: &Arrival,
        attachments: Vec<Attachment>,
        mut connection: Connection,
    ) -> Result<(), TransportError> {
        let uploads = match self.receive_uploads(attachments, &mut connection.reader).await {
            Ok(uploads) => uploads,
            Err(error) => return turn_away(error.into(), connection).await,
        };
        let greeting = self.receive_greeting(arrival, &mut connection.reader).await;
        let greeting = match greeting {
            Ok(greeting) => greeting,
            Err(error) => {
                uploads.iter().for_each(|(_, content)| self.blobs.discard(content));
                return turn_away(error, connection).await;
            }
        };
        let (peer, Connection { mut reader, writer }) = (arrival.peer, connection);
        self.tell(Input::ClientConnected(peer, Outbox::spawn(writer), uploads)).await;
        self.tell(Input::FromClient(peer, arrival.caller.clone(), vec![greeting])).await;
        loop {
            let (messages, state) = receive_burst(&mut reader).await;
            if messages.iter().any(|message| matches!(message, ClientToMaster::RecordEvents { .. })) {
                _ = self.congested.clone().wait_for(|congested| !congested).await;
            }
            self.tell(Input::FromClient(peer, arrival.caller.clone(), messages)).await;
            if state.is_err() {
                self.tell(Input::Disconnected(peer)).await;
                return state;
            }
        }
    }

    /// A client's first message, if there is room for what it wants. One that detaches leaves at once.
    async fn receive_greeting(&self, arrival: &Arrival, reader: &mut FrameReader) -> Result<ClientToMaster, Rejection> {
        let greeting = reader.receive().await?;
        match &greeting {
            ClientToMaster::RegisterApplication { description, .. } if description.workload.is_detached() => {}
            ClientToMaster::RegisterApplication { .. } if !self.may_stay(arrival) => {
                return Err(Rejection::Refused(self.budget.refusal("submit with --detach")));
            }
            _ => self.check_member(arrival)?,
        }
        Ok(greeting)
    }

    async fn receive_uploads(
        &self,
        kinds: Vec<Attachment>,
        reader: &mut FrameReader,
    ) -> Result<Vec<Upload>, UploadError> {
        if kinds.iter().enumerate().any(|(position, kind)| kinds[..position].contains(kind)) {
            return Err(UploadError::Connection(TransportError::Malformed("an attachment is listed twice".to_owned())));
        }
        let mut uploads = Vec::new();
        for kind in kinds {
            let received = self.blobs.receive(reader).await;
            let content = received.inspect_err(|_| uploads.iter().for_each(|(_, it)| self.blobs.discard(it)))?;
            uploads.push((kind, content));
        }
        Ok(uploads)
    }

    async fn answer_requests(&self, arrival: &Arrival, mut connection: Connection) -> Result<(), TransportError> {
        loop {
            let answer = match connection.reader.receive().await? {
                Request::Application(_, ApplicationRequest::Watch { .. }) if !self.may_stay(arrival) => {
                    Err(self.budget.refusal("ask with `hearth status` instead of waiting"))
                }
                request => self.handle.ask(&arrival.caller, request).await,
            };
            connection.writer.send(&answer).await?;
        }
    }

    async fn relay(
        &self,
        arrival: &Arrival,
        worker: WorkerId,
        mut connection: Connection,
    ) -> Result<(), TransportError> {
        self.check_member(arrival)?;
        let dialled = self.dial_worker(&worker, &arrival.caller).await;
        connection.writer.send(&dialled.as_ref().map(drop)).await?;
        match dialled {
            Ok(worker) => connection.relay(worker).await,
            Err(_) => Ok(()),
        }
    }

    async fn dial_worker(&self, id: &WorkerId, caller: &Principal) -> Result<Connection, String> {
        let views = match self.handle.ask(&Principal::Master, call::node(id)).await {
            Ok(Answer::Node(views)) => views,
            Ok(_) | Err(_) => Vec::new(),
        };
        let worker = views.into_iter().find(|worker| worker.id == *id && !worker.state.is_gone());
        let worker = worker.ok_or_else(|| format!("the master has no worker {id}"))?;
        let address = Address::parse(&worker.address, WORKER_PORT).map_err(|error| error.to_string())?;
        let dialled = self.endpoint.acting_for(caller.clone()).dial_worker(&address).await;
        dialled.map_err(|error| format!("the master cannot reach {address}: {error}"))
    }

    async fn send_attachment(
        &self,
        app: AppId,
        kind: Attachment,
        connection: &mut Connection,
    ) -> Result<(), TransportError> {
        let what = match kind {
            Attachment::Plan => format!("the plan of {app}"),
            Attachment::Environment => format!("the environment of {app}"),
            Attachment::JobFile => format!("the job file of {app}"),
            Attachment::Files => format!("the shipped files of {app}"),
        };
        let source = match self.readers.read(move |database| database.attachment(&app, kind)).await {
            Ok(Some(Content::Inline(bytes))) => return connection.writer.send_bytes(bytes).await,
            Ok(Some(content)) => self.blobs.open(content).map_err(|error| format!("cannot read {what}: {error}")),
            Ok(None) => Err(format!("the master does not have {what}")),
            Err(cause) => Err(cause),
        };
        match source {
            Ok(source) => connection.writer.send_stream(source).await.map(drop),
            Err(cause) => connection.writer.send(&Chunk::Failed(cause)).await,
        }
    }
}

/// Only a download can be refused for another reason than who asks, and it then fails like any byte stream.
async fn refuse(refusal: Refusal, peer: &impl Display, mut connection: Connection) -> Result<(), TransportError> {
    if refusal.kind != RefusalKind::Forbidden {
        return connection.writer.send(&Chunk::Failed(refusal.message)).await;
    }
    log::warn!("refused {peer}: {refusal}");
    connection.forbid(&refusal.message).await
}

/// The next message with those that have arrived behind it, and whether the connection is still good.
async fn receive_burst<M: DeserializeOwned>(reader: &mut FrameReader) -> (Vec<M>, Result<(), TransportError>) {
    let mut messages = Vec::new();
    let mut next = Some(reader.receive().await);
    while let Some(received) = next {
        match received {
            Ok(message) => messages.push(message),
            Err(error) => return (messages, Err(error)),
        }
        next = (messages.len() < MAX_BURST).then(|| reader.receive().now_or_never()).flatten();
    }
    (messages, Ok(()))
}

/// Why a client is not let in.
enum Rejection {
    Refused(Refusal),
    Dropped(TransportError),
}

impl From<TransportError> for Rejection {
    fn from(error: TransportError) -> Self {
        Self::Dropped(error)
    }
}

impl From<UploadError> for Rejection {
    fn from(error: UploadError) -> Self {
        match error {
            UploadError::Connection(error) => Self::Dropped(error),
            UploadError::Unstorable(cause) => Self::Refused(unstorable(&cause)),
            UploadError::TooLarge => Self::Refused(RefusalKind::Invalid.because(format!(
                "a job's items, and its shipped files, may each have {}",
                Size(MAX_ATTACHMENT_BYTES)
            ))),
        }
    }
}

async fn turn_away(rejection: Rejection, mut connection: Connection) -> Result<(), TransportError> {
    let refusal = match rejection {
        Rejection::Refused(refusal) => refusal,
        Rejection::Dropped(error) => return Err(error),
    };
    log::warn!("refused a submission: {refusal}");
    connection.writer.send(&MasterToClient::Refused(refusal)).await?;
    _ = tokio::time::timeout(REFUSAL_PATIENCE, connection.reader.skip_to_end()).await;
    Ok(())
}
