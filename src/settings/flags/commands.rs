//! The flags that only the binary takes: those of the front, the controller and single commands.

use std::{net::SocketAddr, num::NonZeroU16, time::Duration};

use super::webhook::{
    CA_LIFETIME, CERT_DIR, CERT_LIFETIME, CERTIFICATE, CLUSTER_DOMAIN, CONTROLLER, DELIVERY, Group,
    HEALTH_ADDR, KEY_TYPE, NAMESPACE, RESTART_AFTER, SERVICE, SETTLE, TARGETS, VERIFY_PORT,
};
use crate::settings::{
    flag::{Defaulted, Optional, Repeated},
    value::{Arity, LogFormat, OutputFormat, UnmanagedMode},
};

/// The flags of the front, a proxy that ends TLS for a webhook that serves plain HTTP.
pub const FRONT: Group = &[&LISTEN, &FORWARD];
pub const LISTEN: Optional<SocketAddr> =
    Optional::new("listen", "End TLS on this address, such as :8443");
pub const FORWARD: Optional<SocketAddr> = Optional::new(
    "forward",
    "The webhook's plain HTTP address, such as 127.0.0.1:8080",
);

/// The controller's defaults for every webhook.
pub const CONTROLLER_DEFAULTS: Group = &[
    &CERT_LIFETIME,
    &CA_LIFETIME,
    &SETTLE,
    &KEY_TYPE,
    &CLUSTER_DOMAIN,
    &CONTROLLER_RESTART_AFTER,
];
/// `--restart-after` as the controller, `inject` and the chart set it.
pub const CONTROLLER_RESTART_AFTER: Defaulted<Option<Duration>> = Defaulted::new(
    RESTART_AFTER.name,
    || Some(Duration::from_secs(3600)),
    RESTART_AFTER.help,
);
pub const NAMESPACES: Repeated<String> = Repeated::new("namespaces", "Serve only these namespaces");
pub const CERTIFICATES: Defaulted<bool> = Defaulted::switch(
    "certificates",
    "Also serve cert-manager's Certificates, while cert-manager is not installed",
);
pub const CLUSTER_RESOURCE_NAMESPACE: Defaulted<String> = Defaulted::new(
    "cluster-resource-namespace",
    || "cert-manager".into(),
    "Where the CAs of ClusterIssuers are",
);
pub const UNMANAGED: Defaulted<UnmanagedMode> = Defaulted::new(
    "unmanaged",
    || UnmanagedMode::Ignore,
    "What to do for webhooks whose certificates another tool manages",
);
pub const READ_ONLY: Defaulted<bool> = Defaulted::switch(
    "read-only",
    "Only monitor the webhooks: manage none, and read no Secret",
);
pub const OWN_NAMESPACE: Optional<String> =
    Optional::new(NAMESPACE.name, "The controller's own namespace");

// The flags of single commands.
pub const ALL_NAMESPACES: Defaulted<bool> =
    Defaulted::switch("all-namespaces", "Look at every webhook in the cluster");
pub const LOG_FORMAT: Defaulted<LogFormat> =
    Defaulted::new("log-format", || LogFormat::Text, "The form of the log");
pub const OUTPUT: Defaulted<OutputFormat> =
    Defaulted::new("output", || OutputFormat::Table, "The form of the output");
pub const TIMEOUT: Defaulted<Duration> =
    Defaulted::new("timeout", || Duration::from_secs(300), "How long to wait");
pub const WAIT_FOR_ISSUER: Defaulted<bool> = Defaulted::switch(
    WAIT.name,
    "Remove nothing until another issuer has taken over",
);
pub const WAIT: Defaulted<bool> = Defaulted::switch(
    "wait",
    "Wait until it is ready or done, and show the progress",
);
pub const VERIFIED_ONLY: Defaulted<bool> = Defaulted::switch(
    "strict",
    "Also exit 1 unless every step of every call was checked and has passed",
);
pub const CA: Defaulted<bool> = Defaulted::switch("ca", "Replace the CA too");
pub const FORCE: Defaulted<bool> = Defaulted::switch(
    "force",
    "With --ca, drop the old CA without waiting for the Pods; for a leaked key",
);
pub const BEFORE_REPLACING: Defaulted<bool> = Defaulted::switch(
    CERTIFICATES.name,
    "List what would stop being renewed if certkeel took cert-manager's place",
);
pub const ROTATED_CERTIFICATE: Optional<String> = Optional::new(
    "certificate",
    "A cert-manager Certificate that certkeel serves, in place of --service",
);
pub const ROTATED_CA_SECRET: Optional<String> = Optional::new(
    "ca-secret",
    "With --force, the Secret of an Issuer's CA that you have replaced, in place of --service",
);
pub const ROTATOR_CA: Optional<String> = Optional::new(
    "rotator-ca",
    "For a program that uses cert-controller: the name of its CA, such as gatekeeper-ca",
);
pub const IMAGE: Optional<String> = Optional::new("image", "certkeel's image (required)");
pub const CONTAINER: Optional<String> = Optional::new("container", "The webhook's container");
pub const PORT: Optional<NonZeroU16> =
    Optional::new("port", "The port on which that container serves TLS");
pub const NO_POLICY: Defaulted<bool> = Defaulted::switch(
    "no-policy",
    "Leave out the admission policy, which needs Kubernetes 1.30",
);
pub const AGGREGATE_ROLES: Defaulted<bool> = Defaulted::switch(
    "aggregate-roles",
    "Give Certificates and Issuers to the roles view, edit and admin",
);

// The flags of `inject`. Some have the name of another command's flag, with another meaning.
pub const SERVICES: Repeated<String> = Repeated::new(SERVICE.name, "Convert only this Service");
pub const READS_FROM: Optional<String> = Optional::new(
    CERT_DIR.name,
    "The directory from which the webhook reads its files",
);
pub const PROGRAM: Optional<String> = Optional::new(
    "program",
    "The known program behind a renamed image, or plain for one that only serves its files",
);
pub const FOR_CONTROLLER: Defaulted<bool> = Defaulted::switch(
    CONTROLLER.name,
    "Label the Service for the controller, and add no sidecar",
);
pub const ANYWAY: Defaulted<bool> = Defaulted::switch(
    FORCE.name,
    "Print output that is known not to work, to finish it by hand",
);
pub const STRICT: Defaulted<bool> = Defaulted::switch("strict", "Refuse on any warning too");
pub const REQUESTS: Repeated<String> = Repeated::new(
    "requests",
    "The sidecar's requests, as in cpu=5m,memory=16Mi",
);
pub const LIMITS: Repeated<String> =
    Repeated::new("limits", "The sidecar's limits, as in cpu=100m,memory=64Mi");
/// The flags that `inject` passes on to the sidecar, besides [`TARGETS`], [`CERTIFICATE`] and
/// [`FRONT`].
pub const PASSED_ON: Group = &[
    &DELIVERY,
    &CONTROLLER_RESTART_AFTER,
    &HEALTH_ADDR,
    &LOG_FORMAT,
];

/// The flags of `run` that the Pod's ports or volumes must match.
pub fn of_the_pod() -> impl Iterator<Item = &'static str> {
    [
        CERT_DIR.name,
        DELIVERY.name,
        VERIFY_PORT.name,
        HEALTH_ADDR.name,
        LISTEN.name,
        FORWARD.name,
    ]
    .into_iter()
}

/// Whether `name` is a flag of [`TARGETS`] or [`CERTIFICATE`] that takes a list.
pub fn is_list(name: &str) -> bool {
    arity_of(name) == Some(Arity::List)
}

/// Whether `name` is a flag of [`TARGETS`] or [`CERTIFICATE`] that needs no value.
pub fn is_switch(name: &str) -> bool {
    arity_of(name) == Some(Arity::Switch)
}

fn arity_of(name: &str) -> Option<Arity> {
    TARGETS
        .iter()
        .chain(CERTIFICATE)
        .map(|flag| flag.describe())
        .find(|flag| flag.name == name)
        .map(|flag| flag.arity)
}
