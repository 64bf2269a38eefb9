//! Property tests: nothing in a cluster's objects makes a parser, or a decision after it, panic.
//!
//! Each case damages a working set of objects in a few places. Wholly random JSON would stop at the
//! first parser.

mod exercise;

use proptest::{prelude::*, sample::Index, test_runner::RngSeed};
use serde_json::{Value, json};

use super::rotation::tests::leaf;
use crate::{
    model::{meta::base64, stored_chain},
    pki::{Pair, certs_to_pem, tests::ca},
};

/// A CA, and a leaf of it.
static PAIRS: std::sync::LazyLock<[Pair; 2]> = std::sync::LazyLock::new(|| {
    let ca = ca();
    [leaf(&ca), ca]
});

/// Objects of every kind that certkeel parses, under the names that [`exercise`] looks for. An
/// annotation that holds JSON is given as JSON here, so that damage reaches into it.
fn working_objects() -> Value {
    let [leaf, ca] = &*PAIRS;
    let cert = |pair: &Pair| base64(certs_to_pem(pair.chain().certs()).as_bytes());
    let key = |pair: &Pair| base64(pair.key().to_pem().as_bytes());
    let time = "2028-01-01T00:00:00Z";
    let fingerprint = ca.cert().fingerprint;
    let settings =
        json!({"service": "hook", "secret": "hook-tls", "controller": "other", "settle": "5s"});
    let restart = json!({"workload": "Deployment hook", "leaf": "a", "at": 1, "isStarted": true, "failures": 1});
    let report = json!({"conditions": [], "problems": [], "revoked": [], "restarts": [restart]});
    let meta = |name: &str, annotations: Value| {
        json!({
            "name": name,
            "namespace": "ns",
            "generation": 1,
            "creationTimestamp": time,
            "labels": {"app": "hook", "pod-template-hash": "1", "certkeel.io/managed": "true", "certkeel.io/service": "hook"},
            "annotations": annotations,
            "ownerReferences": [{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "hook-1", "controller": true}],
            "managedFields": [{"manager": "cert-manager", "time": time, "fieldsV1": {"f:data": {"f:ca.crt": {}}}}],
        })
    };
    let secret_marks = json!({
        "certkeel.io/format": "1",
        "certkeel.io/leaf": leaf.cert().fingerprint,
        "certkeel.io/services": "hook",
        "certkeel.io/revision": "1",
        "certkeel.io/template": [["a"], ["b"]],
        "certkeel.io/files": {"key.der": fingerprint},
        "certkeel.io/linger": time,
        "certkeel.io/revoked": "",
        "certkeel.io/ends": {"digest": fingerprint, "ends": [1], "ended": [], "requested": true},
        "certkeel.io/forced-out": {"cas": [], "keys": [], "at": 1},
    });
    let pod_report = json!({"service": "hook", "secret": "hook-tls", "serves": stored_chain::encode(leaf.chain()), "needs": ["hook.ns.svc"], "byController": true});
    let client =
        json!({"service": {"namespace": "ns", "name": "hook", "port": 443}, "caBundle": cert(ca)});
    json!({
        "service": {
            "metadata": meta("hook", json!({
                "certkeel.io/settings": settings,
                "certkeel.io/report": report,
                "certkeel.io/cert-lifetime": "30d",
                "certkeel.io/dns-name": "a.example.com",
                "certkeel.io/restart-after": "1s",
                "certkeel.io/ca-name": "ca.crt",
            })),
            "spec": {"selector": {"app": "hook"}, "ports": [{"port": 443, "targetPort": "https"}], "clusterIP": "10.0.0.1"},
        },
        "secret": {
            "metadata": meta("hook-tls", secret_marks.clone()),
            "data": {"tls.crt": cert(leaf), "tls.key": key(leaf), "ca.crt": cert(ca)},
        },
        "caSecret": {"metadata": meta("hook-tls-ca", secret_marks), "data": {"current.crt": cert(ca), "current.key": key(ca)}},
        "pod": {
            "metadata": meta("pod", json!({"certkeel.io/format": "1", "certkeel.io/report-1": pod_report, "certkeel.io/serves": ""})),
            "spec": {
                "nodeName": "node",
                "containers": [{"name": "a", "args": ["--x"], "ports": [{"name": "https", "containerPort": 8443}]}],
                "volumes": [{"secret": {"secretName": "hook-tls", "items": [{"key": "tls.crt"}]}}],
            },
            "status": {"podIPs": [{"ip": "10.1.0.1"}], "conditions": [{"type": "Ready", "status": "True"}]},
        },
        "workload": {
            "metadata": meta("hook", json!({})),
            "spec": {"replicas": 2, "strategy": {"rollingUpdate": {"maxSurge": "25%", "maxUnavailable": 1}}},
            "status": {"replicas": 2, "updatedReplicas": 2, "availableReplicas": 2, "observedGeneration": 1},
        },
        "lease": {
            "metadata": meta("hook-tls", json!({"certkeel.io/settings": settings, "certkeel.io/report": report})),
            "spec": {"holderIdentity": "a", "renewTime": time, "leaseDurationSeconds": 15},
        },
        "target": {
            "metadata": meta("hook", json!({"cert-manager.io/inject-ca-from": "ns/hook"})),
            "webhooks": [{"name": "a", "clientConfig": client}, {"name": "b", "clientConfig": {"url": "https://a.example.com:1/"}}],
        },
        "issuer": {"metadata": meta("self", json!({})), "spec": {"selfSigned": {}}},
        "certificate": {
            "metadata": meta("hook", json!({})),
            "spec": {
                "secretName": "certificate-tls",
                "issuerRef": {"name": "self"},
                "dnsNames": ["hook.ns.svc"],
                "uris": ["spiffe://a/b"],
                "ipAddresses": ["::1"],
                "subject": {"organizations": ["a"]},
                "duration": "2160h",
                "renewBefore": "1h",
                "privateKey": {"algorithm": "ECDSA", "size": 256},
                "secretTemplate": {"labels": {"a": "b"}},
            },
            "status": {"revision": 1, "notAfter": time, "conditions": [{"type": "Issuing", "status": "True"}]},
        },
    })
}

/// A PEM file with one byte changed, or with one byte of a certificate's DER changed, in base64.
fn damaged_pem() -> impl Strategy<Value = String> {
    (0..2_usize, any::<Index>(), any::<u8>(), any::<bool>()).prop_map(
        |(which, place, byte, is_in_der)| {
            let pair = &PAIRS[which];
            let mut bytes = if is_in_der {
                pair.cert().der().to_vec()
            } else {
                (certs_to_pem(pair.chain().certs()) + &pair.key().to_pem()).into_bytes()
            };
            *place.get_mut(&mut bytes) = byte;
            if is_in_der {
                let body = base64(&bytes);
                bytes = format!("-----BEGIN CERTIFICATE-----\n{body}\n-----END CERTIFICATE-----\n")
                    .into();
            }
            base64(&bytes)
        },
    )
}

fn any_json() -> impl Strategy<Value = Value> {
    let extreme_text =
        r"-?9{1,20}(h|s|d|y|%|)|9999-12-31T23:59:59Z|0000-01-01T00:00:00Z|ca-force|true";
    let scalar = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        prop::sample::select(vec![
            0,
            -1,
            i64::from(i32::MAX),
            i64::from(u32::MAX),
            i64::MAX,
            i64::MIN
        ])
        .prop_map(Value::from),
        Just(json!(u64::MAX)),
        ".{0,20}".prop_map(Value::from),
        extreme_text.prop_map(Value::from),
        damaged_pem().prop_map(Value::from),
    ];
    let nested = scalar.clone().prop_recursive(3, 12, 3, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            prop::collection::btree_map("[a-z]{1,6}", inner, 0..3).prop_map(|fields| json!(fields)),
        ]
    });
    prop_oneof![4 => scalar, 1 => nested]
}

/// The JSON pointers of everything inside `value`.
fn pointers(value: &Value, prefix: &str) -> Vec<String> {
    let children: Vec<(String, &Value)> = match value {
        Value::Object(fields) => fields
            .iter()
            .map(|(key, child)| (key.replace('/', "~1"), child))
            .collect(),
        Value::Array(items) => items
            .iter()
            .enumerate()
            .map(|(index, child)| (index.to_string(), child))
            .collect(),
        _ => Vec::new(),
    };
    let mut all = Vec::new();
    for (key, child) in children {
        let pointer = format!("{prefix}/{key}");
        all.extend(pointers(child, &pointer));
        all.push(pointer);
    }
    all
}

#[test]
fn the_undamaged_objects_reach_every_decision() {
    assert_eq!(exercise::all_decisions(working_objects()), 2);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn damaged_objects_cause_no_panic(changes in prop::collection::vec((any::<Index>(), any_json()), 1..12)) {
        let mut objects = working_objects();
        let places = pointers(&objects, "");
        for (place, value) in changes {
            if let Some(part) = objects.pointer_mut(place.get::<String>(&places)) {
                *part = value;
            }
        }
        exercise::all_decisions(objects);
    }
}
