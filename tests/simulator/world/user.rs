//! The user submits jobs, resumes those that a fault cut short, and waits for the cluster to come to rest.

use std::time::Duration;

use hearth_client::driver::Role;
use hearth_common::application::{Outcome, Owner};
use hearth_common::ids::AppId;
use hearth_common::protocol::{Answer, Request};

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
        self.store.applications[app].description.name.parse().unwrap()
    }

    /// Asks the master, if that is up, and does not wait for the answer.
    pub(super) fn request(&mut self, request: Request) {
        if let Some(master) = &self.master {
            self.kernel.soon(master.pid, |world| world.ask(request, |_, _| {}));
        }
    }

    pub(super) fn submit(&mut self, job: usize) {
        let (description, plan) = (self.jobs[job].description.clone(), Box::new(self.jobs[job].plan.clone()));
        let client = self.kernel.spawn(Host::Laptop);
        self.start_driver(client, job, Role::Submit { submission: job.to_string(), description, plan });
    }

    fn look(&mut self) {
        let ended = self.store.applications.values().filter_map(|it| Some((it.id.clone(), it.end.clone()?.1)));
        for (app, outcome) in Vec::from_iter(ended) {
            match outcome {
                Outcome::Finished => {}
                Outcome::Killed | Outcome::ClientLost => self.resume(app),
                outcome => panic!("{app} {outcome}"),
            }
        }
        self.is_settled = self.elapsed() > STORM && self.master.is_some() && self.unsettled().is_none();
        if self.is_settled {
            self.store.applications.keys().for_each(|app| self.jobs[self.job_of(app)].check_output());
        }
        self.kernel.after(LOOK_EVERY, self.user, Self::look);
    }

    fn resume(&mut self, app: AppId) {
        let (Some(master), job) = (self.master.as_ref().map(|master| master.pid), self.job_of(&app)) else { return };
        let (description, plan) = (self.jobs[job].description.clone(), Box::new(self.jobs[job].plan.clone()));
        let is_attached = description.owner == Owner::Client;
        self.jobs[job].was_resumed = true;
        self.kernel.soon(master, move |world| {
            world.ask(Request::Resume { app: app.clone(), description }, move |world, answer| {
                if let (true, Ok(Answer::Resumed { epoch })) = (is_attached, answer) {
                    let client = world.kernel.spawn(Host::Laptop);
                    world.start_driver(client, job, Role::TakeOver { app, epoch, plan, is_detached: false });
                }
            });
        });
    }

    /// The first reason why the run is not over.
    pub(super) fn unsettled(&self) -> Option<String> {
        let stored = Vec::from_iter(self.store.applications.keys().map(|app| self.job_of(app)));
        let lost = (0..self.jobs.len()).find(|job| self.jobs[*job].is_acknowledged && !stored.contains(job));
        assert_eq!(lost, None, "an acknowledged job is not in the store");
        let is_finished = |end: &Option<_>| matches!(end, Some((_, Outcome::Finished)));
        let mut reasons = (self.store.applications.values().filter(|app| !is_finished(&app.end)))
            .map(|app| format!("{} has not finished", app.id))
            .chain(self.store.executors.values().filter(|it| it.end.is_none()).map(|it| format!("{it:?} holds cores")))
            .chain(self.executors.keys().chain(self.drivers.keys()).map(|pid| format!("{pid:?} still runs")))
            .chain(self.workers.values().filter(|it| !it.blocks.is_empty()).map(|it| format!("{} has blocks", it.id)));
        reasons.next()
    }
}
