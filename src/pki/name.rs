//! The names a certificate is valid for.

use std::{fmt, net::IpAddr};

/// A subject alternative name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
#[serde(from = "String", into = "String")]
pub enum Name {
    Dns(String),
    Ip(IpAddr),
}

impl Name {
    /// The host of a URL, with or without the brackets of IPv6.
    pub fn from_host(host: &str) -> Self {
        let address = host.trim_start_matches('[').trim_end_matches(']').parse();
        address.map_or_else(
            |_| Self::Dns(host.trim_end_matches('.').to_ascii_lowercase()),
            Self::Ip,
        )
    }

    /// Whether a certificate with this name is good for `host`. A wildcard stands for one label.
    pub fn covers(&self, host: &Self) -> bool {
        match (self, host) {
            (Self::Dns(pattern), Self::Dns(host)) if pattern.starts_with("*.") => {
                host.split_once('.').map(|(_, parent)| parent) == pattern.strip_prefix("*.")
            }
            _ => self == host,
        }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Dns(name) => out.write_str(&crate::text::plain(name)),
            Self::Ip(address) => address.fmt(out),
        }
    }
}

impl From<String> for Name {
    fn from(host: String) -> Self {
        Self::from_host(&host)
    }
}

impl From<Name> for String {
    fn from(name: Name) -> Self {
        name.to_string()
    }
}
