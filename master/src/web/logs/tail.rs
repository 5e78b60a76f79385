//! The end of the chosen logs. Each node's are read from the last one back, and all nodes' at the same time, so that a
//! slow worker holds up no other.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use hearth_common::protocol::LogId;
use hearth_common::view::ApplicationView;

use super::choice::{ChosenLog, LogQuery};
use super::gaps::Gaps;
use super::reader::Reader;
use crate::web::context::Caller;
use crate::web::error::{HttpError, HttpResult};

const NODES_AT_ONCE: usize = 32;
/// A partial reading opens no further log after this long. Most logs of standard error are empty, so the limit on
/// bytes alone would have it ask for each of a million.
const PARTIAL_TIME: Duration = Duration::from_secs(5);

pub(in crate::web) struct Tail {
    pub bytes: Vec<u8>,
    /// Whether something before it is left out.
    pub is_cut: bool,
    pub gaps: Gaps,
}

impl Tail {
    pub(in crate::web) async fn read(
        caller: &Caller,
        app: &ApplicationView,
        query: &LogQuery,
        limit: usize,
    ) -> HttpResult<Self> {
        let logs = &query.select(caller, app).await?;
        let (started, ends) = (Instant::now(), &RefCell::new(Ends::new(limit)));
        let read_node = |positions: Vec<usize>| async move {
            let (mut reader, mut failures) = (Reader::new(caller.clone(), app.id.clone(), query), Vec::new());
            for position in positions.into_iter().take_while(|position| ends.borrow().wants(*position)) {
                let end = match query.partial && started.elapsed() > PARTIAL_TIME {
                    true => Err(HttpError::invalid("there was no time for so many: open the whole log, or one task's")),
                    false => read_end(&mut reader, logs[position].id, limit).await,
                };
                match end {
                    Ok(end) => ends.borrow_mut().add(position, end),
                    Err(cause) => {
                        failures.push((position, cause));
                        if !query.partial {
                            break;
                        }
                    }
                }
            }
            failures
        };
        let failures: Vec<_> =
            stream::iter(by_node(logs)).map(read_node).buffer_unordered(NODES_AT_ONCE).concat().await;

        let (ends, mut gaps) = (ends.borrow(), Gaps::default());
        for (position, cause) in failures.into_iter().filter(|(position, _)| ends.wants(*position)) {
            if !query.partial {
                return Err(cause);
            }
            gaps.add(&logs[position], &cause);
        }
        Ok(Self { bytes: ends.bytes(), is_cut: ends.is_cut(), gaps })
    }
}

/// The positions of each node's logs, last first. The node that has the very last comes first.
fn by_node(logs: &[ChosenLog]) -> Vec<Vec<usize>> {
    let mut nodes: BTreeMap<_, Vec<usize>> = BTreeMap::new();
    for (position, log) in logs.iter().enumerate().rev() {
        nodes.entry(&log.node).or_default().push(position);
    }
    let mut nodes = Vec::from_iter(nodes.into_values());
    nodes.sort_by_key(|positions| Reverse(positions[0]));
    nodes
}

/// One byte more than `limit`, if the log has it, which shows that it is cut.
async fn read_end(reader: &mut Reader, log: LogId, limit: usize) -> HttpResult<Vec<u8>> {
    let mut end = VecDeque::new();
    reader.open(log).await?;
    while let Some(chunk) = reader.next().await? {
        end.extend(&chunk);
        end.drain(..end.len().saturating_sub(limit + 1));
    }
    Ok(end.into())
}

/// The ends of logs by position, which come in any order. It keeps only those that reach into the last `limit` bytes.
struct Ends {
    limit: usize,
    kept: BTreeMap<usize, Vec<u8>>,
    bytes: usize,
}

impl Ends {
    fn new(limit: usize) -> Self {
        Self { limit, kept: BTreeMap::new(), bytes: 0 }
    }

    fn is_cut(&self) -> bool {
        self.bytes > self.limit
    }

    /// False once later logs fill the limit.
    fn wants(&self, position: usize) -> bool {
        !self.is_cut() || self.kept.first_key_value().is_none_or(|(first, _)| position > *first)
    }

    fn add(&mut self, position: usize, end: Vec<u8>) {
        if !end.is_empty() {
            self.bytes += end.len();
            self.kept.insert(position, end);
        }
        while let Some(first) = self.kept.first_entry()
            && self.bytes - first.get().len() > self.limit
        {
            self.bytes -= first.remove().len();
        }
    }

    fn bytes(&self) -> Vec<u8> {
        self.kept.values().flatten().skip(self.bytes.saturating_sub(self.limit)).copied().collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn logs_that_come_in_any_order_give_the_end_of_all(
            logs in prop::collection::vec("[a-z]{0,6}", 8),
            order in Just(Vec::from_iter(0..8_usize)).prop_shuffle(),
            limit in 0..30_usize,
        ) {
            let mut ends = Ends::new(limit);
            for position in order {
                if ends.wants(position) {
                    ends.add(position, logs[position].clone().into());
                }
            }
            let all = logs.concat().into_bytes();
            prop_assert_eq!(ends.bytes(), &all[all.len().saturating_sub(limit)..]);
            prop_assert_eq!(ends.is_cut(), all.len() > limit);
        }
    }
}
