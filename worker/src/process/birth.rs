//! The steps of starting a process that the standard library has no safe form of.
#![expect(unsafe_code, reason = "fork, and what happens between it and exec")]

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{Pid, Signal};

/// Returns the child's pid in the parent, and `None` in the child. The process must have one thread.
pub(crate) fn fork() -> io::Result<Option<u32>> {
    // SAFETY: the only caller is a keeper, before it starts any thread or runtime, so no lock is held.
    match unsafe { libc::fork() } {
        0 => Ok(None),
        pid => u32::try_from(pid).map(Some).map_err(|_| io::Error::last_os_error()),
    }
}

/// A worker started by `nohup` or `&` ignores some signals, and its descendants would inherit that.
pub(crate) fn restore_default_signals() {
    for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM, libc::SIGCHLD] {
        // SAFETY: the default action runs no code of ours.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
}

/// Has the kernel kill this process when the thread that started it ends.
pub(crate) fn die_with(parent: Pid) -> io::Result<()> {
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
    if rustix::process::getppid() == Some(parent) { Ok(()) } else { Err(rustix::io::Errno::SRCH.into()) }
}

pub(crate) fn make_die_with_caller(command: &mut Command) {
    let parent = rustix::process::getpid();
    // SAFETY: the closure makes two system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(move || die_with(parent)) };
}
