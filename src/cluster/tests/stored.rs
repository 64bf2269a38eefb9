//! What the release stored opens whole, and is written back as it was.

use super::*;
use crate::{
    cluster::api::parse,
    model::{
        lease::Lease,
        pod::PodInfo,
        secret::{Secret, SecretUpdate},
        snapshot::{CaRequest, Origin},
    },
    settings::{KeyNames, Signer, TargetKind, WebhookSpec},
};

pub fn golden(name: &str) -> Value {
    let path = format!(
        "{}/tests/released/stored/{name}.json",
        env!("CARGO_MANIFEST_DIR")
    );
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

fn open<T: serde::de::DeserializeOwned>(name: &str) -> T {
    parse(golden(name).to_string().as_bytes()).unwrap()
}

#[track_caller]
fn assert_same_data(contents: SecretUpdate, name: &str) {
    let written = contents
        .data
        .into_iter()
        .filter(|(_, value)| !value.is_null());
    assert_eq!(Value::Object(written.collect()), golden(name)["data"]);
}

#[test]
fn both_secrets_and_a_pods_report() {
    let store = open::<Secret>("ca-secret").as_ca_secret();
    assert!(
        store.list.forced
            && store.request == Some(CaRequest::Forced)
            && store.meta.unwritable.is_none()
    );
    assert_eq!(
        store
            .list
            .all()
            .map(|ca| ca.key.is_some())
            .collect::<Vec<_>>(),
        [true, true, false]
    );
    assert_same_data(SecretUpdate::store(&store.list, false), "ca-secret");

    let serving = open::<Secret>("serving-secret").as_serving_secret(&KeyNames::default());
    let pair = serving.pair.unwrap();
    assert!(
        serving.origin == Origin::Issued
            && serving.renewal_requested
            && serving.cas == store.list.certs()
    );
    assert_same_data(
        SecretUpdate::leaf(&pair, &serving.cas, &KeyNames::default(), &serving.copies),
        "serving-secret",
    );
    assert_eq!(
        open::<Secret>("adopted-secret")
            .as_serving_secret(&KeyNames::default())
            .origin,
        Origin::Adopted
    );

    let pod = open::<PodInfo>("pod")
        .counted_for(&WebhookSpec::new("ns", "hook"))
        .remove(0);
    assert!(pod.runs_certkeel && pod.serves.as_ref() == Some(pair.chain()));
}

#[test]
fn the_lease_with_its_flags() {
    let lease = open::<Lease>("lease");
    assert_eq!(
        (lease.holder(), lease.term().as_secs(), lease.transitions()),
        (Some("reporting_cf90b4f1"), 15, 1)
    );
    let year = crate::settings::flags::CA_LIFETIME.default_value();
    let expected = WebhookSpec {
        targets: [TargetKind::Validating.named("golden")].into(),
        dns_names: vec!["hook.example.com".into()],
        ip_addresses: vec![[192, 0, 2, 1].into()],
        client_auth: true,
        cert_lifetime: year * 50,
        ca_lifetime: year * 99,
        settle: Duration::from_secs(4),
        signer: Signer::OwnCa { adopt: true },
        ..WebhookSpec::new("", "hook")
    };
    assert_eq!(
        WebhookSpec::from_flags(&lease.flags().unwrap()).unwrap(),
        expected
    );
}
