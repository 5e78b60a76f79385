//! Each test consumes the effects that it expects, and so proves that there were no others.

mod handover;
mod link;
mod peers;
mod processes;
mod properties;
mod shutdown;
mod vacancy;

use hearth_common::access::Ownership;
use hearth_common::access::credential::{Authority, Tenant};
use hearth_common::access::secret::Secret;
use hearth_common::model::application::{Program, ServiceCommand};
use hearth_common::model::executor::{ExitCause, MemoryEnforcement};
use hearth_common::model::ids::{Epoch, ExecutorId};
use hearth_common::model::resources::Resources;
use hearth_common::model::user::User;
use hearth_common::protocol::{ExecutorLaunch, ProcessEnd, ProcessState};
use hearth_common::transport::address::Address;

use super::*;

const KILL_GRACE: Duration = Duration::from_secs(5);
const DRAIN_DEADLINE: Duration = Duration::from_secs(10);
const RECONNECT_INTERVAL: Duration = Duration::from_secs(2);
/// No heartbeat falls due in a test that is about something else.
const TIMERS: Timers = Timers {
    lease: Duration::from_secs(16),
    client_patience: Duration::MAX,
    worker_timeout: Duration::from_secs(8000),
};

fn resources(cores: u32, gpus: u32) -> Resources {
    Resources {
        named: (gpus > 0).then(|| ("gpu".to_owned(), gpus.into())).into_iter().collect(),
        ..Resources::new(cores, 0)
    }
}

fn settings() -> Settings {
    Settings {
        worker: WorkerInfo {
            id: "w".parse().unwrap(),
            node: "n".to_owned(),
            rack: None,
            address: Address::parse("n", 1).unwrap(),
            resources: resources(4, 3),
            memory_enforcement: MemoryEnforcement::Watch,
            serves_users: true,
            labels: Default::default(),
        },
        resource_ids: [("gpu".to_owned(), ["x", "y", "z"].map(str::to_owned).into())].into(),
        kill_grace: KILL_GRACE,
        drain_deadline: DRAIN_DEADLINE,
        reconnect_interval: RECONNECT_INTERVAL,
    }
}

fn app() -> AppId {
    "app".parse().unwrap()
}

fn id(executor: u32) -> ProcessId {
    ProcessId::executor(app(), ExecutorId(executor))
}

fn tenant_of(app: AppId) -> Arc<Tenant> {
    let owner = User::holder_of_secret("owner".parse().unwrap()).into();
    let authority = Authority::new(&Secret::from_text("the secret of the tests").unwrap());
    authority.tenant(Ownership { app, owner, queue: "default".to_owned() }, None).into()
}

fn tenant() -> Arc<Tenant> {
    tenant_of(app())
}

fn built_in(executor: u32) -> ExecutorLaunch {
    ExecutorLaunch {
        tenant: tenant(),
        sharing_group: None,
        app: app(),
        executor: ExecutorId(executor),
        epoch: Epoch(0),
        resources: resources(1, 0),
        program: Program::BuiltIn,
        ships_files: false,
    }
}

fn service(executor: u32) -> ExecutorLaunch {
    ExecutorLaunch { program: Program::Service(ServiceCommand::default()), ..built_in(executor) }
}

fn launched(launch: ExecutorLaunch) -> Effect {
    Effect::Launch(Launch::of_executor(launch).into())
}

fn reported(executor: u32, state: ProcessState) -> Effect {
    Effect::Send(WorkerToMaster::ExecutorStateChanged { app: app(), executor: ExecutorId(executor), state })
}

fn ended(executor: u32, cause: ExitCause) -> Effect {
    reported(executor, ProcessState::ended(cause))
}

struct Bench {
    decider: WorkerDecider,
    now: Timestamp,
}

impl Bench {
    fn dialling() -> Self {
        let mut bench = Self { decider: WorkerDecider::new(settings()), now: Timestamp::default() };
        assert_eq!(bench.effects(), [Effect::Dial]);
        bench
    }

    fn registered() -> Self {
        let mut bench = Self::dialling();
        bench.event(WorkerDecider::handle_connected);
        assert_eq!(bench.receive(MasterToWorker::RegisteredWorker { timers: TIMERS }), []);
        bench
    }

    fn effects(&mut self) -> Vec<Effect> {
        self.decider.check_invariants();
        std::iter::from_fn(|| self.decider.poll_effect()).collect()
    }

    fn event(&mut self, event: impl FnOnce(&mut WorkerDecider, Timestamp)) -> Vec<Effect> {
        event(&mut self.decider, self.now);
        self.effects()
    }

    fn receive(&mut self, message: MasterToWorker) -> Vec<Effect> {
        self.event(|decider, now| decider.handle_message(message, now))
    }

    fn launch(&mut self, launch: ExecutorLaunch) -> Vec<Effect> {
        self.receive(MasterToWorker::LaunchExecutor(Box::new(launch)))
    }

    /// Launches it and starts it, as pid 7.
    fn run(&mut self, launch: ExecutorLaunch) {
        let executor = launch.executor.0;
        assert!(matches!(self.launch(launch)[..], [Effect::Launch(_)]));
        let effects = self.event(|decider, now| decider.handle_started(&id(executor), 7, now));
        assert_eq!(effects, [reported(executor, ProcessState::Running { pid: 7 })]);
    }

    fn kill(&mut self, executor: u32, reason: KillReason) -> Vec<Effect> {
        self.receive(MasterToWorker::KillExecutor { app: app(), executor: ExecutorId(executor), reason })
    }

    fn exit(&mut self, executor: u32) -> Vec<Effect> {
        self.event(|decider, now| decider.handle_ended(&id(executor), ExitCause::Done, Duration::ZERO, now))
    }

    fn store_end(&mut self, executor: u32) -> Vec<Effect> {
        self.receive(MasterToWorker::ExecutorEndStored { app: app(), executor: ExecutorId(executor) })
    }

    /// Jumps to the next deadline. Returns how far that was, and what came of it.
    fn wait(&mut self) -> (Duration, Vec<Effect>) {
        let before = self.now;
        self.now = self.decider.next_deadline().unwrap().max(before);
        (self.now.since(before), self.event(WorkerDecider::handle_timeout))
    }
}
