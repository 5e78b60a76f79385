//! The settings of `hearth master`.

mod failures;
mod scheduling;

use std::path::PathBuf;

use hearth_common::settings;
use hearth_common::settings::{number, parsed, path, text};
use hearth_common::transport::Masters;
use hearth_common::transport::address::MASTER_PORT;
use hearth_common::units::Span;

use self::failures::FailureFlags;
use self::scheduling::SchedulerFlags;
use crate::replication::ReplicationOptions;
use crate::store::Retention;
use crate::web::WebOptions;

settings! {
    pub struct MasterOptions {
        /// The address to listen on. 0.0.0.0 or :: lets other machines in
        pub(crate) host: String = parsed("HOST").or("127.0.0.1".into()),
        /// The host that others should dial [default: --host, or this machine's name where that is a wildcard]
        pub(crate) advertise: Option<String> = parsed("HOST").optional(),
        /// The port for workers and clients. 0 takes a free one
        pub(crate) port: u16 = number("PORT", 0..=u16::MAX).or(MASTER_PORT),
        /// Become one more master of the cluster at this address, or at any of several with commas. A master that has
        /// joined needs it no more
        pub(crate) join: Option<Masters> = parsed("ADDRESS").optional(),
        /// Where the store is kept [default: $HEARTH_HOME/state]
        pub(crate) state_dir: Option<PathBuf> = path("DIR").optional(),
        /// The queues, in TOML or as YARN's fair-scheduler.xml. Changes apply while the master runs
        pub(crate) queues: Option<PathBuf> = path("FILE").optional(),
        /// How often the queue file is checked for changes
        pub(crate) queues_interval: Span = text("DURATION", timeout).or(Span::seconds(1)),
    }
    including {
        pub(crate) web: WebOptions,
        pub(crate) scheduler: SchedulerFlags,
        pub(crate) failures: FailureFlags,
        pub(crate) retention: Retention,
        pub(crate) replication: ReplicationOptions,
    }
}

/// A duration that sets the pace of something that repeats.
pub(crate) fn timeout(text: &str) -> Result<Span, String> {
    const SHORTEST: Span = Span::millis(10);
    match text.parse::<Span>() {
        Ok(span) if span < SHORTEST => Err(format!("it must be at least {SHORTEST}")),
        parsed => parsed.map_err(|error| error.to_string()),
    }
}
