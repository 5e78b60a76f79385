//! A built-in executor: its decider, and tasks that compute a number from the numbers that they read.

use std::collections::BTreeMap;
use std::time::Duration;

use hearth_common::model::executor::{ExitCause, KillReason};
use hearth_common::model::ids::{AppId, AttemptId, Epoch, ExecutorId};
use hearth_common::model::task::{
    BlockId, BlockKind, Destination, Holder, Keep, OutputStream, Payload, TaskFailure, TaskInput, TaskProduct,
    TaskReport,
};
use hearth_worker::decider::{self as worker, ProcessId};
use hearth_worker::executor::decider::{Effect, Ending, Executor, Launch, Settings, StopSignal, TaskEvent};

use super::World;
use super::worker::KILL_GRACE;
use crate::job::{compute, line};
use crate::kernel::{Pid, Socket};
use crate::names::host_at;

const LONGEST_TASK: Duration = Duration::from_secs(45);

pub(super) struct ExecutorProcess {
    pub executor: Executor,
    /// The driver's process, and this end of the connection to it.
    pub driver: Option<(Pid, Socket)>,
    pub app: AppId,
    pub id: ExecutorId,
    /// In which it was granted.
    pub epoch: Epoch,
    pub worker: Pid,
    pub is_terminated: bool,
    tasks: BTreeMap<AttemptId, Task>,
    pub cache: BTreeMap<BlockId, u64>,
}

impl ExecutorProcess {
    pub(super) fn is_at_work_on(&self, attempt: AttemptId) -> bool {
        self.tasks.get(&attempt).is_some_and(|task| !task.is_signalled)
    }
}

struct Task {
    launch: Launch,
    is_signalled: bool,
}

impl World {
    pub(super) fn start_executor(&mut self, pid: Pid, worker: Pid, id: ExecutorId, launch: &worker::Launch) {
        let settings = Settings {
            epoch: launch.epoch,
            lease: self.workers[&worker].decider.timers().lease,
            kill_grace: KILL_GRACE,
            resources: launch.resources.clone(),
            resource_ids: launch.resource_ids.clone(),
        };
        let (executor, app) = (Executor::new(settings, self.kernel.now), launch.id.app.clone());
        let (driver, tasks, cache) = Default::default();
        let process = ExecutorProcess {
            executor,
            driver,
            app,
            id,
            epoch: launch.epoch,
            worker,
            is_terminated: false,
            tasks,
            cache,
        };
        self.executors.insert(pid, process);
    }

    pub(super) fn step_executor(&mut self, pid: Pid) {
        let now = self.kernel.now;
        let Some(ExecutorProcess { executor, .. }) = self.executors.get_mut(&pid) else { return };
        if executor.next_deadline().is_some_and(|deadline| deadline <= now) {
            executor.handle_deadline(now);
        }
        executor.check_invariants();
        let effects: Vec<_> = std::iter::from_fn(|| executor.poll_effect()).collect();
        let process = self.executors.get_mut(&pid).unwrap();
        while let Some(frame) = process.executor.poll_frame(now) {
            let ((driver, socket), id) = (process.driver.expect("frames are for a connection"), process.id);
            self.kernel.send(socket, move |world| {
                if !frame.messages.is_empty() {
                    world.trace(format_args!("driver {}: from executor {id}: {:?}", driver.0, frame.messages));
                }
                world.in_driver(driver, |driver, now| driver.handle_executor_frame(id, frame, now));
            });
        }
        self.kernel.wake_by(pid, process.executor.next_deadline());
        effects.into_iter().for_each(|effect| self.carry_out_for_executor(pid, effect));
    }

    fn carry_out_for_executor(&mut self, pid: Pid, effect: Effect) {
        let process = self.executors.get_mut(&pid).unwrap();
        let (app, worker) = (process.app.clone(), process.worker);
        match effect {
            Effect::Start(launch) => self.start_task(pid, launch),
            Effect::Signal(attempt, signal) => {
                let Some(task) = process.tasks.get_mut(&attempt) else { return };
                task.is_signalled = true;
                // Some tasks ignore TERM.
                if signal == StopSignal::Kill || self.kernel.rng.u8(..4) > 0 {
                    self.kernel.soon(pid, move |world| world.end_task(pid, attempt));
                }
            }
            Effect::Warn(..) => unreachable!("no simulated job has a signal"),
            Effect::PassBarrier(attempt) => self.kernel.soon(pid, move |world| world.end_task(pid, attempt)),
            Effect::Uncache(stage) => process.cache.retain(|block, _| block.attempt.stage != stage),
            Effect::DropBlocks(blocks) => blocks.into_iter().for_each(|block| {
                process.cache.remove(&block);
                self.workers.get_mut(&worker).unwrap().blocks.remove(&(app.clone(), block));
            }),
            Effect::RenewLease(remaining) => {
                let id = ProcessId::executor(app, process.id);
                self.kernel.soon(worker, move |world| {
                    world.in_worker(worker, |decider, now| decider.handle_renewal(&id, remaining, now));
                });
            }
            Effect::Exit(Ending::Stopped) => self.end_process(pid, ExitCause::Killed(KillReason::ByUser)),
            Effect::LeaveFarewell(frames) => {
                let (id, job) = (process.id, self.job_of(&app));
                self.jobs[job].runs.note_peaceful_end(id);
                self.jobs[job].has_had_a_farewell = true;
                self.workers.get_mut(&worker).unwrap().farewells.insert((app, id), frames);
            }
            Effect::Exit(Ending::Idle) => self.end_process(pid, ExitCause::Killed(KillReason::Released)),
            Effect::PauseOutput(_) | Effect::ResumeOutput(_) | Effect::SubmitFolderSeen(_) => {}
        }
    }

    fn start_task(&mut self, pid: Pid, launch: Launch) {
        let (attempt, is_barrier) = (launch.task.id, launch.stage.peers.is_some());
        self.check_start(pid, &launch);
        let duration = self.kernel.some_time(LONGEST_TASK);
        let task = Task { launch, is_signalled: false };
        self.executors.get_mut(&pid).unwrap().tasks.insert(attempt, task);
        self.kernel.after(duration, pid, move |world| match is_barrier {
            true => world.tell_executor(pid, attempt, TaskEvent::BarrierReached),
            false => world.end_task(pid, attempt),
        });
    }

    fn tell_executor(&mut self, pid: Pid, attempt: AttemptId, event: TaskEvent) {
        self.executors.get_mut(&pid).unwrap().executor.handle_task(attempt, event, self.kernel.now);
    }

    fn end_task(&mut self, pid: Pid, attempt: AttemptId) {
        let Some(task) = self.executors.get_mut(&pid).unwrap().tasks.remove(&attempt) else { return };
        let Launch { stage, task: spec, .. } = &task.launch;
        let read = if task.is_signalled { Err(TaskFailure::Killed) } else { self.read_input(pid, &task.launch) };
        if let Err(TaskFailure::FetchFailed { worker, .. }) = &read {
            let (executor, job) = (self.executors[&pid].id, self.job_of(&self.executors[&pid].app));
            self.jobs[job].runs.note_failed_fetch(attempt, executor, worker.clone());
        }
        let value = read.map(|input| stage.steps.iter().fold(input, |it, step| compute(&step.name, attempt.index, it)));
        let report = TaskReport {
            stdout: value.as_ref().map_or(Payload::Empty, |&value| self.print(pid, attempt, &spec.stdout, value)),
            result: value.map(|value| self.write_blocks(pid, &task.launch, value)),
            duration: Duration::from_secs(1),
            stderr: Payload::Empty,
            stderr_tail: String::new(),
            remote_bytes: 0,
            usage: None,
            left: None,
        };
        self.tell_executor(pid, attempt, TaskEvent::Ended(report.into()));
    }

    /// The sum of all that it reads.
    fn read_input(&self, pid: Pid, Launch { stage, task, .. }: &Launch) -> Result<u64, TaskFailure> {
        let app = &self.executors[&pid].app;
        match &task.input {
            TaskInput::Block { holder, block } => self.fetch(app, holder, *block),
            TaskInput::Shuffle => {
                let blocks = stage.map_outputs.iter().flat_map(|it| it.blocks.iter().map(|block| (&it.holder, *block)));
                blocks.map(|(holder, block)| self.fetch(app, holder, block)).sum()
            }
            _ => Ok(0),
        }
    }

    fn fetch(&self, app: &AppId, holder: &Holder, block: BlockId) -> Result<u64, TaskFailure> {
        let failure = |block| TaskFailure::FetchFailed { worker: holder.worker.clone(), block, cause: "gone".into() };
        let listener = self.kernel.listener(host_at(&holder.address));
        let pid = listener.filter(|&pid| self.kernel.frozen_until(pid) <= self.kernel.now).ok_or(failure(None))?;
        let mut executors = self.executors.values().filter(|it| it.worker == pid && it.app == *app);
        let cached = executors.find_map(|executor| executor.cache.get(&block));
        cached.or(self.workers[&pid].blocks.get(&(app.clone(), block))).copied().ok_or(failure(Some(block)))
    }

    fn write_block(&mut self, pid: Pid, attempt: AttemptId, kind: BlockKind, value: u64) {
        let process = self.executors.get_mut(&pid).unwrap();
        let block = BlockId { attempt, executor: process.id, kind };
        match kind {
            BlockKind::Cached => process.cache.insert(block, value),
            _ => self.workers.get_mut(&process.worker).unwrap().blocks.insert((process.app.clone(), block), value),
        };
    }

    fn write_blocks(&mut self, pid: Pid, Launch { stage, task, .. }: &Launch, value: u64) -> TaskProduct {
        let kept = stage.keep.map(|keep| if keep == Keep::Memory { BlockKind::Cached } else { BlockKind::Kept });
        for kind in stage.shuffles.iter().map(|shuffle| BlockKind::Shuffle(shuffle.reader)).chain(kept) {
            self.write_block(pid, task.id, kind, value);
        }
        let shuffle_bytes = stage.shuffles.iter().map(|shuffle| vec![100; shuffle.partitions as usize]).collect();
        TaskProduct { checksum: value, shuffle_bytes, kept: stage.keep }
    }

    /// Takes each of the ways that output can take, by chance.
    fn print(&mut self, pid: Pid, attempt: AttemptId, destination: &Destination, value: u64) -> Payload {
        let process = &self.executors[&pid];
        let job = self.job_of(&process.app);
        match (destination, self.kernel.rng.u8(..3)) {
            (Destination::Nowhere | Destination::Log, _) => Payload::Empty,
            (Destination::Stream, _) => {
                self.tell_executor(pid, attempt, TaskEvent::Output(OutputStream::Stdout, line(value)));
                Payload::Empty
            }
            (Destination::Folder(_), 0) if self.jobs[job].folder.stage(attempt, process.id, value) => Payload::Staged,
            (_, 1) => Payload::Inline(line(value)),
            _ => {
                self.write_block(pid, attempt, BlockKind::Stdout, value);
                Payload::Block { bytes: line(value).len() as u64 }
            }
        }
    }
}
