//! The calls that start commands: submitting an application, and stating a service's demand.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use actix_web::http::header;
use actix_web::web::{self, Json, Path};
use actix_web::{HttpResponse, Result};
use hearth_common::model::application::{
    ApplicationDescription, Assign, Count, ExecutorDemand, LocalityHints, Profile, Program, ServiceCommand, Sizing,
    WorkingDirectory, Workload,
};
use hearth_common::model::constraints::Constraints;
use hearth_common::model::dependency::Dependency;
use hearth_common::model::environment::Environment;
use hearth_common::model::giving_back::Activity;
use hearth_common::model::ids::ExecutorId;
use hearth_common::model::quantity::Quantity;
use hearth_common::model::warning::Warning;
use hearth_common::protocol::{JobFile, call};
use hearth_common::units::Span;
use hearth_common::view::ApplicationView;
use serde::{Deserialize, Deserializer, de};
use utoipa::ToSchema;

use super::fields::AppPath;
use super::flags::Flags;
use crate::web::access::TokenHolder;
use crate::web::context::Caller;
use crate::web::error::{HttpError, HttpResult};

#[derive(Deserialize, ToSchema)]
#[serde(tag = "kind", rename_all = "snake_case", deny_unknown_fields)]
pub(super) enum Submission {
    /// A job, which runs detached.
    Tasks {
        /// The text of a job file.
        #[schema(example = "[steps.hello]\neach = \"1-3\"\nrun = \"echo $HEARTH_ITEM\"")]
        job: String,
        /// Where its relative paths start: an absolute path that a worker sees.
        #[schema(value_type = Option<String>)]
        folder: Option<PathBuf>,
        /// Any options of `hearth submit`, with `_` for `-`. As flags do, they beat the job's own keys.
        #[serde(default)]
        #[schema(value_type = Object, example = json!({"task_memory": "2g", "after": ["align"], "env": {"A": "1"}}))]
        options: Flags,
    },
    /// An application that gives its own executor command.
    Service {
        name: String,
        /// Its first demand. A detached service needs at least one profile.
        #[serde(default)]
        profiles: Vec<ProfileDemand>,
        /// With `false` the caller is its client, and must renew its lease through `events`.
        #[schema(default = true)]
        detached: Option<bool>,
        /// How long that client may be silent: from 1s to 7d, and by default the master's `--lease`.
        #[schema(value_type = Option<String>, example = "2m")]
        lease: Option<Span>,
        queue: Option<String>,
        assign: Option<Assign>,
        /// The most cores that it may hold.
        total_cores: Option<u32>,
        /// Counted from its first executor.
        #[schema(value_type = Option<String>, example = "1h30m")]
        time_limit: Option<Span>,
        /// The `http` or `https` address of its own page.
        link: Option<String>,
        /// In its queue, higher goes first.
        #[serde(default)]
        priority: i32,
        /// For each label, the values of which a worker must have one.
        #[serde(default)]
        require: BTreeMap<String, BTreeSet<String>>,
        /// Nodes, or advertised hosts, that get none of its executors.
        #[serde(default)]
        excluded_nodes: BTreeSet<String>,
        /// The most executors on one node, of all profiles together.
        #[schema(minimum = 1)]
        per_node: Option<u32>,
        /// Applications that must have finished well before it starts.
        #[serde(default)]
        after: Vec<String>,
        /// Applications that must have ended, in any way.
        #[serde(default)]
        after_any: Vec<String>,
        /// Sent this long before its time limit or a drain's deadline, and when a preemption warns.
        #[schema(example = "USR1@90s")]
        signal: Option<String>,
    },
}

/// One shape of executor, and how many are wanted.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ProfileDemand {
    /// Run with no shell. `{app_id}`, `{executor_id}`, `{node}`, `{host}`, `{cores}`, `{work_dir}` and
    /// `{scratch_dir}` are filled in.
    #[schema(min_items = 1)]
    command: Vec<String>,
    /// Counts those that it holds. By default it takes all that it can get.
    total: Option<u32>,
    /// By default there is one executor a worker, as large as its grant.
    #[schema(minimum = 1)]
    cores: Option<u32>,
    /// In bytes. 0 reserves and enforces nothing.
    #[serde(default, deserialize_with = "memory_in_bytes")]
    memory: u64,
    /// Named resources, such as `gpu`: whole numbers, or a part of one id such as 0.5.
    #[serde(default)]
    resources: BTreeMap<String, Quantity>,
    /// Set on top of the worker's environment, and never shown. Values are filled in as `command` is.
    #[serde(default)]
    env: BTreeMap<String, String>,
    /// Must exist on the worker. By default it is the executor's own folder.
    cwd: Option<String>,
    /// For each label, the values of which a worker must have one. The service's own hold too.
    #[serde(default)]
    require: BTreeMap<String, BTreeSet<String>>,
    /// The most executors of this profile on one node.
    #[schema(minimum = 1)]
    per_node: Option<u32>,
    locality: Option<Preferences>,
    /// Nodes that must not get a new executor.
    #[serde(default)]
    excluded_nodes: BTreeSet<String>,
    /// While it holds fewer than this many, the missing ones are granted all at once or not at all.
    #[serde(default)]
    together: u32,
    /// How many executors it keeps, whatever `give_back` asks. By default it keeps all, and is never asked.
    keeps: Option<u32>,
    /// Its executors that run no task. They are the first to be asked for, and to be preempted.
    #[serde(default)]
    idle: BTreeSet<ExecutorId>,
}

/// Flags and files take sizes such as `1g`, so callers try them here too.
fn memory_in_bytes<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    u64::deserialize(deserializer)
        .map_err(|_| de::Error::custom("a profile's `memory` is a number of bytes, such as 1073741824 for 1g"))
}

/// Where its pending tasks would like to run.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Preferences {
    /// How many tasks have a preference.
    tasks: u32,
    tasks_per_executor: u32,
    /// How many of those tasks name each node, or each worker's advertised host.
    tasks_by_node: BTreeMap<String, u32>,
    /// How long a request waits at each level of locality. By default the master decides.
    #[schema(value_type = Option<String>, example = "500ms")]
    wait: Option<Span>,
}

impl From<ProfileDemand> for ExecutorDemand {
    fn from(wanted: ProfileDemand) -> Self {
        let command = ServiceCommand {
            inheritance: Default::default(),
            arguments: wanted.command.into_iter().map(Into::into).collect(),
            env: Environment(wanted.env.into_iter().map(|(name, value)| (name, value.into())).collect()),
            cwd: wanted.cwd.map_or(WorkingDirectory::Executor, |cwd| WorkingDirectory::Required(cwd.into())),
        };
        let named = wanted.resources.into_iter().filter(|(_, amount)| !amount.is_zero()).collect();
        let hints = wanted.locality.map(|Preferences { tasks, tasks_per_executor, tasks_by_node, wait }| {
            LocalityHints { tasks, tasks_per_executor, tasks_by_node, wait: wait.map(|wait| wait.0) }
        });
        let sizing = Sizing::new(wanted.cores, wanted.memory, named);
        let constraints = Constraints { require: wanted.require, per_node: wanted.per_node, ..Constraints::default() };
        Self {
            profile: Profile { sizing, program: Program::Service(command), constraints },
            total: wanted.total.map_or(Count::All, Count::from),
            hints: hints.unwrap_or_default(),
            excluded_nodes: wanted.excluded_nodes,
            together: wanted.together,
            activity: Activity {
                keeps: wanted.keeps.map_or(Count::All, Count::from),
                idle: wanted.idle,
                ..Activity::default()
            },
        }
    }
}

fn demand_of(profiles: Vec<ProfileDemand>) -> Vec<ExecutorDemand> {
    profiles.into_iter().map(Into::into).collect()
}

/// Submit a job or a service.
#[utoipa::path(post, path = "/api/v1/applications", tag = "applications", request_body = Submission,
    responses((status = CREATED, body = ApplicationView)))]
pub(super) async fn submit(_: TokenHolder, caller: Caller, submission: Json<Submission>) -> Result<HttpResponse> {
    let application = match submission.into_inner() {
        Submission::Tasks { job, folder, options } => {
            submit_job(caller, JobFile { text: job, folder, flags: options.0, submitter: None }).await?
        }
        Submission::Service {
            name,
            profiles,
            detached,
            lease,
            queue,
            assign,
            total_cores,
            time_limit,
            link,
            priority,
            require,
            excluded_nodes,
            per_node,
            after,
            after_any,
            signal,
        } => {
            let warning = signal.map(|text| text.parse::<Warning>()).transpose();
            let warning = warning.map_err(|cause| HttpError::invalid(format!("signal: {cause}")))?;
            let description = ApplicationDescription {
                script: None,
                name,
                queue,
                workload: if detached == Some(false) { Workload::PolledService } else { Workload::DetachedService },
                assign,
                total_cores,
                time_limit: time_limit.map(|limit| limit.0),
                lease: lease.map(|lease| lease.0),
                ships_files: false,
                link,
                priority,
                constraints: Constraints { require, excluded_nodes, per_node },
                history_link: None,
                waiter: None,
                warnings: warning.into_iter().collect(),
                after: by_id(&caller, Dependency::list(&after, &after_any)).await?,
            };
            caller.call(call::register(description, demand_of(profiles))).await.map_err(HttpError::from)?
        }
    };
    let location = format!("/api/v1/applications/{}", application.id);
    Ok(HttpResponse::Created().insert_header((header::LOCATION, location)).json(application))
}

async fn by_id(caller: &Caller, mut dependencies: Vec<Dependency>) -> HttpResult<Vec<Dependency>> {
    for dependency in &mut dependencies {
        dependency.app = caller.call(call::application(&dependency.app)).await?.id.to_string();
    }
    Ok(dependencies)
}

async fn submit_job(caller: Caller, file: JobFile) -> Result<ApplicationView> {
    let (check_job, json) = (caller.job_checker().await.map_err(HttpError::from)?, serde_json::to_vec(&file)?);
    let mut description = web::block(move || check_job(&file)).await?.map_err(HttpError::from)?;
    description.after = by_id(&caller, description.after).await?;
    Ok(caller.call(call::register_job_file(description, json.into())).await.map_err(HttpError::from)?)
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Demand {
    /// The whole demand. The list may grow, but a profile keeps its shape. By default it stays as it is.
    profiles: Option<Vec<ProfileDemand>>,
    /// Executors to kill in the same step, so that a lower total keeps them from being replaced.
    #[serde(default)]
    release: Vec<ExecutorId>,
    /// From an executor that is its application's driver: its own id. `profiles` then has those after its own, and an
    /// empty list drops them and kills their executors.
    driver: Option<ExecutorId>,
}

/// State a service's demand as its client, and release executors. Repeating it is harmless.
#[utoipa::path(put, path = "/api/v1/applications/{app}/demand", tag = "client", params(AppPath),
    request_body = Demand, responses((status = OK, body = ApplicationView)))]
pub(super) async fn put_demand(
    _: TokenHolder,
    caller: Caller,
    path: Path<AppPath>,
    demand: Json<Demand>,
) -> HttpResult<Json<ApplicationView>> {
    let Demand { profiles, release, driver } = demand.into_inner();
    let request = match driver {
        Some(driver) => call::driver_demand(&path.app, driver, profiles.map(demand_of), release),
        None => call::demand(&path.app, profiles.map(demand_of), release),
    };
    Ok(Json(caller.call(request).await?))
}
