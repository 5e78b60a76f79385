//! Connections between Hearth's processes: mutual TLS 1.3 or a `local` socket, versions and credentials, then
//! length-prefixed frames.

mod abandon;
pub mod address;
pub mod backoff;
pub mod codec;
mod connection;
mod endpoint;
pub mod greeting;
mod leader;
mod listener;
mod local;
mod masters;
mod outbox;
mod quiet;
mod resumption;

#[cfg(test)]
mod tests;
mod tls;

use std::io;

pub use connection::{Chunk, Connection, FrameReader, FrameWriter, REFUSAL_PATIENCE};
pub use endpoint::Endpoint;
pub use listener::{Listener, Peer};
pub use masters::Masters;
pub use outbox::Outbox;
pub use quiet::QuietStream;
pub use resumption::Resumption;

use crate::units::Size;
use crate::view::masters::MasterView;
use crate::view::problems::Problem;

#[derive(Debug, thiserror::Error)]
pub enum TransportError {
    /// Nothing listens there.
    #[error("connection refused")]
    Refused,
    #[error("the peer closed the connection")]
    Closed,
    #[error("the peer did not answer in time")]
    TimedOut,
    #[error(
        "the secrets differ: get a login for that cluster, or copy the file `secret` from its master's HEARTH_HOME"
    )]
    OtherCluster,
    #[error("the peer is not a {0}: check the address")]
    WrongDaemon(&'static str),
    /// The peer's last word, which names who could allow it.
    #[error("{0}")]
    Forbidden(String),
    /// Some masters answer, and none of them leads.
    #[error("{}", Problem::no_leader(.0))]
    NoLeader(Vec<MasterView>),
    #[error(
        "the master that answers has lost its state folder or is of another cluster, and would end all that runs: start \
         the other masters, and that one with --join. To join its cluster instead, stop this program and start it anew"
    )]
    StrangeMaster,
    #[error("the peer does not speak Hearth's protocol")]
    Foreign,
    #[error("the peer speaks protocol version {theirs} and this program version {ours}: run one release on both")]
    Version { ours: u32, theirs: u32 },
    #[error("a message of {} is over the limit of {}", Size(*.0 as u64), Size(codec::MAX_FRAME_BYTES as u64))]
    FrameTooLarge(usize),
    #[error("a malformed message: {0}")]
    Malformed(String),
    /// The sender of a byte stream could not finish it, and said why.
    #[error("{0}")]
    StreamFailed(String),
    /// The file or pipe at this end of a byte stream failed, not the connection.
    #[error("{0}")]
    Local(io::Error),
    #[error("{0}")]
    Io(io::Error),
}

impl From<io::Error> for TransportError {
    fn from(error: io::Error) -> Self {
        use io::ErrorKind::{BrokenPipe, ConnectionRefused, ConnectionReset, UnexpectedEof};
        match (error.kind(), error.get_ref().and_then(|inner| inner.downcast_ref::<rustls::Error>())) {
            (_, Some(_)) => Self::Foreign,
            (ConnectionRefused, _) => Self::Refused,
            (BrokenPipe | ConnectionReset | UnexpectedEof, _) => Self::Closed,
            _ => Self::Io(error),
        }
    }
}
