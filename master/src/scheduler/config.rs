//! The tree of queues that an operator asked for.

use std::collections::BTreeMap;

use super::queue_placement::PlacementPolicy;
use super::rules::QueueRules;

/// Where an application goes that names no queue.
pub(crate) const DEFAULT_QUEUE: &str = "default";
/// The path of the queue that holds all others.
pub(crate) const ROOT_PATH: &str = "";
const MAX_DEPTH: usize = 16;
const MAX_NAME_BYTES: usize = 64;

/// Rules by dotted path. The root, the queue `default` and every queue's parent are always there.
#[derive(Clone, Debug, PartialEq)]
pub struct QueueConfig {
    queues: BTreeMap<String, QueueRules>,
    /// With none, an application joins the queue that it names, or else `default`.
    placement: Option<Box<PlacementPolicy>>,
}

impl QueueConfig {
    /// Adds what `queues` leaves out, with default rules. The root's path is empty.
    pub fn new(queues: impl IntoIterator<Item = (String, QueueRules)>) -> Self {
        let mut queues: BTreeMap<String, QueueRules> = queues.into_iter().collect();
        queues.entry(DEFAULT_QUEUE.to_owned()).or_default();
        let parents: Vec<String> = queues.keys().flat_map(|path| lineage(path)).map(str::to_owned).collect();
        for parent in parents {
            queues.entry(parent).or_default();
        }
        Self { queues, placement: None }
    }

    pub(crate) fn with_placement(self, placement: Option<PlacementPolicy>) -> Self {
        Self { placement: placement.map(Box::new), ..self }
    }

    pub(super) fn placement(&self) -> Option<&PlacementPolicy> {
        self.placement.as_deref()
    }

    /// Whether the file has this queue, and it is not one for applications.
    pub(super) fn is_parent(&self, path: &str) -> bool {
        let first_inside = self.queues.range(format!("{path}.")..).next();
        path == ROOT_PATH
            || self.queues.get(path).is_some_and(|rules| rules.is_parent)
            || first_inside.is_some_and(|(inside, _)| parent_path(inside) == Some(path))
    }

    /// The rules of a queue that the file lacks, if it may be made on demand. None is made inside a leaf.
    pub(super) fn rules_on_demand(&self, path: &str) -> Option<QueueRules> {
        let placement = self.placement.as_ref().filter(|placement| placement.makes_queues())?;
        let nearest = lineage(path).find(|path| self.queues.contains_key(*path))?;
        (nearest != path && self.is_parent(nearest)).then(|| placement.rules_of(path))
    }

    /// By path, so that each parent stands before the queues inside it.
    pub(crate) fn queues(&self) -> &BTreeMap<String, QueueRules> {
        &self.queues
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

/// The path of the queue `name` inside `parent`, or why there can be none.
pub(crate) fn child_path(parent: &str, name: &str) -> Result<String, String> {
    let is_allowed = |letter: char| letter.is_alphanumeric() || "-_".contains(letter);
    if name.contains('.') {
        return Err("a name has no dots, so put one queue inside the other".to_owned());
    }
    if name.is_empty() || name.len() > MAX_NAME_BYTES || !name.chars().all(is_allowed) {
        return Err(format!("use 1 to {MAX_NAME_BYTES} letters, digits, '-' or '_'"));
    }
    if lineage(parent).count() > MAX_DEPTH {
        return Err(format!("queues may nest at most {MAX_DEPTH} deep"));
    }
    Ok(if parent == ROOT_PATH { name.to_owned() } else { format!("{parent}.{name}") })
}

/// Whether a queue could have this path.
pub(crate) fn check_path(path: &str) -> Result<(), String> {
    path.split('.').try_fold(ROOT_PATH.to_owned(), |parent, name| child_path(&parent, name)).map(drop)
}

/// YARN's `root.` may stand before a path.
pub(crate) fn without_root(path: &str) -> &str {
    path.strip_prefix("root.").unwrap_or(path)
}
