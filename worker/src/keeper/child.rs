//! Starting the one child of a keeper, in a process group of its own and under its owner's account.

use std::io::{self, PipeReader, PipeWriter, Write};
use std::os::unix::net::UnixListener;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{self, Command, Stdio};
use std::{env, fs};

use anyhow::{Context, anyhow, bail};
use hearth_common::files;
use hearth_common::model::application::{ServiceCommand, WorkingDirectory};
use hearth_common::protocol::DriverAssignment;
use hearth_common::text::OsText;
use rustix::process::Pid;

use super::Drive;
use super::protocol::{Order, Program};
use crate::decider::ProcessId;
use crate::executor;
use crate::executor::assignment::{Assignment, Ending, Folders, LeasePipe};
use crate::storage::tree::can_enter;
use crate::storage::workspace::Workspace;
use crate::system::account::{Rights, act_as};
use crate::system::memory::{MemoryLimit, raise_oom_score};
use crate::system::process::program::cannot_run;
use crate::system::process::start;
use crate::system::process::table::to_pid;
use crate::system::socket;

/// How a built-in executor's exit status says that it left for want of work.
pub(super) const LEFT_IDLE: i32 = 75;

pub(super) struct Child {
    pub pid: u32,
    /// A built-in executor prints nothing there, and renews its lease through it.
    pub stdout: PipeReader,
    pub stderr: PipeReader,
    /// A service's own copy of the shipped files.
    pub workspace: Option<Workspace>,
}

/// What the child starts with, whatever its program.
struct Start<'a> {
    order: &'a Order,
    rights: Option<&'a Rights>,
    limit: &'a mut Option<MemoryLimit>,
    /// Its ends of the pipes.
    stdout: PipeWriter,
    stderr: PipeWriter,
}

/// Call it with the keeper's own rights, which the child needs in order to enter `limit`.
pub(super) fn start(
    order: &Order,
    rights: Option<&Rights>,
    limit: &mut Option<MemoryLimit>,
    drive: Drive,
) -> anyhow::Result<Child> {
    // The pipes must be the account's, or its programs could not open `/dev/stderr`.
    let (stdout, stderr) = act_as(rights, || io::Result::Ok((io::pipe()?, io::pipe()?)))??;
    let start = Start { order, rights, limit, stdout: stdout.1, stderr: stderr.1 };
    let mut child = Child { pid: 0, stdout: stdout.0, stderr: stderr.0, workspace: None };
    match &order.program {
        Program::BuiltIn(assignment) => {
            let listener =
                act_as(rights, || files::socket::bind(&assignment.socket))?.context("cannot create the executor's socket")?;
            fork(child, |keeper| start.run_executor(Assignment::clone(assignment), listener, keeper))
        }
        Program::Driver(assignment) => fork(child, |keeper| start.run_driver(assignment, drive, keeper)),
        Program::Service(service) => {
            (child.pid, child.workspace) = start.spawn_service(service)?;
            Ok(child)
        }
    }
}

/// The keeper is the executor's and the driver's program already, and a fork takes a fraction of the time of starting it
/// again. `run` gets the keeper's pid, and gives the exit status.
fn fork(child: Child, run: impl FnOnce(Pid) -> anyhow::Result<i32>) -> anyhow::Result<Child> {
    let keeper = rustix::process::getpid();
    if let Some(pid) = start::fork().context("cannot start a process")? {
        // Both sides do this, so that it holds whichever runs first.
        _ = rustix::process::setpgid(to_pid(pid), None);
        return Ok(Child { pid, ..child });
    }
    drop(child);
    // No destructor runs from here on: the limit, the worker's socket and the folders are the keeper's.
    process::exit(run(keeper).unwrap_or_else(|error| {
        eprintln!("{error:#}");
        1
    }))
}

impl Start<'_> {
    fn run_executor(self, mut assignment: Assignment, listener: UnixListener, keeper: Pid) -> anyhow::Result<i32> {
        rustix::stdio::dup2_stderr(self.stderr)?;
        let listener = start::move_to_stdin(listener)?.into();
        rustix::io::ioctl_fionbio(&self.stdout, true)?;
        let lease_pipe = LeasePipe(start::move_to_stdout(self.stdout)?);
        raise_oom_score();
        // Taken, so that the account gets no descriptor that root has opened. A group that has a member is not removed.
        if let Some(limit) = self.limit.take() {
            assignment.memory = limit.enter(self.rights).context("cannot enter the executor's cgroup")?;
        }
        start::set_variables(self.order.variables.iter().map(|(name, value)| (name.as_str(), value.as_os_str())));
        start::settle_fork(c"hearth-executor", self.rights, &assignment.folders.logs, keeper)?;
        Ok(match executor::run(assignment, listener, lease_pipe)? {
            Ending::Stopped => 0,
            Ending::Idle => LEFT_IDLE,
        })
    }

    fn run_driver(self, assignment: &DriverAssignment, drive: Drive, keeper: Pid) -> anyhow::Result<i32> {
        rustix::stdio::dup2_stderr(self.stderr)?;
        rustix::stdio::dup2_stdout(self.stdout)?;
        // In the place of the socket to the worker.
        rustix::stdio::dup2_stdin(fs::File::open("/dev/null")?)?;
        start::settle_fork(c"hearth-driver", self.rights, &self.order.folders.logs, keeper)?;
        let (area, app) = (self.order.area.clone(), assignment.app.clone());
        let dial_local = move |executor| socket::connect(&area.socket(&ProcessId::executor(app.clone(), executor)));
        Ok(drive(assignment.clone(), Box::new(dial_local)).into())
    }

    fn spawn_service(mut self, service: &ServiceCommand) -> anyhow::Result<(u32, Option<Workspace>)> {
        let (mut command, folder, workspace) =
            act_as(self.rights, || service_command(service, self.order, &mut self.stderr))??;
        // The keeper's own score rises too, but the kernel picks the larger of two that have the same.
        raise_oom_score();
        command.stdin(Stdio::null()).stdout(self.stdout).stderr(self.stderr).process_group(0);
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
