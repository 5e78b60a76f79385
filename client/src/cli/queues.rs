//! `hearth queues`

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use hearth_common::model::quantity::Quantity;
use hearth_common::model::resources::Resources;
use hearth_common::protocol::{Member, call};
use hearth_common::text::{closest, count};
use hearth_common::units::{Size, Span};
use hearth_common::view::{Amount, QueueResource, QueueView};

use super::context::{Context, MasterFlag};
use super::exit::Exit;
use super::output::{self, headed_table, optional};
use crate::finding::Master;

/// Reads a queue file as it would apply to an idle cluster of this size. Gives the queues, and any warnings.
pub type QueueReader = fn(&Path, cluster: &Resources) -> anyhow::Result<(Vec<QueueView>, Vec<String>)>;

/// Percentages read as themselves against it.
const NOTIONAL_CLUSTER: Resources = Resources { cores: 100, memory: 100 << 30, named: BTreeMap::new() };

/// JSON has the whole of a longer list.
const MAX_ENTRIES_SHOWN: usize = 5;

#[derive(clap::Args)]
pub struct Queues {
    /// Show what this queue file, in TOML or as YARN's fair-scheduler.xml, would mean
    #[arg(long, value_name = "FILE")]
    file: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    master: MasterFlag,
}

impl Queues {
    pub(super) async fn run(self, context: &Context, read: QueueReader) -> anyhow::Result<Exit> {
        let queues = match &self.file {
            None => {
                let mut session = context.cluster(&self.master)?;
                let queues = session.link.call(call::queues()).await?;
                let size = size_of(&session.link.call(call::workers()).await?);
                if size.cores > 0 {
                    warn_of_unknown_resources(&queues, Some(&size));
                }
                queues
            }
            Some(file) => {
                let live = self.live_size(context).await.filter(|size| size.cores > 0);
                let which = if live.is_some() { "this cluster's" } else { "a cluster of" };
                let size = live.clone().unwrap_or(NOTIONAL_CLUSTER);
                let (queues, warnings) = read(file, &size)?;
                warnings.iter().for_each(|warning| output::notice(&format!("warning: {warning}")));
                warn_of_unknown_resources(&queues, live.as_ref());
                output::notice(&format!(
                    "worked out for {which} {} and {}",
                    count(size.cores, "core"),
                    Size(size.memory)
                ));
                queues
            }
        };
        let header = [
            "QUEUE",
            "WEIGHT",
            "POLICY",
            "MIN",
            "MAX",
            "USED",
            "DEMAND",
            "FAIR_SHARE",
            "RUNNING",
            "WAITING",
            "PREEMPT_AFTER",
            "OPEN",
            "PREEMPTIBLE",
            "PER_USER",
            "SUBMIT",
            "ADMIN",
            "DRIVER_SHARE",
        ];
        if self.json {
            output::print_json(&queues)
        } else {
            output::print(&headed_table(header, queues.iter().map(row)))
        }?;
        Ok(Exit::Success)
    }

    /// A file can be read without a cluster, so any trouble in reaching one only means that there is no size.
    async fn live_size(&self, context: &Context) -> Option<Resources> {
        let Master::At(master) = context.find_master(self.master.master.as_deref()).ok()?? else { return None };
        Some(size_of(&context.connect(master).ok()?.link.call(call::workers()).await.ok()?))
    }
}

fn size_of(members: &[Member]) -> Resources {
    let mut size = Resources::default();
    members.iter().for_each(|member| size += &member.worker.resources);
    size
}

/// A limit under a misspelt name leaves the real resource unbounded. With no cluster to ask, only `gpu` is known.
fn warn_of_unknown_resources(queues: &[QueueView], cluster: Option<&Resources>) {
    let known: Vec<&str> = cluster.map_or(vec!["gpu"], |cluster| cluster.named.keys().map(String::as_str).collect());
    let resources = queues.iter().flat_map(|queue| &queue.resources);
    let limited = resources.filter(|(_, amounts)| amounts.max.is_some() || !amounts.min.is_zero());
    let per_user = queues.iter().flat_map(|queue| queue.max_per_user.keys());
    let per_user = per_user.filter(|name| !["cores", "memory"].contains(&name.as_str()));
    let names: BTreeSet<&str> = limited.map(|(name, _)| name).chain(per_user).map(String::as_str).collect();
    for name in names.into_iter().filter(|name| !known.contains(name)) {
        let other_case = known.iter().copied().find(|known| known.eq_ignore_ascii_case(name));
        let advice = match other_case.or_else(|| closest(name, known.iter().copied())) {
            Some(meant) => format!("did you mean `{meant}`?"),
            None => "it counts once a worker has it as a --resource".to_owned(),
        };
        output::notice(&format!(
            "warning: a queue has a limit on `{name}`, which no worker is known to offer: {advice}"
        ));
    }
}

/// "30s" where one wait counts, and otherwise each that does: "min=30s,share=10m".
fn preempt_after(queue: &QueueView) -> String {
    let span = |seconds: Option<f64>| Duration::try_from_secs_f64(seconds?).ok().map(Span);
    match (span(queue.preempt_below_minimum_seconds), span(queue.preempt_below_share_seconds)) {
        (Some(minimum), Some(share)) if minimum != share => format!("min={minimum},share={share}"),
        (Some(minimum), None) => format!("min={minimum}"),
        (_, share) => optional(share),
    }
}

/// The first few, with no space between them.
fn cell(entries: impl ExactSizeIterator<Item = String>) -> String {
    let more = entries.len().saturating_sub(MAX_ENTRIES_SHOWN);
    let shown = entries.take(MAX_ENTRIES_SHOWN).chain((more > 0).then(|| format!("+{more}")));
    optional(shown.reduce(|all, next| format!("{all},{next}")))
}

/// "20c/256g,gpu=2". An amount of nothing is left out.
fn amount(queue: &QueueView, Amount { cores, memory }: Amount, of: fn(&QueueResource) -> Quantity) -> String {
    let plain = [(cores > 0).then(|| format!("{cores}c")), (memory > 0).then(|| Size(memory).to_string())];
    let plain = plain.into_iter().flatten().reduce(|cores, memory| format!("{cores}/{memory}"));
    let named = queue.resources.iter().map(|(name, counts)| (name, of(counts))).filter(|(_, count)| !count.is_zero());
    Vec::from_iter(plain.into_iter().chain(named.map(|(name, count)| format!("{name}={count}")))).join(",")
}

/// The same, where nothing is a limit too.
fn maximum(queue: &QueueView) -> String {
    let named = queue.resources.iter().filter_map(|(name, counts)| Some(format!(",{name}={}", counts.max?)));
    format!("{}c/{}{}", queue.max.cores, Size(queue.max.memory), named.collect::<String>())
}

fn row(queue: &QueueView) -> [String; 17] {
    [
        queue.name.clone(),
        queue.weight.to_string(),
        queue.policy.to_string(),
        amount(queue, queue.min, |counts| counts.min),
        maximum(queue),
        amount(queue, queue.used, |counts| counts.used),
        amount(queue, queue.demand, |counts| counts.demand),
        amount(queue, queue.fair_share, |_| Quantity::default()),
        format!("{}{}", queue.running_apps, optional(queue.max_running_apps.map(|most| format!("/{most}")))),
        queue.waiting_apps.to_string(),
        preempt_after(queue),
        if queue.open { "yes" } else { "no" }.to_owned(),
        if queue.preemptible { "yes" } else { "no" }.to_owned(),
        cell(queue.limits_per_user().into_iter()),
        cell(queue.submit.iter().cloned()),
        cell(queue.admin.iter().cloned()),
        format!("{}%", (queue.max_driver_share * 1_000.0).round() / 10.0),
    ]
}
