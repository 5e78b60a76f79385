//! The tasks of one stage: the phase of each, and the retries that it has used.

use std::collections::BTreeMap;

use crate::driver::counter::Counter;
use crate::driver::fleet::NodeKey;

/// Whatever a history says, numbers must be left for new attempts, or two in flight could share one.
const MAX_RESTORED_ATTEMPTS: u32 = u32::MAX / 2;

#[derive(Debug)]
pub(crate) struct Tasks {
    tasks: Vec<Task>,
    /// How many tasks are in each [`Phase`].
    counts: [Counter; 6],
    finished: Counter,
    /// The nodes where each unfinished task has failed, latest last.
    failed_on: BTreeMap<u32, Vec<NodeKey>>,
}

/// Kept small: there may be millions.
#[derive(Clone, Copy, Debug, Default)]
struct Task {
    attempts: u32,
    failures: u32,
    losses: u32,
    phase: Phase,
    /// Its output is delivered and still counts. It may yet run again, to make blocks that were lost.
    is_finished: bool,
    /// It has finished since the application was submitted or last resumed.
    has_run: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Phase {
    /// Finished, unwanted or given up.
    #[default]
    Idle,
    /// It waits for its own item's task in the stage that it follows.
    Blocked,
    Pending,
    Running,
    /// One attempt has won, or the last has failed, and its output is on its way.
    Delivering,
    Failed,
}

impl Tasks {
    pub(super) fn new(count: u32) -> Self {
        let mut counts = [Counter::default(); 6];
        counts[Phase::Idle as usize].add(count);
        let tasks = vec![Task::default(); count as usize];
        Self { tasks, counts, finished: Counter::default(), failed_on: BTreeMap::new() }
    }

    pub(crate) fn phase(&self, index: u32) -> Phase {
        self.tasks[index as usize].phase
    }

    pub(crate) fn count(&self, phase: Phase) -> u32 {
        self.counts[phase as usize].get()
    }

    pub(crate) fn in_phase(&self, phase: Phase) -> impl Iterator<Item = u32> {
        let matching = (0..).zip(&self.tasks).filter(move |(_, task)| task.phase == phase);
        matching.map(|(index, _)| index).take(self.count(phase) as usize)
    }

    pub(crate) fn is_finished(&self, index: u32) -> bool {
        self.tasks[index as usize].is_finished
    }

    pub(crate) fn finished_count(&self) -> u32 {
        self.finished.get()
    }

    pub(crate) fn finished(&self) -> impl Iterator<Item = u32> {
        (0..).zip(&self.tasks).filter(|(_, task)| task.is_finished).map(|(index, _)| index)
    }

    /// Whether any task is running or delivering.
    pub(crate) fn any_in_flight(&self) -> bool {
        self.count(Phase::Running) > 0 || self.count(Phase::Delivering) > 0
    }

    pub(super) fn has_work(&self) -> bool {
        self.any_unstarted() || self.any_in_flight()
    }

    pub(super) fn any_unstarted(&self) -> bool {
        self.count(Phase::Pending) > 0 || self.count(Phase::Blocked) > 0
    }

    /// Gives up every task that is in `phase`.
    pub(super) fn give_up(&mut self, phase: Phase) {
        for index in self.in_phase(phase).collect::<Vec<_>>() {
            self.set_phase(index, Phase::Idle);
        }
    }

    pub(crate) fn failed_on(&self, index: u32) -> &[NodeKey] {
        self.failed_on.get(&index).map_or(&[], Vec::as_slice)
    }

    pub(super) fn failures(&self, index: u32) -> u32 {
        self.tasks[index as usize].failures
    }

    pub(super) fn restore(&mut self, index: u32, attempts: u32, failures: u32) {
        let task = &mut self.tasks[index as usize];
        (task.attempts, task.failures) = (attempts.min(MAX_RESTORED_ATTEMPTS), failures);
    }

    /// Whether no attempt of the task has had this number yet.
    pub(crate) fn is_unused(&self, index: u32, attempt: u32) -> bool {
        (self.tasks[index as usize].attempts..MAX_RESTORED_ATTEMPTS).contains(&attempt)
    }

    pub(super) fn use_number(&mut self, index: u32, attempt: u32) {
        let task = &mut self.tasks[index as usize];
        task.attempts = task.attempts.max(attempt.saturating_add(1).min(MAX_RESTORED_ATTEMPTS));
    }

    pub(crate) fn has_run(&self, index: u32) -> bool {
        self.tasks[index as usize].has_run
    }

    pub(super) fn note_run(&mut self, index: u32) {
        self.tasks[index as usize].has_run = true;
    }

    pub(super) fn set_phase(&mut self, index: u32, phase: Phase) {
        let before = std::mem::replace(&mut self.tasks[index as usize].phase, phase);
        self.counts[before as usize].subtract(1);
        self.counts[phase as usize].add(1);
    }

    /// Returns whether the task was otherwise before.
    pub(super) fn set_finished(&mut self, index: u32, is_finished: bool) -> bool {
        let was_finished = std::mem::replace(&mut self.tasks[index as usize].is_finished, is_finished);
        match (was_finished, is_finished) {
            (false, true) => self.finished.add(1),
            (true, false) => self.finished.subtract(1),
            _ => return false,
        }
        true
    }

    /// Returns the attempt's number.
    pub(super) fn begin_attempt(&mut self, index: u32) -> u32 {
        self.set_phase(index, Phase::Running);
        let task = &mut self.tasks[index as usize];
        let attempt = task.attempts;
        task.attempts = attempt.saturating_add(1);
        attempt
    }

    /// Lets the next attempt have the number of one that never started, unless a later number is in use.
    pub(super) fn reuse_number(&mut self, index: u32, attempt: u32) {
        let task = &mut self.tasks[index as usize];
        if task.attempts == attempt.saturating_add(1) {
            task.attempts = attempt;
        }
    }

    /// Returns the task's losses so far.
    pub(super) fn add_loss(&mut self, index: u32) -> u32 {
        let task = &mut self.tasks[index as usize];
        task.losses = task.losses.saturating_add(1);
        task.losses
    }

    /// Returns the task's failures so far.
    pub(super) fn add_failure(&mut self, index: u32, node: NodeKey) -> u32 {
        let nodes = self.failed_on.entry(index).or_default();
        nodes.retain(|other| *other != node);
        nodes.push(node);
        let task = &mut self.tasks[index as usize];
        task.failures = task.failures.saturating_add(1);
        task.failures
    }

    pub(super) fn forget_failed_nodes(&mut self, index: u32) {
        self.failed_on.remove(&index);
    }

    pub(super) fn check_invariants(&self) {
        let mut counts = [Counter::default(); 6];
        for task in &self.tasks {
            counts[task.phase as usize].add(1);
        }
        assert_eq!(counts, self.counts, "the counts match the tasks");
        assert_eq!(self.finished().count(), self.finished_count() as usize);
    }
}
