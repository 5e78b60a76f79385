//! Who somebody is.

use std::collections::BTreeSet;
use std::str::FromStr;
use std::sync::Arc;
use std::{env, fmt};

use nix::unistd;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::model::ids::random_bytes;

const MAX_NAME_BYTES: usize = 64;
/// The most groups that a user is in.
pub const MAX_GROUPS: usize = 64;
/// Unix accounts below this are the system's, and no login maps to one.
pub const FIRST_USER_UID: u32 = 1000;

/// Text that cannot be a name.
#[derive(Debug, thiserror::Error)]
#[error(
    "not a name: use 1 to {MAX_NAME_BYTES} letters, digits, '-', '_', '.' or '@', starting with a letter, a digit or '_'"
)]
pub struct InvalidName;

/// Of a user, a group or a Unix account. It is safe in a path, a log line and a spreadsheet's cell.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema)]
#[serde(try_from = "String")]
#[schema(value_type = String)]
pub struct Name(Arc<str>);

impl Name {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// That of the Unix account of this name, if this machine has one.
    pub fn uid(&self) -> Option<u32> {
        Some(unistd::User::from_name(&self.0).ok()??.uid.as_raw())
    }

    /// The login name of whoever runs this program. Root's account, and a container's nameless one, say nothing of the
    /// person, so there `$USER` counts.
    pub fn of_caller() -> Self {
        let uid = unistd::getuid();
        let account = || unistd::User::from_uid(uid).ok()??.name.parse().ok();
        let variable = || env::var("USER").ok()?.parse().ok();
        let name = if uid.is_root() { variable().or_else(account) } else { account().or_else(variable) };
        name.unwrap_or_else(|| Self(uid.to_string().into()))
    }
}

impl FromStr for Name {
    type Err = InvalidName;

    fn from_str(text: &str) -> Result<Self, InvalidName> {
        let is_name = text.len() <= MAX_NAME_BYTES
            && text.starts_with(|first: char| first.is_ascii_alphanumeric() || first == '_')
            && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.@".contains(&byte));
        is_name.then(|| Self(text.into())).ok_or(InvalidName)
    }
}

impl TryFrom<String> for Name {
    type Error = InvalidName;

    fn try_from(text: String) -> Result<Self, InvalidName> {
        text.parse()
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    ToSchema,
    strum::Display,
    strum::EnumString,
    strum::VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", parse_err_ty = String, parse_err_fn = crate::text::not_one_of::<Self>)]
pub enum Role {
    /// Submits, and reads and steers what they have submitted.
    #[default]
    User,
    /// May do anything that the holder of the secret may.
    Admin,
    /// Sees what everybody sees, and changes nothing.
    Viewer,
    /// For a machine that joins without the secret.
    Worker,
}

impl Role {
    /// Whether its holder can have work, and so needs a Unix account.
    pub fn submits(self) -> bool {
        matches!(self, Self::User | Self::Admin)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct User {
    pub name: Name,
    pub role: Role,
    pub groups: BTreeSet<Name>,
    /// `None` for a holder of the secret.
    pub membership: Option<Membership>,
}

/// What a login adds to a user.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Membership {
    pub serial: Serial,
    /// The Unix account of their work, on a worker that is root.
    pub account: Name,
}

impl User {
    pub fn holder_of_secret(name: Name) -> Self {
        Self { name, role: Role::Admin, groups: BTreeSet::new(), membership: None }
    }

    /// In no group, with a new login for the Unix account of the same name.
    pub fn new(name: Name, role: Role) -> Self {
        let membership = Membership { serial: Serial(u64::from_le_bytes(random_bytes())), account: name.clone() };
        Self { name, role, groups: BTreeSet::new(), membership: Some(membership) }
    }

    pub fn with_account(self, account: Name) -> Self {
        Self { membership: self.membership.map(|membership| Membership { account, ..membership }), ..self }
    }

    pub fn is_admin(&self) -> bool {
        self.role == Role::Admin
    }

    /// `None` is the worker's own.
    pub fn account(&self) -> Option<&Name> {
        Some(&self.membership.as_ref()?.account)
    }
}

/// Tells a user's logins apart. It is random, so that no other store of the same secret can have issued it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Serial(pub u64);

/// Users and groups, as a queue's `submit` and `admin` name them. The default is nobody.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct AccessList {
    pub everybody: bool,
    pub users: BTreeSet<Name>,
    pub groups: BTreeSet<Name>,
}

impl AccessList {
    pub fn everybody() -> Self {
        Self { everybody: true, ..Self::default() }
    }

    pub fn extend(&mut self, more: &Self) {
        self.everybody |= more.everybody;
        self.users.extend(more.users.iter().cloned());
        self.groups.extend(more.groups.iter().cloned());
    }

    /// As a queue file has them: "loader" and "@data", or "*".
    pub fn entries(&self) -> Vec<String> {
        if self.everybody {
            return vec!["*".to_owned()];
        }
        self.users.iter().map(Name::to_string).chain(self.groups.iter().map(|group| format!("@{group}"))).collect()
    }

    pub fn includes(&self, user: &User) -> bool {
        self.everybody || self.users.contains(&user.name) || !self.groups.is_disjoint(&user.groups)
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

impl fmt::Display for AccessList {
    /// "loader, @data"
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.everybody || self.is_empty() {
            return f.write_str(if self.everybody { "everybody" } else { "nobody" });
        }
        f.write_str(&self.entries().join(", "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_safe_in_a_path_a_log_and_a_spreadsheet() {
        for text in ["loader", "_apt", "j.doe@example.org", "1001"] {
            assert!(text.parse::<Name>().is_ok(), "{text}");
        }
        for text in ["", ".", "..", "a/b", "-a", "@data", "=1", "a b", "a\n", "é", &"a".repeat(65)] {
            assert!(text.parse::<Name>().is_err(), "{text}");
        }
    }
}
