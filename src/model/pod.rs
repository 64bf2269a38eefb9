//! A parsed Pod, and which Pods count for a webhook.
//!
//! A Pod *counts* if it may serve the leaves of the webhook's Secret. An old CA stays in the
//! bundles until every Pod that counts has reported the present leaf.

use std::{collections::BTreeMap, net::IpAddr, sync::Arc};

use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    counted_pod::{CountedPod, Termination},
    json::{
        Json,
        container::{any_certkeel_flags, services_named},
        volume::secret_sources,
    },
    limits,
    meta::{FORMAT_KEY, Meta},
    pod_report::{PodReport, legacy_served_chain},
    watched::{MAX_VALUES, Watched},
    workload::WorkloadId,
};
use crate::{
    clock::{Unix, parse_rfc3339},
    pki::{Chain, Fingerprint, Name},
    settings::WebhookSpec,
    text::sanitize,
};

const MAX_LABELS: usize = 256;
const MAX_REPORT_BYTES: usize = 128 << 10;

/// What certkeel keeps of any Pod.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "PodJson")]
pub struct PodInfo {
    pub name: String,
    pub labels: BTreeMap<String, String>,
    /// It is on a node and has not ended.
    pub may_serve: bool,
    /// Its phase is `Succeeded` or `Failed`.
    pub ended: bool,
    pub created: Unix,
    pub termination: Option<Termination>,
    pub ready: bool,
    /// Why a container is waiting, or else why the Pod is not scheduled.
    pub waiting_reason: Option<String>,
    pub workload: Option<WorkloadId>,
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    pub service_account: String,
    pub addresses: Vec<IpAddr>,
    /// It has the format annotation, so some release of certkeel has written to it.
    pub is_marked: bool,
    /// The reports in its annotations, for any webhook.
    pub reports: Vec<PodReport>,
    /// The chain in the `serves` annotation, which is all that release `da3bfa1` reports.
    legacy_chain: Option<Chain>,
    /// The Secrets of its volumes, each with the keys that `items` names.
    pub secrets: BTreeMap<String, Vec<String>>,
    /// It binds ports of the node, so its replacement cannot start beside it.
    pub uses_host_ports: bool,
    /// The Services for which its containers run certkeel, as far as their flags and variables
    /// tell.
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    runs_certkeel_for: Vec<String>,
    /// Without the init containers.
    containers: Vec<ContainerInfo>,
    /// The ports of its native sidecars, which a `targetPort` may name too.
    sidecar_ports: Vec<ContainerPortJson>,
}

/// The Pods that count for a webhook: those that the Service has `selected`, and those of the
/// `namespace` that serve the Secret's leaves without being selected.
///
/// `target_ports` are the Service's `targetPort`s that the entries reach.
pub fn counted(
    spec: &WebhookSpec,
    target_ports: &[&Value],
    selected: &[Arc<PodInfo>],
    namespace: &[Arc<PodInfo>],
) -> Vec<Arc<PodInfo>> {
    let is_selected = |pod: &PodInfo| selected.iter().any(|other| other.name == pod.name);
    let unselected = namespace
        .iter()
        .filter(|pod| !is_selected(pod) && pod.serves_unselected(spec, target_ports, selected));
    selected
        .iter()
        .chain(unselected)
        .filter(|pod| pod.may_serve)
        .cloned()
        .collect()
}

/// The Secrets that these Pods mount, sorted and without repeats. Ended Pods do not count.
#[cfg(feature = "cli")]
pub fn mounted_secrets(pods: &[Arc<PodInfo>]) -> Vec<String> {
    let live_pods = pods.iter().filter(|pod| !pod.ended);
    let mut names: Vec<String> = live_pods
        .flat_map(|pod| pod.secrets.keys())
        .cloned()
        .collect();
    names.sort();
    names.dedup();
    names
}

/// Converts the Pods that count to the form that a snapshot holds.
pub fn as_seen_by(spec: &WebhookSpec, pods: &[Arc<PodInfo>]) -> Vec<Arc<CountedPod>> {
    pods.iter()
        .flat_map(|pod| pod.counted_for(spec))
        .map(Arc::new)
        .collect()
}

impl PodInfo {
    /// One [`CountedPod`] for each report that concerns the webhook, or a single one if none does.
    pub fn counted_for(&self, spec: &WebhookSpec) -> Vec<CountedPod> {
        let unreported = CountedPod {
            name: self.name.clone(),
            termination: self.termination,
            ..CountedPod::default()
        };
        if self.reports.is_empty() {
            // If certkeel runs here at all, it may be release `da3bfa1`.
            return vec![CountedPod {
                runs_certkeel: self.is_marked,
                serves: self.legacy_chain.clone(),
                ..unreported
            }];
        }
        let reports = self.reports_for(spec);
        if reports.is_empty() {
            return vec![unreported];
        }
        let with_report = |report: &PodReport| CountedPod {
            runs_certkeel: true,
            serves: report.serves.clone(),
            details: Some(report.details.clone()),
            ..unreported.clone()
        };
        reports.into_iter().map(with_report).collect()
    }

    /// The chain that it reports for the webhook, if any.
    pub fn serves(&self, spec: &WebhookSpec) -> Option<Chain> {
        self.counted_for(spec)
            .into_iter()
            .find_map(|pod| pod.serves)
    }

    /// Whether a Service that selects it would send it requests.
    pub fn takes_calls(&self) -> bool {
        self.ready && self.may_serve && self.termination.is_none()
    }

    /// Whether one of its volumes refers to the Secret.
    pub fn mounts(&self, secret: &str) -> bool {
        self.secrets.contains_key(secret)
    }

    /// Whether a sidecar or the library runs here for this Service or its Secret, or is about to.
    #[cfg(feature = "cli")]
    pub fn runs_replica(&self, namespace: &str, service: &str, secret: Option<&str>) -> bool {
        if self.ended {
            return false;
        }
        let is_from_replica = |report: &PodReport| {
            let is_for_webhook = report.owner == service || Some(report.secret.as_str()) == secret;
            is_for_webhook && !report.details.by_controller
        };
        let host = Name::Dns(format!("{service}.{namespace}.svc"));
        self.reports.iter().any(is_from_replica)
            || self.legacy_chain_covers(&host)
            || self.runs_certkeel_for.iter().any(|name| name == service)
    }

    /// Whether it runs a sidecar or the library for the webhook with this spec.
    #[cfg(feature = "cli")]
    pub fn runs_replica_of(&self, spec: &WebhookSpec) -> bool {
        self.runs_replica(&spec.namespace, spec.owner.name(), Some(&spec.secret))
    }

    /// The port number that a Service's `targetPort`, a number or a name, means in this Pod.
    pub fn port(&self, target_port: &Value) -> Option<u16> {
        if let Some(number) = target_port.as_u64() {
            return number.try_into().ok();
        }
        let containers = self.containers.iter();
        let declared = containers.flat_map(|container| &container.ports);
        let mut declared = declared.chain(&self.sidecar_ports);
        let named = declared.find(|port| *target_port == port.name && port.is_tcp())?;
        Some(named.container_port)
    }

    /// The reports about the webhook's Secret, or else those about its Service or Certificate.
    fn reports_for(&self, spec: &WebhookSpec) -> Vec<&PodReport> {
        let maintained = || {
            let reports = self.reports.iter();
            reports.filter(|report| is_maintained(report, spec))
        };
        let for_secret: Vec<&PodReport> = maintained()
            .filter(|report| report.secret == spec.secret)
            .collect();
        if !for_secret.is_empty() {
            return for_secret;
        }
        // The Pod may belong to a revision with another `--secret`.
        maintained()
            .filter(|report| report.owner == spec.owner.name())
            .collect()
    }

    fn legacy_chain_covers(&self, host: &Name) -> bool {
        self.legacy_chain
            .as_ref()
            .is_some_and(|chain| chain.leaf().covers(host))
    }

    /// Whether this Pod, which the Service does not select, serves the Secret's leaves anyway.
    fn serves_unselected(
        &self,
        spec: &WebhookSpec,
        target_ports: &[&Value],
        selected: &[Arc<Self>],
    ) -> bool {
        let reports_on_secret = self
            .reports
            .iter()
            .any(|report| report.secret == spec.secret);
        if reports_on_secret || self.legacy_chain_covers(&Name::Dns(spec.host())) {
            return true;
        }
        self.mounts(&spec.secret) && selected.iter().any(|pod| self.resembles(pod, target_ports))
    }

    /// Whether it has the container and the port with which `selected` serves the webhook.
    ///
    /// Mounting the Secret is not enough: Gatekeeper's audit Pod mounts it, but lacks the port.
    fn resembles(&self, selected: &Self, target_ports: &[&Value]) -> bool {
        target_ports
            .iter()
            .filter_map(|target_port| selected.port(target_port))
            .any(|port| self.resembles_on_port(selected, port))
    }

    fn resembles_on_port(&self, selected: &Self, port: u16) -> bool {
        let containers = &selected.containers;
        if let Some(serving) = containers.iter().find(|container| container.declares(port)) {
            let own = self.container(&serving.name);
            return own.is_some_and(|own| own.declares(port));
        }
        // Declaring ports is optional. Without them, only the command lines can be compared.
        containers.iter().any(|container| {
            let own = self.container(&container.name);
            own.is_some_and(|own| own.command_line == container.command_line)
        })
    }

    fn container(&self, name: &str) -> Option<&ContainerInfo> {
        self.containers
            .iter()
            .find(|container| container.name == name)
    }
}

impl Watched for PodInfo {
    const IS_SHARED: bool = true;

    fn read(json: &str) -> Result<Self, String> {
        let pod: PodJson = limits::parse_within(json, MAX_VALUES)?;
        limits::check_count(pod.metadata.labels.len(), MAX_LABELS, "labels")?;
        let annotations = pod.metadata.annotations.iter();
        let own = annotations.filter(|(key, _)| key.starts_with("certkeel.io/"));
        let own_bytes = own.map(|(_, text)| text.len()).sum();
        limits::check_count(
            own_bytes,
            MAX_REPORT_BYTES,
            "bytes in annotations under certkeel.io/",
        )?;
        Ok(pod.into())
    }
}

/// Whether someone still keeps a report up to date. The controller's reports stay on the Pods, and
/// go stale, once it has stopped managing the webhook.
fn is_maintained(report: &PodReport, spec: &WebhookSpec) -> bool {
    let is_for_followed_certificate = spec.reads_certificate_reports
        && report.details.for_certificate
        && report.secret == spec.secret;
    !report.details.by_controller || report.is_by(spec) || is_for_followed_certificate
}

#[derive(Clone, Debug)]
struct ContainerInfo {
    name: String,
    ports: Vec<ContainerPortJson>,
    /// A digest of `command` and `args`, which are only ever compared.
    command_line: Fingerprint,
}

impl ContainerInfo {
    fn declares(&self, port: u16) -> bool {
        self.ports
            .iter()
            .any(|declared| declared.container_port == port)
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PodJson {
    metadata: Meta,
    spec: PodSpecJson,
    status: PodStatusJson,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodSpecJson {
    node_name: String,
    service_account_name: String,
    host_network: bool,
    init_containers: Vec<ContainerJson>,
    containers: Vec<ContainerJson>,
    volumes: Vec<Value>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerJson {
    name: String,
    image: String,
    command: Vec<String>,
    args: Vec<String>,
    env: Vec<Value>,
    restart_policy: String,
    ports: Vec<ContainerPortJson>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerPortJson {
    name: String,
    container_port: u16,
    host_port: u16,
    protocol: String,
}

impl ContainerPortJson {
    fn is_tcp(&self) -> bool {
        self.protocol.is_empty() || self.protocol == "TCP"
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodStatusJson {
    phase: String,
    #[serde(rename = "podIPs")]
    pod_ips: Vec<Value>,
    conditions: Vec<Value>,
    init_container_statuses: Vec<ContainerStatusJson>,
    container_statuses: Vec<ContainerStatusJson>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ContainerStatusJson {
    state: Value,
}

impl From<PodJson> for PodInfo {
    fn from(pod: PodJson) -> Self {
        let PodJson {
            metadata,
            spec,
            status,
        } = pod;
        let ended = matches!(status.phase.as_str(), "Succeeded" | "Failed");
        let created = metadata.creation_timestamp.as_deref();
        Self {
            may_serve: !ended && !spec.node_name.is_empty(),
            ended,
            created: created.and_then(parse_rfc3339).unwrap_or(0),
            termination: termination_of(&metadata),
            ready: status.is_ready(),
            waiting_reason: status.waiting_reason(),
            addresses: status.addresses(),
            workload: WorkloadId::of(&metadata),
            is_marked: metadata.annotation(FORMAT_KEY).is_some(),
            reports: PodReport::all_in(&metadata),
            legacy_chain: legacy_served_chain(&metadata),
            secrets: spec.secrets(),
            uses_host_ports: spec.uses_host_ports(),
            runs_certkeel_for: spec.certkeel_services(),
            sidecar_ports: spec.sidecar_ports(),
            service_account: spec.service_account_name,
            containers: spec.containers.into_iter().map(Into::into).collect(),
            name: metadata.name,
            labels: metadata.labels,
        }
    }
}

impl From<ContainerJson> for ContainerInfo {
    fn from(container: ContainerJson) -> Self {
        let words = [container.command, container.args].concat();
        Self {
            name: container.name,
            ports: container.ports,
            command_line: Fingerprint::of(words.join("\0").as_bytes()),
        }
    }
}

impl PodSpecJson {
    fn secrets(&self) -> BTreeMap<String, Vec<String>> {
        let mut secrets = BTreeMap::new();
        for source in self.volumes.iter().flat_map(secret_sources) {
            let items = source.items.iter();
            let keys = items.map(|item| item["key"].text().to_owned()).collect();
            secrets.insert(source.name.to_owned(), keys);
        }
        secrets
    }

    fn sidecar_ports(&self) -> Vec<ContainerPortJson> {
        let mut ports = Vec::new();
        for container in &self.init_containers {
            if container.restart_policy == "Always" {
                ports.extend_from_slice(&container.ports);
            }
        }
        ports
    }

    fn uses_host_ports(&self) -> bool {
        let mut ports = self
            .containers
            .iter()
            .flat_map(|container| &container.ports);
        self.host_network || ports.any(|port| port.host_port != 0)
    }

    fn certkeel_services(&self) -> Vec<String> {
        let mut services = Vec::new();
        for container in self.init_containers.iter().chain(&self.containers) {
            let untyped = json!({
                "name": container.name,
                "image": container.image,
                "command": container.command,
                "args": container.args,
                "env": container.env,
            });
            if let Some(flags) = any_certkeel_flags(&untyped) {
                services.extend(services_named(&flags).map(String::from));
            }
        }
        services
    }
}

impl PodStatusJson {
    fn is_ready(&self) -> bool {
        self.conditions
            .iter()
            .any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
    }

    fn waiting_reason(&self) -> Option<String> {
        let container_reasons = self
            .init_container_statuses
            .iter()
            .chain(&self.container_statuses)
            .map(|container| &container.state["waiting"]["reason"]);
        let scheduler_reasons = self
            .conditions
            .iter()
            .filter(|condition| condition["type"] == "PodScheduled")
            .map(|condition| &condition["reason"]);
        let mut reasons = container_reasons.chain(scheduler_reasons);
        reasons.find_map(Value::as_str).map(sanitize)
    }

    fn addresses(&self) -> Vec<IpAddr> {
        self.pod_ips
            .iter()
            .filter_map(|address| address["ip"].as_str()?.parse().ok())
            .collect()
    }
}

/// A Pod's `deletionTimestamp` is the end of its grace period, and not the time of the request.
fn termination_of(pod: &Meta) -> Option<Termination> {
    let deadline = parse_rfc3339(pod.deletion_timestamp.as_deref()?)?;
    let grace_period = pod.deletion_grace_period_seconds.unwrap_or(0);
    Some(Termination {
        since: deadline.saturating_sub(grace_period),
        deadline,
    })
}
