//! Refusing wrong settings before anything is written.

use std::time::Duration;

use super::{
    Delivery, FlagValue, ReplicaOptions, Signer, WebhookSpec, flags, value::LONGEST_DURATION,
};
use crate::Error;

const SHORTEST_LIFETIME: Duration = Duration::from_secs(30);

impl ReplicaOptions {
    pub fn check(&self) -> Result<(), Error> {
        if let Some(pod) = self.pod_name.as_ref().filter(|pod| !is_subdomain(pod, 253)) {
            let pod = crate::text::sanitize(pod);
            return Err(Error::Settings(format!(
                "POD_NAME '{pod}' is no Pod's name: set it from metadata.name"
            )));
        }
        if self
            .cert_dir
            .as_ref()
            .is_some_and(|directory| directory.as_os_str().is_empty())
        {
            return Err(Error::flag(
                flags::CERT_DIR.name,
                "",
                "use a directory such as /certs",
            ));
        }
        if self.delivery == Some(Delivery::Mount) && self.cert_dir.is_none() {
            let fix = "add --cert-dir with the Secret's mount path, or use direct";
            return Err(Error::flag(flags::DELIVERY.name, "mount", fix));
        }
        if self.verify_port == Some(0) {
            return Err(Error::flag(
                flags::VERIFY_PORT.name,
                "0",
                "use the webhook's TLS port, such as 8443",
            ));
        }
        Ok(())
    }
}

impl WebhookSpec {
    pub fn check(&self) -> Result<(), Error> {
        self.check_names()?;
        self.check_durations()
    }

    fn check_names(&self) -> Result<(), Error> {
        check_label(flags::SERVICE.name, self.owner.name())?;
        if !self.namespace.is_empty() {
            check_label(flags::NAMESPACE.name, &self.namespace)?;
        }
        self.shared_with
            .iter()
            .try_for_each(|service| check_label(flags::SHARED_WITH.name, service))?;
        check_secret(&self.secret)?;
        if let Some(name) = self.signer.user_ca_secret() {
            check_object(flags::CA_SECRET.name, name, 253)?;
            if *name == self.secret || *name == self.ca_secret_name() {
                return Err(Error::flag(
                    flags::CA_SECRET.name,
                    name,
                    "certkeel writes that Secret; use another, such as my-ca",
                ));
            }
        }
        self.targets
            .iter()
            .try_for_each(|target| check_object(target.kind.flag().name, &target.name, 253))?;
        if !is_host(&self.cluster_domain) {
            return Err(Error::flag(
                flags::CLUSTER_DOMAIN.name,
                &self.cluster_domain,
                "use a domain such as cluster.local",
            ));
        }
        if let Some(name) = self
            .dns_names
            .iter()
            .find(|name| !is_host(name.strip_prefix("*.").unwrap_or(name)))
        {
            let fix = "use a host name such as hook.example.com; addresses go in --ip-address";
            return Err(Error::flag(flags::DNS_NAME.name, name, fix));
        }
        let keys = [
            (flags::CERT_NAME.name, &self.keys.cert),
            (flags::KEY_NAME.name, &self.keys.key),
            (flags::CA_NAME.name, &self.keys.ca),
        ];
        for (index, (flag, name)) in keys.iter().enumerate() {
            let allowed = name
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
            if !allowed
                || !(1..=253).contains(&name.len())
                || *name == "."
                || name.starts_with("..")
            {
                return Err(Error::flag(
                    flag,
                    name,
                    "use letters, digits, '-', '_' and '.', as in tls.crt",
                ));
            }
            if let Some((other, _)) = keys[..index].iter().find(|(_, other)| other == name) {
                return Err(Error::flag(
                    flag,
                    name,
                    &format!("--{other} has that name; use a different one"),
                ));
            }
        }
        Ok(())
    }

    fn check_durations(&self) -> Result<(), Error> {
        let refuse =
            |flag, value: Duration, fix: &str| Err(Error::flag(flag, &value.to_text(), fix));
        for (flag, lifetime) in [
            (flags::CERT_LIFETIME.name, self.cert_lifetime),
            (flags::CA_LIFETIME.name, self.ca_lifetime),
        ] {
            if !(SHORTEST_LIFETIME..=LONGEST_DURATION).contains(&lifetime) {
                return refuse(
                    flag,
                    lifetime,
                    "use a duration from 30s to 100y, such as 90d",
                );
            }
        }
        if let Some(patience) = self
            .restart_after
            .filter(|it| !(Duration::from_secs(1)..=LONGEST_DURATION).contains(it))
        {
            return refuse(
                flags::RESTART_AFTER.name,
                patience,
                "use never, or a duration from 1s to 100y",
            );
        }
        if !matches!(self.signer, Signer::OwnCa { .. }) {
            return Ok(());
        }
        if self.cert_lifetime > self.ca_lifetime {
            let fix = format!(
                "a leaf cannot outlive its CA; use at most --ca-lifetime ({}s)",
                self.ca_lifetime.as_secs()
            );
            return refuse(flags::CERT_LIFETIME.name, self.cert_lifetime, &fix);
        }
        // A rotation starts with a third of the CA's lifetime left, and must end within it.
        if self.settle > self.ca_lifetime / 4 {
            let fix = format!(
                "use at most a quarter of --ca-lifetime ({}s)",
                self.ca_lifetime.as_secs() / 4
            );
            return refuse(flags::SETTLE.name, self.settle, &fix);
        }
        Ok(())
    }
}

pub fn check_label(flag: &str, name: &str) -> Result<(), Error> {
    if is_subdomain(name, 63) && !name.contains('.') {
        return Ok(());
    }
    Err(Error::flag(
        flag,
        name,
        "use up to 63 lowercase letters, digits and inner '-', as in my-webhook",
    ))
}

/// The CA Secret's name adds three characters.
pub fn check_secret(name: &str) -> Result<(), Error> {
    check_object(flags::SECRET.name, name, 250)
}

fn check_object(flag: &str, name: &str, longest: usize) -> Result<(), Error> {
    if is_subdomain(name, longest) {
        return Ok(());
    }
    let fix = format!(
        "use up to {longest} lowercase letters, digits and inner '-' or '.', as in my-webhook"
    );
    Err(Error::flag(flag, name, &fix))
}

fn is_host(name: &str) -> bool {
    let name = name.strip_suffix('.').unwrap_or(name).to_ascii_lowercase();
    let numeric = name
        .rsplit('.')
        .next()
        .is_some_and(|last| last.bytes().all(|byte| byte.is_ascii_digit()));
    is_subdomain(&name, 253) && name.split('.').all(|label| label.len() <= 63) && !numeric
}

pub fn is_subdomain(name: &str, longest: usize) -> bool {
    let is_label = |label: &str| {
        let allowed = label
            .bytes()
            .all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
        allowed && !label.is_empty() && !label.starts_with('-') && !label.ends_with('-')
    };
    name.len() <= longest && name.split('.').all(is_label)
}
