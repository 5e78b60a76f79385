//! What the commands, the master and the workers all know of Spark. The rest is in the plugin, `client/spark/`.

mod driver;
mod options;
mod properties;

use std::env;
use std::path::{self, PathBuf};

pub use self::driver::Driver;
pub use self::options::{property_of, trim};
pub use self::properties::Properties;
use crate::text::OsText;

pub const JAR_NAME: &str = "hearth-spark.jar";
pub const JAR_VARIABLE: &str = "HEARTH_SPARK_JAR";
/// The property that lists the pages of all masters, for a driver whose own has gone by the time that its JVM is up.
pub const OTHER_MASTERS: &str = "spark.hearth.otherMasters";

/// The plugin: the one that the variable names, or the one beside this program, or in the `lib` of a release.
pub fn plugin_jar() -> Result<PathBuf, String> {
    if let Some(named) = env::var_os(JAR_VARIABLE).filter(|path| !path.is_empty()) {
        let jar = path::absolute(&named).ok().filter(|jar| jar.is_file());
        return jar.ok_or_else(|| format!("{JAR_VARIABLE} is {}, which is no file", named.display()));
    }
    let program = env::current_exe().map_err(|error| format!("cannot find this program's own folder: {error}"))?;
    let places = [program.with_file_name(JAR_NAME), program.with_file_name("../lib").join(JAR_NAME)];
    places.into_iter().find(|jar| jar.is_file()).ok_or_else(|| {
        format!(
            "{JAR_NAME} is not beside {}: build it with client/spark/build.sh, or set {JAR_VARIABLE}",
            program.display()
        )
    })
}

/// If `arguments` are the script that launches a driver or one of the plugin's executors: the command that they stand
/// for. An executor's Java options are left out, since Spark puts passwords among them.
pub fn launched_command(arguments: &[OsText]) -> Option<Vec<String>> {
    if arguments.get(3)?.as_bytes() != b"spark-executor" {
        return driver::as_submitted(arguments);
    }
    let from_class = arguments.iter().map(OsText::to_string).skip_while(|text| !text.starts_with("org.apache.spark."));
    Some(["java".to_owned()].into_iter().chain(from_class).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_executor_is_shown_without_its_script_and_its_options() {
        let shown = |arguments: &str| launched_command(&Vec::from_iter(arguments.split(' ').map(OsText::from)));
        let executor =
            "bash -c SCRIPT spark-executor /opt -Dspark.ssl.keyPassword=x org.apache.spark.Backend --cores 1";
        assert_eq!(shown(executor).unwrap(), ["java", "org.apache.spark.Backend", "--cores", "1"]);
        assert_eq!(shown("bash -c SCRIPT own a b c d e"), None);
    }
}
