//! The leader's conversations with workers and clients: it reads for the actor, or serves the peer itself.

use std::time::Duration;

use futures_util::FutureExt;
use hearth_common::access::{Need, Principal};
use hearth_common::model::ids::{AppId, WorkerId};
use hearth_common::protocol::{
    Answer, ApplicationRequest, Attachment, ClientToMaster, Envelope, MAX_ATTACHMENT_BYTES, MasterHello,
    MasterToClient, Refusal, RefusalKind, Request, call,
};
use hearth_common::transport::address::{Address, WORKER_PORT};
use hearth_common::transport::{Chunk, Connection, FrameReader, Outbox, Peer, REFUSAL_PATIENCE, TransportError};
use hearth_common::units::Size;
use serde::de::DeserializeOwned;

use super::{Arrival, Port};
use crate::actor::Input;
use crate::decider::unstorable;
use crate::lead::Lead;
use crate::records::{Content, Upload};
use crate::store::UploadError;

/// The most messages of one connection that share a turn of the actor. Few, since each may hold many events.
const MAX_BURST: usize = 4;
const SPREADING_HEARTBEAT: Duration = Duration::from_millis(250);

/// One connection, for as long as one lead lasts.
pub(super) struct Conversation<'a> {
    pub port: &'a Port,
    pub lead: &'a Lead,
    pub arrival: &'a Arrival,
}

impl Conversation<'_> {
    pub(super) async fn check(&self, hello: &MasterHello) -> Result<Result<(), Refusal>, TransportError> {
        Ok(match hello.need() {
            Need::Cluster(privilege) => self.lead.permit(&self.arrival.caller, privilege),
            Need::Application(access, app) => self.ask(Envelope::new(call::check(app, access))).await?.map(drop),
        })
    }

    /// Carries on with `work` until the caller is revoked or the lead ends. It also hangs up when the masters change,
    /// since dialling is how a peer learns who they are.
    pub(super) async fn hold<T>(
        &self,
        from: &Peer,
        work: impl Future<Output = Result<T, TransportError>>,
    ) -> Result<T, TransportError> {
        let mut standing = self.port.handle.standing();
        let masters = standing.borrow().masters.clone();
        let outcome = tokio::select! {
            outcome = work => outcome,
            () = self.lead.revocation_of(&self.arrival.caller) => {
                log::info!("hung up on {from}, whose login is revoked");
                Err(TransportError::Closed)
            }
            () = standing.wait_for(|standing| standing.masters != masters).map(drop) => Err(TransportError::Closed),
            () = self.lead.ended() => Err(TransportError::Closed),
        };
        if outcome.is_err() {
            self.lead.tell(Input::Disconnected(self.arrival.peer)).await;
        }
        outcome
    }

    /// The peer asks the next leader if this lead ends first.
    async fn ask(&self, envelope: Envelope) -> Result<Result<Answer, Refusal>, TransportError> {
        self.lead.ask(&self.arrival.caller, envelope).await.ok_or(TransportError::Closed)
    }

    fn may_stay(&self) -> bool {
        self.arrival.others < self.port.budget.for_newcomers()
    }

    pub(super) async fn listen_to_worker(&self, connection: Connection) -> Result<(), TransportError> {
        self.port.check_member(self.arrival)?;
        let (peer, Connection { mut reader, writer }) = (self.arrival.peer, connection);
        self.lead.tell(Input::WorkerConnected(peer, Outbox::spawn(writer))).await;
        loop {
            let (messages, state) = receive_burst(&mut reader).await;
            self.lead.tell(Input::FromWorker(peer, messages)).await;
            state?;
        }
    }

    pub(super) async fn listen_to_client(
        &self,

        attachments: Vec<Attachment>,
        mut connection: Connection,
    ) -> Result<(), TransportError> {
        let uploads = match self.receive_uploads(attachments, &mut connection.reader).await {
            Ok(uploads) => uploads,
            Err(error) => return turn_away(error.into(), connection).await,
        };
        let greeting = self.receive_greeting(&mut connection.reader).await;
        let greeting = match greeting {
            Ok(greeting) => greeting,
            Err(error) => {
                uploads.iter().for_each(|(_, content)| self.port.store.blobs.discard(content));
                return turn_away(error, connection).await;
            }
        };
        let (peer, Connection { mut reader, writer }) = (self.arrival.peer, connection);
        let outbox = Outbox::spawn(writer);
        self.spread(&uploads, &outbox).await;
        self.lead.tell(Input::ClientConnected(peer, outbox, uploads)).await;
        self.lead.tell(Input::FromClient(peer, self.arrival.caller.clone(), vec![greeting])).await;
        loop {
            let (messages, state) = receive_burst(&mut reader).await;
            if messages.iter().any(|message| matches!(message, ClientToMaster::RecordEvents { .. })) {
                self.lead.uncongested().await;
            }
            self.lead.tell(Input::FromClient(peer, self.arrival.caller.clone(), messages)).await;
            state?;
        }
    }

    /// Large uploads go to the other masters first. The client hears heartbeats meanwhile, or it would start again.
    async fn spread(&self, uploads: &[Upload], client: &Outbox<MasterToClient>) {
        let files = Vec::from_iter(uploads.iter().filter_map(|(_, content)| content.file().cloned()));
        let Some(replica) = self.port.handle.replica().filter(|_| !files.is_empty()) else { return };
        let mut spreading = Box::pin(replica.spread(&files));
        while tokio::time::timeout(SPREADING_HEARTBEAT, &mut spreading).await.is_err() {
            client.send(&MasterToClient::Heartbeat);
        }
    }

    /// A client's first message, if there is room for what it wants. One that detaches leaves at once.
    async fn receive_greeting(&self, reader: &mut FrameReader) -> Result<ClientToMaster, Rejection> {
        let greeting = reader.receive().await?;
        match &greeting {
            ClientToMaster::RegisterApplication { description, .. } if description.workload.is_detached() => {}
            ClientToMaster::RegisterApplication { .. } if !self.may_stay() => {
                return Err(Rejection::Refused(self.port.budget.refusal("submit with --detach")));
            }
            _ => self.port.check_member(self.arrival)?,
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
            let received = self.port.store.blobs.receive(reader).await;
            let content =
                received.inspect_err(|_| uploads.iter().for_each(|(_, it)| self.port.store.blobs.discard(it)))?;
            uploads.push((kind, content));
        }
        Ok(uploads)
    }

    pub(super) async fn answer_requests(&self, mut connection: Connection) -> Result<(), TransportError> {
        loop {
            let envelope: Envelope = connection.reader.receive().await?;
            let answer = match envelope.request {
                Request::Application(_, ApplicationRequest::Watch { .. }) if !self.may_stay() => {
                    Err(self.port.budget.refusal("ask with `hearth status` instead of waiting"))
                }
                _ => self.ask(envelope).await?,
            };
            connection.writer.send(&answer).await?;
        }
    }

    pub(super) async fn relay(&self, worker: WorkerId, mut connection: Connection) -> Result<(), TransportError> {
        self.port.check_member(self.arrival)?;
        let dialled = self.dial_worker(&worker).await;
        connection.writer.send(&dialled.as_ref().map(drop)).await?;
        match dialled {
            Ok(worker) => connection.relay(worker).await,
            Err(_) => Ok(()),
        }
    }

    async fn dial_worker(&self, id: &WorkerId) -> Result<Connection, String> {
        let views = match self.lead.ask(&Principal::Master, Envelope::new(call::node(id))).await {
            Some(Ok(Answer::Node(views))) => views,
            Some(_) | None => Vec::new(),
        };
        let worker = views.into_iter().find(|worker| worker.id == *id && !worker.state.is_gone());
        let worker = worker.ok_or_else(|| format!("the master has no worker {id}"))?;
        let address = Address::parse(&worker.address, WORKER_PORT).map_err(|error| error.to_string())?;
        let dialled = self.port.endpoint.acting_for(self.arrival.caller.clone()).dial_worker(&address).await;
        dialled.map_err(|error| format!("the master cannot reach {address}: {error}"))
    }

    pub(super) async fn send_attachment(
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
        let source = match self.port.store.readers.read(move |database| database.attachment(&app, kind)).await {
            Ok(Some(Content::Inline(bytes))) => return connection.writer.send_bytes(bytes).await,
            Ok(Some(Content::File(file))) => {
                self.port.store.blobs.open(&file).map_err(|error| format!("cannot read {what}: {error}"))
            }
            Ok(None) => Err(format!("the master does not have {what}")),
            Err(cause) => Err(cause),
        };
        match source {
            Ok(source) => connection.writer.send_stream(source).await.map(drop),
            Err(cause) => connection.writer.send(&Chunk::Failed(cause)).await,
        }
    }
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
