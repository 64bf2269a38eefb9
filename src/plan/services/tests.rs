//! Tests of which Secret and which settings a labelled Service gets.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::{Value, json};

use super::{
    assign::{Assignment, assign},
    labelled::LabelledService,
    other_controller::yield_to,
};
use crate::{
    clock::{NextWake, Now, rfc3339},
    model::{
        controller_rbac::{
            for_certificates, for_controller, for_monitored_namespace, for_read_only_controller,
            for_served_certificates, for_served_namespace,
        },
        known::Known,
        meta::base64,
        rbac::{RbacRule, allows},
    },
    pki::{
        certs_to_pem,
        tests::{NOW, ca},
    },
    plan::rotation::tests::leaf,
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

/// A Service that names the Secret `tls`, and selects the same Pods as every other such Service.
fn rival(
    name: &str,
    created: &str,
    secrets: &[(&str, Value)],
    annotations: Value,
) -> LabelledService {
    let mut service = json!({
        "metadata": {"name": name, "namespace": "ns", "creationTimestamp": created, "annotations": annotations},
        "spec": {"selector": {"app": "hook"}},
    });
    service["metadata"]["annotations"]["certkeel.io/secret"] = "tls".into();
    let mut labelled = labelled_service(&json!({}), &[]);
    labelled.service = Arc::new(parse(&service));
    labelled.secrets.insert("tls".into(), Known::Absent);
    for (name, metadata) in secrets {
        let secret = parse(&json!({"metadata": metadata, "data": {"a": "eA=="}}));
        labelled.secrets.insert((*name).into(), Some(secret).into());
    }
    labelled
}

#[test]
fn a_lost_secret_stays_with_the_service_that_its_ca_was_made_for() {
    let ca_secret = [("tls-ca", json!({"labels": {"certkeel.io/service": "hook"}}))];
    let hook = rival("hook", "2026", &ca_secret, json!({}));
    assert!(
        rival("hook", "2026", &[], json!({}))
            .ca_secrets_to_read()
            .contains(&"tls-ca".into())
    );
    let older = rival("older", "2020", &ca_secret, json!({}));
    let assignments = assign(&[hook, older], &parse(&json!({"controller": "home"})));
    assert!(matches!(assignments["hook"], Assignment::Serve(..)));
}

#[test]
fn a_service_that_the_users_ca_does_not_list_cannot_join_the_leaf() {
    let secrets = [
        ("tls", json!({"labels": {"certkeel.io/service": "hook"}})),
        (
            "my-ca",
            json!({"name": "my-ca", "annotations": {"certkeel.io/services": "hook"}}),
        ),
    ];
    let hook = rival(
        "hook",
        "2026",
        &secrets,
        json!({"certkeel.io/ca-secret": "my-ca"}),
    );
    let copy = rival("copy", "2020", &secrets, json!({}));
    let assignments = assign(&[hook, copy], &parse(&json!({"controller": "home"})));
    assert!(
        matches!(&assignments["hook"], Assignment::Serve(spec, _) if spec.shared_with.is_empty())
    );
    assert!(
        matches!(&assignments["copy"], Assignment::Wait(problem) if problem.message.contains("my-ca"))
    );
}

#[test]
fn another_controllers_claim_lapses_with_its_lease_or_when_the_leaf_is_due() {
    let pair = leaf(&ca());
    let data = json!({
        "tls.crt": base64(certs_to_pem(pair.chain().certs()).as_bytes()),
        "tls.key": base64(pair.key().to_pem().as_bytes()),
    });
    let metadata = json!({"labels": {"certkeel.io/service": "hook"}, "annotations": {"certkeel.io/leaf": pair.cert().fingerprint}});
    let secret = json!({"metadata": metadata, "data": data});
    let labelled = || {
        let mut labelled = rival("hook", "2026", &[], json!({}));
        labelled
            .secrets
            .insert("tls".into(), Some(parse(&secret)).into());
        labelled
    };
    let yields = |days: i64, lease_age: i64, namespaces: &str| {
        let wall = NOW + days * 86_400;
        let settings = json!({"namespaces": namespaces}).to_string();
        let lease = json!({"metadata": {"annotations": {"certkeel.io/settings": settings}}, "spec": {"renewTime": rfc3339(wall - lease_age)}});
        let next_wake = &mut NextWake::new(Now {
            wall,
            mono: Default::default(),
        });
        yield_to(
            "first",
            &Some(parse(&lease)).into(),
            &labelled(),
            &assignment(labelled()),
            next_wake,
        )
        .is_some()
    };
    assert!(yields(1, 5, "ns"));
    assert!(!yields(1, 60, "ns"));
    assert!(!yields(1, 5, "elsewhere"));
    assert!(!yields(61, 5, "ns"));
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
    // The rules on its own Lease come from the Role in controller.yaml.
    let mut read_only = [for_read_only_controller(), for_monitored_namespace()].concat();
    read_only.retain(|rule| rule.kind.name != "Lease");
    assert_grants_exactly(
        include_str!("../../../config/chart/files/read-only.yaml"),
        &read_only,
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
