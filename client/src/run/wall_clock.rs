//! A driver counts in steady time, so that a machine which sleeps loses no lease. Its history tells the wall clock's.

use std::time::Duration;

use hearth_common::model::history::Event;
use hearth_common::time::Timestamp;

/// A smaller difference between the clocks comes of reading them one after the other, or of slow drift.
const MIN_STEP: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct WallClock {
    /// Both clocks at the last look before each step and, for the wall clock, as if it had stepped by then.
    steps: Vec<(Timestamp, Timestamp)>,
    last_look: Timestamp,
}

impl WallClock {
    /// Call it before the driver is given the time `steady`.
    pub(super) fn compare(&mut self, steady: Timestamp, wall: Timestamp) {
        let expected = self.of(steady);
        if expected.since(wall).max(wall.since(expected)) >= MIN_STEP {
            self.steps.push((self.last_look, wall - steady.since(self.last_look)));
        }
        self.last_look = steady;
    }

    fn of(&self, steady: Timestamp) -> Timestamp {
        let step = self.steps.iter().rfind(|(before, _)| *before < steady);
        step.map_or(steady, |(before, wall)| *wall + steady.since(*before))
    }

    pub(super) fn convert(&self, event: &mut Event) {
        match event {
            Event::Attempt(attempt) => {
                attempt.started = self.of(attempt.started);
                attempt.finished = attempt.finished.map(|finished| self.of(finished));
            }
            Event::Allocation { at, .. } | Event::Notice { at, .. } => *at = self.of(*at),
            Event::Planned(_) | Event::StageChanged { .. } | Event::LateUsage { .. } | Event::Invalidated { .. } => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_before_a_step_stay_and_later_ones_follow_it() {
        let at = |seconds: u64| Timestamp::from_micros(seconds * 1_000_000);
        let mut clock = WallClock::default();
        for (steady, wall) in [(100, 100), (101, 101), (102, 28_902), (103, 28_903), (104, 50)] {
            clock.compare(at(steady), at(wall));
        }
        assert_eq!([101, 102, 103, 104].map(|steady| clock.of(at(steady))), [101, 28_902, 28_903, 50].map(at));
    }
}
