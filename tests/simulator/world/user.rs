//! The user submits jobs, resumes those that a fault cut short, and waits for the cluster to come to rest.

use std::time::Duration;

use hearth_client::driver::{Role, opening_demand};
use hearth_common::model::application::Outcome;
use hearth_common::model::ids::AppId;
use hearth_common::protocol::{Answer, Envelope, Request, call};

use super::store::Application;
use super::{STORM, World};
use crate::job::Job;
use crate::kernel::Host;

const LOOK_EVERY: Duration = Duration::from_secs(5);

impl World {
    pub(super) fn plan_submissions(&mut self) {
        for job in 0..self.kernel.rng.usize(1..=3) {
            self.jobs.push(Job::random(job, &mut self.kernel.rng));
            let delay = self.kernel.some_time(STORM);
            self.kernel.after(delay, self.user, move |world| world.submit(job));
        }
        self.kernel.after(LOOK_EVERY, self.user, Self::look);
    }

    pub(super) fn job_of(&self, app: &AppId) -> usize {
        self.store.applications[app].spec.description.name.parse().unwrap()
    }

    /// Asks the master, if that is up, and does not wait for the answer.
    pub(super) fn request(&mut self, request: impl Into<Request>) {
        let envelope = self.envelope(request);
        self.send(envelope);
    }

    pub(super) fn send(&mut self, envelope: Envelope) {
        if let Some(master) = &self.master {
            self.kernel.soon(master.pid, |world| world.ask(envelope, |_, _| {}));
        }
    }

    /// Does nothing while the job has a client or a driver: two with one submission would shut each other out.
    pub(super) fn submit(&mut self, job: usize) {
        if self.drivers.values().any(|driver| driver.job == job) {
            return;
        }
        let (description, plan) = (self.jobs[job].description.clone(), Box::new(self.jobs[job].plan.clone()));
        let client = self.kernel.spawn(Host::Laptop);
        self.start_driver(client, job, Role::Submit { submission: job.to_string(), description, plan });
    }

    fn look(&mut self) {
        for job in 0..self.jobs.len() {
            self.look_at_job(job);
        }
        self.look_at_services();
        self.is_settled = self.elapsed() > STORM && self.master.is_some() && self.unsettled().is_none();
        if self.is_settled {
            self.jobs.iter().for_each(Job::check_output);
        }
        self.kernel.after(LOOK_EVERY, self.user, Self::look);
    }

    fn look_at_job(&mut self, job: usize) {
        let Some(app) = self.stored_job(job) else {
            assert!(!self.jobs[job].is_acknowledged, "job {job} was acknowledged, and is not in the store");
            // Its client was killed, or refused, before the master had it.
            if self.elapsed() > STORM {
                self.submit(job);
            }
            return;
        };
        let id = app.spec.id.clone();
        match app.outcome() {
            None | Some(Outcome::Finished) => {}
            Some(Outcome::Killed | Outcome::ClientLost) => self.resume(id),
            Some(_) if app.was_refused() => self.resume(id),
            Some(Outcome::Failed(cause)) => {
                self.check_failure(&id, cause);
                self.resume(id);
            }
            Some(outcome) => panic!("{id} {outcome}"),
        }
    }

    fn stored_job(&self, job: usize) -> Option<&Application> {
        let mut stored =
            self.store.applications.values().filter(|app| app.is_job() && self.job_of(&app.spec.id) == job);
        let first = stored.next();
        assert!(stored.next().is_none(), "job {job} was admitted twice");
        first
    }

    fn resume(&mut self, app: AppId) {
        let (Some(master), job) = (self.master.as_ref().map(|master| master.pid), self.job_of(&app)) else { return };
        let (description, plan) = (self.jobs[job].description.clone(), Box::new(self.jobs[job].plan.clone()));
        let is_attached = !description.workload.is_detached();
        let demand = if is_attached { Vec::new() } else { opening_demand((*plan).clone(), Vec::new()) };
        self.jobs[job].was_resumed = true;
        self.kernel.soon(master, move |world| {
            let envelope = world.envelope(call::resume(&app, description, demand));
            world.ask(envelope, move |world, answer| {
                if let (true, Ok(Answer::Resumed(epoch))) = (is_attached, answer) {
                    let client = world.kernel.spawn(Host::Laptop);
                    world.start_driver(client, job, Role::TakeOver { app, epoch, plan, is_detached: false });
                }
            });
        });
    }

    /// The first reason why the run is not over.
    pub(super) fn unsettled(&self) -> Option<String> {
        let has_finished = |job| self.stored_job(job).is_some_and(|app| app.outcome() == Some(&Outcome::Finished));
        let children = self.workers.values().flat_map(|worker| worker.children.values().map(|(child, _)| child));
        let mut reasons = ((0..self.jobs.len()).filter(|job| !has_finished(*job)))
            .map(|job| format!("job {job} has not finished"))
            .chain(self.unsettled_service())
            .chain(self.store.executors.values().filter(|it| it.end.is_none()).map(|it| format!("{it:?} holds cores")))
            .chain(children.chain(self.drivers.keys()).map(|pid| format!("{pid:?} still runs")))
            .chain(self.workers.values().filter(|it| !it.blocks.is_empty()).map(|it| format!("{} has blocks", it.id)));
        reasons.next()
    }
}
