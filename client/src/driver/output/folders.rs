//! The steps of an output folder's life: staging, the first commit, and `_SUCCESS`.

use std::collections::BTreeMap;

use hearth_common::model::ids::{AppId, Epoch, StageId};

use crate::driver::counter::Counter;
use crate::driver::dag::StagePlan;
use crate::driver::effect::{Effect, Effects, FolderStep, OutputFolder};
use crate::plan::Descent;

#[derive(Debug)]
pub(super) struct Folders {
    overwrite: bool,
    folders: BTreeMap<StageId, Folder>,
    /// The sum over all folders.
    steps_in_flight: Counter,
}

#[derive(Debug)]
struct Folder {
    paths: OutputFolder,
    parts: u32,
    /// Only some of its parts are wanted, so it will be no success.
    is_partial: bool,
    /// What it will be once the steps in flight are done.
    state: State,
    steps_in_flight: Counter,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Open,
    /// `_SUCCESS` is gone, and parts are being committed.
    Unsealed,
    Closed,
}

impl Folders {
    pub(super) fn new(overwrite: bool) -> Self {
        Self { overwrite, folders: BTreeMap::new(), steps_in_flight: Counter::default() }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.steps_in_flight.get() == 0
    }

    pub(super) fn get(&self, stage: StageId) -> Option<&OutputFolder> {
        self.folders.get(&stage).map(|folder| &folder.paths)
    }

    pub(super) fn takes_commits(&self, stage: StageId) -> bool {
        self.folders.get(&stage).is_some_and(|folder| folder.state != State::Closed)
    }

    /// True also while the step that closes the folder is in flight.
    pub(super) fn is_open(&self, stage: StageId) -> bool {
        self.folders.get(&stage).is_some_and(|folder| folder.state != State::Closed || folder.steps_in_flight.get() > 0)
    }

    /// Opens the stage's folder even if the stage has finished, so that no earlier driver can touch it any more.
    pub(super) fn start(
        &mut self,
        stage: StageId,
        plan: &StagePlan,
        descent: &Descent,
        committed: impl Iterator<Item = u32>,
        (app, epoch): (&AppId, Epoch),
        effects: &mut Effects,
    ) {
        let Some(path) = plan.folder() else { return };
        let folder = Folder {
            paths: OutputFolder::new(path.clone(), app, epoch),
            parts: plan.partitions,
            is_partial: plan.only.is_some(),
            state: State::Closed,
            steps_in_flight: Counter::default(),
        };
        self.folders.insert(stage, folder);
        if !descent.predecessors.is_empty() {
            let parts = descent.kept(plan.last_step()).iter().map(|task| (task.was, task.index)).collect();
            self.take_step(stage, FolderStep::Inherit { predecessors: descent.predecessors.clone(), parts }, effects);
        }
        self.open(stage, committed, effects);
    }

    pub(super) fn reopen(&mut self, stage: StageId, committed: impl Iterator<Item = u32>, effects: &mut Effects) {
        self.open(stage, committed, effects);
        self.unseal(stage, effects);
    }

    fn open(&mut self, stage: StageId, committed: impl Iterator<Item = u32>, effects: &mut Effects) {
        if self.state(stage) == Some(State::Closed) {
            let step = FolderStep::Open { overwrite: self.overwrite, committed: committed.collect() };
            self.take_step(stage, step, effects);
        }
    }

    pub(super) fn unseal(&mut self, stage: StageId, effects: &mut Effects) {
        if self.state(stage) == Some(State::Open) {
            self.take_step(stage, FolderStep::Unseal, effects);
        }
    }

    pub(super) fn seal(&mut self, stage: StageId, effects: &mut Effects) {
        let Some(folder) = self.folders.get(&stage).filter(|folder| folder.state != State::Closed) else { return };
        let step = if folder.is_partial { FolderStep::Publish } else { FolderStep::Seal { parts: folder.parts } };
        // With no parts, no commit has marked the folder as this application's.
        if folder.parts == 0 {
            self.unseal(stage, effects);
        }
        self.take_step(stage, step, effects);
    }

    pub(super) fn close_all(&mut self, effects: &mut Effects) {
        let open: Vec<_> = self.folders.keys().copied().filter(|stage| self.takes_commits(*stage)).collect();
        for stage in open {
            self.take_step(stage, FolderStep::Close, effects);
        }
    }

    /// Returns whether that step closed the folder.
    pub(super) fn handle_step(&mut self, stage: StageId) -> bool {
        let Some(folder) = self.folders.get_mut(&stage).filter(|folder| folder.steps_in_flight.get() > 0) else {
            return false;
        };
        folder.steps_in_flight.subtract(1);
        self.steps_in_flight.subtract(1);
        !self.is_open(stage)
    }

    fn state(&self, stage: StageId) -> Option<State> {
        self.folders.get(&stage).map(|folder| folder.state)
    }

    fn take_step(&mut self, stage: StageId, step: FolderStep, effects: &mut Effects) {
        let folder = self.folders.get_mut(&stage).expect("only a stage with a folder takes its steps");
        folder.state = match step {
            FolderStep::Inherit { .. } => folder.state,
            FolderStep::Open { .. } => State::Open,
            FolderStep::Unseal => State::Unsealed,
            FolderStep::Seal { .. } | FolderStep::Publish | FolderStep::Close => State::Closed,
        };
        folder.steps_in_flight.add(1);
        self.steps_in_flight.add(1);
        effects.push_back(Effect::Folder { stage, folder: folder.paths.clone(), step });
    }
}
