//! What an application's client or driver says: registering, attaching, and then its demand, events and end.

use std::sync::Arc;

use hearth_common::access::{Access, Action, Principal};
use hearth_common::model::application::{ApplicationDescription, ExecutorDemand, Outcome, Workload};
use hearth_common::model::history::StageOutline;
use hearth_common::model::ids::{AppId, Epoch, ExecutorId};
use hearth_common::protocol::{ClientToMaster, MasterToClient, Member, Refusal};
use hearth_common::text::printable;
use hearth_common::time::Timestamp;

use super::MasterDecider;
use super::admissions::Applicant;
use super::applications::Application;
use super::effect::{Effect, PeerId};
use super::reads::Reader;
use super::rules::{check_attach, check_new_demand, no_application, submitter, with_own_waiter};
use super::sessions::Role;
use super::workers::Workers;
use crate::records::{ApplicationSpec, ApplicationStatus, LifeRecord, Query, StoredApplication, Upload};

impl MasterDecider {
    /// The attachments of the `RegisterApplication` that this peer sends next.
    pub fn handle_uploads(&mut self, peer: PeerId, uploads: Vec<Upload>) {
        self.cx.sessions.hold_uploads(peer, uploads);
    }

    /// What `caller` may do is checked as it introduces itself. The port hangs up on one who is revoked later.
    pub fn handle_client(&mut self, peer: PeerId, caller: &Principal, message: ClientToMaster, now: Timestamp) {
        self.cx.clock.advance(now);
        let sender = match self.cx.sessions.role(peer) {
            Some(Role::Client(id)) => self.applications.get_mut(id),
            Some(Role::Worker(_)) => None,
            None => return self.handle_introduction(peer, caller, message),
        };
        let Some(app) = sender else { return };
        let (id, cx) = (app.id().clone(), &mut self.cx);
        if app.is_suspended() {
            // It does not know that its demand was dropped. On a new connection it says everything again.
            cx.close(peer);
            return app.handle_client_disconnect(cx);
        }
        app.renew_lease(cx);
        let mut steer = |demand: Option<Vec<ExecutorDemand>>, release: &[ExecutorId]| {
            // A client cannot go on without the executors that it asks for, so an impossible demand ends it.
            if let Err(refusal) = check_new_demand(app, demand.as_deref()) {
                return Some(Outcome::Failed(refusal.message));
            }
            app.follow_owner(demand, release, cx);
            None
        };
        let outcome = match message {
            ClientToMaster::RequestExecutors(demand) => steer(Some(demand), &[]),
            ClientToMaster::KillExecutors { executors, demand } => steer(demand, &executors),
            ClientToMaster::UnregisterApplication(outcome) => Some(outcome),
            ClientToMaster::RecordEvents { first, events } => return app.record_events(first, events, cx),
            ClientToMaster::Heartbeat => {
                return cx.journal.emit_at_once(Effect::ToClient(peer, MasterToClient::Heartbeat));
            }
            ClientToMaster::RegisterApplication { .. } | ClientToMaster::AttachApplication { .. } => {
                return log::warn!("the client of {id} introduced itself twice on one connection");
            }
        };
        if let Some(outcome) = outcome {
            self.end_for(caller, &id, outcome);
        }
    }

    /// A message on a connection that belongs to no application, or no longer does.
    fn handle_introduction(&mut self, peer: PeerId, caller: &Principal, message: ClientToMaster) {
        let admitted = match message {
            ClientToMaster::RegisterApplication { submission, description, demand, stages } => {
                let registered = self.register(peer, caller, &submission, *description, demand, stages);
                self.discard_uploads(peer);
                registered
            }
            ClientToMaster::AttachApplication { app, epoch } if self.applications.get(&app).is_some() => {
                self.attach(peer, caller, &app, epoch)
            }
            ClientToMaster::AttachApplication { app, epoch } => {
                let query = Query::Application { name: app.to_string(), caller: None };
                let reader = Reader::Attach { peer, caller: caller.clone(), app, epoch };
                return self.reads.begin(query, reader, &mut self.cx.journal);
            }
            ClientToMaster::Heartbeat
            | ClientToMaster::RequestExecutors(_)
            | ClientToMaster::KillExecutors { .. }
            | ClientToMaster::RecordEvents { .. }
            | ClientToMaster::UnregisterApplication(_) => return,
        };
        if let Err(refusal) = admitted {
            self.cx.refuse_client(peer, refusal);
        }
    }

    fn register(
        &mut self,
        peer: PeerId,
        caller: &Principal,
        submission: &str,
        description: ApplicationDescription,
        demand: Vec<ExecutorDemand>,
        stages: Vec<StageOutline>,
    ) -> Result<(), Refusal> {
        let earlier = self.applications.by_submission(submission);
        if let Some(app) = earlier {
            self.rules().permit(caller, Action::Application(Access::Drive, &app.ownership()))?;
        }
        let id = match earlier {
            Some(app) if app.workload().is_job_file() && !app.is_over() => {
                let id = app.id().clone();
                self.rules().check_plan(peer, caller, &description, &demand)?;
                self.follow_planner(caller, &id, description, demand)?;
                self.admissions.begin(&id, Applicant::Client(peer), &self.cx.journal);
                self.take_plan(peer, &id, stages);
                id
            }
            Some(app) => {
                self.rules().check_repeated_registration(app)?;
                self.admissions.repeat(app.id(), Applicant::Client(peer));
                app.id().clone()
            }
            None => {
                self.rules().check_registration(peer, caller, submission, &description, &demand)?;
                let id = self.submit(Applicant::Client(peer), caller, Some(submission.into()), description, demand)?;
                self.take_plan(peer, &id, stages);
                id
            }
        };
        let app = self.applications.get(&id).ok_or_else(|| no_application(id.as_str()))?;
        // Attaching answers the others.
        if app.workload().is_detached() || app.is_over() {
            let registration = app.registration(members_for(app, &self.workers), &self.cx);
            self.cx.journal.emit(Effect::ToClient(peer, MasterToClient::RegisteredApplication(registration)));
        }
        if app.workload().is_detached() { Ok(()) } else { self.attach(peer, caller, &id, Epoch(0)) }
    }

    /// Stores what came with an application that has just been let in.
    fn take_plan(&mut self, peer: PeerId, id: &AppId, stages: Vec<StageOutline>) {
        self.cx.journal.add_uploads(id, self.cx.sessions.take_uploads(peer));
        if let Some(app) = self.applications.get_mut(id) {
            app.record_outline(stages, &mut self.cx);
        }
    }

    /// Lets in an application that the rules have allowed.
    pub(super) fn submit(
        &mut self,
        applicant: Applicant,
        caller: &Principal,
        submission: Option<Arc<str>>,
        description: ApplicationDescription,
        demand: Vec<ExecutorDemand>,
    ) -> Result<AppId, Refusal> {
        let (queue, cx) = (self.rules().choose_queue(caller, &description)?, &mut self.cx);
        let (owner, description) = (submitter(caller)?.clone(), with_own_waiter(description, caller));
        let id = self.admissions.make_id(cx.wall(), |id| self.applications.get(id).is_some());
        log::info!("{caller} submitted application {id} ({}) to queue {queue}", printable(&description.name));
        let is_job_file = matches!(description.workload, Workload::JobFile { .. });
        let submission = if is_job_file { Some(id.as_str().into()) } else { submission };
        let life = LifeRecord { awaits: description.after.clone(), ..LifeRecord::default() };
        let (description, profiles) = (Arc::new(description), Arc::from([]));
        let spec =
            ApplicationSpec { id: id.clone(), submission, owner, description, queue, profiles, submitted: cx.wall() };
        let status = ApplicationStatus { life, ..ApplicationStatus::default() };
        let fresh = StoredApplication { spec, status, executors: Vec::new() };
        let app = self.applications.insert(fresh, cx.now());
        app.admit(cx);
        app.follow_owner(Some(demand), &[], cx);
        self.admissions.begin(&id, applicant, &cx.journal);
        self.drivers.supervise(app, cx);
        Ok(id)
    }

    /// The planner has done its part, and exits by itself.
    pub(super) fn follow_planner(
        &mut self,
        caller: &Principal,
        id: &AppId,
        description: ApplicationDescription,
        demand: Vec<ExecutorDemand>,
    ) -> Result<(), Refusal> {
        let missing = || no_application(id.as_str());
        // The planner knows only the job's text, and these may have changed since that was submitted.
        let ApplicationDescription { waiter, after, queue, priority, time_limit, .. } =
            (*self.applications.get(id).ok_or_else(missing)?.spec().description).clone();
        let description = ApplicationDescription { waiter, after, queue, priority, time_limit, ..description };
        let (queue, cx) = (self.rules().choose_queue(caller, &description)?, &mut self.cx);
        let app = self.applications.get_mut(id).ok_or_else(missing)?;
        self.drivers.release(app, cx);
        app.follow_planner(description, demand, queue, cx);
        self.drivers.supervise(app, cx);
        Ok(())
    }

    pub(super) fn attach(&mut self, peer: PeerId, caller: &Principal, id: &AppId, epoch: Epoch) -> Result<(), Refusal> {
        let missing = || no_application(id.as_str());
        self.rules().permit(
            caller,
            Action::Application(Access::Drive, &self.applications.get(id).ok_or_else(missing)?.ownership()),
        )?;
        let app = self.applications.get_mut(id).ok_or_else(missing)?;
        check_attach(app, epoch)?;
        app.attach(peer, members_for(app, &self.workers), &mut self.cx);
        Ok(())
    }

    /// Drops the uploads of a peer that no application came of.
    pub(super) fn discard_uploads(&mut self, peer: PeerId) {
        let uploads = self.cx.sessions.take_uploads(peer);
        if !uploads.is_empty() {
            self.cx.journal.emit_at_once(Effect::Discard(uploads));
        }
    }
}

/// Only a job's driver is told of the workers.
fn members_for(app: &Application, workers: &Workers) -> Vec<Member> {
    if app.workload().is_job() { workers.members() } else { Vec::new() }
}
