//! Keeps a connection to the master: heartbeats, noticing silence, and dialling again.

use std::time::Duration;

use hearth_common::protocol::{Timers, heartbeat_interval};
use hearth_common::time::Timestamp;
use hearth_common::transport::backoff::Backoff;

const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(super) struct MasterLink {
    state: State,
    lease: Duration,
    backoff: Backoff,
    was_connected: bool,
    was_attached: bool,
    away_since: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug)]
enum State {
    Pausing {
        until: Timestamp,
    },
    Dialling,
    /// Connected, and waiting for the master's answer. It sends heartbeats while it spreads a large upload.
    Greeting {
        heard_at: Timestamp,
    },
    Attached {
        heard_at: Timestamp,
        heartbeat_at: Timestamp,
    },
}

pub(super) enum MasterStep {
    Dial,
    Heartbeat,
}

impl MasterLink {
    pub(super) fn new(now: Timestamp) -> Self {
        let (state, lease) = (State::Pausing { until: now }, Timers::default().lease);
        Self {
            state,
            lease,
            backoff: Backoff::eager(SHORTEST_PAUSE),
            was_connected: false,
            was_attached: false,
            away_since: None,
        }
    }

    pub(super) fn lease(&self) -> Duration {
        self.lease
    }

    pub(super) fn is_attached(&self) -> bool {
        matches!(self.state, State::Attached { .. })
    }

    pub(super) fn was_connected(&self) -> bool {
        self.was_connected
    }

    pub(super) fn was_attached(&self) -> bool {
        self.was_attached
    }

    pub(super) fn away_since(&self) -> Option<Timestamp> {
        self.away_since
    }

    pub(super) fn handle_connected(&mut self, now: Timestamp) {
        self.was_connected = true;
        self.state = State::Greeting { heard_at: now };
    }

    pub(super) fn handle_attached(&mut self, lease: Duration, now: Timestamp) {
        self.state = State::Attached { heard_at: now, heartbeat_at: now + heartbeat_interval(lease) };
        (self.lease, self.away_since, self.was_attached) = (lease, None, true);
        self.backoff.reset();
    }

    pub(super) fn handle_message(&mut self, now: Timestamp) {
        if let State::Greeting { heard_at } | State::Attached { heard_at, .. } = &mut self.state {
            *heard_at = now;
        }
    }

    pub(super) fn handle_failure(&mut self, now: Timestamp) {
        self.away_since.get_or_insert(now);
        self.state =
            State::Pausing { until: now + self.backoff.fail(LONGEST_PAUSE.min(heartbeat_interval(self.lease))) };
    }

    pub(super) fn poll(&mut self, now: Timestamp) -> Option<MasterStep> {
        if self.stale_at().is_some_and(|stale_at| stale_at <= now) {
            self.handle_failure(now);
        }
        match &mut self.state {
            State::Pausing { until } if *until <= now => {
                self.state = State::Dialling;
                Some(MasterStep::Dial)
            }
            State::Attached { heartbeat_at, .. } if *heartbeat_at <= now => {
                *heartbeat_at = now + heartbeat_interval(self.lease);
                Some(MasterStep::Heartbeat)
            }
            _ => None,
        }
    }

    pub(super) fn deadline(&self) -> Option<Timestamp> {
        match self.state {
            State::Pausing { until } => Some(until),
            State::Attached { heartbeat_at, .. } => self.stale_at().min(Some(heartbeat_at)),
            State::Dialling | State::Greeting { .. } => self.stale_at(),
        }
    }

    /// A silent connection is replaced while there is still time to save the lease.
    fn stale_at(&self) -> Option<Timestamp> {
        match self.state {
            State::Greeting { heard_at } | State::Attached { heard_at, .. } => Some(heard_at + self.lease / 2),
            State::Pausing { .. } | State::Dialling => None,
        }
    }
}
