//! Output: printed as it comes, in order or streamed, or committed to a folder. A task is finished only once its
//! output has been delivered.
//!
//! It owns ended attempts while their output is on its way, and the state of each output folder. It must never know
//! executors, lineage or retries: it hands each attempt back, and says only what became of the output.

mod deliveries;
mod folders;
mod stream;

use bytes::Bytes;
use hearth_common::model::history::AttemptState;
use hearth_common::model::ids::{AppId, AttemptId, Epoch, StageId};
use hearth_common::model::task::{Destination, OutputStream, Payload};
use hearth_common::transport::address::Address;

use self::deliveries::Deliveries;
use self::folders::Folders;
pub(super) use self::stream::Contradiction;
use self::stream::Stream;
use super::attempts::EndedAttempt;
use super::dag::{Sink, StagePlan};
use super::effect::{Effect, Effects};
use crate::plan::{Descent, Plan, Printing};

#[derive(Debug)]
pub(super) struct Output {
    printing: Printing,
    /// By stage.
    stdout: Vec<Stdout>,
    deliveries: Deliveries,
    folders: Folders,
    /// The stage whose only task is printed as it runs.
    streamed: Option<StageId>,
    stream: Stream,
}

/// Whether a stage's standard output is printed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stdout {
    /// It goes to a folder, or only to the stage's readers.
    Unprinted,
    NotYetPrinted,
    Printed,
}

/// Where an attempt that is being launched writes.
pub(super) struct Route {
    pub stdout: Destination,
    pub stderr: Destination,
    /// False if the task runs again only for its blocks, and its output is to be left alone.
    pub delivers: bool,
}

/// An attempt whose delivery is over.
pub(super) enum Delivered {
    /// Its task has finished or, if the attempt has no product, failed.
    Done(EndedAttempt),
    /// Its task was invalidated meanwhile.
    Stale(EndedAttempt),
    /// Its worker did not give the output.
    Lost(EndedAttempt),
}

impl Output {
    pub(super) fn new(plan: &Plan, stages: &[StagePlan]) -> Self {
        let mut printing = (0..).map(StageId).zip(stages).filter(|(_, stage)| stage.sink == Sink::Print);
        let streamed = match (printing.next(), printing.next()) {
            (Some((id, only)), None) if only.wanted() == 1 && plan.printing != Printing::Logged => Some(id),
            _ => None,
        };
        let stdout = |stage: &StagePlan| match stage.sink {
            Sink::Print => Stdout::NotYetPrinted,
            Sink::None | Sink::Folder(_) => Stdout::Unprinted,
        };
        Self {
            printing: plan.printing,
            stdout: stages.iter().map(stdout).collect(),
            deliveries: Deliveries::default(),
            folders: Folders::new(plan.overwrite),
            streamed,
            stream: Stream::default(),
        }
    }

    /// Begins a stage's output. Its `finished` tasks were delivered by an earlier driver.
    pub(super) fn start_stage(
        &mut self,
        id: StageId,
        plan: &StagePlan,
        descent: &Descent,
        finished: impl Iterator<Item = u32>,
        (app, epoch): (&AppId, Epoch),
        effects: &mut Effects,
    ) {
        let mut finished = finished.peekable();
        if finished.peek().is_some() {
            self.note_printed(id);
        }
        self.folders.start(id, plan, descent, finished, (app, epoch), effects);
    }

    /// Whether nothing is on its way, to the console or to a folder.
    pub(super) fn is_idle(&self) -> bool {
        self.deliveries.is_empty() && self.folders.is_idle()
    }

    pub(super) fn deliveries(&self) -> &Deliveries {
        &self.deliveries
    }

    pub(super) fn is_streamed(&self, stage: StageId) -> bool {
        self.streamed == Some(stage)
    }

    /// Whether the user has seen output of the stage, which cannot be taken back.
    pub(super) fn has_printed(&self, stage: StageId) -> bool {
        self.stdout[stage.index()] == Stdout::Printed && self.printing != Printing::Logged
    }

    fn prints(&self, stage: StageId) -> bool {
        self.stdout[stage.index()] != Stdout::Unprinted
    }

    fn note_printed(&mut self, stage: StageId) {
        if self.prints(stage) {
            self.stdout[stage.index()] = Stdout::Printed;
        }
    }

    /// A task that has finished before runs again only for its blocks. It leaves a sealed folder, and what it printed,
    /// alone.
    pub(super) fn begin_attempt(&mut self, stage: StageId, has_finished: bool) -> Route {
        if self.is_streamed(stage) {
            self.stream.start_attempt();
        }
        let delivers = !has_finished || self.folders.takes_commits(stage);
        let stderr = if self.printing == Printing::Logged || has_finished {
            Destination::Nowhere
        } else if self.is_streamed(stage) {
            Destination::Stream
        } else {
            Destination::Collect
        };
        let stdout = match self.folders.get(stage) {
            Some(folder) if delivers => Destination::Folder(folder.attempts.clone()),
            _ if !self.prints(stage) => Destination::Nowhere,
            _ if self.printing == Printing::Logged => Destination::Log,
            _ => stderr.clone(),
        };
        Route { stdout, stderr, delivers }
    }

    /// Prints what is new in a piece of streamed output. Returns how many of its bytes repeat what a lost attempt
    /// had printed.
    pub(super) fn print(
        &mut self,
        attempt: AttemptId,
        stream: OutputStream,
        mut bytes: Bytes,
        effects: &mut Effects,
    ) -> Result<u64, Contradiction> {
        let length = bytes.len();
        if stream == OutputStream::Stdout {
            bytes = self.stream.accept(bytes)?;
            if !bytes.is_empty() {
                self.note_printed(attempt.stage);
            }
        }
        let repeated = length - bytes.len();
        if !bytes.is_empty() {
            effects.push_back(Effect::Print { attempt, stream, bytes });
        }
        Ok(repeated as u64)
    }

    /// Returns how much of the streamed attempt's output has been printed or skipped in all.
    pub(super) fn acknowledge(&mut self, bytes: u64) -> u64 {
        self.stream.take(bytes)
    }

    /// The retry of a failed attempt need not repeat it. Returns whether the user will therefore see output twice.
    pub(super) fn restart_stream(&mut self, stage: StageId) -> bool {
        self.is_streamed(stage) && self.stream.start_afresh()
    }

    /// Takes an attempt that won, or failed for the last time, and gives it straight back if it has nothing to deliver.
    /// Ordered output goes only with the next [`release_in_order`](Self::release_in_order).
    pub(super) fn deliver(
        &mut self,
        mut ended: EndedAttempt,
        worker: &Address,
        effects: &mut Effects,
    ) -> Option<EndedAttempt> {
        let stage = ended.record.id.stage;
        if self.is_streamed(stage) && self.stream.is_behind() && ended.product.is_some() {
            ended.product = None;
            ended.mark(AttemptState::Failed, Contradiction);
        }
        if ended.product.is_some()
            && ended.attempt.delivers
            && let Some(folder) = self.folders.get(stage).cloned()
        {
            self.folders.unseal(stage, effects);
            self.deliveries.send(ended, worker.clone(), Some(folder), effects);
            return None;
        }
        if !self.prints(stage) {
            ended.stdout = Payload::Empty;
        }
        if ended.stdout != Payload::Empty {
            self.note_printed(stage);
        }
        // What was streamed is known to be printed only when the printer has come to the empty delivery behind it.
        if ended.stdout == Payload::Empty && ended.stderr == Payload::Empty && !self.is_streamed(stage) {
            return Some(ended);
        }
        if self.prints(stage) && self.printing == Printing::Ordered {
            self.deliveries.hold(ended, worker.clone());
        } else {
            self.deliveries.send(ended, worker.clone(), None, effects);
        }
        None
    }

    /// Prints the held output that comes before the first task that `must_wait_for`. Returns whether the stage's
    /// window was full and has moved.
    pub(super) fn release_in_order(
        &mut self,
        stage: StageId,
        must_wait_for: impl Fn(u32) -> bool,
        effects: &mut Effects,
    ) -> bool {
        self.deliveries.release_in_order(stage, must_wait_for, effects)
    }

    /// The task will run again, so later tasks' ordered output waits for it.
    pub(super) fn handle_requeued(&mut self, stage: StageId, index: u32) {
        self.deliveries.rewind(stage, index);
    }

    pub(super) fn mark_stale(&mut self, stage: StageId, index: u32) {
        self.deliveries.mark_stale(stage, index);
    }

    /// `fetch_error` says why the attempt's worker did not give the output, if it did not.
    pub(super) fn handle_delivered(&mut self, id: AttemptId, fetch_error: Option<String>) -> Option<Delivered> {
        let (mut ended, is_stale) = self.deliveries.finish(id)?;
        Some(if ended.product.is_none() {
            Delivered::Done(ended)
        } else if is_stale {
            Delivered::Stale(ended)
        } else if let Some(cause) = fetch_error {
            (ended.product, ended.stdout, ended.stderr) = (None, Payload::Empty, Payload::Empty);
            ended.mark(AttemptState::Lost, format_args!("its output could not be fetched: {cause}"));
            Delivered::Lost(ended)
        } else {
            Delivered::Done(ended)
        })
    }

    /// Gives back every attempt whose output has not been delivered.
    pub(super) fn abandon(&mut self) -> Vec<EndedAttempt> {
        std::mem::take(&mut self.deliveries).into_attempts()
    }

    pub(super) fn has_open_folder(&self, stage: StageId) -> bool {
        self.folders.is_open(stage)
    }

    /// Parts have been invalidated, so the folder is no success until they are replaced. Those of `finished` remain.
    pub(super) fn reopen_folder(&mut self, stage: StageId, finished: impl Iterator<Item = u32>, effects: &mut Effects) {
        self.folders.reopen(stage, finished, effects);
    }

    pub(super) fn seal_folder(&mut self, stage: StageId, effects: &mut Effects) {
        self.folders.seal(stage, effects);
    }

    /// Call it once the application has stopped and its last commits are through.
    pub(super) fn close_folders(&mut self, effects: &mut Effects) {
        self.folders.close_all(effects);
    }

    /// Returns whether that step closed the folder.
    pub(super) fn handle_folder_step(&mut self, stage: StageId) -> bool {
        self.folders.handle_step(stage)
    }
}
