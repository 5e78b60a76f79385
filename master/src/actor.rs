//! The Master actor: it feeds the decider, and carries out its effects. There is one for as long as this master leads.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use actix::{
    Actor, ActorContext, ActorFutureExt, AsyncContext, Context, Handler, Message, MessageResult, ResponseFuture,
    WrapFuture,
};
use hearth_common::access::{Policy, Principal};
use hearth_common::model::ids::AppId;
use hearth_common::protocol::{
    Answer, ClientToMaster, Envelope, MasterToClient, MasterToWorker, Refusal, WorkerToMaster,
};
use hearth_common::time::Timestamp;
use hearth_common::time::alarm::{Alarm, Alarmed};
use hearth_common::transport::{Endpoint, Outbox};
use hearth_common::view::masters::MasterView;
use tokio::sync::{oneshot, watch};

use crate::decider::{Effect, MasterDecider, PeerId, Ticket};
use crate::metrics::{Histogram, Metrics};
use crate::records::{Batch, Upload, Written};
use crate::replication::Mandate;
use crate::store::Store;

pub(crate) enum Input {
    WorkerConnected(PeerId, Outbox<MasterToWorker>),
    ClientConnected(PeerId, Outbox<MasterToClient>, Vec<Upload>),
    FromWorker(PeerId, Vec<WorkerToMaster>),
    FromClient(PeerId, Principal, Vec<ClientToMaster>),
    Disconnected(PeerId),
    Written(Written),
    Expired(Vec<AppId>),
    Masters(Vec<MasterView>),
}

impl Message for Input {
    type Result = ();
}

/// `None` if the actor ends before it has answered.
pub(crate) struct Ask(pub Principal, pub Envelope);

impl Message for Ask {
    type Result = Option<Result<Answer, Refusal>>;
}

pub(crate) struct ReadMetrics;

impl Message for ReadMetrics {
    type Result = Metrics;
}

/// Ends the actor. A single master's sends all that it knows to the store first.
pub(crate) struct Stop;

impl Message for Stop {
    type Result = ();
}

/// What the actor works with.
pub(crate) struct Services {
    pub endpoint: Endpoint,
    pub store: Store,
    /// Among several masters, batches go to their log and not straight to the writer.
    pub mandate: Option<Mandate>,

    /// While it is true, connections hold back drivers' events.
    pub congested: watch::Sender<bool>,
    /// The decider's, for the port.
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
        self.decider.handle_clocks(now, self.wall(now));
        now
    }

    fn wall(&self, now: Timestamp) -> Timestamp {
        self.services.mandate.as_ref().map_or_else(Timestamp::wall, |mandate| mandate.wall(now))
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
        // Another master may lead by now. This one would keep its peers, and kill executors that it does not know.
        if self.services.mandate.as_ref().is_some_and(|mandate| !mandate.holds()) {
            return context.terminate();
        }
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
            Effect::Store(batch) => self.store(batch, context),
            Effect::Discard(uploads) => uploads.iter().for_each(|(_, it)| self.services.store.blobs.discard(it)),
            Effect::Redial(worker, address) => {
                let endpoint = self.services.endpoint.clone();
                let dialling = async move { endpoint.redial(&address).await };
                self.feed_back(dialling, context, move |decider, found, now| {
                    decider.handle_redial(&worker, found, now)
                });
            }
            Effect::Read(read, query) if self.services.store.writer.is_on_reserve() => {
                let reading = self.services.store.writer.read(query);
                self.feed_back(reading, context, move |decider, found, now| decider.handle_read(read, found, now));
            }
            Effect::Read(read, query) => {
                let readers = self.services.store.readers.clone();
                let reading = async move { readers.read(move |database| database.read(&query)).await };
                self.feed_back(reading, context, move |decider, found, now| decider.handle_read(read, found, now));
            }
        }
    }

    fn store(&self, batch: Box<Batch>, context: &mut Context<Self>) {
        let actor = context.address();
        let Some(mandate) = self.services.mandate.clone() else {
            return self.services.store.writer.store(batch, move |written| actor.do_send(Input::Written(written)));
        };
        let at = self.wall(Timestamp::now());
        // The actor's own future, so that no batch reaches the log once the actor has gone.
        let committing = async move { mandate.commit(&batch, at).await.map(|()| batch) };
        context.spawn(committing.into_actor(self).map(move |committed, _, context| match committed {
            Ok(batch) => actor.do_send(Input::Written(Written::Whole(batch))),
            // Whether the log has it is unknown. The next decider, here or elsewhere, starts from what it does have.
            Err(_) => context.terminate(),
        }));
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
            Input::Written(written) => decider.handle_written(written, now),
            Input::Expired(applications) => decider.handle_expired(applications),
            Input::Masters(masters) => decider.handle_masters(masters),
        }
        self.advance_soon(context);
    }
}

impl Handler<Ask> for Master {
    type Result = ResponseFuture<Option<Result<Answer, Refusal>>>;

    fn handle(&mut self, Ask(caller, envelope): Ask, context: &mut Context<Self>) -> Self::Result {
        let (asker, answer) = oneshot::channel();
        self.tickets_made += 1;
        self.askers.insert(Ticket(self.tickets_made), asker);
        let now = self.read_clocks();
        self.decider.handle_request(Ticket(self.tickets_made), caller, envelope, now);
        self.advance_soon(context);
        Box::pin(async { answer.await.ok() })
    }
}

impl Handler<ReadMetrics> for Master {
    type Result = MessageResult<ReadMetrics>;

    fn handle(&mut self, _: ReadMetrics, _: &mut Context<Self>) -> Self::Result {
        MessageResult(Metrics { pass_duration: self.pass_duration.clone(), ..self.decider.metrics() })
    }
}

impl Handler<Stop> for Master {
    type Result = ();

    fn handle(&mut self, _: Stop, context: &mut Context<Self>) {
        // Among several masters, the peers repeat to the next leader whatever was not acknowledged.
        if self.services.mandate.is_none() {
            // Leaves no batch between the decider and the writer.
            self.advance(context);
            self.services.store.writer.store_remainder(self.decider.take_remainder());
        }
        context.terminate();
    }
}
