//! Which Secret and which settings a Service gets.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{
    assign::{Assignment, assign},
    labelled::LabelledService,
};
use crate::{
    model::{
        rbac::{
            RbacRule, allows, for_certificates, for_controller, for_served_certificates,
            for_served_namespace,
        },
        snapshot::Known,
    },
    settings::{Flags, Signer, WebhookSpec},
};

fn parse<T: serde::de::DeserializeOwned>(object: Value) -> T {
    serde_json::from_str(&object.to_string()).unwrap()
}

/// Its one Pod mounts `secrets`, each of which has these keys or is missing.
fn evidence(annotations: Value, secrets: &[(&str, Option<&[&str]>)]) -> LabelledService {
    let metadata = json!({"name": "hook", "namespace": "ns", "labels": {"certkeel.io/managed": "true"}, "annotations": annotations});
    let volumes: Vec<Value> = secrets
        .iter()
        .map(|(name, _)| json!({"secret": {"secretName": name}}))
        .collect();
    let stored = |keys: &[&str]| {
        parse(
            json!({"metadata": {}, "data": keys.iter().map(|key| (*key, "eA==")).collect::<Value>()}),
        )
    };
    LabelledService {
        service: Arc::new(parse(json!({"metadata": metadata}))),
        pods: vec![Arc::new(parse(json!({"spec": {"volumes": volumes}})))],
        secrets: secrets
            .iter()
            .map(|(name, keys)| (name.to_string(), Known::from(keys.map(stored))))
            .collect(),
        namespace_pods: Vec::new(),
        inherited: Flags::default(),
        is_called: true,
    }
}

fn outcome(evidence: LabelledService) -> Result<WebhookSpec, String> {
    match assign(&[evidence], &parse(json!({"controller": "home"})))
        .remove("hook")
        .unwrap()
    {
        Assignment::Serve(spec, _) => Ok(*spec),
        Assignment::Wait(problem) => Err(problem.message),
        other => Err(format!("{other:?}")),
    }
}

#[test]
fn the_one_missing_or_tls_secret_is_taken_and_kept() {
    let (password, certgen) = (
        ("password", Some(&["word"][..])),
        ("theirs", Some(&["cert", "key", "ca"][..])),
    );
    assert_eq!(
        outcome(evidence(json!({}), &[password, ("missing", None)]))
            .unwrap()
            .secret,
        "missing"
    );
    assert_eq!(
        outcome(evidence(json!({}), &[password, certgen]))
            .unwrap()
            .keys
            .cert,
        "cert"
    );
    assert!(
        outcome(evidence(json!({}), &[password]))
            .unwrap_err()
            .contains("certkeel.io/secret=NAME")
    );
    let two = [certgen, ("missing", None)];
    assert!(
        outcome(evidence(json!({}), &two))
            .unwrap_err()
            .contains("missing, theirs")
    );
    let posted = json!({"certkeel.io/settings": r#"{"service": "hook", "secret": "theirs", "shared-with": "victim", "controller": "x"}"#});
    let spec = outcome(evidence(posted, &two)).unwrap();
    assert!(spec.secret == "theirs" && spec.shared_with.is_empty());
}

#[test]
fn a_sidecars_issuer_and_names_stay_unless_an_annotation_says_otherwise() {
    let after_a_sidecar = |annotations| {
        let inherited =
            parse(json!({"secret": "old", "ca-secret": "my-ca", "dns-name": "a.example.com"}));
        outcome(LabelledService {
            inherited,
            ..evidence(annotations, &[])
        })
        .unwrap()
    };
    let kept = after_a_sidecar(json!({}));
    assert_eq!(
        (
            kept.secret.as_str(),
            kept.signer.user_ca_secret().map(String::as_str),
            kept.dns_names.len()
        ),
        ("old", Some("my-ca"), 1)
    );
    let changed = after_a_sidecar(json!({"certkeel.io/adopt": "true", "certkeel.io/dns-name": ""}));
    assert!(changed.signer == Signer::OwnCa { adopt: true } && changed.dns_names.is_empty());
}

#[test]
fn it_stands_back_from_a_sidecar_that_has_not_started_yet() {
    let pod = json!({"spec": {"initContainers": [{"name": "certkeel", "args": ["run", "--service", "hook", "--validating=a"]}]}});
    assert_eq!(
        outcome(LabelledService {
            pods: vec![Arc::new(parse(pod))],
            ..evidence(json!({}), &[])
        }),
        Err("StandBack".into())
    );
}

#[test]
fn it_stands_back_from_a_lent_secret_while_the_lenders_pods_run_a_sidecar() {
    let mut borrower = evidence(json!({"certkeel.io/secret": "lent"}), &[]);
    let metadata = json!({"labels": {"certkeel.io/service": "lender"}, "annotations": {"certkeel.io/services": "hook"}});
    borrower.secrets.insert(
        "lent".into(),
        Some(parse(json!({"metadata": metadata}))).into(),
    );
    let pod = json!({"spec": {"containers": [{"env": [{"name": "CERTKEEL_SERVICE", "value": "lender"}]}]}});
    borrower.namespace_pods.push(Arc::new(parse(pod)));
    assert!(borrower.borrows_a_secret());
    assert_eq!(outcome(borrower), Err("StandBack".into()));
}

#[test]
fn the_install_grants_what_the_controller_checks_for_and_no_more() {
    let needed = [for_controller(), for_served_namespace()].concat();
    assert_grants_exactly(
        include_str!("../../../config/chart/files/controller.yaml"),
        needed,
    );
    let needed = [for_certificates(), for_served_certificates()].concat();
    assert_grants_exactly(
        include_str!("../../../config/chart/files/certificates.yaml"),
        needed,
    );
}

fn assert_grants_exactly(install: &str, needed: Vec<RbacRule>) {
    let stream = crate::inject::stream::read(install.as_bytes()).unwrap();
    let granted: Vec<&Value> = stream
        .documents
        .iter()
        .filter_map(|it| it.value["rules"].as_array())
        .flatten()
        .collect();
    for rule in &needed {
        let name = rule.names.first().map_or("", String::as_str);
        assert!(
            rule.verbs
                .iter()
                .all(|verb| granted.iter().any(|it| allows(it, rule.kind, verb, name))),
            "{rule:?}"
        );
    }
    let size = |rule: &&Value| {
        rule["verbs"].as_array().unwrap().len() * rule["resources"].as_array().unwrap().len()
    };
    assert_eq!(
        granted.iter().map(size).sum::<usize>(),
        needed.iter().map(|rule| rule.verbs.len()).sum::<usize>()
    );
}

#[test]
fn a_copy_of_a_service_does_not_inherit_its_posting() {
    let posted = json!({"certkeel.io/settings": r#"{"service": "original", "secret": "theirs", "controller": "x"}"#});
    let copy = evidence(posted, &[("missing", None)]);
    assert_eq!(copy.service.published_flags(), None);
    assert_eq!(outcome(copy).unwrap().secret, "missing");
}
