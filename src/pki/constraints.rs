//! What a certificate's extensions allow, read as Go's crypto/x509 reads them.

use std::net::IpAddr;

use x509_parser::{
    certificate::X509Certificate,
    extensions::{GeneralName, GeneralSubtree, ParsedExtension},
    x509::X509Version,
};

use super::Name;

#[derive(Default)]
pub struct Constraints {
    /// Go cannot even parse it, for this reason.
    pub malformed: Option<&'static str>,
    pub has_unknown_critical_extension: bool,
    /// It has basicConstraints with CA:TRUE.
    pub is_ca: bool,
    /// It is older than extensions, which is good enough for a root.
    pub is_version_1: bool,
    pub rules_out_signing: bool,
    pub rules_out_servers: bool,
    pub path_length: Option<u32>,
    permitted: Vec<Subtree>,
    excluded: Vec<Subtree>,
}

enum Subtree {
    Domain(String),
    /// An address and then its mask.
    Network(Vec<u8>),
}

impl Constraints {
    pub fn of(x509: &X509Certificate) -> Self {
        let mut limits = Self {
            is_version_1: x509.version() != X509Version::V3,
            ..Self::default()
        };
        if x509
            .raw_serial()
            .first()
            .is_some_and(|byte| byte & 0x80 != 0)
        {
            limits.malformed = Some("a negative serial number");
        }
        if x509.extensions_map().is_err() {
            limits.malformed = Some("an extension twice");
        }
        for extension in x509.extensions() {
            let is_understood = limits.read(extension.parsed_extension());
            limits.has_unknown_critical_extension |= extension.critical && !is_understood;
        }
        limits
    }

    /// Whether the name constraints let a certificate below this one have `name`.
    pub fn permits(&self, name: &Name) -> bool {
        let permitted: Vec<bool> = self
            .permitted
            .iter()
            .filter_map(|subtree| subtree.contains(name))
            .collect();
        let is_excluded = self
            .excluded
            .iter()
            .any(|subtree| subtree.contains(name) == Some(true));
        !is_excluded && (permitted.is_empty() || permitted.contains(&true))
    }

    /// Returns whether Go lets this extension be critical.
    fn read(&mut self, extension: &ParsedExtension) -> bool {
        match extension {
            ParsedExtension::BasicConstraints(constraints) => {
                self.is_ca = constraints.ca;
                self.path_length = constraints.path_len_constraint;
            }
            ParsedExtension::KeyUsage(usage) => {
                self.rules_out_signing = usage.flags != 0 && !usage.key_cert_sign()
            }
            ParsedExtension::ExtendedKeyUsage(usage) => {
                self.rules_out_servers = !usage.server_auth && !usage.any
            }
            ParsedExtension::NameConstraints(constraints) => {
                let permitted = constraints
                    .permitted_subtrees
                    .as_deref()
                    .unwrap_or_default();
                let excluded = constraints.excluded_subtrees.as_deref().unwrap_or_default();
                self.permitted = permitted.iter().filter_map(Subtree::of).collect();
                self.excluded = excluded.iter().filter_map(Subtree::of).collect();
                let is_known = |subtree: &GeneralSubtree| {
                    Subtree::of(subtree).is_some()
                        || matches!(
                            subtree.base,
                            GeneralName::RFC822Name(_) | GeneralName::URI(_)
                        )
                };
                return permitted.iter().chain(excluded).all(is_known);
            }
            ParsedExtension::SubjectAlternativeName(_)
            | ParsedExtension::CRLDistributionPoints(_)
            | ParsedExtension::CertificatePolicies(_)
            | ParsedExtension::PolicyConstraints(_)
            | ParsedExtension::PolicyMappings(_)
            | ParsedExtension::InhibitAnyPolicy(_) => {}
            _ => return false,
        }
        true
    }
}

impl Subtree {
    fn of(subtree: &GeneralSubtree) -> Option<Self> {
        match subtree.base {
            GeneralName::DNSName(domain) => Some(Self::Domain(domain.to_ascii_lowercase())),
            GeneralName::IPAddress(bytes) => Some(Self::Network(bytes.to_vec())),
            _ => None,
        }
    }

    /// `None` if it is about another type of name.
    fn contains(&self, name: &Name) -> Option<bool> {
        match (self, name) {
            (Self::Domain(domain), Name::Dns(name))
                if domain.is_empty() || domain.starts_with('.') =>
            {
                Some(name.ends_with(domain))
            }
            (Self::Domain(domain), Name::Dns(name)) => {
                Some(name == domain || name.ends_with(&format!(".{domain}")))
            }
            (Self::Network(bytes), Name::Ip(address)) => {
                let address = match address {
                    IpAddr::V4(address) => address.octets().to_vec(),
                    IpAddr::V6(address) => address.octets().to_vec(),
                };
                let (network, mask) = bytes.split_at(bytes.len() / 2);
                let agrees = |at: usize| address[at] & mask[at] == network[at] & mask[at];
                Some(network.len() == address.len() && (0..address.len()).all(agrees))
            }
            _ => None,
        }
    }
}
