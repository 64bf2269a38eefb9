//! What the user asks for, and the flags by which they say it.
//!
//! Settings arrive in several ways: the command line, `CERTKEEL_` variables, the library's builder,
//! a Service's annotations, or what a leader has published. All but the builder first become
//! [`Flags`], which is plain text by flag name. The typed settings are read from that, and their
//! `check` methods then refuse wrong values before anything is written to the cluster.
//!
//! The typed settings:
//!
//! - `spec`: [`WebhookSpec`], which describes one webhook and is the same for all its replicas.
//! - `mode`: who owns its Secret, who signs its leaf, and who delivers that leaf.
//! - `rules`: the [`Rules`] that follow from the mode. Other folders branch on these.
//! - `target`: the objects whose `caBundle` it needs filled.
//! - `certificate`: what a cert-manager Certificate adds to the spec.
//! - `options` and `delivery`: [`ReplicaOptions`], which concern one replica.
//! - `check`: the validation of all of these.
//!
//! The flags:
//!
//! - [`flags`] declares every flag, with its name, type, default and help text.
//! - `flag` has the types that those declarations are made of.
//! - `value` converts each type of value to and from text.
//!
//! To add a setting, declare its flag in `flags/` and put it in a group. Then give
//! [`WebhookSpec`] a field, and read and write that in `from_flags` and `to_flags`.

mod certificate;
mod check;
mod delivery;
mod flag;
pub mod flags;
mod mode;
mod options;
mod rules;
mod spec;
mod target;
#[cfg(test)]
mod tests;
mod value;

#[cfg(feature = "cli")]
pub use certificate::{CA_SECRET_SUFFIX, IssuerRef};
pub use certificate::{CertificateSpec, Schedule};
#[cfg(feature = "cli")]
pub use certificate::{ExtraFiles, Pkcs12Spec};
#[cfg(feature = "cli")]
pub use check::{check_label, check_secret, is_subdomain};
pub use delivery::Delivery;
#[cfg(feature = "cli")]
pub use flag::Description;
pub use flag::{Declared, Flags, counts_as_unset};
#[cfg(feature = "cli")]
pub use mode::Owner;
pub use mode::{Runner, Signer, SignerFlags};
pub use options::ReplicaOptions;
pub use rules::{Adoption, CaRetirement, LeafRule, PodReporter, ReportStore, Rules};
pub use spec::{KeyNames, LeafCoverage, WebhookSpec};
pub use target::{TargetId, TargetKind};
#[cfg(feature = "cli")]
pub use value::{Arity, FlagValue, LONGEST_DURATION, LogFormat, OutputFormat, UnmanagedMode};
