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
struct KnownCluster {
    cluster: MasterId,
    /// The addresses under which it was asked for, which may be aliases or those of masters that have gone.
    given: BTreeSet<Address>,
    masters: Vec<Address>,
}

impl KnownMasters {
    pub fn of(home: &Home) -> Self {
        Self(home.path().join("known-masters.json"))
    }

    /// The masters of the cluster that any of these addresses is known of.
    pub fn recall(&self, given: &[Address]) -> Vec<Address> {
        let is_meant = |known: &KnownCluster| known.given.iter().chain(&known.masters).any(|it| given.contains(it));
        self.read().into_iter().find(is_meant).map(|known| known.masters).unwrap_or_default()
    }

    /// Dialling `given` has led to that master.
    pub fn note(&self, given: &[Address], standing: &Standing) {
        let earlier = self.read();
        let (same, mut clusters): (Vec<_>, _) = earlier.iter().cloned().partition(|it| it.cluster == standing.cluster);
        for other in &mut clusters {
            other.given.retain(|address| !given.contains(address));
            other.masters.retain(|address| !given.contains(address));
        }
        clusters.retain(|other| !other.masters.is_empty());
        if standing.term.is_some() || !same.is_empty() {
            let given = same.into_iter().flat_map(|known| known.given).chain(given.to_vec()).collect();
            clusters.push(KnownCluster { cluster: standing.cluster, given, masters: standing.addresses() });
        }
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
