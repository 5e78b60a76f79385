//! The store, as Raft's state machine. It is its own snapshot, so taking one copies nothing.

use std::io;

use futures_util::{Stream, TryStreamExt};
use openraft::alias::{SnapshotOf, StoredMembershipOf};
use openraft::entry::EntryPayload;
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::{RaftSnapshotBuilder, StoredMembership};

use super::types::{Applied, Entry, LogId, SnapshotMeta, Types};
use crate::records::Batch;
use crate::store::{Image, Readers, Store};

pub(super) type Snapshot = SnapshotOf<Types, Image>;

pub(crate) struct Machine {
    store: Store,
    applied: Applied,
}

impl Machine {
    pub(super) fn new(store: Store, applied: Applied) -> Self {
        Self { store, applied }
    }

    pub(super) async fn apply_entry(&mut self, Entry { log_id, payload }: Entry) -> io::Result<()> {
        self.applied.last = Some(log_id);
        let change = match payload {
            EntryPayload::Blank => None,
            EntryPayload::Membership(membership) => {
                self.applied.membership = StoredMembership::new(Some(log_id), membership);
                None
            }
            EntryPayload::Normal(change) => {
                self.applied.time = self.applied.time.max(change.at);
                Some(change)
            }
        };
        let decode = move || change.map_or(Ok(Batch::default()), |change| change.batch());
        self.store.writer.apply(decode, self.applied.to_json()?).await
    }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = Image;
    type SnapshotBuilder = Readers;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembershipOf<Types>)> {
        Ok((self.applied.last, self.applied.membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            self.apply_entry(entry).await?;
            if let Some(responder) = responder {
                responder.send(());
            }
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Readers {
        self.store.readers.clone()
    }

    async fn install_snapshot(&mut self, _: &SnapshotMeta, image: Image) -> io::Result<()> {
        let applied = Applied::parse(image.applied())?;
        self.store.writer.with_folder(move |folder| folder.install(&image)).await.map_err(io::Error::other)?;
        self.applied = applied;
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        if self.applied.last.is_none() {
            return Ok(None);
        }
        self.store.readers.build_snapshot().await.map(Some)
    }
}

impl RaftSnapshotBuilder<Types> for Readers {
    type SnapshotData = Image;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        let image = self.image().map_err(io::Error::other)?;
        Ok(Snapshot { meta: Applied::parse(image.applied())?.snapshot_meta(), snapshot: image })
    }
}
