//! The asking side of Raft's calls, over Hearth's own transport.

use std::fs::File;
use std::io;
use std::time::Duration;

use hearth_common::model::ids::MasterId;
use hearth_common::protocol::{Location, MasterHello, Standing};
use hearth_common::time::Timestamp;
use hearth_common::transport::address::Address;
use hearth_common::transport::{Chunk, Connection, Endpoint, TransportError};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, StreamAppendResult, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::{RaftNetworkFactory, RaftNetworkV2};
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio::time::timeout;

use super::diallers::Diallers;
use super::enlistment::Enlistment;
use super::machine::Snapshot;
use super::types::{Change, Types, Vote};
use super::wire::{self, Dialler, Greeting, Opening, Rpc};
use crate::records::BlobFile;
use crate::store::{Image, Store};

/// How long a fellow may take to write something. A transfer also gets a second for each [`SLOWEST_RATE`] bytes.
const DISK_PATIENCE: Duration = Duration::from_secs(5);
const SLOWEST_RATE: u64 = 1 << 20;

#[derive(Clone)]
pub(super) struct Network {
    pub endpoint: Endpoint,
    pub cluster: MasterId,
    pub founded: Timestamp,
    pub election_timeout: Duration,
    pub store: Store,
    pub own: Enlistment,
    pub standing: watch::Receiver<Standing>,
    pub diallers: Diallers,
}

impl Network {
    pub(super) fn link(&self, to: MasterId, location: &Location) -> FellowLink {
        FellowLink { network: self.clone(), to, address: location.address.clone(), connection: None }
    }

    /// A second upload of the same bytes takes the name of the first. `None` if its applications are all gone.
    async fn open(&self, file: &BlobFile) -> Result<Option<File>, TransportError> {
        if let Ok(opened) = self.store.blobs.open(file) {
            return Ok(Some(opened));
        }
        let hash = file.hash.clone();
        let stored = self.store.readers.read(move |database| database.blob_file(&hash)).await;
        let stored = stored.map_err(|cause| TransportError::Local(io::Error::other(cause)))?;
        Ok(stored.and_then(|stored| self.store.blobs.open(&stored).ok()))
    }
}

impl RaftNetworkFactory<Types> for Network {
    type Network = FellowLink;

    async fn new_client(&mut self, to: MasterId, location: &Location) -> FellowLink {
        self.link(to, location)
    }
}

/// The way to one other master. It dials when it is used.
pub(super) struct FellowLink {
    network: Network,
    to: MasterId,
    address: Address,
    /// Out of here for the time of a call, so that one which is cancelled leaves no half conversation behind.
    connection: Option<Connection>,
}

impl FellowLink {
    /// Sends those of them that the fellow lacks.
    pub(super) async fn send_files(&mut self, files: Vec<BlobFile>) -> Result<(), TransportError> {
        if files.is_empty() {
            return Ok(());
        }
        let lacking: Vec<BlobFile> = self.call(&Rpc::Files(files), DISK_PATIENCE).await?;
        let mut connection = self.take_connection().await?;
        for file in lacking {
            let source = self.network.open(&file).await?;
            let sending = async {
                match source {
                    Some(source) => connection.writer.send_stream(source).await.map(drop)?,
                    None => connection.writer.send(&Chunk::Failed("it is deleted".to_owned())).await?,
                }
                wire::receive::<()>(&mut connection).await
            };
            within(patience_for(file.bytes), sending).await?;
        }
        self.connection = Some(connection);
        Ok(())
    }

    async fn send_snapshot(&mut self, vote: Vote, image: Image) -> Result<SnapshotResponse<Types>, TransportError> {
        // Copying the store is not worth it for a fellow that is down.
        self.call::<Vec<BlobFile>>(&Rpc::Files(Vec::new()), DISK_PATIENCE).await?;
        log::info!("sending a copy of the store to master {} at {}", self.to, self.address);
        let copy = image.copy(&self.network.store.blobs).await.map_err(TransportError::Local)?;
        self.send_files(copy.blobs).await?;
        let bytes = copy.database.metadata().map_err(TransportError::Local)?.len();
        let mut connection = self.take_connection().await?;
        let sending = async {
            wire::send(&mut connection, &Rpc::Snapshot(vote)).await?;
            connection.writer.send_stream(copy.database).await?;
            wire::receive(&mut connection).await
        };
        within(patience_for(bytes), sending).await
    }

    async fn call<A: DeserializeOwned>(&mut self, rpc: &Rpc, patience: Duration) -> Result<A, TransportError> {
        let calling = async {
            let mut connection = self.take_connection().await?;
            wire::send(&mut connection, rpc).await?;
            let answer = wire::receive(&mut connection).await?;
            self.connection = Some(connection);
            Ok(answer)
        };
        within(patience, calling).await
    }

    /// For a call whose answer is of no use once an election may have passed.
    async fn call_briefly<A: DeserializeOwned>(&mut self, rpc: Rpc) -> Result<A, RPCError<Types>> {
        self.call(&rpc, self.network.election_timeout).await.map_err(|error| self.unreachable(&error).into())
    }

    async fn take_connection(&mut self) -> Result<Connection, TransportError> {
        if let Some(connection) = self.connection.take() {
            return Ok(connection);
        }
        let Network { endpoint, cluster, founded, own, standing, diallers, .. } = &self.network;
        if let Some(address) = diallers.address_of(self.to) {
            self.address = address;
        }
        let (mut connection, _) = endpoint.dial_one_master(&self.address).await?;
        let greeting = Greeting { to: self.to, cluster: *cluster, founded: *founded };
        let dialler = Dialler { master: own.clone(), leads: standing.borrow().leads() };
        connection.writer.queue(&MasterHello::Fellow)?;
        connection.writer.queue(&Opening::Replicate(greeting, dialler))?;
        Ok(connection)
    }

    fn unreachable(&self, error: &TransportError) -> Unreachable<Types> {
        let level = if matches!(error, TransportError::Local(_)) { log::Level::Warn } else { log::Level::Debug };
        log::log!(level, "a call to master {} at {} failed: {error}", self.to, self.address);
        Unreachable::new(error)
    }
}

impl RaftNetworkV2<Types> for FellowLink {
    type SnapshotData = Image;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        let changes = || request.entries.iter().filter_map(Change::of);
        let files = Vec::from_iter(changes().flat_map(|change| change.files.clone()));
        let patience = match changes().map(Change::bytes).reduce(u64::saturating_add) {
            Some(bytes) => patience_for(bytes),
            None => self.network.election_timeout,
        };
        let appending = async {
            self.send_files(files).await?;
            self.call::<StreamAppendResult<Types>>(&Rpc::Append(request), patience).await
        };
        match appending.await {
            Ok(result) => Ok(result.map_err(Into::into)),
            Err(error) => Err(self.unreachable(&error).into()),
        }
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.call_briefly(Rpc::Vote(request)).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.call_briefly(Rpc::PreVote(request)).await
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        self.call_briefly(Rpc::TransferLeader(request)).await
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: Snapshot,
        cancelled: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let sent = tokio::select! {
            sent = self.send_snapshot(vote, snapshot.snapshot) => sent,
            closed = cancelled => return Err(closed.into()),
        };
        sent.map_err(|error| self.unreachable(&error).into())
    }
}

fn patience_for(bytes: u64) -> Duration {
    DISK_PATIENCE + Duration::from_secs(bytes / SLOWEST_RATE)
}

async fn within<T>(
    patience: Duration,
    work: impl Future<Output = Result<T, TransportError>>,
) -> Result<T, TransportError> {
    timeout(patience, work).await.unwrap_or(Err(TransportError::TimedOut))
}
