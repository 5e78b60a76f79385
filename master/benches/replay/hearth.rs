//! Each job of the log as an application of its own, which tells the scheduler what its driver would.

use std::collections::BTreeSet;
use std::time::Duration;

use hearth_common::model::application::{
    ApplicationDescription, Count, ExecutorDemand, Profile, Program, Sizing, Workload,
};
use hearth_common::model::executor::{MemoryEnforcement, WorkerInfo};
use hearth_common::model::ids::{AppId, ExecutorId};
use hearth_common::model::resources::Resources;
use hearth_common::model::user::User;
use hearth_common::time::Timestamp;
use hearth_common::transport::address::Address;
use hearth_master::scheduler::{Decision, QueueConfig, Scheduler, SchedulerOptions};

use crate::log::{Job, Log};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Layout {
    /// One worker has all the cores, and a job is one task.
    OneWorker,
    /// Each worker has one core, and a job is a barrier stage.
    Gangs,
}

/// Which setting carries a job's time limit.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Limit {
    Application,
    Task,
}

/// The start of each job. A job is one round of tasks, so being asked for its executors changes nothing for it.
pub(crate) fn replay(log: &Log, layout: Layout, limit: Limit) -> Vec<f64> {
    let mut scheduler = cluster(log.processors, layout);
    let (mut starts, mut ends) = (vec![0.0; log.jobs.len()], BTreeSet::<(Timestamp, usize)>::new());
    let owner = User::holder_of_secret("owner".parse().unwrap());
    let mut arrivals = log.jobs.iter().enumerate().peekable();
    loop {
        let next_arrival = arrivals.peek().map(|(_, job)| at(job.submitted));
        let events = [next_arrival, ends.first().map(|(end, _)| *end), scheduler.next_deadline()];
        let Some(now) = events.into_iter().flatten().min() else { break };
        for (_, index) in ends.extract_if(..=(now, usize::MAX), |_| true) {
            scheduler.remove_application(&id(index));
            for executor in 0..demand(&log.jobs[index], layout, limit).total.at_most(u32::MAX) {
                scheduler.release(&id(index), ExecutorId(executor));
            }
        }
        while let Some((index, job)) = arrivals.next_if(|(_, job)| at(job.submitted) <= now) {
            let mut description = ApplicationDescription::new("", Workload::DetachedJob { nodes: BTreeSet::new() });
            description.time_limit = (limit == Limit::Application).then(|| Duration::from_secs_f64(job.limit));
            scheduler.add_application(&id(index), &owner, "default", &description, ExecutorId(0), now);
            scheduler.set_demand(&id(index), &[demand(job, layout, limit)], now);
        }
        for decision in scheduler.schedule(now) {
            let Decision::Grant(grant) = decision else { continue };
            let index: usize = grant.app.as_str().parse().expect("an application is named by its job's index");
            if ends.insert((now + Duration::from_secs_f64(log.jobs[index].run), index)) {
                starts[index] = now.as_micros() as f64 / 1e6;
                let mut running = demand(&log.jobs[index], layout, limit);
                (running.together, running.activity.last_start) = (0, Some(Duration::ZERO));
                scheduler.set_demand(&grant.app, &[running], now);
            }
        }
    }
    assert!(log.jobs.iter().zip(&starts).all(|(job, start)| at(*start + 1.0) > at(job.submitted)), "a job never ran");
    starts
}

fn cluster(processors: u32, layout: Layout) -> Scheduler {
    let mut scheduler = Scheduler::new(SchedulerOptions::default(), QueueConfig::default());
    let (workers, cores) = if layout == Layout::Gangs { (processors, 1) } else { (1, processors) };
    for number in 0..workers {
        scheduler.add_worker(&WorkerInfo {
            id: format!("worker-{number}").parse().expect("it is an id"),
            node: format!("node-{number}"),
            rack: None,
            address: Address { host: format!("host-{number}").into(), port: 1 },
            resources: Resources::new(cores, 0),
            memory_enforcement: MemoryEnforcement::Watch,
            serves_users: true,
            labels: Default::default(),
        });
    }
    scheduler
}

fn demand(job: &Job, layout: Layout, limit: Limit) -> ExecutorDemand {
    let (executors, cores) = if layout == Layout::Gangs { (job.processors, 1) } else { (1, job.processors) };
    let profile = Profile::new(Sizing::Fixed(Resources::new(cores, 0)), Program::BuiltIn);
    let mut demand = ExecutorDemand::new(profile, Count::Exactly(executors));
    demand.together = if layout == Layout::Gangs { executors } else { 0 };
    demand.activity.task_limit = (limit == Limit::Task).then(|| Duration::from_secs_f64(job.limit));
    demand
}

fn id(index: usize) -> AppId {
    index.to_string().parse().expect("a number is an id")
}

fn at(seconds: f64) -> Timestamp {
    Timestamp::default() + Duration::from_secs_f64(seconds)
}
