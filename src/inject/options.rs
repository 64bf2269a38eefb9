//! What the user tells `inject`.

use super::{Amounts, Program};
use crate::settings::{Flags, flags};

#[derive(Clone, Default)]
pub struct Options {
    /// Empty with `controller`.
    pub image: String,
    /// Empty for every Service that an entry calls.
    pub services: Vec<String>,
    pub namespace: Option<String>,
    pub container: Option<String>,
    pub port: Option<u16>,
    pub secret: Option<String>,
    /// Where the webhook reads its files.
    pub cert_dir: Option<String>,
    pub program: Option<&'static Program>,
    /// Flags of `run`, which win over what the manifests say.
    pub run: Flags,
    pub requests: Amounts,
    pub limits: Amounts,
    pub no_policy: bool,
    /// Labels the Service and adds no sidecar.
    pub controller: bool,
    pub caution: Caution,
}

/// What keeps the output from being handed over.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Caution {
    /// Nothing.
    Force,
    /// A refusal.
    #[default]
    Usual,
    /// A warning too.
    Strict,
}

impl Options {
    pub fn has_front(&self) -> bool {
        self.run.contains(flags::LISTEN.name)
    }

    pub fn names_targets(&self) -> bool {
        flags::TARGETS
            .iter()
            .any(|flag| self.run.contains(flag.describe().name))
    }

    /// A flag that was given, and that cannot be meant for several webhooks.
    pub fn flag_for_one_webhook(&self) -> Option<&'static str> {
        let own = [
            (flags::CONTAINER.name, self.container.is_some()),
            (flags::PORT.name, self.port.is_some()),
            (flags::SECRET.name, self.secret.is_some()),
            (flags::CERT_DIR.name, self.cert_dir.is_some()),
            (flags::PROGRAM.name, self.program.is_some()),
        ];
        let of_run = flags::TARGETS
            .iter()
            .map(|flag| flag.describe().name)
            .chain([
                flags::DNS_NAME.name,
                flags::IP_ADDRESS.name,
                flags::HEALTH_ADDR.name,
                flags::LISTEN.name,
            ]);
        let mut all = own
            .into_iter()
            .chain(of_run.map(|name| (name, self.run.contains(name))));
        all.find(|(_, is_given)| *is_given).map(|(name, _)| name)
    }
}
