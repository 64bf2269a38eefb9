//! The labels and annotations that cert-manager would give the Secret of a Certificate.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::{
    annotations::{CERTIFICATE_NAME, ISSUER_GROUP, ISSUER_KIND, ISSUER_NAME, TEMPLATE},
    parsed::Secret,
};
#[cfg(feature = "cli")]
use crate::model::{kind::Kind, pending_write::PendingWrite};
use crate::{
    model::meta::Meta,
    pki::{Attribute, Cert, Shape},
    settings::CertificateSpec,
};

/// cert-manager puts this label on the Secrets of its Certificates.
const CERT_MANAGER_LABEL: &str = "controller.cert-manager.io/fao";

/// The subject attributes that cert-manager lists in the annotations `cert-manager.io/subject-*`.
const SUBJECT_LISTS: [(&str, Attribute); 7] = [
    ("organizations", Attribute::Organization),
    ("organizationalunits", Attribute::Unit),
    ("countries", Attribute::Country),
    ("provinces", Attribute::Province),
    ("localities", Attribute::Locality),
    ("postalcodes", Attribute::PostalCode),
    ("streetaddresses", Attribute::Street),
];

/// Labels and annotations for a merge patch, in which a null removes a key.
pub struct Marks {
    pub labels: Map<String, Value>,
    pub annotations: Map<String, Value>,
}

impl Marks {
    /// The changes that `secret` needs in order to describe `leaf` and follow the Certificate's
    /// `secretTemplate`. `secret` is `None` if it does not exist yet.
    pub fn missing_from(
        secret: Option<&Secret>,
        certificate: &CertificateSpec,
        leaf: &Cert,
    ) -> Self {
        let empty = Meta::default();
        let present = secret.map_or(&empty, |secret| &secret.metadata);
        let [former_labels, former_annotations]: [Vec<String>; 2] = present
            .annotation(TEMPLATE)
            .and_then(|text| serde_json::from_str(text).ok())
            .unwrap_or_default();

        let mut labels = from_template(former_labels, &certificate.labels);
        labels.insert(CERT_MANAGER_LABEL.into(), "true".into());
        keep_only_changes(&mut labels, &present.labels);

        let mut annotations = from_template(former_annotations, &certificate.annotations);
        annotations.insert(TEMPLATE.into(), template_keys(certificate));
        describe_certificate(&mut annotations, certificate);
        describe_leaf(&mut annotations, leaf);
        keep_only_changes(&mut annotations, &present.annotations);

        Self {
            labels,
            annotations,
        }
    }
}

impl Secret {
    /// The write that brings its labels and annotations up to date. `None` if they are, or if the
    /// leaf is foreign, or if the Secret must not be written.
    #[cfg(feature = "cli")]
    pub fn marking(&self, certificate: &CertificateSpec) -> Option<PendingWrite> {
        let pair = self.tls_pair().ok()?;
        if !self.records_as_ours(pair.cert()) || self.secret_meta().unwritable.is_some() {
            return None;
        }
        let marks = Marks::missing_from(Some(self), certificate, pair.cert());
        if marks.labels.is_empty() && marks.annotations.is_empty() {
            return None;
        }
        let object = Kind::SECRET.named(&self.metadata.namespace, &self.metadata.name);
        let patch = json!({
            "metadata": {
                "resourceVersion": self.metadata.resource_version,
                "labels": marks.labels,
                "annotations": marks.annotations,
            },
        });
        Some(PendingWrite::patch(object, patch))
    }
}

/// Sets each key of `template`, and removes the `former_keys` that are no longer in it.
fn from_template(
    former_keys: Vec<String>,
    template: &BTreeMap<String, String>,
) -> Map<String, Value> {
    let mut patch = Map::new();
    for key in former_keys {
        patch.insert(key, Value::Null);
    }
    for (key, text) in template {
        patch.insert(key.clone(), text.as_str().into());
    }
    patch
}

/// The value of the [`TEMPLATE`] annotation, or a null if the template is empty.
fn template_keys(certificate: &CertificateSpec) -> Value {
    let labels: Vec<&String> = certificate.labels.keys().collect();
    let annotations: Vec<&String> = certificate.annotations.keys().collect();
    if labels.is_empty() && annotations.is_empty() {
        return Value::Null;
    }
    json!([labels, annotations]).to_string().into()
}

fn describe_certificate(annotations: &mut Map<String, Value>, certificate: &CertificateSpec) {
    let issuer = &certificate.issuer;
    annotations.insert(CERTIFICATE_NAME.into(), certificate.name.as_str().into());
    annotations.insert(ISSUER_NAME.into(), issuer.name.as_str().into());
    annotations.insert(ISSUER_KIND.into(), issuer.kind.as_str().into());
    annotations.insert(ISSUER_GROUP.into(), issuer.group.as_str().into());
}

/// cert-manager always writes the first four of these, and the others only if they have a
/// value.
fn describe_leaf(annotations: &mut Map<String, Value>, leaf: &Cert) {
    let mut set = |name: &str, value: Value| {
        annotations.insert(format!("cert-manager.io/{name}"), value);
    };
    let shape = Shape::of(leaf);
    let common_name = shape.subject.values(Attribute::CommonName).concat();
    set("common-name", common_name.into());
    set("alt-names", csv(&shape.dns_names).into());
    set("ip-sans", csv(&shape.ip_addresses).into());
    set("uri-sans", csv(&shape.uris).into());
    set("email-sans", null_if_empty(csv(&shape.email_addresses)));

    let serial_number = shape.subject.values(Attribute::SerialNumber).concat();
    set("subject-serialnumber", null_if_empty(serial_number));
    for (name, attribute) in SUBJECT_LISTS {
        let list = csv(&shape.subject.values(attribute));
        set(&format!("subject-{name}"), null_if_empty(list));
    }
}

fn keep_only_changes(patch: &mut Map<String, Value>, present: &BTreeMap<String, String>) {
    patch.retain(|key, wanted| present.get(key).map(String::as_str) != wanted.as_str());
}

fn null_if_empty(text: String) -> Value {
    if text.is_empty() {
        Value::Null
    } else {
        text.into()
    }
}

/// One line of CSV, which is how cert-manager writes a list in an annotation.
fn csv(items: &[impl ToString]) -> String {
    let fields: Vec<String> = items
        .iter()
        .map(|item| csv_field(item.to_string()))
        .collect();
    fields.join(",")
}

fn csv_field(text: String) -> String {
    let needs_quotes =
        text.contains([',', '"', '\n', '\r']) || text.starts_with(char::is_whitespace);
    if needs_quotes {
        format!("\"{}\"", text.replace('"', "\"\""))
    } else {
        text
    }
}
