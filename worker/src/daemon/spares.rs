//! Keepers whose trees are gone, held for a moment in case their owner has more work.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hearth_common::model::user::User;

use super::keeper::{FreeKeeper, Keeper};

/// Work that comes less often than this loses next to nothing by starting a keeper.
pub(super) const SPARE_TIME: Duration = Duration::from_millis(250);
/// Each takes one of the open files that the worker sets aside for itself.
const MAX_SPARES: usize = 8;

/// The oldest first.
#[derive(Default)]
pub(super) struct Spares(VecDeque<Spare>);

struct Spare {
    keeper: FreeKeeper,
    /// The keeper's memory has the keys of this user's applications, and its forks would get them.
    owner: Arc<User>,
    since: Instant,
}

impl Spares {
    pub(super) fn add(&mut self, keeper: FreeKeeper, owner: Arc<User>) {
        if self.0.len() == MAX_SPARES {
            self.0.pop_front();
        }
        self.0.push_back(Spare { keeper, owner, since: Instant::now() });
    }

    /// The newest, so that a surplus runs out of time.
    pub(super) fn take(&mut self, owner: &User) -> Option<Keeper> {
        let newest = self.0.iter().rposition(|spare| *spare.owner == *owner)?;
        self.0.remove(newest)?.keeper.engage()
    }

    pub(super) fn expire(&mut self) {
        self.0.retain(|spare| spare.since.elapsed() < SPARE_TIME);
    }

    pub(super) fn clear(&mut self) {
        self.0.clear();
    }
}
