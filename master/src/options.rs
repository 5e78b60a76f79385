//! The flags of `hearth master`.

use std::path::PathBuf;

use hearth_common::address::MASTER_PORT;

#[derive(Clone, Debug, clap::Args)]
pub struct MasterOptions {
    /// The address to listen on. 0.0.0.0 or :: lets other machines in
    #[arg(long, default_value = "127.0.0.1")]
    pub host: String,
    /// The host that others should dial [default: --host, or this machine's name where that is a wildcard]
    #[arg(long, value_name = "HOST")]
    pub advertise: Option<String>,
    /// The port for workers and clients. 0 takes a free one
    #[arg(long, default_value_t = MASTER_PORT)]
    pub port: u16,
    /// Where the store is kept [default: $HEARTH_HOME/state]
    #[arg(long, value_name = "DIR")]
    pub state_dir: Option<PathBuf>,
}
