//! Hearth from end to end: real processes, on loopback and free ports. One binary, so that it links once.

mod allocation;
mod chaos;
mod commands;
mod daemons;
mod drivers;
mod embedded;
mod examples;
mod executor;
mod harness;
mod lineage;
mod longevity;
mod queues;
mod recovery;
mod replacement;
mod scripts;
mod shuffle;
mod submit;
mod web;
mod why;
mod worker;
