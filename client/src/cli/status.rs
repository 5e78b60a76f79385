//! `hearth status`, `hearth why` and `hearth ui`.

use anyhow::Context as _;
use hearth_common::model::application::{ApplicationKind, ApplicationState};
use hearth_common::model::executor::WorkerState;
use hearth_common::model::resources::Resources;
use hearth_common::protocol::call;
use hearth_common::text::{count, printable};
use hearth_common::time::Timestamp;
use hearth_common::transport::TransportError;
use hearth_common::units::{Size, Span};
use hearth_common::view::explanation::Explanation;
use hearth_common::view::problems::Problem;
use hearth_common::view::{ApplicationView, ClusterView, ProgressView, TaskCounts, WhyView, WorkerView};
use serde_json::json;

use super::context::{AppArgument, Context, MasterFlag, Session};
use super::exit::Exit;
use super::output::{self, headed_table, optional, table, table_with_rare_column};
use crate::run::RunError;

#[derive(clap::Args)]
pub struct Status {
    /// An application's id or name [default: the whole cluster]
    app: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    master: MasterFlag,
}

impl Status {
    pub(super) async fn run(self, context: &Context) -> anyhow::Result<Exit> {
        match &self.app {
            None => show_cluster(context.cluster(&self.master)?, self.json).await?,
            Some(app) => match context.application(app, &self.master).await? {
                (_, view) if self.json => output::print_json(&view)?,
                (mut session, view) => {
                    let may_read = session.link.may_read(&view.id).await?;
                    let progress = if may_read { session.link.progress(&view.id).await? } else { Default::default() };
                    output::print(&describe_application(&view, &progress))?
                }
            },
        }
        Ok(Exit::Success)
    }
}

/// Without a leader, it shows what this command found out by dialling the masters, and fails.
async fn show_cluster(mut session: Session, json: bool) -> anyhow::Result<()> {
    let overview = session.link.call(call::overview()).await;
    if let Err(RunError::Unreachable { cause: TransportError::NoLeader(masters), .. }) = &overview {
        let known = json!({ "problems": [Problem::no_leader(masters)], "masters": masters });
        if json { output::print_json(&known) } else { output::print(&super::masters::table(masters)) }?;
    }
    let cluster = overview?;
    if json { output::print_json(&cluster) } else { output::print(&describe_cluster(&cluster)) }
}

fn describe_cluster(cluster: &ClusterView) -> String {
    let ClusterView { master, web, problems, oldest_wait, masters, workers, applications } = cluster;
    let web = web.as_ref().map(|web| format!(", web page at {web}")).unwrap_or_default();
    let worker_header =
        ["WORKER", "NODE", "RACK", "STATE", "CORES", "MEMORY", "DRIVERS", "RESOURCES", "ENFORCEMENT", "LABELS"];
    let application_header =
        ["APPLICATION", "NAME", "USER", "QUEUE", "STATE", "CORES", "EXECUTORS", "TARGET", "TASKS", "TIME", "PRIORITY"];
    let application_row = |view: &ApplicationView| {
        [
            view.id.to_string(),
            view.name.clone(),
            view.user.to_string(),
            view.queue.clone(),
            view.state.to_string(),
            view.cores.to_string(),
            view.held_executors.to_string(),
            target(view),
            optional(
                (view.kind == ApplicationKind::Tasks).then(|| format!("{}/{}", view.tasks.finished, view.tasks.total)),
            ),
            elapsed(view.admitted(), view.finished),
            optional(priority(view)),
        ]
    };
    let mut head = format!("master at {}{}", printable(master), printable(&web));
    if masters.len() > 1 {
        head += &format!("\n\n{}", super::masters::table(masters));
    }
    let sections = [
        head,
        if workers.is_empty() {
            format!("no workers: start one with `hearth worker {}`", printable(master))
        } else {
            table_with_rare_column(worker_header, workers.iter().map(worker_row))
        },
        if applications.is_empty() {
            "no applications".to_owned()
        } else {
            let (listed, left_out) = without_the_back_of_the_line(applications);
            let table = table_with_rare_column(application_header, listed.into_iter().map(application_row));
            if left_out == 0 { table } else { format!("{table}\nand {left_out} more that wait: --json lists all") }
        },
    ];
    let notes = workers.iter().filter_map(|worker| Some(format!("{} {}", worker.id, worker_note(worker)?)));
    let wait = oldest_wait.iter().map(|wait| format!("oldest wait: {wait}"));
    // Last, so that they stay on the screen below a long list.
    let warnings = problems.iter().map(|problem| format!("warning: {problem}"));
    let notes = Vec::from_iter(notes.chain(wait).chain(warnings).map(|line| printable(&line).into_owned()));
    let notes = Some(notes.join("\n")).filter(|notes| !notes.is_empty());
    sections.into_iter().chain(notes).collect::<Vec<_>>().join("\n\n")
}

/// The applications to list, and how many waiting ones are left out.
fn without_the_back_of_the_line(applications: &[ApplicationView]) -> (Vec<&ApplicationView>, usize) {
    const MOST_WAITING: usize = 1_000;
    let (mut listed, mut waiting) = (Vec::new(), 0);
    for view in applications {
        let is_waiting = view.state == ApplicationState::Waiting;
        waiting += usize::from(is_waiting);
        if !is_waiting || waiting <= MOST_WAITING {
            listed.push(view);
        }
    }
    (listed, waiting.saturating_sub(MOST_WAITING))
}

fn worker_note(worker: &WorkerView) -> Option<String> {
    if let Some(since) = worker.silent_since {
        return Some(format!("has been silent for {}, and takes no work", elapsed(since, None)));
    }
    let is_draining = worker.state == WorkerState::Draining;
    is_draining.then(|| worker.remaining().map_or("is safe to stop".to_owned(), |rest| format!("still has {rest}")))
}

fn worker_row(worker: &WorkerView) -> [String; 10] {
    let used = |name| worker.resources_used.get(name).copied().unwrap_or_default();
    let resources: Vec<_> = worker.resources.iter().map(|(name, all)| format!("{name}={}/{all}", used(name))).collect();
    [
        worker.id.to_string(),
        worker.node.clone(),
        optional(worker.rack.as_ref()),
        worker.state.to_string(),
        format!("{}/{}", worker.cores_used, worker.cores),
        format!("{}/{}", Size(worker.memory_used), Size(worker.memory)),
        worker.drivers.to_string(),
        resources.join(","),
        worker.memory_enforcement.to_string(),
        worker.labels.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(","),
    ]
}

fn priority(view: &ApplicationView) -> Option<String> {
    (view.priority != 0).then(|| view.priority.to_string())
}

fn target(view: &ApplicationView) -> String {
    optional((!view.state.is_over()).then(|| view.target_executors.map_or("all".to_owned(), |it| it.to_string())))
}

pub(super) fn elapsed(from: Timestamp, until: Option<Timestamp>) -> String {
    Span(until.unwrap_or_else(Timestamp::wall).since(from)).to_string()
}

fn describe_application(view: &ApplicationView, progress: &ProgressView) -> String {
    let is_live = !view.state.is_over();
    let held = format!("{}, with a target of {}", view.held_executors, target(view));
    let facts = [
        ("id", Some(view.id.to_string())),
        ("name", Some(view.name.clone())),
        ("user", Some(view.user.to_string())),
        ("queue", Some(view.queue.clone())),
        ("priority", priority(view)),
        ("kind", Some(format!("{}{}", view.kind, if view.detached { ", detached" } else { "" }))),
        ("state", Some(view.ended_by.as_ref().map_or(view.state.to_string(), |name| format!("killed by {name}")))),
        ("error", view.error.clone()),
        ("submitted", Some(view.submitted.format("%Y-%m-%d %H:%M:%S UTC"))),
        ("resumed", view.resumed.map(|at| at.format("%Y-%m-%d %H:%M:%S UTC"))),
        ("time", Some(format!("{}, {:.1} core-seconds", elapsed(view.admitted(), view.finished), view.core_seconds))),
        ("executors", is_live.then(|| format!("{held}; holding {}", Resources::new(view.cores, view.memory)))),
        ("driver", view.driver.as_ref().map(|driver| format!("on {}", driver.node))),
        (
            "driver",
            view.driver_executors().next_back().map(|driver| format!("executor {}, on {}", driver.id, driver.node)),
        ),
        ("link", view.link.clone()),
    ];
    let mut sections = vec![table(facts.into_iter().filter_map(|(name, value)| Some([name.to_owned(), value?])))];
    if !progress.stages.is_empty() {
        let rows = progress.stages.iter().map(|stage| {
            let TaskCounts { total, running, finished, failed } = stage.tasks;
            let (id, steps, state) = (stage.id.to_string(), stage.steps.join("|"), stage.state.to_string());
            [id, steps, state, format!("{finished}/{total}"), running.to_string(), failed.to_string()]
        });
        sections.push(headed_table(["STAGE", "STEPS", "STATE", "FINISHED", "RUNNING", "FAILED"], rows));
    }
    if !view.executors.is_empty() {
        let rows = view.executors.iter().map(|executor| {
            [
                executor.id.to_string(),
                executor.node.clone(),
                executor.state.to_string(),
                executor.cores.to_string(),
                optional((executor.memory > 0).then_some(Size(executor.memory))),
                optional(executor.pid),
                elapsed(executor.started, executor.finished),
                optional(executor.cause.as_ref()),
            ]
        });
        sections.push(headed_table(["EXECUTOR", "NODE", "STATE", "CORES", "MEMORY", "PID", "TIME", "CAUSE"], rows));
    }
    if !progress.notices.is_empty() {
        let rows = progress.notices.iter().map(|notice| [notice.at.format("%H:%M:%S"), notice.text.clone()]);
        sections.push(headed_table(["UTC", "NOTICE"], rows));
    }
    sections.join("\n\n")
}

#[derive(clap::Args)]
pub struct Why {
    #[command(flatten)]
    app: AppArgument,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Why {
    pub(super) async fn run(self, context: &Context) -> anyhow::Result<Exit> {
        let (mut session, view) = context.application(&self.app.app, &self.app.master).await?;
        let why = session.link.call(call::why(&view.id)).await?;
        if self.json { output::print_json(&Explanation::from(why)) } else { output::print(&explain(&why, &view)) }?;
        Ok(Exit::Success)
    }
}

fn explain(WhyView { id, state, lacks_driver, waiting }: &WhyView, view: &ApplicationView) -> String {
    let mut lines = Vec::new();
    if let Some(reason) = lacks_driver {
        lines.push(format!("{id} {reason}"));
        lines.extend(reason.remedy().map(|remedy| format!("  to let it run: {remedy}")));
    }
    for why in waiting {
        lines.push(format!("{id} {why}"));
        lines.extend(why.remedies().iter().map(|remedy| format!("  to let it run: {remedy}")));
    }
    if lines.is_empty() {
        lines.push(match &view.error {
            Some(error) => format!("{id} waits for nothing: it failed: {error}"),
            None if state.is_over() => format!("{id} waits for nothing: it is {state}"),
            None if view.held_executors == 0 => format!("{id} asks for no executors at the moment"),
            None => format!(
                "{id} waits for nothing: it holds {}, all that it asks for",
                count(view.held_executors, "executor")
            ),
        });
    }
    lines.iter().map(|line| printable(line)).collect::<Vec<_>>().join("\n")
}

#[derive(clap::Args)]
pub struct Ui {
    #[command(flatten)]
    master: MasterFlag,
}

impl Ui {
    pub(super) async fn run(self, context: &Context) -> anyhow::Result<Exit> {
        let mut session = context.cluster(&self.master)?;
        let web = session.link.call(call::overview()).await?.web;
        let web = web.context("this master serves no web page: one started with `hearth master` does")?;
        let link = format!("{}/login?token={}", web.trim_end_matches('/'), context.home.token()?);
        output::print(&printable(&link)).map(|()| Exit::Success)
    }
}
