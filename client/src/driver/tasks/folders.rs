//! The steps of an output folder's life: staging, the first commit, and `_SUCCESS`.

use hearth_common::application::Outcome;
use hearth_common::ids::StageId;
use hearth_common::time::Timestamp;

use super::Scheduler;
use crate::driver::effect::{Effect, FolderStep, OutputFolder};
use crate::driver::stage::FolderState;

impl Scheduler {
    pub(super) fn output_folder(&self, id: StageId) -> Option<OutputFolder> {
        let (path, tenure) = (self.stages[id].plan.folder()?, self.tenure.as_ref()?);
        Some(OutputFolder::new(path.clone(), &tenure.app, tenure.epoch))
    }

    /// At the start, even for a stage that has finished, so that no earlier driver can touch it any more.
    pub(super) fn claim_folder(&mut self, id: StageId) {
        let stage = &self.stages[id];
        if stage.plan.folder().is_some() {
            let committed = (0..stage.plan.partitions).filter(|index| stage.task(*index).is_finished()).collect();
            self.take_folder_step(
                id,
                FolderStep::Open { overwrite: self.plan.overwrite, committed },
                FolderState::Open,
            );
        }
    }

    /// What it holds has been invalidated, so it is no success until that is replaced.
    pub(super) fn reopen_folder(&mut self, id: StageId) {
        if matches!(self.stages[id].folder, FolderState::Closed | FolderState::Closing) {
            self.claim_folder(id);
        }
        self.unseal_folder(id);
    }

    /// Old output stays until there is new output to put in its place.
    pub(super) fn unseal_folder(&mut self, id: StageId) {
        let stage = &self.stages[id];
        if stage.folder == FolderState::Open {
            let remove_parts = self.plan.overwrite && stage.finished() == 0 && stage.plan.only.is_none();
            self.take_folder_step(id, FolderStep::Unseal { remove_parts }, FolderState::Unsealed);
        }
    }

    /// A folder of which only some parts were wanted is not a success.
    pub(super) fn seal_folder(&mut self, id: StageId) {
        let stage = &self.stages[id];
        if stage.folder == FolderState::Closing {
            return;
        }
        let parts = stage.plan.partitions;
        let step = if stage.plan.only.is_none() { FolderStep::Seal { parts } } else { FolderStep::Close };
        if parts == 0 {
            self.unseal_folder(id);
        }
        self.take_folder_step(id, step, FolderState::Closing);
    }

    /// Once the application has stopped and its last commits are through.
    pub(super) fn close_folders(&mut self) {
        for id in self.stages.ids() {
            if matches!(self.stages[id].folder, FolderState::Open | FolderState::Unsealed) {
                self.take_folder_step(id, FolderStep::Close, FolderState::Closing);
            }
        }
    }

    fn take_folder_step(&mut self, id: StageId, step: FolderStep, state: FolderState) {
        let Some(folder) = self.output_folder(id) else { return };
        self.stages[id].folder = state;
        *self.folder_steps.entry(id).or_default() += 1;
        self.out.emit(Effect::Folder { stage: id, folder, step });
    }

    pub(in crate::driver) fn handle_folder_step(&mut self, id: StageId, result: Result<(), String>, now: Timestamp) {
        if let Err(cause) = result {
            self.abandon(Outcome::Failed(cause), now);
        }
        let Some(steps) = self.folder_steps.get_mut(&id) else { return };
        *steps -= 1;
        if *steps == 0 {
            self.folder_steps.remove(&id);
            if self.stages[id].folder == FolderState::Closing {
                self.stages[id].folder = FolderState::Closed;
                self.unsettled.insert(id);
            }
        }
    }
}
