//! What other masters say, and what an administrator asks about them.

use std::time::Duration;

use anyhow::anyhow;
use hearth_common::access::Principal;
use hearth_common::model::ids::MasterId;
use hearth_common::protocol::{MasterHello, MastersChange, Refusal, RefusalKind, Standing};
use hearth_common::transport::{Connection, TransportError};
use hearth_common::units::Span;

use super::Port;
use crate::handle::unreached;
use crate::replication::{Dialler, Enlistment, Greeting, Opening, Rejection, Roster, ServeError};
use crate::seat::Order;

/// How long a change that is committed may take to show in this master's standing.
const PUBLISHING_PATIENCE: Duration = Duration::from_secs(5);

pub(super) async fn converse(port: &Port, mut connection: Connection) -> Result<(), TransportError> {
    match (connection.reader.receive().await?, port.handle.replica()) {
        (Opening::Enlist(enlistment), _) => connection.writer.send(&enlist(port, enlistment).await).await?,
        (Opening::Replicate(greeting, dialler), Some(replica)) => {
            match replica.serve(greeting, &dialler.master, connection).await {
                Ok(()) => {}
                Err(ServeError::Connection(error)) => return Err(error),
                // It would still answer heartbeats, and so count as a master that can take over.
                Err(error @ ServeError::Unstorable(_)) => port.handle.order(Order::Fail(error.into())).await,
            }
        }
        (Opening::Replicate(greeting, dialler), None) => give_way(port, greeting, dialler).await,
    }
    Ok(())
}

/// A master that lost its state folder, and was started without `--join`, would take workers from the real leader.
/// A dialler that does not lead may be left over from the cluster that this master has replaced.
async fn give_way(port: &Port, Greeting { to, cluster, .. }: Greeting, dialler: Dialler) {
    let standing = port.handle.standing().borrow().clone();
    if dialler.leads && standing.leads() && standing.cluster != cluster {
        let leader = dialler.master.location.address;
        let error = anyhow!(
            "the leader at {leader} counts this address as its master {to}, and this state folder is not that one's: \
             move the folder away, and start with --join {leader}. To go on from this folder instead, first stop \
             those masters and move theirs away"
        );
        port.handle.order(Order::Fail(error)).await;
    }
}

async fn enlist(port: &Port, enlistment: Enlistment) -> Result<(), Rejection> {
    let standing = port.handle.standing().borrow().clone();
    let listed = standing.master(enlistment.id);
    // Only of a newcomer, since masters that change their timeout restart one at a time.
    if listed.is_none() && enlistment.election_timeout != port.election_timeout {
        return Err(Rejection::Refused(RefusalKind::Conflict.because(format!(
            "all masters need the same election timeout: give this one --election-timeout {}, as the leader has",
            Span(port.election_timeout)
        ))));
    }
    if listed.is_none_or(|listed| listed.location != enlistment.location) {
        check_reachable(port, &enlistment).await?;
        log::info!("master {} is at {}", enlistment.id, enlistment.location.address);
    }
    match port.handle.replica() {
        Some(replica) => replica.enlist(&enlistment).await.map_err(Rejection::Refused)?,
        None if standing.leads() => port.handle.order(Order::Admit(enlistment)).await,
        None => {}
    }
    Ok(())
}

/// Before anything changes, so that a wrong address costs the cluster nothing.
async fn check_reachable(port: &Port, Enlistment { id, location, .. }: &Enlistment) -> Result<(), Rejection> {
    let address = &location.address;
    let explain = |cause: &str| {
        format!("the leader cannot reach this master at {address} ({cause}): check its --host and --advertise")
    };
    match port.endpoint.dial_one_master(address).await {
        Ok((_, standing)) if standing.id == *id => Ok(()),
        Ok(_) => Err(Rejection::Refused(RefusalKind::Invalid.because(explain("another master answers there")))),
        Err(error) => Err(Rejection::Unreached(explain(&error.to_string()))),
    }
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
