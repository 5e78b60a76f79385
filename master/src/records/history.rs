//! What drivers report for display. No decision rests on it.

use std::collections::BTreeMap;

use hearth_common::model::history::{AttemptRecord, Event, StageOutline, StageProgress};
use hearth_common::model::ids::{AppId, AttemptId, Epoch, StageId};
use hearth_common::model::usage::AttemptUsage;
use hearth_common::view::{AllocationSample, NoticeView};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct History(pub BTreeMap<AppId, ApplicationHistory>);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ApplicationHistory {
    /// Replaces the stored stages, before `progress` applies.
    pub stages: Option<Vec<StageOutline>>,
    pub progress: BTreeMap<StageId, StageProgress>,
    pub attempts: Vec<(Epoch, AttemptRecord)>,
    /// Applies after `attempts`.
    pub late_usage: Vec<(AttemptId, AttemptUsage)>,
    pub allocations: Vec<AllocationSample>,
    pub notices: Vec<NoticeView>,
}

impl History {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// How many attempts, allocations and notices it holds. Nothing else in it grows as a job runs.
    pub fn rows(&self) -> usize {
        self.0
            .values()
            .map(|app| app.attempts.len() + app.late_usage.len() + app.allocations.len() + app.notices.len())
            .sum()
    }

    /// Keeps only the stages and their progress.
    pub(crate) fn drop_rows(&mut self) {
        for app in self.0.values_mut() {
            (app.attempts, app.late_usage, app.allocations, app.notices) = Default::default();
        }
    }

    pub(super) fn application(&mut self, app: &AppId) -> &mut ApplicationHistory {
        self.0.entry(app.clone()).or_default()
    }

    pub(super) fn append(&mut self, later: Self) {
        for (app, history) in later.0 {
            self.0.entry(app).or_default().append(history);
        }
    }
}

impl ApplicationHistory {
    pub(super) fn add(&mut self, event: Event, epoch: Epoch) {
        match event {
            Event::Planned(stages) => self.plan(stages),
            Event::StageChanged { stage, progress } => {
                self.progress.insert(stage, progress);
            }
            Event::Attempt(attempt) => self.attempts.push((epoch, attempt)),
            Event::LateUsage { attempt, usage } => self.late_usage.push((attempt, usage)),
            Event::Allocation { at, target, held } => self.allocations.push(AllocationSample { at, target, held }),
            Event::Notice { at, text } => self.notices.push(NoticeView { at, text }),
            Event::Invalidated { .. } => {}
        }
    }

    fn plan(&mut self, stages: Vec<StageOutline>) {
        self.stages = Some(stages);
        self.progress.clear();
    }

    fn append(&mut self, mut later: Self) {
        if let Some(stages) = later.stages {
            self.plan(stages);
        }
        self.progress.append(&mut later.progress);
        self.attempts.append(&mut later.attempts);
        self.late_usage.append(&mut later.late_usage);
        self.allocations.append(&mut later.allocations);
        self.notices.append(&mut later.notices);
    }
}
