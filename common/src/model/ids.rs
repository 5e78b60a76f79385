//! The names of applications, workers, executors, stages and attempts.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use ring::rand::{SecureRandom, SystemRandom};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

const MAX_ID_BYTES: usize = 128;

/// Text that cannot be an id.
#[derive(Debug, thiserror::Error)]
#[error("not an id: use 1 to {MAX_ID_BYTES} letters, digits, '-', '_' or '.', starting with a letter or digit")]
pub struct InvalidId;

/// Text ids become folder names and parts of URLs, so each is checked when it is made or decoded.
macro_rules! text_id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema)]
        #[serde(try_from = "String")]
        #[schema(value_type = String)]
        pub struct $name(Arc<str>);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl FromStr for $name {
            type Err = InvalidId;

            fn from_str(text: &str) -> Result<Self, InvalidId> {
                is_id(text).then(|| Self(text.into())).ok_or(InvalidId)
            }
        }

        impl TryFrom<String> for $name {
            type Error = InvalidId;

            fn try_from(text: String) -> Result<Self, InvalidId> {
                text.parse()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

macro_rules! number_id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema)]
        pub struct $name(pub u32);

        impl $name {
            pub fn index(self) -> usize {
                self.0 as usize
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

fn is_id(text: &str) -> bool {
    text.len() <= MAX_ID_BYTES
        && text.starts_with(|first: char| first.is_ascii_alphanumeric())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
}

text_id!(
    /// One submission. Unique across masters, since workers name folders after it.
    AppId
);
text_id!(
    /// One run of a worker daemon. A restarted worker has a new id.
    WorkerId
);
number_id!(
    /// Counts an application's executors from 0. Never reused.
    ExecutorId
);
number_id!(
    /// A position in an application's list of executor shapes.
    ProfileId
);
number_id!(
    /// A position in an application's list of stages.
    StageId
);
number_id!(
    /// Counts an application's drivers from 0. The master listens to the latest alone.
    Epoch
);

/// One state folder of a master. It is drawn when the folder is made, so that none is ever reused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema)]
#[serde(try_from = "String", into = "String")]
#[schema(value_type = String)]
pub struct MasterId(u64);

#[derive(Debug, thiserror::Error)]
#[error("not a master's id: `hearth masters` lists them")]
pub struct InvalidMasterId;

impl MasterId {
    /// Eight digits, which are few enough to type.
    pub fn random() -> Self {
        Self(u32::from_le_bytes(random_bytes()).into())
    }
}

impl From<u64> for MasterId {
    fn from(number: u64) -> Self {
        Self(number)
    }
}

impl FromStr for MasterId {
    type Err = InvalidMasterId;

    fn from_str(text: &str) -> Result<Self, InvalidMasterId> {
        u64::from_str_radix(text, 16).map(Self).map_err(|_| InvalidMasterId)
    }
}

impl TryFrom<String> for MasterId {
    type Error = InvalidMasterId;

    fn try_from(text: String) -> Result<Self, InvalidMasterId> {
        text.parse()
    }
}

impl From<MasterId> for String {
    fn from(id: MasterId) -> Self {
        id.to_string()
    }
}

impl fmt::Display for MasterId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:08x}", self.0)
    }
}

/// Names one change that a client asks for, so that the master can tell a repeat from a second change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RequestId(pub [u8; 16]);

impl RequestId {
    pub fn random() -> Self {
        Self(random_bytes())
    }
}

/// One run of one task.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct AttemptId {
    pub stage: StageId,
    /// The task's partition.
    pub index: u32,
    /// Counts the task's runs from 0, across stage attempts and drivers.
    pub attempt: u32,
}

impl fmt::Display for AttemptId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}-{}", self.stage, self.index, self.attempt)
    }
}

/// From the system's secure random source.
pub fn random_bytes<const N: usize>() -> [u8; N] {
    let mut random = [0; N];
    SystemRandom::new().fill(&mut random).expect("the kernel gives random bytes");
    random
}

/// Hexadecimal digits from the same source, two for each of `bytes`.
pub fn random_hex(bytes: usize) -> String {
    let mut random = vec![0; bytes];
    SystemRandom::new().fill(&mut random).expect("the kernel gives random bytes");
    hex::encode(random)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_is_always_a_safe_folder_name() {
        assert!("app-20261225-0001".parse::<AppId>().is_ok());
        for text in ["", ".", "..", "../x", "a/b", "-a", "a b", "é", &"a".repeat(129)] {
            assert!(text.parse::<AppId>().is_err(), "{text}");
            assert!(serde_json::from_value::<WorkerId>(text.into()).is_err(), "{text}");
        }
    }
}
