//! The one error of the public API.

use hearth_common::access::secret::SecretError;
use hearth_common::protocol::{Refusal, RefusalKind};
use hearth_common::transport::TransportError;

use crate::run::RunError;

/// Why a job did not start, or could not be followed to its end. A job that ran and failed is not an error:
/// its [`Report`](crate::Report) says so.
///
/// Its text names the cause and the fix.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// Whether trying again could help.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The job, a file that it names or the request is wrong.
    Invalid,
    /// The cluster cannot be reached, will not have us now, or does not allow this user that.
    Unavailable,
}

/// A part of the cluster is not there to be asked.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Absent(pub(crate) String);

impl Error {
    /// Whether trying again could help.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn new(cause: impl Into<anyhow::Error>) -> Self {
        let cause = cause.into();
        let is_unavailable = |cause: &(dyn std::error::Error + 'static)| match cause.downcast_ref() {
            Some(RunError::Unreachable { .. } | RunError::MasterLost { .. }) => true,
            Some(RunError::Refused(Refusal { kind, .. })) => {
                matches!(kind, RefusalKind::Unavailable | RefusalKind::Forbidden)
            }
            _ => cause.is::<Absent>() || cause.is::<TransportError>() || cause.is::<SecretError>(),
        };
        let kind = if cause.chain().any(is_unavailable) { ErrorKind::Unavailable } else { ErrorKind::Invalid };
        Self { kind, message: format!("{cause:#}") }
    }
}
