//! The Master actor: it feeds the decider, and carries out its effects.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use actix::{
    Actor, ActorContext, ActorFutureExt, AsyncContext, Context, Handler, Message, MessageResult, ResponseFuture,
    WrapFuture,
};
use hearth_common::access::{Policy, Principal};
use hearth_common::protocol::{Answer, ClientToMaster, MasterToClient, MasterToWorker, Refusal, WorkerToMaster};
use hearth_common::time::Timestamp;
use hearth_common::time::alarm::{Alarm, Alarmed};
use hearth_common::transport::{Endpoint, Outbox};
use tokio::sync::{oneshot, watch};

use crate::decider::{Effect, MasterDecider, PeerId, Ticket};
use crate::handle::{Ask, Identify, ReadMetrics, stopping};
use crate::metrics::{Histogram, Metrics};
use crate::records::Upload;
use crate::scheduler::QueueConfig;
use crate::store::{BlobFolder, Readers, StoreReport, Writer};

pub(crate) enum Input {
    WorkerConnected(PeerId, Outbox<MasterToWorker>),
    ClientConnected(PeerId, Outbox<MasterToClient>, Vec<Upload>),
    FromWorker(PeerId, Vec<WorkerToMaster>),
    FromClient(PeerId, Principal, Vec<ClientToMaster>),
    Disconnected(PeerId),
    Store(StoreReport),
    Queues(QueueConfig),
}

impl Message for Input {
    type Result = ();
}

/// Ends the actor, once all that it knows is stored.
pub(crate) struct Stop;

impl Message for Stop {
    type Result = ();
}

/// What the actor works with.
pub(crate) struct Services {
    pub endpoint: Endpoint,
    pub writer: Writer,
    pub readers: Readers,
    pub blobs: BlobFolder,
    /// While it is true, connections hold back drivers' events.
    pub congested: watch::Sender<bool>,
    /// The decider's, for the port and the web server.
    pub policy: watch::Sender<Arc<Policy>>,
}

pub(crate) struct Master {
    decider: MasterDecider,
    services: Services,
    workers: HashMap<PeerId, Outbox<MasterToWorker>>,
    clients: HashMap<PeerId, Outbox<MasterToClient>>,
    askers: HashMap<Ticket, oneshot::Sender<Result<Answer, Refusal>>>,
    tickets_made: u64,
    is_advance_queued: bool,
    alarm: Alarm,
    pass_duration: Histogram,
}

impl Master {
    pub(crate) fn new(decider: MasterDecider, services: Services) -> Self {
        Self {
            decider,
            services,
            workers: HashMap::new(),
            clients: HashMap::new(),
            askers: HashMap::new(),
            tickets_made: 0,
            is_advance_queued: false,
            alarm: Alarm::default(),
            pass_duration: Histogram::default(),
        }
    }

    /// Shows the decider both clocks, and returns the steady one.
    fn read_clocks(&mut self) -> Timestamp {
        let now = Timestamp::now();
        self.decider.handle_clocks(now, Timestamp::wall());
        now
    }

    /// An actor's futures run once its mailbox is empty, so a burst of messages shares one pass.
    fn advance_soon(&mut self, context: &mut Context<Self>) {
        if !std::mem::replace(&mut self.is_advance_queued, true) {
            context.spawn(actix::fut::ready(()).map(|(), master: &mut Self, context| master.advance(context)));
        }
    }

    fn advance(&mut self, context: &mut Context<Self>) {
        self.is_advance_queued = false;
        let began = Instant::now();
        let now = self.read_clocks();
        self.decider.advance(now);
        self.pass_duration.observe(began.elapsed());
        let policy = self.decider.policy();
        if !Arc::ptr_eq(policy, &self.services.policy.borrow()) {
            self.services.policy.send_replace(policy.clone());
        }
        while let Some(effect) = self.decider.poll_effect() {
            self.carry_out(effect, context);
        }
        let is_congested = self.decider.is_congested();
        self.services.congested.send_if_modified(|was| std::mem::replace(was, is_congested) != is_congested);
        self.ring_by(self.decider.next_deadline(), context);
    }

    fn carry_out(&mut self, effect: Effect, context: &mut Context<Self>) {
        match effect {
            Effect::ToWorker(peer, message) => self.workers.get(&peer).map_or((), |outbox| outbox.send(&message)),
            Effect::ToClient(peer, message) => self.clients.get(&peer).map_or((), |outbox| outbox.send(&message)),
            Effect::Close(peer) => self.close(peer),
            Effect::Answer(ticket, answer) => {
                if let Some(asker) = self.askers.remove(&ticket) {
                    _ = asker.send(answer);
                }
            }
            Effect::Store(batch) => self.services.writer.store(batch),
            Effect::Discard(uploads) => uploads.iter().for_each(|(_, it)| self.services.blobs.discard(it)),
            Effect::Redial(worker, address) => {
                let endpoint = self.services.endpoint.clone();
                let dialling = async move { endpoint.redial(&address).await };
                self.feed_back(dialling, context, move |decider, found, now| {
                    decider.handle_redial(&worker, found, now)
                });
            }
            Effect::Read(read, query) if self.services.writer.is_on_reserve() => {
                let reading = self.services.writer.read(query);
                self.feed_back(reading, context, move |decider, found, now| decider.handle_read(read, found, now));
            }
            Effect::Read(read, query) => {
                let readers = self.services.readers.clone();
                let reading = async move { readers.read(move |database| database.read(&query)).await };
                self.feed_back(reading, context, move |decider, found, now| decider.handle_read(read, found, now));
            }
        }
    }

    /// Gives the result of `work` to the decider.
    fn feed_back<T: 'static>(
        &self,
        work: impl Future<Output = T> + 'static,
        context: &mut Context<Self>,
        feed: impl FnOnce(&mut MasterDecider, T, Timestamp) + 'static,
    ) {
        // A task of its own, because an actor polls all its futures whenever it wakes.
        context.spawn(actix_rt::spawn(work).into_actor(self).map(|result, master, context| {
            if let Ok(result) = result {
                let now = master.read_clocks();
                feed(&mut master.decider, result, now);
                master.advance_soon(context);
            }
        }));
    }

    fn close(&mut self, peer: PeerId) {
        self.workers.remove(&peer);
        self.clients.remove(&peer);
    }
}

impl Actor for Master {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        self.advance_soon(context);
    }
}

impl Alarmed for Master {
    fn alarm(&mut self) -> &mut Alarm {
        &mut self.alarm
    }

    fn ring(&mut self, context: &mut Context<Self>) {
        self.advance_soon(context);
    }
}

impl Handler<Input> for Master {
    type Result = ();

    fn handle(&mut self, input: Input, context: &mut Context<Self>) {
        let (now, decider) = (self.read_clocks(), &mut self.decider);
        match input {
            Input::WorkerConnected(peer, outbox) => _ = self.workers.insert(peer, outbox),
            Input::ClientConnected(peer, outbox, uploads) => {
                self.clients.insert(peer, outbox);
                decider.handle_uploads(peer, uploads);
            }
            Input::FromWorker(peer, messages) => {
                messages.into_iter().for_each(|it| decider.handle_worker(peer, it, now))
            }
            Input::FromClient(peer, caller, messages) => {
                messages.into_iter().for_each(|it| decider.handle_client(peer, &caller, it, now))
            }
            Input::Disconnected(peer) => {
                decider.handle_disconnect(peer, now);
                self.close(peer);
            }
            Input::Store(StoreReport::Written(written)) => decider.handle_written(written, now),
            Input::Store(StoreReport::Expired(applications)) => decider.handle_expired(applications),
            Input::Queues(queues) => decider.handle_queues(queues),
        }
        self.advance_soon(context);
    }
}

impl Handler<Ask> for Master {
    type Result = ResponseFuture<Result<Answer, Refusal>>;

    fn handle(&mut self, Ask(caller, request): Ask, context: &mut Context<Self>) -> Self::Result {
        let (asker, answer) = oneshot::channel();
        self.tickets_made += 1;
        self.askers.insert(Ticket(self.tickets_made), asker);
        let now = self.read_clocks();
        self.decider.handle_request(Ticket(self.tickets_made), caller, request, now);
        self.advance_soon(context);
        Box::pin(async { answer.await.unwrap_or_else(|_| Err(stopping())) })
    }
}

impl Handler<Identify> for Master {
    type Result = Option<Principal>;

    fn handle(&mut self, Identify(bearer): Identify, _: &mut Context<Self>) -> Self::Result {
        self.decider.identify(&bearer)
    }
}

impl Handler<ReadMetrics> for Master {
    type Result = MessageResult<ReadMetrics>;

    fn handle(&mut self, _: ReadMetrics, _: &mut Context<Self>) -> Self::Result {
        MessageResult(Metrics { pass_duration: self.pass_duration.clone(), ..self.decider.metrics() })
    }
}

impl Handler<Stop> for Master {
    type Result = ResponseFuture<()>;

    fn handle(&mut self, _: Stop, context: &mut Context<Self>) -> Self::Result {
        // Leaves no batch between the decider and the writer.
        self.advance(context);
        context.terminate();
        Box::pin(self.services.writer.close(self.decider.take_remainder()))
    }
}
