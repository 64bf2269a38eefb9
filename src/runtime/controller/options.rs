//! The flags of `certkeel controller`, read and checked.

use std::net::SocketAddr;

use crate::{
    Error,
    cluster::connection::Connection,
    env::variable,
    plan::certificates::scope::CertificateScope,
    settings::{Flags, Runner, WebhookSpec, check_label, flags},
};

/// The settings of one controller process.
pub struct ControllerOptions {
    pub connection: Connection,
    /// The controller's own namespace. `None` means that of the connection.
    pub namespace: Option<String>,
    /// The namespaces to serve. An empty list means all.
    pub namespaces: Vec<String>,
    /// Where the CAs of ClusterIssuers are. It is `None` without `--certificates`.
    pub resource_namespace: Option<String>,
    pub health_addr: SocketAddr,
    /// The flags that apply to every webhook, unless its annotations say otherwise.
    pub defaults: Flags,
    /// The settings that `defaults` gives a webhook without annotations.
    default_spec: WebhookSpec,
}

impl ControllerOptions {
    /// Fails on the first flag with a wrong value.
    pub fn from_flags(given: &Flags) -> Result<Self, Error> {
        let defaults = webhook_defaults(given)?;
        let default_spec = default_spec(&defaults)?;
        let namespace = own_namespace(given)?;
        let context = flags::CONTEXT.read(given)?;
        Ok(Self {
            connection: Connection::Infer { context },
            namespace,
            namespaces: served_namespaces(given)?,
            resource_namespace: resource_namespace(given)?,
            health_addr: flags::HEALTH_ADDR.read(given)?,
            defaults,
            default_spec,
        })
    }

    /// Whether `--certificates` was given.
    pub fn serves_certificates(&self) -> bool {
        self.resource_namespace.is_some()
    }

    /// What the Lease says of this controller, so that the commands can tell what it serves.
    pub fn published_flags(&self) -> Flags {
        let mut published = Flags::default();
        flags::NAMESPACES.write(&mut published, &self.namespaces);
        // Even `false` is written, to tell this release from one that publishes nothing.
        published.insert(
            flags::CERTIFICATES.name,
            self.serves_certificates().to_string(),
        );
        if let Some(namespace) = &self.resource_namespace {
            published.insert(flags::CLUSTER_RESOURCE_NAMESPACE.name, namespace);
        }
        published
    }

    /// Which Certificates to serve, or `None` without `--certificates`.
    pub fn certificate_scope(&self, own_namespace: &str) -> Option<CertificateScope> {
        let resource_namespace = self.resource_namespace.clone()?;
        let mut defaults = self.default_spec.clone();
        defaults.runner = Runner::Controller(own_namespace.to_owned());
        Some(CertificateScope {
            namespaces: self.namespaces.clone(),
            resource_namespace,
            defaults,
        })
    }
}

/// `--namespaces`, checked, sorted and without repeats.
pub fn served_namespaces(given: &Flags) -> Result<Vec<String>, Error> {
    let mut namespaces = flags::NAMESPACES.read(given)?;
    for namespace in &namespaces {
        check_label(flags::NAMESPACES.name, namespace)?;
    }
    namespaces.sort();
    namespaces.dedup();
    Ok(namespaces)
}

/// Where the CAs of ClusterIssuers are, or `None` without `--certificates`.
pub fn resource_namespace(given: &Flags) -> Result<Option<String>, Error> {
    let flag = &flags::CLUSTER_RESOURCE_NAMESPACE;
    let namespace = flag.read(given)?;
    check_label(flag.name, &namespace)?;
    if flags::CERTIFICATES.read(given)? {
        return Ok(Some(namespace));
    }
    if given.contains(flag.name) {
        let reason = "it needs --certificates";
        return Err(Error::flag(flag.name, &namespace, reason));
    }
    Ok(None)
}

fn own_namespace(given: &Flags) -> Result<Option<String>, Error> {
    let from_flag = flags::OWN_NAMESPACE.read(given)?;
    let namespace = from_flag.or_else(|| variable("POD_NAMESPACE"));
    if let Some(namespace) = &namespace {
        check_label(flags::OWN_NAMESPACE.name, namespace)?;
    }
    Ok(namespace)
}

/// Those of the given flags that concern the webhooks, and not the controller itself.
fn webhook_defaults(given: &Flags) -> Result<Flags, Error> {
    let mut defaults = given.clone();
    defaults.retain(|name, _| {
        let mut known = flags::CONTROLLER_DEFAULTS.iter();
        known.any(|flag| flag.describe().name == name)
    });
    // The controller's `--restart-after` has another default than the sidecar's.
    let restart_after = flags::CONTROLLER_RESTART_AFTER.read(given)?;
    flags::RESTART_AFTER.write(&mut defaults, &restart_after);
    Ok(defaults)
}

/// Checks the defaults at startup, by applying them to a Service with a made-up name.
fn default_spec(defaults: &Flags) -> Result<WebhookSpec, Error> {
    let mut sample = defaults.clone();
    flags::SERVICE.write(&mut sample, Some(&"sample".to_owned()));
    let spec = WebhookSpec::from_flags(&sample)?;
    spec.check()?;
    Ok(spec)
}
