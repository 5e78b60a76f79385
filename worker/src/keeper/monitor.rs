//! A keeper's loop, from its child's start until the whole tree is gone.

use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use bytes::BytesMut;
use hearth_common::model::executor::{ExitCause, ExitStatus, KillReason};
use hearth_common::model::task::OutputStream;
use hearth_common::transport::codec;

use super::child::{Child, LEFT_IDLE};
use super::cpu::CpuReports;
use super::output::Output;
use super::protocol::{Instruction, Order, Program, Report};
use super::tree::Tree;
use crate::storage::logs::{self, CappedLog};
use crate::system::memory::{Exceeded, MemoryLimit, RECOUNT_INTERVAL, RecentKills};
use crate::system::process::events::{Events, Waiter};

/// A tree that forks fast can outrun one round of KILL. The pause doubles, for a process that is stuck in the kernel.
const FIRST_KILL_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_KILL_PAUSE: Duration = Duration::from_secs(1);

pub(super) struct Monitor<'a> {
    /// `None` once the worker is gone.
    worker: Option<&'a UnixStream>,
    unread: BytesMut,
    tree: Tree,
    stdout: Stdout,
    stderr: Output<OwnedFd>,
    is_built_in: bool,
    limit: Option<&'a MemoryLimit>,
    exceeded: Option<Exceeded>,
    /// When to look at the tree again: at its memory while it runs, and for survivors once it is being killed.
    look_at: Option<Instant>,
    kill_pause: Duration,
    kills: RecentKills,
    cpu: CpuReports,
}

/// What the child's standard output carries.
enum Stdout {
    Log(Output<BorrowedFd<'static>>),
    /// A built-in executor's renewals of its lease, until the pipe ends.
    Renewals {
        pipe: BorrowedFd<'static>,
        has_ended: bool,
    },
}

impl<'a> Monitor<'a> {
    pub(super) fn new(
        order: &Order,
        child: Child,
        limit: Option<&'a MemoryLimit>,
        worker: &'a UnixStream,
        kills: RecentKills,
        cpu: CpuReports,
    ) -> io::Result<Self> {
        // A keeper prints nothing there, so this saves a descriptor.
        rustix::stdio::dup2_stdout(child.stdout)?;
        let (stdout, stderr) = (rustix::stdio::stdout(), OwnedFd::from(child.stderr));
        for pipe in [stdout, stderr.as_fd()] {
            rustix::io::ioctl_fionbio(pipe, true)?;
        }
        let log = |stream| CappedLog::new(logs::path_of(&order.folders.logs, stream), order.log_cap);
        let is_built_in = matches!(order.program, Program::BuiltIn(_));
        Ok(Self {
            worker: Some(worker),
            unread: BytesMut::new(),
            tree: Tree::new(child.pid),
            stdout: match is_built_in {
                true => Stdout::Renewals { pipe: stdout, has_ended: false },
                false => Stdout::Log(Output::new(stdout, log(OutputStream::Stdout))),
            },
            stderr: Output::new(stderr, log(OutputStream::Stderr)),
            is_built_in,
            look_at: limit.map(|limit| Instant::now() + limit.next_check()),
            limit,
            exceeded: None,
            kill_pause: FIRST_KILL_PAUSE,
            kills,
            cpu,
        })
    }

    pub(super) fn hold(mut self) -> ExitCause {
        let waiter = Waiter::new();
        let mut status = self.tree.reap();
        let mut recount_at = Instant::now() + RECOUNT_INTERVAL;
        loop {
            if let Some(status) = status {
                return self.cause(status);
            }
            if self.tree.is_being_killed() && self.kill_pause == FIRST_KILL_PAUSE {
                self.schedule_kill();
            }
            let stdout = match &self.stdout {
                Stdout::Log(output) => output.pipe(),
                Stdout::Renewals { pipe, has_ended } => (!has_ended).then(|| pipe.as_fd()),
            };
            let wake_at = self.look_at.map_or(recount_at, |look_at| look_at.min(recount_at));
            let Events { readable: [has_instruction, has_stdout, has_stderr], had_child, had_term } = waiter.wait(
                [self.worker.map(AsFd::as_fd), stdout, self.stderr.pipe()],
                wake_at.saturating_duration_since(Instant::now()),
            );
            if had_term {
                self.tree.terminate();
            }
            if has_instruction {
                self.read_instructions();
            }
            if has_stdout {
                self.read_stdout();
            }
            if has_stderr {
                self.stderr.pump();
            }
            if had_child {
                status = self.tree.reap();
            }
            let now = Instant::now();
            if recount_at <= now {
                recount_at = now + RECOUNT_INTERVAL;
                self.kills.recount();
            }
            if let Some((worker, cpu)) = self.worker.zip(self.cpu.poll(now)) {
                _ = super::send(worker, &Report::Cpu(cpu));
            }
            if status.is_none() && self.look_at.is_some_and(|look_at| look_at <= now) {
                self.look();
            }
        }
    }

    fn read_instructions(&mut self) {
        let mut bytes = [0; 64];
        let Some(Ok(length @ 1..)) = self.worker.map(|mut worker| worker.read(&mut bytes)) else {
            return self.lose_worker();
        };
        self.unread.extend_from_slice(&bytes[..length]);
        loop {
            match codec::decode(&mut self.unread) {
                Ok(Some(Instruction::Terminate)) => self.tree.terminate(),
                Ok(Some(Instruction::Kill)) => self.tree.kill(),
                Ok(None) => return,
                Ok(Some(Instruction::Keep(_))) | Err(_) => return self.lose_worker(),
            }
        }
    }

    fn lose_worker(&mut self) {
        self.worker = None;
        self.tree.kill();
    }

    fn read_stdout(&mut self) {
        match &mut self.stdout {
            Stdout::Log(output) => _ = output.pump(),
            Stdout::Renewals { pipe, has_ended } => {
                // A pipe never splits so small a write.
                let mut renewal = [0; size_of::<u64>()];
                *has_ended = rustix::io::read(pipe, &mut renewal) != Ok(renewal.len());
                if let Some(worker) = self.worker.filter(|_| !*has_ended) {
                    _ = super::send(worker, &Report::Renewed(Duration::from_micros(u64::from_le_bytes(renewal))));
                }
            }
        }
    }

    fn look(&mut self) {
        if self.tree.is_being_killed() {
            self.tree.kill();
            self.schedule_kill();
        } else if let Some(limit) = &self.limit {
            let keeper = [std::process::id()];
            self.exceeded = if self.is_built_in { limit.check_patiently(&keeper) } else { limit.check(&keeper) };
            self.look_at = Some(Instant::now() + limit.next_check());
            if self.exceeded.is_some() {
                self.tree.kill();
            }
        }
    }

    fn schedule_kill(&mut self) {
        self.look_at = Some(Instant::now() + self.kill_pause);
        self.kill_pause = LONGEST_KILL_PAUSE.min(2 * self.kill_pause);
    }

    fn cause(mut self, status: ExitStatus) -> ExitCause {
        let exception =
            if let Stdout::Log(output) = &mut self.stdout { output.finish().final_python_exception() } else { None };
        let stderr = self.stderr.finish();
        let stderr_tail = exception.unwrap_or_else(|| stderr.last_words());
        // A built-in executor outlives the tasks that the kernel kills, so only its own death counts.
        let may_lack_memory =
            if self.is_built_in { status == ExitStatus::Signal(libc::SIGKILL) } else { status != ExitStatus::Code(0) };
        let exceeded = self.exceeded.or_else(|| self.limit.filter(|_| may_lack_memory)?.check(&[]));
        match (exceeded, status) {
            (Some(Exceeded { peak, limit }), _) => ExitCause::OutOfMemory { peak, limit },
            (_, ExitStatus::Code(LEFT_IDLE)) if self.is_built_in => ExitCause::Killed(KillReason::Released),
            // It stops only on TERM. If that came from the worker, the worker knows a better reason.
            (_, ExitStatus::Code(0)) if self.is_built_in => ExitCause::Killed(KillReason::ByUser),
            (_, ExitStatus::Code(0)) => ExitCause::Done,
            _ if status.code() == ExitStatus::Signal(libc::SIGKILL).code() && self.kills.any() => {
                ExitCause::Crashed { status, stderr_tail: format!("{stderr_tail}(the machine ran out of memory)") }
            }
            _ => ExitCause::Crashed { status, stderr_tail },
        }
    }
}
