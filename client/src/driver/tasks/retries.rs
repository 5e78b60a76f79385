//! Second chances: retries on other nodes, the exclusion of bad nodes, and speculative copies.

use std::time::Duration;

use hearth_common::history::AttemptState;
use hearth_common::ids::{ProfileId, StageId};
use hearth_common::text::count;
use hearth_common::time::Timestamp;
use hearth_common::units::Span;

use super::Scheduler;
use super::attempts::{Charge, Ended};
use crate::driver::cluster::NodeKey;
use crate::driver::stage::Phase;

/// How long a retry waits for an executor on another node, where the application has none.
const RETRY_PATIENCE: Duration = Duration::from_secs(1);
/// Tasks that must fail on a node, and then succeed elsewhere, to exclude it.
const STRIKES_TO_EXCLUDE: u32 = 2;
/// A task that has run for less is never copied.
const SHORTEST_STRAGGLER: Duration = Duration::from_millis(100);

impl Scheduler {
    /// Returns whether that was the task's last chance.
    pub(super) fn charge(&mut self, ended: &mut Ended, charge: Charge) -> bool {
        let (id, node) = (ended.record.id, self.cluster.worker(ended.attempt.worker).node);
        let stage = &mut self.stages[id.stage];
        let retries = stage.plan.retries;
        let task = stage.task_mut(id.index);
        match charge {
            Charge::Nothing => false,
            Charge::Loss => {
                task.losses += 1;
                let is_last = task.losses > self.plan.scheduling.max_losses;
                if is_last {
                    let cause = ended.record.error.take().unwrap_or_default();
                    ended.mark(AttemptState::Failed, format_args!("{cause} (lost {})", count(task.losses, "time")));
                }
                is_last
            }
            Charge::Failure => {
                task.failures = task.failures.saturating_add(1);
                let is_last = task.failures > retries;
                let nodes = stage.failed_on.entry(id.index).or_default();
                nodes.retain(|other| *other != node);
                nodes.push(node);
                is_last
            }
        }
    }

    /// All the nodes where the task has failed or, if that leaves none, as many of the latest as leave one.
    pub(super) fn avoided_nodes(&self, id: StageId, index: u32) -> Vec<NodeKey> {
        let plan = &self.stages[id].plan;
        let Some(failed_on) = self.stages[id].failed_on.get(&index).filter(|_| !plan.barrier) else {
            return Vec::new();
        };
        let executor = &self.profiles[plan.profile.index()].shape.executor;
        let mut latest = (0..failed_on.len()).map(|skipped| &failed_on[skipped..]);
        latest.find(|avoided| self.cluster.can_host_outside(avoided, executor)).unwrap_or_default().to_vec()
    }

    /// A task has succeeded, so its earlier failures on other nodes were those nodes' fault.
    pub(super) fn blame_other_nodes(&mut self, id: StageId, index: u32, good: NodeKey, now: Timestamp) {
        for node in self.stages[id].failed_on.remove(&index).into_iter().flatten().filter(|node| *node != good) {
            self.cluster.node_mut(node).strikes += 1;
            if self.cluster.node(node).strikes >= STRIKES_TO_EXCLUDE {
                self.exclude(
                    node,
                    &format!("{STRIKES_TO_EXCLUDE} tasks failed there and then succeeded elsewhere"),
                    now,
                );
            }
        }
    }

    /// Does nothing to the last node that a profile could use, or while a barrier stage may need them all.
    /// Returns whether the node is excluded now.
    pub(super) fn exclude(&mut self, node: NodeKey, reason: &str, now: Timestamp) -> bool {
        let mut sizes = self.profiles.iter().map(|profile| &profile.shape.executor);
        let is_last =
            sizes.any(|size| self.cluster.can_host(node, size) && !self.cluster.can_host_outside(&[node], size));
        if is_last || self.profile_ids().any(|id| self.open_stages(id).any(|stage| self.stages[stage].plan.barrier)) {
            return false;
        }
        let time = self.plan.scheduling.exclusion_time;
        if self.cluster.exclude(node, now + time) {
            let name = &self.cluster.node(node).name;
            self.out.notice(format!("node {name} is excluded for {}: {reason}", Span(time)), now);
            self.pool.select(|executor| executor.place.node == node).into_iter().for_each(|id| self.retire(id));
        }
        true
    }

    /// After a worker has gone or begun to drain, an excluded node may be the last usable one.
    pub(super) fn keep_a_usable_node(&mut self) {
        if !self.profiles.iter().all(|profile| self.cluster.can_host_outside(&[], &profile.shape.executor)) {
            self.cluster.lift_exclusions();
        }
    }

    pub(super) fn review_waits(&mut self, now: Timestamp) {
        self.cluster.expire_exclusions(now).into_iter().for_each(|next| self.out.wake_at(next));
        for profile in self.profile_ids() {
            for id in self.open_stages(profile).collect::<Vec<_>>() {
                self.review_retries(profile, id);
                if self.plan.scheduling.speculate {
                    self.speculate(id, now);
                }
            }
        }
    }

    /// A retry waits for any of the application's executors on another node, but not for long for a new one.
    fn review_retries(&mut self, profile: ProfileId, id: StageId) {
        let Some(set) = &mut self.stages[id].set else { return };
        let held = &self.pool.group(profile).by_node;
        let stranded = set.waiting_retries().filter(|(avoided, _)| held.keys().all(|node| avoided.contains(node)));
        let overdue = stranded.filter(|(_, since)| self.out.is_due(*since + RETRY_PATIENCE));
        for avoided in overdue.map(|(avoided, _)| avoided.to_vec()).collect::<Vec<_>>() {
            set.relent(&avoided);
            self.profiles[profile.index()].must_reoffer = true;
        }
    }

    fn speculate(&mut self, id: StageId, now: Timestamp) {
        let (stage, settings) = (&self.stages[id], &self.plan.scheduling);
        let quorum = (f64::from(stage.plan.wanted()) * settings.speculation_quantile) as u32;
        let Some(median) = stage.activity.durations.get() else { return };
        // Ordered output may be waiting for the very straggler.
        let succeeded = stage.finished() + stage.count(Phase::Delivering);
        if succeeded < quorum || stage.plan.barrier || self.streamed == Some(id) {
            return;
        }
        let limit = Duration::try_from_secs_f64(median.as_secs_f64() * settings.speculation_multiplier);
        let limit = limit.unwrap_or(Duration::MAX).max(SHORTEST_STRAGGLER);
        while let Some(&(started, index)) = self.stages[id].activity.without_copy.first()
            && self.out.is_due(started + limit)
        {
            self.stages[id].activity.without_copy.pop_first();
            let contenders: Vec<_> = self.contenders(id, index).map(|id| self.attempts[&id]).collect();
            let has_input = self.missing_inputs(id, &[index]).is_empty();
            let stage = &mut self.stages[id];
            let profile = &mut self.profiles[stage.plan.profile.index()];
            if let ([original], Some(set)) = (&contenders[..], &mut stage.set)
                && let node = self.cluster.worker(original.worker).node
                && original.dismissal.is_none()
                && has_input
                && self.cluster.can_host_outside(&[node], &profile.shape.executor)
            {
                set.add_copy(index, node, now);
                profile.must_reoffer = true;
            }
        }
    }
}
