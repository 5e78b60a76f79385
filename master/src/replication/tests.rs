use hearth_common::model::ids::MasterId;
use hearth_common::protocol::{Location, MasterInfo, Refusal};
use hearth_common::transport::address::Address;
use openraft::StorageError;
use openraft::testing::log::{StoreBuilder, Suite};
use tempfile::TempDir;

use super::log::Log;
use super::machine::Machine;
use super::membership::Edit;
use super::types::{Applied, Types};
use super::{Enlistment, Roster};
use crate::store::{Durability, StateFolder, Store};

struct FreshFolder;

impl StoreBuilder<Types, Log, Machine, TempDir> for FreshFolder {
    async fn build(&self) -> Result<(TempDir, Log, Machine), StorageError<Types>> {
        let path = tempfile::tempdir().unwrap();
        let (mut folder, _) = StateFolder::open(path.path(), Durability::Always).unwrap();
        folder.begin_following(&Applied::default().to_json().unwrap()).unwrap();
        let (log, store) = (Log::open(path.path()).unwrap(), Store::start(folder, None, drop).unwrap());
        Ok((path, log, Machine::new(store, Applied::default())))
    }
}

#[tokio::test]
async fn the_log_and_the_store_pass_openrafts_suite() {
    Suite::test_all(FreshFolder).await.unwrap();
}

fn at(host: u64) -> Location {
    Location { address: Address { host: format!("m{host}").into(), port: 1 }, web: None }
}

fn master(id: u64, host: u64) -> Enlistment {
    Enlistment { id: id.into(), location: at(host), election_timeout: Default::default() }
}

/// One letter a master, of which the first leads: `v` votes, `l` learns and has caught up, `b` learns and is behind. A
/// capital is unreachable. Each has its position as its id and as its host.
fn roster(letters: &str) -> Roster {
    let mut roster = Roster::default();
    for (id, letter) in (0..).zip(letters.chars()) {
        roster.masters.push(MasterInfo { id: id.into(), location: at(id), votes: letter.eq_ignore_ascii_case(&'v') });
        if letter.is_lowercase() {
            roster.heard.insert(id.into(), if letter == 'b' { u64::MAX } else { 9 - id });
        }
    }
    roster
}

fn ids<const N: usize>(numbers: [u64; N]) -> std::collections::BTreeSet<MasterId> {
    numbers.map(MasterId::from).into()
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(outcome: Result<T, Refusal>, words: &str) {
    let message = outcome.unwrap_err().message;
    assert!(message.contains(words), "{message}");
}

#[test]
fn a_newcomer_learns_first_and_votes_once_it_has_caught_up() {
    let enlist = |letters, id: u64, host| roster(letters).enlist(&master(id, host));
    let add = |id: u64, host, replaced| {
        Edit::Batch(vec![Edit::RemoveNodes(replaced), Edit::AddNodes([(id.into(), at(host))].into())])
    };
    assert_eq!(enlist("vv", 2, 2), Ok(Some(add(2, 2, ids([])))));
    assert_eq!(enlist("vvL", 3, 2), Ok(Some(add(3, 2, ids([2])))), "one that gave up half way is replaced");
    for letters in ["vvb", "vvL", "vvv"] {
        assert_eq!(enlist(letters, 2, 2), Ok(None), "{letters}");
    }
    let promote = |id, replaced| Edit::Batch(vec![Edit::AddVoterIds(ids([id])), Edit::RemoveVoters(replaced)]);
    assert_eq!(enlist("vvl", 2, 2), Ok(Some(promote(2, ids([])))));
    assert_eq!(enlist("vvv", 2, 7), Ok(Some(Edit::SetNodes([(2.into(), at(7))].into()))));
    assert_refused(enlist("vvvvvvvvv", 9, 9), "at most 9 masters");
    assert_eq!(enlist("vvvvvvvvV", 9, 8), Ok(Some(add(9, 8, ids([])))));

    let mut wiped = roster("vvVl");
    wiped.masters[3].location = at(2);
    assert_eq!(wiped.enlist(&master(3, 2)), Ok(Some(promote(3, ids([2])))));
}

#[test]
fn no_removal_costs_the_majority() {
    let remove = |letters, id: u64| roster(letters).remove(id.into());
    for (letters, id) in [("vvv", 0), ("vvv", 1), ("vvV", 2), ("vv", 1), ("vvvvV", 1)] {
        assert_eq!(remove(letters, id), Ok(Edit::RemoveVoters(ids([id]))), "{letters}");
    }
    assert_eq!(remove("vL", 1), Ok(Edit::RemoveNodes(ids([1]))));
    assert_refused(remove("vvV", 1), "first start or remove 00000002");
    assert_refused(remove("vl", 0), "is the only master");
    assert_refused(remove("vvv", 5), "there is no master 00000005");
}

#[test]
fn the_lead_goes_to_a_voter_that_answers() {
    let successor = |letters, wanted: Option<u64>| roster(letters).successor(wanted.map(MasterId::from));
    assert_eq!(successor("vvvVl", None), Ok(2.into()), "the one that lacks least");
    assert_eq!(successor("vvv", Some(1)), Ok(1.into()));
    assert_refused(successor("vvV", Some(2)), "unreachable");
    assert_refused(successor("vvl", Some(2)), "catching up");
    assert_refused(successor("vl", None), "no other master is ready");
    assert_refused(successor("v", None), "is the only master");
}
