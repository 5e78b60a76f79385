//! Why an application lacks executors that it wants: figures from the code that refused them.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::ids::ProfileId;
use crate::resources::{ResourceKind, Resources};
use crate::text::count;

/// The unmet demand of one profile.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Waiting {
    pub profile: ProfileId,
    pub held: u32,
    /// `None` where it takes all that it can get.
    pub missing: Option<u32>,
    /// What each executor needs.
    pub resources: Resources,
    pub reasons: Vec<WaitReason>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum WaitReason {
    NoWorkers,
    /// No worker could host one, even if idle.
    TooLarge {
        resource: ResourceKind,
        needed: u64,
        largest: u64,
    },
    /// More are wanted together than the cluster, or the limits on this application, could hold.
    GangTooLarge {
        wanted: u32,
        capacity: u32,
    },
    Lacking {
        resource: ResourceKind,
        workers: u32,
        largest_free: u64,
    },
    /// Executors failed, so the next is delayed.
    BackingOff {
        failures: u32,
    },
    /// `hearth scale`, or `hearth kill --no-replace`.
    ScaledTo {
        executors: u32,
    },
    /// The master has restarted, and waits for workers to report.
    Recovering {
        workers: u32,
    },
}

impl Waiting {
    /// Whether only a change to the cluster or its limits can end the wait.
    pub fn is_hopeless(&self) -> bool {
        self.reasons.iter().any(|reason| {
            matches!(reason, WaitReason::NoWorkers | WaitReason::TooLarge { .. } | WaitReason::GangTooLarge { .. })
        })
    }

    /// What would let it run, one sentence for each reason that the user can do something about.
    pub fn remedies(&self) -> Vec<String> {
        self.reasons.iter().filter_map(WaitReason::remedy).collect()
    }
}

impl WaitReason {
    fn remedy(&self) -> Option<String> {
        match self {
            Self::NoWorkers => Some("start a worker".to_owned()),
            Self::TooLarge { resource, needed, .. } => {
                Some(format!("add a worker with {}, or ask for less", resource.describe(*needed)))
            }
            Self::GangTooLarge { .. } => Some("add workers, or run fewer tasks together".to_owned()),
            Self::ScaledTo { .. } => Some("raise the limit with `hearth scale`".to_owned()),
            Self::Lacking { .. } | Self::BackingOff { .. } | Self::Recovering { .. } => None,
        }
    }
}

impl fmt::Display for Waiting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let wanted = self.missing.map_or("more executors".to_owned(), |missing| count(missing, "more executor"));
        write!(f, "wants {wanted} of {}", self.resources)?;
        self.reasons.iter().try_for_each(|reason| write!(f, "; {reason}"))
    }
}

impl fmt::Display for WaitReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoWorkers => f.write_str("the cluster has no workers"),
            Self::TooLarge { resource, needed, largest } => {
                write!(
                    f,
                    "needs {}, the largest worker has {}",
                    resource.describe(*needed),
                    resource.describe(*largest)
                )
            }
            Self::GangTooLarge { wanted, capacity } => {
                write!(f, "needs {} together, and there is room for {capacity}", count(*wanted, "executor"))
            }
            Self::Lacking { resource, workers, largest_free } => {
                let lack = if *workers == 1 { "lacks" } else { "lack" };
                let largest = resource.describe(*largest_free);
                write!(f, "{} {lack} {resource} (largest free {largest})", count(*workers, "worker"))
            }
            Self::BackingOff { failures } => write!(f, "pausing after {} in a row", count(*failures, "failure")),
            Self::ScaledTo { executors } => write!(f, "it was scaled to {}", count(*executors, "executor")),
            Self::Recovering { workers } => {
                write!(f, "the master restarted and waits for {}", count(*workers, "worker"))
            }
        }
    }
}
