//! Starting and stopping a master.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use actix::{Addr, AsyncContext, Context};
use anyhow::Context as _;
use hearth_common::access::credential::Authority;
use hearth_common::access::secret::Secret;
use hearth_common::access::{Policy, Principal};
use hearth_common::home::Home;
use hearth_common::model::ids::random_bytes;
use hearth_common::time::Timestamp;
use hearth_common::transport::address::Address;
use hearth_common::transport::{Endpoint, Listener};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::actor::{Input, Master, Services, Stop};
use crate::connections::Port;
use crate::decider::{Identity, MasterDecider, Settings};
use crate::file_budget::FileBudget;
use crate::handle::MasterHandle;
use crate::options::MasterOptions;
use crate::queue_watch::QueueWatch;
use crate::scheduler::{QueueConfig, Scheduler, SchedulerOptions};
use crate::store::{Durability, Readers, Retention, StateFolder, Writer};
use crate::web::{self, JobChecker, RunningWeb, WebContext};

/// An embedded run that is over sooner never waits for the disk.
const EMBEDDED_SYNC_DELAY: Duration = Duration::from_secs(1);

pub struct RunningMaster {
    address: Address,
    web: Option<RunningWeb>,
    actor: Addr<Master>,
    /// The port, and the watch on the queue file.
    tasks: JoinSet<()>,
}

/// Recovers from the state folder, and serves workers, clients and the web page.
pub async fn start(options: MasterOptions, home: &Home, check_job: JobChecker) -> anyhow::Result<RunningMaster> {
    let secret = home.initialize()?;
    // With a handler, a write past `ulimit -f` fails like one to a full disk, and does not end the process.
    _ = signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()));
    let (watch, queues) = options.queues.as_deref().map(QueueWatch::open).transpose()?.unzip();
    let authority = Authority::new(&secret);
    let endpoint = Endpoint::new(&authority.own_keys(Principal::Master));
    let listener = endpoint.listen(&options.host, options.port).await?;
    let address = Address::advertised(options.advertise.as_deref(), listener.address())?;
    let state_dir = options.state_dir.unwrap_or_else(|| home.state_dir());
    let (folder, snapshot) = StateFolder::open(&state_dir, Durability::Always)?;

    let (context, policy) = (Context::new(), watch::Sender::default());
    let web_context = WebContext {
        host: options.host,
        master: address.clone(),
        handle: MasterHandle::new(context.address(), policy.subscribe()),
        secret,
        endpoint: endpoint.clone(),
        check_job,
    };
    let web = web::start(&options.web, web_context).await?;

    let scheduler = Scheduler::new(options.scheduler.into(), queues.unwrap_or_default());
    let identity = identity(&address, Some(web.url()), authority);
    let settings = Settings { max_drivers: FileBudget::of_this_process().for_drivers(), ..options.failures.into() };
    let mut decider = MasterDecider::new(settings, identity, scheduler, snapshot, Timestamp::now());
    decider.call_workers();
    let (actor, mut tasks) = launch(context, policy, decider, folder, Some(options.retention), endpoint, listener)?;
    if let Some(watch) = watch {
        let actor = actor.clone();
        tasks.spawn(watch.run(options.queues_interval.0, move |queues| actor.do_send(Input::Queues(queues))));
    }
    Ok(RunningMaster { address, web: Some(web), actor, tasks })
}

/// A master for one process's own use: on a free port of the loopback address, with no web page.
/// Whatever an earlier run in `state_dir` left unfinished fails as `client lost`, and can be resumed.
pub async fn start_embedded(state_dir: &Path, secret: &Secret) -> anyhow::Result<RunningMaster> {
    let authority = Authority::new(secret);
    let endpoint = Endpoint::new(&authority.own_keys(Principal::Master));
    let listener = endpoint.listen("127.0.0.1", 0).await?;
    let address = Address::from(listener.address());
    let (folder, snapshot) = StateFolder::open(state_dir, Durability::After(EMBEDDED_SYNC_DELAY))?;

    let scheduler = Scheduler::new(SchedulerOptions::default(), QueueConfig::default());
    let now = Timestamp::now();
    let mut decider =
        MasterDecider::new(Settings::default(), identity(&address, None, authority), scheduler, snapshot, now);
    decider.write_off_everything();
    let (actor, tasks) = launch(Context::new(), watch::Sender::default(), decider, folder, None, endpoint, listener)?;
    Ok(RunningMaster { address, web: None, actor, tasks })
}

impl RunningMaster {
    /// What it advertises.
    pub fn address(&self) -> Address {
        self.address.clone()
    }

    /// The URL of its web page.
    pub fn web(&self) -> Option<String> {
        self.web.as_ref().map(RunningWeb::url)
    }

    /// Closes the ports and flushes the store. Workers and applications go on, and wait for the next master.
    pub async fn stop(mut self) {
        self.tasks.shutdown().await;
        let stopping_web = async {
            if let Some(web) = self.web {
                web.stop().await;
            }
        };
        _ = tokio::join!(stopping_web, self.actor.send(Stop));
    }
}

fn identity(address: &Address, web: Option<String>, authority: Authority) -> Identity {
    Identity { address: address.clone(), web, salt: u32::from_le_bytes(random_bytes()), authority }
}

/// Starts the store's thread, the actor and the port.
fn launch(
    context: Context<Master>,
    policy: watch::Sender<Arc<Policy>>,
    decider: MasterDecider,
    folder: StateFolder,
    retention: Option<Retention>,
    endpoint: Endpoint,
    listener: Listener,
) -> anyhow::Result<(Addr<Master>, JoinSet<()>)> {
    let (actor, congested) = (context.address(), watch::Sender::new(false));
    policy.send_replace(decider.policy().clone());
    let (readers, blobs) = (Readers::new(folder.database_path()), folder.blobs());
    let port = Port {
        endpoint: endpoint.clone(),
        master: actor.clone().recipient(),
        handle: MasterHandle::new(actor.clone(), policy.subscribe()),
        readers: readers.clone(),
        blobs: blobs.clone(),
        congested: congested.subscribe(),
        budget: FileBudget::of_this_process(),
    };
    let writer = Writer::spawn(folder, retention, move |report| actor.do_send(Input::Store(report)));
    let writer = writer.context("cannot start the store's thread")?;
    let actor = context.run(Master::new(decider, Services { endpoint, writer, readers, blobs, congested, policy }));
    let mut tasks = JoinSet::new();
    tasks.spawn(port.serve(listener));
    Ok((actor, tasks))
}
