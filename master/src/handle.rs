//! How the web server and the request connections reach the Master actor, from any thread.

use std::sync::Arc;

use actix::{Addr, Message};
use hearth_common::access::{Action, Policy, Principal, Privilege};
use hearth_common::protocol::{Answer, Refusal, RefusalKind, Request};
use tokio::sync::watch;

use crate::actor::Master;
use crate::decider::Bearer;
use crate::metrics::Metrics;

pub(crate) struct Ask(pub Principal, pub Request);

impl Message for Ask {
    type Result = Result<Answer, Refusal>;
}

pub(crate) struct Identify(pub Bearer);

impl Message for Identify {
    type Result = Option<Principal>;
}

pub(crate) struct ReadMetrics;

impl Message for ReadMetrics {
    type Result = Metrics;
}

#[derive(Clone)]
pub(crate) struct MasterHandle {
    actor: Addr<Master>,
    policy: watch::Receiver<Arc<Policy>>,
}

impl MasterHandle {
    pub(crate) fn new(actor: Addr<Master>, policy: watch::Receiver<Arc<Policy>>) -> Self {
        Self { actor, policy }
    }

    pub(crate) async fn ask(&self, caller: &Principal, request: impl Into<Request>) -> Result<Answer, Refusal> {
        self.actor.send(Ask(caller.clone(), request.into())).await.map_err(|_| stopping())?
    }

    pub(crate) async fn identify(&self, bearer: Bearer) -> Result<Option<Principal>, Refusal> {
        self.actor.send(Identify(bearer)).await.map_err(|_| stopping())
    }

    pub(crate) async fn metrics(&self) -> Result<Metrics, Refusal> {
        self.actor.send(ReadMetrics).await.map_err(|_| stopping())
    }

    /// For turning a caller away early. The decider checks each request by itself.
    pub(crate) fn permit(&self, caller: &Principal, privilege: Privilege) -> Result<(), Refusal> {
        self.policy.borrow().permit(caller, Action::Cluster(privilege))
    }

    pub(crate) async fn revocation_of(&self, caller: &Principal) {
        Policy::revocation(self.policy.clone(), caller).await;
    }
}

pub(crate) fn stopping() -> Refusal {
    RefusalKind::Unavailable.because("the master is stopping: try again once it has started")
}
