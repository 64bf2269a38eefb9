//! TLS certificates for Kubernetes webhooks, rotated without a failed request.
//!
//! certkeel makes the CA and the certificate, keeps them in Secrets, keeps every `caBundle` in
//! step, and gives your server a [`rustls::ServerConfig`] that always holds the current
//! certificate.
//!
//! ```no_run
//! # async fn serve(_: rustls::ServerConfig) {}
//! # async fn run() -> Result<(), certkeel::Error> {
//! let keel = certkeel::Settings::new("my-webhook").validating("my-webhook").start().await?;
//! keel.started().await?; // waits for a certificate that the API server trusts
//! serve(keel.server_config()).await;
//! keel.shutdown().await; // hands the Lease to another replica
//! # Ok(())
//! # }
//! ```
//!
//! The Pod needs `POD_NAME` from `metadata.name`, probes on port 9797, and the RBAC in
//! `config/base/rbac.yaml`. The library logs through `tracing`. It installs no logger, signal
//! handler or crypto provider.
//!
//! Turn off the default `cli` feature in a library build, and pick a version feature of
//! `k8s-openapi` in your binary.

// The unit tests share helpers with code that only the `cli` feature builds.
#![cfg(any(not(test), feature = "cli"))]

mod api_error;
mod builder;
mod certificate;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod clock;
mod cluster;
mod env;
mod error;
mod event;
#[cfg(feature = "cli")]
mod inject;
mod keel;
mod limiter;
mod model;
mod net;
mod pki;
mod plan;
mod runtime;
mod settings;
#[cfg(test)]
mod simulation;
mod text;
mod tls;
mod verdict;

pub use builder::Settings;
pub use certificate::Certificate;
pub use error::{Error, ErrorKind};
pub use event::{Event, EventKind};
pub use keel::Certkeel;
pub use model::report::Condition;
pub use pki::{KeyEncoding, KeyType};
pub use settings::Delivery;
// The crates whose types are in this API, so that a user need not match their versions.
pub use futures;
pub use kube;
pub use prometheus_client;
pub use rustls;
