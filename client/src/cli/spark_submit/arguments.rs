//! spark-submit's command line, read as far as Hearth needs it.

use std::ffi::OsString;
use std::io::BufReader;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use hearth_common::spark::{self, Properties};

#[derive(Default)]
pub(super) struct Arguments {
    /// All that stands before the program, as it was given.
    pub options: Vec<OsString>,
    /// The jar or the script, and its own arguments.
    pub program: Vec<OsString>,
    pub master: Option<String>,
    pub main_class: Option<String>,
    /// The options that have no property, apart from those above.
    pub others: Vec<String>,
    pub wants_version: bool,
    /// From `--conf`, and over those from the other options.
    given: Properties,
    properties_file: Option<PathBuf>,
    loads_defaults: bool,
}

impl Arguments {
    pub(super) fn parse(words: &[OsString]) -> anyhow::Result<Self> {
        let (mut parsed, mut by_option, mut rest) = (Self::default(), Properties::default(), words);
        while let Some(word) = rest.first().and_then(|word| word.to_str()).filter(|word| word.starts_with('-')) {
            rest = &rest[1..];
            let (option, attached) = word.split_once('=').map_or((word, None), |(option, value)| (option, Some(value)));
            let mut value = || {
                let value = attached.or_else(|| rest.split_off_first()?.to_str());
                value.map(str::to_owned).with_context(|| format!("{option} needs a value, in UTF-8"))
            };
            match option {
                "--conf" | "-c" => {
                    let setting = value()?;
                    let (key, value) = setting.split_once('=').context("--conf takes KEY=VALUE")?;
                    parsed.given.set(key, value);
                }
                "--master" => parsed.master = Some(value()?),
                "--class" => parsed.main_class = Some(value()?),
                "--properties-file" => parsed.properties_file = Some(value()?.into()),
                "--load-spark-defaults" => parsed.loads_defaults = true,
                "--supervise" => by_option.set("spark.driver.supervise", "true"),
                "--proxy-user" => parsed.others.extend([option.to_owned(), value()?]),
                "--verbose" | "-v" => parsed.others.push(option.to_owned()),
                "--version" => parsed.wants_version = true,
                "--kill" | "--status" => bail!("use `hearth {} APP` for that", &option[2..]),
                "--remote" => bail!("--remote names a Spark Connect server, so use spark-submit itself"),
                _ => match spark::property_of(option) {
                    Some(key) => by_option.set(key, value()?),
                    None => bail!("spark-submit has no option {option}: `spark-submit --help` lists them"),
                },
            }
        }
        if rest.is_empty() && !parsed.wants_version {
            bail!("nothing to run: give a jar or a Python file, after spark-submit's options");
        }
        parsed.given.0.extend(by_option.0);
        parsed.master = parsed.master.or(parsed.given.get("spark.master").map(str::to_owned));
        (parsed.options, parsed.program) = (words[..words.len() - rest.len()].to_vec(), rest.to_vec());
        Ok(parsed)
    }

    /// What was given, over what the files say. `defaults` need not exist.
    pub(super) fn properties(&self, defaults: Option<&Path>) -> anyhow::Result<Properties> {
        let defaults =
            defaults.filter(|file| file.is_file() && (self.properties_file.is_none() || self.loads_defaults));
        let mut properties = Properties::default();
        for file in defaults.into_iter().chain(self.properties_file.as_deref()) {
            read_into(&mut properties, file).with_context(|| format!("cannot read {}", file.display()))?;
        }
        properties.0.extend(self.given.0.clone());
        Ok(properties)
    }
}

/// As Spark does, it reads UTF-8 and trims the values.
fn read_into(properties: &mut Properties, file: &Path) -> anyhow::Result<()> {
    let reader = BufReader::new(std::fs::File::open(file)?);
    let mut lines = java_properties::PropertiesIter::new_with_encoding(reader, encoding_rs::UTF_8);
    Ok(lines.read_into(|key, value| properties.set(&key, spark::trim(&value)))?)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> anyhow::Result<Arguments> {
        Arguments::parse(&Vec::from_iter(line.split_whitespace().map(OsString::from)))
    }

    #[test]
    fn options_win_over_conf_and_that_over_the_files_and_the_program_keeps_its_own() {
        let folder = tempfile::tempdir().unwrap();
        let defaults = folder.path().join("defaults");
        std::fs::write(&defaults, "# site\nspark.a  file \nspark.b=file\\\n  é\nspark.hearth.queue: file\n").unwrap();
        let arguments = parse("--queue=etl -c spark.hearth.queue=conf --conf spark.a=x=y --supervise a.py --queue own");
        let (arguments, expected) = (arguments.unwrap(), ["x=y", "fileé", "true", "etl"]);
        assert_eq!(Vec::from_iter(arguments.properties(Some(&defaults)).unwrap().0.into_values()), expected);
        assert_eq!(arguments.program, ["a.py", "--queue", "own"]);
    }

    #[test]
    fn a_master_may_be_given_as_a_property() {
        assert_eq!(parse("--conf spark.master=hearth://b a.py").unwrap().master.unwrap(), "hearth://b");
    }

    #[test]
    fn mistakes_are_named() {
        for (line, words) in [
            ("", "nothing to run"),
            ("--queue", "--queue needs a value"),
            ("--conf x a.py", "KEY=VALUE"),
            ("--qeue etl a.py", "no option --qeue"),
            ("--kill driver-1", "hearth kill"),
        ] {
            assert!(parse(line).err().unwrap().to_string().contains(words), "{line}");
        }
    }
}
