//! Describing stages and tasks to the executors that run them.

use std::collections::BTreeMap;

use hearth_common::model::ids::{AttemptId, StageId};
use hearth_common::model::task::{
    BlockId, BlockKind, Destination, Keep, MapOutputs, Provenance, ShuffleSpec, StageSpec, StepSpec, TaskInput,
    TaskSpec,
};
use hearth_common::text::OsText;

use super::{Location, StageGraph};
use crate::driver::dag::Input;
use crate::driver::fleet::{WorkerKey, Workers};
use crate::plan::{Command, Source, Step};
use crate::shell;

/// Reads descriptions off the graph. Only an open stage is sure to have the input blocks that they name.
pub(crate) struct Specs<'a> {
    graph: &'a StageGraph,
    workers: &'a Workers,
}

impl<'a> Specs<'a> {
    pub(crate) fn new(graph: &'a StageGraph, workers: &'a Workers) -> Self {
        Self { graph, workers }
    }

    pub(super) fn stage(&self, id: StageId) -> StageSpec {
        let (job, plan) = (&self.graph.plan, &self.graph[id].plan);
        let steps = plan.steps.iter().map(|index| {
            let step = &job.steps[*index];
            step_spec(step, &step.command, *index != plan.last_step())
        });
        StageSpec {
            id,
            steps: steps.collect(),
            task_count: plan.partitions,
            resources: self.graph.task_resources(id).clone(),
            timeout: plan.timeout,
            warning: plan.steps.iter().find_map(|index| job.steps[*index].warning),
            cwd: job.cwd.clone(),
            inheritance: job.inheritance.clone(),
            shuffles: plan.shuffle_readers.iter().map(|reader| self.shuffle(*reader)).collect(),
            keep: self.graph[id].keep,
            map_outputs: match &plan.input {
                Input::Shuffle(parents) => self.map_outputs(id, parents),
                Input::Source | Input::Narrow(_) => Vec::new(),
            },
            peers: None,
        }
    }

    pub(crate) fn task(
        &self,
        id: AttemptId,
        stdout: Destination,
        stderr: Destination,
        provenance: Provenance,
    ) -> TaskSpec {
        let (item, fields, input_name) = match self.origin(id.stage) {
            Source::Items(items) => (items.get(id.index), items.fields(id.index), None),
            files => (None, Vec::new(), files.label(id.index)),
        };
        TaskSpec { id, item, fields, input_name, input: self.input(id), stdout, stderr, provenance }
    }

    pub(crate) fn label(&self, id: AttemptId) -> Option<OsText> {
        self.origin(id.stage).label(id.index)
    }

    /// The task's input, if that is nothing, a file or data, and not a parent's blocks.
    pub(crate) fn source_input(&self, id: AttemptId) -> Option<TaskInput> {
        (self.graph[id.stage].plan.input == Input::Source).then(|| self.input(id))
    }

    fn first_step(&self, id: StageId) -> &Step {
        &self.graph.plan.steps[self.graph[id].plan.steps[0]]
    }

    fn origin(&self, id: StageId) -> &Source {
        &self.graph.plan.steps[self.graph[id].plan.origin].source
    }

    fn input(&self, AttemptId { stage, index, .. }: AttemptId) -> TaskInput {
        match (&self.graph[stage].plan.input, &self.first_step(stage).source) {
            (Input::Shuffle(_), _) => TaskInput::Shuffle,
            (&Input::Narrow(parent), _) => {
                let location = self.location(parent, index);
                let kind = if location.kept == Some(Keep::Memory) { BlockKind::Cached } else { BlockKind::Kept };
                let block = block_id(parent, index, location, kind);
                TaskInput::Block { holder: self.workers.holder(location.worker), block }
            }
            (Input::Source, Source::Files(splits)) => {
                let split = &splits[index as usize];
                TaskInput::File { file: split.file.clone(), piece: split.piece.clone() }
            }
            (Input::Source, Source::Data(splits)) => {
                let split = &splits[index as usize];
                let holders = split.nodes.iter().flat_map(|node| self.workers.holders_on(node)).collect();
                TaskInput::Data { path: split.path.clone(), size: split.size, piece: split.piece.clone(), holders }
            }
            (Input::Source, _) if self.graph.plan.is_interactive => TaskInput::Terminal,
            (Input::Source, _) => TaskInput::Empty,
        }
    }

    fn location(&self, parent: StageId, index: u32) -> Location {
        self.graph[parent].blocks.location(index).expect("a stage is open only while its input is there")
    }

    fn shuffle(&self, reader: StageId) -> ShuffleSpec {
        let step = self.first_step(reader);
        let combine = match &step.source {
            Source::Shuffle { combine: Some(command), .. } => Some(step_spec(step, command, false)),
            _ => None,
        };
        ShuffleSpec { reader, partitions: self.graph[reader].plan.partitions, combine }
    }

    fn map_outputs(&self, reader: StageId, parents: &[StageId]) -> Vec<MapOutputs> {
        let mut by_worker = BTreeMap::<WorkerKey, Vec<BlockId>>::new();
        for &parent in parents {
            for index in 0..self.graph[parent].plan.partitions {
                let location = self.location(parent, index);
                let block = block_id(parent, index, location, BlockKind::Shuffle(reader));
                by_worker.entry(location.worker).or_default().push(block);
            }
        }
        let outputs = |(worker, blocks)| MapOutputs { holder: self.workers.holder(worker), blocks };
        by_worker.into_iter().map(outputs).collect()
    }
}

fn step_spec(step: &Step, command: &Command, feeds_step: bool) -> StepSpec {
    let mut env = step.env.clone();
    let (arguments, marker) = shell::arguments(command, feeds_step, &mut env);
    let must_leave_nothing = matches!(command, Command::Script(_));
    StepSpec { name: step.name.clone(), arguments, marker, must_leave_nothing, env }
}

fn block_id(stage: StageId, index: u32, location: Location, kind: BlockKind) -> BlockId {
    BlockId { attempt: AttemptId { stage, index, attempt: location.attempt }, executor: location.executor, kind }
}
