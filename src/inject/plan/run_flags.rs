//! Builds the flags of `certkeel run` for one webhook.

use std::time::Duration;

use serde_json::Value;

use super::secret::SecretChoice;
use crate::{
    inject::{
        conversion::{CertAccess, Renaming},
        issuers::{certgen, certificate_flags, shipped},
        manifests::Manifests,
        notes::Notes,
        options::Options,
        programs::Program,
        setup::{CurrentIssuer, CurrentSetup},
    },
    model::json::tls_files,
    settings::{FlagValue, Flags, KeyNames, LONGEST_DURATION, WebhookSpec, flags},
};

/// Combines the sources of flags. From weakest to strongest, they are the old Certificate, the
/// known program, an existing sidecar, the webhook's own names, and the command line.
pub fn build(
    manifests: &Manifests<'_>,
    setup: &CurrentSetup,
    cert_access: &CertAccess,
    secret: &SecretChoice,
    options: &Options,
    notes: &mut Notes,
) -> Flags {
    let keeps_secret = setup.secret.as_ref() == Some(&secret.name);
    let mut run_flags = flags_of_old_certificate(manifests, setup, notes);
    if !keeps_secret && secret.renaming != Renaming::Everybody {
        // The Certificate's further names belong to those who stay with the old Secret.
        run_flags.retain(|flag, _| flag != flags::DNS_NAME.name);
    }
    if let Some(program) = setup.program {
        add_program_flags(&mut run_flags, program);
    }

    if let Some(sidecar_flags) = &setup.sidecar_flags {
        run_flags.overlay(sidecar_flags.clone());
    } else {
        add_key_names(&mut run_flags, &key_names(manifests, setup, cert_access));
        let is_with_controller = options.controller && setup.issuer == CurrentIssuer::Certkeel;
        if keeps_secret && !is_with_controller {
            flags::ADOPT.write(&mut run_flags, &true);
        }
    }
    // `--adopt` excludes both `--inject-only` and `--ca-secret`.
    if setup.keeps_issuer || options.run.contains(flags::CA_SECRET.name) {
        run_flags.retain(|flag, _| flag != flags::ADOPT.name);
    }

    let webhook = &setup.webhook;
    run_flags.insert(flags::SERVICE.name, &webhook.service);
    run_flags.insert(flags::SECRET.name, &secret.name);
    for service in &webhook.shared_with {
        run_flags.include(flags::SHARED_WITH.name, service);
    }
    for target in &webhook.targets {
        run_flags.include(target.id.kind.flag().name, &target.id.name);
    }

    add_given_flags(&mut run_flags, &options.run);
    extend_ca_lifetime(&mut run_flags);
    run_flags
}

/// Returns the flags that stand for the cert-manager Certificate that this run replaces, if any.
fn flags_of_old_certificate(
    manifests: &Manifests<'_>,
    setup: &CurrentSetup,
    notes: &mut Notes,
) -> Flags {
    if setup.keeps_issuer || setup.sidecar_flags.is_some() {
        return Flags::default();
    }
    let certificate_spec = match setup.issuer {
        CurrentIssuer::CertManager(index) => &manifests[index]["spec"],
        // The Certificate is not in the input, so cert-manager's defaults are assumed.
        CurrentIssuer::CertManagerOutside(_) if setup.secret.is_some() => &Value::Null,
        _ => return Flags::default(),
    };
    let webhook = &setup.webhook;
    let webhook_spec = WebhookSpec {
        shared_with: webhook.shared_with.clone(),
        ..WebhookSpec::new(&webhook.namespace, &webhook.service)
    };
    certificate_flags::flags_for(certificate_spec, &webhook_spec, notes)
}

/// A duration that a program needs is a minimum, so a longer one stays.
fn add_program_flags(run_flags: &mut Flags, program: &Program) {
    for (flag, needed) in program.run_flags {
        let is_longer = |current: &str| Duration::from_text(current) > Duration::from_text(needed);
        if !run_flags.text(flag).is_some_and(is_longer) {
            run_flags.insert(flag, *needed);
        }
    }
}

/// Returns the keys of the Secret under which the webhook expects its files.
fn key_names(
    manifests: &Manifests<'_>,
    setup: &CurrentSetup,
    cert_access: &CertAccess,
) -> KeyNames {
    let namespace = &setup.webhook.namespace;
    let old_secret = setup.secret.as_deref().unwrap_or_default();
    let container = setup.webhook.first_workload().container(manifests);
    let named_by_container = match (cert_access, &setup.mount) {
        (CertAccess::AddMount(directory), _) => tls_files::keys_named(container, directory, &[]),
        (CertAccess::Mounted, Some(mount)) => {
            tls_files::keys_named(container, &mount.path, &mount.items)
        }
        _ => None,
    };
    certgen::key_names(manifests, namespace, old_secret)
        .or(named_by_container)
        .or_else(|| shipped::key_names(manifests, namespace, old_secret))
        .unwrap_or_default()
}

/// Adds the key names that differ from the defaults.
fn add_key_names(run_flags: &mut Flags, keys: &KeyNames) {
    let defaults = KeyNames::default();
    if keys.cert != defaults.cert {
        flags::CERT_NAME.write(run_flags, &keys.cert);
    }
    if keys.key != defaults.key {
        flags::KEY_NAME.write(run_flags, &keys.key);
    }
    if keys.ca != defaults.ca {
        flags::CA_NAME.write(run_flags, &keys.ca);
    }
}

/// A list from the command line is added to what was found. Any other flag replaces it.
fn add_given_flags(run_flags: &mut Flags, given: &Flags) {
    for (flag, text) in given.iter() {
        if flags::is_list(flag) {
            for item in text.split(',') {
                run_flags.include(flag, item.trim());
            }
        } else {
            run_flags.insert(flag, text);
        }
    }
}

/// A CA is replaced when a third of its lifetime is left. A CA that lives three times as long as a
/// leaf therefore never cuts a leaf short.
fn extend_ca_lifetime(run_flags: &mut Flags) {
    if run_flags.contains(flags::CA_LIFETIME.name) {
        return;
    }
    let leaf_lifetime = run_flags
        .text(flags::CERT_LIFETIME.name)
        .and_then(Duration::from_text);
    let Some(leaf_lifetime) = leaf_lifetime else {
        return;
    };
    let needed = 3 * leaf_lifetime;
    if needed > flags::CA_LIFETIME.default_value() {
        flags::CA_LIFETIME.write(run_flags, &needed.min(LONGEST_DURATION));
    }
}
