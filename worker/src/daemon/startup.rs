//! From settings to a running worker: afresh, or in the place of its own last program.

use std::env;
use std::net::TcpListener;
use std::os::fd::AsRawFd;
use std::path::PathBuf;

use anyhow::{Context, anyhow, ensure};
use hearth_common::access::credential::Keys;
use hearth_common::access::secret::Secret;
use hearth_common::files::open_files::given_limit;
use hearth_common::home::Home;
use hearth_common::model::executor::WorkerInfo;
use hearth_common::model::ids::{WorkerId, random_hex};
use hearth_common::time::Timestamp;
use hearth_common::transport::address::Address;
use hearth_common::transport::{Endpoint, Listener, Masters};

use crate::daemon::offer::Offer;
use crate::daemon::restart::{Estate, Fixtures, Identity, Predecessor};
use crate::daemon::running::{Parts, RunningWorker};
use crate::daemon::shared::Shared;
use crate::daemon::shuffle_service::ShuffleService;
use crate::daemon::standing;
use crate::decider::{Settings, WorkerDecider};
use crate::options::{EnforcementChoice, WorkerOptions};
use crate::storage::data::DataFolders;
use crate::storage::retention::{Retention, clean_up_after_dead_workers};
use crate::storage::work_folder::WorkFolder;
use crate::system::environment::Passing;
use crate::system::memory::{Delegation, Enforcer};
use crate::system::process::replace;

/// Returns once the worker listens. It dials the master until it is stopped.
pub async fn start(master: Masters, options: WorkerOptions, home: &Home) -> anyhow::Result<RunningWorker> {
    if options.shared_account {
        standing::check_shared_account(home)?;
    }
    Setup::new(master, options, home, &standing::keys(home, Home::initialize)?)?.start().await
}

/// Like [`start`], for a worker that runs in the submitter's own process.
pub async fn start_embedded(
    master: Masters,
    options: WorkerOptions,
    home: &Home,
    secret: &Secret,
) -> anyhow::Result<RunningWorker> {
    let keys = standing::keys_of(secret);
    Setup { is_embedded: true, ..Setup::new(master, options, home, &keys)? }.start().await
}

/// Like [`start`], for the program that has replaced a worker's. Set the signal handlers first.
pub fn take_over(
    Predecessor(estate): Predecessor,
    master: Masters,
    options: WorkerOptions,
    home: &Home,
) -> anyhow::Result<RunningWorker> {
    replace::release_signals();
    Setup::after(&estate, master, options, home)?.take_over(estate)
}

/// Finds out whether [`take_over`] would succeed, and changes nothing. Returns the answer for the predecessor.
pub fn try_take_over(
    Predecessor(estate): Predecessor,
    master: Masters,
    options: WorkerOptions,
    home: &Home,
) -> anyhow::Result<String> {
    if let Some(folder) = &options.tmp_dir {
        ensure!(folder.is_dir(), "there is no folder {}: create it, or choose another tmp_dir", folder.display());
    }
    Ok(serde_json::to_string(&Setup::after(&estate, master, options, home)?.offer)?)
}

/// The settings, once they have been checked. Making it changes nothing.
struct Setup {
    options: WorkerOptions,
    home: Home,
    identity: Identity,
    offer: Offer,
    data: DataFolders,
    endpoint: Endpoint,
    shuffle_service: Option<ShuffleService>,
    is_embedded: bool,
}

impl Setup {
    fn new(master: Masters, options: WorkerOptions, home: &Home, keys: &Keys) -> anyhow::Result<Self> {
        Ok(Self {
            identity: Identity::new(master, &options, home, keys)?,
            offer: Offer::new(&options)?,
            data: DataFolders::new(&options.data)?,
            endpoint: Endpoint::new(keys),
            shuffle_service: ShuffleService::new(&options)?,
            home: home.clone(),
            is_embedded: false,
            options,
        })
    }

    fn after(estate: &Estate, master: Masters, options: WorkerOptions, home: &Home) -> anyhow::Result<Self> {
        if options.shared_account {
            standing::check_shared_account(home)?;
        }
        let setup = Self::new(master, options, home, &standing::keys(home, Home::secret)?)?;
        estate.fixtures.identity.check_unchanged(&setup.identity)?;
        setup.identity.master().succeed(estate.fixtures.identity.master());
        setup.offer.check_keeps(&estate.decider)?;
        Ok(setup)
    }

    async fn start(self) -> anyhow::Result<RunningWorker> {
        let listener = self.endpoint.listen(&self.options.host, self.options.port).await?;
        let address = Address::advertised(self.options.advertise.as_deref(), listener.address())?;
        let (id, root) = (new_id(self.identity.node()), self.identity.work_folder());
        let unusable =
            |error| anyhow!("cannot use the work folder {}: {error}; choose another with --work-dir", root.display());
        let switches_accounts = standing::is_root() && !self.is_embedded;
        let accounts = switches_accounts.then(|| WorkFolder::place_for_accounts(root)).transpose().map_err(unusable)?;
        let work = WorkFolder::claim(root, accounts.clone(), &self.temporary_folder(), &id).map_err(unusable)?;
        rustix::process::set_child_subreaper(Some(rustix::process::getpid()))
            .context("cannot adopt orphaned processes")?;
        let fixtures = Fixtures {
            id,
            identity: self.identity.clone(),
            address,
            listener: listener.as_raw_fd(),
            work_lock: work.lock().as_raw_fd(),
            accounts,
            delegation: None,
            open_files: given_limit(),
        };
        let (mut parts, settings) = self.assemble(fixtures, listener, work);
        // Before it offers the cores that they would be using.
        clean_up_after_dead_workers(&parts.shared.work, &parts.shared.memory);
        if let Some(service) = &mut parts.shuffle_service {
            service.start(&parts.shared.work.own_area().folder_of(&parts.shared.worker.id)).await?;
        }
        Ok(RunningWorker::run(parts, WorkerDecider::new(settings), Vec::new()))
    }

    fn take_over(self, Estate { fixtures, decider, keepers }: Estate) -> anyhow::Result<RunningWorker> {
        let listener = self.endpoint.listen_on(TcpListener::from(replace::inherit(fixtures.listener)?))?;
        let lock = replace::inherit(fixtures.work_lock)?.into();
        let work = WorkFolder::with_lock(
            self.identity.work_folder(),
            fixtures.accounts.clone(),
            &self.temporary_folder(),
            &fixtures.id,
            lock,
        )?;
        let keepers = keepers.into_iter().map(|(id, record)| Ok((id, record.inherit()?, record)));
        let keepers = keepers.collect::<anyhow::Result<_>>()?;
        let (parts, settings) = self.assemble(fixtures, listener, work);
        let decider = WorkerDecider::take_over(settings, decider, Timestamp::now()).map_err(anyhow::Error::msg)?;
        Ok(RunningWorker::run(parts, decider, keepers))
    }

    fn temporary_folder(&self) -> PathBuf {
        self.options.tmp_dir.clone().unwrap_or_else(env::temp_dir)
    }

    fn assemble(self, mut fixtures: Fixtures, listener: Listener, work: WorkFolder) -> (Parts, Settings) {
        let Self { options, home, identity, offer, data, endpoint, shuffle_service, is_embedded } = self;
        let wants_cgroups = options.memory_enforcement == EnforcementChoice::Auto;
        let inherited = fixtures.delegation.take().map(Delegation::from);
        let delegation = inherited.or_else(|| wants_cgroups.then(Delegation::take).flatten());
        fixtures.delegation = delegation.as_ref().map(Delegation::record);
        let memory = match &delegation {
            Some(delegation) if wants_cgroups => Enforcer::Cgroup(delegation.group.clone()),
            _ => Enforcer::Watch,
        };
        let worker = WorkerInfo {
            id: fixtures.id.clone(),
            node: identity.node().to_owned(),
            rack: options.rack,
            address: fixtures.address.clone(),
            resources: offer.resources,
            memory_enforcement: memory.kind(),
            serves_users: fixtures.accounts.is_some() || (options.shared_account && !is_embedded),
            labels: offer.labels,
        };
        log::info!("node {} offers {} at {}", worker.node, worker.resources, worker.address);
        let (kill_grace, log_cap) = (options.kill_grace.0, options.log_cap.0);
        let settings = Settings {
            worker: worker.clone(),
            resource_ids: offer.ids,
            kill_grace,
            drain_deadline: options.drain_deadline.0,
            reconnect_interval: options.reconnect_interval.0,
        };
        let (passing, master) = (Passing { names: options.pass_env, is_embedded }, identity.master().clone());
        let parts = Parts {
            shared: Shared {
                passing,
                worker,
                master,
                endpoint,
                home,
                work,
                data,
                memory,
                kill_grace,
                log_cap,
                fixtures,
            },
            listener,
            delegation,
            retention: Retention { age: options.retention_age.0, size: options.retention_size.0 },
            retention_interval: options.retention_interval.0,
            shuffle_service,
        };
        (parts, settings)
    }
}

/// The node's name, as far as it fits an id, and a random part.
fn new_id(node: &str) -> WorkerId {
    let name: String = node.chars().take_while(|c| c.is_ascii_alphanumeric() || "-_".contains(*c)).take(32).collect();
    let random = random_hex(4);
    let id = format!("{name}-{random}").parse().or_else(|_| format!("worker-{random}").parse());
    id.expect("letters, digits and '-' make an id")
}
