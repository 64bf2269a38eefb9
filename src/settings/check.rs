//! Refuses wrong settings before anything is written. Each error names the flag and the fix.

use std::time::Duration;

use super::{
    delivery::Delivery,
    flags,
    mode::Signer,
    options::ReplicaOptions,
    spec::WebhookSpec,
    value::{FlagValue, LONGEST_DURATION},
};
use crate::pki::MAX_NAMES;
use crate::{error::Error, text::sanitize};

const SHORTEST_LIFETIME: Duration = Duration::from_secs(30);
/// The limit for a DNS name, for the name of most objects, and for a key in a Secret.
const LONGEST_NAME: usize = 253;
/// The limit for one label of a DNS name, and so for the name of a Service or a namespace.
const LONGEST_LABEL: usize = 63;

impl ReplicaOptions {
    /// Returns the first mistake in the options.
    pub fn check(&self) -> Result<(), Error> {
        if let Some(pod) = &self.pod_name
            && !is_subdomain(pod, LONGEST_NAME)
        {
            let pod = sanitize(pod);
            let message = format!("POD_NAME '{pod}' is no Pod's name: set it from metadata.name");
            return Err(Error::Settings(message));
        }
        if let Some(directory) = &self.cert_dir
            && directory.as_os_str().is_empty()
        {
            let fix = "use a directory such as /certs";
            return Err(Error::flag(flags::CERT_DIR.name, "", fix));
        }
        if self.delivery == Some(Delivery::Mount) && self.cert_dir.is_none() {
            let fix = "add --cert-dir with the Secret's mount path, or use direct";
            return Err(Error::flag(flags::DELIVERY.name, "mount", fix));
        }
        if self.verify_port == Some(0) {
            let fix = "use the webhook's TLS port, such as 8443";
            return Err(Error::flag(flags::VERIFY_PORT.name, "0", fix));
        }
        Ok(())
    }
}

impl WebhookSpec {
    /// Returns the first mistake in the spec.
    pub fn check(&self) -> Result<(), Error> {
        self.check_object_names()?;
        self.check_host_names()?;
        self.check_key_names()?;
        self.check_duration_ranges()?;
        self.check_durations_fit_own_ca()
    }

    fn check_object_names(&self) -> Result<(), Error> {
        check_label(flags::SERVICE.name, self.owner.name())?;
        if !self.namespace.is_empty() {
            check_label(flags::NAMESPACE.name, &self.namespace)?;
        }
        for service in &self.shared_with {
            check_label(flags::SHARED_WITH.name, service)?;
        }
        check_secret(&self.secret)?;
        if let Some(name) = self.signer.user_ca_secret() {
            check_object_name(flags::CA_SECRET.name, name, LONGEST_NAME)?;
            if *name == self.secret || *name == self.ca_secret_name() {
                let fix = "certkeel writes that Secret; use another, such as my-ca";
                return Err(Error::flag(flags::CA_SECRET.name, name, fix));
            }
        }
        for target in &self.targets {
            check_object_name(target.kind.flag().name, &target.name, LONGEST_NAME)?;
        }
        Ok(())
    }

    fn check_host_names(&self) -> Result<(), Error> {
        let domain = &self.cluster_domain;
        if !is_host_name(domain) {
            let fix = "use a domain such as cluster.local";
            return Err(Error::flag(flags::CLUSTER_DOMAIN.name, domain, fix));
        }
        let further_names = self.dns_names.len() + self.ip_addresses.len();
        if further_names > MAX_NAMES {
            return Err(Error::Settings(format!(
                "--dns-name and --ip-address give {further_names} names, and the limit is {MAX_NAMES}: use a wildcard"
            )));
        }
        for name in &self.dns_names {
            let without_wildcard = name.strip_prefix("*.").unwrap_or(name);
            if !is_host_name(without_wildcard) {
                let fix = "use a host name such as hook.example.com; addresses go in --ip-address";
                return Err(Error::flag(flags::DNS_NAME.name, name, fix));
            }
        }
        Ok(())
    }

    fn check_key_names(&self) -> Result<(), Error> {
        let keys = [
            (flags::CERT_NAME.name, &self.keys.cert),
            (flags::KEY_NAME.name, &self.keys.key),
            (flags::CA_NAME.name, &self.keys.ca),
        ];
        for (index, (flag, name)) in keys.iter().enumerate() {
            if !is_secret_key(name) {
                let fix = "use letters, digits, '-', '_' and '.', as in tls.crt";
                return Err(Error::flag(flag, name, fix));
            }
            let earlier = &keys[..index];
            if let Some((other_flag, _)) = earlier.iter().find(|(_, other)| other == name) {
                let fix = format!("--{other_flag} has that name; use a different one");
                return Err(Error::flag(flag, name, &fix));
            }
        }
        Ok(())
    }

    fn check_duration_ranges(&self) -> Result<(), Error> {
        for (flag, lifetime) in [
            (flags::CERT_LIFETIME.name, self.cert_lifetime),
            (flags::CA_LIFETIME.name, self.ca_lifetime),
        ] {
            if !(SHORTEST_LIFETIME..=LONGEST_DURATION).contains(&lifetime) {
                let fix = "use a duration from 30s to 100y, such as 90d";
                return Err(Error::flag(flag, &lifetime.to_text(), fix));
            }
        }
        if let Some(delay) = self.restart_after
            && !(Duration::from_secs(1)..=LONGEST_DURATION).contains(&delay)
        {
            let fix = "use never, or a duration from 1s to 100y";
            return Err(Error::flag(
                flags::RESTART_AFTER.name,
                &delay.to_text(),
                fix,
            ));
        }
        Ok(())
    }

    /// `--ca-lifetime` applies only to a CA that certkeel creates.
    fn check_durations_fit_own_ca(&self) -> Result<(), Error> {
        if !matches!(self.signer, Signer::OwnCa { .. }) {
            return Ok(());
        }
        let ca_seconds = self.ca_lifetime.as_secs();
        if self.cert_lifetime > self.ca_lifetime {
            let given = self.cert_lifetime.to_text();
            let fix =
                format!("a leaf cannot outlive its CA; use at most --ca-lifetime ({ca_seconds}s)");
            return Err(Error::flag(flags::CERT_LIFETIME.name, &given, &fix));
        }
        // A rotation starts with a third of the CA's lifetime left, and must end within it.
        if self.settle > self.ca_lifetime / 4 {
            let given = self.settle.to_text();
            let fix = format!(
                "use at most a quarter of --ca-lifetime ({}s)",
                ca_seconds / 4
            );
            return Err(Error::flag(flags::SETTLE.name, &given, &fix));
        }
        Ok(())
    }
}

/// Checks that the value of `flag` is an RFC 1123 label, as a Service's or namespace's name is.
pub fn check_label(flag: &str, name: &str) -> Result<(), Error> {
    if is_subdomain(name, LONGEST_LABEL) && !name.contains('.') {
        return Ok(());
    }
    let fix = "use up to 63 lowercase letters, digits and inner '-', as in my-webhook";
    Err(Error::flag(flag, name, fix))
}

/// Checks the name of a serving Secret, which must leave room for the CA Secret's suffix.
pub fn check_secret(name: &str) -> Result<(), Error> {
    check_object_name(flags::SECRET.name, name, LONGEST_NAME - "-ca".len())
}

/// Whether `name` is an RFC 1123 subdomain of at most `longest` bytes, as Kubernetes defines it
/// for the names of objects.
pub fn is_subdomain(name: &str, longest: usize) -> bool {
    let is_allowed = |byte: u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-');
    let is_label = |label: &str| {
        !label.is_empty()
            && label.bytes().all(is_allowed)
            && !label.starts_with('-')
            && !label.ends_with('-')
    };
    name.len() <= longest && name.split('.').all(is_label)
}

fn check_object_name(flag: &str, name: &str, longest: usize) -> Result<(), Error> {
    if is_subdomain(name, longest) {
        return Ok(());
    }
    let fix = format!(
        "use up to {longest} lowercase letters, digits and inner '-' or '.', as in my-webhook"
    );
    Err(Error::flag(flag, name, &fix))
}

/// Unlike an object's name, a host name may have capitals and a final dot.
fn is_host_name(name: &str) -> bool {
    let name = name.strip_suffix('.').unwrap_or(name).to_ascii_lowercase();
    let last_label = name.rsplit('.').next().unwrap_or_default();
    let looks_like_address = last_label.bytes().all(|byte| byte.is_ascii_digit());
    is_subdomain(&name, LONGEST_NAME)
        && name.split('.').all(|label| label.len() <= LONGEST_LABEL)
        && !looks_like_address
}

/// The API server's rule for a key in a Secret, which becomes the name of a file.
fn is_secret_key(name: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    (1..=LONGEST_NAME).contains(&name.len())
        && name.bytes().all(is_allowed)
        && name != "."
        && !name.starts_with("..")
}
