//! Fair shares: each resource is divided down the tree by weighted max-min fairness.

use std::ops::{Index, IndexMut};

use hearth_common::model::resources::ResourceKind;

use super::amounts::Amounts;
use super::app::Tier;
use super::keys::{AppKey, Member, ROOT};
use super::ledger::Ledger;
use super::queues::Queue;

/// Shares are fractions, so comparisons with them allow for rounding.
pub(super) const SLACK: f64 = 1e-9;

/// A queue or an application, among those that divide one resource.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sharer {
    pub weight: f64,
    pub min: f64,
    /// Its maximum or its demand, whichever is less.
    pub most: f64,
}

impl Sharer {
    pub(super) fn of(queue: &Queue, kind: &ResourceKind) -> Self {
        let (min, most) = (queue.min.get(kind).unwrap_or(0), queue.demand.get(kind));
        Self { weight: queue.rules.weight, min: min as f64, most: most as f64 }
    }
}

/// Gives each sharer its weight times one common rate, but no less than its minimum and no more than its most.
/// Minimums that exceed the total are scaled down. Sharers of weight 0 share what nobody else wants.
pub(super) fn divide(total: f64, sharers: &[Sharer]) -> Vec<f64> {
    let floor = |sharer: &Sharer| sharer.min.min(sharer.most);
    let floors: f64 = sharers.iter().map(floor).sum();
    if floors >= total {
        return sharers.iter().map(|sharer| if total > 0.0 { floor(sharer) * total / floors } else { 0.0 }).collect();
    }
    if sharers.iter().map(|sharer| sharer.most).sum::<f64>() <= total {
        return sharers.iter().map(|sharer| sharer.most).collect();
    }
    let utmost = |sharer: &Sharer| if sharer.weight > 0.0 { sharer.most } else { floor(sharer) };
    if sharers.iter().map(utmost).sum::<f64>() < total {
        let as_equals = sharers.iter().map(|sharer| Sharer { weight: 1.0, min: utmost(sharer), most: sharer.most });
        return divide(total, &as_equals.collect::<Vec<_>>());
    }
    // The sum of the shares is piecewise linear in the rate: find the piece on which it reaches the total.
    let share_at = |rate: f64, sharer: &Sharer| (sharer.weight * rate).clamp(floor(sharer), utmost(sharer));
    let sum_at = |rate: f64| sharers.iter().map(|sharer| share_at(rate, sharer)).sum::<f64>();
    let weighted = sharers.iter().filter(|sharer| sharer.weight > 0.0);
    let mut bends: Vec<f64> = weighted.flat_map(|s| [floor(s) / s.weight, s.most / s.weight]).collect();
    bends.sort_by(f64::total_cmp);
    let piece = bends.partition_point(|rate| sum_at(*rate) < total).clamp(1, bends.len() - 1);
    let (low, high) = (bends[piece - 1], bends[piece]);
    let (below, above) = (sum_at(low), sum_at(high));
    let rate = if above > below { low + (high - low) * (total - below) / (above - below) } else { high };
    sharers.iter().map(|sharer| share_at(rate, sharer)).collect()
}

/// A value for each queue and each application.
#[derive(Debug)]
pub(super) struct ByMember<T> {
    queues: Vec<T>,
    apps: Vec<T>,
}

impl<T: Clone + Default> ByMember<T> {
    pub(super) fn new(ledger: &Ledger) -> Self {
        let apps = ledger.apps.iter().next_back().map_or(0, |(last, _)| last + 1);
        Self { queues: vec![T::default(); ledger.queues.end_of_keys()], apps: vec![T::default(); apps] }
    }

    /// Edits the value of an application, and of each queue above it.
    pub(super) fn edit_lineage(&mut self, ledger: &Ledger, app: AppKey, edit: impl Fn(&mut T)) {
        edit(&mut self[Member::App(app)]);
        for queue in ledger.queues.lineage(ledger.apps[app].queue) {
            edit(&mut self[Member::Queue(queue)]);
        }
    }
}

impl<T> Index<Member> for ByMember<T> {
    type Output = T;

    fn index(&self, member: Member) -> &T {
        match member {
            Member::Queue(queue) => &self.queues[queue.0],
            Member::App(app) => &self.apps[app.position()],
        }
    }
}

impl<T> IndexMut<Member> for ByMember<T> {
    fn index_mut(&mut self, member: Member) -> &mut T {
        match member {
            Member::Queue(queue) => &mut self.queues[queue.0],
            Member::App(app) => &mut self.apps[app.position()],
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
struct Share {
    amount: f64,
    /// The share is less than the demand.
    is_short: bool,
}

/// Everybody's share of each resource that is in demand.
#[derive(Debug)]
pub(super) struct Shares(Vec<(ResourceKind, ByMember<Share>)>);

impl Shares {
    pub(super) fn new(ledger: &Ledger) -> Self {
        let kinds = ledger.queues[ROOT].demand.kinds();
        Self(kinds.map(|kind| (kind.clone(), Self::of_kind(ledger, &kind))).collect())
    }

    fn of_kind(ledger: &Ledger, kind: &ResourceKind) -> ByMember<Share> {
        let mut shares = ByMember::<Share>::new(ledger);
        for (key, queue) in ledger.queues.iter() {
            if queue.parent.is_none() {
                let (demand, supply) = (queue.demand.get(kind), ledger.workers.active().get(kind));
                shares[Member::Queue(key)] = Share { amount: demand.min(supply) as f64, is_short: supply < demand };
            }
            let children = queue
                .children
                .iter()
                .map(|key| (Tier::default(), Member::Queue(*key), Sharer::of(&ledger.queues[*key], kind)));
            let apps = queue.apps.iter().map(|key| {
                let app = &ledger.apps[*key];
                let tier = app.tier(queue.policy);
                (tier, Member::App(*key), Sharer { weight: 1.0, min: 0.0, most: app.demand.get(kind) as f64 })
            });
            let mut members = Vec::from_iter(children.chain(apps));
            members.sort_by_key(|(tier, ..)| *tier);
            let mut left = shares[Member::Queue(key)].amount;
            for tier in members.chunk_by(|a, b| a.0 == b.0) {
                let amounts = divide(left, &Vec::from_iter(tier.iter().map(|(.., sharer)| *sharer)));
                left = (left - amounts.iter().sum::<f64>()).max(0.0);
                for ((_, member, sharer), amount) in tier.iter().zip(amounts) {
                    shares[*member] = Share { amount, is_short: amount < sharer.most * (1.0 - SLACK) };
                }
            }
        }
        shares
    }

    pub(super) fn of(&self, member: Member, wanted: &ResourceKind) -> f64 {
        self.0.iter().find(|(kind, _)| kind == wanted).map_or(0.0, |(_, shares)| shares[member].amount)
    }

    /// How much of its share `usage` is: under 1 is under the share. Cores always count. Another resource counts
    /// where there is too little of it, so that whoever has all the GPUs is over their share however few
    /// cores that takes.
    pub(super) fn level(&self, member: Member, usage: &Amounts) -> f64 {
        let counted = self.0.iter().filter(|(kind, shares)| *kind == ResourceKind::Cores || shares[member].is_short);
        let levels = counted.map(|(kind, shares)| match (usage.get(kind), shares[member].amount) {
            (0, ..=SLACK) => 1.0,
            (usage, share) => usage as f64 / share,
        });
        levels.reduce(f64::max).unwrap_or(1.0)
    }
}
