//! What a peer knows of its cluster's masters: the addresses that it was given, and what they have told it.

use std::fmt;
use std::str::FromStr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde::{Deserialize, Serialize};

use super::address::{Address, InvalidAddress, MASTER_PORT, SCHEME};
use crate::home::Home;
use crate::home::known_masters::KnownMasters;
use crate::model::ids::MasterId;
use crate::protocol::{Standing, Term};

/// Clones share what they learn. It shows as a list with commas, which parses again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Masters {
    given: Arc<[Address]>,
    learnt: Arc<Mutex<Learnt>>,
    #[serde(skip)]
    memory: Option<KnownMasters>,
}

/// A single master is always believed. If it has never had a fellow, it is dialled only as it was given.
#[derive(Debug, Default, Serialize, Deserialize)]
struct Learnt {
    addresses: Vec<Address>,
    cluster: Option<MasterId>,
    /// The latest that was met.
    leader: Option<(MasterId, Term)>,
}

/// What to make of a master that has answered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Leader,
    /// It does not lead, or it takes itself for the leader of a term that is over.
    Standby,
    /// It knows nothing of what runs, and would end all of it.
    Stranger,
}

impl Masters {
    /// Adds the fellows of these masters that `home` remembers, and has it remember those that are learnt from now on.
    pub fn remembered_in(self, home: &Home) -> Self {
        let memory = KnownMasters::of(home);
        self.learnt().addresses = memory.recall(&self.given);
        Self { memory: Some(memory), ..self }
    }

    /// In the order in which they are dialled.
    pub fn addresses(&self) -> Vec<Address> {
        let mut addresses = self.given.to_vec();
        addresses.extend(self.learnt().addresses.iter().filter(|learnt| !self.given.contains(learnt)).cloned());
        addresses
    }

    /// `hearth://host:port,host:port`
    pub fn url(&self) -> String {
        format!("{SCHEME}{self}")
    }

    /// The latest that was met, if there are several masters.
    pub fn leader(&self) -> Option<(MasterId, Term)> {
        self.learnt().leader
    }

    pub(super) fn hear(&self, standing: &Standing) -> Verdict {
        let mut learnt = self.learnt();
        if learnt.cluster.is_some_and(|cluster| cluster != standing.cluster) {
            return Verdict::Stranger;
        }
        if !standing.leads() || standing.term.is_some_and(|term| learnt.leader.is_some_and(|(_, latest)| term < latest))
        {
            return Verdict::Standby;
        }
        let has_had_several = standing.term.is_some() || !learnt.addresses.is_empty();
        let fresh = Learnt {
            addresses: if has_had_several { standing.addresses() } else { Vec::new() },
            cluster: standing.term.map(|_| standing.cluster),
            leader: standing.term.map(|term| (standing.id, term)),
        };
        if let Some(memory) = self.memory.as_ref().filter(|_| fresh.addresses != learnt.addresses) {
            memory.note(&self.given, standing);
        }
        *learnt = fresh;
        Verdict::Leader
    }

    /// None of the cluster's masters is left, so whoever answers next has taken their place.
    pub(super) fn forget_cluster(&self) {
        let mut learnt = self.learnt();
        (learnt.cluster, learnt.leader) = (None, None);
    }

    fn learnt(&self) -> MutexGuard<'_, Learnt> {
        self.learnt.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl FromIterator<Address> for Masters {
    fn from_iter<I: IntoIterator<Item = Address>>(addresses: I) -> Self {
        Self { given: addresses.into_iter().collect(), learnt: Arc::default(), memory: None }
    }
}

impl From<Address> for Masters {
    fn from(address: Address) -> Self {
        Self::from_iter([address])
    }
}

/// The masters that one of them knows, its leader first.
impl From<&Standing> for Masters {
    fn from(standing: &Standing) -> Self {
        let mut known = Vec::from_iter(&standing.masters);
        known.sort_by_key(|master| Some(master.id) != standing.leader);
        let masters = Self::from_iter(known.into_iter().map(|master| master.location.address.clone()));
        masters.learnt().cluster = Some(standing.cluster);
        masters
    }
}

impl FromStr for Masters {
    type Err = InvalidAddress;

    fn from_str(text: &str) -> Result<Self, InvalidAddress> {
        text.split(',').map(|address| Address::parse(address, MASTER_PORT)).collect()
    }
}

impl fmt::Display for Masters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Vec::from_iter(self.addresses().iter().map(Address::to_string)).join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::{Location, MasterInfo};
    use crate::time::Timestamp;

    /// Of master 0, in a cluster of masters on the hosts m0 to m2.
    fn standing(cluster: u64, term: Option<(u64, u64)>, leader: u64) -> Standing {
        let master = |id: u64| MasterInfo {
            id: id.into(),
            location: Location { address: Address { host: format!("m{id}").into(), port: 1 }, web: None },
            votes: true,
        };
        Standing {
            id: 0.into(),
            cluster: cluster.into(),
            term: term.map(|(founded, number)| Term { founded: Timestamp::from_micros(founded), number }),
            leader: Some(leader.into()),
            masters: (0..3).map(master).collect(),
        }
    }

    #[test]
    fn no_leader_of_an_earlier_term_or_of_another_cluster_is_believed() {
        let masters: Masters = "m0:1".parse().unwrap();
        let steps = [
            (standing(7, None, 0), Verdict::Leader),
            (standing(8, None, 0), Verdict::Leader),
            (standing(8, Some((1, 5)), 1), Verdict::Standby),
            (standing(8, Some((1, 5)), 0), Verdict::Leader),
            (standing(8, Some((1, 4)), 0), Verdict::Standby),
            (standing(9, None, 0), Verdict::Stranger),
            (standing(8, Some((2, 1)), 0), Verdict::Leader),
            (standing(8, Some((1, 6)), 0), Verdict::Standby),
            (standing(8, None, 0), Verdict::Leader),
        ];
        for (step, (standing, verdict)) in steps.into_iter().enumerate() {
            assert_eq!(masters.hear(&standing), verdict, "step {step}");
        }
    }

    #[test]
    fn one_address_leads_to_all_until_another_cluster_has_it() {
        let folder = tempfile::tempdir().unwrap();
        let home = Home::at(folder.path()).unwrap();
        let recalled = |given: &str| given.parse::<Masters>().unwrap().remembered_in(&home);
        recalled("hearth://alias:1").hear(&standing(7, Some((1, 1)), 0));
        assert_eq!(recalled("alias:1").url(), "hearth://alias:1,m0:1,m1:1,m2:1");
        assert_eq!(recalled("m1:1, other").to_string(), "m1:1,other:7077,m0:1,m2:1");
        assert_eq!(recalled("other").to_string(), "other:7077");

        let mut last = standing(7, None, 0);
        last.masters.truncate(1);
        recalled("m0:1").hear(&last);
        assert_eq!(recalled("alias:1").to_string(), "alias:1,m0:1");
        recalled("alias:1").hear(&standing(8, None, 0));
        assert_eq!(recalled("alias:1").to_string(), "alias:1");
    }
}
