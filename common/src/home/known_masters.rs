//! The masters that commands and workers have met, so that one address still finds the cluster when that one is down.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::Home;
use crate::access::secret::replace_private_file;
use crate::model::ids::MasterId;
use crate::protocol::Standing;
use crate::transport::address::Address;

/// The file holds nothing that the next leader does not say again, so one that cannot be read counts as empty.
#[derive(Clone, Debug)]
pub struct KnownMasters(PathBuf);

/// One that has several masters, or has had. The last that is left need not be one that anybody was given.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct KnownCluster {
    pub cluster: MasterId,
    pub last_seen: LastSeen,
    /// The addresses under which it was asked for, which may be aliases or those of masters that have gone.
    given: BTreeSet<Address>,
    pub masters: Vec<Address>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum LastSeen {
    Single,
    Several,
    /// None of its masters answered, and a master of another cluster did in their place. They may yet come back.
    Replaced,
}

impl KnownCluster {
    fn is_at_any(&self, addresses: &[Address]) -> bool {
        self.given.iter().chain(&self.masters).any(|address| addresses.contains(address))
    }
}

impl KnownMasters {
    pub fn of(home: &Home) -> Self {
        Self(home.path().join("known-masters.json"))
    }

    /// The cluster that any of these addresses is known of.
    pub(crate) fn recall(&self, given: &[Address]) -> Option<KnownCluster> {
        self.read().into_iter().find(|known| known.is_at_any(given))
    }

    /// Dialling `given` has led to that master.
    pub fn note(&self, given: &[Address], standing: &Standing) {
        let last_seen = if standing.term.is_some() { LastSeen::Several } else { LastSeen::Single };
        let taken = [given, &standing.addresses()].concat();
        self.edit(|clusters| {
            let same = clusters.extract_if(.., |known| known.cluster == standing.cluster).next();
            // A single master may be one of several that has lost its state folder, so it takes no address from them.
            let yields = |other: &KnownCluster| last_seen == LastSeen::Several || other.last_seen == LastSeen::Single;
            for other in clusters.iter_mut().filter(|other| yields(other)) {
                other.given.retain(|address| !taken.contains(address));
                other.masters.retain(|address| !taken.contains(address));
            }
            clusters.retain(|other| !other.masters.is_empty());
            if last_seen == LastSeen::Several || same.is_some() {
                let given = same.into_iter().flat_map(|known| known.given).chain(given.to_vec()).collect();
                clusters.push(KnownCluster {
                    cluster: standing.cluster,
                    last_seen,
                    given,
                    masters: standing.addresses(),
                });
            }
        });
    }

    pub(crate) fn note_replaced(&self, cluster: MasterId) {
        self.edit(|clusters| {
            for known in clusters.iter_mut().filter(|known| known.cluster == cluster) {
                known.last_seen = LastSeen::Replaced;
            }
        });
    }

    fn edit(&self, change: impl FnOnce(&mut Vec<KnownCluster>)) {
        let earlier = self.read();
        let mut clusters = earlier.clone();
        change(&mut clusters);
        if clusters != earlier {
            let text = serde_json::to_string(&clusters).expect("it has no map");
            replace_private_file(&self.0, &text)
                .unwrap_or_else(|error| log::debug!("cannot remember the masters: {error}"));
        }
    }

    fn read(&self) -> Vec<KnownCluster> {
        fs::read(&self.0).ok().and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or_default()
    }
}
