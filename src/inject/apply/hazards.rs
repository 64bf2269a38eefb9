//! What else in the manifests would keep certkeel from working.

use serde_json::Value;

use super::{
    Notes, Options,
    files::Files,
    issuers::{Issuer, cert_manager, shipped},
    manifests::Manifests,
    peers,
    plan::Conversion,
    references, sidecar,
};
use crate::{
    model::json::{Json, matches},
    settings::flags,
    verdict::hooks,
};

/// While the old machinery is still there.
pub fn check_before(
    manifests: &Manifests<'_>,
    conversion: &Conversion,
    all: &[Conversion],
    options: &Options,
    notes: &mut Notes,
) {
    let (source, namespace) = (&conversion.source, &conversion.spec.namespace);
    if !source.keeps_issuer {
        peers::check(
            manifests,
            source,
            &peers_of(manifests, conversion, all),
            notes,
        );
    }
    if options.controller || options.names_targets() {
        return;
    }
    let fix =
        "name each with --validating, --mutating, --crd or --api-service, or pass --controller";
    let hidden = match source.issuer {
        Issuer::CertManager(index) => {
            cert_manager::hidden_target(manifests, namespace, manifests[index].name())
        }
        _ => None,
    };
    if let Some(holder) = hidden {
        notes.refuse(format!(
            "{holder} holds targets that are made at run time, and would get no bundle: {fix}"
        ));
    } else if conversion.spec.targets.is_empty() && !notes.has_refused() {
        notes.refuse(format!(
            "no entry here calls it. If the program makes its targets at run time, {fix}"
        ));
    }
}

/// On the result.
pub fn check_after(
    manifests: &Manifests<'_>,
    conversion: &Conversion,
    options: &Options,
    notes: &mut Notes,
) {
    let Conversion { source, spec, .. } = conversion;
    let templates: Vec<&Value> = source
        .webhook
        .workloads
        .iter()
        .map(|workload| workload.pod(manifests))
        .collect();
    check_own_hooks(manifests, conversion, &templates, options, notes);
    if options.controller {
        return;
    }
    let present = sidecar::present(&templates[0]["spec"], spec.owner.name())
        .ok()
        .flatten()
        .unwrap_or_default();
    let restarts = flags::RESTART_AFTER
        .read(&present)
        .is_ok_and(|after| after.is_some());
    let reads_once = conversion.files == Files::FromApi
        && source.program.is_some_and(|program| !program.is_plain());
    if !restarts && (reads_once || source.mount.as_ref().is_some_and(|mount| mount.frozen)) {
        let why = if reads_once {
            "reads its Secret only at its start"
        } else {
            "mounts the certificate by subPath"
        };
        notes.refuse(format!(
            "it {why}, and may not be restarted, so its leaf would expire: allow restarts, or use the controller"
        ));
    }
    for (_, policy) in manifests.of_kind("NetworkPolicy", &spec.namespace) {
        let rules = &policy["spec"];
        let limits_egress = rules["policyTypes"].items().contains(&"Egress".into())
            || !rules["egress"].items().is_empty();
        let is_open = rules["egress"]
            .items()
            .iter()
            .any(|rule| rule["to"].items().is_empty() && rule["ports"].items().is_empty());
        if limits_egress
            && !is_open
            && templates
                .iter()
                .any(|it| matches(&rules["podSelector"], &it["metadata"]["labels"]))
        {
            notes.doubt(format!(
                "NetworkPolicy {} limits egress: it must let the Pods reach the API server",
                policy.name()
            ));
        }
    }
}

fn check_own_hooks(
    manifests: &Manifests<'_>,
    conversion: &Conversion,
    templates: &[&Value],
    options: &Options,
    notes: &mut Notes,
) {
    let spec = &conversion.spec;
    let labels = |kind: &str, name: &str| {
        manifests
            .find(kind, &spec.namespace, name)
            .map(|index| manifests[index]["metadata"]["labels"].clone())
            .unwrap_or_default()
    };
    let (of_namespace, of_secret) = (
        labels("Namespace", &spec.namespace),
        labels("Secret", &spec.secret),
    );
    for (id, index) in &conversion.source.webhook.targets {
        for block in hooks::self_blocks(
            &manifests[*index],
            spec,
            &of_namespace,
            &of_secret,
            templates,
        ) {
            let line = format!("in {id}, {}: {}", block.cause(), block.fix(&spec.namespace));
            let stops_certkeel = block.objects.contains(&"Secrets")
                || block.objects.contains(&"Lease") && !options.controller;
            match (stops_certkeel, block.conditional) {
                // The first certificate could never be stored.
                (true, false) => notes.refuse(line),
                (true, true) => notes.doubt(line),
                (false, _) => notes.remark(line),
            }
        }
    }
}

/// The Secrets under the old CA that keep a user once all of the webhooks have left it.
fn peers_of(manifests: &Manifests<'_>, conversion: &Conversion, all: &[Conversion]) -> Vec<String> {
    let (source, namespace) = (&conversion.source, &conversion.spec.namespace);
    let Some(before) = &source.secret else {
        return Vec::new();
    };
    let mut peers = match source.issuer {
        Issuer::CertManager(index) => {
            cert_manager::peers_of(manifests, namespace, &manifests[index]["spec"])
        }
        Issuer::Shipped => shipped::peers_of(manifests, namespace, before),
        _ => Vec::new(),
    };
    peers.extend(source.has_neighbour.then(|| before.clone()));
    let is_converted = |index: usize| {
        all.iter()
            .flat_map(|it| &it.source.webhook.workloads)
            .any(|it| it.index == index)
    };
    let is_left = |secret: &String| {
        let mut users = references::users_of(manifests, namespace, secret)
            .filter(|(_, user)| !user.kind().ends_with("Job"));
        all.iter()
            .all(|it| it.source.secret.as_ref() != Some(secret))
            || users.any(|(index, _)| !is_converted(index))
    };
    peers.retain(is_left);
    peers
}
