//! One webhook: its objects in the cluster, and the certificate that it should have.

use std::{collections::BTreeSet, net::IpAddr, time::Duration};

use super::{
    Flags, Owner, Rules, Runner, STORE_SUFFIX, Signer, SignerFlags, TargetId, TargetKind, flags,
};
use crate::{
    Error,
    pki::{Cert, KeyEncoding, KeyType, Name, Profile},
};

/// What a webhook asks for. It says nothing of the process that provides it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WebhookSpec {
    pub owner: Owner,
    pub signer: Signer,
    /// Empty until the connection supplies the default.
    pub namespace: String,
    pub secret: String,
    pub targets: BTreeSet<TargetId>,
    pub dns_names: Vec<String>,
    pub ip_addresses: Vec<IpAddr>,
    pub cluster_domain: String,
    pub client_auth: bool,
    pub cert_lifetime: Duration,
    pub ca_lifetime: Duration,
    pub settle: Duration,
    pub key_type: KeyType,
    pub key_encoding: KeyEncoding,
    pub keys: KeyNames,

    pub restart_after: Option<Duration>,
    /// Further Services of the namespace that the same leaf serves.
    pub shared_with: Vec<String>,
    pub runner: Runner,

    /// A command has found that the Secret is a Certificate's, so the controller's reports for that one count.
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

impl WebhookSpec {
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

    pub fn from_flags(given: &Flags) -> Result<Self, Error> {
        let Some(service) = flags::SERVICE.read(given)? else {
            return Err(Error::Settings(
                "--service is missing: set it or CERTKEEL_SERVICE, as in my-webhook".into(),
            ));
        };
        let usual = Self::new(&flags::NAMESPACE.read(given)?.unwrap_or_default(), &service);
        let mut targets = BTreeSet::new();
        for kind in TargetKind::ALL {
            targets.extend(
                kind.flag()
                    .read(given)?
                    .into_iter()
                    .map(|name| kind.named(name)),
            );
        }
        Ok(Self {
            secret: flags::SECRET.read(given)?.unwrap_or(usual.secret),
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
            ..usual
        })
    }

    /// The form that [`from_flags`](Self::from_flags) reads, without the namespace.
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

    /// The name of the Secret that holds certkeel's own CAs.
    pub fn ca_secret_name(&self) -> String {
        self.secret.clone()
            + if self.owner.certificate().is_some() {
                STORE_SUFFIX
            } else {
                "-ca"
            }
    }

    /// The name that the API server verifies.
    pub fn host(&self) -> String {
        format!("{}.{}.svc", self.owner.name(), self.namespace)
    }

    /// The names without which a certificate will not do.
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

    /// What `leaf` lacks for this webhook, to follow the word "lacks".
    pub fn unmet_by(&self, leaf: &Cert) -> Option<String> {
        if let Some(name) = self.needed_names().iter().find(|name| !leaf.covers(name)) {
            return Some(format!("the name {name}"));
        }
        (self.client_auth && !leaf.client_auth).then(|| "the usage for clients".into())
    }

    /// The names of a leaf that certkeel issues, where its CA permits them.
    pub fn names(&self) -> BTreeSet<Name> {
        let mut names = self.needed_names();
        let Self {
            namespace,
            cluster_domain,
            ..
        } = self;
        for service in self.services() {
            names.insert(Name::from_host(service));
            names.insert(Name::from_host(&format!("{service}.{namespace}")));
            names.insert(Name::from_host(&format!(
                "{service}.{namespace}.svc.{cluster_domain}"
            )));
        }
        names
    }

    /// What this revision's own settings ask of the leaf.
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
