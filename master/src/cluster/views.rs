//! The decider's state as users see it.

use hearth_common::application::Outcome;
use hearth_common::executor::{ExecutorState, ExitCause, WorkerInfo, WorkerState};
use hearth_common::resources::Resources;
use hearth_common::time::Timestamp;
use hearth_common::view::{ApplicationView, ClusterView, DriverView, ExecutorView, TaskCounts, WorkerView};

use super::Cluster;
use super::application::Application;
use crate::metrics::Metrics;
use crate::records::ExecutorRecord;

/// How many finished applications the view of the cluster has, and how many ended executors of each application.
const LATEST: usize = 10;

/// Which executors an application's view has.
#[derive(Clone, Copy)]
pub(super) enum Detail {
    LiveExecutors,
    Latest,
    Everything,
    ChangedAfter(u64),
}

impl Cluster {
    pub fn metrics(&self) -> Metrics {
        let mut metrics = self.metrics.clone();
        for app in self.applications.values() {
            if !app.is_over() {
                *metrics.applications.entry(app.record.state()).or_default() += 1;
            }
            for executor in app.executors.values() {
                *metrics.executors.entry(executor.state()).or_default() += 1;
            }
        }
        metrics
    }

    pub(super) fn cluster_view(&self, now: Timestamp) -> ClusterView {
        let live = self.workers.values().map(|worker| {
            let state = if worker.drain.is_some() { WorkerState::Draining } else { WorkerState::Alive };
            let view = worker_view(&worker.info, state, self.scheduler.used_on(&worker.info.id));
            WorkerView { drain_deadline: worker.drain.and_then(|drain| drain.deadline), ..view }
        });
        let lost = self.lost_workers.iter().filter(|(at, _)| now.since(*at) < self.options.show_lost_workers.0);
        let lost = lost.map(|(_, info)| worker_view(info, WorkerState::Lost, Resources::default()));
        let mut workers: Vec<_> = live.chain(lost).collect();
        workers.sort_by(|a, b| a.node.cmp(&b.node));

        let unfinished = self.applications.values().filter(|app| !app.is_over());
        let latest = self.finished.iter().rev().take(LATEST).map(|(_, id)| &self.applications[id]);
        let mut applications: Vec<_> = unfinished.chain(latest).map(|app| app.view(Detail::Latest, now)).collect();
        applications.sort_by(|a, b| (a.submitted, &a.id).cmp(&(b.submitted, &b.id)));
        ClusterView { master: self.identity.address.url(), web: self.identity.web.clone(), workers, applications }
    }
}

fn worker_view(info: &WorkerInfo, state: WorkerState, used: Resources) -> WorkerView {
    WorkerView {
        id: info.id.clone(),
        node: info.node.clone(),
        rack: info.rack.clone(),
        address: info.address.to_string(),
        state,
        cores: info.resources.cores,
        cores_used: used.cores,
        memory: info.resources.memory,
        memory_used: used.memory,
        resources: info.resources.named.clone(),
        resources_used: used.named,
        memory_enforcement: info.memory_enforcement,
        drain_deadline: None,
    }
}

impl Application {
    pub(super) fn view(&self, detail: Detail, now: Timestamp) -> ApplicationView {
        let record = &self.record;
        let mut held = Resources::default();
        self.executors.values().for_each(|executor| held += &executor.resources);
        let target = self.profiles().map(|profile| self.wanted(profile)).fold(0, u32::saturating_add);
        ApplicationView {
            id: record.id.clone(),
            name: record.description.name.clone(),
            queue: record.queue.clone(),
            kind: self.kind(),
            state: record.state(),
            error: record.end.as_ref().and_then(|(_, outcome)| error_of(outcome)),
            detached: self.is_detached(),
            cores: held.cores,
            memory: held.memory,
            core_seconds: self.executors.values().fold(record.core_seconds, |sum, it| sum + it.core_seconds(now)),
            target_executors: if self.is_over() { Some(0) } else { Some(target).filter(|it| *it != u32::MAX) },
            held_executors: self.executors.len() as u32,
            submitted: record.submitted,
            started: record.started,
            finished: record.end.as_ref().map(|(at, _)| *at),
            link: record.description.link.clone(),
            driver: self.driver().or(record.drivers.last().filter(|_| self.is_over())).map(|driver| DriverView {
                epoch: driver.epoch.0,
                worker: driver.worker.clone(),
                node: driver.node.clone(),
                pid: driver.pid.filter(|_| !self.is_over()),
            }),
            tasks: self.task_counts(),
            executors: self.executor_views(detail),
            revision: record.revision,
        }
    }

    fn task_counts(&self) -> TaskCounts {
        self.stages.iter().fold(TaskCounts::default(), |sum, stage| TaskCounts {
            total: sum.total + stage.total,
            running: if self.is_over() { 0 } else { sum.running + stage.running },
            finished: sum.finished + stage.finished,
            failed: sum.failed + stage.failed,
        })
    }

    fn executor_views(&self, detail: Detail) -> Vec<ExecutorView> {
        let (most_ended, after) = match detail {
            Detail::LiveExecutors => (0, 0),
            Detail::Latest => (LATEST, 0),
            Detail::Everything => (usize::MAX, 0),
            Detail::ChangedAfter(revision) => (usize::MAX, revision),
        };
        let executors = self.executors.values().chain(self.ended.iter().rev().take(most_ended));
        let mut views: Vec<_> = executors.filter(|it| it.revision > after).map(ExecutorRecord::view).collect();
        views.sort_by_key(|view| view.id);
        views
    }
}

fn error_of(outcome: &Outcome) -> Option<String> {
    outcome.to_string().strip_prefix("failed: ").map(str::to_owned)
}

impl ExecutorRecord {
    fn state(&self) -> ExecutorState {
        match (&self.end, self.pid) {
            (Some((_, cause)), _) => cause.state(),
            (None, Some(_)) => ExecutorState::Running,
            (None, None) => ExecutorState::Launching,
        }
    }

    fn view(&self) -> ExecutorView {
        let cause = self.end.as_ref().map(|(_, cause)| cause);
        ExecutorView {
            id: self.id,
            profile: self.profile,
            worker: self.worker.clone(),
            node: self.node.clone(),
            rack: self.rack.clone(),
            host: self.host.to_string(),
            state: self.state(),
            cores: self.resources.cores,
            memory: self.resources.memory,
            resources: self.resources.named.clone(),
            pid: self.pid,
            started: self.started,
            finished: self.end.as_ref().map(|(at, _)| *at),
            kill_reason: match cause {
                Some(ExitCause::Killed(reason)) => Some(*reason),
                _ => self.dismissal.map(|dismissal| dismissal.reason),
            },
            exit_code: match cause {
                Some(ExitCause::Done) => Some(0),
                Some(ExitCause::Crashed { status, .. }) => Some(status.code()),
                _ => None,
            },
            cause: cause.map(ExitCause::to_string),
            revision: self.revision,
        }
    }
}
