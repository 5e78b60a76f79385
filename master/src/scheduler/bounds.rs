//! A queue's minimum or maximum on the cluster as it is.

use hearth_common::model::resources::ResourceKind;

use super::amounts::Amounts;
use super::rules::Limits;

/// A queue's minimum or maximum with its percentages worked out, in the order of [`Amounts::kinds`].
#[derive(Clone, Debug, Default)]
pub(super) struct Bounds(Vec<(ResourceKind, u128)>);

impl Bounds {
    pub(super) fn new(limits: &Limits, cluster: &Amounts) -> Self {
        let limits = limits.on_cluster(cluster.named.keys());
        Self(limits.iter().map(|(kind, limit)| (kind.clone(), limit.of(kind, cluster.get(kind)))).collect())
    }

    /// The least of each bound that any of them has.
    pub(super) fn least<'a>(all: impl Iterator<Item = &'a Limits>, cluster: &Amounts) -> Self {
        let mut bounds = Vec::from_iter(all.flat_map(|limits| Self::new(limits, cluster).0));
        bounds.sort();
        bounds.dedup_by(|greater, least| greater.0 == least.0);
        Self(bounds)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&ResourceKind, u128)> {
        self.0.iter().map(|(kind, bound)| (kind, *bound))
    }

    pub(super) fn get(&self, wanted: &ResourceKind) -> Option<u128> {
        self.iter().find(|(kind, _)| *kind == wanted).map(|(_, bound)| bound)
    }

    /// The first bound that `need`, on top of `used`, would pass.
    pub(super) fn passed_by(&self, used: &Amounts, need: &Amounts) -> Option<(&ResourceKind, u128)> {
        self.iter().find(|(kind, bound)| need.get(kind) > bound.saturating_sub(used.get(kind)))
    }

    /// How many of `unit` fit within these bounds.
    pub(super) fn fits(&self, unit: &Amounts) -> u128 {
        self.iter().filter_map(|(kind, bound)| bound.checked_div(unit.get(kind))).min().unwrap_or(u128::MAX)
    }

    pub(super) fn cap(&self, amounts: &Amounts) -> Amounts {
        let mut capped = amounts.clone();
        for (kind, bound) in self.iter() {
            match kind {
                ResourceKind::Cores => capped.cores = capped.cores.min(bound),
                ResourceKind::Memory => capped.memory = capped.memory.min(bound),
                ResourceKind::Named(name) => {
                    capped.named.entry(name.clone()).and_modify(|count| *count = bound.min(*count));
                }
            }
        }
        capped.named.retain(|_, count| *count > 0);
        capped
    }
}
