//! Carries out deliveries. Printing and committing each have a thread, since both can block.

use std::cell::{Cell, OnceCell};
use std::io::{self, Read, Seek, Write};
use std::sync::{Arc, mpsc};

use bytes::Bytes;
use hearth_common::model::ids::{AttemptId, StageId};
use hearth_common::model::task::{BlockId, BlockKind, OutputStream, Payload};
use hearth_common::protocol::{WorkerRequest, heartbeat_interval};
use hearth_common::transport::address::Address;
use hearth_common::transport::{Connection, Resumption, TransportError};
use tempfile::SpooledTempFile;
use tokio::sync::{Semaphore, oneshot};
use tokio::time::{sleep, timeout};

use super::folder::{self, Folders, Part};
use super::input::{Input, Mailbox};
use super::interface::{Console, RunError};
use super::links::Reach;
use crate::driver::{Delivery, DeliveryError, FolderStep, OutputFolder};

/// How many tasks' blocks may be coming in, or waiting on this machine for the printer.
const MAX_FETCHES: usize = 4;
/// A block is fetched whole before it is printed, so that a lost worker cannot leave it half printed.
/// Beyond this size it waits in a temporary file.
const SPOOL_MEMORY_BYTES: usize = 1 << 20;
const PRINT_CHUNK_BYTES: usize = 64 << 10;

type Job<State> = Box<dyn FnOnce(&mut State) + Send>;

/// A thread that does jobs in the order given. The driver bounds how many there are.
struct JobThread<State>(mpsc::Sender<Job<State>>);

impl<State: Send + 'static> JobThread<State> {
    fn spawn(name: &str, mut state: State) -> io::Result<Self> {
        let (sender, jobs) = mpsc::channel::<Job<State>>();
        std::thread::Builder::new().name(name.to_owned()).spawn(move || {
            for job in jobs {
                job(&mut state);
            }
        })?;
        Ok(Self(sender))
    }

    /// The thread ends only with its last sender.
    fn run(&self, job: impl FnOnce(&mut State) + Send + 'static) {
        _ = self.0.send(Box::new(job));
    }
}

/// Starts the threads with the first delivery. A submission that detaches has none, and nor has many a detached job.
pub(super) struct LazyDeliverer {
    console: Cell<Option<Box<dyn Console>>>,
    mailbox: Mailbox,
    started: OnceCell<io::Result<Arc<Deliverer>>>,
}

impl LazyDeliverer {
    pub(super) fn new(console: Box<dyn Console>, mailbox: Mailbox) -> Self {
        Self { console: Cell::new(Some(console)), mailbox, started: OnceCell::new() }
    }

    pub(super) fn get(&self) -> Result<&Arc<Deliverer>, RunError> {
        let started = self.started.get_or_init(|| {
            let console = self.console.take().expect("a deliverer starts once");
            Deliverer::new(console, self.mailbox.clone()).map(Arc::new)
        });
        started.as_ref().map_err(|error| RunError::Unusable(format!("cannot start a thread: {error}")))
    }

    /// Returns once all that was given to the printer so far is printed.
    pub(super) async fn printed(&self) {
        if let Some(Ok(deliverer)) = self.started.get() {
            let (done, printed) = oneshot::channel();
            deliverer.printer.run(move |_| _ = done.send(()));
            _ = printed.await;
        }
    }
}

/// Prints, commits, and fetches the blocks that either needs.
pub(super) struct Deliverer {
    printer: JobThread<Box<dyn Console>>,
    committer: JobThread<Folders>,
    fetches: Arc<Semaphore>,
    mailbox: Mailbox,
}

/// One stream of a task, here in full.
enum Content {
    Memory(Bytes),
    Spool(SpooledTempFile),
    /// In the driver's staging folder.
    Fetched,
    /// Where its executor wrote it, in the output folder.
    Staged,
}

impl Deliverer {
    fn new(console: Box<dyn Console>, mailbox: Mailbox) -> io::Result<Self> {
        let (printer, committer) =
            (JobThread::spawn("printer", console)?, JobThread::spawn("committer", Folders::default())?);
        Ok(Self { printer, committer, fetches: Arc::new(Semaphore::new(MAX_FETCHES)), mailbox })
    }

    pub(super) fn print(&self, attempt: AttemptId, stream: OutputStream, bytes: Bytes) {
        let mailbox = self.mailbox.clone();
        self.printer.run(move |console| {
            let length = bytes.len() as u64;
            let printed = print(console.as_mut(), stream, Content::Memory(bytes));
            mailbox.do_send(Input::Printed(attempt, printed.map(|()| length)));
        });
    }

    pub(super) fn take_folder_step(&self, stage: StageId, folder: OutputFolder, step: FolderStep) {
        let mailbox = self.mailbox.clone();
        self.committer.run(move |folders| mailbox.do_send(Input::FolderStep(stage, folders.take_step(&folder, step))));
    }

    /// Returns the work of fetching its blocks, if it has any, for the caller to run.
    pub(super) fn deliver(
        self: &Arc<Self>,
        delivery: Delivery,
        reach: Reach,
    ) -> Option<impl Future<Output = ()> + use<>> {
        if let (Some(stdout), Some(stderr)) = (without_fetching(&delivery.stdout), without_fetching(&delivery.stderr)) {
            self.hand_over(delivery, stdout, stderr, ());
            return None;
        }
        let deliverer = self.clone();
        Some(async move {
            let permit = deliverer.fetches.clone().acquire_owned().await;
            match deliverer.fetch(&delivery, OutputStream::Stdout, &reach).await {
                Ok(stdout) => {
                    // Standard error is also in the logs, and not worth running the task again.
                    let stderr = deliverer.fetch(&delivery, OutputStream::Stderr, &reach).await;
                    deliverer.hand_over(delivery, stdout, stderr.unwrap_or(Content::Memory(Bytes::new())), permit);
                }
                Err(error) => {
                    drop(permit);
                    if let DeliveryError::Unreachable(_) = error {
                        sleep(heartbeat_interval(reach.lease)).await;
                    }
                    deliverer.mailbox.do_send(Input::Delivered(delivery.attempt, Err(error)));
                }
            }
        })
    }

    /// `permit` is held until it is all printed.
    fn hand_over(&self, delivery: Delivery, stdout: Content, stderr: Content, permit: impl Send + 'static) {
        let Delivery { attempt, executor, checksum, .. } = delivery;
        let mailbox = self.mailbox.clone();
        let print_rest = move |console: &mut Box<dyn Console>, result: Result<(), DeliveryError>| {
            let result = result.and_then(|()| print(console.as_mut(), OutputStream::Stderr, stderr));
            drop(permit);
            mailbox.do_send(Input::Delivered(attempt, result));
        };
        let Some(folder) = delivery.folder else {
            return self.printer.run(move |console| {
                let result = print(console.as_mut(), OutputStream::Stdout, stdout);
                print_rest(console, result);
            });
        };
        let printer = JobThread(self.printer.0.clone());
        self.committer.run(move |_| {
            let part = match &stdout {
                Content::Memory(bytes) => Part::Bytes(bytes),
                Content::Fetched | Content::Spool(_) => Part::Fetched,
                Content::Staged => Part::Staged { executor, checksum },
            };
            let result = folder::commit(&folder, attempt, part);
            printer.run(move |console| print_rest(console, result));
        });
    }

    async fn fetch(&self, delivery: &Delivery, stream: OutputStream, reach: &Reach) -> Result<Content, DeliveryError> {
        let (payload, kind, folder) = match stream {
            OutputStream::Stdout => (&delivery.stdout, BlockKind::Stdout, delivery.folder.clone()),
            OutputStream::Stderr => (&delivery.stderr, BlockKind::Stderr, None),
        };
        if let Some(content) = without_fetching(payload) {
            return Ok(content);
        }
        let block = BlockId { attempt: delivery.attempt, executor: delivery.executor, kind };
        let Some(folder) = folder else {
            let spool = SpooledTempFile::new(SPOOL_MEMORY_BYTES);
            let unwritable =
                |error| format!("cannot keep a task's output in {}: {error}", std::env::temp_dir().display());
            return download(reach, delivery, block, spool, unwritable).await.map(Content::Spool);
        };
        let path = folder::own_file(&folder, delivery.attempt);
        let unwritable = |error| folder::explain(&folder, &error);
        // On the committer's thread, where the staging folder has been made by now.
        let (created, creation) = oneshot::channel();
        self.committer.run(move |_| _ = created.send(std::fs::File::create(path)));
        let file = creation.await.unwrap_or_else(|closed| Err(io::Error::other(closed)));
        let file = file.map_err(|error| DeliveryError::Failed(unwritable(error)))?;
        let file = download(reach, delivery, block, file, unwritable).await?;
        blocking(move || file.sync_data()).await.map_err(|error| DeliveryError::Failed(unwritable(error)))?;
        Ok(Content::Fetched)
    }
}

async fn download<W: Write + Send + 'static>(
    reach: &Reach,
    delivery: &Delivery,
    block: BlockId,
    mut sink: W,
    unwritable: impl Fn(io::Error) -> String,
) -> Result<W, DeliveryError> {
    let request = WorkerRequest::ReadBlock { app: reach.app.clone(), block, keep: reach.hands_over };
    let downloading = async {
        let (mut connection, mut resumption) = (None, Resumption::default());
        loop {
            let piece = match next_piece(reach, &delivery.worker, &request, &mut connection).await {
                Err(TransportError::Closed) if resumption.rewind() => continue,
                piece => resumption.admit(piece?)?,
            };
            let Some(bytes) = piece else { return Ok(sink) };
            sink = blocking(move || sink.write_all(&bytes).map(|()| sink)).await.map_err(TransportError::Local)?;
        }
    };
    downloading.await.map_err(|error| match error {
        TransportError::Local(error) => DeliveryError::Failed(unwritable(error)),
        TransportError::Refused | TransportError::StreamFailed(_) => {
            DeliveryError::Unavailable(format!("{}: {error}", delivery.worker))
        }
        error => DeliveryError::Unreachable(format!("{}: {error}", delivery.worker)),
    })
}

/// Sends the request first if there is no connection. A failure leaves none.
async fn next_piece(
    reach: &Reach,
    worker: &Address,
    request: &WorkerRequest,
    kept: &mut Option<Connection>,
) -> Result<Option<Bytes>, TransportError> {
    let mut connection = match kept.take() {
        Some(connection) => connection,
        None => {
            let mut connection = reach.endpoint.dial_worker(worker).await?;
            connection.writer.send(request).await?;
            connection
        }
    };
    let piece =
        timeout(reach.lease, connection.reader.receive_chunk()).await.map_err(|_| TransportError::TimedOut)??;
    *kept = Some(connection);
    Ok(piece)
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> io::Result<T> + Send + 'static) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}

fn without_fetching(payload: &Payload) -> Option<Content> {
    match payload {
        Payload::Empty => Some(Content::Memory(Bytes::new())),
        Payload::Inline(bytes) => Some(Content::Memory(bytes.clone())),
        Payload::Staged => Some(Content::Staged),
        Payload::Block { .. } => None,
    }
}

/// A job does not fail for want of a standard error.
fn print(console: &mut dyn Console, stream: OutputStream, content: Content) -> Result<(), DeliveryError> {
    let printed = match content {
        Content::Memory(bytes) if !bytes.is_empty() => console.write(stream, &bytes),
        Content::Spool(spool) => print_spool(console, stream, spool),
        Content::Memory(_) | Content::Fetched | Content::Staged => Ok(()),
    };
    match printed {
        Err(error) if stream == OutputStream::Stdout => Err(match error.kind() {
            io::ErrorKind::BrokenPipe => DeliveryError::OutputClosed,
            _ => DeliveryError::Failed(format!("cannot write to standard output: {error}")),
        }),
        _ => Ok(()),
    }
}

fn print_spool(console: &mut dyn Console, stream: OutputStream, mut spool: SpooledTempFile) -> io::Result<()> {
    spool.rewind()?;
    let mut chunk = vec![0; PRINT_CHUNK_BYTES];
    loop {
        match spool.read(&mut chunk)? {
            0 => return Ok(()),
            length => console.write(stream, &chunk[..length])?,
        }
    }
}
