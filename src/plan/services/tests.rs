//! Tests of which Secret and which settings a labelled Service gets.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::{Value, json};

use super::{
    assign::{Assignment, assign},
    labelled::LabelledService,
};
use crate::{
    model::{
        controller_rbac::{
            for_certificates, for_controller, for_served_certificates, for_served_namespace,
        },
        known::Known,
        rbac::{RbacRule, allows},
    },
    settings::{Flags, Signer, WebhookSpec},
};

/// A Secret that the Service's Pod mounts.
#[derive(Clone, Copy)]
struct MountedSecretFixture {
    name: &'static str,
    /// `None` if the Secret does not exist.
    keys: Option<&'static [&'static str]>,
}

const PASSWORD: MountedSecretFixture = MountedSecretFixture {
    name: "password",
    keys: Some(&["word"]),
};
/// A Secret with the keys that kube-webhook-certgen writes.
const CERTGEN: MountedSecretFixture = MountedSecretFixture {
    name: "theirs",
    keys: Some(&["cert", "key", "ca"]),
};
const MISSING: MountedSecretFixture = MountedSecretFixture {
    name: "missing",
    keys: None,
};

#[test]
fn the_only_missing_or_tls_secret_is_taken() {
    let spec = served_spec(labelled_service(&json!({}), &[PASSWORD, MISSING])).unwrap();
    assert_eq!(spec.secret, "missing");

    let spec = served_spec(labelled_service(&json!({}), &[PASSWORD, CERTGEN])).unwrap();
    assert_eq!(spec.keys.cert, "cert");
}

#[test]
fn the_user_is_asked_unless_exactly_one_secret_could_be_meant() {
    let message = served_spec(labelled_service(&json!({}), &[PASSWORD])).unwrap_err();
    assert!(message.contains("certkeel.io/secret=NAME"));

    let message = served_spec(labelled_service(&json!({}), &[CERTGEN, MISSING])).unwrap_err();
    assert!(message.contains("missing, theirs"));
}

#[test]
fn published_settings_keep_the_secret_but_cannot_add_a_service() {
    let settings =
        json!({"service": "hook", "secret": "theirs", "shared-with": "victim", "controller": "x"});
    let annotations = json!({"certkeel.io/settings": settings.to_string()});
    let spec = served_spec(labelled_service(&annotations, &[CERTGEN, MISSING])).unwrap();
    assert_eq!(spec.secret, "theirs");
    assert!(spec.shared_with.is_empty());
}

#[test]
fn a_copy_of_a_service_does_not_inherit_its_published_settings() {
    let settings = json!({"service": "original", "secret": "theirs", "controller": "x"});
    let annotations = json!({"certkeel.io/settings": settings.to_string()});
    let copy = labelled_service(&annotations, &[MISSING]);
    assert_eq!(copy.service.published_flags(), None);
    assert_eq!(served_spec(copy).unwrap().secret, "missing");
}

#[test]
fn a_sidecars_issuer_and_names_stay_unless_an_annotation_says_otherwise() {
    let after_a_sidecar = |annotations: Value| {
        let mut labelled = labelled_service(&annotations, &[]);
        labelled.inherited =
            parse(&json!({"secret": "old", "ca-secret": "my-ca", "dns-name": "a.example.com"}));
        served_spec(labelled).unwrap()
    };
    let kept = after_a_sidecar(json!({}));
    assert_eq!(kept.secret, "old");
    assert_eq!(kept.signer, Signer::UserCa("my-ca".into()));
    assert_eq!(kept.dns_names.len(), 1);

    let changed = after_a_sidecar(json!({"certkeel.io/adopt": "true", "certkeel.io/dns-name": ""}));
    assert_eq!(changed.signer, Signer::OwnCa { adopt: true });
    assert!(changed.dns_names.is_empty());
}

#[test]
fn the_controller_stands_back_from_a_sidecar_that_has_not_started_yet() {
    let sidecar =
        json!({"name": "certkeel", "args": ["run", "--service", "hook", "--validating=a"]});
    let pod = json!({"spec": {"initContainers": [sidecar]}});
    let mut labelled = labelled_service(&json!({}), &[]);
    labelled.pods = vec![Arc::new(parse(&pod))];
    assert_eq!(assignment(labelled), Assignment::StandBack);
}

#[test]
fn the_controller_stands_back_from_a_lent_secret_while_the_lenders_pods_run_a_sidecar() {
    let secret = json!({"metadata": {
        "labels": {"certkeel.io/service": "lender"},
        "annotations": {"certkeel.io/services": "hook"},
    }});
    let sidecar = json!({"env": [{"name": "CERTKEEL_SERVICE", "value": "lender"}]});
    let pod = json!({"spec": {"containers": [sidecar]}});

    let mut borrower = labelled_service(&json!({"certkeel.io/secret": "lent"}), &[]);
    borrower
        .secrets
        .insert("lent".into(), Some(parse(&secret)).into());
    borrower.namespace_pods.push(Arc::new(parse(&pod)));
    assert!(borrower.borrows_a_secret());
    assert_eq!(assignment(borrower), Assignment::StandBack);
}

#[test]
fn the_install_grants_what_the_controller_checks_for_and_no_more() {
    assert_grants_exactly(
        include_str!("../../../config/chart/files/controller.yaml"),
        &[for_controller(), for_served_namespace()].concat(),
    );
    assert_grants_exactly(
        include_str!("../../../config/chart/files/certificates.yaml"),
        &[for_certificates(), for_served_certificates()].concat(),
    );
}

fn assert_grants_exactly(manifests: &str, needed: &[RbacRule]) {
    let stream = crate::inject::stream::read(manifests.as_bytes()).unwrap();
    let granted: Vec<&Value> = stream
        .documents
        .iter()
        .filter_map(|document| document.value["rules"].as_array())
        .flatten()
        .collect();
    for rule in needed {
        let name = rule.names.first().map_or("", String::as_str);
        for verb in rule.verbs.iter() {
            let is_granted = granted
                .iter()
                .any(|grant| allows(grant, rule.kind, verb, name));
            assert!(is_granted, "{rule:?}");
        }
    }
    // Everything needed is granted, so equal counts mean that nothing else is.
    let length = |list: &Value| list.as_array().unwrap().len();
    let granted_count: usize = granted
        .iter()
        .map(|grant| length(&grant["verbs"]) * length(&grant["resources"]))
        .sum();
    let needed_count: usize = needed.iter().map(|rule| rule.verbs.len()).sum();
    assert_eq!(granted_count, needed_count);
}

fn parse<T: serde::de::DeserializeOwned>(object: &Value) -> T {
    serde_json::from_str(&object.to_string()).unwrap()
}

/// The Service `hook`, with one Pod that mounts `mounted`.
fn labelled_service(annotations: &Value, mounted: &[MountedSecretFixture]) -> LabelledService {
    let service = json!({"metadata": {
        "name": "hook",
        "namespace": "ns",
        "labels": {"certkeel.io/managed": "true"},
        "annotations": annotations,
    }});
    let mut volumes = Vec::new();
    let mut secrets = BTreeMap::new();
    for fixture in mounted {
        volumes.push(json!({"secret": {"secretName": fixture.name}}));
        let secret = fixture.keys.map(|keys| {
            let data: Value = keys.iter().map(|key| (*key, "eA==")).collect();
            parse(&json!({"metadata": {}, "data": data}))
        });
        secrets.insert(fixture.name.to_owned(), Known::from(secret));
    }
    LabelledService {
        service: Arc::new(parse(&service)),
        pods: vec![Arc::new(parse(&json!({"spec": {"volumes": volumes}})))],
        secrets,
        namespace_pods: Vec::new(),
        inherited: Flags::default(),
        is_called: true,
    }
}

fn assignment(labelled: LabelledService) -> Assignment {
    let defaults = parse(&json!({"controller": "home"}));
    assign(&[labelled], &defaults).remove("hook").unwrap()
}

/// The spec that the Service is served with, or the message of the problem that it waits on.
fn served_spec(labelled: LabelledService) -> Result<WebhookSpec, String> {
    match assignment(labelled) {
        Assignment::Serve(spec, _) => Ok(*spec),
        Assignment::Wait(problem) => Err(problem.message),
        other => panic!("unexpected assignment {other:?}"),
    }
}
