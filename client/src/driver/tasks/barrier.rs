//! Barrier stages, whose tasks start together, meet at `hearth barrier`, and commit or fail together.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use hearth_common::ids::{AttemptId, StageId};
use hearth_common::protocol::DriverToExecutor;
use hearth_common::task::StageSpec;
use hearth_common::time::Timestamp;

use super::Scheduler;
use super::attempts::{Charge, Dismissal, Ended};
use crate::driver::stage::Phase;
use crate::driver::task_set::Offer;

/// The running attempt of a barrier stage.
#[derive(Debug, Default)]
pub(super) struct Gang {
    at_barrier: BTreeSet<AttemptId>,
    succeeded: BTreeMap<u32, Ended>,
}

impl Gang {
    pub(super) fn holds(&self, index: u32) -> bool {
        self.succeeded.contains_key(&index)
    }
}

impl Scheduler {
    pub(super) fn is_gang_pending(&self, id: StageId) -> bool {
        self.stages[id].count(Phase::Pending) == self.stages[id].plan.partitions
    }

    /// `offers` has a slot for each task. Each takes the nearest that is left.
    pub(super) fn launch_gang(&mut self, id: StageId, offers: &mut [Offer], now: Timestamp) {
        let stage = &mut self.stages[id];
        let Some(set) = &mut stage.set else { return };
        let place = |index| {
            let free = offers.iter_mut().filter(|offer| offer.free > 0);
            let offer = free.min_by_key(|offer| set.locality(index, offer.place))?;
            offer.free -= 1;
            Some(set.take(index, offer.place))
        };
        let launches: Vec<_> = (0..stage.plan.partitions).filter_map(place).collect();
        let executors = launches.iter().filter_map(|launch| self.pool.get(launch.executor));
        let peers = executors.map(|executor| self.cluster.worker(executor.worker).info.address.host.to_string());
        self.stages[id].spec = Some(Arc::new(StageSpec { peers: Some(peers.collect()), ..self.stage_spec(id) }));
        self.gangs.insert(id, Gang::default());
        launches.into_iter().for_each(|launch| self.launch(id, launch, now));
    }

    pub(super) fn handle_barrier_reached(&mut self, id: AttemptId, now: Timestamp) {
        let Some(gang) = self.gangs.get_mut(&id.stage) else { return };
        gang.at_barrier.insert(id);
        if gang.at_barrier.len() == self.stages[id.stage].plan.partitions as usize {
            for id in std::mem::take(&mut gang.at_barrier) {
                if let Some(attempt) = self.attempts.get(&id) {
                    self.pool.send(attempt.executor, DriverToExecutor::BarrierPassed(id));
                }
            }
        }
        self.check_gang(id.stage, now);
    }

    pub(super) fn hold_for_gang(&mut self, ended: Ended, now: Timestamp) {
        let id = ended.record.id;
        let gang = self.gangs.entry(id.stage).or_default();
        gang.at_barrier.remove(&id);
        gang.succeeded.insert(id.index, ended);
        self.check_gang(id.stage, now);
    }

    fn check_gang(&mut self, id: StageId, now: Timestamp) {
        let Some(gang) = self.gangs.get(&id) else { return };
        if gang.succeeded.len() == self.stages[id].plan.partitions as usize {
            let succeeded = self.gangs.remove(&id).into_iter().flat_map(|gang| gang.succeeded.into_values());
            succeeded.for_each(|ended| self.commit(ended, now));
        } else if let (Some(gone), Some(waiting)) = (gang.succeeded.keys().next(), gang.at_barrier.first()) {
            let cause = format!(
                "task {gone} ended while task {} waited for it: call `hearth barrier` equally often in every task",
                waiting.index
            );
            self.fail_stage(id, &cause, now);
        }
    }

    /// Stops the rest of the stage's gang, if it has one. Its tasks become pending as they end.
    pub(super) fn break_gang(&mut self, id: StageId, now: Timestamp) {
        let Some(gang) = self.gangs.remove(&id) else { return };
        let running: Vec<_> = self.attempts_of_stage(id).collect();
        running.into_iter().for_each(|attempt| self.dismiss(attempt, Dismissal::GangBroken));
        for mut ended in gang.succeeded.into_values() {
            Dismissal::GangBroken.mark(&mut ended);
            self.discard(ended, Charge::Nothing, now);
        }
    }
}
