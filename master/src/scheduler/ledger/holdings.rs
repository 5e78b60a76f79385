//! Executors, claims and earmarks: what applications hold on workers and under maxima.

use std::collections::BTreeSet;
use std::mem;
use std::sync::Arc;

use super::Ledger;
use crate::scheduler::amounts::{Amounts, narrow_u32, narrow_u64};
use crate::scheduler::app::Executor;
use crate::scheduler::keys::{AppKey, AskKey, ExecutorKey, WorkerKey};
use crate::scheduler::worker::Claim;

impl Ledger {
    /// The ask's executors on the worker, apart from those that are leaving.
    pub(in crate::scheduler) fn held_on(&self, ask: AskKey, worker: WorkerKey) -> u32 {
        let app = &self.apps[ask.app];
        let Some(presence) = app.kept_on.get(&worker) else { return 0 };
        if app.asks.len() == 1 {
            return presence.executors;
        }
        let executors = self.workers[worker].executors.iter().map(|key| &self.executors[*key]);
        narrow_u32(executors.filter(|executor| executor.ask == ask && !executor.leaving).count())
    }

    /// Whether a new executor of the ask could go to the worker, once there is room.
    pub(in crate::scheduler) fn suits(&self, ask: AskKey, worker: WorkerKey) -> bool {
        self[ask].could_run_on(&self.workers[worker]) && !(self[ask].elastic && self.held_on(ask, worker) > 0)
    }

    pub(in crate::scheduler) fn add_executor(&mut self, executor: Executor) -> ExecutorKey {
        let amounts = Arc::clone(&executor.amounts);
        let (id, ask, worker, leaving) = (executor.id, executor.ask, executor.worker, executor.leaving);
        let key = ExecutorKey::new(self.executors.insert(executor));
        let app = &mut self.apps[ask.app];
        app.executors.insert(id, key);
        app.next_executor.0 = app.next_executor.0.max(id.0.saturating_add(1));
        self.workers.change(worker, |worker| worker.executors.push(key));
        if leaving {
            self.leaving.insert(key);
        } else {
            app.kept_on.entry(worker).or_default().executors += 1;
            self[ask].held += 1;
            self[ask].latest_worker = Some(worker);
        }
        self.charge(key, &amounts);
        key
    }

    pub(in crate::scheduler) fn grow(&mut self, key: ExecutorKey, more: &Amounts) {
        *Arc::make_mut(&mut self.executors[key].amounts) += more;
        self.charge(key, more);
    }

    fn charge(&mut self, key: ExecutorKey, more: &Amounts) {
        let executor = &self.executors[key];
        let app_key = executor.ask.app;
        let app = &mut self.apps[app_key];
        app.used += more;
        if !executor.leaving {
            app.kept += more;
            app.kept_on.entry(executor.worker).or_default().cores += narrow_u64(more.cores);
        }
        self.workers.change(executor.worker, |worker| worker.used += more);
        self.queues.edit_lineage(app.queue, |queue| queue.used += more);
        self.refresh(app_key);
    }

    pub(in crate::scheduler) fn mark_leaving(&mut self, key: ExecutorKey) {
        if self.leaving.insert(key) {
            self.stop_keeping(key);
            self.refresh(self.executors[key].ask.app);
        }
    }

    fn stop_keeping(&mut self, key: ExecutorKey) {
        let executor = &mut self.executors[key];
        executor.leaving = true;
        let app = &mut self.apps[executor.ask.app];
        app.kept -= &executor.amounts;
        app.asks[executor.ask.profile].held -= 1;
        let presence = app.kept_on.get_mut(&executor.worker).expect("a kept executor is counted on its worker");
        presence.cores -= narrow_u64(executor.amounts.cores);
        presence.executors -= 1;
        if presence.executors == 0 {
            app.kept_on.remove(&executor.worker);
        }
    }

    pub(in crate::scheduler) fn release(&mut self, key: ExecutorKey) {
        if self.executors[key].leaving {
            self.leaving.remove(&key);
        } else {
            self.stop_keeping(key);
        }
        let executor = self.executors.remove(key.position());
        let app = &mut self.apps[executor.ask.app];
        app.executors.remove(&executor.id);
        app.used -= &executor.amounts;
        self.queues.edit_lineage(app.queue, |queue| queue.used -= &executor.amounts);
        self.workers.change(executor.worker, |worker| {
            worker.executors.retain(|other| *other != key);
            worker.used -= &executor.amounts;
        });
        self.news.stirred.push(executor.worker);
        self.refresh(executor.ask.app);
        self.forget_if_gone(executor.ask.app);
    }

    pub(in crate::scheduler) fn earmark(&mut self, app: AppKey, need: &Amounts) {
        if self.apps[app].earmarked_cores == 0 {
            self.apps[app].earmarked_cores = narrow_u32(need.cores);
        }
        self.queues.edit_lineage(self.apps[app].queue, |queue| queue.earmarked += need);
    }

    /// Returns the applications that had one.
    pub(in crate::scheduler) fn lift_earmarks(&mut self) -> BTreeSet<AppKey> {
        self.queues.lift_earmarks();
        self.apps
            .iter_mut()
            .filter_map(|(key, app)| (mem::take(&mut app.earmarked_cores) > 0).then(|| AppKey::new(key)))
            .collect()
    }

    pub(in crate::scheduler) fn add_claim(&mut self, worker: WorkerKey, claim: Claim) {
        self[claim.ask].claims.push(worker);
        self.workers.change(worker, |worker| {
            worker.claims.insert(worker.claims.partition_point(|other| other.goes_before(claim.basis)), claim);
        });
        self.news.stirred.push(worker);
    }

    /// Drops the last of the ask's claims on the worker.
    pub(in crate::scheduler) fn drop_claim(&mut self, ask: AskKey, worker: WorkerKey) -> Claim {
        let position = self.workers[worker].claims.iter().rposition(|claim| claim.ask == ask);
        self.news.stirred.push(worker);
        self.take_claim(worker, position.expect("an ask's claims are on their workers"))
    }

    pub(in crate::scheduler) fn drop_claims(&mut self, ask: AskKey) {
        while let Some(&worker) = self[ask].claims.last() {
            self.drop_claim(ask, worker);
        }
    }

    pub(in crate::scheduler) fn take_claim(&mut self, worker: WorkerKey, position: usize) -> Claim {
        let claim = self.workers.change(worker, |worker| worker.claims.remove(position));
        let claims = &mut self[claim.ask].claims;
        claims.remove(claims.iter().rposition(|other| *other == worker).expect("a claim is listed by its ask"));
        claim
    }

    pub(in crate::scheduler) fn claims_of(&self, ask: AskKey) -> impl Iterator<Item = &Claim> {
        let claims = self[ask].claimed_workers().into_iter().flat_map(|worker| &self.workers[worker].claims);
        claims.filter(move |claim| claim.ask == ask)
    }

    /// The worker of each of the ask's claims whose room is all there.
    pub(in crate::scheduler) fn ripe_claims(&self, ask: AskKey) -> Vec<WorkerKey> {
        let claimed = self[ask].claimed_workers();
        let ripe_on =
            |worker| self.workers[worker].ripe_claims().filter(move |claim| claim.ask == ask).map(move |_| worker);
        claimed.into_iter().filter(|worker| self.suits(ask, *worker)).flat_map(ripe_on).collect()
    }

    /// How many of a gang's missing executors its `ripe` claims and the offered room could start now.
    pub(in crate::scheduler) fn room_for_gang(&self, key: AskKey, ripe: &[WorkerKey]) -> u32 {
        let ask = &self[key];
        let mut room = narrow_u32(ripe.len());
        for worker in self.workers.offering(&ask.shape, None).map(|room| room.worker) {
            if room >= ask.gang_missing() {
                break;
            }
            if self.suits(key, worker) && !(ask.elastic && ripe.contains(&worker)) {
                room = room.saturating_add(ask.fitting(&self.workers[worker].offered));
            }
        }
        room
    }
}
