//! The first phase: finds the webhooks in the manifests, and groups the Services that have the same
//! certificate.

mod calls;
mod choice;
mod inspect;
mod locate;

use super::{
    manifests::Manifests,
    notes::Notes,
    options::{Caution, Options},
    programs::Program,
    setup::{CurrentIssuer, CurrentSetup},
};
use crate::{
    error::Error,
    model::json::{Json, pod},
    settings::flags,
};

/// Returns one setup for each certificate that certkeel is to keep.
pub fn find_setups(
    manifests: &Manifests<'_>,
    options: &Options,
    notes: &mut Notes,
) -> Result<Vec<CurrentSetup>, Error> {
    let requested = requested_setups(manifests, options, notes)?;
    let requested_webhooks: Vec<_> = requested.iter().map(|setup| &setup.webhook).collect();
    let other_webhooks = locate::other_webhooks(manifests, &requested_webhooks, options);

    let mut groups = Vec::new();
    for setup in requested {
        if let Some(separate) = merge_into_groups(&mut groups, setup, notes) {
            groups.push(separate);
        }
    }
    // A Service that was not requested is converted only if it joins one that was.
    for webhook in other_webhooks {
        if let Ok(setup) = inspect::current_setup(manifests, webhook, &Options::default()) {
            merge_into_groups(&mut groups, setup, notes);
        }
    }

    if groups.len() > 1
        && let Some(flag) = options.flag_for_one_webhook()
    {
        let services: Vec<&String> = groups.iter().map(|group| &group.webhook.service).collect();
        let what = format!("which Service --{flag} is for");
        return Err(choice::ambiguous(&services, &what, flags::SERVICE.name));
    }
    Ok(groups)
}

fn requested_setups(
    manifests: &Manifests<'_>,
    options: &Options,
    notes: &mut Notes,
) -> Result<Vec<CurrentSetup>, Error> {
    let webhooks = locate::requested_webhooks(manifests, options, notes)
        .map_err(|error| add_program_refusal(manifests, error))?;
    let mut setups = Vec::new();
    for webhook in webhooks {
        notes.set_service(&webhook.service);
        match inspect::current_setup(manifests, webhook, options) {
            Ok(setup) => setups.push(setup),
            Err(error) if options.caution == Caution::Force => return Err(error),
            Err(error) => return Err(add_program_refusal(manifests, error)),
        }
    }
    Ok(setups)
}

/// If the error asks for a flag and the input has a program that cannot be converted, says so too.
/// That spares the user from supplying the flag in vain.
fn add_program_refusal(manifests: &Manifests<'_>, error: Error) -> Error {
    if !matches!(error, Error::Settings(_)) {
        return error;
    }
    let programs = manifests
        .all()
        .filter_map(|(_, object)| pod::template(object))
        .flat_map(|template| template["spec"]["containers"].items())
        .filter_map(|container| Program::of_image(container["image"].text()));
    for program in programs {
        if let Some(reason) = program.refusal {
            let name = program.name;
            return Error::Settings(format!("{error}\n{name} cannot be converted: {reason}"));
        }
    }
    error
}

/// Merges `setup` into the group that has the same Secret and Pods. If it stays separate, returns
/// it, and records on both sides what the common Secret means for them.
fn merge_into_groups(
    groups: &mut [CurrentSetup],
    mut setup: CurrentSetup,
    notes: &mut Notes,
) -> Option<CurrentSetup> {
    let mut with_same_secret: Vec<&mut CurrentSetup> = groups
        .iter_mut()
        .filter(|group| has_same_secret(group, &setup))
        .collect();
    let with_same_pods = with_same_secret
        .iter_mut()
        .find(|group| group.webhook.has_same_workloads(&setup.webhook));
    let Some(group) = with_same_pods else {
        for group in with_same_secret {
            group.shares_secret_with_other_pods = true;
            setup.shares_secret_with_other_pods = true;
        }
        return Some(setup);
    };

    if !likely_serve_different_certificates(group, &setup) {
        merge(group, setup, notes);
        return None;
    }
    if setup.webhook.is_insecure {
        forget_secret(&mut setup);
    } else {
        forget_secret(group);
    }
    Some(setup)
}

fn has_same_secret(left: &CurrentSetup, right: &CurrentSetup) -> bool {
    left.webhook.namespace == right.webhook.namespace
        && left.secret.is_some()
        && left.secret == right.secret
}

/// A separate port that nobody verifies most likely serves a certificate that the program makes.
fn likely_serve_different_certificates(left: &CurrentSetup, right: &CurrentSetup) -> bool {
    let is_unproven = |setup: &CurrentSetup| {
        setup.webhook.is_insecure && setup.is_secret_guessed && setup.program.is_none()
    };
    port(left) != port(right) && (is_unproven(left) || is_unproven(right))
}

fn forget_secret(setup: &mut CurrentSetup) {
    setup.secret = None;
    setup.mount = None;
    setup.issuer = CurrentIssuer::Unknown;
}

fn merge(group: &mut CurrentSetup, mut other: CurrentSetup, notes: &mut Notes) {
    if precedence(&other) > precedence(group) {
        other.shares_secret_with_other_pods = group.shares_secret_with_other_pods;
        other.program = group.program.or(other.program);
        std::mem::swap(group, &mut other);
    }
    if port(group) != port(&other) && other.is_secret_guessed && group.program.is_none() {
        notes.warn(format!(
            "Service {} calls port {}: check that it serves the same Secret as port {}",
            other.webhook.service,
            port(&other),
            port(group)
        ));
    }
    notes.forget_service(&other.webhook.service);
    group.webhook.merge(other.webhook);
}

/// Ranks the candidates for a group's main Service: first the one that an existing sidecar names,
/// then one whose callers verify the certificate.
fn precedence(setup: &CurrentSetup) -> impl Ord + use<> {
    let sidecar_service = setup
        .sidecar_flags
        .as_ref()
        .and_then(|sidecar| sidecar.text(flags::SERVICE.name));
    let is_named_by_sidecar = sidecar_service == Some(&setup.webhook.service);
    (is_named_by_sidecar, !setup.webhook.is_insecure)
}

fn port(setup: &CurrentSetup) -> u16 {
    setup.webhook.first_workload().port
}
