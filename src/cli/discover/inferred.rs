//! Works out the flags of a webhook for which none are published.

use super::discovery::{Discovery, none_if_refused};
use crate::{
    api_error::ApiError,
    cluster::{lookup, secrets},
    model::json::{
        pod,
        tls_files::{self, Mount},
    },
    settings::{Flags, TargetKind, flags},
};

/// A webhook's flags, and what their source shows.
pub(super) struct FoundFlags {
    pub flags: Flags,
    /// The flags are those of a leader, or of a certkeel container.
    pub uses_certkeel: bool,
    /// The controller keeps the Secret for a Certificate.
    pub is_certified: bool,
}

impl Discovery {
    /// Works the flags out from the Pod templates, the Secret, and the targets that call the
    /// Service.
    pub(super) async fn infer_flags(&self) -> Result<FoundFlags, ApiError> {
        let mut found = self.flags_in_pod_templates().await?;
        flags::SECRET.write(&mut found.flags, self.given_secret.as_ref());
        if !found.uses_certkeel {
            self.infer_from_secret(&mut found).await?;
        }
        let names_a_target = TargetKind::ALL
            .iter()
            .any(|kind| found.flags.contains(kind.flag().name));
        if !names_a_target {
            for kind in TargetKind::ALL {
                for target in self.targets_of(kind, &self.given_spec).await? {
                    found.flags.append(kind.flag().name, &target.name);
                }
            }
        }
        Ok(found)
    }

    /// Whether a workload of the Service would start a certkeel container. A user who may not read
    /// the workloads gets `false`, and must go by the Pods.
    pub async fn has_certkeel_in_a_template(&self) -> Result<bool, ApiError> {
        let service = lookup::service(&self.api, &self.given_spec).await?;
        let service = service.unwrap_or_default();
        let templates = lookup::templates(&self.api, &self.given_spec.namespace, &service).await;
        let templates = none_if_refused(templates.map(Some))?.unwrap_or_default();
        let mut containers = templates
            .iter()
            .flat_map(|template| pod::containers(&template["spec"]));
        Ok(containers
            .any(|container| pod::certkeel_flags(container, self.service_name()).is_some()))
    }

    /// The flags of a certkeel container or, without one, just the likeliest mounted Secret.
    async fn flags_in_pod_templates(&self) -> Result<FoundFlags, ApiError> {
        let service = lookup::service(&self.api, &self.given_spec).await;
        let service = self
            .none_if_refusal_is_tolerated(service)?
            .unwrap_or_default();
        let templates = lookup::templates(&self.api, &self.given_spec.namespace, &service).await;
        let templates = templates.unwrap_or_default();
        let pod_specs = || templates.iter().map(|template| &template["spec"]);

        let container_flags = pod_specs()
            .flat_map(pod::containers)
            .find_map(|container| pod::certkeel_flags(container, self.service_name()));
        let uses_certkeel = container_flags.is_some();
        let mut found = container_flags.unwrap_or_default();
        found.retain(|_, text| pod::is_literal(text));
        if !uses_certkeel {
            let mut mounts = pod_specs().flat_map(|pod_spec| {
                pod::containers(pod_spec)
                    .flat_map(|container| tls_files::likely_mounts(pod_spec, container))
            });
            // A certificate for metrics or for clients is not the one that entries get.
            let is_for_calls = |mount: &Mount| {
                !["metrics", "client"]
                    .iter()
                    .any(|word| mount.secret.contains(word))
            };
            let secret = mounts.find(is_for_calls).map(|mount| mount.secret);
            flags::SECRET.write(&mut found, secret.as_ref());
        }
        Ok(FoundFlags {
            flags: found,
            uses_certkeel,
            is_certified: false,
        })
    }

    /// Adds what the serving Secret shows: the names of its keys, and whether a Certificate owns
    /// it.
    async fn infer_from_secret(&self, found: &mut FoundFlags) -> Result<(), ApiError> {
        let name = found.flags.text(flags::SECRET.name);
        let name = name.unwrap_or(&self.given_spec.secret);
        let secret = secrets::get(&self.api, &self.given_spec.namespace, name).await;
        let Some(secret) = self.none_if_refusal_is_tolerated(secret)? else {
            return Ok(());
        };
        found.is_certified = secret.is_certified();
        let keys: Vec<_> = secret.keys().collect();
        let key_names = tls_files::layout_of(&keys).unwrap_or_default();
        flags::CERT_NAME.write(&mut found.flags, &key_names.cert);
        flags::KEY_NAME.write(&mut found.flags, &key_names.key);
        flags::CA_NAME.write(&mut found.flags, &key_names.ca);
        Ok(())
    }
}
