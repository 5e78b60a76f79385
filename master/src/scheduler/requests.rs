//! Where to ask for executors: from a count of tasks for each node to single requests that name nodes.
//! The arithmetic is that of Spark's placement strategy on YARN.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use hearth_common::application::LocalityHints;
use hearth_common::time::Timestamp;

/// With more batches than this, the pending requests are cancelled and made again as one.
const MAX_BATCHES: usize = 8;

/// When a request was made, by both measures of waiting.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Moment {
    pub time: Timestamp,
    /// The grants made in the cluster so far. Each later one is a missed chance.
    pub grants: u64,
}

/// The pending requests that name nodes. Any other missing executor may go anywhere.
#[derive(Clone, Debug, Default)]
pub(super) struct Requests {
    /// Oldest first.
    batches: Vec<Batch>,
}

/// Requests that were made together. Each names a prefix of `nodes`, so a million take no more room than a few.
#[derive(Clone, Debug)]
pub(super) struct Batch {
    /// Most wanted first. The last is named by some request.
    pub nodes: Vec<Arc<str>>,
    /// Narrowest first, and none is empty.
    pub tiers: Vec<Tier>,
    pub since: Moment,
}

/// `requests` requests that each name the first `width` nodes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Tier {
    pub width: usize,
    pub requests: u32,
}

/// A node, as one batch names it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Mention {
    pub batch: usize,
    pub position: usize,
}

impl Requests {
    pub(super) fn batches(&self) -> &[Batch] {
        &self.batches
    }

    pub(super) fn count(&self) -> u32 {
        self.tiers().map(|tier| tier.requests).sum()
    }

    fn tiers(&self) -> impl Iterator<Item = &Tier> {
        self.batches.iter().flat_map(|batch| &batch.tiers)
    }

    pub(super) fn mentions(&self) -> impl Iterator<Item = (Mention, &Arc<str>)> {
        self.batches.iter().enumerate().flat_map(|(batch, Batch { nodes, .. })| {
            nodes.iter().enumerate().map(move |(position, node)| (Mention { batch, position }, node))
        })
    }

    /// Cancels the stale requests, then makes as many of the `missing` ones name nodes as the hints call for.
    /// Requests that are still wanted keep their age.
    pub(super) fn plan(&mut self, hints: &LocalityHints, missing: u32, held_on: impl Fn(&str) -> u32, now: Moment) {
        for batch in &mut self.batches {
            let is_wanted = |node: &Arc<str>| hints.tasks_by_node.get(&**node).is_some_and(|tasks| *tasks > 0);
            let first_wanted = batch.nodes.iter().position(is_wanted).unwrap_or(usize::MAX);
            batch.tiers.retain(|tier| tier.width > first_wanted);
        }
        self.drop_spent();
        self.keep_at_most(missing);
        if self.count() == missing {
            return;
        }
        let mut since = now;
        if self.batches.len() == MAX_BATCHES {
            since = self.batches[0].since;
            self.batches.clear();
        }
        let wants = self.wants(hints, held_on);
        self.batches.extend(Batch::new(wants, missing - self.count(), since));
    }

    /// The executors that each node should have, less those it has and its fraction of the pending requests.
    fn wants<'a>(&self, hints: &'a LocalityHints, held_on: impl Fn(&str) -> u32) -> Vec<(&'a str, u64)> {
        let executors = f64::from(hints.tasks.div_ceil(hints.tasks_per_executor.max(1)));
        let all_tasks: f64 = hints.tasks_by_node.values().copied().map(f64::from).sum();
        let all_mentions: f64 = self.tiers().map(|tier| f64::from(tier.requests) * tier.width as f64).sum();
        let pending = f64::from(self.count());
        let mut naming: BTreeMap<&str, u32> = BTreeMap::new();
        for (mention, node) in self.mentions() {
            let tiers = self.batches[mention.batch].tiers.iter().filter(|tier| tier.width > mention.position);
            *naming.entry(node).or_default() += tiers.map(|tier| tier.requests).sum::<u32>();
        }
        let want = |node: &str, tasks: u32| {
            let credit = naming.get(node).map_or(0.0, |requests| f64::from(*requests) * pending / all_mentions);
            (f64::from(tasks) * executors / all_tasks.max(1.0) - (f64::from(held_on(node)) + credit)).ceil() as u64
        };
        let wants = hints.tasks_by_node.iter().map(|(node, tasks)| (node.as_str(), want(node, *tasks)));
        wants.filter(|(_, want)| *want > 0).collect()
    }

    /// Cancels the newest requests, and among those the ones that reach the least wanted nodes.
    pub(super) fn keep_at_most(&mut self, most: u32) {
        let mut left = most;
        for tier in self.batches.iter_mut().flat_map(|batch| &mut batch.tiers) {
            tier.requests = tier.requests.min(left);
            left -= tier.requests;
        }
        self.drop_spent();
    }

    /// Uses up the narrowest request that names the node, which leaves the others their wider choice.
    pub(super) fn meet(&mut self, mention: Mention) {
        let tiers = &mut self.batches[mention.batch].tiers;
        let tier = tiers.iter_mut().find(|tier| tier.width > mention.position).expect("some request names each node");
        tier.requests -= 1;
        self.drop_spent();
    }

    fn drop_spent(&mut self) {
        self.batches.retain_mut(|batch| {
            batch.tiers.retain(|tier| tier.requests > 0);
            batch.nodes.truncate(batch.tiers.last().map_or(0, |widest| widest.width));
            !batch.tiers.is_empty()
        });
    }

    #[cfg(test)]
    pub(super) fn naming(requests: &[&[&str]]) -> Self {
        let batch = |nodes: &&[&str]| Batch {
            nodes: nodes.iter().copied().map(Arc::from).collect(),
            tiers: vec![Tier { width: nodes.len(), requests: 1 }],
            since: Moment::default(),
        };
        Self { batches: requests.iter().map(batch).collect() }
    }
}

impl Batch {
    /// Scales the wants so that the largest equals the number of requests. Request k names the nodes above k.
    fn new(mut wants: Vec<(&str, u64)>, most: u32, since: Moment) -> Option<Self> {
        wants.sort_by_key(|(_, want)| Reverse(*want));
        let largest = wants.first()?.1;
        let requests = wants.iter().map(|(_, want)| want).sum::<u64>().min(most.into());
        let quota = |position: usize| wants.get(position).map_or(0, |(_, want)| (want * requests).div_ceil(largest));
        let tiers = (1..=wants.len()).map(|width| Tier { width, requests: (quota(width - 1) - quota(width)) as u32 });
        Some(Self {
            nodes: wants.iter().map(|(node, _)| Arc::from(*node)).collect(),
            tiers: tiers.filter(|tier| tier.requests > 0).collect(),
            since,
        })
    }
}
