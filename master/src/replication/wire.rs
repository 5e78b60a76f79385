//! What one master says to another, after [`MasterHello::Fellow`](hearth_common::protocol::MasterHello).

use hearth_common::model::ids::MasterId;
use hearth_common::time::Timestamp;
use hearth_common::transport::{Connection, TransportError};
use openraft::raft::{AppendEntriesRequest, TransferLeaderRequest, VoteRequest};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::enlistment::Enlistment;
use super::types::{Types, Vote};
use crate::records::BlobFile;

#[derive(Serialize, Deserialize)]
pub(crate) enum Opening {
    /// For the leader. Answered by a `Result<(), Rejection>`.
    Enlist(Enlistment),
    /// Any number of [`Rpc`]s follow. A master that is not the one meant hangs up.
    Replicate(Greeting, Dialler),
}

/// Whom the dialler means. An address may have passed to another master, or lead back to the dialler.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Greeting {
    pub to: MasterId,
    pub cluster: MasterId,
    pub founded: Timestamp,
}

/// What the dialler says of itself.
#[derive(Serialize, Deserialize)]
pub(crate) struct Dialler {
    pub master: Enlistment,
    /// With a majority behind it. Raft's calls do not show that: a former leader that starts alone makes them too.
    pub leads: bool,
}

/// The first four are answered as openraft does.
#[derive(Serialize, Deserialize)]
pub(super) enum Rpc {
    Append(AppendEntriesRequest<Types>),
    Vote(VoteRequest<Types>),
    PreVote(VoteRequest<Types>),
    TransferLeader(TransferLeaderRequest<Types>),
    /// The database follows as a byte stream. Answered by a `SnapshotResponse`.
    Snapshot(Vote),
    /// Answered by those of them that the receiver lacks. One byte stream for each follows, and is answered by `()`.
    Files(Vec<BlobFile>),
}

/// As JSON, which is what the log holds, and in a byte stream, since an entry may be larger than a frame.
pub(super) async fn send(connection: &mut Connection, message: &impl Serialize) -> Result<(), TransportError> {
    connection.writer.send_bytes(serde_json::to_vec(message).map_err(malformed)?.into()).await
}

pub(super) async fn receive<M: DeserializeOwned>(connection: &mut Connection) -> Result<M, TransportError> {
    let mut json = Vec::new();
    connection.reader.receive_stream(&mut json).await?;
    serde_json::from_slice(&json).map_err(malformed)
}

fn malformed(error: serde_json::Error) -> TransportError {
    TransportError::Malformed(error.to_string())
}
