//! What other masters say, and what an administrator asks about them.

use std::time::Duration;

use anyhow::anyhow;
use hearth_common::access::Principal;
use hearth_common::model::ids::MasterId;
use hearth_common::protocol::{MasterHello, MastersChange, Refusal, RefusalKind, Standing};
use hearth_common::transport::{Connection, Peer, TransportError};

use super::Port;
use crate::handle::unreached;
use crate::replication::{Enlistment, Greeting, Opening, Roster};
use crate::seat::Order;

/// How long a change that is committed may take to show in this master's standing.
const PUBLISHING_PATIENCE: Duration = Duration::from_secs(5);

pub(super) async fn converse(port: &Port, mut connection: Connection, from: &Peer) -> Result<(), TransportError> {
    match (connection.reader.receive().await?, port.handle.replica()) {
        (Opening::Enlist(enlistment), _) => connection.writer.send(&enlist(port, enlistment).await).await,
        (Opening::Replicate(greeting), Some(replica)) => replica.serve(greeting, connection).await,
        (Opening::Replicate(greeting), None) => {
            give_way(port, greeting, from).await;
            Ok(())
        }
    }
}

/// A master that lost its state folder, and was started without `--join`, would take workers from the real leader.
async fn give_way(port: &Port, Greeting { to, cluster, .. }: Greeting, from: &Peer) {
    let standing = port.handle.standing().borrow().clone();
    if standing.leads() && standing.cluster != cluster {
        let error = anyhow!(
            "the masters at {} count this address as their master {to}, and this state folder is not that one's: start \
             with --join and the address of one of them, or have them run `hearth masters remove {to}`",
            from.address.ip()
        );
        port.handle.order(Order::Fail(error)).await;
    }
}

async fn enlist(port: &Port, enlistment: Enlistment) -> Result<(), Refusal> {
    let standing = port.handle.standing().borrow().clone();
    if standing.master(enlistment.id).is_none_or(|listed| listed.location != enlistment.location) {
        check_reachable(port, &enlistment).await?;
        log::info!("master {} is at {}", enlistment.id, enlistment.location.address);
    }
    match port.handle.replica() {
        Some(replica) => replica.enlist(&enlistment).await?,
        None if standing.leads() => port.handle.order(Order::Admit(enlistment)).await,
        None => {}
    }
    Ok(())
}

/// Before anything changes, so that a wrong address costs the cluster nothing.
async fn check_reachable(port: &Port, Enlistment { id, location }: &Enlistment) -> Result<(), Refusal> {
    let cause = match port.endpoint.dial_one_master(&location.address).await {
        Ok((_, standing)) if standing.id == *id => return Ok(()),
        Ok(_) => "another master answers there".to_owned(),
        Err(error) => error.to_string(),
    };
    Err(RefusalKind::Invalid.because(format!(
        "the leader cannot reach this master at {} ({cause}): check its --host and --advertise",
        location.address
    )))
}

pub(super) async fn change(port: &Port, caller: &Principal, change: MastersChange) -> Result<(), Refusal> {
    let roster = roster(port)?;
    match change {
        MastersChange::HandOver(wanted) => hand_over(port, roster.successor(wanted)?).await,
        MastersChange::Remove(id) if id == roster.leader => {
            roster.check_removal(id)?;
            hand_over(port, roster.successor(None)?).await?;
            let asking = async {
                let endpoint = port.endpoint.acting_for(caller.clone());
                endpoint.dial_master(&port.handle.masters()).await?.call(&MasterHello::ChangeMasters(change)).await
            };
            asking.await.map_err(|error| unreached(&error))?
        }
        MastersChange::Remove(id) => {
            roster.check_removal(id)?;
            log::info!("{caller} removed master {id}");
            if let Some(replica) = port.handle.replica() {
                replica.remove(id).await?;
            }
            await_standing(port, |standing| standing.master(id).is_none()).await;
            Ok(())
        }
    }
}

async fn hand_over(port: &Port, successor: MasterId) -> Result<(), Refusal> {
    if port.handle.standing().borrow().id != successor {
        port.handle.order(Order::HandOver(successor)).await;
    }
    if await_standing(port, |standing| standing.leader == Some(successor)).await {
        return Ok(());
    }
    Err(RefusalKind::Unavailable.because(format!("master {successor} has not taken the lead: see `hearth masters`")))
}

async fn await_standing(port: &Port, holds: impl FnMut(&Standing) -> bool) -> bool {
    tokio::time::timeout(PUBLISHING_PATIENCE, port.handle.standing().wait_for(holds)).await.is_ok()
}

fn roster(port: &Port) -> Result<Roster, Refusal> {
    if let Some(replica) = port.handle.replica() {
        return replica.roster();
    }
    let Standing { id, masters, .. } = port.handle.standing().borrow().clone();
    Ok(Roster { leader: id, masters, heard: [(id, 0)].into() })
}
