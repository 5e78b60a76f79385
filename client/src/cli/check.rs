//! `hearth check`: everything that `submit` does before it runs a job, and a drawing of the stages.

use std::collections::HashMap;
use std::path::PathBuf;

use hearth_common::model::application::ApplicationDescription;
use hearth_common::model::constraints::Constraints;
use hearth_common::model::history::StageOutline;
use hearth_common::text::{count, printable};
use hearth_common::units::Size;

use super::context::Context;
use super::exit::Exit;
use super::output;
use crate::finding::Master;
use crate::job::{self, Configured, DataListing, Job, Layer, input_files};
use crate::plan::{Plan, Source, Step};
use crate::run::Work;
use crate::{driver, submission};

#[derive(clap::Args)]
#[command(mut_args(|flag| if flag.get_help_heading().is_some() { flag.hide(true) } else { flag }))]
#[command(after_help = "It also takes the options of `hearth submit`, such as --only and --overwrite.")]
pub struct Check {
    /// The job file
    #[arg(value_name = "JOB.toml")]
    job: PathBuf,
    /// Print the stages as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    flags: Layer,
}

impl Check {
    pub(super) async fn run(self, context: &Context) -> anyhow::Result<Exit> {
        let job = Configured::new(Job::from_file(&self.job)?, Layer::defaults(&context.config)?, &self.flags)?;
        let reads_data = !job.data_queries().is_empty();
        let resolved = match context.find_master(job.settings.application.master.as_deref())? {
            Some(Master::At(master)) if reads_data => {
                submission::resolve(&mut context.connect(master)?.link, &job).await?
            }
            _ => {
                if reads_data {
                    output::notice("warning: with no master to ask, `data:` inputs count as no files");
                }
                job::resolve(&job, &DataListing::new())?
            }
        };
        resolved.warnings.iter().for_each(|warning| output::notice(&format!("warning: {warning}")));
        let name = printable(&resolved.description.name);
        let terms = terms(&resolved.description);
        match &resolved.work {
            Work::Tasks(plan) if self.json => output::print_json(&driver::outline(plan)),
            Work::Tasks(plan) => output::print(&format!("{name}: {}", draw(plan, &driver::outline(plan), &terms))),
            Work::Service(_) if self.json => output::print("[]"),
            Work::Service(demand) => {
                let own: String = demand.iter().map(|demand| addition(&demand.profile.constraints)).collect();
                output::print(&format!("{name}: a service, which has no stages{terms}{own}"))
            }
        }
        .map(|()| Exit::Success)
    }
}

/// What holds for the whole application, to follow its first line.
fn terms(ApplicationDescription { priority, constraints, .. }: &ApplicationDescription) -> String {
    let priority = if *priority == 0 { String::new() } else { format!("; priority {priority}") };
    priority + &addition(constraints)
}

fn addition(constraints: &Constraints) -> String {
    if *constraints == Constraints::default() { String::new() } else { format!("; {constraints}") }
}

fn draw(plan: &Plan, stages: &[StageOutline], terms: &str) -> String {
    let by_name: HashMap<&str, &Step> = plan.steps.iter().map(|step| (step.name.as_str(), step)).collect();
    let tasks: u64 = stages.iter().map(|stage| u64::from(stage.tasks)).sum();
    let mut lines = vec![format!("{}, {}{terms}", count(stages.len() as u64, "stage"), count(tasks, "task"))];
    for (id, stage) in stages.iter().enumerate() {
        let steps: Vec<&Step> = stage.steps.iter().map(|name| by_name[name.as_str()]).collect();
        let (first, last) = (steps[0], steps[steps.len() - 1]);
        let waits =
            steps.iter().flat_map(|step| &step.after).map(|awaited| format!("after {}", plan.steps[*awaited].name));
        let manner = [(first.barrier, ", started together"), (last.cache, ", cached")];
        let manner: String = manner.iter().filter(|(applies, _)| *applies).map(|(_, words)| *words).collect();
        lines.push(String::new());
        let arrivals = source(plan, first).into_iter().chain(waits).enumerate();
        lines.extend(arrivals.map(|(nth, arrival)| format!("  {}─ {arrival}", if nth == 0 { '╭' } else { '├' })));
        let size =
            format!("{} of {}{manner}{}", count(stage.tasks, "task"), last.resources, addition(&last.constraints));
        lines.push(format!("  ● stage {id}: {}  ({size})", stage.steps.join(" | ")));
        let destination = last.output.as_ref().map(ToString::to_string).or(stage.prints.then(|| "printed".to_owned()));
        lines.extend(destination.map(|destination| format!("  ╰─▶ {destination}")));
    }
    lines.iter().map(|line| printable(line)).collect::<Vec<_>>().join("\n")
}

fn source(plan: &Plan, step: &Step) -> Option<String> {
    let files = |files: usize, bytes: u64| format!("{}, {}", count(files as u64, "file"), Size(bytes));
    Some(match &step.source {
        Source::Nothing => return None,
        Source::Items(items) if items.names().is_empty() => count(items.count(), "item"),
        Source::Items(items) => format!("{} with {}", count(items.count(), "item"), items.names().join(", ")),
        Source::AfterEach(parent) => format!("after each of {}", plan.steps[*parent].name),
        Source::Files(_) => files(input_files(step).count(), input_files(step).map(|file| file.size).sum()),
        Source::Data(splits) => {
            let whole = splits.iter().filter(|split| split.piece.is_first());
            format!("{} on the workers", files(whole.clone().count(), whole.map(|split| split.size).sum()))
        }
        Source::From(parent) => format!("from {}", plan.steps[*parent].name),
        Source::Shuffle { parents, combine, .. } => {
            let names: Vec<_> = parents.iter().map(|parent| plan.steps[*parent].name.as_str()).collect();
            format!("shuffle of {}{}", names.join(", "), if combine.is_some() { ", combined first" } else { "" })
        }
    })
}
