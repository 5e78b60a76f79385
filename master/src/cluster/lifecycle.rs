//! An application from its admission to its end, and its way out of memory.

use std::mem;

use hearth_common::application::{ApplicationKind, ExecutorDemand, Outcome};
use hearth_common::executor::KillReason;
use hearth_common::ids::{AppId, Epoch, ExecutorId};
use hearth_common::protocol::{MasterToClient, MasterToWorker, RefusalKind};
use hearth_common::text::printable;
use hearth_common::time::Timestamp;

use super::Cluster;
use super::application::Application;
use super::journal::Pace;
use super::timers::Timer;
use crate::records::{RECENT_APPLICATIONS, Tally};

/// The most that is kept of the words in which an application failed.
const MAX_CAUSE_BYTES: usize = 16 << 10;

impl Cluster {
    /// Retention has picked these. Any that has come back to life meanwhile is spared.
    pub(crate) fn handle_expired(&mut self, expired: Vec<AppId>) {
        for id in expired {
            if self.applications.get(&id).is_none_or(|app| app.is_settled(&self.journal)) {
                self.forget(&id);
                self.journal.changes(Pace::Binding).applications.insert(id, None);
            }
        }
    }

    pub(super) fn remember(&mut self, app: Application) {
        let id = app.record.id.clone();
        self.submissions.extend(app.record.submission.clone().map(|submission| (submission, id.clone())));
        self.finished.extend(app.record.end.as_ref().map(|(at, _)| (*at, id.clone())));
        self.applications.insert(id, app);
    }

    fn forget(&mut self, id: &AppId) {
        let Some(Application { record, .. }) = self.applications.remove(id) else { return };
        record.submission.and_then(|submission| self.submissions.remove(&submission));
        record.end.map(|(at, _)| self.finished.remove(&(at, record.id)));
        self.touched.remove(id);
    }

    pub(super) fn evict_finished(&mut self) {
        let oldest = self.finished.iter().take(self.finished.len().saturating_sub(RECENT_APPLICATIONS));
        let settled = oldest.map(|(_, id)| id).filter(|id| self.applications[*id].is_settled(&self.journal));
        settled.cloned().collect::<Vec<_>>().iter().for_each(|id| self.forget(id));
    }

    /// Puts an unfinished application before the scheduler, and starts its timers.
    pub(super) fn activate(&mut self, id: &AppId, now: Timestamp) {
        let app = &self.applications[id];
        self.scheduler.add_application(id, &app.record.queue, &app.record.description, app.record.next_executor);
        self.scheduler.set_demand(id, &app.effective_demand());
        if app.driver().is_some() || !app.is_detached() {
            self.start_lease(id, now);
        } else if app.needs_driver() {
            self.timers.set(Timer::StartDriver(id.clone()), now);
        }
        self.start_time_limit(id);
        self.touched.insert(id.clone());
    }

    pub(super) fn start_time_limit(&mut self, id: &AppId) {
        let record = &self.applications[id].record;
        if let (Some(started), Some(limit)) = (record.started, record.description.time_limit) {
            self.timers.set(Timer::TimeLimit(id.clone()), started + limit);
        }
    }

    /// `demand` has been checked. Profiles that it leaves out are no longer wanted.
    pub(super) fn set_demand(&mut self, id: &AppId, mut demand: Vec<ExecutorDemand>, now: Timestamp) {
        let app = self.applications.get_mut(id).expect("its owner keeps it");
        let left_out = app.record.demand.iter().skip(demand.len());
        demand.extend(left_out.map(|earlier| ExecutorDemand::new(earlier.profile.clone(), 0)));
        app.active.resize(demand.len(), 0);
        app.record.tallies.resize(demand.len(), Tally::default());
        app.record.demand = demand.into();
        // A client repeats its demand after a restart. A poller has no way to notice one.
        let pace = if app.is_polled() { Pace::Binding } else { Pace::Lazy };
        self.apply_demand(id, pace, now);
    }

    /// After a change to anything that [`Application::wanted`] depends on.
    pub(super) fn apply_demand(&mut self, id: &AppId, pace: Pace, now: Timestamp) {
        let app = self.applications.get_mut(id).expect("its owner keeps it");
        app.save(&mut self.journal, pace);
        if !app.is_over() {
            self.scheduler.set_demand(id, &app.effective_demand());
        }
        if app.is_short() {
            app.wanting_since.get_or_insert(now);
        }
        self.touched.insert(id.clone());
    }

    /// Shuts out the present driver, with its demand and its executors.
    pub(super) fn begin_epoch(&mut self, id: &AppId, now: Timestamp) {
        let app = self.applications.get_mut(id).expect("its driver keeps it");
        app.record.epoch = Epoch(app.record.epoch.0 + 1);
        (app.record.events, app.events_stored) = (0, 0);
        app.record.revision += 1;
        app.save(&mut self.journal, Pace::Binding);
        if let Some(peer) = app.client.take() {
            self.refuse_client(peer, RefusalKind::Conflict.because(format!("another driver has taken over {id}")));
        }
        self.set_demand(id, Vec::new(), now);
        self.kill_all_executors(id, KillReason::Orphaned, now);
    }

    /// One that is over stays as it is.
    pub(super) fn end_application(&mut self, id: &AppId, mut outcome: Outcome, now: Timestamp) {
        if self.applications[id].is_over() {
            return;
        }
        if let Outcome::Failed(cause) = &mut outcome {
            cause.truncate(cause.floor_char_boundary(MAX_CAUSE_BYTES));
        }
        log::info!("application {id} {}", printable(&outcome.to_string()));
        *self.metrics.applications.entry(outcome.state()).or_default() += 1;
        if let Some((worker, epoch)) = self.retire_driver(id) {
            self.let_driver_finish(&worker, id, epoch, now);
        }
        self.scheduler.remove_application(id);
        self.finished.insert((now, id.clone()));
        self.touched.insert(id.clone());

        let app = self.applications.get_mut(id).expect("it was just read");
        app.record.end = Some((now, outcome.clone()));
        app.record.revision += 1;
        app.save(&mut self.journal, Pace::Binding);
        app.trim_ended(self.options.lease.0, now);
        (app.give_back, app.explained) = (None, Vec::new());
        self.journal.tell_client(app.client, MasterToClient::ApplicationRemoved(outcome));
        let backoffs = app.profiles().map(|profile| Timer::Backoff(id.clone(), profile));
        for timer in backoffs.chain([Timer::TimeLimit(id.clone()), Timer::Explain(id.clone())]) {
            self.timers.cancel(&timer);
        }
        let workers = mem::take(&mut app.workers);
        self.kill_all_executors(id, KillReason::ApplicationEnded, now);
        for worker in workers.iter().filter_map(|worker| self.workers.get(worker)) {
            self.journal.tell_worker(worker.peer, MasterToWorker::ReleaseApplication { app: id.clone() });
        }
    }

    pub(super) fn ask_to_give_back(&mut self, id: &AppId, keep: Vec<u32>, vacate: Vec<ExecutorId>) {
        let Some(app) = self.applications.get_mut(id) else { return };
        if app.kind() == ApplicationKind::Tasks && !app.is_over() {
            let request = app.give_back.insert(MasterToClient::GiveBack { keep, vacate });
            self.journal.tell_client(app.client, request.clone());
        }
    }
}
