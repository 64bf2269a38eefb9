//! Reads back from the manifests which sidecars they have, whether from this run or an earlier one.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    error::Error,
    inject::{conversion::spec_from_flags, manifests::Manifests, permissions::CERTKEEL_PREFIX},
    model::json::{Json, pod},
    settings::{Flags, WebhookSpec},
};

/// The sidecars of one webhook, in all of its workloads.
pub struct SidecarGroup {
    /// The flags of the first sidecar.
    pub flags: Flags,
    /// What those flags amount to.
    pub spec: WebhookSpec,
    /// The indexes of the workloads. There is at least one.
    pub workloads: Vec<usize>,
    /// The service accounts of the workloads.
    pub accounts: BTreeSet<String>,
}

impl SidecarGroup {
    /// Returns the groups of a namespace, sorted by Service.
    pub fn all_in(manifests: &Manifests<'_>, namespace: &str) -> Result<Vec<Self>, Error> {
        let mut by_service = BTreeMap::new();
        for (index, object) in manifests.in_namespace(namespace) {
            let Some(template) = pod::template(object) else {
                continue;
            };
            let init_containers = template["spec"]["initContainers"].items();
            for flags in init_containers.iter().filter_map(pod::any_certkeel_flags) {
                let spec = spec_from_flags(&flags, namespace)?;
                let service = spec.owner.name().to_owned();
                let group = by_service.entry(service).or_insert(Self {
                    flags,
                    spec,
                    workloads: Vec::new(),
                    accounts: BTreeSet::new(),
                });
                group.workloads.push(index);
                group.accounts.insert(pod::account_of(template).to_owned());
            }
        }
        Ok(by_service.into_values().collect())
    }

    pub fn service(&self) -> &str {
        self.spec.owner.name()
    }

    /// The name of the group's roles, bindings and admission policy.
    pub fn object_name(&self) -> String {
        format!(
            "{CERTKEEL_PREFIX}{}.{}",
            self.spec.namespace,
            self.service()
        )
    }
}
