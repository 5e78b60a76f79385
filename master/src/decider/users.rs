//! The table of logins, and the [`Policy`] that follows from it and from the queues.

use std::collections::BTreeMap;
use std::sync::Arc;

use hearth_common::access::Policy;
use hearth_common::model::user::{AccessList, Name, Serial, User};
use hearth_common::view::users::UserView;

use super::context::Context;
use super::journal::Urgency;
use crate::records::LoginRecord;

pub(super) struct Users {
    logins: BTreeMap<Serial, LoginRecord>,
    /// By the hash of their token.
    by_token: BTreeMap<String, Serial>,
    /// Replaced with each change, so that whoever holds the old one can tell.
    policy: Arc<Policy>,
}

impl Users {
    pub(super) fn restore(stored: Vec<LoginRecord>, queue_admins: BTreeMap<String, AccessList>) -> Self {
        let logins = stored.iter().filter(|login| login.revoked.is_none()).map(|login| login.serial).collect();
        Self {
            by_token: stored.iter().map(|login| (login.token_hash.clone(), login.serial)).collect(),
            logins: stored.into_iter().map(|login| (login.serial, login)).collect(),
            policy: Policy { logins, queue_admins }.into(),
        }
    }

    pub(super) fn policy(&self) -> &Arc<Policy> {
        &self.policy
    }

    /// Revoked or not.
    pub(super) fn by_serial(&self, serial: Serial) -> Option<&Arc<User>> {
        Some(&self.logins.get(&serial)?.user)
    }

    /// Revoked or not.
    pub(super) fn by_token(&self, hash: &str) -> Option<&Arc<User>> {
        self.by_serial(*self.by_token.get(hash)?)
    }

    /// Revoked ones too.
    pub(super) fn logins_of(&self, name: &Name) -> impl Iterator<Item = &LoginRecord> {
        self.logins.values().filter(move |login| login.user.name == *name)
    }

    pub(super) fn add(&mut self, serial: Serial, user: Arc<User>, token_hash: String, cx: &mut Context) {
        let login = LoginRecord { serial, user, token_hash, added: cx.wall(), revoked: None };
        cx.journal.facts(Urgency::Binding).logins.insert(serial, login.clone());
        self.by_token.insert(login.token_hash.clone(), serial);
        self.logins.insert(serial, login);
        self.change_policy(|policy| _ = policy.logins.insert(serial));
    }

    pub(super) fn revoke(&mut self, name: &Name, cx: &mut Context) {
        let mut revoked = Vec::new();
        for login in self.logins.values_mut().filter(|login| login.user.name == *name && login.revoked.is_none()) {
            login.revoked = Some(cx.wall());
            cx.journal.facts(Urgency::Binding).logins.insert(login.serial, login.clone());
            revoked.push(login.serial);
        }
        self.change_policy(|policy| policy.logins.retain(|serial| !revoked.contains(serial)));
    }

    pub(super) fn set_queue_admins(&mut self, queue_admins: BTreeMap<String, AccessList>) {
        self.change_policy(|policy| policy.queue_admins = queue_admins);
    }

    /// By name. A user shows as their latest login does.
    pub(super) fn views(&self) -> Vec<UserView> {
        let mut logins = Vec::from_iter(self.logins.values());
        logins.sort_by_key(|login| (&login.user.name, login.revoked.is_none(), login.added));
        let of_users = logins.chunk_by(|one, other| one.user.name == other.user.name);
        let view = |logins: &[&LoginRecord]| {
            let LoginRecord { user, added, revoked, .. } = logins.last()?;
            Some(UserView {
                name: user.name.clone(),
                role: user.role,
                groups: user.groups.clone(),
                account: user.account()?.clone(),
                logins: logins.iter().filter(|login| login.revoked.is_none()).count() as u32,
                added: *added,
                revoked: *revoked,
            })
        };
        of_users.filter_map(view).collect()
    }

    fn change_policy(&mut self, change: impl FnOnce(&mut Policy)) {
        let mut policy = Policy::clone(&self.policy);
        change(&mut policy);
        self.policy = policy.into();
    }
}
