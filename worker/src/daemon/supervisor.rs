//! The worker's side of one order to a keeper: passing messages both ways, and clearing up if the keeper is killed.

use std::cell::Cell;
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::rc::Rc;
use std::time::Duration;

use bytes::BytesMut;
use hearth_common::model::executor::{ExitCause, ExitStatus};
use hearth_common::transport::codec;
use rustix::process::Signal;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::{ReadHalf, WriteHalf};
use tokio::sync::mpsc;

use crate::daemon::keeper::{Belongings, FreeKeeper, Keeper};
use crate::executor::assignment::Folders;
use crate::keeper::protocol::{End, Instruction, MemoryOrder, Order, Report};
use crate::storage::area::Area;
use crate::system::process::table::Process;

/// From the order to kill until the keeper's end. It may have much to delete.
const KEEPER_PATIENCE: Duration = Duration::from_secs(30);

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

    /// It is still this process's child, and its socket has stayed open.
    pub(crate) fn inherit(&self) -> io::Result<Keeper> {
        Keeper::inherit(self.contact.pid, self.contact.socket)
    }
}

impl Supervisor {
    /// Gives `keeper` the order, and passes on its reports. The last is always `Ended`. `report` returns once one is
    /// handled. Just before the last, `on_free` gets the keeper back if it can take another order.
    pub(crate) fn start(
        keeper: impl Future<Output = io::Result<Keeper>> + 'static,
        order: Order,
        report: impl AsyncFn(Report) + 'static,
        on_free: impl FnOnce(FreeKeeper) + 'static,
    ) -> Self {
        let remains =
            Remains { area: order.area.clone(), folders: order.folders.clone(), memory: order.memory.clone() };
        let starting = async move {
            let mut keeper = keeper.await?;
            _ = send(&mut keeper.socket().split().1, &Instruction::Keep(order.into())).await;
            Ok(keeper)
        };
        Self::follow(starting, remains, report, on_free)
    }

    /// Like [`Self::start`], for a keeper that the worker's last program started. It would not understand a further order.
    pub(crate) fn adopt(keeper: Keeper, record: KeeperRecord, report: impl AsyncFn(Report) + 'static) -> Self {
        Self::follow(async { Ok(keeper) }, record.remains, report, drop)
    }

    fn follow(
        keeper: impl Future<Output = io::Result<Keeper>> + 'static,
        remains: Remains,
        report: impl AsyncFn(Report) + 'static,
        on_free: impl FnOnce(FreeKeeper) + 'static,
    ) -> Self {
        // Each instruction is given once.
        let (sender, instructions) = mpsc::channel(2);
        let supervisor = Self { instructions: sender, remains: remains.into(), idle: Idle::default() };
        let (remains, idle) = (supervisor.remains.clone(), supervisor.idle.clone());
        actix_rt::spawn(async move {
            let end = match keeper.await {
                Ok(mut keeper) => match converse(&mut keeper, &idle, instructions, &report).await {
                    Some(end) => {
                        let (area, folders) = (remains.area.clone(), remains.folders.clone());
                        let keeper = FreeKeeper::with(keeper, Belongings { resident: end.resident, area, folders });
                        // A launch that failed halfway may have left a child, which dies with its keeper.
                        if !matches!(end.cause, ExitCause::LaunchFailed(_)) {
                            on_free(keeper);
                        }
                        end
                    }
                    None => clear_up_after(keeper, Remains::clone(&remains)).await.into(),
                },
                Err(error) => ExitCause::LaunchFailed(format!("the worker cannot start a process: {error}")).into(),
            };
            report(Report::Ended(end)).await;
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

/// Returns how the tree ended, if the keeper lived to say so.
async fn converse(
    keeper: &mut Keeper,
    idle: &Idle,
    instructions: mpsc::Receiver<Instruction>,
    report: &impl AsyncFn(Report),
) -> Option<End> {
    let process = keeper.process();
    let contact = Contact { pid: process.pid, socket: keeper.socket().as_raw_fd() };
    let (reader, writer) = keeper.socket().split();
    let speaking = async {
        instruct(writer, instructions, &process).await;
        // Its tree can make a keeper hang in the folders that they share. The worker then kills the tree itself.
        tokio::time::sleep(KEEPER_PATIENCE).await;
        process.signal(Signal::KILL);
        std::future::pending().await
    };
    tokio::select! {
        end = listen(reader, contact, idle, report) => end,
        never = speaking => never,
    }
}

async fn listen(mut reader: ReadHalf<'_>, contact: Contact, idle: &Idle, report: &impl AsyncFn(Report)) -> Option<End> {
    let mut unread = BytesMut::new();
    loop {
        match codec::decode(&mut unread).ok()? {
            Some(Report::Ended(end)) => return Some(end),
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

/// Returns the cause of the end, once the tree and its remains are gone.
async fn clear_up_after(keeper: Keeper, remains: Remains) -> ExitCause {
    let status = keeper.kill_orphans().await.unwrap_or(ExitStatus::Code(1));
    let removing = tokio::task::spawn_blocking(move || {
        if let Some(memory) = &remains.memory {
            memory.enforcer.remove_limits(|name| name == memory.name);
        }
        _ = remains.area.enter(|| remains.folders.remove_short_lived());
    });
    _ = removing.await;
    ExitCause::Crashed { status, stderr_tail: "its keeper process ended".to_owned() }
}
