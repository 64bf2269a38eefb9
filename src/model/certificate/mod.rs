//! Parses the spec of cert-manager's Certificate, with cert-manager's defaults.
//!
//! certkeel serves only part of that API, and approximates nothing: a field that it does not know
//! is refused by name. `docs/certificates.md` lists the supported fields.
//!
//! - [`spec`] is the entry point, and turns a Certificate into a `CertificateSpec`.
//! - `shape` reads the fields that end up in the X.509 certificate.
//! - `extra_files` reads those that ask for more files, such as a keystore.
//! - [`duration`] has Go's grammar for durations.
//! - [`fields`] reads JSON field by field and notices what is left over. Issuers are read with it
//!   too.
//! - [`refusal`] has the error type, which becomes the object's `Ready=False` condition.

pub mod duration;
mod extra_files;
pub mod fields;
pub mod refusal;
mod shape;
pub mod spec;
