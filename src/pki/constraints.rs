//! What a certificate may be used for, read from its extensions as Go's crypto/x509 reads them.
//!
//! API servers verify certificates with that Go package, so its reading is the one that counts.

use std::net::IpAddr;

use x509_parser::{
    certificate::X509Certificate,
    extensions::{GeneralName, GeneralSubtree, NameConstraints, ParsedExtension},
    x509::X509Version,
};

use super::name::Name;

/// Everything about one certificate, apart from its dates, names and signature, that can make Go
/// reject it.
#[derive(Default)]
pub struct Constraints {
    /// Why Go cannot parse the certificate at all. The text completes the sentence "It has ...".
    pub malformed: Option<&'static str>,
    /// It has a critical extension that Go does not handle.
    pub has_unknown_critical_extension: bool,
    /// Its basic constraints say `CA:TRUE`.
    pub is_ca: bool,
    /// It is of a version before 3, which has no extensions and so cannot say `CA:TRUE`. Go accepts
    /// such a certificate as a root.
    pub is_version_1: bool,
    /// It lists key usages, and `keyCertSign` is not among them.
    pub rules_out_signing: bool,
    /// It lists extended key usages, and none of them allows `serverAuth`.
    pub rules_out_servers: bool,
    /// How many intermediates it allows below it. `None` sets no limit.
    pub path_length: Option<u32>,
    permitted: Vec<Subtree>,
    excluded: Vec<Subtree>,
}

/// A set of names that a name constraint permits or excludes.
enum Subtree {
    /// A domain and its subdomains, or with a leading dot only the subdomains. The empty domain
    /// stands for every DNS name.
    Domain(String),
    /// A range of IP addresses: the bytes of an address, and then those of its mask.
    Network(Vec<u8>),
}

impl Constraints {
    /// Reads the constraints of a certificate.
    pub fn of(x509: &X509Certificate) -> Self {
        let mut constraints = Self {
            malformed: why_malformed(x509),
            is_version_1: x509.version() != X509Version::V3,
            ..Self::default()
        };
        for extension in x509.extensions() {
            let parsed = extension.parsed_extension();
            constraints.read(parsed);
            if extension.critical && !may_be_critical(parsed) {
                constraints.has_unknown_critical_extension = true;
            }
        }
        constraints
    }

    /// Whether the name constraints let a certificate below this one have `name`.
    pub fn permits(&self, name: &Name) -> bool {
        if self.excluded.iter().any(|subtree| subtree.contains(name)) {
            return false;
        }
        // Permitted domains do not restrict IP addresses, nor the other way round.
        let is_restricted = self
            .permitted
            .iter()
            .any(|subtree| subtree.applies_to(name));
        !is_restricted || self.permitted.iter().any(|subtree| subtree.contains(name))
    }

    fn read(&mut self, extension: &ParsedExtension) {
        match extension {
            ParsedExtension::BasicConstraints(basic) => {
                self.is_ca = basic.ca;
                self.path_length = basic.path_len_constraint;
            }
            ParsedExtension::KeyUsage(usage) => {
                self.rules_out_signing = usage.flags != 0 && !usage.key_cert_sign();
            }
            ParsedExtension::ExtendedKeyUsage(usage) => {
                self.rules_out_servers = !usage.server_auth && !usage.any;
            }
            ParsedExtension::NameConstraints(names) => {
                let permitted = names.permitted_subtrees.iter().flatten();
                self.permitted = permitted.filter_map(Subtree::of).collect();
                let excluded = names.excluded_subtrees.iter().flatten();
                self.excluded = excluded.filter_map(Subtree::of).collect();
            }
            _ => {}
        }
    }
}

impl Subtree {
    /// `None` for a subtree of another type of name, such as email addresses.
    fn of(subtree: &GeneralSubtree) -> Option<Self> {
        match subtree.base {
            GeneralName::DNSName(domain) => Some(Self::Domain(domain.to_ascii_lowercase())),
            GeneralName::IPAddress(bytes) => Some(Self::Network(bytes.to_vec())),
            _ => None,
        }
    }

    /// Whether it is about the type of name that `name` has.
    fn applies_to(&self, name: &Name) -> bool {
        matches!(
            (self, name),
            (Self::Domain(_), Name::Dns(_)) | (Self::Network(_), Name::Ip(_))
        )
    }

    fn contains(&self, name: &Name) -> bool {
        match (self, name) {
            (Self::Domain(domain), Name::Dns(name)) => is_in_domain(name, domain),
            (Self::Network(bytes), Name::Ip(address)) => is_in_network(*address, bytes),
            _ => false,
        }
    }
}

fn is_in_domain(name: &str, domain: &str) -> bool {
    if domain.is_empty() || domain.starts_with('.') {
        return name.ends_with(domain);
    }
    name == domain || name.ends_with(&format!(".{domain}"))
}

fn is_in_network(address: IpAddr, network_and_mask: &[u8]) -> bool {
    let address = match address {
        IpAddr::V4(address) => address.octets().to_vec(),
        IpAddr::V6(address) => address.octets().to_vec(),
    };
    let (network, mask) = network_and_mask.split_at(network_and_mask.len() / 2);
    if network.len() != address.len() {
        return false;
    }
    (0..address.len()).all(|index| address[index] & mask[index] == network[index] & mask[index])
}

/// Finds the flaws that x509-parser tolerates and Go's parser does not.
fn why_malformed(x509: &X509Certificate) -> Option<&'static str> {
    const SIGN_BIT: u8 = 0x80;
    if x509.extensions_map().is_err() {
        return Some("an extension twice");
    }
    if let Some(first_byte) = x509.raw_serial().first()
        && first_byte & SIGN_BIT != 0
    {
        return Some("a negative serial number");
    }
    None
}

/// Whether Go accepts a certificate in which this extension is marked critical.
fn may_be_critical(extension: &ParsedExtension) -> bool {
    match extension {
        ParsedExtension::NameConstraints(names) => has_only_known_name_types(names),
        ParsedExtension::BasicConstraints(_)
        | ParsedExtension::KeyUsage(_)
        | ParsedExtension::ExtendedKeyUsage(_)
        | ParsedExtension::SubjectAlternativeName(_)
        | ParsedExtension::CRLDistributionPoints(_)
        | ParsedExtension::CertificatePolicies(_)
        | ParsedExtension::PolicyConstraints(_)
        | ParsedExtension::PolicyMappings(_)
        | ParsedExtension::InhibitAnyPolicy(_) => true,
        _ => false,
    }
}

/// Whether Go can enforce every one of these name constraints.
fn has_only_known_name_types(names: &NameConstraints) -> bool {
    let permitted = names.permitted_subtrees.iter().flatten();
    let excluded = names.excluded_subtrees.iter().flatten();
    permitted.chain(excluded).all(|subtree| {
        matches!(
            subtree.base,
            GeneralName::DNSName(_)
                | GeneralName::IPAddress(_)
                | GeneralName::RFC822Name(_)
                | GeneralName::URI(_)
        )
    })
}
