//! Letting an application in: submitting and resuming. These alone are refused when the store fails.

use std::sync::Arc;

use hearth_common::application::{ApplicationDescription, ApplicationKind, ApplicationState, ExecutorDemand, Outcome};
use hearth_common::ids::{AppId, Epoch, ExecutorId};
use hearth_common::protocol::{MasterToClient, MasterToWorker, Refusal, RefusalKind};
use hearth_common::text::printable;
use hearth_common::time::Timestamp;

use super::Cluster;
use super::application::Application;
use super::effect::{Effect, PeerId, Ticket};
use super::journal::{BatchNumber, Pace};
use super::validation::{check_demand, check_description};
use crate::records::{ApplicationRecord, StoredApplication};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Applicant {
    Client(PeerId),
    Request(Ticket),
}

/// An application that is being scheduled while its record is on its way to the store.
pub(super) struct Admission {
    pub batch: BatchNumber,
    pub app: AppId,
    pub applicant: Applicant,
}

impl Admission {
    pub(super) fn repeated_by(&self, applicant: Applicant) -> Self {
        Self { batch: self.batch, app: self.app.clone(), applicant }
    }

    /// Whether the effect acknowledges it, or starts a process for it.
    pub(super) fn caused(&self, effect: &Effect) -> bool {
        match effect {
            Effect::ToClient(peer, _) | Effect::Close(peer) => self.applicant == Applicant::Client(*peer),
            Effect::Answer(ticket, _) => self.applicant == Applicant::Request(*ticket),
            Effect::ToWorker(_, MasterToWorker::LaunchExecutor(launch)) => launch.app == self.app,
            Effect::ToWorker(_, MasterToWorker::LaunchDriver { app, .. }) => *app == self.app,
            _ => false,
        }
    }
}

impl Cluster {
    pub(super) fn submit(
        &mut self,
        applicant: Applicant,
        submission: Option<Arc<str>>,
        description: ApplicationDescription,
        demand: Vec<ExecutorDemand>,
        now: Timestamp,
    ) -> Result<AppId, Refusal> {
        check_demand(description.kind, &[], &demand)?;
        let queue = self.check_admission(&description)?;
        let id = self.make_id(now);
        log::info!("application {id} ({}) joined queue {queue}", printable(&description.name));
        let record = ApplicationRecord {
            id: id.clone(),
            submission,
            description: Arc::new(description),
            queue,
            demand: Arc::new([]),
            tallies: Vec::new(),
            scaled: None,
            epoch: Epoch(0),
            resumed_in: Epoch(0),
            events: 0,
            drivers: Vec::new(),
            next_executor: ExecutorId(0),
            core_seconds: 0.0,
            revision: 0,
            submitted: now,
            started: None,
            end: None,
        };
        self.remember(Application::new(StoredApplication { record, executors: Vec::new(), stages: Vec::new() }, now));
        self.admit(&id, applicant, now);
        self.set_demand(&id, demand, now);
        Ok(id)
    }

    pub(super) fn resume(
        &mut self,
        ticket: Ticket,
        id: &AppId,
        description: ApplicationDescription,
        now: Timestamp,
    ) -> Result<Epoch, Refusal> {
        let app = &self.applications[id];
        let obstacle = match app.record.state() {
            _ if app.kind() != ApplicationKind::Tasks || description.kind != ApplicationKind::Tasks => {
                Some("is a service, which has no tasks to resume: submit it again")
            }
            ApplicationState::Waiting | ApplicationState::Running => Some("has not ended: wait for it, or kill it"),
            ApplicationState::Finished => Some("has finished, so nothing is left to run"),
            ApplicationState::Failed | ApplicationState::Killed => None,
        };
        if let Some(obstacle) = obstacle {
            return Err(RefusalKind::Conflict.because(format!("{id} {obstacle}")));
        }
        let queue = self.check_admission(&description)?;
        log::info!("application {id} is resumed in queue {queue}");
        self.begin_epoch(id, now);

        let app = self.applications.get_mut(id).expect("it was just read");
        let (ended, _) = app.record.end.take().expect("it had failed or was killed");
        self.finished.remove(&(ended, id.clone()));
        (app.executor_failures, app.driver_failures) = (0, 0);
        let record = &mut app.record;
        (record.description, record.queue) = (Arc::new(description), queue);
        (record.resumed_in, record.scaled, record.started) = (record.epoch, None, None);
        let epoch = record.epoch;
        self.admit(id, Applicant::Request(ticket), now);
        Ok(epoch)
    }

    /// The queue that it may join.
    fn check_admission(&self, description: &ApplicationDescription) -> Result<String, Refusal> {
        check_description(description)?;
        let queue = self.scheduler.choose_queue(description.queue.as_deref())?;
        if let Some(cause) = self.journal.failure() {
            return Err(unstorable(cause));
        }
        let most = self.options.max_applications;
        if self.applications.len() - self.finished.len() >= most {
            let message = format!("the master is at its --max-applications of {most}: wait for some to end");
            return Err(RefusalKind::Unavailable.because(message));
        }
        Ok(queue)
    }

    fn admit(&mut self, id: &AppId, applicant: Applicant, now: Timestamp) {
        let app = self.applications.get_mut(id).expect("it is remembered first");
        app.record.revision += 1;
        app.save(&mut self.journal, Pace::Binding);
        let batch = self.journal.gathering_batch();
        self.unstored_admissions.push_back(Admission { batch, app: id.clone(), applicant });
        self.activate(id, now);
    }

    /// The store has failed, and all that the admission caused has been withdrawn.
    pub(super) fn revoke(&mut self, admission: Admission, cause: &str, now: Timestamp) {
        let refusal = unstorable(cause);
        match admission.applicant {
            Applicant::Request(ticket) => self.journal.emit(Effect::Answer(ticket, Err(refusal.clone()))),
            Applicant::Client(peer) => {
                self.handle_disconnect(peer);
                self.refuse_client(peer, refusal.clone());
            }
        }
        self.end_application(&admission.app, Outcome::Failed(refusal.message), now);
    }

    pub(super) fn refuse_client(&mut self, peer: PeerId, refusal: Refusal) {
        self.journal.tell_client(Some(peer), MasterToClient::Refused(refusal));
        self.close(Some(peer));
    }

    /// Ids sort by time. The salt keeps apart those of masters that start in the same second.
    fn make_id(&mut self, now: Timestamp) -> AppId {
        loop {
            self.ids_made = self.ids_made.wrapping_add(1);
            let serial = self.identity.salt.wrapping_add(self.ids_made) & 0xff_ffff;
            let id = format!("app-{}-{serial:06x}", now.format("%Y%m%d-%H%M%S")).parse().expect("it is a valid id");
            if !self.applications.contains_key(&id) {
                return id;
            }
        }
    }
}

/// The refusal of a submission that the master cannot keep.
pub(crate) fn unstorable(cause: &str) -> Refusal {
    RefusalKind::Unavailable.because(format!("the master takes no new applications for now: {cause}"))
}
