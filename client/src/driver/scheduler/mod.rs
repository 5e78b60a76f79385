//! Runs a plan's tasks, by carrying events between the parts that own the state.
//!
//! It owns only the application's outcome. Handlers (`inputs`) tell the parts what has happened, and `endings` takes an
//! attempt that is over through them, as `adoption` does one that an earlier driver left.
//! [`Scheduler::advance`] then works the consequences through: which tasks are
//! needed, where they run, and how many executors that takes.
//!
//! After a verb of the graph or the fleet that may raise events, `follow_graph` or `follow_fleet` acts on them.

mod adoption;
mod endings;
mod inputs;

use hearth_common::model::application::{ExecutorDemand, Outcome};
use hearth_common::model::history::{AttemptState, Event};
use hearth_common::model::ids::{AppId, Epoch, ProfileId, StageId};
use hearth_common::model::task::{Peers, Provenance};
use hearth_common::time::Timestamp;

use super::alarm::Alarm;
use super::attempts::{Attempt, Attempts};
use super::dag::Dag;
use super::effect::{Effect, Effects};
use super::fleet::{Executor, Fleet, WorkerKey};
use super::graph::{GraphEvent, Phase, Specs, StageGraph};
use super::history::History;
use super::last_reports::LastReports;
use super::output::{Output, Route};
use super::placement::{Assignment, Launch, Placement, View};
use super::receipts::Receipts;
use super::report::Summary;
use super::takeover::Takeover;
use crate::plan::Plan;

#[derive(Debug)]
pub(super) struct Scheduler {
    state: State,
    graph: StageGraph,
    placement: Placement,
    attempts: Attempts,
    fleet: Fleet,
    output: Output,
    history: History,
    receipts: Receipts,
    last_reports: LastReports,
    /// Whether it can have a successor, for which its executors keep their results.
    hands_over: bool,
    effects: Effects,
    alarm: Alarm,
}

#[derive(Debug)]
enum State {
    AwaitingMaster,
    /// Finding out what earlier drivers did.
    Restoring(AppId, Epoch, Box<Takeover>),
    Running,
    /// The outcome is settled. Stages are ending, and output that is on its way is still delivered.
    Stopping {
        outcome: Outcome,
        /// The reader of standard output went away, which is what stopped it.
        is_output_closed: bool,
    },
    StoppedBeforeStart(Outcome),
}

impl Scheduler {
    pub(super) fn new(plan: Plan, hands_over: bool) -> Self {
        let Dag { stages, shapes } = Dag::new(&plan);
        Self {
            state: State::AwaitingMaster,
            placement: Placement::new(shapes.len()),
            attempts: Attempts::new(&stages, &plan.scheduling),
            fleet: Fleet::new(&plan, &stages, shapes, hands_over),
            output: Output::new(&plan, &stages),
            graph: StageGraph::new(plan, stages),
            history: History::default(),
            receipts: Receipts::default(),
            last_reports: LastReports::default(),
            hands_over,
            effects: Effects::new(),
            alarm: Alarm::default(),
        }
    }

    /// What can be asked for along with the registration: a first executor, if the first tasks may run anywhere.
    pub(super) fn opening_demand(&self) -> Vec<ExecutorDemand> {
        self.graph.first_profiles().map_or_else(Vec::new, |profiles| self.fleet.opening_demand(&profiles))
    }

    pub(super) fn advance(&mut self, has_master: bool, now: Timestamp) {
        self.alarm.begin_pass(now);
        if has_master {
            self.history.check_for_stall(now);
        }
        self.poll_links(now);
        self.finish_takeover(now);
        // A round calls for another only by giving up a stage, an executor or a wait, so this ends.
        while matches!(self.state, State::Running | State::Stopping { .. }) {
            self.settle_stages(now);
            if self.is_running() {
                self.review_waits(now);
                self.dispatch(now);
                self.scale(has_master, now);
            }
            self.poll_links(now);
            if self.graph.is_settled() && !self.is_offer_due() {
                break;
            }
        }
        self.last_reports.give_up_when_due(&mut self.alarm);
        for stage in self.history.take_due_progress(&mut self.alarm, now) {
            self.record_stage(stage, now);
        }
        if has_master {
            self.request_executors(now);
            self.history.send(self.outcome().is_some(), &mut self.effects, &mut self.alarm, now);
        }
    }

    pub(super) fn poll_effect(&mut self) -> Option<Effect> {
        self.effects.pop_front()
    }

    pub(super) fn next_deadline(&self) -> Option<Timestamp> {
        self.alarm.deadline().into_iter().chain(self.fleet.next_deadline()).min()
    }

    /// The outcome, once nothing remains to be done about it.
    pub(super) fn conclusion(&self) -> Option<&Outcome> {
        match &self.state {
            State::Stopping { outcome, .. } if self.graph.is_over() && self.output.is_idle() => Some(outcome),
            State::StoppedBeforeStart(outcome) => Some(outcome),
            _ => None,
        }
    }

    /// Whether it is making progress that needs no master.
    pub(super) fn is_busy(&self) -> bool {
        let is_waiting_for_locality = || !self.is_paused() && self.placement.is_waiting_for_locality(&self.fleet);
        !self.attempts.is_empty() || !self.output.is_idle() || is_waiting_for_locality()
    }

    pub(super) fn hands_over(&self) -> bool {
        self.hands_over
    }

    pub(super) fn has_sent_all_events(&self) -> bool {
        self.history.is_sent()
    }

    pub(super) fn has_more_to_store(&self) -> bool {
        self.history.has_unstored_events() || self.last_reports.is_waiting()
    }

    pub(super) fn is_output_closed(&self) -> bool {
        matches!(self.state, State::Stopping { is_output_closed: true, .. })
    }

    pub(super) fn summary(&self) -> Summary {
        Summary { peak_executors: self.fleet.peak_executors(), ..self.history.summary().clone() }
    }

    pub(super) fn check_invariants(&self) {
        self.graph.check_invariants();
        self.placement.check_invariants(&self.graph);
        self.fleet.check_invariants();
        self.attempts.check_invariants(
            self.fleet.executors().flat_map(|executor| {
                executor.occupants().map(|occupant| (occupant.attempt, executor.place().executor))
            }),
        );
        for id in self.graph.ids() {
            let tasks = self.graph[id].tasks();
            assert_eq!(tasks.count(Phase::Delivering) as usize, self.output.deliveries().count(id));
            for index in tasks.in_phase(Phase::Running) {
                assert!(self.attempts.is_attempted(id, index), "a running task has no attempt");
            }
        }
    }

    fn is_running(&self) -> bool {
        matches!(self.state, State::Running)
    }

    fn outcome(&self) -> Option<&Outcome> {
        match &self.state {
            State::AwaitingMaster | State::Restoring(..) | State::Running => None,
            State::Stopping { outcome, .. } | State::StoppedBeforeStart(outcome) => Some(outcome),
        }
    }

    /// Whether launches must wait, because what finished tasks have made is piling up.
    fn is_paused(&self) -> bool {
        self.output.deliveries().is_congested() || self.history.holds_launches() || self.receipts.is_full()
    }

    fn is_offer_due(&self) -> bool {
        self.is_running() && (self.placement.is_offer_due() || self.fleet.is_resized()) && !self.is_paused()
    }

    fn start(&mut self, app: &AppId, epoch: Epoch, now: Timestamp) {
        self.state = State::Running;
        self.record(Event::Planned(self.graph.outline()), now);
        self.graph.start();
        for id in self.graph.ids() {
            let stage = &self.graph[id];
            if stage.tasks().finished_count() > 0 {
                self.history.note_progress(id);
            }
            self.output.start_stage(
                id,
                stage.plan(),
                &self.graph.plan().descent,
                stage.tasks().finished(),
                (app, epoch),
                &mut self.effects,
            );
        }
    }

    fn finish_takeover(&mut self, now: Timestamp) {
        let State::Restoring(app, epoch, takeover) = &mut self.state else { return };
        if !takeover.is_complete() {
            return;
        }
        let (app, epoch, findings) = (app.clone(), *epoch, std::mem::take(takeover).settle());
        self.start(&app, epoch, now);
        self.adopt(findings, now);
        let failed_tasks = self.graph.failed_tasks();
        if self.graph.plan().scheduling.fail_fast && failed_tasks > 0 {
            self.stop(self.graph.outcome_with_failures(failed_tasks), now);
        }
    }

    fn poll_links(&mut self, now: Timestamp) {
        while self.fleet.poll_link(&mut self.effects, now) {
            self.follow_fleet(now);
        }
    }

    fn settle_stages(&mut self, now: Timestamp) {
        loop {
            if self.graph.settle_next(|stage| self.output.has_open_folder(stage)) {
                self.follow_graph(now);
            } else if self.graph.is_over() && self.is_running() {
                self.stop(self.graph.outcome(), now);
            } else {
                break;
            }
        }
        if !self.is_running() && self.output.deliveries().is_empty() {
            for stage in self.history.take_progress() {
                self.record_stage(stage, now);
            }
            self.output.close_folders(&mut self.effects);
        }
    }

    fn follow_graph(&mut self, now: Timestamp) {
        while let Some(event) = self.graph.poll_event() {
            match event {
                GraphEvent::Opened(stage) => {
                    if self.graph[stage].plan().barrier {
                        self.fleet.handle_barrier_opened();
                    }
                    self.placement.open(stage, &self.graph, &self.fleet, now);
                }
                GraphEvent::Closed(stage) => {
                    if self.graph[stage].plan().barrier {
                        self.fleet.handle_barrier_closed();
                    }
                    self.placement.close(stage, self.graph[stage].plan());
                }
                GraphEvent::Requeued(stage, index) => {
                    self.output.handle_requeued(stage, index);
                    self.placement.requeue(stage, index, &self.graph, &self.fleet, now);
                }
                GraphEvent::Blocked(stage, index) => {
                    self.output.handle_requeued(stage, index);
                    self.placement.forget(stage, self.graph[stage].plan(), index);
                }
                GraphEvent::GivenUp(stage) => self.release_in_order(stage),
                GraphEvent::InputLost(stage) => {
                    self.fail_stage(stage, "its input is lost, and --max-losses 0 forbids making it again", now);
                }
                GraphEvent::AwaitsFolder(stage) => self.output.seal_folder(stage, &mut self.effects),
                GraphEvent::StateChanged(stage) => self.record_stage(stage, now),
                GraphEvent::SpecUnneeded(stage) => self.fleet.forget_stage(stage),
                GraphEvent::CacheUnneeded(stage) => self.fleet.drop_caches(stage),
                GraphEvent::BlocksUnneeded(worker, stages) => {
                    if !self.fleet.workers().is_lost(worker) {
                        let worker = self.fleet.workers().info(worker).address.clone();
                        self.effects.push_back(Effect::DropStages { worker, stages });
                    }
                }
            }
        }
    }

    fn review_waits(&mut self, now: Timestamp) {
        self.fleet.expire_exclusions(&mut self.alarm, now);
        self.placement.review_retries(&self.fleet, &mut self.alarm);
        if self.graph.plan().scheduling.speculate {
            for stage in self.placement.open_stages().filter(|id| !self.output.is_streamed(*id)).collect::<Vec<_>>() {
                self.speculate(stage, now);
            }
        }
    }

    fn speculate(&mut self, id: StageId, now: Timestamp) {
        let (plan, tasks) = (self.graph[id].plan(), self.graph[id].tasks());
        // Tasks that are delivering count, as ordered output may be waiting for the very straggler.
        let succeeded = tasks.finished_count().saturating_add(tasks.count(Phase::Delivering));
        while let Some((index, worker)) = self.attempts.poll_straggler(id, succeeded, &mut self.alarm) {
            let node = self.fleet.workers().node_of(worker);
            if self.graph.has_input(id, index) && self.fleet.can_host_outside(&[node], plan.profile) {
                self.placement.add_copy(id, plan, index, node, now);
            }
        }
    }

    fn dispatch(&mut self, now: Timestamp) {
        for profile in self.fleet.profiles() {
            self.fleet.retire_surplus(profile);
            if !self.is_paused() {
                self.fill_slots(profile, now);
            }
            self.fleet.recall_queued(profile);
        }
    }

    fn fill_slots(&mut self, profile: ProfileId, now: Timestamp) {
        let changes = self.fleet.take_changes(profile);
        let view = View { graph: &self.graph, fleet: &self.fleet, attempts: &self.attempts, output: &self.output };
        let may_queue_ahead = self.placement.offer_slots(profile, &changes, view, &mut self.alarm, now);
        self.launch_assigned(now);
        if !may_queue_ahead {
            return;
        }
        for executor in changes.freed {
            let view = View { graph: &self.graph, fleet: &self.fleet, attempts: &self.attempts, output: &self.output };
            self.placement.queue_ahead(profile, executor, view, now);
            self.launch_assigned(now);
        }
    }

    fn launch_assigned(&mut self, now: Timestamp) {
        while let Some(assignment) = self.placement.poll_assignment() {
            match assignment {
                Assignment::Task(stage, launch) => self.launch(stage, launch, now),
                Assignment::Gang(stage, launches) => {
                    let workers = self.fleet.workers();
                    let hosts =
                        launches.iter().map(|launch| workers.info(self.worker_of(launch)).address.host.to_string());
                    let first = (workers.holder(self.worker_of(&launches[0])), launches[0].executor);
                    self.graph.set_peers(stage, Peers { hosts: hosts.collect(), first }, workers);
                    self.attempts.form_gang(stage, launches.len() as u32);
                    for launch in launches {
                        self.launch(stage, launch, now);
                    }
                }
            }
        }
    }

    fn worker_of(&self, launch: &Launch) -> WorkerKey {
        self.fleet.executor(launch.executor).map(Executor::worker).expect("tasks are placed on held executors")
    }

    fn launch(&mut self, stage: StageId, launch: Launch, now: Timestamp) {
        let Launch { index, executor, locality, speculative } = launch;
        let (id, stage_spec) = self.graph.begin_attempt(stage, index, self.fleet.workers());
        let has_finished = self.graph[stage].tasks().is_finished(index);
        let Route { stdout, stderr, delivers } = self.output.begin_attempt(stage, has_finished);
        let attempt = Attempt {
            executor,
            worker: self.worker_of(&launch),
            locality,
            speculative,
            delivers,
            stage_attempt: self.graph[stage].attempt(),
            launched: now,
            started: None,
            cancellation: None,
            usage: None,
        };
        self.attempts.insert(id, attempt);
        let mut events_before_launch = 0;
        if self.records_ahead() {
            self.record(Event::Attempt(self.running_record(id, &attempt)), now);
            self.history.fence();
            events_before_launch = self.history.count();
        }
        let input_checksum = self.graph.input_checksum(stage, index);
        let provenance =
            Provenance { launched: now, input_checksum, locality, speculative, is_rerun: has_finished, delivers };
        let task = self.specs().task(id, stdout, stderr, provenance);
        self.fleet.launch(executor, stage_spec, task, events_before_launch);
    }

    /// Whether the master must have stored an attempt before it starts. If its driver and its executor were lost
    /// together, nobody else would know that it had.
    fn records_ahead(&self) -> bool {
        self.hands_over && self.graph.runs_at_most_once()
    }

    fn scale(&mut self, has_master: bool, now: Timestamp) {
        let backlogs: Vec<_> = self.fleet.profiles().map(|id| self.placement.backlog(id, &self.graph)).collect();
        self.fleet.scale(&backlogs, has_master, &mut self.alarm, now);
        self.follow_fleet(now);
    }

    fn request_executors(&mut self, now: Timestamp) {
        let awaits_release = matches!(self.state, State::Restoring(..)) && self.fleet.has_unsent_releases();
        if !self.is_running() && !awaits_release {
            return;
        }
        let preferred_nodes = |profile| self.placement.preferred_nodes(profile);
        if let Some(event) = self.fleet.request_executors(preferred_nodes, &mut self.effects, &mut self.alarm, now) {
            self.record(event, now);
        }
    }

    fn specs(&self) -> Specs<'_> {
        Specs::new(&self.graph, self.fleet.workers())
    }

    fn record(&mut self, event: Event, now: Timestamp) {
        if let Event::Attempt(record) = &event
            && record.state != AttemptState::Running
        {
            self.receipts.note_recorded(record.executor, record.id, self.history.count() + 1);
        }
        self.history.record(event, &mut self.effects, now);
    }

    fn record_stage(&mut self, stage: StageId, now: Timestamp) {
        let progress = self.graph[stage].progress(self.attempts.activity(stage).started());
        self.history.record_stage(stage, progress, &mut self.effects, now);
    }

    fn notice(&mut self, text: String, now: Timestamp) {
        self.record(Event::Notice { at: now, text }, now);
    }
}
