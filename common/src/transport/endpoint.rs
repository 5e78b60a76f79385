//! Dialling and listening, with the handshakes that precede the first message.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use rustls::pki_types::ServerName;
use serde::de::DeserializeOwned;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::watch;
use tokio::task::{AbortHandle, JoinSet};
use tokio_rustls::{TlsAcceptor, TlsConnector, TlsStream};

use super::{Connection, TransportError, greeting, tls};
use crate::access::Principal;
use crate::access::credential::{Credential, Keys, PublicKey};
use crate::protocol::{self, Redial, Standing, WorkerRequest};
use crate::transport::address::Address;

/// From the first packet to the first message.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Beyond this many, a new handshake ends the oldest, so peers that stall cannot shut others out.
const MAX_HANDSHAKES: usize = 512;
const ACCEPT_BACKLOG: u32 = 4096;
/// Accepting fails for as long as the process is out of file descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// One principal's end of its connections. Cheap to clone.
#[derive(Clone)]
pub struct Endpoint {
    connector: TlsConnector,
    acceptor: TlsAcceptor,
    credential: Arc<Credential>,
    cluster: PublicKey,
    pub(super) version: u32,
}

/// One who has dialled a [`Listener`], and proved who they are.
#[derive(Clone, Debug)]
pub struct Peer {
    pub principal: Principal,
    pub address: SocketAddr,
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at {}", self.principal, self.address)
    }
}

impl Endpoint {
    pub fn new(keys: &Keys) -> Self {
        let (client, server) = tls::configs(&keys.private);
        Self {
            connector: Arc::new(client).into(),
            acceptor: Arc::new(server).into(),
            credential: keys.credential.clone().into(),
            cluster: keys.cluster,
            version: protocol::VERSION,
        }
    }

    pub fn cluster(&self) -> PublicKey {
        self.cluster
    }

    /// For the master, when it dials a worker in a caller's name. Peers believe that only of the cluster's key.
    pub fn acting_for(&self, principal: Principal) -> Self {
        Self { credential: Credential::unsigned(self.cluster, principal).into(), ..self.clone() }
    }

    /// Whether it leads or not. Any user could listen on the port of a daemon that is down, so the peer must prove its
    /// role too.
    pub async fn dial_one_master(&self, address: &Address) -> Result<(Connection, Standing), TransportError> {
        let (mut connection, peer) = self.dial(address).await?;
        if peer != Principal::Master {
            return Err(TransportError::WrongDaemon("master"));
        }
        let standing = within_handshake_timeout(connection.reader.receive()).await?;
        Ok((connection, standing))
    }

    pub async fn dial_worker(&self, address: &Address) -> Result<Connection, TransportError> {
        let (connection, peer) = self.dial(address).await?;
        if peer.is_worker() { Ok(connection) } else { Err(TransportError::WrongDaemon("worker")) }
    }

    async fn dial(&self, address: &Address) -> Result<(Connection, Principal), TransportError> {
        within_handshake_timeout(async {
            let stream = TcpStream::connect((&*address.host, address.port)).await?;
            configure(&stream)?;
            // Dialling a free port of this machine can, rarely, pick that very port to dial from.
            if stream.local_addr()? == stream.peer_addr()? {
                return Err(TransportError::Refused);
            }
            let name = ServerName::from(stream.peer_addr()?.ip());
            self.greet(self.connector.connect(name, stream).await?.into()).await
        })
        .await
    }

    /// Finds out whether a worker whose connection dropped is still there.
    pub async fn redial(&self, address: &Address) -> Redial {
        let identify = async { self.dial_worker(address).await?.call(&WorkerRequest::Identify).await };
        match within_handshake_timeout(identify).await {
            Ok(worker) => Redial::Answered(worker),
            Err(TransportError::Refused) => Redial::Refused,
            Err(_) => Redial::Silent,
        }
    }

    /// An error names the daemons' flags that mend it.
    pub async fn listen(&self, host: &str, port: u16) -> io::Result<Listener> {
        self.bind(host, port).await.map_err(|error| {
            io::Error::other(if error.kind() == io::ErrorKind::AddrInUse {
                format!("port {port} of {host} is in use: choose another with --port, or a free one with --port 0")
            } else {
                format!("cannot listen on port {port} of {host}: {error}; check --host and --port")
            })
        })
    }

    /// `socket` listens already, and does not block.
    pub fn listen_on(&self, socket: std::net::TcpListener) -> io::Result<Listener> {
        Ok(Listener {
            address: socket.local_addr()?,
            socket: TcpListener::from_std(socket)?,
            endpoint: self.clone(),
            standing: None,
        })
    }

    async fn bind(&self, host: &str, port: u16) -> io::Result<Listener> {
        let host = host.trim_start_matches('[').trim_end_matches(']');
        let address = tokio::net::lookup_host((host, port)).await?.min().ok_or(io::ErrorKind::AddrNotAvailable)?;
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        let socket = socket.listen(ACCEPT_BACKLOG)?;
        Ok(Listener { address: socket.local_addr()?, socket, endpoint: self.clone(), standing: None })
    }

    async fn accept<H: DeserializeOwned>(
        self,
        stream: TcpStream,
        standing: Option<watch::Receiver<Standing>>,
    ) -> Result<(H, Connection, Principal), TransportError> {
        configure(&stream)?;
        let (mut connection, principal) = self.greet(self.acceptor.accept(stream).await?.into()).await?;
        if let Some(standing) = standing {
            connection.writer.queue(&*standing.borrow())?;
            connection.writer.flush().await?;
        }
        Ok((connection.reader.receive().await?, connection, principal))
    }

    async fn greet(&self, mut stream: TlsStream<TcpStream>) -> Result<(Connection, Principal), TransportError> {
        let key = tls::peer_key(stream.get_ref().1).ok_or(TransportError::Foreign)?;
        stream.write_all(&greeting::encode(self.version, &self.credential)?).await?;
        stream.flush().await?;
        let principal = greeting::receive(&mut stream, self.version, &key, &self.cluster).await?;
        Ok((Connection::over(stream), principal))
    }
}

/// Keepalives reap the connections of machines that vanished. The leases act much sooner.
fn configure(stream: &TcpStream) -> io::Result<()> {
    const KEEPALIVE_AFTER: Duration = Duration::from_secs(60);
    const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(10);
    rustix::net::sockopt::set_socket_keepalive(stream, true)?;
    rustix::net::sockopt::set_tcp_keepidle(stream, KEEPALIVE_AFTER)?;
    rustix::net::sockopt::set_tcp_keepintvl(stream, KEEPALIVE_INTERVAL)?;
    stream.set_nodelay(true)
}

async fn within_handshake_timeout<T>(
    work: impl Future<Output = Result<T, TransportError>>,
) -> Result<T, TransportError> {
    tokio::time::timeout(HANDSHAKE_TIMEOUT, work).await.unwrap_or(Err(TransportError::TimedOut))
}

pub struct Listener {
    socket: TcpListener,
    address: SocketAddr,
    endpoint: Endpoint,
    standing: Option<watch::Receiver<Standing>>,
}

impl AsRawFd for Listener {
    fn as_raw_fd(&self) -> RawFd {
        self.socket.as_raw_fd()
    }
}

impl Listener {
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// For a master, which tells each peer its standing before that peer says what it wants.
    pub fn announcing(self, standing: watch::Receiver<Standing>) -> Self {
        Self { standing: Some(standing), ..self }
    }

    /// Calls `on_peer` with the first message of each peer that proves itself, and logs why any other was dropped.
    /// Runs until it is dropped.
    pub async fn serve<H>(self, mut on_peer: impl FnMut(H, Connection, Peer))
    where
        H: DeserializeOwned + Send + 'static,
    {
        let mut handshakes = JoinSet::new();
        let mut oldest_first = VecDeque::<(AbortHandle, SocketAddr)>::new();
        loop {
            tokio::select! {
                biased;
                Some(ended) = handshakes.join_next() => match ended {
                    Ok((Ok((hello, connection, principal)), address)) => {
                        on_peer(hello, connection, Peer { principal, address });
                    }
                    Ok((Err(TransportError::Closed), peer)) => log::debug!("{peer} left during the handshake"),
                    Ok((Err(error), peer)) => log::warn!("dropped {peer}: {error}"),
                    Err(_evicted) => {}
                },
                accepted = self.socket.accept() => match accepted {
                    Ok((stream, peer)) => {
                        oldest_first.retain(|(handshake, _)| !handshake.is_finished());
                        if oldest_first.len() == MAX_HANDSHAKES && let Some((oldest, peer)) = oldest_first.pop_front() {
                            log::warn!("dropped {peer}: its handshake is the oldest of {MAX_HANDSHAKES} under way");
                            oldest.abort();
                        }
                        // Boxed, because tokio aligns its tasks, and glibc cannot fit an aligned block into the hole that
                        // the last one of its size has left. Each connection would leave such a hole among what lasts.
                        let accepting = self.endpoint.clone().accept(stream, self.standing.clone());
                        let handshake = Box::pin(within_handshake_timeout(accepting));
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
}
