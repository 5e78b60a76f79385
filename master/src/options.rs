//! The flags of `hearth master`.

use std::path::PathBuf;

use hearth_common::address::MASTER_PORT;
use hearth_common::units::Span;

use crate::cluster::{ClusterOptions, timeout};
use crate::scheduler::SchedulerOptions;
use crate::store::Retention;
use crate::web::WebOptions;

#[derive(Clone, Debug, clap::Args)]
pub struct MasterOptions {
    /// The address to listen on. 0.0.0.0 or :: lets other machines in
    #[arg(long, default_value = "127.0.0.1")]
    pub(crate) host: String,

    /// The host that others should dial [default: --host, or this machine's name where that is a wildcard]
    #[arg(long, value_name = "HOST")]
    pub(crate) advertise: Option<String>,

    /// The port for workers and clients. 0 takes a free one
    #[arg(long, default_value_t = MASTER_PORT)]
    pub(crate) port: u16,

    /// Where the store is kept [default: $HEARTH_HOME/state]
    #[arg(long, value_name = "DIR")]
    pub(crate) state_dir: Option<PathBuf>,

    /// The queues, in TOML or as YARN's fair-scheduler.xml. Changes apply while the master runs
    #[arg(long, value_name = "FILE")]
    pub(crate) queues: Option<PathBuf>,

    /// How often the queue file is checked for changes
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = timeout)]
    pub(crate) queues_interval: Span,

    #[command(flatten)]
    pub(crate) web: WebOptions,

    #[command(flatten)]
    pub(crate) scheduler: SchedulerOptions,

    #[command(flatten)]
    pub(crate) cluster: ClusterOptions,

    #[command(flatten)]
    pub(crate) retention: Retention,
}
