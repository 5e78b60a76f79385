//! The settings of the web server.

use std::path::PathBuf;
use std::time::Duration;

use hearth_common::settings;
use hearth_common::settings::{number, parsed, path, text};
use hearth_common::units::{Size, Span};

use crate::options::timeout;

settings! {
    pub(crate) struct WebOptions {
        /// The port of the web page, the HTTP API and the metrics; 0 takes a free one
        pub webui_port: u16 = number("PORT", 0..=u16::MAX).or(8080),
        /// The address that the web server binds [default: that of --host]
        pub webui_host: Option<String> = parsed("HOST").optional(),
        /// Serve HTTPS with this certificate chain, in PEM
        pub webui_cert: Option<PathBuf> = path("FILE").optional(),
        /// The private key of --webui-cert, in PEM
        pub webui_key: Option<PathBuf> = path("FILE").optional(),
        /// Take Spark standalone's REST submissions on this port, usually 6066, over plain HTTP [default: off]
        pub spark_rest_port: Option<u16> = number("PORT", 1..=u16::MAX).optional(),
        /// The largest request body that the HTTP API accepts
        pub webui_body_limit: Size = parsed("SIZE").or(Size(4 << 20)),
        /// How long a request's body may take to arrive
        pub webui_body_timeout: Span = text("DURATION", timeout).or(Span(Duration::from_secs(10))),
    }
}
