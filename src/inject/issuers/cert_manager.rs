//! cert-manager: finds a webhook's Certificate, and removes it with the chain of Issuers above it.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::{
    inject::{
        manifests::{Manifests, kind_and_name},
        notes::{DeleteWhen, Notes},
        references::{self, is_cert_manager_object},
        removal::remove_object,
        setup::CaInjection,
        webhook::WebhookService,
    },
    model::{json::Json, kind::Kind},
    verdict::hooks,
};

const INJECT_FROM_CERTIFICATE: &str = "cert-manager.io/inject-ca-from";
const INJECT_FROM_SECRET: &str = "cert-manager.io/inject-ca-from-secret";
/// The annotation with which an Ingress or a Gateway asks an Issuer for a certificate.
const ISSUER_ANNOTATION: &str = "cert-manager.io/issuer";

/// Returns the index of the Certificate that writes the Secret.
pub fn find_certificate(manifests: &Manifests<'_>, namespace: &str, secret: &str) -> Option<usize> {
    objects_of_kind(manifests, Kind::CERTIFICATE, namespace)
        .find(|(_, certificate)| certificate["spec"]["secretName"] == secret)
        .map(|(index, _)| index)
}

/// Returns the Secrets of the Certificates that have the Service's host name. If there are none,
/// returns the Secret of the leaf Certificate from which its targets get their bundle.
pub fn issued_secrets(manifests: &Manifests<'_>, webhook: &WebhookService) -> BTreeSet<String> {
    let namespace = &webhook.namespace;
    let host = Value::from(format!("{}.{namespace}.svc", webhook.service));
    let injected_from = ca_injection(manifests, webhook).map(|injection| injection.reference);

    let mut by_host = BTreeSet::new();
    let mut by_injection = BTreeSet::new();
    for (_, certificate) in objects_of_kind(manifests, Kind::CERTIFICATE, namespace) {
        let spec = &certificate["spec"];
        let secret = spec["secretName"].text();
        if spec["dnsNames"].items().contains(&host) {
            by_host.insert(secret.to_owned());
        }
        let reference = format!("{namespace}/{}", certificate.name());
        if injected_from == Some(reference) && spec["isCA"] != true {
            by_injection.insert(secret.to_owned());
        }
    }
    if by_host.is_empty() {
        by_injection
    } else {
        by_host
    }
}

/// Returns the first annotation with which one of the webhook's targets asks for a bundle.
pub fn ca_injection(manifests: &Manifests<'_>, webhook: &WebhookService) -> Option<CaInjection> {
    for target in &webhook.targets {
        let annotations = &manifests[target.index]["metadata"]["annotations"];
        for annotation in [INJECT_FROM_CERTIFICATE, INJECT_FROM_SECRET] {
            if let Some(reference) = annotations[annotation].as_str() {
                return Some(CaInjection {
                    annotation,
                    reference: reference.to_owned(),
                });
            }
        }
    }
    None
}

/// Returns the Secret with the CA that signs the Certificate, if the input has its `ca` Issuer.
pub fn ca_secret_of<'a>(
    manifests: &'a Manifests<'_>,
    namespace: &'a str,
    certificate: &Value,
) -> Option<&'a str> {
    let reference = &certificate["spec"]["issuerRef"];
    let issuer_kind = if reference["kind"] == Kind::CLUSTER_ISSUER.name {
        Kind::CLUSTER_ISSUER
    } else {
        Kind::ISSUER
    };
    let (_, issuer) = objects_of_kind(manifests, issuer_kind, namespace)
        .find(|(_, issuer)| issuer["metadata"]["name"] == reference["name"])?;
    issuer["spec"]["ca"]["secretName"].as_str()
}

/// Returns the Secrets that are in use and that the same CA Issuer fills for other Certificates.
pub fn peer_secrets(
    manifests: &Manifests<'_>,
    namespace: &str,
    certificate: &Value,
) -> Vec<String> {
    let spec = &certificate["spec"];
    let issuer_name = &spec["issuerRef"]["name"];
    if ca_secret_of(manifests, namespace, certificate).is_none() {
        return Vec::new();
    }
    objects_of_kind(manifests, Kind::CERTIFICATE, namespace)
        .map(|(_, other)| &other["spec"])
        .filter(|other| other["issuerRef"]["name"] == *issuer_name)
        .filter(|other| other["secretName"] != spec["secretName"])
        .map(|other| other["secretName"].text().to_owned())
        .filter(|secret| references::is_used(manifests, namespace, secret))
        .collect()
}

/// Finds an object, such as a ConfigMap of CRDs, that embeds a target which asks for the
/// Certificate's CA.
pub fn find_embedded_target<'a>(
    manifests: &'a Manifests<'_>,
    namespace: &str,
    certificate_name: &str,
) -> Option<&'a Value> {
    let reference = format!("{namespace}/{certificate_name}");
    let embeds_annotation = |object: &&Value| {
        let text = format!("{}{}", object["spec"], object["data"]);
        let mut after_each_key = text.split(INJECT_FROM_CERTIFICATE).skip(1);
        // The annotation may be YAML or JSON, and may be escaped inside a string.
        after_each_key.any(|rest| {
            rest.trim_start_matches(['"', '\\', ':', ' ', '\''])
                .starts_with(&reference)
        })
    };
    manifests
        .all()
        .map(|(_, object)| object)
        .find(embeds_annotation)
}

/// Removes the Secret's Certificate, then its Issuer if nothing else uses that, then the
/// Certificate of that Issuer's CA, and so on.
pub fn remove_chain(
    manifests: &mut Manifests<'_>,
    namespace: &str,
    secret: &str,
    when: DeleteWhen,
    notes: &mut Notes,
) {
    let Some(index) = find_certificate(manifests, namespace, secret) else {
        return;
    };
    let certificate = remove_object(manifests, index, namespace, when, notes);
    for index in injected_objects(manifests, namespace, certificate.name(), secret) {
        // The targets of converted webhooks have lost the annotation already.
        if has_entries(&manifests[index]) {
            let target = kind_and_name(&manifests[index]);
            notes.refuse(format!(
                "{target} gets its CA from the same Certificate: convert its Service too"
            ));
        }
        manifests.remove_annotation(index, INJECT_FROM_CERTIFICATE);
        manifests.remove_annotation(index, INJECT_FROM_SECRET);
    }

    let issuer_ref = &certificate["spec"]["issuerRef"];
    let Some(index) = find_unused_issuer(manifests, namespace, issuer_ref) else {
        return;
    };
    let issuer = remove_object(manifests, index, namespace, DeleteWhen::AfterRollout, notes);
    let ca_secret = issuer["spec"]["ca"]["secretName"].text();
    if is_unused_ca(manifests, namespace, ca_secret) {
        remove_chain(
            manifests,
            namespace,
            ca_secret,
            DeleteWhen::AfterRollout,
            notes,
        );
        notes.advise_delete(
            DeleteWhen::AfterRollout,
            "secret",
            ca_secret,
            Some(namespace),
        );
    }
}

/// Tells the user how to stop an issuer that is not in the input.
pub fn advise_removal(injection: &CaInjection, when: DeleteWhen, notes: &mut Notes) {
    let reference = &injection.reference;
    match reference.split_once('/') {
        Some((namespace, name)) if injection.annotation == INJECT_FROM_CERTIFICATE => {
            notes.advise_delete(when, "certificate.cert-manager.io", name, Some(namespace));
        }
        _ => notes.remark(format!("stop whatever writes Secret {reference}")),
    }
}

/// Returns the index of the Issuer that `issuer_ref` names, if nothing in the manifests uses it.
fn find_unused_issuer(
    manifests: &Manifests<'_>,
    namespace: &str,
    issuer_ref: &Value,
) -> Option<usize> {
    let names_issuer = |reference: &Value| matches!(reference["kind"].text(), "" | "Issuer");
    // A ClusterIssuer always stays, since it may serve Certificates that are not in the input.
    if !names_issuer(issuer_ref) {
        return None;
    }
    let (index, issuer) = objects_of_kind(manifests, Kind::ISSUER, namespace)
        .find(|(_, issuer)| issuer["metadata"]["name"] == issuer_ref["name"])?;
    let is_used = manifests.in_namespace(namespace).any(|(_, object)| {
        let other_ref = &object["spec"]["issuerRef"];
        let by_reference = names_issuer(other_ref) && other_ref["name"] == issuer_ref["name"];
        by_reference || object["metadata"]["annotations"][ISSUER_ANNOTATION] == issuer.name()
    });
    (!is_used).then_some(index)
}

/// Whether a Certificate in the input writes the CA's Secret, and nothing needs either any more.
fn is_unused_ca(manifests: &Manifests<'_>, namespace: &str, ca_secret: &str) -> bool {
    let Some(index) = find_certificate(manifests, namespace, ca_secret) else {
        return false;
    };
    let injected = injected_objects(manifests, namespace, manifests[index].name(), ca_secret);
    let fills_a_bundle = injected.iter().any(|index| has_entries(&manifests[*index]));
    !fills_a_bundle && !references::is_used(manifests, namespace, ca_secret)
}

fn has_entries(object: &Value) -> bool {
    !hooks::entries(object).is_empty()
}

/// Returns the indexes of the objects that ask for the CA of the Certificate or of its Secret.
fn injected_objects(
    manifests: &Manifests<'_>,
    namespace: &str,
    certificate_name: &str,
    secret: &str,
) -> Vec<usize> {
    let asks_for_ca = |annotations: &Value| {
        annotations[INJECT_FROM_CERTIFICATE] == format!("{namespace}/{certificate_name}")
            || annotations[INJECT_FROM_SECRET] == format!("{namespace}/{secret}")
    };
    manifests
        .all()
        .filter(|(_, object)| asks_for_ca(&object["metadata"]["annotations"]))
        .map(|(index, _)| index)
        .collect()
}

/// Other projects have kinds of the same names, so the API group must match too.
fn objects_of_kind<'a>(
    manifests: &'a Manifests<'_>,
    kind: Kind,
    namespace: &'a str,
) -> impl Iterator<Item = (usize, &'a Value)> {
    manifests
        .of_kind(kind.name, namespace)
        .filter(|(_, object)| is_cert_manager_object(object))
}
