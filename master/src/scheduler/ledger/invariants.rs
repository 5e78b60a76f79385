//! Works every sum and index out afresh, and compares it with the books.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Kind, Ledger, Limit};
use crate::scheduler::amounts::Amounts;
use crate::scheduler::app::{App, Phase};
use crate::scheduler::cohorts::Request;
use crate::scheduler::executor::{Executor, State};
use crate::scheduler::keys::{AppKey, Member, PromiseKey};
use crate::scheduler::load::Load;
use crate::scheduler::queues::{Origin, Place, Queue};

impl Ledger {
    pub(in crate::scheduler) fn check_invariants(&self) {
        self.workers.check_invariants();
        self.queues.check_order();
        let mut executors = 0;
        for (key, worker) in self.workers.iter() {
            let here = || worker.executors.iter().map(|executor| &self.executors[*executor]);
            assert!(here().all(|executor| executor.worker == key));
            assert_eq!(worker.used, Load::of(here().filter(|executor| executor.promise().is_none())));
            assert_eq!(worker.promised, Load::of(here().filter(|executor| executor.promise().is_some())));
            executors += worker.executors.len();
        }
        assert_eq!(executors, self.executors.len());
        let in_cohorts = self.apps().filter(|(_, app)| app.position.as_ref().is_some_and(|it| it.cohort.is_some()));
        assert_eq!(self.cohorts.members(), in_cohorts.count());
        assert_eq!(self.app_keys.len(), self.apps.len());
        for (key, app) in self.apps() {
            self.check_app(key, app);
        }
        for (_, queue) in self.queues.with_user_limits() {
            self.check_sums(queue);
        }
        for (_, queue) in self.queues.iter() {
            self.check_demand(queue);
        }
        self.check_places();
        self.usage.check_invariants(self.apps().filter_map(|(_, app)| Some((app.user?, app.used.cores))));
        for key in self.promises.keys() {
            self.check_promise(*key);
        }
        assert!(self.turn.is_none_or(|turn| self.promises[&turn].kind == Kind::Turn));
    }

    /// Above all, that it fits on each of its limits behind the older promises, once the victims have gone.
    fn check_promise(&self, key: PromiseKey) {
        let promise = &self.promises[&key];
        assert!(self[promise.ask].promises.contains(&key) && !promise.places.is_empty());
        assert_eq!(promise.kind == Kind::Turn, self.turn == Some(key));
        assert!(promise.places.iter().all(|place| self.executors[*place].state == State::Promised(key)));
        for victim in promise.victims.iter().map(|victim| &self.executors[*victim]) {
            assert_eq!(victim.victim.map(|mark| mark.promise), Some(key));
            assert!(victim.state != State::Leaving && victim.promise().is_none_or(|own| own < key));
        }
        for (limit, need) in self.needs(key) {
            let mut load = self.planned(limit);
            for place in self.plans_on(limit) {
                let has_gone = place.victim.is_some_and(|mark| mark.promise <= key);
                if place.promise().is_some_and(|own| own >= key || has_gone) {
                    load.count_out(place);
                }
            }
            let is_stale = matches!(limit, Limit::Maximum(_)) && !self.dirty.membership.is_empty();
            assert!(is_stale || self.admits(limit, &load, &need), "{promise:?} will never fit on {limit:?}");
        }
    }

    fn check_app(&self, key: AppKey, app: &App) {
        let executors: Vec<&Executor> = app.executors.values().map(|executor| &self.executors[*executor]).collect();
        let kept = || executors.iter().filter(|executor| executor.state == State::Running);
        assert!(app.phase != Phase::Ended || (!executors.is_empty() && kept().count() == 0));
        assert_eq!(app.phase == Phase::HeldBack, self.held_back.get(&app.arrival) == Some(&key));
        assert_eq!(app.used, sum(executors.iter().map(|executor| &*executor.amounts)));
        assert_eq!(app.kept, sum(kept().map(|executor| &*executor.amounts)));
        assert_eq!(app.kept_on.values().map(|presence| u128::from(presence.cores)).sum::<u128>(), app.kept.cores);
        assert_eq!(app.kept_on.values().map(|presence| presence.executors as usize).sum::<usize>(), kept().count());
        assert_eq!(app.demand, app.compute_demand());
        assert_eq!(app.going, sum(executors.iter().filter(|it| it.is_going()).map(|it| &*it.amounts)));
        assert_eq!(self.holders.contains(&key), !executors.is_empty());
        assert_eq!(app.position, self.compute_position(key));
        assert!(app.user_limits.iter().chain([&app.queue]).all(|queue| self.queues[*queue].apps.contains(&key)));
        assert!(self.queues[app.queue].user().is_none_or(|user| app.user == Some(user)));
        assert!(self.place_in_line(key).is_none_or(|place| self.queues[app.queue].line.contains(&place)));
        for ask_key in app.ask_keys(key) {
            let ask = &self[ask_key];
            assert_eq!(ask.held as usize, kept().filter(|executor| executor.ask == ask_key).count());
            assert_eq!(ask.missing, app.compute_missing(ask));
            assert_eq!(ask.in_line_for, self.compute_in_line_for(ask_key));
            assert!(ask.growing.is_empty());
            for node in ask.requests.nodes.iter().filter(|node| !self.dirty.membership.touches(node)) {
                assert_eq!(node.location, self.locate(ask, &node.name));
            }
            assert!(ask.requests.count() <= ask.missing && ask.promised <= ask.missing);
            assert_eq!(
                ask.promised as usize,
                ask.promises.iter().map(|it| self.promises[it].places.len()).sum::<usize>()
            );
            let recalls = || kept().filter(|it| it.ask == ask_key).filter_map(|it| it.victim?.recall_at);
            assert_eq!(ask.named as usize, recalls().count());
            assert!(ask.recalled.len() <= recalls().filter(|recall_at| *recall_at <= self.now).count());
            assert!(ask.named == 0 || ask.can_spare(0));
            assert_eq!(ask.waiting.is_some(), ask.cannot_begin());
        }
    }

    /// `None` also for one that stands behind the first of its cohort.
    fn place_in_line(&self, key: AppKey) -> Option<Place> {
        let position = self.apps[key].position.as_ref()?;
        let is_first = |(request, _): &(Arc<Request>, _)| self.cohorts.first(request) == Some((position.rank, key));
        position.cohort.as_ref().is_none_or(is_first).then_some((position.rank, Member::App(key)))
    }

    fn check_sums(&self, queue: &Queue) {
        let apps = || queue.apps.iter().map(|app| &self.apps[*app]);
        let children = || queue.children.iter().map(|child| &self.queues[*child]);
        assert_eq!(queue.used, sum(apps().map(|app| &app.used).chain(children().map(|child| &child.used))));
        assert_eq!(queue.present, apps().map(|_| 1).chain(children().map(|child| child.present)).sum::<u32>());
        assert!(queue.present > 0 || !matches!(queue.origin, Origin::User { .. } | Origin::UserLimit { .. }));
        let running = apps().map(|app| u32::from(app.phase == Phase::Running));
        assert_eq!(queue.running_apps, running.chain(children().map(|child| child.running_apps)).sum::<u32>());
        assert_eq!(queue.going, sum(apps().map(|app| &app.going).chain(children().map(|child| &child.going))));
        assert_eq!(queue.promised, sum(apps().map(|app| &app.promised).chain(children().map(|it| &it.promised))));
    }

    fn check_demand(&self, queue: &Queue) {
        let apps = || queue.apps.iter().map(|app| &self.apps[*app]);
        let children = || queue.children.iter().map(|child| &self.queues[*child]);
        assert_eq!(queue.asked, sum(apps().map(|app| &app.demand).chain(children().map(|child| &child.demand))));
        assert_eq!(queue.demand, queue.max.cap(&queue.asked));
        let in_line = queue.apps.iter().filter_map(|app| self.place_in_line(*app)).count();
        assert_eq!(queue.line.len(), in_line + children().filter(|child| !child.line.is_empty()).count());
        let mut shapes: BTreeMap<Amounts, u32> = BTreeMap::new();
        let own = apps().flat_map(|app| &app.asks).filter_map(|ask| Some((ask.in_line_for.as_ref()?, &1)));
        for (shape, asks) in own.chain(children().flat_map(|child| &child.shapes)) {
            *shapes.entry(shape.clone()).or_default() += asks;
        }
        assert_eq!(queue.shapes, shapes);
    }
}

fn sum<'a>(parts: impl Iterator<Item = &'a Amounts>) -> Amounts {
    let mut total = Amounts::default();
    for part in parts {
        total += part;
    }
    total
}
