//! Users, as `hearth user list` and `hearth whoami` show them.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::model::ids::AppId;
use crate::model::user::{Name, Role};
use crate::time::Timestamp;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct UserView {
    pub name: Name,
    pub role: Role,
    pub groups: BTreeSet<Name>,
    /// The Unix account of their work, on a worker that is root.
    pub account: Name,
    /// How many are not revoked.
    pub logins: u32,
    /// Of the latest login.
    pub added: Timestamp,
    /// Set if they have no login left.
    pub revoked: Option<Timestamp>,
}

/// Who the master takes the caller to be.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct CallerView {
    pub name: Name,
    pub role: Role,
    pub groups: BTreeSet<Name>,
    /// `None` for a holder of the secret, whose work runs under each worker's own account.
    pub account: Option<Name>,
    /// Set for a task, which acts for the owner of this application.
    pub application: Option<AppId>,
    /// `hearth://host:port`
    pub master: String,
    /// The address of the web page, if there is one.
    pub web: Option<String>,
}
