//! A master's place in its cluster. It leads from the start if it is the only one, and else while Raft says so.
//!
//! One task makes every transition, so none overlaps another. Everybody else reads what it publishes.

use std::future::pending;
use std::time::Duration;

use hearth_common::home::known_masters::KnownMasters;
use hearth_common::model::ids::MasterId;
use hearth_common::protocol::{MasterInfo, Standing};
use hearth_common::transport::Masters;
use hearth_common::view::masters::{MasterRole, MasterView};
use log::Level;
use tokio::sync::{mpsc, oneshot, watch};

use crate::actor::Input;
use crate::lead::{Lead, LeadSetup};
use crate::records::Snapshot;
use crate::replication::{self, Changes, Enlistment, Mandate, Member, Replica, ReplicaSetup, Status};
use crate::store::FolderIdentity;

/// How often it looks whether a silence has grown too long.
const TICK: Duration = Duration::from_millis(100);

pub(crate) enum Order {
    /// Become one of several, with this newcomer.
    Admit(Enlistment),
    HandOver(MasterId),
    /// The master cannot go on.
    Fail(anyhow::Error),
    Stop,
}

/// An order, and who waits until it is carried out. The sender is dropped then.
pub(crate) type Orders = mpsc::Sender<(Order, oneshot::Sender<()>)>;
pub(crate) type OrderQueue = mpsc::Receiver<(Order, oneshot::Sender<()>)>;

#[derive(Clone)]
pub(crate) struct Published {
    pub standing: watch::Sender<Standing>,
    pub lead: watch::Sender<Option<Lead>>,
    pub replica: watch::Sender<Option<Replica>>,
}

impl Published {
    pub(crate) fn new(FolderIdentity { id, cluster }: FolderIdentity) -> Self {
        let standing = Standing { id, cluster, term: None, leader: None, masters: Vec::new() };
        Self {
            standing: watch::Sender::new(standing),
            lead: watch::Sender::new(None),
            replica: watch::Sender::new(None),
        }
    }
}

pub(crate) struct Seat {
    own: Enlistment,
    leading: LeadSetup,
    replicating: ReplicaSetup,
    /// Those of the `HEARTH_HOME` that it runs from.
    known_masters: Option<KnownMasters>,
    published: Published,
    /// What the decider was last told.
    views: Vec<MasterView>,
}

impl Seat {
    pub(crate) fn new(
        own: Enlistment,
        leading: LeadSetup,
        replicating: ReplicaSetup,
        known_masters: Option<KnownMasters>,
        published: Published,
    ) -> Self {
        Self { own, leading, replicating, known_masters, published, views: Vec::new() }
    }

    pub(crate) fn lead_alone(&mut self, stored: Snapshot) -> anyhow::Result<()> {
        let (id, location) = (self.own.id, self.own.location.clone());
        let (cluster, masters) = (self.replicating.identity.cluster, vec![MasterInfo { id, location, votes: true }]);
        let standing = Standing { id, cluster, term: None, leader: Some(id), masters };
        self.views = standing.views(|_| true);
        self.begin_lead(stored, None)?;
        self.publish(standing);
        Ok(())
    }

    pub(crate) async fn resume(&mut self, member: Member) -> anyhow::Result<()> {
        self.follow(member.resume(&self.replicating).await?)
    }

    pub(crate) async fn join(&mut self, masters: &Masters) -> anyhow::Result<()> {
        let (leader, founded) = replication::await_admission(&self.replicating.endpoint, masters, &self.own).await?;
        self.replicating.identity.cluster = leader.cluster;
        self.publish(Standing { id: self.own.id, leader: None, ..leader });
        self.follow(replication::begin_as_newcomer(&self.replicating, founded).await?)
    }

    fn follow(&mut self, replica: Replica) -> anyhow::Result<()> {
        self.publish_status(&replica.status()?);
        self.published.replica.send_replace(Some(replica));
        Ok(())
    }

    /// Ends with [`Order::Stop`], or with why it cannot go on. The state folder is free then.
    pub(crate) async fn run(mut self, mut orders: OrderQueue) -> anyhow::Result<()> {
        let outcome = self.serve(&mut orders).await;
        self.end_lead().await;
        if let Some(replica) = self.published.replica.send_replace(None) {
            if let Ok(status) = replica.status()
                && status.leader == Some(self.own.id)
                && let Ok(successor) = status.roster.successor(None)
            {
                log::info!("handing the lead over to master {successor}");
                replica.hand_over(successor).await;
            }
            replica.stop().await;
        }
        self.replicating.store.writer.close().await;
        outcome
    }

    async fn serve(&mut self, orders: &mut OrderQueue) -> anyhow::Result<()> {
        loop {
            // Taken first, so that nothing is missed that changes during the review.
            let changes = self.replica().as_ref().map(Replica::changes);
            if let Some(replica) = self.replica() {
                self.review(replica).await?;
            }
            let (order, _carried_out) = tokio::select! {
                order = orders.recv() => match order {
                    Some(order) => order,
                    None => return Ok(()),
                },
                () = next_change(changes) => continue,
            };
            match order {
                Order::Admit(newcomer) => self.admit(newcomer).await?,
                Order::HandOver(successor) => self.hand_over(successor).await?,
                Order::Fail(error) => return Err(error),
                Order::Stop => return Ok(()),
            }
        }
    }

    /// Leads exactly while Raft has this master as its leader.
    async fn review(&mut self, replica: Replica) -> anyhow::Result<()> {
        let status = replica.status()?;
        let is_elected = status.leader == Some(self.own.id);
        let is_same_term = self.published.standing.borrow().term == Some(status.term);
        if self.lead().is_some_and(|lead| lead.has_ended() || !is_elected || !is_same_term) {
            log::warn!("this master no longer leads");
            self.end_lead().await;
        }
        if is_elected && status.is_alone {
            return self.stand_alone(replica, &status).await;
        }
        if is_elected
            && self.lead().is_none()
            && let Some(mandate) = replica.take_lead(status.term).await
        {
            let stored = self.load().await?;
            self.begin_lead(stored, Some(mandate))?;
            log::info!("this is master {}, which leads in term {}", self.own.id, status.term);
        }
        self.publish_status(&Status { roster: replica.status()?.roster, ..status });
        Ok(())
    }

    async fn admit(&mut self, newcomer: Enlistment) -> anyhow::Result<()> {
        if self.replica().is_some() {
            return Ok(());
        }
        self.end_lead().await;
        self.follow(replication::begin_as_first(&self.replicating, self.own.clone(), newcomer).await?)
    }

    async fn stand_alone(&mut self, replica: Replica, status: &Status) -> anyhow::Result<()> {
        self.end_lead().await;
        if replica.take_lead(status.term).await.is_none() {
            return Ok(());
        }
        self.published.replica.send_replace(None);
        replica.stop().await;
        replication::dissolve(&self.replicating.store.writer).await?;
        log::info!("this is the only master now");
        self.lead_alone(self.load().await?)
    }

    async fn hand_over(&mut self, successor: MasterId) -> anyhow::Result<()> {
        let Some(replica) = self.replica() else { return Ok(()) };
        log::info!("handing the lead over to master {successor}");
        self.end_lead().await;
        replica.hand_over(successor).await;
        self.review(replica).await
    }

    fn begin_lead(&self, stored: Snapshot, mandate: Option<Mandate>) -> anyhow::Result<()> {
        let ReplicaSetup { endpoint, store, .. } = self.replicating.clone();
        let lead = self.leading.begin(endpoint, store, stored, self.views.clone(), mandate)?;
        self.published.lead.send_replace(Some(lead));
        Ok(())
    }

    async fn end_lead(&self) {
        let Some(lead) = self.published.lead.send_replace(None) else { return };
        self.published.standing.send_modify(|standing| standing.leader = None);
        lead.end().await;
    }

    async fn load(&self) -> anyhow::Result<Snapshot> {
        self.replicating.store.writer.with_folder(|folder| Ok(folder.snapshot()?)).await
    }

    fn publish_status(&mut self, Status { term, leader, roster, .. }: &Status) {
        let standing = Standing {
            id: self.own.id,
            cluster: self.replicating.identity.cluster,
            term: Some(*term),
            leader: leader.filter(|leader| *leader != self.own.id || self.lead().is_some()),
            // Until a newcomer has its first snapshot, it knows only what the leader said as it joined.
            masters: if roster.masters.is_empty() {
                self.published.standing.borrow().masters.clone()
            } else {
                roster.masters.clone()
            },
        };
        let views = standing.views(|id| roster.heard.contains_key(&id));
        if let Some(lead) = self.lead().filter(|_| views != self.views) {
            for view in views.iter().filter(|view| view.id != self.own.id && !self.views.contains(view)) {
                let level = if view.role == MasterRole::Unreachable && view.votes { Level::Warn } else { Level::Info };
                log::log!(level, "master {} at {}: {}", view.id, view.address, view.role);
            }
            lead.tell_at_once(Input::Masters(views.clone()));
        }
        self.views = views;
        self.publish(standing);
    }

    fn publish(&self, standing: Standing) {
        let earlier = self.published.standing.borrow().clone();
        if standing == earlier {
            return;
        }
        if let Some(leader) = standing.leader.filter(|_| standing.leader != earlier.leader && !standing.leads()) {
            log::info!("following master {leader}");
        }
        // Only a cluster that has a leader, since this master may be left over from one that was replaced.
        let is_news = standing.leader.is_some() && (earlier.leader.is_none() || standing.masters != earlier.masters);
        if let Some(known) = self.known_masters.as_ref().filter(|_| is_news) {
            known.note(std::slice::from_ref(&self.own.location.address), &standing);
        }
        self.published.standing.send_replace(standing);
    }

    fn lead(&self) -> Option<Lead> {
        self.published.lead.borrow().clone()
    }

    fn replica(&self) -> Option<Replica> {
        self.published.replica.borrow().clone()
    }
}

async fn next_change(changes: Option<Changes>) {
    match changes {
        Some(mut changes) => _ = tokio::time::timeout(TICK, changes.next()).await,
        None => pending().await,
    }
}
