//! How the port and the web server reach this master's seat, and through it the leader, from any thread.

use hearth_common::access::Principal;
use hearth_common::protocol::remote::Requests;
use hearth_common::protocol::{Answer, Envelope, Refusal, RefusalKind, Standing};
use hearth_common::transport::{Endpoint, Masters, TransportError};
use tokio::sync::{oneshot, watch};

use crate::lead::Lead;
use crate::replication::Replica;
use crate::seat::{Order, Orders, Published};

#[derive(Clone)]
pub(crate) struct MasterHandle {
    published: Published,
    orders: Orders,
    endpoint: Endpoint,
}

impl MasterHandle {
    pub(crate) fn new(published: Published, orders: Orders, endpoint: Endpoint) -> Self {
        Self { published, orders, endpoint }
    }

    pub(crate) fn standing(&self) -> watch::Receiver<Standing> {
        self.published.standing.subscribe()
    }

    /// While this master leads.
    pub(crate) fn lead(&self) -> Option<Lead> {
        self.published.lead.borrow().clone()
    }

    /// While it is one of several.
    pub(crate) fn replica(&self) -> Option<Replica> {
        self.published.replica.borrow().clone()
    }

    pub(crate) fn masters(&self) -> Masters {
        Masters::from(&*self.published.standing.borrow())
    }

    /// Asks the leader in the caller's name, whichever master that is.
    pub(crate) async fn ask(&self, caller: &Principal, envelope: Envelope) -> Result<Answer, Refusal> {
        if let Some(lead) = self.lead()
            && let Some(answer) = lead.ask(caller, envelope.clone()).await
        {
            return answer;
        }
        let mut requests = Requests::new(self.endpoint.acting_for(caller.clone()), self.masters());
        Box::pin(requests.send(&envelope)).await.map_err(|error| unreached(&error))?
    }

    /// Returns once it is carried out.
    pub(crate) async fn order(&self, order: Order) {
        let (waiter, carried_out) = oneshot::channel();
        _ = self.orders.send((order, waiter)).await;
        _ = carried_out.await;
    }
}

pub(crate) fn unreached(error: &TransportError) -> Refusal {
    RefusalKind::Unavailable.because(match error {
        TransportError::NoLeader(_) => error.to_string(),
        _ => format!("no master takes requests now ({error}): try again once one has started"),
    })
}
