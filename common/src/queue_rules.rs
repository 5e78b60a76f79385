//! What a queue file says of each queue, before there is a cluster to work its percentages out against.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use crate::resources::ResourceKind;
use crate::view::Policy;

#[derive(Clone, Debug, PartialEq)]
pub struct QueueRules {
    pub weight: f64,
    /// `None` follows the master's `--policy`.
    pub policy: Option<Policy>,
    pub min: Limits,
    pub max: Limits,
    pub max_running_apps: Option<u32>,
    pub preempt_after: Option<Duration>,
    /// It takes no new applications, and nor do the queues inside it.
    pub closed: bool,
}

impl Default for QueueRules {
    fn default() -> Self {
        Self {
            weight: 1.0,
            policy: None,
            min: Limits::default(),
            max: Limits::default(),
            max_running_apps: None,
            preempt_after: None,
            closed: false,
        }
    }
}

/// A bound on some resources. The others are not bound.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Limits(pub BTreeMap<ResourceKind, Limit>);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Limit {
    Amount(u64),
    /// Of the whole cluster, from 0 to 100.
    Percent(f64),
}

impl Limit {
    /// What it comes to on a cluster that has `total`. A percentage rounds down, but never to nothing.
    pub fn of(self, total: u64) -> u64 {
        match self {
            Self::Amount(amount) => amount,
            Self::Percent(percent) => {
                let least = u64::from(percent > 0.0).min(total);
                ((total as f64 * percent / 100.0) as u64).max(least)
            }
        }
    }
}

impl fmt::Display for Limits {
    /// "50% of cores, 256g", or "-" where nothing is bound.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let describe = |(kind, limit): (&ResourceKind, &Limit)| match limit {
            Limit::Amount(amount) => kind.describe(*amount),
            Limit::Percent(percent) => format!("{percent}% of {kind}"),
        };
        let parts: Vec<String> = self.0.iter().map(describe).collect();
        f.pad(&if parts.is_empty() { "-".to_owned() } else { parts.join(", ") })
    }
}

/// A queue file, as `hearth queues --file` shows it.
#[derive(Clone, Debug, PartialEq)]
pub struct QueueFileView {
    /// Each parent stands before the queues inside it.
    pub queues: Vec<DeclaredQueue>,
    /// What the file says that Hearth does not apply, each on one line.
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct DeclaredQueue {
    /// A dotted path without `root.`.
    pub name: String,
    pub rules: QueueRules,
    /// Whether it takes applications: a leaf that is not closed.
    pub open: bool,
}
