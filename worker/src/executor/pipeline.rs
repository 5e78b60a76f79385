//! Running steps piped into one another, from their start until their process group is gone.

use std::future::pending;
use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use bytes::Bytes;
use hearth_common::executor::ExitStatus;
use hearth_common::task::TaskFailure;
use rustix::buffer::spare_capacity;
use tokio::io::unix::AsyncFd;
use tokio::sync::oneshot;

use super::control::{Control, io_failure};
use super::decider::StopSignal;
use super::feed::Feed;
use super::group::ProcessGroup;
use super::recipe::{Particulars, Step};
use super::spawn;
use crate::memory::{Exceeded, MemoryLimit};

/// Where one of a task's streams goes.
pub(super) trait Sink {
    async fn take(&mut self, bytes: Bytes) -> Result<(), TaskFailure>;
}

/// What the pipelines of one task have in common.
pub(super) struct Supervisor<'a> {
    pub control: &'a Control,
    pub particulars: Particulars,
    pub limit: Option<MemoryLimit>,
    /// `/dev/null`
    pub no_input: BorrowedFd<'a>,
}

impl Supervisor<'_> {
    pub(super) async fn run(
        &mut self,
        steps: &[Step],
        feed: Option<Feed>,
        stdout: &mut impl Sink,
        stderr: &mut impl Sink,
    ) -> Result<(), TaskFailure> {
        if self.control.signal().is_some() {
            return Err(TaskFailure::Killed);
        }
        let outlets = [Outlet::new().map_err(no_pipe)?, Outlet::new().map_err(no_pipe)?];
        // It outlives the processes unless all the input is written, so that none takes a part for the whole.
        let (stdin, mut feed_end) = feed.is_some().then(io::pipe).transpose().map_err(no_pipe)?.unzip();
        let mut group = ProcessGroup::default();
        let started = self.start(&mut group, steps, stdin, &outlets);

        let control = self.control;
        let (ending, ended) = oneshot::channel::<()>();
        let (failing, sink_failure) = oneshot::channel();
        let trouble = async {
            tokio::select! {
                Err(failure) = async { started } => failure,
                Ok(failure) = sink_failure => failure,
                Err(failure) = write_input(feed, &mut feed_end) => failure,
                else => pending().await,
            }
        };
        let supervising = async {
            let _ending = ending;
            self.supervise(group, steps, trouble).await
        };
        let copying = async {
            let copied = copy_output(&outlets, stdout, stderr, control, ended).await;
            copied.inspect_err(|failure| _ = failing.send(failure.clone()))
        };
        let (supervised, copied) = tokio::join!(biased; supervising, copying);
        copied.and(supervised)
    }

    fn start(
        &self,
        group: &mut ProcessGroup,
        steps: &[Step],
        mut stdin: Option<PipeReader>,
        [stdout, stderr]: &[Outlet; 2],
    ) -> Result<(), TaskFailure> {
        let cgroup = self.limit.as_ref().and_then(MemoryLimit::door);
        for (position, step) in steps.iter().enumerate() {
            let (next, link) = (position + 1 < steps.len()).then(io::pipe).transpose().map_err(no_pipe)?.unzip();
            let streams = [
                stdin.as_ref().map_or(self.no_input, AsFd::as_fd),
                link.as_ref().unwrap_or(&stdout.task_end).as_fd(),
                stderr.task_end.as_fd(),
            ];
            let (pid, pidfd) = step.start(&self.particulars, streams, group.leader(), cgroup)?;
            group.add(pid, pidfd).map_err(|error| io_failure(format!("cannot watch the task's process: {error}")))?;
            stdin = next;
        }
        Ok(())
    }

    /// Passes signals on, and kills the group if there is `trouble` or it takes too much memory.
    async fn supervise(
        &mut self,
        group: ProcessGroup,
        steps: &[Step],
        trouble: impl Future<Output = TaskFailure>,
    ) -> Result<(), TaskFailure> {
        let (control, pids) = (self.control, group.pids());
        let stopping = async {
            control.wait_for(|orders| orders.signal.is_some()).await;
            group.terminate();
            control.wait_for(|orders| orders.signal == Some(StopSignal::Kill)).await;
        };
        let cut_short = tokio::select! {
            biased;
            failure = trouble => Some(failure),
            () = group.exited() => None,
            () = stopping => Some(TaskFailure::Killed),
            exceeded = watch_memory(self.limit.as_mut(), &pids) => Some(out_of_memory(exceeded)),
        };
        if cut_short.is_some() {
            group.kill();
            group.exited().await;
        }
        let statuses = group.finish(|| control.signal() == Some(StopSignal::Term)).await;
        // The kernel may have killed just one command of a shell's pipeline, which the shell then passes over.
        let exceeded = self.limit.as_mut().filter(|limit| limit.door().is_some()).and_then(|limit| limit.check(&pids));
        let failure = cut_short.or(control.signal().map(|_| TaskFailure::Killed));
        let failure = failure.or(exceeded.map(out_of_memory)).or_else(|| {
            let position = first_failure(&statuses)?;
            Some(TaskFailure::Exited { step: steps[position].name.clone(), status: statuses[position] })
        });
        failure.map_or(Ok(()), Err)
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

async fn watch_memory(limit: Option<&mut MemoryLimit>, pids: &[u32]) -> Exceeded {
    let Some(limit) = limit else { return pending().await };
    loop {
        tokio::time::sleep(limit.next_check()).await;
        if let Some(exceeded) = limit.check(pids) {
            return exceeded;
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
    [out, err]: &[Outlet; 2],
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
/// may hold for ever. Keeping both ends open also spares a wake-up when the task closes its own.
struct Outlet {
    own_end: AsyncFd<OwnedFd>,
    task_end: PipeWriter,
}

impl Outlet {
    fn new() -> io::Result<Self> {
        let (own_end, task_end) = io::pipe()?;
        Ok(Self { own_end: spawn::register(own_end.into())?, task_end })
    }

    async fn written(&self) {
        match self.own_end.readable().await {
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
    use hearth_common::executor::ExitStatus::{Code, Signal};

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
