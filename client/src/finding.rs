//! Which master a client talks to.

use std::env;

use anyhow::Context;
use hearth_common::home::Home;
use hearth_common::home::config::Config;
use hearth_common::transport::Masters;

use crate::error::Absent;

#[derive(Clone, Debug)]
pub(crate) enum Master {
    At(Masters),
    /// `local`, or `local:CORES`.
    Embedded {
        cores: Option<u32>,
    },
}

impl Master {
    /// `named`, else `HEARTH_MASTER`, else the config file's, else the one that runs from `home`, else its login's.
    pub(crate) fn find(named: Option<&str>, config: &Config, home: &Home) -> anyhow::Result<Option<Self>> {
        let variable = env::var_os("HEARTH_MASTER").filter(|text| !text.is_empty());
        let found = match (named, variable, config.master()) {
            (Some(text), ..) => Self::parse(text)?,
            (_, Some(text), _) => Self::parse(&text.to_string_lossy()).context("HEARTH_MASTER")?,
            (.., Some(text)) => Self::parse(text).map_err(|error| config.error(error.to_string()))?,
            _ => match home.master()? {
                Some(text) => Self::parse(&text)?,
                None => return Ok(None),
            },
        };
        Ok(Some(match found {
            Self::At(masters) => Self::At(masters.remembered_in(home)),
            embedded @ Self::Embedded { .. } => embedded,
        }))
    }

    fn parse(text: &str) -> anyhow::Result<Self> {
        match text.trim().split_once([':', '[']).unwrap_or((text.trim(), "")) {
            ("local", "") => Ok(Self::Embedded { cores: None }),
            ("local", cores) => {
                let cores = cores.parse().ok().filter(|cores| *cores > 0);
                let invalid = || format!("{text:?} is not an embedded cluster: write local, or local:4 for 4 cores");
                Ok(Self::Embedded { cores: Some(cores.with_context(invalid)?) })
            }
            _ => Ok(Self::At(text.parse()?)),
        }
    }
}

/// For where there is no master to find.
pub(crate) fn no_master(home: &Home) -> Absent {
    let home = home.path().display();
    Absent(format!(
        "no master runs from {home}: start one with `hearth master`, or name one in --master or HEARTH_MASTER"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn local_is_not_a_host_name() {
        assert!(matches!(Master::parse("local"), Ok(Master::Embedded { cores: None })));
        assert!(matches!(Master::parse("local:3"), Ok(Master::Embedded { cores: Some(3) })));
        for host in ["localhost", "localhost:1", "hearth://local:1", "[::1]:1", "a,b:1"] {
            assert!(matches!(Master::parse(host), Ok(Master::At(_))), "{host}");
        }
        for text in ["local:0", "local:x", "local[4]"] {
            assert!(Master::parse(text).unwrap_err().to_string().contains("local:4"), "{text}");
        }
    }
}
