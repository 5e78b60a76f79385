//! The asking side of the request conversations, for the command line, drivers and the web page.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::timeout;

use crate::model::ids::{AppId, ExecutorId, WorkerId};
use crate::model::task::OutputStream;
use crate::protocol::call::{Call, Reply};
use crate::protocol::{
    Answer, Attachment, Envelope, ExecutorHello, LogId, MasterHello, Refusal, RefusalKind, WorkerRequest,
};
use crate::transport::address::Address;
use crate::transport::{Connection, Endpoint, Masters, Resumption, TransportError};

/// More than the master's own dial may take.
const RELAY_PATIENCE: Duration = Duration::from_secs(15);

/// A master that has not answered by then counts as gone.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(20);
/// How often one request is sent again because its connection ended. A master that joins ends several in a row.
const MAX_REPEATS: u32 = 8;

/// Requests to whichever master leads, over one connection that is dialled when it is needed.
pub struct Requests {
    endpoint: Endpoint,
    masters: Masters,
    connection: Option<Connection>,
}

impl Requests {
    pub fn new(endpoint: Endpoint, masters: Masters) -> Self {
        Self { endpoint, masters, connection: None }
    }

    pub async fn call<R: Reply>(&mut self, call: Call<R>) -> Result<Result<R, Refusal>, TransportError> {
        self.send(&Envelope::new(call)).await
    }

    /// If the leader goes before it has answered, the next is asked.
    pub async fn send<R: Reply>(&mut self, envelope: &Envelope) -> Result<Result<R, Refusal>, TransportError> {
        let mut repeats = 0;
        let answer: Result<Answer, Refusal> = loop {
            let mut connection = self.take_connection().await?;
            let held_for = envelope.request.longest_hold();
            match timeout(ANSWER_TIMEOUT.saturating_add(held_for), connection.call(envelope)).await {
                Ok(Ok(answer)) => {
                    self.connection = Some(connection);
                    break answer;
                }
                Ok(Err(TransportError::Forbidden(words))) => break Err(RefusalKind::Forbidden.because(words)),
                Ok(Err(TransportError::Closed)) if repeats < MAX_REPEATS => repeats += 1,
                Ok(Err(error)) => return Err(error),
                Err(_elapsed) => return Err(TransportError::TimedOut),
            }
        };
        let mismatch = |_| TransportError::Malformed("an answer to another request".to_owned());
        match answer {
            Ok(answer) => R::try_from(answer).map(Ok).map_err(mismatch),
            Err(refusal) => Ok(Err(refusal)),
        }
    }

    /// Dials now, unless there is a connection.
    pub async fn connect(&mut self) -> Result<(), TransportError> {
        self.connection = Some(self.take_connection().await?);
        Ok(())
    }

    async fn take_connection(&mut self) -> Result<Connection, TransportError> {
        if let Some(connection) = self.connection.take() {
            return Ok(connection);
        }
        let mut connection = self.endpoint.dial_master(&self.masters).await?;
        connection.writer.queue(&MasterHello::Requests)?;
        Ok(connection)
    }
}

/// A connection on which the attachment's byte stream follows.
pub async fn download(
    endpoint: &Endpoint,
    masters: &Masters,
    app: AppId,
    attachment: Attachment,
) -> Result<Connection, TransportError> {
    let mut connection = endpoint.dial_master(masters).await?;
    connection.writer.send(&MasterHello::Download { app, attachment }).await?;
    Ok(connection)
}

/// A connection to a worker's port by way of the master, for one who cannot dial it.
pub async fn dial_through_master(
    endpoint: &Endpoint,
    masters: &Masters,
    worker: WorkerId,
) -> Result<Connection, TransportError> {
    let mut connection = endpoint.dial_master(masters).await?;
    let relayed = timeout(RELAY_PATIENCE, connection.call(&MasterHello::Relay { worker })).await;
    let relayed: Result<(), String> = relayed.map_err(|_| TransportError::TimedOut)??;
    relayed.map(|()| connection).map_err(|cause| TransportError::Io(io::Error::other(cause)))
}

/// Has a conversation that is safe to repeat with a worker, and once more if a restart of the worker cuts it short.
pub async fn consult<T>(
    endpoint: &Endpoint,
    worker: &Address,
    conversation: impl AsyncFn(Connection) -> Result<T, TransportError>,
) -> Result<T, TransportError> {
    let attempt = async || conversation(endpoint.dial_worker(worker).await?).await;
    match attempt().await {
        Err(TransportError::Closed) => attempt().await,
        outcome => outcome,
    }
}

/// A connection to an executor, through its worker. The inner error is the worker's word that the executor is gone.
pub async fn dial_executor(
    endpoint: &Endpoint,
    worker: &Address,
    app: AppId,
    executor: ExecutorId,
    hello: &ExecutorHello,
) -> Result<Result<Connection, String>, TransportError> {
    reach_executor(endpoint.dial_worker(worker).await?, app, executor, hello).await
}

/// The same, on a fresh connection to its worker.
pub async fn reach_executor(
    mut connection: Connection,
    app: AppId,
    executor: ExecutorId,
    hello: &ExecutorHello,
) -> Result<Result<Connection, String>, TransportError> {
    if let Err(gone) = connection.call::<Result<(), String>>(&WorkerRequest::Executor { app, executor }).await? {
        return Ok(Err(gone));
    }
    connection.writer.send(hello).await?;
    Ok(Ok(connection))
}

/// One log, read from the first of its possible holders that has it.
pub struct LogReader {
    endpoint: Endpoint,
    holder: Address,
    request: WorkerRequest,
    /// `None` while the holder is still to be asked, or asked again.
    connection: Option<Connection>,
    resumption: Resumption,
    /// Read ahead, to see that this holder has the log.
    first: Option<Option<Bytes>>,
}

impl LogReader {
    pub async fn open(
        endpoint: &Endpoint,
        holders: &[Address],
        app: &AppId,
        log: LogId,
        stream: OutputStream,
        follow: bool,
    ) -> Result<Self, TransportError> {
        let mut last_error = TransportError::StreamFailed("the worker that has this log is not running".to_owned());
        for holder in holders {
            let mut reader = Self {
                endpoint: endpoint.clone(),
                holder: holder.clone(),
                request: WorkerRequest::ReadLogs { app: app.clone(), logs: vec![log], stream, follow },
                connection: None,
                resumption: Resumption::default(),
                first: None,
            };
            match reader.next().await {
                Ok(first) => return Ok(Self { first: Some(first), ..reader }),
                Err(error) => last_error = error,
            }
        }
        Err(last_error)
    }

    /// Once a log has ended: goes on to another of the same holder, which saves a handshake.
    pub async fn turn_to(&mut self, app: &AppId, log: LogId, stream: OutputStream) -> Result<(), TransportError> {
        self.request = WorkerRequest::ReadLogs { app: app.clone(), logs: vec![log], stream, follow: false };
        self.resumption = Resumption::default();
        if let Some(connection) = &mut self.connection
            && connection.writer.send(&self.request).await.is_err()
        {
            self.connection = None;
        }
        self.first = Some(self.next().await?);
        Ok(())
    }

    /// The next piece, or `None` at the end, after which it must not be called again for this log. Loses nothing if
    /// it is cancelled.
    pub async fn next(&mut self) -> Result<Option<Bytes>, TransportError> {
        if let Some(first) = self.first.take() {
            return Ok(first);
        }
        loop {
            match self.receive().await {
                Err(TransportError::Closed) if self.resumption.rewind() => self.connection = None,
                piece => return self.resumption.admit(piece?),
            }
        }
    }

    async fn receive(&mut self) -> Result<Option<Bytes>, TransportError> {
        let connection = match &mut self.connection {
            Some(connection) => connection,
            None => {
                let mut connection = self.endpoint.dial_worker(&self.holder).await?;
                connection.writer.send(&self.request).await?;
                self.connection.insert(connection)
            }
        };
        connection.reader.receive_chunk().await
    }
}
