//! Declares every flag once, with its name, type, default and help text.
//!
//! The command line, the `CERTKEEL_` variables, the library's defaults, a Service's annotations and
//! the settings on the Lease all use these declarations. `cli` says which command takes which flag.
//! A flag's help text is also its documentation, so most constants here have no comment.

use std::{
    net::{IpAddr, SocketAddr},
    num::NonZeroU16,
    path::PathBuf,
    time::Duration,
};

use super::{
    delivery::Delivery,
    flag::{Declared, Defaulted, Optional, Repeated},
    value::{Arity, DAY, LogFormat, OutputFormat, YEAR, every_address},
};
use crate::pki::{KeyEncoding, KeyType};

/// Flags that commands take together.
pub type Group = &'static [&'static dyn Declared];

/// The flags that say which webhook is meant.
pub const WEBHOOK_IDENTITY: Group = &[&SERVICE, &NAMESPACE, &SECRET, &CONTEXT];
pub const SERVICE: Optional<String> = Optional::new("service", "The webhook's Service");
pub const NAMESPACE: Optional<String> = Optional::new(
    "namespace",
    "The Service's namespace; without it, POD_NAMESPACE or the kubeconfig's",
);
pub const SECRET: Optional<String> =
    Optional::new("secret", "The serving Secret; without it, <service>-tls");
pub const CONTEXT: Optional<String> = Optional::new("context", "The kubeconfig context");

/// The flags that list the objects whose `caBundle` is filled.
pub const TARGETS: Group = &[&VALIDATING, &MUTATING, &CRD, &API_SERVICE];
pub const VALIDATING: Repeated<String> =
    Repeated::new("validating", "A ValidatingWebhookConfiguration");
pub const MUTATING: Repeated<String> = Repeated::new("mutating", "A MutatingWebhookConfiguration");
pub const CRD: Repeated<String> = Repeated::new("crd", "A CRD with a conversion webhook");
pub const API_SERVICE: Repeated<String> = Repeated::new("api-service", "An APIService");

/// The flags that describe the certificate. A labelled Service may set each of them by annotation.
pub const CERTIFICATE: Group = &[
    &DNS_NAME,
    &IP_ADDRESS,
    &CLUSTER_DOMAIN,
    &CLIENT_AUTH,
    &CERT_LIFETIME,
    &CA_LIFETIME,
    &SETTLE,
    &KEY_TYPE,
    &KEY_ENCODING,
    &CERT_NAME,
    &KEY_NAME,
    &CA_NAME,
    &ADOPT,
    &INJECT_ONLY,
    &CA_SECRET,
];
pub const DNS_NAME: Repeated<String> = Repeated::new("dns-name", "A further DNS name");
pub const IP_ADDRESS: Repeated<IpAddr> = Repeated::new("ip-address", "An IP address to name");
pub const CLUSTER_DOMAIN: Defaulted<String> = Defaulted::new(
    "cluster-domain",
    || "cluster.local".into(),
    "The cluster's DNS domain",
);
pub const CLIENT_AUTH: Defaulted<bool> =
    Defaulted::switch("client-auth", "Make it a client certificate too");
pub const CERT_LIFETIME: Defaulted<Duration> = Defaulted::new(
    "cert-lifetime",
    || Duration::from_secs(90 * DAY),
    "The leaf's lifetime",
);
pub const CA_LIFETIME: Defaulted<Duration> = Defaulted::new(
    "ca-lifetime",
    || Duration::from_secs(YEAR),
    "The CA's lifetime",
);
pub const SETTLE: Defaulted<Duration> = Defaulted::new(
    "settle",
    || Duration::from_secs(5),
    "How long every target holds a new CA before it signs",
);
pub const KEY_TYPE: Defaulted<KeyType> =
    Defaulted::new("key-type", KeyType::default, "The algorithm of new keys");
pub const KEY_ENCODING: Defaulted<KeyEncoding> = Defaulted::new(
    "key-encoding",
    KeyEncoding::default,
    "How the leaf's key is written; pkcs1 is SEC1 for ECDSA",
);
pub const CERT_NAME: Defaulted<String> = Defaulted::new(
    "cert-name",
    || "tls.crt".into(),
    "The certificate's key in the Secret",
);
pub const KEY_NAME: Defaulted<String> = Defaulted::new(
    "key-name",
    || "tls.key".into(),
    "The private key's key in the Secret",
);
pub const CA_NAME: Defaulted<String> = Defaulted::new(
    "ca-name",
    || "ca.crt".into(),
    "The CA list's key in the Secret",
);
pub const ADOPT: Defaulted<bool> =
    Defaulted::switch("adopt", "Take over a certificate that another tool left");
pub const INJECT_ONLY: Defaulted<bool> =
    Defaulted::switch("inject-only", "Leave the Secret to another issuer");
pub const CA_SECRET: Optional<String> =
    Optional::new("ca-secret", "Sign with the CA in this Secret");

/// The flags of a sidecar that concern its own Pod.
pub const REPLICA: Group = &[
    &CERT_DIR,
    &DELIVERY,
    &VERIFY_PORT,
    &RESTART_AFTER,
    &HEALTH_ADDR,
];
pub const CERT_DIR: Optional<PathBuf> = Optional::new(
    "cert-dir",
    "Where the Secret is mounted, or where direct delivery writes",
);
pub const DELIVERY: Optional<Delivery> = Optional::new(
    "delivery",
    "How the files arrive; without it, by mount if there is a --cert-dir",
);
pub const VERIFY_PORT: Optional<NonZeroU16> = Optional::new(
    "verify-port",
    "The webhook's TLS port; without it, old CAs stay until they expire",
);
pub const RESTART_AFTER: Defaulted<Option<Duration>> = Defaulted::new(
    "restart-after",
    || None,
    "Roll the workload of a Pod that serves an old leaf for this long",
);
pub const HEALTH_ADDR: Defaulted<SocketAddr> = Defaulted::new(
    "health-addr",
    || every_address(9797),
    "Where to serve the probes, /metrics and /status",
);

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
pub const OWN_NAMESPACE: Optional<String> =
    Optional::new(NAMESPACE.name, "The controller's own namespace");

/// No command takes this flag. The controller publishes it with a webhook's settings, to mark them
/// as its own.
pub const CONTROLLER: Optional<String> =
    Optional::new("controller", "The namespace of the controller");
pub const SHARED_WITH: Repeated<String> = Repeated::new(
    "shared-with",
    "A further Service that the same Pods serve with this leaf",
);

// The flags of single commands.
pub const ALL_NAMESPACES: Defaulted<bool> =
    Defaulted::switch("all-namespaces", "Look at every webhook in the cluster");
pub const LOG_FORMAT: Defaulted<LogFormat> =
    Defaulted::new("log-format", || LogFormat::Text, "The form of the log");
pub const OUTPUT: Defaulted<OutputFormat> =
    Defaulted::new("output", || OutputFormat::Table, "The form of the output");
pub const TIMEOUT: Defaulted<Duration> =
    Defaulted::new("timeout", || Duration::from_secs(300), "How long to wait");
pub const WAIT: Defaulted<bool> = Defaulted::switch(
    "wait",
    "Wait until it is ready or done, and show the progress",
);
pub const CA: Defaulted<bool> = Defaulted::switch("ca", "Replace the CA too");
pub const FORCE: Defaulted<bool> = Defaulted::switch(
    "force",
    "With --ca, drop the old CA without waiting for the Pods; for a leaked key",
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
