//! The connection to the cluster, and the list of its targets.

use std::sync::Arc;

use crate::{
    api_error::ApiError,
    builder::Settings,
    cluster::{api::Api, connection::Connection, lookup, watch_cache::WatchCaches},
    error::Error,
    model::{
        kind::Kind,
        target_object::{TargetObject, Targets, WatchedTarget},
    },
    settings::{Flags, TargetId, TargetKind, WebhookSpec, flags},
};

/// Every target in the cluster that has an entry.
#[derive(Default)]
struct ListedTargets {
    objects: Vec<(TargetKind, Arc<TargetObject>)>,
    /// The kinds that the user may not list, each with the error.
    unlisted_kinds: Vec<String>,
}

/// A connection to the cluster, and the name of the webhook to look for.
pub struct Discovery {
    pub api: Arc<Api>,
    pub caches: Arc<WatchCaches>,
    /// The spec from the command line: the Service, its namespace, and otherwise mostly defaults.
    pub(super) given_spec: WebhookSpec,
    /// `--secret`, if the user gave it. Flags that were published for another Secret are ignored.
    pub(super) given_secret: Option<String>,
    /// Set by [`Self::list_targets`].
    targets: Option<Arc<ListedTargets>>,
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
            targets: None,
        })
    }

    /// Connects to the cluster with no webhook in mind. Name one with [`Self::for_service`].
    pub async fn connect_to_cluster(given: &Flags) -> Result<Self, Error> {
        let connection = Connection::Infer {
            context: flags::CONTEXT.read(given)?,
        };
        let (api, default_namespace) = Api::connect(&connection).await?;
        let namespace = flags::NAMESPACE.read(given)?.unwrap_or(default_namespace);
        Ok(Self {
            caches: WatchCaches::new(api.clone()),
            api,
            given_spec: WebhookSpec::new(&namespace, ""),
            given_secret: None,
            targets: None,
        })
    }

    /// Looks for another webhook over the same connection.
    pub fn for_service(&self, namespace: &str, service: &str) -> Self {
        Self {
            api: self.api.clone(),
            caches: self.caches.clone(),
            given_spec: WebhookSpec::new(namespace, service),
            given_secret: None,
            targets: self.targets.clone(),
        }
    }

    /// Lists the targets once for all later reads. From then on, an object that the user may not
    /// read counts as absent, because the caller reports by itself what it could not check.
    pub async fn list_targets(&mut self) -> Result<(), ApiError> {
        let mut targets = ListedTargets::default();
        for kind in TargetKind::ALL {
            match lookup::all_targets(&self.api, kind).await {
                Ok(objects) => targets
                    .objects
                    .extend(objects.into_iter().map(|object| (kind, object))),
                Err(error) if error.is_refusal() => {
                    targets
                        .unlisted_kinds
                        .push(format!("{}: {error}", Kind::from(kind).plural));
                }
                Err(error) => return Err(error),
            }
        }
        self.targets = Some(Arc::new(targets));
        Ok(())
    }

    /// What [`Self::list_targets`] has found.
    pub fn listed_targets(&self) -> impl Iterator<Item = (TargetId, &Arc<TargetObject>)> {
        let objects = self.targets.iter().flat_map(|targets| &targets.objects);
        objects.map(|(kind, object)| (kind.named(&object.name), object))
    }

    /// The same, in the form that the controller's decisions take.
    pub fn targets(&self) -> Targets {
        let mut targets = Targets::new();
        for (id, object) in self.listed_targets() {
            let target = WatchedTarget {
                object: object.clone(),
                watch_error: None,
            };
            targets.insert(id, target);
        }
        targets
    }

    /// `-n`, or else the namespace of the connection.
    pub fn namespace(&self) -> &str {
        &self.given_spec.namespace
    }

    /// The kinds that [`Self::list_targets`] could not list, each with the error.
    pub fn unlisted_kinds(&self) -> &[String] {
        self.targets
            .as_ref()
            .map_or(&[], |targets| &targets.unlisted_kinds)
    }

    /// The targets of this kind that have an entry that calls the webhook.
    pub async fn targets_of(
        &self,
        kind: TargetKind,
        spec: &WebhookSpec,
    ) -> Result<Vec<TargetId>, ApiError> {
        let Some(all_targets) = &self.targets else {
            return lookup::targets_of(&self.api, kind, spec).await;
        };
        let mut calling = Vec::new();
        for (target_kind, target) in &all_targets.objects {
            if *target_kind == kind && !target.entries_for(spec).entries.is_empty() {
                calling.push(kind.named(&target.name));
            }
        }
        Ok(calling)
    }

    pub(super) fn service_name(&self) -> &str {
        self.given_spec.owner.name()
    }

    /// `status` and `doctor` go on with what they may read. The commands that write do not.
    pub(super) fn none_if_refusal_is_tolerated<T>(
        &self,
        read: Result<Option<T>, ApiError>,
    ) -> Result<Option<T>, ApiError> {
        if self.targets.is_some() {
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
