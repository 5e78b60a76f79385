//! Timers as data.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use hearth_common::model::ids::{AppId, Epoch, ExecutorId, ProfileId, WorkerId};
use hearth_common::time::Timestamp;

use super::effect::Ticket;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Timer {
    WorkerSilence(WorkerId),
    Redial(WorkerId),
    DrainDeadline(WorkerId),
    Lease(AppId),
    TimeLimit(AppId),
    Dependencies(AppId),
    Warning(AppId),
    Explain(AppId),
    Backoff(AppId, ProfileId),
    KillExecutor(AppId, ExecutorId),
    StartDriver(AppId),
    KillDriver(WorkerId, AppId, Epoch),
    Watch(AppId, Ticket),
}

#[derive(Default)]
pub(super) struct TimerTable {
    deadlines: BTreeMap<Timer, Timestamp>,
    soonest_first: BTreeSet<(Timestamp, Timer)>,
}

impl TimerTable {
    pub(super) fn set(&mut self, timer: Timer, at: Timestamp) {
        self.cancel(&timer);
        self.deadlines.insert(timer.clone(), at);
        self.soonest_first.insert((at, timer));
    }

    pub(super) fn cancel(&mut self, timer: &Timer) {
        if let Some((timer, at)) = self.deadlines.remove_entry(timer) {
            self.soonest_first.remove(&(at, timer));
        }
    }

    pub(super) fn is_set(&self, timer: &Timer) -> bool {
        self.deadlines.contains_key(timer)
    }

    pub(super) fn next_deadline(&self) -> Option<Timestamp> {
        self.soonest_first.first().map(|(at, _)| *at)
    }

    pub(super) fn pop_due(&mut self, now: Timestamp) -> Option<Timer> {
        self.next_deadline().filter(|at| *at <= now)?;
        let (_, timer) = self.soonest_first.pop_first()?;
        self.deadlines.remove(&timer);
        Some(timer)
    }
}

/// How long a peer has been quiet. The timeout runs in two halves, and the second starts only when the master has
/// seen the first run out. So a master that wakes from a freeze reads its connections before it blames anyone.
#[derive(Clone, Copy)]
pub(super) enum Silence {
    Since(Timestamp),
    Suspected,
}

impl Silence {
    pub(super) fn is_suspected(self) -> bool {
        matches!(self, Self::Suspected)
    }

    /// When to check again, or `None` if the timeout has run out.
    pub(super) fn check(&mut self, timeout: Duration, now: Timestamp) -> Option<Timestamp> {
        let half = timeout / 2;
        match *self {
            Self::Since(heard) if heard + half > now => Some(heard + half),
            Self::Since(_) => {
                *self = Self::Suspected;
                Some(now + half)
            }
            Self::Suspected => None,
        }
    }
}

/// `first` for the first attempt, and twice as long for each one after it, up to `most`.
pub(super) fn doubling_delay(first: Duration, attempt: u32, most: Duration) -> Duration {
    first.saturating_mul(2u32.saturating_pow(attempt.saturating_sub(1))).min(most)
}

/// The earlier of two deadlines, where `None` is never.
pub(super) fn earliest(a: Option<Timestamp>, b: Option<Timestamp>) -> Option<Timestamp> {
    a.into_iter().chain(b).min()
}
