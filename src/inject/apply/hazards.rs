//! Looks for anything else in the manifests that would keep certkeel from working.

use serde_json::Value;

use crate::{
    inject::{
        conversion::{CertAccess, ConversionPlan},
        issuers::cert_manager,
        manifests::{Manifests, kind_and_name},
        notes::Notes,
        options::Options,
        setup::{CurrentIssuer, existing_sidecar_flags},
    },
    model::{
        json::{Json, matches},
        lease,
    },
    settings::flags,
    verdict::hooks,
};

const HOW_TO_NAME_TARGETS: &str =
    "name each with --validating, --mutating, --crd or --api-service, or pass --controller";

/// Checks that a sidecar would know all of its targets. Call it before the old issuer is removed.
pub fn check_input(
    manifests: &Manifests<'_>,
    plan: &ConversionPlan,
    options: &Options,
    notes: &mut Notes,
) {
    if options.controller || options.names_targets() {
        return;
    }
    if let CurrentIssuer::CertManager(index) = plan.setup.issuer
        && let Some(holder) = cert_manager::find_embedded_target(
            manifests,
            &plan.spec.namespace,
            manifests[index].name(),
        )
    {
        let holder = kind_and_name(holder);
        notes.refuse(format!(
            "{holder} holds targets that are made at run time, and would get no bundle: {HOW_TO_NAME_TARGETS}"
        ));
    } else if plan.spec.targets.is_empty() && !notes.has_refused() {
        notes.refuse(format!(
            "no entry here calls it. If the program makes its targets at run time, {HOW_TO_NAME_TARGETS}"
        ));
    }
}

/// Checks the manifests once all edits are made.
pub fn check_output(
    manifests: &Manifests<'_>,
    plan: &ConversionPlan,
    options: &Options,
    notes: &mut Notes,
) {
    let workloads = plan.setup.webhook.workloads.iter();
    let templates: Vec<&Value> = workloads
        .map(|workload| workload.template(manifests))
        .collect();
    check_self_blocking(manifests, plan, &templates, options, notes);
    if options.controller {
        check_blocks_controller(manifests, plan, notes);
    } else {
        check_reloading(manifests, plan, notes);
        check_egress(manifests, &plan.spec.namespace, &templates, notes);
    }
}

/// Checks whether the webhook, while it is down, blocks the writes that would bring it up.
fn check_self_blocking(
    manifests: &Manifests<'_>,
    plan: &ConversionPlan,
    templates: &[&Value],
    options: &Options,
    notes: &mut Notes,
) {
    let spec = &plan.spec;
    let labels_of = |kind: &str, name: &str| {
        &manifests.get_or_null(kind, &spec.namespace, name)["metadata"]["labels"]
    };
    let namespace_labels = labels_of("Namespace", &spec.namespace);
    let secret_labels = labels_of("Secret", &spec.secret);

    for target in &plan.setup.webhook.targets {
        let object = &manifests[target.index];
        for block in hooks::self_blocks(object, spec, namespace_labels, secret_labels, templates) {
            let line = format!(
                "in {}, {}: {}",
                target.id,
                block.cause(),
                block.fix(&spec.namespace)
            );
            // The first certificate could then never be stored. The controller has its own Lease.
            let blocks_lease = block.objects.contains(&"Lease") && !options.controller;
            let stops_certkeel = block.objects.contains(&"Secrets") || blocks_lease;
            if !stops_certkeel {
                notes.remark(line);
            } else if block.conditional {
                notes.warn(line);
            } else {
                notes.refuse(line);
            }
        }
    }
}

/// Warns if the webhook, while it is down, keeps the controller from leading and so from repairing it.
fn check_blocks_controller(manifests: &Manifests<'_>, plan: &ConversionPlan, notes: &mut Notes) {
    let home = lease::CONTROLLER_NAMESPACE;
    let home_labels = &manifests.get_or_null("Namespace", home, home)["metadata"]["labels"];
    for target in &plan.setup.webhook.targets {
        for block in
            hooks::controller_blocks(&manifests[target.index], &plan.spec, home, home_labels)
        {
            if block.objects.contains(&"Lease") {
                notes.warn(format!(
                    "in {}, hook {} fails closed on the Lease of a controller in {home}, so the controller cannot repair an outage: {}",
                    target.id,
                    block.hook,
                    hooks::exempt_namespace(home)
                ));
            }
        }
    }
}

/// Refuses a webhook that never sees a new leaf unless it is restarted, if it may not be restarted.
fn check_reloading(manifests: &Manifests<'_>, plan: &ConversionPlan, notes: &mut Notes) {
    let setup = &plan.setup;
    let pod_spec = setup.webhook.first_workload().pod_spec(manifests);
    if let Ok(Some(sidecar_flags)) = existing_sidecar_flags(pod_spec, plan.service())
        && let Ok(Some(_)) = flags::RESTART_AFTER.read(&sidecar_flags)
    {
        return;
    }
    let is_known_program = setup.program.is_some_and(|program| !program.is_plain());
    let reason = if plan.cert_access == CertAccess::FromApi && is_known_program {
        "reads its Secret only at its start"
    } else if setup.mount.as_ref().is_some_and(|mount| mount.frozen) {
        "mounts the certificate by subPath"
    } else {
        return;
    };
    notes.refuse(format!(
        "it {reason}, and may not be restarted, so its leaf would expire: allow restarts, or use the controller"
    ));
}

/// Warns of each NetworkPolicy that may keep the sidecar from reaching the API server.
fn check_egress(
    manifests: &Manifests<'_>,
    namespace: &str,
    templates: &[&Value],
    notes: &mut Notes,
) {
    for (_, policy) in manifests.of_kind("NetworkPolicy", namespace) {
        let selector = &policy["spec"]["podSelector"];
        let selects_webhook = templates
            .iter()
            .any(|template| matches(selector, &template["metadata"]["labels"]));
        if selects_webhook && limits_egress(&policy["spec"]) {
            let name = policy.name();
            notes.warn(format!(
                "NetworkPolicy {name} limits egress: it must let the Pods reach the API server"
            ));
        }
    }
}

fn limits_egress(policy_spec: &Value) -> bool {
    let rules = policy_spec["egress"].items();
    let covers_egress = !rules.is_empty()
        || policy_spec["policyTypes"]
            .items()
            .contains(&"Egress".into());
    let allows_all = rules
        .iter()
        .any(|rule| rule["to"].items().is_empty() && rule["ports"].items().is_empty());
    covers_egress && !allows_all
}
