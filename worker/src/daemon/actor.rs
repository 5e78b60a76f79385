//! The Worker actor: it feeds events to the decider, and carries out the decider's effects.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use actix::prelude::*;
use futures_util::future::Either;
use futures_util::stream;
use hearth_common::access::Policy;
use hearth_common::access::credential::Tenant;
use hearth_common::files::open_files::{HOW_TO_RAISE, current_limit, processes_within};
use hearth_common::model::user::User;
use hearth_common::protocol::{ExecutorHello, MasterHello, MasterToWorker, WorkerToMaster};
use hearth_common::text::printable;
use hearth_common::time::Timestamp;
use hearth_common::time::alarm::{Alarm, Alarmed};
use hearth_common::transport::{Connection, Outbox, TransportError};
use tokio::sync::watch;
use tokio::task::spawn_blocking;

use crate::daemon::fork_servers::ForkServers;
use crate::daemon::keeper::{FreeKeeper, Keeper};
use crate::daemon::port::{FindOwner, Locate, tell_executor};
use crate::daemon::restart::{Describe, Estate, Hindrance, Replace};
use crate::daemon::shared::Shared;
use crate::daemon::spares::{SPARE_TIME, Spares};
use crate::daemon::supervisor::{KeeperRecord, Supervisor};
use crate::daemon::{launcher, shipped_files};
use crate::decider::{Effect, Launch, ProcessId, WorkerDecider};
use crate::keeper::protocol::{End, Instruction, Kind, Report};
use crate::storage::tree::remove_tree;
use crate::system::process::warning::warn;

const ROOM_CHECK_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct Worker {
    decider: WorkerDecider,
    shared: Arc<Shared>,
    /// The way to the master, and the stream from it.
    link: Option<(Outbox<WorkerToMaster>, SpawnHandle)>,
    /// Logged once, however often it repeats.
    link_problem: Option<String>,
    supervisors: BTreeMap<ProcessId, Supervisor>,
    spares: Spares,
    fork_servers: ForkServers,
    alarm: Alarm,
    status: watch::Sender<Status>,
    changes: watch::Sender<()>,
    /// The decider's, for the port.
    policy: watch::Sender<Arc<Policy>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Status {
    Starting,
    /// It has registered at least once.
    Registered,
    /// The error is why the master refused it.
    Exited(Result<(), String>),
}

pub(crate) enum Request {
    Leave,
    Stop,
}

impl Message for Request {
    type Result = ();
}

struct Reported(ProcessId, Report);

impl Message for Reported {
    type Result = ();
}

/// A keeper could take another order of this user.
struct Freed(FreeKeeper, Arc<User>, Kind);

impl Message for Freed {
    type Result = ();
}

impl Worker {
    pub(crate) fn new(
        decider: WorkerDecider,
        shared: Arc<Shared>,
        status: watch::Sender<Status>,
        changes: watch::Sender<()>,
        policy: watch::Sender<Arc<Policy>>,
    ) -> Self {
        Self {
            decider,
            shared,
            link: None,
            link_problem: None,
            supervisors: BTreeMap::new(),
            spares: Spares::default(),
            fork_servers: ForkServers::default(),
            alarm: Alarm::default(),
            status,
            changes,
            policy,
        }
    }

    /// The keepers that the last program had.
    pub(crate) fn adopt(&mut self, keepers: Vec<(ProcessId, Keeper, KeeperRecord)>, context: &Context<Self>) {
        for (id, keeper, record) in keepers {
            self.supervisors.insert(id.clone(), Supervisor::adopt(keeper, record, reporter(id, context)));
        }
    }

    fn estate(&self) -> Result<Estate, Hindrance> {
        let decider = self.decider.hand_over(Timestamp::now());
        let decider = decider.map_err(|reason| Hindrance::Lasting(anyhow::Error::msg(reason)))?;
        let mut keepers = Vec::new();
        for (id, supervisor) in &self.supervisors {
            keepers.push((id.clone(), supervisor.record().ok_or_else(|| Hindrance::Busy(id.clone()))?));
        }
        Ok(Estate { fixtures: self.shared.fixtures.clone(), decider, keepers })
    }

    fn decide(&mut self, context: &mut Context<Self>, event: impl FnOnce(&mut WorkerDecider, Timestamp)) {
        event(&mut self.decider, Timestamp::now());
        while let Some(effect) = self.decider.poll_effect() {
            self.carry_out(effect, context);
        }
        if !Arc::ptr_eq(self.decider.policy(), &self.policy.borrow()) {
            self.policy.send_replace(self.decider.policy().clone());
        }
        self.changes.send_replace(());
        self.ring_by(self.decider.next_deadline(), context);
    }

    fn carry_out(&mut self, effect: Effect, context: &mut Context<Self>) {
        match effect {
            Effect::Dial => self.dial(context),
            Effect::HangUp => self.hang_up(context),
            Effect::Send(message) => self.link.iter().for_each(|(outbox, _)| outbox.send(&message)),
            Effect::Launch(launch) => self.launch(&launch, context),
            Effect::Terminate(id) => self.instruct(&id, Instruction::Terminate),
            Effect::Kill(id) => self.instruct(&id, Instruction::Kill),
            Effect::WarnService { group, signal } => _ = spawn_blocking(move || warn(group, signal.into())),
            Effect::WarnTasks { id, ownership, warning, threat } => {
                let area = self.shared.work.area_of(&ownership.owner);
                actix_rt::spawn(async move {
                    if let Err(error) = tell_executor(area, &id, &ExecutorHello::Warn(warning, threat)).await {
                        log::warn!("{id} has missed its --signal: {error}");
                    }
                });
            }
            Effect::Download(tenant) => self.download(tenant, context),
            Effect::Delete(ownership) => {
                let area = self.shared.work.area_of(&ownership.owner);
                if let Ok(Some(discarded)) = area.enter(|| area.discard(&ownership.app)) {
                    area.in_background(move || remove_tree(&discarded));
                }
            }
            Effect::InspectBlocks => {
                let shared = self.shared.clone();
                let inspecting = spawn_blocking(move || shared.work.holds_blocks()).into_actor(self);
                context.spawn(inspecting.map(|holds_any, worker, context| {
                    let holds_any = holds_any.unwrap_or(true);
                    worker.decide(context, |decider, now| decider.handle_blocks_inspected(holds_any, now));
                }));
            }
            Effect::Exit(outcome) => {
                self.spares.clear();
                self.fork_servers.clear();
                self.status.send_replace(Status::Exited(outcome));
                context.stop();
            }
        }
    }

    fn dial(&mut self, context: &mut Context<Self>) {
        let shared = self.shared.clone();
        let dialling = async move {
            let mut connection = shared.endpoint.dial_master(&shared.master).await?;
            connection.writer.queue(&MasterHello::Worker)?;
            Ok(connection)
        };
        context.spawn(dialling.into_actor(self).map(|dialled, worker, context| match dialled {
            Ok(Connection { reader, writer }) => {
                // It ends with its first error. actix would read on, and each repeat would double the pause.
                let messages = stream::unfold(Some(reader), async |reader| {
                    let mut reader = reader?;
                    let message = reader.receive().await;
                    let rest = message.is_ok().then_some(reader);
                    Some((message, rest))
                });
                worker.link = Some((Outbox::spawn(writer), context.add_stream(messages)));
                worker.decide(context, WorkerDecider::handle_connected);
            }
            Err(error) => worker.lose_link(&error, context),
        }));
    }

    fn hang_up(&mut self, context: &mut Context<Self>) {
        if let Some((_, messages)) = self.link.take() {
            context.cancel_future(messages);
        }
    }

    fn lose_link(&mut self, error: &TransportError, context: &mut Context<Self>) {
        self.hang_up(context);
        if let TransportError::OtherCluster | TransportError::WrongDaemon(_) | TransportError::Version { .. } = error {
            self.decide(context, |decider, now| decider.handle_mismatch(error.to_string(), now));
        } else {
            self.decide(context, WorkerDecider::handle_disconnected);
        }
        let problem = error.to_string();
        if self.link_problem.as_ref() != Some(&problem) && context.state().alive() {
            log::warn!("cannot reach the master at {}: {problem}; trying again", self.shared.master);
            self.link_problem = Some(problem);
        }
    }

    fn launch(&mut self, launch: &Launch, context: &mut Context<Self>) {
        log::info!("launching {} with {}", launch.id, launch.resources);
        let order = launcher::order(&self.shared, launch, self.decider.timers().lease);
        let (owner, kind, address) = (order.ownership.owner.clone(), order.program.kind(), context.address());
        let keeper = match self.spares.take(&owner, kind) {
            Some(spare) => Either::Left(std::future::ready(Ok(spare))),
            None => {
                let (shared, area) = (self.shared.clone(), order.area.clone());
                let command = move || launcher::keeper_command(&shared, &area);
                let forking = self.fork_servers.fork(order.area.account().cloned(), command);
                context.run_later(SPARE_TIME, |worker, _| worker.fork_servers.expire());
                Either::Right(forking)
            }
        };
        let on_free = move |keeper| {
            // A service changes its keeper's umask and OOM score for good.
            if kind != Kind::Service {
                address.do_send(Freed(keeper, owner, kind));
            }
        };
        let supervisor = Supervisor::start(keeper, order, reporter(launch.id.clone(), context), on_free);
        self.supervisors.insert(launch.id.clone(), supervisor);
    }

    fn instruct(&self, id: &ProcessId, instruction: Instruction) {
        if let Some(supervisor) = self.supervisors.get(id) {
            supervisor.instruct(instruction);
        }
    }

    fn wait_for_room(&mut self, context: &mut Context<Self>) {
        let shared = self.shared.clone();
        let waiting = async move {
            loop {
                tokio::time::sleep(ROOM_CHECK_INTERVAL).await;
                let shared = shared.clone();
                if let Ok(None) = spawn_blocking(move || shared.work.lack_of_room()).await {
                    return;
                }
            }
        };
        context.spawn(waiting.into_actor(self).map(|(), worker, context| {
            log::info!("the work folder has room again");
            worker.decide(context, |decider, _| decider.handle_disk(None));
        }));
    }

    fn download(&mut self, tenant: Arc<Tenant>, context: &mut Context<Self>) {
        let (shared, patience) = (self.shared.clone(), self.decider.timers().worker_timeout);
        let fetching =
            async move { (shipped_files::fetch(&shared, &tenant, patience).await, tenant.ownership.app.clone()) };
        context.spawn(fetching.into_actor(self).map(|(result, app), worker, context| {
            worker.decide(context, |decider, now| decider.handle_downloaded(&app, result, now));
        }));
    }
}

fn reporter(id: ProcessId, context: &Context<Worker>) -> impl AsyncFn(Report) + use<> {
    let address = context.address();
    async move |report| _ = address.send(Reported(id.clone(), report)).await
}

impl Alarmed for Worker {
    fn alarm(&mut self) -> &mut Alarm {
        &mut self.alarm
    }

    fn ring(&mut self, context: &mut Context<Self>) {
        self.decide(context, WorkerDecider::handle_timeout);
    }
}

impl Actor for Worker {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        // Each supervisor waits for its report to be handled, which bounds the mailbox.
        context.set_mailbox_capacity(0);
        if self.decider.is_disk_full() {
            self.wait_for_room(context);
        }
        self.shared.work.remove_discarded();
        let limit = current_limit();
        self.decider.limit_open_files(limit);
        if processes_within(limit) < self.shared.worker.resources.cores as usize {
            let most = processes_within(limit);
            log::warn!("a limit of {limit} open files allows {most} executors at once, so others wait: {HOW_TO_RAISE}");
        }
        self.decide(context, WorkerDecider::handle_timeout);
    }
}

impl StreamHandler<Result<MasterToWorker, TransportError>> for Worker {
    fn handle(&mut self, message: Result<MasterToWorker, TransportError>, context: &mut Context<Self>) {
        let message = match message {
            Ok(message) => message,
            Err(TransportError::Forbidden(reason)) => MasterToWorker::RegisterWorkerFailed { reason },
            Err(error) => return self.lose_link(&error, context),
        };
        if let MasterToWorker::RegisteredWorker { .. } = message {
            let (masters, id) = (&self.shared.master, &self.shared.worker.id);
            match masters.leader() {
                Some((leader, term)) => {
                    log::info!("registered as {id} with master {leader}, which leads in term {term}")
                }
                None => log::info!("registered with the master at {masters} as {id}"),
            }
            self.link_problem = None;
            self.status.send_replace(Status::Registered);
        }
        self.decide(context, |decider, now| decider.handle_message(message, now));
    }

    fn finished(&mut self, _: &mut Context<Self>) {}
}

impl Handler<Reported> for Worker {
    type Result = ();

    fn handle(&mut self, Reported(id, report): Reported, context: &mut Context<Self>) {
        if let Report::Ended(_) = report {
            self.supervisors.remove(&id);
        }
        // No other worker will ever join an embedded cluster, so its tasks fail instead of waiting.
        if let Report::DiskFull(problem) = &report
            && !self.decider.is_disk_full()
        {
            if self.shared.passing.is_embedded {
                return;
            }
            log::warn!("{problem}: this worker takes no work until there is");
            self.wait_for_room(context);
        }
        self.decide(context, |decider, now| match report {
            Report::Started { pid } => decider.handle_started(&id, pid, now),
            Report::Renewed(remaining) => decider.handle_renewal(&id, remaining, now),
            Report::DiskFull(problem) => decider.handle_disk(Some(problem)),
            Report::Cpu(cpu) => decider.handle_cpu(&id, cpu),
            Report::Ended(End { cause, cpu, .. }) => {
                decider.handle_ended(&id, cause, cpu, now);
                if let Some(cause) = decider.cause_of_end(&id) {
                    log::info!("{id} ended: {}", printable(&cause.to_string()));
                }
            }
        });
    }
}

impl Handler<Freed> for Worker {
    type Result = ();

    fn handle(&mut self, Freed(keeper, owner, kind): Freed, context: &mut Context<Self>) {
        self.spares.add(keeper, owner, kind);
        context.run_later(SPARE_TIME, |worker, _| worker.spares.expire());
    }
}

impl Handler<Request> for Worker {
    type Result = ();

    fn handle(&mut self, request: Request, context: &mut Context<Self>) {
        match request {
            Request::Leave => self.decide(context, WorkerDecider::handle_leave),
            Request::Stop => self.decide(context, WorkerDecider::handle_stop),
        }
    }
}

impl Handler<Describe> for Worker {
    type Result = Result<Estate, Hindrance>;

    fn handle(&mut self, _: Describe, _: &mut Context<Self>) -> Self::Result {
        self.estate()
    }
}

impl Handler<Replace> for Worker {
    type Result = Result<Infallible, Hindrance>;

    fn handle(&mut self, Replace(approval): Replace, _: &mut Context<Self>) -> Self::Result {
        // The next program would never reap them.
        self.spares.clear();
        self.fork_servers.clear();
        Err(Hindrance::Lasting(approval.carry_out(&self.estate()?)))
    }
}

impl Handler<Locate> for Worker {
    type Result = MessageResult<Locate>;

    fn handle(&mut self, Locate(id): Locate, _: &mut Context<Self>) -> Self::Result {
        MessageResult(self.decider.presence(&id))
    }
}

impl Handler<FindOwner> for Worker {
    type Result = MessageResult<FindOwner>;

    fn handle(&mut self, FindOwner(app): FindOwner, _: &mut Context<Self>) -> Self::Result {
        MessageResult(self.decider.ownership(&app).cloned())
    }
}
