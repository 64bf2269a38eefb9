//! Settings from text: the environment, or flags by their names.

use std::collections::BTreeMap;

use super::{Settings, TargetKind, parse_address, parse_duration, parse_switch};
use crate::Error;

impl Settings {
    /// Reads the `CERTKEEL_<FLAG>` variables, as `certkeel run` does. Lists are separated by commas.
    ///
    /// # Errors
    /// [`Error::Settings`] if `CERTKEEL_SERVICE` is missing or a value cannot be read.
    pub fn from_env() -> Result<Self, Error> {
        Self::from_flags(|flag| variable(&format!("CERTKEEL_{}", flag.replace('-', "_").to_ascii_uppercase())))
    }

    /// `value` gives each flag's text, if it is set.
    pub(crate) fn from_flags(value: impl Fn(&str) -> Option<String>) -> Result<Self, Error> {
        let list = |flag: &str| -> Vec<String> {
            value(flag).iter().flat_map(|list| list.split(',')).map(|item| item.trim().to_owned()).collect()
        };
        let missing = || Error::Settings("--service is missing: set it or CERTKEEL_SERVICE, as in my-webhook".into());
        let mut settings = Self::new(value("service").ok_or_else(missing)?);
        for (flag, field) in [
            ("namespace", &mut settings.namespace),
            ("secret", &mut settings.secret),
            ("cluster-domain", &mut settings.cluster_domain),
            ("cert-name", &mut settings.keys.cert),
            ("key-name", &mut settings.keys.key),
            ("ca-name", &mut settings.keys.ca),
        ] {
            if let Some(text) = value(flag) {
                *field = text;
            }
        }
        for (flag, field) in [
            ("cert-lifetime", &mut settings.cert_lifetime),
            ("ca-lifetime", &mut settings.ca_lifetime),
            ("settle", &mut settings.settle),
        ] {
            if let Some(text) = value(flag) {
                *field = parse_duration(flag, &text)?;
            }
        }
        for (flag, field) in [
            ("client-auth", &mut settings.client_auth),
            ("adopt", &mut settings.adopt),
            ("inject-only", &mut settings.inject_only),
        ] {
            *field = value(flag).map_or(Ok(false), |text| parse_switch(flag, &text))?;
        }
        for kind in TargetKind::ALL {
            settings = list(kind.flag()).into_iter().fold(settings, |settings, name| settings.target(kind, name));
        }
        for text in list("ip-address") {
            let wrong = |_| Error::flag("ip-address", &text, "use an address such as 10.0.0.1 or fd00::1");
            settings.ip_addresses.push(text.parse().map_err(wrong)?);
        }
        if let Some(text) = value("health-addr") {
            settings.health_addr = Some(parse_address("health-addr", &text)?);
        }
        settings.dns_names = list("dns-name");
        settings.context = value("context");
        settings.ca_secret = value("ca-secret");
        settings.cert_dir = value("cert-dir").map(Into::into);
        settings.delivery = value("delivery").map(|text| text.parse()).transpose()?;
        settings.key_type = value("key-type").map(|text| text.parse()).transpose()?.unwrap_or_default();
        Ok(settings)
    }

    /// The flags that say what is in the cluster, in the form that [`from_flags`](Self::from_flags) reads.
    pub(crate) fn to_flags(&self) -> BTreeMap<&'static str, String> {
        let duration = |duration| humantime::format_duration(duration).to_string();
        let join = |items: Vec<String>| items.join(",");
        let mut flags = BTreeMap::from([
            ("service", self.service.clone()),
            ("secret", self.secret.clone()),
            ("cert-dir", self.cert_dir.as_ref().map(|path| path.display().to_string()).unwrap_or_default()),
            ("delivery", if self.mounted() { "mount" } else { "direct" }.into()),
            ("dns-name", join(self.dns_names.clone())),
            ("ip-address", join(self.ip_addresses.iter().map(ToString::to_string).collect())),
            ("cluster-domain", self.cluster_domain.clone()),
            ("client-auth", self.client_auth.to_string()),
            ("cert-lifetime", duration(self.cert_lifetime)),
            ("ca-lifetime", duration(self.ca_lifetime)),
            ("settle", duration(self.settle)),
            ("cert-name", self.keys.cert.clone()),
            ("key-name", self.keys.key.clone()),
            ("ca-name", self.keys.ca.clone()),
            ("adopt", self.adopt.to_string()),
            ("inject-only", self.inject_only.to_string()),
            ("ca-secret", self.ca_secret.clone().unwrap_or_default()),
        ]);
        for kind in TargetKind::ALL {
            let targets = self.targets.iter().filter(|target| target.kind == kind);
            flags.insert(kind.flag(), join(targets.map(|target| target.name.clone()).collect()));
        }
        flags.retain(|_, value| !value.is_empty());
        flags
    }
}

/// An empty variable counts as unset, since templates often leave them so.
pub(super) fn variable(name: &str) -> Option<String> {
    std::env::var_os(name).map(|value| value.to_string_lossy().into_owned()).filter(|value| !value.is_empty())
}
