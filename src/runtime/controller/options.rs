//! The flags of `certkeel controller`, read and checked.

use std::net::SocketAddr;

use crate::{
    Error,
    cluster::connection::Connection,
    env::variable,
    model::lease,
    plan::certificates::scope::CertificateScope,
    settings::{Flags, Runner, UnmanagedMode, WebhookSpec, check_label, flags},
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
    pub unmanaged: UnmanagedMode,
    /// It manages nothing, and has a Lease of another name.
    pub is_read_only: bool,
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
            unmanaged: unmanaged_mode(given)?,
            is_read_only: flags::READ_ONLY.read(given)?,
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
        Some(CertificateScope {
            namespaces: self.namespaces.clone(),
            resource_namespace,
            defaults: self.default_spec(own_namespace),
        })
    }

    /// The settings of a webhook without annotations.
    pub fn default_spec(&self, own_namespace: &str) -> WebhookSpec {
        WebhookSpec {
            runner: Runner::Controller(own_namespace.to_owned()),
            ..self.default_spec.clone()
        }
    }

    /// A read-only controller has its own Lease, so that it can run beside one that manages.
    pub fn lease_name(&self) -> &'static str {
        if self.is_read_only {
            lease::READ_ONLY_CONTROLLER
        } else {
            lease::CONTROLLER
        }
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

/// `--unmanaged`, which is always `monitor` with `--read-only`.
pub fn unmanaged_mode(given: &Flags) -> Result<UnmanagedMode, Error> {
    let mode = flags::UNMANAGED.read(given)?;
    if !flags::READ_ONLY.read(given)? {
        return Ok(mode);
    }
    let asks_for_other_mode =
        given.contains(flags::UNMANAGED.name) && mode != UnmanagedMode::Monitor;
    if asks_for_other_mode || flags::CERTIFICATES.read(given)? {
        let message = "--read-only only monitors: leave out --certificates and --unmanaged";
        return Err(Error::Settings(message.into()));
    }
    Ok(UnmanagedMode::Monitor)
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
