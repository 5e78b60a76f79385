//! A model of the built-in executor. A task's data is one number, a hash of its name and its input.

use std::collections::{BTreeMap, VecDeque};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;
use std::time::Duration;

use hearth_common::model::executor::ExitStatus;
use hearth_common::model::ids::{AttemptId, ExecutorId, StageId, WorkerId};
use hearth_common::model::task::*;
use hearth_common::protocol::session::Session;
use hearth_common::protocol::{DriverToExecutor, ExecutorToDriver, TaskStatus};
use hearth_common::time::Timestamp;

/// What a test's script is told of an attempt.
pub(super) struct Run<'a> {
    pub step: &'a str,
    pub index: u32,
    pub attempt: u32,
    pub node: &'a str,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Behaviour {
    pub duration: Duration,
    pub fails: bool,
    /// Goes into its data, to make a rerun differ.
    pub salt: u32,
    /// What it prints, in place of its index and its input.
    pub prints: Option<String>,
}

pub(super) fn takes(millis: u64) -> Behaviour {
    Behaviour { duration: Duration::from_millis(millis), ..Behaviour::default() }
}

pub(super) type Script = Box<dyn FnMut(&Run) -> Behaviour>;
pub(super) type Blocks = BTreeMap<(WorkerId, BlockId), u64>;

pub(super) struct Executor {
    pub id: ExecutorId,
    pub worker: WorkerId,
    pub node: String,
    pub cores: u32,
    pub session: Session<ExecutorToDriver>,
    pub stages: BTreeMap<StageId, Arc<StageSpec>>,
    pub queue: VecDeque<(Arc<TaskSpec>, Arc<StageSpec>)>,
    pub running: BTreeMap<AttemptId, Running>,
}

pub(super) struct Running {
    ends_at: Timestamp,
    report: TaskReport,
    blocks: Vec<BlockKind>,
}

impl Executor {
    pub(super) fn handle(&mut self, message: DriverToExecutor, blocks: &mut Blocks, now: Timestamp) {
        match message {
            DriverToExecutor::DescribeStage(stage) => _ = self.stages.insert(stage.id, stage),
            DriverToExecutor::ForgetStage(stage) => _ = self.stages.remove(&stage),
            DriverToExecutor::SubmitFolderSeen(_) => unreachable!("no executor here lacks the folder"),
            DriverToExecutor::KeepResults | DriverToExecutor::ForgetResults(_) => {
                unreachable!("no driver here is detached")
            }
            DriverToExecutor::LaunchTask(task) => {
                self.queue.push_back((task.clone(), self.stages[&task.id.stage].clone()))
            }
            DriverToExecutor::RecallTask(attempt) => self.recall(attempt),
            DriverToExecutor::KillTask(attempt) => {
                self.recall(attempt);
                if let Some(running) = self.running.get_mut(&attempt) {
                    (running.ends_at, running.report.result) = (now, Err(TaskFailure::Killed));
                }
            }
            DriverToExecutor::Uncache(stage) => blocks.retain(|(_, block), _| {
                (block.executor, block.attempt.stage, block.kind) != (self.id, stage, BlockKind::Cached)
            }),
            DriverToExecutor::DropBlocks(dropped) => blocks.retain(|(_, block), _| !dropped.contains(block)),
            DriverToExecutor::OutputTaken { .. } | DriverToExecutor::BarrierPassed(_) => {}
        }
    }

    fn recall(&mut self, attempt: AttemptId) {
        if let Some(position) = self.queue.iter().position(|(task, _)| task.id == attempt) {
            self.queue.remove(position);
            self.session.send(ExecutorToDriver::StatusUpdate { attempt, status: TaskStatus::Recalled });
        }
    }

    pub(super) fn advance(&mut self, script: &mut Script, blocks: &mut Blocks, now: Timestamp) {
        for (attempt, running) in self.running.extract_if(.., |_, running| running.ends_at <= now) {
            if let Ok(product) = &running.report.result {
                let block = |kind| (self.worker.clone(), BlockId { attempt, executor: self.id, kind });
                blocks.extend(running.blocks.into_iter().map(|kind| (block(kind), product.checksum)));
            }
            let status = TaskStatus::Ended(Box::new(running.report));
            self.session.send(ExecutorToDriver::StatusUpdate { attempt, status });
        }
        while let Some((task, stage)) =
            self.queue.pop_front_if(|(_, stage)| (self.running.len() as u32 + 1) * stage.resources.cores <= self.cores)
        {
            let AttemptId { index, attempt, .. } = task.id;
            let step = &stage.steps.last().unwrap().name;
            self.start(&task, &stage, script(&Run { step, index, attempt, node: &self.node }), blocks, now);
        }
    }

    fn start(&mut self, task: &TaskSpec, stage: &StageSpec, behaviour: Behaviour, blocks: &Blocks, now: Timestamp) {
        let (attempt, step) = (task.id, stage.steps.last().unwrap().name.clone());
        self.session.send(ExecutorToDriver::StatusUpdate { attempt, status: TaskStatus::Started });
        let input = read_input(task, stage, blocks);
        let text = behaviour.prints.unwrap_or_else(|| format!("{} {}\n", attempt.index, input.as_ref().unwrap_or(&0)));
        let stdout = match task.stdout {
            _ if input.is_err() => Payload::Empty,
            Destination::Nowhere | Destination::Log => Payload::Empty,
            Destination::Collect | Destination::Folder(_) => Payload::Inline(text.into()),
            Destination::Stream => {
                let stream = OutputStream::Stdout;
                self.session.send(ExecutorToDriver::TaskOutput { attempt, stream, bytes: text.into() });
                Payload::Empty
            }
        };
        let duration = if input.is_ok() { behaviour.duration } else { Duration::ZERO };
        let result = input.and_then(|input| {
            let checksum =
                BuildHasherDefault::<DefaultHasher>::new().hash_one((&step, attempt.index, input, behaviour.salt));
            let shuffle_bytes = stage.shuffles.iter().map(|shuffle| vec![1; shuffle.partitions as usize]).collect();
            let product = TaskProduct { checksum, shuffle_bytes, kept: stage.keep };
            if behaviour.fails { Err(TaskFailure::Exited { step, status: ExitStatus::Code(1) }) } else { Ok(product) }
        });
        let kept = stage.keep.map(|keep| if keep == Keep::Disk { BlockKind::Kept } else { BlockKind::Cached });
        let blocks = stage.shuffles.iter().map(|shuffle| BlockKind::Shuffle(shuffle.reader)).chain(kept).collect();
        let report = TaskReport {
            result,
            duration,
            stdout,
            stderr: Payload::Empty,
            stderr_tail: String::new(),
            remote_bytes: 0,
            usage: None,
            left: None,
        };
        self.running.insert(attempt, Running { ends_at: now + duration, report, blocks });
    }

    pub(super) fn deadline(&self) -> Option<Timestamp> {
        self.running.values().map(|running| running.ends_at).chain(self.session.heartbeat_at()).min()
    }
}

fn read_input(task: &TaskSpec, stage: &StageSpec, blocks: &Blocks) -> Result<u64, TaskFailure> {
    let read = |holder: &Holder, block: BlockId| {
        let (worker, cause) = (holder.worker.clone(), "it is gone".to_owned());
        blocks.get(&(worker.clone(), block)).copied().ok_or(TaskFailure::FetchFailed {
            worker,
            block: Some(block),
            cause,
        })
    };
    match &task.input {
        TaskInput::Block { holder, block } => read(holder, *block),
        TaskInput::Shuffle => (stage.map_outputs.iter())
            .flat_map(|outputs| outputs.blocks.iter().map(|block| read(&outputs.holder, *block)))
            .try_fold(0, |sum: u64, data| Ok(sum.wrapping_add(data?))),
        _ => Ok(0),
    }
}
