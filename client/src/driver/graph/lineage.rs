//! Blocks across stages: noting them, losing them, making them again, and dropping them when nothing can need them.

use std::collections::{BTreeMap, BTreeSet};

use hearth_common::model::ids::{AttemptId, ExecutorId, StageId};
use hearth_common::model::task::{Keep, TaskProduct};

use super::{GraphEvent, Location, Phase, StageGraph};
use crate::driver::dag::Input;
use crate::driver::fleet::WorkerKey;

/// Some of a stage's tasks.
enum Selection {
    All,
    Only(BTreeSet<u32>),
}

impl StageGraph {
    /// Where the partition is that a task reads whole from its parent.
    pub(crate) fn narrow_input(&self, id: StageId, index: u32) -> Option<Location> {
        match self[id].plan.input {
            Input::Narrow(parent) => self[parent].blocks.location(index),
            Input::Source | Input::Shuffle(_) => None,
        }
    }

    pub(crate) fn has_input(&self, id: StageId, index: u32) -> bool {
        self.missing_inputs(id, &[index]).is_empty()
    }

    /// Whether a rerun of the task made other data than its readers were given before.
    pub(crate) fn has_changed(&self, id: StageId, index: u32, made: &TaskProduct) -> bool {
        self[id].blocks.checksum(index).is_some_and(|before| before != made.checksum)
    }

    /// Of all that the task reads from its parents, as far as that is known.
    pub(crate) fn input_checksum(&self, id: StageId, index: u32) -> u64 {
        match &self[id].plan.input {
            Input::Source => 0,
            Input::Narrow(parent) => self[*parent].blocks.checksum(index).unwrap_or(u64::MAX),
            Input::Shuffle(parents) => {
                parents.iter().fold(0, |sum, parent| sum.rotate_left(1) ^ self[*parent].blocks.total_checksum())
            }
        }
    }

    /// Notes what a task that is still delivering has made, unless an earlier attempt's data is known.
    pub(crate) fn expect_checksum(&mut self, id: StageId, index: u32, checksum: u64) {
        let stage = self.stage_mut(id);
        if stage.plan.is_read() && stage.blocks.checksum(index).is_none() {
            stage.blocks.insert(index, checksum, None);
            stage.blocks.note_gap();
        }
    }

    /// Whether a later attempt of the task has made its blocks.
    pub(crate) fn has_later_blocks(&self, id: AttemptId) -> bool {
        let stage = &self[id.stage];
        stage.plan.is_read() && stage.blocks.location(id.index).is_some_and(|location| location.attempt > id.attempt)
    }

    /// Notes what a finished attempt made for its stage's readers. `location` is what is left of that by now.
    pub(crate) fn store_blocks(&mut self, id: StageId, index: u32, made: &TaskProduct, location: Option<Location>) {
        self.stage_mut(id).blocks.insert(index, made.checksum, location);
        let Some(location) = location.filter(|location| location.kept == made.kept) else {
            return self.note_loss(id);
        };
        for (position, sizes) in made.shuffle_bytes.iter().enumerate() {
            if let Some(&reader) = self[id].plan.shuffle_readers.get(position) {
                self.stage_mut(reader).add_input_bytes(location.worker, sizes.iter().map(|size| *size as f32));
            }
        }
    }

    pub(crate) fn lose_worker(&mut self, worker: WorkerKey) {
        for id in self.ids() {
            let stage = self.stage_mut(id);
            stage.input_bytes.remove(&worker);
            if stage.blocks.lose_worker(worker) {
                self.note_loss(id);
            }
        }
    }

    /// What is made again goes to disk. If the cache went to make room for another profile, it would only go again.
    pub(crate) fn lose_cache(&mut self, id: StageId, executor: ExecutorId) {
        let stage = self.stage_mut(id);
        stage.blocks.lose_caches(|holder| holder == executor);
        (stage.keep, stage.spec) = (Some(Keep::Disk), None);
        self.note_loss(id);
    }

    /// The stage's present attempt could not read a parent's blocks: those in `cache`, or else those on `worker`.
    /// Returns how many of its attempts have failed in a row, if that is too many.
    pub(crate) fn handle_fetch_failure(
        &mut self,
        reader: StageId,
        cache: Option<ExecutorId>,
        worker: Option<WorkerKey>,
    ) -> Option<u32> {
        if let (Some(executor), &Input::Narrow(parent)) = (cache, &self[reader].plan.input) {
            self.lose_cache(parent, executor);
        } else if let Some(worker) = worker {
            self.lose_worker(worker);
        }
        let stage = self.stage_mut(reader);
        stage.attempt = stage.attempt.wrapping_add(1);
        stage.failed_attempts = stage.failed_attempts.saturating_add(1);
        let failed = stage.failed_attempts;
        (failed >= self.plan.scheduling.max_stage_attempts).then_some(failed)
    }

    /// Every task downstream that reads what this one makes, by stage, parents first.
    pub(crate) fn dependents(&self, id: StageId, index: u32) -> Vec<(StageId, Vec<u32>)> {
        let mut dependents = Vec::new();
        let mut reached = BTreeMap::from([(id, Selection::Only(BTreeSet::from([index])))]);
        while let Some((stage, tasks)) = reached.pop_first() {
            for reader in self[stage].plan.readers() {
                let plan = &self[reader].plan;
                let is_one_to_one = matches!(plan.input, Input::Narrow(_)) && !plan.barrier;
                match (reached.entry(reader).or_insert(Selection::Only(BTreeSet::new())), &tasks) {
                    (Selection::Only(known), Selection::Only(more)) if is_one_to_one => known.extend(more),
                    (known, _) => *known = Selection::All,
                }
            }
            match tasks {
                _ if stage == id => {}
                Selection::All => dependents.push((stage, (0..self[stage].plan.partitions).collect())),
                Selection::Only(tasks) => dependents.push((stage, tasks.into_iter().collect())),
            }
        }
        dependents
    }

    /// What these tasks made no longer counts. Returns those of them that had finished, which will run again.
    pub(crate) fn invalidate(&mut self, id: StageId, tasks: &[u32]) -> Vec<u32> {
        let mut invalidated = Vec::new();
        for &index in tasks {
            let stage = self.stage_mut(id);
            stage.blocks.invalidate(index);
            if stage.tasks.set_finished(index, false) {
                invalidated.push(index);
                if stage.tasks.phase(index) == Phase::Idle {
                    self.requeue(id, index);
                }
                self.requeue_followers(id, index, Phase::Pending);
            }
        }
        if !invalidated.is_empty() {
            self.note_loss(id);
        }
        invalidated
    }

    /// The stage's readers start a new attempt, once they have looked at what is left.
    fn note_loss(&mut self, id: StageId) {
        self.stage_mut(id).blocks.note_gap();
        for reader in self[id].plan.readers().collect::<Vec<_>>() {
            self.stage_mut(reader).attempt = self[reader].attempt.wrapping_add(1);
            self.close(reader);
            self.lineage_due.insert(reader);
            self.unsettled.insert(reader);
        }
    }

    /// Requeues the parents' tasks whose blocks this stage's pending tasks would miss.
    pub(super) fn requeue_missing_inputs(&mut self, id: StageId) {
        let stage = &self[id];
        let is_ending = self.interruption.is_some() || stage.is_ending();
        if stage.tasks.count(Phase::Pending) == 0 || is_ending || self.has_failed_parent(id) {
            return;
        }
        // One task of a barrier stage cannot run without the others.
        if stage.plan.barrier {
            for index in stage.tasks.in_phase(Phase::Idle).collect::<Vec<_>>() {
                self.requeue(id, index);
            }
        }
        let pending: Vec<_> = self[id].tasks.in_phase(Phase::Pending).collect();
        let mut missing = self.missing_inputs(id, &pending);
        missing.retain(|(parent, index)| self[*parent].tasks.phase(*index) == Phase::Idle);
        if self.runs_at_most_once() && missing.iter().any(|(parent, index)| self[*parent].tasks.has_run(*index)) {
            return self.events.push_back(GraphEvent::InputLost(id));
        }
        for (parent, index) in missing {
            self.requeue(parent, index);
        }
    }

    fn missing_inputs(&self, id: StageId, tasks: &[u32]) -> Vec<(StageId, u32)> {
        let input = &self[id].plan.input;
        let mut missing = Vec::new();
        for &parent in input.stages().iter().filter(|parent| self[**parent].blocks.may_have_gaps()) {
            let blocks = &self[parent].blocks;
            if let Input::Narrow(_) = input {
                let is_missing = |index: &u32| blocks.location(*index).is_none_or(|location| location.kept.is_none());
                missing.extend(tasks.iter().copied().filter(is_missing).map(|index| (parent, index)));
            } else {
                let indices = (0..self[parent].plan.partitions).filter(|index| blocks.location(*index).is_none());
                missing.extend(indices.map(|index| (parent, index)));
            }
        }
        missing
    }

    /// Drops what was kept only for a stage that is now over.
    pub(super) fn clean_up_after(&mut self, over: StageId) {
        self.events.push_back(GraphEvent::SpecUnneeded(over));
        if let Input::Narrow(parent) = self[over].plan.input {
            self.drop_unread_cache(parent);
        }
        self.drop_unread_cache(over);
        self.drop_unneeded_blocks(over);
    }

    /// A cache goes with its last reader, as it keeps executors from being released.
    fn drop_unread_cache(&mut self, id: StageId) {
        let readers = &self[id].plan.narrow_readers;
        if !readers.is_empty() && readers.iter().all(|reader| self[*reader].is_done()) {
            self.stage_mut(id).blocks.lose_caches(|_| true);
            self.events.push_back(GraphEvent::CacheUnneeded(id));
        }
    }

    /// Blocks on disk stay while anything downstream could still have to run again.
    fn drop_unneeded_blocks(&mut self, over: StageId) {
        let mut unneeded = BTreeMap::<WorkerKey, Vec<StageId>>::new();
        let mut candidates = vec![over];
        while let Some(id) = candidates.pop() {
            let stage = &self[id];
            let may_be_read = stage.plan.readers().any(|reader| !self[reader].is_cleaned_up);
            if stage.is_cleaned_up || !stage.is_done() || may_be_read {
                continue;
            }
            let stage = self.stage_mut(id);
            stage.is_cleaned_up = true;
            stage.input_bytes.clear();
            for worker in stage.blocks.release() {
                unneeded.entry(worker).or_default().push(id);
            }
            candidates.extend(stage.plan.input.stages());
        }
        self.events.extend(unneeded.into_iter().map(|(worker, stages)| GraphEvent::BlocksUnneeded(worker, stages)));
    }
}
