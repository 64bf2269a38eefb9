//! What the user tells `inject` on the command line.

use super::{amounts::Amounts, programs::Program};
use crate::settings::{Flags, TargetId, TargetKind, flags};

/// The options of `inject`. What is `None` is found in the manifests.
#[derive(Clone, Default)]
pub struct Options {
    /// The sidecar's image. It is empty with `controller`.
    pub image: String,
    /// The Services to convert. If it is empty, every Service that an entry calls is converted.
    pub services: Vec<String>,
    pub namespace: Option<String>,
    /// The container that serves the webhook.
    pub container: Option<String>,
    /// The container's TLS port.
    pub port: Option<u16>,
    /// The serving Secret.
    pub secret: Option<String>,
    /// The directory from which the webhook reads its certificate.
    pub cert_dir: Option<String>,
    /// The known program that the webhook is, whatever its image is called.
    pub program: Option<&'static Program>,
    /// Flags of `certkeel run` to pass on. They override what the manifests say.
    pub run: Flags,
    /// The sidecar's resource requests.
    pub requests: Amounts,
    /// The sidecar's resource limits.
    pub limits: Amounts,
    /// Adds no ValidatingAdmissionPolicy, nor anything else that needs Kubernetes 1.30.
    pub no_policy: bool,
    /// Labels the Service for the controller, and adds no sidecar.
    pub controller: bool,
    pub caution: Caution,
}

/// Which problems make `inject` fail.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Caution {
    /// Refusals and warnings are only reported.
    Force,
    /// A refusal is an error.
    #[default]
    Usual,
    /// A warning is an error too.
    Strict,
}

impl Options {
    /// Whether the sidecar is to terminate TLS in front of the webhook.
    pub fn has_front(&self) -> bool {
        self.run.contains(flags::LISTEN.name)
    }

    /// Whether the user named a target, as with `--validating`.
    pub fn names_targets(&self) -> bool {
        target_flags().any(|flag| self.run.contains(flag))
    }

    /// The targets that the user named.
    pub fn named_targets(&self) -> Vec<TargetId> {
        let mut targets = Vec::new();
        for kind in TargetKind::ALL {
            let names = self.run.text(kind.flag().name).unwrap_or_default();
            let names = names
                .split(',')
                .map(str::trim)
                .filter(|name| !name.is_empty());
            targets.extend(names.map(|name| kind.named(name)));
        }
        targets
    }

    /// Returns the first given flag that makes sense only for a single webhook.
    pub fn flag_for_one_webhook(&self) -> Option<&'static str> {
        let inject_flags = [
            (flags::CONTAINER.name, self.container.is_some()),
            (flags::PORT.name, self.port.is_some()),
            (flags::SECRET.name, self.secret.is_some()),
            (flags::CERT_DIR.name, self.cert_dir.is_some()),
            (flags::PROGRAM.name, self.program.is_some()),
        ];
        for (flag, is_given) in inject_flags {
            if is_given {
                return Some(flag);
            }
        }
        let mut run_flags = target_flags().chain([
            flags::DNS_NAME.name,
            flags::IP_ADDRESS.name,
            flags::HEALTH_ADDR.name,
            flags::LISTEN.name,
        ]);
        run_flags.find(|flag| self.run.contains(flag))
    }
}

fn target_flags() -> impl Iterator<Item = &'static str> {
    flags::TARGETS.iter().map(|flag| flag.describe().name)
}
