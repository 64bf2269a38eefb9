//! The admission policy that narrows a sidecar's RBAC further.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{
    Notes, Options,
    access::Sidecars,
    manifests::Manifests,
    notes::When,
    rights::{CHANGE, Rights},
    stream,
};
use crate::{
    Error,
    model::{json::Json, kind::Kind, rbac::RbacRule},
};

const POLICY: &str = include_str!("../../../config/base/policy.yaml");
const KINDS: [&str; 2] = [
    "ValidatingAdmissionPolicy",
    "ValidatingAdmissionPolicyBinding",
];

/// The resources that certkeel writes and the application does not.
pub fn guarded(rules: &[RbacRule], own: &Rights, notes: &mut Notes) -> Vec<&'static str> {
    let (mut guarded, mut open) = (Vec::new(), BTreeSet::new());
    for rule in rules {
        let verbs: &[&str] = match rule.kind {
            Kind::SECRET | Kind::LEASE if rule.verbs == ["create"] => &["create"],
            Kind::SECRET | Kind::LEASE => continue,
            _ if rule.verbs.contains(&"patch") => CHANGE,
            _ => continue,
        };
        if own.allow(rule.kind, verbs) {
            open.insert(rule.kind.plural);
        } else {
            guarded.push(rule.kind.plural);
        }
    }
    if !open.is_empty() {
        let open = open.into_iter().collect::<Vec<_>>().join(", ");
        notes.found(format!(
            "the application's own roles may write {open}, so the policy leaves those alone"
        ));
    }
    guarded
}

/// It allows what any of `alike` needs, since they share an account. With nothing to guard, an earlier policy goes.
pub fn put(
    manifests: &mut Manifests<'_>,
    own: &Sidecars,
    alike: &[&Sidecars],
    guarded: &[&str],
    options: &Options,
    notes: &mut Notes,
) -> Result<(), Error> {
    let (name, namespace) = (own.name(), &own.spec.namespace);
    if guarded.is_empty() {
        for kind in KINDS.into_iter().rev() {
            let removed = manifests
                .find(kind, namespace, &name)
                .map(|index| manifests.remove(index));
            // Kubernetes 1.29 does not know the kind.
            if removed.is_some() || !options.no_policy {
                notes.leftover(When::First, &kind.to_lowercase(), &name, None);
            }
        }
        return Ok(());
    }
    let documents = stream::read(POLICY.as_bytes())?.documents;
    let of_kind = |kind| {
        documents
            .iter()
            .map(|document| &document.value)
            .find(|it| it.kind() == kind)
            .cloned()
    };
    let [mut policy, mut binding] = KINDS.map(|kind| of_kind(kind).unwrap_or_default());
    // JSON's strings and lists are CEL's.
    let is_user = |account| {
        format!(
            "request.userInfo.username == {}",
            json!(format!("system:serviceaccount:{namespace}:{account}"))
        )
    };
    let secrets: Vec<&String> = alike.iter().map(|it| &it.spec.secret).collect();
    let services: Vec<String> = alike
        .iter()
        .flat_map(|it| it.spec.services())
        .map(|it| format!("{namespace}/{it}"))
        .collect();
    let spec = &mut policy["spec"];
    set_expression(
        &mut spec["matchConditions"],
        "service-account",
        own.accounts
            .iter()
            .map(is_user)
            .collect::<Vec<_>>()
            .join(" || "),
    );
    set_expression(
        &mut spec["variables"],
        "secrets",
        json!(secrets).to_string(),
    );
    set_expression(
        &mut spec["variables"],
        "services",
        json!(services).to_string(),
    );
    let is_guarded = |rule: &Value| {
        rule["resources"]
            .items()
            .iter()
            .any(|resource| guarded.contains(&resource.text()))
    };
    spec["matchConstraints"]["resourceRules"]
        .list()
        .retain(is_guarded);
    policy["metadata"]["name"] = name.as_str().into();
    binding["metadata"]["name"] = name.as_str().into();
    binding["spec"]["policyName"] = name.into();
    manifests.put(policy, own.workloads[0]);
    manifests.put(binding, own.workloads[0]);
    Ok(())
}

fn set_expression(named: &mut Value, name: &str, expression: String) {
    if let Some(item) = named.list().iter_mut().find(|item| item["name"] == name) {
        item["expression"] = expression.into();
    }
}
