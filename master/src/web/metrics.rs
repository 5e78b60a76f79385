//! `/metrics`, in Prometheus's text format.

use std::collections::BTreeMap;
use std::fmt::Display;

use actix_web::HttpResponse;
use hearth_common::model::application::ApplicationState;
use hearth_common::model::executor::{ExecutorState, WorkerState};
use hearth_common::model::history::{AttemptState, Locality};
use hearth_common::model::quantity::Quantity;
use hearth_common::protocol::{Standing, call};
use hearth_common::view::masters::{MasterRole, MasterView, Quorum};
use hearth_common::view::problems::ProblemKind;
use hearth_common::view::{Amount, ClusterView, QueueView, WorkerView};
use prometheus::proto::{self, Bucket, Counter, Gauge, LabelPair, Metric, MetricFamily, MetricType};
use prometheus::{TEXT_FORMAT, TextEncoder};
use strum::VariantArray;

use super::context::Caller;
use super::error::HttpResult;
use crate::metrics::{Histogram, Metrics};

const PROBLEMS: &str = "Problems that `hearth status` lists, by kind.";

pub(super) async fn serve(caller: Caller) -> HttpResult<HttpResponse> {
    let (mut out, (standing, counts)) = (Exposition::default(), caller.metrics().await);
    write_standing(&mut out, &standing);
    // Only the leader gives the cluster's figures, so that a sum over all masters counts each once.
    if let Some(counts) = counts {
        let cluster = caller.call(call::overview()).await?;
        write_problems(&mut out, &cluster);
        write_masters(&mut out, &cluster.masters);
        write_workers(&mut out, &cluster.workers);
        write_queues(&mut out, &caller.call(call::queues()).await?);
        write_counts(&mut out, &counts);
    } else {
        out.family("problems", PROBLEMS, "kind", [(ProblemKind::NoLeader, u64::from(standing.leader.is_none()))]);
    }
    Ok(HttpResponse::Ok().content_type(format!("{TEXT_FORMAT}; charset=utf-8")).body(out.to_text()))
}

fn write_standing(out: &mut Exposition, standing: &Standing) {
    out.single("master_is_leader", "Whether this master leads.", standing.leads().into());
    out.single("master_has_leader", "Whether this master leads, or hears a leader.", standing.leader.is_some().into());
    let term = standing.term.map_or(0, |term| term.number);
    out.single("master_term", "The term that this master is in. Each election raises it.", term);
}

fn write_problems(out: &mut Exposition, ClusterView { problems, oldest_wait, .. }: &ClusterView) {
    let of_kind = |kind: &ProblemKind| (*kind, problems.iter().filter(|problem| problem.kind == *kind).count() as u64);
    out.family("problems", PROBLEMS, "kind", ProblemKind::VARIANTS.iter().map(of_kind));
    let seconds = oldest_wait.as_ref().map_or(0.0, |wait| wait.seconds);
    let help = "The longest that an application has now been waiting with no executor.";
    out.add("oldest_wait_seconds", help, MetricType::GAUGE, vec![sample(MetricType::GAUGE, seconds)]);
}

fn write_masters(out: &mut Exposition, masters: &[MasterView]) {
    let in_role = |role: &MasterRole| (*role, masters.iter().filter(|master| master.role == *role).count() as u64);
    out.family("masters", "Masters, by role.", "role", MasterRole::VARIANTS.iter().map(in_role));
    let to_spare = Quorum::of(masters).to_spare().max(0) as u64;
    out.single("masters_to_spare", "How many more masters can be lost with a majority left.", to_spare);
}

fn write_workers(out: &mut Exposition, workers: &[WorkerView]) {
    let in_state =
        |state: &WorkerState| (*state, workers.iter().filter(|worker| worker.state == *state).count() as u64);
    out.family("workers", "Workers, by state.", "state", WorkerState::VARIANTS.iter().map(in_state));

    let live = || workers.iter().filter(|worker| !worker.state.is_gone());
    let sum = |of: fn(&WorkerView) -> u64| live().map(of).fold(0, u64::saturating_add);
    out.single("cores", "Cores that workers offer.", sum(|worker| worker.cores.into()));
    out.single("cores_used", "Cores granted to executors.", sum(|worker| worker.cores_used.into()));
    out.single("drivers", "Detached jobs that workers drive.", sum(|worker| worker.drivers.into()));
    let silent = sum(|worker| worker.silent_since.is_some().into());
    out.single("workers_silent", "Workers that have been silent for half their timeout, and are not lost yet.", silent);
    out.single("memory_bytes", "Memory that workers offer.", sum(|worker| worker.memory));
    out.single("memory_used_bytes", "Memory granted to executors.", sum(|worker| worker.memory_used));

    let mut named: BTreeMap<&str, (Quantity, Quantity)> = BTreeMap::new();
    for worker in live() {
        for (name, count) in &worker.resources {
            let (offered, used) = named.entry(name).or_default();
            *offered += *count;
            *used += worker.resources_used.get(name).copied().unwrap_or_default();
        }
    }
    let offered = named.iter().map(|(name, (offered, _))| (name, *offered));
    out.family("resources", "Named resources that workers offer.", "resource", offered);
    let used = named.iter().map(|(name, (_, used))| (name, *used));
    out.family("resources_used", "Named resources granted to executors.", "resource", used);
}

fn write_queues(out: &mut Exposition, queues: &[QueueView]) {
    let mut amounts = |name: &str, meaning: &str, of: fn(&QueueView) -> Amount| {
        let cores = queues.iter().map(|queue| (&queue.name, of(queue).cores));
        out.family(&format!("queue_{name}_cores"), &format!("Cores that a queue {meaning}."), "queue", cores);
        let memory = queues.iter().map(|queue| (&queue.name, of(queue).memory));
        out.family(&format!("queue_{name}_memory_bytes"), &format!("Memory that a queue {meaning}."), "queue", memory);
    };
    amounts("used", "holds", |queue| queue.used);
    amounts("demand", "holds or wants", |queue| queue.demand);
    amounts("fair_share", "is due", |queue| queue.fair_share);
    amounts("min", "is guaranteed", |queue| queue.min);
    amounts("max", "may hold at most", |queue| queue.max);
    let running = queues.iter().map(|queue| (&queue.name, queue.running_apps));
    out.family("queue_running_applications", "Applications that run in a queue.", "queue", running);
    let waiting = queues.iter().map(|queue| (&queue.name, queue.waiting_apps));
    out.family("queue_waiting_applications", "Applications that wait in a queue.", "queue", waiting);
}

fn write_counts(out: &mut Exposition, metrics: &Metrics) {
    let (live, ended) = counts(ExecutorState::VARIANTS, &metrics.executors)
        .partition::<Vec<_>, _>(|(state, _)| matches!(state, ExecutorState::Launching | ExecutorState::Running));
    out.family("executors", "Executors that have not ended, by state.", "state", live);
    out.family("executors_ended_total", "Executors that have ended, by state.", "state", ended);

    let (ended, live) =
        counts(ApplicationState::VARIANTS, &metrics.applications).partition::<Vec<_>, _>(|(state, _)| state.is_over());
    out.family("applications", "Applications that have not ended, by state.", "state", live);
    out.family("applications_ended_total", "Applications that have ended, by state.", "state", ended);

    let ended = counts(AttemptState::VARIANTS, &metrics.attempts).filter(|(state, _)| *state != AttemptState::Running);
    out.family("task_attempts_total", "Attempts of tasks that have ended, by state.", "state", ended);
    let localities = counts(Locality::VARIANTS, &metrics.localities);
    out.family("task_locality_total", "Attempts of tasks that have ended, by locality.", "locality", localities);

    out.single("preemptions_total", "Executors that were preempted.", metrics.preemptions);
    out.single("workers_lost_total", "Workers that were lost.", metrics.workers_lost);
    let latency = "Time from when an application wants more executors until it is granted one.";
    out.histogram("scheduling_latency_seconds", latency, &metrics.scheduling_latency);
    out.histogram("scheduling_pass_seconds", "Time that a scheduling pass takes.", &metrics.pass_duration);
}

/// With zeros, so that a rate sees the first of each.
fn counts<K: Copy + Ord>(keys: &[K], counted: &BTreeMap<K, u64>) -> impl Iterator<Item = (K, u64)> {
    keys.iter().map(|key| (*key, counted.get(key).copied().unwrap_or(0)))
}

/// A number that a sample can hold.
trait Value {
    fn to_f64(self) -> f64;
}

impl Value for f64 {
    fn to_f64(self) -> f64 {
        self
    }
}

impl Value for u32 {
    fn to_f64(self) -> f64 {
        self.into()
    }
}

impl Value for u64 {
    fn to_f64(self) -> f64 {
        self as f64
    }
}

impl Value for Quantity {
    fn to_f64(self) -> f64 {
        Quantity::to_f64(self)
    }
}

/// The metrics of one scrape. A name that ends in `_total` is a counter, and any other a gauge.
#[derive(Default)]
struct Exposition(Vec<MetricFamily>);

impl Exposition {
    fn single(&mut self, name: &str, help: &str, value: u64) {
        self.add(name, help, kind(name), vec![sample(kind(name), value)]);
    }

    fn family(
        &mut self,
        name: &str,
        help: &str,
        label: &str,
        series: impl IntoIterator<Item = (impl Display, impl Value)>,
    ) {
        let mut samples = Vec::new();
        for (key, value) in series {
            let mut pair = LabelPair::default();
            pair.set_name(label.to_owned());
            pair.set_value(key.to_string());
            let mut labelled = sample(kind(name), value);
            labelled.set_label(vec![pair]);
            samples.push(labelled);
        }
        self.add(name, help, kind(name), samples);
    }

    fn histogram(&mut self, name: &str, help: &str, histogram: &Histogram) {
        let (mut buckets, mut cumulative) = (Vec::new(), 0);
        for (bound, count) in Histogram::BOUNDS.into_iter().zip(histogram.counts) {
            cumulative += count;
            let mut bucket = Bucket::default();
            bucket.set_upper_bound(bound);
            bucket.set_cumulative_count(cumulative);
            buckets.push(bucket);
        }
        let mut value = proto::Histogram::default();
        value.set_bucket(buckets);
        value.set_sample_count(histogram.counts.iter().sum());
        value.set_sample_sum(histogram.sum.as_secs_f64());
        let mut sample = Metric::default();
        sample.set_histogram(value);
        self.add(name, help, MetricType::HISTOGRAM, vec![sample]);
    }

    /// A family with no samples, such as the named resources of a cluster that has none, is left out.
    fn add(&mut self, name: &str, help: &str, kind: MetricType, samples: Vec<Metric>) {
        if samples.is_empty() {
            return;
        }
        let mut family = MetricFamily::default();
        family.set_name(format!("hearth_{name}"));
        family.set_help(help.to_owned());
        family.set_field_type(kind);
        family.set_metric(samples);
        self.0.push(family);
    }

    fn to_text(&self) -> String {
        TextEncoder::new().encode_to_string(&self.0).expect("each family has a name and a sample")
    }
}

fn kind(name: &str) -> MetricType {
    if name.ends_with("_total") { MetricType::COUNTER } else { MetricType::GAUGE }
}

fn sample(kind: MetricType, value: impl Value) -> Metric {
    let mut sample = Metric::default();
    if kind == MetricType::COUNTER {
        let mut counter = Counter::default();
        counter.set_value(value.to_f64());
        sample.set_counter(counter);
    } else {
        let mut gauge = Gauge::default();
        gauge.set_value(value.to_f64());
        sample.set_gauge(gauge);
    }
    sample
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_label_stays_one_value() {
        let mut out = Exposition::default();
        out.family("a", "A.", "queue", [("x\"} 1\n\\", 2_u64)]);
        assert_eq!(out.to_text().lines().last(), Some(r#"hearth_a{queue="x\"} 1\n\\"} 2"#));
    }

    #[test]
    fn buckets_are_cumulative() {
        let mut histogram = Histogram::default();
        for millis in [1, 1_000, 1_000_000] {
            histogram.observe(Duration::from_millis(millis));
        }
        let mut out = Exposition::default();
        out.histogram("a", "A.", &histogram);
        let text = out.to_text();
        for line in [r#"{le="0.001"} 1"#, r#"{le="600"} 2"#, r#"{le="+Inf"} 3"#, "_sum 1001.001", "_count 3"] {
            assert!(text.contains(line), "{line} is not in {text}");
        }
    }

    #[test]
    fn a_cluster_with_no_workers_has_gauges_and_counters_and_no_named_resources() {
        let mut out = Exposition::default();
        write_workers(&mut out, &[]);
        write_counts(&mut out, &Metrics { preemptions: 3, ..Metrics::default() });
        let text = out.to_text();
        assert!(text.contains("# TYPE hearth_cores gauge\nhearth_cores 0\n"), "{text}");
        assert!(text.contains("# TYPE hearth_preemptions_total counter\nhearth_preemptions_total 3\n"), "{text}");
        assert!(!text.contains("hearth_resources"), "{text}");
    }
}
