//! Hearth from end to end: real processes, on loopback and free ports. One binary, so that it links once.

mod daemons;
mod executor;
mod harness;
mod recovery;
mod replacement;
mod scripts;
mod shuffle;
mod worker;
