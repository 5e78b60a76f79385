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
use tokio::time::{Instant, sleep};

use super::wire::Opening;

const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// How long the leader may fail to dial this master before its address counts as wrong.
const UNREACHED_PATIENCE: Duration = Duration::from_secs(5);

/// A master, and where it can be reached now.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Enlistment {
    pub id: MasterId,
    pub location: Location,
    /// The leader's lease is safe only if no follower's timeout is shorter than its own.
    pub election_timeout: Duration,
}

impl Enlistment {
    /// Whether that master knows this one as a voter, at this location.
    pub(crate) fn is_settled_at(&self, standing: &Standing) -> bool {
        standing.master(self.id).is_some_and(|listed| listed.votes && listed.location == self.location)
    }
}

/// The leader's reasons not to take a master in.
#[derive(Serialize, Deserialize)]
pub(crate) enum Rejection {
    /// Its dial to that master failed, as these words say. The next may not.
    Unreached(String),
    Refused(Refusal),
}

/// A master that asks the leader, again and again, to list it as a voter.
struct Applicant<'a> {
    own: &'a Enlistment,
    unreached_since: Option<Instant>,
}

impl<'a> Applicant<'a> {
    fn new(own: &'a Enlistment) -> Self {
        Self { own, unreached_since: None }
    }

    /// What the leader has done about it shows in its next standing. The error is a rejection that will not pass.
    async fn ask(&mut self, mut leader: Connection) -> anyhow::Result<()> {
        leader.writer.queue(&MasterHello::Fellow)?;
        match leader.call::<Result<(), Rejection>>(&Opening::Enlist(self.own.clone())).await {
            Ok(Err(Rejection::Unreached(words))) => match self.unreached_since {
                Some(since) if since.elapsed() >= UNREACHED_PATIENCE => bail!(words),
                Some(_) => {}
                None => {
                    log::warn!("{words}; trying again");
                    self.unreached_since = Some(Instant::now());
                }
            },
            Ok(Err(Rejection::Refused(refusal))) if refusal.kind != RefusalKind::Unavailable => bail!(refusal.message),
            Ok(_) => self.unreached_since = None,
            Err(_) => {}
        }
        Ok(())
    }

    async fn check_with_leader(&mut self, endpoint: &Endpoint, masters: &Masters) -> anyhow::Result<()> {
        let Ok((connection, leader)) = endpoint.find_leader(masters).await else { return Ok(()) };
        if leader.master(self.own.id).is_none() {
            bail!(
                "this master ({}) has been removed from its cluster: delete its state folder, which holds users' \
                 commands and variables. To join again, then start it with --join",
                self.own.id
            );
        }
        if self.own.is_settled_at(&leader) { Ok(()) } else { self.ask(connection).await }
    }
}

/// Asks until the leader lists this master, and returns its standing and when its masters became several.
pub(crate) async fn await_admission(
    endpoint: &Endpoint,
    masters: &Masters,
    own: &Enlistment,
) -> anyhow::Result<(Standing, Timestamp)> {
    let (mut backoff, mut problem) = (Backoff::eager(SHORTEST_PAUSE), String::new());
    let mut applicant = Applicant::new(own);
    loop {
        match endpoint.find_leader(masters).await {
            Ok((_, leader @ Standing { term: Some(term), .. })) if leader.master(own.id).is_some() => {
                return Ok((leader, term.founded));
            }
            Ok((connection, _)) => applicant.ask(connection).await?,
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
    let (mut backoff, mut applicant) = (Backoff::new(SHORTEST_PAUSE), Applicant::new(&own));
    loop {
        let is_in_doubt = |standing: &Standing| {
            standing.term.is_some() && (standing.leader.is_none() || !own.is_settled_at(standing))
        };
        if !is_in_doubt(&standing.borrow()) {
            _ = standing.wait_for(is_in_doubt).await;
            backoff.reset();
        }
        let masters = Masters::from(&*standing.borrow());
        if let Err(error) = applicant.check_with_leader(&endpoint, &masters).await {
            return error;
        }
        sleep(backoff.fail(LONGEST_PAUSE)).await;
    }
}
