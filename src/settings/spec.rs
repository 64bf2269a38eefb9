//! Describes one webhook: its objects in the cluster, and the certificate that it should have.

use std::{collections::BTreeSet, net::IpAddr, time::Duration};

use super::{
    certificate::CA_SECRET_SUFFIX,
    flag::Flags,
    flags,
    mode::{Owner, Runner, Signer, SignerFlags},
    rules::Rules,
    target::{TargetId, TargetKind},
};
use crate::{
    error::Error,
    pki::{Cert, KeyEncoding, KeyType, Name, Profile},
};

/// Everything that decides a webhook's certificate and bundles.
///
/// Most fields hold the flag of the same name, whose help text in `flags/` describes it. What
/// concerns only one replica is in `ReplicaOptions`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WebhookSpec {
    pub owner: Owner,
    pub signer: Signer,
    /// Empty until the connection supplies the default.
    pub namespace: String,
    /// The name of the serving Secret.
    pub secret: String,
    pub targets: BTreeSet<TargetId>,
    /// The leaf's DNS names besides those of its Services.
    pub dns_names: Vec<String>,
    pub ip_addresses: Vec<IpAddr>,
    pub cluster_domain: String,
    pub client_auth: bool,
    pub cert_lifetime: Duration,
    pub ca_lifetime: Duration,
    /// How long every target must hold a new CA before that CA signs.
    pub settle: Duration,
    pub key_type: KeyType,
    pub key_encoding: KeyEncoding,
    pub keys: KeyNames,
    /// How long a Pod may serve an old leaf before its workload is restarted. `None` means never.
    pub restart_after: Option<Duration>,
    /// Further Services of the namespace that the same leaf serves.
    pub shared_with: Vec<String>,
    pub runner: Runner,
    /// Set by a command that has found the Secret to be a Certificate's. The Pod reports that the
    /// controller writes for that Certificate then count for this webhook.
    pub reads_certificate_reports: bool,
}

/// The names and usages that a webhook's leaf is issued for.
#[derive(Clone, Debug)]
pub struct LeafCoverage {
    /// Its subject alternative names.
    pub names: BTreeSet<Name>,
    /// Whether it is a client certificate too.
    pub client_auth: bool,
}

/// The keys of the serving Secret, which are also the names of the files.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeyNames {
    pub cert: String,
    pub key: String,
    pub ca: String,
}

impl KeyNames {
    /// The Secret keys that other tools use for the certificate, the private key and the CA.
    pub const LAYOUTS: [[&str; 3]; 4] = [
        ["tls.crt", "tls.key", "ca.crt"],
        ["cert", "key", "ca"],
        ["server-cert.pem", "server-key.pem", "ca-cert.pem"],
        ["cert.pem", "key.pem", "ca.pem"],
    ];
}

impl WebhookSpec {
    /// The spec of a Service with every setting at its default.
    pub fn new(namespace: &str, service: &str) -> Self {
        Self {
            owner: Owner::Service(service.to_owned()),
            signer: Signer::OwnCa { adopt: false },
            namespace: namespace.to_owned(),
            secret: format!("{service}-tls"),
            targets: BTreeSet::new(),
            dns_names: Vec::new(),
            ip_addresses: Vec::new(),
            cluster_domain: flags::CLUSTER_DOMAIN.default_value(),
            client_auth: flags::CLIENT_AUTH.default_value(),
            cert_lifetime: flags::CERT_LIFETIME.default_value(),
            ca_lifetime: flags::CA_LIFETIME.default_value(),
            settle: flags::SETTLE.default_value(),
            key_type: flags::KEY_TYPE.default_value(),
            key_encoding: flags::KEY_ENCODING.default_value(),
            keys: KeyNames::default(),
            restart_after: flags::RESTART_AFTER.default_value(),
            shared_with: Vec::new(),
            runner: Runner::Replica,
            reads_certificate_reports: false,
        }
    }

    /// Parses the flags. Call [`check`](Self::check) to validate the result.
    pub fn from_flags(given: &Flags) -> Result<Self, Error> {
        let Some(service) = flags::SERVICE.read(given)? else {
            return Err(Error::Settings(
                "--service is missing: set it or CERTKEEL_SERVICE, as in my-webhook".into(),
            ));
        };
        let namespace = flags::NAMESPACE.read(given)?.unwrap_or_default();
        let defaults = Self::new(&namespace, &service);
        let mut targets = BTreeSet::new();
        for kind in TargetKind::ALL {
            for name in kind.flag().read(given)? {
                targets.insert(kind.named(name));
            }
        }
        Ok(Self {
            secret: flags::SECRET.read(given)?.unwrap_or(defaults.secret),
            targets,
            dns_names: flags::DNS_NAME.read(given)?,
            ip_addresses: flags::IP_ADDRESS.read(given)?,
            cluster_domain: flags::CLUSTER_DOMAIN.read(given)?,
            client_auth: flags::CLIENT_AUTH.read(given)?,
            cert_lifetime: flags::CERT_LIFETIME.read(given)?,
            ca_lifetime: flags::CA_LIFETIME.read(given)?,
            settle: flags::SETTLE.read(given)?,
            key_type: flags::KEY_TYPE.read(given)?,
            key_encoding: flags::KEY_ENCODING.read(given)?,
            keys: KeyNames {
                cert: flags::CERT_NAME.read(given)?,
                key: flags::KEY_NAME.read(given)?,
                ca: flags::CA_NAME.read(given)?,
            },
            signer: SignerFlags::read(given)?.signer()?,
            restart_after: flags::RESTART_AFTER.read(given)?,
            shared_with: flags::SHARED_WITH.read(given)?,
            runner: flags::CONTROLLER
                .read(given)?
                .map_or(Runner::Replica, Runner::Controller),
            ..defaults
        })
    }

    /// The flags from which [`from_flags`](Self::from_flags) reads this spec, except for the
    /// namespace.
    pub fn to_flags(&self) -> Flags {
        let mut all = Flags::default();
        all.insert(flags::SERVICE.name, self.owner.name());
        flags::SECRET.write(&mut all, Some(&self.secret));
        for target in &self.targets {
            all.append(target.kind.flag().name, &target.name);
        }
        flags::DNS_NAME.write(&mut all, &self.dns_names);
        flags::IP_ADDRESS.write(&mut all, &self.ip_addresses);
        flags::CLUSTER_DOMAIN.write(&mut all, &self.cluster_domain);
        flags::CLIENT_AUTH.write(&mut all, &self.client_auth);
        flags::CERT_LIFETIME.write(&mut all, &self.cert_lifetime);
        flags::CA_LIFETIME.write(&mut all, &self.ca_lifetime);
        flags::SETTLE.write(&mut all, &self.settle);
        flags::KEY_TYPE.write(&mut all, &self.key_type);
        flags::KEY_ENCODING.write(&mut all, &self.key_encoding);
        flags::CERT_NAME.write(&mut all, &self.keys.cert);
        flags::KEY_NAME.write(&mut all, &self.keys.key);
        flags::CA_NAME.write(&mut all, &self.keys.ca);
        self.signer.flags().write(&mut all);
        // The controller's default is not `never`, so it must write that value too.
        if self.restart_after.is_some() || self.runner.is_controller() {
            flags::RESTART_AFTER.write(&mut all, &self.restart_after);
        }
        flags::SHARED_WITH.write(&mut all, &self.shared_with);
        if let Runner::Controller(namespace) = &self.runner {
            flags::CONTROLLER.write(&mut all, Some(namespace));
        }
        all
    }

    /// The rules that follow from the owner, the signer and the runner.
    pub fn rules(&self) -> Rules<'_> {
        Rules::new(&self.owner, &self.signer, &self.runner)
    }

    /// The Services that the leaf is issued for, the owner first. A Certificate names none.
    pub fn services(&self) -> impl Iterator<Item = &String> {
        let own = match &self.owner {
            Owner::Service(name) => Some(name),
            Owner::Certificate(_) => None,
        };
        own.into_iter().chain(&self.shared_with)
    }

    /// What a message calls the setting `flag`. Under the controller it is an annotation.
    pub fn setting(&self, flag: &str) -> String {
        if self.runner.is_controller() {
            format!("the Service's annotation certkeel.io/{flag}")
        } else {
            format!("--{flag}")
        }
    }

    /// The name of the Secret that holds certkeel's own CAs.
    pub fn ca_secret_name(&self) -> String {
        let suffix = match self.owner {
            Owner::Service(_) => "-ca",
            Owner::Certificate(_) => CA_SECRET_SUFFIX,
        };
        format!("{}{suffix}", self.secret)
    }

    /// The host name that the API server verifies when it calls the Service.
    pub fn host(&self) -> String {
        format!("{}.{}.svc", self.owner.name(), self.namespace)
    }

    /// The names that a leaf must cover to be usable, whoever has issued it.
    pub fn needed_names(&self) -> BTreeSet<Name> {
        if let Some(certificate) = self.owner.certificate() {
            return certificate.profile.shape.names();
        }
        let host = |service| Name::Dns(format!("{service}.{}.svc", self.namespace));
        let mut names: BTreeSet<Name> = self.services().map(host).collect();
        names.extend(self.dns_names.iter().map(|name| Name::from_host(name)));
        names.extend(self.ip_addresses.iter().copied().map(Name::Ip));
        names
    }

    /// What `leaf` lacks for this webhook, worded to follow "lacks" in a message.
    pub fn unmet_by(&self, leaf: &Cert) -> Option<String> {
        if let Some(name) = self.needed_names().iter().find(|name| !leaf.covers(name)) {
            return Some(format!("the name {name}"));
        }
        (self.client_auth && !leaf.client_auth).then(|| "the usage for clients".into())
    }

    /// The names of a leaf that certkeel issues, as far as its CA permits them. These are the
    /// needed names, and the other forms of each Service's name.
    pub fn names(&self) -> BTreeSet<Name> {
        let mut names = self.needed_names();
        for service in self.services() {
            let with_namespace = format!("{service}.{}", self.namespace);
            let fully_qualified = format!("{with_namespace}.svc.{}", self.cluster_domain);
            names.insert(Name::from_host(service));
            names.insert(Name::from_host(&with_namespace));
            names.insert(Name::from_host(&fully_qualified));
        }
        names
    }

    /// What this spec asks of the leaf. During a rollout, Pods with other flags may ask for more.
    pub fn coverage(&self) -> LeafCoverage {
        LeafCoverage {
            names: self.names(),
            client_auth: self.client_auth,
        }
    }

    /// The profile of a webhook's leaf with this coverage.
    pub fn leaf_profile(&self, coverage: &LeafCoverage) -> Profile {
        Profile::for_webhook(
            &self.host(),
            &coverage.names,
            coverage.client_auth,
            self.key_type,
            self.key_encoding,
            self.cert_lifetime,
        )
    }
}

impl Default for KeyNames {
    fn default() -> Self {
        Self {
            cert: flags::CERT_NAME.default_value(),
            key: flags::KEY_NAME.default_value(),
            ca: flags::CA_NAME.default_value(),
        }
    }
}
