//! The annotations that record state on Secrets. They are stored, so they never change.

/// A pending request from `certkeel rotate`: `leaf` on the serving Secret, or `ca` or `ca-force` on
/// the CA Secret, followed by the time.
pub const ROTATE: &str = "certkeel.io/rotate";

// On the serving Secret.

/// The fingerprint of the leaf that certkeel has issued or adopted.
pub const LEAF: &str = "certkeel.io/leaf";
/// Present if that leaf was adopted.
pub const ADOPTED: &str = "certkeel.io/adopted";

// On the CA Secret.

/// Present during a forced rotation.
pub const FORCED: &str = "certkeel.io/forced";
/// `pending`, or the time until which a scheduled rotation keeps the old CAs.
pub const LINGER: &str = "certkeel.io/linger";
/// When each old CA of a Certificate goes, as `ends::StoredEnds` in JSON.
pub const ENDS: &str = "certkeel.io/ends";
/// The fingerprints of the CAs that were removed by force, separated by commas.
pub const REVOKED: &str = "certkeel.io/revoked";

// On the Secret of a Certificate.

/// The Certificate's `status.revision` for this leaf. It is written together with the leaf, so a
/// request for renewal is answered only once.
pub const REVISION: &str = "certkeel.io/revision";
/// The Certificate's generation when its leaf was adopted.
pub const GENERATION: &str = "certkeel.io/generation";
/// The keys of the labels and of the annotations that came from the `secretTemplate`, as two lists
/// in JSON. With it, a key that leaves the template can be removed from the Secret.
pub const TEMPLATE: &str = "certkeel.io/template";
/// The digest of each file that certkeel has written beside the pair, as a map in JSON.
#[cfg(feature = "cli")]
pub const FILES: &str = "certkeel.io/files";
/// The name of the Certificate that the Secret belongs to.
pub const CERTIFICATE_NAME: &str = "cert-manager.io/certificate-name";
/// The Certificate's `issuerRef.name`.
pub const ISSUER_NAME: &str = "cert-manager.io/issuer-name";
/// The Certificate's `issuerRef.kind`. Empty means `Issuer`.
pub const ISSUER_KIND: &str = "cert-manager.io/issuer-kind";
/// The Certificate's `issuerRef.group`.
pub const ISSUER_GROUP: &str = "cert-manager.io/issuer-group";

// On any Secret.

/// On the Secret with a root CA's key: what `rotate --force` has recorded, as `ForcedOut` in JSON.
pub const FORCED_OUT: &str = "certkeel.io/forced-out";

/// With the value `true`, targets may name the Secret in `inject-ca-from-secret`.
#[cfg(feature = "cli")]
pub const ALLOWS_INJECTION: &str = "cert-manager.io/allow-direct-injection";
