//! Well-formed messages in any order, with any ids and figures. Nothing that a peer sends may abort a decider.

use std::sync::Arc;

use fastrand::Rng;
use hearth_common::model::ids::{AttemptId, StageId};
use hearth_common::model::quantity::Quantity;
use hearth_common::model::task::{Destination, Payload, StageSpec, TaskFailure, TaskInput, TaskReport, TaskSpec};
use hearth_common::protocol::DriverToExecutor;
use hearth_common::protocol::session::Session;
use proptest::prelude::*;

use super::*;
use crate::executor::decider::{self as executor, Executor, TaskEvent};

fn any_number(random: &mut Rng) -> u32 {
    random.choice([0, 1, 2, 3, u32::MAX]).unwrap()
}

fn any_duration(random: &mut Rng) -> Duration {
    random.choice([Duration::ZERO, Duration::from_nanos(1), Duration::from_secs(20), Duration::MAX]).unwrap()
}

fn any_resources(random: &mut Rng) -> Resources {
    let amount =
        if random.bool() { any_number(random).into() } else { Quantity::from_thousandths(random.u64(..1_200)) };
    let named = [(random.choice(["gpu", "fpga"]).unwrap().to_owned(), amount)];
    let named = named.into_iter().filter(|_| random.bool()).collect();
    Resources { cores: any_number(random), memory: random.choice([0, 0, 0, u64::MAX]).unwrap(), named }
}

fn from_master(random: &mut Rng) -> MasterToWorker {
    let app: AppId = random.choice(["a", "b"]).unwrap().parse().unwrap();
    let (executor, epoch, reason) = (ExecutorId(any_number(random)), Epoch(any_number(random)), KillReason::ByUser);
    match random.u8(..40) {
        0 => MasterToWorker::RegisterWorkerFailed { reason: String::new() },
        1..4 => MasterToWorker::RegisteredWorker {
            timers: Timers {
                lease: any_duration(random),
                client_patience: Duration::MAX,
                worker_timeout: any_duration(random),
            },
        },
        4 => MasterToWorker::Heartbeat,
        5 => MasterToWorker::Drained(random.bool()),
        6..10 => MasterToWorker::KillExecutor { app, executor, reason },
        10..14 => MasterToWorker::ExecutorEndStored { app, executor },
        14..18 => MasterToWorker::LaunchDriver { tenant: tenant_of(app.clone()), app, epoch },
        18..20 => MasterToWorker::KillDriver { app, epoch, reason },
        20..22 => MasterToWorker::DriverEndStored { app, epoch },
        22..26 => MasterToWorker::ReleaseApplication { app },
        _ => {
            let program = if random.bool() { Program::BuiltIn } else { Program::Service(ServiceCommand::default()) };
            let (resources, ships_files) = (any_resources(random), random.bool());
            MasterToWorker::LaunchExecutor(Box::new(ExecutorLaunch {
                tenant: tenant_of(app.clone()),
                sharing_group: random.choice([None, Some(0), Some(0), Some(1)]).unwrap(),
                app,
                executor,
                epoch,
                resources,
                program,
                ships_files,
            }))
        }
    }
}

fn from_driver(random: &mut Rng) -> DriverToExecutor {
    let stage = StageId(random.u32(..2));
    let attempt = AttemptId { stage, index: any_number(random), attempt: random.u32(..2) };
    match random.u8(..12) {
        0 | 1 => DriverToExecutor::DescribeStage(Arc::new(StageSpec {
            id: stage,
            steps: Vec::new(),
            task_count: any_number(random),
            resources: any_resources(random),
            timeout: random.bool().then(|| any_duration(random)),
            cwd: Default::default(),
            inheritance: Default::default(),
            shuffles: Vec::new(),
            keep: None,
            map_outputs: Vec::new(),
            peers: None,
            warning: None,
        })),
        2 => DriverToExecutor::RecallTask(attempt),
        3 => DriverToExecutor::KillTask(attempt),
        4 => DriverToExecutor::OutputTaken { attempt, bytes: random.u64(..) },
        5 => DriverToExecutor::BarrierPassed(attempt),
        6 => DriverToExecutor::ForgetStage(stage),
        7 => DriverToExecutor::SubmitFolderSeen(random.bool()),
        _ => {
            let (stdout, stderr) = (Destination::Nowhere, Destination::Nowhere);
            let task = TaskSpec {
                id: attempt,
                item: None,
                fields: Vec::new(),
                input_name: None,
                input: TaskInput::Empty,
                stdout,
                stderr,
                provenance: Default::default(),
            };
            DriverToExecutor::LaunchTask(Arc::new(task))
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(1_000))]

    #[test]
    fn no_sequence_of_a_masters_messages_aborts_the_worker(seed: u64) {
        let (mut bench, mut random) = (Bench::registered(), Rng::with_seed(seed));
        let mut launched = Vec::new();
        for _ in 0..100 {
            let (decider, now) = (&mut bench.decider, bench.now);
            match (random.u8(..10), random.choice(&launched)) {
                (0, Some(id)) => decider.handle_started(id, 7, now),
                (1, Some(id)) => decider.handle_renewal(id, any_duration(&mut random), now),
                (2, Some(id)) => decider.handle_ended(id, ExitCause::Done, Duration::ZERO, now),
                (3, _) => {
                    bench.now = now + Duration::from_secs(random.u64(..30));
                    decider.handle_timeout(bench.now);
                }
                _ => decider.handle_message(from_master(&mut random), now),
            }
            for effect in bench.effects() {
                match effect {
                    Effect::Launch(launch) => launched.push(launch.id),
                    Effect::Download(tenant) => bench.decider.handle_downloaded(&tenant.ownership.app, Ok(()), bench.now),
                    Effect::Dial => bench.decider.handle_connected(bench.now),
                    _ => {}
                }
            }
            bench.decider.next_deadline();
        }
    }

    #[test]
    fn no_sequence_of_a_drivers_messages_aborts_an_executor(seed: u64) {
        let (mut random, mut now, lease) = (Rng::with_seed(seed), Timestamp::default(), TIMERS.lease);
        let Settings { worker, resource_ids, kill_grace, .. } = settings();
        let settings = executor::Settings { epoch: Epoch(0), lease, kill_grace, resources: worker.resources, resource_ids };
        let (mut executor, mut driver) = (Executor::new(settings, now), Session::new(lease, now));
        executor.handle_connected(Epoch(0), now);
        driver.connect(now);
        let mut running = Vec::new();
        for _ in 0..100 {
            now = now + Duration::from_millis(random.u64(..20));
            executor.handle_deadline(now);
            if random.u8(..4) == 0 && let Some(attempt) = running.pop() {
                let result = if random.bool() { Ok(Default::default()) } else { Err(TaskFailure::DiskFull(String::new())) };
                let (stdout, stderr, stderr_tail) = (Payload::Empty, Payload::Empty, String::new());
                let report = TaskReport { result, duration: Duration::ZERO, stdout, stderr, stderr_tail, remote_bytes: 0, usage: None, left: None };
                executor.handle_task(attempt, TaskEvent::Ended(report.into()), now);
            }
            driver.send(from_driver(&mut random));
            while let Some(frame) = driver.poll_frame(now) {
                executor.handle_frame(frame, now);
            }
            executor.check_invariants();
            while let Some(effect) = executor.poll_effect() {
                if let executor::Effect::Start(launch) = effect {
                    running.push(launch.task.id);
                }
            }
            while let Some(frame) = executor.poll_frame(now) {
                driver.handle_frame(frame, now);
            }
        }
    }
}
