//! Why an application lacks executors, from the same checks that refuse them.

mod rivals;

use std::collections::{BTreeMap, BTreeSet};

use hearth_common::model::application::Count;
use hearth_common::model::ids::ProfileId;
use hearth_common::model::resources::ResourceKind;
use hearth_common::model::user::Name;
use hearth_common::view::waiting::{WaitReason, Waiting};

use super::amounts::{Amounts, narrow_u32};
use super::app::Phase;
use super::keys::{AppKey, AskKey};
use super::ledger::{Kind, Ledger, Limit};
use super::queues::{Origin, Queue};

/// The asks that hold fewer executors than they want. An ask for all that there is counts as met once it has that.
pub(super) fn unmet(ledger: &Ledger, app: AppKey) -> impl Iterator<Item = AskKey> {
    ledger.apps[app].ask_keys(app).filter(|key| {
        let ask = &ledger[*key];
        let has_all_there_is = ask.total == Count::All && ask.held > 0 && ask.missing == 0 && !ask.paused;
        ask.total.exceeds(ask.held) && !has_all_there_is
    })
}

pub(super) fn is_hopeless(ledger: &Ledger, key: AskKey) -> bool {
    ledger[key].capacity < ledger[key].gang_size().max(1)
}

pub(super) fn why(ledger: &Ledger, key: AskKey) -> Waiting {
    let ask = &ledger[key];
    let reasons = if is_hopeless(ledger, key) {
        impossibilities(ledger, key)
    } else {
        [shortages(ledger, key), limits(ledger, key), rivals::reasons(ledger, key), progress(ledger, key)].concat()
    };
    Waiting {
        profile: ProfileId(narrow_u32(key.profile)),
        held: ask.held,
        missing: ask.total.less(ask.held).number(),
        resources: ask.shape.to_resources(),
        reasons,
    }
}

fn impossibilities(ledger: &Ledger, key: AskKey) -> Vec<WaitReason> {
    let (app, ask) = (&ledger.apps[key.app], &ledger[key]);
    if ledger.workers.count() == 0 {
        return vec![WaitReason::NoWorkers];
    }
    if ask.capacity > 0 {
        let gang = WaitReason::GangTooLarge { wanted: ask.gang_size(), capacity: ask.capacity };
        let per_node = ledger.most_per_node(key).map(|most| WaitReason::PerNode { most });
        return [gang].into_iter().chain(per_node).collect();
    }
    let mut reasons = Vec::new();
    for resource in ask.shape.kinds() {
        let needed = resource.quantity(ask.shape.get(&resource));
        let largest = resource.quantity(ledger.workers.sizes().map(|size| size.get(&resource)).max().unwrap_or(0));
        if largest < needed {
            reasons.push(WaitReason::TooLarge { resource, needed, largest });
        }
    }
    let workers = || ledger.workers.iter().map(|(_, worker)| worker);
    for (key, values) in &ask.constraints.require {
        if !workers().any(|worker| worker.labels.get(key).is_some_and(|value| values.contains(value))) {
            reasons.push(WaitReason::NoWorkerHasLabel { label: label(key, values) });
        }
    }
    if workers().all(|worker| worker.is_among(&ask.constraints.excluded_nodes)) {
        reasons.push(WaitReason::AllExcluded);
    }
    if reasons.is_empty() && ledger.hosting(key).workers == 0 {
        let otherwise_suited = workers().filter(|it| it.capacity.covers(&ask.shape) && it.meets(&ask.constraints));
        reasons.push(match narrow_u32(otherwise_suited.count()) {
            0 if ledger.workers.hosting_by_size(&ask.shape, true).workers == 0 => WaitReason::NoWorkerHasAll,
            0 => WaitReason::NoWorkerMeetsConstraints,
            workers => WaitReason::NoWorkerServesUsers { workers },
        });
    }
    for (limit, user) in stated_limits(ledger, key.app) {
        if let Some((resource, max)) = limit.max.passed_by(&Amounts::NOTHING, &ask.shape) {
            let (queue, max, resource) = (limit.name().to_owned(), resource.quantity(max), resource.clone());
            reasons.push(match user {
                None => WaitReason::AboveQueueMaximum { queue, resource, max },
                Some(_) => WaitReason::AboveUserMaximum { queue, resource, max },
            });
        }
    }
    if let Some(total) = app.total_cores
        && app.most_cores() < ask.shape.cores
    {
        reasons.push(WaitReason::AboveTotalCores { total });
    }
    reasons
}

/// The limits on the application that the queue file states, each with the user if it is one for each user. Those of a
/// user's own queue only repeat these.
fn stated_limits(ledger: &Ledger, app: AppKey) -> impl Iterator<Item = (&Queue, Option<&Name>)> {
    ledger.queues_over(app).map(|key| &ledger.queues[key]).filter_map(|queue| match queue.origin {
        Origin::File | Origin::Retired | Origin::OnDemand => Some((queue, None)),
        Origin::UserLimit { user, .. } => Some((queue, Some(ledger.usage.name(user)))),
        Origin::User { .. } => None,
    })
}

/// As `--require` takes it.
fn label(key: &str, values: &BTreeSet<String>) -> String {
    format!("{key}={}", Vec::from_iter(values.iter().map(String::as_str)).join(","))
}

/// Counts each worker under the first thing that rules it out.
fn shortages(ledger: &Ledger, key: AskKey) -> Vec<WaitReason> {
    let ask = &ledger[key];
    let mut lacking: BTreeMap<ResourceKind, (u32, u128)> = BTreeMap::new();
    let mut unlabelled: BTreeMap<String, u32> = BTreeMap::new();
    let (mut draining, mut excluded, mut hosting, mut crowded, mut reserved) = (0, 0, 0, 0, 0);
    let mut for_administrators = 0;
    for (worker_key, worker) in ledger.workers.iter() {
        let free = worker.free();
        if worker.draining {
            draining += 1;
        } else if !worker.serves(ask.is_privileged) {
            for_administrators += 1;
        } else if ask.excludes(worker) {
            excluded += 1;
        } else if let Some((key, values)) = ask.constraints.unmet_label(&worker.labels) {
            *unlabelled.entry(label(key, values)).or_default() += 1;
        } else if ask.elastic && ledger.held_on(key, worker_key) > 0 {
            hosting += 1;
        } else if ask.could_run_on(worker)
            && ledger.most_on(key, worker_key, &Default::default(), |it| it.promise().is_none()) == 0
        {
            crowded += 1;
        } else if let Some(kind) = ask.shape.saturating_sub(&free).kinds().last() {
            let amount = free.get(&kind);
            let (workers, largest) = lacking.entry(kind).or_default();
            (*workers, *largest) = (*workers + 1, amount.max(*largest));
        } else if !worker.offered.covers(&ask.shape)
            && !ledger.plans_on(Limit::Worker(worker_key)).any(|it| it.ask == key && it.promise().is_some())
        {
            reserved += 1;
        }
    }
    let lacking = lacking.into_iter().map(|(resource, (workers, largest))| WaitReason::Lacking {
        largest_free: resource.quantity(largest),
        resource,
        workers,
    });
    let others = [
        (draining, WaitReason::Draining { workers: draining }),
        (for_administrators, WaitReason::ForAdministrators { workers: for_administrators }),
        (excluded, WaitReason::Excluded { workers: excluded }),
        (hosting, WaitReason::AlreadyHosting { workers: hosting }),
        (crowded, WaitReason::AtPerNode { workers: crowded, most: ledger.most_per_node(key).unwrap_or(0) }),
        (reserved, WaitReason::ReservedForOthers { workers: reserved }),
    ];
    let unlabelled = unlabelled.into_iter().map(|(label, workers)| WaitReason::Unlabelled { workers, label });
    lacking
        .chain(unlabelled)
        .chain(others.into_iter().filter(|(workers, _)| *workers > 0).map(|(_, reason)| reason))
        .collect()
}

fn limits(ledger: &Ledger, key: AskKey) -> Vec<WaitReason> {
    let (app, ask) = (&ledger.apps[key.app], &ledger[key]);
    let need = ask.shape.times(ask.gang_missing().max(1).into());
    let mut reasons = Vec::new();
    for (limit, user) in stated_limits(ledger, key.app) {
        let queue = || limit.name().to_owned();
        if let Some((resource, max)) = limit.max.passed_by(&limit.used, &need) {
            let (used, max) = (resource.quantity(limit.used.get(resource)), resource.quantity(max));
            let (queue, resource) = (queue(), resource.clone());
            reasons.push(match user.cloned() {
                None => WaitReason::QueueAtMaximum { queue, resource, used, max },
                Some(user) => WaitReason::UserAtMaximum { user, queue, resource, used, max },
            });
        } else if ask.promised == 0 && !limit.admits(&need) {
            reasons.push(match user.cloned() {
                None => WaitReason::QueueHeldForOthers { queue: queue() },
                Some(user) => WaitReason::UserMaximumHeldForOthers { user, queue: queue() },
            });
        }
        if let Some(max) = limit.rules.max_running_apps
            && app.phase == Phase::HeldBack
            && limit.is_full_of_apps()
        {
            reasons.push(match user.cloned() {
                None => WaitReason::QueueAtMaxRunningApps { queue: queue(), max },
                Some(user) => WaitReason::UserAtMaxRunningApps { user, queue: queue(), max },
            });
        }
    }
    if ask.permits == Some(0) && app.phase == Phase::Running {
        let queue = ledger.queues[app.queue].name().to_owned();
        reasons.push(WaitReason::DriversAtShare {
            queue,
            percent: (ledger.queues.driver_share(app.queue) * 100.0).round() as u32,
        });
    }
    if let Some(total) = app.total_cores
        && app.cores_left() < need.cores
    {
        reasons.push(WaitReason::AtTotalCores { held: narrow_u32(app.used.cores), total });
    }
    reasons
}

/// What the scheduler is doing to meet the ask.
fn progress(ledger: &Ledger, key: AskKey) -> Vec<WaitReason> {
    let ask = &ledger[key];
    let mut reasons = Vec::new();
    let places = || ask.promises.iter().flat_map(|it| &ledger.promises[it].places).map(|it| &ledger.executors[*it]);
    let workers = BTreeSet::from_iter(places().map(|place| place.worker));
    if ask.is_gang() && ask.missing > 0 {
        let own = workers.iter().map(|worker| &ledger.workers[*worker]).filter(|it| !it.offered.covers(&ask.shape));
        let wanted = ask.gang_missing();
        let room =
            own.fold(ledger.room_for(key, wanted), |room, it| room + it.used.fitting(&ask.shape, &it.capacity, wanted));
        if room < wanted {
            reasons.push(WaitReason::GangIncomplete { wanted, room });
        }
    }
    if let Some(wait) = ledger.waits.of(key) {
        reasons.push(WaitReason::PreferredNodes { until: wait.until });
    }
    if !workers.is_empty() {
        reasons.push(WaitReason::Reserving {
            workers: narrow_u32(workers.len()),
            preempting: ask.promises.iter().any(|promise| ledger.promises[promise].kind == Kind::Preemption),
            latest_start: ask.promises.iter().filter_map(|promise| ledger.latest_start(*promise)).min(),
        });
    }
    reasons
}
