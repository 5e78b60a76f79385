//! Hearth from end to end: real processes, on loopback and free ports. One binary, so that it links once.

mod daemons;
mod harness;
mod recovery;
mod replacement;
mod scripts;
mod worker;
