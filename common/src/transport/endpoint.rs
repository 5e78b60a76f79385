//! Dialling, and the handshakes that precede the first message.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsStream;

use super::tls::{self, Tls};
use super::{Connection, QuietStream, TransportError, greeting};
use crate::access::Principal;
use crate::access::credential::{Credential, Keys, PublicKey};
use crate::protocol::{self, Redial, Standing, WorkerRequest};
use crate::transport::address::Address;

/// From the first packet to the first message.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// A connection, and who is at its other end.
pub(super) type Greeted = Result<(Connection, Principal), TransportError>;

/// One principal's end of its connections. Cheap to clone.
#[derive(Clone)]
pub struct Endpoint {
    tls: Arc<Tls>,
    credential: Arc<Credential>,
    cluster: PublicKey,
    pub(super) version: u32,
}

impl Endpoint {
    pub fn new(keys: &Keys) -> Self {
        Self {
            tls: Tls::new(keys.private.clone()).into(),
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

    /// Whether it leads or not.
    pub async fn dial_one_master(&self, address: &Address) -> Result<(Connection, Standing), TransportError> {
        hear_standing(self.dial(address).await).await
    }

    /// The same, over a stream from [`super::local`].
    pub(super) async fn greet_local_master(
        &self,
        mut stream: QuietStream,
    ) -> Result<(Connection, Standing), TransportError> {
        let greeting = async {
            self.send_greeting(&mut stream).await?;
            let principal = greeting::receive_local(&mut stream, self.version, &self.cluster).await?;
            Ok((Connection::over(stream), principal))
        };
        hear_standing(within_handshake_timeout(greeting).await).await
    }

    pub async fn dial_worker(&self, address: &Address) -> Result<Connection, TransportError> {
        let (connection, peer) = self.dial(address).await?;
        if peer.is_worker() { Ok(connection) } else { Err(TransportError::WrongDaemon("worker")) }
    }

    async fn dial(&self, address: &Address) -> Greeted {
        within_handshake_timeout(async {
            let stream = TcpStream::connect((&*address.host, address.port)).await?;
            configure(&stream)?;
            // Dialling a free port of this machine can, rarely, pick that very port to dial from.
            if stream.local_addr()? == stream.peer_addr()? {
                return Err(TransportError::Refused);
            }
            self.greet(self.tls.connect(stream).await?).await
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

    pub(super) async fn accept(&self, stream: TcpStream) -> Greeted {
        configure(&stream)?;
        self.greet(self.tls.accept(stream).await?).await
    }

    async fn greet(&self, mut stream: TlsStream<TcpStream>) -> Greeted {
        let key = tls::peer_key(stream.get_ref().1).ok_or(TransportError::Foreign)?;
        self.send_greeting(&mut stream).await?;
        let principal = greeting::receive(&mut stream, self.version, &key, &self.cluster).await?;
        Ok((Connection::over(stream), principal))
    }

    /// `stream` is from [`super::local`], which has checked the peer's account. The answer to its greeting is only queued.
    pub(super) async fn accept_local(&self, mut stream: QuietStream) -> Greeted {
        match greeting::receive_local(&mut stream, self.version, &self.cluster).await {
            Ok(principal) => {
                let mut connection = Connection::over(stream);
                connection.writer.queue_encoded(&greeting::encode(self.version, &self.credential)?);
                Ok((connection, principal))
            }
            // From that, the peer finds out the same.
            Err(error) => self.send_greeting(&mut stream).await.and(Err(error)),
        }
    }

    async fn send_greeting(&self, stream: &mut (impl AsyncWrite + Unpin)) -> Result<(), TransportError> {
        stream.write_all(&greeting::encode(self.version, &self.credential)?).await?;
        Ok(stream.flush().await?)
    }
}

/// Any user could listen on the port of a daemon that is down, so a master must prove its role too.
async fn hear_standing(greeted: Greeted) -> Result<(Connection, Standing), TransportError> {
    let (mut connection, peer) = greeted?;
    if peer != Principal::Master {
        return Err(TransportError::WrongDaemon("master"));
    }
    let standing = within_handshake_timeout(connection.reader.receive()).await?;
    Ok((connection, standing))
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

pub(super) async fn within_handshake_timeout<T>(
    work: impl Future<Output = Result<T, TransportError>>,
) -> Result<T, TransportError> {
    tokio::time::timeout(HANDSHAKE_TIMEOUT, work).await.unwrap_or(Err(TransportError::TimedOut))
}
