//! The queue file that is in force. Each master may have one, and the cluster follows whichever changed last.

use std::collections::BTreeMap;

use hearth_common::model::ids::MasterId;
use hearth_common::protocol::QueueOffer;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct QueuesRecord {
    /// Empty for the queue `default` alone.
    pub text: String,
    source: Option<MasterId>,
    /// The hash of what each master offered last, so that one which restarts with a stale file undoes nothing.
    offered: BTreeMap<MasterId, String>,
    /// What is wrong with each master's file. It is stored so that the next leader knows it too.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    mistakes: BTreeMap<MasterId, String>,
}

impl QueuesRecord {
    /// A master that is started without its file takes its queues away only if it `is_alone`.
    pub fn after(&self, QueueOffer { from, text, mistake }: &QueueOffer, is_alone: bool) -> Self {
        let mut next = self.clone();
        next.mistakes.remove(from);
        next.mistakes.extend(mistake.clone().map(|mistake| (*from, mistake)));
        match text {
            Some(text) => {
                let hash = blake3::hash(text.as_bytes()).to_string();
                if next.offered.insert(*from, hash.clone()) != Some(hash) {
                    (next.text, next.source) = (text.clone(), Some(*from));
                }
            }
            None => {
                next.offered.remove(from);
                if next.source.take_if(|source| source == from).is_some() && is_alone {
                    next.text.clear();
                }
            }
        }
        next
    }

    pub fn mistake_of(&self, master: MasterId) -> Option<&str> {
        self.mistakes.get(&master).map(String::as_str)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_file_that_changed_last_is_in_force() {
        let steps = [
            ("a first file", 1, Some("a"), true, "a"),
            ("an only master without its file", 1, None, true, ""),
            ("the file again", 1, Some("a"), true, "a"),
            ("a standby with no file", 2, None, false, "a"),
            ("a standby's new file", 2, Some("b"), false, "b"),
            ("a restart with a stale file", 1, Some("a"), false, "b"),
            ("an edit", 1, Some("c"), false, "c"),
            ("one of several without its file", 1, None, false, "c"),
            ("the last one left", 1, None, true, "c"),
        ];
        let mut record = QueuesRecord::default();
        for (step, from, text, is_alone, in_force) in steps {
            record =
                record.after(&QueueOffer { from: from.into(), text: text.map(str::to_owned), mistake: None }, is_alone);
            assert_eq!(record.text, in_force, "{step}");
        }
    }
}
