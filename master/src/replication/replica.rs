//! One master's Raft. It runs on a thread of its own, so that no long scheduling pass delays a heartbeat.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use anyhow::{Context, anyhow};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use hearth_common::model::ids::MasterId;
use hearth_common::protocol::{MasterInfo, Refusal, RefusalKind, Standing, Term};
use hearth_common::settings;
use hearth_common::settings::text;
use hearth_common::time::Timestamp;
use hearth_common::transport::{Connection, Endpoint};
use hearth_common::units::Span;
use openraft::alias::{SerdeInstantOf, WatchReceiverOf};
use openraft::async_runtime::WatchReceiver;
use openraft::raft::WriteOption;
use openraft::vote::leader_id_std::CommittedLeaderId;
use openraft::{Config, Instant, LogIdOptionExt, RaftMetrics, ServerState, SnapshotPolicy};
use tokio::runtime;
use tokio::sync::{oneshot, watch};
use tokio::time::timeout;

use super::diallers::Diallers;
use super::enlistment::Enlistment;
use super::log::Log;
use super::machine::Machine;
use super::membership::{Edit, Roster};
use super::network::Network;
use super::serving::{self, ServeError};
use super::types::{Applied, Change, Membership, Raft, Types};
use super::wire::Greeting;
use crate::records::{Batch, BlobFile};
use crate::store::{FolderIdentity, Store, Writer};

/// A stored time that is further ahead came from a wrong clock, which must not stay in force for ever.
const MAX_CLOCK_LEAD: Duration = Duration::from_secs(86_400);
const MEMBERSHIP_PATIENCE: Duration = Duration::from_secs(10);

settings! {
    pub(crate) struct ReplicationOptions under "Several masters" {
        /// How long the leader may be silent before the others elect one, which takes half as long again or more
        pub election_timeout: Span = text("DURATION", election_timeout).or(Span::seconds(1)),
        /// A master that was away for longer catches up from a copy of the whole store
        catch_up_window: Span = text("DURATION", crate::options::timeout).or(Span::minutes(1)),
    }
}

fn election_timeout(text: &str) -> Result<Span, String> {
    let (span, allowed) = (crate::options::timeout(text)?, Span::millis(100)..=Span::minutes(1));
    allowed.contains(&span).then_some(span).ok_or(format!("it must be from {} to {}", allowed.start(), allowed.end()))
}

/// What a replica works with.
#[derive(Clone)]
pub(crate) struct ReplicaSetup {
    pub options: ReplicationOptions,
    pub identity: FolderIdentity,
    pub endpoint: Endpoint,
    pub store: Store,
    pub own: Enlistment,
    pub standing: watch::Receiver<Standing>,
}

/// Its thread ends with the last clone.
#[derive(Clone)]
pub(crate) struct Replica {
    raft: Raft,
    network: Network,
    _thread: Arc<oneshot::Sender<()>>,
}

/// What a replica knows at one moment.
pub(crate) struct Status {
    pub term: Term,
    /// Whom it follows. Itself only while a majority has lately agreed.
    pub leader: Option<MasterId>,
    /// Only the leader hears any master but itself.
    pub roster: Roster,
    /// Its fellows are all removed, and that is committed.
    pub is_alone: bool,
}

impl Replica {
    pub(super) async fn start(setup: &ReplicaSetup, applied: Applied) -> anyhow::Result<Self> {
        let ReplicaSetup { options, identity, endpoint, store, own, standing } = setup.clone();
        let network = Network {
            endpoint,
            cluster: identity.cluster,
            founded: applied.founded,
            election_timeout: options.election_timeout.0,
            store: store.clone(),
            own,
            standing,
            diallers: Diallers::default(),
        };
        let (log, machine) = (Log::open(&store.path)?, Machine::new(store.clone(), applied));
        let (runtime, thread) = start_thread()?;
        let starting =
            Raft::new(identity.id, config(options.election_timeout.0)?.into(), network.clone(), log, machine);
        let raft = runtime.spawn(starting).await?.context("cannot read the masters' log")?;
        runtime.spawn(shorten_log(raft.clone(), store.writer, options.catch_up_window.0));
        if raft.voter_ids().eq([identity.id]) {
            // Nobody else could lead, so there is nobody to wait for.
            raft.trigger().elect(false).await?;
        }
        Ok(Self { raft, network, _thread: thread.into() })
    }

    pub(crate) async fn stop(self) {
        _ = self.raft.shutdown().await;
    }

    /// The error is why it has stopped, such as a disk that takes nothing.
    pub(crate) fn status(&self) -> anyhow::Result<Status> {
        let watch = self.raft.metrics();
        let metrics = watch.borrow_watched();
        metrics.running_state.clone().map_err(|fatal| anyhow!("this master cannot follow the others: {fatal}"))?;
        let lease = self.network.election_timeout;
        let is_recent = |at: &Option<SerdeInstantOf<Types>>| at.is_some_and(|at| at.elapsed() < 2 * lease);
        let mut heard = BTreeMap::from([(metrics.id, 0)]);
        for (id, matched) in metrics.replication.iter().flatten() {
            if metrics.heartbeat.as_ref().and_then(|heartbeats| heartbeats.get(id)).is_some_and(is_recent) {
                let lacks = matched.index().zip(metrics.last_log_index).map(|(has, all)| all.saturating_sub(has));
                heard.entry(*id).or_insert(lacks.unwrap_or(u64::MAX));
            }
        }
        let is_led = match metrics.state {
            ServerState::Leader => holds_lease(&metrics, lease),
            _ => is_recent(&metrics.last_leader_contact),
        };
        let masters = list(metrics.membership_config.membership());
        let is_settled = metrics.membership_config == metrics.committed_membership_config;
        Ok(Status {
            term: Term { founded: self.network.founded, number: metrics.current_term },
            leader: metrics.current_leader.filter(|_| is_led),
            is_alone: is_settled && masters.iter().map(|master| master.id).eq([metrics.id]),
            roster: Roster { leader: metrics.id, masters, heard },
        })
    }

    /// For waiting until [`Self::status`] may say something else, other than by the passing of time.
    pub(crate) fn changes(&self) -> Changes {
        let mut metrics = self.raft.metrics();
        drop(metrics.borrow_and_update());
        Changes(metrics)
    }

    /// Returns once every entry of earlier leaders, and of this master's earlier deciders, is in the store.
    pub(crate) async fn take_lead(&self, term: Term) -> Option<Mandate> {
        let (mut mandate, nothing) = (Mandate { replica: self.clone(), term, not_before: None }, Batch::default());
        let barrier = mandate.commit(&nothing, Timestamp::default());
        timeout(2 * self.network.election_timeout, barrier).await.ok()?.ok()?;
        let applied = self.network.store.readers.read(|database| database.applied()).await.ok()?;
        let stored = Applied::parse(applied.as_deref()).ok()?.time;
        if stored.since(Timestamp::wall()) < MAX_CLOCK_LEAD {
            mandate.not_before = Some((stored, Timestamp::now()));
        } else {
            log::warn!("an earlier leader's clock showed {stored}, which is too far ahead to go on from");
        }
        // So that the first answers do not call a master unreachable that is only a moment slower than the majority.
        let hears_all = |metrics: &RaftMetrics<Types>| {
            metrics.heartbeat.iter().flatten().all(|(id, at)| at.is_some() || *id == metrics.id)
        };
        _ = self.raft.wait(Some(self.network.election_timeout / 20)).metrics(hears_all, "every follower").await;
        // The last leader may have gone half way through a change of the voters.
        if self.raft.metrics().borrow_watched().membership_config.get_joint_config().len() > 1 {
            _ = self.edit(Edit::Batch(Vec::new())).await;
        }
        Some(mandate)
    }

    /// Stop the decider first, since the lease ends with this call. Returns whether another master leads now.
    pub(crate) async fn hand_over(&self, to: MasterId) -> bool {
        let is_taken = |metrics: &RaftMetrics<Types>| metrics.current_leader.is_some_and(|leader| leader != metrics.id);
        let waiting = self.raft.wait(Some(2 * self.network.election_timeout));
        self.raft.trigger().transfer_leader(to).await.is_ok() && waiting.metrics(is_taken, "a successor").await.is_ok()
    }

    /// Takes one step for a master that joins or has moved. It asks again until it is a voter.
    pub(crate) async fn enlist(&self, enlistment: &Enlistment) -> Result<(), Refusal> {
        self.network.diallers.note(enlistment);
        match self.roster()?.enlist(enlistment)? {
            Some(edit) => self.edit(edit).await,
            None => Ok(()),
        }
    }

    pub(crate) async fn remove(&self, id: MasterId) -> Result<(), Refusal> {
        self.edit(self.roster()?.remove(id)?).await
    }

    /// Sends uploads ahead, until a majority has them. Otherwise they would go with their entry, and hold up the log.
    pub(crate) async fn spread(&self, files: &[BlobFile]) {
        let Ok(Roster { leader, masters, heard }) = self.roster() else { return };
        let mut sending = FuturesUnordered::new();
        for master in masters.iter().filter(|master| master.id != leader && heard.contains_key(&master.id)) {
            let (mut link, files, votes) =
                (self.network.link(master.id, &master.location), files.to_vec(), master.votes);
            // A task of its own, which goes on once the others have made a majority.
            sending.push(tokio::spawn(async move { link.send_files(files).await.is_ok() && votes }));
        }
        let mut needed = masters.iter().filter(|master| master.votes).count() / 2;
        while needed > 0
            && let Some(counts) = sending.next().await
        {
            needed -= usize::from(counts.unwrap_or(false));
        }
    }

    /// Answers another master's calls, if that means this one.
    pub(crate) async fn serve(
        &self,
        greeting: Greeting,
        dialler: &Enlistment,
        connection: Connection,
    ) -> Result<(), ServeError> {
        let Network { cluster, founded, store, own, diallers, .. } = &self.network;
        if greeting != (Greeting { to: *self.raft.node_id(), cluster: *cluster, founded: *founded }) {
            return Ok(());
        }
        if diallers.note(dialler) && dialler.election_timeout != own.election_timeout {
            log::warn!(
                "master {} has an --election-timeout of {} and this one of {}: give all the same, or two may lead at once",
                dialler.id,
                Span(dialler.election_timeout),
                Span(own.election_timeout)
            );
        }
        serving::serve(&self.raft, &store.blobs, connection).await
    }

    pub(crate) fn roster(&self) -> Result<Roster, Refusal> {
        self.status().map(|status| status.roster).map_err(|error| RefusalKind::Unavailable.because(error.to_string()))
    }

    async fn edit(&self, edit: Edit) -> Result<(), Refusal> {
        match timeout(MEMBERSHIP_PATIENCE, self.raft.change_membership(edit, false)).await {
            Ok(Ok(_)) => return Ok(()),
            Ok(Err(error)) => log::debug!("the masters were not changed: {error}"),
            Err(_elapsed) => {}
        }
        Err(RefusalKind::Unavailable.because("the masters are changing already: see `hearth masters`, and try again"))
    }
}

pub(crate) struct Changes(WatchReceiverOf<Types, RaftMetrics<Types>>);

impl Changes {
    pub(crate) async fn next(&mut self) {
        _ = self.0.changed().await;
    }
}

/// One decider's right to write, which lasts at most one term.
#[derive(Clone)]
pub(crate) struct Mandate {
    replica: Replica,
    term: Term,
    /// The latest time in the store, and when that was read on the steady clock.
    not_before: Option<(Timestamp, Timestamp)>,
}

impl Mandate {
    /// Whether no other master can have been elected yet. Nothing may leave the decider once it is false.
    pub(crate) fn holds(&self) -> bool {
        let watch = self.replica.raft.metrics();
        let metrics = watch.borrow_watched();
        metrics.current_term == self.term.number && holds_lease(&metrics, self.replica.network.election_timeout)
    }

    /// This machine's wall clock or, while that is behind the last leader's, that one's as it would have gone on.
    pub(crate) fn wall(&self, now: Timestamp) -> Timestamp {
        self.not_before.map(|(stored, read_at)| stored + now.since(read_at)).unwrap_or_default().max(Timestamp::wall())
    }

    /// Returns once a majority has the batch, and it is in this master's store. After an error it may yet be committed.
    pub(crate) async fn commit(&self, batch: &Batch, at: Timestamp) -> anyhow::Result<()> {
        let in_this_term = WriteOption::expect_leader(CommittedLeaderId::new(self.term.number));
        let mut results = self.replica.raft.client_write_many([Change::new(batch, at)?], in_this_term).await?;
        results.next().await.context("Raft has stopped")???;
        Ok(())
    }
}

/// A follower votes for nobody within one election timeout of the leader's last word. The margin is for clocks that
/// run at different rates.
fn holds_lease(metrics: &RaftMetrics<Types>, election_timeout: Duration) -> bool {
    let lease = election_timeout - election_timeout / 20;
    metrics.state == ServerState::Leader && metrics.last_quorum_acked.is_some_and(|at| at.elapsed() < lease)
}

pub(super) fn list(membership: &Membership) -> Vec<MasterInfo> {
    let votes = |id: &MasterId| membership.voter_ids().any(|voter| voter == *id);
    membership
        .nodes()
        .map(|(id, location)| MasterInfo { id: *id, location: location.clone(), votes: votes(id) })
        .collect()
}

fn config(election_timeout: Duration) -> anyhow::Result<Config> {
    let millis = election_timeout.as_millis() as u64;
    let config = Config {
        // A follower waits for the maximum, which is the leader's lease, and then for a random time in this range.
        election_timeout_min: millis / 2,
        election_timeout_max: millis,
        heartbeat_interval: millis / 10,
        // A master that comes back must not depose a sound leader.
        enable_pre_vote: Some(true),
        broadcast_submitted_on_append: Some(true),
        max_payload_entries: 16,
        backoff: Some("20ms 40ms ...200ms".to_owned()),
        // `shorten_log` and the network see to these.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX,
        install_snapshot_timeout: 86_400_000,
        ..Config::default()
    };
    Ok(config.validate()?)
}

fn start_thread() -> io::Result<(runtime::Handle, oneshot::Sender<()>)> {
    let runtime = runtime::Builder::new_current_thread().enable_io().enable_time().build()?;
    let (handle, (alive, dropped)) = (runtime.handle().clone(), oneshot::channel());
    thread::Builder::new().name("raft".to_owned()).spawn(move || runtime.block_on(dropped))?;
    Ok((handle, alive))
}

/// Each round purges what the snapshot of the round before covers. So an entry stays for one window, and at most two.
async fn shorten_log(raft: Raft, writer: Writer, window: Duration) {
    loop {
        tokio::time::sleep(window).await;
        let metrics = raft.metrics().borrow_watched().clone();
        let is_all_applied = metrics.last_applied.is_some() && metrics.last_applied.index() == metrics.last_log_index;
        let covered = metrics.snapshot.filter(|covered| Some(*covered) > metrics.purged);
        let round = async {
            if let Some(covered) = covered {
                writer.with_folder(|folder| folder.sync()).await?;
                raft.trigger().purge_log(covered.index).await?;
            }
            if is_all_applied {
                writer.with_folder(|folder| Ok(folder.sweep_stray_blobs()?)).await?;
            }
            if metrics.last_applied > metrics.snapshot {
                raft.trigger().snapshot().await?;
            }
            anyhow::Ok(())
        };
        round.await.unwrap_or_else(|error| log::warn!("cannot shorten the masters' log: {error:#}"));
    }
}
