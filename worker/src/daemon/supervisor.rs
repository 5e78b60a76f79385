//! The worker's side of a keeper: starting it, passing messages both ways, and clearing up if it is killed.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};
use std::rc::Rc;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bytes::BytesMut;
use hearth_common::model::executor::{ExitCause, ExitStatus};
use hearth_common::transport::codec;
use rustix::process::{Signal, WaitOptions, waitpid};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::{ReadHalf, WriteHalf};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

use crate::executor::assignment::Folders;
use crate::keeper::protocol::{Instruction, MemoryOrder, Order, Report};
use crate::storage::area::Area;
use crate::system::process::status::exit_status;
use crate::system::process::table::{Process, to_pid};
use crate::system::process::{orphans, replace};

/// From the order to kill until the keeper's end. It may have much to delete.
const KEEPER_PATIENCE: Duration = Duration::from_secs(30);
const FIRST_SWEEP_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_SWEEP_PAUSE: Duration = Duration::from_secs(1);

/// The keepers that have not been reaped. Children belong to the process, whichever of its workers started them.
fn keepers() -> MutexGuard<'static, BTreeSet<u32>> {
    static KEEPERS: Mutex<BTreeSet<u32>> = Mutex::new(BTreeSet::new());
    KEEPERS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Dropping it kills the tree.
pub(crate) struct Supervisor {
    instructions: mpsc::Sender<Instruction>,
    remains: Rc<Remains>,
    idle: Idle,
}

/// Set while no message is half sent, half read or waiting to be handled.
type Idle = Rc<Cell<Option<Contact>>>;

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Contact {
    pid: u32,
    socket: RawFd,
}

/// What a keeper removes at its end, and the worker if the keeper is killed.
#[derive(Clone, Serialize, Deserialize)]
struct Remains {
    area: Area,
    folders: Folders,
    memory: Option<MemoryOrder>,
}

/// A keeper, for the worker's next program.
#[derive(Serialize, Deserialize)]
pub(crate) struct KeeperRecord {
    contact: Contact,
    remains: Remains,
}

impl KeeperRecord {
    pub(crate) fn socket(&self) -> RawFd {
        self.contact.socket
    }
}

impl Supervisor {
    /// Runs `keeper`, and passes on its reports. The last is always `Ended`. `report` returns once one is handled.
    pub(crate) fn start(keeper: Command, order: Order, report: impl AsyncFn(Report) + 'static) -> Self {
        let remains =
            Remains { area: order.area.clone(), folders: order.folders.clone(), memory: order.memory.clone() };
        let starting = async move {
            let mut keeper = Keeper::spawn(keeper)?;
            _ = send(&mut keeper.socket.split().1, &order).await;
            Ok(keeper)
        };
        Self::follow(starting, remains, report)
    }

    /// Like [`Self::start`], for a keeper that the worker's last program started.
    pub(crate) fn adopt(keeper: Keeper, record: KeeperRecord, report: impl AsyncFn(Report) + 'static) -> Self {
        Self::follow(async { Ok(keeper) }, record.remains, report)
    }

    fn follow(
        keeper: impl Future<Output = io::Result<Keeper>> + 'static,
        remains: Remains,
        report: impl AsyncFn(Report) + 'static,
    ) -> Self {
        // Each instruction is given once.
        let (sender, instructions) = mpsc::channel(2);
        let supervisor = Self { instructions: sender, remains: remains.into(), idle: Idle::default() };
        let (remains, idle) = (supervisor.remains.clone(), supervisor.idle.clone());
        actix_rt::spawn(async move {
            let (cause, cpu) = match keeper.await {
                Ok(keeper) => keeper.follow(&remains, &idle, instructions, &report).await,
                Err(error) => {
                    (ExitCause::LaunchFailed(format!("the worker cannot start a process: {error}")), Duration::ZERO)
                }
            };
            report(Report::Ended { cause, cpu }).await;
        });
        supervisor
    }

    pub(crate) fn instruct(&self, instruction: Instruction) {
        _ = self.instructions.try_send(instruction);
    }

    /// `None` for a moment around each message, when another program could not take up the conversation.
    pub(crate) fn record(&self) -> Option<KeeperRecord> {
        Some(KeeperRecord { contact: self.idle.get()?, remains: Remains::clone(&self.remains) })
    }
}

pub(crate) struct Keeper {
    process: Process,
    socket: tokio::net::UnixStream,
}

impl Keeper {
    /// It is still this process's child, and its socket has stayed open.
    pub(crate) fn inherit(record: &KeeperRecord) -> io::Result<Self> {
        let socket = UnixStream::from(replace::inherit(record.contact.socket)?);
        Self::new(record.contact.pid, tokio::net::UnixStream::from_std(socket)?, keepers())
    }

    fn spawn(mut command: Command) -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        let socket = tokio::net::UnixStream::from_std(ours)?;
        let keepers = keepers();
        let child = command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).spawn()?;
        Self::new(child.id(), socket, keepers)
    }

    fn new(pid: u32, socket: tokio::net::UnixStream, mut keepers: MutexGuard<BTreeSet<u32>>) -> io::Result<Self> {
        let process = Process::read(pid).ok_or_else(|| io::Error::other("/proc cannot be read"))?;
        keepers.insert(pid);
        Ok(Self { process, socket })
    }

    async fn follow(
        self,
        remains: &Remains,
        idle: &Idle,
        instructions: mpsc::Receiver<Instruction>,
        report: &impl AsyncFn(Report),
    ) -> (ExitCause, Duration) {
        let Self { process, mut socket } = self;
        let contact = Contact { pid: process.pid, socket: socket.as_raw_fd() };
        let (reader, writer) = socket.split();
        let speaking = async {
            instruct(writer, instructions, &process).await;
            // Its tree can make a keeper hang in the folders that they share. The worker then kills the tree itself.
            tokio::time::sleep(KEEPER_PATIENCE).await;
            process.signal(Signal::KILL);
            std::future::pending().await
        };
        let end = tokio::select! {
            end = listen(reader, contact, idle, report) => end,
            never = speaking => never,
        };
        let status = reap(&process).await;
        keepers().remove(&process.pid);
        if let Some(end) = end {
            return end;
        }
        clear_up_after(&process, remains.clone()).await;
        let status = status.unwrap_or(ExitStatus::Code(1));
        (ExitCause::Crashed { status, stderr_tail: "its keeper process ended".to_owned() }, Duration::ZERO)
    }
}

/// Returns how the tree ended and its CPU time, if the keeper lived to say so.
async fn listen(
    mut reader: ReadHalf<'_>,
    contact: Contact,
    idle: &Idle,
    report: &impl AsyncFn(Report),
) -> Option<(ExitCause, Duration)> {
    let mut unread = BytesMut::new();
    loop {
        match codec::decode(&mut unread).ok()? {
            Some(Report::Ended { cause, cpu }) => return Some((cause, cpu)),
            Some(other) => report(other).await,
            None => {
                idle.set(unread.is_empty().then_some(contact));
                let read = reader.read_buf(&mut unread).await;
                idle.set(None);
                read.ok().filter(|length| *length > 0)?;
            }
        }
    }
}

/// An instruction is so short that the socket takes all of it or none.
async fn instruct(mut writer: WriteHalf<'_>, mut instructions: mpsc::Receiver<Instruction>, keeper: &Process) {
    loop {
        let instruction = instructions.recv().await.unwrap_or(Instruction::Kill);
        _ = send(&mut writer, &instruction).await;
        // Whoever froze the tree may have frozen its keeper too.
        keeper.signal(Signal::CONT);
        if let Instruction::Kill = instruction {
            return;
        }
    }
}

async fn send(writer: &mut WriteHalf<'_>, message: &impl Serialize) -> io::Result<()> {
    let mut frame = Vec::new();
    codec::encode(message, &mut frame).map_err(io::Error::other)?;
    writer.write_all(&frame).await
}

/// By its pid alone, since no handle on a child outlives a restart in place.
async fn reap(keeper: &Process) -> Option<ExitStatus> {
    let mut deaths = signal(SignalKind::child()).ok()?;
    loop {
        if let Some((_, status)) = waitpid(Some(to_pid(keeper.pid)?), WaitOptions::NOHANG).ok()? {
            return Some(exit_status(status.as_raw()));
        }
        deaths.recv().await?;
    }
}

/// The worker is a subreaper too, so a dead keeper's descendants are now its own.
async fn clear_up_after(keeper: &Process, remains: Remains) {
    let mut pause = FIRST_SWEEP_PAUSE;
    while orphans::kill_adopted(keeper, &keepers()) {
        tokio::time::sleep(pause).await;
        pause = LONGEST_SWEEP_PAUSE.min(2 * pause);
    }
    let removing = tokio::task::spawn_blocking(move || {
        if let Some(memory) = &remains.memory {
            memory.enforcer.remove_limits(|name| name == memory.name);
        }
        _ = remains.area.enter(|| remains.folders.remove_short_lived());
    });
    _ = removing.await;
}
