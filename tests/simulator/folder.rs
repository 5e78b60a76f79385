//! An output folder, with the same fencing as the real one: all that is published comes out of a staging folder.

use std::collections::{BTreeMap, BTreeSet};

use hearth_client::driver::{Delivery, DeliveryError, FolderStep};
use hearth_common::model::ids::{AttemptId, Epoch, ExecutorId};

const FENCED: &str = "a later driver has taken it over";

#[derive(Default)]
pub(crate) struct Folder {
    pub parts: BTreeMap<u32, u64>,
    pub is_sealed: bool,
    /// The driver whose staging folder is there.
    staging: Option<Epoch>,
    /// What executors have written.
    attempts: BTreeMap<(AttemptId, ExecutorId), u64>,
    commits: BTreeSet<(Epoch, u32)>,
    /// The parts that the history has as finished, by the word of the driver of that epoch.
    recorded: BTreeSet<(Epoch, u32)>,
}

impl Folder {
    pub(crate) fn take_step(&mut self, epoch: Epoch, step: FolderStep) -> Result<(), String> {
        match step {
            // A folder belongs to one application here, which is never refused its own `_SUCCESS`.
            FolderStep::Open { .. } => {
                if self.staging > Some(epoch) {
                    return Err(FENCED.to_owned());
                }
                self.staging = Some(epoch);
            }
            FolderStep::Publish | FolderStep::Close if self.staging == Some(epoch) => self.remove_staging(),
            FolderStep::Inherit { .. } | FolderStep::Publish | FolderStep::Close => {}
            _ if self.staging != Some(epoch) => return Err(FENCED.to_owned()),
            FolderStep::Unseal => self.is_sealed = false,
            FolderStep::Seal { parts } => {
                assert_eq!(self.parts.len(), parts as usize, "a folder is sealed with parts missing");
                self.is_sealed = true;
                self.remove_staging();
            }
        }
        Ok(())
    }

    fn remove_staging(&mut self) {
        self.staging = None;
        self.attempts.clear();
    }

    /// Whether the folder for attempts was there.
    pub(crate) fn stage(&mut self, attempt: AttemptId, executor: ExecutorId, value: u64) -> bool {
        if self.staging.is_some() {
            self.attempts.insert((attempt, executor), value);
        }
        self.staging.is_some()
    }

    /// `value` is the output, where the executor could not stage it.
    pub(crate) fn commit(
        &mut self,
        epoch: Epoch,
        delivery: &Delivery,
        value: Option<u64>,
    ) -> Result<(), DeliveryError> {
        let Delivery { attempt, executor, checksum, .. } = *delivery;
        if self.staging != Some(epoch) {
            return Err(DeliveryError::Failed(FENCED.to_owned()));
        }
        let published = self.parts.get(&attempt.index).copied().filter(|part| *part == checksum);
        let value = value.or(self.attempts.remove(&(attempt, executor))).or(published);
        self.parts.insert(attempt.index, value.ok_or(DeliveryError::Unavailable("removed".to_owned()))?);
        assert!(self.commits.insert((epoch, attempt.index)), "{attempt} is its partition's second commit");
        assert!(!self.recorded.contains(&(epoch, attempt.index)), "{attempt} repeats a task that had finished");
        Ok(())
    }

    pub(crate) fn expect_no_commit(&mut self, epoch: Epoch, index: u32) {
        self.recorded.insert((epoch, index));
    }
}
