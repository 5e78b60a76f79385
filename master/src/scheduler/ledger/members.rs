//! Reads a queue's books and an application's alike.

use std::borrow::Cow;
use std::iter;
use std::sync::Arc;

use super::Ledger;
use crate::scheduler::amounts::Amounts;
use crate::scheduler::cohorts::Request;
use crate::scheduler::keys::{AppKey, AskKey, Member};
use crate::scheduler::rank::Contender;

impl Ledger {
    /// The application, and each queue above it up to the root.
    pub(in crate::scheduler) fn lineage(&self, app: AppKey) -> impl Iterator<Item = Member> {
        iter::once(Member::App(app)).chain(self.queues.lineage(self.apps[app].queue).map(Member::Queue))
    }

    pub(in crate::scheduler) fn is_within(&self, app: AppKey, member: Member) -> bool {
        match member {
            Member::Queue(queue) => self.queues_over(app).any(|own| own == queue),
            Member::App(other) => other == app,
        }
    }

    /// Whether its user competes with others in the queue, and has an application of a higher priority in line there.
    pub(in crate::scheduler) fn is_behind_own_priority(&self, key: AppKey) -> bool {
        let app = &self.apps[key];
        let first = self.queues[app.queue].line.first().filter(|_| self.queues.has_rival_users(app.queue));
        matches!(first, Some((_, Member::App(first))) if self.apps[*first].priority > app.priority)
    }

    /// What an application waits for, if others could wait for just the same.
    pub(in crate::scheduler) fn cohort_of(&self, member: Member) -> Option<Arc<Request>> {
        let Member::App(app) = member else { return None };
        self.apps[app].position.as_ref()?.cohort.as_ref().map(|(request, _)| Arc::clone(request))
    }

    /// The ask of the application's cohort that has the shortest time limit.
    pub(in crate::scheduler) fn shortest_of_cohort(&self, app: AppKey) -> Option<AskKey> {
        let shortest = self.cohorts.shortest(&*self.cohort_of(Member::App(app))?)?;
        self.apps[shortest].ask_keys(shortest).find(|ask| self[*ask].in_line_for.is_some())
    }

    pub(in crate::scheduler) fn used_by(&self, member: Member) -> &Amounts {
        match member {
            Member::Queue(queue) => &self.queues[queue].used,
            Member::App(app) => &self.apps[app].used,
        }
    }

    /// What it uses or is promised. A taker is judged by this.
    pub(in crate::scheduler) fn claimed_by(&self, member: Member) -> Cow<'_, Amounts> {
        match member {
            Member::Queue(queue) => self.queues[queue].claimed(),
            Member::App(app) => self.apps[app].claimed(),
        }
    }

    /// What it uses and is not to give up. A giver is judged by this.
    pub(in crate::scheduler) fn staying_with(&self, member: Member) -> Amounts {
        match member {
            Member::Queue(queue) => self.queues[queue].used.saturating_sub(&self.queues[queue].going),
            Member::App(app) => self.apps[app].used.saturating_sub(&self.apps[app].going),
        }
    }

    pub(in crate::scheduler) fn contender<'a>(&'a self, member: Member, usage: &'a Amounts) -> Contender<'a> {
        match member {
            Member::Queue(queue) => self.queues[queue].contender(usage),
            Member::App(app) => self.apps[app].contender(usage),
        }
    }
}
