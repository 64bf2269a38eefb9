//! Decides whether certkeel adopts the webhook's Secret or gets a new one.

use crate::{
    inject::{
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
    let has_sidecar = setup.sidecar_flags.is_some();
    let requested_name = if has_sidecar || options.secret == setup.secret {
        None
    } else {
        options.secret.as_ref()
    };
    let new_secret = |renaming| {
        let name = match requested_name {
            Some(name) => name.clone(),
            None => unused_name(manifests, &setup.webhook.service),
        };
        SecretChoice { name, renaming }
    };

    let Some(old_name) = &setup.secret else {
        return new_secret(Renaming::Nobody);
    };
    let old_secret = SecretChoice {
        name: old_name.clone(),
        renaming: Renaming::Nobody,
    };
    if has_sidecar || setup.keeps_issuer {
        return old_secret;
    }

    let is_shared = setup.shares_secret_with_other_pods || setup.program_shares_secret();
    if options.controller {
        if is_shared || *cert_access != CertAccess::Mounted || requested_name.is_some() {
            notes.refuse(
                "its Pods must change to get a Secret of their own: leave out --controller".into(),
            );
        }
        return old_secret;
    }
    if is_shared {
        return match cert_access {
            // The new Secret gets a mount of its own, and the container keeps the old one too.
            CertAccess::AddMountAndFlags(_) => new_secret(Renaming::Nobody),
            _ => new_secret(Renaming::OwnPods),
        };
    }
    let needs_new_name = requested_name.is_some()
        || is_ca_secret_name_taken(manifests, &setup.webhook.namespace, old_name)
        || options.run.contains(flags::CA_SECRET.name);
    if !needs_new_name && !setup.issuer.keeps_writing() {
        return old_secret;
    }

    // `--secret` alone only says which Secret is the webhook's. Installs that were made with it have
    // the new name, and must get that name again when they are upgraded.
    let asks_to_keep_name =
        options.secret == setup.secret && options.run.contains(flags::ADOPT.name);
    if asks_to_keep_name && !needs_new_name {
        return old_secret;
    }
    let choice = new_secret(Renaming::Everybody);
    if asks_to_keep_name {
        let ca_secret = ca_secret_name(old_name);
        notes.refuse(format!(
            "Secret {old_name} cannot keep its name, since certkeel would keep its CA in {ca_secret}: rename what uses that name"
        ));
    } else if requested_name.is_none() && seems_named_in_code(manifests, setup, old_name) {
        let new_name = &choice.name;
        notes.refuse(format!(
            "a role names Secret {old_name} and no flag does, so the program may have that name in its code. If so, pass --secret {old_name} --adopt, and stop the old issuer before you apply. If not, pass --secret {new_name}"
        ));
    } else if options.secret == setup.secret {
        notes.remark(format!("to keep the name {old_name}, add --adopt"));
    }
    choice
}

/// Whether the program may read the Secret from the API server, under a name that no flag gives it.
fn seems_named_in_code(manifests: &Manifests<'_>, setup: &CurrentSetup, secret: &str) -> bool {
    let workload = setup.webhook.first_workload();
    let account = pod::account_of(workload.template(manifests));
    let permissions = AppPermissions::of(manifests, &setup.webhook.namespace, &[account]);
    setup.program.is_none_or(Program::is_plain)
        && permissions.name_secret(secret)
        && !references::names_secret(workload.container(manifests), secret)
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
