//! Decides what the controller does for cert-manager's Certificates, Issuers and ClusterIssuers.
//!
//! Nothing here does I/O: `runtime::controller` watches the objects, calls these modules on each
//! change, and sends the writes that they return. `docs/certificates.md` says which part of
//! cert-manager's API is served.
//!
//! The inputs are the controller's flags ([`scope`]) and the watched objects ([`objects`]). One
//! pass takes these steps:
//!
//! 1. [`presence`] checks whether cert-manager itself is installed. If so, the pass ends.
//! 2. [`crds`] creates the CRDs that the cluster lacks.
//! 3. [`resolve`] accepts or refuses each Certificate. An accepted one ([`resolved`]) yields a
//!    `WebhookSpec`, from which `plan::rotation` issues and rotates as for any other webhook.
//! 4. [`claims`] finds who could have each entry, and [`injection`] hands the entries out. That is
//!    cainjector's job.
//! 5. [`status`] computes the status of each Certificate and issuer, and [`health`] its metrics.
//!    [`api_server_ca`] warns of the one annotation that is not followed.
//!
//! [`request`] and [`progress`] are for `certkeel rotate`.
//!
//! The other modules each answer one question for these steps. "Issuer" in lowercase means an
//! Issuer or a ClusterIssuer, and `resource` is the Kubernetes object as it was read.

pub mod api_server_ca;
pub mod claims;
mod conditions;
mod copy;
pub mod crds;
pub mod health;
mod hierarchy;
pub mod injection;
pub mod issuer;
pub mod issuer_ca;
pub mod objects;
mod ownership;
pub mod presence;
pub mod progress;
pub mod reference;
pub mod request;
pub mod resolve;
pub mod resolved;
pub mod scope;
pub mod status;
#[cfg(test)]
mod tests;
mod writer;
