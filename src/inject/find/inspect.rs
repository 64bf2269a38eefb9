//! Finds out which Secret one webhook serves, and what fills that Secret.

use std::collections::BTreeSet;

use serde_json::Value;

use super::choice::exactly_one;
use crate::{
    error::Error,
    inject::{
        cert_location::serves_from,
        issuers,
        manifests::Manifests,
        options::Options,
        programs::{Program, ReadsFrom},
        setup::{CurrentIssuer, CurrentSetup, existing_sidecar_flags},
        webhook::{BackingWorkload, WebhookService},
    },
    model::{
        json::{Json, pod, tls_files},
        service::MANAGED,
    },
    settings::{Flags, flags},
};

/// Works out how the webhook gets its certificate in the input.
pub fn current_setup(
    manifests: &Manifests<'_>,
    webhook: WebhookService,
    options: &Options,
) -> Result<CurrentSetup, Error> {
    let workload = webhook.first_workload();
    let container = workload.container(manifests);
    let service = &manifests[webhook.service_index];
    let program = options
        .program
        .or_else(|| Program::of_image(container["image"].text()));
    let sidecar_flags = existing_sidecar_flags(workload.pod_spec(manifests), &webhook.service)?;

    let evidence = SecretEvidence::gather(manifests, &webhook);
    let named_secret = match (&sidecar_flags, program.map(|program| program.reads)) {
        (Some(sidecar_flags), _) => Some(sidecar_secret(sidecar_flags)),
        (None, Some(ReadsFrom::Api(flag))) => pod::flags(container).text(flag).map(String::from),
        _ => secret_named_by_user(service, &evidence, options),
    };
    let mut candidates = match named_secret {
        Some(name) => BTreeSet::from([name]),
        None => evidence.best_issued(),
    };
    let is_secret_guessed = candidates.is_empty();
    if is_secret_guessed {
        candidates = guess_secrets(manifests, workload, options);
    }
    let secret = if candidates.is_empty() {
        options.secret.clone()
    } else {
        let what = "the Secret with the certificate";
        Some(exactly_one(candidates, what, flags::SECRET.name)?)
    };

    let is_converted = sidecar_flags.is_some() || is_managed(service);
    let issuer = match issuers::identify(manifests, &webhook, secret.as_deref()) {
        CurrentIssuer::Unknown if is_converted => CurrentIssuer::Certkeel,
        issuer => issuer,
    };
    let mount = evidence
        .mounts
        .into_iter()
        .find(|mount| Some(&mount.secret) == secret.as_ref());
    let keeps_issuer = is_inject_only(service, sidecar_flags.as_ref(), options);
    Ok(CurrentSetup {
        webhook,
        program,
        sidecar_flags,
        secret,
        mount,
        issuer,
        is_secret_guessed,
        shares_secret_with_other_pods: false,
        keeps_issuer,
    })
}

/// What ties Secrets to a webhook, other than their names.
struct SecretEvidence {
    /// The Secrets that the webhook's container mounts.
    mounts: Vec<tls_files::Mount>,
    /// The Secrets that an issuer in the manifests fills for its Service.
    issued: BTreeSet<String>,
}

impl SecretEvidence {
    fn gather(manifests: &Manifests<'_>, webhook: &WebhookService) -> Self {
        Self {
            mounts: webhook.first_workload().secret_mounts(manifests),
            issued: issuers::issued_secrets(manifests, webhook),
        }
    }

    fn is_mounted(&self, secret: &str) -> bool {
        self.mounts.iter().any(|mount| mount.secret == secret)
    }

    /// Returns the issued Secrets that are mounted, or all of them if none is.
    fn best_issued(&self) -> BTreeSet<String> {
        let mut secrets = self.issued.clone();
        if secrets.iter().any(|secret| self.is_mounted(secret)) {
            secrets.retain(|secret| self.is_mounted(secret));
        }
        secrets
    }
}

/// Returns the Secret that a sidecar with these flags keeps.
fn sidecar_secret(sidecar_flags: &Flags) -> String {
    if let Some(secret) = sidecar_flags.text(flags::SECRET.name) {
        return secret.to_owned();
    }
    let service = sidecar_flags.text(flags::SERVICE.name).unwrap_or_default();
    format!("{service}-tls")
}

/// Returns the existing Secret that `--secret` names, or else the one in the annotation for the
/// controller.
fn secret_named_by_user(
    service: &Value,
    evidence: &SecretEvidence,
    options: &Options,
) -> Option<String> {
    match &options.secret {
        Some(name) if evidence.is_mounted(name) || evidence.issued.contains(name) => {
            Some(name.clone())
        }
        None if is_managed(service) => {
            let annotation = &service["metadata"]["annotations"]["certkeel.io/secret"];
            annotation.as_str().map(String::from)
        }
        _ => None,
    }
}

/// Returns the mounted Secrets whose names and paths suggest a serving certificate.
fn guess_secrets(
    manifests: &Manifests<'_>,
    workload: &BackingWorkload,
    options: &Options,
) -> BTreeSet<String> {
    let container = workload.container(manifests);
    let mut mounts = tls_files::likely_mounts(workload.pod_spec(manifests), container);
    // A `--secret` that is not mounted is a new name for the Secret that is found here. Only a
    // Secret that the program is known to serve may be renamed.
    if options.secret.is_some() {
        mounts.retain(|mount| serves_from(container, mount));
    }
    mounts.into_iter().map(|mount| mount.secret).collect()
}

/// Whether the Service is labelled for the controller.
fn is_managed(service: &Value) -> bool {
    service["metadata"]["labels"][MANAGED] == "true"
}

/// The command line overrides an existing sidecar, which overrides the Service's annotation.
fn is_inject_only(service: &Value, sidecar_flags: Option<&Flags>, options: &Options) -> bool {
    let flag = flags::INJECT_ONLY.name;
    let given = options.run.text(flag);
    let from_sidecar = sidecar_flags.and_then(|sidecar_flags| sidecar_flags.text(flag));
    let from_service = service["metadata"]["annotations"]["certkeel.io/inject-only"].as_str();
    matches!(given.or(from_sidecar).or(from_service), Some("true" | "1"))
}
