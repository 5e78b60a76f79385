//! Shares and the fair order. The tables' figures follow Apache Hadoop's `TestComputeFairShares`,
//! `TestSchedulingPolicy` and `TestDominantResourceFairnessPolicy`, and the rules of the classes that they test.

use hearth_common::model::resources::ResourceKind;
use hearth_common::view::Policy;

use crate::scheduler::amounts::Amounts;
use crate::scheduler::bounds::Bounds;
use crate::scheduler::rank::{Contender, Rank, Seniority};
use crate::scheduler::shares::{Sharer, divide};
use crate::scheduler::{Limit, Limits};

const ANY: f64 = 1e12;

/// A weight, a minimum, and the most that it can use.
type Entry = (f64, f64, f64);

fn shares(total: u32, entries: &[Entry]) -> Vec<f64> {
    divide(total.into(), &entries.iter().map(|&(weight, min, most)| Sharer { weight, min, most }).collect::<Vec<_>>())
}

/// Hadoop rounds to whole units, and upwards.
#[test]
fn shares_are_within_one_unit_of_hadoops() {
    let cases: &[(u32, &[Entry], &[u32])] = &[
        (40, &[(1.0, 0.0, ANY), (1.0, 0.0, ANY), (1.0, 0.0, ANY), (1.0, 0.0, ANY)], &[10, 10, 10, 10]),
        (40, &[(1.0, 0.0, 100.0), (1.0, 0.0, 50.0), (1.0, 0.0, 11.0), (1.0, 0.0, 3.0)], &[13, 13, 11, 3]),
        (40, &[(1.0, 20.0, ANY), (1.0, 18.0, ANY), (1.0, 0.0, ANY), (1.0, 2.0, ANY)], &[20, 18, 0, 2]),
        (45, &[(2.0, 0.0, ANY), (1.0, 0.0, ANY), (1.0, 0.0, ANY), (0.5, 0.0, ANY)], &[20, 10, 10, 5]),
        (45, &[(2.0, 0.0, 10.0), (1.0, 0.0, 11.0), (1.0, 0.0, 30.0), (0.5, 0.0, 20.0)], &[10, 11, 16, 8]),
        (45, &[(2.0, 20.0, ANY), (1.0, 0.0, ANY), (1.0, 5.0, ANY), (0.5, 15.0, ANY)], &[20, 5, 5, 15]),
        (
            40000000,
            &[(1.0, 0.0, ANY), (1.0, 0.0, ANY), (1.0, 0.0, ANY), (1.0, 0.0, ANY)],
            &[10000000, 10000000, 10000000, 10000000],
        ),
        (40, &[], &[]),
        (10, &[(1.0, 0.0, ANY), (1.0, 0.0, ANY), (1.0, 0.0, ANY)], &[4, 4, 4]),
        (100, &[(1.0, 0.0, 10.0), (1.0, 0.0, 20.0)], &[10, 20]),
        (40, &[(0.0, 10.0, ANY), (1.0, 0.0, ANY), (1.0, 0.0, ANY)], &[10, 15, 15]),
        (40, &[(1.0, 10.0, 0.0), (1.0, 0.0, ANY), (1.0, 0.0, ANY)], &[0, 20, 20]),
        (40, &[(1.0, 30.0, 10.0), (1.0, 0.0, ANY)], &[10, 30]),
    ];
    for (total, entries, expected) in cases {
        let shares = shares(*total, entries);
        assert_eq!(shares.len(), expected.len());
        let is_near = |(share, expected): (&f64, &u32)| (share - f64::from(*expected)).abs() < 1.0;
        assert!(shares.iter().zip(*expected).all(is_near), "{entries:?} gave {shares:?}");
    }
}

#[test]
fn unlike_hadoops_they_never_exceed_the_total() {
    assert_eq!(shares(10, &[(1.0, 8.0, ANY), (1.0, 8.0, ANY)]), [5.0, 5.0]);
    assert_eq!(shares(12, &[(1.0, 12.0, ANY), (9.0, 4.0, ANY), (1.0, 0.0, ANY)]), [9.0, 3.0, 0.0]);
}

#[test]
fn weight_0_shares_what_nobody_else_wants() {
    assert_eq!(shares(10, &[(1.0, 0.0, 4.0), (0.0, 0.0, ANY), (0.0, 0.0, 1.0)]), [4.0, 5.0, 1.0]);
}

#[test]
fn random_shares_are_max_min_fair() {
    for seed in 0..500 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut below = |bound| f64::from(random.u32(..bound));
        let entries: Vec<Entry> = (0..1 + seed % 6).map(|_| (below(8) / 2.0, below(3) * below(9), below(60))).collect();
        let total = below(100);
        let shares = shares(total as u32, &entries);
        let wanted: f64 = entries.iter().map(|(_, _, most)| most).sum();
        assert!((shares.iter().sum::<f64>() - total.min(wanted)).abs() < 1e-6, "seed {seed}");
        let all = || entries.iter().zip(&shares);
        for ((weight, _, most), share) in all() {
            assert!(*share <= most + 1e-6, "seed {seed}");
            let is_ahead = |((their_weight, min, _), theirs): (&Entry, &f64)| {
                *theirs > min + 1e-6 && theirs * weight > share * their_weight + 1e-6
            };
            assert!(*share > most - 1e-6 || !all().any(is_ahead), "seed {seed}");
        }
    }
}

/// Amounts are memory, then cores.
fn rank(policy: Policy, cluster: [u64; 2], [usage, min, demand]: [[u64; 2]; 3], weight: f64, arrival: u64) -> Rank {
    let amounts = |[memory, cores]: [u64; 2]| Amounts { memory: memory.into(), ..Amounts::of_cores(cores.into()) };
    let min =
        Limits([(ResourceKind::Memory, Limit::Amount(min[0])), (ResourceKind::Cores, Limit::Amount(min[1]))].into());
    let min = Bounds::new(&min, &amounts(cluster));
    Contender {
        usage: &amounts(usage),
        demand: &amounts(demand),
        min: Some(&min),
        weight,
        priority: 0,
        seniority: Seniority { arrival, ..Seniority::default() },
        place: arrival,
        recent_use: Default::default(),
    }
    .rank(policy, &amounts(cluster))
}

fn fair_rank((usage, min, demand, weight, arrival): (u64, u64, u64, f64, u64)) -> Rank {
    rank(Policy::Fair, [0, 1000], [[0, usage], [0, min], [0, demand]], weight, arrival)
}

/// Those with no demand stand in no line at all. `fair_order` has that case.
#[test]
fn the_first_of_each_pair_goes_first_under_fair() {
    let cases = [
        ((50, 100, 1000, 1.0, 0), (8, 10, 1000, 1.0, 0)),
        ((50, 100, 1000, 1.0, 0), (1, 0, 1000, 1.0, 0)),
        ((10, 0, 1000, 1.0, 0), (20, 100, 20, 1.0, 0)),
        ((30, 0, 1000, 2.0, 0), (20, 0, 1000, 1.0, 0)),
        ((500, 0, 1000, 1.0, 0), (0, 0, 1000, 0.0, 0)),
        ((2, 0, 1000, 0.0, 0), (4, 0, 1000, 0.0, 0)),
        ((5, 10, 1000, 1.0, 2), (50, 100, 1000, 1.0, 1)),
        ((5, 0, 1000, 1.0, 1), (5, 0, 1000, 1.0, 2)),
    ];
    for (first, second) in cases {
        assert!(fair_rank(first) < fair_rank(second), "{first:?} and {second:?}");
    }
}

#[test]
fn the_fair_order_is_transitive() {
    let mut grid = Vec::new();
    for (usage, weight) in [0, 2, 4].into_iter().flat_map(|usage| [0.0, 1.0, 2.0].map(|weight| (usage, weight))) {
        grid.extend((1..=3).map(|arrival| fair_rank((usage, 0, 4, weight, arrival))));
    }
    for (a, b) in grid.iter().flat_map(|a| grid.iter().map(move |b| (a, b))) {
        assert_eq!(a.cmp(b), b.cmp(a).reverse());
        assert!(grid.iter().all(|c| a > b || b > c || a <= c));
    }
}

#[test]
fn the_first_of_each_pair_goes_first_under_drf() {
    let cases = [
        ([8000, 4], ([1000, 1], [0, 0], 1.0), ([2000, 1], [0, 0], 1.0)),
        ([8000, 8], ([4000, 3], [0, 0], 1.0), ([2000, 5], [0, 0], 1.0)),
        ([8000, 8], ([2000, 5], [0, 6], 1.0), ([4000, 3], [0, 0], 1.0)),
        ([8000, 100], ([2000, 5], [0, 0], 1.0), ([4000, 3], [0, 0], 1.0)),
        ([8000, 100], ([2000, 5], [3000, 6], 1.0), ([4000, 3], [5000, 4], 1.0)),
        ([8000, 8], ([3000, 1], [0, 0], 2.0), ([2000, 1], [0, 0], 1.0)),
        ([8000, 8], ([1000, 3], [0, 0], 2.0), ([1000, 2], [0, 0], 1.0)),
        ([8000, 8], ([1000, 3], [0, 0], 2.0), ([2000, 1], [0, 0], 1.0)),
        ([8000, 8], ([3000, 1], [0, 0], 2.0), ([1000, 2], [0, 0], 1.0)),
        ([4000, 5], ([1000, 2], [0, 0], 1.0), ([2000, 1], [0, 0], 1.0)),
        ([8000, 6], ([2000, 1], [0, 0], 1.0), ([1000, 2], [0, 0], 1.0)),
        ([8000, 8], ([1000, 1], [0, 0], 1.0), ([4000, 1], [2000, 0], 1.0)),
    ];
    for (cluster, first, second) in cases {
        let rank = |(usage, min, weight)| rank(Policy::Drf, cluster, [usage, min, cluster], weight, 0);
        assert!(rank(first) < rank(second), "{first:?} and {second:?}");
    }
}
