//! What became of a change that a client asked for, so that a repeat of it gets the same answer.

use hearth_common::access::credential::Credential;
use hearth_common::model::ids::{AppId, Epoch};
use hearth_common::time::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Receipt {
    pub at: Timestamp,
    pub answer: KeptAnswer,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum KeptAnswer {
    Done,
    /// A repeat shows it as it is by then.
    Application(AppId),
    Resumed(Epoch),
    Issued(Credential),
}
