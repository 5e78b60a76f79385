//! Plays the world around a [`MasterDecider`].

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use hearth_common::access::Principal;
use hearth_common::access::credential::Authority;
use hearth_common::access::secret::Secret;
pub(super) use hearth_common::model::application::*;
pub(super) use hearth_common::model::executor::*;
pub(super) use hearth_common::model::ids::*;
use hearth_common::model::resources::Resources;
use hearth_common::protocol::Envelope;
use hearth_common::protocol::call::{Call, Reply};
pub(super) use hearth_common::protocol::*;
use hearth_common::time::Timestamp;
use hearth_common::transport::address::Address;
use hearth_common::view::{ApplicationView, ClusterView};

pub(super) use crate::decider::PeerId;
use crate::decider::{Effect, Identity, MasterDecider, Settings, Ticket};
use crate::records::{Batch, Written};
use crate::scheduler::{QueueConfig, Scheduler, SchedulerOptions};
use crate::store::Database;

pub(super) const MILLISECOND: Duration = Duration::from_millis(1);
pub(super) const SECOND: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Disk {
    Working,
    /// No write ends.
    Slow,
    /// Only the reserve takes writes.
    Full,
    /// Every write fails.
    Broken,
}

pub(super) struct Rig {
    pub decider: MasterDecider,
    pub database: Database,
    pub now: Timestamp,
    pub disk: Disk,
    writing: Option<Box<Batch>>,
    pub commits: u32,
    numbers_made: u64,
    /// The peers that send heartbeats while time passes.
    pub workers: BTreeSet<PeerId>,
    pub clients: BTreeSet<PeerId>,
    to_workers: BTreeMap<PeerId, Vec<MasterToWorker>>,
    to_clients: BTreeMap<PeerId, Vec<MasterToClient>>,
    pub closed: BTreeSet<PeerId>,
    pub answers: BTreeMap<Ticket, Result<Answer, Refusal>>,
    pub redials: Vec<WorkerId>,
    /// Who sends the requests and the clients' messages.
    pub caller: Principal,
}

impl Rig {
    pub(super) fn new() -> Self {
        let (database, now) = (Database::in_memory().unwrap(), Timestamp::from_micros(1_800_000_000_000_000));
        Self {
            decider: recover(&database, 0, now),
            database,
            now,
            disk: Disk::Working,
            writing: None,
            commits: 0,
            numbers_made: 0,
            workers: BTreeSet::new(),
            clients: BTreeSet::new(),
            to_workers: BTreeMap::new(),
            to_clients: BTreeMap::new(),
            closed: BTreeSet::new(),
            answers: BTreeMap::new(),
            redials: Vec::new(),
            caller: Principal::holder_of_secret("owner".parse().unwrap()),
        }
    }

    /// Kills the master, which loses all that is not stored, and starts another.
    pub(super) fn restart(&mut self) {
        self.writing = None;
        self.closed.append(&mut self.workers);
        self.closed.append(&mut self.clients);
        let salt = self.number() as u32 * 1_000;
        self.decider = recover(&self.database, salt, self.now);
        self.settle();
    }

    pub(super) fn number(&mut self) -> u64 {
        self.numbers_made += 1;
        self.numbers_made
    }

    /// Carries out effects until there are none.
    pub(super) fn settle(&mut self) {
        loop {
            self.decider.advance(self.now);
            self.decider.check_invariants();
            let effects: Vec<_> = std::iter::from_fn(|| self.decider.poll_effect()).collect();
            let is_quiet = effects.is_empty();
            effects.into_iter().for_each(|effect| self.carry_out(effect));
            match self.writing.take_if(|_| self.disk != Disk::Slow) {
                Some(batch) => {
                    let written = self.write(batch);
                    self.decider.handle_written(written, self.now);
                }
                None if is_quiet => return,
                None => {}
            }
        }
    }

    fn write(&mut self, batch: Box<Batch>) -> Written {
        let cause = "the disk is full".to_owned();
        match self.disk {
            Disk::Working | Disk::Slow => {
                // Through JSON, as several masters keep it. One that did not read back would stop them all.
                let logged: Batch = serde_json::from_str(&serde_json::to_string(&batch).unwrap()).unwrap();
                self.commits = self.database.apply(&logged).unwrap() as u32;
                Written::Whole(batch)
            }
            Disk::Full if batch.may_use_reserve => {
                // Through JSON, as the reserve keeps them.
                let facts = serde_json::from_str(&serde_json::to_string(&batch.facts).unwrap()).unwrap();
                self.database.apply(&Batch { facts, ..Batch::default() }).unwrap();
                Written::FactsOnly { batch, cause }
            }
            Disk::Full | Disk::Broken => Written::Nothing { batch, cause },
        }
    }

    fn carry_out(&mut self, effect: Effect) {
        match effect {
            Effect::ToWorker(_, MasterToWorker::Heartbeat) | Effect::ToClient(_, MasterToClient::Heartbeat) => {}
            Effect::ToWorker(peer, message) => self.to_workers.entry(peer).or_default().push(message),
            Effect::ToClient(peer, message) => self.to_clients.entry(peer).or_default().push(message),
            Effect::Close(peer) => _ = self.closed.insert(peer),
            Effect::Answer(ticket, answer) => assert_eq!(self.answers.insert(ticket, answer), None),
            Effect::Redial(worker, _) => self.redials.push(worker),
            Effect::Store(batch) => assert_eq!(self.writing.replace(batch), None),
            Effect::Read(read, query) => {
                self.decider.handle_read(read, Ok(self.database.read(&query).unwrap()), self.now);
            }
            Effect::Discard(_) => {}
        }
    }

    pub(super) fn set_disk(&mut self, disk: Disk) {
        self.disk = disk;
        self.settle();
    }

    pub(super) fn pass(&mut self, duration: Duration) {
        let end = self.now + duration;
        while self.now < end {
            self.now = self.decider.next_deadline().unwrap_or(end).clamp(self.now, end.min(self.now + 4 * SECOND));
            for peer in &self.workers {
                self.decider.handle_worker(*peer, WorkerToMaster::Heartbeat, self.now);
            }
            for peer in &self.clients {
                self.decider.handle_client(*peer, &self.caller, ClientToMaster::Heartbeat, self.now);
            }
            self.settle();
        }
    }

    pub(super) fn disconnect(&mut self, peer: PeerId) {
        self.workers.remove(&peer);
        self.clients.remove(&peer);
        self.decider.handle_disconnect(peer, self.now);
        self.settle();
    }

    pub(super) fn redial_finds(&mut self, worker: &str, found: Redial) {
        self.decider.handle_redial(&worker.parse().unwrap(), found, self.now);
        self.settle();
    }

    pub(super) fn worker_says(&mut self, peer: PeerId, message: WorkerToMaster) {
        self.decider.handle_worker(peer, message, self.now);
        self.settle();
    }

    pub(super) fn client_says(&mut self, peer: PeerId, message: ClientToMaster) {
        self.decider.handle_client(peer, &self.caller, message, self.now);
        self.settle();
    }

    /// All that the worker was sent since the last call.
    pub(super) fn worker_hears(&mut self, peer: PeerId) -> Vec<MasterToWorker> {
        self.to_workers.remove(&peer).unwrap_or_default()
    }

    pub(super) fn client_hears(&mut self, peer: PeerId) -> Vec<MasterToClient> {
        self.to_clients.remove(&peer).unwrap_or_default()
    }

    /// Of what the worker was sent since the last call, the launches and kills, as `+0`, `-0`, `+driver 0` and so on.
    pub(super) fn orders(&mut self, peer: PeerId) -> Vec<String> {
        let order = |message| match message {
            MasterToWorker::LaunchExecutor(launch) => Some(format!("+{}", launch.executor)),
            MasterToWorker::KillExecutor { executor, .. } => Some(format!("-{executor}")),
            MasterToWorker::LaunchDriver { epoch, .. } => Some(format!("+driver {epoch}")),
            MasterToWorker::KillDriver { epoch, .. } => Some(format!("-driver {epoch}")),
            _ => None,
        };
        self.worker_hears(peer).into_iter().filter_map(order).collect()
    }

    pub(super) fn connect_worker(&mut self, registration: WorkerToMaster) -> PeerId {
        let peer = PeerId(self.number());
        self.workers.insert(peer);
        self.worker_says(peer, registration);
        peer
    }

    pub(super) fn add_worker(&mut self, name: &str, cores: u32) -> PeerId {
        self.connect_worker(worker_running(worker(name, cores), Vec::new()))
    }

    pub(super) fn report(&mut self, peer: PeerId, app: &AppId, executor: u32, state: ProcessState) {
        let (app, executor) = (app.clone(), ExecutorId(executor));
        self.worker_says(peer, WorkerToMaster::ExecutorStateChanged { app, executor, state });
    }

    pub(super) fn connect_client(&mut self, introduction: ClientToMaster) -> PeerId {
        let peer = PeerId(self.number());
        self.clients.insert(peer);
        self.client_says(peer, introduction);
        peer
    }

    pub(super) fn attach(&mut self, app: &AppId, epoch: u32) -> PeerId {
        self.connect_client(ClientToMaster::AttachApplication { app: app.clone(), epoch: Epoch(epoch) })
    }

    /// Registers an application that wants `total` executors of one core, without waiting for the answer.
    pub(super) fn apply(&mut self, description: ApplicationDescription, total: u32) -> PeerId {
        let (submission, demand) = (self.number().to_string(), demand(description.workload.kind(), total));
        self.connect_client(ClientToMaster::RegisterApplication {
            submission,
            description: Box::new(description),
            demand,
            stages: Vec::new(),
        })
    }

    #[track_caller]
    pub(super) fn submit(&mut self, description: ApplicationDescription, total: u32) -> (AppId, PeerId) {
        let peer = self.apply(description, total);
        match self.to_clients.get_mut(&peer).unwrap().remove(0) {
            MasterToClient::RegisteredApplication(registration) => (registration.app, peer),
            other => panic!("{other:?}"),
        }
    }

    pub(super) fn request(&mut self, request: impl Into<Request>) -> Ticket {
        self.send(Envelope { id: None, request: request.into() })
    }

    pub(super) fn send(&mut self, envelope: Envelope) -> Ticket {
        let ticket = Ticket(self.number());
        self.decider.handle_request(ticket, self.caller.clone(), envelope, self.now);
        self.settle();
        ticket
    }

    #[track_caller]
    pub(super) fn ask<R: Reply>(&mut self, request: Call<R>) -> Result<R, Refusal> {
        let ticket = self.request(request);
        self.answers
            .remove(&ticket)
            .expect("it is answered at once")
            .map(|answer| R::try_from(answer).ok().expect("it has the type of the call's reply"))
    }

    #[track_caller]
    pub(super) fn status(&mut self, app: &impl ToString) -> ApplicationView {
        self.ask(call::application(app.to_string())).unwrap()
    }

    pub(super) fn overview(&mut self) -> ClusterView {
        self.ask(call::overview()).unwrap()
    }

    pub(super) fn worker_states(&mut self) -> Vec<WorkerState> {
        self.overview().workers.iter().map(|worker| worker.state).collect()
    }

    pub(super) fn kill(&mut self, app: &AppId) {
        self.ask(call::end(app, Outcome::Killed)).unwrap();
    }
}

fn recover(database: &Database, salt: u32, now: Timestamp) -> MasterDecider {
    let authority = Authority::new(&Secret::from_text("the secret of the tests").unwrap());
    let identity = Identity { address: Address { host: "master".into(), port: 1 }, web: None, salt, authority };
    let scheduler = Scheduler::new(SchedulerOptions::default(), QueueConfig::default());
    let mut decider = MasterDecider::new(Settings::default(), identity, scheduler, database.snapshot().unwrap(), now);
    decider.call_workers();
    decider
}

#[track_caller]
pub(super) fn application(answer: Result<Answer, Refusal>) -> ApplicationView {
    match answer {
        Ok(Answer::Application(view)) => *view,
        other => panic!("{other:?}"),
    }
}

/// Its id, node and host are all `name`.
pub(super) fn worker(name: &str, cores: u32) -> WorkerInfo {
    WorkerInfo {
        id: name.parse().unwrap(),
        node: name.to_owned(),
        rack: None,
        address: Address { host: name.into(), port: 1 },
        resources: Resources::new(cores, 1 << 30),
        memory_enforcement: MemoryEnforcement::Watch,
        serves_users: true,
        labels: Default::default(),
    }
}

pub(super) fn worker_running(worker: WorkerInfo, executors: Vec<(&AppId, u32, ProcessState)>) -> WorkerToMaster {
    let applications = executors.iter().map(|(app, ..)| AppId::clone(app)).collect();
    let executors = executors.into_iter().map(|(app, id, state)| (app.clone(), ExecutorId(id), state)).collect();
    WorkerToMaster::RegisterWorker { worker: Box::new(worker), executors, drivers: Vec::new(), applications }
}

pub(super) fn tasks() -> ApplicationDescription {
    ApplicationDescription::new("job", Workload::AttachedJob)
}

pub(super) fn detached_tasks() -> ApplicationDescription {
    ApplicationDescription { workload: Workload::DetachedJob { nodes: BTreeSet::new() }, ..tasks() }
}

pub(super) fn service() -> ApplicationDescription {
    ApplicationDescription { workload: Workload::DetachedService, ..tasks() }
}

pub(super) fn demand(kind: ApplicationKind, total: u32) -> Vec<ExecutorDemand> {
    let program = match kind {
        ApplicationKind::Tasks => Program::BuiltIn,
        ApplicationKind::Service => {
            Program::Service(ServiceCommand { arguments: vec!["x".into()], ..Default::default() })
        }
    };
    vec![ExecutorDemand::new(Profile::new(Sizing::Fixed(Resources::new(1, 0)), program), total.into())]
}

pub(super) const RUNNING: ProcessState = ProcessState::Running { pid: 7 };
pub(super) const DONE: ProcessState = ProcessState::ended(ExitCause::Done);
pub(super) const KILLED: ProcessState = ProcessState::ended(ExitCause::Killed(KillReason::ByUser));
pub(super) const NOTHING: [&str; 0] = [];

pub(super) fn crashed() -> ProcessState {
    ProcessState::ended(ExitCause::Crashed { status: ExitStatus::Code(1), stderr_tail: "no licence\n".to_owned() })
}
