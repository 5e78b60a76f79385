//! What every command starts from: the home folder, the config file, and the way to a master.

use std::time::Duration;

use anyhow::bail;
use hearth_common::home::Home;
use hearth_common::home::config::Config;
use hearth_common::protocol::{Refusal, RefusalKind};
use hearth_common::transport::Masters;
use hearth_common::transport::address::Address;
use hearth_common::units::Span;
use hearth_common::view::ApplicationView;

use super::embedded::{Embedder, Label, OpenRun, RunFolder};
use super::signals::Signals;
use crate::error::Absent;
use crate::finding::{Master, no_master};
use crate::job::Layer;
use crate::link::Link;
use crate::run::RunError;
use crate::submission::cluster_at;

#[derive(clap::Args)]
pub(super) struct MasterFlag {
    /// hearth://host:port, host:port or host, or several with commas; local for embedded runs [default:
    /// HEARTH_MASTER, the config file's, the master that runs from HEARTH_HOME, or the login's]
    #[arg(long, value_name = "ADDRESS")]
    pub(super) master: Option<String>,
}

#[derive(clap::Args)]
pub(super) struct AppArgument {
    /// An application's id, or its name for your latest of that name
    pub(super) app: String,
    #[command(flatten)]
    pub(super) master: MasterFlag,
}

#[derive(clap::Args)]
pub(super) struct PatienceFlag {
    /// How long to go on redialling a master that went away [default: as for submit, 5m]
    #[arg(long, value_name = "DURATION")]
    master_patience: Option<Span>,
}

pub(super) struct Context {
    pub(super) home: Home,
    pub(super) config: Config,
    pub(super) signals: Signals,
    embed: Embedder,
}

/// A link to a master, and the embedded cluster behind it if this process had to start one.
pub(super) struct Session {
    pub(super) link: Link,
    pub(super) embedded: Option<OpenRun>,
}

impl Context {
    pub(super) fn new(embed: Embedder) -> anyhow::Result<Self> {
        let (signals, home) = (Signals::listen()?, Home::from_env()?);
        Ok(Self { config: Config::load(&home)?, home, signals, embed })
    }

    pub(super) fn find_master(&self, named: Option<&str>) -> anyhow::Result<Option<Master>> {
        Master::find(named, &self.config, &self.home)
    }

    pub(super) fn patience(&self, flag: &PatienceFlag) -> anyhow::Result<Duration> {
        Ok(flag.master_patience.unwrap_or(Layer::defaults(&self.config)?.settings().application.master_patience).0)
    }

    pub(super) fn connect(&self, master: Masters) -> anyhow::Result<Session> {
        Ok(Session { link: Link::new(cluster_at(master, &self.home.keys()?, Duration::ZERO)), embedded: None })
    }

    /// An embedded cluster is of this home's own secret, whatever login there is.
    fn connect_embedded(&self, folder: &RunFolder, master: Address) -> anyhow::Result<Link> {
        let master = Masters::from(master).with_sockets_in(folder.as_home()?.run_dir());
        Ok(Link::new(cluster_at(master, &self.home.keys_of_secret()?, Duration::ZERO)))
    }

    /// For a command that makes no sense of an embedded cluster.
    pub(super) fn standing_cluster(&self, flag: &MasterFlag) -> anyhow::Result<Link> {
        match self.find_master(flag.master.as_deref())? {
            Some(Master::At(master)) => Ok(self.connect(master)?.link),
            Some(Master::Embedded { .. }) => {
                bail!("an embedded cluster has no users and no standing master: name a master")
            }
            None => bail!(no_master(&self.home)),
        }
    }

    pub(super) fn embed(&self, folder: RunFolder, cores: Option<u32>) -> anyhow::Result<Session> {
        let run = folder.clone().open(&self.home, self.embed, cores)?;
        Ok(Session { link: self.connect_embedded(&folder, run.master.clone())?, embedded: Some(run) })
    }

    /// For a command about the whole cluster. With `local`, that is the latest embedded run's.
    pub(super) fn cluster(&self, flag: &MasterFlag) -> anyhow::Result<Session> {
        let latest = || RunFolder::labelled(&self.home).next();
        match self.find_master(flag.master.as_deref())? {
            Some(Master::At(master)) => self.connect(master),
            Some(Master::Embedded { cores }) => match latest() {
                Some(run) => self.reopen(run, cores),
                None => bail!(Absent("there has been no embedded run yet: `hearth submit` starts one".to_owned())),
            },
            None => {
                let hint = latest().map(|(_, label)| format!("; the latest embedded run is {}", label.app));
                bail!(Absent(format!("{}{}", no_master(&self.home), hint.unwrap_or_default())))
            }
        }
    }

    /// Finds an application at the master or, unless `--master` names that one, among the embedded runs.
    pub(super) async fn application(&self, app: &str, flag: &MasterFlag) -> anyhow::Result<(Session, ApplicationView)> {
        let (cores, not_found) = match self.find_master(flag.master.as_deref())? {
            Some(Master::At(master)) => {
                let mut session = self.connect(master)?;
                match session.link.application(app).await {
                    Err(error @ RunError::Refused(Refusal { kind: RefusalKind::NotFound, .. }))
                        if flag.master.is_none() =>
                    {
                        (None, anyhow::Error::from(error))
                    }
                    found => return Ok((session, found?)),
                }
            }
            Some(Master::Embedded { cores }) => (cores, anyhow::anyhow!("no embedded run is called {app}")),
            None => (None, Absent(format!("no embedded run is called {app}, and {}", no_master(&self.home))).into()),
        };
        let is_meant = |(_, label): &(_, Label)| label.knows(app);
        let mut session = self.reopen(RunFolder::labelled(&self.home).find(is_meant).ok_or(not_found)?, cores)?;
        let view = session.link.application(app).await?;
        Ok((session, view))
    }

    fn reopen(&self, (folder, label): (RunFolder, Label), cores: Option<u32>) -> anyhow::Result<Session> {
        match folder.live_master() {
            Some(master) => Ok(Session { link: self.connect_embedded(&folder, master)?, embedded: None }),
            None => self.embed(folder, cores.or(label.cores)),
        }
    }
}
