//! Gathering the cluster's problems. Each is read off the state that it is about, so none outlasts its cause.

use hearth_common::view::masters::MasterView;
use hearth_common::view::problems::Problem;

use super::journal::StoreHealth;
use super::workers::Workers;
use crate::records::QueuesRecord;

/// The gravest first.
pub(super) fn gather(
    store: &StoreHealth,
    masters: &[MasterView],
    queues: &QueuesRecord,
    workers: &Workers,
) -> Vec<Problem> {
    let bad_files =
        masters.iter().filter_map(|master| Some(Problem::bad_queue_file(master, queues.mistake_of(master.id)?)));
    let full_disks = workers
        .iter()
        .filter_map(|worker| Some(Problem::worker_disk_full(worker.id(), &worker.info().node, worker.disk_full()?)));
    let mut problems = Vec::from_iter(
        store.problem().into_iter().chain(Problem::of_masters(masters)).chain(bad_files).chain(full_disks),
    );
    problems.sort_by_key(|problem| problem.kind);
    problems
}
