//! Which queue an application joins, and who may submit to a queue or administer it.

use hearth_common::model::user::{AccessList, User};
use hearth_common::protocol::{Refusal, RefusalKind};

use super::config::{DEFAULT_QUEUE, QueueConfig, check_path, lineage, without_root};
use super::keys::QueueKey;
use super::queues::{Origin, Queue, Queues};

/// A refusal names this many of the open queues.
const MAX_QUEUES_NAMED: usize = 30;
/// The most queues that are made on demand and in use at one time.
const MAX_QUEUES_ON_DEMAND: usize = 1_000;

/// The nearest list that the queue, or one above it, states.
pub(super) fn submitters(queues: &Queues, key: QueueKey) -> AccessList {
    let stated = queues.lineage(key).find_map(|key| queues[key].rules.submit.clone());
    stated.unwrap_or_else(AccessList::everybody)
}

pub(super) fn admins(queues: &Queues, key: QueueKey) -> AccessList {
    let mut admins = AccessList::default();
    for key in queues.lineage(key) {
        admins.extend(&queues[key].rules.admin);
    }
    admins
}

/// One user's way into the queues.
pub(super) struct Applicant<'a> {
    pub config: &'a QueueConfig,
    pub queues: &'a Queues,
    pub user: &'a User,
}

impl Applicant<'_> {
    /// The path of an open queue that the user may submit to, or of one that is to be made on demand.
    pub(super) fn choose(&self, requested: Option<&str>) -> Result<String, Refusal> {
        let path = match self.config.placement() {
            None => without_root(requested.unwrap_or(DEFAULT_QUEUE)).to_owned(),
            Some(policy) => policy.place(self.config, requested, self.user).ok_or_else(|| self.rejection(requested))?,
        };
        let is_there = |key: &QueueKey| self.queues[*key].origin != Origin::OnDemand || self.queues[*key].present > 0;
        let nearest = lineage(&path).filter_map(|path| self.queues.key(path)).find(is_there);
        let nearest = nearest.expect("the root is always there");
        if self.queues[nearest].path == path {
            self.check_open(&self.queues[nearest])?;
        } else {
            self.check_can_be_made(&path, nearest)?;
        }
        self.check_allowed(&path, nearest)?;
        Ok(path)
    }

    fn rejection(&self, requested: Option<&str>) -> Refusal {
        let asked = requested.map_or("names no queue".to_owned(), |typed| format!("asks for {:?}", shortened(typed)));
        RefusalKind::Forbidden.because(format!(
            "the placement rules reject an application of {} that {asked}; an administrator can change them in the \
             queue file, or {}",
            self.user.name,
            self.alternatives()
        ))
    }

    fn check_open(&self, queue: &Queue) -> Result<(), Refusal> {
        let path = &queue.path;
        if queue.open {
            return Ok(());
        }
        Err(self.invalid(if queue.origin == Origin::Retired {
            format!("queue {path} is no longer in the queue file")
        } else if queue.is_parent {
            format!("queue {path:?} holds other queues, not applications")
        } else {
            format!("queue {path} is closed")
        }))
    }

    /// `nearest` is the lowest queue above `path` that there is.
    fn check_can_be_made(&self, path: &str, nearest: QueueKey) -> Result<(), Refusal> {
        let (shown, above) = (shortened(path), &self.queues[nearest]);
        let Some(rules) = self.config.rules_on_demand(path).filter(|_| above.is_parent) else {
            return Err(self.invalid(format!("there is no queue {shown:?}")));
        };
        check_path(path)
            .map_err(|fix| RefusalKind::Invalid.because(format!("{shown:?} cannot name a queue: {fix}")))?;
        if rules.is_closed() || self.queues.lineage(nearest).any(|key| self.queues[key].rules.is_closed()) {
            return Err(self.invalid(format!("queue {shown} is closed")));
        }
        let in_use = self.queues.named().filter(|(_, queue)| queue.origin == Origin::OnDemand && queue.present > 0);
        let new = lineage(path).take_while(|path| *path != above.path).count();
        if in_use.count() + new > MAX_QUEUES_ON_DEMAND {
            return Err(RefusalKind::Unavailable.because(format!(
                "queue {shown} cannot be made: at most {MAX_QUEUES_ON_DEMAND} are made on demand; wait until one is \
                 empty, or {}",
                self.alternatives()
            )));
        }
        Ok(())
    }

    /// `nearest` is the queue at `path`, or the lowest above it.
    fn check_allowed(&self, path: &str, nearest: QueueKey) -> Result<(), Refusal> {
        let name = &self.user.name;
        if !self.may_submit(nearest) {
            return Err(RefusalKind::Forbidden.because(format!(
                "{name} may not submit to queue {path}, which is for {:.200}; an administrator can add {name} to its \
                 `submit` list in the queue file, or {}",
                submitters(self.queues, nearest).to_string(),
                self.alternatives()
            )));
        }
        let mut limits = self.queues.lineage(nearest).map(|key| &self.queues[key].rules.per_user);
        if limits.any(|limits| limits.max_running_apps_of(name) == Some(0)) {
            return Err(RefusalKind::Forbidden.because(format!(
                "{name} may run no applications in queue {path}; an administrator can raise that limit in the queue file"
            )));
        }
        Ok(())
    }

    fn may_submit(&self, key: QueueKey) -> bool {
        let rules = || self.queues.lineage(key).map(|key| &self.queues[key].rules);
        self.user.is_admin()
            || rules().find_map(|rules| rules.submit.as_ref()).is_none_or(|list| list.includes(self.user))
            || rules().any(|rules| rules.admin.includes(self.user))
    }

    fn invalid(&self, problem: String) -> Refusal {
        RefusalKind::Invalid.because(format!("{problem}; {}", self.alternatives()))
    }

    fn alternatives(&self) -> String {
        let is_usable =
            |(key, queue): &(QueueKey, &Queue)| queue.open && queue.origin == Origin::File && self.may_submit(*key);
        let open = Vec::from_iter(self.queues.named().filter(is_usable).map(|(_, queue)| queue.path.as_str()));
        let mut names = open[..open.len().min(MAX_QUEUES_NAMED)].join(", ");
        if open.len() > MAX_QUEUES_NAMED {
            names += ", and more that `hearth queues` lists";
        }
        if open.is_empty() {
            format!("ask for a queue, since no queue is open to {}", self.user.name)
        } else {
            format!("use one of: {names}")
        }
    }
}

fn shortened(typed: &str) -> String {
    format!("{typed:.200}")
}
