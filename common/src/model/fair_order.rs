//! Who is served next. The master orders queues and applications by it, and a driver its task sets.
//! It is the order of Hadoop's fair scheduler.

/// Where one claimant stands. The least is served first; the caller breaks ties by start time, then name.
///
/// It is compared at every grant, so it holds the bits of its fractions, which sort as they do since none is negative.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Standing {
    /// Usage over the guaranteed amount while that is below 1, else infinity. With no demand it is above even that.
    guarantee_met: u64,
    /// With no weight it is the usage, placed above all others.
    weighted_usage: u64,
}

/// No fraction has the sign bit, so setting it moves a value behind all that lack it.
const LAST: u64 = 1 << 63;

impl Standing {
    pub const FIRST: Self = Self { guarantee_met: 0, weighted_usage: 0 };

    pub fn new(usage: u64, minimum: u64, demand: u64, weight: f64) -> Self {
        let guaranteed = minimum.min(demand);
        let guarantee_met = (usage < guaranteed).then(|| usage as f64 / guaranteed as f64);
        let standing = Self::with_demand(guarantee_met, usage as f64, weight);
        if demand == 0 { Self { guarantee_met: LAST, ..standing } } else { standing }
    }

    /// For one that wants more. `guarantee_met` is the fraction that it has of its minimum, while that is below 1.
    pub fn with_demand(guarantee_met: Option<f64>, usage: f64, weight: f64) -> Self {
        Self {
            guarantee_met: guarantee_met.unwrap_or(f64::INFINITY).to_bits(),
            weighted_usage: if weight > 0.0 { (usage / weight).to_bits() } else { usage.to_bits() | LAST },
        }
    }
}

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
