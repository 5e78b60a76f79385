//! What each end sends first: its version, and then its credential.
//!
//! Any key gets through TLS, so this is the one frame that strangers reach. It is small, and has the handshake's time.

use tokio::io::{AsyncRead, AsyncReadExt};

use super::{TransportError, codec};
use crate::access::Principal;
use crate::access::credential::{Credential, MAX_CREDENTIAL_BYTES, PublicKey};

/// It and the version stay the same eight bytes in every release, so that any two can name each other's.
const MAGIC: [u8; 4] = *b"HRTH";

pub fn encode(version: u32, credential: &Credential) -> Result<Vec<u8>, TransportError> {
    let mut greeting = [MAGIC, version.to_be_bytes()].concat();
    codec::encode(credential, &mut greeting)?;
    Ok(greeting)
}

/// Who the peer is that has proved to hold `key`. It reads nothing beyond the greeting.
pub async fn receive(
    stream: &mut (impl AsyncRead + Unpin),
    version: u32,
    key: &PublicKey,
    cluster: &PublicKey,
) -> Result<Principal, TransportError> {
    read(stream, version).await?.verify(key, cluster).ok_or(TransportError::OtherCluster)
}

/// The same for a `local` peer, which is believed to hold the key that its credential names.
pub(super) async fn receive_local(
    stream: &mut (impl AsyncRead + Unpin),
    version: u32,
    cluster: &PublicKey,
) -> Result<Principal, TransportError> {
    let credential = read(stream, version).await?;
    credential.claimed_key().and_then(|key| credential.verify(&key, cluster)).ok_or(TransportError::OtherCluster)
}

async fn read(stream: &mut (impl AsyncRead + Unpin), version: u32) -> Result<Credential, TransportError> {
    if stream.read_u32().await?.to_be_bytes() != MAGIC {
        return Err(TransportError::Foreign);
    }
    let theirs = stream.read_u32().await?;
    if theirs != version {
        return Err(TransportError::Version { ours: version, theirs });
    }
    let length = stream.read_u32().await?;
    if length as usize > MAX_CREDENTIAL_BYTES {
        return Err(TransportError::Foreign);
    }
    let mut body = vec![0; length as usize];
    stream.read_exact(&mut body).await?;
    codec::decode_small(&body)
}
