//! Pods, and which of them count for a webhook.

use std::{collections::BTreeMap, net::IpAddr, sync::Arc};

use serde::Deserialize;
use serde_json::Value;

use super::{
    counted_pod::{CountedPod, Termination},
    json::{Json, pod},
    meta::{FORMAT_KEY, Meta},
    pod_report,
    pod_report::PodReport,
    watched::Watched,
    workload::WorkloadId,
};
use crate::{
    clock::{Unix, parse_rfc3339},
    pki::{Chain, Fingerprint, Name},
    settings::{WebhookSpec, flags},
};

/// Any Pod.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "RawPod")]
pub struct PodInfo {
    pub name: String,
    pub labels: BTreeMap<String, String>,
    /// It is on a node and has not ended.
    pub may_serve: bool,
    pub ended: bool,
    pub created: Unix,
    pub termination: Option<Termination>,
    pub ready: bool,
    /// Why a container does not run.
    pub waiting_reason: Option<String>,
    pub workload: Option<WorkloadId>,
    pub service_account: String,
    pub addresses: Vec<IpAddr>,
    pub is_marked: bool,
    pub reports: Vec<PodReport>,
    first_release_report: Option<Chain>,
    /// The Secrets of its volumes, each with the keys that `items` names.
    pub secrets: BTreeMap<String, Vec<String>>,
    /// It has ports of the node, so its successor cannot start beside it.
    pub uses_host_ports: bool,
    /// The Services for which its containers run certkeel, as far as their flags and variables tell.
    runs_certkeel_for: Vec<String>,
    containers: Vec<Container>,
}

#[derive(Clone, Debug)]
struct Container {
    name: String,
    ports: Vec<ContainerPort>,
    command_line: Fingerprint,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerPort {
    name: String,
    container_port: u16,
    host_port: u16,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawPod {
    metadata: Meta,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: String,
    service_account_name: String,
    host_network: bool,
    init_containers: Vec<RawContainer>,
    containers: Vec<RawContainer>,
    volumes: Vec<Value>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawContainer {
    name: String,
    image: String,
    command: Vec<String>,
    args: Vec<String>,
    env: Vec<Value>,
    ports: Vec<ContainerPort>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: String,
    #[serde(rename = "podIPs")]
    addresses: Vec<Value>,
    conditions: Vec<Value>,
    init_container_statuses: Vec<ContainerStatus>,
    container_statuses: Vec<ContainerStatus>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ContainerStatus {
    state: Value,
}

/// Rule 2: the Service's Pods, and those of `namespace` that serve this Secret's leaves all the same.
pub fn counted(
    spec: &WebhookSpec,
    ports: &[&Value],
    selected: &[Arc<PodInfo>],
    namespace: &[Arc<PodInfo>],
) -> Vec<Arc<PodInfo>> {
    let outsiders = namespace
        .iter()
        .filter(|member| selected.iter().all(|other| other.name != member.name));
    let outsiders = outsiders.filter(|member| member.serves_from_outside(spec, ports, selected));
    selected
        .iter()
        .chain(outsiders)
        .filter(|member| member.may_serve)
        .cloned()
        .collect()
}

pub fn as_seen_by(spec: &WebhookSpec, members: &[Arc<PodInfo>]) -> Vec<Arc<CountedPod>> {
    members
        .iter()
        .flat_map(|member| member.counted_for(spec))
        .map(Arc::new)
        .collect()
}

impl PodInfo {
    /// One for each report that concerns the webhook, and never none.
    pub fn counted_for(&self, spec: &WebhookSpec) -> Vec<CountedPod> {
        let bare = CountedPod {
            name: self.name.clone(),
            termination: self.termination,
            ..CountedPod::default()
        };
        // Nobody keeps the controller's reports current once it has let go of the webhook.
        let is_kept = |report: &&PodReport| {
            let is_observed = spec.reads_certificate_reports && report.details.for_certificate;
            !report.details.by_controller
                || report.is_by(spec)
                || is_observed && report.secret == spec.secret
        };
        let kept = || self.reports.iter().filter(is_kept);
        let mut reports: Vec<&PodReport> = kept()
            .filter(|report| report.secret == spec.secret)
            .collect();
        if reports.is_empty() {
            // A revision with another --secret.
            reports.extend(kept().filter(|report| report.owner == spec.owner.name()));
        }
        let reported = |report: &PodReport| CountedPod {
            runs_certkeel: true,
            serves: report.serves.clone(),
            details: Some(report.details.clone()),
            ..bare.clone()
        };
        match (reports.is_empty(), self.reports.is_empty()) {
            (false, _) => reports.into_iter().map(reported).collect(),
            (true, true) => {
                vec![CountedPod {
                    runs_certkeel: self.is_marked,
                    serves: self.first_release_report.clone(),
                    ..bare
                }]
            }
            (true, false) => vec![bare],
        }
    }

    /// What it reports for the webhook, if anything.
    pub fn serves(&self, spec: &WebhookSpec) -> Option<Chain> {
        self.counted_for(spec)
            .into_iter()
            .find_map(|pod| pod.serves)
    }

    /// It gets calls if the Service selects it.
    pub fn takes_calls(&self) -> bool {
        self.ready && self.may_serve && self.termination.is_none()
    }

    pub fn mounts(&self, secret: &str) -> bool {
        self.secrets.contains_key(secret)
    }

    /// Whether a sidecar or the library runs here for this Service or its Secret, or is about to.
    pub fn runs_replica(&self, namespace: &str, service: &str, secret: Option<&str>) -> bool {
        let host = Name::Dns(format!("{service}.{namespace}.svc"));
        let mut reports = self
            .reports
            .iter()
            .filter(|report| !report.details.by_controller);
        let says_so = reports
            .any(|report| report.owner == service || Some(report.secret.as_str()) == secret)
            || self
                .first_release_report
                .as_ref()
                .is_some_and(|chain| chain.leaf().covers(&host));
        !self.ended && (says_so || self.runs_certkeel_for.iter().any(|named| named == service))
    }

    /// The number of the port that a Service's `targetPort` means here.
    pub fn port(&self, target: &Value) -> Option<u16> {
        let mut declared = self
            .containers
            .iter()
            .flat_map(|container| &container.ports);
        let named = || {
            declared
                .find(|port| *target == port.name)
                .map(|port| port.container_port)
        };
        target
            .as_u64()
            .and_then(|number| number.try_into().ok())
            .or_else(named)
    }

    fn serves_from_outside(
        &self,
        spec: &WebhookSpec,
        ports: &[&Value],
        selected: &[Arc<Self>],
    ) -> bool {
        let host = Name::Dns(spec.host());
        let says_so = self
            .reports
            .iter()
            .any(|report| report.secret == spec.secret)
            || self
                .first_release_report
                .as_ref()
                .is_some_and(|chain| chain.leaf().covers(&host));
        says_so
            || self.mounts(&spec.secret)
                && selected.iter().any(|other| self.resembles(other, ports))
    }

    /// Whether it has the container and the port with which `selected` serves. Gatekeeper's audit lacks the port.
    fn resembles(&self, selected: &Self, ports: &[&Value]) -> bool {
        let has = |container: &Container, port: u16| {
            container.ports.iter().any(|it| it.container_port == port)
        };
        let twin = |container: &Container| {
            self.containers
                .iter()
                .find(|own| own.name == container.name)
        };
        ports
            .iter()
            .filter_map(|target| selected.port(target))
            .any(|port| {
                match selected
                    .containers
                    .iter()
                    .find(|container| has(container, port))
                {
                    Some(serving) => twin(serving).is_some_and(|own| has(own, port)),
                    // Declaring ports is optional, and then only the command line can tell.
                    None => selected
                        .containers
                        .iter()
                        .any(|it| twin(it).is_some_and(|own| own.command_line == it.command_line)),
                }
            })
    }
}

impl From<RawPod> for PodInfo {
    fn from(
        RawPod {
            metadata,
            spec,
            status,
        }: RawPod,
    ) -> Self {
        let ended = matches!(status.phase.as_str(), "Succeeded" | "Failed");
        let containers = status
            .init_container_statuses
            .iter()
            .chain(&status.container_statuses);
        let reasons = containers.map(|container| &container.state["waiting"]["reason"]);
        let unscheduled = status
            .conditions
            .iter()
            .filter(|it| it["type"] == "PodScheduled")
            .map(|it| &it["reason"]);
        let deadline = metadata
            .deletion_timestamp
            .as_deref()
            .and_then(parse_rfc3339);
        let grace = metadata.deletion_grace_period_seconds.unwrap_or(0);
        Self {
            may_serve: !ended && !spec.node_name.is_empty(),
            ended,
            created: metadata
                .creation_timestamp
                .as_deref()
                .and_then(parse_rfc3339)
                .unwrap_or(0),
            uses_host_ports: spec.host_network
                || spec
                    .containers
                    .iter()
                    .flat_map(|it| &it.ports)
                    .any(|port| port.host_port != 0),
            runs_certkeel_for: spec
                .init_containers
                .iter()
                .chain(&spec.containers)
                .flat_map(RawContainer::certkeel_services)
                .collect(),
            termination: deadline.map(|deadline| Termination {
                since: deadline.saturating_sub(grace),
                deadline,
            }),
            ready: status
                .conditions
                .iter()
                .any(|it| it["type"] == "Ready" && it["status"] == "True"),
            waiting_reason: reasons
                .chain(unscheduled)
                .find_map(Value::as_str)
                .map(crate::text::sanitize),
            workload: WorkloadId::of(&metadata),
            service_account: spec.service_account_name,
            addresses: status
                .addresses
                .iter()
                .filter_map(|address| address["ip"].as_str()?.parse().ok())
                .collect(),
            is_marked: metadata.annotation(FORMAT_KEY).is_some(),
            reports: PodReport::all_in(&metadata),
            first_release_report: pod_report::legacy_served_chain(&metadata),
            secrets: spec.volumes.iter().flat_map(secrets_of).collect(),
            containers: spec.containers.into_iter().map(Container::from).collect(),
            name: metadata.name,
            labels: metadata.labels,
        }
    }
}

impl RawContainer {
    fn certkeel_services(&self) -> Vec<String> {
        let container = serde_json::json!({"name": self.name, "image": self.image, "command": self.command, "args": self.args, "env": self.env});
        let found = pod::any_certkeel_flags(&container).unwrap_or_default();
        let lists = [flags::SERVICE.name, flags::SHARED_WITH.name]
            .into_iter()
            .filter_map(|flag| found.text(flag));
        lists
            .flat_map(|list| list.split(','))
            .map(String::from)
            .collect()
    }
}

impl From<RawContainer> for Container {
    fn from(raw: RawContainer) -> Self {
        let command_line = Fingerprint::of([raw.command, raw.args].concat().join("\0").as_bytes());
        Self {
            name: raw.name,
            ports: raw.ports,
            command_line,
        }
    }
}

impl Watched for PodInfo {}

fn secrets_of(volume: &Value) -> Vec<(String, Vec<String>)> {
    let projected = volume["projected"]["sources"]
        .items()
        .iter()
        .map(|source| (&source["secret"], "name"));
    let keys = |source: &Value| {
        source["items"]
            .items()
            .iter()
            .map(|item| item["key"].text().to_owned())
            .collect()
    };
    let sources = projected.chain([(&volume["secret"], "secretName")]);
    sources
        .filter_map(|(source, field)| Some((source[field].as_str()?.to_owned(), keys(source))))
        .collect()
}
