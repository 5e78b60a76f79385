//! Cuts a plan's steps into stages. Steps come in dependency order, so each walk is a plain loop.
//!
//! The result depends on the plan alone: a later driver finds the same stages under the same ids.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use hearth_common::model::constraints::Constraints;
use hearth_common::model::history::{KeptTasks, StageOutline};
use hearth_common::model::ids::{ProfileId, StageId};
use hearth_common::model::resources::Resources;
use hearth_common::model::task::Keep;
use hearth_common::text::OsText;
use hearth_common::view::Amount;

use crate::plan::{Allocation, Plan, Source, Step, StepIndex};

#[derive(Debug)]
pub(crate) struct Dag {
    /// Parents come before their children.
    pub stages: Vec<StagePlan>,
    /// By [`ProfileId`].
    pub shapes: Vec<Shape>,
}

#[derive(Debug)]
pub(crate) struct StagePlan {
    /// Piped into one another. Never empty.
    pub steps: Vec<StepIndex>,
    /// The step that gives the partitions their items or files, across narrow dependencies.
    pub origin: StepIndex,
    pub input: Input,
    /// The stages that it reads or waits for, and those that read or wait for it.
    pub parents: Vec<StageId>,
    pub children: Vec<StageId>,
    /// The stage in which each task waits for the one of its own index, and the stages that so wait for it.
    pub follows: Option<StageId>,
    pub followers: Vec<StageId>,
    pub narrow_readers: Vec<StageId>,
    pub shuffle_readers: Vec<StageId>,
    pub partitions: u32,
    /// The partitions that are wanted, where that is not all of them.
    pub only: Option<BTreeSet<u32>>,
    pub sink: Sink,
    pub keep: Option<Keep>,
    pub profile: ProfileId,
    /// Its place in FIFO order: that of the first job that needs it. It comes behind its followers, so that items which
    /// have begun get through.
    pub job: StageId,
    pub barrier: bool,
    pub prefer: Vec<String>,
    pub retries: u32,
    pub timeout: Option<Duration>,
    pub weight: f64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Input {
    /// Nothing, items or files, as its first step says.
    Source,
    Narrow(StageId),
    Shuffle(Vec<StageId>),
}

/// Where the last step's output goes, besides its readers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Sink {
    None,
    Print,
    Folder(OsText),
}

/// The executor for one size of task, under one set of constraints.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Shape {
    pub executor: Resources,
    pub slots: u32,
    pub constraints: Constraints,
}

/// The stages that `plan` runs, parents first.
pub fn outline(plan: &Plan) -> Vec<StageOutline> {
    Dag::new(plan).stages.iter().map(|stage| stage.outline(plan)).collect()
}

/// The folders that `plan` writes. Under `--only` that may be fewer than its steps name.
pub(crate) fn output_folders(plan: &Plan) -> Vec<OsText> {
    Dag::new(plan).stages.iter().filter_map(|stage| stage.folder().cloned()).collect()
}

/// What the rest of the plan wants of a step.
#[derive(Clone, Debug, Default)]
struct Use {
    is_job: bool,
    /// How many steps that will run read it.
    readers: u32,
    is_awaited: bool,
    /// Whether it is a job only for the sake of an `after_each`, which may want few of its tasks.
    is_only_followed: bool,
    is_followed: bool,
    /// Whether any step reads it, even one that will not run.
    is_read: bool,
}

impl Dag {
    pub(crate) fn new(plan: &Plan) -> Self {
        let uses = uses(plan);
        let mut dag = Self { stages: Vec::new(), shapes: Vec::new() };
        let mut profiles = BTreeMap::new();
        let mut stage_of = vec![StageId::default(); plan.steps.len()];
        for steps in pipes(plan, &uses) {
            let id = StageId(dag.stages.len() as u32);
            for step in &steps {
                stage_of[*step] = id;
            }
            let first = &plan.steps[steps[0]];
            let profile = *profiles.entry(needs(first)).or_insert_with(|| {
                dag.shapes.push(Shape::new(first, &plan.allocation));
                ProfileId(dag.shapes.len() as u32 - 1)
            });
            let stage = dag.plan_stage(plan, steps, &stage_of, &uses, profile);
            dag.stages.push(stage);
        }
        for index in (0..dag.stages.len()).rev() {
            dag.link_to_parents(plan, &uses, StageId(index as u32));
        }
        dag
    }

    fn plan_stage(
        &self,
        plan: &Plan,
        steps: Vec<StepIndex>,
        stage_of: &[StageId],
        uses: &[Use],
        profile: ProfileId,
    ) -> StagePlan {
        let (first, last) = (steps[0], steps[steps.len() - 1]);
        let all = || steps.iter().map(|step| &plan.steps[*step]);
        let (input, partitions, origin) = match &plan.steps[first].source {
            Source::Nothing => (Input::Source, 1, first),
            Source::Items(items) => (Input::Source, items.count(), first),
            Source::Files(splits) => (Input::Source, splits.len() as u32, first),
            Source::Data(splits) => (Input::Source, splits.len() as u32, first),
            Source::From(step) => {
                let parent = &self.stages[stage_of[*step].index()];
                (Input::Narrow(stage_of[*step]), parent.partitions, parent.origin)
            }
            Source::AfterEach(step) => {
                let followed = &self.stages[stage_of[*step].index()];
                (Input::Source, followed.partitions, followed.origin)
            }
            Source::Shuffle { parents, partitions, .. } => {
                let parents: BTreeSet<_> = parents.iter().map(|step| stage_of[*step]).collect();
                (Input::Shuffle(parents.into_iter().collect()), *partitions, first)
            }
        };
        let awaited = all().flat_map(|step| &step.after).map(|step| stage_of[*step]);
        let mut parents: BTreeSet<_> = awaited.chain(input.stages().iter().copied()).collect();
        let barrier = all().any(|step| step.barrier);
        let mut follows =
            if let Source::AfterEach(step) = plan.steps[first].source { Some(stage_of[step]) } else { None };
        // A gang starts all at once, and a stage with no tasks must still pass a wait on.
        parents.extend(follows.take_if(|_| barrier || partitions == 0));
        let only = plan.only.as_ref().filter(|only| only.step == last);
        let sink = match &plan.steps[last].output {
            Some(folder) if uses[last].is_job => Sink::Folder(folder.clone()),
            None if only.is_some() || !uses[last].is_read => Sink::Print,
            _ => Sink::None,
        };
        StagePlan {
            origin,
            input,
            parents: parents.into_iter().collect(),
            children: Vec::new(),
            follows,
            followers: Vec::new(),
            narrow_readers: Vec::new(),
            shuffle_readers: Vec::new(),
            partitions,
            only: match only {
                Some(only) => only.partitions.as_ref().map(|wanted| wanted.range(..partitions).copied().collect()),
                None => (!uses[last].is_job || uses[last].is_only_followed).then(BTreeSet::new),
            },
            sink,
            keep: None,
            profile,
            job: stage_of[last],
            barrier,
            prefer: all().rfind(|step| !step.prefer.is_empty()).map_or_else(Vec::new, |step| step.prefer.clone()),
            retries: all().map(|step| step.retries).max().unwrap_or(0),
            timeout: all().filter_map(|step| step.timeout).max(),
            weight: all().map(|step| step.weight).rfind(|weight| *weight != 1.0).unwrap_or(1.0),
            steps,
        }
    }

    /// Passes on what a stage needs. Its children have done so already.
    fn link_to_parents(&mut self, plan: &Plan, uses: &[Use], id: StageId) {
        let own = &self.stages[id.index()];
        if !uses[own.last_step()].is_job {
            let jobs = own.children.iter().map(|child| self.stages[child.index()].job);
            self.stages[id.index()].job = jobs.min().expect("a stage that is no job runs for a reader");
        }
        let (earlier, [stage, ..]) = self.stages.split_at_mut(id.index()) else { return };
        if stage.barrier || stage.wanted() == stage.partitions {
            stage.only = None;
        }
        for parent in &stage.parents {
            earlier[parent.index()].children.push(id);
            if !stage.input.stages().contains(parent) {
                earlier[parent.index()].only = None;
            }
        }
        if let Some(followed) = stage.follows.map(|followed| &mut earlier[followed.index()]) {
            followed.followers.push(id);
            followed.job = followed.job.max(StageId(stage.job.0 + 1));
            followed.want_too(stage.only.as_ref());
        }
        for parent in stage.input.stages() {
            let parent = &mut earlier[parent.index()];
            if let Input::Shuffle(_) = stage.input {
                parent.shuffle_readers.push(id);
                parent.only = None;
                continue;
            }
            parent.narrow_readers.push(id);
            // A cache for a reader of another size would hold the cores that the reader waits for.
            let has_same_size = parent.profile == stage.profile;
            // A cache goes with an executor that is given back, and a task that runs at most once cannot make it again.
            let may_run_again = plan.scheduling.max_losses > 0;
            let caches = plan.steps[parent.last_step()].cache && has_same_size && may_run_again;
            parent.keep = Some(if caches && parent.keep != Some(Keep::Disk) { Keep::Memory } else { Keep::Disk });
            parent.want_too(stage.only.as_ref());
        }
    }
}

/// Steps can share an executor only if they agree in this.
fn needs(step: &Step) -> (&Resources, &Constraints) {
    (&step.resources, &step.constraints)
}

fn uses(plan: &Plan) -> Vec<Use> {
    let mut uses = vec![Use::default(); plan.steps.len()];
    for (index, step) in plan.steps.iter().enumerate().rev() {
        let own = &mut uses[index];
        own.is_job = own.is_awaited
            || plan.only.as_ref().map_or(step.output.is_some() || !own.is_read, |only| only.step == index);
        own.is_only_followed = own.is_followed && !own.is_job && plan.only.is_some();
        own.is_job |= own.is_followed;
        let runs = own.is_job || own.readers > 0;
        for parent in step.source.steps() {
            uses[*parent].is_read = true;
            if runs {
                uses[*parent].readers += 1;
            }
        }
        if let Source::AfterEach(followed) = step.source {
            uses[followed].is_followed |= runs;
        }
        for awaited in &step.after {
            uses[*awaited].is_awaited |= runs;
        }
    }
    uses
}

/// The runs of steps that share a task, in the order of their last steps.
fn pipes(plan: &Plan, uses: &[Use]) -> impl Iterator<Item = Vec<StepIndex>> {
    let can_pipe = |parent: StepIndex, reader: &Step| {
        let step = &plan.steps[parent];
        uses[parent].readers == 1 && !uses[parent].is_job && !step.cache && needs(step) == needs(reader)
    };
    let mut by_last_step = BTreeMap::<StepIndex, Vec<StepIndex>>::new();
    for (index, step) in plan.steps.iter().enumerate() {
        if !uses[index].is_job && uses[index].readers == 0 {
            continue;
        }
        let mut pipe = match step.source {
            Source::From(parent) if can_pipe(parent, step) => by_last_step.remove(&parent).unwrap_or_default(),
            _ => Vec::new(),
        };
        pipe.push(index);
        by_last_step.insert(index, pipe);
    }
    by_last_step.into_values()
}

impl StagePlan {
    pub(crate) fn last_step(&self) -> StepIndex {
        self.steps[self.steps.len() - 1]
    }

    /// `None` is all partitions.
    fn want_too(&mut self, partitions: Option<&BTreeSet<u32>>) {
        match (&mut self.only, partitions) {
            (Some(wanted), Some(more)) => wanted.extend(more),
            (wanted, _) => *wanted = None,
        }
    }

    pub(crate) fn wanted(&self) -> u32 {
        self.only.as_ref().map_or(self.partitions, |only| only.len() as u32)
    }

    pub(crate) fn wants(&self, index: u32) -> bool {
        self.only.as_ref().map_or(index < self.partitions, |only| only.contains(&index))
    }

    pub(crate) fn readers(&self) -> impl Iterator<Item = StageId> {
        self.narrow_readers.iter().chain(&self.shuffle_readers).copied()
    }

    pub(crate) fn is_read(&self) -> bool {
        self.readers().next().is_some()
    }

    pub(crate) fn folder(&self) -> Option<&OsText> {
        match &self.sink {
            Sink::Folder(folder) => Some(folder),
            Sink::None | Sink::Print => None,
        }
    }

    pub(crate) fn outline(&self, plan: &Plan) -> StageOutline {
        let count = plan.descent.kept(self.last_step()).iter().filter(|task| self.wants(task.index)).count() as u32;
        let Resources { cores, memory, .. } = plan.steps[self.last_step()].resources;
        StageOutline {
            commands: self.steps.iter().map(|step| plan.steps[*step].command.shown()).collect(),
            request: Some(Amount { cores, memory }),
            steps: self.steps.iter().map(|step| plan.steps[*step].name.clone()).collect(),
            parents: BTreeSet::from_iter(self.parents.iter().chain(&self.follows).copied()).into_iter().collect(),
            tasks: self.wanted(),
            prints: self.sink == Sink::Print,
            kept: plan
                .descent
                .predecessors
                .last()
                .filter(|_| count > 0)
                .map(|from| KeptTasks { count, from: from.clone() }),
        }
    }
}

impl Input {
    pub(crate) fn stages(&self) -> &[StageId] {
        match self {
            Self::Source => &[],
            Self::Narrow(parent) => std::slice::from_ref(parent),
            Self::Shuffle(parents) => parents,
        }
    }
}

impl Shape {
    /// An executor that is asked to be smaller than one task is as large as one.
    fn new(step: &Step, allocation: &Allocation) -> Self {
        let task = &step.resources;
        let cores = allocation.executor_cores.unwrap_or(0).max(task.cores).max(1);
        let memory = allocation.executor_memory.filter(|memory| *memory > 0).map(|memory| memory.max(task.memory));
        let room = Resources::new(cores, memory.unwrap_or(u64::MAX));
        let slots = room.fits(&Resources::new(task.cores.max(1), task.memory));
        let tasks = task.room_for(slots);
        let executor = Resources { cores, memory: memory.unwrap_or(tasks.memory), named: tasks.named };
        Self { executor, slots, constraints: step.constraints.clone() }
    }
}
