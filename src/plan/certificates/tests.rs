//! Tests of how Certificates are parsed and resolved.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::{Value, json};

use super::{
    objects::{CertificateObjects, WatchedSecret},
    resolve::{Resolution, resolve},
    scope::CertificateScope,
};
use crate::{
    model::{
        cert_manager::CertManagerObject, certificate::spec, known::Known, name::NamespacedName,
    },
    pki::{Algorithm, KeyEncoding, Shape, Strictness, tests::NOW},
    settings::{CertificateSpec, WebhookSpec},
};

#[test]
fn the_defaults_are_cert_managers() {
    let empty_fields =
        json!({"subject": {}, "keystores": null, "uris": [], "revisionHistoryLimit": 1});
    let profile = read_spec(&empty_fields).unwrap().profile;
    assert_eq!(profile.algorithm, Algorithm::Rsa(2048));
    assert_eq!(profile.encoding, KeyEncoding::Pkcs1);
    assert!(!profile.keeps_key);
    assert_eq!(profile.shape.lifetime, 7_776_000);
    assert_eq!(profile.shape.key_usages, 0b101);
    assert!(profile.shape.extended_key_usages.is_empty());
}

#[test]
fn a_duration_that_only_an_earlier_release_accepted_still_works_with_a_warning() {
    for (text, warnings) in [("24h", 0), ("23.5h30m", 0), ("24 hours", 1), ("PT24H", 1)] {
        let spec = read_spec(&json!({"duration": text})).unwrap();
        assert_eq!(spec.profile.shape.lifetime, 86_400);
        assert_eq!(spec.warnings.len(), warnings, "{text}");
        assert!(
            spec.warnings
                .iter()
                .all(|warning| warning.ends_with("write 24h0m0s"))
        );
    }
}

#[test]
fn a_field_that_asks_for_nothing_is_accepted() {
    let unused_store = json!({"create": false, "passwordSecretRef": {"name": "a", "key": "b"}});
    for overrides in [
        json!({"keystores": {"jks": unused_store, "pkcs12": unused_store}}),
        json!({"encodeUsagesInRequest": true}),
        json!({"renewal": {"policy": "RenewBefore", "windows": []}}),
    ] {
        assert_eq!(read_spec(&overrides), read_spec(&json!({})));
    }
}

#[test]
fn a_wrong_or_unknown_field_is_named() {
    for (overrides, expected) in [
        (
            json!({"literalSubject": "CN=a"}),
            "Unsupported: certkeel does not support spec.literalSubject",
        ),
        (
            json!({"privateKey": {"size": 2560}}),
            "Unsupported: certkeel does not support 2560",
        ),
        (
            json!({"privateKey": {"algorithm": "ECDSA", "size": 2048}}),
            "InvalidSpec: spec.privateKey.size",
        ),
        (
            json!({"privateKey": "RSA"}),
            "InvalidSpec: spec.privateKey is wrong",
        ),
        (json!({"dnsNames": "a"}), "InvalidSpec: spec.dnsNames"),
        (
            json!({"dnsNames": null}),
            "InvalidSpec: the spec names nothing",
        ),
        (
            json!({"ipAddresses": ["a"]}),
            "InvalidSpec: spec.ipAddresses",
        ),
        (
            json!({"keystores": {"jks": {"create": true}}}),
            "Unsupported: certkeel does not support spec.keystores.jks",
        ),
        (
            json!({"otherNames": [{"oid": "1.2"}]}),
            "Unsupported: certkeel does not support spec.otherNames",
        ),
        (
            json!({"renewal": {"windows": [{}]}}),
            "Unsupported: certkeel does not support spec.renewal.windows",
        ),
        (
            json!({"renewal": {"policy": "Disabled"}}),
            "Unsupported: certkeel does not support Disabled",
        ),
        (
            json!({"keystores": {"pkcs12": {"create": true}}}),
            "InvalidSpec: spec.keystores.pkcs12.passwordSecretRef",
        ),
        (
            json!({"additionalOutputFormats": [{"type": "JKS"}]}),
            "InvalidSpec: spec.additionalOutputFormats",
        ),
        (json!({"uris": ["no-scheme"]}), "InvalidSpec: spec.uris"),
        (
            json!({"uris": ["spiffe://a..b/c"]}),
            "InvalidSpec: spec.uris",
        ),
        (json!({"uris": ["https://a:b/"]}), "InvalidSpec: spec.uris"),
        (json!({"uris": ["urn:%zz"]}), "InvalidSpec: spec.uris"),
        (
            json!({"emailAddresses": ["a"]}),
            "InvalidSpec: spec.emailAddresses",
        ),
        (json!({"duration": "-1h"}), "InvalidSpec: spec.duration"),
        (
            json!({"renewBefore": "2160h"}),
            "InvalidSpec: spec.renewBefore",
        ),
        (
            json!({"renewBeforePercentage": 100}),
            "InvalidSpec: spec.renewBeforePercentage",
        ),
        (
            json!({"secretName": "other/name"}),
            "InvalidSpec: spec.secretName",
        ),
        (
            json!({"secretName": "a.certkeel"}),
            "InvalidSpec: spec.secretName",
        ),
        (
            json!({"secretTemplate": {"annotations": {"certkeel.io/leaf": "x"}}}),
            "InvalidSpec: spec.secretTemplate",
        ),
    ] {
        let message = read_spec(&overrides).unwrap_err();
        assert!(message.starts_with(expected), "{message}");
    }
}

#[test]
fn what_is_issued_reads_back_as_what_was_asked_for() {
    let subject = json!({"organizations": ["b", "Ü, a"], "countries": ["DE"], "serialNumber": "7"});
    let usages = [
        "decipher only",
        "key agreement",
        "client auth",
        "netscape sgc",
    ];
    for overrides in [
        json!({}),
        json!({"isCA": true, "commonName": "*.a", "subject": subject}),
        json!({"usages": usages}),
        json!({"dnsNames": null, "uris": ["spiffe://a.b/c", "urn:a:b", "https://a:8443/%2F"]}),
        json!({"emailAddresses": ["b@example.com", "a@example.com"]}),
    ] {
        let mut profile = read_spec(&overrides).unwrap().profile;
        profile.algorithm = Algorithm::Ecdsa(256);
        for ca in [None, Some(crate::pki::tests::ca())] {
            let pair = profile.issue(None, ca.as_ref(), NOW).unwrap();
            assert_eq!(Shape::of(pair.cert()), profile.shape);
            let unmet = profile.first_unmet_field(&pair, Strictness::Everything);
            assert_eq!(unmet, None);
        }
    }
}

#[test]
fn only_a_cluster_issuer_reaches_into_another_namespace() {
    let ca = json!({"ca": {"secretName": "root"}});
    let issuers = vec![
        resource("a", "self", &json!({"selfSigned": {}})),
        resource("a", "ca", &ca),
        resource("", "ca", &ca),
    ];
    let from_issuer = json!({"issuerRef": {"name": "ca"}});
    let from_cluster_issuer = json!({"issuerRef": {"name": "ca", "kind": "ClusterIssuer"}});
    let certificates = vec![
        certificate("a", "leaf", &from_issuer),
        certificate("a", "root", &json!({"isCA": true})),
        certificate("b", "one", &from_issuer),
        certificate("b", "two", &from_cluster_issuer),
    ];
    assert_eq!(
        describe_resolutions(issuers, certificates),
        ["<a/root", "", "IssuerNotFound", "<home/root"]
    );
}

#[test]
fn a_circle_refuses_its_members_and_ends_the_search_for_those_below_it() {
    let issuers = vec![resource(
        "a",
        "self",
        &json!({"ca": {"secretName": "root"}}),
    )];
    let certificates = vec![
        certificate("a", "leaf", &json!({})),
        certificate("a", "root", &json!({"isCA": true})),
    ];
    assert_eq!(
        describe_resolutions(issuers, certificates),
        ["<a/root", "IssuerCircle"]
    );
}

fn resource(namespace: &str, name: &str, spec: &Value) -> CertManagerObject {
    let object = json!({"metadata": {"namespace": namespace, "name": name}, "spec": spec});
    serde_json::from_value(object).unwrap()
}

/// A valid Certificate of the Issuer `self`, with `overrides` merged into its spec.
fn certificate(namespace: &str, name: &str, overrides: &Value) -> CertManagerObject {
    let mut spec =
        json!({"secretName": name, "dnsNames": ["hook.ns.svc"], "issuerRef": {"name": "self"}});
    json_patch::merge(&mut spec, overrides);
    resource(namespace, name, &spec)
}

/// The error is `REASON: MESSAGE`.
fn read_spec(overrides: &Value) -> Result<CertificateSpec, String> {
    match spec::read(&certificate("ns", "a", overrides)) {
        Ok((spec, _)) => Ok(spec),
        Err(refusal) => Err(format!("{}: {}", refusal.reason, refusal.message)),
    }
}

/// Resolves the Certificates in a cluster without Secrets. Each result is `<NAMESPACE/NAME` for
/// every CA above an accepted Certificate, or the reason of a refusal.
fn describe_resolutions(
    issuers: Vec<CertManagerObject>,
    certificates: Vec<CertManagerObject>,
) -> Vec<String> {
    let scope = CertificateScope {
        namespaces: vec![],
        resource_namespace: "home".into(),
        defaults: WebhookSpec::new("", "x"),
    };
    let mut objects = CertificateObjects {
        issuers: by_name(issuers),
        certificates: by_name(certificates),
        ..CertificateObjects::default()
    };
    for name in objects.secrets_to_read(&scope) {
        let absent = WatchedSecret {
            secret: Known::Absent,
            watch_error: None,
        };
        objects.secrets.insert(name, absent);
    }
    let describe = |resolution: Resolution| match resolution {
        Resolution::Accepted(certificate) => {
            let ancestors = certificate.ancestors.iter();
            ancestors.map(|ca| format!("<{ca}")).collect()
        }
        Resolution::Refused(refusal) => refusal.reason.to_owned(),
        Resolution::Foreign | Resolution::Pending => "left".into(),
    };
    let resolutions = resolve(&objects, &scope);
    resolutions.into_values().map(describe).collect()
}

fn by_name(resources: Vec<CertManagerObject>) -> BTreeMap<NamespacedName, Arc<CertManagerObject>> {
    let mut by_name = BTreeMap::new();
    for resource in resources {
        let name = NamespacedName::new(&resource.metadata.namespace, &resource.metadata.name);
        by_name.insert(name, Arc::new(resource));
    }
    by_name
}
