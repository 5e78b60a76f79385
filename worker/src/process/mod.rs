//! Process control: finding the members of a process tree, signalling them, and the calls that need `unsafe`.

pub(crate) mod table;
