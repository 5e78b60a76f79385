//! Running steps piped into one another, from their start until their process group is gone.

use std::convert::Infallible;
use std::fs::File;
use std::future::pending;
use std::io::{self, PipeWriter};
use std::os::fd::{AsFd, OwnedFd};
use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use hearth_common::model::executor::ExitStatus;
use hearth_common::model::task::TaskFailure;
use rustix::buffer::spare_capacity;
use rustix::process::Signal;
use tokio::io::unix::AsyncFd;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, timeout};

use super::group::ProcessGroup;
use super::meter::Meter;
use super::setup::{Step, TaskSetup};
use super::spawn;
use crate::executor::control::{Control, Relay, io_failure};
use crate::executor::decider::StopSignal;
use crate::executor::input::feed::Feed;
use crate::system::memory::{Exceeded, MemoryLimit, RECOUNT_INTERVAL, RecentKills};
use crate::system::process::warning::warn;

/// Where one of a task's streams goes.
pub(crate) trait Sink {
    async fn take(&mut self, bytes: Bytes) -> Result<(), TaskFailure>;
}

/// What the pipelines of one task have in common.
pub(crate) struct Runner<'a> {
    pub control: &'a Control,
    pub setup: TaskSetup<'a>,
    pub limit: Option<MemoryLimit>,
    pub meter: &'a Meter,
}

/// For this long the executor keeps its copies of a task's ends of the output pipes. Without them, an exit wakes it for
/// each pipe that closes and then for the process.
const SHORT_TASK: Duration = Duration::from_millis(100);

/// Added to the standard error of a task that it applies to.
const KILLED_IDLE: &str =
    "hearth: killed the idle processes that this task left running; to let them finish, `wait` for them\n";

impl Runner<'_> {
    pub(crate) async fn run(
        &self,
        steps: &[Step],
        feed: Option<Feed>,
        stdout: &mut impl Sink,
        stderr: &mut impl Sink,
    ) -> Result<(), TaskFailure> {
        if self.control.signal().is_some() {
            return Err(TaskFailure::Killed);
        }
        let ((out, out_end), (err, err_end)) =
            (OutputPipe::new().map_err(no_pipe)?, OutputPipe::new().map_err(no_pipe)?);
        let pipes = [out, err];
        // It outlives the processes unless all the input is written, so that none takes a part for the whole.
        let (stdin, mut feed_end) = feed.is_some().then(io::pipe).transpose().map_err(no_pipe)?.unzip();
        let stdin = match stdin {
            Some(pipe) => OwnedFd::from(pipe),
            None => File::open("/dev/null").map_err(io_failure)?.into(),
        };
        let control = self.control;
        let (ending, ended) = oneshot::channel::<()>();
        let (failing, sink_failure) = oneshot::channel();
        let trouble = async {
            tokio::select! {
            Ok(failure) = sink_failure => failure,
            Err(failure) = write_input(feed, &mut feed_end) => failure,
            else => pending().await,
            }
        };
        let supervising = async {
            let _ending = ending;
            self.supervise(steps, [stdin, out_end.into(), err_end.into()], trouble).await
        };
        let copying = async {
            let copied = copy_output(&pipes, stdout, stderr, control, ended).await;
            copied.inspect_err(|failure| _ = failing.send(failure.clone()))
        };
        let (supervised, copied) = tokio::join!(biased; supervising, copying);
        let killed_idle = copied.and(supervised)?;
        if killed_idle && steps.iter().all(|step| step.must_leave_nothing) {
            return Err(TaskFailure::LeftProcesses);
        }
        if killed_idle { stderr.take(Bytes::from_static(KILLED_IDLE.as_bytes())).await } else { Ok(()) }
    }

    /// Starts each step once the one before it has printed something or succeeded. A step that prints nothing may be
    /// writing a file for the next to read.
    async fn start(
        &self,
        group: &ProcessGroup,
        steps: &[Step],
        mut stdin: OwnedFd,
        [stdout, stderr]: &[OwnedFd; 2],
    ) -> Result<(), TaskFailure> {
        // A later step's program that is not there must not be found out only after hours.
        steps.iter().skip(1).try_for_each(|step| step.look_for_program(&self.setup))?;
        let cgroup = self.limit.as_ref().and_then(MemoryLimit::join_file);
        for (position, step) in steps.iter().enumerate() {
            let (next, link) = (position + 1 < steps.len()).then(io::pipe).transpose().map_err(no_pipe)?.unzip();
            let streams = [stdin.as_fd(), link.as_ref().map_or(stdout.as_fd(), AsFd::as_fd), stderr.as_fd()];
            let (pid, pidfd) = step.start(&self.setup, streams, group.leader(), cgroup)?;
            group
                .add(position, pid, pidfd)
                .map_err(|error| TaskFailure::Io(format!("cannot watch the task's process: {error}")))?;
            // This process's copy would keep the step before from seeing a broken pipe.
            drop(stdin);

            // `link` stays open meanwhile, so only data makes the pipe readable.
            let Some(next) = next else { break };
            let next = spawn::register(next.into()).map_err(no_pipe)?;
            let may_start = tokio::select! {
            _ = next.readable() => true,
            succeeded = group.last_succeeded() => succeeded,
            };
            if !may_start || self.control.signal().is_some() {
                break;
            }
            stdin = next.into_inner();
        }
        Ok(())
    }

    /// Passes signals on, and kills the group if there is `trouble` or it takes too much memory. Returns whether it
    /// killed idle processes that a task which succeeded had left running.
    pub(crate) async fn supervise(
        &self,
        steps: &[Step],
        [stdin, outputs @ ..]: [OwnedFd; 3],
        trouble: impl Future<Output = TaskFailure>,
    ) -> Result<bool, TaskFailure> {
        let (control, group, mut kills) = (self.control, ProcessGroup::new(steps.len()), RecentKills::start());
        let mut trouble = pin!(trouble);
        let running = async {
            self.start(&group, steps, stdin, &outputs).await?;
            _ = timeout(SHORT_TASK, group.exited()).await;
            drop(outputs);
            group.exited().await;
            Ok(())
        };
        let terminate = || {
            self.meter.sample(group.pids());
            group.signal(Signal::TERM);
        };
        let cut_short = tokio::select! {
        biased;
        ran = running => ran.err(),
        failure = &mut trouble => Some(failure),
        () = stopped(control, terminate) => Some(TaskFailure::Killed),
        exceeded = watch_memory(self.limit.as_ref(), &group, &mut kills) => Some(out_of_memory(exceeded)),
        never = self.meter.keep_sampling(|| group.pids()) => never,
        never = relay_signals(control, &group) => match never {},
        };
        if cut_short.is_some() {
            self.meter.sample(group.pids());
            group.kill();
            group.exited().await;
        }
        let pids = group.pids();
        let (statuses, mut remainder) = group.reap(self.meter);
        let mut result = match cut_short.or(control.signal().map(|_| TaskFailure::Killed)) {
            Some(failure) => Err(failure),
            None => self.blame(steps, &statuses, &pids, kills).map_or(Ok(false), Err),
        };
        if let Err(TaskFailure::OutOfMemory { peak, .. }) = result {
            self.meter.note_memory(peak);
        }
        if result.is_ok() {
            result = tokio::select! {
            biased;
            is_left = remainder.idle() => Ok(is_left),
            failure = trouble => Err(failure),
            () = control.wait_for(|orders| orders.signal.is_some()) => Err(TaskFailure::Killed),
            };
            if result.is_err() {
                remainder.terminate();
            }
        }
        if control.signal() == Some(StopSignal::Term) {
            tokio::select! {
            () = remainder.gone() => {}
            () = control.wait_for(|orders| orders.signal == Some(StopSignal::Kill)) => {}
            }
        }
        remainder.kill().await;
        result
    }

    /// Why steps that ended by themselves have failed, if they have.
    fn blame(&self, steps: &[Step], statuses: &[ExitStatus], pids: &[u32], kills: RecentKills) -> Option<TaskFailure> {
        // The kernel may have killed just one command of a shell's pipeline, which the shell then passes over.
        if let Some(limit) = self.limit.as_ref().filter(|limit| limit.join_file().is_some()) {
            if let Some(exceeded) = limit.check(pids) {
                return Some(out_of_memory(exceeded));
            }
            if limit.has_lost_a_process() {
                return Some(TaskFailure::MachineOutOfMemory);
            }
        }
        let position = first_failure(statuses)?;
        let status = statuses[position];
        if status.code() == ExitStatus::Signal(libc::SIGKILL).code() && kills.any() {
            return Some(TaskFailure::MachineOutOfMemory);
        }
        Some(TaskFailure::Exited { step: steps[position].name.clone(), status })
    }
}

/// Calls `terminate` at the order to stop, and returns at the order to kill.
async fn stopped(control: &Control, terminate: impl FnOnce()) {
    control.wait_for(|orders| orders.signal.is_some()).await;
    terminate();
    control.wait_for(|orders| orders.signal == Some(StopSignal::Kill)).await;
}

async fn relay_signals(control: &Control, group: &ProcessGroup) -> Infallible {
    loop {
        let last = control.orders.borrow().relayed;
        control.wait_for(|orders| orders.relayed != last).await;
        let Some((_, relay)) = control.orders.borrow().relayed else { continue };
        match relay {
            Relay::ToGroup(signal) => group.signal(signal),
            // The first step leads the group.
            Relay::Warning(signal) => group.pids().first().into_iter().for_each(|leader| warn(*leader, signal)),
        }
    }
}

/// A step that died of a broken pipe has not failed: the next stopped reading, and answers for itself.
fn first_failure(statuses: &[ExitStatus]) -> Option<usize> {
    let broken_pipe = ExitStatus::Signal(libc::SIGPIPE).code();
    let is_excused = |position: usize| statuses[position].code() == broken_pipe && position + 1 < statuses.len();
    (0..statuses.len()).find(|position| statuses[*position].code() != 0 && !is_excused(*position))
}

/// Closes the pipe on success alone.
async fn write_input(feed: Option<Feed>, pipe: &mut Option<PipeWriter>) -> Result<(), TaskFailure> {
    let Some((feed, open)) = feed.zip(pipe.as_ref()) else { return Ok(()) };
    let copy = open.try_clone().map_err(no_pipe)?;
    tokio::task::spawn_blocking(move || feed.write_to(copy)).await.map_err(io_failure)??;
    *pipe = None;
    Ok(())
}

async fn watch_memory(limit: Option<&MemoryLimit>, group: &ProcessGroup, kills: &mut RecentKills) -> Exceeded {
    let mut recount_at = Instant::now() + RECOUNT_INTERVAL;
    loop {
        sleep(limit.map_or(RECOUNT_INTERVAL, MemoryLimit::next_check)).await;
        if let Some(exceeded) = limit.and_then(|limit| limit.check(&group.pids())) {
            return exceeded;
        }
        if recount_at <= Instant::now() {
            recount_at = Instant::now() + RECOUNT_INTERVAL;
            kills.recount();
        }
    }
}

fn out_of_memory(Exceeded { peak, limit }: Exceeded) -> TaskFailure {
    TaskFailure::OutOfMemory { peak, limit }
}

fn no_pipe(error: io::Error) -> TaskFailure {
    TaskFailure::Io(format!("cannot use a pipe for the task: {error}"))
}

async fn copy_output(
    [out, err]: &[OutputPipe; 2],
    stdout: &mut impl Sink,
    stderr: &mut impl Sink,
    control: &Control,
    mut ended: oneshot::Receiver<()>,
) -> Result<(), TaskFailure> {
    loop {
        let written = async {
            control.wait_for(|orders| !orders.is_output_paused).await;
            tokio::select! {
                () = out.written() => {}
                () = err.written() => {}
            }
        };
        let is_last = tokio::select! {
            biased;
            _ = &mut ended => true,
            () = written => false,
        };
        out.empty_into(stdout).await?;
        err.empty_into(stderr).await?;
        if is_last {
            return Ok(());
        }
    }
}

/// A pipe from a task. The output ends with the process group, not with the pipe, which a process that left the group
/// may hold for ever.
struct OutputPipe {
    own_end: AsyncFd<OwnedFd>,
}

impl OutputPipe {
    /// With the task's end.
    fn new() -> io::Result<(Self, PipeWriter)> {
        let (own_end, task_end) = io::pipe()?;
        Ok((Self { own_end: spawn::register(own_end.into())? }, task_end))
    }

    async fn written(&self) {
        match self.own_end.readable().await {
            // A pipe with no writer stays ready for ever.
            Ok(readiness) if readiness.ready().is_read_closed() => {
                if !rustix::io::ioctl_fionread(&self.own_end).is_ok_and(|waiting| waiting > 0) {
                    pending::<()>().await;
                }
            }
            Ok(mut readiness) => readiness.clear_ready(),
            Err(_) => pending().await,
        }
    }

    /// Reads just what is there, so it never blocks.
    async fn empty_into(&self, sink: &mut impl Sink) -> Result<(), TaskFailure> {
        let waiting = rustix::io::ioctl_fionread(&self.own_end).map_err(|errno| no_pipe(errno.into()))?;
        if waiting == 0 {
            return Ok(());
        }
        let mut bytes = Vec::with_capacity(waiting as usize);
        rustix::io::read(&self.own_end, spare_capacity(&mut bytes)).map_err(|errno| no_pipe(errno.into()))?;
        sink.take(bytes.into()).await
    }
}

#[cfg(test)]
mod tests {
    use hearth_common::model::executor::ExitStatus::{Code, Signal};

    #[test]
    fn only_a_broken_pipe_to_a_later_step_is_excused() {
        let cases: [(&[_], _); 7] = [
            (&[Code(0), Code(0)], None),
            (&[Signal(13), Code(141), Code(0)], None),
            (&[Code(1), Code(0)], Some(0)),
            (&[Code(0), Signal(9), Code(2)], Some(1)),
            (&[Signal(13), Code(3)], Some(1)),
            (&[Code(0), Signal(13)], Some(1)),
            (&[Code(141)], Some(0)),
        ];
        for (statuses, failed) in cases {
            assert_eq!(super::first_failure(statuses), failed, "{statuses:?}");
        }
    }
}
