//! Telling the master which executors are wanted, and which are given back.

use std::collections::BTreeSet;
use std::time::Duration;

use hearth_common::application::{ExecutorDemand, LocalityHints, Profile, Program};
use hearth_common::history::Event;
use hearth_common::ids::{ExecutorId, ProfileId};
use hearth_common::protocol::ClientToMaster;
use hearth_common::time::Timestamp;

use super::Scheduler;
use super::scaling::Wish;
use crate::driver::cluster::NodeKey;
use crate::driver::effect::Effect;
use crate::plan::{Scheduling, Source};

/// How often the demand is repeated for changes that are not urgent.
const DEMAND_INTERVAL: Duration = Duration::from_millis(100);

/// What the master has been told.
#[derive(Debug, Default)]
pub(super) struct Requests {
    wishes: Vec<Wish>,
    sent_at: Timestamp,
    /// Released, and not known to have ended.
    releasing: BTreeSet<ExecutorId>,
    /// Those of them that the master has not heard of on this connection.
    untold: Vec<ExecutorId>,
    /// The target and the executors held, as last recorded.
    recorded: (u32, u32),
}

impl Requests {
    pub(super) fn release(&mut self, executor: ExecutorId) {
        self.releasing.insert(executor);
        self.untold.push(executor);
    }

    pub(super) fn is_releasing(&self, executor: ExecutorId) -> bool {
        self.releasing.contains(&executor)
    }

    pub(super) fn handle_ended(&mut self, executor: ExecutorId) {
        self.releasing.remove(&executor);
    }

    /// After a reconnection, all is said again. `known` are the executors that the master listed.
    pub(super) fn start_over(&mut self, known: &BTreeSet<ExecutorId>) {
        self.wishes.clear();
        self.releasing.retain(|executor| known.contains(executor));
        self.untold = self.releasing.iter().copied().collect();
    }
}

impl Scheduler {
    /// What can be asked for along with the registration, to save a round trip: the first executor, if the first
    /// tasks need no particular place.
    pub(in crate::driver) fn opening_demand(&self) -> Vec<ExecutorDemand> {
        let mut demand: Vec<_> = self.profile_ids().map(|id| self.demand(id)).collect();
        for plan in self.stages.0.iter().map(|stage| &stage.plan).filter(|plan| plan.parents.is_empty()) {
            if plan.barrier || !plan.prefer.is_empty() || matches!(self.plan.steps[plan.origin].source, Source::Data(_))
            {
                return Vec::new();
            }
            let limit = self.profiles[plan.profile.index()].scaling.limit();
            demand[plan.profile.index()].total |= u32::from(plan.wanted() > 0 && limit > 0);
        }
        demand
    }

    pub(super) fn request_executors(&mut self, now: Timestamp) {
        if !self.has_started || self.outcome.is_some() {
            return;
        }
        let wishes = || self.profiles.iter().map(|profile| &profile.scaling.wish);
        // A total that falls but stays far above what is held cancels nothing that could be granted soon.
        let is_urgent = self.requests.wishes.len() != self.profiles.len()
            || self.profile_ids().zip(wishes().zip(&self.requests.wishes)).any(|(id, (new, old))| {
                let cancels = new.total < old.total && new.total / 2 <= self.pool.group(id).held;
                cancels || new.total > old.total || new.together != old.together || new.excluded != old.excluded
            });
        let has_changed = wishes().ne(&self.requests.wishes);
        let executors = std::mem::take(&mut self.requests.untold);
        let is_due = has_changed && self.out.is_due(self.requests.sent_at + DEMAND_INTERVAL);
        if is_urgent || is_due || !executors.is_empty() {
            (self.requests.wishes, self.requests.sent_at) = (wishes().cloned().collect(), now);
            let demand = self.profile_ids().map(|id| self.demand(id)).collect();
            self.out.emit(Effect::ToMaster(if executors.is_empty() {
                ClientToMaster::RequestExecutors(demand)
            } else {
                ClientToMaster::KillExecutors { executors, demand: Some(demand) }
            }));
        }
        let target = self.requests.wishes.iter().fold(0, |sum: u32, wish| sum.saturating_add(wish.total));
        let held = self.pool.len();
        if std::mem::replace(&mut self.requests.recorded, (target, held)) != (target, held) {
            self.out.record(Event::Allocation { at: now, target, held }, now);
        }
    }

    fn demand(&self, id: ProfileId) -> ExecutorDemand {
        let profile = &self.profiles[id.index()];
        let wish = &profile.scaling.wish;
        let name = |node: &NodeKey| self.cluster.node(*node).name.clone();
        let Scheduling { process_wait, node_wait, rack_wait, .. } = self.plan.scheduling;
        let mut hints = LocalityHints::default();
        if wish.located_tasks > 0 && ![process_wait, node_wait, rack_wait].iter().all(Duration::is_zero) {
            (hints.tasks, hints.tasks_per_executor) = (wish.located_tasks, profile.shape.slots);
            hints.wait = Some(node_wait).filter(|wait| *wait != Scheduling::default().node_wait);
            let sets = self.open_stages(id).filter_map(|stage| self.stages[stage].set.as_ref());
            for (node, tasks) in sets.flat_map(|set| set.hints().1).filter(|(_, tasks)| **tasks > 0) {
                let sum: &mut u32 = hints.tasks_by_node.entry(name(node)).or_default();
                *sum = sum.saturating_add(*tasks);
            }
        }
        ExecutorDemand {
            profile: Profile { resources: profile.shape.executor.clone(), elastic: false, program: Program::BuiltIn },
            total: wish.total,
            hints,
            excluded_nodes: wish.excluded.iter().map(name).collect(),
            together: wish.together,
        }
    }
}
