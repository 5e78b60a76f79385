//! Asks that hold out for certain workers. They leave the line, and cost a pass nothing, until one of those
//! workers has room or the wait is over.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use hearth_common::time::Timestamp;

use super::keys::{AppKey, AskKey, WorkerKey};

const FIRST_ASK: AskKey = AskKey { app: AppKey(0), profile: 0 };

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Site {
    Worker(WorkerKey),
    Rack(Arc<str>),
}

#[derive(Clone, Debug)]
pub(super) struct Wait {
    pub sites: Vec<Site>,
    pub until: Timestamp,
    /// It also ends when the cluster has made this many grants.
    pub until_grants: u64,
}

#[derive(Debug, Default)]
pub(super) struct Waits {
    by_ask: BTreeMap<AskKey, Wait>,
    by_site: BTreeSet<(Site, AskKey)>,
    by_time: BTreeSet<(Timestamp, AskKey)>,
    by_grants: BTreeSet<(u64, AskKey)>,
}

impl Waits {
    pub(super) fn begin(&mut self, ask: AskKey, wait: Wait) {
        self.by_site.extend(wait.sites.iter().map(|site| (site.clone(), ask)));
        self.by_time.insert((wait.until, ask));
        self.by_grants.insert((wait.until_grants, ask));
        self.by_ask.insert(ask, wait);
    }

    pub(super) fn end(&mut self, ask: AskKey) {
        let Some(wait) = self.by_ask.remove(&ask) else { return };
        self.by_time.remove(&(wait.until, ask));
        self.by_grants.remove(&(wait.until_grants, ask));
        for site in wait.sites {
            self.by_site.remove(&(site, ask));
        }
    }

    pub(super) fn of(&self, ask: AskKey) -> Option<&Wait> {
        self.by_ask.get(&ask)
    }

    /// One of the asks that wait for `site`.
    pub(super) fn for_site(&self, site: &Site) -> Option<AskKey> {
        let (found, ask) = self.by_site.range((site.clone(), FIRST_ASK)..).next()?;
        (found == site).then_some(*ask)
    }

    /// One of the asks that have waited enough.
    pub(super) fn expired(&self, now: Timestamp, grants: u64) -> Option<AskKey> {
        let by_time = self.by_time.first().filter(|(until, _)| *until <= now).map(|(_, ask)| *ask);
        by_time.or_else(|| self.by_grants.first().filter(|(until, _)| *until <= grants).map(|(_, ask)| *ask))
    }

    pub(super) fn next_deadline(&self) -> Option<Timestamp> {
        self.by_time.first().map(|(until, _)| *until)
    }
}
