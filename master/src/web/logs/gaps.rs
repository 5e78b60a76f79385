//! The logs that a partial reading has left out.

use std::collections::BTreeMap;

use hearth_common::text::count;

use super::choice::ChosenLog;
use crate::web::error::HttpError;

/// By node: how many, and why the first could not be read.
#[derive(Default)]
pub(in crate::web) struct Gaps(BTreeMap<Option<String>, (u64, String)>);

impl Gaps {
    pub(super) fn add(&mut self, log: &ChosenLog, cause: &HttpError) {
        self.0.entry(log.node.clone()).or_insert_with(|| (0, cause.to_string())).0 += 1;
    }

    pub(in crate::web) fn sentences(&self) -> Vec<String> {
        let sentence = |(node, (logs, cause)): (&Option<String>, &(u64, String))| match node {
            Some(node) => format!("{} on {node}: {cause}", count(*logs, "log")),
            None => cause.clone(),
        };
        self.0.iter().map(sentence).collect()
    }

    /// For the end of a log's bytes.
    pub(in crate::web) fn lines(&self) -> String {
        self.sentences().iter().map(|gap| not_whole(gap)).collect()
    }
}

pub(super) fn not_whole(gap: &str) -> String {
    format!("\n[hearth: this log is not whole: {gap}]\n")
}
