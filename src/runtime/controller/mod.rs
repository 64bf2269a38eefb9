//! One process for the webhooks of a whole cluster. It runs the sidecar's leader for each, and stands in for its replicas.

mod certificates;
mod chores;
mod deliver;
mod directory;
pub mod limiter;
mod pods;
mod site;
mod webhook;
mod witness;

use std::{collections::BTreeMap, net::SocketAddr, sync::Arc};

use tokio::{
    sync::{Notify, watch},
    task::JoinSet,
};

use super::{
    election::Candidate,
    health::{Health, server},
    restart,
};
use crate::{
    Error,
    cluster::{
        api::Api, catalog::Catalog, connection::Connection, permissions, watch_cache::WatchCaches,
    },
    env::variable,
    model::{
        kind::Kind,
        lease,
        lease::PublishedStatus,
        rbac::{
            RbacRule, explain, for_certificates, for_controller, for_served_certificates,
            for_served_namespace,
        },
    },
    net,
    plan::certificates::CertificateScope,
    settings::{Flags, Runner, WebhookSpec, check_label, flags},
};

/// A namespace, and a Service or a Certificate.
type Key = (String, String);

/// The flags of `certkeel controller`.
pub struct ControllerOptions {
    connection: Connection,
    namespace: Option<String>,
    /// Empty for all.
    namespaces: Vec<String>,
    /// With `--certificates`.
    resource_namespace: Option<String>,
    health_addr: SocketAddr,
    defaults: Flags,
}

/// What all of its tasks share.
struct Controller {
    namespace: String,
    pod_name: Option<String>,
    defaults: Flags,
    api: Arc<Api>,
    stores: Arc<WatchCaches>,
    candidate: Arc<Candidate>,
    places: restart::RolloutSlots,
    /// `None` until the cluster has been read.
    webhooks: watch::Sender<Option<BTreeMap<Key, Arc<Health>>>>,
    certificates: watch::Sender<BTreeMap<Key, Arc<Health>>>,
    /// `None` without `--certificates`.
    certificates_state: watch::Sender<Option<certificates::State>>,
}

impl ControllerOptions {
    pub fn from_flags(given: &Flags) -> Result<Self, Error> {
        let mut defaults = given.clone();
        defaults.retain(|name, _| {
            flags::CONTROLLER_DEFAULTS
                .iter()
                .any(|flag| flag.describe().name == name)
        });
        flags::RESTART_AFTER.write(&mut defaults, &flags::CONTROLLER_RESTART_AFTER.read(given)?);
        usual_spec(&defaults)?.check()?;
        let namespace = flags::OWN_NAMESPACE
            .read(given)?
            .or_else(|| variable("POD_NAMESPACE"));
        namespace
            .iter()
            .try_for_each(|name| check_label(flags::OWN_NAMESPACE.name, name))?;
        Ok(Self {
            connection: Connection::Infer {
                context: flags::CONTEXT.read(given)?,
            },
            namespace,
            namespaces: served_namespaces(given)?,
            resource_namespace: resource_namespace(given)?,
            health_addr: flags::HEALTH_ADDR.read(given)?,
            defaults,
        })
    }
}

/// That of a Service without annotations.
fn usual_spec(defaults: &Flags) -> Result<WebhookSpec, Error> {
    let mut sample = defaults.clone();
    flags::SERVICE.write(&mut sample, Some(&"sample".to_owned()));
    WebhookSpec::from_flags(&sample)
}

/// `--namespaces`, checked, sorted and without repeats.
pub fn served_namespaces(given: &Flags) -> Result<Vec<String>, Error> {
    let mut namespaces = flags::NAMESPACES.read(given)?;
    namespaces
        .iter()
        .try_for_each(|name| check_label(flags::NAMESPACES.name, name))?;
    namespaces.sort();
    namespaces.dedup();
    Ok(namespaces)
}

/// Where the CAs of ClusterIssuers are, or `None` without `--certificates`.
pub fn resource_namespace(given: &Flags) -> Result<Option<String>, Error> {
    let flag = &flags::CLUSTER_RESOURCE_NAMESPACE;
    let namespace = flag.read(given)?;
    check_label(flag.name, &namespace)?;
    match flags::CERTIFICATES.read(given)? {
        false if given.contains(flag.name) => Err(Error::flag(
            flag.name,
            &namespace,
            "it needs --certificates",
        )),
        is_on => Ok(is_on.then_some(namespace)),
    }
}

/// Runs until `stop` ends, and then hands the Lease on.
pub async fn run(options: ControllerOptions, stop: impl Future<Output = ()>) -> Result<(), Error> {
    let (api, default_namespace) = Api::connect(&options.connection).await?;
    let listener = net::listen(flags::HEALTH_ADDR.name, options.health_addr).await?;
    let namespace = options.namespace.unwrap_or(default_namespace);
    let pod_name = variable("POD_NAME");
    let posting = PublishedStatus {
        service: lease::CONTROLLER.into(),
        ..PublishedStatus::default()
    };
    let usual = WebhookSpec {
        runner: Runner::Controller(namespace.clone()),
        ..usual_spec(&options.defaults)?
    };
    let namespaces = options.namespaces.clone();
    let scope = options
        .resource_namespace
        .map(|resource_namespace| CertificateScope {
            namespaces,
            resource_namespace,
            defaults: usual,
        });
    let controller = Arc::new(Controller {
        candidate: Arc::new(Candidate::new(
            Kind::LEASE.named(&namespace, lease::CONTROLLER),
            pod_name.as_deref(),
            posting,
        )),
        namespace,
        pod_name,
        defaults: options.defaults,
        stores: WatchCaches::new(api.clone()),
        api: api.clone(),
        places: restart::RolloutSlots::default(),
        webhooks: watch::Sender::default(),
        certificates: watch::Sender::default(),
        certificates_state: watch::Sender::new(
            scope.as_ref().map(|_| certificates::State::Starting),
        ),
    });
    let mut tasks = JoinSet::new();
    tasks.spawn(server::serve(listener, controller.clone()));
    tasks.spawn(api.clone().keep_time(controller.candidate.lease.clone()));
    let work = async {
        let changed = Arc::new(Notify::new());
        let catalog = Arc::new(Catalog::watch(
            &controller.stores,
            &options.namespaces,
            &changed,
        ));
        controller
            .check_permissions(&options.namespaces, &catalog)
            .await?;
        if let Some(scope) = scope {
            tasks.spawn(certificates::run(controller.clone(), scope));
        }
        tokio::select! {
            () = controller.candidate.stand(&api, &controller.stores) => {}
            () = controller.log_tenures() => {}
            () = directory::run(&controller, catalog, changed) => {}
            _ = tasks.join_next() => {}
        }
        Err(Error::Local(
            "a task of certkeel has ended, which is a bug; restart the process".into(),
        ))
    };
    let result = tokio::select! {
        result = work => result,
        () = stop => Ok(()),
    };
    controller.candidate.release(&api, None).await;
    result
}

impl Controller {
    async fn check_permissions(
        &self,
        namespaces: &[String],
        catalog: &Catalog,
    ) -> Result<(), Error> {
        let (mut rules, mut served) = (for_controller(), for_served_namespace());
        if self.certificates_state.borrow().is_some() {
            rules.extend(for_certificates());
            served.extend(for_served_certificates());
        }
        if namespaces.is_empty() {
            let everywhere = |rule: RbacRule| RbacRule {
                kind: rule.kind.cluster_wide(),
                ..rule
            };
            rules.extend(served.iter().cloned().map(everywhere));
        }
        permissions::check_at_start(&self.api, &self.namespace, rules, || {
            catalog.targets_by_service().is_some()
        })
        .await?;
        // A namespace that is yet to be made must not stop the others.
        for namespace in namespaces {
            let (api, namespace, served) = (self.api.clone(), namespace.clone(), served.clone());
            tokio::spawn(async move {
                let missing = permissions::missing_for_us(&api, &namespace, served).await;
                let explained = explain(&missing.unwrap_or_default(), &namespace);
                explained.lines().for_each(|line| {
                    tracing::warn!("in namespace {namespace}, the controller {line}")
                });
            });
        }
        Ok(())
    }

    async fn log_tenures(&self) {
        loop {
            let since = self.candidate.elected(&self.api).await;
            tracing::info!(
                "{} holds Lease {}",
                self.candidate.identity,
                lease::CONTROLLER
            );
            self.candidate.deposed(&self.api, since).await;
            tracing::warn!(
                "no longer the leader: the Lease was taken, or could not be renewed in time"
            );
        }
    }
}
