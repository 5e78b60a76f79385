//! The part of an executor's grant that no task is using.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use hearth_common::model::quantity::Quantity;
use hearth_common::model::resources::Resources;
use hearth_common::model::task::StageSpec;

use crate::executor::assignment::ResourceIds;

/// What an executor keeps of its open files for itself: its runtime, its driver, its logs and its callers.
const OWN_FILES: u32 = 64;
/// The most that a task holds open: its input, its output, its limit of memory and its process.
const FILES_PER_TASK: u32 = 10;
const FILES_PER_STEP: u32 = 2;
/// For the runs of a sort, or the connections of a merge.
const FILES_PER_SHUFFLE: u32 = 16;

#[derive(Clone, Debug)]
pub(super) struct Slots {
    free: Resources,
    /// For each resource that has ids, how much of each is free.
    free_ids: BTreeMap<String, Vec<(String, Quantity)>>,
    files_allowed: u32,
    files_taken: u32,
}

impl Slots {
    pub(super) fn new(grant: Resources, ids: ResourceIds) -> Self {
        let free_ids = ids.into_iter().map(|(name, ids)| {
            let each = of_each_id(grant.named_amount(&name));
            (name, ids.into_iter().map(|id| (id, each)).collect())
        });
        Self { free_ids: free_ids.collect(), free: grant, files_allowed: u32::MAX, files_taken: 0 }
    }

    pub(super) fn limit_open_files(&mut self, limit: u32) {
        self.files_allowed = limit.saturating_sub(OWN_FILES);
    }

    /// A task that runs alone, or in a gang, could wait for open files for ever. So it tries with what there is.
    pub(super) fn has_room(&self, stage: &StageSpec) -> bool {
        let has_files = self.files_taken.saturating_add(files_of(stage)) <= self.files_allowed;
        self.covers(&stage.resources) && (has_files || self.files_taken == 0 || stage.peers.is_some())
    }

    /// Returns the ids of those named resources that have any.
    pub(super) fn take(&mut self, stage: &StageSpec) -> ResourceIds {
        self.files_taken += files_of(stage);
        self.subtract(&stage.resources)
    }

    pub(super) fn give_back(&mut self, stage: &StageSpec, ids: ResourceIds) {
        self.files_taken -= files_of(stage);
        self.add(&stage.resources, ids);
    }

    fn covers(&self, wanted: &Resources) -> bool {
        let has_ids = |(name, amount): (&String, &Quantity)| {
            let Some(ids) = self.free_ids.get(name) else { return true };
            ids.iter().filter(|(_, free)| *free >= of_each_id(*amount)).count() >= id_count(*amount)
        };
        self.free.covers(wanted) && wanted.named.iter().all(has_ids)
    }

    /// A part goes to the id that is least busy.
    fn subtract(&mut self, wanted: &Resources) -> ResourceIds {
        self.free -= wanted;
        let mut taken = ResourceIds::new();
        for (name, amount) in &wanted.named {
            let Some(ids) = self.free_ids.get_mut(name) else { continue };
            let mut freest: Vec<_> = ids.iter_mut().collect();
            freest.sort_by_key(|(_, free)| Reverse(*free));
            for (id, free) in freest.into_iter().take(id_count(*amount)) {
                *free -= of_each_id(*amount);
                taken.entry(name.clone()).or_default().push(id.clone());
            }
        }
        taken
    }

    fn add(&mut self, resources: &Resources, ids: ResourceIds) {
        self.free += resources;
        for (name, pool) in &mut self.free_ids {
            let Some(returned) = ids.get(name) else { continue };
            for (_, free) in pool.iter_mut().filter(|(id, _)| returned.contains(id)) {
                *free += of_each_id(resources.named_amount(name));
            }
        }
    }

    /// What is free and what the tasks hold add up to the grant, in each id too.
    pub(super) fn check_invariants<'a>(
        &self,
        shares: impl Iterator<Item = (&'a Resources, &'a ResourceIds)>,
        grant: &Resources,
        granted_ids: &ResourceIds,
    ) {
        let mut all = self.clone();
        shares.for_each(|(resources, ids)| all.add(resources, ids.clone()));
        let whole = Self::new(grant.clone(), granted_ids.clone());
        assert_eq!((all.free, all.free_ids), (whole.free, whole.free_ids), "resources were lost or given twice");
    }
}

fn files_of(stage: &StageSpec) -> u32 {
    let shuffles = stage.shuffles.len() + usize::from(!stage.map_outputs.is_empty());
    FILES_PER_TASK + FILES_PER_STEP * stage.steps.len() as u32 + FILES_PER_SHUFFLE * shuffles as u32
}

/// How many ids `amount` lies on.
fn id_count(amount: Quantity) -> usize {
    amount.thousandths().div_ceil(Quantity::PER_ID) as usize
}

/// How much of each of those it takes.
fn of_each_id(amount: Quantity) -> Quantity {
    amount.min(Quantity::ONE)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn gpus(cores: u32, amount: &str) -> Resources {
        Resources { named: [("gpu".to_owned(), amount.parse().unwrap())].into(), ..Resources::new(cores, 0) }
    }

    #[test]
    fn parts_spread_over_an_executors_ids_and_never_overfill_one() {
        let cases: [(&str, &[&str], &str, &str); 3] =
            [("2", &["a", "b"], "0.4", "abab"), ("0.5", &["b"], "0.25", "bb"), ("2", &["a", "b"], "1", "ab")];
        for (grant, ids, task, expected) in cases {
            let ids = [("gpu".to_owned(), ids.iter().map(|id| id.to_string()).collect())].into();
            let (mut slots, task, mut given) = (Slots::new(gpus(8, grant), ids), gpus(1, task), Vec::new());
            while slots.covers(&task) {
                given.push(slots.subtract(&task));
            }
            assert_eq!(given.iter().map(|ids| ids["gpu"].concat()).collect::<String>(), expected);
            slots.add(&task, given[1].clone());
            assert_eq!(slots.subtract(&task), given[1]);
        }
    }
}
