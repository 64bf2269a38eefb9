//! TLS certificates for Kubernetes webhooks, rotated without a failed request.
//!
//! certkeel makes the CA and the certificate, keeps them in Secrets, keeps every `caBundle` in step, and gives your
//! server a [`rustls::ServerConfig`] that always holds the current certificate.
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
//! The Pod needs `POD_NAME` from `metadata.name`, probes on port 9797, and the RBAC in `config/base/rbac.yaml`.
//! The library logs through `tracing`. It installs no logger, signal handler or crypto provider.
//!
//! Turn off the default `cli` feature in a library build, and pick a version feature of `k8s-openapi` in your binary.

// Some of what the commands use lives beside the code it belongs to.
#![cfg_attr(not(feature = "cli"), allow(dead_code, unused_imports))]

#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod clock;
mod cluster;
mod context;
mod election;
mod error;
mod event;
mod health;
mod keel;
mod leader;
mod net;
mod pki;
mod plan;
mod replica;
mod settings;
#[cfg(test)]
mod simulation;
mod supervisor;
mod text;
mod tls;

pub use error::Error;
pub use event::{Event, EventKind};
pub use health::Condition;
pub use keel::Certkeel;
pub use pki::KeyType;
pub use settings::{Delivery, Settings};
