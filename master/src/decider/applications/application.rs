//! One application, from its admission to its end. Each transition changes its parts, notes the facts in the journal,
//! and tells whoever must know.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use hearth_common::access::Ownership;
use hearth_common::access::credential::Tenant;
use hearth_common::model::application::{
    Amendment, ApplicationDescription, ApplicationState, Count, ExecutorDemand, Outcome, Waiter,
};
use hearth_common::model::dependency::Dependency;
use hearth_common::model::executor::{ExitCause, KillReason, WorkerInfo};
use hearth_common::model::giving_back::Quota;
use hearth_common::model::history::{AttemptState, Event, StageOutline};
use hearth_common::model::ids::{AppId, Epoch, ExecutorId, WorkerId};
use hearth_common::model::user::Name;
use hearth_common::protocol::{
    Answer, Attachment, ExecutorLaunch, MasterToClient, MasterToWorker, Member, ProcessEnd, Registration,
};
use hearth_common::text::printable;
use hearth_common::time::Timestamp;
use hearth_common::view::TaskCounts;
use hearth_common::view::waiting::Waiting;

use super::demand::Demand;
use super::executors::Executors;
use super::failures::{Failures, Verdict};
use super::progress::Progress;
use super::view::{Detail, view};
use super::workload::WorkloadState;
use crate::decider::Identity;
use crate::decider::clock::Jump;
use crate::decider::context::Context;
use crate::decider::effect::{PeerId, Ticket};
use crate::decider::journal::{BatchNumber, Urgency};
use crate::decider::rules::superseded;
use crate::decider::sessions::Role;
use crate::decider::timers::{Silence, Timer};
use crate::records::{
    ApplicationSpec, ApplicationStatus, DemandRecord, Dismissal, DriverRecord, ExecutorRecord, ExecutorRequest,
    LifeRecord, Metering, ProgressRecord, StoredApplication,
};
use crate::scheduler::Grant;

/// The most that is kept of the words in which an application failed.
const MAX_CAUSE_BYTES: usize = 16 << 10;
/// Watchers may have seen revisions that the last master never stored, but not this many.
const UNSTORED_REVISIONS: u64 = 1_000_000;
const MAX_WATCH: Duration = Duration::from_secs(300);

pub(crate) struct Application {
    spec: ApplicationSpec,
    life: LifeRecord,

    workload: WorkloadState,
    demand: Demand,
    /// What the scheduler last asked it to give back.
    quotas: Vec<Quota>,
    executors: Executors,
    failures: Failures,
    progress: Progress,
    /// Where it may have blocks or shipped files.
    workers: BTreeSet<WorkerId>,
    /// Each with the revision that it has seen.
    watchers: BTreeMap<Ticket, u64>,
    /// Since when it has lacked executors.
    short_since: Option<Timestamp>,
    /// When the driver of the present epoch first attached to this master.
    driver_attached_at: Option<Timestamp>,
    /// Made with its first launch, as that takes a signature.
    tenant: OnceCell<Arc<Tenant>>,
    /// The batch that has its latest status.
    saved_in: BatchNumber,
}

/// What it is.
impl Application {
    pub(crate) fn new(stored: StoredApplication, now: Timestamp) -> Self {
        let StoredApplication { spec, status, executors } = stored;
        let workload = WorkloadState::new(&spec.description.workload, status.drivers, now);
        let executors = Executors::new(executors, status.next_executor, status.core_seconds);
        Self {
            life: status.life,

            demand: Demand::new(status.demand, spec.profiles.len(), workload.scaling()),
            quotas: Vec::new(),
            failures: Failures::default(),
            progress: Progress::new(status.progress),
            workers: executors.all_live().map(|executor| executor.worker.clone()).collect(),
            watchers: BTreeMap::new(),
            short_since: None,
            driver_attached_at: None,
            tenant: OnceCell::new(),
            saved_in: BatchNumber::default(),
            spec,
            workload,
            executors,
        }
    }

    pub(crate) fn id(&self) -> &AppId {
        &self.spec.id
    }

    pub(crate) fn spec(&self) -> &ApplicationSpec {
        &self.spec
    }

    pub(crate) fn ownership(&self) -> Ownership {
        Ownership { app: self.spec.id.clone(), owner: self.spec.owner.clone(), queue: self.spec.queue.clone() }
    }

    pub(crate) fn tenant(&self, cx: &Context) -> Arc<Tenant> {
        let Identity { authority, web, .. } = &cx.identity;
        self.tenant.get_or_init(|| authority.tenant(self.ownership(), web.clone()).into()).clone()
    }

    pub(super) fn life(&self) -> &LifeRecord {
        &self.life
    }

    pub(crate) fn workload(&self) -> &WorkloadState {
        &self.workload
    }

    pub(crate) fn demand(&self) -> &Demand {
        &self.demand
    }

    pub(crate) fn executors(&self) -> &Executors {
        &self.executors
    }

    pub(super) fn stages(&self) -> &[TaskCounts] {
        &self.progress.record().stages
    }

    pub(crate) fn epoch(&self) -> Epoch {
        self.progress.record().epoch
    }

    pub(crate) fn state(&self) -> ApplicationState {
        self.life.state()
    }

    pub(crate) fn is_over(&self) -> bool {
        self.life.end.is_some()
    }

    /// When its time limit runs out, on the wall clock.
    pub(crate) fn deadline(&self) -> Option<Timestamp> {
        self.life.deadline
    }

    pub(crate) fn awaits(&self) -> &[Dependency] {
        &self.life.awaits
    }

    /// Whether it waits for other applications, unknown to the scheduler.
    pub(crate) fn is_held(&self) -> bool {
        !self.is_over() && !self.life.awaits.is_empty()
    }

    pub(crate) fn failures_in_a_row(&self) -> u32 {
        self.failures.count()
    }

    /// The detached driver of the present epoch.
    pub(crate) fn driver(&self) -> Option<&DriverRecord> {
        self.workload.drivers().last().filter(|driver| driver.epoch == self.epoch() && !self.is_over())
    }

    /// Whether it is the master that runs its driver, and it has none.
    pub(crate) fn lacks_driver(&self) -> bool {
        let is_too_early = self.workload.is_job_file() && self.is_held();
        self.workload.driver_nodes().is_some() && !self.is_over() && self.driver().is_none() && !is_too_early
    }

    /// Whether it waits as a record alone: a detached job whose driver starts with its first grant. One that asks for
    /// nothing would never have a grant, and needs its driver at once.
    pub(crate) fn is_queued(&self) -> bool {
        self.keeps_opening_demand() && self.lacks_driver() && self.demand.asks_for_any()
    }

    /// Until a detached job's first grant, no driver may be there to state its demand again.
    fn keeps_opening_demand(&self) -> bool {
        self.workload.is_detached_job() && self.life.started.is_none()
    }

    /// Whether the store knows all there is to know of it, and nothing more will happen.
    pub(super) fn is_settled(&self, cx: &Context) -> bool {
        let is_unattended = cx.sessions.of_client(self.id()).is_none() && self.watchers.is_empty();
        self.is_over() && self.executors.is_empty() && is_unattended && cx.journal.is_stored(self.saved_in)
    }

    /// Whether it lacks executors. One that takes all that it can get is content with any.
    fn is_short(&self) -> bool {
        let is_short_of = |profile| match (self.executors.active(profile), self.demand.wanted(profile)) {
            (active, Count::All) => active == 0,
            (active, Count::Exactly(wanted)) => active < wanted,
        };
        !self.is_over() && self.demand.profiles().any(is_short_of)
    }

    /// Whether it wants executors and has none, but for one that is its driver.
    fn waits_for_any_executor(&self) -> bool {
        let has_any = self.executors.all_live().any(|executor| self.demand.is_scalable(executor.profile));
        // A job's demand is unknown while it has no driver, or has not heard from it since the master's restart.
        let has_work = self.workload.is_job() && self.demand.scaled() != Some(0) && !self.is_suspended();
        !self.is_over() && !self.is_held() && !has_any && (has_work || self.is_short())
    }

    /// False for an executor that was granted before the application was last resumed.
    fn is_of_this_run(&self, executor: &ExecutorRecord) -> bool {
        executor.epoch >= self.progress.record().resumed_in
    }

    /// A store of version 1 does not say when. That run's start stands in, so that the pause is not taken for a wait.
    pub(super) fn resumed(&self) -> Option<Timestamp> {
        self.life.resumed.or(self.life.started.filter(|_| self.progress.record().resumed_in > Epoch(0)))
    }

    /// Whether an executor that ends so has done its work for a job.
    fn retires(&self, cause: &ExitCause) -> bool {
        let is_done = match cause {
            ExitCause::Killed(KillReason::Released) => true,
            ExitCause::Killed(KillReason::ApplicationEnded) => self.state() == ApplicationState::Finished,
            _ => false,
        };
        is_done && self.workload.is_job()
    }

    /// Whether somebody must keep speaking for it.
    fn is_leased(&self) -> bool {
        let has_driver = self.workload.has_client() && self.driver().is_some();
        !self.is_over() && (!self.workload.is_detached() || has_driver)
    }

    pub(super) fn check_invariants(&self, cx: &Context) {
        let id = self.id();
        self.executors.check_invariants();
        for executor in self.executors.all_live() {
            let is_current = self.is_of_this_run(executor) && !self.is_over();
            let is_doomed = executor.dismissal.is_some_and(|dismissal| dismissal.kill_at.is_some());
            assert!(is_current || is_doomed, "executor {} of {id} has no owner", executor.id);
        }
        assert_eq!(cx.timers.is_set(&Timer::Lease(id.clone())), self.is_leased(), "the lease of {id}");
        assert!(self.workload.has_client() || cx.sessions.of_client(id).is_none(), "{id} has a client");
        assert!(!self.is_over() || !self.spec.holds_variables(), "{id} has kept its variables");
    }
}

/// Its life.
impl Application {
    /// It has just been submitted or resumed.
    pub(crate) fn admit(&mut self, cx: &mut Context) {
        self.life.revision += 1;
        self.save_spec(Urgency::Binding, cx);
        self.activate(cx);
    }

    /// It comes from the store of an earlier master. Its lease starts afresh.
    pub(crate) fn restore(&mut self, cx: &mut Context) {
        if !self.is_over() {
            self.life.revision += UNSTORED_REVISIONS;
            self.save(Urgency::Binding, cx);
            self.activate(cx);
        }
        for executor in self.executors.all_live() {
            self.recount_executor(executor.id, cx);
            self.enforce_dismissal(executor.id, cx);
        }
    }

    /// Has the scheduler count a live executor that it does not know.
    pub(crate) fn recount_executor(&self, id: ExecutorId, cx: &mut Context) {
        let Some(executor) = self.executors.live(id) else { return };
        let (worker, resources) = (executor.worker.clone(), executor.resources.clone());
        let (app, profile) = (self.id().clone(), executor.profile);
        cx.scheduler.restore(&Grant {
            app,
            executor: id,
            profile,
            worker,
            resources,
            sharing_group: executor.sharing_group,
        });
        if executor.dismissal.is_some() {
            self.book_dismissal(id, cx);
        }
    }

    pub(super) fn resume(
        &mut self,
        description: ApplicationDescription,
        demand: Vec<ExecutorDemand>,
        queue: String,
        cx: &mut Context,
    ) {
        self.begin_epoch(cx);
        self.progress.mark_resumed();
        // The last driver's last word on its executors would otherwise hold through the pause.
        let pause = self.life.end.iter().map(|(at, _)| Event::Allocation { at: *at, target: 0, held: 0 });
        cx.journal.add_events(self.id(), self.epoch(), pause.collect());
        let awaits = mem::take(&mut self.life.awaits);
        self.life =
            LifeRecord { revision: self.life.revision, resumed: Some(cx.wall()), awaits, ..LifeRecord::default() };
        self.demand.scale(None);
        self.failures.clear();
        self.readmit(description, queue, cx);
        self.set_demand(demand, cx);
    }

    /// A job file's planner has said what the application is, or where else to plan it.
    pub(crate) fn follow_planner(
        &mut self,
        description: ApplicationDescription,
        demand: Vec<ExecutorDemand>,
        queue: String,
        cx: &mut Context,
    ) {
        self.begin_epoch(cx);
        self.readmit(description, queue, cx);
        self.demand = Demand::new(self.demand.record(), self.spec.profiles.len(), self.workload.scaling());
        self.set_demand(demand, cx);
        if let Some(executors) = self.demand.scaled() {
            self.scale(executors, cx);
        }
        if !self.workload.is_job_file() {
            self.erase(Attachment::JobFile, cx);
        }
    }

    fn readmit(&mut self, description: ApplicationDescription, queue: String, cx: &mut Context) {
        self.workload = WorkloadState::new(&description.workload, self.workload.drivers().to_vec(), cx.now());
        (self.spec.description, self.spec.queue) = (Arc::new(description), queue);
        self.tenant.take();
        self.admit(cx);
    }

    /// Shuts out the present driver, with its demand. The executors go on, for the next driver to adopt.
    pub(crate) fn begin_epoch(&mut self, cx: &mut Context) {
        self.progress.begin_epoch();
        self.driver_attached_at = None;
        self.life.revision += 1;
        if !self.keeps_opening_demand() {
            self.demand.set(Vec::new(), self.spec.profiles.len());
        }
        self.apply_demand(Urgency::Binding, cx);
        cx.timers.cancel(&Timer::Lease(self.id().clone()));
        if let Some(peer) = cx.sessions.of_client(self.id()) {
            cx.tell_client(self.id(), MasterToClient::Refused(superseded(self.id())));
            cx.close(peer);
        }
    }

    pub(crate) fn set_links(&mut self, link: Option<String>, history_link: Option<String>, cx: &mut Context) {
        let description = Arc::make_mut(&mut self.spec.description);
        (description.link, description.history_link) = (link, history_link);
        self.save_spec(Urgency::Binding, cx);
    }

    /// `amendment.queue` is a queue's path, which has been checked.
    pub(crate) fn amend(&mut self, Amendment { time_limit, priority, queue }: Amendment, cx: &mut Context) {
        let description = Arc::make_mut(&mut self.spec.description);
        description.priority = priority.unwrap_or(description.priority);
        if let Some(limit) = time_limit {
            description.time_limit = Some(limit).filter(|limit| !limit.is_zero());
            self.life.deadline = self.life.started.zip(description.time_limit).map(|(start, limit)| start + limit);
        }
        if let Some(queue) = queue {
            (description.queue, self.spec.queue) = (Some(queue.clone()), queue);
            self.tenant.take();
        }
        let deadline = self.life.deadline.map(|deadline| cx.clock.steady(deadline));
        cx.scheduler.amend(self.id(), &self.spec.queue, &self.spec.description, deadline);
        cx.timers.cancel(&Timer::TimeLimit(self.id().clone()));
        self.start_time_limit(cx);
        self.life.revision += 1;
        self.save_spec(Urgency::Binding, cx);
        cx.mark_dirty(self.id());
    }

    /// With its last dependency met, it joins the line.
    pub(crate) fn stop_awaiting(&mut self, is_met: impl Fn(&str) -> bool, cx: &mut Context) {
        self.life.awaits.retain(|dependency| !is_met(&dependency.app));
        self.save(Urgency::Binding, cx);
        if !self.is_held() {
            self.short_since = None;
            self.join_line(cx);
            cx.mark_dirty(self.id());
        }
    }

    pub(crate) fn set_waiter(&mut self, waiter: Waiter, cx: &mut Context) {
        if !self.is_over() && self.spec.description.waiter.as_ref() != Some(&waiter) {
            cx.scheduler.set_waiter(self.id(), waiter.clone());
            Arc::make_mut(&mut self.spec.description).waiter = Some(waiter);
            self.save_spec(Urgency::Binding, cx);
        }
    }

    /// Call it just before the end.
    pub(crate) fn note_killer(&mut self, name: Option<Name>) {
        self.life.ended_by = name;
    }

    pub(super) fn end(&mut self, mut outcome: Outcome, cx: &mut Context) {
        let id = self.id().clone();
        assert!(!self.is_over(), "{id} ends twice");
        if let Outcome::Failed(cause) = &mut outcome {
            cause.truncate(cause.floor_char_boundary(MAX_CAUSE_BYTES));
        }
        log::info!("application {id} {}", printable(&outcome.to_string()));
        *cx.metrics.applications.entry(outcome.state()).or_default() += 1;
        self.life.end = Some((cx.wall(), outcome.clone()));
        self.life.revision += 1;
        self.save(Urgency::Binding, cx);
        self.erase_variables(cx);

        cx.scheduler.remove_application(&id);
        self.quotas = Vec::new();
        cx.mark_dirty(&id);
        for timer in [Timer::Lease, Timer::TimeLimit, Timer::Dependencies, Timer::Explain] {
            cx.timers.cancel(&timer(id.clone()));
        }
        for profile in self.demand.profiles() {
            cx.timers.cancel(&Timer::Backoff(id.clone(), profile));
        }
        if let Some(client) = self.workload.client_mut() {
            client.explained = Vec::new();
        }
        self.executors.trim(None, cx.wall());

        cx.tell_client(&id, MasterToClient::ApplicationRemoved(outcome));
        self.kill_all_executors(KillReason::ApplicationEnded, cx);
        for worker in mem::take(&mut self.workers) {
            cx.tell_worker(&worker, MasterToWorker::ReleaseApplication { app: id.clone() });
        }
    }

    /// The wall clock has jumped. Each stored deadline moves with it, so that a restart does not reach it early.
    pub(crate) fn follow_clock(&mut self, jump: Jump, cx: &mut Context) {
        if let Some(deadline) = self.life.deadline.filter(|_| !self.is_over()) {
            self.life.deadline = Some(jump.apply(deadline));
            self.save(Urgency::Binding, cx);
        }
        for executor in self.executors.follow_clock(jump) {
            cx.journal.facts(Urgency::Binding).application(self.id()).executors.insert(executor.id, executor);
        }
    }

    /// Puts it before the scheduler, unless it is held, and starts its timers.
    fn activate(&mut self, cx: &mut Context) {
        if self.is_held() {
            cx.timers.set(Timer::Dependencies(self.id().clone()), cx.now());
        } else {
            self.join_line(cx);
        }
        self.start_lease(cx);
        self.start_time_limit(cx);
        cx.mark_dirty(self.id());
    }

    fn join_line(&self, cx: &mut Context) {
        let (spec, now) = (&self.spec, cx.now());
        cx.scheduler.add_application(
            &spec.id,
            &spec.owner,
            &spec.queue,
            &spec.description,
            self.executors.next_id(),
            now,
        );
        self.tell_scheduler(cx);
    }

    fn start_time_limit(&self, cx: &mut Context) {
        if let Some(deadline) = self.life.deadline {
            let deadline = cx.clock.steady(deadline);
            cx.timers.set(Timer::TimeLimit(self.id().clone()), deadline);
            cx.scheduler.set_deadline(self.id(), deadline);
        }
    }

    /// Variables can be secrets. Only a job that can be resumed still needs them.
    fn erase_variables(&mut self, cx: &mut Context) {
        if self.spec.holds_variables() {
            self.spec.erase_variables();
            self.save_spec(Urgency::Binding, cx);
        }
        if self.state() == ApplicationState::Finished || !self.workload.is_job() {
            self.erase(Attachment::Environment, cx);
        }
        // A service is never resumed, and may have shipped a keytab.
        if self.spec.description.ships_files && !self.workload.is_job() {
            self.erase(Attachment::Files, cx);
        }
        if self.workload.is_job_file() {
            self.erase(Attachment::JobFile, cx);
        }
    }

    fn erase(&self, attachment: Attachment, cx: &mut Context) {
        cx.journal.facts(Urgency::Binding).application(self.id()).attachments.insert(attachment, None);
    }

    fn save(&mut self, urgency: Urgency, cx: &mut Context) {
        let demand = match self.workload.is_job() && !self.keeps_opening_demand() {
            true => DemandRecord { scaled: self.demand.scaled(), ..DemandRecord::default() },
            false => self.demand.record(),
        };
        cx.journal.facts(urgency).application(self.id()).status = Some(ApplicationStatus {
            life: self.life.clone(),
            demand,
            progress: self.progress.record().clone(),
            drivers: self.workload.drivers().to_vec(),
            next_executor: self.executors.next_id(),
            core_seconds: self.executors.ended_core_seconds(),
        });
        self.saved_in = cx.journal.gathering_batch();
    }

    fn save_spec(&mut self, urgency: Urgency, cx: &mut Context) {
        cx.journal.facts(urgency).application(self.id()).spec = Some(self.spec.clone());
        self.save(urgency, cx);
    }
}

/// Its owner: the client, the poller or the detached driver.
impl Application {
    /// `workers` is for a job's driver.
    pub(crate) fn attach(&mut self, peer: PeerId, workers: Vec<Member>, cx: &mut Context) {
        if let Some(replaced) = cx.sessions.of_client(self.id()) {
            cx.close(replaced);
        }
        cx.sessions.bind(peer, Role::Client(self.id().clone()));
        self.driver_attached_at.get_or_insert(cx.now());
        self.end_suspension(cx);
        self.renew_lease(cx);
        if let Some(client) = self.workload.client_mut() {
            client.explained.clear();
        }
        if let Some((_, outcome)) = &self.life.end {
            return cx.tell_client(self.id(), MasterToClient::ApplicationRemoved(outcome.clone()));
        }
        cx.tell_client(self.id(), MasterToClient::RegisteredApplication(self.registration(workers, cx)));
        if !self.quotas.is_empty() {
            cx.tell_client(self.id(), MasterToClient::GiveBack(self.quotas.clone()));
        }
        cx.mark_dirty(self.id());
    }

    pub(crate) fn registration(&self, workers: Vec<Member>, cx: &Context) -> Registration {
        let executors = self.executors.latest_ended().chain(self.executors.all_live());
        Registration {
            app: self.id().clone(),
            epoch: self.epoch(),
            timers: cx.settings.timers(),
            workers,
            constraints: self.spec.description.constraints.clone(),
            executors: executors.filter(|it| self.is_of_this_run(it)).map(ExecutorRecord::info).collect(),
            scaled: self.demand.scaled(),
            events_stored: self.progress.events_stored(),
        }
    }

    pub(crate) fn lease(&self, cx: &Context) -> Duration {
        self.spec.description.lease.unwrap_or(cx.settings.lease)
    }

    pub(crate) fn renew_lease(&mut self, cx: &Context) {
        if let Some(lease) = self.workload.lease_mut() {
            *lease = Silence::Since(cx.now());
        }
    }

    /// Returns whether the lease has run out.
    pub(crate) fn check_lease(&mut self, cx: &mut Context) -> bool {
        // While the store takes nothing a driver is not launched and a poller not answered, so neither can speak.
        if cx.journal.is_stalled() {
            self.renew_lease(cx);
        }
        let timeout = match self.life.is_suspended {
            true => cx.settings.client_patience.saturating_sub(cx.settings.lease),
            false => self.lease(cx),
        };
        let Some(lease) = self.workload.lease_mut() else { return false };
        match lease.check(timeout, cx.now()) {
            Some(again) => cx.timers.set(Timer::Lease(self.id().clone()), again),
            None if self.may_be_suspended(cx) => self.suspend(cx),
            None => return true,
        }
        false
    }

    pub(crate) fn is_suspended(&self) -> bool {
        self.life.is_suspended
    }

    /// Whether its owner has been silent for half of the time that it may be.
    fn is_suspected(&mut self) -> bool {
        !self.is_over() && self.workload.lease_mut().is_some_and(|lease| lease.is_suspected())
    }

    /// The kernel closes the connection of a client that has died, and keeps that of a stopped one open.
    fn may_be_suspended(&self, cx: &Context) -> bool {
        !self.life.is_suspended && !self.workload.is_detached() && cx.sessions.of_client(self.id()).is_some()
    }

    /// What runs goes on. A job gets no more executors, since nobody would give them tasks.
    fn suspend(&mut self, cx: &mut Context) {
        log::info!("the client of {} is silent but still connected, so it is taken to be suspended", self.id());
        self.life.is_suspended = true;
        if self.workload.is_job() {
            self.demand.set(Vec::new(), self.spec.profiles.len());
        }
        self.apply_demand(Urgency::Lazy, cx);
        self.start_lease(cx);
    }

    fn end_suspension(&mut self, cx: &mut Context) {
        if mem::take(&mut self.life.is_suspended) {
            self.save(Urgency::Lazy, cx);
            self.start_lease(cx);
        }
    }

    /// A client that has been silent for long may have just woken up, and be dialling again. It gets a whole lease.
    pub(crate) fn handle_client_disconnect(&mut self, cx: &mut Context) {
        if !self.workload.is_detached() && self.is_suspected() {
            self.start_lease(cx);
        }
        self.end_suspension(cx);
    }

    pub(crate) fn launch_driver(&mut self, worker: &WorkerInfo, cx: &mut Context) {
        assert!(self.lacks_driver(), "{} gets a driver that it does not need", self.id());
        let epoch = self.epoch();
        if let Some(job) = self.workload.job_mut() {
            job.add_driver(DriverRecord { epoch, worker: worker.id.clone(), node: worker.node.clone(), pid: None });
        }
        self.save(Urgency::Binding, cx);
        let tenant = self.tenant(cx);
        cx.tell_worker(&worker.id, MasterToWorker::LaunchDriver { app: self.id().clone(), epoch, tenant });
        self.start_lease(cx);
    }

    pub(crate) fn note_driver_running(&mut self, pid: u32, cx: &mut Context) {
        if let Some(job) = self.workload.job_mut() {
            job.set_driver_pid(pid);
            self.save(Urgency::Lazy, cx);
        }
    }

    /// Returns how many drivers have now failed with no task finished, and none of them healthy.
    pub(crate) fn count_driver_failure(&mut self, cx: &Context) -> u32 {
        if self.driver_attached_at.is_some_and(|at| at + cx.settings.healthy_after <= cx.now()) {
            self.workload.clear_driver_failures();
        }
        self.workload.count_driver_failure()
    }

    /// Shows a job's stages before any driver has reported them.
    pub(crate) fn record_outline(&mut self, stages: Vec<StageOutline>, cx: &mut Context) {
        if !stages.is_empty() {
            self.progress.plan(&stages);
            self.save(Urgency::Lazy, cx);
            cx.journal.add_events(self.id(), self.epoch(), vec![Event::Planned(stages)]);
        }
    }

    pub(crate) fn record_events(&mut self, first: u64, events: Vec<Event>, cx: &mut Context) {
        let received = self.progress.record().events;
        let events = self.progress.receive(first, events, &mut cx.metrics);
        if self.progress.record().events == received {
            return;
        }
        if events.iter().any(|event| matches!(event, Event::Attempt(it) if it.state == AttemptState::Finished)) {
            self.failures.clear();
            self.workload.clear_driver_failures();
        }
        // Whoever hears of an application's end may read its history at once.
        self.save(if self.is_over() { Urgency::Binding } else { Urgency::Lazy }, cx);
        cx.journal.add_events(self.id(), self.epoch(), events);
    }

    pub(crate) fn note_stored(&mut self, stored: &ProgressRecord, cx: &mut Context) {
        if let Some(count) = self.progress.note_stored(stored) {
            cx.tell_client(self.id(), MasterToClient::EventsStored { count });
        }
    }

    fn start_lease(&mut self, cx: &mut Context) {
        if self.is_leased() {
            self.renew_lease(cx);
            self.check_lease(cx);
        }
    }
}

/// Its demand.
impl Application {
    /// A new demand, which has been checked, and the executors that its owner gives back in the same step.
    pub(crate) fn follow_owner(
        &mut self,
        demand: Option<Vec<ExecutorDemand>>,
        release: &[ExecutorId],
        cx: &mut Context,
    ) {
        if let Some(demand) = demand.filter(|_| !self.is_over()) {
            self.set_demand(demand, cx);
        }
        for executor in release {
            self.kill_executor(*executor, KillReason::Released, cx);
        }
    }

    /// As [`Self::follow_owner`], from the executor that drives it. `demand` has the profiles after the driver's own.
    pub(crate) fn follow_driver(
        &mut self,
        demand: Option<Vec<ExecutorDemand>>,
        release: &[ExecutorId],
        cx: &mut Context,
    ) {
        if demand.as_ref().is_some_and(Vec::is_empty) && !self.is_over() {
            return self.drop_driven_profiles(KillReason::Released, cx);
        }
        let own = self.spec.profiles.first().map(|profile| ExecutorDemand::new(profile.clone(), Count::Exactly(1)));
        self.follow_owner(demand.map(|others| own.into_iter().chain(others).collect()), release, cx);
    }

    /// Leaves only the driver's profile. The commands of the others name a driver's port that has closed.
    fn drop_driven_profiles(&mut self, reason: KillReason, cx: &mut Context) {
        let driven = self.executors.all_live().filter(|executor| !self.workload.is_driven_by(executor));
        for id in Vec::from_iter(driven.map(|executor| executor.id)) {
            self.kill_executor(id, reason, cx);
        }
        self.spec.profiles = self.spec.profiles.iter().take(1).cloned().collect();
        self.demand.set(self.demand.record().requests.to_vec(), self.spec.profiles.len());
        self.save_spec(Urgency::Binding, cx);
        self.apply_demand(Urgency::Binding, cx);
    }

    /// Fixes the number of executors of each profile, and kills the youngest of any surplus.
    pub(crate) fn scale(&mut self, executors: u32, cx: &mut Context) {
        self.demand.scale(Some(executors));
        if !self.workload.is_job() {
            self.demand.set_totals(executors);
        } else if self.is_queued() {
            self.demand.raise_totals(executors);
        }
        self.life.revision += 1;
        self.apply_demand(Urgency::Binding, cx);
        cx.tell_client(self.id(), MasterToClient::Scaled { executors });
        for executor in self.executors.surplus(executors, |profile| self.demand.is_scalable(profile)) {
            self.kill_executor(executor, KillReason::ByUser, cx);
        }
    }

    pub(crate) fn kill_by_hand(&mut self, executors: &[ExecutorId], replace: bool, cx: &mut Context) {
        for executor in executors {
            self.kill_executor(*executor, KillReason::ByUser, cx);
        }
        if !replace && !executors.is_empty() && !self.is_over() {
            let left = self.demand.scalable_profiles().map(|profile| self.executors.active(profile)).max();
            self.scale(left.unwrap_or(0), cx);
        }
    }

    pub(crate) fn quotas(&self) -> &[Quota] {
        &self.quotas
    }

    pub(crate) fn ask_to_give_back(&mut self, quotas: Vec<Quota>, cx: &mut Context) {
        self.quotas = quotas;
        self.life.revision += 1;
        cx.mark_dirty(self.id());
        cx.tell_client(self.id(), MasterToClient::GiveBack(self.quotas().to_vec()));
    }

    /// After a scheduling pass: notes whether it lacks executors, and returns that.
    pub(crate) fn review_shortage(&mut self, now: Timestamp) -> bool {
        self.short_since = self.is_short().then(|| self.short_since.unwrap_or(now));
        self.short_since.is_some()
    }

    /// After a scheduling pass: notes when a wait begins or ends. The next master goes on counting from there.
    pub(crate) fn review_wait(&mut self, cx: &mut Context) {
        let is_waiting = self.waits_for_any_executor();
        if is_waiting != self.life.waiting_since.is_some() {
            self.life.waiting_since = is_waiting.then(|| cx.wall());
            self.save(Urgency::Lazy, cx);
        }
    }

    /// Why it waits, as its client was last told.
    pub(crate) fn explained(&self) -> &[Waiting] {
        self.workload.client().map_or(&[], |client| &client.explained)
    }

    /// Tells its client why it waits, if that is news.
    pub(crate) fn explain(&mut self, waiting: Vec<Waiting>, cx: &mut Context) {
        if let Some(client) = self.workload.client_mut().filter(|client| client.explained != waiting) {
            client.explained.clone_from(&waiting);
            cx.tell_client(&self.spec.id, MasterToClient::Waiting(waiting));
        }
    }

    fn set_demand(&mut self, demand: Vec<ExecutorDemand>, cx: &mut Context) {
        let (profiles, requests): (Vec<_>, Vec<_>) = demand.into_iter().map(ExecutorRequest::split).unzip();
        let is_over_http = self.workload.is_polled() || self.workload.is_driven();
        if profiles.len() > self.spec.profiles.len() {
            self.spec.profiles = profiles.into();
            self.save_spec(Urgency::Lazy, cx);
        }
        self.demand.set(requests, self.spec.profiles.len());
        if is_over_http {
            self.demand.forget_done();
        }
        // A client repeats its demand after a restart. A poller has no way to notice one.
        self.apply_demand(if is_over_http { Urgency::Binding } else { Urgency::Lazy }, cx);
    }

    fn apply_demand(&mut self, urgency: Urgency, cx: &mut Context) {
        self.save(urgency, cx);
        self.tell_scheduler(cx);
        if self.is_short() {
            self.short_since.get_or_insert(cx.now());
        }
        cx.mark_dirty(self.id());
    }

    fn tell_scheduler(&self, cx: &mut Context) {
        if !self.is_over() {
            let now = cx.now();
            cx.scheduler.set_demand(self.id(), &self.demand.for_scheduler(&self.spec.profiles), now);
        }
    }
}

/// Its executors. A call that names one that has ended, or never was, does nothing.
impl Application {
    pub(crate) fn launch_executor(&mut self, grant: Grant, worker: &WorkerInfo, cx: &mut Context) {
        let Grant { executor: id, profile, resources, sharing_group, .. } = grant;
        assert!(!self.is_over(), "{} is granted an executor after its end", self.id());
        self.executors.add(ExecutorRecord {
            id,
            profile,
            epoch: self.epoch(),
            worker: worker.id.clone(),
            node: worker.node.clone(),
            rack: worker.rack.clone(),
            host: worker.address.host.clone(),
            resources,
            sharing_group,
            started: cx.wall(),
            pid: None,
            dismissal: None,
            end: None,
            is_retired: false,
            metering: Metering { queue: self.spec.queue.clone(), ..Metering::default() },
            revision: 0,
        });
        self.workers.insert(worker.id.clone());
        self.demand.note_launch(profile, self.executors.active(profile));
        let waited = cx.now().since(self.short_since.unwrap_or(cx.now()));
        cx.metrics.scheduling_latency.observe(waited);
        if self.life.started.is_none() {
            self.life.started = Some(cx.wall());
            self.life.deadline = self.spec.description.time_limit.map(|limit| cx.wall() + limit);
            self.start_time_limit(cx);
        }
        self.publish_executor(id, Urgency::Binding, |executor| MasterToClient::ExecutorAdded(executor.info()), cx);
        self.send_launch(id, cx);
    }

    pub(crate) fn send_launch(&self, id: ExecutorId, cx: &mut Context) {
        let Some(executor) = self.executors.live(id) else { return };
        let Some(profile) = self.spec.profiles.get(executor.profile.index()) else { return };
        let launch = ExecutorLaunch {
            app: self.id().clone(),
            tenant: self.tenant(cx),
            executor: id,
            epoch: executor.epoch,
            resources: executor.resources.clone(),
            sharing_group: executor.sharing_group,
            program: profile.program.clone(),
            // A driver serves its executors their files itself.
            ships_files: self.spec.description.ships_files
                && (!self.workload.is_driven() || self.workload.is_driven_by(executor)),
        };
        cx.tell_worker(&executor.worker, MasterToWorker::LaunchExecutor(Box::new(launch)));
    }

    /// A worker holds blocks or shipped files of it, and must be told when it ends.
    pub(crate) fn note_files_on(&mut self, worker: &WorkerId) {
        self.workers.insert(worker.clone());
    }

    pub(crate) fn note_running(&mut self, id: ExecutorId, pid: u32, cx: &mut Context) {
        if self.executors.set_pid(id, pid) {
            self.publish_executor(id, Urgency::Lazy, updated, cx);
        }
    }

    /// No client or watcher hears of it, so it makes no new revision.
    pub(crate) fn note_cpu(&mut self, id: ExecutorId, cpu: Duration, cx: &mut Context) {
        if let Some(executor) = self.executors.meter(id, cpu, cx.wall()) {
            cx.journal.facts(Urgency::Lazy).application(&self.spec.id).executors.insert(id, executor.clone());
        }
    }

    pub(crate) fn kill_executor(&mut self, id: ExecutorId, reason: KillReason, cx: &mut Context) {
        self.dismiss_executor(id, reason, Some(cx.now()), cx);
    }

    fn book_dismissal(&self, id: ExecutorId, cx: &mut Context) {
        match self.executors.live(id).and_then(|executor| executor.dismissal?.kill_at) {
            Some(_) => cx.scheduler.mark_leaving(self.id(), id),
            None => cx.scheduler.mark_finishing(self.id(), id),
        }
    }

    /// `kill_at` is on the steady clock. `None` leaves it to the application when the executor goes.
    pub(crate) fn dismiss_executor(
        &mut self,
        id: ExecutorId,
        reason: KillReason,
        kill_at: Option<Timestamp>,
        cx: &mut Context,
    ) {
        // A driver cannot hand its work over, so it runs on for as long as it may.
        if kill_at.is_none() && self.executors.live(id).is_some_and(|executor| self.workload.is_driven_by(executor)) {
            return;
        }
        if self.executors.dismiss(id, reason, kill_at.map(|at| cx.clock.wall(at))) {
            self.book_dismissal(id, cx);
            self.publish_executor(id, Urgency::Binding, updated, cx);
            self.enforce_dismissal(id, cx);
        }
    }

    /// Sends the kill if it is due, or sees to it that it will be sent.
    pub(crate) fn enforce_dismissal(&self, id: ExecutorId, cx: &mut Context) {
        let Some(executor) = self.executors.live(id) else { return };
        let Some(Dismissal { reason, kill_at: Some(kill_at) }) = executor.dismissal else { return };
        let (timer, kill_at) = (Timer::KillExecutor(self.id().clone(), id), cx.clock.steady(kill_at));
        if kill_at > cx.now() {
            return cx.timers.set(timer, kill_at);
        }
        cx.timers.cancel(&timer);
        cx.tell_worker(&executor.worker, MasterToWorker::KillExecutor { app: self.id().clone(), executor: id, reason });
    }

    /// Returns the outcome of the application, if it must end with this executor.
    #[must_use]
    pub(crate) fn end_executor(
        &mut self,
        id: ExecutorId,
        reported: ProcessEnd,
        is_worker_to_blame: bool,
        cx: &mut Context,
    ) -> Option<Outcome> {
        let executor = self.executors.live(id)?.clone();
        let is_driver = self.workload.is_driven_by(&executor);
        let cause =
            executor.true_cause(reported.cause.clone(), !self.workload.is_plain_service() && !is_driver, cx.wall());
        let ended = self.executors.end(id, cause.clone(), self.retires(&cause), &reported, cx.wall())?;
        *cx.metrics.executors.entry(ended.state()).or_default() += 1;
        // A service's executor that exits 0 is not replaced. If the service had too many anyway, that must not lower
        // its total, or a second executor would go for it.
        let was_wanted = self.demand.wanted(executor.profile).exceeds(self.executors.active(executor.profile));
        if cause == ExitCause::Done && !self.workload.is_job() && !self.is_over() && was_wanted {
            self.demand.note_done(executor.profile);
            self.tell_scheduler(cx);
        }
        // An idle executor leaves a silent client at about the time that the lease runs out here. If the executor is the
        // first, its replacement would stand idle for another lease.
        let has_left_idle = executor.dismissal.is_none() && cause == ExitCause::Killed(KillReason::Released);
        if has_left_idle && self.is_suspected() && self.may_be_suspended(cx) {
            self.suspend(cx);
        }
        cx.scheduler.release(self.id(), id);
        cx.timers.cancel(&Timer::KillExecutor(self.id().clone(), id));
        // Once the application is over, nothing but a later grant rests on this, and that is binding itself.
        self.publish_executor(id, if self.is_over() { Urgency::Deferred } else { Urgency::Binding }, updated, cx);
        self.executors.trim((!self.is_over()).then_some(self.lease(cx)), cx.wall());

        if self.is_over() {
            return None;
        }
        if self.workload.is_plain_service() && self.executors.is_empty() && self.demand.is_done() {
            return Some(Outcome::Finished);
        }
        if is_driver {
            let outcome = self.workload.outcome_after_driver(&executor.node, &cause);
            let never_ran = is_worker_to_blame && executor.pid.is_none();
            if outcome.is_some() && !never_ran {
                return outcome;
            }
            self.drop_driven_profiles(KillReason::Orphaned, cx);
        }
        if is_worker_to_blame { None } else { self.judge_end(&executor, &cause, cx) }
    }

    fn judge_end(&mut self, ended: &ExecutorRecord, cause: &ExitCause, cx: &mut Context) -> Option<Outcome> {
        match self.failures.judge(ended, cause, &self.executors, &self.workload, cx) {
            Verdict::Blameless => None,
            Verdict::BackOff(until) => {
                cx.scheduler.avoid(self.id(), ended.profile, &ended.worker);
                cx.scheduler.set_paused(self.id(), ended.profile, true);
                cx.timers.set(Timer::Backoff(self.id().clone(), ended.profile), until);
                None
            }
            Verdict::GiveUp(cause) => Some(Outcome::Failed(cause)),
        }
    }

    fn kill_all_executors(&mut self, reason: KillReason, cx: &mut Context) {
        for id in Vec::from_iter(self.executors.all_live().map(|executor| executor.id)) {
            self.kill_executor(id, reason, cx);
        }
    }

    /// Stores an executor's change, and tells the client whose executor it is.
    fn publish_executor(
        &mut self,
        id: ExecutorId,
        urgency: Urgency,
        news: fn(&ExecutorRecord) -> MasterToClient,
        cx: &mut Context,
    ) {
        self.life.revision += 1;
        self.save(urgency, cx);
        cx.mark_dirty(self.id());
        let Some(executor) = self.executors.stamp(id, self.life.revision).cloned() else { return };
        let news = (self.is_of_this_run(&executor) && !self.is_over()).then(|| news(&executor));
        cx.journal.facts(urgency).application(self.id()).executors.insert(id, executor);
        if let Some(news) = news {
            cx.tell_client(self.id(), news);
        }
    }
}

fn updated(executor: &ExecutorRecord) -> MasterToClient {
    MasterToClient::ExecutorUpdated { executor: executor.id, status: executor.status() }
}

/// Its watchers: requests that wait for a revision later than the one that they have seen.
impl Application {
    pub(crate) fn watchers(&self) -> usize {
        self.watchers.len()
    }

    pub(crate) fn must_wait(&self, seen: u64, wait: Duration) -> bool {
        !self.is_over() && self.life.revision <= seen && !wait.is_zero()
    }

    pub(crate) fn watch(&mut self, ticket: Ticket, seen: u64, wait: Duration, renew: bool, cx: &mut Context) {
        let renews = renew && self.workload.is_polled();
        if renews {
            self.renew_lease(cx);
        }
        self.watchers.insert(ticket, seen);
        if !self.must_wait(seen, wait) {
            return self.answer_watcher(ticket, cx);
        }
        // A poller must have its answer in time to renew its lease again.
        let longest = if renews { self.lease(cx) / 3 } else { MAX_WATCH };
        cx.timers.set(Timer::Watch(self.id().clone(), ticket), cx.now() + wait.min(longest));
    }

    pub(crate) fn wake_watchers(&mut self, cx: &mut Context) {
        let behind = self.watchers.iter().filter(|(_, seen)| self.is_over() || **seen < self.life.revision);
        for ticket in Vec::from_iter(behind.map(|(ticket, _)| *ticket)) {
            self.answer_watcher(ticket, cx);
        }
    }

    pub(crate) fn answer_watcher(&mut self, ticket: Ticket, cx: &mut Context) {
        cx.timers.cancel(&Timer::Watch(self.id().clone(), ticket));
        if let Some(seen) = self.watchers.remove(&ticket) {
            cx.answer(ticket, Answer::Application(Box::new(view(self, Detail::ChangedAfter(seen), cx.wall()))));
        }
    }
}
