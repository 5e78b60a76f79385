//! The life of stages, and of the application: starting from the history, running, and stopping.

use hearth_common::application::Outcome;
use hearth_common::history::{Event, StageState, TaskRecord};
use hearth_common::ids::StageId;
use hearth_common::task::Keep;
use hearth_common::text::count;
use hearth_common::time::Timestamp;

use super::Scheduler;
use super::attempts::Dismissal;
use crate::driver::stage::{FolderState, Location, Phase, Product};
use crate::driver::task_set::TaskSet;

impl Scheduler {
    /// The empty page is the last.
    pub(in crate::driver) fn handle_task_records(&mut self, page: Vec<TaskRecord>, now: Timestamp) {
        if self.has_started {
            return;
        }
        if page.is_empty() {
            return self.start(now);
        }
        page.into_iter().for_each(|record| self.restore(record));
    }

    fn restore(&mut self, TaskRecord { stage, index, attempts, failures, finished }: TaskRecord) {
        let Some(stage) = self.stages.0.get_mut(stage.index()).filter(|stage| stage.plan.wants(index)) else { return };
        let task = stage.task_mut(index);
        (task.attempts, task.failures) = (attempts, failures);
        let Some(finished) = finished else { return };
        stage.set_finished(index, true);
        stage.has_printed = true;
        let Some(blocks) = finished.blocks.filter(|_| stage.plan.is_read()) else { return };
        // The executors of an earlier epoch are gone, and their caches with them.
        let kept = blocks.kept.filter(|kept| *kept == Keep::Disk);
        let worker = self.cluster.find(&finished.worker).filter(|_| !finished.released);
        let location =
            worker.map(|worker| Location { attempt: finished.attempt, executor: finished.executor, worker, kept });
        stage.blocks.products[index as usize] = Some(Product { checksum: blocks.checksum, location });
        stage.blocks.holders.extend(worker);
        stage.blocks.has_lost = true;
    }

    pub(super) fn start(&mut self, now: Timestamp) {
        if self.outcome.is_some() {
            return;
        }
        self.has_started = true;
        let outlines = self.stages.0.iter().map(|stage| stage.plan.outline(&self.plan)).collect();
        self.out.record(Event::Planned(outlines), now);
        for id in self.stages.ids() {
            let stage = &mut self.stages[id];
            for index in 0..stage.plan.partitions {
                let task = stage.task(index);
                if stage.plan.wants(index) && !task.is_finished() {
                    let phase = if task.failures > stage.plan.retries { Phase::Failed } else { Phase::Pending };
                    stage.set_phase(index, phase);
                }
            }
            if stage.finished() > 0 {
                self.out.note_progress(id);
            }
            self.claim_folder(id);
        }
        self.lineage_due.extend(self.stages.ids());
        self.unsettled.extend(self.stages.ids());
        if self.plan.scheduling.fail_fast && self.stages.0.iter().any(|stage| stage.count(Phase::Failed) > 0) {
            self.stop(self.failed_tasks_outcome(0), now);
        }
    }

    /// Needs flow up from readers to their parents, then states flow down.
    pub(super) fn settle_stages(&mut self, now: Timestamp) {
        loop {
            if let Some(id) = self.lineage_due.pop_last() {
                self.reopen_missing_inputs(id, now);
            } else if let Some(id) = self.unsettled.pop_first() {
                self.settle(id, now);
            } else if self.unfinished_stages == 0 && self.outcome.is_none() {
                self.stop(self.natural_outcome(), now);
            } else {
                break;
            }
        }
        if self.outcome.is_some() && self.deliveries.is_empty() {
            self.out.flush_progress(&self.stages, now);
            self.close_folders();
        }
    }

    fn settle(&mut self, id: StageId, now: Timestamp) {
        if let Some(state) = self.early_end(id) {
            let stage = &mut self.stages[id];
            stage.cut_short = Some(state);
            stage.indices(Phase::Pending).into_iter().for_each(|index| stage.set_phase(index, Phase::Resting));
            self.deliver_in_order(id);
        }

        let is_ready = self.parent_states(id).all(|state| state == StageState::Finished);
        let stage = &self.stages[id];
        if is_ready && stage.has_work() && stage.cut_short.is_none() {
            self.open_set(id, now);
        } else {
            self.close_set(id);
        }

        let stage = &self.stages[id];
        let is_under_way = stage.count(Phase::Running) + stage.count(Phase::Delivering) > 0;
        let state = match stage.cut_short {
            _ if is_under_way || stage.set.is_some() => StageState::Running,
            _ if stage.has_work() => StageState::Waiting,
            _ if stage.count(Phase::Failed) > 0 => StageState::Failed,
            Some(state) => state,
            None if !is_ready && stage.is_empty_and_open() => StageState::Waiting,
            None if stage.folder == FolderState::Closed => StageState::Finished,
            None => {
                self.seal_folder(id);
                StageState::Running
            }
        };
        self.set_state(id, state, now);
    }

    /// How the stage ends, if its pending tasks are to be given up.
    fn early_end(&self, id: StageId) -> Option<StageState> {
        let stage = &self.stages[id];
        let is_stopped = self.outcome.is_some() && (!stage.is_over() || stage.has_work());
        let awaits_parents = stage.count(Phase::Pending) > 0 || stage.is_empty_and_open();
        if stage.cut_short.is_some() {
            stage.cut_short
        } else if (is_stopped && stage.state == StageState::Running)
            || (stage.plan.barrier && stage.count(Phase::Failed) > 0)
        {
            Some(StageState::Failed)
        } else {
            (is_stopped || (awaits_parents && self.is_doomed(id))).then_some(StageState::Skipped)
        }
    }

    fn parent_states(&self, id: StageId) -> impl Iterator<Item = StageState> {
        self.stages[id].plan.parents.iter().map(|parent| self.stages[*parent].state)
    }

    pub(super) fn is_doomed(&self, id: StageId) -> bool {
        self.parent_states(id).any(|state| matches!(state, StageState::Failed | StageState::Skipped))
    }

    fn set_state(&mut self, id: StageId, state: StageState, now: Timestamp) {
        let stage = &mut self.stages[id];
        if stage.state == state {
            return;
        }
        self.unfinished_stages += usize::from(stage.is_over());
        stage.state = state;
        self.unfinished_stages -= usize::from(stage.is_over());
        self.unsettled.extend(&stage.plan.children);
        self.out.report_stage(&self.stages, id, now);
        if self.stages[id].is_over() && self.outcome.is_none() && self.unfinished_stages > 0 {
            self.drop_unneeded_blocks(id);
        }
    }

    fn open_set(&mut self, id: StageId, now: Timestamp) {
        let stage = &mut self.stages[id];
        if stage.set.is_some() {
            return;
        }
        stage.set = Some(TaskSet::new(stage.plan.partitions, &self.plan.scheduling, now));
        let profile = &mut self.profiles[stage.plan.profile.index()];
        profile.sets.insert((stage.plan.job, id));
        profile.has_moved = true;
        if stage.plan.barrier {
            // It may need every node.
            self.cluster.lift_exclusions();
        }
        self.stages[id].indices(Phase::Pending).into_iter().for_each(|index| self.enqueue(id, index, now));
    }

    pub(super) fn close_set(&mut self, id: StageId) {
        let stage = &mut self.stages[id];
        if stage.set.take().is_some() {
            stage.spec = None;
            let profile = &mut self.profiles[stage.plan.profile.index()];
            profile.sets.remove(&(stage.plan.job, id));
            // A barrier stage holds slots back from the others.
            profile.must_reoffer |= stage.plan.barrier;
        }
    }

    /// Makes a task pending, whether or not it has finished before.
    pub(super) fn requeue(&mut self, id: StageId, index: u32, now: Timestamp) {
        self.stages[id].set_phase(index, Phase::Pending);
        self.stages[id].is_retired = false;
        self.deliveries.rewind_order(id, index);
        let stage = &self.stages[id];
        if stage.plan.barrier || stage.plan.input.stages().iter().any(|parent| self.stages[*parent].blocks.has_lost) {
            self.lineage_due.insert(id);
        }
        if stage.set.is_some() {
            self.profiles[stage.plan.profile.index()].must_reoffer = true;
            self.enqueue(id, index, now);
        } else {
            self.unsettled.insert(id);
        }
    }

    fn enqueue(&mut self, id: StageId, index: u32, now: Timestamp) {
        let (preference, avoided) = (self.preference(id, index), self.avoided_nodes(id, index));
        if let Some(set) = &mut self.stages[id].set {
            set.add(index, preference, avoided, now);
        }
    }

    /// A task needs no more attempts, for now.
    pub(super) fn rest(&mut self, id: StageId, index: u32, phase: Phase) {
        let stage = &mut self.stages[id];
        stage.set_phase(index, phase);
        stage.failed_on.remove(&index);
        if stage.set.is_none() || !stage.has_work() || stage.plan.barrier {
            self.unsettled.insert(id);
        }
        if stage.plan.barrier && stage.count(Phase::Pending) > 0 {
            self.lineage_due.insert(id);
        }
        self.out.note_progress(id);
    }

    /// Fails a stage for a reason that is no one task's. Other jobs go on.
    pub(super) fn fail_stage(&mut self, id: StageId, cause: &str, now: Timestamp) {
        let cause = format!("step {}: {cause}", self.stage_name(id));
        self.stage_failure.get_or_insert_with(|| cause.clone());
        self.stages[id].cut_short = Some(StageState::Failed);
        self.close_set(id);
        self.unsettled.insert(id);
        let attempts: Vec<_> = self.attempts_of_stage(id).collect();
        attempts.into_iter().for_each(|attempt| self.dismiss(attempt, Dismissal::StageFailed));
        self.break_gang(id, now);
        if self.plan.scheduling.fail_fast {
            self.stop(Outcome::Failed(cause), now);
        }
    }

    pub(super) fn stage_name(&self, id: StageId) -> &str {
        &self.plan.steps[self.stages[id].plan.last_step()].name
    }

    fn natural_outcome(&self) -> Outcome {
        let is_finished = self.stages.0.iter().all(|stage| stage.state == StageState::Finished);
        match &self.stage_failure {
            Some(cause) => Outcome::Failed(cause.clone()),
            None if is_finished => Outcome::Finished,
            None => self.failed_tasks_outcome(0),
        }
    }

    /// `coming` more tasks are about to count as failed.
    pub(super) fn failed_tasks_outcome(&self, coming: u64) -> Outcome {
        let failed: u64 = self.stages.0.iter().map(|stage| u64::from(stage.count(Phase::Failed))).sum();
        let total: u64 = self.stages.0.iter().map(|stage| u64::from(stage.plan.wanted())).sum();
        Outcome::Failed(format!("{} of {} failed", failed + coming, count(total, "task")))
    }

    /// Ends the application. Output that is on its way is still delivered.
    pub(super) fn stop(&mut self, outcome: Outcome, now: Timestamp) {
        if self.outcome.is_some() {
            return;
        }
        self.outcome = Some(outcome);
        for id in self.stages.ids() {
            self.close_set(id);
            self.break_gang(id, now);
            self.unsettled.insert(id);
        }
        self.kill_all_attempts(now);
    }

    /// Ends the application without waiting for its output to be delivered.
    pub(in crate::driver) fn abandon(&mut self, outcome: Outcome, now: Timestamp) {
        self.stop(outcome, now);
        self.drop_deliveries(now);
    }
}
