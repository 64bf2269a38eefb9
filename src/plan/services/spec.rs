//! Builds the spec of a labelled Service's webhook from its annotations and its earlier settings.

use super::{
    annotations::{PREFIX, annotated_flags, published_flags, unknown_annotation},
    labelled::LabelledService,
    secret_name::serving_secret,
};
use crate::{
    error::Error,
    model::{
        json::tls_files,
        problem::{Cause, Problem},
    },
    settings::{Flags, WebhookSpec, flags},
};

/// The flags that choose who signs. They exclude each other.
const SIGNER_FLAGS: [&str; 3] = [
    flags::ADOPT.name,
    flags::INJECT_ONLY.name,
    flags::CA_SECRET.name,
];
/// The flags that name the keys of the serving Secret.
const KEY_NAME_FLAGS: [&str; 3] = [
    flags::CERT_NAME.name,
    flags::KEY_NAME.name,
    flags::CA_NAME.name,
];
/// The flags that decide the leaf's names and usages.
const COVERAGE_FLAGS: [&str; 4] = [
    flags::DNS_NAME.name,
    flags::IP_ADDRESS.name,
    flags::CLUSTER_DOMAIN.name,
    flags::CLIENT_AUTH.name,
];

/// The spec that a Service's webhook runs with.
pub struct SpecWithWarning {
    pub spec: WebhookSpec,
    /// Why the spec is not quite what the annotations ask for.
    pub warning: Option<Problem>,
}

/// `defaults` are the controller's. A wrong annotation leaves the last good settings in force, and
/// is an error only if there are none.
pub fn spec_for(labelled: &LabelledService, defaults: &Flags) -> Result<SpecWithWarning, Problem> {
    if let Some(why) = &labelled.service.past_limit {
        let message = format!(
            "Service {} {why}, so it is not served: make it smaller",
            labelled.name()
        );
        return Err(Problem::new(Cause::LimitExceeded, "service", message));
    }
    let secret = serving_secret(labelled)?;
    let error = match build_spec(labelled, defaults, wanted_flags(labelled, &secret)) {
        Ok(spec) => {
            let warning = unknown_annotation(&labelled.service);
            return Ok(SpecWithWarning { spec, warning });
        }
        Err(error) => error,
    };
    // The error speaks of flags, and the user has written annotations.
    let explanation = error.to_string().replace("--", PREFIX);
    let message = format!("the Service's annotations are wrong: {explanation}");
    let problem = Problem::new(Cause::InvalidAnnotation, &error, message);

    let last_good = published_flags(&labelled.service);
    if last_good.contains(flags::SECRET.name)
        && let Ok(spec) = build_spec(labelled, defaults, last_good)
    {
        let warning = Some(problem);
        return Ok(SpecWithWarning { spec, warning });
    }
    Err(problem)
}

fn build_spec(
    labelled: &LabelledService,
    defaults: &Flags,
    wanted: Flags,
) -> Result<WebhookSpec, Error> {
    let mut merged = defaults.clone();
    merged.overlay(wanted);
    merged.insert(flags::SERVICE.name, labelled.name());
    merged.insert(flags::NAMESPACE.name, &labelled.service.metadata.namespace);
    let mut spec = WebhookSpec::from_flags(&merged)?;
    spec.check()?;

    // A name under another domain than the cluster's is not the Service's own. It becomes a further
    // DNS name, which a user's CA must explicitly allow.
    let cluster_domain = flags::CLUSTER_DOMAIN.read(defaults)?;
    if spec.signer.user_ca_secret().is_some() && spec.cluster_domain != cluster_domain {
        let name = format!("{}.{}", spec.host(), spec.cluster_domain);
        spec.dns_names.push(name);
        spec.cluster_domain = cluster_domain;
    }
    Ok(spec)
}

/// Merges the Service's own settings. Each source overrides those before it.
fn wanted_flags(labelled: &LabelledService, secret: &str) -> Flags {
    let annotated = annotated_flags(&labelled.service);
    let mut wanted = detected_key_names(labelled, secret);
    wanted.overlay(inherited_flags(labelled, secret, &annotated));
    wanted.overlay(published_key_names(labelled, secret));
    wanted.overlay(annotated);
    // An empty annotation resets a setting to its default.
    wanted.retain(|_, text| !text.is_empty());
    wanted.insert(flags::SECRET.name, secret);
    wanted
}

/// The key names that go with the keys that the Secret has, or that the Pods' volumes ask for.
fn detected_key_names(labelled: &LabelledService, secret: &str) -> Flags {
    let mut keys: Vec<&str> = Vec::new();
    if let Some(stored) = labelled.secret(secret) {
        keys.extend(stored.keys());
    }
    for pod in &labelled.pods {
        if let Some(mounted) = pod.secrets.get(secret) {
            keys.extend(mounted.iter().map(String::as_str));
        }
    }
    let mut detected = Flags::default();
    if let Some(layout) = tls_files::layout_of(&keys) {
        detected.insert(flags::CERT_NAME.name, layout.cert);
        detected.insert(flags::KEY_NAME.name, layout.key);
        detected.insert(flags::CA_NAME.name, layout.ca);
    }
    detected
}

/// The settings that carry over from a sidecar that kept the same Secret.
fn inherited_flags(labelled: &LabelledService, secret: &str, annotated: &Flags) -> Flags {
    if labelled.inherited.text(flags::SECRET.name) != Some(secret) {
        return Flags::default();
    }
    // The signer's flags exclude each other, so one annotation among them replaces all three.
    let inherits_signer = !SIGNER_FLAGS.iter().any(|flag| annotated.contains(flag));
    let mut inherited = labelled.inherited.clone();
    inherited.retain(|flag, _| {
        KEY_NAME_FLAGS.contains(&flag)
            || COVERAGE_FLAGS.contains(&flag)
            || (inherits_signer && SIGNER_FLAGS.contains(&flag))
    });
    inherited
}

/// The key names that the controller has used for the same Secret so far.
fn published_key_names(labelled: &LabelledService, secret: &str) -> Flags {
    let mut published = published_flags(&labelled.service);
    if published.text(flags::SECRET.name) != Some(secret) {
        return Flags::default();
    }
    published.retain(|flag, _| KEY_NAME_FLAGS.contains(&flag));
    published
}
