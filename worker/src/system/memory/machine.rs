//! When the machine itself runs out of memory: whom the kernel kills, and how to know that it has.

use std::cell::Cell;
use std::fs;
use std::time::{Duration, Instant};

const SCORE_FILE: &str = "/proc/self/oom_score_adj";
/// In thousandths of the machine's memory. Work then goes before a daemon of any likely size.
const SCORE_RAISE: i32 = 500;
const MAX_SCORE: i32 = 1000;
pub(crate) const RECOUNT_INTERVAL: Duration = Duration::from_secs(2);

/// What is added to this process's score.
pub(crate) fn oom_score() -> i32 {
    fs::read_to_string(SCORE_FILE).ok().and_then(|score| score.trim().parse().ok()).unwrap_or(0)
}

/// Has the kernel kill this process and those that it starts before the worker. Needs no privilege.
pub(crate) fn raise_oom_score() {
    _ = fs::write(SCORE_FILE, MAX_SCORE.min(oom_score() + SCORE_RAISE).to_string());
}

/// Tells whether the kernel has lately killed some process for want of memory. It does not say which.
#[derive(Clone, Copy)]
pub(crate) struct RecentKills {
    /// The machine's count, at the last look but one and at the last.
    counts: [u64; 2],
}

impl RecentKills {
    /// Short tasks share one look, which would cost each a tenth of its start.
    pub(crate) fn start() -> Self {
        thread_local!(static SHARED: Cell<Option<(Instant, u64)>> = const { Cell::new(None) });
        let recent = SHARED.get().filter(|(at, _)| at.elapsed() < RECOUNT_INTERVAL);
        let (at, count) = recent.unwrap_or_else(|| (Instant::now(), kill_count()));
        SHARED.set(Some((at, count)));
        Self { counts: [count; 2] }
    }

    /// Call it every [`RECOUNT_INTERVAL`], so that an old kill is not blamed for a later death.
    pub(crate) fn recount(&mut self) {
        self.counts = [self.counts[1], kill_count()];
    }

    pub(crate) fn any(self) -> bool {
        kill_count() > self.counts[0]
    }
}

fn kill_count() -> u64 {
    let figures = fs::read_to_string("/proc/vmstat").unwrap_or_default();
    figures.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok()).unwrap_or(0)
}
