//! The flags of the web server.

use std::path::PathBuf;

use hearth_common::units::Size;

#[derive(Clone, Debug, clap::Args)]
pub(crate) struct WebOptions {
    /// The port of the web page, the HTTP API and the metrics; 0 takes a free one
    #[arg(long, value_name = "PORT", default_value_t = 8080)]
    pub webui_port: u16,
    /// The address that the web server binds [default: that of --host]
    #[arg(long, value_name = "HOST")]
    pub webui_host: Option<String>,
    /// Serve HTTPS with this certificate chain, in PEM
    #[arg(long, value_name = "FILE")]
    pub webui_cert: Option<PathBuf>,
    /// The private key of --webui-cert, in PEM
    #[arg(long, value_name = "FILE")]
    pub webui_key: Option<PathBuf>,
    /// The largest request body that the HTTP API accepts
    #[arg(long, value_name = "SIZE", default_value = "4m")]
    pub webui_body_limit: Size,
}
