//! Decides which Secrets the controller may use for a Service.
//!
//! A user who may only edit a Service must not gain access to other Secrets through the controller.
//! So the controller uses a Secret that holds data only for the Services that the Secret allows.
//!
//! Consent is checked on the same version of the Secret that a plan is made from, and every write
//! is conditional on that version.

use super::{
    known::Known,
    labels::SERVICE,
    problem::{Cause, Problem},
    secret::Secret,
    watched_objects::WatchedObjects,
};
use crate::{pki::Name, settings::WebhookSpec};

/// An annotation with the Services of the Secret's namespace that may use it, separated by commas.
const ALLOWED_SERVICES: &str = "certkeel.io/services";
/// An annotation on a user's CA, with the names that it may sign besides those of the Services.
/// `*.example.com` allows one label.
const ALLOWED_NAMES: &str = "certkeel.io/allowed-names";

/// Sets each Secret in `objects` that gives no consent to `Unread`, and returns the reasons.
pub fn withhold(spec: &WebhookSpec, objects: &mut WatchedObjects) -> Vec<Problem> {
    let service = spec.owner.name();
    let serving_problem = withhold_if_refused(&mut objects.serving, |secret| {
        secret.refusal_to_serve(service)
    });

    // A serving Secret that lists this Service also grants the use of the CA Secret that certkeel
    // made together with it.
    let original_service = match objects.serving.get() {
        Some(serving) if serving.lists(service) => serving.made_for(),
        _ => None,
    };
    let ca_secret_problem = withhold_if_refused(&mut objects.ca_secret, |secret| {
        if original_service.is_some() && secret.made_for() == original_service {
            return None;
        }
        secret.refusal_to_serve(service)
    });

    let user_ca_problem =
        withhold_if_refused(&mut objects.user_ca, |secret| secret.refusal_to_sign(spec));

    let problems = [serving_problem, ca_secret_problem, user_ca_problem];
    problems.into_iter().flatten().collect()
}

impl Secret {
    /// Whether certkeel made it for `service`, or its owner has listed `service`.
    pub fn consents_to(&self, service: &str) -> bool {
        self.made_for() == Some(service) || self.lists(service)
    }

    /// The Service that certkeel made it for, by its label.
    pub fn made_for(&self) -> Option<&str> {
        self.metadata.labels.get(SERVICE).map(String::as_str)
    }

    /// Whether its annotation `certkeel.io/services` names `service`.
    pub fn lists(&self, service: &str) -> bool {
        self.listed_services().any(|listed| listed == service)
    }

    /// The Services that its annotation `certkeel.io/services` names.
    pub fn listed_services(&self) -> impl Iterator<Item = &str> {
        self.list_in(ALLOWED_SERVICES)
    }

    /// The problem that asks the Secret's owner to allow `service`.
    pub fn ask_for(&self, service: &str) -> Problem {
        let reason = format!("does not allow Service {service} to use it");
        self.ask_to_list(ALLOWED_SERVICES, service, &reason)
    }

    fn refusal_to_serve(&self, service: &str) -> Option<Problem> {
        (!self.consents_to(service)).then(|| self.ask_for(service))
    }

    /// A user's CA must list every Service of the leaf, and every further name.
    fn refusal_to_sign(&self, spec: &WebhookSpec) -> Option<Problem> {
        if let Some(service) = spec.services().find(|service| !self.lists(service)) {
            return Some(self.ask_for(service));
        }
        let addresses = spec.ip_addresses.iter().map(ToString::to_string);
        let mut further_names = spec.dns_names.iter().cloned().chain(addresses);
        let name = further_names.find(|name| !self.allows_name(&Name::from_host(name)))?;
        let reason = format!("does not allow its CA to sign the name {name}");
        Some(self.ask_to_list(ALLOWED_NAMES, &name, &reason))
    }

    fn allows_name(&self, name: &Name) -> bool {
        self.list_in(ALLOWED_NAMES)
            .map(Name::from_host)
            .any(|allowed| allowed == *name || allowed.covers(name))
    }

    /// A problem with a command that adds `item` to the list in `annotation`, and keeps the rest.
    fn ask_to_list(&self, annotation: &str, item: &str, reason: &str) -> Problem {
        let name = &self.metadata.name;
        let namespace = &self.metadata.namespace;
        let items: Vec<&str> = self.list_in(annotation).chain([item]).collect();
        // A single quote in the list would end the shell's quoting in the command.
        let list = items.join(",").replace('\'', "");
        let command = format!(
            "kubectl annotate --overwrite secret {name} -n {namespace} '{annotation}={list}'"
        );
        Problem::new(
            Cause::ConsentMissing,
            format!("{name}: {item}"),
            format!("Secret {name} {reason}. Its owner can run: {command}"),
        )
    }

    /// The items of a comma-separated annotation.
    fn list_in(&self, annotation: &str) -> impl Iterator<Item = &str> {
        let list = self.metadata.annotation(annotation).unwrap_or_default();
        list.split(',')
            .map(str::trim)
            .filter(|item| !item.is_empty())
    }
}

/// Sets `known` to `Unread` if `refusal` finds a problem. A Secret with no data needs no consent.
fn withhold_if_refused(
    known: &mut Known<Secret>,
    refusal: impl FnOnce(&Secret) -> Option<Problem>,
) -> Option<Problem> {
    let secret = known.get()?;
    if !secret.holds_data() {
        return None;
    }
    let problem = refusal(secret)?;
    *known = Known::Unread;
    Some(problem)
}
