//! What a worker needs of Linux: accounts, processes, their memory and their variables, and the size of the machine.

pub(crate) mod account;
mod cgroup;
pub(crate) mod environment;
pub(crate) mod machine;
pub(crate) mod memory;
pub(crate) mod process;
pub(crate) mod socket;
