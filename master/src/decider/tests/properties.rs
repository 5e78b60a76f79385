//! Random users, faults and restarts against workers that obey. A seed replays a failure.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use super::rig::*;

const CORES: u32 = 3;

#[derive(Default)]
struct ModelWorker {
    id: String,
    peer: Option<PeerId>,
    executors: BTreeMap<(AppId, ExecutorId), ProcessState>,
    drivers: BTreeMap<(AppId, Epoch), ProcessState>,
}

struct World {
    rig: Rig,
    random: Rng,
    workers: Vec<ModelWorker>,
    clients: BTreeSet<PeerId>,
    acknowledged: Vec<AppId>,
    launched: BTreeSet<(AppId, ExecutorId)>,
}

impl World {
    fn step(&mut self) {
        let slot = self.random.usize(..self.workers.len());
        let app = self.random.choice(&self.acknowledged).cloned();
        match (self.random.u32(..20), app) {
            (0..3, _) => {
                let description = self.random.choice([tasks(), detached_tasks(), service()]).unwrap();
                self.clients.insert(self.rig.apply(description, self.random.u32(..4)));
            }
            (3..6, _) => self.connect(slot),
            (6, _) => self.workers[slot].peer.take().into_iter().for_each(|peer| self.rig.disconnect(peer)),
            (7, _) => self.crash(slot),
            (8, _) => self.rig.restart(),
            (9, _) => self.rig.set_disk(
                self.random.choice([Disk::Slow, Disk::Full, Disk::Broken, Disk::Working, Disk::Working]).unwrap(),
            ),
            (10..12, _) => self.rig.pass(self.random.choice([30 * MILLISECOND, SECOND, 16 * SECOND]).unwrap()),
            (12..15, _) => self.end_a_process(slot),
            (15, _) => {
                let node = format!("n{slot}");
                let drain = call::drain(&node, self.random.bool().then_some(SECOND));
                self.rig.request(if self.random.bool() { drain } else { call::undrain(node) });
            }
            (_, Some(app)) => self.steer(app),
            (_, None) => {}
        }
        self.deliver();
    }

    fn steer(&mut self, id: AppId) {
        let (app, number) = (id.to_string(), self.random.u32(..4));
        let request: Request = match self.random.u32(..6) {
            0 => call::end(app, Outcome::Killed).into(),
            1 => call::scale(app, number).into(),
            2 => call::kill_executors(app, vec![ExecutorId(number)], self.random.bool()).into(),
            3 => call::resume(
                id,
                self.random.choice([tasks(), detached_tasks()]).unwrap(),
                demand(ApplicationKind::Tasks, self.random.u32(..3)),
            )
            .into(),
            _ => {
                let driver = self.rig.attach(&id, number / 2);
                return self
                    .rig
                    .client_says(driver, ClientToMaster::RequestExecutors(demand(ApplicationKind::Tasks, number)));
            }
        };
        self.rig.request(request);
    }

    fn connect(&mut self, slot: usize) {
        let model = &mut self.workers[slot];
        if model.peer.is_none() {
            model.peer = Some(self.rig.connect_worker(WorkerToMaster::RegisterWorker {
                worker: Box::new(WorkerInfo { node: format!("n{slot}"), ..worker(&model.id, CORES) }),
                executors: model.executors.clone().into_iter().map(|((app, id), state)| (app, id, state)).collect(),
                drivers: model.drivers.clone().into_iter().map(|((app, epoch), state)| (app, epoch, state)).collect(),
                applications: Vec::new(),
            }));
        }
    }

    fn crash(&mut self, slot: usize) {
        let successor = ModelWorker { id: format!("w{}", self.random.u64(..)), ..ModelWorker::default() };
        let gone = std::mem::replace(&mut self.workers[slot], successor);
        gone.peer.into_iter().for_each(|peer| self.rig.disconnect(peer));
        self.rig.redial_finds(&gone.id, self.random.choice([Redial::Refused, Redial::Silent]).unwrap());
    }

    fn end_a_process(&mut self, slot: usize) {
        let model = &mut self.workers[slot];
        let end = self.random.choice([DONE, crashed()]).unwrap();
        let report = if self.random.u32(..4) == 0 {
            self.random.choice(model.drivers.keys().cloned()).map(|key| model.set_driver(key, end))
        } else {
            self.random.choice(model.executors.keys().cloned()).map(|key| model.set_executor(key, end))
        };
        if let (Some(peer), Some(report)) = (model.peer, report) {
            self.rig.worker_says(peer, report);
        }
    }

    /// Until nobody has more to say.
    fn deliver(&mut self) {
        let mut is_busy = true;
        while std::mem::take(&mut is_busy) {
            for model in &mut self.workers {
                let Some(peer) = model.peer else { continue };
                for order in self.rig.worker_hears(peer) {
                    is_busy = true;
                    model.obey(order, &mut self.launched).into_iter().for_each(|it| self.rig.worker_says(peer, it));
                }
                if self.rig.closed.contains(&peer) {
                    model.peer = None;
                }
            }
        }
        self.clients.retain(|client| match self.rig.client_hears(*client).first() {
            Some(MasterToClient::RegisteredApplication(registration)) => {
                self.acknowledged.push(registration.app.clone());
                false
            }
            _ => true,
        });
    }
}

impl ModelWorker {
    fn obey(&mut self, order: MasterToWorker, launched: &mut BTreeSet<(AppId, ExecutorId)>) -> Option<WorkerToMaster> {
        match order {
            MasterToWorker::LaunchExecutor(launch) => {
                let ExecutorLaunch { app, executor, .. } = *launch;
                assert!(launched.insert((app.clone(), executor)), "executor {executor} of {app} is launched twice");
                let report = self.set_executor((app, executor), RUNNING);
                let running = self.executors.values().filter(|state| **state == RUNNING).count();
                assert!(running <= CORES as usize, "{} is overcommitted", self.id);
                Some(report)
            }
            MasterToWorker::KillExecutor { app, executor, .. } => Some(self.set_executor((app, executor), KILLED)),
            MasterToWorker::LaunchDriver { app, epoch, .. } => Some(self.set_driver((app, epoch), RUNNING)),
            MasterToWorker::KillDriver { app, epoch, .. } => Some(self.set_driver((app, epoch), KILLED)),
            MasterToWorker::ExecutorEndStored { app, executor } => self.executors.remove(&(app, executor)).and(None),
            MasterToWorker::DriverEndStored { app, epoch } => self.drivers.remove(&(app, epoch)).and(None),
            _ => None,
        }
    }

    fn set_executor(&mut self, (app, executor): (AppId, ExecutorId), state: ProcessState) -> WorkerToMaster {
        self.executors.insert((app.clone(), executor), state.clone());
        WorkerToMaster::ExecutorStateChanged { app, executor, state }
    }

    fn set_driver(&mut self, (app, epoch): (AppId, Epoch), state: ProcessState) -> WorkerToMaster {
        self.drivers.insert((app.clone(), epoch), state.clone());
        WorkerToMaster::DriverStateChanged { app, epoch, state }
    }
}

fn run(seed: u64) {
    println!("seed {seed}");
    let workers = (0..3).map(|slot| ModelWorker { id: format!("w{slot}"), ..ModelWorker::default() }).collect();
    let (clients, acknowledged, launched) = Default::default();
    let mut world = World { rig: Rig::new(), random: Rng::with_seed(seed), workers, clients, acknowledged, launched };
    (0..150).for_each(|_| world.step());

    world.rig.set_disk(Disk::Working);
    world.rig.restart();
    world.deliver();
    (0..3).for_each(|slot| world.connect(slot));
    for app in world.acknowledged.clone() {
        assert_eq!(world.rig.status(&app).id, app, "what was acknowledged is known");
    }
    for app in world.rig.overview().applications {
        world.rig.kill(&app.id);
    }
    // Where crashed workers far outnumber the live ones, the master spares them for ten worker timeouts.
    for _ in 0..18 {
        world.deliver();
        world.rig.pass(20 * SECOND);
    }
    assert!(world.rig.overview().workers.iter().all(|worker| worker.cores_used == 0));
    assert!(world.workers.iter().all(|model| model.executors.is_empty() && model.drivers.is_empty()));
}

#[test]
fn nothing_is_overcommitted_reused_or_lost_and_every_core_returns() {
    (0..20).for_each(run);
}

#[test]
#[ignore = "takes a minute"]
fn the_same_holds_for_many_more_seeds() {
    (20..500).for_each(run);
}
