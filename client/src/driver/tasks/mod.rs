//! Runs a plan's tasks. One state, [`Scheduler`], with one file for each of its concerns.
//!
//! Handlers change what they must and note what is due. [`Scheduler::advance`] then works the consequences through:
//! which tasks are needed, where they run, and how many executors that takes.

mod attempts;
mod barrier;
mod delivery;
mod demand;
mod dispatch;
mod executors;
mod folders;
mod launch;
mod lineage;
mod outlet;
mod retries;
mod scaling;
mod stages;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use hearth_common::application::Outcome;
use hearth_common::ids::{AppId, AttemptId, Epoch, ExecutorId, ProfileId, StageId};
use hearth_common::time::Timestamp;

use self::attempts::Attempt;
use self::barrier::Gang;
use self::delivery::Deliveries;
use self::demand::Requests;
use self::outlet::Outlet;
use self::scaling::Scaling;
use super::cluster::Cluster;
use super::dag::{Dag, Shape, Sink};
use super::effect::Effect;
use super::pool::Pool;
use super::report::Summary;
use super::stage::{Phase, Stage, Stages};
use super::stream::Stream;
use crate::plan::{Plan, Printing};

/// A driver's hold on its application.
#[derive(Debug)]
pub(super) struct Tenure {
    pub app: AppId,
    pub epoch: Epoch,
    pub lease: Duration,
}

#[derive(Debug)]
pub(super) struct Scheduler {
    plan: Plan,
    tenure: Option<Tenure>,
    /// False until the master has answered and the history is read.
    has_started: bool,
    cluster: Cluster,
    pool: Pool,
    profiles: Vec<Profile>,
    stages: Stages,
    unfinished_stages: usize,
    /// Stages with pending tasks whose input may be missing.
    lineage_due: BTreeSet<StageId>,
    /// Stages whose state may have to change.
    unsettled: BTreeSet<StageId>,
    attempts: BTreeMap<AttemptId, Attempt>,
    gangs: BTreeMap<StageId, Gang>,
    deliveries: Deliveries,
    /// The stage whose only task is printed as it runs.
    streamed: Option<StageId>,
    stream: Stream,
    /// How many steps of each stage's output folder are under way.
    folder_steps: BTreeMap<StageId, u32>,
    requests: Requests,
    /// Nothing is launched until the master has stored this many events.
    history_fence: u64,
    /// Why the first stage failed that did so for a reason of its own.
    stage_failure: Option<String>,
    outcome: Option<Outcome>,
    is_output_closed: bool,
    has_warned_of_folder: bool,
    summary: Summary,
    out: Outlet,
}

/// The tasks and executors of one size.
#[derive(Debug)]
struct Profile {
    shape: Shape,
    /// The stages that have a task set, as (job, stage): FIFO order.
    sets: BTreeSet<(StageId, StageId)>,
    /// Executors on which a slot has come free since the last round.
    fresh: BTreeSet<ExecutorId>,
    /// Whether slots that were turned down before may now be wanted.
    must_reoffer: bool,
    /// Whether executors have come or gone since the sets worked out their levels.
    has_moved: bool,
    /// So that each round starts at another executor.
    rounds: usize,
    scaling: Scaling,
}

impl Scheduler {
    pub(super) fn new(plan: Plan) -> Self {
        let Dag { stages, shapes } = Dag::new(&plan);
        let mut printing = (0..).map(StageId).zip(&stages).filter(|(_, stage)| stage.sink == Sink::Print);
        let streamed = match (printing.next(), printing.next()) {
            (Some((id, only)), None) if only.wanted() == 1 && plan.printing != Printing::Logged => Some(id),
            _ => None,
        };
        let profile = |shape: Shape| Profile {
            scaling: Scaling::new(&plan.allocation, shape.slots),
            shape,
            sets: BTreeSet::new(),
            fresh: BTreeSet::new(),
            must_reoffer: false,
            has_moved: false,
            rounds: 0,
        };
        Self {
            tenure: None,
            has_started: false,
            cluster: Cluster::default(),
            pool: Pool::new(shapes.iter().map(|shape| shape.slots)),
            profiles: shapes.into_iter().map(profile).collect(),
            unfinished_stages: stages.len(),
            stages: Stages(stages.into_iter().map(Stage::new).collect()),
            lineage_due: BTreeSet::new(),
            unsettled: BTreeSet::new(),
            attempts: BTreeMap::new(),
            gangs: BTreeMap::new(),
            deliveries: Deliveries::default(),
            streamed,
            stream: Stream::default(),
            folder_steps: BTreeMap::new(),
            requests: Requests::default(),
            history_fence: 0,
            stage_failure: None,
            outcome: None,
            is_output_closed: false,
            has_warned_of_folder: false,
            summary: Summary::default(),
            out: Outlet::default(),
            plan,
        }
    }

    pub(super) fn handle_tenure(&mut self, tenure: Tenure, has_history: bool, now: Timestamp) {
        self.tenure = Some(tenure);
        if !has_history {
            self.start(now);
        }
    }

    pub(super) fn advance(&mut self, has_master: bool, now: Timestamp) {
        self.out.begin_pass(now);
        if has_master {
            self.out.journal.check_for_stall(now);
        }
        self.poll_links(now);
        // A round calls for another only by giving up a stage, an executor or a wait, so this ends.
        while self.has_started {
            self.settle_stages(now);
            if self.outcome.is_none() {
                self.review_waits(now);
                self.dispatch(now);
                self.scale(has_master, now);
            }
            self.poll_links(now);
            if self.unsettled.is_empty() && self.lineage_due.is_empty() && !self.is_offer_due() {
                break;
            }
        }
        self.out.report_progress(&self.stages, now);
        if has_master {
            self.request_executors(now);
            self.out.send_events(self.outcome.is_some() || self.out.journal.awaits(self.history_fence), now);
        }
    }

    pub(super) fn poll_effect(&mut self) -> Option<Effect> {
        self.out.poll_effect()
    }

    pub(super) fn next_deadline(&self) -> Option<Timestamp> {
        self.out.wake_time().into_iter().chain(self.pool.deadline()).min()
    }

    /// The outcome, once nothing remains to be done about it.
    pub(super) fn conclusion(&self) -> Option<&Outcome> {
        let is_quiet = self.deliveries.is_empty() && self.folder_steps.is_empty();
        self.outcome.as_ref().filter(|_| is_quiet && (!self.has_started || self.unfinished_stages == 0))
    }

    /// Whether it is making progress that needs no master.
    pub(super) fn is_busy(&self) -> bool {
        let is_delivering = !self.deliveries.is_empty() || !self.folder_steps.is_empty();
        !self.attempts.is_empty() || is_delivering || self.is_waiting_for_locality()
    }

    pub(super) fn has_sent_all_events(&self) -> bool {
        self.out.journal.is_sent()
    }

    pub(super) fn has_unstored_events(&self) -> bool {
        self.out.journal.awaits(self.out.journal.count())
    }

    pub(super) fn is_output_closed(&self) -> bool {
        self.is_output_closed
    }

    pub(super) fn summary(&self) -> &Summary {
        &self.summary
    }

    fn profile_ids(&self) -> impl Iterator<Item = ProfileId> + use<> {
        (0..self.profiles.len() as u32).map(ProfileId)
    }

    /// The stages of a profile that have a task set, in FIFO order.
    fn open_stages(&self, profile: ProfileId) -> impl Iterator<Item = StageId> {
        self.profiles[profile.index()].sets.iter().map(|(_, stage)| *stage)
    }

    pub(super) fn check_invariants(&self) {
        self.pool.check_invariants();
        let on_executors: u32 = self.profile_ids().map(|profile| self.pool.group(profile).attempts).sum();
        assert_eq!(on_executors as usize, self.attempts.len(), "each attempt is on one executor");
        for (id, attempt) in &self.attempts {
            assert!(self.pool.get(attempt.executor).is_some_and(|executor| executor.attempts.contains(id)));
        }
        assert_eq!(self.stages.0.iter().filter(|stage| !stage.is_over()).count(), self.unfinished_stages);
        for id in self.stages.ids() {
            let stage = &self.stages[id];
            stage.check_invariants();
            assert_eq!(stage.activity.launched as usize, self.attempts_of_stage(id).count());
            assert_eq!(stage.count(Phase::Delivering) as usize, self.deliveries.of_stage(id).count());
            for index in stage.indices(Phase::Running) {
                let is_held = self.gangs.get(&id).is_some_and(|gang| gang.holds(index));
                assert!(is_held || self.contenders(id, index).next().is_some(), "a running task has no attempt");
            }
        }
    }
}
