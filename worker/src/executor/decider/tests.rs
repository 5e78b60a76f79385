use hearth_common::model::application::WorkingDirectory;
use hearth_common::model::executor::ExitStatus;
use hearth_common::model::resources::Resources;
use hearth_common::model::task::{Destination, Keep, OutputStream, TaskInput, TaskProduct};

use super::DriverToExecutor::{
    BarrierPassed, DescribeStage, ForgetResults, KeepResults, KillTask, LaunchTask, OutputTaken, RecallTask,
};
use super::*;

const LEASE: Duration = Duration::from_secs(16);
const NOTHING: [&str; 0] = [];

fn id(index: u32) -> AttemptId {
    AttemptId { stage: StageId(0), index, attempt: 0 }
}

fn with_gpus(cores: u32, gpus: u32) -> Resources {
    Resources { named: [("gpu".to_owned(), gpus.into())].into(), ..Resources::new(cores, 0) }
}

fn describe(resources: Resources, timeout: Option<Duration>) -> DriverToExecutor {
    DescribeStage(Arc::new(StageSpec {
        inheritance: Default::default(),
        id: StageId(0),
        steps: Vec::new(),
        task_count: 100,
        resources,
        timeout,
        warning: None,
        cwd: WorkingDirectory::Executor,
        shuffles: Vec::new(),
        keep: None,
        map_outputs: Vec::new(),
        peers: None,
    }))
}

fn launch(index: u32) -> DriverToExecutor {
    let (stdout, stderr) = (Destination::Collect, Destination::Collect);
    LaunchTask(Arc::new(TaskSpec {
        id: id(index),
        item: None,
        fields: Vec::new(),
        input_name: None,
        input: TaskInput::Empty,
        stdout,
        stderr,
        provenance: Default::default(),
    }))
}

fn report(result: Result<TaskProduct, TaskFailure>) -> TaskReport {
    let (stdout, stderr, stderr_tail) = Default::default();
    TaskReport {
        result,
        duration: Duration::ZERO,
        stdout,
        stderr,
        stderr_tail,
        remote_bytes: 0,
        usage: None,
        left: None,
    }
}

/// An executor joined to the driver's end of a session. Each step returns all that came of it, in short words:
/// first the effects, then after `>` what the driver heard.
struct Bench {
    executor: Executor,
    driver: Session<DriverToExecutor>,
    now: Timestamp,
    epoch: Epoch,
    is_cut: bool,
    renewals: Vec<Timestamp>,
}

impl Bench {
    /// The stage's tasks take one core each.
    fn new(resources: Resources) -> Self {
        let ids = (0..resources.named_amount("gpu").whole_ids()).map(|id| id.to_string()).collect();
        let (now, resource_ids) = (Timestamp::default(), [("gpu".to_owned(), ids)].into());
        let settings =
            Settings { epoch: Epoch(1), lease: LEASE, kill_grace: Duration::from_secs(5), resources, resource_ids };
        let (executor, driver) = (Executor::new(settings, now), Session::new(LEASE, now));
        let mut bench = Self { executor, driver, now, epoch: Epoch(1), is_cut: false, renewals: Vec::new() };
        assert_eq!(bench.connect(), ["> RegisterExecutor"]);
        assert_eq!(bench.send([describe(Resources::new(1, 0), None)]), NOTHING);
        bench
    }

    fn with_cores(cores: u32) -> Self {
        Self::new(Resources::new(cores, 0))
    }

    fn connect(&mut self) -> Vec<String> {
        self.is_cut = false;
        self.driver.connect(self.now);
        assert!(self.executor.handle_connected(self.epoch, self.now));
        self.settle()
    }

    fn replace_driver(&mut self) -> Vec<String> {
        (self.epoch, self.driver) = (Epoch(self.epoch.0 + 1), Session::new(LEASE, self.now));
        self.connect()
    }

    fn send(&mut self, messages: impl IntoIterator<Item = DriverToExecutor>) -> Vec<String> {
        messages.into_iter().for_each(|message| self.driver.send(message));
        self.settle()
    }

    fn task(&mut self, index: u32, event: TaskEvent) -> Vec<String> {
        self.executor.handle_task(id(index), event, self.now);
        self.settle()
    }

    fn exit(&mut self, index: u32, code: i32) -> Vec<String> {
        let failure = TaskFailure::Exited { step: String::new(), status: ExitStatus::Code(code) };
        let result = if code == 0 { Ok(TaskProduct::default()) } else { Err(failure) };
        self.task(index, TaskEvent::Ended(report(result).into()))
    }

    fn pass(&mut self, milliseconds: u64) -> Vec<String> {
        let (end, mut seen) = (self.now + Duration::from_millis(milliseconds), Vec::new());
        while let Some(deadline) = self.executor.next_deadline().filter(|deadline| *deadline <= end) {
            self.now = self.now.max(deadline);
            self.executor.handle_deadline(self.now);
            seen.extend(self.settle());
        }
        self.now = end;
        seen
    }

    fn settle(&mut self) -> Vec<String> {
        while let Some(frame) = self.driver.poll_frame(self.now).filter(|_| !self.is_cut) {
            self.executor.handle_frame(frame, self.now);
        }
        self.executor.check_invariants();
        let mut seen = Vec::new();
        while let Some(effect) = self.executor.poll_effect() {
            match effect {
                Effect::RenewLease(remaining) => self.renewals.push(self.now + remaining),
                Effect::LeaveFarewell(frames) => {
                    let messages = frames.into_iter().flat_map(|frame| self.driver.handle_frame(frame, self.now));
                    seen.extend(messages.map(message_in_words));
                }
                effect => seen.push(effect_in_words(effect)),
            }
        }
        while let Some(frame) = self.executor.poll_frame(self.now) {
            if !self.is_cut {
                seen.extend(self.driver.handle_frame(frame, self.now).into_iter().map(message_in_words));
            }
        }
        seen
    }
}

fn effect_in_words(effect: Effect) -> String {
    match effect {
        Effect::Start(Launch { task, resource_ids, .. }) => {
            let ids: String = resource_ids.values().flatten().map(|id| format!(" gpu{id}")).collect();
            format!("start {}{ids}", task.id.index)
        }
        Effect::Signal(attempt, signal) => format!("{signal:?} {}", attempt.index),
        Effect::PauseOutput(_) => "pause".to_owned(),
        Effect::ResumeOutput(_) => "resume".to_owned(),
        Effect::Warn(attempt, signal) => format!("{signal} {}", attempt.index),
        Effect::PassBarrier(_) => "pass".to_owned(),
        effect => format!("{effect:?}"),
    }
}

fn message_in_words(message: ExecutorToDriver) -> String {
    match message {
        ExecutorToDriver::StatusUpdate { attempt, status: TaskStatus::Ended(report) } => {
            format!("> {} {}", attempt.index, report.result.map_or_else(|failure| failure.to_string(), |_| "ok".into()))
        }
        ExecutorToDriver::StatusUpdate { attempt, status } => format!("> {} {status:?}", attempt.index),
        ExecutorToDriver::TaskOutput { .. } => "> output".to_owned(),
        ExecutorToDriver::BarrierReached(_) => "> barrier".to_owned(),
        ExecutorToDriver::HandOver(held) => match held.state {
            HeldState::Ended(_) => format!("> has {} ended", held.id.index),
            state => format!("> has {} {state:?} after {} barriers", held.id.index, held.barriers_passed),
        },
        ExecutorToDriver::NeedInput(_) => "> input".to_owned(),
        message => format!("> {message:?}"),
    }
}

#[test]
fn tasks_start_in_order_and_only_long_ones_are_announced() {
    let mut bench = Bench::with_cores(2);
    assert_eq!(bench.send((0..3).map(launch)), ["start 0", "start 1"]);
    assert_eq!(bench.exit(1, 0), ["start 2", "> 1 ok"]);
    assert_eq!(bench.pass(10), ["> 0 Started", "> 2 Started"]);
}

#[test]
fn ends_share_a_frame_while_the_queue_is_long() {
    let mut bench = Bench::with_cores(1);
    assert_eq!(bench.send((0..9).map(launch)), ["start 0"]);
    assert_eq!(bench.exit(0, 0), ["start 1"]);
    assert_eq!(bench.pass(5), ["> 0 ok"]);
    assert_eq!(bench.exit(1, 1), ["start 2", "> 1 exit status 1"]);
    assert_eq!(bench.exit(2, 0), ["start 3"]);
    assert_eq!(bench.exit(3, 0), ["start 4"]);
    assert_eq!(bench.exit(4, 0), ["start 5", "> 2 ok", "> 3 ok", "> 4 ok"]);
}

#[test]
fn only_a_queued_task_can_be_recalled() {
    let mut bench = Bench::with_cores(1);
    bench.send((0..3).map(launch));
    let answers = bench.send([RecallTask(id(0)), RecallTask(id(1)), KillTask(id(2)), KillTask(id(9))]);
    assert_eq!(answers, ["> 0 Started", "> 1 Recalled", "> 2 Recalled"]);
    assert_eq!(bench.exit(0, 0), ["> 0 ok"]);
}

#[test]
fn a_killed_task_has_its_grace_and_does_not_succeed() {
    let mut bench = Bench::with_cores(1);
    bench.send([launch(0)]);
    assert_eq!(bench.send([KillTask(id(0)), KillTask(id(0))]), ["Term 0"]);
    assert_eq!(bench.pass(4_999), ["> 0 Started"]);
    assert_eq!(bench.pass(1), ["Kill 0"]);
    assert_eq!(bench.exit(0, 0), ["> 0 killed"]);
}

#[test]
fn a_timeout_counts_from_the_start_and_not_from_the_queueing() {
    let mut bench = Bench::with_cores(1);
    bench.send([launch(0), describe(Resources::new(1, 0), Some(Duration::from_secs(2))), launch(1)]);
    assert_eq!(bench.pass(10_000), ["> 0 Started"]);
    assert_eq!(bench.exit(0, 0), ["start 1", "> 0 ok"]);
    assert_eq!(bench.pass(1_999), ["> 1 Started"]);
    assert_eq!(bench.pass(1), ["Term 1"]);
    assert_eq!(bench.exit(1, 143), ["> 1 timed out after 2s"]);
}

#[test]
fn each_task_has_its_own_resource_ids() {
    let mut bench = Bench::new(with_gpus(8, 4));
    bench.send([describe(with_gpus(1, 2), None)]);
    assert_eq!(bench.send((0..3).map(launch)), ["start 0 gpu0 gpu1", "start 1 gpu2 gpu3"]);
    assert_eq!(bench.exit(1, 0), ["start 2 gpu2 gpu3", "> 1 ok"]);
}

#[test]
fn a_task_that_can_never_start_fails_and_blocks_nothing() {
    let mut bench = Bench::with_cores(1);
    let seen = bench.send([describe(Resources::new(2, 0), None), launch(0)]);
    assert_eq!(seen, ["> 0 it needs 2 cores, and its executor has 1 core"]);
    let seen = bench.send([DriverToExecutor::ForgetStage(StageId(0)), launch(1)]);
    assert_eq!(seen, ["> 1 the driver has not described stage 0"]);
}

#[test]
fn streamed_output_waits_for_credit() {
    let mut bench = Bench::with_cores(1);
    bench.send([launch(0)]);
    let half = || TaskEvent::Output(OutputStream::Stdout, vec![0; STREAM_WINDOW_BYTES as usize / 2].into());
    assert_eq!(bench.task(0, half()), ["> 0 Started", "> output"]);
    assert_eq!(bench.task(0, half()), ["pause", "> output"]);
    assert_eq!(bench.send([OutputTaken { attempt: id(0), bytes: STREAM_WINDOW_BYTES / 2 }]), ["resume"]);
    assert_eq!(bench.task(0, half()), ["pause", "> output"]);
}

#[test]
fn each_round_of_a_barrier_is_reported_once() {
    let mut bench = Bench::with_cores(1);
    bench.send([launch(0)]);
    assert_eq!(bench.task(0, TaskEvent::BarrierReached), ["> 0 Started", "> barrier"]);
    assert_eq!(bench.task(0, TaskEvent::BarrierReached), NOTHING);
    assert_eq!(bench.send([BarrierPassed(id(0))]), ["pass"]);
    assert_eq!(bench.task(0, TaskEvent::BarrierReached), ["> barrier"]);
}

#[test]
fn a_dropped_connection_loses_nothing_and_an_earlier_epoch_is_refused() {
    let mut bench = Bench::with_cores(1);
    bench.send((0..2).map(launch));
    bench.is_cut = true;
    assert_eq!(bench.exit(0, 0), ["start 1"]);
    bench.executor.handle_disconnected();
    assert!(!bench.executor.handle_connected(Epoch(0), bench.now));
    assert_eq!(bench.executor.poll_frame(bench.now), None);
    assert_eq!(bench.connect(), ["> 0 ok"]);
}

#[test]
fn a_silent_driver_stops_no_task_and_finds_the_results_after_the_executor_has_left() {
    let mut bench = Bench::with_cores(1);
    bench.send((0..2).map(launch));
    bench.is_cut = true;
    assert_eq!(bench.pass(600_000), NOTHING);
    assert!(bench.now < *bench.renewals.last().unwrap(), "its worker would take it for frozen");
    assert_eq!(bench.exit(0, 0), ["start 1"]);
    assert_eq!(bench.exit(1, 1), NOTHING);
    assert_eq!(bench.pass(1), ["> 0 Started", "> 0 ok", "> 1 exit status 1", "> Farewell", "Exit(Idle)"]);
    assert_eq!(bench.executor.next_deadline(), None);
}

#[test]
fn an_idle_executor_stays_for_its_cache_and_for_a_successor() {
    let mut bench = Bench::with_cores(1);
    bench.send([KeepResults]);
    bench.is_cut = true;
    assert_eq!(bench.pass(600_000), NOTHING);

    let mut bench = Bench::with_cores(1);
    bench.send([launch(0)]);
    let result = Ok(TaskProduct { kept: Some(Keep::Memory), ..TaskProduct::default() });
    bench.task(0, TaskEvent::Ended(report(result).into()));
    bench.is_cut = true;
    assert_eq!(bench.pass(600_000), NOTHING);
    bench.connect();
    bench.send([DriverToExecutor::Uncache(StageId(0))]);
    bench.is_cut = true;
    assert_eq!(bench.pass(LEASE.as_millis() as u64), ["> Farewell", "Exit(Idle)"]);
}

#[test]
fn a_later_driver_is_handed_what_runs_and_what_is_not_stored_and_fences_the_earlier() {
    let mut bench = Bench::with_cores(2);
    bench.send([KeepResults].into_iter().chain((0..5).map(launch)));
    bench.exit(0, 0);
    bench.exit(1, 0);
    bench.task(2, TaskEvent::BarrierReached);
    bench.send([ForgetResults(vec![id(0)]), BarrierPassed(id(2))]);
    bench.task(2, TaskEvent::BarrierReached);
    bench.task(3, TaskEvent::NeedInput);
    let handed = [
        "> has 2 AtBarrier after 1 barriers",
        "> has 3 Running after 0 barriers",
        "> has 1 ended",
        "> RegisterExecutor",
        "> input",
    ];
    assert_eq!(bench.replace_driver(), handed);
    assert_eq!(bench.replace_driver(), handed);
    assert!(!bench.executor.handle_connected(Epoch(2), bench.now));
    assert_eq!(bench.exit(3, 0), ["> 3 ok"], "the queued task is the new driver's to place");

    bench.executor.handle_terminate(bench.now);
    assert!(!bench.executor.handle_connected(Epoch(4), bench.now));
}

#[test]
fn tasks_that_end_with_their_executor_report_only_what_they_used() {
    let mut bench = Bench::with_cores(2);
    bench.send((0..9).map(launch));
    assert_eq!(bench.exit(0, 0), ["start 2"]);
    bench.executor.handle_terminate(bench.now);
    assert_eq!(bench.settle(), ["Term 1", "Term 2", "> 0 ok", "> 1 Started", "> 2 Started"]);
    assert_eq!(bench.exit(1, 0), ["> 1 Interrupted(None)"]);
    assert_eq!(bench.exit(2, 143), ["Exit(Stopped)", "> 2 Interrupted(None)"]);
}

#[test]
fn every_launch_is_answered_once_whatever_happens() {
    for seed in 0..100 {
        let (mut random, mut bench) = (fastrand::Rng::with_seed(seed), Bench::new(with_gpus(3, 2)));
        let (mut launched, mut seen) = (0, Vec::new());
        for _ in 0..150 {
            let index = random.u32(0..=launched);
            seen.extend(match random.u8(0..12) {
                0..3 => {
                    launched += 1;
                    bench.send([launch(launched - 1)])
                }
                3 => bench.send([describe(with_gpus(random.u32(1..5), 1), random.bool().then_some(REPORT_DELAY))]),
                4 => bench.send([RecallTask(id(index))]),
                5 => bench.send([KillTask(id(index))]),
                6 => bench.pass(random.u64(0..20)),
                7 if bench.is_cut => bench.connect(),
                7 => {
                    bench.is_cut = true;
                    Vec::new()
                }
                _ => bench.exit(index, random.i32(0..2)),
            });
        }
        seen.extend(bench.connect());
        seen.extend((0..launched).flat_map(|index| bench.exit(index, 0)));
        let answers = seen.iter().filter(|line| !line.ends_with("Started")).filter_map(|line| line.strip_prefix("> "));
        let mut answered: Vec<u32> = answers.map(|line| line.split(' ').next().unwrap().parse().unwrap()).collect();
        answered.sort_unstable();
        assert_eq!(answered, Vec::from_iter(0..launched), "seed {seed}");
    }
}

#[test]
fn a_task_that_gives_up_at_a_warning_has_failed_unless_it_was_being_evicted() {
    let (own, other) = ("USR1@5s".parse().unwrap(), "USR1@6s".parse().unwrap());
    let status = ExitStatus::Code(3);
    let exited = TaskFailure::Exited { step: "s".to_owned(), status };
    for (threat, expected) in [(Threat::TimeLimit, exited.clone()), (Threat::Eviction, TaskFailure::MadeWay(status))] {
        let mut bench = Bench::with_cores(1);
        let DescribeStage(mut stage) = describe(Resources::new(1, 0), Some(LEASE)) else { unreachable!() };
        Arc::make_mut(&mut stage).warning = Some(own);
        bench.send([DescribeStage(stage), launch(0)]);
        assert_eq!(bench.executor.running[&id(0)].warn_at(), Some(bench.now + Duration::from_secs(11)));
        bench.executor.handle_warning(other, threat);
        assert_eq!(bench.settle(), NOTHING);
        bench.executor.handle_warning(own, threat);
        assert_eq!(bench.settle(), ["USR1 0"]);
        assert_eq!(bench.executor.running[&id(0)].outcome(Err(exited.clone())), Err(expected));
    }
}
