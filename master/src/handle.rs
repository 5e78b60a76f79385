//! How the web server and the request connections reach the Master actor, from any thread.

use actix::{Message, Recipient};
use hearth_common::protocol::{Answer, Refusal, RefusalKind, Request};

use crate::metrics::Metrics;

pub(crate) struct Ask(pub Request);

impl Message for Ask {
    type Result = Result<Answer, Refusal>;
}

pub(crate) struct ReadMetrics;

impl Message for ReadMetrics {
    type Result = Metrics;
}

#[derive(Clone)]
pub(crate) struct MasterHandle {
    pub(crate) asks: Recipient<Ask>,
    pub(crate) metrics: Recipient<ReadMetrics>,
}

impl MasterHandle {
    pub(crate) async fn ask(&self, request: Request) -> Result<Answer, Refusal> {
        self.asks.send(Ask(request)).await.map_err(|_| stopping())?
    }

    pub(crate) async fn metrics(&self) -> Result<Metrics, Refusal> {
        self.metrics.send(ReadMetrics).await.map_err(|_| stopping())
    }
}

pub(crate) fn stopping() -> Refusal {
    RefusalKind::Unavailable.because("the master is stopping: try again once it has started")
}
