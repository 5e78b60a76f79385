//! Which tasks of a changed plan have finished already, under the plan that it revises. It touches nothing outside.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};

use hearth_common::model::history::TaskRecord;
use hearth_common::text::OsText;

use crate::driver::{Dag, Input, Sink, StagePlan};
use crate::plan::{self, Command, KeptTask, Plan, Source, Step, StepIndex};

/// Why a task runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Reason {
    Unfinished,
    NewStep,
    /// Its item or its input file is new, or has changed.
    NewInput,
    Command,
    Variables,
    Folder,
    /// It reads or waits for other steps than it did.
    Links,
    /// Its command names its index or the count of tasks, which is another now.
    Position,
    Output,
    /// A step that it reads or waits for runs again, or has lost tasks.
    Parent(StepIndex),
    Gang,
}

/// The index under which a task finished before, or why it runs.
type Verdict = Result<u32, Reason>;

pub(super) struct StageComparison {
    /// Its last.
    pub step: StepIndex,
    /// The step that gives its tasks their items or files.
    pub origin: StepIndex,
    pub kept: Vec<KeptTask>,
    pub to_run: BTreeMap<Reason, Vec<u32>>,
    /// How many of the kept tasks run again all the same, as a task that runs reads their data, which is gone.
    pub remade: usize,
    /// How many tasks it had that it no longer has.
    pub dropped: u32,
}

/// `has_part` says whether a part that the earlier plan committed to a folder is still there.
pub(super) fn compare(
    (old, records): (&Plan, &[TaskRecord]),
    new: &Plan,
    has_part: impl Fn(&OsText, u32) -> bool,
) -> Vec<StageComparison> {
    let (old_dag, dag) = (Dag::new(old), Dag::new(new));
    let mut comparison = Comparison { earlier: Earlier::new(old, &old_dag, records), new, verdicts: HashMap::new() };
    let compare_stage = |stage: &StagePlan| {
        for (position, &step) in stage.steps.iter().enumerate() {
            let verdicts = comparison.judge(step, stage.partitions, position > 0);
            comparison.verdicts.insert(step, verdicts);
        }
        comparison.conclude(stage, &has_part)
    };
    let mut stages: Vec<_> = dag.stages.iter().map(compare_stage).collect();
    count_remade(&dag, &mut stages);
    stages
}

/// Needs flow up from readers to their parents.
fn count_remade(dag: &Dag, stages: &mut [StageComparison]) {
    let mut needed = vec![BTreeSet::<u32>::new(); stages.len()];
    for (plan, stage) in dag.stages.iter().zip(stages).rev() {
        let mut running = needed.pop().unwrap_or_default();
        running.extend(stage.to_run.values().flatten());
        if running.is_empty() {
            continue;
        }
        if plan.barrier {
            running.extend(0..plan.partitions);
        }
        stage.remade = stage.kept.iter().filter(|task| running.contains(&task.index)).count();
        for parent in plan.input.stages().iter().map(|parent| parent.index()) {
            match plan.input {
                Input::Shuffle(_) => needed[parent].extend(0..dag.stages[parent].partitions),
                Input::Narrow(_) | Input::Source => needed[parent].extend(&running),
            }
        }
    }
}

/// What the earlier plan came to.
struct Earlier<'a> {
    plan: &'a Plan,
    /// The steps that ran, by name, each with its stage's position.
    steps: HashMap<&'a str, (StepIndex, usize)>,
    stages: &'a [StagePlan],
    /// By stage: the tasks that finished, each with the checksum of what its readers got.
    finished: Vec<HashMap<u32, Option<u64>>>,
}

impl<'a> Earlier<'a> {
    fn new(plan: &'a Plan, dag: &'a Dag, records: &[TaskRecord]) -> Self {
        let (mut steps, mut finished) = (HashMap::new(), Vec::<HashMap<_, _>>::new());
        for (position, stage) in dag.stages.iter().enumerate() {
            steps.extend(stage.steps.iter().map(|step| (plan.steps[*step].name.as_str(), (*step, position))));
            finished
                .push(plan.descent.kept(stage.last_step()).iter().map(|task| (task.index, task.checksum)).collect());
        }
        for record in records {
            let Some(tasks) = finished.get_mut(record.stage.index()) else { continue };
            match &record.finished {
                Some(attempt) => tasks.insert(record.index, attempt.blocks.map(|blocks| blocks.checksum)),
                None => tasks.remove(&record.index),
            };
        }
        Self { plan, steps, stages: &dag.stages, finished }
    }

    fn partitions(&self, name: &str) -> Option<u32> {
        self.steps.get(name).map(|(_, stage)| self.stages[*stage].partitions)
    }
}

struct Comparison<'a> {
    earlier: Earlier<'a>,
    new: &'a Plan,
    /// Of the steps so far, by task.
    verdicts: HashMap<StepIndex, Vec<Verdict>>,
}

impl Comparison<'_> {
    /// A step that `is_piped` shares its tasks with its parent, and so the reasons to run them.
    fn judge(&self, index: StepIndex, partitions: u32, is_piped: bool) -> Vec<Verdict> {
        let (step, all) = (&self.new.steps[index], |reason| vec![Err(reason); partitions as usize]);
        let Some(&(old_index, old_stage)) = self.earlier.steps.get(&*step.name) else { return all(Reason::NewStep) };
        if let Some(reason) = self.difference(old_index, index) {
            return all(reason);
        }
        let mut verdicts = match &step.source {
            Source::From(parent) | Source::AfterEach(parent) => {
                let follow =
                    |verdict: &Verdict| verdict.map_err(|own| if is_piped { own } else { Reason::Parent(*parent) });
                self.verdicts[parent].iter().map(follow).collect()
            }
            Source::Nothing | Source::Shuffle { .. } => (0..partitions).map(Ok).collect(),
            source => pair(&self.earlier.plan.steps[old_index].source, source),
        };
        let read_whole = if let Source::Shuffle { parents, .. } = &step.source { &parents[..] } else { &[] };
        let changed_parent = step.after.iter().chain(read_whole).find(|parent| !self.is_kept_whole(**parent));
        let is_recounted = names(step, "HEARTH_TASK_COUNT") && self.earlier.partitions(&step.name) != Some(partitions);
        let names_index = names(step, "HEARTH_TASK_INDEX");
        for (verdict, index) in verdicts.iter_mut().zip(0..) {
            *verdict = verdict.and_then(|was| match changed_parent {
                _ if !self.earlier.finished[old_stage].contains_key(&was) => Err(Reason::Unfinished),
                Some(parent) => Err(Reason::Parent(*parent)),
                None if is_recounted || (names_index && was != index) => Err(Reason::Position),
                None => Ok(was),
            });
        }
        verdicts
    }

    /// What has changed for all the tasks of a step. Its resources and limits are no part of what a task makes.
    fn difference(&self, old_index: StepIndex, index: StepIndex) -> Option<Reason> {
        let (old_plan, plan) = (self.earlier.plan, self.new);
        let (old, new) = (&old_plan.steps[old_index], &plan.steps[index]);
        let differences = [
            (old.command != new.command || combine(old) != combine(new), Reason::Command),
            (variables(old_plan, old_index) != variables(plan, index), Reason::Variables),
            (old_plan.cwd != plan.cwd, Reason::Folder),
            (links(old_plan, old) != links(plan, new), Reason::Links),
        ];
        differences.into_iter().find_map(|(differs, reason)| differs.then_some(reason))
    }

    fn is_kept_whole(&self, step: StepIndex) -> bool {
        let verdicts = &self.verdicts[&step];
        verdicts.iter().all(Result::is_ok)
            && self.earlier.partitions(&self.new.steps[step].name) == Some(verdicts.len() as u32)
    }

    /// Adds what only the stage as a whole shows: where its output goes, and whether its tasks run together.
    fn conclude(&mut self, stage: &StagePlan, has_part: impl Fn(&OsText, u32) -> bool) -> StageComparison {
        let step = stage.last_step();
        let before = self.earlier.steps.get(&*self.new.steps[step].name);
        let dropped =
            before.map_or(0, |(_, old)| self.earlier.stages[*old].partitions.saturating_sub(stage.partitions));
        // A step that was piped into another left no output of its own.
        let own_stage =
            before.filter(|(index, old)| self.earlier.stages[*old].last_step() == *index).map(|(_, old)| *old);
        let has_same_sink =
            stage.sink == Sink::None || own_stage.is_some_and(|old| self.earlier.stages[old].sink == stage.sink);
        let is_delivered = |was: &u32| has_same_sink && stage.folder().is_none_or(|folder| has_part(folder, *was));
        let verdicts = self.verdicts.get_mut(&step).expect("its steps have been judged");
        for verdict in verdicts.iter_mut().filter(|verdict| verdict.is_ok_and(|was| !is_delivered(&was))) {
            *verdict = Err(Reason::Output);
        }
        if stage.barrier && (dropped > 0 || verdicts.iter().zip(0..).any(|(verdict, index)| *verdict != Ok(index))) {
            verdicts.iter_mut().for_each(|verdict| *verdict = verdict.and(Err(Reason::Gang)));
        }
        let (mut kept, mut to_run) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        for (verdict, index) in verdicts.iter().zip(0..) {
            match *verdict {
                Ok(was) => {
                    let checksum = own_stage.and_then(|old| *self.earlier.finished[old].get(&was)?);
                    kept.push(KeptTask { index, was, checksum });
                }
                Err(reason) if stage.wants(index) => to_run.entry(reason).or_default().push(index),
                Err(_) => {}
            }
        }
        StageComparison { step, origin: stage.origin, kept, to_run, remade: 0, dropped }
    }
}

/// Finds each item or piece of a file among the earlier ones, wherever it stands now. Equal ones pair off in order.
fn pair(old: &Source, new: &Source) -> Vec<Verdict> {
    let mut earlier = HashMap::<_, VecDeque<u32>>::new();
    for (identity, index) in identities(old).zip(0..) {
        earlier.entry(identity).or_default().push_back(index);
    }
    identities(new)
        .map(|identity| earlier.get_mut(&identity).and_then(VecDeque::pop_front).ok_or(Reason::NewInput))
        .collect()
}

/// For each task, a hash of all that it is given.
fn identities(source: &Source) -> Box<dyn Iterator<Item = blake3::Hash> + '_> {
    fn hash(given: impl serde::Serialize) -> blake3::Hash {
        blake3::hash(&serde_json::to_vec(&given).expect("a plan can be written as JSON"))
    }
    match source {
        Source::Items(items) => {
            Box::new((0..items.count()).map(|index| hash((items.get(index), BTreeMap::from_iter(items.fields(index))))))
        }
        Source::Files(splits) => Box::new(splits.iter().map(hash)),
        Source::Data(splits) => Box::new(splits.iter().map(|split| hash((&split.path, split.size, &split.piece)))),
        Source::Nothing | Source::From(_) | Source::AfterEach(_) | Source::Shuffle { .. } => {
            Box::new(std::iter::empty())
        }
    }
}

/// The kind of a step's source, the steps that give it and in how many partitions, and the steps that it waits for.
fn links<'a>(plan: &'a Plan, step: &Step) -> impl PartialEq + use<'a> {
    let names = |steps: &[StepIndex]| {
        let mut names = Vec::from_iter(steps.iter().map(|step| plan.steps[*step].name.as_str()));
        names.sort_unstable();
        names
    };
    let (parents, partitions) = match &step.source {
        Source::AfterEach(parent) => (names(&[*parent]), 0),
        Source::Shuffle { parents, partitions, .. } => (names(parents), *partitions),
        source => (names(source.steps()), 0),
    };
    (std::mem::discriminant(&step.source), parents, partitions, names(&step.after))
}

fn combine(step: &Step) -> Option<&Command> {
    if let Source::Shuffle { combine, .. } = &step.source { combine.as_ref() } else { None }
}

/// A plan with no recipe holds its variables for good.
pub(super) fn variables(plan: &Plan, step: StepIndex) -> u64 {
    let recorded = plan.recipe.as_ref().and_then(|recipe| recipe.variables.get(step));
    recorded.copied().unwrap_or_else(|| plan::digest(&plan.steps[step].env))
}

fn names(step: &Step, variable: &str) -> bool {
    match &step.command {
        Command::Script(script) => script.contains(variable),
        Command::Arguments { arguments, .. } => arguments.iter().any(|word| word.to_string().contains(variable)),
    }
}
