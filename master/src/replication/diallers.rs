//! What the other masters last said of themselves.
//!
//! The log learns of a master's move only through a majority, and that may need the master that has moved. So each is
//! dialled at the address that it gave last.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use hearth_common::model::ids::MasterId;
use hearth_common::transport::address::Address;

use super::enlistment::Enlistment;

#[derive(Clone, Default)]
pub(super) struct Diallers(Arc<Mutex<BTreeMap<MasterId, Enlistment>>>);

impl Diallers {
    /// Returns whether that is news.
    pub(super) fn note(&self, master: &Enlistment) -> bool {
        self.masters().insert(master.id, master.clone()).as_ref() != Some(master)
    }

    pub(super) fn address_of(&self, id: MasterId) -> Option<Address> {
        self.masters().get(&id).map(|master| master.location.address.clone())
    }

    fn masters(&self) -> MutexGuard<'_, BTreeMap<MasterId, Enlistment>> {
        self.0.lock().expect("a panic ends the process")
    }
}
