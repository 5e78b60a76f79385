//! A daemon's port, up to each peer's first message.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::os::fd::{AsRawFd, RawFd};
use std::path::Path;
use std::time::Duration;
use std::{fmt, io};

use futures_util::future::OptionFuture;
use serde::de::DeserializeOwned;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::watch;
use tokio::task::{AbortHandle, JoinSet};

use super::address::Address;
use super::endpoint::within_handshake_timeout;
use super::local::LocalListener;
use super::{Connection, Endpoint, QuietStream, TransportError};
use crate::access::Principal;
use crate::protocol::Standing;

/// Beyond this many, a new handshake ends the oldest, so peers that stall cannot shut others out.
const MAX_HANDSHAKES: usize = 512;
const ACCEPT_BACKLOG: u32 = 4096;
/// Accepting fails for as long as the process is out of file descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// One who has dialled a [`Listener`], and proved who they are.
#[derive(Clone, Debug)]
pub struct Peer {
    pub principal: Principal,
    origin: Origin,
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at {}", self.principal, self.origin)
    }
}

#[derive(Clone, Copy, Debug, strum::Display)]
enum Origin {
    #[strum(to_string = "{0}")]
    Network(SocketAddr),
    #[strum(to_string = "the local socket")]
    Local,
}

enum Stream {
    Network(TcpStream),
    Local(QuietStream),
}

impl Endpoint {
    /// An error names the daemons' flags that mend it.
    pub async fn listen(&self, host: &str, port: u16) -> io::Result<Listener> {
        let socket = bind(host, port).await.map_err(|error| {
            io::Error::other(if error.kind() == io::ErrorKind::AddrInUse {
                format!("port {port} of {host} is in use: choose another with --port, or a free one with --port 0")
            } else {
                format!("cannot listen on port {port} of {host}: {error}; check --host and --port")
            })
        })?;
        Listener::new(socket, self.clone())
    }

    /// `socket` listens already, and does not block.
    pub fn listen_on(&self, socket: std::net::TcpListener) -> io::Result<Listener> {
        Listener::new(TcpListener::from_std(socket)?, self.clone())
    }
}

async fn bind(host: &str, port: u16) -> io::Result<TcpListener> {
    let host = host.trim_start_matches('[').trim_end_matches(']');
    let address = tokio::net::lookup_host((host, port)).await?.min().ok_or(io::ErrorKind::AddrNotAvailable)?;
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(ACCEPT_BACKLOG)
}

pub struct Listener {
    socket: TcpListener,
    address: SocketAddr,
    local: Option<LocalListener>,
    endpoint: Endpoint,
    standing: Option<watch::Receiver<Standing>>,
}

impl AsRawFd for Listener {
    fn as_raw_fd(&self) -> RawFd {
        self.socket.as_raw_fd()
    }
}

impl Listener {
    fn new(socket: TcpListener, endpoint: Endpoint) -> io::Result<Self> {
        Ok(Self { address: socket.local_addr()?, socket, local: None, endpoint, standing: None })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// For a master, which tells each peer its standing before that peer says what it wants.
    pub fn announcing(self, standing: watch::Receiver<Standing>) -> Self {
        Self { standing: Some(standing), ..self }
    }

    /// For a master: adds a [`local`](super::local) socket. `folder` is within the home that has the secret.
    pub fn also_in(self, folder: &Path, advertised: &Address) -> Self {
        // Some file systems have no sockets.
        let local = LocalListener::bind(folder, advertised)
            .inspect_err(|error| log::info!("no socket in {}, so all peers use the port: {error}", folder.display()));
        Self { local: local.ok(), ..self }
    }

    /// Calls `on_peer` with the first message of each peer that proves itself, and logs why any other was dropped.
    /// Runs until it is dropped.
    pub async fn serve<H>(self, mut on_peer: impl FnMut(H, Connection, Peer))
    where
        H: DeserializeOwned + Send + 'static,
    {
        let mut handshakes = JoinSet::new();
        let mut oldest_first = VecDeque::<(AbortHandle, Origin)>::new();
        loop {
            tokio::select! {
                biased;
                Some(ended) = handshakes.join_next() => match ended {
                    Ok((Ok((hello, connection, principal)), origin)) => {
                        on_peer(hello, connection, Peer { principal, origin });
                    }
                    Ok((Err(TransportError::Closed), peer)) => log::debug!("{peer} left during the handshake"),
                    Ok((Err(error), peer)) => log::warn!("dropped {peer}: {error}"),
                    Err(_evicted) => {}
                },
                accepted = self.accept() => match accepted {
                    Ok((stream, peer)) => {
                        oldest_first.retain(|(handshake, _)| !handshake.is_finished());
                        if oldest_first.len() == MAX_HANDSHAKES && let Some((oldest, peer)) = oldest_first.pop_front() {
                            log::warn!("dropped {peer}: its handshake is the oldest of {MAX_HANDSHAKES} under way");
                            oldest.abort();
                        }
                        // Boxed, because tokio aligns its tasks, and glibc cannot fit an aligned block into the hole that
                        // the last one of its size has left. Each connection would leave such a hole among what lasts.
                        let welcoming = welcome(self.endpoint.clone(), stream, self.standing.clone());
                        let handshake = Box::pin(within_handshake_timeout(welcoming));
                        oldest_first.push_back((handshakes.spawn(async move { (handshake.await, peer) }), peer));
                    }
                    Err(error) => {
                        log::warn!("cannot accept a connection: {error}");
                        tokio::time::sleep(ACCEPT_PAUSE).await;
                    }
                },
            }
        }
    }

    async fn accept(&self) -> io::Result<(Stream, Origin)> {
        tokio::select! {
            accepted = self.socket.accept() => accepted.map(|(stream, peer)| (Stream::Network(stream), Origin::Network(peer))),
            Some(accepted) = OptionFuture::from(self.local.as_ref().map(LocalListener::accept)) => {
                accepted.map(|stream| (Stream::Local(stream), Origin::Local))
            }
        }
    }
}

async fn welcome<H: DeserializeOwned>(
    endpoint: Endpoint,
    stream: Stream,
    standing: Option<watch::Receiver<Standing>>,
) -> Result<(H, Connection, Principal), TransportError> {
    let (mut connection, principal) = match stream {
        Stream::Network(stream) => endpoint.accept(stream).await?,
        Stream::Local(stream) => endpoint.accept_local(stream).await?,
    };
    if let Some(standing) = standing {
        connection.writer.queue(&*standing.borrow())?;
    }
    connection.writer.flush().await?;
    Ok((connection.reader.receive().await?, connection, principal))
}
