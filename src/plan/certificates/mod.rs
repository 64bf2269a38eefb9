//! cert-manager's objects in, webhook specs and statuses out. No I/O. `docs/certificates.md` says what is understood.

pub mod crds;
pub mod injection;
pub mod issuer;
pub mod objects;
pub mod presence;
pub mod resolve;
pub mod scope;
pub mod status;
#[cfg(test)]
mod tests;

pub use scope::CertificateScope; // SHIM
