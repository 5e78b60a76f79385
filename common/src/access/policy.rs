//! The one place that says what a principal may do: at the master's port, at a worker's, and over HTTP.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::Principal;
use crate::model::ids::AppId;
use crate::model::user::{AccessList, Name, Role, Serial, User};
use crate::protocol::{Answer, Refusal, RefusalKind};
use crate::view::ApplicationView;

/// What can be done in the cluster as a whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Privilege {
    /// Nothing but being let in.
    Connect,
    /// See the workers, the queues, the usage, and which applications there are.
    Look,
    /// Have a worker look at files, and read its `--data`.
    ReadData,
    Submit,
    /// Drain and forget nodes.
    Operate,
    ManageUsers,
    /// Hand the lead over, remove a master, and take a backup.
    ManageMasters,
    /// Register as a worker.
    Join,
    /// Ask what only one master asks of another.
    ActAsMaster,
}

/// What can be done to one application.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Access {
    /// Its name, user, state and size.
    See,
    /// Its command, items, errors, logs and left files.
    Read,
    /// Kill and scale it.
    Steer,
    /// Say what it runs, and reach its variables, shipped files, executors and blocks.
    Drive,
}

#[derive(Clone, Copy, Debug)]
pub enum Action<'a> {
    Cluster(Privilege),
    Application(Access, &'a Ownership),
}

/// All that the policy asks of an application. Workers store it as JSON, so a new field needs a default.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ownership {
    pub app: AppId,
    pub owner: Arc<User>,
    pub queue: String,
}

/// What a credential cannot say, since it changes. The master sends it to each worker.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Policy {
    /// Those that are not revoked. So a worker that has not heard from the master yet refuses every login.
    pub logins: BTreeSet<Serial>,
    /// By the path of each queue that has any, with those of the queues above it. The root is "".
    pub queue_admins: BTreeMap<String, AccessList>,
}

impl Policy {
    /// A refusal names who could allow it.
    pub fn permit(&self, principal: &Principal, action: Action) -> Result<(), Refusal> {
        let user = match (principal, action) {
            (Principal::Master, Action::Cluster(Privilege::Connect | Privilege::Look | Privilege::ActAsMaster)) => {
                return Ok(());
            }
            (Principal::Master, _) => return Err(forbidden("the master does nothing in its own name".to_owned())),
            // What an application needs for its own work outlasts its owner's login, so that revoking ends no work.
            (Principal::Application { .. }, Action::Cluster(Privilege::Connect | Privilege::Look)) => return Ok(()),
            (Principal::Application { app, .. }, Action::Application(Access::See | Access::Drive, of))
                if *app == of.app =>
            {
                return Ok(());
            }
            (Principal::Application { owner, .. }, Action::Application(Access::Read | Access::Drive, of))
                if owner.name != of.owner.name =>
            {
                let (app, other) = (&of.app, &of.owner.name);
                return Err(forbidden(format!(
                    "a task may not look into {app}: its owner {other} or an administrator may, from their own login"
                )));
            }
            (Principal::Application { .. }, Action::Cluster(Privilege::ManageUsers | Privilege::ManageMasters)) => {
                return Err(forbidden(
                    "a task may not manage users or masters: an administrator may, from their own login".to_owned(),
                ));
            }
            (Principal::User(user) | Principal::Application { owner: user, .. }, _) => user,
        };
        if !self.is_current(user) {
            let name = &user.name;
            return Err(forbidden(format!(
                "this login of {name} is revoked or unknown: an administrator can print a new one with `hearth user add {name}`"
            )));
        }
        if self.allows(user, action) { Ok(()) } else { Err(forbidden(self.explain(user, action))) }
    }

    /// Returns once `principal` may not even connect, for ending its conversation.
    pub async fn revocation(mut changes: watch::Receiver<Arc<Self>>, principal: &Principal) {
        let is_revoked = |policy: &Arc<Self>| policy.permit(principal, Action::Cluster(Privilege::Connect)).is_err();
        if changes.wait_for(is_revoked).await.is_err() {
            std::future::pending().await
        }
    }

    /// Takes out of each application's view what `principal` may not read.
    pub fn redact(&self, principal: &Principal, answer: &mut Answer) {
        let views = match answer {
            Answer::Cluster(cluster) => &mut cluster.applications[..],
            Answer::Applications(views) => &mut views[..],
            Answer::Application(view) => std::slice::from_mut(&mut **view),
            // The others hold nothing private, or take `Access::Read`.
            Answer::Done
            | Answer::Masters(_)
            | Answer::Identified(_)
            | Answer::Workers(_)
            | Answer::Node(_)
            | Answer::Queues(_)
            | Answer::Why(_)
            | Answer::Progress(_)
            | Answer::Tasks(_)
            | Answer::Timeline(_)
            | Answer::Commands(_)
            | Answer::TaskRecords(_)
            | Answer::LogSource(_)
            | Answer::Description(_)
            | Answer::Resumed(_)
            | Answer::Usage(_)
            | Answer::DailyUsage(_)
            | Answer::Caller(_)
            | Answer::Users(_)
            | Answer::Issued(_) => return,
        };
        for view in views.iter_mut().filter(|view| !self.may_read(principal, view)) {
            (view.error, view.link) = (None, None);
            for executor in &mut view.executors {
                executor.cause = None;
            }
        }
    }

    fn may_read(&self, principal: &Principal, view: &ApplicationView) -> bool {
        match principal {
            Principal::Master => false,
            Principal::User(user) => self.is_current(user) && self.oversees(user, &view.user, &view.queue),
            Principal::Application { owner, .. } => self.is_current(owner) && owner.name == view.user,
        }
    }

    fn is_current(&self, user: &User) -> bool {
        user.membership.as_ref().is_none_or(|membership| self.logins.contains(&membership.serial))
    }

    fn allows(&self, user: &User, action: Action) -> bool {
        let works = user.role.submits();
        match action {
            Action::Cluster(Privilege::Connect) => true,
            Action::Cluster(Privilege::Join) => user.role == Role::Worker,
            Action::Cluster(Privilege::Look) | Action::Application(Access::See, _) => user.role != Role::Worker,
            Action::Cluster(Privilege::ReadData | Privilege::Submit) => works,
            Action::Cluster(Privilege::Operate | Privilege::ManageUsers | Privilege::ManageMasters) => user.is_admin(),
            Action::Cluster(Privilege::ActAsMaster) => false,
            Action::Application(Access::Read, of) => self.oversees(user, &of.owner.name, &of.queue),
            Action::Application(Access::Steer, of) => works && self.oversees(user, &of.owner.name, &of.queue),
            // Whoever drives runs commands with the owner's account and role, which a namesake may lack.
            Action::Application(Access::Drive, Ownership { owner, .. }) => {
                let is_as_owner = user.name == owner.name && user.account() == owner.account() && !owner.is_admin();
                user.is_admin() || (works && is_as_owner)
            }
        }
    }

    fn oversees(&self, user: &User, owner: &Name, queue: &str) -> bool {
        let is_queue_admin = || self.admins_of(queue).is_some_and(|admins| admins.includes(user));
        user.role != Role::Worker && (user.is_admin() || user.name == *owner || is_queue_admin())
    }

    /// A queue that was made on demand, or is gone, has those of the nearest one above it.
    fn admins_of(&self, queue: &str) -> Option<&AccessList> {
        let above = queue.rmatch_indices('.').map(|(dot, _)| &queue[..dot]);
        [queue].into_iter().chain(above).chain([""]).find_map(|path| self.queue_admins.get(path))
    }

    fn explain(&self, User { name, role, .. }: &User, action: Action) -> String {
        let needs_role = |deed: &str, needed: Role| {
            format!(
                "{name} has the role {role}, and may not {deed}: an administrator can print a login that may, with \
                 `hearth user add NAME --role {needed}`"
            )
        };
        let is_owners = |deed: &str, Ownership { app, owner, queue }: &Ownership, admins: Option<&AccessList>| {
            let admins = admins.map(|admins| format!(", an admin of queue {queue} ({admins})")).unwrap_or_default();
            format!("{name} may not {deed} {app}: its owner {}{admins} or an administrator may", owner.name)
        };
        match action {
            Action::Cluster(Privilege::Connect | Privilege::Look) | Action::Application(Access::See, _) => {
                needs_role("look at the cluster", Role::Viewer)
            }
            Action::Cluster(Privilege::Join) => needs_role("register as a worker", Role::Worker),
            Action::Cluster(Privilege::ReadData) => needs_role("read the workers' files", Role::User),
            Action::Cluster(Privilege::Submit) => needs_role("submit", Role::User),
            Action::Cluster(Privilege::Operate) => {
                format!("{name} may not drain or forget nodes: an administrator may")
            }
            Action::Cluster(Privilege::ManageUsers) => format!("{name} may not manage users: an administrator may"),
            Action::Cluster(Privilege::ManageMasters) => {
                format!("{name} may not manage the masters or take a backup: an administrator may")
            }
            Action::Cluster(Privilege::ActAsMaster) => format!("{name} is not a master"),
            Action::Application(Access::Read, of) => is_owners("look into", of, self.admins_of(&of.queue)),
            Action::Application(Access::Steer, of) => is_owners("kill or scale", of, self.admins_of(&of.queue)),
            Action::Application(Access::Drive, of) => is_owners("run or reach the work of", of, None),
        }
    }
}

fn forbidden(message: String) -> Refusal {
    RefusalKind::Forbidden.because(message)
}
