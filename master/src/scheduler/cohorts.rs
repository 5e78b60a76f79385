//! Applications that hold nothing and wait for the very same thing. Only the first of each cohort stands in its
//! queue's line, since the others could use no room that it cannot. So a long backlog costs a pass nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use hearth_common::model::constraints::Constraints;

use super::amounts::Amounts;
use super::keys::{AppKey, QueueKey};
use super::queues::UserLimitKeys;
use super::rank::Rank;

/// All that decides whether an application with no executor can use some room.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Request {
    pub queue: QueueKey,
    pub user_limits: UserLimitKeys,
    pub is_privileged: bool,
    pub shape: Arc<Amounts>,
    pub together: u32,
    pub is_elastic: bool,
    pub is_job: bool,
    pub constraints: Constraints,
    pub excluded_nodes: BTreeSet<String>,
    pub per_node: Option<u32>,
}

/// Where an application waits.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Position {
    pub rank: Rank,
    /// With its time limit, if it is one of a cohort.
    pub cohort: Option<(Arc<Request>, Duration)>,
}

#[derive(Debug, Default)]
pub(super) struct Cohorts(BTreeMap<Arc<Request>, Cohort>);

#[derive(Debug, Default)]
struct Cohort {
    by_rank: BTreeSet<(Rank, AppKey)>,
    by_limit: BTreeSet<(Duration, Rank, AppKey)>,
}

impl Cohorts {
    pub(super) fn insert(&mut self, request: &Arc<Request>, app: AppKey, rank: Rank, limit: Duration) {
        let cohort = self.0.entry(Arc::clone(request)).or_default();
        cohort.by_rank.insert((rank, app));
        cohort.by_limit.insert((limit, rank, app));
    }

    pub(super) fn remove(&mut self, request: &Request, app: AppKey, rank: Rank, limit: Duration) {
        let cohort = self.0.get_mut(request).expect("an application is in the cohort of its position");
        cohort.by_rank.remove(&(rank, app));
        cohort.by_limit.remove(&(limit, rank, app));
        if cohort.by_rank.is_empty() {
            self.0.remove(request);
        }
    }

    pub(super) fn first(&self, request: &Request) -> Option<(Rank, AppKey)> {
        self.0.get(request)?.by_rank.first().copied()
    }

    /// The member with the shortest time limit, which is the likeliest to be lent room.
    pub(super) fn shortest(&self, request: &Request) -> Option<AppKey> {
        self.0.get(request)?.by_limit.first().map(|(.., app)| *app)
    }

    pub(super) fn members(&self) -> usize {
        self.0.values().map(|cohort| cohort.by_rank.len()).sum()
    }
}
