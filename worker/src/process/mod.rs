//! Process control: finding the members of a process tree, signalling them, and the calls that need `unsafe`.

pub(crate) mod birth;
pub(crate) mod program;
pub(crate) mod status;
pub(crate) mod strays;
pub(crate) mod table;
