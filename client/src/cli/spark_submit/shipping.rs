//! The local files of a program in cluster mode. They land in its driver's folder, from where Spark serves its executors.

use std::path::{self, Path, PathBuf};

use anyhow::{Context, ensure};
use hearth_common::files::wildcard;
use hearth_common::spark::{JAR_NAME, Properties};

use crate::job::Shipment;

/// Each is a list with commas.
const FILE_PROPERTIES: [&str; 6] = [
    "spark.jars",
    "spark.files",
    "spark.submit.pyFiles",
    "spark.archives",
    "spark.kerberos.keytab",
    "spark.hearth.caFile",
];

/// What YARN's users write for some of those.
const YARN_TWINS: [(&str, &str); 4] = [
    ("spark.yarn.dist.jars", "spark.jars"),
    ("spark.yarn.dist.files", "spark.files"),
    ("spark.yarn.dist.pyFiles", "spark.submit.pyFiles"),
    ("spark.yarn.dist.archives", "spark.archives"),
];
pub(super) const HIVE_SITE: &str = "hive-site.xml";

/// Without it on its class path, a driver would make a metastore of its own, which goes with its folder. One among
/// the `--files` wins.
pub(super) fn ship_hive_site(
    file: PathBuf,
    properties: &mut Properties,
    shipment: &mut Shipment,
) -> anyhow::Result<()> {
    let lists = ["spark.files", "spark.yarn.dist.files"].into_iter().filter_map(|key| properties.get(key));
    if !lists.flat_map(|list| list.split(',')).any(|entry| entry.trim().ends_with(HIVE_SITE)) {
        shipment.add_as(HIVE_SITE, file)?;
    }
    append(properties, "spark.driver.extraClassPath", ':', ".");
    Ok(())
}

fn append(properties: &mut Properties, key: &str, separator: char, more: &str) {
    let joined = properties.get(key).map_or(more.to_owned(), |list| format!("{list}{separator}{more}"));
    properties.set(key, joined);
}

/// Makes each property name its files as the driver will find them.
pub(super) fn ship_listed(properties: &mut Properties, shipment: &mut Shipment) -> anyhow::Result<()> {
    for (yarns, own) in YARN_TWINS {
        if let Some(list) = properties.0.remove(yarns) {
            append(properties, own, ',', &list);
        }
    }
    // The plugin is shipped in any case.
    let is_plugin = |entry: &str| Path::new(entry).ends_with(JAR_NAME);
    for key in FILE_PROPERTIES {
        let Some(list) = properties.get(key) else { continue };
        let mut shipped = Vec::new();
        for entry in list.split(',').map(str::trim).filter(|entry| !entry.is_empty() && !is_plugin(entry)) {
            shipped.extend(ship(entry, key == "spark.archives", shipment)?);
        }
        properties.set(key, shipped.join(","));
    }
    Ok(())
}

/// `entry` is a URL, a path or a glob. After a `#` comes a file's name for the program, or an archive's folder.
pub(super) fn ship(entry: &str, is_archive: bool, shipment: &mut Shipment) -> anyhow::Result<Vec<String>> {
    let (location, alias) = entry.split_once('#').map_or((entry, None), |(location, alias)| (location, Some(alias)));
    let Some(glob) = local_path(location) else { return Ok(vec![entry.to_owned()]) };
    ensure!(
        alias.is_none_or(|alias| Path::new(alias).file_name() == Some(alias.as_ref())),
        "after the # of {entry} write a plain name"
    );
    let mut shipped = Vec::new();
    for file in matches(glob)? {
        let own_name =
            file.file_name().and_then(|name| name.to_str()).with_context(|| format!("{entry} has no name"))?;
        let name = alias.filter(|_| !is_archive).unwrap_or(own_name).to_owned();
        shipment.add_as(&name, file)?;
        shipped.push(alias.filter(|_| is_archive).map_or(format!("./{name}"), |folder| format!("./{name}#{folder}")));
    }
    Ok(shipped)
}

/// `None` for what the workers read themselves, as with `hdfs:` or `local:`.
fn local_path(location: &str) -> Option<&str> {
    match location.split_once(':') {
        Some(("file", path)) => Some(path.strip_prefix("//").unwrap_or(path)),
        Some((scheme, _)) if !scheme.contains('/') => None,
        _ => Some(location),
    }
}

fn matches(glob: &str) -> anyhow::Result<Vec<PathBuf>> {
    let (glob, mut files) = (path::absolute(glob)?, Vec::new());
    if glob.exists() {
        return Ok(vec![glob]);
    }
    let collect = |file| {
        files.push(file);
        Ok(())
    };
    wildcard::walk(Path::new("/"), &glob.to_string_lossy(), |_| true, collect).map_err(anyhow::Error::msg)?;
    ensure!(!files.is_empty(), "there is no {}: for a file that is on the workers, write local:PATH", glob.display());
    files.sort();
    files.dedup();
    Ok(files)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn local_files_are_named_as_the_driver_finds_them_and_others_stay() {
        let folder = tempfile::tempdir().unwrap();
        for name in ["a.jar", "b.jar", "env.tgz"] {
            std::fs::write(folder.path().join(name), "").unwrap();
        }
        let shipped = |entry: &str, is_archive| {
            let entry = entry.replace('@', folder.path().to_str().unwrap());
            ship(&entry, is_archive, &mut Shipment::default()).map_or_else(|error| error.to_string(), |it| it.join(","))
        };
        for (entry, is_archive, expected) in [
            ("@/*.jar", false, "./a.jar,./b.jar"),
            ("file://@/a.jar#c.jar", false, "./c.jar"),
            ("file:@/env.tgz#env", true, "./env.tgz#env"),
            ("hdfs://host/a.jar#b", false, "hdfs://host/a.jar#b"),
            ("local:/opt/a.jar", false, "local:/opt/a.jar"),
            ("@/absent.jar", false, "write local:PATH"),
            ("@/a.jar#../up", false, "a plain name"),
        ] {
            assert!(shipped(entry, is_archive).ends_with(expected), "{}", shipped(entry, is_archive));
        }
    }
}
