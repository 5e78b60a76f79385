//! Sums of resources. They are wide enough that no demand overflows them, so adding and taking away are exact.

use std::collections::BTreeMap;
use std::ops::{AddAssign, SubAssign};

use hearth_common::resources::{ResourceKind, Resources};
use hearth_common::view::Amount;

use super::rules::Limits;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Amounts {
    pub cores: u128,
    pub memory: u128,
    /// A count of 0 has no entry.
    pub named: BTreeMap<String, u128>,
}

impl Amounts {
    pub(super) const NOTHING: Self = Self { cores: 0, memory: 0, named: BTreeMap::new() };

    pub(super) fn of_cores(cores: u128) -> Self {
        Self { cores, ..Self::default() }
    }

    pub(super) fn get(&self, kind: &ResourceKind) -> u128 {
        match kind {
            ResourceKind::Cores => self.cores,
            ResourceKind::Memory => self.memory,
            ResourceKind::Named(name) => self.named_count(name),
        }
    }

    fn named_count(&self, name: &str) -> u128 {
        self.named.get(name).copied().unwrap_or(0)
    }

    /// The resources of which there is some: cores, memory, then the named ones.
    pub(super) fn kinds(&self) -> impl Iterator<Item = ResourceKind> {
        let named = self.named.keys().cloned().map(ResourceKind::Named);
        [ResourceKind::Cores, ResourceKind::Memory].into_iter().filter(|kind| self.get(kind) > 0).chain(named)
    }

    pub(super) fn covers(&self, need: &Self) -> bool {
        self.cores >= need.cores && self.memory >= need.memory && self.covers_named(need)
    }

    pub(super) fn covers_named(&self, need: &Self) -> bool {
        need.named.is_empty() || need.named.iter().all(|(name, count)| self.named_count(name) >= *count)
    }

    /// How many of `unit`, which has at least one core, fit in this.
    pub(super) fn fits(&self, unit: &Self) -> u128 {
        let named = unit.named.iter().map(|(name, count)| self.named_count(name) / count);
        named.chain(self.memory.checked_div(unit.memory)).fold(self.cores / unit.cores, u128::min)
    }

    pub(super) fn times(&self, factor: u128) -> Self {
        let mut product = Self { cores: self.cores * factor, memory: self.memory * factor, ..Self::NOTHING };
        if factor > 0 && !self.named.is_empty() {
            product.named = self.named.iter().map(|(name, count)| (name.clone(), count * factor)).collect();
        }
        product
    }

    /// Stops at zero in each resource.
    pub(super) fn less(&self, other: &Self) -> Self {
        let mut rest = self.clone();
        rest -= other;
        rest
    }

    fn add_named(&mut self, more: &Self) {
        for (name, count) in &more.named {
            *self.named.entry(name.clone()).or_default() += count;
        }
    }

    pub(super) fn take_named(&mut self, less: &Self) {
        self.named.retain(|name, count| {
            *count = count.saturating_sub(less.named_count(name));
            *count > 0
        });
    }

    pub(super) fn to_resources(&self) -> Resources {
        let named = self.named.iter().map(|(name, count)| (name.clone(), narrow_u32(*count))).collect();
        Resources { cores: narrow_u32(self.cores), memory: narrow_u64(self.memory), named }
    }

    pub(super) fn to_view(&self) -> Amount {
        Amount { cores: narrow_u32(self.cores), memory: narrow_u64(self.memory) }
    }
}

pub(super) fn narrow_u32(amount: impl TryInto<u32>) -> u32 {
    amount.try_into().unwrap_or(u32::MAX)
}

pub(super) fn narrow_u64(amount: u128) -> u64 {
    amount.try_into().unwrap_or(u64::MAX)
}

impl From<&Resources> for Amounts {
    fn from(resources: &Resources) -> Self {
        let named = resources.named.iter().filter(|(_, count)| **count > 0);
        Self {
            cores: resources.cores.into(),
            memory: resources.memory.into(),
            named: named.map(|(name, count)| (name.clone(), u128::from(*count))).collect(),
        }
    }
}

impl AddAssign<&Self> for Amounts {
    fn add_assign(&mut self, more: &Self) {
        self.cores += more.cores;
        self.memory += more.memory;
        if !more.named.is_empty() {
            self.add_named(more);
        }
    }
}

impl SubAssign<&Self> for Amounts {
    /// Stops at zero in each resource.
    fn sub_assign(&mut self, less: &Self) {
        self.cores = self.cores.saturating_sub(less.cores);
        self.memory = self.memory.saturating_sub(less.memory);
        if !less.named.is_empty() {
            self.take_named(less);
        }
    }
}

/// A queue's minimum or maximum with its percentages worked out, in the order of [`Amounts::kinds`].
#[derive(Clone, Debug, Default)]
pub(super) struct Bounds(Vec<(ResourceKind, u128)>);

impl Bounds {
    pub(super) fn new(limits: &Limits, cluster: &Amounts) -> Self {
        Self(limits.0.iter().map(|(kind, limit)| (kind.clone(), limit.of(cluster.get(kind)))).collect())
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
