//! One worker's resources: what is used, what is promised, and what is left to offer.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::iter;
use std::sync::Arc;

use hearth_common::model::constraints::{Constraints, Labels};
use hearth_common::model::executor::WorkerInfo;
use hearth_common::model::ids::WorkerId;
use smallvec::SmallVec;

use super::amounts::Amounts;
use super::keys::{ExecutorKey, RackKey};
use super::load::Load;

#[derive(Debug)]
pub(super) struct Worker {
    pub id: WorkerId,
    pub node: Arc<str>,
    pub host: Arc<str>,
    pub rack: Option<RackKey>,
    pub labels: Labels,
    /// Otherwise it runs administrators' work alone.
    pub serves_users: bool,
    pub capacity: Amounts,
    pub used: Load,
    pub promised: Load,
    /// What anyone may have now. [`Workers`](super::workers::Workers) keeps it equal to [`Self::room_to_offer`].
    pub offered: Amounts,
    pub draining: bool,
    /// The worker has had all the grants that `grants_per_pass` allows, and offers nothing until the pass ends.
    pub throttled: bool,
    /// Those that are promised too.
    pub executors: SmallVec<[ExecutorKey; 24]>,
}

impl Worker {
    pub(super) fn new(info: &WorkerInfo, rack: Option<RackKey>) -> Self {
        Self {
            id: info.id.clone(),
            node: info.node.as_str().into(),
            host: info.address.host.clone(),
            rack,
            capacity: Amounts::from(&info.resources),
            labels: info.labels.clone(),
            serves_users: info.serves_users,
            used: Load::default(),
            promised: Load::default(),
            offered: Amounts::default(),
            draining: false,
            throttled: false,
            executors: SmallVec::new(),
        }
    }

    /// The names by which an application may prefer or exclude it.
    pub(super) fn names(&self) -> impl Iterator<Item = &Arc<str>> {
        iter::once(&self.node).chain(Some(&self.host).filter(|host| **host != self.node))
    }

    pub(super) fn is_among(&self, nodes: &BTreeSet<String>) -> bool {
        !nodes.is_empty() && self.names().any(|name| nodes.contains(&**name))
    }

    /// As [`WorkerInfo::serves`].
    pub(super) fn serves(&self, is_privileged: bool) -> bool {
        self.serves_users || is_privileged
    }

    pub(super) fn meets(&self, constraints: &Constraints) -> bool {
        constraints.unmet_label(&self.labels).is_none() && !self.is_among(&constraints.excluded_nodes)
    }

    /// Whether it has GPUs or other named resources, which work that needs none should not crowd out.
    pub(super) fn is_equipped(&self) -> bool {
        !self.capacity.named.is_empty()
    }

    pub(super) fn free(&self) -> Amounts {
        self.used.room(&self.capacity)
    }

    /// What is used or promised.
    pub(super) fn claimed(&self) -> Cow<'_, Load> {
        if self.promised.sum().cores == 0 {
            Cow::Borrowed(&self.used)
        } else {
            Cow::Owned(self.used.plus(&self.promised))
        }
    }

    pub(super) fn room_to_offer(&self) -> Amounts {
        if self.draining || self.throttled { Amounts::NOTHING } else { self.claimed().room(&self.capacity) }
    }
}
