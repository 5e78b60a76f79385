//! The steps of starting a process that the standard library has no safe form of.
#![expect(unsafe_code, reason = "fork, and what happens between it and exec")]

use std::ffi::{CStr, CString, OsStr};
use std::mem::{ManuallyDrop, MaybeUninit};
use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::{env, fs, io, iter, mem, ptr, slice};

use hearth_common::model::environment::Inheritance;
use rustix::fs::Mode;
use rustix::process::{DumpableBehavior, Pid, Resource, Rlimit, Signal, getrlimit, setrlimit};

use crate::system::account::{Account, Rights};

/// Returns the child's pid in the parent, and `None` in the child. The process must have one thread.
pub(crate) fn fork() -> io::Result<Option<u32>> {
    // SAFETY: the only caller is a keeper, before it starts any thread or runtime, so no lock is held.
    match unsafe { libc::fork() } {
        0 => Ok(None),
        pid => u32::try_from(pid).map(Some).map_err(|_| io::Error::last_os_error()),
    }
}

/// Like [`fork`], but the new process is a child of this one's parent.
pub(crate) fn fork_sibling() -> io::Result<Option<u32>> {
    // SAFETY: the only caller is a fork server, which has one thread, so no lock is held. With no new stack, the call
    // returns in both processes as `fork` does. The C library does not learn the copy's thread id, which it would need
    // only to tell threads apart, and a keeper starts none.
    match unsafe { libc::syscall(libc::SYS_clone, libc::CLONE_PARENT | libc::SIGCHLD, 0, 0, 0, 0) } {
        0 => Ok(None),
        pid => u32::try_from(pid).map(Some).map_err(|_| io::Error::last_os_error()),
    }
}

/// Standard input, for a process that reads it in no other way. Call it once.
pub(crate) fn take_stdin() -> OwnedFd {
    // SAFETY: the standard library keeps it open, and never closes it.
    unsafe { OwnedFd::from_raw_fd(0) }
}

/// Standard output, for a process that prints nothing, and has put a socket in its place.
pub(crate) fn borrow_stdout() -> ManuallyDrop<UnixStream> {
    // SAFETY: the standard library keeps it open, and this never closes it.
    ManuallyDrop::new(unsafe { UnixStream::from_raw_fd(1) })
}

/// Descendants inherit the signals that the worker ignores or blocks, as under `nohup` or `&`. Only PIPE stays
/// ignored, until each program is started.
pub(crate) fn restore_default_signals() {
    for signal in (1..=libc::SIGRTMAX()).filter(|signal| *signal != libc::SIGPIPE) {
        // SAFETY: the default action runs no code of ours.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
    let mut none = MaybeUninit::uninit();
    // SAFETY: the first call fills in the set that the second reads.
    unsafe {
        libc::sigemptyset(none.as_mut_ptr());
        libc::sigprocmask(libc::SIG_SETMASK, none.as_ptr(), ptr::null_mut());
    }
}

/// Does `work` without the process's handler for that signal.
pub(crate) fn with_default_action<T>(signal: Signal, work: impl FnOnce() -> T) -> T {
    // SAFETY: an action of all zeros is the default one, and both pointers are to values that outlive the call.
    let swap = |action: libc::sigaction| unsafe {
        let mut earlier = mem::zeroed();
        libc::sigaction(signal.as_raw(), &raw const action, &raw mut earlier);
        earlier
    };
    // SAFETY: as above.
    let handler = swap(unsafe { mem::zeroed() });
    let outcome = work();
    swap(handler);
    outcome
}

/// The limit of open files, with `soft` in place of the one that Hearth has raised for itself.
pub(crate) fn open_files_limit(soft: Option<u64>) -> Rlimit {
    Rlimit { current: soft, ..getrlimit(Resource::Nofile) }
}

/// For this process and those that it starts. It keeps the owner's own bits, without which it could not go on.
pub(crate) fn adopt_umask(inheritance: &Inheritance) {
    if let Some(umask) = inheritance.umask() {
        rustix::process::umask(Mode::from_raw_mode(umask & 0o077));
    }
}

/// Has the kernel kill this process when the thread that started it ends.
pub(crate) fn die_with(parent: Pid) -> io::Result<()> {
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
    if rustix::process::getppid() == Some(parent) { Ok(()) } else { Err(rustix::io::Errno::SRCH.into()) }
}

/// Puts a keeper's fork into a process group of its own, and under its account.
pub(crate) fn settle_fork(name: &CStr, rights: Option<&Rights>, keeper: Pid) -> io::Result<()> {
    rustix::process::setpgid(None, None)?;
    _ = rustix::thread::set_name(name);
    if let Some(rights) = rights {
        rights.take_for_good()?;
        // A change of uid gives its files in /proc to root, where its keeper could not watch its memory.
        rustix::process::set_dumpable_behavior(DumpableBehavior::Dumpable)?;
    }
    die_with(keeper)
}

/// Has the command start with this limit of open files, under that account and in that folder, and die with this thread.
pub(crate) fn prepare(
    command: &mut Command,
    open_files: Rlimit,
    rights: Option<&Rights>,
    folder: &Path,
) -> io::Result<()> {
    let (parent, rights) = (rustix::process::getpid(), rights.cloned());
    let folder = CString::new(folder.as_os_str().as_encoded_bytes())?;
    let prepare_child = move || {
        setrlimit(Resource::Nofile, open_files)?;
        rights.as_ref().map(Rights::take_for_good).transpose()?;
        // Not `Command::current_dir`, which would get there as root.
        rustix::process::chdir(&*folder)?;
        die_with(parent)
    };
    // SAFETY: the closure makes system calls alone, and neither allocates nor locks.
    unsafe { command.pre_exec(prepare_child) };
    Ok(())
}

/// For a keeper, whose child then inherits them.
pub(crate) fn set_account_variables(account: &Account) {
    let name = OsStr::new(account.name.as_str());
    set_variables([("HOME", account.home.as_os_str()), ("USER", name), ("LOGNAME", name)]);
}

/// For a keeper, or its fork between orders.
pub(crate) fn set_variables<'a>(variables: impl IntoIterator<Item = (&'a str, &'a OsStr)>) {
    for (name, value) in variables {
        // SAFETY: the process has one thread.
        unsafe { env::set_var(name, value) };
    }
}

/// Changes what `ps` shows. The text is cut or padded to the length of the argument that a keeper was started with.
pub(crate) fn set_last_argument(text: &str) {
    unsafe extern "C" {
        /// The C library's name for `argv[0]`.
        static program_invocation_name: *mut u8;
    }
    let lengths = Vec::from_iter(env::args_os().map(|argument| argument.len()));
    let Some((&length, before)) = lengths.split_last() else { return };
    let offset = before.iter().map(|length| length + 1).sum();
    // SAFETY: Linux lays the arguments end to end in writable memory, each with its NUL, and a keeper has one thread.
    let argument = unsafe { slice::from_raw_parts_mut(program_invocation_name.add(offset), length) };
    for (place, byte) in argument.iter_mut().zip(text.bytes().chain(iter::repeat(b' '))) {
        *place = byte;
    }
}

/// Those that whoever started the worker left open are not for another account. Call it before anything is opened.
pub(crate) fn close_inherited_descriptors() -> io::Result<()> {
    let listed = fs::read_dir("/proc/self/fd")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    for descriptor in Vec::<RawFd>::from_iter(listed).into_iter().filter(|descriptor| *descriptor > 2) {
        // SAFETY: nothing in this process owns it. That of the listing itself is closed already, which does no harm.
        unsafe { libc::close(descriptor) };
    }
    Ok(())
}
