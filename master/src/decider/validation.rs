//! The limits on what workers and applications may say of themselves.

use hearth_common::model::application::{
    ApplicationDescription, ApplicationKind, ExecutorDemand, Profile, Program, Workload,
};
use hearth_common::model::constraints::{MAX_LABELS, check_label};
use hearth_common::model::dependency::Dependency;
use hearth_common::model::executor::WorkerInfo;
use hearth_common::model::ids::AppId;
use hearth_common::model::resources::{Resources, is_resource_name};
use hearth_common::protocol::{Refusal, RefusalKind};
use hearth_common::units::{Size, Span};

const MAX_NAME_BYTES: usize = 256;
const MAX_LINK_BYTES: usize = 2_048;
const MAX_DEPENDENCIES: usize = 1_000;
const MAX_WARNINGS: usize = 16;
const MAX_PROFILES: usize = 1_024;
const MAX_NAMED_RESOURCES: usize = 64;
const MAX_CORES: u32 = 1_000_000;
const MAX_MEMORY: Size = Size(1 << 50);
const MIN_LEASE: Span = Span::seconds(1);
const MAX_LEASE: Span = Span::days(7);
/// Over all profiles. Linux starts no program with more, by default.
const MAX_COMMAND: Size = Size(2 << 20);

/// Returns the formatted problem unless the condition holds.
macro_rules! require {
    ($condition:expr, $($problem:tt)+) => {
        if !$condition {
            return Err(format!($($problem)+));
        }
    };
}

/// `known` is the worker that has registered under the same id, if any.
pub(super) fn check_worker(info: &WorkerInfo, known: Option<&WorkerInfo>) -> Result<(), String> {
    // A restart in place may change the rest.
    let is_same = |known: &WorkerInfo| known.node == info.node && known.address == info.address;
    require!(known.is_none_or(is_same), "another worker has the id {}: start this one again", info.id);
    for (flag, name) in [("--node", Some(&info.node)), ("--rack", info.rack.as_ref())] {
        let is_valid = |name: &String| (1..=MAX_NAME_BYTES).contains(&name.len()) && !name.contains(char::is_control);
        require!(name.is_none_or(is_valid), "{flag} must be 1 to {MAX_NAME_BYTES} bytes, with no control characters");
    }
    require!(info.labels.len() <= MAX_LABELS, "a worker may have {MAX_LABELS} labels");
    info.labels.iter().try_for_each(|(key, value)| check_label(key, value))?;
    require!(info.resources.named.values().all(|amount| amount.is_whole()), "a worker offers only whole ids");
    check_resources("a worker", &info.resources)
}

pub(super) fn check_description(description: &ApplicationDescription) -> Result<(), Refusal> {
    let ApplicationDescription { name, total_cores, link, history_link, lease, workload, constraints, .. } =
        description;
    check_links(link.iter().chain(history_link))?;
    let check = || {
        require!(
            (1..=MAX_NAME_BYTES).contains(&name.len()),
            "an application's name must be 1 to {MAX_NAME_BYTES} bytes"
        );
        require!(*total_cores != Some(0), "with a total of 0 cores nothing could run: ask for at least 1");
        require!(description.after.len() <= MAX_DEPENDENCIES, "an application may wait for {MAX_DEPENDENCIES} others");
        for Dependency { app, .. } in &description.after {
            require!(app.parse::<AppId>().is_ok(), "a dependency must be an application's id");
        }
        require!(description.warnings.len() <= MAX_WARNINGS, "a job's steps may have {MAX_WARNINGS} different signals");
        if let Some(lease) = lease {
            require!(*workload == Workload::PolledService, "only a service with \"detached\": false has a lease");
            require!((MIN_LEASE.0..=MAX_LEASE.0).contains(lease), "a lease must be from {MIN_LEASE} to {MAX_LEASE}");
        }
        constraints.check()
    };
    check().map_err(|problem: String| RefusalKind::Invalid.because(problem))
}

pub(super) fn check_links<'a>(links: impl IntoIterator<Item = &'a String>) -> Result<(), Refusal> {
    let check = |link: &String| {
        require!(link.len() <= MAX_LINK_BYTES, "a link may have {MAX_LINK_BYTES} bytes");
        require!(
            link.starts_with("http://") || link.starts_with("https://"),
            "link must start with http:// or https://"
        );
        Ok(())
    };
    links.into_iter().try_for_each(check).map_err(|problem: String| RefusalKind::Invalid.because(problem))
}

/// `known` are the profiles that the application has so far.
pub(super) fn check_demand(kind: ApplicationKind, known: &[Profile], demand: &[ExecutorDemand]) -> Result<(), Refusal> {
    let check = || {
        require!(demand.len() <= MAX_PROFILES, "an application may have {MAX_PROFILES} shapes of executor");
        for (index, (old, new)) in known.iter().zip(demand).enumerate() {
            require!(*old == new.profile, "profile {index} cannot change its shape: add a new profile");
        }
        let mut command_bytes = 0;
        for ExecutorDemand { profile, .. } in demand {
            check_resources("an executor", &profile.sizing.least())?;
            profile.constraints.check()?;
            command_bytes += check_program(kind, &profile.program)?;
        }
        require!(command_bytes as u64 <= MAX_COMMAND.0, "the command and its environment are over {MAX_COMMAND}");
        Ok(())
    };
    check().map_err(|problem: String| RefusalKind::Invalid.because(problem))
}

/// The size of its arguments and environment.
fn check_program(kind: ApplicationKind, program: &Program) -> Result<usize, String> {
    match (kind, program) {
        (ApplicationKind::Tasks, Program::BuiltIn) => Ok(0),
        (ApplicationKind::Service, Program::Service(command)) if !command.arguments.is_empty() => {
            let mut texts = command.arguments.iter().chain(command.env.0.values());
            require!(!texts.any(|text| text.as_bytes().contains(&0)), "no argument or variable can hold a NUL byte");
            let mut names = command.env.0.keys();
            require!(!names.any(|it| it.is_empty() || it.contains(['=', '\0'])), "a variable needs a name without '='");
            let arguments = command.arguments.iter().map(|argument| argument.as_bytes().len());
            let variables = command.env.0.iter().map(|(name, value)| name.len() + value.as_bytes().len());
            Ok(arguments.chain(variables).map(|bytes| bytes + 1).sum())
        }
        (ApplicationKind::Service, _) => Err("a service needs a command".to_owned()),
        (ApplicationKind::Tasks, _) => Err("a task application runs on built-in executors".to_owned()),
    }
}

fn check_resources(whose: &str, resources: &Resources) -> Result<(), String> {
    require!((1..=MAX_CORES).contains(&resources.cores), "{whose} must have 1 to {MAX_CORES} cores");
    require!(resources.memory <= MAX_MEMORY.0, "{whose} may have {MAX_MEMORY} of memory");
    require!(resources.named.len() <= MAX_NAMED_RESOURCES, "{whose} may have {MAX_NAMED_RESOURCES} named resources");
    for (name, amount) in &resources.named {
        require!(is_resource_name(name), "a resource's name must be 1 to 64 letters, digits, '-' or '_'");
        require!(!amount.is_zero(), "{whose} has 0 of {name}: leave it out");
        require!(*amount <= u32::MAX.into(), "{whose} may have {} of {name}", u32::MAX);
        amount.check_request().map_err(|problem| format!("{name}: {problem}"))?;
    }
    Ok(())
}
