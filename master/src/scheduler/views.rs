//! The queues, as `hearth queues` shows them.

use hearth_common::resources::ResourceKind;
use hearth_common::view::{Amount, Policy, QueueView};

use super::amounts::{Amounts, Bounds, narrow_u32, narrow_u64};
use super::app::Phase;
use super::config::QueueConfig;
use super::keys::{Member, QueueKey};
use super::ledger::Ledger;
use super::queues::{Queue, Queues};
use super::shares::{SLACK, Sharer, Shares, divide};

const SHOWN: [ResourceKind; 2] = [ResourceKind::Cores, ResourceKind::Memory];

pub(super) fn live(ledger: &Ledger) -> Vec<QueueView> {
    let shares = Shares::new(ledger);
    let mut waiting = vec![0; ledger.queues.iter().len()];
    let (mut running, mut present) = (waiting.clone(), waiting.clone());
    for (_, app) in ledger.apps() {
        for queue in ledger.queues.lineage(app.queue) {
            present[queue.0] += 1;
            match (app.phase == Phase::Ended, app.executors.is_empty()) {
                (true, _) => {}
                (false, true) => waiting[queue.0] += 1,
                (false, false) => running[queue.0] += 1,
            }
        }
    }
    let shown = ledger.queues.iter().skip(1).filter(|(key, queue)| !queue.retired || present[key.0] > 0);
    let view = |(key, queue): (QueueKey, &Queue)| QueueView {
        running_apps: running[key.0],
        waiting_apps: waiting[key.0],
        ..view(queue, ledger.workers.total(), SHOWN.each_ref().map(|kind| shares.of(Member::Queue(key), kind)))
    };
    shown.map(view).collect()
}

/// The queues on an idle cluster, with the shares that they would have if every open one wanted all it may have.
pub(crate) fn steady(config: &QueueConfig, cluster: Amount) -> Vec<QueueView> {
    let cluster = Amounts { memory: cluster.memory.into(), ..Amounts::of_cores(cluster.cores.into()) };
    let mut queues = Queues::new(config, Default::default(), Policy::default(), cluster.clone());
    for key in queues.iter().filter(|(_, queue)| queue.open).map(|(key, _)| key).collect::<Vec<_>>() {
        queues.replace_demand(key, Amounts::NOTHING, cluster.clone());
    }
    let shares = SHOWN.each_ref().map(|kind| {
        let mut shares = vec![0.0; queues.iter().len()];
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
    let view = |(key, queue): (QueueKey, &Queue)| QueueView {
        demand: Amount::default(),
        ..view(queue, &cluster, shares.each_ref().map(|kind| kind[key.0]))
    };
    queues.iter().skip(1).map(view).collect()
}

fn view(queue: &Queue, cluster: &Amounts, share: [f64; 2]) -> QueueView {
    let amount = |[cores, memory]: [u128; 2]| Amount { cores: narrow_u32(cores), memory: narrow_u64(memory) };
    let bound = |bounds: &Bounds, otherwise: &Amounts| {
        amount(SHOWN.each_ref().map(|kind| bounds.get(kind).unwrap_or(otherwise.get(kind))))
    };
    QueueView {
        name: queue.path.clone(),
        weight: queue.rules.weight,
        policy: queue.policy,
        min: bound(&queue.min, &Amounts::NOTHING),
        max: bound(&queue.max, cluster),
        used: queue.used.to_view(),
        demand: queue.demand.to_view(),
        // Rounded down, so that the shares never add up to more than there is.
        fair_share: amount(share.map(|share| (share + SLACK) as u128)),
        max_running_apps: queue.rules.max_running_apps,
        running_apps: 0,
        waiting_apps: 0,
        preempt_after_seconds: queue.preempt_after.map(|after| after.as_secs_f64()),
        open: queue.open,
    }
}
