//! What the commands, the master and the workers all know of Spark. The rest is in the plugin, `client/spark/`.

mod driver;
mod options;
mod properties;

use std::env;
use std::path::{self, PathBuf};

pub use self::driver::{Driver, as_submitted};
pub use self::options::{property_of, trim};
pub use self::properties::Properties;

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
