//! The connection to the cluster, and the reads that differ between one webhook and a survey.

use std::sync::Arc;

use crate::{
    api_error::ApiError,
    builder::Settings,
    cluster::{api::Api, connection::Connection, lookup, watch_cache::WatchCaches},
    error::Error,
    model::target_object::TargetObject,
    settings::{Flags, TargetId, TargetKind, WebhookSpec, flags},
};

/// Every target in the cluster.
type AllTargets = Vec<(TargetKind, Arc<TargetObject>)>;

/// A connection to the cluster, and the name of the webhook to look for.
pub struct Discovery {
    pub api: Arc<Api>,
    pub(super) caches: Arc<WatchCaches>,
    /// The spec from the command line: the Service, its namespace, and otherwise mostly defaults.
    pub(super) given_spec: WebhookSpec,
    /// `--secret`, if the user gave it. Flags that were published for another Secret are ignored.
    pub(super) given_secret: Option<String>,
    /// Set during a survey (`-A`), which lists the targets once for all of its webhooks.
    pub surveyed_targets: Option<Arc<AllTargets>>,
}

impl Discovery {
    /// Connects to the cluster, to look for the webhook that `--service` and `-n` name.
    pub async fn connect(given: &Flags) -> Result<Self, Error> {
        let settings = Settings::from_flags(given)?;
        let mut spec = settings.spec;
        spec.check()?;
        let (api, default_namespace) = Api::connect(&settings.process.connection).await?;
        if spec.namespace.is_empty() {
            spec.namespace = default_namespace;
        }
        Ok(Self {
            caches: WatchCaches::new(api.clone()),
            api,
            given_spec: spec,
            given_secret: flags::SECRET.read(given)?,
            surveyed_targets: None,
        })
    }

    /// Connects to the cluster with no webhook in mind. Name one with [`Self::for_service`].
    pub async fn connect_to_cluster(given: &Flags) -> Result<Self, Error> {
        let connection = Connection::Infer {
            context: flags::CONTEXT.read(given)?,
        };
        let (api, _) = Api::connect(&connection).await?;
        Ok(Self {
            caches: WatchCaches::new(api.clone()),
            api,
            given_spec: WebhookSpec::new("", ""),
            given_secret: None,
            surveyed_targets: None,
        })
    }

    /// Looks for another webhook over the same connection.
    pub fn for_service(&self, namespace: &str, service: &str) -> Self {
        Self {
            api: self.api.clone(),
            caches: self.caches.clone(),
            given_spec: WebhookSpec::new(namespace, service),
            given_secret: None,
            surveyed_targets: self.surveyed_targets.clone(),
        }
    }

    /// The targets of this kind that have an entry that calls the webhook.
    pub async fn targets_of(
        &self,
        kind: TargetKind,
        spec: &WebhookSpec,
    ) -> Result<Vec<TargetId>, ApiError> {
        let Some(all_targets) = &self.surveyed_targets else {
            return lookup::targets_of(&self.api, kind, spec).await;
        };
        let mut calling = Vec::new();
        for (target_kind, target) in all_targets.iter() {
            if *target_kind == kind && !target.entries_for(spec).entries.is_empty() {
                calling.push(kind.named(&target.name));
            }
        }
        Ok(calling)
    }

    pub(super) fn service_name(&self) -> &str {
        self.given_spec.owner.name()
    }

    /// A survey goes on with what it may read, and reports the rest separately.
    pub(super) fn none_if_refused_in_survey<T>(
        &self,
        read: Result<Option<T>, ApiError>,
    ) -> Result<Option<T>, ApiError> {
        if self.surveyed_targets.is_some() {
            none_if_refused(read)
        } else {
            read
        }
    }
}

/// Treats an object that the user may not read as absent.
pub(super) fn none_if_refused<T>(read: Result<Option<T>, ApiError>) -> Result<Option<T>, ApiError> {
    match read {
        Err(error) if error.is_refusal() => Ok(None),
        other => other,
    }
}
