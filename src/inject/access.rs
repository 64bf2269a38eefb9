//! The least RBAC, and the admission policy that narrows it further.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{Notes, cleanup::binds, locate::Webhook, manifests::Manifests, stream};
use crate::{
    Error,
    cluster::{
        Kind,
        permissions::{self, Rule},
    },
    objects::{Json, pod::account_of},
    settings::WebhookSpec,
};

const POLICY: &str = include_str!("../../config/base/policy.yaml");
const RBAC: &str = "rbac.authorization.k8s.io";
const CHANGE: &[&str] = &["update", "patch"];

pub fn grant(
    manifests: &mut Manifests<'_>,
    webhook: &Webhook,
    settings: &WebhookSpec,
    policy: bool,
    notes: &mut Notes,
) -> Result<(), Error> {
    let (namespace, before) = (&webhook.namespace, webhook.workloads[0].index);
    let (name, accounts) = (our_name(webhook), accounts(manifests, webhook));
    if accounts.contains("default") {
        notes.warnings.push(
            "the Pods use the default service account, which can now read the CA key: give them their own".into(),
        );
    }
    let is_confined = policy && policy_can_confine_restarts(manifests, webhook);
    if !is_confined {
        notes.warnings.push("no policy can confine a patch of the workload, so certkeel will not restart the webhook: it must reload its files".into());
    }
    let may_restart = is_confined && settings.restart_after.is_some();
    let mut rules = permissions::needed(settings);
    for object in webhook.workloads.iter().map(|workload| &manifests[workload.index]) {
        let kind = Kind::WORKLOADS.into_iter().find(|kind| kind.name == object.kind());
        rules.extend(kind.map(|kind| permissions::for_workload(kind, &object.name().into(), may_restart)));
    }
    let subjects: Vec<Value> =
        accounts.iter().map(|it| json!({"kind": "ServiceAccount", "name": it, "namespace": namespace})).collect();
    for (role, namespaced) in [("Role", true), ("ClusterRole", false)] {
        let rules: Vec<Value> =
            rules.iter().filter(|rule| rule.kind.namespaced == namespaced).map(Rule::to_json).collect();
        if rules.is_empty() {
            continue;
        }
        let metadata = if namespaced { json!({"name": name, "namespace": namespace}) } else { json!({"name": name}) };
        let (version, reference) = (format!("{RBAC}/v1"), json!({"apiGroup": RBAC, "kind": role, "name": name}));
        manifests.put(json!({"apiVersion": version, "kind": role, "metadata": metadata, "rules": rules}), before);
        let kind = format!("{role}Binding");
        manifests.put(json!({"apiVersion": version, "kind": kind, "metadata": metadata, "roleRef": reference, "subjects": subjects}), before);
    }
    if !policy {
        return Ok(());
    }
    // The policy judges the account, not the container, so it must leave alone what the application may do.
    let own = own_rules(manifests, webhook);
    let (mut guarded, mut open) = (Vec::new(), BTreeSet::new());
    for rule in &rules {
        let verbs: &[&str] = match rule.kind {
            Kind::SECRET | Kind::LEASE if rule.verbs == ["create"] => &["create"],
            kind if kind == Kind::POD || !kind.namespaced || may_restart && Kind::WORKLOADS.contains(&kind) => CHANGE,
            _ => continue,
        };
        if allow_any(&own, rule.kind, verbs) {
            open.insert(rule.kind.plural);
        } else {
            guarded.push(rule.kind.plural);
        }
    }
    if !open.is_empty() {
        let open = open.into_iter().collect::<Vec<_>>().join(", ");
        notes.found.push(format!("the application's own roles may write {open}, so the policy leaves those alone"));
    }
    if !guarded.is_empty() {
        let [policy, binding] = policy_for(&name, &accounts, settings, &guarded)?;
        manifests.put(policy, before);
        manifests.put(binding, before);
    }
    Ok(())
}

/// The right to patch a workload is the right to run anything. The policy can narrow it only if nothing else needs it.
pub fn policy_can_confine_restarts(manifests: &Manifests<'_>, webhook: &Webhook) -> bool {
    let own = own_rules(manifests, webhook);
    webhook.workloads.iter().all(|workload| {
        let kind = Kind::WORKLOADS.into_iter().find(|kind| kind.name == manifests[workload.index].kind());
        kind.is_some_and(|kind| !allow_any(&own, kind, CHANGE))
    })
}

/// A sign of a built-in rotator.
pub fn application_may_write_targets(manifests: &Manifests<'_>, webhook: &Webhook) -> bool {
    let own = own_rules(manifests, webhook);
    webhook.targets.iter().any(|(id, _)| allow_any(&own, id.kind.into(), CHANGE))
}

fn allow_any(rules: &[Value], kind: Kind, verbs: &[&str]) -> bool {
    rules.iter().any(|rule| verbs.iter().any(|verb| permissions::allows(rule, kind, verb, "")))
}

fn our_name(webhook: &Webhook) -> String {
    format!("certkeel.{}.{}", webhook.namespace, webhook.service)
}

fn accounts(manifests: &Manifests<'_>, webhook: &Webhook) -> BTreeSet<String> {
    webhook.workloads.iter().map(|it| account_of(it.pod(manifests)).to_owned()).collect()
}

/// The rules that the manifests give the webhook's accounts, besides ours and without their limits by name.
fn own_rules(manifests: &Manifests<'_>, webhook: &Webhook) -> Vec<Value> {
    let (namespace, ours, accounts) = (webhook.namespace.as_str(), our_name(webhook), accounts(manifests, webhook));
    let everything = json!({"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]});
    let groups = [
        "system:authenticated".to_owned(),
        "system:serviceaccounts".into(),
        format!("system:serviceaccounts:{namespace}"),
    ];
    let users: Vec<String> =
        accounts.iter().map(|account| format!("system:serviceaccount:{namespace}:{account}")).collect();
    let mut rules = Vec::new();
    for (_, binding) in manifests.all().filter(|(_, it)| it.kind().ends_with("RoleBinding") && it.name() != ours) {
        let by_name = binding["subjects"]
            .items()
            .iter()
            .any(|subject| groups.iter().chain(&users).any(|it| subject["name"] == *it));
        if !by_name && !accounts.iter().any(|account| binds(binding, account, namespace)) {
            continue;
        }
        let (kind, name) = (binding["roleRef"]["kind"].text(), binding["roleRef"]["name"].text());
        let home = binding["metadata"]["namespace"].as_str().unwrap_or(namespace);
        match manifests.find(kind, home, name).map(|index| &manifests[index]) {
            Some(role) if role["aggregationRule"].is_null() => rules.extend(role["rules"].items().iter().cloned()),
            None if ["view", "system:auth-delegator", "extension-apiserver-authentication-reader"].contains(&name) => {}
            // A role whose rules are not in the input may grant anything.
            _ => rules.push(everything.clone()),
        }
    }
    rules.iter_mut().for_each(|rule| drop(rule.take_out("", "resourceNames")));
    rules
}

fn policy_for(
    name: &str,
    accounts: &BTreeSet<String>,
    settings: &WebhookSpec,
    guarded: &[&str],
) -> Result<[Value; 2], Error> {
    let documents = stream::read(POLICY.as_bytes())?.documents;
    let of_kind = |kind: &str| documents.iter().map(|document| &document.value).find(|it| it.kind() == kind).cloned();
    let mut policy = of_kind("ValidatingAdmissionPolicy").unwrap_or_default();
    let mut binding = of_kind("ValidatingAdmissionPolicyBinding").unwrap_or_default();
    // A JSON string is a CEL string.
    let is_user = |account| {
        format!(
            "request.userInfo.username == {}",
            json!(format!("system:serviceaccount:{}:{account}", settings.namespace))
        )
    };
    let spec = &mut policy["spec"];
    let is_ours = accounts.iter().map(is_user).collect::<Vec<_>>().join(" || ");
    set_expression(&mut spec["matchConditions"], "service-account", is_ours);
    set_expression(&mut spec["variables"], "secret", json!(settings.secret).to_string());
    let service = format!("{}/{}", settings.namespace, settings.service);
    set_expression(&mut spec["variables"], "service", json!(service).to_string());
    let is_guarded = |rule: &Value| rule["resources"].items().iter().any(|resource| guarded.contains(&resource.text()));
    spec["matchConstraints"]["resourceRules"].list().retain(is_guarded);
    policy["metadata"]["name"] = name.into();
    binding["metadata"]["name"] = name.into();
    binding["spec"]["policyName"] = name.into();
    Ok([policy, binding])
}

fn set_expression(named: &mut Value, name: &str, expression: String) {
    if let Some(item) = named.list().iter_mut().find(|item| item["name"] == name) {
        item["expression"] = expression.into();
    }
}
