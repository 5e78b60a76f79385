//! `--signal`: a signal that tells running work that its end is near, so that it can save.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use rustix::process::Signal;
use serde::{Deserialize, Serialize};

use crate::text::not_one_of;
use crate::units::Span;

const DEFAULT_LEAD: Span = Span::minutes(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Warning {
    pub signal: SignalName,
    /// How long before the end.
    pub lead: Duration,
}

/// The signals that a program can handle, and that mean nothing else to it. Their numbers differ between machines.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumString,
    strum::VariantArray,
)]
#[strum(serialize_all = "UPPERCASE", parse_err_ty = String, parse_err_fn = not_one_of::<Self>)]
pub enum SignalName {
    Usr1,
    Usr2,
    Term,
    Int,
    Hup,
    Quit,
    Alrm,
    Urg,
    Xcpu,
}

impl From<SignalName> for Signal {
    fn from(name: SignalName) -> Self {
        match name {
            SignalName::Usr1 => Self::USR1,
            SignalName::Usr2 => Self::USR2,
            SignalName::Term => Self::TERM,
            SignalName::Int => Self::INT,
            SignalName::Hup => Self::HUP,
            SignalName::Quit => Self::QUIT,
            SignalName::Alrm => Self::ALARM,
            SignalName::Urg => Self::URG,
            SignalName::Xcpu => Self::XCPU,
        }
    }
}

impl Warning {
    /// A limit that is no longer than the lead is warned of halfway, since at the start no program could handle it.
    pub fn lead_within(self, limit: Duration) -> Duration {
        if self.lead < limit { self.lead } else { limit / 2 }
    }
}

impl FromStr for Warning {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, lead) = match text.split_once('@') {
            Some((name, lead)) => (name, lead.parse::<Span>().map_err(|error| error.to_string())?),
            None => (text, DEFAULT_LEAD),
        };
        if lead.0.is_zero() {
            return Err("a signal at the very end would warn of nothing: write USR1@90s, for example".to_owned());
        }
        let name = name.to_ascii_uppercase();
        Ok(Self { signal: name.strip_prefix("SIG").unwrap_or(&name).parse()?, lead: lead.0 })
    }
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.signal, Span(self.lead))
    }
}

/// What is about to end an executor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Threat {
    TimeLimit,
    /// A drain's deadline, or a preemption. Its tasks go on elsewhere.
    Eviction,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_warning_is_a_name_and_a_lead() {
        for (text, expected) in [("USR1@90s", "USR1@1m30s"), ("sigterm@2h", "TERM@2h"), ("usr2", "USR2@1m")] {
            assert_eq!(text.parse::<Warning>(), expected.parse());
        }
        assert_eq!("INT@5s".parse(), Ok(Warning { signal: SignalName::Int, lead: Duration::from_secs(5) }));
        for (text, hint) in
            [("KILL@1s", "USR1"), ("10@1s", "USR1"), ("", "USR1"), ("USR1@90", "a unit"), ("USR1@0", "90s")]
        {
            let error = text.parse::<Warning>().unwrap_err();
            assert!(error.contains(hint), "{text}: {error}");
        }
    }
}
