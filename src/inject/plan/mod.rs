//! The second phase: decides what is to be done for one webhook. It does not change the manifests.

mod cert_access;
mod files;
mod rotator;
mod run_flags;
mod secret;

use super::{
    conversion::{ConversionPlan, Renaming, spec_from_flags},
    manifests::{Manifests, kind_and_name},
    notes::Notes,
    options::{Caution, Options},
    programs::image_repository,
    setup::{CurrentIssuer, CurrentSetup},
};
use crate::{
    error::Error,
    model::json::{Json, tls_files},
    settings::{KeyNames, flags},
};

/// Plans the conversion of one webhook, and notes what was found and what speaks against it.
pub fn plan_conversion(
    manifests: &Manifests<'_>,
    setup: CurrentSetup,
    options: &Options,
    notes: &mut Notes,
) -> Result<ConversionPlan, Error> {
    check_program(manifests, &setup, options, notes);
    // After a refusal, further notes would mostly be its consequences, and would bury the cause.
    let mut discarded_notes = Notes::default();
    let notes = if notes.has_refused() && options.caution != Caution::Force {
        &mut discarded_notes
    } else {
        notes
    };

    let cert_access = cert_access::decide(manifests, &setup, options, notes);
    let secret = secret::choose(manifests, &setup, &cert_access, options, notes);
    let flags = run_flags::build(manifests, &setup, &cert_access, &secret, options, notes);
    let spec = spec_from_flags(&flags, &setup.webhook.namespace)?;
    let plan = ConversionPlan {
        setup,
        secret: secret.name,
        renaming: secret.renaming,
        cert_access,
        flags,
        spec,
    };

    if replaces_issuer(&plan.setup)
        && let Some(old_secret) = &plan.setup.secret
    {
        warn_of_unseen_certificate(&plan.setup, options, notes);
        note_unseen_targets(&plan.setup, options, notes);
        warn_of_unseen_certgen(manifests, &plan, notes);
        files::check(manifests, &plan, notes);
        if *old_secret == plan.secret || plan.renaming == Renaming::Everybody {
            warn_of_other_mounts(manifests, &plan.setup, old_secret, notes);
        }
    }
    describe(manifests, &plan, notes);
    Ok(plan)
}

/// Whether this run takes the certificate away from another issuer.
fn replaces_issuer(setup: &CurrentSetup) -> bool {
    setup.issuer != CurrentIssuer::Certkeel && !setup.keeps_issuer
}

/// Refuses a known program that cannot be converted, and an unknown one that has its own rotator.
fn check_program(
    manifests: &Manifests<'_>,
    setup: &CurrentSetup,
    options: &Options,
    notes: &mut Notes,
) {
    if let Some(program) = setup.program {
        if let Some(reason) = program.refusal {
            notes.refuse(format!("it is {}, and {reason}", program.name));
        }
    } else if replaces_issuer(setup) {
        rotator::check(manifests, setup, options, notes);
    }
}

fn warn_of_unseen_certificate(setup: &CurrentSetup, options: &Options, notes: &mut Notes) {
    if let CurrentIssuer::CertManagerOutside(injection) = &setup.issuer
        && setup.program.is_none()
        && !options.run.contains(flags::CERT_LIFETIME.name)
    {
        let reference = &injection.reference;
        notes.warn(format!(
            "Certificate {reference} is not in the input, so cert-manager's defaults are assumed: add it, or pass --cert-lifetime"
        ));
    }
}

/// cert-manager also fills targets that are installed separately. A sidecar fills only those it knows.
fn note_unseen_targets(setup: &CurrentSetup, options: &Options, notes: &mut Notes) {
    if setup.issuer.keeps_writing() && !options.controller && !options.names_targets() {
        notes.remark(
            "a target outside this input, such as a CRD in another chart or in crds/, gets no bundle unless you name it with --crd, --validating, --mutating or --api-service".into(),
        );
    }
}

/// Helm 3 shows a post-renderer no hooks, so certgen's key names are the only sign of its Jobs.
fn warn_of_unseen_certgen(manifests: &Manifests<'_>, plan: &ConversionPlan, notes: &mut Notes) {
    let KeyNames { cert, key, .. } = &plan.spec.keys;
    let secret = &plan.secret;
    if plan.setup.issuer == CurrentIssuer::Unknown
        && plan.setup.program.is_none()
        && [cert, key] == ["cert", "key"]
        && !manifests.contains("Secret", &plan.spec.namespace, secret)
    {
        notes.warn(format!(
            "Secret {secret} has certgen's key names, and no Job in the input makes it. Helm 3 hides hooks from a post-renderer: switch the Jobs off in the chart's values, and pass --program plain"
        ));
    }
}

/// Warns of other workloads that will mount certkeel's Secret, since certkeel does not wake them.
fn warn_of_other_mounts(
    manifests: &Manifests<'_>,
    setup: &CurrentSetup,
    old_secret: &str,
    notes: &mut Notes,
) {
    let webhook = &setup.webhook;
    let webhook_container = webhook.first_workload().container(manifests);
    let repository = image_repository(webhook_container["image"].text());
    for other in manifests.containers(&webhook.namespace) {
        let has_same_image = image_repository(other.container["image"].text()) == repository;
        let is_known = setup
            .program
            .is_some_and(|program| program.is_plain() || has_same_image);
        if is_known || webhook.has_workload(other.workload_index) {
            continue;
        }
        let mounts = tls_files::mounts(other.pod_spec, other.container);
        if mounts.iter().any(|mount| mount.secret == old_secret) {
            let workload = kind_and_name(&manifests[other.workload_index]);
            notes.warn(format!(
                "{workload} also mounts Secret {old_secret}, and gets each change up to 2 minutes late. If it uses that for mTLS, use `certkeel controller --certificates`; if not, pass --program plain"
            ));
        }
    }
}

/// Writes the webhook's part of the summary's "Found" section.
fn describe(manifests: &Manifests<'_>, plan: &ConversionPlan, notes: &mut Notes) {
    let webhook = &plan.setup.webhook;
    let mut service_line = format!("Service {}/{}", webhook.namespace, webhook.service);
    if let Some(program) = plan.setup.program {
        service_line += &format!(", which is {}", program.name);
    }
    notes.found(service_line);
    for name in &webhook.shared_with {
        notes.found(format!("Service {name}, which has the same certificate"));
    }

    let mut secret_line = format!("Secret {}", plan.secret);
    if let Some(old_secret) = &plan.setup.secret
        && *old_secret != plan.secret
    {
        secret_line += &format!(", in place of {old_secret}");
    }
    let keys = &plan.spec.keys;
    secret_line += &format!(", with {}, {} and {}", keys.cert, keys.key, keys.ca);
    notes.found(secret_line);

    for target in &webhook.targets {
        notes.found(target.id.to_string());
    }
    for workload in &webhook.workloads {
        let name = kind_and_name(&manifests[workload.index]);
        notes.found(format!(
            "{name}, container {}, port {}",
            workload.container_name, workload.port
        ));
    }
}
