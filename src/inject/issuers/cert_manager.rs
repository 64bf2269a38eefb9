//! cert-manager: its Certificates, what they ask for, and the chain of Issuers above them.

use std::{collections::BTreeSet, time::Duration};

use serde_json::Value;

use super::remove;
use crate::{
    inject::{Notes, locate::Webhook, manifests::Manifests, notes::When, references},
    model::json::Json,
    pki::{KeyEncoding, KeyType, Name},
    settings::{Flags, WebhookSpec, flags},
    verdict::hooks,
};

const FROM_CERTIFICATE: &str = "cert-manager.io/inject-ca-from";
const FROM_SECRET: &str = "cert-manager.io/inject-ca-from-secret";

pub fn certificate_of(manifests: &Manifests<'_>, namespace: &str, secret: &str) -> Option<usize> {
    of_kind(manifests, "Certificate", namespace)
        .find(|(_, it)| it["spec"]["secretName"] == secret)
        .map(|(index, _)| index)
}

/// Those of the Certificates that name the Service. Failing that, of those that its targets ask for.
pub fn secrets_for(manifests: &Manifests<'_>, webhook: &Webhook) -> BTreeSet<String> {
    let (namespace, host) = (
        &webhook.namespace,
        format!("{}.{}.svc", webhook.service, webhook.namespace),
    );
    let secrets = |keep: &dyn Fn(&Value) -> bool| -> BTreeSet<String> {
        let certificates = of_kind(manifests, "Certificate", namespace).filter(|(_, it)| keep(it));
        certificates
            .map(|(_, it)| it["spec"]["secretName"].text().to_owned())
            .collect()
    };
    let named = secrets(&|it| {
        it["spec"]["dnsNames"]
            .items()
            .contains(&host.as_str().into())
    });
    if !named.is_empty() {
        return named;
    }
    let asked = asked_for(manifests, webhook).map(|(_, reference)| reference);
    secrets(&|it| asked == Some(format!("{namespace}/{}", it.name())) && it["spec"]["isCA"] != true)
}

/// The annotation with which a target asks for a CA, and its value.
pub fn asked_for(manifests: &Manifests<'_>, webhook: &Webhook) -> Option<(&'static str, String)> {
    webhook.targets.iter().find_map(|(_, index)| {
        let annotations = &manifests[*index]["metadata"]["annotations"];
        [FROM_CERTIFICATE, FROM_SECRET]
            .into_iter()
            .find_map(|key| Some((key, annotations[key].as_str()?.to_owned())))
    })
}

/// What the Certificate asks for, as flags of `run`. An empty `spec` gives cert-manager's defaults.
pub fn flags_for(spec: &Value, own: &WebhookSpec, notes: &mut Notes) -> Flags {
    let mut wanted = Flags::default();
    let usual = own.names();
    for name in spec["dnsNames"]
        .items()
        .iter()
        .map(Json::text)
        .filter(|name| !usual.contains(&Name::from_host(name)))
    {
        // Placeholders that kustomize was meant to fill in.
        if !name.contains(|it: char| it.is_uppercase() || it == '$') {
            wanted.append(flags::DNS_NAME.name, name);
        }
    }
    spec["ipAddresses"]
        .items()
        .iter()
        .for_each(|address| wanted.append(flags::IP_ADDRESS.name, address.text()));
    if spec["usages"].items().contains(&"client auth".into()) {
        flags::CLIENT_AUTH.write(&mut wanted, &true);
    }
    if let Some(text) = spec["duration"].as_str() {
        match text.parse::<jiff::SignedDuration>().map(Duration::try_from) {
            Ok(Ok(lifetime)) => flags::CERT_LIFETIME.write(&mut wanted, &lifetime),
            _ => notes.refuse(format!(
                "its Certificate's duration '{text}' cannot be read: write it as in 2160h"
            )),
        }
    }
    flags::KEY_TYPE.write(&mut wanted, &key_type(&spec["privateKey"], notes));
    if spec["privateKey"]["encoding"] != "PKCS8" {
        flags::KEY_ENCODING.write(&mut wanted, &KeyEncoding::Pkcs1);
    }
    for field in ["keystores", "additionalOutputFormats"]
        .into_iter()
        .filter(|field| is_set(&spec[*field]))
    {
        notes.refuse(format!(
            "its Certificate asks for {field}, and certkeel writes only PEM: remove that, or pass --inject-only"
        ));
    }
    for field in ["uris", "emailAddresses", "otherNames", "secretTemplate"]
        .into_iter()
        .filter(|field| is_set(&spec[*field]))
    {
        notes.doubt(format!(
            "the Certificate's {field} is dropped: check that nothing needs it"
        ));
    }
    wanted
}

/// A Certificate goes, then its Issuer if nothing else uses it, then that Issuer's own Certificate, and so on.
pub fn remove_chain(
    manifests: &mut Manifests<'_>,
    namespace: &str,
    secret: &str,
    when: When,
    notes: &mut Notes,
) {
    let Some(index) = certificate_of(manifests, namespace, secret) else {
        return;
    };
    let certificate = remove(manifests, index, namespace, when, notes);
    for index in asking_for(manifests, namespace, certificate.name(), secret) {
        let target = &manifests[index];
        if !hooks::entries(target).is_empty() {
            let (kind, name) = (target.kind(), target.name());
            notes.refuse(format!(
                "{kind} {name} gets its CA from the same Certificate: convert its Service too"
            ));
        }
        manifests.unannotate(index, FROM_CERTIFICATE);
        manifests.unannotate(index, FROM_SECRET);
    }
    // A ClusterIssuer may serve Certificates that are not in the input.
    let reference = &certificate["spec"]["issuerRef"];
    let is_the_same = |other: &Value| {
        matches!(other["kind"].text(), "" | "Issuer") && other["name"] == reference["name"]
    };
    let issuer = of_kind(manifests, "Issuer", namespace)
        .find(|(_, it)| it["metadata"]["name"] == reference["name"]);
    let Some((index, issuer)) = issuer.filter(|_| is_the_same(reference)) else {
        return;
    };
    let ca = issuer["spec"]["ca"]["secretName"].text().to_owned();
    let uses_it = |it: &Value| {
        is_the_same(&it["spec"]["issuerRef"])
            || it["metadata"]["annotations"]["cert-manager.io/issuer"] == issuer.name()
    };
    if manifests.within(namespace).any(|(_, it)| uses_it(it)) {
        return;
    }
    remove(manifests, index, namespace, When::AfterRollout, notes);
    let Some(name) = certificate_of(manifests, namespace, &ca).map(|index| manifests[index].name())
    else {
        return;
    };
    let is_injected = asking_for(manifests, namespace, name, &ca)
        .iter()
        .any(|it| !hooks::entries(&manifests[*it]).is_empty());
    if !is_injected
        && references::users_of(manifests, namespace, &ca)
            .next()
            .is_none()
    {
        remove_chain(manifests, namespace, &ca, When::AfterRollout, notes);
        notes.leftover(When::AfterRollout, "secret", &ca, Some(namespace));
    }
}

/// The Secrets of the other Certificates under the same CA that something uses.
pub fn peers_of(manifests: &Manifests<'_>, namespace: &str, spec: &Value) -> Vec<String> {
    let reference = &spec["issuerRef"];
    let kind = if reference["kind"] == "ClusterIssuer" {
        "ClusterIssuer"
    } else {
        "Issuer"
    };
    if !of_kind(manifests, kind, namespace)
        .any(|(_, it)| it["metadata"]["name"] == reference["name"] && it["spec"]["ca"].is_object())
    {
        return Vec::new();
    }
    let specs =
        of_kind(manifests, "Certificate", namespace).map(|(_, certificate)| &certificate["spec"]);
    let peers = specs.filter(|it| {
        it["issuerRef"]["name"] == reference["name"] && it["secretName"] != spec["secretName"]
    });
    let secrets = peers.map(|peer| peer["secretName"].text().to_owned());
    secrets
        .filter(|secret| {
            references::users_of(manifests, namespace, secret)
                .next()
                .is_some()
        })
        .collect()
}

/// Says what to delete of an issuer that only an annotation shows.
pub fn name_outsider(annotation: &str, reference: &str, when: When, notes: &mut Notes) {
    match reference.split_once('/') {
        Some((namespace, name)) if annotation == FROM_CERTIFICATE => {
            notes.leftover(when, "certificate.cert-manager.io", name, Some(namespace));
        }
        _ => notes.remark(format!("stop whatever writes Secret {reference}")),
    }
}

/// An object that carries a target inside, such as a ConfigMap of CRDs, which still asks for this Certificate's CA.
pub fn hidden_target(
    manifests: &Manifests<'_>,
    namespace: &str,
    certificate: &str,
) -> Option<String> {
    let reference = format!("{namespace}/{certificate}");
    let hides = |object: &Value| {
        let text = [&object["spec"], &object["data"]]
            .map(Value::to_string)
            .concat();
        text.split(FROM_CERTIFICATE).skip(1).any(|rest| {
            rest.trim_start_matches(['"', '\\', ':', ' ', '\''])
                .starts_with(&reference)
        })
    };
    manifests
        .all()
        .find(|(_, object)| hides(object))
        .map(|(_, object)| format!("{} {}", object.kind(), object.name()))
}

fn key_type(key: &Value, notes: &mut Notes) -> KeyType {
    let (algorithm, size) = (key["algorithm"].text(), key["size"].as_u64().unwrap_or(0));
    let nearest = match (algorithm, size) {
        ("" | "RSA", 0 | 2048) => return KeyType::Rsa2048,
        ("" | "RSA", 4096) => return KeyType::Rsa4096,
        ("ECDSA", 0 | 256) => return KeyType::EcdsaP256,
        ("ECDSA", 384) => return KeyType::EcdsaP384,
        ("" | "RSA", _) => KeyType::Rsa4096,
        _ => KeyType::EcdsaP384,
    };
    let word = crate::settings::FlagValue::to_text(&nearest);
    notes.doubt(format!(
        "the sidecar cannot make the Certificate's kind of key, and makes {word}: check that the program takes it"
    ));
    nearest
}

fn is_set(value: &Value) -> bool {
    !value.items().is_empty()
        || value
            .as_object()
            .is_some_and(|fields| fields.values().any(|it| is_set(it) || it.is_string()))
}

fn asking_for(
    manifests: &Manifests<'_>,
    namespace: &str,
    certificate: &str,
    secret: &str,
) -> Vec<usize> {
    let asks = |annotations: &Value| {
        annotations[FROM_CERTIFICATE] == format!("{namespace}/{certificate}")
            || annotations[FROM_SECRET] == format!("{namespace}/{secret}")
    };
    manifests
        .all()
        .filter(|(_, it)| asks(&it["metadata"]["annotations"]))
        .map(|(index, _)| index)
        .collect()
}

fn of_kind<'a>(
    manifests: &'a Manifests<'_>,
    kind: &'a str,
    namespace: &'a str,
) -> impl Iterator<Item = (usize, &'a Value)> {
    manifests
        .of_kind(kind, namespace)
        .filter(|(_, object)| object["apiVersion"].text().starts_with("cert-manager.io/"))
}
