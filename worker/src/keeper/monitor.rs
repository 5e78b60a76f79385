//! A keeper's loop, from its child's start until the whole tree is gone.

use std::io::Read;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use bytes::BytesMut;
use hearth_common::model::executor::{ExitCause, ExitStatus, KillReason};
use hearth_common::model::task::OutputStream;
use hearth_common::transport::codec;
use rustix::net::Shutdown;

use super::built_in::LEFT_IDLE;
use super::child::Child;
use super::cpu::CpuReports;
use super::output::Output;
use super::protocol::{ChildReport, Instruction, Kind, Order, Report, send};
use super::resident::Resident;
use super::tree::{Stage, Tree};
use crate::storage::logs::{self, CappedLog};
use crate::system::memory::{Exceeded, MemoryLimit, RECOUNT_INTERVAL, RecentKills};
use crate::system::process::events::{Events, Waiter};

/// A tree that forks fast can outrun one round of KILL. The pause doubles, for a process that is stuck in the kernel.
const FIRST_KILL_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_KILL_PAUSE: Duration = Duration::from_secs(1);

pub(super) struct Monitor<'a> {
    order: &'a Order,
    child: &'a Child,
    started: Instant,
    /// `None` once the worker is gone.
    worker: Option<&'a UnixStream>,
    unread: BytesMut,
    tree: Tree,
    stdout: Stdout,
    stderr: Output<'a>,
    limit: Option<&'a MemoryLimit>,
    exceeded: Option<Exceeded>,
    /// When to look at the tree again: at its memory while it runs, and for survivors once it is being killed.
    look_at: Option<Instant>,
    kill_pause: Duration,
    kills: RecentKills,
    cpu: CpuReports,
}

/// What has become of the child.
pub(super) enum Fate {
    Reaped,
    /// As a resident, with the CPU time of its life.
    Stays {
        cpu: Duration,
    },
}

/// What the child's standard output carries.
enum Stdout {
    Log(Output<'static>),
    /// The reports of a child that is built in, until the socket ends.
    Reports {
        socket: BorrowedFd<'static>,
        has_ended: bool,
    },
}

impl<'a> Monitor<'a> {
    pub(super) fn new(
        order: &'a Order,
        child: &'a Child,
        limit: Option<&'a MemoryLimit>,
        worker: &'a UnixStream,
        kills: RecentKills,
        cpu: CpuReports,
    ) -> Self {
        let (stdout, kind) = (rustix::stdio::stdout(), order.program.kind());
        let log = |stream| CappedLog::new(logs::path_of(&order.folders.logs, stream), order.log_cap);
        Self {
            order,
            child,
            started: Instant::now(),
            worker: Some(worker),
            unread: BytesMut::new(),
            tree: Tree::new(child.pid),
            stdout: match kind {
                Kind::BuiltIn | Kind::Driver => Stdout::Reports { socket: stdout, has_ended: false },
                Kind::Service => Stdout::Log(Output::new(stdout, log(OutputStream::Stdout))),
            },
            stderr: Output::new(child.stderr.as_fd(), log(OutputStream::Stderr)),
            look_at: limit.map(|limit| Instant::now() + limit.next_check()),
            limit,
            exceeded: None,
            kill_pause: FIRST_KILL_PAUSE,
            kills,
            cpu,
        }
    }

    pub(super) fn hold(mut self) -> (ExitCause, Fate) {
        let waiter = Waiter::new();
        let mut status = self.tree.reap();
        let mut recount_at = Instant::now() + RECOUNT_INTERVAL;
        loop {
            if let Some(status) = status {
                return (self.cause(status), Fate::Reaped);
            }
            if self.tree.stage() == Stage::Killing && self.kill_pause == FIRST_KILL_PAUSE {
                self.schedule_kill();
            }
            let stdout = match &self.stdout {
                Stdout::Log(output) => output.pipe(),
                Stdout::Reports { socket, has_ended } => (!has_ended).then_some(*socket),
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
            if has_stdout && let Some(cpu) = self.read_stdout() {
                return (self.cause(ExitStatus::Code(0)), Fate::Stays { cpu });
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
                _ = send(worker, &Report::Cpu(cpu));
            }
            if status.is_none() && self.look_at.is_some_and(|look_at| look_at <= now) {
                self.look();
            }
        }
    }

    fn is_built_in(&self) -> bool {
        self.order.program.kind() == Kind::BuiltIn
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

    /// Gives the child's CPU time, if it has finished and may stay.
    fn read_stdout(&mut self) -> Option<Duration> {
        let (socket, has_ended) = match &mut self.stdout {
            Stdout::Log(output) => {
                output.pump();
                return None;
            }
            Stdout::Reports { socket, has_ended } => (*socket, has_ended),
        };
        match ChildReport::receive(socket) {
            None => *has_ended = true,
            Some(ChildReport::Renewed(lease)) => _ = self.worker.map(|worker| send(worker, &Report::Renewed(lease))),
            Some(ChildReport::Finished(cpu)) if self.may_stay() => return Some(cpu),
            Some(ChildReport::Finished(_)) => _ = rustix::net::shutdown(socket, Shutdown::Write),
        }
        None
    }

    /// An executor finishes on this keeper's TERM, and a driver by itself. Otherwise a signal may be on its way.
    fn may_stay(&self) -> bool {
        let expected = if self.is_built_in() { Stage::Terminating } else { Stage::Running };
        self.tree.stage() == expected && Resident::admits(self.child, self.order, self.started)
    }

    fn look(&mut self) {
        if self.tree.stage() == Stage::Killing {
            self.tree.kill();
            self.schedule_kill();
        } else if let Some(limit) = &self.limit {
            let keeper = [std::process::id()];
            self.exceeded = if self.is_built_in() { limit.check_patiently(&keeper) } else { limit.check(&keeper) };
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
        let may_lack_memory = if self.is_built_in() {
            status == ExitStatus::Signal(libc::SIGKILL)
        } else {
            status != ExitStatus::Code(0)
        };
        let exceeded = self.exceeded.or_else(|| self.limit.filter(|_| may_lack_memory)?.check(&[]));
        match (exceeded, status) {
            (Some(Exceeded { peak, limit }), _) => ExitCause::OutOfMemory { peak, limit },
            (_, ExitStatus::Code(LEFT_IDLE)) if self.is_built_in() => ExitCause::Killed(KillReason::Released),
            // It stops only on TERM. If that came from the worker, the worker knows a better reason.
            (_, ExitStatus::Code(0)) if self.is_built_in() => ExitCause::Killed(KillReason::ByUser),
            (_, ExitStatus::Code(0)) => ExitCause::Done,
            _ if status.code() == ExitStatus::Signal(libc::SIGKILL).code() && self.kills.any() => {
                ExitCause::Crashed { status, stderr_tail: format!("{stderr_tail}(the machine ran out of memory)") }
            }
            _ => ExitCause::Crashed { status, stderr_tail },
        }
    }
}
