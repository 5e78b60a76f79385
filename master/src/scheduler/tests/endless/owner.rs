//! An application that never runs out of tasks, and that treats its executors as the real driver does: it hears of a
//! quota late, gives back only an executor that is between tasks, and lets a new executor or gang work first.

use std::time::Duration;

use fastrand::Rng;
use hearth_common::model::application::ExecutorDemand;
use hearth_common::model::giving_back::Quota;
use hearth_common::model::ids::{AppId, ExecutorId};
use hearth_common::model::user::Name;
use hearth_common::time::Timestamp;

use crate::scheduler::Grant;

/// The longest that a message travels, or that an executor takes to start or to stop.
pub(super) const MAX_DELAY: Duration = Duration::from_millis(150);
const IDLE_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct Owner {
    pub id: AppId,
    pub user: Name,
    pub queue: &'static str,
    pub demand: ExecutorDemand,
    /// A plain service has no tasks, and gives nothing back.
    pub longest_task: Option<Duration>,
    pub executors: Vec<Executor>,
    /// When it last began a task, or a gang's tasks.
    pub last_start: Option<Timestamp>,
    quotas: Vec<Quota>,
    in_the_post: Vec<(Timestamp, Vec<Quota>)>,
}

pub(super) struct Executor {
    pub grant: Grant,
    state: State,
    has_worked: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// It is starting, or runs a task.
    BusyUntil(Timestamp),
    FreeSince(Timestamp),
    StoppingUntil(Timestamp),
}

/// What the master hears.
pub(super) enum News {
    Released(ExecutorId),
    Gone(ExecutorId),
}

fn delay(random: &mut Rng) -> Duration {
    MAX_DELAY.mul_f64(random.f64())
}

impl Owner {
    pub(super) fn new(
        id: AppId,
        user: Name,
        queue: &'static str,
        demand: ExecutorDemand,
        longest_task: Option<Duration>,
    ) -> Self {
        let (executors, last_start, quotas, in_the_post) = Default::default();
        Self { id, user, queue, demand, longest_task, executors, last_start, quotas, in_the_post }
    }

    pub(super) fn at_once(&self) -> usize {
        self.demand.together.max(1) as usize
    }

    pub(super) fn active(&self) -> impl Iterator<Item = &Executor> {
        self.executors.iter().filter(|executor| !matches!(executor.state, State::StoppingUntil(_)))
    }

    pub(super) fn handle_grant(&mut self, grant: Grant, now: Timestamp, random: &mut Rng) {
        self.executors.push(Executor { grant, state: State::BusyUntil(now + delay(random)), has_worked: false });
    }

    pub(super) fn handle_quotas(&mut self, quotas: Vec<Quota>, now: Timestamp, random: &mut Rng) {
        let after_the_last = self.in_the_post.last().map_or(now, |(arrival, _)| *arrival);
        self.in_the_post.push((after_the_last.max(now + delay(random)), quotas));
    }

    pub(super) fn next_deadline(&self) -> Option<Timestamp> {
        let changes = self.executors.iter().filter_map(|executor| match executor.state {
            State::BusyUntil(time) | State::StoppingUntil(time) => Some(time),
            State::FreeSince(since) => self.lacks_its_gang().then_some(since + IDLE_TIMEOUT),
        });
        changes.chain(self.in_the_post.first().map(|(arrival, _)| *arrival)).min()
    }

    pub(super) fn advance(&mut self, now: Timestamp, random: &mut Rng) -> Vec<News> {
        while self.in_the_post.first().is_some_and(|(arrival, _)| *arrival <= now) {
            self.quotas = self.in_the_post.remove(0).1;
        }
        let is_gone = |executor: &mut Executor| matches!(executor.state, State::StoppingUntil(time) if time <= now);
        let mut news = Vec::from_iter(self.executors.extract_if(.., is_gone).map(|it| News::Gone(it.grant.executor)));
        for executor in &mut self.executors {
            if matches!(executor.state, State::BusyUntil(time) if time <= now) {
                executor.state = State::FreeSince(now);
            }
        }
        let Some(longest_task) = self.longest_task else {
            self.last_start = self.last_start.or(self.executors.first().map(|_| now));
            return news;
        };
        while let Some(index) = (0..self.executors.len()).find(|index| self.must_go(&self.executors[*index], now)) {
            self.executors[index].state = State::StoppingUntil(now + delay(random));
            news.push(News::Released(self.executors[index].grant.executor));
        }
        let at_once = self.at_once();
        let mut free = Vec::from_iter(self.executors.iter_mut().filter(|it| matches!(it.state, State::FreeSince(_))));
        for executor in free.chunks_exact_mut(at_once).flatten() {
            let task = longest_task.mul_f64(0.2 + 0.8 * random.f64());
            (executor.state, executor.has_worked, self.last_start) = (State::BusyUntil(now + task), true, Some(now));
        }
        news
    }

    fn lacks_its_gang(&self) -> bool {
        self.longest_task.is_some() && self.active().count() < self.at_once()
    }

    fn must_go(&self, executor: &Executor, now: Timestamp) -> bool {
        let State::FreeSince(since) = executor.state else { return false };
        let quota_of = |executor: &Executor| {
            let own = self.quotas.iter().find(|quota| quota.worker.as_ref() == Some(&executor.grant.worker));
            own.or(self.quotas.iter().find(|quota| quota.worker.is_none()))
        };
        let is_over =
            |quota| self.active().filter(|other| quota_of(other) == Some(quota)).count() > quota.keep as usize;
        let awaits_its_turn = self.active().count() == self.at_once() && self.active().any(|it| !it.has_worked);
        (quota_of(executor).is_some_and(is_over) && !awaits_its_turn)
            || (self.lacks_its_gang() && since + IDLE_TIMEOUT <= now)
    }
}
