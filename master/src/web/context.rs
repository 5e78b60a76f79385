//! What the web server has of the master.

use std::collections::BTreeMap;
use std::sync::Arc;

use hearth_common::access::secret::Secret;
use hearth_common::access::{Principal, Privilege};
use hearth_common::model::application::ApplicationDescription;
use hearth_common::model::ids::{MasterId, RequestId};
use hearth_common::protocol::call::{self, Call, Reply};
use hearth_common::protocol::{Envelope, JobFile, Refusal, RefusalKind, Standing};
use hearth_common::transport::Endpoint;
use hearth_common::transport::address::Address;

use crate::handle::MasterHandle;
use crate::metrics::Metrics;

/// Describes the application that a job file will be, or gives its mistakes. It reads no other file. The language of
/// jobs is the client's, so the binary supplies this. It is called on a thread that may block.
pub type JobChecker = fn(&JobFile) -> Result<ApplicationDescription, Refusal>;

pub(crate) struct WebContext {
    /// The host that the master binds.
    pub host: String,
    /// The address that the master advertises.
    pub master: Address,
    pub handle: MasterHandle,
    pub secret: Secret,
    pub endpoint: Endpoint,
    pub check_job: JobChecker,
}

/// The master, as it is to the sender of one HTTP request. Handlers have no other way to it.
#[derive(Clone)]
pub(super) struct Caller {
    context: Arc<WebContext>,
    principal: Principal,
    /// From the header `Idempotency-Key`.
    request_id: Option<RequestId>,
}

impl Caller {
    pub(super) fn new(context: Arc<WebContext>, principal: Principal) -> Self {
        Self { context, principal, request_id: None }
    }

    /// A handler makes at most one change, which then has this id.
    pub(super) fn repeatable_as(self, request_id: Option<RequestId>) -> Self {
        Self { request_id, ..self }
    }

    pub(super) async fn call<R: Reply>(&self, call: Call<R>) -> Result<R, Refusal> {
        let mut envelope = Envelope::new(call);
        envelope.id = envelope.id.map(|random| self.request_id.unwrap_or(random));
        let answer = self.context.handle.ask(&self.principal, envelope).await?;
        R::try_from(answer).map_err(|_| RefusalKind::Unavailable.because("the master answered another request"))
    }

    /// This master's own. Only the leader counts anything.
    pub(super) async fn metrics(&self) -> (Standing, Option<Metrics>) {
        let handle = &self.context.handle;
        let standing = handle.standing().borrow().clone();
        match handle.lead() {
            Some(lead) => (standing, lead.metrics().await),
            None => (standing, None),
        }
    }

    /// How many entries of the masters' log each master that answers still lacks. Only the leader knows.
    pub(super) fn lags(&self) -> Option<BTreeMap<MasterId, u64>> {
        let handle = &self.context.handle;
        Some(handle.lead().and(handle.replica())?.roster().ok()?.heard)
    }

    /// Checking a job takes a process, so it is not for those who could not submit it.
    pub(super) async fn job_checker(&self) -> Result<JobChecker, Refusal> {
        self.call(call::check_privilege(Privilege::Submit)).await.map(|()| self.context.check_job)
    }

    /// For dialling workers, which then apply their own rules to the caller.
    pub(super) fn endpoint(&self) -> Endpoint {
        self.context.endpoint.acting_for(self.principal.clone())
    }
}
