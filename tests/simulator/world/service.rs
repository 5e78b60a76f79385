//! Detached services beside the jobs. Some have executors that exit 0 by themselves. The others run until the user
//! has seen them at full strength after the storm, and kills them.

use std::time::Duration;

use fastrand::Rng;
use hearth_common::model::application::{
    ApplicationDescription, ExecutorDemand, Outcome, Profile, Program, ServiceCommand, Sizing, Workload,
};
use hearth_common::model::executor::ExitCause;
use hearth_common::model::ids::{AppId, RequestId};
use hearth_common::model::resources::Resources;
use hearth_common::protocol::{Envelope, call};

use super::store::Application;
use super::{STORM, World};
use crate::kernel::Pid;
use crate::names::QUEUES;

const LONGEST_RUN: Duration = Duration::from_secs(40);

/// A service that holds a part of what it wants never gives that back, so it and another application can each wait
/// for the other's cores. After this long the user ends that.
const DEADLOCK_PATIENCE: Duration = Duration::from_secs(600);

pub(super) struct Service {
    name: String,
    queue: Option<String>,
    executors: u32,
    is_endless: bool,
}

impl Service {
    fn random(number: usize, rng: &mut Rng) -> Self {
        let queue = rng.choice(QUEUES).map(str::to_owned);
        Self { name: format!("service-{number}"), queue, executors: rng.u32(1..=2), is_endless: rng.bool() }
    }

    /// It keeps its id until it has been refused, so however often it is sent, it gets in once.
    fn registration(&self, number: usize, refusals: usize) -> Envelope {
        let description = ApplicationDescription {
            queue: self.queue.clone(),

            ..ApplicationDescription::new(&self.name, Workload::DetachedService)
        };
        let program = Program::Service(ServiceCommand { arguments: vec!["serve".into()], ..Default::default() });
        let profile = Profile::new(Sizing::Fixed(Resources::new(1, 0)), program);
        let request = call::register(description, vec![ExecutorDemand::new(profile, self.executors.into())]).into();
        Envelope { id: Some(RequestId(((number as u128) << 64 | refusals as u128).to_le_bytes())), request }
    }
}

impl World {
    pub(super) fn plan_services(&mut self) {
        for number in 0..self.kernel.rng.usize(..=2) {
            let service = Service::random(number, &mut self.kernel.rng);
            let (delay, registration) = (self.kernel.some_time(STORM), service.registration(number, 0));
            self.kernel.after(delay, self.user, |world| world.send(registration));
            self.services.push(service);
        }
    }

    pub(super) fn service_of(&self, app: &AppId) -> Option<&Service> {
        let name = &self.store.applications[app].spec.description.name;
        self.services.iter().find(|service| service.name == *name)
    }

    pub(super) fn start_service_executor(&mut self, pid: Pid, app: &AppId) {
        if self.service_of(app).is_some_and(|service| !service.is_endless) {
            let run = self.kernel.some_time(LONGEST_RUN);
            self.kernel.after(run, pid, move |world| world.end_process(pid, ExitCause::Done));
        }
    }

    /// Once the storm is over, the user registers again what never got in, and kills what has proved itself.
    pub(super) fn look_at_services(&mut self) {
        let (mut registrations, mut kills) = (Vec::new(), Vec::new());
        for (number, service) in self.services.iter().enumerate().filter(|_| self.elapsed() > STORM) {
            if self.store.named(&service.name).all(Application::was_refused) {
                registrations.push(service.registration(number, self.store.named(&service.name).count()));
            }
            for app in self.store.named(&service.name).filter(|app| app.outcome().is_none()) {
                let executors = self.store.executors_of(&app.spec.id);
                let running = executors.filter(|it| it.pid.is_some() && it.dismissal.is_none() && it.end.is_none());
                let running = running.count() as u32;
                assert!(running <= service.executors, "{} runs {running} executors", app.spec.id);
                let has_rival = self.store.applications.values().filter(|app| app.outcome().is_none()).count() > 1;
                let is_in_the_way = running > 0 && has_rival && self.elapsed() > DEADLOCK_PATIENCE;
                if service.is_endless && (running == service.executors || is_in_the_way) {
                    kills.push(call::end(&app.spec.id, Outcome::Killed));
                }
            }
        }
        registrations.into_iter().for_each(|registration| self.send(registration));
        kills.into_iter().for_each(|kill| self.request(kill));
    }

    /// The first service that has yet to get in, or to end. One that has ended must have ended rightly.
    pub(super) fn unsettled_service(&self) -> Option<String> {
        for service in &self.services {
            let admitted = Vec::from_iter(self.store.named(&service.name).filter(|app| !app.was_refused()));
            if admitted.is_empty() {
                return Some(format!("{} is not in the store", service.name));
            }
            assert_eq!(admitted.len(), 1, "{} was admitted twice", service.name);
            for app in admitted {
                let id = &app.spec.id;
                let done = self.store.executors_of(id).filter(|it| matches!(it.end, Some((_, ExitCause::Done))));
                match app.outcome() {
                    None => return Some(format!("{id} has not ended")),
                    Some(Outcome::Finished) => assert!(done.count() as u32 >= service.executors, "{id} ended early"),
                    Some(Outcome::Killed) => {}
                    Some(outcome) => panic!("{id} {outcome}"),
                }
            }
        }
        None
    }
}
