//! `hearth master` and `hearth worker`: start, say that they are ready, and stop on a signal.

use std::env;
use std::io::{self, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use clap::Args;
use hearth_common::address::{Address, MASTER_PORT};
use hearth_common::config::Config;
use hearth_common::discovery::Announcement;
use hearth_common::home::Home;
use hearth_master::{JobSubmitter, MasterOptions};
use hearth_worker::WorkerOptions;
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::logging;

#[derive(Args)]
pub(crate) struct Master {
    #[command(flatten)]
    options: MasterOptions,
    #[command(flatten)]
    log: LogOptions,
}

#[derive(Args)]
pub(crate) struct Worker {
    /// hearth://host:port, host:port or host [default: the config file's, or the master running from HEARTH_HOME]
    #[arg(env = "HEARTH_MASTER")]
    master: Option<String>,
    #[command(flatten)]
    options: WorkerOptions,
    #[command(flatten)]
    log: LogOptions,
}

#[derive(Args)]
struct LogOptions {
    /// Log here instead of to standard error. At 10m it becomes FILE.1. HEARTH_LOG=debug logs more
    #[arg(long, value_name = "FILE")]
    log_file: Option<PathBuf>,
}

impl Master {
    pub(crate) fn run(self) -> anyhow::Result<()> {
        logging::start_for_daemon(self.log.log_file)?;
        let home = Home::from_env()?;
        actix_rt::System::new().block_on(async {
            let mut stops = StopSignals::listen()?;
            let master = hearth_master::start(self.options, &home, job_submitter(home.clone())).await?;
            let announcement = Announcement { master: master.address().url(), web: master.web() };
            let announced = announcement.publish(&home).with_context(|| home.run_dir().display().to_string())?;
            announce(&describe_master(&announcement));
            if let Err(error) = notify_systemd() {
                log::warn!("cannot tell systemd through NOTIFY_SOCKET that the master is ready: {error}");
            }
            stops.next().await;
            drop(announced);
            master.stop().await;
            Ok(())
        })
    }
}

impl Worker {
    pub(crate) fn run(self) -> anyhow::Result<()> {
        logging::start_for_daemon(self.log.log_file)?;
        let home = Home::from_env()?;
        let master = find_master(self.master, &home)?;
        warn_if_unreachable(&self.options, &master);
        actix_rt::System::new().block_on(async {
            let mut stops = StopSignals::listen()?;
            let worker = hearth_worker::start(master.clone(), self.options, &home).await?;
            let serving = async {
                worker.registered().await;
                announce(&format!("The worker is ready, and registered with {}", master.url()));
                std::future::pending::<()>().await;
            };
            let obeying = async {
                loop {
                    stops.next().await;
                    worker.leave();
                }
            };
            tokio::select! {
                biased;
                ended = worker.ended() => ended,
                _ = async { tokio::join!(serving, obeying) } => unreachable!("neither of them ends"),
            }
        })
    }
}

fn job_submitter(home: Home) -> JobSubmitter {
    Arc::new(move |master, submission| {
        hearth_client::cli::submit_detached(&home, master, &submission.job, submission.folder.as_deref())
    })
}

fn find_master(given: Option<String>, home: &Home) -> anyhow::Result<Address> {
    let address = match given {
        Some(address) => Some(address),
        None => Config::load(home)?.master().map(str::to_owned),
    };
    let address = address.or_else(|| Some(Announcement::current(home)?.master));
    let address = address.context("no master runs here: name one, as in `hearth worker HOST:7077`")?;
    Ok(Address::parse(&address, MASTER_PORT)?)
}

/// Such a worker registers and looks well, since it dials the master. Only jobs find out.
fn warn_if_unreachable(WorkerOptions { host, port, advertise, .. }: &WorkerOptions, master: &Address) {
    let is_hidden = advertise.is_none() && Address::parse(host, *port).is_ok_and(|own| own.is_loopback());
    if is_hidden && !master.is_loopback() {
        log::warn!("this worker listens on {host}, where no other machine can use it: give --host 0.0.0.0");
    }
}

fn describe_master(Announcement { master, web }: &Announcement) -> String {
    let mut text = format!("The master is ready at {master}");
    if let Some(web) = web {
        let spark = web.replacen("http://", "spark+hearth://", 1).replacen("https://", "spark+hearth+https://", 1);
        text += &format!("\n  web page: {web} (`hearth ui` prints a link that logs in)");
        text += &format!("\n  Spark:    --master {}", spark.trim_end_matches('/'));
    }
    text
}

/// The start scripts wait for "is ready". One write, so that they see all of it or none.
fn announce(text: &str) {
    _ = io::stdout().write_all(format!("{text}\n").as_bytes());
}

/// A unit of `Type=notify` counts as started from here on.
fn notify_systemd() -> io::Result<()> {
    let Some(socket) = env::var_os("NOTIFY_SOCKET") else { return Ok(()) };
    let address = match socket.as_bytes().strip_prefix(b"@") {
        Some(name) => SocketAddr::from_abstract_name(name)?,
        None => SocketAddr::from_pathname(&socket)?,
    };
    UnixDatagram::unbound()?.send_to_addr(b"READY=1", &address).map(drop)
}

struct StopSignals {
    terminate: Signal,
    interrupt: Signal,
}

impl StopSignals {
    fn listen() -> io::Result<Self> {
        Ok(Self { terminate: signal(SignalKind::terminate())?, interrupt: signal(SignalKind::interrupt())? })
    }

    async fn next(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
    }
}
