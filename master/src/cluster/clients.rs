//! The conversation with an application's client or driver, and its lease.

use hearth_common::application::{ApplicationDescription, ApplicationKind, ExecutorDemand, Outcome, Owner};
use hearth_common::executor::{ExitCause, KillReason};
use hearth_common::history::{AttemptState, Event};
use hearth_common::ids::{AppId, Epoch, ExecutorId};
use hearth_common::protocol::{Attachment, ClientToMaster, MasterToClient, Refusal, RefusalKind, Registration};
use hearth_common::time::Timestamp;
use hearth_common::view::TaskCounts;

use super::admission::{Applicant, unstorable};
use super::application::Application;
use super::effect::{Effect, PeerId};
use super::journal::Pace;
use super::requests::Reader;
use super::timers::{Silence, Timer};
use super::validation::check_demand;
use super::worker::Worker;
use super::{Cluster, Peer};
use crate::metrics::Metrics;
use crate::records::{Query, Upload};

const MAX_SUBMISSION_BYTES: usize = 256;

impl Cluster {
    /// The attachments of the `RegisterApplication` that this peer sends next.
    pub fn handle_uploads(&mut self, peer: PeerId, uploads: Vec<Upload>) {
        self.uploads.insert(peer, uploads);
    }

    pub fn handle_client(&mut self, peer: PeerId, message: ClientToMaster, now: Timestamp) {
        let Some(Peer::Client(id)) = self.peers.get(&peer) else { return self.handle_arrival(peer, message, now) };
        let id = id.clone();
        self.renew_lease(&id, now);
        match message {
            ClientToMaster::RegisterApplication { .. } | ClientToMaster::AttachApplication { .. } => {
                log::warn!("the client of {id} introduced itself twice on one connection");
            }
            ClientToMaster::Heartbeat => self.journal.emit_at_once(Effect::ToClient(peer, MasterToClient::Heartbeat)),
            ClientToMaster::RequestExecutors(demand) => self.follow_client(&id, Some(demand), &[], now),
            ClientToMaster::KillExecutors { executors, demand } => self.follow_client(&id, demand, &executors, now),
            ClientToMaster::RecordEvents { first, events } => self.record_events(&id, first, events),
            ClientToMaster::UnregisterApplication(outcome) => self.end_application(&id, outcome, now),
        }
    }

    /// A message on a connection that belongs to no application, or no longer does.
    fn handle_arrival(&mut self, peer: PeerId, message: ClientToMaster, now: Timestamp) {
        match message {
            ClientToMaster::RegisterApplication { submission, description, demand } => {
                if let Err(refusal) = self.register(peer, &submission, description, demand, now) {
                    self.refuse_client(peer, refusal);
                }
                self.discard_uploads(peer);
            }
            ClientToMaster::AttachApplication { app, epoch } if self.applications.contains_key(&app) => {
                self.attach(peer, &app, epoch, now);
            }
            ClientToMaster::AttachApplication { app, epoch } => {
                self.read(Query::Application(app.to_string()), Reader::Attach { peer, app, epoch });
            }
            _ => {}
        }
    }

    fn register(
        &mut self,
        peer: PeerId,
        submission: &str,
        description: ApplicationDescription,
        demand: Vec<ExecutorDemand>,
        now: Timestamp,
    ) -> Result<(), Refusal> {
        let id = match self.submissions.get(submission).cloned() {
            Some(id) => self.repeat_registration(peer, id)?,
            None => {
                let has_files = self.uploads.get(&peer).into_iter().flatten().any(|(it, _)| *it == Attachment::Files);
                if submission.len() > MAX_SUBMISSION_BYTES || (description.ships_files && !has_files) {
                    return Err(RefusalKind::Invalid.because("the registration is malformed: use `hearth submit`"));
                }
                let id = self.submit(Applicant::Client(peer), Some(submission.into()), description, demand, now)?;
                let uploads = self.uploads.remove(&peer).into_iter().flatten().map(|upload| (id.clone(), upload));
                self.journal.changes(Pace::Binding).uploads.extend(uploads);
                id
            }
        };
        let app = &self.applications[&id];
        if app.is_detached() || app.is_over() {
            self.journal.tell_client(Some(peer), MasterToClient::RegisteredApplication(self.registration(app)));
        }
        if !app.is_detached() {
            self.attach(peer, &id, Epoch(0), now);
        }
        Ok(())
    }

    /// The client never heard the answer to its first registration, so the same promise is owed to it again.
    fn repeat_registration(&mut self, peer: PeerId, id: AppId) -> Result<AppId, Refusal> {
        if let Some(cause) = self.journal.failure().filter(|_| self.applications[&id].is_over()) {
            return Err(unstorable(cause));
        }
        if let Some(first) = self.unstored_admissions.iter().find(|admission| admission.app == id) {
            self.unstored_admissions.push_back(first.repeated_by(Applicant::Client(peer)));
        }
        Ok(id)
    }

    pub(super) fn attach(&mut self, peer: PeerId, id: &AppId, epoch: Epoch, now: Timestamp) {
        let app = self.applications.get_mut(id).expect("it was looked up");
        let has_client = app.record.description.owner == Owner::Client || app.kind() == ApplicationKind::Tasks;
        if !has_client {
            return self.refuse_client(peer, RefusalKind::Conflict.because(format!("{id} runs without a client")));
        }
        if epoch != app.record.epoch {
            return self
                .refuse_client(peer, RefusalKind::Conflict.because(format!("another driver has taken over {id}")));
        }
        let replaced = app.client.replace(peer);
        app.explained.clear();
        self.close(replaced);
        self.peers.insert(peer, Peer::Client(id.clone()));
        self.renew_lease(id, now);

        let app = &self.applications[id];
        if let Some((_, outcome)) = &app.record.end {
            return self.journal.tell_client(Some(peer), MasterToClient::ApplicationRemoved(outcome.clone()));
        }
        self.journal.tell_client(Some(peer), MasterToClient::RegisteredApplication(self.registration(app)));
        if let Some(request) = app.give_back.clone() {
            self.journal.tell_client(Some(peer), request);
        }
        self.touched.insert(id.clone());
    }

    fn registration(&self, app: &Application) -> Registration {
        let executors = app.ended.iter().chain(app.executors.values());
        Registration {
            app: app.record.id.clone(),
            epoch: app.record.epoch,
            timers: self.options.timers(),
            workers: match app.kind() {
                ApplicationKind::Tasks => self.workers.values().map(Worker::member).collect(),
                ApplicationKind::Service => Vec::new(),
            },
            executors: executors.filter(|it| it.epoch == app.record.epoch).map(|it| it.info()).collect(),
            scaled: app.record.scaled,
            events_stored: app.events_stored,
        }
    }

    pub(super) fn discard_uploads(&mut self, peer: PeerId) {
        if let Some(uploads) = self.uploads.remove(&peer) {
            self.journal.emit_at_once(Effect::Discard(uploads));
        }
    }

    /// A client cannot go on without the executors that it asks for, so an impossible demand ends its application.
    fn follow_client(
        &mut self,
        id: &AppId,
        demand: Option<Vec<ExecutorDemand>>,
        release: &[ExecutorId],
        now: Timestamp,
    ) {
        if let Err(refusal) = self.follow_owner(id, demand, release, now) {
            self.end_application(id, Outcome::Failed(refusal.message), now);
        }
    }

    pub(super) fn follow_owner(
        &mut self,
        id: &AppId,
        demand: Option<Vec<ExecutorDemand>>,
        release: &[ExecutorId],
        now: Timestamp,
    ) -> Result<(), Refusal> {
        let app = self.applications.get_mut(id).expect("its owner keeps it");
        if let Some(demand) = demand.filter(|_| !app.is_over()) {
            check_demand(app.kind(), &app.record.demand, &demand)?;
            if app.is_polled() {
                app.record.tallies.clear();
            }
            self.set_demand(id, demand, now);
        }
        release.iter().for_each(|executor| self.kill_executor(id, *executor, KillReason::Released, now));
        Ok(())
    }

    fn record_events(&mut self, id: &AppId, first: u64, mut events: Vec<Event>) {
        let app = self.applications.get_mut(id).expect("its client keeps it");
        let end = first.saturating_add(events.len() as u64);
        if end <= app.record.events {
            return;
        }
        events.drain(..app.record.events.saturating_sub(first) as usize);
        events.iter().for_each(|event| digest(event, app, &mut self.metrics));
        app.record.events = end;
        // Whoever hears of an application's end may read its history at once.
        app.save(&mut self.journal, if app.is_over() { Pace::Binding } else { Pace::Lazy });
        self.journal.record_events(id, app.record.epoch, events);
    }

    pub(super) fn start_lease(&mut self, id: &AppId, now: Timestamp) {
        self.renew_lease(id, now);
        self.check_lease(id, now);
    }

    pub(super) fn renew_lease(&mut self, id: &AppId, now: Timestamp) {
        self.applications.get_mut(id).expect("its owner keeps it").silence = Silence::Since(now);
    }

    pub(super) fn check_lease(&mut self, id: &AppId, now: Timestamp) {
        let app = self.applications.get_mut(id).expect("its timers end with it");
        match app.silence.check(self.options.lease.0, now) {
            Some(again) => self.timers.set(Timer::Lease(id.clone()), again),
            None if app.is_detached() => self.handle_driver_end(id, &ExitCause::LeaseExpired, now),
            None => self.end_application(id, Outcome::ClientLost, now),
        }
    }
}

/// Takes from an event the little that the master keeps in memory.
fn digest(event: &Event, app: &mut Application, metrics: &mut Metrics) {
    match event {
        Event::Planned(stages) => {
            let counts = stages.iter().map(|stage| TaskCounts { total: stage.tasks.into(), ..TaskCounts::default() });
            app.stages = counts.collect();
        }
        Event::StageChanged { stage, progress } => {
            if let Some(counts) = app.stages.get_mut(stage.index()) {
                counts.running = progress.running.into();
                counts.finished = progress.finished.into();
                counts.failed = progress.failed.into();
            }
        }
        Event::Attempt(attempt) if attempt.state != AttemptState::Running => {
            *metrics.attempts.entry(attempt.state).or_default() += 1;
            *metrics.localities.entry(attempt.locality).or_default() += 1;
            if attempt.state == AttemptState::Finished {
                (app.executor_failures, app.driver_failures) = (0, 0);
            }
        }
        Event::Attempt(_) | Event::Invalidated { .. } | Event::Allocation { .. } | Event::Notice { .. } => {}
    }
}
