//! Two applications that want the same room, compared where their branches of the tree of queues part.

use hearth_common::model::resources::ResourceKind;
use hearth_common::view::Policy;

use crate::scheduler::amounts::Amounts;
use crate::scheduler::keys::{AppKey, Member, QueueKey, ROOT};
use crate::scheduler::ledger::Ledger;
use crate::scheduler::rank::{Contender, Merit};

pub(super) struct Contest<'a> {
    ledger: &'a Ledger,
    taker: AppKey,
    giver: AppKey,
    /// The lowest queue that holds both.
    common: QueueKey,
    /// The members of that queue which are or hold the taker and the giver.
    pub ours: Member,
    pub theirs: Member,
}

impl<'a> Contest<'a> {
    pub(super) fn new(ledger: &'a Ledger, taker: AppKey, giver: AppKey) -> Self {
        let (mut ours, mut theirs) = (Member::App(taker), Member::App(giver));
        let (mut above_ours, mut above_theirs) = (ledger.apps[taker].queue, ledger.apps[giver].queue);
        while above_ours != above_theirs {
            let (member, above) =
                if above_ours > above_theirs { (&mut ours, &mut above_ours) } else { (&mut theirs, &mut above_theirs) };
            *member = Member::Queue(*above);
            *above = ledger.queues[*above].parent.expect("only the root has no parent, and its key is the least");
        }
        Self { ledger, taker, giver, common: above_ours, ours, theirs }
    }

    /// Whether the fair order would serve the taker first, if it had `gain` more and the giver's side had `usage`.
    pub(super) fn taker_precedes(&self, gain: &Amounts, usage: &Amounts, contested: Option<&ResourceKind>) -> bool {
        self.would_precede(&self.ledger.claimed_by(self.ours).plus(gain), usage, contested)
    }

    /// The same, for any usage of the two sides.
    pub(super) fn would_precede(&self, ours: &Amounts, theirs: &Amounts, contested: Option<&ResourceKind>) -> bool {
        self.merit(self.ours, ours, contested) < self.merit(self.theirs, theirs, contested)
    }

    /// Whether the giver has only what the taker leaves, by priority, arrival under `fifo`, or a weight of 0.
    pub(super) fn taker_shuts_out(&self) -> bool {
        self.shuts_out(self.ours, self.theirs)
    }

    pub(super) fn giver_shuts_out(&self) -> bool {
        self.shuts_out(self.theirs, self.ours)
    }

    /// Whether the two are different users' in one queue, and an application of the taker's user with a higher priority
    /// waits. That one would take the room from the taker at once, and so have more than its user's share.
    pub(super) fn taker_yields_to_own_priority(&self) -> bool {
        self.ours == Member::Queue(self.ledger.apps[self.taker].queue) && self.ledger.is_behind_own_priority(self.taker)
    }

    /// Whether the taker may have room that is promised to the giver.
    pub(super) fn taker_outranks(&self) -> bool {
        let is_ours_short = self.is_below_minimum(self.ours, &self.ledger.claimed_by(self.ours));
        let is_theirs_short = self.is_below_minimum(self.theirs, &self.ledger.staying_with(self.theirs));
        !is_theirs_short && (is_ours_short || self.taker_shuts_out())
    }

    /// Whether each queue that holds both is below its minimum, but for the root.
    pub(super) fn is_guaranteed_above(&self) -> bool {
        let mut above = self.ledger.queues.lineage(self.common).filter(|queue| *queue != ROOT).map(Member::Queue);
        above.all(|queue| self.is_below_minimum(queue, &self.ledger.claimed_by(queue)))
    }

    /// Whether each queue that only the giver is in would have its minimum with this `usage`.
    pub(super) fn giver_keeps_minimums(&self, usage: impl Fn(Member) -> Amounts) -> bool {
        let queues = &self.ledger.queues;
        let own = queues.lineage(self.ledger.apps[self.giver].queue).take_while(|queue| *queue != self.common);
        let mut with_minimum = own.filter(|queue| queues[*queue].min.iter().next().is_some());
        with_minimum.all(|queue| queues.unmet_minimum(queue, &usage(Member::Queue(queue))).is_none())
    }

    fn shuts_out(&self, first: Member, second: Member) -> bool {
        let claimed = self.ledger.claimed_by(second);
        let contender = |member| self.contender(member, &claimed);
        contender(first).shuts_out(&contender(second), self.policy()) && !self.is_below_minimum(second, &claimed)
    }

    fn is_below_minimum(&self, member: Member, usage: &Amounts) -> bool {
        matches!(member, Member::Queue(queue) if self.ledger.queues.unmet_minimum(queue, usage).is_some())
    }

    fn merit(&self, member: Member, usage: &Amounts, contested: Option<&ResourceKind>) -> Merit {
        self.contender(member, usage).merit(self.policy(), self.ledger.queues.cluster(), contested)
    }

    fn contender<'b>(&'b self, member: Member, usage: &'b Amounts) -> Contender<'b> {
        self.ledger.contender(member, usage)
    }

    fn policy(&self) -> Policy {
        self.ledger.queues[self.common].policy
    }
}
