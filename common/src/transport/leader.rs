//! Finding the master that leads, and noticing when another has taken its place.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use futures_util::future::{BoxFuture, pending};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::time::{Instant, sleep, sleep_until};

use super::address::Address;
use super::backoff::Backoff;
use super::masters::Verdict;
use super::{Connection, Endpoint, Masters, TransportError};
use crate::protocol::{MasterHello, Standing};

/// How long one address is dialled alone. A machine that is off or frozen answers nothing.
const HEAD_START: Duration = Duration::from_millis(100);
/// How long masters that answer are given to elect a leader.
const ELECTION_PATIENCE: Duration = Duration::from_secs(5);
/// No election is over sooner, so a shorter conversation needs no lookout.
const LOOKOUT_DELAY: Duration = Duration::from_secs(1);
const LONGEST_LOOKOUT_PAUSE: Duration = Duration::from_secs(5);

type Heard = Result<(Connection, Standing), TransportError>;

impl Endpoint {
    /// A connection to the leader. It ends by itself once another master leads, even if this one is frozen.
    pub async fn dial_master(&self, masters: &Masters) -> Result<Connection, TransportError> {
        Ok(self.find_leader(masters).await?.0)
    }

    /// The same, with what the leader says of itself.
    pub async fn find_leader(&self, masters: &Masters) -> Heard {
        let (connection, standing) = Box::pin(Search::new(self, masters).run()).await?;
        if standing.term.is_none() {
            return Ok((connection, standing));
        }
        Ok((connection.abandon_at(await_successor(self.clone(), standing.clone())), standing))
    }
}

/// Dials the masters in turn, and stays with each standby to hear when it knows more.
struct Search<'a> {
    endpoint: &'a Endpoint,
    masters: &'a Masters,
    untried: VecDeque<Address>,
    /// Those that are being dialled or listened to.
    busy: BTreeSet<Address>,
    probes: FuturesUnordered<BoxFuture<'a, (Address, Heard)>>,
    standbys: BTreeMap<Address, Standing>,
    failures: Vec<(Address, TransportError)>,
}

impl<'a> Search<'a> {
    fn new(endpoint: &'a Endpoint, masters: &'a Masters) -> Self {
        let (busy, probes, standbys, failures) = Default::default();
        Self { endpoint, masters, untried: masters.addresses().into(), busy, probes, standbys, failures }
    }

    async fn run(mut self) -> Heard {
        let deadline = Instant::now() + ELECTION_PATIENCE;
        loop {
            self.dial_next();
            tokio::select! {
                biased;
                probed = self.probes.next() => match probed {
                    Some((address, Ok((connection, standing)))) => match self.masters.hear(&address, &standing) {
                        Verdict::Leader => return Ok((connection, standing)),
                        Verdict::Standby => self.stay_with(address, connection, standing),
                        Verdict::Stranger => self.note_failure(address, TransportError::StrangeMaster),
                    },
                    Some((address, Err(error))) => self.note_failure(address, error),
                    None if self.settles_for_stranger() => self = Self::new(self.endpoint, self.masters),
                    None => return Err(self.give_up()),
                },
                () = sleep(HEAD_START), if !self.untried.is_empty() => {}
                () = sleep_until(deadline), if !self.standbys.is_empty() => return Err(self.give_up()),
            }
        }
    }

    fn dial_next(&mut self) {
        self.untried.retain(|address| !self.busy.contains(address));
        let Some(address) = self.untried.pop_front() else { return };
        self.busy.insert(address.clone());
        let (endpoint, local) = (self.endpoint, self.masters.connect_locally(&address));
        self.probes.push(Box::pin(async move {
            let heard = match local {
                Some(stream) => endpoint.greet_local_master(stream).await,
                None => endpoint.dial_one_master(&address).await,
            };
            (address, heard)
        }));
    }

    fn stay_with(&mut self, address: Address, mut connection: Connection, standing: Standing) {
        let has_failed = |address: &Address| self.failures.iter().any(|(failed, _)| failed == address);
        let fellows = standing.masters.iter().filter(|master| master.id != standing.id);
        for master in fellows {
            // One that has failed may be back by the time that it leads.
            if standing.leader == Some(master.id) {
                self.untried.push_front(master.location.address.clone());
            } else if !has_failed(&master.location.address) && !self.untried.contains(&master.location.address) {
                self.untried.push_back(master.location.address.clone());
            }
        }

        // One that leads in a term that is over has no more to say.
        let is_deposed = standing.leads();
        let is_awaiting = self.standbys.insert(address.clone(), standing).is_some();
        if is_deposed {
            return;
        }
        let listening = async move {
            if !is_awaiting {
                connection.writer.send(&MasterHello::Await).await?;
            }
            let standing = connection.reader.receive().await?;
            Ok((connection, standing))
        };
        self.probes.push(Box::pin(listening.map(|heard| (address, heard))));
    }

    fn note_failure(&mut self, address: Address, error: TransportError) {
        self.busy.remove(&address);
        self.standbys.remove(&address);
        self.untried.retain(|untried| *untried != address);
        self.failures.retain(|(failed, _)| *failed != address);
        self.failures.push((address, error));
    }

    fn settles_for_stranger(&self) -> bool {
        let mut strangers = self.failures.iter().filter(|(_, error)| matches!(error, TransportError::StrangeMaster));
        self.standbys.is_empty() && strangers.any(|(address, _)| self.masters.settle_for(address))
    }

    fn give_up(self) -> TransportError {
        if let Some(latest) = self.standbys.values().max_by_key(|standing| standing.term) {
            let hears = |id| self.standbys.values().any(|standing| standing.id == id);
            return TransportError::NoLeader(Standing { leader: None, ..latest.clone() }.views(hears));
        }
        let telling = self.failures.into_iter().map(|(_, error)| error).min_by_key(|error| match error {
            TransportError::StrangeMaster => 0,
            // That nothing listens says least.
            TransportError::Refused => 2,
            _ => 1,
        });
        telling.unwrap_or(TransportError::Refused)
    }
}

/// Returns once any fellow of `leader` knows of a later one. An idle connection to each is all that this costs.
async fn await_successor(endpoint: Endpoint, leader: Standing) {
    sleep(LOOKOUT_DELAY).await;
    let mut lookouts = FuturesUnordered::new();
    for fellow in leader.masters.iter().filter(|master| master.id != leader.id) {
        let (endpoint, leader) = (&endpoint, &leader);
        lookouts.push(async move {
            let mut backoff = Backoff::new(HEAD_START);
            while hear_of_successor(endpoint, &fellow.location.address, leader).await.is_err() {
                sleep(backoff.fail(LONGEST_LOOKOUT_PAUSE)).await;
            }
        });
    }
    if lookouts.next().await.is_none() {
        pending().await
    }
}

async fn hear_of_successor(endpoint: &Endpoint, fellow: &Address, leader: &Standing) -> Result<(), TransportError> {
    let (mut connection, mut standing) = endpoint.dial_one_master(fellow).await?;
    connection.writer.send(&MasterHello::Await).await?;
    while standing.cluster != leader.cluster || standing.term <= leader.term || standing.leader.is_none() {
        standing = connection.reader.receive().await?;
    }
    Ok(())
}
