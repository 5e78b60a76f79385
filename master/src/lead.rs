//! One stretch of leading: a decider that is built from the store, in an actor of its own.

use std::sync::Arc;

use actix::{Actor, Addr};
use anyhow::anyhow;
use hearth_common::access::{Action, Policy, Principal, Privilege};
use hearth_common::model::ids::random_bytes;
use hearth_common::protocol::{Answer, Envelope, QueueOffer, Refusal};
use hearth_common::time::Timestamp;
use hearth_common::transport::Endpoint;
use hearth_common::view::masters::MasterView;
use tokio::sync::watch;

use crate::actor::{Ask, Input, Master, ReadMetrics, Services, Stop};
use crate::decider::{Identity, MasterDecider, Settings};
use crate::metrics::Metrics;
use crate::queue_file;
use crate::records::Snapshot;
use crate::replication::Mandate;
use crate::scheduler::{Scheduler, SchedulerOptions};
use crate::store::Store;

/// How a master leads, whenever it comes to that.
pub(crate) struct LeadSetup {
    pub settings: Settings,
    pub scheduler: SchedulerOptions,
    pub identity: Identity,
    pub own_queues: watch::Receiver<QueueOffer>,
    /// What the decider does about the workers and applications in the store.
    pub take_stock: fn(&mut MasterDecider),
}

impl LeadSetup {
    pub(crate) fn begin(
        &self,
        endpoint: Endpoint,
        store: Store,
        stored: Snapshot,
        masters: Vec<MasterView>,
        mandate: Option<Mandate>,
    ) -> anyhow::Result<Lead> {
        // This master's file may have changed while it was down, and applications are restored into its queues.
        let text = stored.queues.after(&self.own_queues.borrow(), mandate.is_none()).text;
        let queues = queue_file::parse(&text).map_err(|error| anyhow!("cannot use the stored queue file: {error}"))?;
        let scheduler = Scheduler::new(self.scheduler.clone(), queues.config);
        let identity = Identity { salt: u32::from_le_bytes(random_bytes()), ..self.identity.clone() };
        let mut decider = MasterDecider::new(self.settings.clone(), identity, scheduler, stored, Timestamp::now());
        decider.handle_masters(masters);
        (self.take_stock)(&mut decider);

        let services = Services {
            endpoint,
            store,
            mandate,
            congested: watch::Sender::new(false),
            policy: watch::Sender::new(decider.policy().clone()),
        };
        let (policy, congested) = (services.policy.subscribe(), services.congested.subscribe());
        Ok(Lead { actor: Master::new(decider, services).start(), policy, congested })
    }
}

/// The way to the Master actor, from any thread.
#[derive(Clone)]
pub(crate) struct Lead {
    actor: Addr<Master>,
    policy: watch::Receiver<Arc<Policy>>,
    congested: watch::Receiver<bool>,
}

impl Lead {
    /// `None` if the lead ends first. A change may then have happened or not.
    pub(crate) async fn ask(&self, caller: &Principal, envelope: Envelope) -> Option<Result<Answer, Refusal>> {
        self.actor.send(Ask(caller.clone(), envelope)).await.ok()?
    }

    /// Waits for the actor, so that a peer cannot get ahead of it.
    pub(crate) async fn tell(&self, input: Input) {
        _ = self.actor.send(input).await;
    }

    pub(crate) fn tell_at_once(&self, input: Input) {
        self.actor.do_send(input);
    }

    pub(crate) async fn metrics(&self) -> Option<Metrics> {
        self.actor.send(ReadMetrics).await.ok()
    }

    /// For turning a caller away early. The decider checks each request by itself.
    pub(crate) fn permit(&self, caller: &Principal, privilege: Privilege) -> Result<(), Refusal> {
        self.policy.borrow().permit(caller, Action::Cluster(privilege))
    }

    pub(crate) async fn revocation_of(&self, caller: &Principal) {
        Policy::revocation(self.policy.clone(), caller).await;
    }

    /// Returns once the store can take more of drivers' events.
    pub(crate) async fn uncongested(&self) {
        _ = self.congested.clone().wait_for(|congested| !congested).await;
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.policy.has_changed().is_err()
    }

    pub(crate) async fn ended(&self) {
        _ = self.policy.clone().wait_for(|_| false).await;
    }

    pub(crate) async fn end(self) {
        self.actor.do_send(Stop);
        self.ended().await;
    }
}
