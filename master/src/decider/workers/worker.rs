//! One worker: its link to the master, what it runs, and whether it takes more.

use std::collections::BTreeSet;
use std::mem;
use std::time::Duration;

use hearth_common::model::executor::{ExitCause, KillReason, WorkerInfo, WorkerState};
use hearth_common::model::ids::{AppId, ExecutorId, WorkerId};
use hearth_common::model::resources::Resources;
use hearth_common::protocol::{MasterToWorker, Member, heartbeat_interval};
use hearth_common::text::printable;
use hearth_common::time::Timestamp;
use hearth_common::view::WorkerView;

use super::doubt::Contact;
use super::drains::Drains;
use crate::decider::context::Context;
use crate::decider::effect::{Effect, PeerId};
use crate::decider::journal::Urgency;
use crate::decider::sessions::Role;
use crate::decider::timers::{Silence, Timer, doubling_delay};
use crate::records::DrainRecord;

/// A dying process can close its connection a moment before its port, so the second redial follows quickly.
const FIRST_REDIAL_DELAY: Duration = Duration::from_millis(20);
const MAX_PROBLEM_BYTES: usize = 4 << 10;

/// `redials` counts how often its port was dialled in vain.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Link {
    /// It has not registered with this run of the master.
    Unconfirmed {
        redials: u32,
    },
    Connected,
    Dropped {
        redials: u32,
    },
}

pub(crate) struct Worker {
    info: WorkerInfo,
    link: Link,
    silence: Silence,
    contact: Contact,
    /// Its timeout has run out, and only the master's doubt of itself has spared it.
    is_overdue: bool,
    executors: BTreeSet<(AppId, ExecutorId)>,
    /// Executors that it runs though the master has written them off. They hold resources of unknown size.
    strays: BTreeSet<(AppId, ExecutorId)>,
    /// When it will exit, on the steady clock, if it was told to stop.
    leaves_at: Option<Timestamp>,
    has_said_farewell: bool,
    /// The strictest of the drains that name it, and of its own leaving.
    drain: Option<DrainRecord>,
    /// Whether it has been told on this connection that it is drained, and whether it has said that it is vacant.
    knows_of_drain: bool,
    is_vacant: bool,
    /// What it said when its work folder had no room.
    disk_full: Option<String>,
    /// Its limit, once it has said.
    open_files: u32,
    /// What drivers were last told, if anything.
    announced_draining: Option<bool>,
}

impl Worker {
    /// It gets no work until it is connected.
    pub(super) fn new(info: WorkerInfo, cx: &mut Context) -> Self {
        cx.scheduler.add_worker(&info);
        cx.scheduler.set_draining(&info.id, true);
        cx.timers.set(Timer::WorkerSilence(info.id.clone()), cx.now());
        Self {
            info,
            link: Link::Unconfirmed { redials: 0 },
            silence: Silence::Since(cx.now()),
            contact: Contact::new(cx.now()),
            is_overdue: false,
            executors: BTreeSet::new(),
            strays: BTreeSet::new(),
            leaves_at: None,
            has_said_farewell: false,
            drain: None,
            knows_of_drain: false,
            is_vacant: false,
            disk_full: None,
            open_files: u32::MAX,
            announced_draining: None,
        }
    }

    pub(crate) fn id(&self) -> &WorkerId {
        &self.info.id
    }

    pub(crate) fn info(&self) -> &WorkerInfo {
        &self.info
    }

    pub(crate) fn executors(&self) -> &BTreeSet<(AppId, ExecutorId)> {
        &self.executors
    }

    pub(crate) fn is_confirmed(&self) -> bool {
        !matches!(self.link, Link::Unconfirmed { .. })
    }

    pub(crate) fn is_connected(&self) -> bool {
        self.link == Link::Connected
    }

    pub(crate) fn is_drained(&self) -> bool {
        self.drain.is_some()
    }

    /// On the wall clock.
    pub(crate) fn drain_deadline(&self) -> Option<Timestamp> {
        self.drain?.deadline
    }

    /// Whether it has stopped in good order, if it is gone.
    pub(crate) fn has_wound_up(&self) -> bool {
        self.has_said_farewell && self.executors.is_empty()
    }

    pub(super) fn contact(&self) -> Contact {
        self.contact
    }

    pub(super) fn is_overdue(&self) -> bool {
        self.is_overdue
    }

    pub(crate) fn disk_full(&self) -> Option<&str> {
        self.disk_full.as_deref()
    }

    /// Whether it can be given new work.
    pub(crate) fn is_open(&self) -> bool {
        let is_in_touch = self.is_connected() && !self.silence.is_suspected();
        is_in_touch && self.strays.is_empty() && !self.is_drained() && self.disk_full.is_none()
    }

    pub(crate) fn open_files(&self) -> u32 {
        self.open_files
    }

    pub(crate) fn set_open_files(&mut self, limit: u32) {
        self.open_files = limit;
    }

    /// An empty set stands for all nodes.
    pub(crate) fn is_on_any(&self, nodes: &BTreeSet<String>) -> bool {
        nodes.is_empty() || nodes.contains(&self.info.node)
    }

    /// Whether a process ended because this worker's disk had no room to start it.
    pub(crate) fn is_to_blame_for(&self, cause: &ExitCause) -> bool {
        self.disk_full.is_some() && matches!(cause, ExitCause::LaunchFailed(_))
    }

    pub(crate) fn member(&self) -> Member {
        Member { worker: self.info.clone(), draining: self.is_drained() || self.disk_full.is_some() }
    }

    pub(super) fn view(&self, drivers: usize, cx: &Context) -> WorkerView {
        let state = if self.is_drained() { WorkerState::Draining } else { WorkerState::Alive };
        let is_empty = self.is_vacant && self.executors.is_empty() && drivers == 0;
        WorkerView {
            drivers: drivers as u32,
            safe_to_stop: self.is_drained() && is_empty,
            silent_since: self.silence.is_suspected().then(|| cx.clock.wall(self.contact.heard_at())),
            drain_deadline: self.drain_deadline(),
            disk_full: self.disk_full.clone(),
            ..plain_view(&self.info, state, cx.scheduler.used_on(self.id()))
        }
    }

    /// It has registered, and goes on to say afresh what it runs and whether its disk is full.
    pub(crate) fn connect(&mut self, peer: PeerId, cx: &mut Context) {
        self.hear(cx);
        (self.link, self.disk_full) = (Link::Connected, None);
        (self.knows_of_drain, self.is_vacant) = (false, false);
        self.strays.clear();
        if let Some(replaced) = cx.sessions.of_worker(self.id()) {
            cx.close(replaced);
        }
        cx.sessions.bind(peer, Role::Worker(self.id().clone()));
        cx.timers.cancel(&Timer::Redial(self.id().clone()));
        cx.tell_worker(self.id(), MasterToWorker::RegisteredWorker { timers: cx.settings.timers() });
    }

    /// The scheduler forgets its executors. Review it once they are counted again.
    pub(crate) fn change_offer(&mut self, info: WorkerInfo, cx: &mut Context) {
        log::info!("worker {} now offers {}", info.id, info.resources);
        cx.journal.facts(Urgency::Lazy).workers.insert(info.id.clone(), Some(info.clone()));
        cx.scheduler.remove_worker(&info.id);
        cx.scheduler.add_worker(&info);
        (self.info, self.announced_draining) = (info, None);
    }

    pub(crate) fn disconnect(&mut self, cx: &mut Context) {
        self.link = Link::Dropped { redials: 0 };
        cx.scheduler.set_draining(self.id(), true);
        self.redial(cx);
    }

    pub(crate) fn redial(&self, cx: &mut Context) {
        cx.journal.emit_at_once(Effect::Redial(self.id().clone(), self.info.address.clone()));
    }

    pub(crate) fn redial_later(&mut self, cx: &mut Context) {
        let (Link::Unconfirmed { redials } | Link::Dropped { redials }) = &mut self.link else { return };
        *redials = redials.saturating_add(1);
        let delay = doubling_delay(FIRST_REDIAL_DELAY, *redials, heartbeat_interval(cx.settings.worker_timeout));
        cx.timers.set(Timer::Redial(self.id().clone()), cx.now() + delay);
    }

    /// Returns whether it had been suspected.
    pub(crate) fn hear(&mut self, cx: &Context) -> bool {
        self.contact.hear(cx.settings.worker_timeout, cx.now());
        self.is_overdue = false;
        mem::replace(&mut self.silence, Silence::Since(cx.now())).is_suspected()
    }

    /// Returns whether its timeout has run out.
    pub(crate) fn check_silence(&mut self, cx: &mut Context) -> bool {
        let Some(again) = self.silence.check(cx.settings.worker_timeout, cx.now()) else {
            self.is_overdue = true;
            return true;
        };
        if self.silence.is_suspected() {
            cx.scheduler.set_draining(self.id(), true);
        }
        cx.timers.set(Timer::WorkerSilence(self.id().clone()), again);
        false
    }

    pub(crate) fn leave_within(&mut self, within: Duration, now: Timestamp) {
        (self.leaves_at, self.has_said_farewell) = (Some(now + within), within.is_zero());
    }

    pub(crate) fn set_vacant(&mut self, is_vacant: bool) {
        self.is_vacant = is_vacant;
    }

    pub(crate) fn set_disk_full(&mut self, problem: Option<&str>) {
        let shorten = |text: &str| printable(&text[..text.floor_char_boundary(MAX_PROBLEM_BYTES)]).into_owned();
        self.disk_full = problem.map(shorten);
    }

    pub(crate) fn add_executor(&mut self, app: &AppId, executor: ExecutorId) {
        let is_new = self.executors.insert((app.clone(), executor));
        assert!(is_new, "executor {executor} of {app} was granted twice");
    }

    /// Returns whether it was here.
    pub(crate) fn remove_executor(&mut self, app: &AppId, executor: ExecutorId) -> bool {
        self.executors.remove(&(app.clone(), executor))
    }

    /// It reports an executor that the master does not know, and gets no work until that is gone.
    pub(crate) fn add_stray(&mut self, app: AppId, executor: ExecutorId, cx: &mut Context) {
        if self.strays.insert((app.clone(), executor)) {
            cx.tell_worker(self.id(), MasterToWorker::KillExecutor { app, executor, reason: KillReason::Orphaned });
            cx.scheduler.set_draining(self.id(), true);
        }
    }

    /// Returns whether it was a stray.
    pub(crate) fn remove_stray(&mut self, app: &AppId, executor: ExecutorId) -> bool {
        self.strays.remove(&(app.clone(), executor))
    }

    /// Works out whether it drains and whether it takes work. Returns the news for drivers, if there is any.
    pub(super) fn review(&mut self, drains: &Drains, cx: &mut Context) -> Option<Member> {
        self.drain = drains.strictest(&self.info, self.leaves_at.map(|at| cx.clock.wall(at)));
        cx.scheduler.set_draining(self.id(), !self.is_open());
        if self.knows_of_drain != self.is_drained() {
            (self.knows_of_drain, self.is_vacant) = (self.is_drained(), false);
            cx.tell_worker(self.id(), MasterToWorker::Drained(self.is_drained()));
        }
        let timer = Timer::DrainDeadline(self.id().clone());
        match self.drain_deadline() {
            Some(deadline) => cx.timers.set(timer, cx.clock.steady(deadline)),
            None => cx.timers.cancel(&timer),
        }
        let member = self.member();
        let announced = self.announced_draining.replace(member.draining);
        (announced != Some(member.draining)).then_some(member)
    }
}

pub(super) fn plain_view(info: &WorkerInfo, state: WorkerState, used: Resources) -> WorkerView {
    WorkerView {
        id: info.id.clone(),
        node: info.node.clone(),
        rack: info.rack.clone(),
        labels: info.labels.clone(),
        address: info.address.to_string(),
        state,
        cores: info.resources.cores,
        cores_used: used.cores,
        memory: info.resources.memory,
        memory_used: used.memory,
        resources: info.resources.named.clone(),
        resources_used: used.named,
        memory_enforcement: info.memory_enforcement,
        drain_deadline: None,
        disk_full: None,
        drivers: 0,
        safe_to_stop: state.is_gone(),
        silent_since: None,
    }
}
