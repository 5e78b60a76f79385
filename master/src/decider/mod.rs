//! The master's decider: one synchronous state machine over tables of `workers`, `applications`, `users` and
//! `sessions`, and a supervisor of `drivers`.
//!
//! Feed it any number of `handle_*` calls, call [`MasterDecider::advance`], then drain [`MasterDecider::poll_effect`].
//! Advance it again at [`MasterDecider::next_deadline`]. Which executor goes where is the [`Scheduler`]'s business.
//!
//! [`MasterDecider`] itself only looks up what an input is about, asks the `rules`, and calls a transition. Its
//! methods are here for time and the store, and in `from_workers`, `from_clients` and `requests` for the peers.

mod admissions;
mod applications;
mod clock;
mod context;
mod dependencies;
mod drivers;
mod effect;
mod from_clients;
mod from_workers;
mod journal;
mod problems;
mod reads;
mod receipts;
mod requests;
mod rules;
mod sessions;
mod settings;
#[cfg(test)]
mod tests;
mod timers;
mod users;
mod validation;
mod warnings;
mod why;
mod workers;

use std::collections::BTreeMap;
use std::sync::Arc;

use hearth_common::access::credential::Authority;
use hearth_common::access::login::hash_token;
use hearth_common::access::{Action, Policy, Principal, Privilege};
use hearth_common::model::application::Outcome;
use hearth_common::model::executor::{ExitCause, KillReason};
use hearth_common::model::ids::AppId;
use hearth_common::model::resources::Resources;
use hearth_common::protocol::{Bearer, MasterToWorker, QueueOffer, Refusal, RefusalKind};
use hearth_common::time::Timestamp;
use hearth_common::transport::address::Address;
use hearth_common::view::masters::MasterView;

use self::admissions::Admissions;
use self::applications::Applications;
use self::context::Context;
use self::dependencies::Dependencies;
use self::drivers::Drivers;
pub use self::effect::{Effect, PeerId, ReadId, Ticket};
use self::journal::Urgency;
use self::reads::Reads;
use self::receipts::{ReceiptKey, Receipts};
use self::rules::Rules;
pub(crate) use self::rules::unstorable;
use self::sessions::Role;
pub use self::settings::Settings;
use self::timers::Timer;
use self::users::Users;
use self::warnings::Warnings;
use self::workers::{Departure, Workers, recheck_interval};
use crate::metrics::Metrics;
use crate::queue_file;
use crate::records::{Batch, DailyUsage, Facts, QueuesRecord, Snapshot, Written};
use crate::scheduler::{Decision, Grant, QueueConfig, Scheduler};

pub(crate) const WRONG_TOKEN: &str =
    "the token is wrong: use the file `token` that `hearth login` writes, or that in the master's HEARTH_HOME";

/// What tells this run of the master from others.
#[derive(Clone, Debug)]
pub struct Identity {
    pub address: Address,
    pub web: Option<String>,
    /// Random. It makes application ids unique across masters.
    pub salt: u32,
    pub authority: Authority,
}

/// Who awaits an answer.
struct Asker {
    /// It says how much the answer may show.
    caller: Principal,
    /// Of a change that has not been made yet.
    receipt: Option<ReceiptKey>,
}

pub struct MasterDecider {
    users: Users,
    workers: Workers,
    applications: Applications,
    drivers: Drivers,
    dependencies: Dependencies,
    warnings: Warnings,
    admissions: Admissions,
    reads: Reads,
    askers: BTreeMap<Ticket, Asker>,
    receipts: Receipts,
    queue_file: QueuesRecord,
    /// Only to be shown.
    masters: Vec<MasterView>,
    cx: Context,
}

impl MasterDecider {
    /// Starts from what the store holds. Stored workers keep their executors, but get no new ones until they register
    /// again. The wall clock is taken to show `now` too, until [`Self::handle_clocks`] says otherwise.
    pub fn new(settings: Settings, identity: Identity, scheduler: Scheduler, stored: Snapshot, now: Timestamp) -> Self {
        let users = Users::restore(stored.logins, scheduler.queue_admins());
        let admissions = Admissions::new(identity.salt);
        let mut cx = Context::new(settings, identity, scheduler, now);
        for DailyUsage { user, day, core_seconds } in &stored.recent_usage {
            cx.scheduler.note_past_use(user, *core_seconds, now.since(day.end()), now);
        }
        let mut workers = Workers::restore(stored.workers, stored.drains, &mut cx);
        let (mut applications, mut drivers) = (Applications::default(), Drivers::default());
        for app in stored.applications {
            let app = applications.insert(app, now);
            app.restore(&mut cx);
            drivers.supervise(app, &mut cx);
            for executor in app.executors().all_live() {
                if let Some(worker) = workers.get_mut(&executor.worker) {
                    worker.add_executor(app.id(), executor.id);
                }
            }
        }
        let (dependencies, warnings, reads, askers, masters) = Default::default();
        let (receipts, queue_file) = (Receipts::restore(stored.receipts), stored.queues);
        let mut decider = Self {
            users,
            workers,
            applications,
            drivers,
            dependencies,
            warnings,
            admissions,
            reads,
            askers,
            receipts,
            queue_file,
            masters,
            cx,
        };
        decider.review_workers(decider.workers.ids());
        decider
    }

    /// Dials each stored worker, so that one whose process has gone is dropped at once, and not at its timeout.
    pub fn call_workers(&mut self) {
        for worker in self.workers.iter() {
            worker.redial(&mut self.cx);
        }
    }

    /// For an embedded cluster, whose worker and client ended with its master.
    pub(crate) fn write_off_everything(&mut self) {
        for app in Vec::from_iter(self.applications.iter().map(|app| app.id().clone())) {
            self.end_application(&app, Outcome::ClientLost);
        }
        for id in self.workers.ids() {
            self.remove_worker(&id, Departure::Left);
            self.workers.forget(id.as_str(), &mut self.cx);
        }
    }

    /// A reading of both clocks. If the wall clock has jumped, each stored deadline keeps the time that it had left.
    pub fn handle_clocks(&mut self, now: Timestamp, wall: Timestamp) {
        let Some(jump) = self.cx.clock.observe(now, wall) else { return };
        for app in self.applications.iter_mut() {
            app.follow_clock(jump, &mut self.cx);
        }
        self.workers.follow_clock(jump, &mut self.cx);
        self.review_workers(self.workers.ids());
    }

    pub fn handle_disconnect(&mut self, peer: PeerId, now: Timestamp) {
        self.cx.clock.advance(now);
        self.discard_uploads(peer);
        self.reads.abandon(peer);
        // Peers that come and go while the store takes nothing must not pile up messages.
        if self.cx.journal.is_stalled() {
            self.cx.journal.withdraw(|effect| effect.recipient() == Some(peer));
        }
        match self.cx.sessions.unbind(peer) {
            Some(Role::Worker(id)) => self.disconnect_worker(&id),
            Some(Role::Client(id)) => {
                if let Some(app) = self.applications.get_mut(&id) {
                    app.handle_client_disconnect(&mut self.cx);
                }
            }
            None => {}
        }
    }

    pub(crate) fn handle_masters(&mut self, masters: Vec<MasterView>) {
        self.masters = masters;
    }

    fn take_queues(&mut self, offer: &QueueOffer) -> Result<(), Refusal> {
        let record = self.queue_file.after(offer, self.masters.len() <= 1);
        if record.text != self.queue_file.text {
            log::info!("the queues are now as master {} has them", offer.from);
            self.set_queues(
                queue_file::parse(&record.text).map_err(|error| RefusalKind::Invalid.because(error))?.config,
            );
        }
        if record != self.queue_file {
            self.cx.journal.facts(Urgency::Binding).queues = Some(record.clone());
            self.queue_file = record;
        }
        Ok(())
    }

    fn set_queues(&mut self, queues: QueueConfig) {
        self.cx.scheduler.set_queues(queues);
        self.users.set_queue_admins(self.cx.scheduler.queue_admins());
        self.announce_policy();
    }

    /// Another one after each change.
    pub(crate) fn policy(&self) -> &Arc<Policy> {
        self.users.policy()
    }

    /// An application's token holds only while it is unfinished.
    fn identify(&self, bearer: &Bearer) -> Result<Principal, Refusal> {
        let principal = match bearer {
            Bearer::Login(serial) => self.users.by_serial(*serial).cloned().map(Principal::User),
            Bearer::Token(token) => match self.cx.identity.authority.application_of(token) {
                Some(id) => {
                    let app = self.applications.get(&id).filter(|app| !app.is_over());
                    app.map(|app| Principal::Application { owner: app.spec().owner.clone(), app: id })
                }
                None => self.users.by_token(&hash_token(token)).cloned().map(Principal::User),
            },
        };
        let principal = principal.ok_or_else(|| RefusalKind::NotFound.because(WRONG_TOKEN))?;
        let permit = |privilege| self.users.policy().permit(&principal, Action::Cluster(privilege));
        permit(Privilege::Connect).map_err(|revoked| RefusalKind::NotFound.because(revoked.message))?;
        permit(Privilege::Look)?;
        Ok(principal)
    }

    /// What became of the batch of the last [`Effect::Store`].
    pub fn handle_written(&mut self, written: Written, now: Timestamp) {
        self.cx.clock.advance(now);
        match written {
            Written::Whole(batch) => {
                self.cx.journal.handle_stored();
                self.note_stored(&batch.facts);
            }
            Written::FactsOnly { mut batch, cause } => {
                let facts = std::mem::take(&mut batch.facts);
                self.cx.journal.handle_reserved(*batch, cause, now);
                self.note_stored(&facts);
            }
            Written::Nothing { batch, cause } => {
                let refusal = unstorable(&cause);
                self.cx.journal.handle_failed(*batch, cause, now);
                for app in self.admissions.revoke_all(&refusal, &mut self.cx) {
                    self.end_application(&app, Outcome::Failed(refusal.message.clone()));
                }
            }
        }
    }

    /// Retention has picked these applications.
    pub(crate) fn handle_expired(&mut self, expired: Vec<AppId>) {
        for app in expired {
            self.applications.expire(app, &mut self.cx);
        }
    }

    /// Acts on the timers that are due, makes one scheduling pass, and sends the changes to the store.
    pub fn advance(&mut self, now: Timestamp) {
        self.cx.clock.advance(now);
        while let Some(timer) = self.cx.timers.pop_due(now) {
            self.fire(timer);
        }
        for decision in self.cx.scheduler.schedule(now) {
            self.carry_out(decision);
        }
        for id in self.cx.take_dirty() {
            if let Some(app) = self.applications.get_mut(&id) {
                app.review_wait(&mut self.cx);
                why::review(app, &self.workers, &mut self.cx);
                self.warnings.review(app, &self.workers, &mut self.cx);
                app.wake_watchers(&mut self.cx);
            }
        }
        self.cx.journal.flush(self.cx.settings.history_delay, now);
    }

    pub fn poll_effect(&mut self) -> Option<Effect> {
        let mut effect = self.cx.journal.poll()?;
        if let Effect::Answer(ticket, answer) = &mut effect
            && let (Some(Asker { caller, .. }), Ok(answer)) = (self.askers.remove(ticket), answer)
        {
            self.users.policy().redact(&caller, answer);
        }
        Some(effect)
    }

    pub fn next_deadline(&self) -> Option<Timestamp> {
        let Context { timers, journal, scheduler, .. } = &self.cx;
        [timers.next_deadline(), journal.next_deadline(), scheduler.next_deadline()].into_iter().flatten().min()
    }

    /// Whether the store is so far behind that drivers' events should be left unread for now.
    pub fn is_congested(&self) -> bool {
        self.cx.journal.is_congested()
    }

    /// For a master that stops: all that has not gone to the store.
    pub(crate) fn take_remainder(&mut self) -> Batch {
        self.cx.journal.take_batch()
    }

    pub fn metrics(&self) -> Metrics {
        let mut metrics = self.cx.metrics.clone();
        for app in self.applications.iter() {
            if !app.is_over() {
                *metrics.applications.entry(app.state()).or_default() += 1;
            }
            for executor in app.executors().all_live() {
                *metrics.executors.entry(executor.state()).or_default() += 1;
            }
        }
        metrics
    }

    /// Panics if the state contradicts itself. For tests and the simulator, after [`Self::advance`].
    pub fn check_invariants(&self) {
        self.cx.scheduler.check_invariants();
        self.workers.check_invariants(&self.cx);
        self.applications.check_invariants(&self.cx);
        self.drivers.check_invariants(self.applications.iter(), &self.cx);
        for role in self.cx.sessions.roles() {
            let is_known = match role {
                Role::Worker(id) => self.workers.get(id).is_some(),
                Role::Client(id) => self.applications.get(id).is_some(),
            };
            assert!(is_known, "the session of {role:?} has outlived it");
        }
        for worker in self.workers.iter() {
            let (id, mut used) = (worker.id(), Resources::default());
            for (app, executor) in worker.executors() {
                let executor = self.applications.get(app).and_then(|app| app.executors().live(*executor));
                used += &executor.filter(|it| it.worker == *id).expect("its application has it there too").resources;
            }
            assert!(worker.info().resources.covers(&used), "{id} is overcommitted");
            assert_eq!(used, self.cx.scheduler.used_on(id), "the scheduler counts otherwise on {id}");
        }
        let live: usize = self.applications.iter().map(|app| app.executors().all_live().len()).sum();
        assert_eq!(live, self.workers.iter().map(|worker| worker.executors().len()).sum::<usize>());
    }

    fn rules(&self) -> Rules<'_> {
        Rules { users: &self.users, workers: &self.workers, applications: &self.applications, cx: &self.cx }
    }

    fn announce_policy(&mut self) {
        for worker in self.workers.iter() {
            self.cx.tell_worker(worker.id(), MasterToWorker::Policy(self.users.policy().clone()));
        }
    }

    fn note_stored(&mut self, facts: &Facts) {
        self.admissions.forget_stored(&self.cx.journal);
        for (id, stored) in &facts.applications {
            if let (Some(app), Some(status)) = (self.applications.get_mut(id), &stored.status) {
                app.note_stored(&status.progress, &mut self.cx);
            }
        }
        self.applications.evict(&self.cx);
    }

    fn carry_out(&mut self, decision: Decision) {
        match decision {
            Decision::Grant(grant) => self.launch_executor(grant),
            Decision::Preempt { app, executor, kill_at } => {
                self.cx.metrics.preemptions += 1;
                if let Some(app) = self.applications.get_mut(&app) {
                    app.dismiss_executor(executor, KillReason::Preempted, Some(kill_at), &mut self.cx);
                }
            }
            Decision::GiveBack { app, quotas } => {
                if let Some(app) = self.applications.get_mut(&app) {
                    app.ask_to_give_back(quotas, &mut self.cx);
                }
            }
        }
    }

    fn launch_executor(&mut self, grant: Grant) {
        if let Some(app) = self.applications.get_mut(&grant.app).filter(|app| app.is_queued())
            && !self.drivers.start_with_grant(app, &grant.worker, &self.workers, &mut self.cx)
        {
            return self.cx.scheduler.release(&grant.app, grant.executor);
        }
        let open_worker = self.workers.get_mut(&grant.worker).filter(|worker| worker.is_open());
        let (Some(app), Some(worker)) = (self.applications.get_mut(&grant.app), open_worker) else {
            unreachable!("the scheduler has granted {grant:?}, though that application or worker takes nothing");
        };
        worker.add_executor(app.id(), grant.executor);
        app.launch_executor(grant, worker.info(), &mut self.cx);
    }

    fn fire(&mut self, timer: Timer) {
        let cx = &mut self.cx;
        match timer {
            Timer::WorkerSilence(id) => self.check_worker_silence(&id),
            Timer::Redial(id) => {
                if let Some(worker) = self.workers.get(&id) {
                    worker.redial(cx);
                }
            }
            Timer::DrainDeadline(id) => self.evacuate(&id),
            Timer::Lease(id) => self.check_lease(&id),
            Timer::TimeLimit(id) => {
                if let Some(limit) = self.applications.get(&id).and_then(|app| app.spec().description.time_limit) {
                    self.end_application(&id, Outcome::TimedOut(limit));
                }
            }
            Timer::Dependencies(id) => {
                if let Some(app) = self.applications.get(&id).filter(|app| app.is_held()) {
                    let ends = self.dependencies.review(app, &self.applications, &mut self.reads, cx);
                    self.follow_dependencies(&id, &ends);
                }
            }
            Timer::Warning(id) => cx.mark_dirty(&id),
            Timer::Explain(id) => {
                if let Some(app) = self.applications.get_mut(&id) {
                    why::explain(app, &self.workers, cx);
                }
            }
            Timer::Backoff(id, profile) => cx.scheduler.set_paused(&id, profile, false),
            Timer::KillExecutor(id, executor) => {
                if let Some(app) = self.applications.get(&id) {
                    app.enforce_dismissal(executor, cx);
                }
            }
            Timer::StartDriver(id) => {
                if let Some(app) = self.applications.get_mut(&id) {
                    self.drivers.start(app, &self.workers, cx);
                }
            }
            Timer::KillDriver(worker, app, epoch) => {
                cx.tell_worker(
                    &worker,
                    MasterToWorker::KillDriver { app, epoch, reason: KillReason::ApplicationEnded },
                );
            }
            Timer::Watch(id, ticket) => {
                if let Some(app) = self.applications.get_mut(&id) {
                    app.answer_watcher(ticket, cx);
                }
            }
        }
    }

    fn follow_dependencies(&mut self, id: &AppId, ends: &[dependencies::End]) {
        let Some(app) = self.applications.get_mut(id).filter(|app| app.is_held() && !ends.is_empty()) else { return };
        if let Some(outcome) = dependencies::judge(app, ends) {
            return self.end_application(id, outcome);
        }
        app.stop_awaiting(|name| ends.iter().any(|(ended, _)| ended == name), &mut self.cx);
        // A job file's planner starts only now, since the files that it reads may be the dependencies' output.
        if app.workload().is_job_file() {
            self.drivers.supervise(app, &mut self.cx);
        }
    }

    /// A silent detached driver is replaced. Any other silent owner takes its application with it.
    fn check_lease(&mut self, id: &AppId) {
        let Some(app) = self.applications.get_mut(id) else { return };
        if !app.check_lease(&mut self.cx) {
            return;
        }
        let (lease, now) = (self.cx.settings.lease.min(app.lease(&self.cx)), self.cx.now());
        if !self.workers.hears_enough(lease, now) {
            return self.cx.timers.set(Timer::Lease(id.clone()), now + recheck_interval(lease));
        }
        let outcome = match app.driver() {
            Some(_) => self.drivers.handle_end(app, &ExitCause::LeaseExpired, &mut self.cx),
            None => Some(Outcome::ClientLost),
        };
        if let Some(outcome) = outcome {
            self.end_application(id, outcome);
        }
    }

    /// Like [`Self::end_application`], on somebody's word.
    fn end_for(&mut self, caller: &Principal, id: &AppId, outcome: Outcome) {
        if let Some(app) = self.applications.get_mut(id).filter(|app| !app.is_over() && outcome == Outcome::Killed) {
            log::info!("{caller} killed application {id}");
            app.note_killer(caller.user().map(|user| user.name.clone()));
        }
        self.end_application(id, outcome);
    }

    /// One that is over stays as it is.
    fn end_application(&mut self, id: &AppId, outcome: Outcome) {
        if let Some(app) = self.applications.end(id, outcome, &mut self.cx) {
            self.drivers.release(app, &mut self.cx);
            self.dependencies.handle_end(app, &mut self.cx);
        }
    }
}
