//! What the web server has of the master.

use std::sync::Arc;

use hearth_common::access::secret::Secret;
use hearth_common::access::{Principal, Privilege};
use hearth_common::model::application::ApplicationDescription;
use hearth_common::protocol::call::{Call, Reply};
use hearth_common::protocol::{JobFile, Refusal, RefusalKind};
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
}

impl Caller {
    pub(super) fn new(context: Arc<WebContext>, principal: Principal) -> Self {
        Self { context, principal }
    }

    pub(super) async fn call<R: Reply>(&self, call: Call<R>) -> Result<R, Refusal> {
        let answer = self.context.handle.ask(&self.principal, call).await?;
        R::try_from(answer).map_err(|_| RefusalKind::Unavailable.because("the master answered another request"))
    }

    pub(super) async fn metrics(&self) -> Result<Metrics, Refusal> {
        self.context.handle.permit(&self.principal, Privilege::Look)?;
        self.context.handle.metrics().await
    }

    /// Checking a job takes a process, so it is not for those who could not submit it.
    pub(super) fn job_checker(&self) -> Result<JobChecker, Refusal> {
        self.context.handle.permit(&self.principal, Privilege::Submit).map(|()| self.context.check_job)
    }

    /// For dialling workers, which then apply their own rules to the caller.
    pub(super) fn endpoint(&self) -> Endpoint {
        self.context.endpoint.acting_for(self.principal.clone())
    }
}
