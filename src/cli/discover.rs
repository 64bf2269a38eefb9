//! From a Service's name to the spec of its webhook.

use std::sync::Arc;

use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    Error, Settings,
    api_error::ApiError,
    cluster::{
        api::Api,
        connection::Connection,
        leases::{published, read},
        lookup,
        watch_cache::WatchCaches,
        webhook_watcher::WebhookWatcher,
    },
    model::{
        json::{pod, tls_files},
        kind::Kind,
        lease,
        lease::Lease,
        problem::{Cause, Problem},
        service::{MANAGED, Service},
        target_object::TargetObject,
    },
    settings::{Flags, TargetId, TargetKind, WebhookSpec, flags},
    verdict::summary::ManagedBy,
};

type AllTargets = Vec<(TargetKind, Arc<TargetObject>)>;

/// A connection, and the webhook that the user has named.
pub struct Asked {
    pub api: Arc<Api>,
    stores: Arc<WatchCaches>,
    spec: WebhookSpec,
    /// Only if the user gave it.
    pub secret: Option<String>,
    /// Every target, where one listing serves many webhooks.
    pub known_targets: Option<Arc<AllTargets>>,
}

/// A webhook, as far as the cluster tells of it.
pub struct Webhook {
    pub spec: Arc<WebhookSpec>,
    /// The flags in its Lease, or on its Service.
    published: Option<Flags>,
    pub uses_certkeel: bool,
    /// Its Service has the controller's label.
    is_labelled: bool,
}

/// A webhook's flags, and what their source shows.
struct Found {
    flags: Flags,
    /// The flags are those of a leader, or of a certkeel container.
    uses_certkeel: bool,
    /// The controller keeps the Secret for a Certificate.
    is_certified: bool,
}

impl Webhook {
    pub fn manager(&self) -> ManagedBy {
        if self.uses_certkeel {
            ManagedBy::Certkeel
        } else {
            ManagedBy::Other
        }
    }

    /// It waits for a controller that has not come.
    pub fn unclaimed(&self) -> Option<Problem> {
        let message = format!(
            "Service {} has the label {MANAGED}, and no controller has taken it up: install one with `certkeel manifests`, \
             or add this namespace to its --namespaces",
            self.spec.owner.name()
        );
        (self.is_labelled && !self.uses_certkeel)
            .then(|| Problem::new(Cause::LeaseNotRenewed, "controller", message))
    }
}

impl Asked {
    pub async fn connect(given: &Flags) -> Result<Self, Error> {
        let Settings {
            mut spec, process, ..
        } = Settings::from_flags(given)?;
        spec.check()?;
        let (api, default_namespace) = Api::connect(&process.connection).await?;
        if spec.namespace.is_empty() {
            spec.namespace = default_namespace;
        }
        Ok(Self {
            stores: WatchCaches::new(api.clone()),
            api,
            spec,
            secret: flags::SECRET.read(given)?,
            known_targets: None,
        })
    }

    /// For no webhook in particular.
    pub async fn connect_to_cluster(given: &Flags) -> Result<Self, Error> {
        let (api, _) = Api::connect(&Connection::Infer {
            context: flags::CONTEXT.read(given)?,
        })
        .await?;
        Ok(Self {
            stores: WatchCaches::new(api.clone()),
            api,
            spec: WebhookSpec::new("", ""),
            secret: None,
            known_targets: None,
        })
    }

    /// Another webhook, over the same connection.
    pub fn about(&self, namespace: &str, service: &str) -> Self {
        let (api, stores, known_targets) = (
            self.api.clone(),
            self.stores.clone(),
            self.known_targets.clone(),
        );
        Self {
            api,
            stores,
            spec: WebhookSpec::new(namespace, service),
            secret: None,
            known_targets,
        }
    }

    pub async fn targets_of(
        &self,
        kind: TargetKind,
        spec: &WebhookSpec,
    ) -> Result<Vec<TargetId>, ApiError> {
        let Some(known) = &self.known_targets else {
            return lookup::targets_of(&self.api, kind, spec).await;
        };
        let calling = known
            .iter()
            .filter(|(own, object)| *own == kind && !object.entries_for(spec).entries.is_empty());
        Ok(calling
            .map(|(_, object)| kind.named(&object.name))
            .collect())
    }

    /// Asks the Service and the Lease, then the Pod templates, and then looks for whatever points at the Service.
    pub async fn find(&self) -> Result<Webhook, Error> {
        self.try_find().await?
    }

    /// The outer error may pass, and the inner one will not.
    pub async fn try_find(&self) -> Result<Result<Webhook, Error>, ApiError> {
        let service = unless_refused(lookup::typed_service(&self.api, &self.spec).await)?;
        let is_labelled = service.as_ref().is_some_and(Service::is_managed);
        let published = match service.as_ref().and_then(|service| self.posted_on(service)) {
            Some(flags) => Some(flags),
            None => self.published().await?,
        };
        let Found {
            flags: mut found,
            uses_certkeel,
            is_certified,
        } = match &published {
            Some(flags) => Found {
                flags: flags.clone(),
                uses_certkeel: true,
                is_certified: false,
            },
            None => self.guess().await?,
        };
        // Of Services that share a leaf, the first stands for all.
        if !found.contains(flags::SHARED_WITH.name) {
            found.insert(flags::SERVICE.name, self.spec.owner.name());
        }
        flags::NAMESPACE.write(&mut found, Some(&self.spec.namespace));
        Ok(
            match WebhookSpec::from_flags(&found).and_then(|spec| spec.check().map(|()| spec)) {
                Ok(spec) => {
                    let spec = Arc::new(WebhookSpec {
                        reads_certificate_reports: is_certified,
                        ..spec
                    });
                    Ok(Webhook {
                        spec,
                        published,
                        uses_certkeel,
                        is_labelled,
                    })
                }
                Err(error) => Err(Error::Cluster(format!(
                    "the webhook's own settings are wrong: {error}"
                ))),
            },
        )
    }

    /// The spec in the Pod templates, which is newer than the leader's during a rollout.
    pub async fn rolled_out_spec(&self) -> Option<WebhookSpec> {
        let Found {
            flags: mut found,
            uses_certkeel,
            ..
        } = self.guess().await.ok()?;
        flags::NAMESPACE.write(&mut found, Some(&self.spec.namespace));
        if uses_certkeel {
            WebhookSpec::from_flags(&found).ok()
        } else {
            None
        }
    }

    /// Why there is nothing to show: a name is mistyped, or nothing is installed yet.
    pub async fn why_absent(&self, webhook: &Webhook) -> Result<Option<String>, ApiError> {
        let WebhookSpec { namespace, .. } = &self.spec;
        let service = self.spec.owner.name();
        if webhook.uses_certkeel
            || !webhook.spec.targets.is_empty()
            || lookup::service(&self.api, &self.spec).await?.is_some()
        {
            return Ok(None);
        }
        Ok(Some(match lookup::namespace(&self.api, namespace).await {
            Ok(None) => format!("namespace {namespace} does not exist: check -n"),
            _ => format!(
                "Service {service} does not exist in namespace {namespace}, and no entry calls it: check --service and -n"
            ),
        }))
    }

    /// Everything that a leader would watch, and the entries that no flag names. Views come until the handle is dropped.
    pub fn watch_with_unnamed(
        &self,
        webhook: &Webhook,
    ) -> (Arc<WebhookWatcher>, AbortOnDropHandle<()>) {
        let (watcher, watching) = self.watch(webhook);
        // A survey has judged every entry already, and must not list all CRDs again for each webhook.
        if self.known_targets.is_none() {
            watcher.watch_all_targets(&TargetKind::ALL);
        }
        (watcher, watching)
    }

    /// Everything that a leader would watch. Views come until the handle is dropped.
    pub fn watch(&self, webhook: &Webhook) -> (Arc<WebhookWatcher>, AbortOnDropHandle<()>) {
        let watcher = WebhookWatcher::new(self.stores.clone(), webhook.spec.clone(), None);
        watcher.watch_leader_objects();
        (
            watcher.clone(),
            AbortOnDropHandle::new(tokio::spawn(watcher.run())),
        )
    }

    /// Waits until a leader of the Service publishes other flags than those that `webhook` came from.
    pub async fn republished(&self, webhook: &Webhook) {
        let changed = Arc::new(Notify::new());
        let store = self.stores.watch::<Lease>(
            lease::of_service(&self.spec.namespace, self.spec.owner.name()),
            &changed,
        );
        let service = Kind::SERVICE.named(&self.spec.namespace, self.spec.owner.name());
        let service = self.stores.watch::<Service>(service.query(), &changed);
        loop {
            if !service.listing().has_answered() || !store.listing().has_answered() {
                changed.notified().await;
                continue;
            }
            let leases = store.listing().all().unwrap_or_default();
            let newest = lease::newest_flags(leases.iter().map(Arc::as_ref))
                .filter(|flags| self.is_meant(flags));
            let newest = service
                .listing()
                .single()
                .get()
                .and_then(|service| self.posted_on(service))
                .or(newest);
            if newest.is_some() && newest != webhook.published {
                return;
            }
            changed.notified().await;
        }
    }

    async fn published(&self) -> Result<Option<Flags>, ApiError> {
        let WebhookSpec {
            namespace, secret, ..
        } = &self.spec;
        let service = self.spec.owner.name();
        let published = match published(&self.api, namespace, service).await {
            Err(fault) if fault.is_refusal() => {
                let lease = read(&self.api, &Kind::LEASE.named(namespace, secret)).await;
                self.unless_surveying(lease)?
                    .and_then(|lease| lease.flags())
            }
            published => published?,
        };
        Ok(published.filter(|flags| self.is_meant(flags)))
    }

    fn posted_on(&self, service: &Service) -> Option<Flags> {
        service
            .published_flags()
            .filter(|flags| flags.contains(flags::CONTROLLER.name) && self.is_meant(flags))
    }

    /// A survey goes on with what it may read, and says what it may not.
    fn unless_surveying<T>(
        &self,
        read: Result<Option<T>, ApiError>,
    ) -> Result<Option<T>, ApiError> {
        if self.known_targets.is_some() {
            unless_refused(read)
        } else {
            read
        }
    }

    fn is_meant(&self, published: &Flags) -> bool {
        self.secret.is_none() || published.text(flags::SECRET.name) == self.secret.as_deref()
    }

    /// From the Pod templates, the Secret, and whatever points at the Service.
    async fn guess(&self) -> Result<Found, ApiError> {
        let Self { api, spec, .. } = self;
        let service = self
            .unless_surveying(lookup::service(api, spec).await)?
            .unwrap_or_default();
        let templates = lookup::templates(api, &spec.namespace, &service)
            .await
            .unwrap_or_default();
        let pods = || templates.iter().map(|template| &template["spec"]);
        let configured = pods()
            .flat_map(pod::containers)
            .find_map(|it| pod::certkeel_flags(it, spec.owner.name()));
        let uses_certkeel = configured.is_some();
        let mut found = configured.unwrap_or_default();
        found.retain(|_, text| pod::is_literal(text));
        if !uses_certkeel {
            let mut mounts = pods().flat_map(|pod| {
                pod::containers(pod).flat_map(|it| tls_files::likely_mounts(pod, it))
            });
            flags::SECRET.write(&mut found, mounts.next().map(|mount| mount.secret).as_ref());
        }
        flags::SECRET.write(&mut found, self.secret.as_ref());
        let name = found.text(flags::SECRET.name).unwrap_or(&spec.secret);
        let mut is_certified = false;
        if !uses_certkeel
            && let Some(secret) =
                self.unless_surveying(lookup::secret(api, &spec.namespace, name).await)?
        {
            is_certified = secret.is_certified();
            let keys = tls_files::layout_of(&secret.keys().collect::<Vec<_>>()).unwrap_or_default();
            flags::CERT_NAME.write(&mut found, &keys.cert);
            flags::KEY_NAME.write(&mut found, &keys.key);
            flags::CA_NAME.write(&mut found, &keys.ca);
        }
        if TargetKind::ALL
            .iter()
            .all(|kind| !found.contains(kind.flag().name))
        {
            for kind in TargetKind::ALL {
                for target in self.targets_of(kind, spec).await? {
                    found.append(kind.flag().name, &target.name);
                }
            }
        }
        Ok(Found {
            flags: found,
            uses_certkeel,
            is_certified,
        })
    }
}

fn unless_refused<T>(read: Result<Option<T>, ApiError>) -> Result<Option<T>, ApiError> {
    read.or_else(|fault| {
        if fault.is_refusal() {
            Ok(None)
        } else {
            Err(fault)
        }
    })
}
