//! The four kinds of object with a `caBundle`.

use serde::Deserialize;
use serde_json::{Value, json};

use super::meta::{Meta, Object, base64, unbase64};
use crate::{
    Settings,
    pki::{Cert, Name, bundle_from_pem, certs_to_pem},
    plan::{Entry, Target},
    settings::TargetKind,
};

/// Any of the four kinds. Everything else in it, such as a CRD's schema, is skipped while parsing.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct RawTarget {
    pub metadata: Meta,
    webhooks: Vec<Hook>,
    spec: Spec,
}

/// Where an API server sends its calls, and whom it trusts there.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClientConfig {
    pub url: Option<String>,
    pub service: Option<ServiceRef>,
    ca_bundle: Option<String>,
    #[serde(skip)]
    pub insecure: bool,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct ServiceRef {
    pub name: String,
    pub namespace: String,
    pub port: Option<u16>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Hook {
    client_config: ClientConfig,
}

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

impl RawTarget {
    /// Every entry, ours or not, in the object's order.
    pub fn take_entries(&mut self) -> Vec<ClientConfig> {
        let Spec { conversion, service, ca_bundle, insecure } = std::mem::take(&mut self.spec);
        let hooks = self.webhooks.drain(..).chain(conversion.webhook).map(|hook| hook.client_config);
        hooks.chain(service.is_some().then_some(ClientConfig { url: None, service, ca_bundle, insecure })).collect()
    }

    pub fn into_target(mut self, settings: &Settings) -> Target {
        let ours = self.take_entries().into_iter().enumerate().filter(|(_, config)| config.points_at(settings));
        let entries =
            ours.map(|(index, config)| Entry { index, cas: config.cas(), insecure: config.insecure }).collect();
        Target::new(self.metadata.resource_version.clone(), entries, self.metadata.other_manager("caBundle"))
    }
}

impl ClientConfig {
    /// The name that the API server verifies.
    pub fn host(&self) -> Option<Name> {
        match (&self.service, &self.url) {
            (Some(service), _) => Some(Name::Dns(format!("{}.{}.svc", service.name, service.namespace))),
            (None, url) => Some(Name::from_host(url.as_ref()?.parse::<http::Uri>().ok()?.host()?)),
        }
    }

    pub fn points_at(&self, settings: &Settings) -> bool {
        match (&self.service, self.host()) {
            (Some(service), _) => service.name == settings.service && service.namespace == settings.namespace,
            (None, host) => host.is_some_and(|host| settings.names().iter().any(|name| name.covers(&host))),
        }
    }

    pub fn cas(&self) -> Vec<Cert> {
        bundle_from_pem(&unbase64(self.ca_bundle.as_deref().unwrap_or_default()))
    }
}

/// A JSON patch that sets these bundles, if the object is still at the version that was read.
pub(super) fn patch(kind: TargetKind, target: &Target, entries: &[(usize, Vec<Cert>)]) -> Value {
    let mut steps = vec![json!({"op": "replace", "path": "/metadata/resourceVersion", "value": target.version})];
    for (index, cas) in entries {
        let path = match kind {
            TargetKind::Validating | TargetKind::Mutating => format!("/webhooks/{index}/clientConfig/caBundle"),
            TargetKind::Crd => "/spec/conversion/webhook/clientConfig/caBundle".into(),
            TargetKind::ApiService => "/spec/caBundle".into(),
        };
        steps.push(json!({"op": "add", "path": path, "value": base64(certs_to_pem(cas).as_bytes())}));
    }
    if target.entries.iter().any(|entry| entry.insecure) {
        steps.push(json!({"op": "add", "path": "/spec/insecureSkipTLSVerify", "value": false}));
    }
    steps.into()
}

impl Object for RawTarget {
    fn meta(&self) -> &Meta {
        &self.metadata
    }
}
