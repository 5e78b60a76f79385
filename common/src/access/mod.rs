//! Who is asking, and what they may do.
//!
//! The `secret` yields the cluster's key. That signs a `credential` for each `login` and application, which names a
//! [`Principal`]. `needs` says what each request takes, and [`Policy::permit`] whether a principal has it.

pub mod credential;
pub mod login;
mod needs;
mod policy;
mod principal;
pub mod secret;

pub use self::needs::Need;
pub use self::policy::{Access, Action, Ownership, Policy, Privilege};
pub use self::principal::Principal;
