//! The tree of queues: its sums, its limits, and at each level the line of members that wait.
//!
//! Inside a named queue, each user who has applications there has a queue of their own, which no view shows. So what
//! makes queues fair makes users fair. Only a `fifo` queue holds its applications itself.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::iter;
use std::ops::{Bound, Index};

use hearth_common::model::resources::ResourceKind;
use hearth_common::model::user::Name;
use hearth_common::view::Policy;
use slab::Slab;
use smallvec::SmallVec;

use super::amounts::Amounts;
use super::app::App;
use super::bounds::Bounds;
use super::config::{QueueConfig, parent_path};
use super::keys::{AppKey, ExecutorKey, Member, QueueKey, UserKey};
use super::rank::{Contender, Rank, Seniority};
use super::rules::{PreemptAfter, QueueRules};
use super::usage::RecentUse;

/// As in YARN.
const DEFAULT_DRIVER_SHARE: f64 = 0.5;

/// A member's place in its queue's line.
pub(super) type Place = (Rank, Member);

/// The [limits on an application's user](Origin::UserLimit), lowest first.
pub(super) type UserLimitKeys = SmallVec<[QueueKey; 2]>;

/// Why a queue is there. All but those of the file stay only while they have applications.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Origin {
    #[default]
    File,
    /// It is gone from the file.
    Retired,
    /// A placement rule has made it.
    OnDemand,
    /// It holds one user's applications in the named queue `within`, which is its parent.
    User { user: UserKey, within: QueueKey },
    /// It sums one user's applications in and below `within`, for that queue's limits on each user. Since those may be
    /// in several branches, it stands beside the tree, and has no parent, no line and no demand.
    UserLimit { user: UserKey, within: QueueKey },
}

#[derive(Debug, Default)]
pub(super) struct Queue {
    /// For a user's queue or limit, that of the named queue.
    pub path: String,
    pub origin: Origin,
    pub parent: Option<QueueKey>,
    pub children: Vec<QueueKey>,
    pub rules: QueueRules,
    /// The queue is for named queues, and not for applications.
    pub is_parent: bool,
    /// The queue takes new applications.
    pub open: bool,
    pub policy: Policy,
    /// The queue's own setting, or that of the nearest queue above it.
    pub preempt_after: PreemptAfter,
    /// It and all queues above it are.
    pub preemptible: bool,
    pub min: Bounds,
    pub max: Bounds,
    /// The applications directly inside the queue.
    pub apps: BTreeSet<AppKey>,
    /// The applications in and below it, also those that have ended and still have executors.
    pub present: u32,
    /// The applications below it that count towards `max_running_apps`.
    pub running_apps: u32,
    pub used: Amounts,
    pub promised: Amounts,
    /// The part of what is used that is leaving, or that a promise waits for.
    pub going: Amounts,
    /// The promised executors and the victims below it, if it has a maximum.
    pub plans: BTreeSet<ExecutorKey>,
    /// The sum of its members' demands.
    pub asked: Amounts,
    /// What is asked, capped by the maximum.
    pub demand: Amounts,
    /// The members that could use a grant.
    pub line: BTreeSet<Place>,
    /// The shapes of executor that those members want, and how many asks want each.
    pub shapes: BTreeMap<Amounts, u32>,
    /// These two break ties between users' queues.
    recent_use: RecentUse,
    seniority: Seniority,
    /// The queue's own rank, while it stands in its parent's line.
    rank: Option<Rank>,
    /// A round, and the place in line up to which no member could use a grant in that round.
    passed: Option<(u64, Place)>,
}

impl Queue {
    pub(super) fn contender<'a>(&'a self, usage: &'a Amounts) -> Contender<'a> {
        Contender {
            usage,
            demand: &self.demand,
            min: Some(&self.min),
            weight: self.rules.weight,
            priority: 0,
            place: 0,
            recent_use: self.recent_use,
            seniority: self.seniority,
        }
    }

    /// What is used or promised. It is ranked by this.
    pub(super) fn claimed(&self) -> Cow<'_, Amounts> {
        self.used.plus(&self.promised)
    }

    pub(super) fn has_maximum(&self) -> bool {
        self.max.iter().next().is_some()
    }

    /// Whether `need` fits under the maximum, behind all promises.
    pub(super) fn admits(&self, need: &Amounts) -> bool {
        !self.has_maximum() || self.max.passed_by(&self.claimed(), need).is_none()
    }

    pub(super) fn note_plan(&mut self, executor: ExecutorKey) {
        if self.has_maximum() {
            self.plans.insert(executor);
        }
    }

    pub(super) fn forget_plan(&mut self, executor: ExecutorKey) {
        self.plans.remove(&executor);
    }

    pub(super) fn is_full_of_apps(&self) -> bool {
        self.rules.max_running_apps.is_some_and(|most| self.running_apps >= most)
    }

    /// The queue's name in messages.
    pub(super) fn name(&self) -> &str {
        if self.path.is_empty() { "root" } else { &self.path }
    }

    /// Whose queue it is, if it is a user's.
    pub(super) fn user(&self) -> Option<UserKey> {
        if let Origin::User { user, .. } = self.origin { Some(user) } else { None }
    }

    fn move_member(&mut self, member: Member, from: Option<Rank>, to: Option<Rank>) {
        if let Some(rank) = from {
            self.line.remove(&(rank, member));
        }
        if let Some(rank) = to {
            self.line.insert((rank, member));
            // A member that moves ahead of the mark has not been offered anything yet.
            if self.passed.is_some_and(|(_, passed)| (rank, member) <= passed) {
                self.passed = None;
            }
        }
    }
}

#[derive(Debug)]
pub(super) struct Queues {
    table: Slab<Queue>,
    by_path: BTreeMap<String, QueueKey>,
    /// The users' queues and limits.
    by_origin: BTreeMap<Origin, QueueKey>,
    /// The cluster that percentages and dominant resources are measured against.
    cluster: Amounts,
    round: u64,
}

impl Queues {
    /// Empty queues: those of `config`, and the `others` that it lacks, whose parents must be there too. Each of those
    /// is made on demand if `config` allows that, and is otherwise retired with the rules given.
    pub(super) fn new(
        config: &QueueConfig,
        others: BTreeMap<String, QueueRules>,
        default_policy: Policy,
        cluster: Amounts,
    ) -> Self {
        let mut all = BTreeMap::new();
        for (path, old_rules) in others {
            let rules = config.rules_on_demand(&path);
            all.insert(path, rules.map_or((Origin::Retired, old_rules), |rules| (Origin::OnDemand, rules)));
        }
        all.extend(config.queues().iter().map(|(path, rules)| (path.clone(), (Origin::File, rules.clone()))));
        let (table, by_path, by_origin) = Default::default();
        let mut queues = Self { table, by_path, by_origin, cluster, round: 0 };
        for (path, (origin, rules)) in all {
            let parent = parent_path(&path).map(|parent| queues.key(parent).expect("a parent sorts first"));
            let mut above = parent.into_iter().flat_map(|parent| queues.lineage(parent));
            let is_closed = rules.is_closed() || above.any(|key| queues[key].rules.is_closed());
            drop(above);
            let queue = Queue {
                parent,
                origin,
                is_parent: rules.is_parent,
                open: !is_closed && !rules.is_parent && origin != Origin::Retired,
                policy: rules.policy.unwrap_or(default_policy),
                preempt_after: rules
                    .preempt_after
                    .or(parent.map(|parent| queues[parent].preempt_after).unwrap_or_default()),
                preemptible: rules.preemptible && parent.is_none_or(|parent| queues[parent].preemptible),
                min: Bounds::new(&rules.min, &queues.cluster),
                max: Bounds::new(&rules.max, &queues.cluster),
                path: path.clone(),
                rules,
                ..Queue::default()
            };
            let key = QueueKey(queues.table.insert(queue));
            queues.by_path.insert(path, key);
            if let Some(parent) = parent {
                let parent = &mut queues.table[parent.0];
                parent.children.push(key);
                if origin != Origin::Retired {
                    (parent.is_parent, parent.open) = (true, false);
                }
                // Queues do not arrive, so among them `fifo` can only mean `fair`.
                if parent.policy == Policy::Fifo {
                    parent.policy = Policy::Fair;
                }
            }
        }
        queues
    }

    /// Works the percentages out for a cluster of another size. Each application must be [reranked](Self::rerank).
    pub(super) fn resize(&mut self, cluster: &Amounts) {
        self.cluster.clone_from(cluster);
        for key in Vec::from_iter(self.with_user_limits().rev().map(|(key, _)| key)) {
            let max = self.compute_max(&self[key]);
            let queue = &mut self.table[key.0];
            (queue.min, queue.max) = (Bounds::new(&queue.rules.min, cluster), max);
            let demand = queue.max.cap(&queue.asked);
            let old = std::mem::replace(&mut queue.demand, demand.clone());
            if let Some(parent) = queue.parent {
                self.table[parent.0].asked += &demand;
                self.table[parent.0].asked -= &old;
            }
        }
    }

    /// A user's queue repeats the limits on that user, so that its demand, and with it its share, stays within them.
    fn compute_max(&self, queue: &Queue) -> Bounds {
        match queue.origin {
            Origin::User { within, .. } => self.max_per_user(within),
            _ => Bounds::new(&queue.rules.max, &self.cluster),
        }
    }

    /// The least of the named queue's own and those above it.
    pub(super) fn max_per_user(&self, key: QueueKey) -> Bounds {
        Bounds::least(self.lineage(key).map(|key| &self[key].rules.per_user.max), &self.cluster)
    }

    /// The queue that holds the user's applications in the named queue `within`. A new one has this `seniority`.
    pub(super) fn provide_user_queue(&mut self, within: QueueKey, user: UserKey, seniority: Seniority) -> QueueKey {
        let origin = Origin::User { user, within };
        if self[within].policy == Policy::Fifo {
            return within;
        }
        if let Some(key) = self.by_origin.get(&origin) {
            return *key;
        }
        let Queue { policy, preempt_after, preemptible, .. } = self[within];
        let queue = Queue { parent: Some(within), policy, preempt_after, preemptible, seniority, ..Queue::default() };
        let key = self.insert_for_user(origin, within, queue);
        self.table[within.0].children.push(key);
        self.rerank(self[within].children[0]);
        key
    }

    /// One for each queue, from `within` up, that limits this user.
    pub(super) fn provide_user_limits(&mut self, within: QueueKey, user: UserKey, name: &Name) -> UserLimitKeys {
        let mut keys =
            UserLimitKeys::from_iter(self.lineage(within).filter(|key| self[*key].rules.per_user.binds(name)));
        for key in &mut keys {
            let (origin, limits) = (Origin::UserLimit { user, within: *key }, &self[*key].rules.per_user);
            let (max, max_running_apps) = (limits.max.clone(), limits.max_running_apps_of(name));
            let rules = QueueRules { max, max_running_apps, ..QueueRules::default() };
            *key = match self.by_origin.get(&origin) {
                Some(known) => *known,
                None => self.insert_for_user(origin, *key, Queue { rules, ..Queue::default() }),
            };
        }
        keys
    }

    fn insert_for_user(&mut self, origin: Origin, within: QueueKey, queue: Queue) -> QueueKey {
        let mut queue = Queue { origin, path: self[within].path.clone(), ..queue };
        queue.max = self.compute_max(&queue);
        let key = QueueKey(self.table.insert(queue));
        self.by_origin.insert(origin, key);
        key
    }

    /// Takes an application that is in no line out of a queue or a user's limit. A user's goes with its last one.
    pub(super) fn remove_app(&mut self, key: QueueKey, app: AppKey) {
        let queue = &mut self.table[key.0];
        queue.apps.remove(&app);
        if !queue.apps.is_empty() || self.by_origin.remove(&queue.origin).is_none() {
            return;
        }
        let queue = self.table.remove(key.0);
        assert!(queue.rank.is_none() && queue.claimed().cores == 0, "{queue:?} has no applications");
        if let Some(parent) = queue.parent {
            self.table[parent.0].children.retain(|child| *child != key);
            if let [only] = self[parent].children[..] {
                self.rerank(only);
            }
        }
    }

    pub(super) fn add_app(&mut self, key: QueueKey, app: AppKey) {
        self.table[key.0].apps.insert(app);
    }

    /// Does nothing for a queue that is gone, or is no user's.
    pub(super) fn update_recent_use(&mut self, key: QueueKey, of_user: impl Fn(UserKey) -> RecentUse) {
        let Some(user) = self.table.get(key.0).and_then(Queue::user) else { return };
        self.table[key.0].recent_use = of_user(user);
        if self.has_rival_users(key) {
            self.rerank(key);
        }
    }

    /// Whether this is a user's queue, and not the only member of its parent.
    pub(super) fn has_rival_users(&self, key: QueueKey) -> bool {
        matches!(self[key].origin, Origin::User { within, .. } if self[within].children.len() > 1)
    }

    /// The named queue that this is, or that this user's queue or limit belongs to.
    pub(super) fn named_of(&self, key: QueueKey) -> QueueKey {
        match self[key].origin {
            Origin::User { within, .. } | Origin::UserLimit { within, .. } => within,
            Origin::File | Origin::Retired | Origin::OnDemand => key,
        }
    }

    pub(super) fn key(&self, path: &str) -> Option<QueueKey> {
        self.by_path.get(path).copied()
    }

    /// The tree, with the users' queues. Parents come first.
    pub(super) fn iter(&self) -> impl DoubleEndedIterator<Item = (QueueKey, &Queue)> {
        self.with_user_limits().filter(|(_, queue)| !matches!(queue.origin, Origin::UserLimit { .. }))
    }

    /// Parents first.
    pub(super) fn named(&self) -> impl Iterator<Item = (QueueKey, &Queue)> {
        self.with_user_limits().take(self.by_path.len())
    }

    pub(super) fn with_user_limits(&self) -> impl DoubleEndedIterator<Item = (QueueKey, &Queue)> {
        self.table.iter().map(|(key, queue)| (QueueKey(key), queue))
    }

    /// Every key is below this.
    pub(super) fn end_of_keys(&self) -> usize {
        self.table.iter().next_back().map_or(0, |(last, _)| last + 1)
    }

    /// `key`, its parent, and so on up to the root.
    pub(super) fn lineage(&self, key: QueueKey) -> impl Iterator<Item = QueueKey> {
        iter::successors(Some(key), |key| self[*key].parent)
    }

    /// The queue's own `max_driver_share`, or that of the nearest one above it.
    pub(super) fn driver_share(&self, key: QueueKey) -> f64 {
        self.lineage(self.named_of(key))
            .find_map(|key| self[key].rules.max_driver_share)
            .unwrap_or(DEFAULT_DRIVER_SHARE)
    }

    /// The resource in which the queue would be below its minimum with this `usage`.
    pub(super) fn unmet_minimum(&self, key: QueueKey, usage: &Amounts) -> Option<ResourceKind> {
        let unmet = self[key].contender(usage).unmet_guarantee(self[self[key].parent?].policy, &self.cluster);
        unmet.map(|guarantee| guarantee.kind.clone())
    }

    pub(super) fn cluster(&self) -> &Amounts {
        &self.cluster
    }

    /// Edits all that an application counts towards: its queue, each one above that, and the limits on its user. A
    /// change of usage must be followed by [`Self::rerank`].
    pub(super) fn edit_sums(&mut self, app: &App, mut edit: impl FnMut(&mut Queue)) {
        self.edit_lineage(app.queue, &mut edit);
        for key in &app.user_limits {
            edit(&mut self.table[key.0]);
        }
    }

    fn edit_lineage(&mut self, key: QueueKey, mut edit: impl FnMut(&mut Queue)) {
        let mut next = Some(key);
        while let Some(key) = next {
            let queue = &mut self.table[key.0];
            edit(queue);
            next = queue.parent;
        }
    }

    /// One of the queue's applications changed its demand.
    pub(super) fn replace_demand(&mut self, key: QueueKey, mut old: Amounts, mut new: Amounts) {
        self.edit_lineage(key, |queue| {
            queue.asked += &new;
            queue.asked -= &old;
            new = queue.max.cap(&queue.asked);
            old = std::mem::replace(&mut queue.demand, new.clone());
        });
    }

    /// An ask in the queue changed the shape that it waits for, began to wait or stopped.
    pub(super) fn replace_shape(&mut self, key: QueueKey, old: Option<&Amounts>, new: Option<&Amounts>) {
        self.edit_lineage(key, |queue| {
            if let Some(shape) = old {
                let asks = queue.shapes.get_mut(shape).expect("a waiting shape is counted");
                *asks -= 1;
                if *asks == 0 {
                    queue.shapes.remove(shape);
                }
            }
            if let Some(shape) = new {
                *queue.shapes.entry(shape.clone()).or_default() += 1;
            }
        });
    }

    /// Takes one application out of the queue's line and puts one in. [`Self::rerank`] must follow.
    pub(super) fn replace_app(&mut self, key: QueueKey, old: Option<(Rank, AppKey)>, new: Option<(Rank, AppKey)>) {
        if old == new {
            return;
        }
        if let Some((rank, app)) = old {
            self.table[key.0].move_member(Member::App(app), Some(rank), None);
        }
        if let Some((rank, app)) = new {
            self.table[key.0].move_member(Member::App(app), None, Some(rank));
        }
    }

    /// Moves the queue and each one above it in its parent's line.
    pub(super) fn rerank(&mut self, mut key: QueueKey) {
        while let Some(parent) = self[key].parent {
            let to = self.compute_rank(key, parent);
            let from = std::mem::replace(&mut self.table[key.0].rank, to);
            if from != to {
                self.table[parent.0].move_member(Member::Queue(key), from, to);
            }
            key = parent;
        }
    }

    fn compute_rank(&self, key: QueueKey, parent: QueueKey) -> Option<Rank> {
        let queue = &self[key];
        if queue.line.is_empty() {
            return None;
        }
        // A queue's only user need not move in its line at each grant.
        if queue.user().is_some() && self[parent].children.len() == 1 {
            return Some(Rank::ALONE);
        }
        Some(queue.contender(&queue.claimed()).rank(self[parent].policy, &self.cluster))
    }

    /// Forgets who was passed over. Within a round room only shrinks, so nobody needs a second look.
    pub(super) fn start_round(&mut self) {
        self.round += 1;
    }

    /// The first member in line that has not been passed over in this round.
    pub(super) fn next_in_line(&self, key: QueueKey) -> Option<Place> {
        let queue = &self[key];
        match queue.passed.filter(|(round, _)| *round == self.round) {
            None => queue.line.first(),
            Some((_, passed)) => queue.line.range((Bound::Excluded(passed), Bound::Unbounded)).next(),
        }
        .copied()
    }

    pub(super) fn pass_over(&mut self, key: QueueKey, place: Place) {
        self.table[key.0].passed = Some((self.round, place));
    }

    pub(super) fn check_order(&self) {
        for (key, queue) in self.iter() {
            let Some(parent) = queue.parent else { continue };
            assert_eq!(queue.rank, self.compute_rank(key, parent));
            assert!(queue.rank.is_none_or(|rank| self[parent].line.contains(&(rank, Member::Queue(key)))));
        }
    }
}

impl Index<QueueKey> for Queues {
    type Output = Queue;

    fn index(&self, key: QueueKey) -> &Queue {
        &self.table[key.0]
    }
}
