//! Random events in any order that the world could produce them.

use std::collections::BTreeSet;

use proptest::prelude::*;

use super::*;

/// What the decider's effects have set going.
#[derive(Default)]
struct World {
    trees: BTreeMap<ProcessId, Resources>,
    doomed: BTreeSet<ProcessId>,
    downloads: BTreeSet<AppId>,
    is_dialling: bool,
    is_connected: bool,
    is_inspecting: bool,
    has_exited: bool,
    ordered: Vec<ProcessId>,
}

impl World {
    fn absorb(&mut self, effects: Vec<Effect>) {
        for effect in effects {
            assert!(!self.has_exited, "{effect:?} follows the exit");
            match effect {
                Effect::Dial => assert!(!self.is_connected && !std::mem::replace(&mut self.is_dialling, true)),
                Effect::HangUp => assert!(std::mem::take(&mut self.is_connected)),
                Effect::Send(message) => assert!(self.is_connected, "{message:?}"),
                Effect::Launch(launch) => {
                    assert!(!(launch.ships_files && self.downloads.contains(&launch.id.app)));
                    assert!(self.trees.insert(launch.id, launch.resources).is_none());
                }
                Effect::Terminate(id) => assert!(self.trees.contains_key(&id)),
                Effect::Kill(id) => assert!(self.trees.contains_key(&id) && self.doomed.insert(id)),
                Effect::Download(tenant) => assert!(self.downloads.insert(tenant.ownership.app.clone())),
                Effect::Delete(Ownership { app, .. }) => {
                    assert!(self.trees.keys().all(|id| id.app != app) && !self.downloads.contains(&app));
                }
                Effect::WarnService { .. } | Effect::WarnTasks { .. } => unreachable!("this master sends no warning"),
                Effect::InspectBlocks => assert!(!std::mem::replace(&mut self.is_inspecting, true)),
                Effect::Exit(_) => self.has_exited = true,
            }
        }
        let mut used = Resources::default();
        self.trees.values().for_each(|resources| used += resources);
        assert!(settings().worker.resources.covers(&used));
    }

    fn message(&mut self, random: &mut fastrand::Rng) -> MasterToWorker {
        let app: AppId = random.choice(["a", "b"]).unwrap().parse().unwrap();
        match (random.u8(..7), random.choice(&self.ordered).cloned()) {
            (0, _) => MasterToWorker::RegisteredWorker { timers: Timers::default() },
            (1, _) => MasterToWorker::ReleaseApplication { app },
            (4, _) => MasterToWorker::Drained(random.bool()),
            (2, Some(ProcessId { app, role: Role::Executor(executor) })) => {
                MasterToWorker::KillExecutor { app, executor, reason: KillReason::ByUser }
            }
            (3, Some(ProcessId { app, role: Role::Executor(executor) })) => {
                MasterToWorker::ExecutorEndStored { app, executor }
            }
            _ => {
                let launch = if random.bool() { built_in } else { service }(self.ordered.len() as u32);
                self.ordered.push(ProcessId::executor(app.clone(), launch.executor));
                let resources = resources(random.u32(1..6), random.u32(..3));
                MasterToWorker::LaunchExecutor(Box::new(ExecutorLaunch {
                    sharing_group: None,
                    tenant: tenant_of(app.clone()),
                    app,
                    resources,
                    ships_files: random.bool(),
                    ..launch
                }))
            }
        }
    }

    fn step(&mut self, Bench { decider, now }: &mut Bench, random: &mut fastrand::Rng) {
        let tree = random.choice(self.trees.keys()).cloned();
        match (random.u8(..100), tree) {
            (0, _) => decider.handle_leave(*now),
            (1..4, _) if self.is_dialling || self.is_connected => {
                (self.is_dialling, self.is_connected) = (false, false);
                decider.handle_disconnected(*now);
            }
            (4..50, _) if self.is_dialling => {
                (self.is_dialling, self.is_connected) = (false, true);
                decider.handle_connected(*now);
            }
            (4..50, _) if self.is_connected => decider.handle_message(self.message(random), *now),
            (50..60, Some(id)) => decider.handle_started(&id, 7, *now),
            (60..70, Some(id)) => {
                self.trees.remove(&id);
                decider.handle_ended(&id, ExitCause::Done, Duration::ZERO, *now);
            }
            (70..80, _) => {
                let results = [Ok(()), Err(DownloadError::Interrupted), Err(DownloadError::Failed(String::new()))];
                if let Some(app) = self.downloads.pop_first() {
                    decider.handle_downloaded(&app, random.choice(results).unwrap(), *now);
                }
            }
            (80..90, _) if std::mem::take(&mut self.is_inspecting) => {
                decider.handle_blocks_inspected(random.bool(), *now);
            }
            _ => {
                *now = decider.next_deadline().unwrap_or_default().max(*now);
                decider.handle_timeout(*now);
            }
        }
    }
}

proptest! {
    #[test]
    fn nothing_is_overcommitted_or_deleted_in_use_and_a_worker_always_gets_to_leave(seed: u64) {
        let (mut bench, mut random) = (Bench::dialling(), fastrand::Rng::with_seed(seed));
        let mut world = World { is_dialling: true, ..World::default() };
        for _ in 0..150 {
            if !world.has_exited {
                world.step(&mut bench, &mut random);
                world.absorb(bench.effects());
            }
            if random.u8(..30) == 0 && let Ok(effects) = bench.restart(settings()) {
                // Only the trees outlast a restart in place.
                world = World { trees: world.trees, ordered: world.ordered, ..World::default() };
                world.absorb(effects);
            }
        }

        // From here on only KILL ends a tree, and neither master nor disk answers.
        if !world.has_exited {
            world.absorb(bench.event(WorkerDecider::handle_leave));
        }
        let patience = bench.now + DRAIN_DEADLINE + KILL_GRACE + Duration::from_secs(1);
        while !world.has_exited {
            let doomed = world.doomed.iter().find(|id| world.trees.contains_key(id)).cloned();
            let effects = match doomed.and_then(|id| world.trees.remove_entry(&id)) {
                Some((id, _)) => bench.event(|decider, now| decider.handle_ended(&id, ExitCause::Done, Duration::ZERO, now)),
                None => bench.wait().1,
            };
            world.absorb(effects);
            prop_assert!(bench.now <= patience);
        }
        prop_assert!(world.trees.keys().all(|id| world.doomed.contains(id)));
    }
}
