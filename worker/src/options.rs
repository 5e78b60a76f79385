//! A worker's settings.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::str::FromStr;

use clap::ValueEnum;
use hearth_common::model::constraints::check_label;
use hearth_common::model::resources::is_resource_name;
use hearth_common::settings;
use hearth_common::settings::{choice, number, parsed, path, switch, text};
use hearth_common::transport::address::WORKER_PORT;
use hearth_common::units::{Size, Span};

const GPU: &str = "gpu";
const MAX_NAME_BYTES: usize = 255;
const MAX_RESOURCE_IDS: usize = 4096;
/// A smaller cap would have a talkative process create a file for every few lines.
const MIN_LOG_CAP: Size = Size(1 << 10);

settings! {
    /// The settings of `hearth worker`.
    pub struct WorkerOptions {
        /// The address to listen on. Use 0.0.0.0 to be reached from other machines
        pub host: String = parsed("HOST").or("127.0.0.1".into()),
        /// The address that others dial [default: the one it listens on, or this machine's name for 0.0.0.0]
        pub advertise: Option<String> = parsed("HOST[:PORT]").optional(),
        /// The port to listen on; 0 takes a free one
        pub port: u16 = number("PORT", 0..=u16::MAX).or(WORKER_PORT),
        /// The name under which it counts for locality [default: this machine's name]
        pub node: Option<String> = text("NAME", place_name).optional(),
        /// The rack that its node sits in
        pub rack: Option<String> = text("NAME", place_name).optional(),
        /// A fact about it that jobs can --require, such as disk=ssd. May be repeated
        pub label: Vec<(String, String)> = text("KEY=VALUE", label).repeated(),
        /// The cores to offer [default: the machine's, or its container's if fewer]
        pub cores: Option<u32> = number("N", 1..=1_000_000).optional(),
        /// The memory to offer [default: the machine's, or its container's if less]
        pub memory: Option<Size> = parsed("SIZE").optional(),
        /// A named resource to offer, with ids (gpu=[0,1]) or as a count (licence=4). May be repeated
        pub(crate) resource: Vec<NamedResource> = parsed("NAME=[ID,..]|NAME=N").repeated(),
        /// Where executors' folders, logs and shuffle data go [default: $HEARTH_HOME/work]
        pub work_dir: Option<PathBuf> = path("DIR").optional(),
        /// A folder whose files jobs may read as `data:` inputs. May be repeated
        pub data: Vec<PathBuf> = path("DIR").repeated(),
        /// Where each task's TMPDIR is made. Keep its path short [default: this process's TMPDIR, or /tmp]
        pub tmp_dir: Option<PathBuf> = path("DIR").optional(),
        /// A variable of this process that tasks get too, besides those that find programs. May be repeated
        pub pass_env: Vec<String> = text("NAME", variable_name).comma_separated(),
        /// Without root: run every user's work under this one account, where each can read the others'. It takes a
        /// worker's login in place of the secret
        pub shared_account: bool = switch(),
        /// Run Spark's external shuffle service, so that Spark's shuffle data outlives its executors. It takes
        /// SPARK_HOME, Java and the Spark plugin
        pub spark_shuffle_service: bool = switch(),
        /// The port of that service, which applications name in spark.shuffle.service.port
        pub spark_shuffle_port: u16 = number("PORT", 1..=u16::MAX).or(7337),
        /// How long a process has between TERM and KILL
        pub kill_grace: Span = parsed("DURATION").or(Span::seconds(5)),
        /// How long running work may go on after the worker gets TERM
        pub drain_deadline: Span = parsed("DURATION").or(Span::seconds(10)),
        /// The longest pause between attempts to reach the master
        pub reconnect_interval: Span = parsed("DURATION").or(Span::seconds(2)),
        /// The most that is kept of each log: its head and its tail
        pub log_cap: Size = text("SIZE", log_cap).or(Size(100 << 20)),
        /// How long the logs and work folders of an application stay once it is over
        pub retention_age: Span = parsed("DURATION").or(Span::days(7)),
        /// The most that the logs and work folders of ended executors may take up; the oldest go first
        pub retention_size: Size = parsed("SIZE").or(Size(10 << 30)),
        /// How often retention is applied
        pub retention_interval: Span = parsed("DURATION").or(Span::minutes(5)),
        /// How memory limits are enforced
        pub(crate) memory_enforcement: EnforcementChoice = choice("HOW", EnforcementChoice::Auto),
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

fn label(text: &str) -> Result<(String, String), String> {
    let (key, value) = text.split_once('=').ok_or("write a key and a value, as in disk=ssd")?;
    let (key, value) = (key.trim(), value.trim());
    check_label(key, value).map(|()| (key.to_owned(), value.to_owned()))
}

fn variable_name(text: &str) -> Result<String, String> {
    if text.is_empty() || text.contains(['=', ' ']) {
        return Err("give just the name, and set the variable in the worker's environment".to_owned());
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
    /// The ids that were listed. A plain count has none.
    ids: Vec<String>,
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
        if amount.parse::<f64>().is_ok_and(|amount| amount.fract() > 0.0) {
            return Err("a worker offers whole ids, and jobs may ask for parts of them".to_owned());
        }
        let count = amount.parse().ok().filter(|count| *count > 0).ok_or(FORMS)?;
        if name == GPU && count as usize > MAX_RESOURCE_IDS {
            return Err(format!("the most is {MAX_RESOURCE_IDS}"));
        }
        Ok(Self { name, count, ids: Vec::new() })
    }
}

impl NamedResource {
    /// The ids that it hands out. GPUs always have some, since tasks that were only counted would all use the first.
    /// They must be among those that are `visible`, which is the worker's `CUDA_VISIBLE_DEVICES`.
    pub(crate) fn ids(&self, visible: Option<&str>) -> Result<Vec<String>, String> {
        let Some(visible) = visible.filter(|_| self.name == GPU) else {
            let is_numbered = self.name == GPU && self.ids.is_empty();
            return Ok(if is_numbered { (0..self.count).map(|id| id.to_string()).collect() } else { self.ids.clone() });
        };
        // As CUDA reads the list, it ends at the first entry that is no device.
        let is_device = |id: &&str| !id.is_empty() && !id.starts_with('-');
        let devices: Vec<_> = visible.split(',').map(str::trim).take_while(is_device).map(str::to_owned).collect();
        let ids = if self.ids.is_empty() {
            devices.iter().take(self.count as usize).cloned().collect()
        } else {
            self.ids.clone()
        };
        if ids.len() < self.count as usize || ids.iter().any(|id| !devices.contains(id)) {
            return Err(format!(
                "--resource gpu offers more than CUDA_VISIBLE_DEVICES={visible} allows: offer only those, or unset it"
            ));
        }
        Ok(ids)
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
            assert_eq!(resource.ids(None).unwrap(), ids, "{text}");
        }
        for text in [
            "gpu", "=1", "a b=1", "a=0", "a=-1", "a=[]", "a=[0,,1]", "a=[0,0]", "a=[0", "gpu=9999", "cores=2",
            "gpu=0.5",
        ] {
            assert!(text.parse::<NamedResource>().is_err(), "{text}");
        }
    }

    #[test]
    fn gpus_are_among_those_that_the_worker_may_see() {
        for (text, visible, ids) in [
            ("gpu=2", "2,3", Some("2,3")),
            ("gpu=1", "GPU-a, GPU-b", Some("GPU-a")),
            ("gpu=[3]", "2,3", Some("3")),
            ("fpga=[0]", "2", Some("0")),
            ("gpu=3", "2,3", None),
            ("gpu=[0]", "2,3", None),
            ("gpu=1", "", None),
            ("gpu=2", "0,-1,1", None),
        ] {
            let offered = text.parse::<NamedResource>().unwrap().ids(Some(visible));
            assert_eq!(offered.ok().map(|ids| ids.join(",")).as_deref(), ids, "{text} with {visible}");
        }
    }
}
