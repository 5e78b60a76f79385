//! The queues, as `hearth queues` shows them.

use std::collections::BTreeMap;
use std::time::Duration;

use hearth_common::model::quantity::Quantity;
use hearth_common::model::resources::{ResourceKind, Resources};
use hearth_common::view::{Amount, Policy, QueueResource, QueueView};

use super::access;
use super::amounts::{Amounts, narrow_u32, narrow_u64};
use super::app::Phase;
use super::config::QueueConfig;
use super::keys::{Member, QueueKey};
use super::ledger::Ledger;
use super::queues::{Origin, Queue, Queues};
use super::rules::{Limits, PreemptAfter};
use super::shares::{SLACK, Sharer, Shares, divide};

const SHOWN: [ResourceKind; 2] = [ResourceKind::Cores, ResourceKind::Memory];
/// The count assumed of a named resource that the cluster lacks, so that percentages of it read as themselves.
const NOTIONAL_COUNT: u128 = 100 * Quantity::PER_ID as u128;

pub(super) fn live(ledger: &Ledger) -> Vec<QueueView> {
    let shares = Shares::new(ledger);
    let mut waiting = vec![0; ledger.queues.end_of_keys()];
    let mut running = waiting.clone();
    for (_, app) in ledger.apps() {
        for queue in ledger.queues.lineage(app.queue) {
            match (app.phase == Phase::Ended, app.executors.is_empty()) {
                (true, _) => {}
                (false, true) => waiting[queue.0] += 1,
                (false, false) => running[queue.0] += 1,
            }
        }
    }
    let shown = ledger.queues.named().skip(1).filter(|(_, queue)| queue.origin == Origin::File || queue.present > 0);
    let view = |(key, _): (QueueKey, &Queue)| QueueView {
        running_apps: running[key.0],
        waiting_apps: waiting[key.0],
        ..view(
            &ledger.queues,
            key,
            ledger.workers.total(),
            SHOWN.each_ref().map(|kind| shares.of(Member::Queue(key), kind)),
        )
    };
    shown.map(view).collect()
}

/// The queues on an idle cluster, with the shares that they would have if every open one wanted all it may have.
pub(crate) fn steady(config: &QueueConfig, cluster: &Resources) -> Vec<QueueView> {
    let mut cluster = Amounts::from(cluster);
    for name in
        config.queues().values().flat_map(|rules| [&rules.min, &rules.max, &rules.per_user.max]).flat_map(Limits::names)
    {
        cluster.named.entry(name.clone()).or_insert(NOTIONAL_COUNT);
    }
    let mut queues = Queues::new(config, Default::default(), Policy::default(), cluster.clone());
    for key in queues.iter().filter(|(_, queue)| queue.open).map(|(key, _)| key).collect::<Vec<_>>() {
        queues.replace_demand(key, Amounts::NOTHING, cluster.clone());
    }
    let shares = SHOWN.each_ref().map(|kind| {
        let mut shares = vec![0.0; queues.end_of_keys()];
        for (key, queue) in queues.iter() {
            if queue.parent.is_none() {
                shares[key.0] = queue.demand.get(kind).min(cluster.get(kind)) as f64;
            }
            let sharers: Vec<Sharer> = queue.children.iter().map(|child| Sharer::of(&queues[*child], kind)).collect();
            for (child, share) in queue.children.iter().zip(divide(shares[key.0], &sharers)) {
                shares[child.0] = share;
            }
        }
        shares
    });
    let view = |(key, _): (QueueKey, &Queue)| QueueView {
        demand: Amount::default(),
        resources: named_resources(&queues, key, &Amounts::NOTHING),
        ..view(&queues, key, &cluster, shares.each_ref().map(|kind| kind[key.0]))
    };
    queues.iter().skip(1).map(view).collect()
}

fn view(queues: &Queues, key: QueueKey, cluster: &Amounts, share: [f64; 2]) -> QueueView {
    let queue = &queues[key];
    let amount = |[cores, memory]: [u128; 2]| Amount { cores: narrow_u32(cores), memory: narrow_u64(memory) };
    // A queue with no minimum is never below it.
    let has_minimum = queue.rules.min.0.values().any(|limit| !limit.is_zero());
    let preempt_after = PreemptAfter {
        below_minimum: queue.preempt_after.below_minimum.filter(|_| has_minimum),
        ..queue.preempt_after
    };
    let seconds =
        |after: Option<Duration>| after.filter(|after| *after < Duration::MAX).map(|after| after.as_secs_f64());
    QueueView {
        name: queue.path.clone(),
        weight: queue.rules.weight,
        policy: queue.policy,
        min: amount(SHOWN.each_ref().map(|kind| queue.min.get(kind).unwrap_or(0))),
        max: amount(SHOWN.each_ref().map(|kind| least_max(queues, key, kind).unwrap_or(cluster.get(kind)))),
        used: queue.used.to_view(),
        demand: queue.demand.to_view(),
        // Rounded down, so that the shares never add up to more than there is.
        fair_share: amount(share.map(|share| (share + SLACK) as u128)),
        resources: named_resources(queues, key, &queue.demand),
        max_running_apps: queue.rules.max_running_apps,
        max_driver_share: queues.driver_share(key),
        running_apps: 0,
        waiting_apps: 0,
        preempt_after_seconds: seconds(preempt_after.shortest()),
        preempt_below_minimum_seconds: seconds(preempt_after.below_minimum),
        preempt_below_share_seconds: seconds(preempt_after.below_share),
        preemptible: queues.lineage(key).all(|key| queues[key].rules.preemptible),
        open: queue.open,
        on_demand: queue.origin == Origin::OnDemand,
        submit: access::submitters(queues, key).entries(),
        admin: access::admins(queues, key).entries(),
        max_running_apps_per_user: queues
            .lineage(key)
            .filter_map(|key| queues[key].rules.per_user.max_running_apps)
            .min(),
        max_per_user: queues
            .max_per_user(key)
            .iter()
            .map(|(kind, max)| (kind.to_string(), kind.quantity(max)))
            .collect(),
    }
}

fn least_max(queues: &Queues, key: QueueKey, kind: &ResourceKind) -> Option<u128> {
    queues.lineage(key).filter_map(|key| queues[key].max.get(kind)).min()
}

fn named_resources(queues: &Queues, key: QueueKey, demand: &Amounts) -> BTreeMap<String, QueueResource> {
    let queue = &queues[key];
    let bounds = queues.lineage(key).flat_map(|key| queues[key].max.iter()).chain(queue.min.iter());
    let kinds = bounds.map(|(kind, _)| kind.clone()).chain(queue.used.kinds()).chain(demand.kinds());
    let counts = |kind: ResourceKind| QueueResource {
        min: kind.quantity(queue.min.get(&kind).unwrap_or(0)),
        max: least_max(queues, key, &kind).map(|max| kind.quantity(max)),
        used: kind.quantity(queue.used.get(&kind)),
        demand: kind.quantity(demand.get(&kind)),
    };
    kinds.filter(|kind| !SHOWN.contains(kind)).map(|kind| (kind.to_string(), counts(kind))).collect()
}
