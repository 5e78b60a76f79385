//! The cluster's use over the last hour, for the page's charts. It is kept in memory alone.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use hearth_common::model::resources::Resources;
use hearth_common::protocol::{Refusal, call};
use hearth_common::time::Timestamp;
use hearth_common::view::QueueView;

use super::context::Caller;

pub(super) const WINDOW: Duration = Duration::from_secs(3_600);
const INTERVAL: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Usage {
    pub used: Resources,
    pub offered: Resources,
}

/// Each entry holds until the next.
#[derive(Default)]
pub(super) struct UsageHistory(Mutex<VecDeque<(Timestamp, Usage)>>);

impl UsageHistory {
    /// Runs until the master stops.
    pub(super) async fn sample(self: Arc<Self>, caller: Caller) {
        loop {
            if let Ok(usage) = measure(&caller).await {
                self.record(Timestamp::wall(), usage);
            }
            tokio::time::sleep(INTERVAL).await;
        }
    }

    pub(super) fn changes(&self) -> Vec<(Timestamp, Usage)> {
        self.lock().iter().cloned().collect()
    }

    fn record(&self, now: Timestamp, usage: Usage) {
        let mut changes = self.lock();
        if changes.back().is_none_or(|(_, last)| *last != usage) {
            changes.push_back((now, usage));
        }
        while changes.get(1).is_some_and(|(superseded, _)| *superseded <= now - WINDOW) {
            changes.pop_front();
        }
    }

    fn lock(&self) -> MutexGuard<'_, VecDeque<(Timestamp, Usage)>> {
        self.0.lock().expect("a panic aborts the process")
    }
}

/// From the queues and the members, which cost the master far less than a view of the whole cluster.
async fn measure(caller: &Caller) -> Result<Usage, Refusal> {
    let mut usage = Usage::default();
    for QueueView { used, .. } in caller.call(call::queues()).await?.iter().filter(|queue| !queue.name.contains('.')) {
        usage.used += &Resources::new(used.cores, used.memory);
    }
    for member in caller.call(call::workers()).await? {
        usage.offered += &Resources::new(member.worker.resources.cores, member.worker.resources.memory);
    }
    Ok(usage)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_keeps_the_changes_that_the_last_hour_needs() {
        let history = UsageHistory::default();
        let at = |minutes: u64| Timestamp::default() + Duration::from_secs(60 * (1_000 + minutes));
        for (minutes, cores) in [(0, 1), (10, 2), (20, 2), (30, 3), (80, 3)] {
            history.record(at(minutes), Usage { used: Resources::new(cores, 0), ..Usage::default() });
        }
        let kept: Vec<_> = history.changes().into_iter().map(|(time, usage)| (time, usage.used.cores)).collect();
        assert_eq!(kept, [(at(10), 2), (at(30), 3)]);
    }
}
