//! The worker's port: the way to its executors, and to its blocks, data files and logs.

mod directory;
mod logs;

use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use hearth_common::ids::AppId;
use hearth_common::protocol::WorkerRequest;
use hearth_common::split::{self, Fingerprint};
use hearth_common::text::OsText;
use hearth_common::transport::{Chunk, Connection, FrameWriter, Listener, TransportError};
use tokio::net::UnixStream;
use tokio::task::JoinSet;

pub(crate) use self::directory::{Directory, Locate};
use crate::blocks::BlockFolder;
use crate::decider::{Presence, ProcessId};
use crate::executor::task_log::TaskLogIndex;
use crate::site::Site;
use crate::socket;

/// For the order to launch an executor that its driver is dialling. It can be late by a whole reconnection to the
/// master, and the driver has its own lease to go by.
const LAUNCH_ORDER_PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone)]
struct Port {
    site: Arc<Site>,
    directory: Directory,
}

/// Runs until it is dropped, which closes every connection.
pub(crate) async fn serve(listener: Listener, site: Arc<Site>, directory: Directory) {
    let port = Port { site, directory };
    let mut conversations = JoinSet::new();
    let serving = listener.serve(|request, connection, peer| {
        while conversations.try_join_next().is_some() {}
        let port = port.clone();
        conversations.spawn(async move {
            match port.converse(request, connection).await {
                Ok(()) | Err(TransportError::Closed) => {}
                Err(error @ TransportError::Io(_)) => log::debug!("lost {peer}: {error}"),
                Err(error) => log::warn!("dropped {peer}: {error}"),
            }
        });
    });
    serving.await;
}

impl Port {
    async fn converse(self, mut request: WorkerRequest, mut connection: Connection) -> Result<(), TransportError> {
        let mut log_index = TaskLogIndex::default();
        loop {
            let (writer, site) = (&mut connection.writer, self.site.clone());
            match request {
                WorkerRequest::Executor { app, executor } => {
                    match self.reach(&ProcessId::executor(app, executor)).await? {
                        Ok(stream) => {
                            writer.send(&Ok::<(), String>(())).await?;
                            return connection.relay(Connection::over(stream)).await;
                        }
                        Err(gone) => writer.send(&Err::<(), String>(gone)).await?,
                    }
                }
                WorkerRequest::Identify => writer.send(&site.worker.id).await?,
                WorkerRequest::ReadBlock { app, block } => self.blocks(&app).send_block(block, writer).await?,
                WorkerRequest::ReadShuffle { app, blocks, partition } => {
                    self.blocks(&app).send_shuffle(blocks, partition, writer).await?;
                }
                WorkerRequest::DropStages { app, stages } => {
                    let blocks = self.blocks(&app);
                    off_thread(move || blocks.drop_stages(&stages)).await?;
                }
                WorkerRequest::ListData { glob } => {
                    writer.send(&off_thread(move || site.data.list(&glob)).await?).await?
                }
                WorkerRequest::ReadData { path, size, range } => self.send_data(path, size, range, writer).await?,
                WorkerRequest::Sees { files, folders } => {
                    let sees = move || {
                        files.iter().all(Fingerprint::matches) && folders.iter().all(|folder| folder.as_path().is_dir())
                    };
                    writer.send(&off_thread(sees).await?).await?;
                }
                WorkerRequest::ReadLogs { app, logs, stream, follow } => {
                    for log in logs {
                        self.send_log(&app, log, stream, follow, &mut log_index, writer).await?;
                    }
                }
            }
            request = connection.reader.receive().await?;
        }
    }

    /// The inner error says that the executor is gone with all its tasks, so the driver may run them elsewhere.
    /// Where that is not certain, the connection is dropped instead.
    async fn reach(&self, id: &ProcessId) -> Result<Result<UnixStream, String>, TransportError> {
        if self.directory.settle(id, LAUNCH_ORDER_PATIENCE).await == Presence::Running {
            match socket::connect(&self.site.work.socket(id)).await {
                Ok(stream) => return Ok(Ok(stream)),
                Err(error) if matches!(error.kind(), io::ErrorKind::ConnectionRefused | io::ErrorKind::NotFound) => {
                    let dying = self.directory.wait_until(id, |presence| presence != Presence::Running);
                    tokio::time::timeout(LAUNCH_ORDER_PATIENCE, dying).await.map_err(|_| TransportError::TimedOut)?;
                }
                Err(error) => return Err(TransportError::Local(error)),
            }
        }
        Ok(Err(format!("{id} is not running on {}", self.site.worker.id)))
    }

    fn blocks(&self, app: &AppId) -> BlockFolder {
        BlockFolder::new(self.site.work.blocks(app))
    }

    async fn send_data(
        &self,
        path: OsText,
        size: u64,
        range: Range<u64>,
        writer: &mut FrameWriter,
    ) -> Result<(), TransportError> {
        let site = self.site.clone();
        let open = move || {
            let file = site.data.open(path.as_path(), size)?;
            if split::is_compressed(path.as_path()) { Ok(file.take(size)) } else { split::read_lines(file, range) }
        };
        match off_thread(open).await? {
            Ok(lines) => writer.send_stream(lines).await.map(drop),
            Err(error) => writer.send(&Chunk::Failed(error.to_string())).await,
        }
    }
}

/// A slow disk must not hold up the heartbeats, which share this thread.
async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, TransportError> {
    tokio::task::spawn_blocking(work).await.map_err(|cancelled| TransportError::Local(cancelled.into()))
}
