//! Which master a client talks to.

use std::env;

use anyhow::Context;
use hearth_common::home::Home;
use hearth_common::home::config::Config;
use hearth_common::transport::address::{Address, MASTER_PORT};

use crate::error::Absent;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Master {
    At(Address),
    /// `local`, or `local:CORES`.
    Embedded {
        cores: Option<u32>,
    },
}

impl Master {
    /// `named`, else `HEARTH_MASTER`, else the config file's, else the one that runs from `home`, else its login's.
    pub(crate) fn find(named: Option<&str>, config: &Config, home: &Home) -> anyhow::Result<Option<Self>> {
        let variable = env::var_os("HEARTH_MASTER").filter(|text| !text.is_empty());
        Ok(Some(match (named, variable, config.master()) {
            (Some(text), ..) => Self::parse(text)?,
            (_, Some(text), _) => Self::parse(&text.to_string_lossy()).context("HEARTH_MASTER")?,
            (.., Some(text)) => Self::parse(text).map_err(|error| config.error(error.to_string()))?,
            _ => return home.master()?.as_deref().map(Self::parse).transpose(),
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
            _ => Ok(Self::At(Address::parse(text, MASTER_PORT)?)),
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
        assert_eq!(Master::parse("local").unwrap(), Master::Embedded { cores: None });
        assert_eq!(Master::parse("local:3").unwrap(), Master::Embedded { cores: Some(3) });
        for host in ["localhost", "localhost:1", "hearth://local:1", "[::1]:1"] {
            assert!(matches!(Master::parse(host), Ok(Master::At(_))), "{host}");
        }
        for text in ["local:0", "local:x", "local[4]"] {
            assert!(Master::parse(text).unwrap_err().to_string().contains("local:4"), "{text}");
        }
    }
}
