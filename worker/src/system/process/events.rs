//! Waiting for descriptors and signals at once, in a process too small for a runtime.
#![expect(unsafe_code, reason = "a signal handler, and ppoll, which need no descriptor of their own")]

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

const CAUGHT: [c_int; 2] = [libc::SIGCHLD, libc::SIGTERM];

static HAD_CHILD: AtomicBool = AtomicBool::new(false);
static HAD_TERM: AtomicBool = AtomicBool::new(false);

/// What has happened since the last wait.
pub(crate) struct Events<const N: usize> {
    /// Which of the descriptors have something to read, or have ended.
    pub readable: [bool; N],
    pub had_child: bool,
    pub had_term: bool,
}

/// Catches CHLD and TERM. They are blocked between two waits, so start no process while it lives.
pub(crate) struct Waiter {
    caught: libc::sigset_t,
    nothing: libc::sigset_t,
}

impl Waiter {
    /// The process must have one thread.
    pub(crate) fn new() -> Self {
        let mut nothing = MaybeUninit::uninit();
        // SAFETY: the first call fills in the set that the others read. The handler only stores to an atomic.
        unsafe {
            libc::sigemptyset(nothing.as_mut_ptr());
            let (nothing, mut caught) = (nothing.assume_init(), nothing.assume_init());
            for signal in CAUGHT {
                libc::sigaddset(&raw mut caught, signal);
                libc::sigprocmask(libc::SIG_SETMASK, &raw const caught, ptr::null_mut());
                libc::signal(signal, note as *const () as libc::sighandler_t);
            }
            Self { caught, nothing }
        }
    }

    pub(crate) fn wait<const N: usize>(&self, descriptors: [Option<BorrowedFd>; N], timeout: Duration) -> Events<N> {
        let mut polled = descriptors.map(|descriptor| libc::pollfd {
            fd: descriptor.map_or(-1, |descriptor| descriptor.as_raw_fd()),
            events: libc::POLLIN,
            revents: 0,
        });
        let timeout = libc::timespec { tv_sec: timeout.as_secs() as _, tv_nsec: timeout.subsec_nanos() as _ };
        // SAFETY: each pointer is to a value that outlives the call, and `polled` has `N` entries.
        unsafe {
            // With a descriptor ready, ppoll leaves signals pending, so a flood of output would hide them.
            if libc::ppoll(polled.as_mut_ptr(), N as _, &raw const timeout, &raw const self.nothing) > 0 {
                libc::sigprocmask(libc::SIG_SETMASK, &raw const self.nothing, ptr::null_mut());
                libc::sigprocmask(libc::SIG_SETMASK, &raw const self.caught, ptr::null_mut());
            }
        }
        Events {
            readable: polled.map(|entry| entry.revents != 0),
            had_child: HAD_CHILD.swap(false, Ordering::Relaxed),
            had_term: HAD_TERM.swap(false, Ordering::Relaxed),
        }
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        // SAFETY: the set outlives the call, and the default action runs no code of ours.
        unsafe {
            // First, so that the handler takes what is pending.
            libc::sigprocmask(libc::SIG_SETMASK, &raw const self.nothing, ptr::null_mut());
            for signal in CAUGHT {
                libc::signal(signal, libc::SIG_DFL);
            }
        }
        HAD_TERM.store(false, Ordering::Relaxed);
    }
}

extern "C" fn note(signal: c_int) {
    let flag = if signal == libc::SIGCHLD { &HAD_CHILD } else { &HAD_TERM };
    flag.store(true, Ordering::Relaxed);
}
