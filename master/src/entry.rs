//! What a master that starts makes of its state folder and of `--join`.

use std::time::Duration;

use anyhow::{Context, bail};
use hearth_common::transport::{Endpoint, Masters};
use tokio::time::timeout;

use crate::records::Snapshot;
use crate::replication::{Member, Start};
use crate::store::{FolderIdentity, StateFolder};

/// The masters that `--join` names may be gone for good, and must not hold up the start for long.
const RIVAL_PATIENCE: Duration = Duration::from_secs(2);

/// How a master comes to its seat.
pub(crate) enum Entry {
    Alone(Snapshot),
    Returning(Member),
    Joining(Masters),
}

pub(crate) async fn choose_entry(
    folder: &StateFolder,
    stored: Snapshot,
    join: Option<Masters>,
    endpoint: &Endpoint,
) -> anyhow::Result<(FolderIdentity, Entry)> {
    let shown = folder.path().display();
    let unusable = || format!("cannot use the state folder {shown}");
    let identity = FolderIdentity::load(folder.path()).with_context(unusable)?;
    let is_empty = stored.applications.is_empty() && stored.logins.is_empty();
    Ok(match (Start::of(folder)?, identity, join) {
        (Start::Member(member), Some(identity), _) => (identity, Entry::Returning(member)),
        (Start::Member(_), None, _) => {
            bail!("{shown} has lost its file identity.json: move the folder away, and join anew with --join")
        }
        (Start::HalfJoined, _, None) => bail!("the master of {shown} has not finished joining: start it with --join"),
        (Start::Single, Some(identity), Some(masters)) if is_last_left(identity, &masters, endpoint).await => {
            log::warn!(
                "--join {masters} is ignored, since this master is the last of its cluster: to join another, move \
                 {shown} away"
            );
            (identity, Entry::Alone(stored))
        }
        (_, _, Some(masters)) if is_empty => (FolderIdentity::draw(), Entry::Joining(masters)),
        (_, _, Some(_)) => bail!(
            "{shown} holds a cluster's applications or logins, which joining would lose: move it away, or give \
             another --state-dir"
        ),
        (Start::Single, Some(identity), None) => (identity, Entry::Alone(stored)),
        (Start::Single, None, None) => {
            let identity = FolderIdentity::draw();
            identity.save(folder.path()).with_context(unusable)?;
            (identity, Entry::Alone(stored))
        }
    })
}

/// The last master that is left of several may still have the flag that it once joined with. It is not the last if
/// its own cluster has a leader there, as when two survivors were both recovered.
async fn is_last_left(identity: FolderIdentity, join: &Masters, endpoint: &Endpoint) -> bool {
    let has_joined = identity.id != identity.cluster;
    let has_rival = async {
        let found = timeout(RIVAL_PATIENCE, endpoint.find_leader(join)).await;
        matches!(found, Ok(Ok((_, leader))) if leader.cluster == identity.cluster)
    };
    has_joined && !has_rival.await
}
