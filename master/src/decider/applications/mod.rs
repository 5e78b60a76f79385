//! The table of applications: all that are unfinished, and the latest others. The store has the rest.

mod application;
mod demand;
mod executors;
mod failures;
mod progress;
mod view;
mod workload;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use hearth_common::model::application::{ApplicationDescription, ExecutorDemand, Outcome};
use hearth_common::model::ids::AppId;
use hearth_common::protocol::MasterToClient;
use hearth_common::time::Timestamp;
use hearth_common::view::ApplicationView;
use hearth_common::view::problems::WaitView;

pub(super) use self::application::Application;
pub(super) use self::view::{Detail, view};
use super::context::Context;
use super::journal::Urgency;
use crate::records::{RECENT_APPLICATIONS, StoredApplication};

#[derive(Default)]
pub(super) struct Applications {
    by_id: BTreeMap<AppId, Application>,
    by_submission: BTreeMap<Arc<str>, AppId>,
    /// Those in `by_id` that are over, by the time of their end.
    ended: BTreeSet<(Timestamp, AppId)>,
}

impl Applications {
    pub(super) fn get(&self, id: &AppId) -> Option<&Application> {
        self.by_id.get(id)
    }

    pub(super) fn get_mut(&mut self, id: &AppId) -> Option<&mut Application> {
        self.by_id.get_mut(id)
    }

    pub(super) fn by_submission(&self, submission: &str) -> Option<&Application> {
        self.get(self.by_submission.get(submission)?)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Application> {
        self.by_id.values()
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Application> {
        self.by_id.values_mut()
    }

    pub(super) fn unfinished(&self) -> usize {
        self.by_id.len() - self.ended.len()
    }

    /// One that is in memory already stays as it is, since that is never older than what the store has.
    pub(super) fn insert(&mut self, stored: StoredApplication, now: Timestamp) -> &mut Application {
        let id = stored.spec.id.clone();
        self.by_id.entry(id.clone()).or_insert_with(|| {
            self.by_submission.extend(stored.spec.submission.clone().map(|submission| (submission, id.clone())));
            self.ended.extend(stored.status.life.end.as_ref().map(|(at, _)| (*at, id)));
            Application::new(stored, now)
        })
    }

    /// Returns the application, unless it was over already. Then it stays as it is.
    pub(super) fn end(&mut self, id: &AppId, outcome: Outcome, cx: &mut Context) -> Option<&Application> {
        let app = self.by_id.get_mut(id).filter(|app| !app.is_over())?;
        app.end(outcome, cx);
        self.ended.insert((cx.wall(), id.clone()));
        Some(app)
    }

    /// Reopens an application that is over.
    pub(super) fn resume(
        &mut self,
        id: &AppId,
        description: ApplicationDescription,
        demand: Vec<ExecutorDemand>,
        queue: String,
        cx: &mut Context,
    ) -> Option<&mut Application> {
        let app = self.by_id.get_mut(id)?;
        self.ended.remove(&(app.life().end.as_ref()?.0, id.clone()));
        app.resume(description, demand, queue, cx);
        Some(app)
    }

    /// Retention has picked this one. It is spared if it has come back to life meanwhile.
    pub(super) fn expire(&mut self, id: AppId, cx: &mut Context) {
        if self.get(&id).is_none_or(|app| app.is_settled(cx)) {
            self.forget(&id);
            cx.journal.facts(Urgency::Binding).remove_application(id);
        }
    }

    /// Leaves the oldest of those that are over to the store.
    pub(super) fn evict(&mut self, cx: &Context) {
        let oldest = self.ended.iter().take(self.ended.len().saturating_sub(RECENT_APPLICATIONS));
        let settled = oldest.filter_map(|(_, id)| self.get(id)).filter(|app| app.is_settled(cx));
        for id in Vec::from_iter(settled.map(|app| app.id().clone())) {
            self.forget(&id);
        }
    }

    /// Tells the driver of each unfinished job.
    pub(super) fn tell_drivers(&self, message: &MasterToClient, cx: &mut Context) {
        for app in self.iter().filter(|app| app.workload().is_job() && !app.is_over()) {
            cx.tell_client(app.id(), message.clone());
        }
    }

    /// The unfinished ones and the latest others, oldest first.
    pub(super) fn overview(&self, wall: Timestamp) -> Vec<ApplicationView> {
        let unfinished = self.iter().filter(|app| !app.is_over());
        let latest = self.ended.iter().rev().take(view::LATEST).filter_map(|(_, id)| self.get(id));
        let mut views: Vec<_> = unfinished.chain(latest).map(|app| view(app, Detail::Latest, wall)).collect();
        views.sort_by(|a, b| (a.submitted, &a.id).cmp(&(b.submitted, &b.id)));
        views
    }

    pub(super) fn oldest_wait(&self, wall: Timestamp) -> Option<WaitView> {
        let waiting = self.iter().filter_map(|app| Some((app.life().waiting_since?, app.spec())));
        let (since, spec) = waiting.min_by_key(|(since, _)| *since)?;
        Some(WaitView {
            application: spec.id.clone(),
            name: spec.description.name.clone(),
            queue: spec.queue.clone(),
            since,
            seconds: wall.since(since).as_secs_f64(),
        })
    }

    pub(super) fn check_invariants(&self, cx: &Context) {
        let ended = self.iter().filter_map(|app| Some((app.life().end.as_ref()?.0, app.id().clone())));
        assert_eq!(self.ended, ended.collect());
        assert!(
            self.by_submission.values().all(|id| self.by_id.contains_key(id)),
            "a submission outlived its application"
        );
        for app in self.iter() {
            app.check_invariants(cx);
        }
    }

    fn forget(&mut self, id: &AppId) {
        let Some(app) = self.by_id.remove(id) else { return };
        if let Some(submission) = &app.spec().submission {
            self.by_submission.remove(submission);
        }
        if let Some((at, _)) = &app.life().end {
            self.ended.remove(&(*at, id.clone()));
        }
    }
}
