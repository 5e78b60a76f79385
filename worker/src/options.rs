//! A worker's settings.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::str::FromStr;

use clap::{Args, FromArgMatches, ValueEnum};
use hearth_common::address::WORKER_PORT;
use hearth_common::resources::is_resource_name;
use hearth_common::units::{Size, Span};

const MAX_NAME_BYTES: usize = 255;
const MAX_RESOURCE_IDS: usize = 4096;
/// A smaller cap would have a talkative process create a file for every few lines.
const MIN_LOG_CAP: Size = Size(1 << 10);

/// The flags of `hearth worker`.
#[derive(Args, Clone, Debug)]
pub struct WorkerOptions {
    /// The address to listen on. Use 0.0.0.0 to be reached from other machines
    #[arg(long, default_value = "127.0.0.1")]
    pub host: String,
    /// The address that others dial [default: the one it listens on, or this machine's name for 0.0.0.0]
    #[arg(long, value_name = "HOST[:PORT]")]
    pub advertise: Option<String>,
    /// The port to listen on; 0 takes a free one
    #[arg(long, default_value_t = WORKER_PORT)]
    pub port: u16,
    /// The name under which it counts for locality [default: this machine's name]
    #[arg(long, value_name = "NAME", value_parser = place_name)]
    pub node: Option<String>,
    /// The rack that its node sits in
    #[arg(long, value_name = "NAME", value_parser = place_name)]
    pub rack: Option<String>,
    /// The cores to offer [default: the machine's, or its container's if fewer]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    pub cores: Option<u32>,
    /// The memory to offer [default: the machine's, or its container's if less]
    #[arg(long, value_name = "SIZE")]
    pub memory: Option<Size>,
    /// A named resource to offer, with ids (gpu=[0,1]) or as a count (licence=4). May be repeated
    #[arg(long, value_name = "NAME=[ID,..]|NAME=N")]
    pub(crate) resource: Vec<NamedResource>,
    /// Where executors' folders, logs and shuffle data go [default: $HEARTH_HOME/work]
    #[arg(long, value_name = "DIR")]
    pub work_dir: Option<PathBuf>,
    /// A folder whose files jobs may read as `data:` inputs. May be repeated
    #[arg(long, value_name = "DIR")]
    pub data: Vec<PathBuf>,
    /// How long a process has between TERM and KILL
    #[arg(long, value_name = "DURATION", default_value = "5s")]
    pub kill_grace: Span,
    /// How long running work may go on after the worker gets TERM
    #[arg(long, value_name = "DURATION", default_value = "10s")]
    pub drain_deadline: Span,
    /// The longest pause between attempts to reach the master
    #[arg(long, value_name = "DURATION", default_value = "2s")]
    pub reconnect_interval: Span,
    /// The most that is kept of each log: its head and its tail
    #[arg(long, value_name = "SIZE", default_value = "100m", value_parser = log_cap)]
    pub log_cap: Size,
    /// How long the logs and work folders of an application stay once it is over
    #[arg(long, value_name = "DURATION", default_value = "7d")]
    pub retention_age: Span,
    /// The most that the logs and work folders of ended executors may take up; the oldest go first
    #[arg(long, value_name = "SIZE", default_value = "10g")]
    pub retention_size: Size,
    /// How often retention is applied
    #[arg(long, value_name = "DURATION", default_value = "5m")]
    pub retention_interval: Span,
    /// How memory limits are enforced
    #[arg(long, value_name = "HOW", value_enum, default_value_t = EnforcementChoice::Auto)]
    pub(crate) memory_enforcement: EnforcementChoice,
}

impl Default for WorkerOptions {
    fn default() -> Self {
        let matches = Self::augment_args(clap::Command::new("worker")).get_matches_from(["worker"]);
        Self::from_arg_matches(&matches).expect("no flag is required")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum EnforcementChoice {
    /// By cgroups where the worker may make them, else by watching
    Auto,
    /// By watching each process tree's memory
    Watch,
}

fn place_name(text: &str) -> Result<String, String> {
    if text.is_empty() || text.len() > MAX_NAME_BYTES || text.contains(char::is_control) {
        return Err(format!("a name has 1 to {MAX_NAME_BYTES} bytes and no control characters"));
    }
    Ok(text.to_owned())
}

fn log_cap(text: &str) -> Result<Size, String> {
    match text.parse::<Size>().map_err(|error| error.to_string())? {
        cap if cap < MIN_LOG_CAP => Err(format!("the least is {MIN_LOG_CAP}")),
        cap => Ok(cap),
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct NamedResource {
    pub name: String,
    pub count: u32,
    /// Empty for a plain count.
    pub ids: Vec<String>,
}

impl FromStr for NamedResource {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const FORMS: &str = "write a name with ids, as in gpu=[0,1], or with a count, as in licence=4";
        let (name, amount) = text.split_once('=').ok_or(FORMS)?;
        let (name, amount) = (name.trim().to_owned(), amount.trim());
        if !is_resource_name(&name) {
            return Err("a resource's name has 1 to 64 letters, digits, '-' or '_'".to_owned());
        }
        if ["cores", "memory"].contains(&name.as_str()) {
            return Err(format!("use --{name} for that"));
        }
        if let Some(list) = amount.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            let ids = parse_ids(list)?;
            return Ok(Self { name, count: ids.len() as u32, ids });
        }
        let count = amount.parse().ok().filter(|count| *count > 0).ok_or(FORMS)?;
        // Tasks that were only counted would all use the first device.
        let numbered = if name == "gpu" { count } else { 0 };
        if numbered as usize > MAX_RESOURCE_IDS {
            return Err(format!("the most is {MAX_RESOURCE_IDS}"));
        }
        Ok(Self { name, count, ids: (0..numbered).map(|id| id.to_string()).collect() })
    }
}

fn parse_ids(list: &str) -> Result<Vec<String>, String> {
    let ids: Vec<&str> = list.split(',').map(|id| id.trim().trim_matches(['"', '\''])).collect();
    if ids
        .iter()
        .any(|id| id.is_empty() || id.len() > MAX_NAME_BYTES || !id.bytes().all(|byte| byte.is_ascii_graphic()))
    {
        return Err("write ids with no spaces in them, and commas between, as in gpu=[0,1]".to_owned());
    }
    if ids.len() > MAX_RESOURCE_IDS {
        return Err(format!("the most is {MAX_RESOURCE_IDS} ids"));
    }
    let mut seen = BTreeSet::new();
    match ids.iter().find(|id| !seen.insert(**id)) {
        Some(repeated) => Err(format!("the id {repeated} is listed twice")),
        None => Ok(ids.into_iter().map(str::to_owned).collect()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_resource_has_ids_or_a_count() {
        let cases: [(&str, u32, &[&str]); 4] = [
            ("gpu=[0,1]", 2, &["0", "1"]),
            ("fpga = [ \"a-1\", b ]", 2, &["a-1", "b"]),
            ("licence=4", 4, &[]),
            ("gpu=3", 3, &["0", "1", "2"]),
        ];
        for (text, count, ids) in cases {
            let resource: NamedResource = text.parse().unwrap();
            assert_eq!(resource.count, count, "{text}");
            assert_eq!(resource.ids, ids, "{text}");
        }
        for text in ["gpu", "=1", "a b=1", "a=0", "a=-1", "a=[]", "a=[0,,1]", "a=[0,0]", "a=[0", "gpu=9999", "cores=2"]
        {
            assert!(text.parse::<NamedResource>().is_err(), "{text}");
        }
    }
}
