//! The changes that were made lately, so that one which is asked for again, of this leader or the next, happens once.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use hearth_common::access::Principal;
use hearth_common::model::ids::RequestId;
use hearth_common::protocol::Answer;

use super::context::Context;
use super::journal::Urgency;
use crate::records::{KeptAnswer, Receipt};

const LIFE: Duration = Duration::from_secs(3_600);
const MAX_RECEIPTS: usize = 10_000;

/// It holds the caller's name, so that nobody gets another's answer.
#[derive(Clone)]
pub(super) struct ReceiptKey(String);

impl ReceiptKey {
    pub(super) fn new(caller: &Principal, RequestId(id): RequestId) -> Self {
        Self(format!("{} {}", hex::encode(id), caller.user().map_or("", |user| user.name.as_str())))
    }
}

pub(super) struct Receipts {
    by_key: BTreeMap<String, Receipt>,
    oldest_first: VecDeque<String>,
}

impl Receipts {
    pub(super) fn restore(mut stored: Vec<(String, Receipt)>) -> Self {
        stored.sort_by_key(|(_, receipt)| receipt.at);
        Self { oldest_first: stored.iter().map(|(key, _)| key.clone()).collect(), by_key: stored.into_iter().collect() }
    }

    pub(super) fn find(&self, ReceiptKey(key): &ReceiptKey) -> Option<&KeptAnswer> {
        Some(&self.by_key.get(key)?.answer)
    }

    /// Call it before the answer is sent. The receipt then shares a batch with the change.
    pub(super) fn keep(&mut self, ReceiptKey(key): ReceiptKey, answer: &Answer, cx: &mut Context) {
        let answer = match answer {
            Answer::Application(view) => KeptAnswer::Application(view.id.clone()),
            Answer::Resumed(epoch) => KeptAnswer::Resumed(*epoch),
            Answer::Issued(credential) => KeptAnswer::Issued(credential.clone()),
            _ => KeptAnswer::Done,
        };
        let receipt = Receipt { at: cx.wall(), answer };
        let stored = &mut cx.journal.facts(Urgency::Binding).receipts;
        while let Some(oldest) = self.oldest_first.front()
            && (self.by_key.len() >= MAX_RECEIPTS || receipt.at.since(self.by_key[oldest].at) > LIFE)
        {
            self.by_key.remove(oldest);
            stored.extend(self.oldest_first.pop_front().map(|oldest| (oldest, None)));
        }
        stored.insert(key.clone(), Some(receipt.clone()));
        self.by_key.insert(key.clone(), receipt);
        self.oldest_first.push_back(key);
    }
}
