//! Puts environment variables and the config file underneath a daemon's flags.

use clap::{Arg, ArgAction, Command};
use hearth_common::config::Config;
use hearth_common::home::Home;
use hearth_common::text::closest;
use toml::{Table, Value};

/// For `daemon`'s flag `--some-flag`, reads `HEARTH_<DAEMON>_SOME_FLAG`, then `some_flag` under `[<daemon>]`.
pub(crate) fn layer(daemon: Command, home: &Home) -> anyhow::Result<Command> {
    let config = Config::load(home)?;
    let name = daemon.get_name().to_owned();
    let layered = with_defaults(daemon, &config.section(&name));
    Ok(layered.map_err(|problem| config.error(format!("under [{name}]: {problem}")))?)
}

fn with_defaults(mut flags: Command, section: &Table) -> Result<Command, String> {
    let known: Vec<(String, Arg)> = flags.get_arguments().filter_map(|flag| Some((key(flag)?, flag.clone()))).collect();
    for (name, value) in section {
        let Some((_, flag)) = known.iter().find(|(key, _)| key == name) else {
            return Err(match closest(name, known.iter().map(|(key, _)| key.as_str())) {
                Some(key) => format!("unknown key `{name}`: did you mean `{key}`?"),
                None => format!("unknown key `{name}`: `hearth {} --help` lists the settings", flags.get_name()),
            });
        };
        let values = checked_values(flag, value).map_err(|problem| format!("`{name}`: {problem}"))?;
        flags = flags.mut_arg(flag.get_id(), |flag| flag.default_values(values));
    }
    let prefix = format!("HEARTH_{}", flags.get_name());
    Ok(flags.mut_args(|flag| match key(&flag) {
        Some(key) => flag.env(format!("{prefix}_{key}").to_uppercase()).hide_env(true),
        None => flag,
    }))
}

fn key(flag: &Arg) -> Option<String> {
    flag.get_long().map(|long| long.replace('-', "_"))
}

/// Checked here, because a bad default would be blamed on a flag that nobody typed.
fn checked_values(flag: &Arg, value: &Value) -> Result<Vec<String>, String> {
    let values = match value {
        Value::Array(values) if matches!(flag.get_action(), ArgAction::Append) => values.as_slice(),
        value => std::slice::from_ref(value),
    };
    let alone = Arg::new("value").value_parser(flag.get_value_parser().clone());
    let mut checker = Command::new("hearth").arg(alone);
    let check = |value: &Value| {
        let text = match value {
            Value::String(text) => text.clone(),
            Value::Array(_) | Value::Table(_) => return Err("it takes a single value".to_owned()),
            other => other.to_string(),
        };
        match checker.try_get_matches_from_mut(["hearth", "--", &text]) {
            Ok(_) => Ok(text),
            Err(error) => Err(match std::error::Error::source(&error) {
                Some(cause) => cause.to_string(),
                None => format!("{text:?} is not valid here"),
            }),
        }
    };
    values.iter().map(check).collect()
}

#[cfg(test)]
mod tests {
    use clap::value_parser;

    use super::*;

    fn layered(section: &str) -> Result<Command, String> {
        let cores = Arg::new("cores").long("cores").value_parser(value_parser!(u32));
        let data = Arg::new("data").long("data").action(ArgAction::Append);
        with_defaults(Command::new("worker").args([cores, data]), &section.parse().unwrap())
    }

    #[test]
    fn a_flag_beats_the_file() {
        let flags = layered("cores = 4\ndata = ['a', 'b']").unwrap().get_matches_from(["worker", "--cores", "2"]);
        assert_eq!(flags.get_one::<u32>("cores"), Some(&2));
        assert_eq!(flags.get_many::<String>("data").unwrap().collect::<Vec<_>>(), ["a", "b"]);
    }

    #[test]
    fn mistakes_name_their_key() {
        for (section, expected) in [
            ("core = 4", "unknown key `core`: did you mean `cores`?"),
            ("cores = 'many'", "`cores`: invalid digit found in string"),
            ("cores = [1, 2]", "`cores`: it takes a single value"),
        ] {
            assert_eq!(layered(section).unwrap_err(), expected);
        }
    }
}
