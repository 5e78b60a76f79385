//! Process control: finding the members of a process tree, signalling them, and the calls that need `unsafe`.

pub(crate) mod allowances;
pub(crate) mod events;
pub(crate) mod orphans;
pub(crate) mod program;
pub(crate) mod replace;
pub(crate) mod start;
pub(crate) mod status;
pub(crate) mod table;
pub(crate) mod usage;
pub(crate) mod warning;
