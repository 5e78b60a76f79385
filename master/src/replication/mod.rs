//! Several masters, which agree through Raft on one series of batches and each apply it to a store of their own.
//!
//! openraft does the agreeing. Here are its `log`, its state `machine` and its `network`, and the rules of
//! `membership`. A single master has none of this.

mod diallers;
mod enlistment;
mod log;
mod machine;
mod membership;
mod network;
mod replica;
mod serving;
#[cfg(test)]
mod tests;
mod transitions;
mod types;
mod wire;

pub(crate) use self::enlistment::{Enlistment, Rejection, await_admission, stay_enlisted};
pub(crate) use self::membership::Roster;
pub(crate) use self::replica::{Changes, Mandate, Replica, ReplicaSetup, ReplicationOptions, Status};
pub(crate) use self::serving::ServeError;
pub(crate) use self::transitions::{Member, Start, begin_as_first, begin_as_newcomer, dissolve, recover};
pub(crate) use self::wire::{Dialler, Greeting, Opening};
