//! What a peer knows of its cluster's masters: the addresses that it was given, and what they have told it.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde::{Deserialize, Serialize};

use super::QuietStream;
use super::address::{Address, InvalidAddress, MASTER_PORT, SCHEME};
use super::local::SocketFolder;
use crate::home::Home;
use crate::home::known_masters::{KnownMasters, LastSeen};
use crate::model::ids::MasterId;
use crate::protocol::{Standing, Term};

/// Clones share what they learn. It shows as a list with commas, which parses again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Masters {
    given: Arc<[Address]>,
    learnt: Arc<Mutex<Learnt>>,
    #[serde(skip)]
    memory: Option<KnownMasters>,
    sockets: Option<SocketFolder>,
}

/// A master that has never had a fellow is dialled only as it was given.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Learnt {
    addresses: Vec<Address>,
    loyalty: Loyalty,
    /// The latest that was met.
    leader: Option<(MasterId, Term)>,
}

/// Which cluster's masters a peer believes.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
enum Loyalty {
    /// Any: it knows of a single master at most.
    #[default]
    Any,
    /// This process has met that cluster of several masters, and may have work in it. It believes no other.
    Only(MasterId),
    /// Its home remembers that cluster, which counts for as long as one of its masters answers.
    Preferred(MasterId),
    /// None of that cluster's masters answered. Whoever is at a given address is believed, and failing that they are.
    Fallback(MasterId),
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
    /// One that runs from `home` is dialled at its socket.
    pub fn remembered_in(self, home: &Home) -> Self {
        let memory = KnownMasters::of(home);
        if let Some(known) = memory.recall(&self.given) {
            let loyalty = match known.last_seen {
                LastSeen::Single => Loyalty::Any,
                LastSeen::Several => Loyalty::Preferred(known.cluster),
                LastSeen::Replaced => Loyalty::Fallback(known.cluster),
            };
            *self.learnt() = Learnt { addresses: known.masters, loyalty, leader: None };
        }
        Self { memory: Some(memory), ..self }.with_sockets_in(home.run_dir())
    }

    /// A master that [listens in `folder`](super::Listener::also_in) is dialled there.
    pub fn with_sockets_in(self, folder: PathBuf) -> Self {
        Self { sockets: Some(SocketFolder(folder)), ..self }
    }

    /// Goes on from what an earlier program of this process had learnt, whose work it takes over.
    pub fn succeed(&self, earlier: &Self) {
        let learnt = earlier.learnt().clone();
        if let Loyalty::Only(_) = learnt.loyalty {
            *self.learnt() = learnt;
        }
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

    pub(super) fn connect_locally(&self, address: &Address) -> Option<QuietStream> {
        self.sockets.as_ref()?.connect(address)
    }

    pub(super) fn hear(&self, address: &Address, standing: &Standing) -> Verdict {
        let mut learnt = self.learnt();
        match learnt.loyalty {
            Loyalty::Any => {}
            Loyalty::Only(own) | Loyalty::Preferred(own) | Loyalty::Fallback(own) if own == standing.cluster => {}
            Loyalty::Fallback(_) if self.given.contains(address) => match standing.term {
                // The learnt addresses stay, since this may be a wiped master that exits once its fellows are back.
                None if standing.leads() => return Verdict::Leader,
                None => return Verdict::Standby,
                Some(_) => learnt.loyalty = Loyalty::Preferred(standing.cluster),
            },
            Loyalty::Only(_) | Loyalty::Preferred(_) | Loyalty::Fallback(_) => return Verdict::Stranger,
        }
        if !standing.leads() || standing.term.is_some_and(|term| learnt.leader.is_some_and(|(_, latest)| term < latest))
        {
            return Verdict::Standby;
        }
        if standing.term.is_some() || !learnt.addresses.is_empty() {
            *learnt = Learnt {
                addresses: standing.addresses(),
                loyalty: standing.term.map_or(Loyalty::Any, |_| Loyalty::Only(standing.cluster)),
                leader: standing.term.map(|term| (standing.id, term)),
            };
            if let Some(memory) = &self.memory {
                memory.note(&self.given, standing);
            }
        }
        Verdict::Leader
    }

    /// No master of the cluster answers, and a stranger does at `address`. Returns whether it is believed from now on.
    pub(super) fn settle_for(&self, address: &Address) -> bool {
        let mut learnt = self.learnt();
        let Loyalty::Preferred(cluster) = learnt.loyalty else { return false };
        if !self.given.contains(address) {
            return false;
        }
        learnt.loyalty = Loyalty::Fallback(cluster);
        if let Some(memory) = &self.memory {
            memory.note_replaced(cluster);
        }
        true
    }

    fn learnt(&self) -> MutexGuard<'_, Learnt> {
        self.learnt.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl FromIterator<Address> for Masters {
    fn from_iter<I: IntoIterator<Item = Address>>(addresses: I) -> Self {
        Self { given: addresses.into_iter().collect(), learnt: Arc::default(), memory: None, sockets: None }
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
        masters.learnt().loyalty = Loyalty::Only(standing.cluster);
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

    fn at(host: &str) -> Address {
        Address { host: host.to_owned().into(), port: 1 }
    }

    /// Of master 0, in a cluster of masters on the hosts m0 to m2.
    fn standing(cluster: u64, term: Option<(u64, u64)>, leader: u64) -> Standing {
        let master = |id: u64| MasterInfo {
            id: id.into(),
            location: Location { address: at(&format!("m{id}")), web: None },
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

    fn single(cluster: u64) -> Standing {
        let mut single = standing(cluster, None, 0);
        single.masters.truncate(1);
        single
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
            assert_eq!(masters.hear(&at("m0"), &standing), verdict, "step {step}");
        }
    }

    #[test]
    fn a_cluster_that_was_met_is_never_given_up() {
        let masters: Masters = "m0:1".parse().unwrap();
        masters.hear(&at("m0"), &standing(7, Some((1, 1)), 0));
        let restarted: Masters = "m0:1".parse().unwrap();
        restarted.succeed(&masters);
        for masters in [masters, restarted] {
            assert!(!masters.settle_for(&at("m0")));
            assert_eq!(masters.hear(&at("m0"), &single(8)), Verdict::Stranger);
            assert_eq!(masters.to_string(), "m0:1,m1:1,m2:1");
        }
    }

    #[test]
    fn one_address_leads_to_all_until_another_cluster_has_it() {
        let folder = tempfile::tempdir().unwrap();
        let home = Home::at(folder.path()).unwrap();
        let recalled = |given: &str| given.parse::<Masters>().unwrap().remembered_in(&home);
        recalled("hearth://alias:1").hear(&at("alias"), &standing(7, Some((1, 1)), 0));
        assert_eq!(recalled("alias:1").url(), "hearth://alias:1,m0:1,m1:1,m2:1");
        assert_eq!(recalled("m1:1, other").to_string(), "m1:1,other:7077,m0:1,m2:1");
        assert_eq!(recalled("other").to_string(), "other:7077");

        recalled("m0:1").hear(&at("m0"), &single(7));
        assert_eq!(recalled("alias:1").to_string(), "alias:1,m0:1");
        assert_eq!(recalled("alias:1").hear(&at("alias"), &single(8)), Verdict::Leader);
        assert_eq!(recalled("alias:1").to_string(), "alias:1");
    }

    #[test]
    fn a_remembered_cluster_yields_only_while_none_of_its_masters_answers() {
        let folder = tempfile::tempdir().unwrap();
        let home = Home::at(folder.path()).unwrap();
        let recalled = || "m0:1".parse::<Masters>().unwrap().remembered_in(&home);
        let (own, wiped) = (standing(7, Some((1, 1)), 0), single(8));
        recalled().hear(&at("m0"), &own);
        KnownMasters::of(&home).note(&[at("m0")], &wiped);
        assert_eq!(recalled().hear(&at("m0"), &wiped), Verdict::Stranger);

        assert!(!recalled().settle_for(&at("m1")), "nobody has asked for that address");
        assert!(recalled().settle_for(&at("m0")));
        assert_eq!(recalled().hear(&at("m0"), &wiped), Verdict::Leader);
        assert_eq!(recalled().hear(&at("m1"), &wiped), Verdict::Stranger);
        assert_eq!(recalled().to_string(), "m0:1,m1:1,m2:1");
        assert_eq!(recalled().hear(&at("m1"), &own), Verdict::Leader);
        assert_eq!(recalled().hear(&at("m0"), &wiped), Verdict::Stranger);

        let masters = recalled();
        assert!(masters.settle_for(&at("m0")));
        assert_eq!(masters.hear(&at("m0"), &standing(9, Some((2, 1)), 1)), Verdict::Standby);
        assert_eq!(masters.hear(&at("m1"), &standing(9, Some((2, 1)), 0)), Verdict::Leader);
        assert_eq!(recalled().hear(&at("m1"), &own), Verdict::Stranger);
    }
}
