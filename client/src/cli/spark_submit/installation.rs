//! The Spark on this machine.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

/// `SPARK_HOME`, or else the installation of the `spark-submit` on the PATH.
pub(super) fn home() -> Option<PathBuf> {
    if let Some(home) = env::var_os("SPARK_HOME").filter(|home| !home.is_empty()) {
        return std::path::absolute(home).ok();
    }
    let script = env::split_paths(&env::var_os("PATH")?).find_map(|it| it.join("spark-submit").canonicalize().ok())?;
    // pip puts the scripts apart from the rest, with this one to find that.
    let finder = script.with_file_name("find_spark_home.py");
    if !finder.is_file() {
        return Some(script.parent()?.parent()?.to_owned());
    }
    let answer = Command::new(finder).output().ok().filter(|answer| answer.status.success())?;
    Some(String::from_utf8(answer.stdout).ok()?.trim().into())
}

pub(super) fn defaults_file(home: Option<&Path>) -> Option<PathBuf> {
    let folder = env::var_os("SPARK_CONF_DIR").map(PathBuf::from).or_else(|| Some(home?.join("conf")))?;
    Some(folder.join("spark-defaults.conf"))
}
