//! Tests that the objects which a release stored are read in full, and written back as they were.

use std::time::Duration;

use serde_json::Value;

use super::golden::golden;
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

fn parse_golden<T: serde::de::DeserializeOwned>(name: &str) -> T {
    parse(golden(name).to_string().as_bytes()).unwrap()
}

#[track_caller]
fn assert_same_data(update: SecretUpdate, name: &str) {
    let written = update
        .data
        .into_iter()
        .filter(|(_, value)| !value.is_null());
    assert_eq!(Value::Object(written.collect()), golden(name)["data"]);
}

#[test]
fn the_ca_secret() {
    let secret = parse_golden::<Secret>("ca-secret").as_ca_secret();
    assert!(secret.list.forced);
    assert_eq!(secret.request, Some(CaRequest::Forced));
    assert!(secret.meta.unwritable.is_none());
    let has_key: Vec<bool> = secret.list.all().map(|ca| ca.key.is_some()).collect();
    assert_eq!(has_key, [true, true, false]);
    assert_same_data(SecretUpdate::store(&secret.list, false), "ca-secret");
}

#[test]
fn the_serving_secret() {
    let keys = KeyNames::default();
    let secret = parse_golden::<Secret>("serving-secret").as_serving_secret(&keys);
    let ca_secret = parse_golden::<Secret>("ca-secret").as_ca_secret();
    assert_eq!(secret.origin, Origin::Issued);
    assert!(secret.renewal_requested);
    assert_eq!(secret.cas, ca_secret.list.certs());
    let update = SecretUpdate::leaf(&secret.pair.unwrap(), &secret.cas, &keys, &secret.copies);
    assert_same_data(update, "serving-secret");
}

#[test]
fn an_adopted_secret() {
    let secret = parse_golden::<Secret>("adopted-secret").as_serving_secret(&KeyNames::default());
    assert_eq!(secret.origin, Origin::Adopted);
}

#[test]
fn the_report_of_a_pod() {
    let secret = parse_golden::<Secret>("serving-secret").as_serving_secret(&KeyNames::default());
    let spec = WebhookSpec::new("ns", "hook");
    let pod = parse_golden::<PodInfo>("pod").counted_for(&spec).remove(0);
    assert!(pod.runs_certkeel);
    assert_eq!(pod.serves.as_ref(), Some(secret.pair.unwrap().chain()));
}

#[test]
fn the_lease_with_its_flags() {
    let lease = parse_golden::<Lease>("lease");
    assert_eq!(lease.holder(), Some("reporting_cf90b4f1"));
    assert_eq!(lease.duration().as_secs(), 15);
    assert_eq!(lease.transitions(), 1);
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
