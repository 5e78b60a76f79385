//! The Client actor: it feeds the driver what happens, and does what the driver says.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use actix::{Actor, ActorContext, AsyncContext, Context, Handler, WrapFuture};
use hearth_common::model::ids::{AppId, ExecutorId};
use hearth_common::protocol::session::Frame;
use hearth_common::protocol::{ClientToMaster, DialLocal, DriverToExecutor};
use hearth_common::time::Timestamp;
use hearth_common::time::alarm::{Alarm, Alarmed};
use hearth_common::transport::{Outbox, TransportError};
use serde::Serialize;
use tokio::sync::{Semaphore, oneshot};
use tokio::task::{AbortHandle, JoinSet};

use super::delivery::LazyDeliverer;
use super::input::{Generation, Input, LinkEvent, Mailbox};
use super::interface::{Cluster, Observer, RunError};
use super::links::{self, Attachments, Reach, Route};
use super::wall_clock::WallClock;
use crate::driver::{Abort, Driver, Effect, Report, Role, Update};

/// How long the end of a run that was cut short waits for the reader of what is already printing.
const PRINT_LINGER: Duration = Duration::from_millis(250);

pub(super) enum Ending {
    Over(Report),
    HandedOver(AppId),
}

pub(super) struct Client {
    driver: Driver,
    cluster: Cluster,
    /// Emptied once the master has them.
    attachments: Rc<Attachments>,
    on_update: Box<dyn FnMut(Update)>,
    mailbox: Mailbox,
    deliverer: Rc<LazyDeliverer>,
    /// Connections and transfers, which end with the actor.
    tasks: JoinSet<()>,
    master: Option<Link<ClientToMaster>>,
    master_error: TransportError,
    executors: BTreeMap<ExecutorId, Link<Frame<DriverToExecutor>>>,
    dials: Arc<Semaphore>,
    dial_local: Option<DialLocal>,
    generations: u64,
    wall_clock: WallClock,
    is_pass_due: bool,
    alarm: Alarm,
    ending: Option<oneshot::Sender<Result<Ending, RunError>>>,
}

/// Dropping it hangs up.
struct Link<M> {
    generation: Generation,
    outbox: Option<Outbox<M>>,
    task: AbortHandle,
}

impl<M: Serialize> Link<M> {
    fn send(&self, message: &M) {
        self.outbox.iter().for_each(|outbox| outbox.send(message));
    }
}

impl<M> Drop for Link<M> {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Client {
    pub(super) async fn run(
        cluster: Cluster,
        role: Role,
        attachments: Rc<Attachments>,
        dial_local: Option<DialLocal>,
        Observer { on_update, console, interrupt }: Observer,
    ) -> Result<Ending, RunError> {
        let context = Context::<Self>::new();
        let mailbox: Mailbox = context.address().recipient();
        let deliverer = Rc::new(LazyDeliverer::new(console, mailbox.clone()));
        let (ending, ended) = oneshot::channel();
        let mut client = Self {
            driver: Driver::new(role, cluster.patience, Timestamp::now()),
            cluster,
            attachments,
            on_update,
            mailbox: mailbox.clone(),
            deliverer: deliverer.clone(),
            tasks: JoinSet::new(),
            master: None,
            master_error: TransportError::Closed,
            executors: BTreeMap::new(),
            dials: Arc::new(Semaphore::new(links::MAX_DIALS)),
            dial_local,
            generations: 0,
            wall_clock: WallClock::default(),
            is_pass_due: false,
            alarm: Alarm::default(),
            ending: Some(ending),
        };
        client.spawn(async move {
            interrupt.interrupted().await;
            mailbox.do_send(Input::Interrupt);
        });
        context.run(client);
        let ending = ended.await.unwrap_or_else(|_| Err(RunError::Unusable("the run was cut off".to_owned())));
        _ = tokio::time::timeout(PRINT_LINGER, deliverer.printed()).await;
        ending
    }

    /// The pass runs once the mailbox is empty, so that a burst shares it.
    fn schedule_pass(&mut self, context: &mut Context<Self>) {
        if !std::mem::replace(&mut self.is_pass_due, true) {
            let ready = std::future::ready(()).into_actor(self);
            context.spawn(actix::ActorFutureExt::map(ready, |(), client: &mut Self, context| client.pass(context)));
        }
    }

    fn pass(&mut self, context: &mut Context<Self>) {
        self.is_pass_due = false;
        let now = Timestamp::now();
        self.wall_clock.compare(now, Timestamp::wall());
        self.driver.advance(now);
        while let Some(effect) = self.driver.poll_effect() {
            if let Err(error) = self.carry_out(effect, context) {
                return self.end(Err(error), context);
            }
        }
        self.ring_by(self.driver.next_deadline(), context);
    }

    fn carry_out(&mut self, effect: Effect, context: &mut Context<Self>) -> Result<(), RunError> {
        match effect {
            Effect::DialMaster { upload_attachments } => {
                let attachments = match upload_attachments {
                    true => self.attachments.clone(),
                    false => Rc::new(Attachments {
                        dialled: self.attachments.dialled.take().into(),
                        ..Attachments::default()
                    }),
                };
                let (cluster, mailbox) = (self.cluster.clone(), self.mailbox.clone());
                self.master = Some(self.link(|generation| links::master(cluster, attachments, generation, mailbox)));
            }
            Effect::ToMaster(mut message) => {
                if let ClientToMaster::RecordEvents { events, .. } = &mut message {
                    for event in events {
                        self.wall_clock.convert(event);
                    }
                }
                if let Some(master) = &self.master {
                    master.send(&message);
                }
            }
            Effect::LoadHistory => {
                self.spawn(links::load_history(self.reach(), self.cluster.master.clone(), self.mailbox.clone()));
            }
            Effect::DialExecutor { executor, worker } => {
                let local = self.dial_local.as_ref().map(|dial| dial(&worker, executor));
                let (route, mailbox) = (Route { reach: self.reach(), worker, executor }, self.mailbox.clone());
                let dials = self.dials.clone();
                let link = self.link(|generation| links::executor(route, local, dials, generation, mailbox));
                self.executors.insert(executor, link);
            }
            Effect::ToExecutor(id, frame) => self.executors.get(&id).iter().for_each(|link| link.send(&frame)),
            Effect::HangUp(executor) => _ = self.executors.remove(&executor),
            Effect::PushInput { executor, worker, attempt, file, piece } => {
                self.spawn(links::push_input(Route { reach: self.reach(), worker, executor }, attempt, file, piece));
            }
            Effect::SeekFolder { workers, folder } => {
                self.spawn(links::seek_folder(self.reach(), workers, folder, self.mailbox.clone()));
            }
            Effect::DropStages { worker, stages } => _ = self.spawn(links::drop_stages(self.reach(), worker, stages)),
            Effect::Print { attempt, stream, bytes } => self.deliverer.get()?.print(attempt, stream, bytes),
            Effect::Deliver(delivery) => {
                if let Some(fetching) = self.deliverer.get()?.deliver(delivery, self.reach()) {
                    self.spawn(fetching);
                }
            }
            Effect::Folder { stage, folder, step } => self.deliverer.get()?.take_folder_step(stage, folder, step),
            Effect::Update(update) => {
                if let Update::Registered(_) = update {
                    self.attachments = Rc::default();
                }
                (self.on_update)(update);
            }
            Effect::HandedOver => self.end(Ok(Ending::HandedOver(self.reach().app)), context),
            Effect::Done(result) => {
                let ending = result.map(Ending::Over).map_err(|abort| self.explain(abort));
                self.end(ending, context);
            }
        }
        Ok(())
    }

    fn reach(&self) -> Reach {
        let (app, epoch) = self.driver.identity().cloned().expect("the driver acts only for a registered application");
        Reach {
            endpoint: self.cluster.endpoint.clone(),
            app,
            epoch,
            lease: self.driver.lease(),
            hands_over: self.driver.hands_over(),
        }
    }

    fn spawn(&mut self, task: impl Future<Output = ()> + 'static) -> AbortHandle {
        while self.tasks.try_join_next().is_some() {}
        self.tasks.spawn_local(task)
    }

    fn link<M, F: Future<Output = ()> + 'static>(&mut self, connect: impl FnOnce(Generation) -> F) -> Link<M> {
        self.generations += 1;
        let generation = Generation(self.generations);
        Link { generation, outbox: None, task: self.spawn(connect(generation)) }
    }

    fn explain(&mut self, abort: Abort) -> RunError {
        match abort {
            Abort::Unreachable => {
                self.cluster.unreachable(std::mem::replace(&mut self.master_error, TransportError::Closed))
            }
            Abort::MasterLost => {
                RunError::MasterLost { master: self.cluster.master.clone(), waited: self.cluster.patience }
            }
            Abort::Refused(refusal) => refusal.into(),
            Abort::Interrupted => RunError::Unusable("interrupted before the master had answered".to_owned()),
        }
    }

    fn end(&mut self, ending: Result<Ending, RunError>, context: &mut Context<Self>) {
        // Nobody listens if the caller has dropped the run.
        if let Some(sender) = self.ending.take() {
            _ = sender.send(ending);
        }
        context.stop();
    }
}

impl Alarmed for Client {
    fn alarm(&mut self) -> &mut Alarm {
        &mut self.alarm
    }

    fn ring(&mut self, context: &mut Context<Self>) {
        self.schedule_pass(context);
    }
}

impl Actor for Client {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        self.schedule_pass(context);
    }
}

impl Handler<Input> for Client {
    type Result = ();

    fn handle(&mut self, input: Input, context: &mut Context<Self>) {
        let (driver, now) = (&mut self.driver, Timestamp::now());
        match input {
            Input::Master(generation, event) => {
                let Some(link) = self.master.as_mut().filter(|link| link.generation == generation) else { return };
                match event {
                    LinkEvent::Connected(outbox) => {
                        link.outbox = Some(outbox);
                        driver.handle_master_connected(now);
                    }
                    LinkEvent::Received(message) => driver.handle_master_message(message, now),
                    LinkEvent::Failed(error) => {
                        (self.master, self.master_error) = (None, error);
                        driver.handle_master_failure(now);
                    }
                }
            }
            Input::Executor(id, generation, event) => {
                let Some(link) = self.executors.get_mut(&id).filter(|link| link.generation == generation) else {
                    return;
                };
                match event {
                    LinkEvent::Connected(outbox) => {
                        link.outbox = Some(outbox);
                        driver.handle_executor_connected(id, now);
                    }
                    LinkEvent::Received(frame) => driver.handle_executor_frame(id, frame, now),
                    LinkEvent::Failed(failure) => {
                        self.executors.remove(&id);
                        driver.handle_executor_failure(id, failure, now);
                    }
                }
            }
            Input::TaskRecords(Some(page)) => driver.handle_task_records(page),
            Input::TaskRecords(None) => driver.handle_history_failure(now),
            Input::Printed(attempt, result) => driver.handle_printed(attempt, result, now),
            Input::Delivered(attempt, result) => driver.handle_delivered(attempt, result, now),
            Input::FolderStep(stage, result) => driver.handle_folder_step(stage, result, now),
            Input::FolderSought { is_seen } => driver.handle_folder_sought(is_seen),
            Input::Interrupt => driver.handle_interrupt(now),
        }
        self.schedule_pass(context);
    }
}
