use std::sync::Arc;

use serde_json::{Value, json};

use super::{
    objects::{CertificateObjects, WatchedSecret},
    resolve::{Resolution, resolve},
    scope::CertificateScope,
};
use crate::{
    model::{
        cert_manager::CertManagerObject, certificate::spec, name::NamespacedName, snapshot::Known,
    },
    pki::{Algorithm, KeyEncoding, Shape, Strictness, tests::NOW},
    settings::WebhookSpec,
};

fn resource(namespace: &str, name: &str, spec: Value) -> (NamespacedName, Arc<CertManagerObject>) {
    let object = json!({"metadata": {"namespace": namespace, "name": name}, "spec": spec});
    (
        NamespacedName::new(namespace, name),
        Arc::new(serde_json::from_value(object).unwrap()),
    )
}

fn certificate(
    namespace: &str,
    name: &str,
    more: Value,
) -> (NamespacedName, Arc<CertManagerObject>) {
    let mut spec =
        json!({"secretName": name, "dnsNames": ["hook.ns.svc"], "issuerRef": {"name": "self"}});
    json_patch::merge(&mut spec, &more);
    resource(namespace, name, spec)
}

fn read(more: Value) -> Result<crate::settings::CertificateSpec, String> {
    spec::read(&certificate("ns", "a", more).1)
        .map(|(spec, _)| spec)
        .map_err(|it| format!("{}: {}", it.reason, it.message))
}

/// Each Certificate's CAs, or the reason why it is refused. No Secret exists.
fn outcomes(
    issuers: Vec<(NamespacedName, Arc<CertManagerObject>)>,
    certificates: Vec<(NamespacedName, Arc<CertManagerObject>)>,
) -> Vec<String> {
    let scope = CertificateScope {
        namespaces: vec![],
        resource_namespace: "home".into(),
        defaults: WebhookSpec::new("", "x"),
    };
    let mut objects = CertificateObjects {
        issuers: issuers.into_iter().collect(),
        certificates: certificates.into_iter().collect(),
        ..CertificateObjects::default()
    };
    objects.secrets = objects
        .secrets_to_read(&scope)
        .into_iter()
        .map(|place| {
            (
                place,
                WatchedSecret {
                    secret: Known::Absent,
                    watch_error: None,
                },
            )
        })
        .collect();
    let describe = |outcome: Resolution| match outcome {
        Resolution::Accepted(order) => order.above.iter().map(|ca| format!("<{ca}")).collect(),
        Resolution::Refused(refusal) => refusal.reason.to_owned(),
        Resolution::Foreign | Resolution::Pending => "left".into(),
    };
    resolve(&objects, &scope)
        .into_values()
        .map(describe)
        .collect()
}

#[test]
fn the_defaults_are_cert_managers() {
    let profile =
        read(json!({"subject": {}, "keystores": null, "uris": [], "revisionHistoryLimit": 1}))
            .unwrap()
            .profile;
    assert_eq!(
        (profile.algorithm, profile.encoding, profile.keeps_key),
        (Algorithm::Rsa(2048), KeyEncoding::Pkcs1, false)
    );
    assert_eq!(
        (
            profile.shape.lifetime,
            profile.shape.key_usages,
            profile.shape.extended_key_usages.len()
        ),
        (7_776_000, 0b101, 0)
    );
}

#[test]
fn durations_are_read_as_go_writes_them() {
    for (text, seconds) in [
        ("2160h0m0s", 7_776_000),
        ("1.5h", 5400),
        ("90m", 5400),
        ("876000h", 3_153_600_000),
    ] {
        assert_eq!(
            read(json!({"duration": text}))
                .unwrap()
                .profile
                .shape
                .lifetime,
            seconds
        );
    }
}

#[test]
fn a_wrong_or_unknown_field_is_named() {
    for (more, wanted) in [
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
        assert!(
            read(more.clone()).is_err_and(|message| message.starts_with(wanted)),
            "{:?}",
            read(more)
        );
    }
}

#[test]
fn what_is_issued_reads_back_as_what_was_asked_for() {
    let subject = json!({"organizations": ["b", "Ü, a"], "countries": ["DE"], "serialNumber": "7"});
    let usages = json!([
        "decipher only",
        "key agreement",
        "client auth",
        "netscape sgc"
    ]);
    for more in [
        json!({}),
        json!({"isCA": true, "commonName": "*.a", "subject": subject}),
        json!({"usages": usages}),
    ] {
        let mut profile = read(more).unwrap().profile;
        profile.algorithm = Algorithm::Ecdsa(256);
        for ca in [None, Some(crate::pki::tests::ca())] {
            let pair = profile.issue(None, ca.as_ref(), NOW).unwrap();
            assert_eq!(Shape::of(pair.cert()), profile.shape);
            assert_eq!(
                profile.first_unmet_field(&pair, Strictness::Everything),
                None
            );
        }
    }
}

#[test]
fn only_a_cluster_issuer_reaches_into_another_namespace() {
    let ca = json!({"ca": {"secretName": "root"}});
    let issuers = vec![
        resource("a", "self", json!({"selfSigned": {}})),
        resource("a", "ca", ca.clone()),
        resource("", "ca", ca),
    ];
    let certificates = vec![
        certificate("a", "leaf", json!({"issuerRef": {"name": "ca"}})),
        certificate("a", "root", json!({"isCA": true})),
        certificate("b", "one", json!({"issuerRef": {"name": "ca"}})),
        certificate(
            "b",
            "two",
            json!({"issuerRef": {"name": "ca", "kind": "ClusterIssuer"}}),
        ),
    ];
    assert_eq!(
        outcomes(issuers, certificates),
        ["<a/root", "", "IssuerNotFound", "<home/root"]
    );
}

#[test]
fn a_circle_refuses_its_members_and_ends_the_search_for_those_below_it() {
    let issuers = vec![resource("a", "self", json!({"ca": {"secretName": "root"}}))];
    let certificates = vec![
        certificate("a", "leaf", json!({})),
        certificate("a", "root", json!({"isCA": true})),
    ];
    assert_eq!(outcomes(issuers, certificates), ["<a/root", "IssuerCircle"]);
}
