//! The flags that describe a webhook and its replicas. The library reads these too.

use std::{
    net::{IpAddr, SocketAddr},
    num::NonZeroU16,
    path::PathBuf,
    time::Duration,
};

use crate::{
    pki::{KeyEncoding, KeyType},
    settings::{
        delivery::Delivery,
        flag::{Declared, Defaulted, Optional, Repeated},
        value::{DAY, YEAR, every_address},
    },
};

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

/// No command takes this flag. The controller publishes it with a webhook's settings, to mark them
/// as its own.
pub const CONTROLLER: Optional<String> =
    Optional::new("controller", "The namespace of the controller");
pub const SHARED_WITH: Repeated<String> = Repeated::new(
    "shared-with",
    "A further Service that the same Pods serve with this leaf",
);
