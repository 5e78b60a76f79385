//! The grounds for naming a victim. They differ in who may be named, who goes first, and when it is asked to go.

use std::cmp::Reverse;

use hearth_common::model::ids::ExecutorId;
use hearth_common::model::resources::ResourceKind;
use hearth_common::time::Timestamp;
use rustc_hash::FxHashMap;

use super::contest::Contest;
use super::preemption::Deficit;
use crate::scheduler::amounts::Amounts;
use crate::scheduler::executor::{Executor, NOT_YET, State};
use crate::scheduler::keys::{AppKey, AskKey, Member};
use crate::scheduler::ledger::{Kind, Ledger};

#[derive(Clone, Copy)]
pub(super) enum Ground<'a> {
    /// The fair order would serve the taker first even after the victim had gone. What moves on this ground therefore
    /// never moves back on it. The victims of `giver` are taken first.
    Surplus {
        giver: AppKey,
        /// Asks whose executors are more than the taker has a right to. It may not have them at one remove either, by
        /// taking from their sibling, which would then take from them.
        too_large: &'a [AskKey],
    },
    /// Shares smaller than an executor can only be had in turns. One executor of `giver` makes way for a taker that
    /// has none, where its owner would not let it end by itself.
    Swap {
        giver: AppKey,
    },
    /// The taker has waited longest, and anybody makes way who is not protected.
    Turn,
    Preemption(&'a Deficit<'a>),
}

/// What a search is about to take, and for whom.
pub(super) struct Taking {
    pub taker: AppKey,
    /// The cores that an elastic executor seeks beyond its least.
    pub growth: Amounts,
    amounts: FxHashMap<Member, Amounts>,
    executors: FxHashMap<AskKey, u32>,
}

/// The least is named first: by when it would be gone, whether it is busy, whether the ground would rather spare its
/// owner, and then the youngest.
pub(super) type Preference = (Timestamp, bool, bool, Reverse<(Timestamp, ExecutorId)>);

impl Taking {
    pub(super) fn new(taker: AppKey, growth: u128) -> Self {
        let (amounts, executors) = Default::default();
        Self { taker, growth: Amounts::of_cores(growth), amounts, executors }
    }

    pub(super) fn add(&mut self, ledger: &Ledger, victim: &Executor) {
        *self.executors.entry(victim.ask).or_default() += 1;
        for member in ledger.lineage(victim.ask.app) {
            *self.amounts.entry(member).or_default() += &victim.amounts;
        }
    }

    pub(super) fn remove(&mut self, ledger: &Ledger, victim: &Executor) {
        *self.executors.entry(victim.ask).or_default() -= 1;
        for member in ledger.lineage(victim.ask.app) {
            *self.amounts.entry(member).or_default() -= &victim.amounts;
        }
    }

    /// What is left of a member's `usage` after this, and after `loss`.
    pub(super) fn left(&self, member: Member, usage: &Amounts, loss: &Amounts) -> Amounts {
        let mut left = usage.saturating_sub(loss);
        if let Some(taken) = self.amounts.get(&member) {
            left.saturating_sub_assign(taken);
        }
        left
    }

    fn executors_of(&self, ask: AskKey) -> u32 {
        self.executors.get(&ask).copied().unwrap_or(0)
    }

    fn is_empty(&self) -> bool {
        self.executors.values().all(|taken| *taken == 0)
    }
}

impl Ground<'_> {
    pub(super) fn kind(self) -> Kind {
        match self {
            Self::Surplus { .. } | Self::Swap { .. } => Kind::Share,
            Self::Turn => Kind::Turn,
            Self::Preemption(_) => Kind::Preemption,
        }
    }

    /// Whether the victim's promise is simply cancelled, since the taker outranks it.
    pub(super) fn cancels(self, ledger: &Ledger, taker: AppKey, victim: &Executor) -> bool {
        let Some(promise) = victim.promise() else { return false };
        let contest = Contest::new(ledger, taker, victim.ask.app);
        match (ledger.promises[&promise].kind, self) {
            (Kind::Preemption, _) => false,
            (Kind::Share, _) | (Kind::Turn, Self::Preemption(_)) => contest.taker_outranks(),
            // The turn's room may come from anywhere, so a minimum among siblings gives no right to it.
            (Kind::Turn, _) => contest.taker_outranks() && (contest.taker_shuts_out() || contest.is_guaranteed_above()),
        }
    }

    /// Whether the victim may be named too, while the taker lacks `lack`.
    pub(super) fn allows(self, ledger: &Ledger, taking: &Taking, victim: &Executor, lack: &Amounts) -> bool {
        if victim.ask.app == taking.taker {
            return false;
        }
        // A driver waits for executors, perhaps for the very room that a promise would hold until it has gone.
        if ledger.is_driver(victim) && !matches!(self, Self::Preemption(_)) {
            return self.cancels(ledger, taking.taker, victim);
        }
        if victim.promise().is_some() {
            let will_go = ledger.apps[victim.ask.app].is_job || ledger.apps[victim.ask.app].time_limit.is_some();
            let may_wait = matches!(self, Self::Turn) && will_go && !is_protected(ledger, taking, victim);
            return may_wait || self.cancels(ledger, taking.taker, victim);
        }
        let owner = &ledger[victim.ask];
        let can_be_asked = owner.can_spare(taking.executors_of(victim.ask) + 1);
        match self {
            Self::Surplus { .. } => self.allows_loss(ledger, taking, victim.ask, &victim.amounts, lack),
            Self::Swap { giver } => {
                let would_stay = owner.total.exceeds(owner.held) || owner.work.idle.contains(&victim.id);
                victim.ask.app == giver
                    && would_stay
                    && taking.is_empty()
                    && self.allows_loss(ledger, taking, victim.ask, &victim.amounts, lack)
            }
            Self::Turn if can_be_asked => owner.work.last_start.is_some() || !is_protected(ledger, taking, victim),
            Self::Turn => ledger.apps[victim.ask.app].deadline.is_some(),
            Self::Preemption(deficit) => deficit.may_kill(ledger, taking, victim),
        }
    }

    /// The part of a surplus or a swap that does not depend on which of the ask's executors goes.
    pub(super) fn allows_loss(
        self,
        ledger: &Ledger,
        taking: &Taking,
        ask: AskKey,
        loss: &Amounts,
        lack: &Amounts,
    ) -> bool {
        let (owner, taken) = (&ledger[ask], taking.executors_of(ask) + 1);
        let breaks_gang = owner.gang_size() > 1 && owner.held - owner.named == owner.gang_size() + taken - 1;
        if !owner.can_spare(taken) || breaks_gang {
            return false;
        }
        // GPUs are divided among those who want them, however many cores each has besides.
        let contested = lack.named.keys().find(|name| loss.named.contains_key(*name)).cloned().map(ResourceKind::Named);
        let contest = Contest::new(ledger, taking.taker, ask.app);
        let left = |member, loss: &Amounts| taking.left(member, &ledger.staying_with(member), loss);
        let precedes =
            |loss: &Amounts| contest.taker_precedes(&taking.growth, &left(contest.theirs, loss), contested.as_ref());
        match self {
            Self::Swap { .. } => {
                let would_stay = owner.total.exceeds(owner.held) || !owner.work.idle.is_empty();
                would_stay
                    && !contest.taker_yields_to_own_priority()
                    && precedes(&Amounts::NOTHING)
                    && contest.giver_keeps_minimums(|member| left(member, loss))
            }
            Self::Surplus { too_large, .. } if contested.is_none() => {
                let would_be_next = |other: &AskKey| {
                    let next = Contest::new(ledger, ask.app, other.app);
                    next.would_precede(&left(next.ours, loss), &left(next.theirs, &ledger[*other].shape), None)
                };
                let is_sibling = |other: &&AskKey| other.app != ask.app && ledger.is_within(other.app, contest.theirs);
                precedes(loss) && !too_large.iter().filter(is_sibling).any(would_be_next)
            }
            Self::Surplus { .. } | Self::Turn | Self::Preemption(_) => precedes(loss),
        }
    }

    /// When the victim's application is to be asked for it, if it can be.
    pub(super) fn recall_at(self, ledger: &Ledger, taking: &Taking, victim: &Executor) -> Option<Timestamp> {
        let (owner, taken) = (&ledger[victim.ask], taking.executors_of(victim.ask) + 1);
        if victim.state != State::Running {
            return ledger.apps[victim.ask.app].is_job.then_some(NOT_YET);
        }
        // An application's last executor has its turn in full, even if it is larger than the share.
        let is_spare = matches!(self, Self::Surplus { .. }) && owner.held - owner.named > taken;
        let end_of_turn = ledger.now.max(victim.started + ledger.options.turn);
        owner.can_spare(taken).then_some(if is_spare { ledger.now } else { end_of_turn })
    }

    /// `end` is when the victim would be gone at the latest.
    pub(super) fn preference(
        self,
        ledger: &Ledger,
        taking: &Taking,
        it: &Executor,
        end: Option<Timestamp>,
    ) -> Preference {
        let is_busy = it.state == State::Running && !ledger[it.ask].work.idle.contains(&it.id);
        let (end, is_spared) = match self {
            Self::Surplus { giver, .. } | Self::Swap { giver } => (NOT_YET, it.ask.app != giver),
            Self::Turn => (end.unwrap_or(NOT_YET), !is_ahead_of(ledger, taking.taker, it.ask.app)),
            Self::Preemption(deficit) => {
                // Drivers go last.
                let end = if ledger.is_driver(it) { NOT_YET } else { Timestamp::default() };
                (end, !deficit.is_over_share(ledger, it.ask.app))
            }
        };
        (end, is_busy, is_spared, Reverse((it.started, it.id)))
    }
}

pub(super) fn is_ahead_of(ledger: &Ledger, taker: AppKey, giver: AppKey) -> bool {
    let contest = Contest::new(ledger, taker, giver);
    contest.taker_precedes(&Amounts::NOTHING, &ledger.staying_with(contest.theirs), None)
}

/// Whether not even a turn may take the victim: its queue needs it for its minimum, or the taker has no share beside it.
fn is_protected(ledger: &Ledger, taking: &Taking, victim: &Executor) -> bool {
    let contest = Contest::new(ledger, taking.taker, victim.ask.app);
    let loss = if victim.promise().is_some() { &Amounts::NOTHING } else { &*victim.amounts };
    let left = |member| taking.left(member, &ledger.staying_with(member), loss);
    contest.giver_shuts_out() || contest.taker_yields_to_own_priority() || !contest.giver_keeps_minimums(left)
}
