//! What the controller knows about one labelled Service.

use std::{collections::BTreeMap, sync::Arc};

use super::annotations::{annotated_flags, published_flags};
use crate::{
    model::{
        known::Known,
        pod::{self, PodInfo},
        secret::Secret,
        service::Service,
    },
    settings::{Flags, check_secret, flags, is_subdomain},
};

/// Each costs a watch, so with more mounted Secrets than this the Service must name its own.
pub const MAX_MOUNTED_SECRETS: usize = 32;

/// A labelled Service, with the objects that its assignment depends on.
pub struct LabelledService {
    pub service: Arc<Service>,
    /// The Pods that it selects.
    pub pods: Vec<Arc<PodInfo>>,
    /// All Pods of the namespace while there is a sign of a sidecar among them, and otherwise none.
    pub namespace_pods: Vec<Arc<PodInfo>>,
    /// The Secrets that [`secrets_to_read`](Self::secrets_to_read) names.
    pub secrets: BTreeMap<String, Known<Secret>>,
    /// The flags in the Lease that a sidecar has left behind.
    pub inherited: Flags,
    /// Whether some target has an entry that calls it.
    pub is_called: bool,
}

impl LabelledService {
    pub fn name(&self) -> &str {
        &self.service.metadata.name
    }

    /// The Secret that the Service names, or else all that its Pods mount. The Secret that it had
    /// before is read too, because a wrong annotation leaves that one in use.
    pub fn secrets_to_read(&self) -> Vec<String> {
        let mut names = match self.named_secret() {
            Some(name) => vec![name],
            None => self.mounted_secrets(),
        };
        if names.len() > MAX_MOUNTED_SECRETS {
            names.clear();
        }
        if let Some(previous) = published_flags(&self.service).text(flags::SECRET.name) {
            names.push(previous.to_owned());
        }
        names.retain(|name| check_secret(name).is_ok());
        names
    }

    /// The user's CA, and the CA Secret of each empty or missing Secret, which shows whom that was
    /// made for. Call it once those of [`secrets_to_read`](Self::secrets_to_read) have been read.
    pub fn ca_secrets_to_read(&self) -> Vec<String> {
        let mut names = Vec::from_iter(self.flag(flags::CA_SECRET.name));
        names.retain(|name| is_subdomain(name, 253));
        for (name, secret) in &self.secrets {
            if secret.is_read() && !secret.get().is_some_and(Secret::holds_data) {
                names.push(format!("{name}-ca"));
            }
        }
        names
    }

    /// Whether some Pod runs a sidecar for this Service or for the Secret `secret_name`. If this
    /// Service borrows that Secret, a sidecar for the Service that lends it counts too.
    pub fn has_sidecar(&self, secret_name: Option<&str>) -> bool {
        let mut services = vec![self.name()];
        if let Some(secret) = secret_name.and_then(|name| self.secret(name))
            && secret.lists(self.name())
        {
            services.extend(secret.made_for());
        }
        let namespace = &self.service.metadata.namespace;
        let runs_sidecar = |pod: &Arc<PodInfo>| {
            let mut services = services.iter();
            services.any(|service| pod.runs_replica(namespace, service, secret_name))
        };
        self.pods
            .iter()
            .chain(&self.namespace_pods)
            .any(runs_sidecar)
    }

    /// Whether a Secret that was made for another Service allows this one to use it. The Pods of
    /// that other Service may run a sidecar.
    pub fn borrows_a_secret(&self) -> bool {
        let mut secrets = self.secrets.values().filter_map(Known::get);
        secrets.any(|secret| {
            let is_made_for_another = secret.made_for().is_some_and(|other| other != self.name());
            is_made_for_another && secret.lists(self.name())
        })
    }

    /// The Secret of that name, if it has been read and exists.
    pub(super) fn secret(&self, name: &str) -> Option<&Secret> {
        self.secrets.get(name)?.get()
    }

    /// The Secret that an annotation names, or else the one that the controller or a sidecar used.
    pub(super) fn named_secret(&self) -> Option<String> {
        self.flag(flags::SECRET.name)
    }

    /// A flag's value in an annotation, or else the one that the controller or a sidecar used.
    fn flag(&self, name: &str) -> Option<String> {
        let annotated = annotated_flags(&self.service);
        let published = published_flags(&self.service);
        [&annotated, &published, &self.inherited]
            .into_iter()
            .filter_map(|source| source.text(name))
            .find(|text| !text.is_empty())
            .map(String::from)
    }

    pub(super) fn mounted_secrets(&self) -> Vec<String> {
        pod::mounted_secrets(&self.pods)
    }
}
