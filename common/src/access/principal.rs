//! Whose a connection or an HTTP request is.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::model::ids::AppId;
use crate::model::user::{Name, Role, User};

/// Logins hold it as JSON, so a new field needs a default.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Principal {
    Master,
    /// A person, a program of theirs or, by its role, a worker.
    User(Arc<User>),
    /// An application's executors, detached driver and tasks.
    Application {
        app: AppId,
        owner: Arc<User>,
    },
}

impl Principal {
    pub fn holder_of_secret(name: Name) -> Self {
        Self::User(User::holder_of_secret(name).into())
    }

    /// A worker that has the secret, and so needs no login.
    pub fn worker_with_secret() -> Self {
        Self::User(
            User { role: Role::Worker, ..User::holder_of_secret("worker".parse().expect("it is a name")) }.into(),
        )
    }

    /// In whose name it acts.
    pub fn user(&self) -> Option<&Arc<User>> {
        match self {
            Self::Master => None,
            Self::User(user) | Self::Application { owner: user, .. } => Some(user),
        }
    }

    pub fn is_worker(&self) -> bool {
        matches!(self, Self::User(user) if user.role == Role::Worker)
    }
}

impl fmt::Display for Principal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Master => f.write_str("the master"),
            Self::User(user) => user.name.fmt(f),
            Self::Application { app, owner } => write!(f, "{} (from within {app})", owner.name),
        }
    }
}
