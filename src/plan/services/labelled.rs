//! From a Service's annotations, its Pods and what went before, to the spec of its webhook. No I/O.

use std::{collections::BTreeMap, sync::Arc};

use crate::{
    Error,
    model::{
        json::tls_files,
        pod::PodInfo,
        problem::{Cause, Problem},
        secret::Secret,
        service::Service,
        snapshot::Known,
    },
    settings::{Flags, WebhookSpec, check_secret, flags},
    text::{list_first_few, sanitize},
};

const PREFIX: &str = "certkeel.io/";
/// Annotations under the prefix that are the controller's own.
const POSTED: [&str; 2] = ["settings", "report"];
const ISSUER: [&str; 3] = [
    flags::ADOPT.name,
    flags::INJECT_ONLY.name,
    flags::CA_SECRET.name,
];
const KEYS: [&str; 3] = [
    flags::CERT_NAME.name,
    flags::KEY_NAME.name,
    flags::CA_NAME.name,
];
const NAMES: [&str; 4] = [
    flags::DNS_NAME.name,
    flags::IP_ADDRESS.name,
    flags::CLUSTER_DOMAIN.name,
    flags::CLIENT_AUTH.name,
];

/// What is known of one labelled Service.
pub struct LabelledService {
    pub service: Arc<Service>,
    /// The Pods that it selects.
    pub pods: Vec<Arc<PodInfo>>,
    /// All Pods of the namespace, while there is a sign of a sidecar among them.
    pub namespace_pods: Vec<Arc<PodInfo>>,
    /// Those that [`secrets_to_read`](Self::secrets_to_read) names.
    pub secrets: BTreeMap<String, Known<Secret>>,
    /// The flags in the Lease that a sidecar has left behind.
    pub inherited: Flags,
    /// Some entry calls it.
    pub is_called: bool,
}

/// A spec, and perhaps why it is not the one that the annotations ask for.
pub type Settled = (WebhookSpec, Option<Problem>);

impl LabelledService {
    pub fn name(&self) -> &str {
        &self.service.metadata.name
    }

    /// The Secret that it names or has had, or else all that its Pods mount.
    pub fn secrets_to_read(&self) -> Vec<String> {
        let mut names = self
            .named_secret()
            .map_or_else(|| self.mounted(), |name| vec![name]);
        names.extend(self.posted().text(flags::SECRET.name).map(String::from));
        names.retain(|name| check_secret(name).is_ok());
        names
    }

    /// Whether some Pod runs a sidecar for this Service, or for `secret`.
    pub fn has_sidecar(&self, secret: Option<&str>) -> bool {
        let namespace = &self.service.metadata.namespace;
        let lender = secret
            .and_then(|name| self.secrets.get(name)?.get())
            .filter(|it| it.lists(self.name()));
        let services = [Some(self.name()), lender.and_then(Secret::made_for)];
        let mut pods = self.pods.iter().chain(&self.namespace_pods);
        pods.any(|pod| {
            services
                .iter()
                .flatten()
                .any(|service| pod.runs_replica(namespace, service, secret))
        })
    }

    /// A Secret that was made for another Service, whose Pods may run a sidecar.
    pub fn borrows_a_secret(&self) -> bool {
        let mut secrets = self.secrets.values().filter_map(Known::get);
        secrets.any(|secret| {
            secret.lists(self.name()) && secret.made_for().is_some_and(|other| other != self.name())
        })
    }

    /// `base` has the controller's defaults. A wrong annotation leaves the last good settings in force.
    pub fn settle(&self, base: &Flags) -> Result<Settled, Problem> {
        let secret = self
            .named_secret()
            .map_or_else(|| self.only_candidate(), Ok)?;
        let unknown = self.unknown_annotation();
        match self.spec(base, self.wanted_flags(secret)) {
            Ok(spec) => Ok((spec, unknown)),
            Err(error) => {
                let message = format!(
                    "the Service's annotations are wrong: {}",
                    error.to_string().replace("--", PREFIX)
                );
                let problem = Problem::new(Cause::InvalidAnnotation, &error, message);
                let posted = self.posted();
                match self.spec(base, posted.clone()) {
                    Ok(spec) if posted.contains(flags::SECRET.name) => Ok((spec, Some(problem))),
                    _ => Err(problem),
                }
            }
        }
    }

    fn spec(&self, base: &Flags, wanted: Flags) -> Result<WebhookSpec, Error> {
        let mut all = base.clone();
        all.overlay(wanted);
        all.insert(flags::SERVICE.name, self.name());
        all.insert(flags::NAMESPACE.name, &self.service.metadata.namespace);
        let mut spec = WebhookSpec::from_flags(&all)?;
        spec.check()?;
        // A name under another domain is not the Service's own, so a user's CA must allow it.
        let home = flags::CLUSTER_DOMAIN.read(base)?;
        if spec.signer.user_ca_secret().is_some() && spec.cluster_domain != home {
            let domain = std::mem::replace(&mut spec.cluster_domain, home);
            spec.dns_names.push(format!("{}.{domain}", spec.host()));
        }
        Ok(spec)
    }

    /// Each source overrides those before it.
    fn wanted_flags(&self, secret: String) -> Flags {
        let (annotated, mut wanted) = (self.annotated(), Flags::default());
        let stored = self
            .secrets
            .get(&secret)
            .and_then(Known::get)
            .into_iter()
            .flat_map(Secret::keys);
        let mounted = self
            .pods
            .iter()
            .filter_map(|pod| pod.secrets.get(&secret))
            .flatten()
            .map(String::as_str);
        if let Some(keys) = tls_files::layout_of(&stored.chain(mounted).collect::<Vec<_>>()) {
            KEYS.iter()
                .zip([keys.cert, keys.key, keys.ca])
                .for_each(|(flag, name)| wanted.insert(flag, name));
        }
        let keeps_issuer = !ISSUER.iter().any(|flag| annotated.contains(flag));
        let is_inherited = |flag: &str| {
            KEYS.contains(&flag) || NAMES.contains(&flag) || keeps_issuer && ISSUER.contains(&flag)
        };
        let (mut inherited, mut posted) = (self.inherited.clone(), self.posted());
        let is_about_it = |flags: &Flags| flags.text(flags::SECRET.name) == Some(&secret);
        let (inherits, continues) = (is_about_it(&inherited), is_about_it(&posted));
        inherited.retain(|flag, _| inherits && is_inherited(flag));
        posted.retain(|flag, _| continues && KEYS.contains(&flag));
        for source in [inherited, posted, annotated] {
            wanted.overlay(source);
        }
        wanted.retain(|_, text| !text.is_empty());
        wanted.insert(flags::SECRET.name, secret);
        wanted
    }

    fn named_secret(&self) -> Option<String> {
        let sources = [self.annotated(), self.posted(), self.inherited.clone()];
        sources
            .iter()
            .find_map(|flags| {
                flags
                    .text(flags::SECRET.name)
                    .filter(|name| !name.is_empty())
            })
            .map(String::from)
    }

    fn only_candidate(&self) -> Result<String, Problem> {
        let could_be_it = |name: &String| match self.secrets.get(name) {
            Some(Known::Present(secret)) => {
                !secret.holds_data()
                    || tls_files::layout_of(&secret.keys().collect::<Vec<_>>()).is_some()
            }
            Some(_) => true,
            None => false,
        };
        let mut candidates: Vec<String> = self.mounted().into_iter().filter(could_be_it).collect();
        let why = match candidates.len() {
            1 => return Ok(candidates.remove(0)),
            0 if self.pods.is_empty() => {
                "the Service has no Pod yet, so its Secret is unknown".into()
            }
            0 => "the Service's Pods mount no missing or TLS Secret".into(),
            _ => format!(
                "the Service's Pods mount several Secrets that could be meant ({})",
                list_first_few(&candidates)
            ),
        };
        let (service, namespace) = (self.name(), &self.service.metadata.namespace);
        let command =
            format!("kubectl annotate service {service} -n {namespace} {PREFIX}secret=NAME");
        Err(Problem::new(
            Cause::SecretUnknown,
            candidates.join(","),
            format!("{why}. To name it, run: {command}"),
        ))
    }

    fn mounted(&self) -> Vec<String> {
        let mut names: Vec<String> = self
            .pods
            .iter()
            .filter(|pod| !pod.ended)
            .flat_map(|pod| pod.secrets.keys().cloned())
            .collect();
        names.sort();
        names.dedup();
        names
    }

    fn annotations(&self) -> impl Iterator<Item = (&str, &str)> {
        let all = self.service.metadata.annotations.iter();
        all.filter_map(|(key, value)| Some((key.strip_prefix(PREFIX)?, value.trim())))
    }

    fn annotated(&self) -> Flags {
        let mut annotated = Flags::default();
        self.annotations()
            .filter(|(flag, _)| is_annotation(flag))
            .for_each(|(flag, text)| annotated.insert(flag, text));
        annotated
    }

    /// Whoever edits the Service can forge these, so they give nothing that an annotation could not.
    fn posted(&self) -> Flags {
        let mut posted = self.service.published_flags().unwrap_or_default();
        posted.retain(|flag, _| is_annotation(flag));
        posted
    }

    fn unknown_annotation(&self) -> Option<Problem> {
        let (flag, _) = self
            .annotations()
            .find(|(flag, _)| !is_annotation(flag) && !POSTED.contains(flag))?;
        let message = format!(
            "annotation {PREFIX}{} means nothing and is ignored: check its spelling",
            sanitize(flag)
        );
        Some(Problem::new(Cause::InvalidAnnotation, flag, message))
    }
}

fn is_annotation(flag: &str) -> bool {
    static OF_CERTIFICATE: std::sync::LazyLock<Vec<&str>> = std::sync::LazyLock::new(|| {
        flags::CERTIFICATE
            .iter()
            .map(|flag| flag.describe().name)
            .collect()
    });
    flag == flags::SECRET.name
        || flag == flags::RESTART_AFTER.name
        || OF_CERTIFICATE.contains(&flag)
}
