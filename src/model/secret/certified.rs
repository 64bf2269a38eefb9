//! A `Certificate`'s Secret: how it stands to the spec, and the labels and annotations that cert-manager would give it.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::{LEAF, Secret};
use crate::{
    clock::Unix,
    model::{
        cert_manager::CertManagerObject,
        kind::Kind,
        pending_write::PendingWrite,
        snapshot::{Origin, ServingSecret},
    },
    pki,
    pki::{Attribute, Author, Cert, Pair, PkiError, Shape, Strictness},
    settings::{CertificateSpec, KeyNames},
};

const CERTIFICATE_NAME: &str = "cert-manager.io/certificate-name";
const ISSUER_NAME: &str = "cert-manager.io/issuer-name";
const ISSUER_KIND: &str = "cert-manager.io/issuer-kind";
pub const ALLOWS_INJECTION: &str = "cert-manager.io/allow-direct-injection";
/// The Certificate's `status.revision` for this leaf. It is written with the leaf, so a request is answered once.
pub const REVISION: &str = "certkeel.io/revision";
/// The Certificate's generation when its leaf was adopted.
pub const GENERATION: &str = "certkeel.io/generation";
/// The keys that came from the `secretTemplate`, as JSON, so that those which leave it can be removed.
const TEMPLATE: &str = "certkeel.io/template";

const SUBJECT: [(&str, Attribute); 7] = [
    ("organizations", Attribute::Organization),
    ("organizationalunits", Attribute::Unit),
    ("countries", Attribute::Country),
    ("provinces", Attribute::Province),
    ("localities", Attribute::Locality),
    ("postalcodes", Attribute::PostalCode),
    ("streetaddresses", Attribute::Street),
];

/// A null removes one.
pub struct Marks {
    pub labels: Map<String, Value>,
    pub annotations: Map<String, Value>,
}

impl Secret {
    pub fn certificate_name(&self) -> Option<&str> {
        self.metadata.annotation(CERTIFICATE_NAME)
    }

    /// certkeel keeps it for a Certificate.
    pub fn is_certified(&self) -> bool {
        self.certificate_name().is_some() && self.has_our_leaf()
    }

    pub fn has_our_leaf(&self) -> bool {
        self.tls_pair().is_ok_and(|pair| {
            self.metadata.annotation(LEAF) == Some(&pair.cert().fingerprint.to_string())
        })
    }

    pub fn allows_injection(&self) -> bool {
        self.metadata.annotation(ALLOWS_INJECTION) == Some("true")
    }

    pub fn tls_pair(&self) -> Result<Pair, PkiError> {
        self.pair("tls.crt", "tls.key")
    }

    pub fn ca_crt(&self) -> &[Cert] {
        self.certs("ca.crt")
    }

    pub fn revision(&self) -> u64 {
        self.metadata
            .annotation(REVISION)
            .and_then(|text| text.parse().ok())
            .unwrap_or(0)
    }

    /// Whether the Certificate asks for a leaf that is yet to be written.
    pub fn owes_a_leaf_to(&self, certificate: &CertManagerObject) -> bool {
        certificate.is_issuing() && self.revision() <= certificate.revision()
    }

    pub fn last_write(&self) -> Option<Unix> {
        self.values.values().filter_map(|value| value.written).max()
    }

    /// Its CA, if that may sign a certificate of this shape.
    pub fn ca_for(&self, shape: &Shape) -> Result<Pair, PkiError> {
        let ca = self.tls_pair()?;
        pki::check_issuer_for(&ca, shape).map(|()| ca)
    }

    /// What the leaves under its CA get in `ca.crt`: its own `ca.crt`, and the top of its chain if that is no part of it.
    pub fn announced(&self) -> Vec<Cert> {
        let Ok(ca) = self.tls_pair() else {
            return Vec::new();
        };
        let mut announced = self.ca_crt().to_vec();
        if !announced.iter().any(|root| ca.chain().is_anchored_by(root)) {
            announced.push(ca.chain().top().clone());
        }
        announced
    }

    /// The field of the spec that its leaf does not follow. An adopted leaf is judged leniently until the spec changes.
    pub fn unmet_field(&self, certificate: &CertificateSpec) -> Option<&'static str> {
        let is_as_adopted =
            self.metadata.annotation(GENERATION) == Some(&certificate.generation.to_string());
        let strictness = if is_as_adopted || !self.has_our_leaf() {
            Strictness::NamesAndKey
        } else {
            Strictness::Everything
        };
        certificate
            .profile
            .first_unmet_field(&self.tls_pair().ok()?, strictness)
    }

    /// Whether `issuerRef` has changed since its leaf was issued. There is no `ca` for a `selfSigned` Issuer.
    pub fn is_from_other_issuer(&self, certificate: &CertificateSpec, ca: Option<&Cert>) -> bool {
        let (Ok(pair), Some(name)) = (self.tls_pair(), self.metadata.annotation(ISSUER_NAME))
        else {
            return false;
        };
        let kind = self
            .metadata
            .annotation(ISSUER_KIND)
            .filter(|kind| !kind.is_empty())
            .unwrap_or("Issuer");
        let leaf = pair.cert();
        let would_be_the_same = leaf.is_signed_by(ca.unwrap_or(leaf))
            || ca.is_none() && leaf.author() == Author::Certkeel;
        !would_be_the_same && (name != certificate.issuer.name || kind != certificate.issuer.kind())
    }

    /// As the planner sees it. A move to an Issuer with a CA is no renewal, so only `is_self_signed` looks at `issuerRef`.
    pub fn certified(
        &self,
        certificate: &CertificateSpec,
        resource: &CertManagerObject,
        is_self_signed: bool,
    ) -> ServingSecret {
        let mut secret = self.as_serving_secret(&KeyNames::default());
        let has_moved = is_self_signed && self.is_from_other_issuer(certificate, None);
        secret.unmet_field = self
            .unmet_field(certificate)
            .or(has_moved.then_some("issuerRef"));
        secret.renewal_requested |= self.owes_a_leaf_to(resource);
        if let (Some(pair), Origin::Issued) = (&secret.pair, secret.origin) {
            // A root waits a while before it gets here.
            secret.written_at = self
                .values
                .get("tls.crt")
                .and_then(|it| it.written)
                .unwrap_or(pair.cert().not_before);
        }
        secret
    }

    /// The write that brings its labels and annotations up to date, if they are not.
    pub fn marking(&self, certificate: &CertificateSpec) -> Option<PendingWrite> {
        let pair = self
            .tls_pair()
            .ok()
            .filter(|_| self.has_our_leaf() && self.stored().unwritable.is_none())?;
        let Marks {
            labels,
            annotations,
        } = Marks::missing_from(Some(self), certificate, pair.cert());
        if labels.is_empty() && annotations.is_empty() {
            return None;
        }
        let present = &self.metadata;
        let metadata = json!({"resourceVersion": present.resource_version, "labels": labels, "annotations": annotations});
        Some(PendingWrite::patch(
            Kind::SECRET.named(&present.namespace, &present.name),
            json!({"metadata": metadata}),
        ))
    }
}

impl Marks {
    /// Only what differs from `secret`.
    pub fn missing_from(
        secret: Option<&Secret>,
        certificate: &CertificateSpec,
        leaf: &Cert,
    ) -> Self {
        let empty = BTreeMap::new();
        let (labels, annotations) = secret.map_or((&empty, &empty), |it| {
            (&it.metadata.labels, &it.metadata.annotations)
        });
        let [former_labels, former_annotations]: [Vec<String>; 2] = annotations
            .get(TEMPLATE)
            .and_then(|text| serde_json::from_str(text).ok())
            .unwrap_or_default();

        let mut wanted_labels = from_template(former_labels, &certificate.labels);
        wanted_labels.insert("controller.cert-manager.io/fao".into(), "true".into());
        let mut wanted = from_template(former_annotations, &certificate.annotations);
        let keys = [&certificate.labels, &certificate.annotations]
            .map(|map| map.keys().collect::<Vec<_>>());
        wanted.insert(
            TEMPLATE.into(),
            keys.iter()
                .any(|it| !it.is_empty())
                .then(|| json!(keys).to_string())
                .into(),
        );
        wanted.insert(CERTIFICATE_NAME.into(), certificate.name.as_str().into());
        wanted.insert(ISSUER_NAME.into(), certificate.issuer.name.as_str().into());
        wanted.insert(ISSUER_KIND.into(), certificate.issuer.kind.as_str().into());
        wanted.insert(
            "cert-manager.io/issuer-group".into(),
            certificate.issuer.group.as_str().into(),
        );
        wanted.extend(
            details(leaf)
                .into_iter()
                .map(|(key, text)| (format!("cert-manager.io/{key}"), text.into())),
        );

        wanted_labels.retain(|key, value| labels.get(key).map(String::as_str) != value.as_str());
        wanted.retain(|key, value| annotations.get(key).map(String::as_str) != value.as_str());
        Self {
            labels: wanted_labels,
            annotations: wanted,
        }
    }
}

fn from_template(
    former_keys: Vec<String>,
    template: &BTreeMap<String, String>,
) -> Map<String, Value> {
    let removals = former_keys.into_iter().map(|key| (key, Value::Null));
    removals
        .chain(
            template
                .iter()
                .map(|(key, text)| (key.clone(), text.as_str().into())),
        )
        .collect()
}

/// What cert-manager's annotations say of a leaf. `None` for one that it leaves out.
fn details(leaf: &Cert) -> Vec<(String, Option<String>)> {
    let shape = Shape::of(leaf);
    let unless_empty = |text: String| (!text.is_empty()).then_some(text);
    let mut details = vec![
        (
            "common-name".into(),
            Some(shape.subject.values(Attribute::CommonName).concat()),
        ),
        ("alt-names".into(), Some(csv(&shape.dns_names))),
        ("ip-sans".into(), Some(csv(&shape.ip_addresses))),
        ("uri-sans".into(), Some(String::new())),
        (
            "subject-serialnumber".into(),
            unless_empty(shape.subject.values(Attribute::SerialNumber).concat()),
        ),
    ];
    for (name, attribute) in SUBJECT {
        details.push((
            format!("subject-{name}"),
            unless_empty(csv(&shape.subject.values(attribute))),
        ));
    }
    details
}

fn csv(items: &[impl ToString]) -> String {
    let field = |text: String| {
        let needs_quotes =
            text.contains([',', '"', '\n', '\r']) || text.starts_with(char::is_whitespace);
        if needs_quotes {
            format!("\"{}\"", text.replace('"', "\"\""))
        } else {
            text
        }
    };
    items
        .iter()
        .map(ToString::to_string)
        .map(field)
        .collect::<Vec<_>>()
        .join(",")
}
