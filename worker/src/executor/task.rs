//! One attempt, from finding its input to its report.

use std::cell::RefCell;
use std::io::{self, Write};
use std::rc::Rc;
use std::slice;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use bytes::Bytes;
use hearth_common::model::history::LeftFiles;
use hearth_common::model::task::{Destination, OutputStream, Payload, TaskFailure, TaskInput, TaskProduct, TaskReport};
use tokio::sync::watch;

use super::control::{Control, Notice, io_failure};
use super::decider::{Launch, TaskEvent};
use super::input::feed::Feed;
use super::input::remote::Remote;
use super::output::capture::Capture;
use super::output::store::{Store, new_sorter};
use super::processes::meter::Meter;
use super::processes::pipeline::{Runner, Sink};
use super::processes::setup::{StageSetup, TaskSetup};
use super::task_folders::{FolderPool, TaskFolders};
use super::{input, rendezvous, terminal};
use crate::storage::shuffle::Text;
use crate::storage::task_log::TaskLog;
use crate::system::memory::MemoryLimit;

/// How much output gathers before another thread is woken for it.
const OFFLOAD_BYTES: usize = 256 << 10;

pub(super) struct Task {
    pub launch: Launch,
    pub stage_setup: Result<Rc<StageSetup>, TaskFailure>,
    pub remote: Remote,
    pub log: Rc<RefCell<TaskLog>>,
    pub folders: Rc<FolderPool>,
    /// Whether any worker sees the submit folder, once the driver has said.
    pub is_folder_seen: watch::Receiver<Option<bool>>,
}

impl Task {
    pub(super) async fn run(self) {
        let started = Instant::now();
        let (Launch { stage, task, .. }, Remote { shared, control, received_bytes }) = (&self.launch, &self.remote);
        let stdout_log = (task.stdout == Destination::Log || !Store::is_needed(stage, task)).then_some(&*self.log);
        let mut stdout = Capture::new(shared, control, OutputStream::Stdout, &task.stdout, stdout_log);
        let mut stderr = Capture::new(shared, control, OutputStream::Stderr, &task.stderr, Some(&self.log));
        let (mut left, meter) = (None, Meter::default());
        let outcome = self.in_folders(&mut stdout, &mut stderr, &mut left, &meter).await;
        self.log.borrow_mut().end(task.id);

        if outcome.is_err() && matches!(task.stdout, Destination::Folder(_)) {
            stdout.leave_undelivered();
        }
        let is_staged = matches!(outcome, Ok((_, true)));
        let mut result = outcome.map(|(product, _)| product);
        let stderr_tail = if result.is_err() { stderr.tail() } else { String::new() };
        let [stdout, stderr] = [stdout, stderr].map(|capture| {
            capture.finish().unwrap_or_else(|failure| {
                result = Err(failure);
                Payload::Empty
            })
        });
        let stdout = if is_staged { Payload::Staged } else { stdout };
        let (duration, remote_bytes) = (started.elapsed(), received_bytes.load(Relaxed));
        let report =
            TaskReport { result, duration, stdout, stderr, stderr_tail, remote_bytes, left, usage: meter.usage() };
        control.notify(Notice::Event(TaskEvent::Ended(report.into())));
    }

    /// Executes it, and notes in `left` what it wrote in a folder of Hearth's, even if it failed.
    async fn in_folders(
        &self,
        stdout: &mut Capture<'_>,
        stderr: &mut Capture<'_>,
        left: &mut Option<LeftFiles>,
        meter: &Meter,
    ) -> Result<(TaskProduct, bool), TaskFailure> {
        let (stage_setup, control) = (self.stage_setup.clone()?, &self.remote.control);
        if stage_setup.missing_folder().is_some() {
            control.notify(Notice::Event(TaskEvent::WorkingDirectoryMissing));
        }
        let folders = self.folders.take(stage_setup.needs_workspace()).await.map_err(io_failure)?;
        let outcome = self.execute(&stage_setup, &folders, stdout, stderr, meter).await;
        *left = self.folders.give_back(folders, control.attempt).await.map_err(io_failure)?;
        if let (Ok(_), Some(folder), Some(left)) = (&outcome, stage_setup.missing_folder(), left)
            && self.is_folder_seen().await?
        {
            return Err(TaskFailure::StrayFiles { folder: folder.clone(), left: left.clone() });
        }
        outcome
    }

    async fn is_folder_seen(&self) -> Result<bool, TaskFailure> {
        let mut answer = self.is_folder_seen.clone();
        tokio::select! {
        Ok(is_seen) = answer.wait_for(Option::is_some) => Ok(*is_seen == Some(true)),
        () = self.remote.control.wait_for(|orders| orders.signal.is_some()) => Err(TaskFailure::Killed),
        }
    }

    /// Also says whether the output is in the staging folder.
    async fn execute(
        &self,
        stage_setup: &StageSetup,
        folders: &TaskFolders,
        stdout: &mut Capture<'_>,
        stderr: &mut Capture<'_>,
        meter: &Meter,
    ) -> Result<(TaskProduct, bool), TaskFailure> {
        let Remote { shared, control, .. } = &self.remote;
        let mut setup = TaskSetup::of(&self.launch, stage_setup, folders)?;
        if let Some(peers) = &self.launch.stage.peers {
            let address = Box::pin(rendezvous::locate(&self.remote, peers, &self.launch.task)).await?;
            setup.set_rendezvous(&address, &self.launch.stage)?;
        }
        let limit = self.memory_limit().map_err(io_failure)?;
        let runner = Runner { control, setup, limit, meter };
        if self.launch.task.input == TaskInput::Terminal {
            let attending = terminal::run(runner, &stage_setup.steps, &shared.assignment);
            return Box::pin(attending).await.map(|()| (TaskProduct::default(), false));
        }
        let feed = self.open_input().await?;
        if !Store::is_needed(&self.launch.stage, &self.launch.task) {
            runner.run(&stage_setup.steps, feed, stdout, stderr).await?;
            return Ok((TaskProduct::default(), false));
        }
        // Boxed, so that the tasks which store nothing stay small.
        Box::pin(async {
            let (shared, Launch { stage, task, .. }) = (Arc::clone(shared), self.launch.clone());
            let store = control.offload(move || Store::open(shared, &stage, &task).map_err(io_failure)).await?;
            let is_staged = store.is_staging();
            if is_staged {
                stdout.leave_undelivered();
            }
            let mut both = (stdout, Offloaded::new(control, store));
            runner.run(&stage_setup.steps, feed, &mut both, stderr).await?;
            let store = self.write_shuffles(both.1.finish().await?, stage_setup, &runner, stderr).await?;
            let store = control.offload(move || store.sync().map(|()| store).map_err(io_failure)).await?;
            Ok((control.offload(move || store.commit().map_err(io_failure)).await?, is_staged))
        })
        .await
    }

    /// A task with no limit of its own has its executor's.
    fn memory_limit(&self) -> io::Result<Option<MemoryLimit>> {
        let assignment = &self.remote.shared.assignment;
        let bytes =
            [self.launch.stage.resources.memory, assignment.resources.memory].into_iter().find(|bytes| *bytes > 0);
        bytes.map(|bytes| assignment.memory.limit(&format!("task-{}", self.launch.task.id), bytes)).transpose()
    }

    async fn open_input(&self) -> Result<Option<Feed>, TaskFailure> {
        if self.launch.task.input == TaskInput::Empty {
            return Ok(None);
        }
        let (remote, Launch { stage, task, .. }) = (self.remote.clone(), self.launch.clone());
        self.remote.control.offload(move || input::open(&remote, &stage, &task)).await
    }

    async fn write_shuffles(
        &self,
        mut store: Store,
        stage_setup: &StageSetup,
        runner: &Runner<'_>,
        stderr: &mut Capture<'_>,
    ) -> Result<Store, TaskFailure> {
        let (stage, Remote { shared, control, .. }) = (&stage_setup.stage, &self.remote);
        for ((shuffle, combine), mut sorter) in
            stage.shuffles.iter().zip(&stage_setup.combines).zip(store.take_sorters())
        {
            if let Some(combine) = combine {
                let lines = control.offload(move || sorter.finish().map_err(io_failure)).await?;
                let feed = Feed::reader("the sorted lines", Text::new(lines));
                let mut combined = Offloaded::new(control, new_sorter(shared, stage, shuffle.partitions));
                runner.run(slice::from_ref(combine), Some(feed), &mut combined, stderr).await?;
                sorter = combined.finish().await?;
            }
            let shuffle = shuffle.clone();
            store = control
                .offload(move || store.write_shuffle(&shuffle, sorter).map(|()| store).map_err(io_failure))
                .await?;
        }
        Ok(store)
    }
}

/// A sink for a writer that sorts or waits for the disk, which the main thread must not do.
struct Offloaded<'a, W> {
    control: &'a Control,
    /// `None` after a failure.
    writer: Option<W>,
    gathered: Vec<u8>,
}

impl<'a, W: Write + Send + 'static> Offloaded<'a, W> {
    fn new(control: &'a Control, writer: W) -> Self {
        Self { control, writer: Some(writer), gathered: Vec::new() }
    }

    async fn finish(mut self) -> Result<W, TaskFailure> {
        self.write_gathered().await
    }

    async fn write_gathered(&mut self) -> Result<W, TaskFailure> {
        let (mut writer, bytes) = (self.writer.take().ok_or(TaskFailure::Killed)?, std::mem::take(&mut self.gathered));
        let writing = move || writer.write_all(&bytes).map(|()| (writer, bytes)).map_err(io_failure);
        (writer, self.gathered) = self.control.offload(writing).await?;
        self.gathered.clear();
        Ok(writer)
    }
}

impl<W: Write + Send + 'static> Sink for Offloaded<'_, W> {
    async fn take(&mut self, bytes: Bytes) -> Result<(), TaskFailure> {
        self.gathered.extend_from_slice(&bytes);
        if self.gathered.len() < OFFLOAD_BYTES {
            return Ok(());
        }
        match self.write_gathered().await {
            Ok(writer) => self.writer = Some(writer),
            // The output is not wanted any more, but the task has the rest of its grace.
            Err(TaskFailure::Killed) => self.gathered.clear(),
            Err(failure) => return Err(failure),
        }
        Ok(())
    }
}

impl<A: Sink, B: Sink> Sink for (&mut A, B) {
    async fn take(&mut self, bytes: Bytes) -> Result<(), TaskFailure> {
        self.0.take(bytes.clone()).await?;
        self.1.take(bytes).await
    }
}
