//! Tests of how settings are written as flags and read back.

use std::time::Duration;

use super::{delivery::Delivery, flag::Declared, flags, spec::WebhookSpec, value::FlagValue};
use crate::{builder::Settings, pki::KeyType};

#[test]
fn the_flags_in_the_lease_give_the_same_spec_back() {
    let settings = Settings::new("hook")
        .namespace("")
        .validating("a")
        .validating("b")
        .crd("c.example.com")
        .dns_name("x.example.com")
        .ip_address([10, 0, 0, 1].into())
        .cert_name("cert")
        .adopt(true)
        .key_type(KeyType::Rsa2048)
        .settle(Duration::from_millis(1500));
    let spec = settings.checked().unwrap().spec;
    assert_eq!(WebhookSpec::from_flags(&spec.to_flags()).unwrap(), spec);
}

#[test]
fn a_duration_is_written_as_people_write_it() {
    for text in ["1y", "90d", "36h", "5m", "61s", "0s"] {
        assert_eq!(Duration::from_text(text).unwrap().to_text(), text);
    }
    assert_eq!(flags::CA_LIFETIME.describe().default.unwrap(), "1y");
}

#[test]
fn delivery_is_by_mount_only_with_a_directory() {
    let with_directory = Settings::new("hook").cert_dir("/certs");
    assert!(with_directory.replica.is_mounted());

    let direct = with_directory.delivery(Delivery::Direct);
    assert!(!direct.replica.is_mounted());

    assert!(!Settings::new("hook").replica.is_mounted());
}
