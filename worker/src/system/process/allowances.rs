//! What tasks get from their executor, and can change in it for good, as by `renice 19 $PPID`.
#![expect(unsafe_code, reason = "two system calls that have no safe form")]

use libc::{c_int, c_long};
use rustix::process::{Resource, Rlimit, getpriority_process, getrlimit};
use rustix::thread::{CpuSet, sched_getaffinity};

use crate::system::memory::oom_score;

const IOPRIO_WHO_PROCESS: c_int = 1;

#[derive(PartialEq)]
pub(crate) struct Allowances {
    niceness: Option<i32>,
    scheduling_policy: c_int,
    io_priority: c_long,
    cores: Option<CpuSet>,
    oom_score: i32,
    limits: [Rlimit; 9],
}

impl Allowances {
    pub(crate) fn of_this_process() -> Self {
        use Resource::{As, Core, Cpu, Data, Fsize, Memlock, Nofile, Nproc, Stack};
        // SAFETY: both take numbers alone, and change nothing.
        let (scheduling_policy, io_priority) =
            unsafe { (libc::sched_getscheduler(0), libc::syscall(libc::SYS_ioprio_get, IOPRIO_WHO_PROCESS, 0)) };
        Self {
            niceness: getpriority_process(None).ok(),
            scheduling_policy,
            io_priority,
            cores: sched_getaffinity(None).ok(),
            oom_score: oom_score(),
            limits: [As, Core, Cpu, Data, Fsize, Memlock, Nofile, Nproc, Stack].map(getrlimit),
        }
    }
}
