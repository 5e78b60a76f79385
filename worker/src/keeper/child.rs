//! Starting the one child of a keeper, in a process group of its own and under its owner's account.

use std::env;
use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{self, Command, Stdio};

use anyhow::{Context, anyhow, bail};
use hearth_common::model::application::{ServiceCommand, WorkingDirectory};
use hearth_common::text::OsText;
use rustix::process::Pid;

use super::protocol::{self, Kind, Order, Program};
use super::resident::Resident;
use super::{Drive, built_in};
use crate::executor::assignment::Folders;
use crate::storage::tree::can_enter;
use crate::storage::workspace::Workspace;
use crate::system::account::{Rights, act_as};
use crate::system::memory::{Enforcer, MemoryLimit, raise_oom_score};
use crate::system::process::program::cannot_run;
use crate::system::process::start;
use crate::system::process::table::to_pid;
use crate::system::socket;

/// The other end of its standard output is the keeper's own, since a keeper prints nothing and that saves a descriptor.
/// It is a pipe from a service, and a socket to a child that is [`built_in`].
pub(super) struct Child {
    pub pid: u32,
    /// It does not block.
    pub stderr: PipeReader,
    /// A service's own copy of the shipped files.
    pub workspace: Option<Workspace>,
    /// How many it has been given.
    pub orders: u32,
}

/// What the child starts with, whatever its program.
pub(super) struct Start<'a> {
    pub order: &'a Order,
    pub rights: Option<&'a Rights>,
    pub limit: &'a mut Option<MemoryLimit>,
    /// For a built-in executor.
    pub listener: Option<UnixListener>,
    pub drive: Drive,
}

/// The child's own ends.
struct Streams {
    stdout: OwnedFd,
    stderr: PipeWriter,
}

impl Start<'_> {
    /// Call it with the keeper's own rights, which a new child needs in order to enter the limit.
    pub(super) fn child(mut self, resident: Option<Resident>) -> anyhow::Result<Child> {
        let child = resident.and_then(|resident| resident.engage(self.order, self.rights));
        let child = child.map_or_else(|| self.new_child(), Ok)?;
        if self.order.program.kind() != Kind::Service {
            // A child that cannot be told has died, and the monitor says how.
            let socket = start::borrow_stdout();
            _ = protocol::send(&*socket, self.order);
            _ = self.listener.map(|listener| socket::send_descriptor(&*socket, listener.as_fd()));
        }
        Ok(Child { orders: child.orders + 1, ..child })
    }

    fn new_child(&mut self) -> anyhow::Result<Child> {
        // The pipes must be the account's, or its programs could not open `/dev/stderr`.
        let connect = || io::Result::Ok((connect_stdout(self.order.program.kind())?, io::pipe()?));
        let (stdout, (from_stderr, stderr)) = act_as(self.rights, connect)??;
        rustix::io::ioctl_fionbio(&from_stderr, true)?;
        let streams = Streams { stdout, stderr };
        if let Program::Service(service) = &self.order.program {
            let (pid, workspace) = self.spawn_service(service, streams)?;
            return Ok(Child { pid, stderr: from_stderr, workspace, orders: 0 });
        }
        // The keeper is the executor's and the driver's program already, and a fork takes a fraction of the time of
        // starting it again.
        let keeper = rustix::process::getpid();
        if let Some(pid) = start::fork().context("cannot start a process")? {
            // Both sides do this, so that it holds whichever runs first.
            _ = rustix::process::setpgid(to_pid(pid), None);
            return Ok(Child { pid, stderr: from_stderr, workspace: None, orders: 0 });
        }
        drop((from_stderr, self.listener.take()));
        // No destructor runs from here on: the limit, the worker's socket and the folders are the keeper's.
        process::exit(self.run_built_in(streams, keeper).unwrap_or_else(|error| {
            eprintln!("{error:#}");
            1
        }))
    }

    fn run_built_in(&mut self, streams: Streams, keeper: Pid) -> anyhow::Result<i32> {
        rustix::stdio::dup2_stderr(streams.stderr)?;
        rustix::stdio::dup2_stdout(streams.stdout)?;
        // Standard input is the socket to the worker.
        let name = if self.order.program.kind() == Kind::Driver {
            rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
            c"hearth-driver"
        } else {
            // Each order's listener takes its place, as the lowest that is free.
            drop(start::take_stdin());
            raise_oom_score();
            c"hearth-executor"
        };
        // Taken, so that the account gets no descriptor that root has opened. A group that has a member is not removed.
        let memory = self.limit.take().map_or(Ok(Enforcer::Watch), |limit| limit.enter(self.rights));
        let memory = memory.context("cannot enter the executor's cgroup")?;
        start::settle_fork(name, self.rights, keeper)?;
        built_in::serve(&start::borrow_stdout(), &memory, self.drive)
    }

    fn spawn_service(
        &self,
        service: &ServiceCommand,
        mut streams: Streams,
    ) -> anyhow::Result<(u32, Option<Workspace>)> {
        let (mut command, folder, workspace) =
            act_as(self.rights, || service_command(service, self.order, &mut streams.stderr))??;
        // The keeper's own score rises too, but the kernel picks the larger of two that have the same.
        raise_oom_score();
        command.stdin(Stdio::null()).stdout(streams.stdout).stderr(streams.stderr).process_group(0);
        if let Some(limit) = self.limit.as_ref() {
            limit.confine(&mut command);
        }
        start::prepare(&mut command, start::open_files_limit(self.order.open_files), self.rights, &folder)?;
        match command.spawn() {
            Ok(child) => Ok((child.id(), workspace)),
            Err(error) => Err(anyhow!(act_as(self.rights, || cannot_run(command.get_program(), &folder, &error))?)),
        }
    }
}

/// Returns the child's end.
fn connect_stdout(kind: Kind) -> io::Result<OwnedFd> {
    let (ours, theirs): (OwnedFd, OwnedFd) = match kind {
        Kind::Service => io::pipe().map(|(reader, writer)| (reader.into(), writer.into()))?,
        Kind::BuiltIn | Kind::Driver => UnixStream::pair().map(|(ours, theirs)| (ours.into(), theirs.into()))?,
    };
    rustix::io::ioctl_fionbio(&ours, kind == Kind::Service)?;
    rustix::stdio::dup2_stdout(ours)?;
    Ok(theirs)
}

/// With the folder that it runs in.
fn service_command(
    service: &ServiceCommand,
    order: &Order,
    log: &mut impl Write,
) -> anyhow::Result<(Command, PathBuf, Option<Workspace>)> {
    let Folders { scratch, files, temporary, work, .. } = &order.folders;
    start::adopt_umask(&service.inheritance);
    let mut workspace = files.clone().map(|files| Workspace::new(&scratch.join("work"), Some(files)));
    workspace.as_mut().map(Workspace::fill).transpose()?;
    let own_files = workspace.as_ref().map(Workspace::path);
    let folder = working_directory(&service.cwd, own_files.unwrap_or(work), log)?.to_owned();
    let (program, arguments) = service.arguments.split_first().context("the command is empty")?;
    let mut command = Command::new(program.as_os_str());
    command.args(arguments.iter().map(OsText::as_os_str));
    let ordered = order.variables.iter().map(|(name, value)| (name.into(), value.as_os_str().to_owned()));
    command.env_clear().envs(order.passing.inherit(&service.inheritance, env::vars_os().chain(ordered)));
    command.env("PWD", &folder).env("TMPDIR", temporary).envs(own_files.map(|files| ("HEARTH_FILES", files)));
    command.envs(service.env.0.iter().map(|(name, value)| (name, value.as_os_str())));
    Ok((command, folder, workspace))
}

/// `own` is the executor's own folder, with the shipped files if there are any.
fn working_directory<'a>(
    wanted: &'a WorkingDirectory,
    own: &'a Path,
    log: &mut impl Write,
) -> anyhow::Result<&'a Path> {
    Ok(match wanted {
        WorkingDirectory::Executor | WorkingDirectory::Files => own,
        WorkingDirectory::Preferred(folder) | WorkingDirectory::Required(folder) if can_enter(folder.as_path()) => {
            folder.as_path()
        }
        WorkingDirectory::Preferred(folder) => {
            // Nobody reads the pipe yet, so the line must fit in it.
            let (folder, work) = (folder.to_string(), own.display());
            writeln!(log, "hearth: this worker has no folder {folder:.500}, so the executor runs in {work}")?;
            own
        }
        WorkingDirectory::Required(folder) => bail!("the worker has no folder {folder:?} to run in"),
    })
}
