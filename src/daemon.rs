//! `hearth master` and `hearth worker`: start, say that they are ready, and obey signals.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Context;
use clap::Args;
use hearth_common::home::Home;
use hearth_common::home::config::Config;
use hearth_common::home::discovery::Announcement;
use hearth_common::settings;
use hearth_common::settings::{Layer, path};
use hearth_common::transport::Masters;
use hearth_common::transport::address::Address;
use hearth_master::MasterOptions;
use hearth_worker::{Predecessor, TRIAL_FLAG, WorkerOptions};
use sd_notify::NotifyState;
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::logging;

settings! {
    struct MasterSettings {}
    including {
        options: MasterOptions,
        log: LogOptions,
    }
}

settings! {
    struct WorkerSettings {}
    including {
        options: WorkerOptions,
        log: LogOptions,
    }
}

settings! {
    struct LogOptions {
        /// Log here instead of to standard error. At 10m it becomes FILE.1. HEARTH_LOG=debug logs more
        log_file: Option<PathBuf> = path("FILE").optional(),
    }
}

#[derive(Args)]
pub(crate) struct Master {
    #[command(flatten)]
    flags: Layer<MasterSettings>,
    /// Make this master's state folder that of a single master, and exit. For when the others are gone for good
    #[arg(long)]
    recover: bool,
}

#[derive(Args)]
pub(crate) struct Worker {
    /// hearth://host:port, host:port or host, or several with commas [default: the config file's, the master running
    /// from HEARTH_HOME, or the login's]
    #[arg(env = "HEARTH_MASTER")]
    master: Option<String>,
    #[command(flatten)]
    flags: Layer<WorkerSettings>,
    #[arg(long = TRIAL_FLAG, hide = true)]
    is_trial: bool,
}

#[derive(Args)]
pub(crate) struct RestartWorker {
    /// The process id of a worker on this machine, with this HEARTH_HOME
    pid: u32,
}

impl Master {
    pub(crate) fn run(self) -> anyhow::Result<()> {
        let home = Home::from_env()?;
        let MasterSettings { options, log } =
            Layer::beneath_flags("master", &Config::load(&home)?)?.under(&self.flags).resolve();
        logging::start_for_daemon(log.log_file)?;
        let system = actix_rt::System::new();
        if self.recover {
            system.block_on(recover(options, &home))
        } else {
            system.block_on(serve_as_master(options, &home))
        }
    }
}

async fn serve_as_master(options: MasterOptions, home: &Home) -> anyhow::Result<()> {
    let mut stops = StopSignals::listen()?;
    let master = tokio::select! {
        biased;
        started = hearth_master::start(options, home, crate::job_check::in_child) => started?,
        // Joining waits for as long as no leader answers.
        () = stops.next() => return Ok(()),
    };
    let announcement = Announcement { master: master.address().url(), web: master.web() };
    let announced = announcement.publish(home).with_context(|| home.run_dir().display().to_string())?;
    announce(&describe_master(&announcement));
    // A unit of `Type=notify` counts as started from here on.
    if let Err(error) = sd_notify::notify(&[NotifyState::Ready]) {
        log::warn!("cannot tell systemd through NOTIFY_SOCKET that the master is ready: {error}");
    }
    let stopping = async {
        stops.next().await;
        drop(announced);
    };
    master.serve_until(stopping).await
}

async fn recover(options: MasterOptions, home: &Home) -> anyhow::Result<()> {
    let given_up = hearth_master::recover(options, home).await?;
    let addresses = Vec::from_iter(given_up.iter().map(|master| master.location.address.to_string())).join(", ");
    announce(&format!(
        "The state folder is now that of a single master: start it as usual.\n\
         Before any master starts at {addresses}, move its state folder away, and give it --join."
    ));
    Ok(())
}

impl Worker {
    pub(crate) fn run(self) -> anyhow::Result<()> {
        let home = Home::from_env()?;
        let config = Config::load(&home)?;
        let WorkerSettings { options, log } = Layer::beneath_flags("worker", &config)?.under(&self.flags).resolve();
        logging::start_for_daemon(log.log_file)?;
        let predecessor = if self.is_trial { Some(Predecessor::from_stdin()?) } else { Predecessor::from_env()? };
        let master = find_master(self.master, &config, predecessor.as_ref(), &home)?;
        match predecessor {
            Some(predecessor) if self.is_trial => {
                announce(&hearth_worker::try_take_over(predecessor, master, options, &home)?);
                Ok(())
            }
            _ => actix_rt::System::new().block_on(serve_as_worker(master, options, predecessor, &home)),
        }
    }
}

async fn serve_as_worker(
    master: Masters,
    options: WorkerOptions,
    predecessor: Option<Predecessor>,
    home: &Home,
) -> anyhow::Result<()> {
    warn_if_unreachable(&options, &master);
    let (mut stops, mut restarts) = (StopSignals::listen()?, signal(SignalKind::user_defined2())?);
    let has_restarted = predecessor.is_some();
    let worker = match predecessor {
        Some(predecessor) => hearth_worker::take_over(predecessor, master.clone(), options, home)?,
        None => hearth_worker::start(master.clone(), options, home).await?,
    };
    let announcing = async {
        worker.registered().await;
        announce(&format!("The worker is ready, and registered with {}\n  node:     {}", master.url(), worker.node()));
    };
    let restarting = async {
        if has_restarted {
            worker.confirm_restart().await;
        }
        while restarts.recv().await.is_some() {
            worker.restart().await;
        }
    };
    let stopping = async {
        loop {
            stops.next().await;
            worker.leave();
        }
    };
    tokio::select! {
        biased;
        ended = worker.ended() => ended,
        _ = async { tokio::join!(announcing, stopping, restarting) } => unreachable!("signals never end"),
    }
}

impl RestartWorker {
    pub(crate) fn run(self) -> anyhow::Result<()> {
        let words = actix_rt::System::new().block_on(hearth_worker::request_restart(self.pid))?;
        announce(&format!("Process {}: {words}.", self.pid));
        Ok(())
    }
}

/// The options that `hearth worker` would have if it were given no flags.
pub(crate) fn configured_worker(home: &Home) -> anyhow::Result<WorkerOptions> {
    Ok(Layer::<WorkerSettings>::beneath_flags("worker", &Config::load(home)?)?.resolve().options)
}

fn find_master(
    given: Option<String>,
    config: &Config,
    predecessor: Option<&Predecessor>,
    home: &Home,
) -> anyhow::Result<Masters> {
    let address = given.or_else(|| config.master().map(str::to_owned));
    // The local master may be down during a restart.
    let address = address.or_else(|| Some(predecessor?.master().url()));
    let address = if address.is_some() { address } else { home.master()? };
    let address = address.context("no master runs here: name one, as in `hearth worker HOST:7077`")?;
    Ok(address.parse::<Masters>()?.remembered_in(home))
}

/// A worker on loopback registers with a remote master and looks well, since it does the dialling. Only jobs would
/// find out that nobody can reach it.
fn warn_if_unreachable(WorkerOptions { host, port, advertise, .. }: &WorkerOptions, master: &Masters) {
    let is_hidden = advertise.is_none() && Address::parse(host, *port).is_ok_and(|own| own.is_loopback());
    if is_hidden && !master.addresses().iter().all(Address::is_loopback) {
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

/// The start scripts wait for "is ready". The text is one write, so that they see all of it or none.
fn announce(text: &str) {
    _ = io::stdout().write_all(format!("{text}\n").as_bytes());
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
