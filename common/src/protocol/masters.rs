//! What a master says of itself and its fellows, and what can be asked about them.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::model::ids::MasterId;
use crate::time::Timestamp;
use crate::transport::address::Address;
use crate::view::masters::{MasterRole, MasterView};

/// A master's first frame on every connection. Only the leader serves workers and clients.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Standing {
    pub id: MasterId,
    /// The id of the cluster's first master. It tells a master that has lost its state folder from one that has not.
    pub cluster: MasterId,
    /// A single master has none.
    pub term: Option<Term>,
    /// A master names itself only while it is ready to serve.
    pub leader: Option<MasterId>,
    pub masters: Vec<MasterInfo>,
}

impl Standing {
    pub fn leads(&self) -> bool {
        self.leader == Some(self.id)
    }

    pub fn master(&self, id: MasterId) -> Option<&MasterInfo> {
        self.masters.iter().find(|master| master.id == id)
    }

    pub fn addresses(&self) -> Vec<Address> {
        self.masters.iter().map(|master| master.location.address.clone()).collect()
    }

    /// The masters, to one who `hears` some of them.
    pub fn views(&self, hears: impl Fn(MasterId) -> bool) -> Vec<MasterView> {
        let view = |MasterInfo { id, location, votes }: &MasterInfo| MasterView {
            id: *id,
            address: location.address.to_string(),
            role: match (hears(*id), self.leader == Some(*id), votes) {
                (false, ..) => MasterRole::Unreachable,
                (true, true, _) => MasterRole::Leader,
                (true, false, true) => MasterRole::Follower,
                (true, false, false) => MasterRole::Learner,
            },
            url: location.web.clone(),
            votes: *votes,
        };
        self.masters.iter().map(view).collect()
    }
}

/// A time in which there is at most one leader. A later one compares greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Term {
    /// When a single master last became several. `number` starts again then.
    pub founded: Timestamp,
    pub number: u64,
}

impl fmt::Display for Term {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.number.fmt(f)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MasterInfo {
    pub id: MasterId,
    pub location: Location,
    /// False while it catches up after joining.
    pub votes: bool,
}

/// Where a master is reached. The store holds it as JSON, so a new field needs a default.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Location {
    pub address: Address,
    /// The URL of its page and its API.
    pub web: Option<String>,
}

/// For the leader. Each is answered by a `Result<(), Refusal>`, once it has taken effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MastersChange {
    /// To that master, or else to the one that is furthest.
    HandOver(Option<MasterId>),
    Remove(MasterId),
}
