//! The web page, the HTTP API and the metrics. They run on a thread of their own and know the master only by its
//! answers to [`Request`](hearth_common::protocol::Request)s, so a slow reader never holds up scheduling.

mod access;
mod api;
mod application_list;
mod body_deadline;
mod context;
mod error;
mod logs;
mod metrics;
mod options;
mod pages;
mod responses;
mod server;
mod spark;
mod task_list;
mod usage;

pub use context::JobChecker;
pub(crate) use context::WebContext;
pub(crate) use options::WebOptions;
pub(crate) use server::{RunningWeb, start};
