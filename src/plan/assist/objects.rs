//! The objects of an unmanaged webhook, and which of the mounted Secrets are its own.

use std::{collections::BTreeMap, sync::Arc};

use crate::{
    clock::Unix,
    model::{
        call::Call,
        entry::Entry,
        known::Known,
        lease::Lease,
        pod::PodInfo,
        secret::Secret,
        service::Service,
        target::TargetSlot,
        target_object::Targets,
        view::{View, project},
        watched_objects::WatchedObjects,
        workload::{Workload, WorkloadId},
    },
    pki::{Cert, Chain},
    plan::delivery::handshakes::ProbeResult,
    settings::{Owner, Signer, WebhookSpec},
};

/// All that is known of one unmanaged webhook at one moment.
pub struct UnmanagedObjects {
    pub service: Arc<Service>,
    /// Narrowed to the entries that call the Service.
    pub targets: Targets,
    /// The Pods that the Service selects.
    pub pods: Vec<Arc<PodInfo>>,
    /// The Secrets that those Pods mount, except the ones that certkeel keeps.
    pub secrets: BTreeMap<String, Arc<Secret>>,
    pub workloads: BTreeMap<WorkloadId, Known<Workload>>,
    /// The controller's own.
    pub lease: Known<Lease>,
    /// A handshake with each endpoint, made just now.
    pub probes: BTreeMap<Call, ProbeResult>,
}

/// A Secret with a pair that one of the webhook's bundles trusts for the entry's host. Only an
/// administrator writes bundles, so that trust is the consent to act on the Secret.
pub(super) struct TrustedSecret {
    /// The settings under which the Secret is followed.
    pub spec: WebhookSpec,
    pub leaf: Cert,
}

impl UnmanagedObjects {
    /// There are none if the Service has opted out, or while a bundle may have changed unseen.
    pub(super) fn trusted_secrets(&self, defaults: &WebhookSpec, now: Unix) -> Vec<TrustedSecret> {
        let mut trusted = Vec::new();
        if self.service.has_opted_out()
            || self
                .targets
                .values()
                .any(|target| target.watch_error.is_some())
        {
            return trusted;
        }
        for (name, secret) in &self.secrets {
            if let Some(keys) = secret.key_names_of_pair(|chain| self.is_trusted(chain, now))
                && let Ok(pair) = secret.pair(&keys.cert, &keys.key)
            {
                let spec = WebhookSpec {
                    owner: Owner::Service(self.service.metadata.name.clone()),
                    signer: Signer::Unmanaged,
                    namespace: self.service.metadata.namespace.clone(),
                    secret: name.clone(),
                    keys,
                    ..defaults.clone()
                };
                trusted.push(TrustedSecret {
                    spec,
                    leaf: pair.cert().clone(),
                });
            }
        }
        trusted
    }

    /// Whether a wake could take `pod` from a chain that works to one that is refused. A wake
    /// refreshes all of its volumes, and it may serve from another Secret than `secret`.
    pub(super) fn would_break(
        &self,
        pod: &PodInfo,
        served: &Chain,
        secret: &str,
        now: Unix,
    ) -> bool {
        let is_refused_for_host = |chain: &Chain| {
            let mut hosts = self.entries().map(|entry| entry.destination.host());
            hosts.any(|host| chain.leaf().covers(&host)) && !self.is_trusted(chain, now)
        };
        let others = self
            .secrets
            .iter()
            .filter(|(name, _)| *name != secret && pod.mounts(name));
        let mut chains = others.filter_map(|(_, other)| other.usual_chain());
        self.is_trusted(served, now) && chains.any(is_refused_for_host)
    }

    /// Whether an entry accepts `served`, and would refuse `next` although that has its host name.
    pub(super) fn would_be_refused(&self, served: &Chain, next: &Chain, now: Unix) -> bool {
        self.entries().any(|entry| {
            next.leaf().covers(&entry.destination.host())
                && entry.vouches_for(served, now)
                && !entry.vouches_for(next, now)
        })
    }

    /// The view of a webhook with these settings. It lacks the Pods that a replica looks after.
    pub(super) fn view(&self, spec: &WebhookSpec) -> View {
        let mut pods = self.pods.clone();
        pods.retain(|pod| !pod.runs_replica_of(spec));
        let watched = WatchedObjects {
            serving: self
                .secrets
                .get(&spec.secret)
                .cloned()
                .map_or(Known::Unread, Known::Present),
            service: Known::Present(self.service.clone()),
            lease: self.lease.clone(),
            selected: Some(pods),
            workloads: self.workloads.clone(),
            ..WatchedObjects::default()
        };
        let mut view = project(spec, watched, None);
        // The entries are all this webhook's already, also those with a `url` that no flag names.
        for (id, target) in &self.targets {
            let known = Some(target.object.target.clone()).into();
            view.snapshot.targets.insert(
                id.clone(),
                TargetSlot {
                    known,
                    watch_error: None,
                },
            );
        }
        view
    }

    fn is_trusted(&self, chain: &Chain, now: Unix) -> bool {
        self.entries().any(|entry| entry.vouches_for(chain, now))
    }

    fn entries(&self) -> impl Iterator<Item = &Arc<Entry>> {
        self.targets
            .values()
            .flat_map(|target| &target.object.target.entries)
    }
}
