//! The four kinds of object with a `caBundle`.

use std::{sync::Arc, time::Duration};

use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    entry::{Destination, Entry},
    meta::{Meta, base64, unbase64},
    snapshot::ResourceVersion,
    target::Target,
    watched::Watched,
};
use crate::{
    api_error::ApiError,
    pki::{Cert, Name, bundle_from_pem, certs_to_pem},
    settings::{TargetId, TargetKind, WebhookSpec},
};
use std::collections::BTreeMap;

/// Any of the four kinds, with all of its entries. The rest, such as a CRD's schema, is skipped while parsing.
#[derive(Deserialize)]
#[serde(from = "RawTarget")]
pub struct TargetObject {
    pub name: String,
    pub target: Target,
    /// `NAMESPACE/NAME` of the Service for which the controller may fill the entries that have a `url`.
    pub claimed_by: Option<String>,
    pub source: Option<InjectionSource>,
}

/// Whose CAs an object asks cert-manager for, as `NAMESPACE/NAME`.
#[derive(Clone)]
pub enum InjectionSource {
    Certificate(String),
    Secret(String),
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawTarget {
    metadata: Meta,
    webhooks: Vec<Hook>,
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Hook {
    name: String,
    client_config: ClientConfig,
    failure_policy: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClientConfig {
    url: Option<String>,
    service: Option<ServiceRef>,
    ca_bundle: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ServiceRef {
    name: String,
    namespace: String,
    port: Option<u16>,
}

/// That of a CRD, or of an APIService.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    conversion: Conversion,
    service: Option<ServiceRef>,
    ca_bundle: Option<String>,
    #[serde(rename = "insecureSkipTLSVerify")]
    insecure: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Conversion {
    webhook: Option<Hook>,
}

impl InjectionSource {
    /// With both annotations, cainjector takes the Secret.
    fn of(metadata: &Meta) -> Option<Self> {
        let secret = metadata
            .annotation("cert-manager.io/inject-ca-from-secret")
            .map(|it| Self::Secret(it.into()));
        secret.or_else(|| {
            metadata
                .annotation("cert-manager.io/inject-ca-from")
                .map(|it| Self::Certificate(it.into()))
        })
    }
}

impl TargetObject {
    pub fn with_only(&self, entries: Vec<Arc<Entry>>) -> Self {
        let whole = Target {
            version: self.target.version.clone(),
            entries,
        };
        Self {
            name: self.name.clone(),
            target: whole,
            claimed_by: None,
            source: None,
        }
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        let (own, other) = (&self.target, &other.target);
        own.version == other.version
            && own
                .entries
                .iter()
                .map(Arc::as_ptr)
                .eq(other.entries.iter().map(Arc::as_ptr))
    }

    pub fn entries_for(&self, spec: &WebhookSpec) -> Target {
        // A Certificate is handed only the entries that are its own.
        if spec.owner.certificate().is_some() {
            return self.target.clone();
        }
        let is_claimed = || {
            spec.services()
                .any(|service| self.claimed_by == Some(format!("{}/{service}", spec.namespace)))
        };
        let is_ours = |entry: &&Arc<Entry>| match entry.destination {
            Destination::Url { .. } if spec.runner.is_controller() && !is_claimed() => false,
            _ => entry.destination.is(spec),
        };
        let entries = self
            .target
            .entries
            .iter()
            .filter(is_ours)
            .cloned()
            .collect();
        Target {
            version: self.target.version.clone(),
            entries,
        }
    }
}

impl Watched for TargetObject {
    fn after(self, before: Option<&Self>, now: Duration) -> Self {
        Self {
            target: self.target.after(before.map(|before| &before.target), now),
            ..self
        }
    }
}

impl From<RawTarget> for TargetObject {
    fn from(
        RawTarget {
            metadata,
            mut webhooks,
            spec,
        }: RawTarget,
    ) -> Self {
        webhooks.extend(spec.conversion.webhook);
        if spec.service.is_some() {
            let client_config = ClientConfig {
                url: None,
                service: spec.service,
                ca_bundle: spec.ca_bundle,
            };
            webhooks.push(Hook {
                client_config,
                ..Hook::default()
            });
        }
        let other_manager = metadata.other_manager("caBundle");
        let mut entries = Vec::new();
        for (
            index,
            Hook {
                name,
                client_config,
                failure_policy,
            },
        ) in webhooks.into_iter().enumerate()
        {
            let Some(destination) = client_config.destination() else {
                continue;
            };
            let cas = bundle_from_pem(&unbase64(
                client_config.ca_bundle.as_deref().unwrap_or_default(),
            ));
            let mut entry = Entry::new(name, index, destination, cas);
            entry.insecure = spec.insecure;
            entry.fails_open = failure_policy.as_deref() == Some("Ignore");
            entry.other_manager.clone_from(&other_manager);
            entries.push(Arc::new(entry));
        }
        Self {
            claimed_by: metadata
                .annotation(crate::model::labels::SERVICE)
                .map(|service| service.trim().to_owned()),
            source: InjectionSource::of(&metadata),
            name: metadata.name,
            target: Target {
                version: metadata.resource_version,
                entries,
            },
        }
    }
}

impl ClientConfig {
    fn destination(&self) -> Option<Destination> {
        if let Some(ServiceRef {
            name,
            namespace,
            port,
        }) = &self.service
        {
            let port = port.unwrap_or(443);
            return Some(Destination::Service {
                namespace: namespace.clone(),
                name: name.clone(),
                port,
            });
        }
        let url: http::Uri = self.url.as_ref()?.parse().ok()?;
        Some(Destination::Url {
            host: Name::from_host(url.host()?),
            port: url.port_u16().unwrap_or(443),
        })
    }
}

/// A JSON patch that sets these bundles, if the object is still at `version`.
pub fn patch(kind: TargetKind, version: &ResourceVersion, entries: &[(usize, Vec<Cert>)]) -> Value {
    let mut steps =
        vec![json!({"op": "replace", "path": "/metadata/resourceVersion", "value": version})];
    for (index, cas) in entries {
        let path = match kind {
            TargetKind::Validating | TargetKind::Mutating => {
                format!("/webhooks/{index}/clientConfig/caBundle")
            }
            TargetKind::Crd => "/spec/conversion/webhook/clientConfig/caBundle".into(),
            TargetKind::ApiService => "/spec/caBundle".into(),
        };
        steps.push(
            json!({"op": "add", "path": path, "value": base64(certs_to_pem(cas).as_bytes())}),
        );
    }
    // An APIService cannot have a bundle and be insecure.
    if kind == TargetKind::ApiService {
        steps.push(json!({"op": "add", "path": "/spec/insecureSkipTLSVerify", "value": false}));
    }
    steps.into()
}

/// Targets by kind and name.
pub type Targets = BTreeMap<TargetId, WatchedTarget>;

/// A target as last seen, and the state of the watch that it comes from.
#[derive(Clone)]
pub struct WatchedTarget {
    pub object: Arc<TargetObject>,
    /// Set while the watch fails. The object may then be out of date.
    pub watch_error: Option<ApiError>,
}
