//! The least RBAC for each sidecar, and whether it may restart its workload.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{
    Notes, Options,
    manifests::Manifests,
    plan::{Conversion, spec_of},
    policy,
    rights::{CHANGE, OUR_PREFIX, Rights},
    sidecar, switch,
};
use crate::{
    Error,
    model::{
        json::{Json, pod},
        kind::Kind,
        rbac::{RbacRule, for_replica, for_workload},
    },
    settings::{Flags, WebhookSpec, flags},
};

const RBAC: &str = "rbac.authorization.k8s.io";

/// One webhook's sidecars, as the manifests now have them.
pub struct Sidecars {
    pub spec: WebhookSpec,
    given: Flags,
    /// Never empty.
    pub workloads: Vec<usize>,
    pub accounts: BTreeSet<String>,
}

/// A policy judges the account and not the container, so an earlier webhook on the same account is redone too.
pub fn grant(
    manifests: &mut Manifests<'_>,
    conversions: &[Conversion],
    options: &Options,
    notes: &mut Notes,
) -> Result<(), Error> {
    let namespaces: BTreeSet<&String> = conversions
        .iter()
        .map(|conversion| &conversion.spec.namespace)
        .collect();
    for namespace in namespaces {
        let all = sidecars_in(manifests, namespace)?;
        let is_converted = |it: &Sidecars| {
            conversions
                .iter()
                .any(|other| other.spec.host() == it.spec.host())
        };
        for own in &all {
            let alike: Vec<&Sidecars> = all
                .iter()
                .filter(|other| !other.accounts.is_disjoint(&own.accounts))
                .collect();
            if alike.iter().any(|it| is_converted(it)) {
                notes.turn_to(own.spec.owner.name());
                grant_to(manifests, own, &alike, options, notes)?;
            }
        }
    }
    Ok(())
}

impl Sidecars {
    /// Of its roles, bindings and policy.
    pub fn name(&self) -> String {
        format!(
            "{OUR_PREFIX}{}.{}",
            self.spec.namespace,
            self.spec.owner.name()
        )
    }
}

fn sidecars_in(manifests: &Manifests<'_>, namespace: &str) -> Result<Vec<Sidecars>, Error> {
    let mut by_service = BTreeMap::<String, Sidecars>::new();
    for (index, object) in manifests.within(namespace) {
        let Some(template) = pod::template(object) else {
            continue;
        };
        for given in template["spec"]["initContainers"]
            .items()
            .iter()
            .filter_map(pod::any_certkeel_flags)
        {
            let spec = spec_of(&given, namespace)?;
            let service = spec.owner.name().to_owned();
            let found = by_service.entry(service).or_insert(Sidecars {
                spec,
                given,
                workloads: Vec::new(),
                accounts: BTreeSet::new(),
            });
            found.workloads.push(index);
            found.accounts.insert(pod::account_of(template).to_owned());
        }
    }
    Ok(by_service.into_values().collect())
}

fn grant_to(
    manifests: &mut Manifests<'_>,
    own: &Sidecars,
    alike: &[&Sidecars],
    options: &Options,
    notes: &mut Notes,
) -> Result<(), Error> {
    let accounts: Vec<&str> = own.accounts.iter().map(String::as_str).collect();
    let rights = Rights::of(manifests, &own.spec.namespace, &accounts);
    for account in accounts {
        if account == "default" {
            notes.remark(
                "the Pods use the default service account, which can now read the CA key: give them their own".into(),
            );
        } else if !options.no_policy
            && manifests
                .find("ServiceAccount", &own.spec.namespace, account)
                .is_none()
        {
            notes.doubt(format!(
                "service account {account} is not in the input. If other roles or webhooks use it, the policy may refuse \
                 their writes: add those manifests, or pass --no-policy"
            ));
        }
    }
    let kind_of = |index: &usize| {
        Kind::WORKLOADS
            .into_iter()
            .find(|kind| kind.name == manifests[*index].kind())
    };
    let workloads: Vec<_> = own
        .workloads
        .iter()
        .map(|index| (kind_of(index), manifests[*index].name().to_owned()))
        .collect();
    // The right to patch a workload is the right to run anything. The policy can narrow it only if nothing else needs it.
    let can_confine = !options.no_policy
        && workloads
            .iter()
            .all(|(kind, _)| kind.is_some_and(|kind| !rights.allow(kind, CHANGE)));
    let may_restart = settle_restarts(manifests, own, can_confine, options, notes);

    let mut rules = for_replica(&own.spec);
    rules.extend(
        workloads
            .iter()
            .filter_map(|(kind, name)| Some(for_workload((*kind)?, name, may_restart))),
    );
    put_roles(manifests, own, &rules);
    let guarded = if options.no_policy {
        Vec::new()
    } else {
        policy::guarded(&rules, &rights, notes)
    };
    policy::put(manifests, own, alike, &guarded, options, notes)
}

/// Sets `--restart-after`, or takes it off. Returns whether the sidecar restarts its workload.
fn settle_restarts(
    manifests: &mut Manifests<'_>,
    own: &Sidecars,
    can_confine: bool,
    options: &Options,
    notes: &mut Notes,
) -> bool {
    let flag = flags::RESTART_AFTER.name;
    let is_wanted = !own.given.contains(flags::LISTEN.name)
        && (own.spec.restart_after.is_some() || !own.given.contains(flag));
    if is_wanted && !can_confine {
        let why = "no policy can confine a patch of the workload, so certkeel will not restart it";
        if options.run.contains(flag) {
            notes.refuse(format!("{why}: leave out --{flag}, or use the controller"));
        } else {
            notes.remark(format!("{why}: the webhook must reload its files"));
        }
    }
    let mut usual = Flags::default();
    flags::RESTART_AFTER.write(&mut usual, &flags::CONTROLLER_RESTART_AFTER.default_value());
    for index in own.workloads.iter().filter(|_| is_wanted) {
        let Some(sidecar) = sidecar::find_mut(&mut manifests[*index], own.spec.owner.name()) else {
            continue;
        };
        if !can_confine {
            switch::drop_flags(sidecar, |other| other == flag);
        } else if !own.given.contains(flag) {
            sidecar::set_flags(sidecar, own.spec.owner.name(), &usual);
        }
    }
    is_wanted && can_confine
}

fn put_roles(manifests: &mut Manifests<'_>, own: &Sidecars, rules: &[RbacRule]) {
    let (name, namespace, before) = (own.name(), &own.spec.namespace, own.workloads[0]);
    let subjects: Vec<Value> = own
        .accounts
        .iter()
        .map(|it| json!({"kind": "ServiceAccount", "name": it, "namespace": namespace}))
        .collect();
    for (role, namespaced) in [("Role", true), ("ClusterRole", false)] {
        let rules: Vec<Value> = rules
            .iter()
            .filter(|rule| rule.kind.namespaced == namespaced)
            .map(RbacRule::to_json)
            .collect();
        if rules.is_empty() {
            continue;
        }
        let metadata = if namespaced {
            json!({"name": name, "namespace": namespace})
        } else {
            json!({"name": name})
        };
        let (version, reference) = (
            format!("{RBAC}/v1"),
            json!({"apiGroup": RBAC, "kind": role, "name": name}),
        );
        manifests.put(
            json!({"apiVersion": version, "kind": role, "metadata": metadata, "rules": rules}),
            before,
        );
        let kind = format!("{role}Binding");
        manifests.put(json!({"apiVersion": version, "kind": kind, "metadata": metadata, "roleRef": reference, "subjects": subjects}), before);
    }
}
