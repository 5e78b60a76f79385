//! The queues read so far, and the checks that both formats share.

use std::collections::BTreeMap;

use hearth_common::model::user::AccessList;
use hearth_common::text::printable;
use hearth_common::view::Policy;

use crate::scheduler::{
    DEFAULT_QUEUE, Limit, PlacementPolicy, QueueConfig, QueueRules, ROOT_PATH, child_path, parent_path,
};

const MAX_QUEUES: usize = 2_000;
const MAX_NAMES_IN_A_LIST: usize = 1_000;
const MAX_WARNINGS: usize = 100;
/// Weights further apart than these would be lost to rounding.
const WEIGHTS: (f64, f64) = (1e-6, 1e9);
/// How much of the user's text a message repeats.
const MAX_QUOTED_CHARS: usize = 80;

/// A mistake, at a byte offset.
#[derive(Debug)]
pub(super) struct Problem {
    pub at: usize,
    pub message: String,
}

impl Problem {
    pub(super) fn new(at: usize, message: impl Into<String>) -> Self {
        Self { at, message: message.into() }
    }
}

/// The offsets of a text's line ends.
pub(super) struct Lines(Vec<usize>);

impl Lines {
    pub(super) fn new(text: &str) -> Self {
        Self(text.match_indices('\n').map(|(at, _)| at).collect())
    }

    pub(super) fn at(&self, offset: usize) -> usize {
        self.0.partition_point(|end| *end < offset) + 1
    }
}

#[derive(Debug)]
pub(super) struct Draft {
    /// By path, with the offset at which each is first named.
    queues: BTreeMap<String, (usize, QueueRules)>,
    /// The offset at which each was first given, and how often it was.
    warnings: BTreeMap<String, (usize, usize)>,
    pub placement: Option<PlacementPolicy>,
}

impl Default for Draft {
    fn default() -> Self {
        let queues = [ROOT_PATH, DEFAULT_QUEUE].map(|path| (path.to_owned(), (0, QueueRules::default())));
        Self { queues: queues.into(), warnings: BTreeMap::new(), placement: None }
    }
}

impl Draft {
    /// The path of the queue `name` inside `parent`. It may have been named before.
    pub(super) fn add(&mut self, parent: &str, name: &str, at: usize) -> Result<String, Problem> {
        let path = child_path(parent, name)
            .map_err(|fault| Problem::new(at, format!("{} cannot name a queue: {fault}", quoted(name))))?;
        let (first, _) = self.queues.entry(path.clone()).or_default();
        if *first == 0 {
            *first = at;
        }
        if self.queues.len() - 1 > MAX_QUEUES {
            return Err(Problem::new(at, format!("there may be at most {MAX_QUEUES} queues")));
        }
        Ok(path)
    }

    pub(super) fn rules(&mut self, path: &str) -> &mut QueueRules {
        &mut self.queues.get_mut(path).expect("a queue is added before it is set").1
    }

    pub(super) fn all_rules(&mut self) -> impl Iterator<Item = (&str, &mut QueueRules)> {
        self.queues.iter_mut().map(|(path, (_, rules))| (path.as_str(), rules))
    }

    pub(super) fn has(&self, path: &str) -> bool {
        self.queues.contains_key(path)
    }

    pub(super) fn has_children(&self, path: &str) -> bool {
        self.queues.range(format!("{path}.")..).next().is_some_and(|(next, _)| parent_path(next) == Some(path))
    }

    /// Equal warnings are given once.
    pub(super) fn warn(&mut self, at: usize, message: impl Into<String>) {
        self.warnings.entry(message.into()).or_insert((at, 0)).1 += 1;
    }

    /// Gives `default` to the queues that state no policy.
    pub(super) fn settle_policies(&mut self, default: Option<Policy>) {
        for (path, (at, rules)) in self.queues.clone() {
            if rules.policy == Some(Policy::Fifo) && (path == ROOT_PATH || self.has_children(&path)) {
                self.warn(at, "fifo orders only applications, so a queue that holds queues uses fair");
            }
            self.rules(&path).policy = rules.policy.or(default);
        }
    }

    pub(super) fn finish(mut self, lines: &Lines) -> (QueueConfig, Vec<String>) {
        for (path, (at, rules)) in self.queues.clone() {
            for (kind, min) in &rules.min.0 {
                let is_above = match (min, rules.max.0.get(kind)) {
                    (Limit::Amount(min), Some(Limit::Amount(max))) => min > max,
                    (Limit::Percent(min), Some(Limit::Percent(max))) => min > max,
                    _ => false,
                };
                if is_above {
                    self.warn(at, format!("queue {path} has a minimum of {kind} above its maximum, which wins"));
                }
            }
        }
        let mut warnings: Vec<_> =
            self.warnings.into_iter().map(|(message, (at, times))| (at, message, times)).collect();
        warnings.sort();
        let word = |(at, message, times): &(usize, String, usize)| {
            let others = if *times > 1 { format!(" and {} more", times - 1) } else { String::new() };
            format!("line {}{others}: {}", lines.at(*at), printable(message))
        };
        let mut worded: Vec<String> = warnings.iter().take(MAX_WARNINGS).map(word).collect();
        if warnings.len() > MAX_WARNINGS {
            worded.push(format!("{} more warnings are not shown", warnings.len() - MAX_WARNINGS));
        }
        let config = QueueConfig::new(self.queues.into_iter().map(|(path, (_, rules))| (path, rules)));
        (config.with_placement(self.placement), worded)
    }
}

pub(super) fn weight(number: Option<f64>) -> Result<f64, String> {
    let (least, most) = WEIGHTS;
    let weight = number.filter(|number| *number == 0.0 || (least..=most).contains(number));
    weight.map(f64::abs).ok_or_else(|| format!("write 0, or a number from {least} to {most}, such as 2.5"))
}

pub(super) fn bounded(list: AccessList) -> Result<AccessList, String> {
    if list.users.len() + list.groups.len() > MAX_NAMES_IN_A_LIST {
        return Err(format!("a list may have {MAX_NAMES_IN_A_LIST} names, so put these users in a group"));
    }
    Ok(list)
}

/// `number` is what stands before the percent sign.
pub(super) fn percent(number: &str) -> Result<Limit, String> {
    let percent = number.trim().parse().ok().filter(|percent| (0.0..=100.0).contains(percent));
    percent.map(Limit::Percent).ok_or_else(|| "a percentage runs from 0% to 100%".to_owned())
}

pub(super) fn shortened(text: &str) -> String {
    match text.char_indices().nth(MAX_QUOTED_CHARS) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}

pub(super) fn quoted(text: &str) -> String {
    format!("{:?}", shortened(text))
}
