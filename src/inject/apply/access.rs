//! Gives each sidecar the least RBAC it needs, and decides whether it may restart its workload.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{policy, sidecar, sidecar_group::SidecarGroup};
use crate::{
    error::Error,
    inject::{
        container_flags::{drop_flags, set_sidecar_flags},
        conversion::ConversionPlan,
        manifests::Manifests,
        notes::Notes,
        options::Options,
        permissions::{AppPermissions, UPDATE_VERBS},
    },
    model::{
        json::{Json, pod},
        kind::Kind,
        rbac::{RbacRule, for_replica, for_workload},
    },
    settings::{Flags, flags},
};

const RBAC_GROUP: &str = "rbac.authorization.k8s.io";

/// Adds or updates the roles, bindings and admission policy of each converted webhook.
///
/// A policy sees the service account and not the container. So the policy of a webhook that was
/// converted earlier is redone too, if it has the same account.
pub fn grant(
    manifests: &mut Manifests<'_>,
    plans: &[ConversionPlan],
    options: &Options,
    notes: &mut Notes,
) -> Result<(), Error> {
    let is_planned = |group: &&SidecarGroup| {
        plans
            .iter()
            .any(|plan| plan.spec.host() == group.spec.host())
    };
    let namespaces: BTreeSet<&String> = plans.iter().map(|plan| &plan.spec.namespace).collect();
    for namespace in namespaces {
        let groups = SidecarGroup::all_in(manifests, namespace)?;
        for group in &groups {
            let on_same_account: Vec<&SidecarGroup> = groups
                .iter()
                .filter(|other| !other.accounts.is_disjoint(&group.accounts))
                .collect();
            if on_same_account.iter().any(is_planned) {
                notes.set_service(group.service());
                grant_to_group(manifests, group, &on_same_account, options, notes)?;
            }
        }
    }
    Ok(())
}

fn grant_to_group(
    manifests: &mut Manifests<'_>,
    group: &SidecarGroup,
    on_same_account: &[&SidecarGroup],
    options: &Options,
    notes: &mut Notes,
) -> Result<(), Error> {
    check_accounts(manifests, group, options, notes);
    let accounts: Vec<&str> = group.accounts.iter().map(String::as_str).collect();
    let app_permissions = AppPermissions::of(manifests, &group.spec.namespace, &accounts);

    // Whoever may patch a workload may run anything in it. The policy can confine that permission
    // only if the application does not need it too.
    let is_confinable = |index: &usize| {
        workload_kind(&manifests[*index])
            .is_some_and(|kind| !app_permissions.allow_on_some(kind, UPDATE_VERBS))
    };
    let can_confine = !options.no_policy && group.workloads.iter().all(is_confinable);
    let wants_restarts = wants_restarts(group);
    let may_restart = wants_restarts && can_confine;
    if may_restart {
        enable_restarts(manifests, group);
    } else if wants_restarts {
        disable_restarts(manifests, group, options, notes);
    }

    let mut rules = for_replica(&group.spec);
    for index in &group.workloads {
        let workload = &manifests[*index];
        if let Some(kind) = workload_kind(workload) {
            rules.push(for_workload(kind, &workload.name().to_owned(), may_restart));
        }
    }
    upsert_role(manifests, group, "Role", &rules);
    upsert_role(manifests, group, "ClusterRole", &rules);

    if options.no_policy {
        policy::remove(manifests, group, options, notes);
        return Ok(());
    }
    check_leader_election(manifests, group, &app_permissions, notes);
    let mut template = policy::PolicyTemplate::load()?;
    template.restrict_to_certkeel_writes(&rules, &app_permissions, notes);
    if template.guards_nothing() {
        policy::remove(manifests, group, options, notes);
    } else {
        template.add_to(manifests, group, on_same_account);
    }
    Ok(())
}

fn check_accounts(
    manifests: &Manifests<'_>,
    group: &SidecarGroup,
    options: &Options,
    notes: &mut Notes,
) {
    for account in &group.accounts {
        let is_in_input = manifests.contains("ServiceAccount", &group.spec.namespace, account);
        if account == "default" {
            notes.remark(
                "the Pods use the default service account, which can now read the CA key: give them their own".into(),
            );
        } else if !options.no_policy && !is_in_input {
            notes.warn(format!(
                "service account {account} is not in the input. If other roles or webhooks use it, the policy may refuse their writes: add those manifests, or pass --no-policy"
            ));
        }
    }
}

/// A program that elects a leader needs a Lease. If its role for that is installed separately, the
/// policy cannot allow for it.
fn check_leader_election(
    manifests: &Manifests<'_>,
    group: &SidecarGroup,
    app_permissions: &AppPermissions,
    notes: &mut Notes,
) {
    if app_permissions.allow_on_some(Kind::LEASE, &["create"]) {
        return;
    }
    let elects_a_leader = |container: &Value| {
        pod::flags(container).iter().any(|(name, value)| {
            matches!(name, "leader-elect" | "enable-leader-election") && value != "false"
        })
    };
    let template = manifests.template(group.workloads[0]);
    if template["spec"]["containers"]
        .items()
        .iter()
        .any(elects_a_leader)
    {
        notes.warn(
            "the program elects a leader, and no role in the input lets it create a Lease. The policy would refuse that Lease: add the role's manifests, or pass --no-policy".into(),
        );
    }
}

/// Returns the workload's kind, if it is one that certkeel can restart.
fn workload_kind(workload: &Value) -> Option<Kind> {
    Kind::WORKLOADS
        .into_iter()
        .find(|kind| kind.name == workload.kind())
}

/// Restarts are wanted unless `--restart-after=never` is set or the sidecar itself terminates TLS.
fn wants_restarts(group: &SidecarGroup) -> bool {
    let is_turned_off =
        group.flags.contains(flags::RESTART_AFTER.name) && group.spec.restart_after.is_none();
    !is_turned_off && !group.flags.contains(flags::LISTEN.name)
}

/// Gives `--restart-after` the controller's default, unless it is set.
fn enable_restarts(manifests: &mut Manifests<'_>, group: &SidecarGroup) {
    if group.flags.contains(flags::RESTART_AFTER.name) {
        return;
    }
    let default_delay = flags::CONTROLLER_RESTART_AFTER.default_value();
    let mut restart_flag = Flags::default();
    flags::RESTART_AFTER.write(&mut restart_flag, &default_delay);
    for index in &group.workloads {
        if let Some(sidecar) = sidecar::find_mut(&mut manifests[*index], group.service()) {
            set_sidecar_flags(sidecar, group.service(), &restart_flag);
        }
    }
}

/// Removes `--restart-after`, and tells the user why.
fn disable_restarts(
    manifests: &mut Manifests<'_>,
    group: &SidecarGroup,
    options: &Options,
    notes: &mut Notes,
) {
    let flag = flags::RESTART_AFTER.name;
    let reason = "no policy can confine a patch of the workload, so certkeel will not restart it";
    if options.run.contains(flag) {
        notes.refuse(format!(
            "{reason}: leave out --{flag}, or use the controller"
        ));
    } else {
        notes.remark(format!("{reason}: the webhook must reload its files"));
    }
    for index in &group.workloads {
        if let Some(sidecar) = sidecar::find_mut(&mut manifests[*index], group.service()) {
            drop_flags(sidecar, |other| other == flag);
        }
    }
}

/// Adds or updates a Role or a ClusterRole with the rules of its scope, and its binding.
fn upsert_role(
    manifests: &mut Manifests<'_>,
    group: &SidecarGroup,
    role_kind: &str,
    all_rules: &[RbacRule],
) {
    let is_namespaced = role_kind == "Role";
    let rules: Vec<Value> = all_rules
        .iter()
        .filter(|rule| rule.kind.namespaced == is_namespaced)
        .map(RbacRule::to_json)
        .collect();
    if rules.is_empty() {
        return;
    }

    let name = group.object_name();
    let namespace = &group.spec.namespace;
    let mut metadata = json!({"name": name});
    if is_namespaced {
        metadata["namespace"] = json!(namespace);
    }
    let subjects: Vec<Value> = group
        .accounts
        .iter()
        .map(|account| json!({"kind": "ServiceAccount", "name": account, "namespace": namespace}))
        .collect();
    let api_version = format!("{RBAC_GROUP}/v1");
    let role = json!({
        "apiVersion": api_version,
        "kind": role_kind,
        "metadata": metadata,
        "rules": rules,
    });
    let binding = json!({
        "apiVersion": api_version,
        "kind": format!("{role_kind}Binding"),
        "metadata": metadata,
        "roleRef": {"apiGroup": RBAC_GROUP, "kind": role_kind, "name": name},
        "subjects": subjects,
    });
    manifests.upsert(role, group.workloads[0]);
    manifests.upsert(binding, group.workloads[0]);
}
