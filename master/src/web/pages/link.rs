//! Addresses of pages, with users' text in their queries.

use std::fmt::{self, Display};

use askama::filters::urlencode_strict;

pub(super) struct Link {
    path: String,
    pairs: Vec<String>,
}

impl Link {
    pub(super) fn to(path: impl Into<String>) -> Self {
        Self { path: path.into(), pairs: Vec::new() }
    }

    /// Leaves out a key that has no value.
    pub(super) fn with(mut self, key: &str, value: Option<impl Display>) -> Self {
        let encoded = value.map(|value| urlencode_strict(value).unwrap_or_else(|never| match never {}));
        self.pairs.extend(encoded.map(|value| format!("{key}={}", value.0)));
        self
    }
}

impl Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mark = if self.pairs.is_empty() { "" } else { "?" };
        write!(f, "{}{mark}{}", self.path, self.pairs.join("&"))
    }
}
