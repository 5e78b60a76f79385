//! Hearth from end to end: real processes, on loopback and free ports. One binary, so that it links once.

mod chaos;
mod commands;
mod daemons;
mod embedded;
mod examples;
mod executor;
mod harness;
mod recovery;
mod replacement;
mod scripts;
mod shuffle;
mod submit;
mod web;
mod worker;
mod longevity;
