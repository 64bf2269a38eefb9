//! What all tasks of the controller share.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use tokio::sync::watch;

use super::{options::ControllerOptions, pacer::NamespacePacer};
use crate::{
    cluster::{api::Api, watch_cache::WatchCaches},
    env::variable,
    model::{
        entry_ownership::EntryOwnership, kind::Kind, lease::PublishedStatus, name::NamespacedName,
    },
    plan::certificates::health::CertificateHealth,
    runtime::{
        announcer::Announcer, election::Candidate, metrics::Metrics, rollout_slots::RolloutSlots,
        state::SharedState,
    },
    settings::Flags,
    verdict::monitoring::{WebhookHealth, WebhookId},
};

/// One controller process.
pub struct Controller {
    /// The namespace of its Lease.
    pub namespace: String,
    pub pod_name: Option<String>,
    /// The flags that apply to every webhook, unless its annotations say otherwise.
    pub defaults: Flags,
    pub api: Arc<Api>,
    pub caches: Arc<WatchCaches>,
    pub candidate: Arc<Candidate>,
    pub rollout_slots: RolloutSlots,
    pub pacer: NamespacePacer,
    /// The labelled Services, for the health port. It is `None` until the cluster has been read.
    pub services: watch::Sender<Option<BTreeMap<NamespacedName, WebhookOutputs>>>,
    /// The Certificates, for the health port.
    pub certificates: watch::Sender<BTreeMap<NamespacedName, WebhookOutputs>>,
    /// The metrics of every Certificate, also of those that have no tasks.
    pub certificate_health: watch::Sender<BTreeMap<NamespacedName, CertificateHealth>>,
    /// The Secret that is kept for each labelled Service. The reconciler of Certificates reads it
    /// to choose who writes an entry that both have a claim on.
    pub labelled_secrets: watch::Sender<BTreeMap<NamespacedName, String>>,
    /// What that choice means for each such Service.
    pub labelled_entry_ownership: watch::Sender<BTreeMap<NamespacedName, EntryOwnership>>,
    /// The Secrets of the Certificates that have tasks, which need no assistance.
    pub certificate_secrets: watch::Sender<BTreeSet<NamespacedName>>,
    /// The verdict on every webhook. It is empty unless this process leads and monitors.
    pub webhook_health: watch::Sender<BTreeMap<WebhookId, WebhookHealth>>,
    /// It is `None` without `--certificates`.
    pub certificates_phase: watch::Sender<Option<CertificatesPhase>>,
}

/// Where the tasks of one webhook put what they find out. A clone shares them.
#[derive(Clone)]
pub struct WebhookOutputs {
    pub state: Arc<SharedState>,
    pub metrics: Arc<Metrics>,
    pub announcer: Arc<Announcer>,
}

/// Whether the controller serves Certificates at present.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CertificatesPhase {
    /// cert-manager's CRDs are not served yet.
    Starting,
    /// cert-manager itself may be running. The text completes "since".
    StandingBack(String),
    Serving,
}

impl Controller {
    pub fn new(api: Arc<Api>, namespace: String, options: &ControllerOptions) -> Self {
        let pod_name = variable("POD_NAME");
        let lease = Kind::LEASE.named(&namespace, options.lease_name());
        let status = PublishedStatus {
            service: options.lease_name().into(),
            flags: options.published_flags(),
            ..PublishedStatus::default()
        };
        let candidate = Candidate::new(lease, pod_name.as_deref(), status);
        let certificates_phase = if options.serves_certificates() {
            Some(CertificatesPhase::Starting)
        } else {
            None
        };
        Self {
            namespace,
            pod_name,
            defaults: options.defaults.clone(),
            caches: WatchCaches::new(api.clone()),
            api,
            candidate: Arc::new(candidate),
            rollout_slots: RolloutSlots::default(),
            pacer: NamespacePacer::default(),
            services: watch::Sender::default(),
            certificates: watch::Sender::default(),
            certificate_health: watch::Sender::default(),
            labelled_secrets: watch::Sender::default(),
            labelled_entry_ownership: watch::Sender::default(),
            certificate_secrets: watch::Sender::default(),
            webhook_health: watch::Sender::default(),
            certificates_phase: watch::Sender::new(certificates_phase),
        }
    }

    /// Whether this process holds the controller's Lease.
    pub fn is_leading(&self) -> bool {
        self.candidate.current_term(&self.api).is_some()
    }
}
