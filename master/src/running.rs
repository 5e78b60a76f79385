//! Starting and stopping a master.

use std::time::Duration;

use anyhow::{Context, ensure};
use hearth_common::access::Principal;
use hearth_common::access::credential::Authority;
use hearth_common::access::secret::Secret;
use hearth_common::home::Home;
use hearth_common::home::known_masters::KnownMasters;
use hearth_common::protocol::{Location, MasterInfo, QueueOffer};
use hearth_common::settings::Layer;
use hearth_common::transport::address::Address;
use hearth_common::transport::{Endpoint, Listener};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{mpsc, watch};
use tokio::task::{JoinHandle, JoinSet, spawn_blocking};

use crate::actor::Input;
use crate::decider::{Identity, MasterDecider, Settings};
use crate::entry::{Entry, choose_entry};
use crate::file_budget::FileBudget;
use crate::handle::MasterHandle;
use crate::lead::LeadSetup;
use crate::options::MasterOptions;
use crate::port::Port;
use crate::queue_watch::{QueueWatch, offer_queues};
use crate::replication::{self, Enlistment, ReplicaSetup, ReplicationOptions};
use crate::scheduler::SchedulerOptions;
use crate::seat::{Order, OrderQueue, Published, Seat};
use crate::store::{Durability, FolderIdentity, Retention, StateFolder, Store};
use crate::web::{self, JobChecker, RunningWeb, WebContext};

/// An embedded run that is over sooner never waits for the disk.
const EMBEDDED_SYNC_DELAY: Duration = Duration::from_secs(1);

pub struct RunningMaster {
    own: Enlistment,
    web: Option<RunningWeb>,
    handle: MasterHandle,
    seat: JoinHandle<anyhow::Result<()>>,
    /// The port, the watch on the queue file, and the enlistment.
    tasks: JoinSet<()>,
}

/// Recovers from the state folder, and serves workers, clients and the web page. With `--join`, it returns once this
/// master has caught up and votes.
pub async fn start(options: MasterOptions, home: &Home, check_job: JobChecker) -> anyhow::Result<RunningMaster> {
    let secret = if options.join.is_some() { secret_to_join(home)? } else { home.initialize()? };
    // With a handler, a write past `ulimit -f` fails like one to a full disk, and does not end the process.
    _ = signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()));
    let (queue_watch, queues) = options.queues.as_deref().map(QueueWatch::open).transpose()?.unzip();
    let authority = Authority::new(&secret);
    let endpoint = Endpoint::new(&authority.own_keys(Principal::Master));
    let listener = endpoint.listen(&options.host, options.port).await?;
    let address = Address::advertised(options.advertise.as_deref(), listener.address())?;
    let (folder, stored) =
        StateFolder::open(&options.state_dir.unwrap_or_else(|| home.state_dir()), Durability::Always)?;
    let listener = listener.also_in(&home.run_dir(), &address);
    let (identity, entry) = choose_entry(&folder, stored, options.join, &endpoint).await?;

    let mut launch =
        Launch::new(folder, Some(options.retention), options.replication, identity, endpoint.clone(), listener)?;
    let (host, master, handle) = (options.host, address.clone(), launch.handle.clone());
    let web = web::start(&options.web, WebContext { host, master, handle, secret, endpoint, check_job }).await?;
    let own_queues = watch::Sender::new(QueueOffer { from: identity.id, text: queues, mistake: None });
    let leading = LeadSetup {
        settings: Settings { max_drivers: FileBudget::of_this_process().for_drivers(), ..options.failures.into() },
        scheduler: options.scheduler.into(),
        identity: Identity { address, web: Some(web.url()), salt: 0, authority },
        own_queues: own_queues.subscribe(),
        take_stock: MasterDecider::call_workers,
    };
    let offering = offer_queues(launch.handle.clone(), own_queues.subscribe());
    if let Some(watch) = queue_watch {
        launch.tasks.spawn(watch.run(options.queues_interval.0, own_queues));
    }
    let has_to_join = matches!(entry, Entry::Joining(_));
    let mut master = launch.take_seat(entry, leading, Some(KnownMasters::of(home))).await?;
    master.web = Some(web);
    master.tasks.spawn(offering);
    if has_to_join {
        master.await_vote().await?;
    }
    Ok(master)
}

/// A master for one process's own use: on a free port of the loopback address, with no web page.
/// Whatever an earlier run in `folder` left unfinished fails as `client lost`, and can be resumed.
///
/// It returns as soon as it listens, so that its worker can start while its store opens. The future does the rest.
pub async fn start_embedded(
    folder: &Home,
    secret: &Secret,
) -> anyhow::Result<(Address, impl Future<Output = anyhow::Result<RunningMaster>> + use<>)> {
    let state_dir = folder.state_dir();
    let opening = spawn_blocking(move || StateFolder::open(&state_dir, Durability::After(EMBEDDED_SYNC_DELAY)));
    let (authority, identity) = (Authority::new(secret), FolderIdentity::draw());
    let endpoint = Endpoint::new(&authority.own_keys(Principal::Master));
    let listener = endpoint.listen("127.0.0.1", 0).await?;
    let address = Address::from(listener.address());
    let listener = listener.also_in(&folder.run_dir(), &address);
    let leading = LeadSetup {
        settings: Settings::default(),
        scheduler: SchedulerOptions::default(),
        identity: Identity { address: address.clone(), web: None, salt: 0, authority },
        own_queues: watch::channel(QueueOffer { from: identity.id, text: None, mistake: None }).1,
        take_stock: MasterDecider::write_off_everything,
    };
    Ok((address, async move {
        let (folder, stored) = opening.await??;
        let launch = Launch::new(folder, None, Layer::default().resolve(), identity, endpoint, listener)?;
        launch.take_seat(Entry::Alone(stored), leading, None).await
    }))
}

/// Makes the state folder of one of several masters that of a single one. Returns the masters that it has given up.
pub async fn recover(options: MasterOptions, home: &Home) -> anyhow::Result<Vec<MasterInfo>> {
    let endpoint = Endpoint::new(&Authority::new(&home.secret()?).own_keys(Principal::Master));
    let path = options.state_dir.unwrap_or_else(|| home.state_dir());
    let identity = FolderIdentity::load(&path)?;
    let identity = identity
        .with_context(|| format!("{} is no master's state folder: name one with --state-dir", path.display()))?;
    replication::recover(StateFolder::open(&path, Durability::Always)?.0, identity.id, &endpoint).await
}

impl RunningMaster {
    /// What it advertises.
    pub fn address(&self) -> Address {
        self.own.location.address.clone()
    }

    /// The URL of its web page.
    pub fn web(&self) -> Option<String> {
        self.own.location.web.clone()
    }

    /// Serves until `stop` comes, or it cannot go on. Then it hands over any lead, flushes the store and closes its
    /// ports. Workers and applications go on, and wait for the next master.
    pub async fn serve_until(mut self, stop: impl Future<Output = ()>) -> anyhow::Result<()> {
        let ended = tokio::select! {
            ended = &mut self.seat => ended,
            () = stop => {
                self.handle.order(Order::Stop).await;
                (&mut self.seat).await
            }
        };
        self.tasks.shutdown().await;
        if let Some(web) = self.web {
            web.stop().await;
        }
        ended?
    }

    async fn await_vote(&mut self) -> anyhow::Result<()> {
        let mut standing = self.handle.standing();
        tokio::select! {
            ended = &mut self.seat => ended?,
            _ = standing.wait_for(|standing| self.own.is_settled_at(standing)) => Ok(()),
        }
    }
}

/// A fresh secret would be that of another cluster.
fn secret_to_join(home: &Home) -> anyhow::Result<Secret> {
    let file = home.secret_file();
    ensure!(
        file.exists(),
        "to join, this master needs the cluster's secret: copy it from another's HEARTH_HOME to {}",
        file.display()
    );
    Ok(home.initialize()?)
}

/// A master whose store and port run, and which has no seat yet.
struct Launch {
    options: ReplicationOptions,
    identity: FolderIdentity,
    store: Store,
    endpoint: Endpoint,
    handle: MasterHandle,
    published: Published,
    orders: OrderQueue,
    tasks: JoinSet<()>,
}

impl Launch {
    fn new(
        folder: StateFolder,
        retention: Option<Retention>,
        options: ReplicationOptions,
        identity: FolderIdentity,
        endpoint: Endpoint,
        listener: Listener,
    ) -> anyhow::Result<Self> {
        let (published, (sender, orders)) = (Published::new(identity), mpsc::channel(1));
        let lead = published.lead.subscribe();
        let on_expired = move |expired| {
            if let Some(lead) = &*lead.borrow() {
                lead.tell_at_once(Input::Expired(expired));
            }
        };
        let store = Store::start(folder, retention, on_expired).context("cannot start the store's thread")?;
        let (handle, mut tasks) = (MasterHandle::new(published.clone(), sender, endpoint.clone()), JoinSet::new());
        let (budget, election_timeout) = (FileBudget::of_this_process(), options.election_timeout.0);
        tasks.spawn(
            Port { handle: handle.clone(), endpoint: endpoint.clone(), store: store.clone(), budget, election_timeout }
                .serve(listener),
        );
        Ok(Self { options, identity, store, endpoint, handle, published, orders, tasks })
    }

    async fn take_seat(
        self,
        entry: Entry,
        leading: LeadSetup,
        known_masters: Option<KnownMasters>,
    ) -> anyhow::Result<RunningMaster> {
        let Self { options, identity, store, endpoint, handle, published, orders, mut tasks } = self;
        let location = Location { address: leading.identity.address.clone(), web: leading.identity.web.clone() };
        let own = Enlistment { id: identity.id, location, election_timeout: options.election_timeout.0 };
        let setup = ReplicaSetup {
            options,
            identity,
            store,
            endpoint: endpoint.clone(),
            own: own.clone(),
            standing: handle.standing(),
        };
        let mut seat = Seat::new(own.clone(), leading, setup, known_masters, published);
        match entry {
            Entry::Alone(stored) => seat.lead_alone(stored)?,
            Entry::Returning(member) => seat.resume(member).await?,
            Entry::Joining(masters) => seat.join(&masters).await.with_context(|| format!("cannot join {masters}"))?,
        }
        let (enlisting, reporter) =
            (replication::stay_enlisted(endpoint, own.clone(), handle.standing()), handle.clone());
        tasks.spawn(async move { reporter.order(Order::Fail(enlisting.await)).await });
        Ok(RunningMaster { own, web: None, handle, seat: actix_rt::spawn(seat.run(orders)), tasks })
    }
}
