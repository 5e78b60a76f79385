//! Blocks: noting them, losing them, making them again, and dropping them when nothing can need them.

use std::collections::{BTreeMap, BTreeSet};

use hearth_common::history::Event;
use hearth_common::ids::{AttemptId, ExecutorId, StageId, WorkerId};
use hearth_common::protocol::DriverToExecutor;
use hearth_common::task::{BlockId, BlockKind, Keep, TaskProduct};
use hearth_common::time::Timestamp;

use super::Scheduler;
use super::attempts::{Attempt, Dismissal};
use crate::driver::cluster::WorkerKey;
use crate::driver::dag::{Input, Sink};
use crate::driver::effect::Effect;
use crate::driver::stage::{Location, Phase, Product};
use crate::plan::Printing;

impl Scheduler {
    /// Notes what a finished attempt left for its stage's readers.
    pub(super) fn store_product(&mut self, id: AttemptId, attempt: &Attempt, made: &TaskProduct) {
        let (executor, worker) = (attempt.executor, attempt.worker);
        let is_cached = made.kept == Some(Keep::Memory)
            && self.pool.update(executor, |executor| executor.caches.insert(id.stage)).is_some();
        let kept = made.kept.filter(|kept| *kept == Keep::Disk || is_cached);
        let location = Location { attempt: id.attempt, executor, worker, kept };
        let location = Some(location).filter(|_| !self.cluster.worker(worker).is_lost);
        let stage = &mut self.stages[id.stage];
        stage.blocks.products[id.index as usize] = Some(Product { checksum: made.checksum, location });
        stage.blocks.holders.insert(worker);
        if location.is_none() || kept != made.kept {
            return self.note_loss(id.stage);
        }
        for (reader, sizes) in stage.plan.shuffle_readers.clone().into_iter().zip(&made.shuffle_bytes) {
            let reader = &mut self.stages[reader];
            let totals = reader.input_bytes.entry(worker).or_insert_with(|| vec![0.0; reader.plan.partitions as usize]);
            totals.iter_mut().zip(sizes).for_each(|(total, size)| *total += *size as f32);
        }
    }

    /// Requeues the parents' tasks whose blocks this stage's pending tasks would miss.
    pub(super) fn reopen_missing_inputs(&mut self, id: StageId, now: Timestamp) {
        let stage = &self.stages[id];
        let is_given_up = stage.cut_short.is_some() || self.outcome.is_some() || self.is_doomed(id);
        if stage.count(Phase::Pending) == 0 || is_given_up || (stage.plan.barrier && stage.count(Phase::Failed) > 0) {
            return;
        }
        if stage.plan.barrier {
            stage.indices(Phase::Resting).into_iter().for_each(|index| self.requeue(id, index, now));
        }
        for (parent, index) in self.missing_inputs(id, &self.stages[id].indices(Phase::Pending)) {
            if self.stages[parent].task(index).phase() == Phase::Resting {
                self.requeue(parent, index, now);
            }
        }
    }

    pub(super) fn missing_inputs(&self, id: StageId, tasks: &[u32]) -> Vec<(StageId, u32)> {
        let input = &self.stages[id].plan.input;
        let mut missing = Vec::new();
        for &parent in input.stages().iter().filter(|parent| self.stages[**parent].blocks.has_lost) {
            let stage = &self.stages[parent];
            if let Input::Narrow(_) = input {
                let is_missing = |index: &u32| stage.location(*index).is_none_or(|location| location.kept.is_none());
                missing.extend(tasks.iter().copied().filter(is_missing).map(|index| (parent, index)));
            } else {
                let indices = (0..stage.plan.partitions).filter(|index| stage.location(*index).is_none());
                missing.extend(indices.map(|index| (parent, index)));
            }
        }
        missing
    }

    /// Its readers start a new attempt, once they have looked at what is left.
    fn note_loss(&mut self, id: StageId) {
        self.stages[id].blocks.has_lost = true;
        for reader in self.stages[id].plan.readers().collect::<Vec<_>>() {
            self.stages[reader].attempt += 1;
            self.close_set(reader);
            self.lineage_due.insert(reader);
            self.unsettled.insert(reader);
        }
    }

    pub(super) fn lose_blocks_on(&mut self, worker: WorkerKey) {
        for id in self.stages.ids() {
            let stage = &mut self.stages[id];
            stage.input_bytes.remove(&worker);
            let products = stage.blocks.products.iter_mut().flatten();
            if stage.blocks.holders.contains(&worker)
                && products.filter_map(|product| product.location.take_if(|at| at.worker == worker)).count() > 0
            {
                self.note_loss(id);
            }
        }
    }

    /// What is made again goes to disk. If the cache went to make room for another profile, it would only go again.
    pub(super) fn lose_cache(&mut self, id: StageId, executor: ExecutorId) {
        self.forget_cached(id, |location| location.executor == executor);
        let stage = &mut self.stages[id];
        (stage.plan.keep, stage.spec) = (Some(Keep::Disk), None);
        self.note_loss(id);
    }

    fn forget_cached(&mut self, id: StageId, filter: impl Fn(&Location) -> bool) {
        let blocks = &mut self.stages[id].blocks;
        blocks.has_lost = true;
        let locations = blocks.products.iter_mut().flatten().filter_map(|product| product.location.as_mut());
        locations.filter(|location| filter(location)).for_each(|at| _ = at.kept.take_if(|kept| *kept == Keep::Memory));
    }

    /// A report from the stage's present attempt that it could not read a parent's blocks.
    pub(super) fn handle_fetch_failure(
        &mut self,
        reader: StageId,
        (worker, block): (&WorkerId, Option<BlockId>),
        cause: &str,
        now: Timestamp,
    ) {
        match (block, &self.stages[reader].plan.input) {
            (Some(BlockId { kind: BlockKind::Cached, executor, .. }), &Input::Narrow(parent)) => {
                self.lose_cache(parent, executor);
            }
            _ => self.cluster.find(worker).into_iter().for_each(|worker| self.lose_blocks_on(worker)),
        }
        let stage = &mut self.stages[reader];
        stage.attempt += 1;
        stage.failed_attempts += 1;
        let failed = stage.failed_attempts;
        if failed >= self.plan.scheduling.max_stage_attempts {
            self.fail_stage(reader, &format!("{failed} attempts in a row lost their input; the last {cause}"), now);
        }
    }

    /// A rerun gave other data than was read before, so all that was made from it no longer counts (SPARK-23243).
    pub(super) fn invalidate_readers(&mut self, id: StageId, index: u32, now: Timestamp) {
        // `None` is every task of the stage.
        let mut stale = BTreeMap::<StageId, Option<BTreeSet<u32>>>::new();
        let (mut parent, mut tasks) = (id, Some(BTreeSet::from([index])));
        loop {
            for reader in self.stages[parent].plan.readers() {
                let plan = &self.stages[reader].plan;
                let is_one_to_one = matches!(plan.input, Input::Narrow(_)) && !plan.barrier;
                match (stale.entry(reader).or_insert(Some(BTreeSet::new())), &tasks) {
                    (Some(known), Some(more)) if is_one_to_one => known.extend(more),
                    (known, _) => *known = None,
                }
            }
            let Some(next) = stale.pop_first() else { return };
            (parent, tasks) = next;
            let stage = &self.stages[parent];
            if stage.finished() + stage.count(Phase::Running) + stage.count(Phase::Delivering) > 0 {
                let all = || (0..stage.plan.partitions).collect();
                self.invalidate(parent, tasks.as_ref().map_or_else(all, |tasks| tasks.iter().copied().collect()), now);
            }
        }
    }

    pub(super) fn invalidate(&mut self, id: StageId, tasks: Vec<u32>, now: Timestamp) {
        let stage = &self.stages[id];
        let is_delivered =
            |index: &u32| stage.task(*index).is_finished() || stage.task(*index).phase() == Phase::Delivering;
        let prints = stage.plan.sink == Sink::Print && self.plan.printing != Printing::Logged;
        let contradicts = prints && stage.has_printed && tasks.iter().any(is_delivered);
        self.break_gang(id, now);
        let mut invalidated = Vec::new();
        for index in tasks {
            let stage = &mut self.stages[id];
            stage.blocks.products.get_mut(index as usize).into_iter().for_each(|product| *product = None);
            let was_finished = stage.set_finished(index, false);
            invalidated.extend(was_finished.then_some(index));
            match stage.task(index).phase() {
                Phase::Resting if was_finished => self.requeue(id, index, now),
                Phase::Running => {
                    let attempts: Vec<_> = self.contenders(id, index).collect();
                    attempts.into_iter().for_each(|attempt| self.dismiss(attempt, Dismissal::StaleInput));
                }
                Phase::Delivering => self.deliveries.spoil(id, index),
                Phase::Resting | Phase::Pending | Phase::Failed => {}
            }
        }
        if !invalidated.is_empty() {
            self.out.record(Event::Invalidated { stage: id, indices: invalidated }, now);
            // Else a later driver could trust a part that was made from other data.
            self.history_fence = self.out.journal.count();
            self.out.note_progress(id);
            self.reopen_folder(id);
            self.note_loss(id);
        }
        if contradicts {
            let cause = "its input was made again and came out different, but what it printed cannot be taken back; \
                         give it an `output`, or make the steps before it repeatable";
            self.fail_stage(id, cause, now);
        }
    }

    /// Once a stage is over. A cache goes with its last reader. Blocks on disk stay while anything downstream could
    /// still have to run again.
    pub(super) fn drop_unneeded_blocks(&mut self, over: StageId) {
        for executor in self.pool.select(|executor| executor.described.contains_key(&over)) {
            self.pool.update(executor, |executor| executor.described.remove(&over));
            self.pool.send(executor, DriverToExecutor::ForgetStage(over));
        }
        let read = match self.stages[over].plan.input {
            Input::Narrow(parent) => Some(parent),
            Input::Source | Input::Shuffle(_) => None,
        };
        for id in read.into_iter().chain([over]) {
            let readers = &self.stages[id].plan.narrow_readers;
            if !readers.is_empty() && readers.iter().all(|reader| self.stages[*reader].is_done()) {
                self.uncache(id);
            }
        }

        let mut drops = BTreeMap::<WorkerKey, Vec<StageId>>::new();
        let mut candidates = vec![over];
        while let Some(id) = candidates.pop() {
            let stage = &self.stages[id];
            if stage.is_retired || !stage.is_done() || !stage.plan.readers().all(|id| self.stages[id].is_retired) {
                continue;
            }
            let stage = &mut self.stages[id];
            (stage.is_retired, stage.blocks.has_lost) = (true, true);
            stage.input_bytes.clear();
            stage.blocks.products.iter_mut().flatten().for_each(|product| product.location = None);
            std::mem::take(&mut stage.blocks.holders)
                .into_iter()
                .for_each(|key| drops.entry(key).or_default().push(id));
            candidates.extend(stage.plan.input.stages());
        }
        for (worker, stages) in drops {
            let worker = self.cluster.worker(worker);
            if !worker.is_lost {
                self.out.emit(Effect::DropStages { worker: worker.info.address.clone(), stages });
            }
        }
    }

    fn uncache(&mut self, id: StageId) {
        for executor in self.pool.select(|executor| executor.caches.contains(&id)) {
            self.pool.update(executor, |executor| executor.caches.remove(&id));
            self.pool.send(executor, DriverToExecutor::Uncache(id));
        }
        self.forget_cached(id, |_| true);
    }
}
