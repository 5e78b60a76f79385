//! Bytes from another process, over as many connections as it takes.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use hearth_common::model::task::{BlockId, Holder};
use hearth_common::protocol::remote::reach_executor;
use hearth_common::protocol::{ExecutorHello, WorkerRequest};
use hearth_common::transport::{Connection, FrameReader, Resumption, TransportError};
use tokio::time::timeout;

use super::remote::Remote;

pub(super) enum Source {
    /// The one stream that answers this request.
    Worker(Holder, WorkerRequest),
    /// A stream for each of the blocks that have not been read to their end.
    Shuffle { holder: Holder, blocks: VecDeque<BlockId>, partition: u32 },
    /// A block in the memory of the executor that made it.
    Cache(Holder, BlockId),
    /// The task's input file.
    Driver,
}

impl Source {
    fn holder(&self) -> Option<&Holder> {
        match self {
            Self::Worker(holder, _) | Self::Shuffle { holder, .. } | Self::Cache(holder, _) => Some(holder),
            Self::Driver => None,
        }
    }
}

pub(super) struct Download {
    remote: Remote,
    source: Source,
    /// `None` while the source is still to be asked, or asked again.
    reader: Option<FrameReader>,
    resumption: Resumption,
    has_stalled: bool,
}

impl Download {
    pub(super) fn new(remote: &Remote, source: Source) -> Self {
        Self { remote: remote.clone(), source, reader: None, resumption: Resumption::default(), has_stalled: false }
    }

    /// The next piece, which may be empty, or `None` at the end of a stream.
    pub(super) async fn next_chunk(&mut self) -> Result<Option<Bytes>, TransportError> {
        let chunk = loop {
            let received = match self.reader.take() {
                Some(reader) => self.receive(reader).await,
                None => match self.ask().await {
                    Ok(reader) => self.receive(reader).await,
                    Err(TransportError::Closed) => Err(TransportError::Closed),
                    Err(unreachable) => return Err(unreachable),
                },
            };
            match received {
                Err(error) if self.may_go_on_after(&error) && self.resumption.rewind() => {}
                received => break self.resumption.admit(received?)?,
            }
        };
        match (&chunk, &mut self.source) {
            (Some(bytes), _) => _ = self.remote.received_bytes.fetch_add(bytes.len() as u64, Relaxed),
            (None, Source::Shuffle { blocks, .. }) => {
                blocks.pop_front();
                self.resumption = Resumption::default();
            }
            (None, _) => {}
        }
        Ok(chunk)
    }

    /// A link that falls silent in mid-stream gets one try by the other route.
    fn may_go_on_after(&mut self, error: &TransportError) -> bool {
        match (error, self.source.holder()) {
            (TransportError::Closed | TransportError::Io(_), _) => true,
            (TransportError::TimedOut, Some(holder)) if !self.has_stalled => {
                self.has_stalled = true;
                self.remote.shared.routes.avoid_direct_link(holder);
                true
            }
            _ => false,
        }
    }

    /// Keeps the reader if it is still good.
    async fn receive(&mut self, mut reader: FrameReader) -> Result<Option<Bytes>, TransportError> {
        let chunk = match self.source {
            // Its client may be suspended. The connection closes if the driver goes.
            Source::Driver => reader.receive_chunk().await?,
            _ => self.within_lease(reader.receive_chunk()).await?,
        };
        self.reader = Some(reader);
        Ok(chunk)
    }

    async fn ask(&self) -> Result<FrameReader, TransportError> {
        let app = self.remote.shared.assignment.app.clone();
        match &self.source {
            Source::Worker(holder, request) => self.ask_worker(holder, request).await,
            Source::Shuffle { holder, blocks, partition } => {
                let (blocks, partition) = (blocks.iter().copied().collect(), *partition);
                self.ask_worker(holder, &WorkerRequest::ReadShuffle { app, blocks, partition }).await
            }
            Source::Cache(holder, block) => {
                let (worker, hello) = (self.dial(holder).await?, ExecutorHello::ReadCached(*block));
                let reached = self.within_lease(reach_executor(worker, app, block.executor, &hello)).await?;
                Ok(reached.map_err(TransportError::StreamFailed)?.reader)
            }
            Source::Driver => self.ask_driver().await,
        }
    }

    async fn ask_worker(&self, holder: &Holder, request: &WorkerRequest) -> Result<FrameReader, TransportError> {
        let mut connection = self.dial(holder).await?;
        self.within_lease(connection.writer.send(request)).await?;
        Ok(connection.reader)
    }

    async fn ask_driver(&self) -> Result<FrameReader, TransportError> {
        let connection = self.remote.control.call_driver(self.remote.shared.assignment.lease).await;
        Ok(connection.ok_or(TransportError::Closed)?.reader)
    }

    async fn dial(&self, holder: &Holder) -> Result<Connection, TransportError> {
        let shared = &self.remote.shared;
        shared.routes.dial(&shared.endpoint, &shared.assignment.master, holder).await
    }

    async fn within_lease<T>(
        &self,
        work: impl Future<Output = Result<T, TransportError>>,
    ) -> Result<T, TransportError> {
        timeout(self.remote.shared.assignment.lease, work).await.unwrap_or(Err(TransportError::TimedOut))
    }
}
