//! Decides whether certkeel adopts the webhook's Secret or gets a new one.

use crate::{
    inject::{
        config_file,
        conversion::{CertAccess, Renaming},
        issuers::cert_manager,
        manifests::Manifests,
        notes::Notes,
        options::Options,
        permissions::AppPermissions,
        programs::Program,
        references,
        setup::CurrentSetup,
    },
    model::json::{Json, pod},
    settings::flags,
};

/// The serving Secret that certkeel will keep, and who is switched to it.
pub struct SecretChoice {
    pub name: String,
    pub renaming: Renaming,
}

/// Keeps the old Secret unless something else would go on writing it or depends on its content.
pub fn choose(
    manifests: &Manifests<'_>,
    setup: &CurrentSetup,
    cert_access: &CertAccess,
    options: &Options,
    notes: &mut Notes,
) -> SecretChoice {
    let Some(old_name) = &setup.secret else {
        return new_secret(manifests, setup, options, Renaming::Nobody);
    };
    if setup.sidecar_flags.is_some() || setup.keeps_issuer {
        return keep(old_name);
    }

    let is_shared = setup.shares_secret_with_other_pods || setup.program_shares_secret();
    if options.controller {
        let asks_for_new_name = requested_name(setup, options).is_some();
        if is_shared || *cert_access != CertAccess::Mounted || asks_for_new_name {
            notes.refuse(
                "its Pods must change to get a Secret of their own: leave out --controller".into(),
            );
        }
        return keep(old_name);
    }
    if is_shared {
        let renaming = match cert_access {
            // The new Secret gets a mount of its own, and the container keeps the old one too.
            CertAccess::AddMountAndFlags(_) => Renaming::Nobody,
            _ => Renaming::OwnPods,
        };
        return new_secret(manifests, setup, options, renaming);
    }
    keep_or_rename(manifests, setup, old_name, options, notes)
}

/// Decides for a Secret that only this webhook uses.
fn keep_or_rename(
    manifests: &Manifests<'_>,
    setup: &CurrentSetup,
    old_name: &str,
    options: &Options,
    notes: &mut Notes,
) -> SecretChoice {
    let renamed = new_secret(manifests, setup, options, Renaming::Everybody);
    if requested_name(setup, options).is_some() {
        return renamed;
    }
    let needs_new_name = options.run.contains(flags::CA_SECRET.name)
        || is_ca_secret_name_taken(manifests, &setup.webhook.namespace, old_name);
    if !needs_new_name && !setup.issuer.keeps_writing() {
        return keep(old_name);
    }

    // `--secret` alone only says which Secret is the webhook's. Installs that were made with it have
    // the new name, and must get that name again when they are upgraded.
    let names_old_secret = options.secret == setup.secret;
    let asks_to_adopt = options.run.contains(flags::ADOPT.name);
    if names_old_secret && asks_to_adopt {
        if !needs_new_name {
            return keep(old_name);
        }
        // `--adopt` and `--ca-secret` exclude each other, so the cause is the name that is taken.
        let ca_secret = ca_secret_name(old_name);
        notes.refuse(format!(
            "Secret {old_name} cannot keep its name, since certkeel would keep its CA in {ca_secret}: rename what uses that name"
        ));
    } else if let Some(sign) = sign_of_fixed_name(manifests, setup, old_name) {
        let new_name = &renamed.name;
        notes.refuse(format!(
            "{sign}, so the program may need that name. If so, pass --secret {old_name} --adopt, and stop the old issuer before you apply. If not, pass --secret {new_name}"
        ));
    } else if !needs_new_name && (names_old_secret || asks_to_adopt) {
        notes.remark(format!(
            "to keep the name {old_name} and its certificate, pass both --secret {old_name} and --adopt"
        ));
    }
    renamed
}

fn keep(old_name: &str) -> SecretChoice {
    SecretChoice {
        name: old_name.into(),
        renaming: Renaming::Nobody,
    }
}

fn new_secret(
    manifests: &Manifests<'_>,
    setup: &CurrentSetup,
    options: &Options,
    renaming: Renaming,
) -> SecretChoice {
    let name = match requested_name(setup, options) {
        Some(name) => name.into(),
        None => unused_name(manifests, &setup.webhook.service),
    };
    SecretChoice { name, renaming }
}

/// The name that `--secret` gives, if that is not the name of the webhook's present Secret.
fn requested_name<'a>(setup: &CurrentSetup, options: &'a Options) -> Option<&'a str> {
    if setup.sidecar_flags.is_some() || options.secret == setup.secret {
        return None;
    }
    options.secret.as_deref()
}

/// A sign that the program reads the Secret from the API server, by a name that `inject` cannot change.
fn sign_of_fixed_name(
    manifests: &Manifests<'_>,
    setup: &CurrentSetup,
    secret: &str,
) -> Option<String> {
    if !setup.program.is_none_or(Program::is_plain) {
        return None;
    }
    let namespace = &setup.webhook.namespace;
    let workload = setup.webhook.first_workload();
    for index in config_file::mounted_config_maps(manifests, workload.index, namespace) {
        if references::files_name_secret(&manifests[index], secret) {
            let config_map = manifests[index].name();
            return Some(format!("ConfigMap {config_map} names Secret {secret}"));
        }
    }
    let account = pod::account_of(workload.template(manifests));
    let is_named_by_role = AppPermissions::of(manifests, namespace, &[account]).name_secret(secret);
    let is_named_by_flag = references::names_secret(workload.container(manifests), secret);
    (is_named_by_role && !is_named_by_flag)
        .then(|| format!("a role names Secret {secret} and no flag does"))
}

/// The name under which certkeel keeps the CA of a serving Secret.
fn ca_secret_name(serving_secret: &str) -> String {
    format!("{serving_secret}-ca")
}

fn is_ca_secret_name_taken(
    manifests: &Manifests<'_>,
    namespace: &str,
    serving_secret: &str,
) -> bool {
    let name = ca_secret_name(serving_secret);
    manifests.contains("Secret", namespace, &name)
        || cert_manager::find_certificate(manifests, namespace, &name).is_some()
}

/// Returns a name such that neither it nor its CA Secret's name is a string in the manifests.
fn unused_name(manifests: &Manifests<'_>, service: &str) -> String {
    let json: String = manifests
        .all()
        .filter(|(_, object)| object.kind() != "CustomResourceDefinition")
        .map(|(_, object)| object.to_string())
        .collect();
    let is_used = |name: &str| json.contains(&format!("\"{name}\""));

    let preferred = [format!("{service}-tls"), format!("{service}-certkeel-tls")];
    let numbered = (2..).map(|number| format!("{service}-tls-{number}"));
    preferred
        .into_iter()
        .chain(numbered)
        .find(|name| !is_used(name) && !is_used(&ca_secret_name(name)))
        .unwrap_or_default()
}
