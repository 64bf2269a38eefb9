//! The controller is nobody's deputy: it uses a Secret that holds data only for the Services that the Secret allows.
//!
//! This is judged on the very version that a plan is made from, and every write is conditional on that version.

use super::{
    labels::SERVICE,
    problem::{Cause, Problem},
    secret::Secret,
    snapshot::Known,
    watched_objects::WatchedObjects,
};
use crate::{pki::Name, settings::WebhookSpec};

/// The Services of the Secret's namespace that may use it, with commas between.
const SERVICES: &str = "certkeel.io/services";
/// On a user's CA: the names that it signs besides those of the Services. `*.example.com` allows one label.
const NAMES: &str = "certkeel.io/allowed-names";

impl Secret {
    pub fn consents_to(&self, service: &str) -> bool {
        self.made_for() == Some(service) || self.lists(service)
    }

    pub fn made_for(&self) -> Option<&str> {
        self.metadata.labels.get(SERVICE).map(String::as_str)
    }

    pub fn lists(&self, service: &str) -> bool {
        self.items(SERVICES).any(|listed| listed == service)
    }

    /// Asks for consent, with a command that keeps what is listed already.
    pub fn ask_for(&self, service: &str) -> Problem {
        self.ask(
            SERVICES,
            service,
            &format!("does not allow Service {service} to use it"),
        )
    }

    fn ask(&self, annotation: &str, item: &str, why: &str) -> Problem {
        let (name, namespace) = (&self.metadata.name, &self.metadata.namespace);
        let list = self
            .items(annotation)
            .chain([item])
            .collect::<Vec<_>>()
            .join(",")
            .replace('\'', "");
        let command = format!(
            "kubectl annotate --overwrite secret {name} -n {namespace} '{annotation}={list}'"
        );
        Problem::new(
            Cause::ConsentMissing,
            format!("{name}: {item}"),
            format!("Secret {name} {why}. Its owner can run: {command}"),
        )
    }

    fn items(&self, annotation: &str) -> impl Iterator<Item = &str> {
        self.metadata
            .annotation(annotation)
            .unwrap_or_default()
            .split(',')
            .map(str::trim)
            .filter(|it| !it.is_empty())
    }

    fn refusal_to_sign(&self, spec: &WebhookSpec) -> Option<Problem> {
        if let Some(service) = spec.services().find(|service| !self.lists(service)) {
            return Some(self.ask_for(service));
        }
        let mut further = spec
            .dns_names
            .iter()
            .cloned()
            .chain(spec.ip_addresses.iter().map(ToString::to_string));
        let is_allowed = |name: &Name| {
            self.items(NAMES)
                .map(Name::from_host)
                .any(|it| it == *name || it.covers(name))
        };
        let name = further.find(|name| !is_allowed(&Name::from_host(name)))?;
        Some(self.ask(
            NAMES,
            &name,
            &format!("does not allow its CA to sign the name {name}"),
        ))
    }
}

/// Takes out of `inputs` each Secret that gives no consent, and says why.
pub fn withhold(spec: &WebhookSpec, inputs: &mut WatchedObjects) -> Vec<Problem> {
    let service = spec.owner.name();
    let mut problems = Vec::new();
    let mut check = |known: &mut Known<Secret>, refusal: &dyn Fn(&Secret) -> Option<Problem>| {
        if let Some(problem) = known
            .get()
            .filter(|secret| secret.holds_data())
            .and_then(refusal)
        {
            problems.push(problem);
            *known = Known::Unread;
        }
    };
    check(&mut inputs.serving, &|secret| {
        (!secret.consents_to(service)).then(|| secret.ask_for(service))
    });
    // A serving Secret that is lent brings the CA along that certkeel made with it.
    let lender = inputs
        .serving
        .get()
        .filter(|secret| secret.lists(service))
        .and_then(Secret::made_for);
    check(&mut inputs.ca_secret, &|secret| {
        let is_lent = lender.is_some() && secret.made_for() == lender;
        (!secret.consents_to(service) && !is_lent).then(|| secret.ask_for(service))
    });
    check(&mut inputs.user_ca, &|secret| secret.refusal_to_sign(spec));
    problems
}
