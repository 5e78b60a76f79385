//! What Hearth's master, worker and client share: the vocabulary, the protocol and the transport.
//!
//! This crate is an implementation detail of the other three, and can change in any release. Programs use `hearth-client`.

pub mod address;
pub mod application;
pub mod config;
pub mod discovery;
pub mod executor;
pub mod explanation;
pub mod fair_order;
pub mod history;
pub mod home;
pub mod ids;
pub mod protocol;
pub mod remote;
pub mod resources;
pub mod secret;
pub mod session;
pub mod split;
pub mod task;
pub mod text;
pub mod time;
pub mod transport;
pub mod units;
pub mod view;
pub mod waiting;
pub mod wildcard;
