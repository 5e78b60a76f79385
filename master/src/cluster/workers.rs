//! Workers joining, coming back, and being lost.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::time::Duration;

use hearth_common::application::ApplicationKind;
use hearth_common::executor::{ExitCause, KillReason, WorkerInfo};
use hearth_common::ids::{AppId, ExecutorId, WorkerId};
use hearth_common::protocol::{
    MasterToClient, MasterToWorker, ProcessState, Redial, WorkerToMaster, heartbeat_interval,
};
use hearth_common::time::Timestamp;
use hearth_common::units::Span;

use super::effect::{Effect, PeerId};
use super::journal::Pace;
use super::timers::{Silence, Timer, doubling_delay};
use super::validation::check_worker;
use super::worker::Worker;
use super::{Cluster, Peer};

const MAX_LOST_WORKERS: usize = 1_000;
/// A dying process can close its connection a moment before its port, so the second redial follows quickly.
const FIRST_REDIAL_DELAY: Duration = Duration::from_millis(20);

impl Cluster {
    pub fn handle_worker(&mut self, peer: PeerId, message: WorkerToMaster, now: Timestamp) {
        let sender = match self.peers.get(&peer) {
            Some(Peer::Worker(id)) => self.workers.get_mut(id),
            _ => None,
        };
        let Some(worker) = sender else { return self.handle_newcomer(peer, message, now) };
        let id = worker.info.id.clone();
        if mem::replace(&mut worker.silence, Silence::Since(now)).is_suspected() {
            self.review_worker(&id, now);
        }
        match message {
            WorkerToMaster::RegisterWorker { .. } => log::warn!("worker {id} registered twice on one connection"),
            WorkerToMaster::Heartbeat => self.journal.emit_at_once(Effect::ToWorker(peer, MasterToWorker::Heartbeat)),
            WorkerToMaster::ExecutorStateChanged { app, executor, state } => {
                self.handle_executor_state(&id, app, executor, state, now);
            }
            WorkerToMaster::DriverStateChanged { app, epoch, state } => {
                self.handle_driver_state(&id, app, epoch, state, now);
            }
            WorkerToMaster::Leaving { within } => {
                self.workers.get_mut(&id).expect("it is connected").leaves_at = Some(now + within);
                self.review_worker(&id, now);
            }
        }
    }

    pub fn handle_redial(&mut self, id: &WorkerId, found: Redial, now: Timestamp) {
        let Some(worker) = self.workers.get_mut(id) else { return };
        match found {
            Redial::Answered(other) if other != *id => {
                let address = &worker.info.address;
                let reason = format!("worker {other} answers at {address}: give this one its own with --advertise");
                self.journal.tell_worker(worker.peer, MasterToWorker::RegisterWorkerFailed { reason });
                self.lose_worker(id, "another worker answers at its address", now);
            }
            _ if worker.peer.is_some() => {}
            Redial::Refused => self.lose_worker(id, "its process is gone", now),
            Redial::Answered(_) | Redial::Silent => {
                worker.redials += 1;
                let most = heartbeat_interval(self.options.worker_timeout.0);
                self.timers
                    .set(Timer::Redial(id.clone()), now + doubling_delay(FIRST_REDIAL_DELAY, worker.redials, most));
            }
        }
    }

    /// A message on a connection that belongs to no worker, or no longer does.
    fn handle_newcomer(&mut self, peer: PeerId, message: WorkerToMaster, now: Timestamp) {
        let WorkerToMaster::RegisterWorker { worker: info, executors, drivers, applications } = message else { return };
        let id = info.id.clone();
        if let Err(reason) = check_worker(&info, self.workers.get(&id).map(|known| &known.info)) {
            log::warn!("refused worker {id}: {reason}");
            self.journal.tell_worker(Some(peer), MasterToWorker::RegisterWorkerFailed { reason });
            return self.close(Some(peer));
        }
        if !self.workers.contains_key(&id) {
            self.join(info, now);
        }
        self.connect_worker(&id, peer, now);

        let executors = executors.into_iter().map(|(app, executor, state)| ((app, executor), state)).collect();
        self.reconcile_executors(&id, executors, now);
        self.reconcile_drivers(&id, drivers, now);
        for app in applications {
            match self.applications.get_mut(&app).filter(|app| !app.is_over()) {
                Some(app) => _ = app.workers.insert(id.clone()),
                None => self.journal.tell_worker(Some(peer), MasterToWorker::ReleaseApplication { app }),
            }
        }
        self.review_worker(&id, now);
    }

    fn join(&mut self, info: WorkerInfo, now: Timestamp) {
        let WorkerInfo { id, node, address, resources, .. } = info.clone();
        log::info!("worker {id} joined from {address} as node {node}, with {resources}");
        self.journal.changes(Pace::Lazy).workers.insert(id.clone(), Some(info.clone()));
        self.lost_workers.retain(|(_, lost)| lost.id != id && (lost.address != address || lost.node != node));
        self.add_worker(info, now);
        self.tell_drivers(&MasterToClient::WorkerUpdated(self.workers[&id].member()));

        // Either one has restarted, or one advertises another's address. Whoever answers there keeps it.
        if self.addresses[&address].len() > 1 {
            self.addresses[&address].clone().iter().for_each(|rival| self.redial(rival));
        }
    }

    /// It gets no work until it is connected.
    pub(super) fn add_worker(&mut self, info: WorkerInfo, now: Timestamp) {
        let id = info.id.clone();
        self.scheduler.add_worker(&info);
        self.scheduler.set_draining(&id, true);
        self.addresses.entry(info.address.clone()).or_default().insert(id.clone());
        let mut worker = Worker::new(info, now);
        worker.drain = self.drain_of(&worker);
        self.workers.insert(id.clone(), worker);
        self.check_worker_silence(&id, now);
    }

    fn connect_worker(&mut self, id: &WorkerId, peer: PeerId, now: Timestamp) {
        let worker = self.workers.get_mut(id).expect("it has joined");
        (worker.is_confirmed, worker.silence, worker.redials) = (true, Silence::Since(now), 0);
        worker.strays.clear();
        let replaced = worker.peer.replace(peer);
        self.close(replaced);
        self.peers.insert(peer, Peer::Worker(id.clone()));
        self.timers.cancel(&Timer::Redial(id.clone()));
        self.journal.tell_worker(Some(peer), MasterToWorker::RegisteredWorker { timers: self.options.timers() });
    }

    /// Takes the worker's word for what it runs, and repeats the launches and kills that did not reach it.
    fn reconcile_executors(
        &mut self,
        id: &WorkerId,
        reported: BTreeMap<(AppId, ExecutorId), ProcessState>,
        now: Timestamp,
    ) {
        let seen: BTreeSet<_> = reported.keys().cloned().collect();
        for ((app, executor), state) in reported {
            self.handle_executor_state(id, app, executor, state, now);
        }
        for key in self.workers[id].executors.clone() {
            let (app, executor) = (&key.0, key.1);
            let record = &self.applications[app].executors[&executor];
            match (seen.contains(&key), record.dismissal, record.pid) {
                (true, ..) => self.enforce_dismissal(app, executor, now),
                (false, Some(dismissal), _) => {
                    self.end_executor(app, executor, ExitCause::Killed(dismissal.reason), now)
                }
                (false, None, Some(_)) => self.end_executor(app, executor, ExitCause::WorkerLost, now),
                (false, None, None) => self.send_launch(app, executor),
            }
        }
    }

    fn handle_executor_state(
        &mut self,
        id: &WorkerId,
        app: AppId,
        executor: ExecutorId,
        state: ProcessState,
        now: Timestamp,
    ) {
        let worker = self.workers.get_mut(id).expect("it is connected");
        let (peer, key) = (worker.peer, (app.clone(), executor));
        match (worker.executors.contains(&key), state) {
            (true, ProcessState::Launching) => {}
            (true, ProcessState::Running { pid }) => self.note_running(&app, executor, pid),
            (true, ProcessState::Ended(cause)) => {
                self.end_executor(&app, executor, cause, now);
                self.journal.tell_worker(peer, MasterToWorker::ExecutorEndStored { app, executor });
            }
            (false, ProcessState::Ended(_)) => {
                self.journal.tell_worker(peer, MasterToWorker::ExecutorEndStored { app, executor });
                if worker.strays.remove(&key) {
                    self.review_worker(id, now);
                }
            }
            (false, ProcessState::Launching | ProcessState::Running { .. }) => {
                if worker.strays.insert(key) {
                    let reason = KillReason::Orphaned;
                    self.journal.tell_worker(peer, MasterToWorker::KillExecutor { app, executor, reason });
                    self.scheduler.set_draining(id, true);
                }
            }
        }
    }

    pub(super) fn disconnect_worker(&mut self, id: &WorkerId) {
        self.workers.get_mut(id).expect("a peer's worker exists").peer = None;
        self.scheduler.set_draining(id, true);
        self.redial(id);
    }

    pub(super) fn redial(&mut self, id: &WorkerId) {
        self.journal.emit_at_once(Effect::Redial(id.clone(), self.workers[id].info.address.clone()));
    }

    pub(super) fn check_worker_silence(&mut self, id: &WorkerId, now: Timestamp) {
        let timeout = self.options.worker_timeout.0;
        let silence = &mut self.workers.get_mut(id).expect("its timers end with it").silence;
        let Some(again) = silence.check(timeout, now) else {
            return self.lose_worker(id, &format!("it was silent for {}", Span(timeout)), now);
        };
        if silence.is_suspected() {
            self.scheduler.set_draining(id, true);
        }
        self.timers.set(Timer::WorkerSilence(id.clone()), again);
    }

    pub(super) fn lose_worker(&mut self, id: &WorkerId, why: &str, now: Timestamp) {
        let changes = self.journal.changes(Pace::Binding);
        changes.workers.insert(id.clone(), None);
        if self.drains.remove(id.as_str()).is_some() {
            changes.drains.insert(id.to_string(), None);
        }
        let peer = self.workers.get_mut(id).and_then(|worker| worker.peer.take());
        self.close(peer);
        for (app, executor) in self.workers[id].executors.clone() {
            self.end_executor(&app, executor, ExitCause::WorkerLost, now);
        }
        for app in self.workers[id].drivers.clone() {
            self.move_driver(&app, KillReason::Orphaned, now);
        }
        self.tell_drivers(&MasterToClient::WorkerRemoved(id.clone()));
        self.remove_worker(id, why, now);
    }

    fn remove_worker(&mut self, id: &WorkerId, why: &str, now: Timestamp) {
        let Worker { info, leaves_at, .. } = self.workers.remove(id).expect("it is lost once");
        if leaves_at.is_some() {
            log::info!("worker {id} on {} has left", info.node);
        } else {
            log::warn!("lost worker {id} on {}: {why}", info.node);
            self.metrics.workers_lost += 1;
        }
        self.scheduler.remove_worker(id);
        for timer in [Timer::WorkerSilence, Timer::Redial, Timer::DrainDeadline] {
            self.timers.cancel(&timer(id.clone()));
        }
        let rivals = self.addresses.get_mut(&info.address).expect("each worker is indexed");
        rivals.remove(id);
        if rivals.is_empty() {
            self.addresses.remove(&info.address);
        }
        if self.lost_workers.len() == MAX_LOST_WORKERS {
            self.lost_workers.pop_front();
        }
        self.lost_workers.push_back((now, info));
    }

    pub(super) fn tell_drivers(&mut self, message: &MasterToClient) {
        for app in self.applications.values().filter(|app| app.kind() == ApplicationKind::Tasks && !app.is_over()) {
            self.journal.tell_client(app.client, message.clone());
        }
    }
}
