//! A model of the master: it grants what is asked for where there is room, and keeps the history.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};

use hearth_common::model::application::ExecutorDemand;
use hearth_common::model::constraints::Constraints;
use hearth_common::model::executor::*;
use hearth_common::model::history::{AttemptState, Event, FinishedAttempt, TaskRecord};
use hearth_common::model::ids::{Epoch, ExecutorId, ProfileId};
use hearth_common::model::resources::Resources;
use hearth_common::protocol::{ClientToMaster, MasterToClient, Member, Registration, Timers};
use hearth_common::transport::address::Address;

#[derive(Default)]
pub(super) struct Master {
    pub workers: Vec<WorkerInfo>,
    pub executors: BTreeMap<ExecutorId, ExecutorInfo>,
    pub granted: u32,
    pub released: u32,
    pub demand: Vec<ExecutorDemand>,
    pub constraints: Constraints,
    /// The most executors that it lets the application have.
    pub share: Option<usize>,
    pub epoch: Epoch,
    pub history: Vec<Event>,
    pub events_stored: u64,
    pub is_disk_full: bool,
    pub outbox: VecDeque<MasterToClient>,
}

/// The nodes are `n0`, `n1` and so on.
pub(super) fn worker_info(number: usize, cores: u32) -> WorkerInfo {
    WorkerInfo {
        id: format!("w{number}").parse().unwrap(),
        node: format!("n{number}"),
        rack: None,
        address: Address { host: format!("w{number}").into(), port: 1 },
        resources: Resources::new(cores, 0),
        memory_enforcement: MemoryEnforcement::Watch,
        serves_users: true,
        labels: Default::default(),
    }
}

impl Master {
    pub(super) fn add_worker(&mut self, number: usize, cores: u32) {
        let worker = worker_info(number, cores);
        self.workers.push(worker.clone());
        self.outbox.push_back(MasterToClient::WorkerUpdated(Member { worker, draining: false }));
    }

    pub(super) fn handle(&mut self, message: ClientToMaster) {
        match message {
            ClientToMaster::RegisterApplication { demand, .. } => {
                self.demand = demand;
                self.greet();
            }
            ClientToMaster::AttachApplication { .. } => self.greet(),
            ClientToMaster::Heartbeat => self.outbox.push_back(MasterToClient::Heartbeat),
            ClientToMaster::RequestExecutors(demand) => self.demand = demand,
            ClientToMaster::KillExecutors { executors, demand } => {
                self.demand = demand.unwrap();
                self.released += executors.len() as u32;
                executors.into_iter().for_each(|id| self.end(id, ExitCause::Killed(KillReason::Released)));
            }
            ClientToMaster::RecordEvents { .. } if self.is_disk_full => {}
            ClientToMaster::RecordEvents { first, events } => {
                assert_eq!(first, self.events_stored);
                self.events_stored += events.len() as u64;
                self.history.extend(events);
                self.outbox.push_back(MasterToClient::EventsStored { count: self.events_stored });
            }
            ClientToMaster::UnregisterApplication(outcome) => {
                self.demand.clear();
                self.outbox.push_back(MasterToClient::ApplicationRemoved(outcome));
            }
        }
    }

    fn greet(&mut self) {
        self.outbox = [MasterToClient::RegisteredApplication(Registration {
            app: "app".parse().unwrap(),
            epoch: self.epoch,
            timers: Timers::default(),
            workers: self.workers.iter().map(|worker| Member { worker: worker.clone(), draining: false }).collect(),
            executors: self.executors.values().cloned().collect(),
            constraints: self.constraints.clone(),
            scaled: None,
            events_stored: self.events_stored,
        })]
        .into();
    }

    pub(super) fn end(&mut self, executor: ExecutorId, cause: ExitCause) {
        if self.executors.remove(&executor).is_some() {
            self.outbox.push_back(MasterToClient::ExecutorUpdated { executor, status: ExecutorStatus::Ended(cause) });
        }
    }

    /// Packs, and ignores hints, which leaves all the work of locality to the driver.
    pub(super) fn grant(&mut self) {
        for (profile, demand) in (0..).map(ProfileId).zip(self.demand.clone()) {
            let held = self.executors.values().filter(|executor| executor.profile == profile).count() as u32;
            let size = &demand.profile.sizing.least();
            let is_admitted =
                |worker: &WorkerInfo| self.constraints.admit(worker) && demand.profile.constraints.admit(worker);
            let allowed = self
                .workers
                .iter()
                .filter(|worker| is_admitted(worker) && !demand.excluded_nodes.contains(&worker.node));
            let mut rooms: Vec<_> =
                allowed.map(|worker| (worker.id.clone(), self.free_cores(worker) / size.cores)).collect();
            rooms.sort_by_key(|(_, room)| Reverse(*room > 0));
            if held + rooms.iter().map(|(_, room)| room).sum::<u32>() < demand.together {
                continue;
            }
            let slots = rooms.into_iter().flat_map(|(worker, room)| std::iter::repeat_n(worker, room as usize));
            let share = self.share.map_or(usize::MAX, |share| share.saturating_sub(self.executors.len()));
            for worker in slots.take(share.min(u32::from(demand.total.less(held)) as usize)) {
                let (id, status) = (ExecutorId(self.granted), ExecutorStatus::Running);
                let executor = ExecutorInfo { id, profile, worker, resources: size.clone(), status };
                self.granted += 1;
                self.executors.insert(id, executor.clone());
                self.outbox.push_back(MasterToClient::ExecutorAdded(executor));
            }
        }
    }

    fn free_cores(&self, worker: &WorkerInfo) -> u32 {
        let here = self.executors.values().filter(|executor| executor.worker == worker.id);
        worker.resources.cores - here.map(|executor| executor.resources.cores).sum::<u32>()
    }

    /// As for a resumed application, no failure counts.
    pub(super) fn task_records(&self, released: bool) -> Vec<TaskRecord> {
        let mut records = BTreeMap::<_, TaskRecord>::new();
        for event in &self.history {
            if let Event::Invalidated { stage, indices } = event {
                indices.iter().for_each(|index| records.get_mut(&(*stage, *index)).unwrap().finished = None);
            }
            let Event::Attempt(record) = event else { continue };
            let (stage, index, attempt) = (record.id.stage, record.id.index, record.id.attempt);
            let blank = TaskRecord {
                stage,
                index,
                attempts: 0,
                failures: 0,
                finished: None,
                has_failed: false,
                unended: Vec::new(),
            };
            let task = records.entry((stage, index)).or_insert(blank);
            task.attempts = task.attempts.max(attempt + 1);
            if record.state == AttemptState::Finished {
                let (executor, worker, blocks) = (record.executor, record.worker.clone(), record.blocks);
                task.finished = Some(FinishedAttempt { attempt, executor, worker, blocks, released });
            }
        }
        records.into_values().collect()
    }
}
