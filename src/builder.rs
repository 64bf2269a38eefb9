//! [`Settings`], the library's builder. The commands fill in the same type from their flags.

use std::{
    net::{IpAddr, SocketAddr},
    panic::AssertUnwindSafe,
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use crate::{
    cluster::connection::Connection,
    env,
    error::Error,
    pki::{KeyEncoding, KeyType},
    settings::{Delivery, Flags, ReplicaOptions, SignerFlags, TargetKind, WebhookSpec, flags},
};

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
    /// What all replicas of the webhook have in common.
    pub(crate) spec: WebhookSpec,
    /// How this replica receives and serves its certificate.
    pub(crate) replica: ReplicaOptions,
    pub(crate) process: ProcessOptions,
    /// These flags can contradict each other and a setter cannot fail, so they become `spec.signer`
    /// only in [`checked`](Self::checked).
    signer_flags: SignerFlags,
}

impl Settings {
    /// The defaults for the webhook behind this Service.
    ///
    /// The Pod's name comes from `POD_NAME`. The namespace comes from `POD_NAMESPACE`, or else from
    /// the service account or the kubeconfig.
    pub fn new(service: impl Into<String>) -> Self {
        let namespace = env::variable("POD_NAMESPACE").unwrap_or_default();
        Self {
            spec: WebhookSpec::new(&namespace, &service.into()),
            replica: ReplicaOptions {
                pod_name: env::variable("POD_NAME"),
                ..ReplicaOptions::default()
            },
            process: ProcessOptions::default(),
            signer_flags: SignerFlags::default(),
        }
    }

    /// Reads the `CERTKEEL_<FLAG>` variables, as `certkeel run` does. Lists are separated by
    /// commas.
    ///
    /// # Errors
    /// [`Error::Settings`] if `CERTKEEL_SERVICE` is missing or a value cannot be read.
    pub fn from_env() -> Result<Self, Error> {
        let groups = [
            flags::WEBHOOK_IDENTITY,
            flags::TARGETS,
            flags::CERTIFICATE,
            flags::REPLICA,
            &[&flags::SHARED_WITH],
        ];
        let given = Flags::from_env(groups.into_iter().flatten());
        Self::from_flags(&given)
    }

    /// Sends every request through this client, in place of a connection of certkeel's own.
    ///
    /// certkeel cannot then replace a connection that has gone bad. Prefer
    /// [`kube_config`](Self::kube_config).
    pub fn client(mut self, client: kube::Client) -> Self {
        self.process.connection = Connection::Client(Arc::new(AssertUnwindSafe(client)));
        self
    }

    /// Connects with this configuration, in place of the kubeconfig or the service account.
    pub fn kube_config(mut self, config: kube::Config) -> Self {
        self.process.connection = Connection::Config(Arc::new(AssertUnwindSafe(config)));
        self
    }

    /// The name of this replica's Pod, in place of `POD_NAME`.
    pub fn pod_name(mut self, name: impl Into<String>) -> Self {
        self.replica.pod_name = Some(name.into());
        self
    }

    /// The port of a server that takes its certificate from the files or from
    /// [`certificates`](crate::Certkeel::certificates). A handshake there shows what it serves.
    ///
    /// Without it, certkeel cannot tell what such a server serves, so old CAs stay until they
    /// expire.
    pub fn verify_port(mut self, port: u16) -> Self {
        self.replica.verify_port = Some(port);
        self
    }

    /// The namespace of the Service, the Secrets and the Lease.
    pub fn namespace(mut self, namespace: impl Into<String>) -> Self {
        self.spec.namespace = namespace.into();
        self
    }

    /// The kubeconfig context to use outside a cluster.
    pub fn context(mut self, context: impl Into<String>) -> Self {
        self.process.connection = Connection::Infer {
            context: Some(context.into()),
        };
        self
    }

    /// The serving Secret. The default is `<service>-tls`.
    pub fn secret(mut self, name: impl Into<String>) -> Self {
        self.spec.secret = name.into();
        self
    }

    /// Where the Secret is mounted or, with [`Delivery::Direct`], where to write the files.
    pub fn cert_dir(mut self, directory: impl Into<PathBuf>) -> Self {
        self.replica.cert_dir = Some(directory.into());
        self
    }

    /// The default is [`Delivery::Mount`] with a [`cert_dir`](Self::cert_dir), and
    /// [`Delivery::Direct`] without.
    pub fn delivery(mut self, delivery: Delivery) -> Self {
        self.replica.delivery = Some(delivery);
        self
    }

    /// Adds a ValidatingWebhookConfiguration as a target.
    pub fn validating(self, name: impl Into<String>) -> Self {
        self.add_target(TargetKind::Validating, name)
    }

    /// Adds a MutatingWebhookConfiguration as a target.
    pub fn mutating(self, name: impl Into<String>) -> Self {
        self.add_target(TargetKind::Mutating, name)
    }

    /// Adds a CustomResourceDefinition's conversion webhook as a target.
    pub fn crd(self, name: impl Into<String>) -> Self {
        self.add_target(TargetKind::Crd, name)
    }

    /// Adds an APIService as a target.
    pub fn api_service(self, name: impl Into<String>) -> Self {
        self.add_target(TargetKind::ApiService, name)
    }

    /// Adds a DNS name to those of the Service.
    pub fn dns_name(mut self, name: impl Into<String>) -> Self {
        self.spec.dns_names.push(name.into());
        self
    }

    /// Adds an IP address to the certificate's names.
    pub fn ip_address(mut self, address: IpAddr) -> Self {
        self.spec.ip_addresses.push(address);
        self
    }

    /// The cluster's DNS domain. The default is `cluster.local`.
    pub fn cluster_domain(mut self, domain: impl Into<String>) -> Self {
        self.spec.cluster_domain = domain.into();
        self
    }

    /// Makes the certificate valid for client authentication too.
    pub fn client_auth(mut self, on: bool) -> Self {
        self.spec.client_auth = on;
        self
    }

    /// The lifetime of a serving certificate. The default is 90 days.
    pub fn cert_lifetime(mut self, lifetime: Duration) -> Self {
        self.spec.cert_lifetime = lifetime;
        self
    }

    /// The lifetime of a CA. The default is a year.
    pub fn ca_lifetime(mut self, lifetime: Duration) -> Self {
        self.spec.ca_lifetime = lifetime;
        self
    }

    /// How long every target holds a new CA before it is used. The default is 5 seconds.
    pub fn settle(mut self, settle: Duration) -> Self {
        self.spec.settle = settle;
        self
    }

    /// Rolls the workload of a Pod that still serves an old leaf after this long. Without it,
    /// nothing is restarted.
    ///
    /// It needs the right to patch that workload.
    pub fn restart_after(mut self, delay: Duration) -> Self {
        self.spec.restart_after = Some(delay);
        self
    }

    /// The algorithm of new keys.
    pub fn key_type(mut self, key_type: KeyType) -> Self {
        self.spec.key_type = key_type;
        self
    }

    /// How the leaf's key is written. The default is PKCS#8.
    pub fn key_encoding(mut self, encoding: KeyEncoding) -> Self {
        self.spec.key_encoding = encoding;
        self
    }

    /// The certificate's key in the Secret. The default is `tls.crt`.
    pub fn cert_name(mut self, name: impl Into<String>) -> Self {
        self.spec.keys.cert = name.into();
        self
    }

    /// The private key's key in the Secret. The default is `tls.key`.
    pub fn key_name(mut self, name: impl Into<String>) -> Self {
        self.spec.keys.key = name.into();
        self
    }

    /// The CA list's key in the Secret. The default is `ca.crt`.
    pub fn ca_name(mut self, name: impl Into<String>) -> Self {
        self.spec.keys.ca = name.into();
        self
    }

    /// Takes over a certificate that another tool left in the Secret.
    pub fn adopt(mut self, on: bool) -> Self {
        self.signer_flags.adopt = on;
        self
    }

    /// Leaves the Secret to another issuer, and only injects, delivers and reports.
    pub fn inject_only(mut self, on: bool) -> Self {
        self.signer_flags.inject_only = on;
        self
    }

    /// Signs with the CA in this Secret's `tls.crt` and `tls.key`, and makes none.
    pub fn ca_secret(mut self, name: impl Into<String>) -> Self {
        self.signer_flags.ca_secret = Some(name.into());
        self
    }

    /// Where to serve the probes, `/metrics` and `/status`, or `None` for nowhere. The default is
    /// port 9797.
    pub fn health_addr(mut self, address: Option<SocketAddr>) -> Self {
        self.process.health_addr = address;
        self
    }

    /// Parses each flag. [`checked`](Self::checked) checks them against each other.
    pub(crate) fn from_flags(given: &Flags) -> Result<Self, Error> {
        let mut spec = WebhookSpec::from_flags(given)?;
        if !given.contains(flags::NAMESPACE.name) {
            spec.namespace = env::variable("POD_NAMESPACE").unwrap_or_default();
        }
        Ok(Self {
            signer_flags: spec.signer.flags(),
            spec,
            replica: ReplicaOptions {
                pod_name: env::variable("POD_NAME"),
                ..ReplicaOptions::from_flags(given)?
            },
            process: ProcessOptions::from_flags(given)?,
        })
    }

    /// The settings with their signer resolved, or the first wrong setting as an error.
    pub(crate) fn checked(mut self) -> Result<Self, Error> {
        self.spec.signer = self.signer_flags.signer()?;
        self.spec.check()?;
        self.replica.check()?;
        Ok(self)
    }

    fn add_target(mut self, kind: TargetKind, name: impl Into<String>) -> Self {
        self.spec.targets.insert(kind.named(name));
        self
    }
}

/// The settings of the process itself, which do not depend on the webhook.
#[derive(Clone, Debug)]
pub struct ProcessOptions {
    /// How to reach the API server.
    pub connection: Connection,
    /// Where the health server listens. `None` turns it off.
    pub health_addr: Option<SocketAddr>,
}

impl ProcessOptions {
    /// Reads `--context` and `--health-addr`.
    pub fn from_flags(given: &Flags) -> Result<Self, Error> {
        Ok(Self {
            connection: Connection::Infer {
                context: flags::CONTEXT.read(given)?,
            },
            health_addr: Some(flags::HEALTH_ADDR.read(given)?),
        })
    }
}

impl Default for ProcessOptions {
    fn default() -> Self {
        Self {
            connection: Connection::Infer { context: None },
            health_addr: Some(flags::HEALTH_ADDR.default_value()),
        }
    }
}
