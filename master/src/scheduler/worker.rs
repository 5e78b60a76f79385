//! One worker's resources: what is used, what is held for a waiting application, and what is left to offer.

use std::sync::Arc;

use hearth_common::executor::WorkerInfo;
use hearth_common::ids::WorkerId;
use smallvec::SmallVec;

use super::amounts::Amounts;
use super::keys::{AskKey, ExecutorKey, RackKey};

#[derive(Debug)]
pub(super) struct Worker {
    pub id: WorkerId,
    pub node: Arc<str>,
    pub host: Arc<str>,
    pub rack: Option<RackKey>,
    pub capacity: Amounts,
    pub used: Amounts,
    /// What anyone may have now. [`Workers`](super::workers::Workers) keeps it equal to [`Self::room_to_offer`].
    pub offered: Amounts,
    pub draining: bool,
    /// It has had all the grants that one pass allows.
    pub sated: bool,
    /// Oldest first.
    pub executors: SmallVec<[ExecutorKey; 24]>,
    /// Served in this order, so that no two of them each hold half of what both need.
    pub claims: Vec<Claim>,
}

/// A reservation for one executor: what frees up on the worker is held, up to `need`.
#[derive(Clone, Debug)]
pub(super) struct Claim {
    pub ask: AskKey,
    pub need: Amounts,
    pub basis: Basis,
}

/// How a claim expects to get its room.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Basis {
    /// Executors will end by themselves.
    Waiting,
    /// Executors were asked to go as their tasks end.
    Vacating,
    /// Executors will be killed.
    Preempting,
}

impl Claim {
    /// Whether it stands ahead of a new claim on that basis. Claims that preempt go ahead of the others.
    pub(super) fn goes_before(&self, newer: Basis) -> bool {
        newer != Basis::Preempting || self.basis == Basis::Preempting
    }

    /// Takes from `room` what this claim holds. An open-ended wait for a GPU holds no cores until it has the GPU.
    pub(super) fn hold(&self, room: &mut Amounts) {
        if self.basis == Basis::Waiting && !room.covers_named(&self.need) {
            room.take_named(&self.need);
        } else {
            *room -= &self.need;
        }
    }
}

impl Worker {
    pub(super) fn new(info: &WorkerInfo, rack: Option<RackKey>) -> Self {
        Self {
            id: info.id.clone(),
            node: info.node.as_str().into(),
            host: info.address.host.clone(),
            rack,
            capacity: Amounts::from(&info.resources),
            used: Amounts::default(),
            offered: Amounts::default(),
            draining: false,
            sated: false,
            executors: SmallVec::new(),
            claims: Vec::new(),
        }
    }

    /// The names by which an application may prefer or exclude it.
    pub(super) fn names(&self) -> impl Iterator<Item = &Arc<str>> {
        std::iter::once(&self.node).chain(Some(&self.host).filter(|host| **host != self.node))
    }

    pub(super) fn free(&self) -> Amounts {
        self.capacity.less(&self.used)
    }

    pub(super) fn room_to_offer(&self) -> Amounts {
        if self.draining || self.sated { Amounts::NOTHING } else { self.unclaimed() }
    }

    pub(super) fn unclaimed(&self) -> Amounts {
        let mut room = self.free();
        self.claims.iter().for_each(|claim| claim.hold(&mut room));
        room
    }

    /// The claims whose room is all there.
    pub(super) fn ripe_claims(&self) -> impl Iterator<Item = &Claim> {
        let mut room = self.free();
        self.claims.iter().filter(move |claim| {
            let is_ripe = room.covers(&claim.need);
            claim.hold(&mut room);
            is_ripe
        })
    }
}
