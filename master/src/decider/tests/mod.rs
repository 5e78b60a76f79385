//! The decider with a real store in memory, a clock that jumps, and peers played by the tests.

mod applications;
mod arbitrary;
mod clocks;
mod departures;
mod dependencies;
mod doubt;
mod driven;
mod drivers;
mod offers;
mod problems;
mod properties;
mod queued;
mod repeats;
mod rig;
mod services;
mod storing;
mod usage;
mod warnings;
mod workers;
