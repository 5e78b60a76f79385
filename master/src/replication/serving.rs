//! The answering side of Raft's calls.

use hearth_common::transport::{Connection, TransportError};
use openraft::raft::StreamAppendResult;

use super::machine::Snapshot;
use super::types::{Applied, Raft, Types, Vote};
use super::wire::{self, Rpc};
use crate::records::BlobFile;
use crate::store::{BlobFolder, Image, UploadError};

#[derive(Debug, thiserror::Error)]
pub(crate) enum ServeError {
    #[error(transparent)]
    Connection(#[from] TransportError),
    /// This master's disk does not take what the leader sends, so it can follow no further.
    #[error("this master cannot follow the others: {0}")]
    Unstorable(String),
}

impl From<UploadError> for ServeError {
    fn from(error: UploadError) -> Self {
        match error {
            UploadError::Connection(error) => error.into(),
            UploadError::Unstorable(cause) => Self::Unstorable(cause),
            UploadError::TooLarge => TransportError::Malformed("a blob is too large".to_owned()).into(),
        }
    }
}

/// Runs until the fellow hangs up.
pub(super) async fn serve(raft: &Raft, blobs: &BlobFolder, mut connection: Connection) -> Result<(), ServeError> {
    let connection = &mut connection;
    loop {
        match wire::receive(connection).await? {
            Rpc::Append(request) => {
                let result: StreamAppendResult<Types> =
                    raft.append_entries(request).await.map_err(stopped)?.map_err(Into::into);
                wire::send(connection, &result).await?;
            }
            Rpc::Vote(request) => wire::send(connection, &raft.vote(request).await.map_err(stopped)?).await?,
            Rpc::PreVote(request) => wire::send(connection, &raft.pre_vote(request).await.map_err(stopped)?).await?,
            Rpc::TransferLeader(request) => {
                wire::send(connection, &raft.handle_transfer_leader(request).await.map_err(stopped)?).await?;
            }
            Rpc::Snapshot(vote) => install_snapshot(raft, blobs, vote, connection).await?,
            Rpc::Files(files) => receive_files(blobs, files, connection).await?,
        }
    }
}

async fn install_snapshot(
    raft: &Raft,
    blobs: &BlobFolder,
    vote: Vote,
    connection: &mut Connection,
) -> Result<(), ServeError> {
    let image = Image::receive(blobs, &mut connection.reader).await?;
    let meta = Applied::parse(image.applied()).map_err(TransportError::Local)?.snapshot_meta();
    let response = raft.install_full_snapshot(vote, Snapshot { meta, snapshot: image }).await.map_err(stopped)?;
    log::info!("caught up from a copy of the leader's store");
    Ok(wire::send(connection, &response).await?)
}

async fn receive_files(
    blobs: &BlobFolder,
    mut files: Vec<BlobFile>,
    connection: &mut Connection,
) -> Result<(), ServeError> {
    if !files.iter().all(|file| file.name.bytes().all(|byte| byte.is_ascii_alphanumeric())) {
        return Err(TransportError::Malformed("a blob's name is a path".to_owned()).into());
    }
    files.retain(|file| blobs.open(file).is_err());
    wire::send(connection, &files).await?;
    for file in files {
        match blobs.receive_copy(file.name, &mut connection.reader).await {
            // The leader has deleted it, and a later entry says so.
            Ok(()) | Err(UploadError::Connection(TransportError::StreamFailed(_))) => {}
            Err(error) => return Err(error.into()),
        }
        wire::send(connection, &()).await?;
    }
    Ok(())
}

/// Why Raft has stopped is reported where the master stops for it.
fn stopped(_: impl std::error::Error) -> TransportError {
    TransportError::Closed
}
