//! Describing a task: where it would like to run, and what its executor is told.

use std::collections::BTreeMap;
use std::sync::Arc;

use hearth_common::history::Locality;
use hearth_common::ids::{AttemptId, StageId};
use hearth_common::protocol::DriverToExecutor;
use hearth_common::task::{
    BlockId, BlockKind, Combine, Destination, Keep, MapOutputs, ShuffleSpec, StageSpec, StepSpec, TaskInput, TaskSpec,
};
use hearth_common::text::OsText;
use hearth_common::time::Timestamp;

use super::Scheduler;
use super::attempts::Attempt;
use crate::driver::cluster::{NodeKey, WorkerKey};
use crate::driver::dag::{Input, Sink};
use crate::driver::stage::{FolderState, Location, Phase};
use crate::driver::task_set::{Launch, Preference};
use crate::plan::{Printing, Source};

/// A shuffle's reader prefers the nodes that hold at least one part in this many of its bytes.
const SHUFFLE_PARTS: f64 = 5.0;

impl Scheduler {
    pub(super) fn preference(&mut self, id: StageId, index: u32) -> Preference {
        let stage = &self.stages[id];
        let parent = match stage.plan.input {
            Input::Narrow(parent) => self.stages[parent].location(index),
            Input::Source | Input::Shuffle(_) => None,
        };
        let cache = parent.filter(|location| location.kept == Some(Keep::Memory));
        let named: &[String] = match &self.plan.steps[stage.plan.steps[0]].source {
            Source::Data(splits) if stage.plan.prefer.is_empty() => &splits[index as usize].nodes,
            _ => &stage.plan.prefer,
        };
        let mut nodes: Vec<NodeKey> = match parent {
            Some(parent) if cache.is_some() || named.is_empty() => vec![self.cluster.worker(parent.worker).node],
            _ if named.is_empty() => self.nodes_holding_input(id, index),
            _ => named.iter().map(|name| self.cluster.node_key(name)).collect(),
        };
        nodes.sort_unstable();
        nodes.dedup();
        let mut racks: Vec<_> = nodes.iter().filter_map(|node| self.cluster.node(*node).rack).collect();
        racks.sort_unstable();
        racks.dedup();
        Preference { executor: cache.map(|location| location.executor), nodes, racks }
    }

    fn nodes_holding_input(&self, id: StageId, index: u32) -> Vec<NodeKey> {
        let mut by_node = BTreeMap::<NodeKey, f64>::new();
        for (worker, sizes) in &self.stages[id].input_bytes {
            *by_node.entry(self.cluster.worker(*worker).node).or_default() += f64::from(sizes[index as usize]);
        }
        let total: f64 = by_node.values().sum();
        let large = by_node.into_iter().filter(|(_, bytes)| *bytes > 0.0 && bytes * SHUFFLE_PARTS >= total);
        large.map(|(node, _)| node).collect()
    }

    /// The task's item, and the name of its input file.
    pub(super) fn labels(&self, id: StageId, index: u32) -> (Option<OsText>, Option<OsText>) {
        match &self.plan.steps[self.stages[id].plan.origin].source {
            Source::Items(items) => (items.get(index), None),
            Source::Files(splits) => (None, Some(splits[index as usize].file.path.clone())),
            Source::Data(splits) => (None, Some(splits[index as usize].path.clone())),
            Source::Nothing | Source::From(_) | Source::Shuffle { .. } => (None, None),
        }
    }

    pub(super) fn launch(&mut self, stage_id: StageId, launch: Launch, now: Timestamp) {
        let Launch { index, executor, locality, speculative } = launch;
        let Some(worker) = self.pool.get(executor).map(|executor| executor.worker) else { return };
        let stage_spec = self.stages[stage_id].spec.clone().unwrap_or_else(|| Arc::new(self.stage_spec(stage_id)));
        let stage = &mut self.stages[stage_id];
        stage.spec.get_or_insert_with(|| stage_spec.clone());
        stage.set_phase(index, Phase::Running);
        stage.activity.launched += 1;
        stage.activity.distant += u32::from(locality > Locality::NoPref);
        let id = AttemptId { stage: stage_id, index, attempt: stage.task(index).attempts };
        stage.task_mut(index).attempts = id.attempt.saturating_add(1);

        // A task that runs again only for its blocks leaves a sealed folder, and what it printed, alone.
        let delivers =
            !stage.task(index).is_finished() || matches!(stage.folder, FolderState::Open | FolderState::Unsealed);
        let attempt = Attempt {
            executor,
            worker,
            locality,
            speculative,
            delivers,
            stage_attempt: stage.attempt,
            launched: now,
            started: None,
            dismissal: None,
        };
        self.attempts.insert(id, attempt);
        if self.streamed == Some(stage_id) {
            self.stream.start_attempt();
        }
        let task_spec = Arc::new(self.task_spec(id, delivers));
        self.pool.update(executor, |executor| {
            let described = executor.described.insert(stage_id, stage_spec.clone());
            if described.is_none_or(|described| !Arc::ptr_eq(&described, &stage_spec)) {
                executor.link.send(DriverToExecutor::DescribeStage(stage_spec));
            }
            executor.link.send(DriverToExecutor::LaunchTask(task_spec));
            executor.attempts.push(id);
            executor.is_recalled = false;
        });
    }

    pub(super) fn stage_spec(&self, id: StageId) -> StageSpec {
        let plan = &self.stages[id].plan;
        let steps = plan.steps.iter().map(|step| &self.plan.steps[*step]);
        StageSpec {
            id,
            steps: steps
                .map(|step| StepSpec { name: step.name.clone(), command: step.command.clone(), env: step.env.clone() })
                .collect(),
            task_count: plan.partitions,
            resources: self.profiles[plan.profile.index()].shape.task.clone(),
            timeout: plan.timeout,
            cwd: self.plan.cwd.clone(),
            shuffles: plan.shuffle_readers.iter().map(|reader| self.shuffle_spec(*reader)).collect(),
            keep: plan.keep,
            map_outputs: match &plan.input {
                Input::Shuffle(parents) => self.map_outputs(id, parents),
                Input::Source | Input::Narrow(_) => Vec::new(),
            },
            peers: None,
        }
    }

    fn shuffle_spec(&self, reader: StageId) -> ShuffleSpec {
        let plan = &self.stages[reader].plan;
        let step = &self.plan.steps[plan.steps[0]];
        let combine = match &step.source {
            Source::Shuffle { combine: Some(command), .. } => {
                Some(Combine { step: step.name.clone(), command: command.clone(), env: step.env.clone() })
            }
            _ => None,
        };
        ShuffleSpec { reader, partitions: plan.partitions, combine }
    }

    fn map_outputs(&self, reader: StageId, parents: &[StageId]) -> Vec<MapOutputs> {
        let mut by_worker = BTreeMap::<WorkerKey, Vec<BlockId>>::new();
        for &parent in parents {
            for index in 0..self.stages[parent].plan.partitions {
                let location = self.stages[parent].location(index).expect("lineage has made every parent's block");
                let block = block_id(parent, index, location, BlockKind::Shuffle(reader));
                by_worker.entry(location.worker).or_default().push(block);
            }
        }
        by_worker
            .into_iter()
            .map(|(worker, blocks)| MapOutputs { holder: self.cluster.holder(worker), blocks })
            .collect()
    }

    fn task_spec(&self, id: AttemptId, delivers: bool) -> TaskSpec {
        let (item, input_name) = self.labels(id.stage, id.index);
        let is_repeat = self.stages[id.stage].task(id.index).is_finished();
        let printed = match self.plan.printing {
            Printing::Logged => Destination::Nowhere,
            _ if is_repeat => Destination::Nowhere,
            _ if self.streamed == Some(id.stage) => Destination::Stream,
            _ => Destination::Collect,
        };
        let stdout = match self.output_folder(id.stage) {
            Some(folder) if delivers => Destination::Folder(folder.staging),
            _ if self.stages[id.stage].plan.sink == Sink::Print => printed.clone(),
            _ => Destination::Nowhere,
        };
        TaskSpec { id, item, input_name, input: self.task_input(id.stage, id.index), stdout, stderr: printed }
    }

    pub(super) fn task_input(&self, id: StageId, index: u32) -> TaskInput {
        let plan = &self.stages[id].plan;
        match (&plan.input, &self.plan.steps[plan.steps[0]].source) {
            (Input::Shuffle(_), _) => TaskInput::Shuffle,
            (&Input::Narrow(parent), _) => {
                let location = self.stages[parent].location(index).expect("lineage has made the parent's block");
                let kind = if location.kept == Some(Keep::Memory) { BlockKind::Cached } else { BlockKind::Kept };
                let block = block_id(parent, index, location, kind);
                TaskInput::Block { holder: self.cluster.holder(location.worker), block }
            }
            (Input::Source, Source::Files(splits)) => {
                let split = &splits[index as usize];
                TaskInput::File { file: split.file.clone(), range: split.range.clone() }
            }
            (Input::Source, Source::Data(splits)) => {
                let split = &splits[index as usize];
                let holders = split.nodes.iter().flat_map(|node| self.cluster.holders_on(node)).collect();
                TaskInput::Data { path: split.path.clone(), size: split.size, range: split.range.clone(), holders }
            }
            (Input::Source, _) => TaskInput::Empty,
        }
    }
}

fn block_id(stage: StageId, index: u32, location: Location, kind: BlockKind) -> BlockId {
    BlockId { attempt: AttemptId { stage, index, attempt: location.attempt }, executor: location.executor, kind }
}
