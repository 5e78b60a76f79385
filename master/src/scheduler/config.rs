//! The tree of queues that an operator asked for.

use std::collections::BTreeMap;

use super::rules::QueueRules;

/// Where an application goes that names no queue.
pub(crate) const DEFAULT_QUEUE: &str = "default";
/// The path of the queue that holds all others.
pub(crate) const ROOT_PATH: &str = "";

/// Rules by dotted path. The root, the queue `default` and every queue's parent are always there.
#[derive(Clone, Debug, PartialEq)]
pub struct QueueConfig(BTreeMap<String, QueueRules>);

impl QueueConfig {
    /// Adds what `queues` leaves out, with default rules. The root's path is empty.
    pub fn new(queues: impl IntoIterator<Item = (String, QueueRules)>) -> Self {
        let mut queues: BTreeMap<String, QueueRules> = queues.into_iter().collect();
        queues.entry(DEFAULT_QUEUE.to_owned()).or_default();
        let parents: Vec<String> = queues.keys().flat_map(|path| lineage(path)).map(str::to_owned).collect();
        for parent in parents {
            queues.entry(parent).or_default();
        }
        Self(queues)
    }

    /// By path, so that each parent stands before the queues inside it.
    pub(crate) fn queues(&self) -> &BTreeMap<String, QueueRules> {
        &self.0
    }
}

impl Default for QueueConfig {
    fn default() -> Self {
        Self::new([])
    }
}

pub(crate) fn parent_path(path: &str) -> Option<&str> {
    (path != ROOT_PATH).then(|| path.rsplit_once('.').map_or(ROOT_PATH, |(parent, _)| parent))
}

/// `path`, its parent, and so on up to the root.
pub(crate) fn lineage(path: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(path), |path| parent_path(path))
}
