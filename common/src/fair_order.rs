//! Who is served next. The master orders queues and applications by it, and a driver its task sets.
//! It is the order of Hadoop's fair scheduler.

use std::cmp::Ordering;

/// Where one claimant stands. The least is served first; the caller breaks ties by start time, then name.
#[derive(Clone, Copy, Debug)]
pub struct Standing {
    has_no_demand: bool,
    /// Usage over the guaranteed amount, while that is below 1.
    guarantee_met: f64,
    is_weightless: bool,
    weighted_usage: f64,
}

impl Standing {
    pub fn new(usage: u64, minimum: u64, demand: u64, weight: f64) -> Self {
        let guaranteed = minimum.min(demand);
        let guarantee_met = (usage < guaranteed).then(|| usage as f64 / guaranteed as f64);
        Self { has_no_demand: demand == 0, ..Self::with_demand(guarantee_met, usage as f64, weight) }
    }

    /// For one that wants more. `guarantee_met` is the fraction that it has of its minimum, while that is below 1.
    pub fn with_demand(guarantee_met: Option<f64>, usage: f64, weight: f64) -> Self {
        let is_weightless = weight <= 0.0;
        Self {
            has_no_demand: false,
            guarantee_met: guarantee_met.unwrap_or(f64::INFINITY),
            is_weightless,
            weighted_usage: if is_weightless { usage } else { usage / weight },
        }
    }
}

impl Ord for Standing {
    fn cmp(&self, other: &Self) -> Ordering {
        (self.has_no_demand.cmp(&other.has_no_demand))
            .then(self.guarantee_met.total_cmp(&other.guarantee_met))
            .then(self.is_weightless.cmp(&other.is_weightless))
            .then(self.weighted_usage.total_cmp(&other.weighted_usage))
    }
}

impl PartialOrd for Standing {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Standing {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Standing {}

#[cfg(test)]
mod tests {
    use super::*;

    /// Figures after Apache Hadoop's `FairSharePolicy`.
    #[test]
    fn who_goes_first() {
        let cases = [
            ("the smaller fraction of a minimum", (50, 100, 1000, 1.0), (8, 10, 1000, 1.0)),
            ("below a minimum, whatever the usage", (50, 100, 1000, 1.0), (1, 0, 1000, 1.0)),
            ("a minimum counts only up to the demand", (10, 0, 1000, 1.0), (20, 100, 20, 1.0)),
            ("any demand before none", (500, 0, 1000, 1.0), (0, 0, 0, 1.0)),
            ("usage over weight", (30, 0, 1000, 2.0), (20, 0, 1000, 1.0)),
            ("any weight before none", (500, 0, 1000, 1.0), (0, 0, 1000, 0.0)),
            ("usage among the weightless", (2, 0, 1000, 0.0), (4, 0, 1000, 0.0)),
            ("usage among equal fractions", (5, 10, 1000, 1.0), (50, 100, 1000, 1.0)),
        ];
        let standing = |(usage, minimum, demand, weight)| Standing::new(usage, minimum, demand, weight);
        for (rule, first, second) in cases {
            assert!(standing(first) < standing(second), "{rule}");
        }
    }
}
