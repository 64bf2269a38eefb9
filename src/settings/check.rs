//! Refusing wrong settings before anything is written.

use std::{
    net::{Ipv6Addr, SocketAddr},
    time::Duration,
};

use humantime::format_duration;

use super::{DAY, Delivery, Server, Settings};
use crate::Error;

const SHORTEST_LIFETIME: Duration = Duration::from_secs(30);
const LONGEST: Duration = Duration::from_secs(36525 * DAY);

impl Settings {
    pub(crate) fn check(&self) -> Result<(), Error> {
        self.check_names()?;
        self.check_durations()?;
        let modes =
            [("--adopt", self.adopt), ("--inject-only", self.inject_only), ("--ca-secret", self.ca_secret.is_some())];
        let chosen: Vec<&str> = modes.iter().filter(|(_, on)| *on).map(|(flag, _)| *flag).collect();
        if chosen.len() > 1 {
            return Err(Error::Settings(format!("{} exclude each other: keep one", chosen.join(" and "))));
        }
        if self.cert_dir.as_ref().is_some_and(|directory| directory.as_os_str().is_empty()) {
            return Err(Error::flag("cert-dir", "", "use a directory such as /certs"));
        }
        if self.delivery == Some(Delivery::Mount) && self.cert_dir.is_none() {
            return Err(Error::flag("delivery", "mount", "add --cert-dir with the Secret's mount path, or use direct"));
        }
        if self.server == Server::Beside(Some(0)) {
            return Err(Error::flag("verify-port", "0", "use the webhook's TLS port, such as 8443"));
        }
        Ok(())
    }

    fn check_names(&self) -> Result<(), Error> {
        check_label("service", &self.service)?;
        if !self.namespace.is_empty() {
            check_label("namespace", &self.namespace)?;
        }
        // The CA Secret's name adds three characters.
        check_object("secret", &self.secret, 250)?;
        if let Some(name) = &self.ca_secret {
            check_object("ca-secret", name, 253)?;
            if *name == self.secret || *name == self.ca_store() {
                return Err(Error::flag("ca-secret", name, "certkeel writes that Secret; use another, such as my-ca"));
            }
        }
        if let Some(pod) = self.pod_name.as_ref().filter(|pod| !is_subdomain(pod, 253)) {
            let pod = crate::text::plain(pod);
            return Err(Error::Settings(format!("POD_NAME '{pod}' is no Pod's name: set it from metadata.name")));
        }
        self.targets.iter().try_for_each(|target| check_object(target.kind.flag(), &target.name, 253))?;
        if !is_host(&self.cluster_domain) {
            return Err(Error::flag("cluster-domain", &self.cluster_domain, "use a domain such as cluster.local"));
        }
        if let Some(name) = self.dns_names.iter().find(|name| !is_host(name.strip_prefix("*.").unwrap_or(name))) {
            let fix = "use a host name such as hook.example.com; addresses go in --ip-address";
            return Err(Error::flag("dns-name", name, fix));
        }
        let keys = [("cert-name", &self.keys.cert), ("key-name", &self.keys.key), ("ca-name", &self.keys.ca)];
        for (index, (flag, name)) in keys.iter().enumerate() {
            let allowed = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
            if !allowed || !(1..=253).contains(&name.len()) || *name == "." || name.starts_with("..") {
                return Err(Error::flag(flag, name, "use letters, digits, '-', '_' and '.', as in tls.crt"));
            }
            if let Some((other, _)) = keys[..index].iter().find(|(_, other)| other == name) {
                return Err(Error::flag(flag, name, &format!("--{other} has that name; use a different one")));
            }
        }
        Ok(())
    }

    fn check_durations(&self) -> Result<(), Error> {
        let refuse = |flag, value, fix: &str| Err(Error::flag(flag, &format_duration(value).to_string(), fix));
        for (flag, lifetime) in [("cert-lifetime", self.cert_lifetime), ("ca-lifetime", self.ca_lifetime)] {
            if !(SHORTEST_LIFETIME..=LONGEST).contains(&lifetime) {
                return refuse(flag, lifetime, "use a duration from 30s to 100y, such as 90d");
            }
        }
        if self.ca_secret.is_some() || self.inject_only {
            return Ok(());
        }
        if self.cert_lifetime > self.ca_lifetime {
            let fix =
                format!("a leaf cannot outlive its CA; use at most --ca-lifetime ({}s)", self.ca_lifetime.as_secs());
            return refuse("cert-lifetime", self.cert_lifetime, &fix);
        }
        // A rotation starts with a third of the CA's lifetime left, and must end within it.
        if self.settle > self.ca_lifetime / 4 {
            let fix = format!("use at most a quarter of --ca-lifetime ({}s)", self.ca_lifetime.as_secs() / 4);
            return refuse("settle", self.settle, &fix);
        }
        Ok(())
    }
}

pub fn check_label(flag: &str, name: &str) -> Result<(), Error> {
    if is_subdomain(name, 63) && !name.contains('.') {
        return Ok(());
    }
    Err(Error::flag(flag, name, "use up to 63 lowercase letters, digits and inner '-', as in my-webhook"))
}

pub fn parse_duration(flag: &str, text: &str) -> Result<Duration, Error> {
    let duration = humantime::parse_duration(text).ok().filter(|duration| *duration <= LONGEST);
    duration.ok_or_else(|| Error::flag(flag, text, "use a number and a unit, such as 30s, 12h or 90d, up to 100y"))
}

pub fn parse_switch(flag: &str, text: &str) -> Result<bool, Error> {
    match text {
        "true" | "1" => Ok(true),
        "false" | "0" => Ok(false),
        _ => Err(Error::flag(flag, text, "use true or false")),
    }
}

/// `HOST:PORT`, or `:PORT` for every address.
pub fn parse_address(flag: &str, text: &str) -> Result<SocketAddr, Error> {
    let address = match text.strip_prefix(':') {
        Some(port) => port.parse().ok().map(any_address),
        None => text.replacen("localhost:", "127.0.0.1:", 1).parse().ok(),
    };
    address.ok_or_else(|| Error::flag(flag, text, "use :PORT or IP:PORT, such as :8443 or 127.0.0.1:8080"))
}

pub(super) fn any_address(port: u16) -> SocketAddr {
    (Ipv6Addr::UNSPECIFIED, port).into()
}

fn check_object(flag: &str, name: &str, longest: usize) -> Result<(), Error> {
    if is_subdomain(name, longest) {
        return Ok(());
    }
    let fix = format!("use up to {longest} lowercase letters, digits and inner '-' or '.', as in my-webhook");
    Err(Error::flag(flag, name, &fix))
}

fn is_host(name: &str) -> bool {
    let name = name.strip_suffix('.').unwrap_or(name).to_ascii_lowercase();
    let numeric = name.rsplit('.').next().is_some_and(|last| last.bytes().all(|byte| byte.is_ascii_digit()));
    is_subdomain(&name, 253) && name.split('.').all(|label| label.len() <= 63) && !numeric
}

fn is_subdomain(name: &str, longest: usize) -> bool {
    let is_label = |label: &str| {
        let allowed = label.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
        allowed && !label.is_empty() && !label.starts_with('-') && !label.ends_with('-')
    };
    name.len() <= longest && name.split('.').all(is_label)
}
