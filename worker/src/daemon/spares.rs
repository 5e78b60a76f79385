//! Keepers whose trees are gone, held for a moment in case their owner has more work.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hearth_common::model::user::User;

use super::keeper::{FreeKeeper, Keeper};
use crate::keeper::protocol::Kind;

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
    /// Of its last order, whose child may have stayed.
    kind: Kind,
    since: Instant,
}

impl Spares {
    pub(super) fn add(&mut self, keeper: FreeKeeper, owner: Arc<User>, kind: Kind) {
        if self.0.len() == MAX_SPARES {
            self.0.pop_front();
        }
        self.0.push_back(Spare { keeper, owner, kind, since: Instant::now() });
    }

    /// The newest, so that a surplus runs out of time.
    pub(super) fn take(&mut self, owner: &User, kind: Kind) -> Option<Keeper> {
        let newest = self.0.iter().rposition(|spare| *spare.owner == *owner && spare.kind == kind)?;
        self.0.remove(newest)?.keeper.engage()
    }

    pub(super) fn expire(&mut self) {
        self.0.retain(|spare| spare.since.elapsed() < SPARE_TIME);
    }

    /// Leaves nothing to do in the background, for a program that is about to end.
    pub(super) fn clear(&mut self) {
        self.0.drain(..).for_each(|spare| spare.keeper.dismiss());
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use rustix::process::Signal;

    use super::*;
    use crate::system::process::table::Process;

    fn user(name: &str) -> Arc<User> {
        User::holder_of_secret(name.parse().unwrap()).into()
    }

    /// Like a keeper, `cat` waits on its socket.
    fn add(spares: &mut Spares, owner: &str) -> Process {
        let keeper = Keeper::spawn(Command::new("cat")).unwrap();
        let process = keeper.process();
        spares.add(FreeKeeper::new(keeper), user(owner), Kind::BuiltIn);
        process
    }

    fn take(spares: &mut Spares, owner: &str) -> Option<u32> {
        spares.take(&user(owner), Kind::BuiltIn).map(|keeper| keeper.process().pid)
    }

    #[tokio::test]
    async fn a_spare_serves_its_own_user_and_kind_of_work_alone() {
        let mut spares = Spares::default();
        let [older, newer, _] = ["a", "a", "b"].map(|owner| add(&mut spares, owner).pid);
        assert!(spares.take(&user("a"), Kind::Driver).is_none());
        assert_eq!(["c", "a", "a", "a"].map(|owner| take(&mut spares, owner)), [None, Some(newer), Some(older), None]);
    }

    #[tokio::test]
    async fn a_spare_that_was_killed_or_stopped_is_reaped_and_gets_no_order() {
        for (signal, state) in [(Signal::KILL, b'Z'), (Signal::STOP, b'T')] {
            let mut spares = Spares::default();
            let spare = add(&mut spares, "a");
            spare.signal(signal);
            while Process::read(spare.pid).unwrap().state != state {
                std::thread::yield_now();
            }
            assert_eq!((take(&mut spares, "a"), Process::read(spare.pid)), (None, None));
        }
    }

    #[tokio::test]
    async fn one_too_many_ends_the_oldest() {
        let mut spares = Spares::default();
        let added = Vec::from_iter((0..=MAX_SPARES).map(|_| add(&mut spares, "a")));
        assert_eq!([0, 1].map(|position| Process::read(added[position].pid).is_some()), [false, true]);
    }
}
