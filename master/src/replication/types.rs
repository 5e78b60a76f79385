//! What the masters' log holds. All of it is stored as JSON, so a new field needs a default.

use std::sync::Arc;
use std::{fmt, io};

use hearth_common::model::ids::MasterId;
use hearth_common::protocol::Location;
use hearth_common::time::Timestamp;
use openraft::alias::{EntryOf, LogIdOf, MembershipOf, SnapshotMetaOf, StoredMembershipOf, VoteOf};
use openraft::entry::EntryPayload;
use openraft::vote::leader_id_std::LeaderId;
use serde::{Deserialize, Serialize};

use super::machine::Machine;
use crate::records::{Batch, BlobFile, Content};

openraft::declare_raft_types!(
    pub(crate) Types:
        D = Change,
        R = (),
        NodeId = MasterId,
        Node = Location,
        // One leader a term, so that peers can compare terms alone.
        LeaderId = LeaderId<u64, MasterId>,
);

pub(super) type Raft = openraft::Raft<Types, Machine>;
pub(super) type Entry = EntryOf<Types>;
pub(super) type LogId = LogIdOf<Types>;
pub(super) type Membership = MembershipOf<Types>;
pub(super) type SnapshotMeta = SnapshotMetaOf<Types>;
pub(super) type Vote = VoteOf<Types>;

/// One batch, as an entry of the log.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Change {
    /// On the leader's wall clock.
    pub(super) at: Timestamp,
    /// A master is sent these before the entry. So where a majority has the entry, it has the files.
    pub(super) files: Vec<BlobFile>,
    /// Encoded once, and decoded only to be applied.
    batch: Arc<str>,
}

impl Change {
    pub(super) fn new(batch: &Batch, at: Timestamp) -> io::Result<Self> {
        let files = batch.blobs.iter().filter_map(Content::file).cloned().collect();
        Ok(Self { at, files, batch: serde_json::to_string(batch)?.into() })
    }

    pub(super) fn of(entry: &Entry) -> Option<&Self> {
        match &entry.payload {
            EntryPayload::Normal(change) => Some(change),
            EntryPayload::Blank | EntryPayload::Membership(_) => None,
        }
    }

    pub(super) fn bytes(&self) -> u64 {
        self.batch.len() as u64
    }

    pub(super) fn batch(&self) -> io::Result<Batch> {
        Ok(serde_json::from_str(&self.batch)?)
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a batch of {} bytes", self.batch.len())
    }
}

/// It does not show the batch, which may hold users' variables.
impl fmt::Debug for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// How far a store has followed the log. It is written with each batch, in the same transaction.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Applied {
    /// Tells this log from one that the same masters had before they became a single one.
    pub(super) founded: Timestamp,
    /// `None` until a master that joins has its first snapshot.
    pub(super) last: Option<LogId>,
    pub(super) membership: StoredMembershipOf<Types>,
    /// The latest time that any leader has stored.
    pub(super) time: Timestamp,
}

impl Applied {
    pub(super) fn parse(json: Option<&str>) -> io::Result<Self> {
        Ok(serde_json::from_str(json.ok_or_else(|| io::Error::other("the store is that of a single master"))?)?)
    }

    pub(super) fn to_json(&self) -> io::Result<String> {
        Ok(serde_json::to_string(self)?)
    }

    pub(super) fn snapshot_meta(&self) -> SnapshotMeta {
        SnapshotMeta { last_log_id: self.last, last_membership: self.membership.clone() }
    }
}
