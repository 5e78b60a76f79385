//! The rules by which masters come, go and take over. They read the leader's view, and say what to change.

use std::collections::{BTreeMap, BTreeSet};

use hearth_common::model::ids::MasterId;
use hearth_common::protocol::{Location, MasterInfo, Refusal, RefusalKind};
use openraft::ChangeMembers;

use super::enlistment::Enlistment;

/// Each commit goes to all of them, and more than this many tolerate no loss that is worth it.
const MAX_MASTERS: usize = 9;
/// A learner gets its vote once it lacks no more entries than this.
const CAUGHT_UP: u64 = 16;

pub(super) type Edit = ChangeMembers<MasterId, Location>;

/// The masters, as the leader sees them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Roster {
    pub leader: MasterId,
    pub masters: Vec<MasterInfo>,
    /// Those that have answered lately, each with how many entries it lacks. One with none at all lacks `u64::MAX`.
    pub heard: BTreeMap<MasterId, u64>,
}

impl Roster {
    /// The next step on a master's way to being a voter at its address, if it needs one now.
    pub(super) fn enlist(&self, Enlistment { id, location, .. }: &Enlistment) -> Result<Option<Edit>, Refusal> {
        let entry = BTreeMap::from([(*id, location.clone())]);
        // A master whose state folder was wiped has a new id, and takes the place of its old one.
        let replaced = |votes| -> BTreeSet<_> {
            let others = self.masters.iter().filter(|it| it.id != *id && it.id != self.leader && it.votes == votes);
            others.filter(|it| it.location.address == location.address).map(|it| it.id).collect()
        };
        Ok(match self.find(*id).ok() {
            None if self.masters.len() - replaced(true).len() - replaced(false).len() >= MAX_MASTERS => {
                let advice = "remove one with `hearth masters remove ID`";
                return Err(
                    RefusalKind::Conflict.because(format!("a cluster has at most {MAX_MASTERS} masters: {advice}"))
                );
            }
            None => Some(Edit::Batch(vec![Edit::RemoveNodes(replaced(false)), Edit::AddNodes(entry)])),
            Some(known) if known.location != *location => Some(Edit::SetNodes(entry)),
            Some(known) if !known.votes && self.heard.get(id).is_some_and(|lacks| *lacks <= CAUGHT_UP) => {
                Some(Edit::Batch(vec![Edit::AddVoterIds([*id].into()), Edit::RemoveVoters(replaced(true))]))
            }
            Some(_) => None,
        })
    }

    pub(super) fn remove(&self, id: MasterId) -> Result<Edit, Refusal> {
        if !self.find(id)?.votes {
            return Ok(Edit::RemoveNodes([id].into()));
        }
        let rest = Vec::from_iter(self.masters.iter().filter(|master| master.votes && master.id != id));
        match rest.iter().find(|master| !self.heard.contains_key(&master.id)) {
            _ if rest.is_empty() => Err(only_master(id)),
            Some(missing) if 2 * rest.iter().filter(|it| self.heard.contains_key(&it.id)).count() <= rest.len() => {
                let missing = missing.id;
                Err(RefusalKind::Conflict.because(format!(
                    "without {id}, too few masters would answer: first start or remove {missing}, which is unreachable"
                )))
            }
            Some(_) | None => Ok(Edit::RemoveVoters([id].into())),
        }
    }

    pub(crate) fn check_removal(&self, id: MasterId) -> Result<(), Refusal> {
        self.remove(id).map(drop)
    }

    /// Who can take the lead at once: `wanted`, or else the follower that is furthest.
    pub(crate) fn successor(&self, wanted: Option<MasterId>) -> Result<MasterId, Refusal> {
        let conflict = |message: String| Err(RefusalKind::Conflict.because(message));
        match wanted.map(|id| self.find(id)).transpose()? {
            Some(MasterInfo { id, .. }) if !self.heard.contains_key(id) => {
                conflict(format!("master {id} is unreachable: start it, or name another"))
            }
            Some(MasterInfo { id, votes: false, .. }) => {
                conflict(format!("master {id} is still catching up: wait for it"))
            }
            Some(master) => Ok(master.id),
            None if self.masters.len() == 1 => Err(only_master(self.leader)),
            None => {
                let followers = self.masters.iter().filter(|master| master.votes && master.id != self.leader);
                match followers.filter_map(|master| Some((self.heard.get(&master.id)?, master.id))).min() {
                    Some((_, id)) => Ok(id),
                    None => conflict("no other master is ready to lead: see `hearth masters`".to_owned()),
                }
            }
        }
    }

    fn find(&self, id: MasterId) -> Result<&MasterInfo, Refusal> {
        let found = self.masters.iter().find(|master| master.id == id);
        found.ok_or_else(|| {
            RefusalKind::NotFound
                .because(format!("there is no master {id}, or it is removed already: see `hearth masters`"))
        })
    }
}

fn only_master(id: MasterId) -> Refusal {
    RefusalKind::Conflict.because(format!("{id} is the only master: first add another with `hearth master --join`"))
}
