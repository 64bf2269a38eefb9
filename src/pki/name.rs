//! The DNS names and IP addresses that a certificate is valid for.

use std::{fmt, net::IpAddr};

use x509_parser::extensions::GeneralName;

/// A subject alternative name, or the host that a client calls.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
#[serde(from = "String", into = "String")]
pub enum Name {
    /// A DNS name. In a certificate it may start with the wildcard `*.`.
    Dns(String),
    /// An IP address.
    Ip(IpAddr),
}

impl Name {
    /// Parses the host of a URL, with or without the brackets around an IPv6 address. A DNS name
    /// is put in lower case, and loses its trailing dot.
    pub fn from_host(host: &str) -> Self {
        let without_brackets = host.trim_start_matches('[').trim_end_matches(']');
        match without_brackets.parse() {
            Ok(address) => Self::Ip(address),
            Err(_) => Self::Dns(host.trim_end_matches('.').to_ascii_lowercase()),
        }
    }

    /// Reads a name from a certificate, and puts a DNS name in lower case. Other types of name,
    /// such as URIs, give `None`.
    pub(super) fn from_x509(name: &GeneralName<'_>) -> Option<Self> {
        match *name {
            GeneralName::DNSName(dns_name) => Some(Self::Dns(dns_name.to_ascii_lowercase())),
            GeneralName::IPAddress(bytes) => {
                if let Ok(v4) = <[u8; 4]>::try_from(bytes) {
                    return Some(Self::Ip(v4.into()));
                }
                let v6 = <[u8; 16]>::try_from(bytes).ok()?;
                Some(Self::Ip(v6.into()))
            }
            _ => None,
        }
    }

    /// Whether a certificate with this name is valid for `host`. A wildcard stands for one label.
    pub fn covers(&self, host: &Self) -> bool {
        if let (Self::Dns(pattern), Self::Dns(host)) = (self, host)
            && let Some(wildcard_domain) = pattern.strip_prefix("*.")
        {
            return host
                .split_once('.')
                .is_some_and(|(_first_label, domain)| domain == wildcard_domain);
        }
        self == host
    }
}

impl fmt::Display for Name {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Dns(name) => out.write_str(&crate::text::sanitize(name)),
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
