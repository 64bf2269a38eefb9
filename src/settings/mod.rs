//! What the user asks for: a webhook's spec, apart from a replica's and a process's options.

mod certificate;
mod check;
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

pub use certificate::{CertificateSpec, IssuerRef, STORE_SUFFIX, Schedule};
pub use check::{check_label, check_secret, is_subdomain};
pub use flag::{Arity, Declared, Defaulted, Description, Flags, Optional, Repeated};
pub use mode::{Owner, Runner, Signer, SignerFlags};
pub use options::{Delivery, ReplicaOptions};
pub use rules::{Adoption, CaRetirement, LeafRule, PodReporter, ReportStore, Rules};
pub use spec::{KeyNames, LeafCoverage, WebhookSpec};
pub use target::{TargetId, TargetKind};
pub use value::{FlagValue, LONGEST_DURATION, LogFormat, OutputFormat};

/// Templates often leave a variable empty. And a Service named `certkeel` makes Kubernetes set `CERTKEEL_PORT=tcp://…`.
pub fn counts_as_unset(value: &str) -> bool {
    value.is_empty()
        || ["tcp://", "udp://", "sctp://"]
            .iter()
            .any(|scheme| value.starts_with(scheme))
}
