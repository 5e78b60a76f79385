//! What Hearth's master, worker and client share: the vocabulary, the protocol and the transport.
//!
//! This crate is an implementation detail of the other three, and can change in any release. Programs use `hearth-client`.

pub mod access;
pub mod files;
pub mod home;
pub mod model;
pub mod protocol;
pub mod settings;
pub mod spark;
pub mod text;
pub mod time;
pub mod transport;
pub mod units;
pub mod view;
