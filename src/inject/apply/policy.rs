//! Fills in the admission policy that narrows a sidecar's RBAC.
//!
//! Every rule comes from `config/base/policy.yaml`. This file only replaces the example's names,
//! and drops the resources that the policy must not guard.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::sidecar_group::SidecarGroup;
use crate::{
    error::Error,
    inject::{
        manifests::Manifests,
        notes::{DeleteWhen, Notes},
        options::Options,
        permissions::{AppPermissions, UPDATE_VERBS, username},
        stream,
    },
    model::{json::Json, rbac::RbacRule},
};

const POLICY_YAML: &str = include_str!("../../../config/base/policy.yaml");
/// The user that the file's match condition names.
const EXAMPLE_USERNAME: &str = "system:serviceaccount:certkeel-example:example-webhook";

const POLICY_KIND: &str = "ValidatingAdmissionPolicy";
const BINDING_KIND: &str = "ValidatingAdmissionPolicyBinding";

/// The policy and its binding, still with the example's names.
pub struct PolicyTemplate {
    policy: Value,
    binding: Value,
}

impl PolicyTemplate {
    pub fn load() -> Result<Self, Error> {
        let documents = stream::read(POLICY_YAML.as_bytes())?.documents;
        let object_of_kind = |kind: &str| {
            let mut objects = documents.iter().map(|document| &document.value);
            objects
                .find(|object| object.kind() == kind)
                .cloned()
                .unwrap_or_default()
        };
        Ok(Self {
            policy: object_of_kind(POLICY_KIND),
            binding: object_of_kind(BINDING_KIND),
        })
    }

    /// Keeps only the resource rules for writes that the sidecar may make and the application may
    /// not. Both use one service account, so the policy would refuse the application's writes too.
    pub fn restrict_to_certkeel_writes(
        &mut self,
        sidecar_rules: &[RbacRule],
        app_permissions: &AppPermissions,
        notes: &mut Notes,
    ) {
        let mut unguarded = BTreeSet::new();
        let resource_rules = self.policy["spec"]["matchConstraints"]["resourceRules"].list();
        resource_rules.retain(|resource_rule| {
            let verbs = rbac_verbs(resource_rule);
            let granted = sidecar_rules.iter().find(|rule| {
                resource_rule["resources"][0] == rule.kind.plural
                    && verbs.iter().any(|verb| rule.verbs.contains(verb))
            });
            let Some(RbacRule { kind, .. }) = granted else {
                return false;
            };
            if app_permissions.allow_on_some(*kind, verbs) {
                unguarded.insert(kind.plural);
                return false;
            }
            true
        });

        if !unguarded.is_empty() {
            let resources = Vec::from_iter(unguarded).join(", ");
            notes.found(format!(
                "the application's own roles may write {resources}, so the policy leaves those alone"
            ));
        }
    }

    pub fn guards_nothing(&self) -> bool {
        let resource_rules = &self.policy["spec"]["matchConstraints"]["resourceRules"];
        resource_rules.items().is_empty()
    }

    /// Fills in the group's names, and adds or updates both objects. The policy allows whatever any
    /// sidecar `on_same_account` needs, since it cannot tell them apart.
    pub fn add_to(
        self,
        manifests: &mut Manifests<'_>,
        group: &SidecarGroup,
        on_same_account: &[&SidecarGroup],
    ) {
        let Self {
            mut policy,
            mut binding,
        } = self;
        let namespace = &group.spec.namespace;
        let secrets: Vec<&String> = on_same_account
            .iter()
            .map(|other| &other.spec.secret)
            .collect();
        let services: Vec<String> = on_same_account
            .iter()
            .flat_map(|other| other.spec.services())
            .map(|service| format!("{namespace}/{service}"))
            .collect();

        let spec = &mut policy["spec"];
        if let Some(condition) = expression_mut(&mut spec["matchConditions"], "service-account") {
            *condition = condition_for_accounts(condition.text(), group).into();
        }
        // A JSON list of strings is also a CEL literal.
        for (variable, list) in [("secrets", json!(secrets)), ("services", json!(services))] {
            if let Some(expression) = expression_mut(&mut spec["variables"], variable) {
                *expression = list.to_string().into();
            }
        }

        let name = group.object_name();
        policy["metadata"]["name"] = json!(name);
        binding["metadata"]["name"] = json!(name);
        binding["spec"]["policyName"] = json!(name);
        manifests.upsert(policy, group.workloads[0]);
        manifests.upsert(binding, group.workloads[0]);
    }
}

/// Removes the policy that an earlier run may have added, from the manifests and from the cluster.
pub fn remove(
    manifests: &mut Manifests<'_>,
    group: &SidecarGroup,
    options: &Options,
    notes: &mut Notes,
) {
    let name = group.object_name();
    for kind in [BINDING_KIND, POLICY_KIND] {
        let existing = manifests.find(kind, &group.spec.namespace, &name);
        if let Some(index) = existing {
            manifests.remove(index);
        }
        // With `--no-policy` the cluster may be Kubernetes 1.29, where the command would fail
        // because the kind is unknown.
        if existing.is_some() || !options.no_policy {
            notes.advise_delete(DeleteWhen::BeforeApply, &kind.to_lowercase(), &name, None);
        }
    }
}

/// Returns the RBAC verbs that lead to the admission operation of a resource rule.
fn rbac_verbs(resource_rule: &Value) -> &'static [&'static str] {
    if resource_rule["operations"][0] == "CREATE" {
        &["create"]
    } else {
        UPDATE_VERBS
    }
}

/// Repeats the example's condition for each of the group's service accounts.
fn condition_for_accounts(example_condition: &str, group: &SidecarGroup) -> String {
    // A JSON string is also a CEL literal.
    let example_literal = json!(EXAMPLE_USERNAME).to_string();
    let mut conditions = Vec::new();
    for account in &group.accounts {
        let literal = json!(username(&group.spec.namespace, account)).to_string();
        conditions.push(example_condition.replace(&example_literal, &literal));
    }
    conditions.join(" || ")
}

/// Returns the expression with this name, from a list of variables or match conditions.
fn expression_mut<'a>(list: &'a mut Value, name: &str) -> Option<&'a mut Value> {
    let item = list.list().iter_mut().find(|item| item["name"] == name)?;
    item.get_mut("expression")
}
