//! One stage. Only the graph changes it.

use std::collections::BTreeMap;
use std::sync::Arc;

use hearth_common::model::history::{StageProgress, StageState};
use hearth_common::model::task::{Keep, StageSpec};

use super::blocks::Blocks;
use super::tasks::{Phase, Tasks};
use crate::driver::dag::StagePlan;
use crate::driver::fleet::WorkerKey;
use crate::plan::KeptTask;

#[derive(Debug)]
pub(crate) struct Stage {
    pub(super) plan: StagePlan,
    pub(super) state: StageState,
    pub(super) tasks: Tasks,
    pub(super) blocks: Blocks,
    /// Whether its tasks may be launched.
    pub(super) is_open: bool,
    /// Built for the first launch after it opens, as it names the blocks that the stage reads.
    pub(super) spec: Option<Arc<StageSpec>>,
    /// As planned, until a cache is lost.
    pub(super) keep: Option<Keep>,
    /// Rises whenever blocks that it reads are lost, which makes older reports of failed fetches stale.
    pub(super) attempt: u32,
    /// Attempts of the stage that failed in a row.
    pub(super) failed_attempts: u32,
    /// How it ends, once tasks that it needed have been given up.
    pub(super) early_end: Option<StageState>,
    /// Of a shuffle's reader: how many bytes of each partition each worker holds.
    pub(super) input_bytes: BTreeMap<WorkerKey, Vec<f32>>,
    /// Neither it nor anything downstream will run again, so its blocks have been dropped.
    pub(super) is_cleaned_up: bool,
}

impl Stage {
    pub(super) fn new(plan: StagePlan) -> Self {
        Self {
            state: StageState::Waiting,
            tasks: Tasks::new(plan.partitions),
            blocks: Blocks::new(if plan.is_read() { plan.partitions } else { 0 }),
            is_open: false,
            spec: None,
            keep: plan.keep,
            attempt: 0,
            failed_attempts: 0,
            early_end: None,
            input_bytes: BTreeMap::new(),
            is_cleaned_up: false,
            plan,
        }
    }

    pub(crate) fn plan(&self) -> &StagePlan {
        &self.plan
    }

    pub(crate) fn tasks(&self) -> &Tasks {
        &self.tasks
    }

    pub(crate) fn attempt(&self) -> u32 {
        self.attempt
    }

    /// How many bytes of one partition of its shuffle each worker holds.
    pub(crate) fn input_bytes(&self, index: u32) -> impl Iterator<Item = (WorkerKey, f32)> {
        self.input_bytes.iter().map(move |(worker, sizes)| (*worker, sizes[index as usize]))
    }

    /// `running` is how many of its attempts are known to have started.
    pub(crate) fn progress(&self, running: u32) -> StageProgress {
        let (finished, failed) = (self.tasks.finished_count(), self.tasks.count(Phase::Failed));
        StageProgress { state: self.state, running, finished, failed }
    }

    /// The task finished in the application that this one revises. Its blocks are gone.
    pub(super) fn keep(&mut self, KeptTask { index, checksum, .. }: KeptTask) {
        self.tasks.set_finished(index, true);
        self.blocks.note_gap();
        if let Some(checksum) = checksum.filter(|_| self.plan.is_read()) {
            self.blocks.insert(index, checksum, None);
        }
    }

    /// Gives what is wanted and not finished the phase that `due` says, unless it failed for good under an earlier
    /// driver.
    pub(super) fn start(&mut self, due: impl Fn(u32) -> Phase) {
        for index in 0..self.plan.partitions {
            if self.plan.wants(index) && !self.tasks.is_finished(index) {
                let has_failed =
                    self.tasks.phase(index) == Phase::Failed || self.tasks.failures(index) > self.plan.retries;
                self.tasks.set_phase(index, if has_failed { Phase::Failed } else { due(index) });
            }
        }
    }

    pub(super) fn add_input_bytes(&mut self, worker: WorkerKey, sizes: impl Iterator<Item = f32>) {
        let totals = self.input_bytes.entry(worker).or_insert_with(|| vec![0.0; self.plan.partitions as usize]);
        for (total, size) in totals.iter_mut().zip(sizes) {
            *total += size;
        }
    }

    pub(super) fn is_over(&self) -> bool {
        !matches!(self.state, StageState::Waiting | StageState::Running)
    }

    /// Over, and not about to be reopened.
    pub(super) fn is_done(&self) -> bool {
        self.is_over() && !self.tasks.has_work()
    }

    /// A stage with no tasks still waits for its parents, so that `after` passes through it.
    pub(super) fn is_empty_and_not_over(&self) -> bool {
        self.plan.wanted() == 0 && !self.is_over()
    }

    /// Whether it starts no more tasks, whatever becomes of those in flight.
    pub(crate) fn is_ending(&self) -> bool {
        self.early_end.is_some() || self.has_failed_barrier()
    }

    /// A barrier stage needs all its tasks, so one that has failed for good ends it.
    pub(super) fn has_failed_barrier(&self) -> bool {
        self.plan.barrier && self.tasks.count(Phase::Failed) > 0
    }

    pub(super) fn check_invariants(&self) {
        self.tasks.check_invariants();
        let is_complete = self.tasks.finished_count() == self.plan.wanted();
        assert!(self.state != StageState::Finished || is_complete, "a stage finished too soon");
        assert!(!self.is_over() || !self.tasks.has_work(), "a stage that is over has work");
    }
}
