//! Reads the flags that certkeel has published, on a Service or in a Lease.

use std::sync::Arc;

use tokio::sync::Notify;

use super::{
    discovery::{Discovery, none_if_refused},
    webhook::DiscoveredWebhook,
};
use crate::{
    api_error::ApiError,
    cluster::{leases, lookup},
    model::{
        json::container::services_named,
        kind::Kind,
        lease::{self, Lease},
        name::NamespacedName,
        service::Service,
    },
    settings::{Flags, flags},
};

impl Discovery {
    /// Waits until a leader publishes other flags than those that `webhook` was found with.
    pub async fn wait_for_new_flags(&self, webhook: &DiscoveredWebhook) {
        let namespace = &self.given_spec.namespace;
        let changed = Arc::new(Notify::new());
        let lease_query = lease::of_service(namespace, self.service_name());
        let lease_cache = self.caches.watch::<Lease>(lease_query, &changed);
        let service_query = Kind::SERVICE.named(namespace, self.service_name()).query();
        let service_cache = self.caches.watch::<Service>(service_query, &changed);
        loop {
            if service_cache.listing().has_answered() && lease_cache.listing().has_answered() {
                let leases = lease_cache.listing().all().unwrap_or_default();
                let in_lease = lease::newest_flags(leases.iter().map(Arc::as_ref))
                    .filter(|flags| self.matches_given_secret(flags));
                let service = service_cache.listing().single();
                let on_service = service
                    .get()
                    .and_then(|service| self.flags_on_service(service));
                let newest = on_service.or(in_lease);
                if newest.is_some() && newest != webhook.published_flags {
                    return;
                }
            }
            changed.notified().await;
        }
    }

    /// The flags that the controller has published on the Service.
    pub(super) fn flags_on_service(&self, service: &Service) -> Option<Flags> {
        let published = service.published_flags();
        published.filter(|flags| {
            flags.contains(flags::CONTROLLER.name) && self.matches_given_secret(flags)
        })
    }

    /// Keeps another Service only if its own settings name this Service and the same Secret. The
    /// first one that is kept becomes `service`, and the rest `shared-with`.
    ///
    /// Whoever edits one Service can forge its settings, and must not aim a command at another.
    pub(super) async fn without_unconfirmed_services(
        &self,
        published: &Flags,
    ) -> Result<Flags, ApiError> {
        let mut confirmed = Vec::new();
        for name in services_named(published) {
            if name == self.service_name() || self.confirms_sharing(name, published).await? {
                confirmed.push(name.to_owned());
            }
        }
        let mut flags = published.clone();
        if let Some((first, others)) = confirmed.split_first() {
            flags.retain(|flag, _| flag != flags::SHARED_WITH.name);
            flags.insert(flags::SERVICE.name, first);
            for other in others {
                flags.append(flags::SHARED_WITH.name, other);
            }
        }
        Ok(flags)
    }

    async fn confirms_sharing(&self, service: &str, published: &Flags) -> Result<bool, ApiError> {
        let name = NamespacedName::new(&self.given_spec.namespace, service);
        let service = none_if_refused(lookup::typed_service(&self.api, &name).await)?;
        let theirs = service
            .and_then(|service| service.published_flags())
            .unwrap_or_default();
        let names_this_service = services_named(&theirs).any(|name| name == self.service_name());
        Ok(names_this_service
            && theirs.text(flags::SECRET.name) == published.text(flags::SECRET.name))
    }

    /// The flags that a leader has published in a Lease of the Service.
    pub(super) async fn flags_in_lease(&self) -> Result<Option<Flags>, ApiError> {
        let namespace = &self.given_spec.namespace;
        let published = match leases::published(&self.api, namespace, self.service_name()).await {
            Ok(published) => published,
            // A user who may not list Leases may still get the one that is named after the Secret.
            Err(error) if error.is_refusal() => {
                let lease_ref = Kind::LEASE.named(namespace, &self.given_spec.secret);
                let lease = leases::read(&self.api, &lease_ref).await;
                let lease = self.none_if_refusal_is_tolerated(lease)?;
                lease.and_then(|lease| lease.flags())
            }
            Err(error) => return Err(error),
        };
        Ok(published.filter(|flags| self.matches_given_secret(flags)))
    }

    fn matches_given_secret(&self, published: &Flags) -> bool {
        match &self.given_secret {
            Some(secret) => published.text(flags::SECRET.name) == Some(secret.as_str()),
            None => true,
        }
    }
}
