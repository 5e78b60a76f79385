//! Starting the one child of a keeper, in a process group of its own.

use std::io::{self, PipeReader, PipeWriter, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixListener;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{self, Command};
use std::{env, fs};

use anyhow::{Context, anyhow, bail};
use hearth_common::application::{ServiceCommand, WorkingDirectory};
use hearth_common::home::create_private_dir;
use rustix::pipe::PipeFlags;
use rustix::process::Pid;

use super::protocol::{Order, Program};
use crate::assignment::{Assignment, Ending, Folders, Lifeline};
use crate::memory::MemoryLimit;
use crate::process::birth;
use crate::process::program::cannot_run;
use crate::process::table::to_pid;
use crate::{executor, socket};

/// How a built-in executor's exit status says that its lease ran out.
pub(super) const LEASE_EXPIRED: i32 = 75;

pub(super) struct Child {
    pub pid: u32,
    pub stdout: PipeReader,
    pub stderr: PipeReader,
    /// A built-in executor writes to this.
    pub lifeline: OwnedFd,
    pub limit: Option<MemoryLimit>,
}

/// The child's ends of the pipes.
struct Outputs {
    stdout: PipeWriter,
    stderr: PipeWriter,
    lifeline: Lifeline,
}

pub(super) fn start(order: &Order) -> anyhow::Result<Child> {
    let Folders { scratch, work, .. } = &order.folders;
    for folder in [scratch, work] {
        // Retention may take the application's empty folder from under the first try.
        let created = create_private_dir(folder).or_else(|_| create_private_dir(folder));
        created.with_context(|| format!("cannot create {}", folder.display()))?;
    }
    let limit = order.memory.as_ref().map(|memory| memory.enforcer.limit(&memory.name, memory.bytes)).transpose()?;
    let ((stdout, stdout_end), (stderr, stderr_end)) = (io::pipe()?, io::pipe()?);
    let (lifeline, lifeline_end) = rustix::pipe::pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
    let outputs = Outputs { stdout: stdout_end, stderr: stderr_end, lifeline: Lifeline(lifeline_end) };
    let pid = match &order.program {
        Program::BuiltIn(assignment) => fork_executor(assignment, outputs, limit.as_ref())?,
        Program::Command(command) => spawn(command, &order.folders, outputs, limit.as_ref())?,
    };
    Ok(Child { pid, stdout, stderr, lifeline, limit })
}

fn spawn(
    service: &ServiceCommand,
    folders: &Folders,
    mut outputs: Outputs,
    limit: Option<&MemoryLimit>,
) -> anyhow::Result<u32> {
    let (program, arguments) = service.arguments.split_first().context("the command is empty")?;
    let folder = working_directory(&service.cwd, folders, &mut outputs.stderr)?;
    let mut command = Command::new(program.as_os_str());
    command.args(arguments.iter().map(|argument| argument.as_os_str())).current_dir(folder).env("PWD", folder);
    command.envs(service.env.0.iter().map(|(name, value)| (name, value.as_os_str())));
    command.stdout(outputs.stdout).stderr(outputs.stderr).process_group(0);
    birth::make_die_with_caller(&mut command);
    if let Some(limit) = limit {
        limit.confine(&mut command);
    }
    let child = command.spawn().map_err(|error| anyhow!(cannot_run(program.as_os_str(), folder, &error)))?;
    Ok(child.id())
}

fn working_directory<'a>(
    wanted: &'a WorkingDirectory,
    folders: &'a Folders,
    log: &mut impl Write,
) -> anyhow::Result<&'a Path> {
    Ok(match wanted {
        WorkingDirectory::Executor => &folders.work,
        WorkingDirectory::Files => folders.files.as_ref().unwrap_or(&folders.work),
        WorkingDirectory::Preferred(folder) | WorkingDirectory::Required(folder) if folder.as_path().is_dir() => {
            folder.as_path()
        }
        WorkingDirectory::Preferred(folder) => {
            // Nobody reads the pipe yet, so the line must fit in it.
            let (folder, work) = (folder.to_string(), folders.work.display());
            writeln!(log, "hearth: this worker has no folder {folder:.500}, so the executor runs in {work}")?;
            &folders.work
        }
        WorkingDirectory::Required(folder) => bail!("the worker has no folder {folder:?} to run in"),
    })
}

/// The keeper is the executor's program already, and a fork takes a fraction of the time of starting it again.
fn fork_executor(assignment: &Assignment, outputs: Outputs, limit: Option<&MemoryLimit>) -> anyhow::Result<u32> {
    fs::create_dir_all(&assignment.folders.blocks).context("cannot create the folder for blocks")?;
    let listener = socket::bind(&assignment.socket).context("cannot create the executor's socket")?;
    let keeper = rustix::process::getpid();
    if let Some(pid) = birth::fork().context("cannot start the executor")? {
        // Both sides do this, so that it holds whichever runs first.
        _ = rustix::process::setpgid(to_pid(pid), None);
        return Ok(pid);
    }
    // No destructor runs from here on: the limit, the pipes and the folders are the keeper's.
    process::exit(match run_executor(assignment.clone(), listener, outputs, limit, keeper) {
        Ok(Ending::Stopped) => 0,
        Ok(Ending::LeaseExpired) => LEASE_EXPIRED,
        Err(error) => {
            eprintln!("{error:#}");
            1
        }
    })
}

fn run_executor(
    mut assignment: Assignment,
    listener: UnixListener,
    outputs: Outputs,
    limit: Option<&MemoryLimit>,
    keeper: Pid,
) -> anyhow::Result<Ending> {
    birth::die_with(keeper)?;
    rustix::process::setpgid(None, None)?;
    rustix::stdio::dup2_stdout(outputs.stdout)?;
    rustix::stdio::dup2_stderr(outputs.stderr)?;
    _ = rustix::thread::set_name(c"hearth-executor");
    env::set_current_dir(&assignment.folders.work)?;
    if let Some(limit) = limit {
        assignment.memory = limit.enter().context("cannot enter the executor's cgroup")?;
    }
    executor::run(assignment, listener, outputs.lifeline)
}
