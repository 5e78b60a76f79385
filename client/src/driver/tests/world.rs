//! Joins a driver to the models. Every message takes a millisecond.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use hearth_common::model::application::{ApplicationDescription, Outcome, Workload};
use hearth_common::model::executor::ExitCause;
use hearth_common::model::history::{AttemptRecord, AttemptState, Event};
use hearth_common::model::ids::{Epoch, ExecutorId};
use hearth_common::model::task::{BlockKind, Payload};
use hearth_common::protocol::ClientToMaster::{AttachApplication, RegisterApplication};
use hearth_common::protocol::session::Session;
use hearth_common::protocol::{ExecutorToDriver, MasterToClient, Timers};
use hearth_common::time::Timestamp;

use super::executor::{Behaviour, Blocks, Executor, Run, Script};
use super::master::Master;
use crate::driver::{Abort, Delivery, Driver, Effect, FolderStep, LinkFailure, Report, Role, Update};
use crate::plan::Plan;

const LATENCY: Duration = Duration::from_millis(1);
pub(super) const PATIENCE: Duration = Duration::from_secs(300);
const ETERNITY: Duration = Duration::from_secs(7200);

pub(super) struct World {
    pub now: Timestamp,
    pub driver: Driver,
    pub master: Master,
    pub executors: BTreeMap<ExecutorId, Executor>,
    pub blocks: Blocks,
    pub script: Script,
    pub is_master_up: bool,
    /// Executors whose traffic vanishes.
    pub silenced: BTreeSet<ExecutorId>,
    /// Deliveries gather here while it is `Some`.
    pub blocked_printer: Option<Vec<Delivery>>,
    pub printed: String,
    /// By folder and index.
    pub parts: BTreeMap<(String, u32), String>,
    pub sealed: BTreeSet<String>,
    /// As the user sees them.
    pub events: Vec<Event>,
    /// Keeps no events and checks no invariants, so that what time and memory it takes are the driver's.
    pub is_lean: bool,
    pub result: Option<Result<Report, Abort>>,
    plan: Plan,
    workers_added: usize,
    is_connected: bool,
    blocks_were_released: bool,
    effects: VecDeque<Effect>,
}

impl World {
    pub(super) fn new(plan: Plan, cores: &[u32], script: impl FnMut(&Run) -> Behaviour + 'static) -> Self {
        let description = ApplicationDescription::new("job", Workload::AttachedJob);
        let role = Role::Submit { submission: String::new(), description, plan: Box::new(plan.clone()) };
        let mut world = Self {
            now: Timestamp::default(),
            driver: Driver::new(role, PATIENCE, Timestamp::default()),
            master: Master::default(),
            executors: BTreeMap::new(),
            blocks: Blocks::new(),
            script: Box::new(script),
            is_master_up: true,
            silenced: BTreeSet::new(),
            blocked_printer: None,
            printed: String::new(),
            parts: BTreeMap::new(),
            sealed: BTreeSet::new(),
            events: Vec::new(),
            is_lean: false,
            result: None,
            plan,
            workers_added: 0,
            is_connected: false,
            blocks_were_released: false,
            effects: VecDeque::new(),
        };
        cores.iter().for_each(|cores| world.add_worker(*cores));
        world
    }

    pub(super) fn add_worker(&mut self, cores: u32) {
        self.master.add_worker(self.workers_added, cores);
        self.workers_added += 1;
    }

    pub(super) fn kill_worker(&mut self, position: usize) {
        let worker = self.master.workers.remove(position).id;
        let here: Vec<_> = self.master.executors.values().filter(|it| it.worker == worker).map(|it| it.id).collect();
        here.into_iter().for_each(|executor| self.master.end(executor, ExitCause::WorkerLost));
        self.blocks.retain(|(holder, _), _| *holder != worker);
        self.master.outbox.push_back(MasterToClient::WorkerRemoved(worker));
    }

    pub(super) fn stop_master(&mut self) {
        self.is_master_up = false;
        if std::mem::take(&mut self.is_connected) {
            self.driver.handle_master_failure(self.now);
        }
    }

    /// As after a crash of the driver or, if the application had ended, as `hearth resume` does.
    pub(super) fn replace_driver(&mut self) {
        self.blocks_were_released = self.result.take().is_some();
        self.blocks.retain(|_, _| !self.blocks_were_released);
        self.master.epoch = Epoch(self.master.epoch.0 + 1);
        (self.master.events_stored, self.is_connected) = (0, false);
        self.master.demand.clear();
        self.master.executors.clear();
        self.executors.clear();
        self.effects.clear();
        self.events.clear();
        let (app, plan) = ("app".parse().unwrap(), Box::new(self.plan.clone()));
        let role = Role::TakeOver { app, epoch: self.master.epoch, plan, is_detached: false };
        self.driver = Driver::new(role, PATIENCE, self.now);
    }

    pub(super) fn run_for(&mut self, millis: u64) {
        let end = self.now + Duration::from_millis(millis);
        let mut next = self.now;
        while self.now < end && self.result.is_none() {
            next = self.step(next.min(end));
        }
    }

    #[track_caller]
    pub(super) fn run_until(&mut self, holds: impl Fn(&Self) -> bool) {
        let (mut next, end) = (self.now, self.now + ETERNITY);
        while !holds(self) {
            assert!(self.now < end && self.result.is_none(), "it is stuck or over: {:#?}", self.driver);
            next = self.step(next);
        }
    }

    #[track_caller]
    pub(super) fn finish(&mut self) -> Report {
        self.run_until(|world| world.result.is_some());
        self.result.clone().unwrap().unwrap()
    }

    #[track_caller]
    pub(super) fn succeed(&mut self) -> Report {
        let report = self.finish();
        assert_eq!(report.outcome, Outcome::Finished);
        report
    }

    pub(super) fn seconds(&self) -> f64 {
        self.now.since(Timestamp::default()).as_secs_f64()
    }

    /// The attempts of a stage that have ended, in that order.
    pub(super) fn ended(&self, stage: u32) -> Vec<&AttemptRecord> {
        let records =
            self.events.iter().filter_map(|event| if let Event::Attempt(it) = event { Some(it) } else { None });
        records.filter(|record| record.id.stage.0 == stage && record.state != AttemptState::Running).collect()
    }

    pub(super) fn count(&self, stage: u32, state: AttemptState) -> usize {
        self.ended(stage).iter().filter(|record| record.state == state).count()
    }

    pub(super) fn running(&self) -> usize {
        self.executors.values().map(|executor| executor.running.len()).sum()
    }

    /// Returns when something will next happen.
    fn step(&mut self, at: Timestamp) -> Timestamp {
        self.now = at.max(self.now + LATENCY);
        std::mem::take(&mut self.effects).into_iter().for_each(|effect| self.carry_out(effect));
        self.advance_master();
        for (id, executor) in self.executors.iter_mut().filter(|(id, _)| !self.silenced.contains(id)) {
            executor.advance(&mut self.script, &mut self.blocks, self.now);
            while let Some(frame) = executor.session.poll_frame(self.now) {
                self.driver.handle_executor_frame(*id, frame, self.now);
            }
        }
        self.driver.advance(self.now);
        if self.is_lean {
            self.events.clear();
            self.master.history.clear();
        } else {
            self.driver.check_invariants();
        }
        self.effects.extend(std::iter::from_fn(|| self.driver.poll_effect()));

        let heard = self.executors.values().filter(|executor| !self.silenced.contains(&executor.id));
        let deadline = heard.filter_map(Executor::deadline).chain(self.driver.next_deadline()).min();
        assert!(self.driver.next_deadline().is_none_or(|deadline| deadline > self.now), "the driver would spin");
        deadline.filter(|_| self.effects.is_empty()).unwrap_or(self.now)
    }

    fn advance_master(&mut self) {
        if self.is_master_up {
            self.master.grant();
        }
        for (id, gone) in self.executors.extract_if(.., |id, _| !self.master.executors.contains_key(id)) {
            self.blocks.retain(|(_, block), _| (block.executor, block.kind) != (id, BlockKind::Cached));
            if gone.session.is_connected() && !self.silenced.contains(&id) {
                self.driver.handle_executor_failure(id, LinkFailure::Broken(String::new()), self.now);
            }
        }
        for message in std::mem::take(&mut self.master.outbox).into_iter().filter(|_| self.is_connected) {
            self.driver.handle_master_message(message, self.now);
        }
    }

    fn carry_out(&mut self, effect: Effect) {
        let now = self.now;
        match effect {
            Effect::DialMaster { .. } if self.is_master_up => self.driver.handle_master_connected(now),
            Effect::DialMaster { .. } => self.driver.handle_master_failure(now),
            Effect::ToMaster(message) if self.is_master_up => {
                self.is_connected |= matches!(message, RegisterApplication { .. } | AttachApplication { .. });
                self.is_connected.then(|| self.master.handle(message));
            }
            Effect::LoadHistory => {
                self.driver.handle_task_records(self.master.task_records(self.blocks_were_released));
                self.driver.handle_task_records(Vec::new());
            }
            Effect::DialExecutor { executor, .. } if !self.silenced.contains(&executor) => self.connect(executor),
            Effect::ToExecutor(id, frame) if !self.silenced.contains(&id) => {
                let Some(executor) = self.executors.get_mut(&id) else { return };
                for message in executor.session.handle_frame(frame, now) {
                    executor.handle(message, &mut self.blocks, now);
                }
            }
            Effect::DropStages { worker, stages } => self.blocks.retain(|(holder, block), _| {
                holder.as_str() != &*worker.host || !stages.contains(&block.attempt.stage)
            }),
            Effect::Print { attempt, bytes, .. } => {
                self.printed += str::from_utf8(&bytes).unwrap();
                self.driver.handle_printed(attempt, Ok(bytes.len() as u64), now);
            }
            Effect::Deliver(delivery) => self.deliver(delivery),
            Effect::Folder { stage, folder, step } => {
                match step {
                    FolderStep::Seal { .. } => _ = self.sealed.insert(folder.path.to_string()),
                    FolderStep::Unseal => _ = self.sealed.remove(&folder.path.to_string()),
                    FolderStep::Inherit { .. } | FolderStep::Open { .. } | FolderStep::Publish | FolderStep::Close => {}
                }
                self.driver.handle_folder_step(stage, Ok(()), now);
            }
            Effect::Update(Update::Event(event)) => self.events.push(event),
            Effect::Done(result) => self.result = Some(result),
            _ => {}
        }
    }

    fn connect(&mut self, id: ExecutorId) {
        let Some(info) = self.master.executors.get(&id) else {
            return self.driver.handle_executor_failure(id, LinkFailure::Gone, self.now);
        };
        let executor = self.executors.entry(id).or_insert_with(|| {
            let mut session = Session::new(Timers::default().lease, self.now);
            session.send(ExecutorToDriver::RegisterExecutor);
            let (worker, node) = (info.worker.clone(), info.worker.as_str().replace('w', "n"));
            let (stages, queue, running) = Default::default();
            Executor { id, worker, node, cores: info.resources.cores, session, stages, queue, running }
        });
        executor.session.connect(self.now);
        self.driver.handle_executor_connected(id, self.now);
    }

    pub(super) fn deliver(&mut self, delivery: Delivery) {
        if let Some(blocked) = &mut self.blocked_printer {
            return blocked.push(delivery);
        }
        let text = if let Payload::Inline(bytes) = &delivery.stdout { str::from_utf8(bytes).unwrap() } else { "" };
        if let Some(folder) = delivery.folder.map(|folder| folder.path.to_string()) {
            assert!(!self.sealed.contains(&folder), "a commit to a sealed folder");
            self.parts.insert((folder, delivery.attempt.index), text.to_owned());
        } else {
            self.printed += text;
        }
        self.driver.handle_delivered(delivery.attempt, Ok(()), self.now);
    }
}
