//! What a driver knows of one stage: its tasks, and where their blocks are.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};
use std::ops::{Index, IndexMut};
use std::sync::Arc;
use std::time::Duration;

use hearth_common::history::{StageProgress, StageState};
use hearth_common::ids::{ExecutorId, StageId};
use hearth_common::task::{Keep, StageSpec};
use hearth_common::time::Timestamp;

use super::cluster::{NodeKey, WorkerKey};
use super::dag::StagePlan;
use super::task_set::TaskSet;

#[derive(Debug)]
pub(super) struct Stages(pub Vec<Stage>);

#[derive(Debug)]
pub(super) struct Stage {
    pub plan: StagePlan,
    pub state: StageState,
    tasks: Vec<Task>,
    /// How many tasks are in each [`Phase`].
    counts: [u32; 5],
    finished: u32,
    /// Present while its tasks may be launched.
    pub set: Option<TaskSet>,
    /// Built for the set's first launch.
    pub spec: Option<Arc<StageSpec>>,
    /// Rises whenever blocks that it reads are lost, which makes older reports of failed fetches stale.
    pub attempt: u32,
    /// Attempts of the stage that failed in a row.
    pub failed_attempts: u32,
    /// How it ends, once tasks that it needed have been given up.
    pub cut_short: Option<StageState>,
    /// The nodes where each unfinished task has failed, latest last.
    pub failed_on: BTreeMap<u32, Vec<NodeKey>>,
    pub activity: Activity,
    pub blocks: Blocks,
    /// Of a shuffle's reader: how many bytes of each partition each worker holds.
    pub input_bytes: BTreeMap<WorkerKey, Vec<f32>>,
    pub folder: FolderState,
    pub has_printed: bool,
    /// Neither it nor anything downstream will run again, so its blocks have been dropped.
    pub is_retired: bool,
}

/// Kept small: there may be millions.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Task {
    pub attempts: u32,
    pub failures: u32,
    pub losses: u32,
    phase: Phase,
    /// Its output is delivered and still counts. It may yet run again, to make blocks that were lost.
    is_finished: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Phase {
    /// Finished, unwanted or given up.
    #[default]
    Resting,
    Pending,
    Running,
    /// One attempt has won, or the last has failed, and its output is on its way.
    Delivering,
    Failed,
}

/// A stage's live attempts, and how long the ended ones took.
#[derive(Debug, Default)]
pub(super) struct Activity {
    pub launched: u32,
    pub started: u32,
    /// Launched rack-local or worse.
    pub distant: u32,
    /// A moving average.
    pub typical_duration: Option<Duration>,
    /// These two are kept only for speculation.
    pub durations: Median,
    pub without_copy: BTreeSet<(Timestamp, u32)>,
}

/// What a stage has made for its readers.
#[derive(Debug, Default)]
pub(super) struct Blocks {
    /// By task. Empty if nothing reads the stage.
    pub products: Vec<Option<Product>>,
    pub holders: BTreeSet<WorkerKey>,
    /// Whether any was ever lost, so that readers must check before they run.
    pub has_lost: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Product {
    pub checksum: u64,
    /// `None` once the blocks are gone.
    pub location: Option<Location>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Location {
    pub attempt: u32,
    pub executor: ExecutorId,
    pub worker: WorkerKey,
    /// `None` also once a cached partition is gone.
    pub kept: Option<Keep>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum FolderState {
    /// It has no output folder, or is done with it.
    Closed,
    Open,
    /// `_SUCCESS` is gone, and parts are being committed.
    Unsealed,
    Closing,
}

impl Task {
    pub(super) fn phase(&self) -> Phase {
        self.phase
    }

    pub(super) fn is_finished(&self) -> bool {
        self.is_finished
    }
}

impl Stage {
    pub(super) fn new(plan: StagePlan) -> Self {
        let partitions = plan.partitions as usize;
        let products = vec![None; if plan.is_read() { partitions } else { 0 }];
        Self {
            state: StageState::Waiting,
            tasks: vec![Task::default(); partitions],
            counts: [plan.partitions, 0, 0, 0, 0],
            finished: 0,
            set: None,
            spec: None,
            attempt: 0,
            failed_attempts: 0,
            cut_short: None,
            failed_on: BTreeMap::new(),
            activity: Activity::default(),
            blocks: Blocks { products, ..Blocks::default() },
            input_bytes: BTreeMap::new(),
            folder: FolderState::Closed,
            has_printed: false,
            is_retired: false,
            plan,
        }
    }

    pub(super) fn task(&self, index: u32) -> &Task {
        &self.tasks[index as usize]
    }

    pub(super) fn task_mut(&mut self, index: u32) -> &mut Task {
        &mut self.tasks[index as usize]
    }

    pub(super) fn count(&self, phase: Phase) -> u32 {
        self.counts[phase as usize]
    }

    pub(super) fn indices(&self, phase: Phase) -> Vec<u32> {
        let matching = (0..self.plan.partitions).filter(|index| self.task(*index).phase == phase);
        matching.take(self.count(phase) as usize).collect()
    }

    pub(super) fn finished(&self) -> u32 {
        self.finished
    }

    pub(super) fn has_work(&self) -> bool {
        self.count(Phase::Pending) + self.count(Phase::Running) + self.count(Phase::Delivering) > 0
    }

    pub(super) fn is_over(&self) -> bool {
        !matches!(self.state, StageState::Waiting | StageState::Running)
    }

    /// Over, and not about to be reopened.
    pub(super) fn is_done(&self) -> bool {
        self.is_over() && !self.has_work()
    }

    /// A stage with no tasks still waits for its parents, so that `after` passes through it.
    pub(super) fn is_empty_and_open(&self) -> bool {
        self.plan.wanted() == 0 && !self.is_over()
    }

    pub(super) fn set_phase(&mut self, index: u32, phase: Phase) {
        let before = std::mem::replace(&mut self.tasks[index as usize].phase, phase);
        self.counts[before as usize] -= 1;
        self.counts[phase as usize] += 1;
    }

    /// Returns whether that changed anything.
    pub(super) fn set_finished(&mut self, index: u32, is_finished: bool) -> bool {
        let before = std::mem::replace(&mut self.tasks[index as usize].is_finished, is_finished);
        self.finished = self.finished + u32::from(is_finished) - u32::from(before);
        before != is_finished
    }

    pub(super) fn location(&self, index: u32) -> Option<Location> {
        self.blocks.products[index as usize]?.location
    }

    pub(super) fn progress(&self) -> StageProgress {
        let (running, failed) = (self.activity.started, self.count(Phase::Failed));
        StageProgress { state: self.state, running, finished: self.finished, failed }
    }

    pub(super) fn check_invariants(&self) {
        let mut counts = [0; 5];
        self.tasks.iter().for_each(|task| counts[task.phase as usize] += 1);
        assert_eq!(counts, self.counts, "the counts match the tasks");
        assert_eq!(self.tasks.iter().filter(|task| task.is_finished).count(), self.finished as usize);
        assert!(self.set.as_ref().is_none_or(|set| set.len() >= self.count(Phase::Pending)), "a pending task is lost");
        assert!(self.state != StageState::Finished || self.finished == self.plan.wanted(), "it finished too soon");
        assert!(!self.is_over() || !self.has_work(), "a stage that is over has work");
    }
}

impl Stages {
    pub(super) fn ids(&self) -> impl DoubleEndedIterator<Item = StageId> + use<> {
        (0..self.0.len() as u32).map(StageId)
    }
}

impl Index<StageId> for Stages {
    type Output = Stage;

    fn index(&self, id: StageId) -> &Stage {
        &self.0[id.index()]
    }
}

impl IndexMut<StageId> for Stages {
    fn index_mut(&mut self, id: StageId) -> &mut Stage {
        &mut self.0[id.index()]
    }
}

/// The median of a growing list: the greater middle value, as the head of the upper half.
#[derive(Debug, Default)]
pub(super) struct Median {
    lower: BinaryHeap<Duration>,
    upper: BinaryHeap<Reverse<Duration>>,
}

impl Median {
    pub(super) fn push(&mut self, duration: Duration) {
        self.lower.push(duration);
        self.upper.extend(self.lower.pop().map(Reverse));
        if self.upper.len() > self.lower.len() + 1 {
            self.lower.extend(self.upper.pop().map(|Reverse(duration)| duration));
        }
    }

    pub(super) fn get(&self) -> Option<Duration> {
        self.upper.peek().map(|Reverse(duration)| *duration)
    }
}
