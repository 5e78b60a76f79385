//! Starting a program as cheaply as Linux allows.
//!
//! The child borrows this process's memory until it executes the program, as in `posix_spawn`. Unlike that, it can
//! join a cgroup on the way, comes with a pidfd, and does not spend a system call on each of 64 signals.

#![expect(unsafe_code, reason = "the standard library forks for a cgroup, and copies the environment for each child")]

use std::ffi::{CStr, c_char, c_int, c_void};
use std::os::fd::{BorrowedFd, FromRawFd, OwnedFd};
use std::{io, ptr};

use rustix::io::Errno;
use rustix::process::{Pid, Resource, Rlimit, WaitOptions};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// Enough for a few calls, and for a signal handler that interrupts them.
const CHILD_STACK_BYTES: usize = 64 << 10;

pub(crate) struct Spawn<'a> {
    pub program: &'a CStr,
    pub arguments: Vec<&'a CStr>,
    pub environment: Vec<&'a CStr>,
    pub folder: &'a CStr,
    /// Standard input, output and error. None is itself one of those three.
    pub streams: [BorrowedFd<'a>; 3],
    /// The process group to join. With none, it leads a new one.
    pub group: Option<Pid>,
    /// It leads a new session instead, and its standard input is that session's terminal.
    pub has_terminal: bool,
    /// A cgroup's file that the child joins by.
    pub cgroup: Option<BorrowedFd<'a>>,
    pub open_files: Rlimit,
}

pub(crate) enum SpawnError {
    Folder(Errno),
    Program(Errno),
    Other(io::Error),
}

/// What the child reads, and where it leaves its error.
struct Handover<'a> {
    spawn: &'a Spawn<'a>,
    arguments: Vec<*const c_char>,
    environment: Vec<*const c_char>,
    error: Option<SpawnError>,
}

impl Spawn<'_> {
    /// Returns once the program runs, with a pidfd that becomes readable when it ends.
    pub(crate) fn start(&self) -> Result<(Pid, OwnedFd), SpawnError> {
        let pointers = |texts: &[&CStr]| texts.iter().map(|text| text.as_ptr()).chain([ptr::null()]).collect();
        let (arguments, environment) = (pointers(&self.arguments), pointers(&self.environment));
        let mut handover = Handover { spawn: self, arguments, environment, error: None };
        // On this thread's stack every page of it would be touched, and stay resident.
        let mut stack = Box::<[u128]>::new_uninit_slice(CHILD_STACK_BYTES / size_of::<u128>());
        let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::CLONE_PIDFD | libc::SIGCHLD;
        let mut pidfd: c_int = -1;
        // SAFETY: CLONE_VFORK stops this thread until the child has executed the program or exited, so `stack` and
        // `handover` outlive the child's use of them and nothing else touches them meanwhile. The stack is aligned,
        // and is passed by its end since it grows down.
        let pid = unsafe {
            libc::clone(
                run_child,
                stack.as_mut_ptr_range().end.cast(),
                flags,
                (&raw mut handover).cast(),
                &raw mut pidfd,
            )
        };
        let Some(pid) = Pid::from_raw(pid.max(0)) else { return Err(SpawnError::Other(io::Error::last_os_error())) };
        if pidfd < 0 {
            return Err(SpawnError::Other(io::Error::other("Hearth needs Linux 5.3 or later")));
        }
        // SAFETY: the kernel has just opened it for this call.
        let pidfd = unsafe { OwnedFd::from_raw_fd(pidfd) };
        let Some(error) = handover.error else { return Ok((pid, pidfd)) };
        _ = rustix::io::retry_on_intr(|| rustix::process::waitpid(Some(pid), WaitOptions::empty()));
        Err(error)
    }

    fn prepare_child(&self) -> Result<(), SpawnError> {
        let other = |errno: Errno| SpawnError::Other(errno.into());
        if self.has_terminal {
            rustix::process::setsid().map_err(other)?;
            rustix::process::ioctl_tiocsctty(self.streams[0]).map_err(other)?;
        } else {
            rustix::process::setpgid(None, self.group).map_err(other)?;
        }
        if let Some(cgroup) = self.cgroup {
            rustix::io::write(cgroup, b"0").map_err(other)?;
        }
        let [stdin, stdout, stderr] = self.streams;
        rustix::stdio::dup2_stdin(stdin).map_err(other)?;
        rustix::stdio::dup2_stdout(stdout).map_err(other)?;
        rustix::stdio::dup2_stderr(stderr).map_err(other)?;
        set_broken_pipe_action(libc::SIG_DFL);
        rustix::process::setrlimit(Resource::Nofile, self.open_files).map_err(other)?;
        rustix::process::chdir(self.folder).map_err(SpawnError::Folder)
    }
}

/// Other threads of the parent run on in the same memory, so this makes system calls and nothing else: it must not
/// allocate, lock or panic. Its result is the exit status.
extern "C" fn run_child(handover: *mut c_void) -> c_int {
    // SAFETY: `start` passed this pointer, and is stopped for as long as this runs.
    let handover = unsafe { &mut *handover.cast::<Handover<'_>>() };
    handover.error = handover.spawn.prepare_child().err().or_else(|| {
        // SAFETY: both lists end with a null pointer, and the strings are borrowed for the whole call.
        unsafe {
            libc::execve(handover.spawn.program.as_ptr(), handover.arguments.as_ptr(), handover.environment.as_ptr())
        };
        Errno::from_io_error(&io::Error::last_os_error()).map(SpawnError::Program)
    });
    127
}

/// Lets the runtime wait for a pidfd or a pipe to be readable.
pub(crate) fn register(descriptor: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    register_for(descriptor, Interest::READABLE)
}

pub(crate) fn register_for(descriptor: OwnedFd, interest: Interest) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: it owns the descriptor, which so stays open and the same.
    Ok(unsafe { AsyncFd::register_with_interest(descriptor, interest) }?)
}

/// Makes a task that stops reading its input an error of the write, instead of the end of the executor.
pub(crate) fn survive_broken_pipes() {
    set_broken_pipe_action(libc::SIG_IGN);
}

fn set_broken_pipe_action(action: libc::sighandler_t) {
    // SAFETY: neither action that this is given is a handler.
    unsafe { libc::signal(libc::SIGPIPE, action) };
}
