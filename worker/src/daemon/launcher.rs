//! A keeper's command line and environment, and turning a launch into its order.

use std::env;
use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use hearth_common::access::login::Login;
use hearth_common::model::application::{self, ServiceCommand};
use hearth_common::model::environment::Environment;
use hearth_common::model::ids::ExecutorId;
use hearth_common::model::item::FIELD_PREFIX;
use hearth_common::protocol::DriverAssignment;
use hearth_common::spark;
use hearth_common::text::OsText;

use crate::daemon::shared::Shared;
use crate::daemon::{restart, shuffle_service};
use crate::decider::{Launch, Role};
use crate::executor::assignment::{Assignment, Folders, resource_variables};
use crate::keeper::protocol::{HomeOrder, MemoryOrder, Order, Program};
use crate::storage::area::Area;
use crate::system::memory::Enforcer;
use crate::system::process::orphans;

/// Always names this very program, even after an upgrade has replaced its file.
const OWN_PROGRAM: &str = "/proc/self/exe";
/// The room in a keeper's command line for the name of what it keeps.
const TITLE_BYTES: usize = 56;
/// What a built-in executor may use beyond its grant, at least. Its tasks are each held to their own limit, and a
/// task that passes it should fail alone.
const MIN_EXECUTOR_ALLOWANCE: u64 = 64 << 20;
/// A worker that was started from a task must not pass that task's values on to its own.
const TASK_VARIABLES: [&str; 14] = [
    "HEARTH_APP_ID",
    "HEARTH_ATTEMPT",
    "HEARTH_ATTEMPT_ID",
    "HEARTH_CORES",
    "HEARTH_EXECUTOR_ID",
    "HEARTH_EXECUTOR_SOCKET",
    "HEARTH_FILES",
    "HEARTH_INPUT",
    "HEARTH_ITEM",
    "HEARTH_NODE",
    "HEARTH_PEERS",
    "HEARTH_STEP",
    "HEARTH_TASK_COUNT",
    "HEARTH_TASK_INDEX",
];

/// For the fork server of the keepers of the work in that area.
pub(crate) fn keeper_command(shared: &Shared, area: &Area) -> Command {
    let mut keeper = Command::new(OWN_PROGRAM);
    keeper.arg0("hearth").arg("keep").arg(" ".repeat(TITLE_BYTES));
    // The keeper's forks have its variables, and their account can read them.
    let is_private = |name: &OsStr| area.account().is_some() && !shared.passing.may_pass(name);
    for (name, _) in env::vars_os().filter(|(name, _)| is_task_variable(name) || is_private(name)) {
        keeper.env_remove(name);
    }
    keeper.env_remove(restart::VARIABLE).env(orphans::MARK, shared.worker.id.as_str());
    keeper.env("HEARTH_HOME", shared.home.path());
    keeper.envs(spark::plugin_jar().map(|jar| (spark::JAR_VARIABLE, jar)));
    keeper
}

pub(crate) fn order(shared: &Shared, launch: &Launch, lease: Duration) -> Order {
    let ownership = launch.tenant.ownership.clone();
    let area = shared.work.area_of(&ownership.owner);
    let (folders, home) =
        (shared.work.folders(&area, &launch.id, launch.ships_files), home_order(shared, launch, &area));
    let mut variables = Vec::from_iter(home.is_some().then(|| ("HEARTH_HOME", folders.home().into())));
    let (program, memory) = match launch.id.role {
        Role::Driver(_) => (driver(shared, launch), None),
        Role::Executor(executor) => {
            variables.extend(executor_variables(shared, launch, executor));
            if area.account().is_none() && shared.worker.labels.contains_key(shuffle_service::LABEL) {
                variables.push(("HEARTH_SPARK_SHUFFLE_SERVICE", "1".into()));
            }
            let program = match &launch.program {
                application::Program::BuiltIn => built_in(shared, launch, executor, &folders, lease),
                application::Program::Service(command) => service(shared, launch, executor, &folders, command),
            };
            (program, memory_order(shared, launch, executor))
        }
    };
    Order {
        title: launch.id.to_string(),
        program,
        variables: variables.into_iter().map(|(name, value)| (name.to_owned(), value)).collect(),
        area,
        ownership_file: shared.work.ownership(&ownership.app),
        ownership,
        home,
        folders,
        log_cap: shared.log_cap,
        memory,
        passing: shared.passing.clone(),
        open_files: shared.fixtures.open_files,
    }
}

fn home_order(shared: &Shared, launch: &Launch, area: &Area) -> Option<HomeOrder> {
    let has_own_home = matches!(launch.id.role, Role::Executor(_)) && !shared.passing.is_embedded;
    has_own_home.then(|| HomeOrder {
        login: Login { masters: vec![shared.master.url()], ..launch.tenant.login.clone() },
        config: Some(shared.home.config_file()).filter(|config| area.account().is_none() && config.exists()),
    })
}

fn is_task_variable(name: &OsStr) -> bool {
    name.to_str().is_some_and(|name| {
        TASK_VARIABLES.contains(&name)
            || ["HEARTH_RESOURCE_", FIELD_PREFIX].iter().any(|prefix| name.starts_with(prefix))
    })
}

fn executor_variables(shared: &Shared, launch: &Launch, id: ExecutorId) -> Vec<(&'static str, OsText)> {
    let mut variables = vec![
        ("HEARTH_APP_ID", launch.id.app.as_str().into()),
        ("HEARTH_EXECUTOR_ID", id.to_string().into()),
        ("HEARTH_NODE", shared.worker.node.as_str().into()),
        ("HEARTH_CORES", launch.resources.cores.to_string().into()),
    ];

    if shared.worker.resources.named.contains_key("gpu") {
        // What asked for no GPU gets none. What did ask has this overridden.
        variables.push(("CUDA_VISIBLE_DEVICES", "".into()));
    }
    variables
}

fn memory_order(shared: &Shared, launch: &Launch, executor: ExecutorId) -> Option<MemoryOrder> {
    let granted = launch.resources.memory;
    let allowance = if launch.is_built_in_executor() { MIN_EXECUTOR_ALLOWANCE.max(granted / 2) } else { 0 };
    (granted > 0).then(|| MemoryOrder {
        enforcer: shared.memory.clone(),
        name: format!("{}{}+{executor}", Enforcer::prefix_of(&shared.worker.id), launch.id.app),
        bytes: granted.saturating_add(allowance),
    })
}

fn driver(shared: &Shared, launch: &Launch) -> Program {
    Program::Driver(Box::new(DriverAssignment {
        master: shared.master.clone(),
        worker: shared.worker.address.clone(),
        app: launch.id.app.clone(),
        epoch: launch.epoch,
        keys: launch.tenant.login.keys.clone(),
    }))
}

fn built_in(shared: &Shared, launch: &Launch, executor: ExecutorId, folders: &Folders, lease: Duration) -> Program {
    Program::BuiltIn(Box::new(Assignment {
        app: launch.id.app.clone(),
        executor,
        epoch: launch.epoch,
        worker: shared.worker.id.clone(),
        node: shared.worker.node.clone(),
        master: shared.master.clone(),
        lease,
        kill_grace: shared.kill_grace,
        log_cap: shared.log_cap,
        resources: launch.resources.clone(),
        resource_ids: launch.resource_ids.clone(),
        folders: folders.clone(),
        data: shared.data.clone(),
        // An executor with a limit learns better on entering it.
        memory: Enforcer::Watch,
        keys: launch.tenant.login.keys.clone(),
        passing: shared.passing.clone(),
        open_files: shared.fixtures.open_files,
    }))
}

fn service(
    shared: &Shared,
    launch: &Launch,
    executor: ExecutorId,
    folders: &Folders,
    command: &ServiceCommand,
) -> Program {
    let values = [
        ("{app_id}", launch.id.app.as_str().into()),
        ("{executor_id}", executor.to_string().into()),
        ("{node}", shared.worker.node.as_str().into()),
        ("{host}", (*shared.worker.address.host).into()),
        ("{cores}", launch.resources.cores.to_string().into()),
        ("{work_dir}", folders.work.clone().into()),
        ("{scratch_dir}", folders.scratch.clone().into()),
        (Launch::APP_DIR, folders.blocks.clone().into()),
    ];
    let resources = resource_variables(&launch.resources, &launch.resource_ids).into_iter();
    let env = command.env.0.iter().map(|(name, value)| (name.clone(), fill(value, &values)));
    // A job cannot pass other values off as this executor's.
    let env = env.filter(|(name, _)| !is_task_variable(name.as_ref()) && name != orphans::MARK);
    Program::Service(ServiceCommand {
        arguments: command.arguments.iter().map(|argument| fill(argument, &values)).collect(),
        env: Environment(env.chain(resources.map(|(name, value)| (name, value.into()))).collect()),
        inheritance: command.inheritance.clone(),
        cwd: command.cwd.clone(),
    })
}

/// In one pass, so that a value which looks like a placeholder stays as it is.
fn fill(template: &OsText, values: &[(&str, OsText)]) -> OsText {
    let (mut filled, mut rest) = (Vec::new(), template.as_bytes());
    while !rest.is_empty() {
        let placeholder = values.iter().find(|(name, _)| rest.starts_with(name.as_bytes()));
        let (length, text) = placeholder.map_or((1, &rest[..1]), |(name, value)| (name.len(), value.as_bytes()));
        filled.extend_from_slice(text);
        rest = &rest[length..];
    }
    filled.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn known_placeholders_are_filled_once_and_all_else_stays() {
        let values = [("{node}", "{cores}".into()), ("{cores}", "4".into())];
        let cases = [("{node}-{cores}", "{cores}-4"), ("{{cores}}", "{4}"), ("{} {other} {cores", "{} {other} {cores")];
        for (template, expected) in cases {
            assert_eq!(fill(&template.into(), &values), expected.into());
        }
    }
}
