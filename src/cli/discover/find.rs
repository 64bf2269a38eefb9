//! Builds a webhook's spec from the first source that has its flags.

use std::sync::Arc;

use super::{
    discovery::{Discovery, none_if_refused},
    inferred::FoundFlags,
    webhook::DiscoveredWebhook,
};
use crate::{
    api_error::ApiError,
    cluster::lookup,
    error::Error,
    model::{name::NamespacedName, service::Service},
    plan::services::annotations::annotated_flags,
    settings::{Flags, WebhookSpec, check_secret, flags},
    verdict::assessment::SpecSource,
};

/// Why [`Discovery::try_find`] failed.
pub enum FindError {
    /// A request failed, and a retry may succeed.
    Request(ApiError),
    /// The flags that were found are not valid, so a retry will not help.
    InvalidFlags(Error),
}

impl Discovery {
    /// Finds the webhook's settings. It succeeds even if nothing exists; see [`Self::why_absent`].
    pub async fn find(&self) -> Result<DiscoveredWebhook, Error> {
        self.try_find().await.map_err(|error| match error {
            FindError::Request(error) => error.into(),
            FindError::InvalidFlags(error) => error,
        })
    }

    /// Like [`Self::find`], for a caller that retries.
    pub async fn try_find(&self) -> Result<DiscoveredWebhook, FindError> {
        let name = NamespacedName::new(&self.given_spec.namespace, self.service_name());
        let service = lookup::typed_service(&self.api, &name).await;
        let service = none_if_refused(service)?;
        let on_service = service
            .as_ref()
            .and_then(|service| self.flags_on_service(service));
        let published_flags = match on_service {
            Some(flags) => Some(flags),
            None => self.flags_in_lease().await?,
        };
        let confirmed_flags = match &published_flags {
            Some(flags) if flags.contains(flags::CONTROLLER.name) => {
                Some(self.without_unconfirmed_services(flags).await?)
            }
            other => other.clone(),
        };
        let found = match &confirmed_flags {
            // The controller publishes no Secret for a Service that it has never served.
            Some(flags) if !flags.contains(flags::SECRET.name) => {
                let mut found = self.infer_flags().await?;
                let mut annotated = service.as_ref().map(annotated_flags).unwrap_or_default();
                annotated
                    .retain(|flag, name| flag == flags::SECRET.name && check_secret(name).is_ok());
                found.flags.overlay(annotated);
                found.flags.overlay(flags.clone());
                found.uses_certkeel = true;
                found
            }
            Some(flags) => FoundFlags {
                flags: flags.clone(),
                uses_certkeel: true,
                is_certified: false,
            },
            None => self.infer_flags().await?,
        };

        let source = if found.uses_certkeel {
            SpecSource::Certkeel
        } else if self.given_secret.is_some() {
            SpecSource::NamedSecret
        } else if found.flags.contains(flags::SECRET.name) {
            SpecSource::MountedSecret
        } else {
            SpecSource::NoSecret
        };
        let mut spec = self.checked_spec(found.flags).map_err(|error| {
            let message = format!("the webhook's own settings are wrong: {error}");
            FindError::InvalidFlags(Error::Cluster(message))
        })?;
        spec.reads_certificate_reports = found.is_certified;
        Ok(DiscoveredWebhook {
            spec: Arc::new(spec),
            source,
            published_flags,
            is_labelled: service.as_ref().is_some_and(Service::is_managed),
        })
    }

    /// The spec in the Pod templates, which is newer than the leader's during a rollout.
    ///
    /// It is `None` if the templates have no certkeel container, or cannot be read.
    pub async fn rolled_out_spec(&self) -> Option<WebhookSpec> {
        let mut found = self.infer_flags().await.ok()?;
        if !found.uses_certkeel {
            return None;
        }
        flags::NAMESPACE.write(&mut found.flags, Some(&self.given_spec.namespace));
        WebhookSpec::from_flags(&found.flags).ok()
    }

    /// A message for the user if the cluster has no trace of the webhook: a name is mistyped, or
    /// nothing is installed yet.
    pub async fn why_absent(
        &self,
        webhook: &DiscoveredWebhook,
    ) -> Result<Option<String>, ApiError> {
        if webhook.uses_certkeel() || !webhook.spec.targets.is_empty() {
            return Ok(None);
        }
        let existing_service = lookup::service(&self.api, &self.given_spec).await?;
        if existing_service.is_some() {
            return Ok(None);
        }
        let namespace = &self.given_spec.namespace;
        let service = self.service_name();
        let message = match lookup::namespace(&self.api, namespace).await {
            Ok(None) => format!("namespace {namespace} does not exist: check -n"),
            _ if !self.unlisted_kinds().is_empty() => format!(
                "Service {service} does not exist in namespace {namespace}: check --service and -n. \
                 Entries may call it, since these could not be listed: {}",
                self.unlisted_kinds().join("; ")
            ),
            _ => format!(
                "Service {service} does not exist in namespace {namespace}, and no entry calls it: check --service and -n"
            ),
        };
        Ok(Some(message))
    }

    /// Completes the flags that were found with the Service and its namespace, and checks them.
    fn checked_spec(&self, mut found: Flags) -> Result<WebhookSpec, Error> {
        // Where Services share a leaf, the flags name the first of them, which stands for all.
        if !found.contains(flags::SHARED_WITH.name) {
            found.insert(flags::SERVICE.name, self.service_name());
        }
        flags::NAMESPACE.write(&mut found, Some(&self.given_spec.namespace));
        let spec = WebhookSpec::from_flags(&found)?;
        spec.check()?;
        Ok(spec)
    }
}

impl From<ApiError> for FindError {
    fn from(error: ApiError) -> Self {
        Self::Request(error)
    }
}
