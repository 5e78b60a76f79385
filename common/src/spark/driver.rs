//! A Spark program in cluster mode, as an application of Hearth's.

use std::collections::BTreeMap;

use super::{Properties, trim};
use crate::model::application::{
    ApplicationDescription, Count, ExecutorDemand, Profile, Program, ServiceCommand, Sizing, WorkingDirectory, Workload,
};
use crate::model::environment::{Environment, Inheritance, Surroundings};
use crate::model::resources::Resources;
use crate::text::OsText;

const LAUNCH_SCRIPT: &str = include_str!("launch-driver.sh");
const SCRIPT_NAME: &str = "spark-driver";
const MIB: u64 = 1 << 20;
/// Linux starts no program with a longer variable.
const MAX_PROPERTIES_BYTES: usize = 120 << 10;
/// These describe the submitter's machine, or its way to the cluster.
const PROPERTIES_LEFT_BEHIND: [&str; 9] = [
    "spark.master",
    "spark.submit.deployMode",
    "spark.driver.host",
    "spark.driver.bindAddress",
    "spark.driver.supervise",
    "spark.home",
    "spark.jars",
    "spark.hearth.token",
    "spark.hearth.tokenFile",
];
/// By these, Spark tells the settings that it must not show.
const SECRET_WORDS: [&str; 5] = ["secret", "password", "token", "access.key", "accesskey"];
const VARIABLES_LEFT_BEHIND: [&str; 6] =
    ["SPARK_PUBLIC_DNS", "SPARK_LOCAL_IP", "SPARK_LOCAL_HOSTNAME", "SPARK_HOME", "SPARK_CONF_DIR", "SPARK_ENV_LOADED"];

/// What `hearth spark-submit` or standalone's REST protocol is asked to run.
#[derive(Default)]
pub struct Driver {
    /// What the application is called if `spark.app.name` does not say.
    pub name: String,
    /// For spark-submit on the worker: any options that are no properties, the jar or script, and its arguments.
    pub arguments: Vec<OsText>,
    pub is_python: bool,
    pub properties: Properties,
    pub variables: BTreeMap<String, String>,
}

impl Driver {
    /// The error names the setting that is wrong.
    pub fn application(&self) -> Result<(ApplicationDescription, Vec<ExecutorDemand>), String> {
        let (properties, resources) = (&self.properties, self.resources()?);
        let supervise = properties.flag("spark.driver.supervise")?.unwrap_or(false);
        let name = properties.get("spark.app.name").unwrap_or(&self.name);
        let assign = properties.get("spark.hearth.assign").map(str::parse).transpose();
        let description = ApplicationDescription {
            queue: properties.get("spark.hearth.queue").or(properties.get("spark.yarn.queue")).map(str::to_owned),
            assign: assign.map_err(|problem| format!("spark.hearth.assign: {problem}"))?,
            total_cores: properties.number::<u32>("spark.cores.max")?.map(|most| most.saturating_add(resources.cores)),
            ..ApplicationDescription::new(name, Workload::DrivenService { supervise })
        };
        let profile = Profile::new(Sizing::Fixed(resources), Program::Service(self.command()?));
        Ok((description, vec![ExecutorDemand::new(profile, Count::Exactly(1))]))
    }

    fn heap(&self) -> Result<u64, String> {
        let of_variable = || Properties(self.variables.clone()).size("SPARK_DRIVER_MEMORY").transpose();
        self.properties.size("spark.driver.memory").transpose().or_else(of_variable).unwrap_or(Ok(1024 * MIB))
    }

    /// The heap and its overhead, as under YARN. A Python program is a second process, and has the least overhead again.
    fn resources(&self) -> Result<Resources, String> {
        let (properties, heap) = (&self.properties, self.heap()?);
        let factor = properties.number("spark.driver.memoryOverheadFactor")?.unwrap_or(0.1);
        if !(0.0..=100.0).contains(&factor) {
            return Err(format!(
                "spark.driver.memoryOverheadFactor is {factor:e}: write a part of the heap, such as 0.1"
            ));
        }
        let least = properties.size("spark.driver.minMemoryOverhead")?.unwrap_or(384 * MIB);
        let usual = least
            .saturating_mul(if self.is_python { 2 } else { 1 })
            .max((((heap / MIB) as f64 * factor) as u64).saturating_mul(MIB));
        let overhead = properties.size("spark.driver.memoryOverhead")?.unwrap_or(usual);
        Ok(Resources::new(properties.number("spark.driver.cores")?.unwrap_or(1), heap.saturating_add(overhead)))
    }

    /// The properties travel in a variable, because anybody on a worker can read a process's arguments.
    fn command(&self) -> Result<ServiceCommand, String> {
        let mut properties = self.properties.clone();
        properties.0.retain(|key, _| !PROPERTIES_LEFT_BEHIND.contains(&key.as_str()));
        properties.set("spark.driver.memory", format!("{}m", self.heap()? / MIB));
        properties.set("spark.hearth.clusterMode", "true");
        let file = properties.to_file();
        if file.len() > MAX_PROPERTIES_BYTES {
            return Err(format!(
                "Spark's settings are over {}k: ship the large ones with --files",
                MAX_PROPERTIES_BYTES >> 10
            ));
        }

        let travels = |(name, _): &(&str, &str)| !VARIABLES_LEFT_BEHIND.contains(name);
        let given = self.variables.iter().map(|(name, value)| (name.as_str(), value.as_str())).filter(travels);
        let own = properties.below("spark.yarn.appMasterEnv.").chain(properties.below("spark.hearth.driverEnv."));
        let variables = given.chain(own).chain([("HEARTH_SPARK_PROPERTIES", file.as_str())]);
        let variables = Environment(variables.map(|(name, value)| (name.to_owned(), value.into())).collect());
        let is_wrong = |(name, value): &(&String, &OsText)| {
            name.is_empty() || name.contains(['=', '\0']) || value.as_bytes().contains(&0)
        };
        if let Some((name, _)) = variables.0.iter().find(is_wrong) {
            return Err(format!("the variable {name:?} needs a name without '=', and no NUL byte"));
        }

        let script = ["bash", "-c", LAUNCH_SCRIPT, SCRIPT_NAME, "{host}", "{scratch_dir}"].map(OsText::from);
        let settings = ["spark.home", "spark.jars"].map(|key| OsText::from(self.properties.get(key).unwrap_or("")));
        let padded = padded_settings(&properties)?;
        let texts = settings.iter().chain(&padded).chain(&self.arguments).map(without_placeholders);
        Ok(ServiceCommand {
            arguments: script.into_iter().chain(texts).collect(),
            env: Environment::default(),
            // Unlike `env`, these are not searched for placeholders. Without `LANG`, Java would read text as ASCII.
            inheritance: Inheritance::Submitter(Surroundings {
                variables: with_locale(variables),
                ..Surroundings::default()
            }),
            cwd: WorkingDirectory::Executor,
        })
    }
}

/// If `arguments` launch a driver: the `spark-submit` that they stand for.
pub(super) fn as_submitted(arguments: &[OsText]) -> Option<Vec<String>> {
    let [_, _, _, name, _host, _scratch, _home, _jars, given @ ..] = arguments else { return None };
    let unescape =
        |text: &OsText| Vec::from_iter(text.to_string().split(r"\\").map(|part| part.replace(r"\x7b", "{"))).join(r"\");
    let submit = ["spark-submit".to_owned()].into_iter().chain(given.iter().map(unescape));
    (name.as_bytes() == SCRIPT_NAME.as_bytes()).then(|| submit.collect())
}

/// Options for the values that Spark would trim on reading them from a file, such as a tab as a separator.
fn padded_settings(properties: &Properties) -> Result<Vec<OsText>, String> {
    let mut options = Vec::new();
    for (key, value) in properties.0.iter().filter(|(_, value)| trim(value) != *value) {
        if SECRET_WORDS.iter().any(|word| key.to_ascii_lowercase().contains(word)) {
            return Err(format!(
                "{key} starts or ends with white space, which cannot reach the driver unseen: remove it"
            ));
        }
        options.extend(["--conf".into(), format!("{key}={value}").into()]);
    }
    Ok(options)
}

fn with_locale(mut variables: Environment) -> Environment {
    variables.0.entry("LANG".to_owned()).or_insert_with(|| "C.UTF-8".into());
    variables
}

/// A worker would fill in a `{node}` that is the user's own text. The launch script undoes this.
fn without_placeholders(text: &OsText) -> OsText {
    let mut escaped = Vec::new();
    for byte in text.as_bytes() {
        match byte {
            b'\\' => escaped.extend(br"\\"),
            b'{' => escaped.extend(br"\x7b"),
            _ => escaped.push(*byte),
        }
    }
    escaped.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn driver(settings: &[(&str, &str)], is_python: bool) -> Driver {
        let properties = Properties(settings.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect());
        Driver { name: "main".to_owned(), properties, is_python, ..Driver::default() }
    }

    #[test]
    fn a_driver_reserves_its_heap_and_overhead() {
        for (settings, is_python, cores, mebibytes) in [
            (&[][..], false, 1, 1024 + 384),
            (&[], true, 1, 1024 + 768),
            (&[("spark.driver.memory", "10G"), ("spark.driver.cores", "2")], false, 2, 10240 + 1024),
            (&[("spark.driver.memory", "512"), ("spark.driver.memoryOverhead", "1gb")], true, 1, 512 + 1024),
        ] {
            assert_eq!(driver(settings, is_python).resources(), Ok(Resources::new(cores, mebibytes * MIB)));
        }
    }

    #[test]
    fn the_command_is_shown_as_it_was_submitted() {
        let given = ["job.py", r"{node}\x7b\"];
        let command = Driver { arguments: given.map(OsText::from).into(), ..driver(&[], true) }.command().unwrap();
        assert_eq!(as_submitted(&command.arguments).unwrap(), ["spark-submit", given[0], given[1]]);
    }

    #[test]
    fn a_wrong_setting_is_named() {
        for (key, value) in [
            ("spark.driver.memory", "1.5g"),
            ("spark.driver.memory", "99999999999999t"),
            ("spark.driver.cores", "-1"),
            ("spark.driver.memoryOverheadFactor", "1e300"),
            ("spark.driver.supervise", "yes"),
            ("spark.hearth.assign", "wide"),
        ] {
            assert!(driver(&[(key, value)], false).application().unwrap_err().contains(key), "{key}");
        }
    }

    #[test]
    fn a_value_that_a_file_would_lose_is_an_argument_unless_it_is_secret() {
        let command = driver(&[("spark.separator", "\t")], false).command().unwrap();
        assert!(command.arguments.ends_with(&["--conf".into(), "spark.separator=\t".into()]));
        assert!(driver(&[("spark.my.Password", "a ")], false).command().unwrap_err().contains("white space"));
    }

    #[test]
    fn the_token_stays_behind_and_no_setting_is_an_argument() {
        let command = driver(&[("spark.hearth.token", "t0ken"), ("spark.x", "s3cret é\n")], false).command().unwrap();
        let file = command.inheritance.surroundings().unwrap().variables.0["HEARTH_SPARK_PROPERTIES"].to_string();
        assert!(file.contains("spark.x=s3cret\\u0020\\u00e9\\u000a\n") && !file.contains("t0ken"), "{file}");
        assert!(!command.arguments.iter().any(|argument| argument.to_string().contains("s3cret")));
    }
}
