//! How a state folder goes from a single master's to that of one of several, and back.
//!
//! The store's record of what it has [`Applied`] says which it is. The log's file is made after that record and goes
//! after it, so a crash leaves the folder on one side or the other.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, bail, ensure};
use hearth_common::model::ids::MasterId;
use hearth_common::protocol::MasterInfo;
use hearth_common::time::Timestamp;
use hearth_common::transport::{Endpoint, Masters};
use openraft::vote::leader_id_std::CommittedLeaderId;
use openraft::{LogIdOptionExt, RaftLogReader, StoredMembership};

use super::enlistment::Enlistment;
use super::log::Log;
use super::machine::Machine;
use super::replica::{Replica, ReplicaSetup, list};
use super::types::{Applied, LogId, Membership};
use crate::store::{StateFolder, Store, Writer};

/// What a state folder is when its master starts.
pub(crate) enum Start {
    Single,
    /// It was admitted, and stopped before it had any of the store.
    HalfJoined,
    Member(Member),
}

pub(crate) struct Member(Applied);

impl Start {
    pub(crate) fn of(folder: &StateFolder) -> anyhow::Result<Self> {
        let Some(json) = folder.applied()? else {
            // A crash in `dissolve` leaves the log behind, with users' variables in it.
            Log::delete(folder.path())
                .with_context(|| format!("cannot delete the masters' log in {}", folder.path().display()))?;
            return Ok(Self::Single);
        };
        let applied = Applied::parse(Some(&json))?;
        let Some(last) = applied.last else { return Ok(Self::HalfJoined) };
        // Without its log it could vote twice in a term, or against what it has acknowledged.
        ensure!(
            last.index == 0 || Log::exists(folder.path()),
            "the masters' log is missing from {}: move the folder away, and join anew with --join",
            folder.path().display()
        );
        Ok(Self::Member(Member(applied)))
    }
}

impl Member {
    pub(crate) async fn resume(self, setup: &ReplicaSetup) -> anyhow::Result<Replica> {
        Replica::start(setup, self.0).await
    }
}

/// A single master takes its first fellow. All that it has stored counts as entry 0, which is in no log. So the
/// newcomer starts from a snapshot.
pub(crate) async fn begin_as_first(
    setup: &ReplicaSetup,
    own: Enlistment,
    newcomer: Enlistment,
) -> anyhow::Result<Replica> {
    let voters = vec![BTreeSet::from([own.id])];
    let membership = Membership::new(voters, BTreeMap::from([own, newcomer].map(|it| (it.id, it.location))))?;
    let (last, founded) = (Some(LogId::new(CommittedLeaderId::new(0), 0)), Timestamp::wall());
    begin(setup, Applied { founded, last, membership: StoredMembership::new(last, membership), time: founded }).await
}

pub(crate) async fn begin_as_newcomer(setup: &ReplicaSetup, founded: Timestamp) -> anyhow::Result<Replica> {
    begin(setup, Applied { founded, ..Applied::default() }).await
}

async fn begin(setup: &ReplicaSetup, applied: Applied) -> anyhow::Result<Replica> {
    let (identity, json) = (setup.identity, applied.to_json()?);
    let marking = setup.store.writer.with_folder(move |folder| {
        Log::delete(folder.path())?;
        folder.begin_following(&json)?;
        // Last, or a crash would leave a newcomer's empty folder looking like that of the cluster's last master.
        Ok(identity.save(folder.path())?)
    });
    marking.await?;
    Replica::start(setup, applied).await
}

/// Call it once the replica has stopped, with all of its log applied.
pub(crate) async fn dissolve(writer: &Writer) -> anyhow::Result<()> {
    let dissolving = writer.with_folder(|folder| {
        folder.stop_following()?;
        Ok(Log::delete(folder.path())?)
    });
    dissolving.await
}

/// Makes a survivor's folder a single master's. Returns the masters that it has given up.
pub(crate) async fn recover(
    folder: StateFolder,
    own: MasterId,
    endpoint: &Endpoint,
) -> anyhow::Result<Vec<MasterInfo>> {
    let path = folder.path().to_owned();
    let Start::Member(Member(applied)) = Start::of(&folder)? else {
        bail!("{} is not the state folder of one of several masters, so there is nothing to recover", path.display());
    };
    let fellows = Vec::from_iter(list(applied.membership.membership()).into_iter().filter(|master| master.id != own));
    let addresses = Masters::from_iter(fellows.iter().map(|master| master.location.address.clone()));
    if let Ok((_, leader)) = endpoint.find_leader(&addresses).await {
        bail!(
            "master {} still leads this cluster, and two would each command the workers: start this one as usual",
            leader.id
        );
    }
    let store = Store::start(folder, None, drop)?;
    apply_whole_log(&store, applied).await?;
    dissolve(&store.writer).await?;
    store.writer.close().await;
    Ok(fellows)
}

/// Which of its last entries a majority had, nobody can say now. Any of them may have been acknowledged.
async fn apply_whole_log(store: &Store, applied: Applied) -> anyhow::Result<()> {
    let entries = Log::open(&store.path)?.try_get_log_entries(applied.last.next_index()..).await?;
    let mut machine = Machine::new(store.clone(), applied);
    for entry in entries {
        machine.apply_entry(entry).await.context("cannot apply the end of the log")?;
    }
    Ok(())
}
