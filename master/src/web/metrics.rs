//! `/metrics`, in Prometheus's text format.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};

use actix_web::HttpResponse;
use actix_web::web::Data;
use hearth_common::application::ApplicationState;
use hearth_common::executor::{ExecutorState, WorkerState};
use hearth_common::history::{AttemptState, Locality};
use hearth_common::view::{Amount, QueueView, WorkerView};

use super::context::WebContext;
use super::error::HttpResult;
use crate::metrics::{Histogram, Metrics};

pub(super) async fn serve(context: Data<WebContext>) -> HttpResult<HttpResponse> {
    let (workers, queues) = (context.cluster().await?.workers, context.queues().await?);
    let metrics = context.handle.metrics().await?;
    let text = fmt::from_fn(|out| {
        let mut out = Exposition(out);
        write_workers(&mut out, &workers)?;
        write_queues(&mut out, &queues)?;
        write_counts(&mut out, &metrics)
    });
    Ok(HttpResponse::Ok().content_type("text/plain; version=0.0.4; charset=utf-8").body(text.to_string()))
}

fn write_workers(out: &mut Exposition, workers: &[WorkerView]) -> fmt::Result {
    let in_state = |state: &WorkerState| (*state, workers.iter().filter(|worker| worker.state == *state).count());
    out.family("workers", "Workers, by state.", "state", WorkerState::ALL.iter().map(in_state))?;

    let live = || workers.iter().filter(|worker| worker.state != WorkerState::Lost);
    let sum = |of: fn(&WorkerView) -> u64| live().map(of).fold(0, u64::saturating_add);
    out.single("cores", "Cores that workers offer.", sum(|worker| worker.cores.into()))?;
    out.single("cores_used", "Cores granted to executors.", sum(|worker| worker.cores_used.into()))?;
    out.single("memory_bytes", "Memory that workers offer.", sum(|worker| worker.memory))?;
    out.single("memory_used_bytes", "Memory granted to executors.", sum(|worker| worker.memory_used))?;

    let mut named: BTreeMap<&str, (u64, u64)> = BTreeMap::new();
    for worker in live() {
        for (name, count) in &worker.resources {
            let (offered, used) = named.entry(name).or_default();
            *offered += u64::from(*count);
            *used += worker.resources_used.get(name).copied().map_or(0, u64::from);
        }
    }
    let offered = named.iter().map(|(name, (offered, _))| (name, offered));
    out.family("resources", "Named resources that workers offer.", "resource", offered)?;
    let used = named.iter().map(|(name, (_, used))| (name, used));
    out.family("resources_used", "Named resources granted to executors.", "resource", used)
}

fn write_queues(out: &mut Exposition, queues: &[QueueView]) -> fmt::Result {
    let mut amounts = |name: &str, meaning: &str, of: fn(&QueueView) -> Amount| {
        let cores = queues.iter().map(|queue| (&queue.name, of(queue).cores));
        out.family(&format!("queue_{name}_cores"), &format!("Cores that a queue {meaning}."), "queue", cores)?;
        let memory = queues.iter().map(|queue| (&queue.name, of(queue).memory));
        out.family(&format!("queue_{name}_memory_bytes"), &format!("Memory that a queue {meaning}."), "queue", memory)
    };
    amounts("used", "holds", |queue| queue.used)?;
    amounts("demand", "holds or wants", |queue| queue.demand)?;
    amounts("fair_share", "is due", |queue| queue.fair_share)?;
    amounts("min", "is guaranteed", |queue| queue.min)?;
    amounts("max", "may hold at most", |queue| queue.max)?;
    let running = queues.iter().map(|queue| (&queue.name, queue.running_apps));
    out.family("queue_running_applications", "Applications that run in a queue.", "queue", running)?;
    let waiting = queues.iter().map(|queue| (&queue.name, queue.waiting_apps));
    out.family("queue_waiting_applications", "Applications that wait in a queue.", "queue", waiting)
}

fn write_counts(out: &mut Exposition, metrics: &Metrics) -> fmt::Result {
    let (live, ended) = counts(ExecutorState::ALL, &metrics.executors)
        .partition::<Vec<_>, _>(|(state, _)| matches!(state, ExecutorState::Launching | ExecutorState::Running));
    out.family("executors", "Executors that have not ended, by state.", "state", live)?;
    out.family("executors_ended_total", "Executors that have ended, by state.", "state", ended)?;

    let (ended, live) =
        counts(ApplicationState::ALL, &metrics.applications).partition::<Vec<_>, _>(|(state, _)| state.is_over());
    out.family("applications", "Applications that have not ended, by state.", "state", live)?;
    out.family("applications_ended_total", "Applications that have ended, by state.", "state", ended)?;

    let ended = counts(AttemptState::ALL, &metrics.attempts).filter(|(state, _)| *state != AttemptState::Running);
    out.family("task_attempts_total", "Attempts of tasks that have ended, by state.", "state", ended)?;
    let localities = counts(Locality::ALL, &metrics.localities);
    out.family("task_locality_total", "Attempts of tasks that have ended, by locality.", "locality", localities)?;

    out.single("preemptions_total", "Executors that were preempted.", metrics.preemptions)?;
    out.single("workers_lost_total", "Workers that were lost.", metrics.workers_lost)?;
    let latency = "Time from when an application wants more executors until it is granted one.";
    out.histogram("scheduling_latency_seconds", latency, &metrics.scheduling_latency)?;
    out.histogram("scheduling_pass_seconds", "Time that a scheduling pass takes.", &metrics.pass_duration)
}

/// With zeros, so that a rate sees the first of each.
fn counts<K: Copy + Ord>(keys: &[K], counted: &BTreeMap<K, u64>) -> impl Iterator<Item = (K, u64)> {
    keys.iter().map(|key| (*key, counted.get(key).copied().unwrap_or(0)))
}

/// The `prometheus-client` crate writes only OpenMetrics, whose counters `promtool check metrics` rejects.
/// Here a name that ends in `_total` is a counter, and any other a gauge.
struct Exposition<'a, 'b>(&'a mut Formatter<'b>);

impl Exposition<'_, '_> {
    fn single(&mut self, name: &str, help: &str, value: u64) -> fmt::Result {
        self.describe(name, help, kind(name))?;
        writeln!(self.0, "hearth_{name} {value}")
    }

    fn family(
        &mut self,
        name: &str,
        help: &str,
        label: &str,
        series: impl IntoIterator<Item = (impl Display, impl Display)>,
    ) -> fmt::Result {
        self.describe(name, help, kind(name))?;
        series.into_iter().try_for_each(|(key, value)| {
            let key = key.to_string().replace('\\', r"\\").replace('"', r#"\""#).replace('\n', r"\n");
            writeln!(self.0, r#"hearth_{name}{{{label}="{key}"}} {value}"#)
        })
    }

    fn histogram(&mut self, name: &str, help: &str, histogram: &Histogram) -> fmt::Result {
        self.describe(name, help, "histogram")?;
        let bounds = Histogram::BOUNDS.iter().map(f64::to_string).chain(["+Inf".to_owned()]);
        let mut total = 0;
        for (bound, count) in bounds.zip(histogram.counts) {
            total += count;
            writeln!(self.0, r#"hearth_{name}_bucket{{le="{bound}"}} {total}"#)?;
        }
        writeln!(self.0, "hearth_{name}_sum {}\nhearth_{name}_count {total}", histogram.sum.as_secs_f64())
    }

    fn describe(&mut self, name: &str, help: &str, kind: &str) -> fmt::Result {
        writeln!(self.0, "# HELP hearth_{name} {help}\n# TYPE hearth_{name} {kind}")
    }
}

fn kind(name: &str) -> &'static str {
    if name.ends_with("_total") { "counter" } else { "gauge" }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_label_stays_one_value() {
        let text = fmt::from_fn(|out| Exposition(out).family("a", "A.", "queue", [("x\"} 1\n\\", 2)]));
        assert_eq!(text.to_string().lines().last(), Some(r#"hearth_a{queue="x\"} 1\n\\"} 2"#));
    }

    #[test]
    fn buckets_are_cumulative() {
        let mut histogram = Histogram::default();
        [1, 1_000, 1_000_000].into_iter().for_each(|millis| histogram.observe(Duration::from_millis(millis)));
        let text = fmt::from_fn(|out| Exposition(out).histogram("a", "A.", &histogram)).to_string();
        for line in [r#"{le="0.001"} 1"#, r#"{le="600"} 2"#, r#"{le="+Inf"} 3"#, "_sum 1001.001", "_count 3"] {
            assert!(text.contains(line), "{line} is not in {text}");
        }
    }
}
