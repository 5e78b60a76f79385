//! `hearth queues`

use std::path::{Path, PathBuf};

use hearth_common::protocol::{Answer, Request};
use hearth_common::text::count;
use hearth_common::units::{Size, Span};
use hearth_common::view::{Amount, QueueView};

use super::context::{Context, MasterFlag};
use super::exit::Exit;
use super::output::{self, headed_table, optional};
use crate::finding::Master;
use crate::link::ask;

/// Reads a queue file as it would apply to an idle cluster of this size. Gives the queues, and any warnings.
pub type QueueReader = fn(&Path, cluster: Amount) -> anyhow::Result<(Vec<QueueView>, Vec<String>)>;

/// Percentages read as themselves against it.
const NOTIONAL_CLUSTER: Amount = Amount { cores: 100, memory: 100 << 30 };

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
            None => ask!(context.cluster(&self.master)?.link, Request::Queues, Answer::Queues(queues) => queues)?,
            Some(file) => {
                let live = self.live_size(context).await.filter(|size| size.cores > 0);
                let size = live.unwrap_or(NOTIONAL_CLUSTER);
                let (queues, warnings) = read(file, size)?;
                warnings.iter().for_each(|warning| output::notice(&format!("warning: {warning}")));
                let which = if live.is_some() { "this cluster's" } else { "a cluster of" };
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
        ];
        if self.json {
            output::print_json(&queues)
        } else {
            output::print(&headed_table(header, queues.iter().map(row)))
        }?;
        Ok(Exit::Success)
    }

    /// A file can be read without a cluster, so any trouble in reaching one only means that there is no size.
    async fn live_size(&self, context: &Context) -> Option<Amount> {
        let Master::At(master) = context.find_master(self.master.master.as_deref()).ok()?? else { return None };
        let members =
            ask!(context.connect(master).ok()?.link, Request::Workers, Answer::Workers(members) => members).ok()?;
        Some(members.iter().map(|member| &member.worker.resources).fold(Amount::default(), |sum, offered| Amount {
            cores: sum.cores.saturating_add(offered.cores),
            memory: sum.memory.saturating_add(offered.memory),
        }))
    }
}

fn row(queue: &QueueView) -> [String; 12] {
    let amount = |Amount { cores, memory }| format!("{cores}c/{}", Size(memory));
    let preempt_after =
        queue.preempt_after_seconds.and_then(|seconds| std::time::Duration::try_from_secs_f64(seconds).ok());
    [
        queue.name.clone(),
        queue.weight.to_string(),
        queue.policy.to_string(),
        amount(queue.min),
        amount(queue.max),
        amount(queue.used),
        amount(queue.demand),
        amount(queue.fair_share),
        format!("{}{}", queue.running_apps, optional(queue.max_running_apps.map(|most| format!("/{most}")))),
        queue.waiting_apps.to_string(),
        optional(preempt_after.map(Span)),
        if queue.open { "yes" } else { "no" }.to_owned(),
    ]
}
