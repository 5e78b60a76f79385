//! The HTTP API, the pages and the metrics, without a browser. tests/web has the tests that need one.

mod access;
mod api;
pub(crate) mod http;
mod pages;
mod pollers;
mod usage;
