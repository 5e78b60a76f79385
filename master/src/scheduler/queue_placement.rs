//! YARN's placement rules, which find an application's queue from what it asks for and whose it is.

use std::collections::BTreeMap;

use hearth_common::model::user::{Name, User};

use super::config::{DEFAULT_QUEUE, QueueConfig, parent_path, without_root};
use super::rules::{Limits, QueueRules};

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct PlacementPolicy {
    /// The first that gives a queue decides. An application that passes them all is rejected.
    pub rules: Vec<PlacementRule>,
    /// Those of a queue that is made on demand.
    pub defaults: QueueRules,
    /// By parent: the maximum of each queue that is made on demand directly inside it, in place of the default.
    pub child_maximums: BTreeMap<String, Limits>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct PlacementRule {
    pub named_after: NamedAfter,
    /// The rule applies even where the file lacks the queue.
    pub creates: bool,
    /// Gives the queue that holds this rule's. With none, that is the root.
    pub parent: Option<Box<PlacementRule>>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum NamedAfter {
    Request,
    User,
    PrimaryGroup,
    /// The first of the user's groups for which the file has a queue.
    GroupWithQueue,
    Path(String),
}

impl PlacementPolicy {
    pub(crate) fn makes_queues(&self) -> bool {
        self.rules.iter().any(|rule| rule.creates)
    }

    pub(super) fn rules_of(&self, path: &str) -> QueueRules {
        let max = parent_path(path).and_then(|parent| self.child_maximums.get(parent)).unwrap_or(&self.defaults.max);
        QueueRules { max: max.clone(), ..self.defaults.clone() }
    }

    /// A path, which may be of a queue that is closed, or that cannot be made.
    pub(super) fn place(&self, config: &QueueConfig, requested: Option<&str>, user: &User) -> Option<String> {
        // YARN's clients say `default` where their user has said nothing.
        let requested = requested.filter(|typed| *typed != DEFAULT_QUEUE).map(without_root);
        if let Some(path) = requested.filter(|path| user.is_admin() && config.queues().contains_key(*path)) {
            return Some(path.to_owned());
        }
        self.rules.iter().find_map(|rule| rule.place(config, requested, user))
    }
}

impl PlacementRule {
    /// Whether no application gets past it.
    pub(crate) fn is_final(&self) -> bool {
        match self.named_after {
            NamedAfter::Path(_) => true,
            NamedAfter::User => self.creates && self.parent.is_none(),
            NamedAfter::Request | NamedAfter::PrimaryGroup | NamedAfter::GroupWithQueue => false,
        }
    }

    fn place(&self, config: &QueueConfig, requested: Option<&str>, user: &User) -> Option<String> {
        let exists = |path: &String| config.queues().contains_key(path);
        let prefix = match &self.parent {
            Some(rule) => {
                rule.place(config, requested, user).filter(|path| !exists(path) || config.is_parent(path))? + "."
            }
            None => String::new(),
        };
        let path_for = |name: &Name| prefix.clone() + &name.as_str().replace('.', "_dot_").replace('@', "_at_");
        let groups = || user.groups.iter();
        let path = match &self.named_after {
            NamedAfter::Request => requested?.to_owned(),
            NamedAfter::User => path_for(&user.name),
            NamedAfter::PrimaryGroup => path_for(groups().next()?),
            // A login has no private group to stand first, as a Unix account has, so its first group counts too.
            NamedAfter::GroupWithQueue => groups().skip(1).chain(groups().next()).map(path_for).find(exists)?,
            NamedAfter::Path(path) if self.creates || exists(path) => path.clone(),
            NamedAfter::Path(_) => DEFAULT_QUEUE.to_owned(),
        };
        (self.creates || exists(&path)).then_some(path)
    }
}
