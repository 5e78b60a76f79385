//! How many executors of each profile an application should have.

use std::sync::Arc;

use hearth_common::model::application::{Count, DRIVER_PROFILE, ExecutorDemand, Profile};
use hearth_common::model::ids::ProfileId;

use crate::records::{DemandRecord, ExecutorRequest, Tally};

/// What `hearth scale` does to a total.
#[derive(Clone, Copy)]
pub(super) enum Scaling {
    SetsTotal,
    /// A driver or a poller may go on asking for fewer.
    CapsTotal,
    /// The same, where the driver is itself an executor, of which there is always one.
    CapsAllButDriver,
}

pub(crate) struct Demand {
    /// One for each profile, as are the tallies.
    requests: Arc<[ExecutorRequest]>,
    tallies: Vec<Tally>,
    scaled: Option<u32>,
    scaling: Scaling,
}

impl Demand {
    pub(super) fn new(record: DemandRecord, profiles: usize, scaling: Scaling) -> Self {
        let mut demand = Self { requests: Arc::new([]), tallies: record.tallies, scaled: record.scaled, scaling };
        demand.set(record.requests.to_vec(), profiles);
        demand
    }

    pub(super) fn record(&self) -> DemandRecord {
        DemandRecord { requests: self.requests.clone(), tallies: self.tallies.clone(), scaled: self.scaled }
    }

    pub(crate) fn profiles(&self) -> impl Iterator<Item = ProfileId> + use<> {
        (0..).map(ProfileId).take(self.requests.len())
    }

    /// Those that `hearth scale` applies to.
    pub(crate) fn scalable_profiles(&self) -> impl Iterator<Item = ProfileId> {
        self.profiles().filter(|profile| self.is_scalable(*profile))
    }

    pub(super) fn is_scalable(&self, profile: ProfileId) -> bool {
        profile != DRIVER_PROFILE || !matches!(self.scaling, Scaling::CapsAllButDriver)
    }

    pub(crate) fn scaled(&self) -> Option<u32> {
        self.scaled
    }

    /// The total that its owner has stated.
    pub(crate) fn asked(&self, profile: ProfileId) -> Count {
        self.requests.get(profile.index()).map_or(Count::Exactly(0), |request| request.total)
    }

    pub(super) fn asks_for_any(&self) -> bool {
        self.requests.iter().any(|request| request.total.exceeds(0))
    }

    pub(crate) fn asks_for_gang(&self) -> bool {
        self.requests.iter().any(|request| request.together > 0)
    }

    /// Its owner's total, as scaled, less the executors that are done.
    pub(super) fn wanted(&self, profile: ProfileId) -> Count {
        let asked = self.asked(profile);
        let Tally { done, peak } = self.tallies.get(profile.index()).copied().unwrap_or_default();
        let total = match (self.scaled.filter(|_| self.is_scalable(profile)), self.scaling) {
            (Some(scaled), Scaling::SetsTotal) => Count::Exactly(scaled),
            (Some(scaled), Scaling::CapsTotal | Scaling::CapsAllButDriver) => asked.min(Count::Exactly(scaled)),
            // Otherwise "all that it can get" would start a new executor in the place of each that is done.
            (None, _) if asked == Count::All && done > 0 => Count::Exactly(peak),
            (None, _) => asked,
        };
        total.less(done)
    }

    /// Over all profiles. `None` if one of them takes all that it can get.
    pub(super) fn wanted_in_all(&self) -> Option<u32> {
        self.profiles().try_fold(0, |sum: u32, profile| Some(sum.saturating_add(self.wanted(profile).number()?)))
    }

    /// Whether executors have exited 0, and no more are wanted.
    pub(super) fn is_done(&self) -> bool {
        self.tallies.iter().any(|tally| tally.done > 0)
            && self.profiles().all(|profile| !self.wanted(profile).exceeds(0))
    }

    pub(super) fn for_scheduler(&self, profiles: &[Profile]) -> Vec<ExecutorDemand> {
        let requests = self.profiles().zip(self.requests.iter()).zip(profiles);
        let demands = requests.map(|((id, request), profile)| ExecutorDemand {
            profile: profile.clone(),
            total: self.wanted(id),
            hints: request.hints.clone(),
            excluded_nodes: request.excluded_nodes.clone(),
            together: self.wanted(id).at_most(request.together),
            activity: request.activity.clone(),
        });
        demands.collect()
    }

    /// Of the application's `profiles`, those that `requests` leaves out are no longer wanted.
    pub(super) fn set(&mut self, mut requests: Vec<ExecutorRequest>, profiles: usize) {
        requests.resize(profiles, ExecutorRequest::default());
        self.requests = requests.into();
        self.tallies.resize(profiles, Tally::default());
    }

    pub(super) fn set_totals(&mut self, total: u32) {
        for profile in Vec::from_iter(self.scalable_profiles()) {
            Arc::make_mut(&mut self.requests)[profile.index()].total = Count::Exactly(total);
        }
    }

    /// What a driver does when it is scaled: the profiles that have tasks ask for that many.
    pub(super) fn raise_totals(&mut self, total: u32) {
        for request in Arc::make_mut(&mut self.requests).iter_mut().filter(|request| request.total.exceeds(0)) {
            request.total = request.total.max(Count::Exactly(total));
        }
    }

    pub(super) fn scale(&mut self, executors: Option<u32>) {
        self.scaled = executors;
        self.forget_done();
    }

    pub(super) fn forget_done(&mut self) {
        self.tallies.fill(Tally::default());
    }

    /// The profile now has `active` executors at work.
    pub(super) fn note_launch(&mut self, profile: ProfileId, active: u32) {
        if let Some(tally) = self.tallies.get_mut(profile.index()) {
            tally.peak = tally.peak.max(active.saturating_add(tally.done));
        }
    }

    pub(super) fn note_done(&mut self, profile: ProfileId) {
        if let Some(tally) = self.tallies.get_mut(profile.index()) {
            tally.done = tally.done.saturating_add(1);
        }
    }
}
