//! Who goes first inside a queue, under each policy.

use std::cmp::{Ordering, Reverse};

use hearth_common::model::fair_order::Standing;
use hearth_common::model::resources::ResourceKind;
use hearth_common::time::Timestamp;
use hearth_common::view::Policy;

use super::amounts::{Amounts, narrow_u64};
use super::bounds::Bounds;
use super::usage::RecentUse;

/// The least is served first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    pub merit: Merit,
    /// Breaks ties between users. It is no part of the merit, or executors would move whenever two users' uses cross.
    pub recent_use: RecentUse,
    /// Breaks the other ties. Named queues have none, and tie by name.
    pub seniority: Seniority,
}

impl Rank {
    /// For a member that is compared with no other.
    pub(super) const ALONE: Self = Self {
        merit: Merit { priority: Reverse(0), standings: [Standing::FIRST; 2] },
        recent_use: RecentUse::NONE,
        seniority: Seniority { due: Timestamp::from_micros(0), arrival: 0 },
    };
}

/// The fair order itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Merit {
    priority: Reverse<i32>,
    /// The second standing is that of the resource which is next in use, under `drf`.
    standings: [Standing; 2],
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Seniority {
    /// Among those that wait for their first executor, the earliest goes first.
    pub due: Timestamp,
    pub arrival: u64,
}

/// A queue or an application, as its parent sees it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Contender<'a> {
    pub usage: &'a Amounts,
    pub demand: &'a Amounts,
    pub min: Option<&'a Bounds>,
    pub weight: f64,
    pub priority: i32,
    /// Under `fifo` this is the whole order, since [`App::place`](super::app::App::place) allows for priorities.
    pub place: u64,
    pub recent_use: RecentUse,
    pub seniority: Seniority,
}

/// The one resource by which a minimum is judged.
#[derive(Clone, Copy, Debug)]
pub(super) struct Guarantee<'a> {
    pub kind: &'a ResourceKind,
    /// The minimum, or the demand if that is less.
    pub amount: u128,
}

impl<'a> Contender<'a> {
    pub(super) fn rank(&self, policy: Policy, cluster: &Amounts) -> Rank {
        Rank { merit: self.merit(policy, cluster, None), recent_use: self.recent_use, seniority: self.seniority }
    }

    /// Where one resource is `contested`, only the use of that counts.
    pub(super) fn merit(&self, policy: Policy, cluster: &Amounts, contested: Option<&ResourceKind>) -> Merit {
        let measures = match (policy, contested) {
            (Policy::Fifo, _) => [self.place as f64, 0.0],
            (_, Some(kind)) => [self.usage.get(kind) as f64, 0.0],
            (Policy::Fair, None) => [self.usage.cores as f64, 0.0],
            (Policy::Drf, None) => self.largest_fractions(cluster),
        };
        let unmet = self.unmet_guarantee(policy, cluster);
        let met = unmet.map(|guarantee| self.usage.get(guarantee.kind) as f64 / guarantee.amount as f64);
        let standings = measures.map(|usage| Standing::with_demand(met, usage, self.weight));
        Merit { priority: Reverse(if policy == Policy::Fifo { 0 } else { self.priority }), standings }
    }

    /// Whether this goes before `other` however much it holds, so that `other` has only what this leaves.
    pub(super) fn shuts_out(&self, other: &Self, policy: Policy) -> bool {
        match self.priority.cmp(&other.priority) {
            _ if policy == Policy::Fifo => self.place < other.place,
            Ordering::Equal => self.weight > 0.0 && other.weight <= 0.0,
            by_priority => by_priority.is_gt(),
        }
    }

    /// Of the resources that have a minimum and are in demand, `drf` judges the dominant one, and the other
    /// policies the first: cores, else memory, else a named one.
    pub(super) fn unmet_guarantee(&self, policy: Policy, cluster: &Amounts) -> Option<Guarantee<'a>> {
        let all = self.min?.iter().map(|(kind, min)| Guarantee { kind, amount: min.min(self.demand.get(kind)) });
        let mut guarantees = all.filter(|guarantee| guarantee.amount > 0);
        let in_use = |guarantee: &Guarantee| fraction(self.usage.get(guarantee.kind), cluster.get(guarantee.kind));
        let judged = match policy {
            Policy::Drf => guarantees.max_by(|a, b| in_use(a).total_cmp(&in_use(b))),
            Policy::Fair | Policy::Fifo => guarantees.next(),
        };
        judged.filter(|guarantee| self.usage.get(guarantee.kind) < guarantee.amount)
    }

    /// The two largest fractions of the cluster that it uses.
    fn largest_fractions(&self, cluster: &Amounts) -> [f64; 2] {
        let named = self.usage.named.iter().map(|(name, count)| fraction(*count, cluster.named_count(name)));
        let fractions = [fraction(self.usage.cores, cluster.cores), fraction(self.usage.memory, cluster.memory)]
            .into_iter()
            .chain(named);
        fractions.fold([0.0_f64; 2], |[first, second], next| [first.max(next), second.max(first.min(next))])
    }
}

fn fraction(part: u128, whole: u128) -> f64 {
    narrow_u64(part) as f64 / narrow_u64(whole).max(1) as f64
}
