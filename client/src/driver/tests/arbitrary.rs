//! Well-formed messages from the master and the executors, in any order and with extreme numbers. None may abort the
//! driver or break its cross-checks. A seed replays a case.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use hearth_common::model::executor::{ExecutorInfo, ExecutorStatus, ExitCause, ExitStatus, KillReason};
use hearth_common::model::giving_back::Quota;
use hearth_common::model::history::{BlocksRecord, FinishedAttempt, Locality, TaskRecord, UnendedAttempt};
use hearth_common::model::ids::{AttemptId, Epoch, ExecutorId, ProfileId, StageId, WorkerId};
use hearth_common::model::resources::Resources;
use hearth_common::model::task::{
    BlockId, BlockKind, Keep, OutputStream, Payload, Provenance, TaskFailure, TaskProduct, TaskReport,
};
use hearth_common::model::usage::AttemptUsage;
use hearth_common::protocol::session::Session;
use hearth_common::protocol::{
    DriverToExecutor, ExecutorToDriver, HeldAttempt, HeldState, MasterToClient, Member, Registration, TaskStatus,
    Timers,
};
use hearth_common::time::Timestamp;

use super::master::worker_info;
use super::properties::random_plan;
use super::world::PATIENCE;
use crate::driver::{DeliveryError, Driver, Effect, LinkFailure, Role};
use crate::plan::Printing;

const STEPS: u32 = 600;
const WORKERS: usize = 4;

/// The peers say anything. The shell is the driver's own, so it answers only what it was asked, though at any time.
struct Case {
    rng: Rng,
    now: Timestamp,
    driver: Driver,
    granted: u32,
    sessions: BTreeMap<ExecutorId, Session<ExecutorToDriver>>,
    launched: Vec<(ExecutorId, AttemptId)>,
    /// How many of those an earlier driver launched.
    handed_over: usize,
    unanswered: Vec<Effect>,
}

impl Case {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut plan = random_plan(&mut rng);
        plan.printing = rng.choice([Printing::Grouped, Printing::Ordered, Printing::Logged]).unwrap();
        plan.scheduling.fail_fast = rng.u8(..8) == 0;
        plan.scheduling.max_losses = rng.choice([0, 100, 100, 100]).unwrap();
        let retries = rng.choice([1, 100]).unwrap();
        for step in &mut plan.steps {
            step.retries = retries;
        }
        let (app, now) = ("app".parse().unwrap(), Timestamp::default());
        let role = Role::TakeOver { app, epoch: Epoch(1), plan: Box::new(plan), is_detached: rng.bool() };
        let driver = Driver::new(role, PATIENCE, now);
        Self {
            rng,
            now,
            driver,
            granted: 0,
            sessions: BTreeMap::new(),
            launched: Vec::new(),
            handed_over: 0,
            unanswered: Vec::new(),
        }
    }

    fn run(&mut self) {
        self.driver.advance(self.now);
        self.driver.handle_master_connected(self.now);
        let registration = self.registration();
        self.driver.handle_master_message(registration, self.now);
        for _ in 0..STEPS {
            match self.rng.u8(..20) {
                0..3 => {
                    let message = self.master_message();
                    self.driver.handle_master_message(message, self.now);
                }
                3..13 => self.speak_as_executor(),
                13..19 => self.answer_an_effect(),
                _ => self.now = self.now + Duration::from_millis(self.rng.choice([1, 30, 300, 3_000]).unwrap()),
            }
            if self.rng.bool() && !self.advance() {
                return;
            }
        }
    }

    /// Returns whether the driver goes on.
    fn advance(&mut self) -> bool {
        self.driver.advance(self.now);
        self.driver.check_invariants();
        while let Some(effect) = self.driver.poll_effect() {
            match effect {
                Effect::Done(_) => return false,
                Effect::ToExecutor(id, frame) => {
                    let Some(session) = self.sessions.get_mut(&id) else { continue };
                    for message in session.handle_frame(frame, self.now) {
                        if let DriverToExecutor::LaunchTask(task) = message {
                            self.launched.push((id, task.id));
                        }
                    }
                }
                Effect::ToMaster(_) | Effect::Update(_) | Effect::HangUp(_) => {}
                effect => self.unanswered.push(effect),
            }
        }
        true
    }

    fn answer_an_effect(&mut self) {
        if self.unanswered.is_empty() {
            return;
        }
        match self.unanswered.remove(self.rng.usize(..self.unanswered.len())) {
            Effect::DialMaster { .. } => {
                self.driver.handle_master_connected(self.now);
                let registration = self.registration();
                self.driver.handle_master_message(registration, self.now);
            }
            Effect::LoadHistory => {
                let page = (0..self.rng.u8(..6)).map(|_| self.task_record()).collect();
                self.driver.handle_task_records(page);
                self.driver.handle_task_records(Vec::new());
            }
            Effect::DialExecutor { executor, .. } => {
                let lease = Timers::default().lease;
                self.sessions.entry(executor).or_insert_with(|| Session::new(lease, self.now)).connect(self.now);
                self.driver.handle_executor_connected(executor, self.now);
                for _ in 0..self.rng.u8(..4) {
                    let held = self.held_attempt();
                    self.launched.push((executor, held.id));
                    self.handed_over += 1;
                    self.send(executor, ExecutorToDriver::HandOver(held.into()));
                }
                self.send(executor, ExecutorToDriver::RegisterExecutor);
            }
            Effect::Print { attempt, bytes, .. } => {
                self.driver.handle_printed(attempt, Ok(bytes.len() as u64), self.now)
            }
            Effect::Deliver(delivery) => {
                let result =
                    if self.rng.u8(..5) == 0 { Err(DeliveryError::Unavailable(String::new())) } else { Ok(()) };
                self.driver.handle_delivered(delivery.attempt, result, self.now);
            }
            Effect::Folder { stage, .. } => self.driver.handle_folder_step(stage, Ok(()), self.now),
            _ => {}
        }
    }

    fn number(&mut self) -> u32 {
        self.rng.choice([0, 0, 1, 2, 4, u32::MAX - 1, u32::MAX]).unwrap()
    }

    fn large(&mut self) -> u64 {
        self.rng.choice([0, 1, 1 << 40, u64::MAX]).unwrap()
    }

    fn worker(&mut self) -> WorkerId {
        self.member().worker.id
    }

    fn member(&mut self) -> Member {
        Member { worker: worker_info(self.rng.usize(..WORKERS), 4), draining: self.rng.u8(..8) == 0 }
    }

    fn recent_executor(&mut self) -> ExecutorId {
        ExecutorId(self.granted.saturating_sub(self.rng.u32(..8)))
    }

    fn executor_info(&mut self, id: ExecutorId) -> ExecutorInfo {
        let profile = ProfileId(self.rng.choice([0, 0, 0, 1, 1, u32::MAX]).unwrap());
        let (worker, resources) = (self.worker(), Resources::new(1, 0));
        ExecutorInfo { id, profile, worker, resources, status: ExecutorStatus::Running }
    }

    fn kept(&mut self) -> Option<Keep> {
        self.rng.choice([None, Some(Keep::Memory), Some(Keep::Disk), Some(Keep::Disk)]).unwrap()
    }

    fn registration(&mut self) -> MasterToClient {
        MasterToClient::RegisteredApplication(Registration {
            app: "app".parse().unwrap(),
            epoch: Epoch(1),
            timers: Timers::default(),
            workers: (0..6).map(|_| self.member()).collect(),
            executors: (0..4).map(|back| self.executor_info(ExecutorId(self.granted.saturating_sub(back)))).collect(),
            constraints: Default::default(),
            scaled: None,
            events_stored: self.large(),
        })
    }

    fn task_record(&mut self) -> TaskRecord {
        let blocks = self.rng.bool().then(|| BlocksRecord { checksum: self.rng.u64(..2), kept: self.kept() });
        let (attempt, executor, worker) = (self.number(), self.recent_executor(), self.worker());
        let finished = FinishedAttempt { attempt, executor, worker, blocks, released: self.rng.bool() };
        TaskRecord {
            stage: StageId(self.rng.u32(..3)),
            index: self.rng.u32(..4),
            attempts: self.number(),
            failures: self.number(),
            finished: self.rng.bool().then_some(finished),
            has_failed: self.rng.u8(..8) == 0,
            unended: (0..self.rng.u8(..3)).map(|_| self.unended_attempt()).collect(),
        }
    }

    fn unended_attempt(&mut self) -> UnendedAttempt {
        UnendedAttempt {
            attempt: self.number(),
            executor: self.recent_executor(),
            worker: self.worker(),
            node: String::new(),
            locality: Locality::Any,
            speculative: false,
            started: Timestamp::from_micros(self.large()),
            executor_end: self.rng.bool().then_some((self.now, ExitCause::WorkerLost)),
        }
    }

    fn held_attempt(&mut self) -> HeldAttempt {
        let id = AttemptId { stage: StageId(self.rng.u32(..3)), index: self.rng.u32(..4), attempt: self.number() };
        let (is_rerun, delivers) = (self.rng.bool(), self.rng.bool());
        let states = [HeldState::Running, HeldState::AtBarrier, HeldState::Ended(self.report(id).into())];
        HeldAttempt {
            id,
            provenance: Provenance { is_rerun, delivers, ..Provenance::default() },
            age: self.rng.choice([Duration::ZERO, Duration::MAX]).unwrap(),
            barriers_passed: self.number(),
            state: self.rng.choice(states).unwrap(),
        }
    }

    fn master_message(&mut self) -> MasterToClient {
        let executor = self.recent_executor();
        let updated = |status| MasterToClient::ExecutorUpdated { executor, status };
        match self.rng.u8(..24) {
            0 => self.registration(),
            1 => MasterToClient::ExecutorAdded(self.executor_info(executor)),
            2 => updated(ExecutorStatus::Leaving(KillReason::Preempted)),
            3 => updated(ExecutorStatus::Ended(ExitCause::WorkerLost)),
            4 => updated(ExecutorStatus::Ended(ExitCause::OutOfMemory { peak: self.large(), limit: self.large() })),
            5 => MasterToClient::WorkerRemoved(self.worker()),
            6 => MasterToClient::GiveBack(vec![Quota {
                profile: ProfileId(self.rng.u32(..3)),
                worker: self.rng.bool().then(|| self.worker()),
                keep: self.number(),
            }]),
            7 if self.rng.u8(..8) == 0 => MasterToClient::Scaled { executors: self.number() },
            8..11 => MasterToClient::WorkerUpdated(self.member()),
            11..14 => MasterToClient::EventsStored { count: self.large() },
            _ => {
                self.granted += 1;
                MasterToClient::ExecutorAdded(self.executor_info(ExecutorId(self.granted)))
            }
        }
    }

    fn speak_as_executor(&mut self) {
        let recent = self.launched.len().saturating_sub(8);
        let Some(&(mut executor, attempt)) = self.rng.choice(&self.launched[recent..]) else { return };
        if self.rng.u8(..10) == 0 {
            executor = self.recent_executor();
        }
        let update = |status| ExecutorToDriver::StatusUpdate { attempt, status };
        let message = match self.rng.u8(..20) {
            0 => {
                let failure = self.rng.choice([LinkFailure::Gone, LinkFailure::Broken(String::new())]).unwrap();
                return self.driver.handle_executor_failure(executor, failure, self.now);
            }
            1 if self.rng.bool() => update(TaskStatus::Interrupted(self.report(attempt).usage)),
            1 => update(TaskStatus::Recalled),
            2 => ExecutorToDriver::BarrierReached(attempt),
            3 if self.rng.bool() => ExecutorToDriver::Farewell,
            3 => ExecutorToDriver::NeedInput(attempt),
            4 => ExecutorToDriver::TaskOutput { attempt, stream: OutputStream::Stdout, bytes: "same".into() },
            5..11 => update(TaskStatus::Started),
            _ => update(TaskStatus::Ended(Box::new(self.report(attempt)))),
        };
        self.send(executor, message);
    }

    fn report(&mut self, attempt: AttemptId) -> TaskReport {
        let kind = self.rng.choice([BlockKind::Cached, BlockKind::Kept]).unwrap();
        let block = BlockId { attempt, executor: self.recent_executor(), kind };
        let result = match self.rng.u8(..12) {
            0 => Err(TaskFailure::Exited { step: String::new(), status: ExitStatus::Signal(9) }),
            1 => Err(TaskFailure::FetchFailed { worker: self.worker(), block: Some(block), cause: String::new() }),
            2 => Err(TaskFailure::Killed),
            _ => Ok(TaskProduct {
                checksum: self.rng.u64(..2),
                shuffle_bytes: vec![vec![self.large(); self.rng.usize(..6)]; self.rng.usize(..4)],
                kept: self.kept(),
            }),
        };
        let payloads =
            [Payload::Empty, Payload::Inline("x".into()), Payload::Block { bytes: self.large() }, Payload::Staged];
        TaskReport {
            result,
            duration: self.rng.choice([Duration::ZERO, Duration::from_millis(1), Duration::MAX]).unwrap(),
            stdout: self.rng.choice(&payloads).unwrap().clone(),
            stderr: self.rng.choice(&payloads).unwrap().clone(),
            stderr_tail: String::new(),
            remote_bytes: self.large(),
            usage: Some(AttemptUsage { cpu: Duration::from_secs(self.large()), peak_memory: Some(self.large()) }),
            left: None,
        }
    }

    fn send(&mut self, executor: ExecutorId, message: ExecutorToDriver) {
        let Some(session) = self.sessions.get_mut(&executor) else { return };
        session.send(message);
        while let Some(frame) = session.poll_frame(self.now) {
            self.driver.handle_executor_frame(executor, frame, self.now);
        }
    }
}

fn check_seeds(seeds: std::ops::Range<u64>) {
    let (cases, mut launches) = (seeds.end - seeds.start, 0);
    for seed in seeds {
        let launched = std::panic::catch_unwind(|| {
            let mut case = Case::new(seed);
            case.run();
            (case.launched.len() - case.handed_over) as u64
        });
        launches += launched.unwrap_or_else(|_| panic!("seed {seed} failed"));
    }
    assert!(launches >= 5 * cases, "only {launches} launches, so most cases end before they test anything");
}

#[test]
fn nothing_that_a_peer_sends_aborts_the_driver() {
    check_seeds(0..300);
}

#[test]
#[ignore = "takes a minute"]
fn the_same_over_many_more_seeds() {
    check_seeds(300..3_000);
}
