//! What a queue file says of each queue, before there is a cluster to work its percentages out against.

use std::collections::BTreeMap;
use std::time::Duration;

use hearth_common::model::quantity::Quantity;
use hearth_common::model::resources::ResourceKind;
use hearth_common::model::user::{AccessList, Name};
use hearth_common::view::Policy;

#[derive(Clone, Debug, PartialEq)]
pub struct QueueRules {
    pub weight: f64,
    /// `None` follows the master's `--policy`.
    pub policy: Option<Policy>,
    pub min: Limits,
    pub max: Limits,
    pub max_running_apps: Option<u32>,
    /// The part of its cores and memory that drivers may hold, from 0 to 1. `None` follows the parent.
    pub max_driver_share: Option<f64>,
    pub preempt_after: PreemptAfter,
    /// If false, no executor in it or in the queues inside it is preempted.
    pub preemptible: bool,
    /// The queue takes no new applications, and nor do the queues inside it.
    pub closed: bool,
    /// It takes no applications even while no queue is inside it.
    pub is_parent: bool,
    /// `None` follows the parent, and at the top is everybody.
    pub submit: Option<AccessList>,
    /// Beside those of the queues above it.
    pub admin: AccessList,
    pub per_user: UserLimits,
}

/// What one user may have in a queue and in those inside it, taken together.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct UserLimits {
    pub max: Limits,
    pub max_running_apps: Option<u32>,
    /// For these users, in place of `max_running_apps`.
    pub max_running_apps_by_name: BTreeMap<Name, u32>,
}

impl UserLimits {
    pub(super) fn max_running_apps_of(&self, user: &Name) -> Option<u32> {
        self.max_running_apps_by_name.get(user).copied().or(self.max_running_apps)
    }

    pub(super) fn binds(&self, user: &Name) -> bool {
        !self.max.0.is_empty() || self.max_running_apps_of(user).is_some()
    }
}

impl QueueRules {
    /// Whether it is marked so, or its limits leave room for nothing.
    pub(super) fn is_closed(&self) -> bool {
        let has_no_cores = |max: &Limits| max.0.get(&ResourceKind::Cores).is_some_and(|max| max.is_zero());
        self.closed || self.max_running_apps == Some(0) || has_no_cores(&self.max) || has_no_cores(&self.per_user.max)
    }
}

impl Default for QueueRules {
    fn default() -> Self {
        Self {
            weight: 1.0,
            policy: None,
            min: Limits::default(),
            max: Limits::default(),
            max_running_apps: None,
            max_driver_share: None,
            preempt_after: PreemptAfter::default(),
            preemptible: true,
            closed: false,
            is_parent: false,
            submit: None,
            admin: AccessList::default(),
            per_user: UserLimits::default(),
        }
    }
}

/// How long a queue starves before executors are killed for it. `None` follows the parent, and [`Duration::MAX`] is never.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct PreemptAfter {
    pub below_minimum: Option<Duration>,
    pub below_share: Option<Duration>,
}

impl PreemptAfter {
    pub(crate) fn both(after: Option<Duration>) -> Self {
        Self { below_minimum: after, below_share: after }
    }

    pub(crate) fn or(self, parent: Self) -> Self {
        Self {
            below_minimum: self.below_minimum.or(parent.below_minimum),
            below_share: self.below_share.or(parent.below_share),
        }
    }

    pub(super) fn shortest(self) -> Option<Duration> {
        self.below_minimum.into_iter().chain(self.below_share).min().filter(|after| *after < Duration::MAX)
    }
}

/// A bound on some resources. A resource with no entry is not bound.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Limits(pub BTreeMap<ResourceKind, Limit>);

/// The entry for each named resource that has none of its own. No resource can have this name.
const OTHER_NAMED: &str = "*";

impl Limits {
    /// Bounds each named resource that has no entry, whichever the cluster comes to have.
    pub(crate) fn bound_other_named(&mut self, limit: Limit) {
        self.0.insert(ResourceKind::Named(OTHER_NAMED.to_owned()), limit);
    }

    /// The named resources that have an entry of their own.
    pub(crate) fn names(&self) -> impl Iterator<Item = &String> {
        self.0.keys().filter_map(|kind| match kind {
            ResourceKind::Named(name) if name != OTHER_NAMED => Some(name),
            _ => None,
        })
    }

    /// The entry for each resource that is bound, on a cluster that has the named resources `offered`.
    pub(super) fn on_cluster<'a>(&self, offered: impl Iterator<Item = &'a String>) -> BTreeMap<ResourceKind, Limit> {
        let mut limits = self.0.clone();
        if let Some(limit) = limits.remove(&ResourceKind::Named(OTHER_NAMED.to_owned())) {
            for name in offered {
                limits.entry(ResourceKind::Named(name.clone())).or_insert(limit);
            }
        }
        limits
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Limit {
    /// In cores, in bytes, or in thousandths of an id.
    Amount(u64),
    /// Of the whole cluster, from 0 to 100.
    Percent(f64),
}

impl Limit {
    pub(crate) fn is_zero(self) -> bool {
        self == Self::Amount(0) || self == Self::Percent(0.0)
    }

    /// What it comes to on a cluster that has `total`. A percentage rounds down to whole cores, bytes or ids, but
    /// never to nothing.
    pub(super) fn of(self, kind: &ResourceKind, total: u128) -> u128 {
        match self {
            Self::Amount(amount) => amount.into(),
            Self::Percent(percent) => {
                let one = if let ResourceKind::Named(_) = kind { Quantity::PER_ID.into() } else { 1 };
                let least = if percent > 0.0 && total > 0 { 1 } else { 0 };
                (((total / one) as f64 * percent / 100.0) as u128).max(least) * one
            }
        }
    }
}
