//! Finds a webhook's settings in the cluster from the name of its Service, for the commands that
//! are not given them.
//!
//! These sources are tried in order:
//!
//! 1. the flags that the controller has published on the Service;
//! 2. the flags that a leader has published in its Lease;
//! 3. the flags of a certkeel container in the Pod templates behind the Service;
//! 4. a guess from the mounted Secrets and from the targets that call the Service.

use std::sync::Arc;

use tokio::sync::{Notify, watch};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    api_error::ApiError,
    builder::Settings,
    cluster::{
        api::Api, connection::Connection, leases, lookup, watch_cache::WatchCaches,
        webhook_watcher::WebhookWatcher,
    },
    error::Error,
    model::{
        json::{pod, tls_files},
        kind::Kind,
        lease::{self, Lease},
        problem::{Cause, Problem},
        service::{MANAGED, Service},
        target_object::TargetObject,
        view::View,
    },
    settings::{Flags, TargetId, TargetKind, WebhookSpec, flags},
    verdict::summary::ManagedBy,
};

/// Every target in the cluster.
type AllTargets = Vec<(TargetKind, Arc<TargetObject>)>;

/// A connection to the cluster, and the name of the webhook to look for.
pub struct Discovery {
    pub api: Arc<Api>,
    caches: Arc<WatchCaches>,
    /// The spec from the command line: the Service, its namespace, and otherwise mostly defaults.
    given_spec: WebhookSpec,
    /// `--secret`, if the user gave it. Flags that were published for another Secret are ignored.
    given_secret: Option<String>,
    /// Set during a survey (`-A`), which lists the targets once for all of its webhooks.
    pub surveyed_targets: Option<Arc<AllTargets>>,
}

pub use Discovery as Asked; // SHIM

/// A webhook, as far as the cluster's objects describe it.
pub struct DiscoveredWebhook {
    pub spec: Arc<WebhookSpec>,
    /// Whether the spec comes from certkeel's own flags. Otherwise it is a guess.
    pub uses_certkeel: bool,
    /// The flags in its Lease or on its Service.
    published_flags: Option<Flags>,
    /// Whether its Service has the controller's label.
    is_labelled: bool,
}

/// Why [`Discovery::try_find`] failed.
pub enum FindError {
    /// A request failed, and a retry may succeed.
    Request(ApiError),
    /// The flags that were found are not valid, so a retry will not help.
    InvalidFlags(Error),
}

/// A [`WebhookWatcher`] and its task. The watches stop when this is dropped.
pub struct RunningWatcher {
    spec: Arc<WebhookSpec>,
    watcher: Arc<WebhookWatcher>,
    _task: AbortOnDropHandle<()>,
}

/// A webhook's flags, and what their source shows.
struct FoundFlags {
    flags: Flags,
    /// The flags are those of a leader, or of a certkeel container.
    uses_certkeel: bool,
    /// The controller keeps the Secret for a Certificate.
    is_certified: bool,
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

    /// Finds the webhook's settings. It succeeds even if nothing exists; see [`Self::why_absent`].
    pub async fn find(&self) -> Result<DiscoveredWebhook, Error> {
        self.try_find().await.map_err(|error| match error {
            FindError::Request(error) => error.into(),
            FindError::InvalidFlags(error) => error,
        })
    }

    /// Like [`Self::find`], for a caller that retries.
    pub async fn try_find(&self) -> Result<DiscoveredWebhook, FindError> {
        let service = none_if_refused(lookup::typed_service(&self.api, &self.given_spec).await)?;
        let on_service = service
            .as_ref()
            .and_then(|service| self.flags_on_service(service));
        let published_flags = match on_service {
            Some(flags) => Some(flags),
            None => self.flags_in_lease().await?,
        };
        let found = match &published_flags {
            Some(flags) => FoundFlags {
                flags: flags.clone(),
                uses_certkeel: true,
                is_certified: false,
            },
            None => self.infer_flags().await?,
        };

        let mut spec = self.checked_spec(found.flags).map_err(|error| {
            let message = format!("the webhook's own settings are wrong: {error}");
            FindError::InvalidFlags(Error::Cluster(message))
        })?;
        spec.reads_certificate_reports = found.is_certified;
        Ok(DiscoveredWebhook {
            spec: Arc::new(spec),
            uses_certkeel: found.uses_certkeel,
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
        if webhook.uses_certkeel || !webhook.spec.targets.is_empty() {
            return Ok(None);
        }
        if lookup::service(&self.api, &self.given_spec)
            .await?
            .is_some()
        {
            return Ok(None);
        }
        let namespace = &self.given_spec.namespace;
        let service = self.service_name();
        let message = match lookup::namespace(&self.api, namespace).await {
            Ok(None) => format!("namespace {namespace} does not exist: check -n"),
            _ => format!(
                "Service {service} does not exist in namespace {namespace}, and no entry calls it: check --service and -n"
            ),
        };
        Ok(Some(message))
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

    /// Watches everything that the webhook's leader would watch.
    pub fn start_watcher(&self, webhook: &DiscoveredWebhook) -> RunningWatcher {
        let watcher = WebhookWatcher::new(self.caches.clone(), webhook.spec.clone(), None);
        watcher.watch_leader_objects();
        let task = tokio::spawn(watcher.clone().run());
        RunningWatcher {
            spec: webhook.spec.clone(),
            watcher,
            _task: AbortOnDropHandle::new(task),
        }
    }

    // SHIM
    pub fn watch(&self, webhook: &DiscoveredWebhook) -> (Arc<WebhookWatcher>, RunningWatcher) {
        let running = self.start_watcher(webhook);
        (running.watcher.clone(), running)
    }

    /// Like [`Self::start_watcher`], and also watches for entries that call the webhook from a
    /// target that no flag names.
    pub fn start_watcher_on_all_targets(&self, webhook: &DiscoveredWebhook) -> RunningWatcher {
        let running = self.start_watcher(webhook);
        // A survey has judged every entry already, and must not list all CRDs again for each
        // webhook.
        if self.surveyed_targets.is_none() {
            running.watcher.watch_all_targets(&TargetKind::ALL);
        }
        running
    }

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

    fn service_name(&self) -> &str {
        self.given_spec.owner.name()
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

    /// The flags that the controller has published on the Service.
    fn flags_on_service(&self, service: &Service) -> Option<Flags> {
        let published = service.published_flags();
        published.filter(|flags| {
            flags.contains(flags::CONTROLLER.name) && self.matches_given_secret(flags)
        })
    }

    /// The flags that a leader has published in a Lease of the Service.
    async fn flags_in_lease(&self) -> Result<Option<Flags>, ApiError> {
        let namespace = &self.given_spec.namespace;
        let published = match leases::published(&self.api, namespace, self.service_name()).await {
            Ok(published) => published,
            // A user who may not list Leases may still get the one that is named after the Secret.
            Err(error) if error.is_refusal() => {
                let lease_ref = Kind::LEASE.named(namespace, &self.given_spec.secret);
                let lease = leases::read(&self.api, &lease_ref).await;
                let lease = self.none_if_refused_in_survey(lease)?;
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

    /// Works the flags out from the Pod templates, the Secret, and the targets that call the
    /// Service.
    async fn infer_flags(&self) -> Result<FoundFlags, ApiError> {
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

    /// The flags of a certkeel container or, without one, just the likeliest mounted Secret.
    async fn flags_in_pod_templates(&self) -> Result<FoundFlags, ApiError> {
        let service = lookup::service(&self.api, &self.given_spec).await;
        let service = self.none_if_refused_in_survey(service)?.unwrap_or_default();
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
            let secret = mounts.next().map(|mount| mount.secret);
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
        let secret = lookup::secret(&self.api, &self.given_spec.namespace, name).await;
        let Some(secret) = self.none_if_refused_in_survey(secret)? else {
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

    /// A survey goes on with what it may read, and reports the rest separately.
    fn none_if_refused_in_survey<T>(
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

impl DiscoveredWebhook {
    /// Who keeps the certificate.
    pub fn manager(&self) -> ManagedBy {
        if self.uses_certkeel {
            ManagedBy::Certkeel
        } else {
            ManagedBy::Other
        }
    }

    /// The problem to report if the Service has the controller's label and no controller serves it.
    pub fn missing_controller(&self) -> Option<Problem> {
        if !self.is_labelled || self.uses_certkeel {
            return None;
        }
        let message = format!(
            "Service {} has the label {MANAGED}, and no controller has taken it up: install one with `certkeel manifests`, \
             or add this namespace to its --namespaces",
            self.spec.owner.name()
        );
        Some(Problem::new(Cause::LeaseNotRenewed, "controller", message))
    }
}

impl RunningWatcher {
    /// The spec of the webhook that is watched.
    pub fn spec(&self) -> &WebhookSpec {
        &self.spec
    }

    /// The latest view, which may be incomplete.
    pub fn view(&self) -> Arc<View> {
        self.watcher.view()
    }

    /// The latest view, once every watch has answered.
    pub async fn complete_view(&self) -> Arc<View> {
        // The channel stays open while the watcher lives, so the wait cannot fail.
        let _ = self.subscribe().wait_for(|view| view.is_complete).await;
        self.view()
    }

    /// Receives each new view.
    pub fn subscribe(&self) -> watch::Receiver<Arc<View>> {
        self.watcher.subscribe()
    }
}

impl From<ApiError> for FindError {
    fn from(error: ApiError) -> Self {
        Self::Request(error)
    }
}

/// Treats an object that the user may not read as absent.
fn none_if_refused<T>(read: Result<Option<T>, ApiError>) -> Result<Option<T>, ApiError> {
    match read {
        Err(error) if error.is_refusal() => Ok(None),
        other => other,
    }
}
