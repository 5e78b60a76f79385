//! A login: what `hearth user add` prints, and `hearth login` puts into a `HEARTH_HOME`.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Principal;
use super::credential::Keys;

pub const MAX_LOGIN_BYTES: u64 = 64 << 10;

#[derive(Debug, thiserror::Error)]
pub enum InvalidLogin {
    #[error("it is not a login ({0}): use all that `hearth user add` printed, and nothing else")]
    Malformed(serde_json::Error),
    #[error("the login is damaged, as its signature does not hold: copy it again, with no line broken")]
    Damaged,
}

/// Users keep it as JSON, so a new field needs a default. `Debug` does not show it.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Login {
    /// `hearth://host:port`
    pub masters: Vec<String>,
    /// The address of the master's page.
    pub web: Option<String>,
    /// For HTTP.
    pub token: String,
    pub keys: Keys,
}

impl Login {
    pub fn parse(text: &str) -> Result<(Self, Principal), InvalidLogin> {
        let login: Self = serde_json::from_str(text).map_err(InvalidLogin::Malformed)?;
        let principal = login.keys.principal().ok_or(InvalidLogin::Damaged)?;
        Ok((login, principal))
    }

    /// One line.
    pub fn to_text(&self) -> String {
        serde_json::to_string(self).expect("a login has no map")
    }
}

impl fmt::Debug for Login {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Login")
    }
}

/// All that the master keeps of a login's token.
pub fn hash_token(token: &str) -> String {
    blake3::hash(token.as_bytes()).to_hex().to_string()
}
