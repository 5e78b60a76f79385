//! The stage graph: which tasks are needed, which stages may run, and where the blocks between them are.
//!
//! It owns the plan, each task's phase and retries, and the lineage. Its verbs note what is due,
//! [`StageGraph::settle_next`] works that through, and what others must act on comes out as a [`GraphEvent`].
//! It reads the table of workers for their addresses. It must never know slots, attempts in flight, how output is
//! delivered, or the time.

mod blocks;
mod following;
mod lineage;
mod spec;
mod stage;
mod tasks;

use std::collections::{BTreeSet, VecDeque};
use std::ops::Index;
use std::sync::Arc;

use hearth_common::model::application::Outcome;
use hearth_common::model::history::{StageOutline, StageState, TaskRecord};
use hearth_common::model::ids::{AttemptId, ExecutorId, ProfileId, StageId};
use hearth_common::model::resources::Resources;
use hearth_common::model::task::{Keep, Peers, StageSpec};
use hearth_common::text::count;

pub(super) use self::blocks::Location;
pub(super) use self::spec::Specs;
use self::stage::Stage;
pub(super) use self::tasks::Phase;
use super::counter::Counter;
use super::dag::StagePlan;
use super::fleet::{Fleet, NodeKey, WorkerKey, Workers};
use crate::plan::{Plan, Source};

#[derive(Debug)]
pub(super) struct StageGraph {
    plan: Plan,
    stages: Vec<Stage>,
    /// The stages that are not over.
    unfinished: Counter,
    /// Stages with pending tasks whose input may be missing.
    lineage_due: BTreeSet<StageId>,
    /// Stages whose state may have to change.
    unsettled: BTreeSet<StageId>,
    /// Why the first stage failed that did so for a reason of its own.
    first_failure: Option<String>,
    /// Once the application is stopped: how a stage ends that was running.
    interruption: Option<StageState>,
    events: VecDeque<GraphEvent>,
}

#[derive(Debug)]
pub(super) enum GraphEvent {
    /// The stage's pending tasks may be launched.
    Opened(StageId),
    /// They may no longer.
    Closed(StageId),
    /// A task is pending again.
    Requeued(StageId, u32),
    /// A task must wait for the one that it follows.
    Blocked(StageId, u32),
    /// The stage's pending or blocked tasks will never run.
    GivenUp(StageId),
    /// The stage needs blocks that are gone, of tasks that may not run twice.
    InputLost(StageId),
    /// Every task has finished. The stage does so once its output folder is closed.
    AwaitsFolder(StageId),
    StateChanged(StageId),
    /// No executor needs the stage's description any more.
    SpecUnneeded(StageId),
    /// The last reader of the stage's cached partitions is done.
    CacheUnneeded(StageId),
    /// Nothing can read the blocks of these stages again.
    BlocksUnneeded(WorkerKey, Vec<StageId>),
}

impl Index<StageId> for StageGraph {
    type Output = Stage;

    fn index(&self, id: StageId) -> &Stage {
        &self.stages[id.index()]
    }
}

impl StageGraph {
    pub(super) fn new(plan: Plan, stages: Vec<StagePlan>) -> Self {
        let mut unfinished = Counter::default();
        unfinished.add(stages.len() as u32);
        let mut stages: Vec<_> = stages.into_iter().map(Stage::new).collect();
        for stage in &mut stages {
            for task in plan.descent.kept(stage.plan.last_step()) {
                if stage.plan.wants(task.index) {
                    stage.keep(*task);
                }
            }
        }
        Self {
            plan,
            stages,
            unfinished,
            lineage_due: BTreeSet::new(),
            unsettled: BTreeSet::new(),
            first_failure: None,
            interruption: None,
            events: VecDeque::new(),
        }
    }

    pub(super) fn poll_event(&mut self) -> Option<GraphEvent> {
        self.events.pop_front()
    }

    pub(super) fn plan(&self) -> &Plan {
        &self.plan
    }

    pub(super) fn ids(&self) -> impl Iterator<Item = StageId> + use<> {
        (0..self.stages.len() as u32).map(StageId)
    }

    pub(super) fn name(&self, id: StageId) -> &str {
        &self.plan.steps[self[id].plan.last_step()].name
    }

    pub(super) fn task_resources(&self, id: StageId) -> &Resources {
        &self.plan.steps[self[id].plan.steps[0]].resources
    }

    pub(super) fn outline(&self) -> Vec<StageOutline> {
        self.stages.iter().map(|stage| stage.plan.outline(&self.plan)).collect()
    }

    /// The profiles of the tasks that run first, or `None` if any of those needs particular executors.
    pub(super) fn first_profiles(&self) -> Option<BTreeSet<ProfileId>> {
        let mut profiles = BTreeSet::new();
        for root in self.stages.iter().map(Stage::plan).filter(|plan| plan.parents.is_empty() && plan.follows.is_none())
        {
            let reads_data = matches!(self.plan.steps[root.origin].source, Source::Data(_));
            if root.barrier || reads_data || !root.prefer.is_empty() {
                return None;
            }
            if root.wanted() as usize > self.plan.descent.kept(root.last_step()).len() {
                profiles.insert(root.profile);
            }
        }
        Some(profiles)
    }

    pub(super) fn is_over(&self) -> bool {
        self.unfinished.get() == 0
    }

    pub(super) fn is_settled(&self) -> bool {
        self.unsettled.is_empty() && self.lineage_due.is_empty()
    }

    /// The application's outcome, once every stage is over.
    pub(super) fn outcome(&self) -> Outcome {
        match &self.first_failure {
            Some(cause) => Outcome::Failed(cause.clone()),
            None if self.stages.iter().all(|stage| stage.state == StageState::Finished) => Outcome::Finished,
            None => self.outcome_with_failures(self.failed_tasks()),
        }
    }

    pub(super) fn failed_tasks(&self) -> u64 {
        self.stages.iter().map(|stage| u64::from(stage.tasks.count(Phase::Failed))).sum()
    }

    pub(super) fn outcome_with_failures(&self, failed_tasks: u64) -> Outcome {
        let total: u64 = self.stages.iter().map(|stage| u64::from(stage.plan.wanted())).sum();
        Outcome::Failed(format!("{failed_tasks} of {} failed", count(total, "task")))
    }

    /// Whether a task that may have started is never started again, unless the user has asked for that.
    pub(super) fn runs_at_most_once(&self) -> bool {
        self.plan.scheduling.max_losses == 0
    }

    /// Whether the plan has the attempt's task.
    pub(super) fn wants(&self, id: AttemptId) -> bool {
        self.stages.get(id.stage.index()).is_some_and(|stage| stage.plan.wants(id.index))
    }

    /// Takes over what an earlier driver did with a task. A record that does not fit the plan is ignored.
    /// Returns the executor that still caches the task's partition, if one does.
    pub(super) fn restore(&mut self, record: &TaskRecord, fleet: &Fleet) -> Option<ExecutorId> {
        let TaskRecord { stage, index, attempts, failures, has_failed, .. } = *record;
        let stage = self.stages.get_mut(stage.index()).filter(|stage| stage.plan.wants(index))?;
        stage.tasks.restore(index, attempts, failures);
        if has_failed {
            stage.tasks.set_phase(index, Phase::Failed);
        }
        // A task that the plan kept has a record only if it was invalidated, or began again.
        stage.tasks.set_finished(index, record.finished.is_some());
        let finished = record.finished.as_ref()?;
        if !finished.released {
            stage.tasks.note_run(index);
        }
        // Its blocks may be gone, or missing from the record, so readers must look before they run.
        stage.blocks.note_gap();
        let blocks = finished.blocks.filter(|_| stage.plan.is_read())?;
        let (attempt, executor) = (finished.attempt, finished.executor);
        let kept = blocks.kept.filter(|kept| *kept == Keep::Disk || fleet.executor(executor).is_some());
        let worker = if finished.released { None } else { fleet.workers().find(&finished.worker) };
        stage.blocks.insert(index, blocks.checksum, worker.map(|worker| Location { attempt, executor, worker, kept }));
        (kept == Some(Keep::Memory)).then_some(executor)
    }

    /// An earlier driver launched the attempt. Its task waits for it if it `is_contender`.
    pub(super) fn adopt_attempt(&mut self, id: AttemptId, is_contender: bool) {
        let stage = self.stage_mut(id.stage);
        stage.tasks.use_number(id.index, id.attempt);
        if is_contender {
            stage.tasks.set_phase(id.index, Phase::Running);
        }
    }

    /// Call it once, after the last [`restore`](Self::restore).
    pub(super) fn start(&mut self) {
        for id in self.ids() {
            let (earlier, [stage, ..]) = self.stages.split_at_mut(id.index()) else { break };
            let followed = stage.plan.follows.map(|followed| &earlier[followed.index()]);
            stage.start(|index| following::phase_when_due(followed, index));
        }
        self.lineage_due.extend(self.ids());
        self.unsettled.extend(self.ids());
    }

    /// Gives up every pending task. Each stage ends once nothing of it is in flight.
    pub(super) fn stop(&mut self, outcome: &Outcome) {
        self.interruption = Some(if *outcome == Outcome::Killed { StageState::Killed } else { StageState::Failed });
        for id in self.ids() {
            self.close(id);
            self.unsettled.insert(id);
        }
    }

    /// Fails a stage for a reason that is no one task's. Returns the reason as users read it.
    pub(super) fn fail_stage(&mut self, id: StageId, cause: &str) -> String {
        let cause = format!("step {}: {cause}", self.name(id));
        self.first_failure.get_or_insert_with(|| cause.clone());
        self.stage_mut(id).early_end = Some(StageState::Failed);
        self.close(id);
        self.unsettled.insert(id);
        cause
    }

    /// Tells the coming attempts of a barrier stage the hosts of all its tasks.
    pub(super) fn set_peers(&mut self, id: StageId, peers: Peers, workers: &Workers) {
        let spec = StageSpec { peers: Some(peers), ..Specs::new(self, workers).stage(id) };
        self.stage_mut(id).spec = Some(Arc::new(spec));
    }

    /// Numbers a task's next attempt, and gives the description of its stage that the executor must have.
    pub(super) fn begin_attempt(&mut self, id: StageId, index: u32, workers: &Workers) -> (AttemptId, Arc<StageSpec>) {
        assert!(self[id].is_open, "only the tasks of an open stage are launched");
        let spec = self[id].spec.clone().unwrap_or_else(|| Arc::new(Specs::new(self, workers).stage(id)));
        let stage = self.stage_mut(id);
        stage.spec.get_or_insert_with(|| spec.clone());
        (AttemptId { stage: id, index, attempt: stage.tasks.begin_attempt(index) }, spec)
    }

    /// The executor gave an attempt back unstarted, so its number is free.
    pub(super) fn reuse_attempt_number(&mut self, id: AttemptId) {
        self.stage_mut(id.stage).tasks.reuse_number(id.index, id.attempt);
    }

    /// Returns how often the task has been lost, if that is once too often.
    pub(super) fn charge_loss(&mut self, id: StageId, index: u32) -> Option<u32> {
        let losses = self.stage_mut(id).tasks.add_loss(index);
        (losses > self.plan.scheduling.max_losses).then_some(losses)
    }

    /// Returns whether the task has no retry left.
    pub(super) fn charge_failure(&mut self, id: StageId, index: u32, node: NodeKey) -> bool {
        let stage = self.stage_mut(id);
        stage.tasks.add_failure(index, node) > stage.plan.retries
    }

    /// Has a task run, whether or not it has finished before.
    pub(super) fn requeue(&mut self, id: StageId, index: u32) {
        let phase = following::phase_when_due(self.followed(id), index);
        let stage = self.stage_mut(id);
        stage.tasks.set_phase(index, phase);
        stage.is_cleaned_up = false;
        if phase == Phase::Blocked {
            self.unsettled.insert(id);
            return self.events.push_back(GraphEvent::Blocked(id, index));
        }
        let plan = &self[id].plan;
        if plan.barrier || plan.input.stages().iter().any(|parent| self[*parent].blocks.may_have_gaps()) {
            self.lineage_due.insert(id);
        }
        if !self[id].is_open {
            self.unsettled.insert(id);
        }
        self.events.push_back(GraphEvent::Requeued(id, index));
    }

    pub(super) fn begin_delivery(&mut self, id: StageId, index: u32) {
        self.stage_mut(id).tasks.set_phase(index, Phase::Delivering);
    }

    /// The output of an attempt that was launched in `stage_attempt` is delivered. Returns whether the task had not
    /// finished before.
    pub(super) fn finish_task(&mut self, id: StageId, index: u32, stage_attempt: u32) -> bool {
        let stage = self.stage_mut(id);
        if stage_attempt == stage.attempt {
            stage.failed_attempts = 0;
        }
        let is_new = stage.tasks.set_finished(index, true);
        stage.tasks.note_run(index);
        self.end_task(id, index, Phase::Idle);
        self.requeue_followers(id, index, Phase::Blocked);
        is_new
    }

    pub(super) fn fail_task(&mut self, id: StageId, index: u32) {
        self.end_task(id, index, Phase::Failed);
    }

    /// The application has ended before the task did.
    pub(super) fn give_up_task(&mut self, id: StageId, index: u32) {
        self.end_task(id, index, Phase::Idle);
    }

    fn end_task(&mut self, id: StageId, index: u32, phase: Phase) {
        let stage = &mut self.stages[id.index()];
        stage.tasks.set_phase(index, phase);
        stage.tasks.forget_failed_nodes(index);
        // One task's end changes nothing for an ordinary stage that is open and has more to do.
        if !stage.is_open || !stage.tasks.has_work() || stage.plan.barrier {
            self.unsettled.insert(id);
        }
        if stage.plan.barrier && stage.tasks.count(Phase::Pending) > 0 {
            self.lineage_due.insert(id);
        }
    }

    pub(super) fn handle_folder_closed(&mut self, id: StageId) {
        self.unsettled.insert(id);
    }

    /// Looks at one stage that is due, and returns whether there was one. Needs flow up from readers to their
    /// parents, and then states flow down.
    pub(super) fn settle_next(&mut self, has_open_folder: impl FnOnce(StageId) -> bool) -> bool {
        if let Some(id) = self.lineage_due.pop_last() {
            self.requeue_missing_inputs(id);
        } else if let Some(id) = self.unsettled.pop_first() {
            self.settle(id, has_open_folder(id));
        } else {
            return false;
        }
        true
    }

    fn settle(&mut self, id: StageId, has_open_folder: bool) {
        if let Some(state) = self.early_end(id) {
            let stage = self.stage_mut(id);
            stage.early_end = Some(state);
            stage.tasks.give_up(Phase::Pending);
            stage.tasks.give_up(Phase::Blocked);
            self.events.push_back(GraphEvent::GivenUp(id));
        }
        self.give_up_stranded(id);

        let is_ready = self.parent_states(id).all(|state| state == StageState::Finished);
        let Stage { tasks, is_open, early_end, .. } = &self[id];
        // A follower stays open between its items, as opening takes a pass over all its tasks.
        let is_active = tasks.count(Phase::Pending) > 0 || tasks.any_in_flight() || (*is_open && tasks.has_work());
        if is_ready && is_active && early_end.is_none() {
            self.open(id);
        } else {
            self.close(id);
        }

        let stage = &self[id];
        let state = if stage.is_open || stage.tasks.any_in_flight() {
            StageState::Running
        } else if stage.tasks.has_work() {
            StageState::Waiting
        } else if stage.tasks.count(Phase::Failed) > 0 {
            StageState::Failed
        } else if let Some(state) = stage.early_end {
            state
        } else if stage.tasks.finished_count() < stage.plan.wanted() {
            StageState::Skipped
        } else if !is_ready && stage.is_empty_and_not_over() {
            StageState::Waiting
        } else if has_open_folder {
            self.events.push_back(GraphEvent::AwaitsFolder(id));
            StageState::Running
        } else {
            StageState::Finished
        };
        self.set_state(id, state);
    }

    /// How the stage ends, if its pending tasks are to be given up.
    fn early_end(&self, id: StageId) -> Option<StageState> {
        let stage = &self[id];
        let is_interrupted = self.interruption.is_some() && !stage.is_done();
        let awaits_parents = stage.tasks.any_unstarted() || stage.is_empty_and_not_over();
        if stage.early_end.is_some() {
            stage.early_end
        } else if stage.has_failed_barrier() {
            Some(StageState::Failed)
        } else if is_interrupted && stage.state == StageState::Running {
            self.interruption
        } else if is_interrupted || (awaits_parents && self.has_failed_parent(id)) {
            Some(StageState::Skipped)
        } else {
            None
        }
    }

    fn parent_states(&self, id: StageId) -> impl Iterator<Item = StageState> {
        self[id].plan.parents.iter().map(|parent| self[*parent].state)
    }

    fn has_failed_parent(&self, id: StageId) -> bool {
        self.parent_states(id)
            .any(|state| matches!(state, StageState::Failed | StageState::Skipped | StageState::Killed))
    }

    fn set_state(&mut self, id: StageId, state: StageState) {
        let stage = &mut self.stages[id.index()];
        if stage.state == state {
            return;
        }
        let was_over = stage.is_over();
        stage.state = state;
        match (was_over, stage.is_over()) {
            (false, true) => self.unfinished.subtract(1),
            (true, false) => self.unfinished.add(1),
            _ => {}
        }
        self.unsettled.extend(stage.plan.children.iter().chain(&stage.plan.followers));
        self.events.push_back(GraphEvent::StateChanged(id));
        // When the application ends, the workers drop all its blocks without being asked.
        if self[id].is_over() && self.interruption.is_none() && !self.is_over() {
            self.clean_up_after(id);
        }
    }

    fn open(&mut self, id: StageId) {
        if !self[id].is_open {
            self.stage_mut(id).is_open = true;
            self.events.push_back(GraphEvent::Opened(id));
        }
    }

    fn close(&mut self, id: StageId) {
        let stage = self.stage_mut(id);
        if stage.is_open {
            (stage.is_open, stage.spec) = (false, None);
            self.events.push_back(GraphEvent::Closed(id));
        }
    }

    fn stage_mut(&mut self, id: StageId) -> &mut Stage {
        &mut self.stages[id.index()]
    }

    pub(super) fn check_invariants(&self) {
        assert!(self.events.is_empty(), "an event of the graph was not acted on");
        assert_eq!(self.stages.iter().filter(|stage| !stage.is_over()).count(), self.unfinished.get() as usize);
        for stage in &self.stages {
            stage.check_invariants();
        }
    }
}
