//! How a command ends.

use std::process::ExitCode;

use hearth_common::model::application::ApplicationState;
use hearth_common::text::printable;

use super::deferred::NeverStarted;
use super::output::{self, OutputClosed};
use crate::error::{Error, ErrorKind};
use crate::job::JobError;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Exit {
    Success,
    /// The application failed, was killed or timed out.
    Failed,
    BadInput,
    Unavailable,
    Interrupted,
    /// As the command of `hearth run` did.
    Like(u8),
}

impl Exit {
    pub(super) fn after(state: ApplicationState) -> Self {
        if state == ApplicationState::Finished { Self::Success } else { Self::Failed }
    }

    pub(super) fn code(self) -> u8 {
        match self {
            Self::Success => 0,
            Self::Failed => 1,
            Self::BadInput => 2,
            Self::Unavailable => 3,
            Self::Interrupted => 130,
            Self::Like(code) => code,
        }
    }

    /// Tells the user about an error.
    pub(super) fn report(error: anyhow::Error) -> Self {
        if error.is::<OutputClosed>() {
            return Self::Success;
        }
        if error.is::<NeverStarted>() {
            output::notice(&error.to_string());
            return Self::Failed;
        }
        if let Some(mistakes) = error.downcast_ref::<JobError>() {
            output::tell(&mistakes.render(output::has_colour()));
            return Self::BadInput;
        }
        let error = Error::new(error);
        output::tell(&format!("error: {}", printable(&error.to_string())));
        if error.kind() == ErrorKind::Invalid { Self::BadInput } else { Self::Unavailable }
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit.code())
    }
}
