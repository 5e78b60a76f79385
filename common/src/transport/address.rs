//! Where a daemon can be dialled.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub const MASTER_PORT: u16 = 7077;
pub const WORKER_PORT: u16 = 7078;
pub(super) const SCHEME: &str = "hearth://";

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not an address: write hearth://host:port, host:port or host, with [brackets] around IPv6")]
pub struct InvalidAddress(String);

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Address {
    /// A name or an IP address, without brackets.
    pub host: Arc<str>,
    pub port: u16,
}

impl Address {
    pub fn parse(text: &str, default_port: u16) -> Result<Self, InvalidAddress> {
        let invalid = || InvalidAddress(text.to_owned());
        let bare = text.trim();
        let bare = bare.strip_prefix(SCHEME).unwrap_or(bare).trim_end_matches('/');
        let (host, port) = match bare.rsplit_once(':') {
            Some((host, port)) if !bare.ends_with(']') && !is_ipv6(bare) => {
                (host, port.parse().map_err(|_| invalid())?)
            }
            _ => (bare, default_port),
        };
        let host = host.strip_prefix('[').and_then(|inner| inner.strip_suffix(']')).unwrap_or(host);
        let is_name =
            !host.is_empty() && host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
        if !is_name && !is_ipv6(host) {
            return Err(invalid());
        }
        Ok(Self { host: host.into(), port })
    }

    /// What others should dial to reach a listener: `advertise` if given, else the address that it is
    /// bound to, or this machine's name where that is a wildcard.
    pub fn advertised(advertise: Option<&str>, bound: SocketAddr) -> Result<Self, InvalidAddress> {
        match advertise {
            Some(text) => Self::parse(text, bound.port()),
            None if bound.ip().is_unspecified() => Ok(Self { host: host_name().into(), port: bound.port() }),
            None => Ok(bound.into()),
        }
    }

    /// Whether it is written as one that only this machine can dial. No name is looked up.
    pub fn is_loopback(&self) -> bool {
        &*self.host == "localhost" || self.host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
    }

    /// `hearth://host:port`
    pub fn url(&self) -> String {
        format!("{SCHEME}{self}")
    }
}

fn is_ipv6(text: &str) -> bool {
    text.parse::<Ipv6Addr>().is_ok()
}

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

impl From<SocketAddr> for Address {
    fn from(socket: SocketAddr) -> Self {
        Self { host: socket.ip().to_string().into(), port: socket.port() }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_to_write_an_address() {
        let cases = [
            ("hearth://a.example:1/", "a.example:1"),
            ("a:1", "a:1"),
            ("a", "a:7077"),
            ("::1", "[::1]:7077"),
            ("[::1]", "[::1]:7077"),
            ("hearth://[::1]:9", "[::1]:9"),
        ];
        for (text, shown) in cases {
            assert_eq!(Address::parse(text, MASTER_PORT).unwrap().to_string(), shown);
        }
        for text in ["", ":1", "a:", "a:99999", "spark://a:1", "a b", "[::1"] {
            assert!(Address::parse(text, MASTER_PORT).is_err(), "{text}");
        }
    }
}
