//! A master's side of being one of several: asking to be let in, and finding out that it is out.

use std::time::Duration;

use anyhow::bail;
use hearth_common::model::ids::MasterId;
use hearth_common::protocol::{Location, MasterHello, Refusal, RefusalKind, Standing};
use hearth_common::time::Timestamp;
use hearth_common::transport::backoff::Backoff;
use hearth_common::transport::{Connection, Endpoint, Masters, TransportError};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::sleep;

use super::wire::Opening;

const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// A master, and where it can be reached now.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Enlistment {
    pub id: MasterId,
    pub location: Location,
}

impl Enlistment {
    /// Whether that master knows this one as a voter, at this location.
    pub(crate) fn is_settled_at(&self, standing: &Standing) -> bool {
        standing.master(self.id).is_some_and(|listed| listed.votes && listed.location == self.location)
    }

    /// What the leader has done about it shows in its next standing. The error is a refusal that will not pass.
    async fn ask(&self, mut leader: Connection) -> anyhow::Result<()> {
        leader.writer.queue(&MasterHello::Fellow)?;
        match leader.call::<Result<(), Refusal>>(&Opening::Enlist(self.clone())).await {
            Ok(Err(refusal)) if refusal.kind != RefusalKind::Unavailable => bail!(refusal.message),
            Ok(_) | Err(_) => Ok(()),
        }
    }
}

/// Asks until the leader lists this master, and returns its standing and when its masters became several.
pub(crate) async fn await_admission(
    endpoint: &Endpoint,
    masters: &Masters,
    own: &Enlistment,
) -> anyhow::Result<(Standing, Timestamp)> {
    let (mut backoff, mut problem) = (Backoff::eager(SHORTEST_PAUSE), String::new());
    loop {
        match endpoint.find_leader(masters).await {
            Ok((_, leader @ Standing { term: Some(term), .. })) if leader.master(own.id).is_some() => {
                return Ok((leader, term.founded));
            }
            Ok((connection, _)) => own.ask(connection).await?,
            Err(
                error
                @ (TransportError::OtherCluster | TransportError::WrongDaemon(_) | TransportError::Version { .. }),
            ) => {
                return Err(error.into());
            }
            Err(error) if error.to_string() == problem => {}
            Err(error) => {
                problem = error.to_string();
                log::warn!("cannot join the masters at {masters}: {problem}; trying again");
            }
        }
        sleep(backoff.fail(LONGEST_PAUSE)).await;
    }
}

/// Has the leader make this master a voter at its present address, and checks that whenever it hears no leader: that
/// is all that a master notices of being removed. Returns only to say that it must stop.
pub(crate) async fn stay_enlisted(
    endpoint: Endpoint,
    own: Enlistment,
    mut standing: watch::Receiver<Standing>,
) -> anyhow::Error {
    let mut backoff = Backoff::new(SHORTEST_PAUSE);
    loop {
        let is_in_doubt = |standing: &Standing| {
            standing.term.is_some() && (standing.leader.is_none() || !own.is_settled_at(standing))
        };
        if !is_in_doubt(&standing.borrow()) {
            _ = standing.wait_for(is_in_doubt).await;
            backoff.reset();
        }
        let masters = Masters::from(&*standing.borrow());
        if let Err(error) = check_with_leader(&endpoint, &masters, &own).await {
            return error;
        }
        sleep(backoff.fail(LONGEST_PAUSE)).await;
    }
}

async fn check_with_leader(endpoint: &Endpoint, masters: &Masters, own: &Enlistment) -> anyhow::Result<()> {
    let Ok((connection, leader)) = endpoint.find_leader(masters).await else { return Ok(()) };
    if leader.master(own.id).is_none() {
        bail!(
            "this master ({}) has been removed from its cluster: to join again, move its state folder away and start \
             it with --join",
            own.id
        );
    }
    if own.is_settled_at(&leader) { Ok(()) } else { own.ask(connection).await }
}
