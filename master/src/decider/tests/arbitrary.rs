//! Well-formed messages in any order, from peers that obey nothing. None may abort the decider, break its invariants,
//! or leave a store that the next master cannot start from. A seed replays a failure.

use std::collections::BTreeSet;
use std::time::Duration;

use fastrand::Rng;
use hearth_common::model::dependency::Dependency;
use hearth_common::model::history::{AttemptRecord, AttemptState, Event, StageProgress};
use hearth_common::model::ids::RequestId;
use hearth_common::model::resources::ResourceKind;
use hearth_common::protocol::Envelope;
use hearth_common::time::Timestamp;
use strum::VariantArray;

use super::rig::*;
use crate::decider::Ticket;
use crate::records::Content;
use crate::scheduler::{Limit, Limits, PreemptAfter, QueueConfig, QueueRules};
use crate::store::samples::{attempt, planned};

/// Few of everything, so that messages often name what exists.
struct Peers {
    rig: Rig,
    random: Rng,
    apps: Vec<AppId>,
    tickets: Vec<Ticket>,
}

impl Peers {
    fn pick<T, const N: usize>(&mut self, choices: [T; N]) -> T {
        self.random.choice(choices).unwrap()
    }

    fn some<T>(&mut self, make: impl Fn(&mut Self) -> T) -> Vec<T> {
        (0..self.random.u8(..3)).map(|_| make(self)).collect()
    }

    fn maybe<T>(&mut self, make: impl Fn(&mut Self) -> T) -> Option<T> {
        (self.random.u8(..3) == 0).then(|| make(self))
    }

    fn number(&mut self) -> u32 {
        self.pick([0, 0, 0, 1, 1, 2, 3, u32::MAX - 1, u32::MAX])
    }

    fn duration(&mut self) -> Duration {
        self.pick([Duration::ZERO, MILLISECOND, 10 * SECOND, Duration::MAX])
    }

    fn time(&mut self) -> Timestamp {
        self.pick([Timestamp::default(), self.rig.now, Timestamp::from_micros(u64::MAX)])
    }

    fn app(&mut self) -> AppId {
        let latest = self.apps.iter().rev().take(4).cloned();
        self.random.choice(Vec::from_iter(latest.chain(["job".parse().unwrap()]))).unwrap()
    }

    fn node(&mut self) -> String {
        self.pick(["a", "b", "c"]).to_owned()
    }

    fn outcome(&mut self) -> Outcome {
        let limit = self.duration();
        self.pick([Outcome::Finished, Outcome::Killed, Outcome::Failed("é".repeat(9_000)), Outcome::TimedOut(limit)])
    }

    fn process_state(&mut self) -> ProcessState {
        let causes = [ExitCause::LaunchFailed("no".to_owned()), ExitCause::WorkerLost, ExitCause::LeaseExpired];
        let other =
            ProcessState::Ended(ProcessEnd { cause: self.pick(causes), cpu: self.duration(), ago: self.duration() });
        self.pick([ProcessState::Launching, RUNNING, DONE, KILLED, crashed(), other])
    }

    fn description(&mut self) -> ApplicationDescription {
        let nodes: BTreeSet<_> = self.some(Self::node).into_iter().collect();
        let kind = self.pick([ApplicationKind::Tasks, ApplicationKind::Service]);
        ApplicationDescription {
            workload: self.pick([
                Workload::AttachedJob,
                Workload::DetachedJob { nodes: nodes.clone() },
                Workload::AttachedService,
                Workload::PolledService,
                Workload::DetachedService,
                Workload::JobFile { kind, nodes },
                Workload::DrivenService { supervise: true },
                Workload::DrivenService { supervise: false },
            ]),
            queue: self.maybe(|peers| peers.pick(["urgent", "urgent", "nope"]).to_owned()),
            assign: self.maybe(|peers| peers.pick([Assign::Pack, Assign::Spread])),
            total_cores: self.maybe(Self::number).map(|cores| cores.max(1)),
            time_limit: self.maybe(Self::duration),
            ships_files: self.random.u8(..8) == 0,
            after: Vec::from_iter(
                (self.random.u8(..4) == 0)
                    .then(|| Dependency { app: self.app().to_string(), must_succeed: self.random.bool() }),
            ),
            ..self.pick([tasks(), tasks(), service()])
        }
    }

    /// Mostly of the same shapes, since a profile that changes its shape is refused.
    fn demand(&mut self, kind: ApplicationKind) -> Vec<ExecutorDemand> {
        let mut all = Vec::new();
        for cores in 1..=self.random.u32(..4) {
            let mut one = demand(kind, self.number()).remove(0);
            one.profile.sizing = Sizing::new(Some(cores).filter(|cores| *cores < 3), 0, [].into());

            if self.random.u8(..30) == 0 {
                one.profile.sizing =
                    Sizing::new(self.maybe(Self::number), self.pick([0, 1 << 50, u64::MAX]), [].into());
            }
            if let Program::Service(command) = &mut one.profile.program {
                command.env.0.insert("KEY".to_owned(), "value".into());
            }
            one.together = self.maybe(Self::number).unwrap_or(0);
            one.excluded_nodes.extend(self.maybe(Self::node));
            one.hints = LocalityHints {
                tasks: self.number(),
                tasks_per_executor: self.number(),
                tasks_by_node: self.some(|peers| (peers.node(), peers.number())).into_iter().collect(),
                wait: self.maybe(Self::duration),
            };
            all.push(one);
        }
        all
    }

    fn any_demand(&mut self) -> Vec<ExecutorDemand> {
        let kind = self.pick([ApplicationKind::Tasks, ApplicationKind::Tasks, ApplicationKind::Service]);
        self.demand(kind)
    }

    fn executors(&mut self) -> Vec<ExecutorId> {
        self.some(|peers| ExecutorId(peers.number()))
    }

    fn event(&mut self) -> Event {
        let (stage, number, at) = (StageId(self.number()), self.number(), self.time());
        match self.random.u8(..7) {
            0 => planned(number),
            1 => Event::StageChanged { stage, progress: StageProgress { finished: number, ..Default::default() } },
            2 => Event::Invalidated { stage, indices: self.some(Self::number) },
            3 => Event::Allocation { at, target: number, held: number },
            4 => Event::Notice { at, text: "\0".to_owned() },
            _ => {
                let state = *self.random.choice(AttemptState::VARIANTS).unwrap();
                let record = attempt(number, self.number(), state);
                let (executor, finished) = (ExecutorId(self.number()), self.maybe(Self::time));
                Event::Attempt(AttemptRecord { executor, started: at, finished, remote_bytes: u64::MAX, ..record })
            }
        }
    }

    fn worker_message(&mut self) -> WorkerToMaster {
        let (app, number, state) = (self.app(), self.number(), self.process_state());
        match self.random.u8(..16) {
            0..6 => {
                let cores = self.pick([4, 4, 4, 4, 1, 6]);
                let mut info = worker(&self.node(), cores);
                if self.random.u8(..10) == 0 {
                    info.address = worker(&self.node(), 4).address;
                }
                let mut registration = worker_running(info.clone(), Vec::new());
                if self.random.u8(..3) == 0 {
                    registration = WorkerToMaster::RegisterWorker {
                        worker: Box::new(info),
                        executors: self.some(|peers| (peers.app(), ExecutorId(peers.number()), peers.process_state())),
                        drivers: self.some(|peers| (peers.app(), Epoch(peers.number()), peers.process_state())),
                        applications: self.some(Self::app),
                    };
                }
                registration
            }
            6 if self.random.bool() => WorkerToMaster::Vacant(self.random.bool()),
            6 if self.random.bool() => {
                WorkerToMaster::ExecutorCpu { app, executor: ExecutorId(number), cpu: self.duration() }
            }
            6 => WorkerToMaster::Heartbeat,
            7 if self.random.bool() => WorkerToMaster::Leaving { within: self.duration() },
            7 | 8 => WorkerToMaster::DiskFull { problem: self.maybe(|_| "é".repeat(9_001)) },
            9..12 => WorkerToMaster::DriverStateChanged { app, epoch: Epoch(number), state },
            _ => WorkerToMaster::ExecutorStateChanged { app, executor: ExecutorId(number), state },
        }
    }

    fn client_message(&mut self) -> ClientToMaster {
        match self.random.u8(..14) {
            0..4 => {
                let (client, planner) = (self.random.u8(..30).to_string(), self.app().to_string());
                let (submission, description) = (self.pick([client.clone(), client, planner]), self.description());
                ClientToMaster::RegisterApplication {
                    submission,
                    demand: self.demand(description.workload.kind()),
                    description: Box::new(description),
                    stages: if let Event::Planned(stages) = self.event() { stages } else { Vec::new() },
                }
            }
            4..7 => ClientToMaster::AttachApplication { app: self.app(), epoch: Epoch(self.number()) },
            7 => ClientToMaster::Heartbeat,
            8 | 9 => ClientToMaster::RequestExecutors(self.any_demand()),
            10 => ClientToMaster::KillExecutors { executors: self.executors(), demand: self.maybe(Self::any_demand) },
            11 => ClientToMaster::UnregisterApplication(self.outcome()),
            _ => {
                let first = self.pick([0, 0, 1, 2, 5, 9, u64::MAX - 1, u64::MAX]);
                ClientToMaster::RecordEvents { first, events: self.some(Self::event) }
            }
        }
    }

    fn request(&mut self) -> Request {
        let (id, number) = (self.app(), self.number());
        let (app, attempt) = (id.to_string(), AttemptId { stage: StageId(number), index: number, attempt: number });
        match self.random.u8(..26) {
            0 => self.pick([call::overview().into(), call::workers().into(), call::queues().into()]),
            1 => call::applications(Default::default(), number, self.number()).into(),
            2 => call::application(app).into(),
            3 => call::watch(app, self.pick([0, u64::MAX]), self.duration(), true).into(),
            4 | 5 => call::why(app).into(),
            6 => call::progress(app).into(),
            7 => call::timeline(app).into(),
            8 => {
                let (stage, index) = (self.maybe(Self::number).map(StageId), self.maybe(Self::number));
                let filter = TaskFilter { stage, index, ..TaskFilter::default() };
                call::tasks(app, filter, self.maybe(|_| attempt), self.number()).into()
            }
            9 => call::task_records(id, self.maybe(|_| (StageId(number), number))).into(),
            10 => {
                let log = self.pick([LogId::Executor(ExecutorId(number)), LogId::Driver(Epoch(number))]);
                call::locate_log(app, log).into()
            }
            11 => call::description(app).into(),
            12 | 13 => {
                let description = self.description();
                call::register(description, self.demand(ApplicationKind::Service)).into()
            }
            14 => call::demand(app, Some(self.demand(ApplicationKind::Service)), self.executors()).into(),
            15 => call::end(app, self.outcome()).into(),
            16 => call::kill_executors(app, self.executors(), self.random.bool()).into(),
            17 => call::scale(app, number).into(),
            18 | 19 => call::resume(id, self.description(), self.any_demand()).into(),
            22 => call::register_job_file(self.description(), "{}".into()).into(),
            23 => {
                let elsewhere = Obstacle::FilesMayBeOn(self.some(Self::node).into_iter().collect());
                call::decline_planning(app, self.pick([Obstacle::Mistake(String::new()), elsewhere])).into()
            }
            24 | 25 => {
                let queue = self.maybe(|peers| peers.pick(["urgent", "default", "nope"]).to_owned());
                let priority = self.maybe(|peers| peers.pick([i32::MIN, 0, 1, i32::MAX]));
                call::update(app, Amendment { time_limit: self.maybe(Self::duration), priority, queue }).into()
            }
            20 => call::drain(self.node(), self.maybe(Self::duration)).into(),
            _ if self.random.bool() => call::forget(self.node()).into(),
            _ => call::undrain(self.node()).into(),
        }
    }

    /// Several inputs can share one scheduling pass, as they do in the actor.
    fn step(&mut self) {
        let (now, peer) = (self.rig.now, PeerId(self.random.u64(..4)));
        // A connection's first frame settles whether it carries a worker's messages or a client's.
        let client = PeerId(self.random.u64(4..10));
        match self.random.u8(..40) {
            0..10 => {
                let message = self.worker_message();
                self.rig.decider.handle_worker(peer, message, now);
            }
            10..21 => {
                let message = self.client_message();
                self.rig.decider.handle_client(client, &self.rig.caller, message, now);
            }
            21..32 => {
                let (ticket, request) = (Ticket(self.rig.number()), self.request());
                self.tickets.push(ticket);
                let envelope = Envelope { id: Some(RequestId([self.number() as u8; 16])), request };
                self.rig.decider.handle_request(ticket, self.rig.caller.clone(), envelope, now);
            }
            32 => self.rig.decider.handle_disconnect(peer, self.rig.now),
            33 => self.rig.decider.handle_disconnect(client, self.rig.now),
            34 => {
                let kind = self.pick([Attachment::Plan, Attachment::Files, Attachment::Environment]);
                self.rig.decider.handle_uploads(client, vec![(kind, Content::Inline("x".into()))]);
            }
            35 => {
                let (dialled, answerer) = (self.node().parse().unwrap(), self.node().parse().unwrap());
                let found = self.pick([Redial::Refused, Redial::Silent, Redial::Answered(answerer)]);
                self.rig.decider.handle_redial(&dialled, found, now);
            }
            _ => self.disturb(),
        }
        if self.random.bool() {
            self.rig.settle();
            self.apps = self.rig.decider.applications.iter().map(|app| app.id().clone()).collect();
        }
    }

    /// What happens around the peers.
    fn disturb(&mut self) {
        match self.random.u8(..12) {
            0 => {
                self.tickets.clear();
                self.rig.restart();
            }
            1..4 => self.rig.disk = self.pick([Disk::Slow, Disk::Full, Disk::Broken, Disk::Working, Disk::Working]),
            4 => {
                let expired = self.some(Self::app);
                self.rig.decider.handle_expired(expired);
            }
            5 => {
                let wall = self.pick([self.rig.now - 9_000 * SECOND, self.rig.now + 9_000 * SECOND]);
                self.rig.decider.handle_clocks(self.rig.now, wall);
            }
            6 | 7 => {
                let cores = |amount| Limits([(ResourceKind::Cores, Limit::Amount(amount))].into());
                let urgent = QueueRules {
                    min: cores(2),
                    max: cores(5),
                    preempt_after: PreemptAfter::both(Some(SECOND)),
                    ..Default::default()
                };
                let queues = self.random.bool().then(|| ("urgent".to_owned(), urgent));
                self.rig.decider.set_queues(QueueConfig::new(queues));
            }
            _ => {
                let duration = self.pick([30 * MILLISECOND, 2 * SECOND, 11 * SECOND]);
                self.rig.pass(duration);
            }
        }
    }
}

fn run(seed: u64) {
    println!("seed {seed}");
    let mut peers = Peers { rig: Rig::new(), random: Rng::with_seed(seed), apps: Vec::new(), tickets: Vec::new() };
    (0..400).for_each(|_| peers.step());
    peers.rig.set_disk(Disk::Working);
    peers.rig.pass(301 * SECOND);
    let unanswered = peers.tickets.iter().find(|ticket| !peers.rig.answers.contains_key(ticket));
    assert_eq!(unanswered, None);
    peers.rig.restart();
}

#[test]
fn nothing_that_peers_send_aborts_the_master_and_every_request_is_answered() {
    (0..60).for_each(run);
}

#[test]
#[ignore = "takes a few minutes"]
fn the_same_holds_for_many_more_seeds() {
    (60..1_500).for_each(run);
}
