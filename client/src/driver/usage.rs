//! What a stage's attempts used, beside what each asked for.

use std::time::Duration;

use hearth_common::model::resources::Resources;
use hearth_common::model::usage::AttemptUsage;

/// Starting and ending make up too much of a shorter attempt to tell how many cores it keeps busy.
const SHORTEST_TELLING_ATTEMPT: Duration = Duration::from_secs(1);
/// A request counts as far too large from these multiples of the use on.
const CORES_EXCESS: f64 = 3.0;
const MEMORY_EXCESS: u64 = 4;
/// A smaller surplus keeps no other task from running.
const SMALLEST_MEMORY_SURPLUS: u64 = 256 << 20;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct StageUsage {
    asked_cores: u32,
    asked_memory: u64,
    cpu: Duration,
    /// The most cores that an attempt kept busy, on average over its life.
    busiest: Option<f64>,
    peak_memory: Option<u64>,
    has_unknown_peak: bool,
}

/// What each task asked for, and the most that any used.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Excess {
    Cores { asked: u32, used: f64 },
    Memory { asked: u64, used: u64 },
}

impl StageUsage {
    pub(crate) fn new(asked: &Resources) -> Self {
        Self { asked_cores: asked.cores, asked_memory: asked.memory, ..Self::default() }
    }

    pub(crate) fn add(&mut self, usage: AttemptUsage, duration: Duration) {
        self.cpu = self.cpu.saturating_add(usage.cpu);
        if duration >= SHORTEST_TELLING_ATTEMPT {
            self.busiest = Some(usage.cpu.div_duration_f64(duration).max(self.busiest.unwrap_or(0.0)));
        }
        self.peak_memory = self.peak_memory.max(usage.peak_memory);
        self.has_unknown_peak |= usage.peak_memory.is_none();
    }

    pub(crate) fn cpu(&self) -> Duration {
        self.cpu
    }

    pub(crate) fn peak_memory(&self) -> Option<u64> {
        self.peak_memory
    }

    pub(crate) fn excesses(&self) -> impl Iterator<Item = Excess> {
        self.excess_of_cores().into_iter().chain(self.excess_of_memory())
    }

    fn excess_of_cores(&self) -> Option<Excess> {
        let (asked, used) = (self.asked_cores, self.busiest?);
        (asked > 1 && used * CORES_EXCESS <= f64::from(asked)).then_some(Excess::Cores { asked, used })
    }

    fn excess_of_memory(&self) -> Option<Excess> {
        let (asked, used) = (self.asked_memory, self.peak_memory.filter(|_| !self.has_unknown_peak)?);
        let is_far_more = used <= asked / MEMORY_EXCESS && asked - used >= SMALLEST_MEMORY_SURPLUS;
        is_far_more.then_some(Excess::Memory { asked, used })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    /// Each attempt is its milliseconds, its milliseconds of CPU, and its peak in MiB.
    fn excesses(cores: u32, mebibytes: u64, attempts: &[(u64, u64, Option<u64>)]) -> Vec<Excess> {
        let mut stage = StageUsage::new(&Resources::new(cores, mebibytes * MIB));
        for (millis, cpu_millis, peak) in attempts {
            let usage = AttemptUsage { cpu: Duration::from_millis(*cpu_millis), peak_memory: peak.map(|it| it * MIB) };
            stage.add(usage, Duration::from_millis(*millis));
        }
        stage.excesses().collect()
    }

    #[test]
    fn cores_are_in_excess_only_if_no_attempt_of_some_length_came_near_them() {
        assert_eq!(excesses(4, 0, &[(2_000, 2_000, None)]), [Excess::Cores { asked: 4, used: 1.0 }]);
        assert_eq!(excesses(4, 0, &[(2_000, 2_000, None), (2_000, 7_000, None)]), []);
        assert_eq!(excesses(2, 0, &[(2_000, 2_000, None)]), []);
        assert_eq!(excesses(1, 0, &[(2_000, 0, None)]), []);
        assert_eq!(excesses(4, 0, &[(20, 1, None)]), []);
    }

    #[test]
    fn memory_is_in_excess_only_if_every_peak_is_known_to_be_far_below_it() {
        let excess = Excess::Memory { asked: 2_048 * MIB, used: 500 * MIB };
        assert_eq!(excesses(1, 2_048, &[(1, 1, Some(500)), (1, 1, Some(5))]), [excess]);
        assert_eq!(excesses(1, 2_048, &[(1, 1, Some(600)), (1, 1, Some(5))]), []);
        assert_eq!(excesses(1, 2_048, &[(1, 1, None), (1, 1, Some(5))]), []);
        assert_eq!(excesses(1, 200, &[(1, 1, Some(5))]), []);
        assert_eq!(excesses(1, 0, &[(1, 1, Some(5))]), []);
    }
}
