//! Between a worker and a keeper, over the socket that is the keeper's standard input, and on to a built-in child.
//!
//! An order goes to the worker's own binary. The worker's other messages outlast a restart in place, and so count as part of
//! the wire: a release that changes one raises `protocol::VERSION`.

use std::io::{Read, Write};
use std::os::fd::BorrowedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use bytes::BytesMut;
use hearth_common::access::Ownership;
use hearth_common::access::login::Login;
use hearth_common::model::application::ServiceCommand;
use hearth_common::model::executor::ExitCause;
use hearth_common::protocol::DriverAssignment;
use hearth_common::text::OsText;
use hearth_common::transport::{TransportError, codec};
use rustix::net::SendFlags;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::executor::assignment::{Assignment, Folders};
use crate::storage::area::Area;
use crate::storage::ownership::OwnershipFile;
use crate::system::environment::Passing;
use crate::system::memory::Enforcer;

/// One executor or driver to start and to keep.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Order {
    /// For `ps`.
    pub title: String,
    pub program: Program,
    /// What the child gets on top of the keeper's own.
    pub variables: Vec<(String, OsText)>,
    pub area: Area,
    pub ownership: Ownership,
    pub ownership_file: OwnershipFile,
    /// `None` for a driver, and in an embedded cluster, whose tasks have the submitter's own `HEARTH_HOME`.
    pub home: Option<HomeOrder>,
    /// The keeper makes them.
    pub folders: Folders,
    pub log_cap: u64,
    pub memory: Option<MemoryOrder>,
    pub passing: Passing,
    /// The soft limit that the worker was given.
    pub open_files: Option<u64>,
}

/// What tasks find in their `HEARTH_HOME`.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct HomeOrder {
    pub login: Login,
    /// The worker's config file, for work under the worker's own account.
    pub config: Option<PathBuf>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Program {
    BuiltIn(Box<Assignment>),
    /// With its placeholders filled in.
    Service(ServiceCommand),
    Driver(Box<DriverAssignment>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    BuiltIn,
    Service,
    Driver,
}

impl Program {
    pub(crate) fn kind(&self) -> Kind {
        match self {
            Self::BuiltIn(_) => Kind::BuiltIn,
            Self::Service(_) => Kind::Service,
            Self::Driver(_) => Kind::Driver,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct MemoryOrder {
    pub enforcer: Enforcer,
    pub name: String,
    pub bytes: u64,
}

/// The end of the connection counts as `Kill`.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Instruction {
    Terminate,
    Kill,
    /// The first message, and the only one that counts after [`Report::Ended`].
    Keep(Box<Order>),
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Report {
    Started {
        pid: u32,
    },
    /// A built-in executor's lease has this long to run.
    Renewed(Duration),
    /// The work folder has no room, in these words.
    DiskFull(String),
    /// The CPU time of the tree so far.
    Cpu(Duration),
    /// The last about an order.
    Ended(End),
}

/// The whole tree is gone, but for a resident.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct End {
    pub cause: ExitCause,
    pub cpu: Duration,
    /// The pid of a child that has stayed for the keeper's next order.
    pub resident: Option<u32>,
}

impl From<ExitCause> for End {
    fn from(cause: ExitCause) -> Self {
        Self { cause, cpu: Duration::ZERO, resident: None }
    }
}

/// From a built-in executor or a driver to its keeper. Tasks can tamper with it, so each has the same few bytes.
#[derive(Clone, Copy, Debug)]
pub(super) enum ChildReport {
    /// The executor's lease has this long to run. The worker kills one that stops renewing it, as a frozen one would hold
    /// its tasks for ever.
    Renewed(Duration),
    /// It has ended its order well, and exits unless it gets another. With all the CPU time of its life.
    Finished(Duration),
}

impl ChildReport {
    /// Never blocks. The socket is full only if the keeper has stopped reading, and then the lease is rightly lost.
    pub(super) fn send(self, keeper: &UnixStream) {
        let (Self::Renewed(time) | Self::Finished(time)) = self;
        let mut bytes = [u8::from(matches!(self, Self::Finished(_))); 9];
        bytes[1..].copy_from_slice(&u64::try_from(time.as_micros()).unwrap_or(u64::MAX).to_le_bytes());
        _ = rustix::net::send(keeper, &bytes, SendFlags::DONTWAIT | SendFlags::NOSIGNAL);
    }

    /// For a socket that is readable. `None` at its end, since so small a write is never split.
    pub(super) fn receive(child: BorrowedFd) -> Option<Self> {
        let mut bytes = [0; 9];
        rustix::io::read(child, &mut bytes).ok().filter(|length| *length == bytes.len())?;
        let [is_finished, micros @ ..] = bytes;
        let time = Duration::from_micros(u64::from_le_bytes(micros));
        Some(if is_finished == 0 { Self::Renewed(time) } else { Self::Finished(time) })
    }
}

/// Blocks, and reads nothing beyond one message, as another may follow at once.
pub(super) fn receive<M: DeserializeOwned>(mut socket: impl Read) -> Result<M, TransportError> {
    let mut header = [0; 4];
    socket.read_exact(&mut header)?;
    let mut frame = BytesMut::from(&header[..]);
    frame.resize(header.len() + u32::from_be_bytes(header) as usize, 0);
    socket.read_exact(&mut frame[header.len()..])?;
    codec::decode(&mut frame)?.ok_or(TransportError::Closed)
}

pub(super) fn send(mut socket: impl Write, message: &impl Serialize) -> Result<(), TransportError> {
    let mut frame = Vec::new();
    codec::encode(message, &mut frame)?;
    Ok(socket.write_all(&frame)?)
}
