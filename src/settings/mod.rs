//! What the user asks for.

mod check;
mod env;
#[cfg(test)]
mod tests;

use std::{
    collections::BTreeSet,
    net::{IpAddr, SocketAddr},
    path::PathBuf,
    str::FromStr,
    time::Duration,
};

pub(crate) use check::{check_label, parse_address, parse_duration, parse_switch};
use serde::{Deserialize, Serialize};

use crate::{
    Error, KeyType,
    pki::{LeafSpec, Name},
};

/// Flags by name, with commas between the items of a list.
pub(crate) type Flags = std::collections::BTreeMap<String, String>;

const DAY: u64 = 24 * 3600;

/// The settings of one webhook. Each method is the flag of `certkeel run` with the same name.
///
/// Nothing is checked until [`start`](Self::start).
///
/// ```
/// let settings = certkeel::Settings::new("my-webhook")
///     .validating("my-webhook")
///     .cert_lifetime(std::time::Duration::from_secs(30 * 24 * 3600));
/// # let _ = settings;
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Settings {
    pub(crate) service: String,
    /// Empty until the connection supplies the default.
    pub(crate) namespace: String,
    pub(crate) context: Option<String>,
    pub(crate) secret: String,
    pub(crate) cert_dir: Option<PathBuf>,
    pub(crate) delivery: Option<Delivery>,
    pub(crate) targets: BTreeSet<TargetId>,
    pub(crate) dns_names: Vec<String>,
    pub(crate) ip_addresses: Vec<IpAddr>,
    pub(crate) cluster_domain: String,
    pub(crate) client_auth: bool,
    pub(crate) cert_lifetime: Duration,
    pub(crate) ca_lifetime: Duration,
    pub(crate) settle: Duration,
    pub(crate) key_type: KeyType,
    pub(crate) keys: KeyNames,
    pub(crate) adopt: bool,
    pub(crate) inject_only: bool,
    pub(crate) ca_secret: Option<String>,
    pub(crate) health_addr: Option<SocketAddr>,
    pub(crate) pod_name: Option<String>,
    pub(crate) server: Server,
    /// One pass from outside the webhook's Pods, as `certkeel ensure` makes.
    pub(crate) once: bool,
}

/// How the certificate gets from the Secret to a replica.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Delivery {
    /// Through the Secret's volume, which the kubelet fills.
    Mount,
    /// Straight from a watch of the Secret.
    Direct,
}

/// Who ends TLS, and so how a replica learns what is served.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Server {
    /// This process: the library or the front.
    Own,
    /// Another container, which answers handshakes on this port if one is known.
    Beside(Option<u16>),
}

/// The keys of the serving Secret, which are also the names of the files.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct KeyNames {
    pub cert: String,
    pub key: String,
    pub ca: String,
}

/// An object with `caBundle` fields.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct TargetId {
    pub kind: TargetKind,
    pub name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum TargetKind {
    Validating,
    Mutating,
    Crd,
    ApiService,
}

impl Settings {
    /// The defaults for the webhook behind this Service.
    ///
    /// The Pod's name comes from `POD_NAME`. The namespace comes from `POD_NAMESPACE`, or else from the service
    /// account or the kubeconfig.
    pub fn new(service: impl Into<String>) -> Self {
        let service = service.into();
        Self {
            secret: format!("{service}-tls"),
            service,
            namespace: env::variable("POD_NAMESPACE").unwrap_or_default(),
            context: None,
            cert_dir: None,
            delivery: None,
            targets: BTreeSet::new(),
            dns_names: Vec::new(),
            ip_addresses: Vec::new(),
            cluster_domain: "cluster.local".into(),
            client_auth: false,
            cert_lifetime: Duration::from_secs(90 * DAY),
            ca_lifetime: Duration::from_secs(365 * DAY + DAY / 4),
            settle: Duration::from_secs(5),
            key_type: KeyType::default(),
            keys: KeyNames::default(),
            adopt: false,
            inject_only: false,
            ca_secret: None,
            health_addr: Some(check::any_address(9797)),
            pod_name: env::variable("POD_NAME"),
            server: Server::Own,
            once: false,
        }
    }

    /// The namespace of the Service, the Secrets and the Lease.
    pub fn namespace(self, namespace: impl Into<String>) -> Self {
        Self { namespace: namespace.into(), ..self }
    }

    /// The kubeconfig context to use outside a cluster.
    pub fn context(self, context: impl Into<String>) -> Self {
        Self { context: Some(context.into()), ..self }
    }

    /// The serving Secret. The default is `<service>-tls`.
    pub fn secret(self, name: impl Into<String>) -> Self {
        Self { secret: name.into(), ..self }
    }

    /// Where the Secret is mounted or, with [`Delivery::Direct`], where to write the files.
    pub fn cert_dir(self, directory: impl Into<PathBuf>) -> Self {
        Self { cert_dir: Some(directory.into()), ..self }
    }

    /// The default is [`Delivery::Mount`] with a [`cert_dir`](Self::cert_dir), and [`Delivery::Direct`] without.
    pub fn delivery(self, delivery: Delivery) -> Self {
        Self { delivery: Some(delivery), ..self }
    }

    /// Adds a ValidatingWebhookConfiguration as a target.
    pub fn validating(self, name: impl Into<String>) -> Self {
        self.target(TargetKind::Validating, name)
    }

    /// Adds a MutatingWebhookConfiguration as a target.
    pub fn mutating(self, name: impl Into<String>) -> Self {
        self.target(TargetKind::Mutating, name)
    }

    /// Adds a CustomResourceDefinition's conversion webhook as a target.
    pub fn crd(self, name: impl Into<String>) -> Self {
        self.target(TargetKind::Crd, name)
    }

    /// Adds an APIService as a target.
    pub fn api_service(self, name: impl Into<String>) -> Self {
        self.target(TargetKind::ApiService, name)
    }

    /// Adds a DNS name to those of the Service.
    pub fn dns_name(mut self, name: impl Into<String>) -> Self {
        self.dns_names.push(name.into());
        self
    }

    /// Adds an IP address to the certificate's names.
    pub fn ip_address(mut self, address: IpAddr) -> Self {
        self.ip_addresses.push(address);
        self
    }

    /// The cluster's DNS domain. The default is `cluster.local`.
    pub fn cluster_domain(self, domain: impl Into<String>) -> Self {
        Self { cluster_domain: domain.into(), ..self }
    }

    /// Makes the certificate good for client authentication too.
    pub fn client_auth(self, on: bool) -> Self {
        Self { client_auth: on, ..self }
    }

    /// The lifetime of a serving certificate. The default is 90 days.
    pub fn cert_lifetime(self, lifetime: Duration) -> Self {
        Self { cert_lifetime: lifetime, ..self }
    }

    /// The lifetime of a CA. The default is a year.
    pub fn ca_lifetime(self, lifetime: Duration) -> Self {
        Self { ca_lifetime: lifetime, ..self }
    }

    /// How long every target holds a new CA before it is used. The default is 5 seconds.
    pub fn settle(self, settle: Duration) -> Self {
        Self { settle, ..self }
    }

    /// The algorithm of new keys.
    pub fn key_type(self, key_type: KeyType) -> Self {
        Self { key_type, ..self }
    }

    /// The certificate's key in the Secret. The default is `tls.crt`.
    pub fn cert_name(mut self, name: impl Into<String>) -> Self {
        self.keys.cert = name.into();
        self
    }

    /// The private key's key in the Secret. The default is `tls.key`.
    pub fn key_name(mut self, name: impl Into<String>) -> Self {
        self.keys.key = name.into();
        self
    }

    /// The CA list's key in the Secret. The default is `ca.crt`.
    pub fn ca_name(mut self, name: impl Into<String>) -> Self {
        self.keys.ca = name.into();
        self
    }

    /// Takes over a certificate that another tool left in the Secret.
    pub fn adopt(self, on: bool) -> Self {
        Self { adopt: on, ..self }
    }

    /// Leaves the Secret to another issuer, and only injects, delivers and reports.
    pub fn inject_only(self, on: bool) -> Self {
        Self { inject_only: on, ..self }
    }

    /// Signs with the CA in this Secret's `tls.crt` and `tls.key`, and makes none.
    pub fn ca_secret(self, name: impl Into<String>) -> Self {
        Self { ca_secret: Some(name.into()), ..self }
    }

    /// Where to serve the probes, `/metrics` and `/status`, or `None` for nowhere. The default is port 9797.
    pub fn health_addr(self, address: Option<SocketAddr>) -> Self {
        Self { health_addr: address, ..self }
    }

    pub(crate) fn target(mut self, kind: TargetKind, name: impl Into<String>) -> Self {
        self.targets.insert(TargetId { kind, name: name.into() });
        self
    }

    pub(crate) fn mounted(&self) -> bool {
        self.cert_dir.is_some() && self.delivery != Some(Delivery::Direct)
    }

    pub(crate) fn ca_store(&self) -> String {
        format!("{}-ca", self.secret)
    }

    /// The name that the API server verifies.
    pub(crate) fn host(&self) -> String {
        format!("{}.{}.svc", self.service, self.namespace)
    }

    /// The names without which a certificate will not do.
    pub(crate) fn needed_names(&self) -> BTreeSet<Name> {
        let dns = self.dns_names.iter().map(|name| Name::from_host(name)).chain([Name::Dns(self.host())]);
        dns.chain(self.ip_addresses.iter().copied().map(Name::Ip)).collect()
    }

    /// The names of a leaf that certkeel issues.
    pub(crate) fn names(&self) -> BTreeSet<Name> {
        let (service, namespace) = (&self.service, &self.namespace);
        let more =
            [service.clone(), format!("{service}.{namespace}"), format!("{}.{}", self.host(), self.cluster_domain)];
        more.iter().map(|name| Name::from_host(name)).chain(self.needed_names()).collect()
    }

    pub(crate) fn leaf_spec(&self) -> LeafSpec {
        LeafSpec {
            common_name: self.host(),
            names: self.names(),
            client_auth: self.client_auth,
            key_type: self.key_type,
            lifetime: self.cert_lifetime,
        }
    }
}

impl TargetKind {
    pub const ALL: [Self; 4] = [Self::Validating, Self::Mutating, Self::Crd, Self::ApiService];

    pub fn flag(self) -> &'static str {
        match self {
            Self::Validating => "validating",
            Self::Mutating => "mutating",
            Self::Crd => "crd",
            Self::ApiService => "api-service",
        }
    }

    pub fn kind(self) -> &'static str {
        match self {
            Self::Validating => "ValidatingWebhookConfiguration",
            Self::Mutating => "MutatingWebhookConfiguration",
            Self::Crd => "CustomResourceDefinition",
            Self::ApiService => "APIService",
        }
    }
}

impl std::fmt::Display for TargetId {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{} {}", self.kind.kind(), crate::text::plain(&self.name))
    }
}

impl Default for KeyNames {
    fn default() -> Self {
        Self { cert: "tls.crt".into(), key: "tls.key".into(), ca: "ca.crt".into() }
    }
}

impl FromStr for Delivery {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match text {
            "mount" => Ok(Self::Mount),
            "direct" => Ok(Self::Direct),
            _ => Err(Error::flag("delivery", text, "use mount or direct")),
        }
    }
}
