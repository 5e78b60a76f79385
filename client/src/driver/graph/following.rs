//! `after_each`: each task of a follower waits for the one of its own index in the stage that it follows.

use hearth_common::model::history::StageState;
use hearth_common::model::ids::StageId;

use super::stage::Stage;
use super::{GraphEvent, Phase, StageGraph};

/// The phase of a task that is to run.
pub(super) fn phase_when_due(followed: Option<&Stage>, index: u32) -> Phase {
    if followed.is_none_or(|followed| followed.tasks.is_finished(index)) { Phase::Pending } else { Phase::Blocked }
}

impl StageGraph {
    pub(super) fn followed(&self, id: StageId) -> Option<&Stage> {
        self[id].plan.follows.map(|followed| &self[followed])
    }

    /// A task has finished, or no longer has. Those of its followers that are in `phase` must look again.
    pub(super) fn requeue_followers(&mut self, id: StageId, index: u32, phase: Phase) {
        for follower in self[id].plan.followers.clone() {
            if self[follower].tasks.phase(index) == phase {
                self.requeue(follower, index);
            }
        }
    }

    /// What is still blocked when the followed stage is over has lost its item there.
    pub(super) fn give_up_stranded(&mut self, id: StageId) {
        if self[id].tasks.count(Phase::Blocked) > 0 && self.followed(id).is_some_and(Stage::is_done) {
            let Stage { tasks, early_end, .. } = self.stage_mut(id);
            // One that was to make its blocks again leaves them missing, so readers must not take the stage for whole.
            if tasks.in_phase(Phase::Blocked).any(|index| tasks.is_finished(index)) {
                early_end.get_or_insert(StageState::Skipped);
                tasks.give_up(Phase::Pending);
            }
            tasks.give_up(Phase::Blocked);
            self.events.push_back(GraphEvent::GivenUp(id));
        }
    }
}
