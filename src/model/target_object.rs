//! The JSON of the four kinds of object that have a `caBundle`: how it is parsed, and patched.

#[cfg(feature = "cli")]
use std::collections::BTreeMap;
use std::{sync::Arc, time::Duration};

use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    entry::{Destination, Entry},
    labels,
    meta::{Meta, ResourceVersion, base64, unbase64},
    pod_hook::PodHook,
    target::Target,
    watched::Watched,
};
#[cfg(feature = "cli")]
use crate::{api_error::ApiError, settings::TargetId};
use crate::{
    pki::{Cert, Name, bundle_from_pem, certs_to_pem},
    settings::{TargetKind, WebhookSpec},
};

/// The port that the API server calls if an entry names none.
const HTTPS_PORT: u16 = 443;

/// Targets by kind and name.
#[cfg(feature = "cli")]
pub type Targets = BTreeMap<TargetId, WatchedTarget>;

/// A target as last seen, and the state of the watch that it comes from.
#[cfg(feature = "cli")]
#[derive(Clone)]
pub struct WatchedTarget {
    pub object: Arc<TargetObject>,
    /// Set while the watch fails. The object may then be out of date.
    pub watch_error: Option<ApiError>,
}

/// A webhook configuration, a CRD or an APIService, with all of its entries, whoever they call.
/// Everything else, such as a CRD's schema, is skipped while parsing.
#[derive(Deserialize)]
#[serde(from = "TargetJson")]
pub struct TargetObject {
    pub name: String,
    pub target: Target,
    /// `NAMESPACE/NAME` of the Service for which the controller may fill the entries that have a
    /// `url`. It comes from the annotation `certkeel.io/service`.
    pub claimed_by: Option<String>,
    /// Where the object asks cert-manager's cainjector to take its CAs from.
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    pub source: Option<InjectionSource>,
}

/// One of cainjector's annotations. A name should be `NAMESPACE/NAME`, and is not checked here.
#[derive(Clone)]
pub enum InjectionSource {
    /// `cert-manager.io/inject-ca-from`.
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    Certificate(String),
    /// `cert-manager.io/inject-ca-from-secret`.
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    Secret(String),
    /// `cert-manager.io/inject-apiserver-ca`, which certkeel does not follow.
    ApiServer,
}

impl TargetObject {
    /// The entries that belong to the webhook of `spec`.
    pub fn entries_for(&self, spec: &WebhookSpec) -> Target {
        // The controller's spec for a Certificate names no Service, and it gets only its own
        // entries in the first place.
        if spec.services().next().is_none() {
            return self.target.clone();
        }
        let mut target = self.target.clone();
        target.entries.retain(|entry| self.belongs_to(entry, spec));
        target
    }

    /// A copy that has only these entries, and none of the annotations.
    #[cfg(feature = "cli")]
    pub fn with_only(&self, entries: Vec<Arc<Entry>>) -> Self {
        Self {
            name: self.name.clone(),
            target: Target {
                version: self.target.version.clone(),
                entries,
            },
            claimed_by: None,
            source: None,
        }
    }

    /// Whether both have the same version and the very same entries, compared by pointer.
    #[cfg(feature = "cli")]
    pub fn is_same_as(&self, other: &Self) -> bool {
        let own_entries = self.target.entries.iter().map(Arc::as_ptr);
        let other_entries = other.target.entries.iter().map(Arc::as_ptr);
        self.target.version == other.target.version && own_entries.eq(other_entries)
    }

    fn belongs_to(&self, entry: &Entry, spec: &WebhookSpec) -> bool {
        // Whoever may annotate a Service can ask for any host name. So the controller fills an
        // entry with a `url` only if the target names that Service.
        let has_url = matches!(entry.destination, Destination::Url { .. });
        if has_url && spec.runner.is_controller() && !self.is_claimed_by(spec) {
            return false;
        }
        entry.destination.is(spec)
    }

    fn is_claimed_by(&self, spec: &WebhookSpec) -> bool {
        spec.services()
            .any(|service| self.claimed_by == Some(format!("{}/{service}", spec.namespace)))
    }
}

impl Watched for TargetObject {
    /// Only administrators write targets, and a CRD's schema is skipped however large it is.
    fn read(json: &str) -> Result<Self, String> {
        super::limits::parse_any_size(json)
    }

    fn after(self, before: Option<&Self>, now: Duration) -> Self {
        Self {
            target: self.target.after(before.map(|before| &before.target), now),
            ..self
        }
    }
}

/// Whether nothing has changed between the two.
#[cfg(feature = "cli")]
pub fn are_same_targets(left: &Targets, right: &Targets) -> bool {
    let mut pairs = left.values().zip(right.values());
    left.keys().eq(right.keys())
        && pairs.all(|(left, right)| {
            left.object.is_same_as(&right.object) && left.watch_error == right.watch_error
        })
}

/// A JSON patch that sets bundles, and fails unless the object is still at `version`. Each of
/// `bundles` is the index of an entry, with the CAs that it gets.
pub fn patch(kind: TargetKind, version: &ResourceVersion, bundles: &[(usize, Vec<Cert>)]) -> Value {
    let mut operations =
        vec![json!({"op": "replace", "path": "/metadata/resourceVersion", "value": version})];
    for (index, cas) in bundles {
        let path = match kind {
            TargetKind::Validating | TargetKind::Mutating => {
                format!("/webhooks/{index}/clientConfig/caBundle")
            }
            TargetKind::Crd => "/spec/conversion/webhook/clientConfig/caBundle".into(),
            TargetKind::ApiService => "/spec/caBundle".into(),
        };
        let bundle = base64(certs_to_pem(cas).as_bytes());
        operations.push(json!({"op": "add", "path": path, "value": bundle}));
    }
    // The API server refuses an APIService that has a bundle and also skips verification.
    if kind == TargetKind::ApiService {
        let path = "/spec/insecureSkipTLSVerify";
        operations.push(json!({"op": "add", "path": path, "value": false}));
    }
    operations.into()
}

/// The fields of all four kinds together. Each kind leaves those of the others empty.
#[derive(Default, Deserialize)]
#[serde(default)]
struct TargetJson {
    metadata: Meta,
    webhooks: Vec<WebhookJson>,
    spec: TargetSpecJson,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WebhookJson {
    name: String,
    client_config: ClientConfigJson,
    failure_policy: Option<String>,
    rules: Vec<Value>,
    namespace_selector: Value,
    object_selector: Value,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClientConfigJson {
    url: Option<String>,
    service: Option<ServiceReferenceJson>,
    ca_bundle: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ServiceReferenceJson {
    name: String,
    namespace: String,
    port: Option<u16>,
}

/// `conversion` is a CRD's, and the other fields are an APIService's.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct TargetSpecJson {
    conversion: ConversionJson,
    service: Option<ServiceReferenceJson>,
    ca_bundle: Option<String>,
    #[serde(rename = "insecureSkipTLSVerify")]
    insecure: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ConversionJson {
    webhook: Option<WebhookJson>,
}

impl From<TargetJson> for TargetObject {
    fn from(json: TargetJson) -> Self {
        let metadata = json.metadata;
        let insecure = json.spec.insecure;
        let mut webhooks = json.webhooks;
        webhooks.extend(json.spec.into_webhooks());

        let other_manager = metadata.other_manager("caBundle");
        let mut entries = Vec::new();
        for (index, webhook) in webhooks.into_iter().enumerate() {
            let Some(mut entry) = webhook.into_entry(index) else {
                continue;
            };
            entry.insecure = insecure;
            entry.is_reapplied = metadata.belongs_to_a_release();
            entry.other_manager.clone_from(&other_manager);
            entries.push(Arc::new(entry));
        }

        let claimed_by = metadata.annotation(labels::SERVICE);
        Self {
            claimed_by: claimed_by.map(|service| service.trim().to_owned()),
            source: InjectionSource::of(&metadata),
            name: metadata.name,
            target: Target {
                version: metadata.resource_version,
                entries,
            },
        }
    }
}

impl InjectionSource {
    /// If an object has both annotations, cainjector takes the Secret.
    fn of(metadata: &Meta) -> Option<Self> {
        if let Some(secret) = metadata.annotation("cert-manager.io/inject-ca-from-secret") {
            return Some(Self::Secret(secret.into()));
        }
        if let Some(certificate) = metadata.annotation("cert-manager.io/inject-ca-from") {
            return Some(Self::Certificate(certificate.into()));
        }
        let wants_api_server_ca =
            metadata.annotation("cert-manager.io/inject-apiserver-ca") == Some("true");
        wants_api_server_ca.then_some(Self::ApiServer)
    }
}

impl TargetSpecJson {
    /// A CRD's conversion webhook or an APIService's Service, in the form of an admission webhook.
    fn into_webhooks(self) -> Vec<WebhookJson> {
        let mut webhooks = Vec::from_iter(self.conversion.webhook);
        if self.service.is_some() {
            let client_config = ClientConfigJson {
                url: None,
                service: self.service,
                ca_bundle: self.ca_bundle,
            };
            webhooks.push(WebhookJson {
                client_config,
                ..WebhookJson::default()
            });
        }
        webhooks
    }
}

impl WebhookJson {
    /// Returns `None` if the webhook has neither a Service nor a usable URL.
    fn into_entry(self, index: usize) -> Option<Entry> {
        let destination = self.client_config.destination()?;
        let pem = unbase64(self.client_config.ca_bundle.as_deref().unwrap_or_default());
        let mut entry = Entry::new(self.name, index, destination, bundle_from_pem(&pem));
        entry.fails_open = self.failure_policy.as_deref() == Some("Ignore");
        if !entry.fails_open {
            let hook = PodHook::new(&self.rules, &self.namespace_selector, self.object_selector);
            entry.pod_hook = hook.map(Arc::new);
        }
        Some(entry)
    }
}

impl ClientConfigJson {
    fn destination(&self) -> Option<Destination> {
        if let Some(service) = &self.service {
            return Some(Destination::Service {
                namespace: service.namespace.clone(),
                name: service.name.clone(),
                port: service.port.unwrap_or(HTTPS_PORT),
            });
        }
        let url: http::Uri = self.url.as_ref()?.parse().ok()?;
        Some(Destination::Url {
            host: Name::from_host(url.host()?),
            port: url.port_u16().unwrap_or(HTTPS_PORT),
        })
    }
}
