use super::*;

#[test]
fn the_flags_in_the_lease_give_the_same_settings_back() {
    let settings = Settings::new("hook").validating("a").validating("b").crd("c.example.com").dns_name("x.example.com");
    let settings = settings.ip_address([10, 0, 0, 1].into()).cert_name("cert").adopt(true).cert_dir("/certs");
    let flags = settings.to_flags();
    let again = Settings::from_flags(|flag| flags.get(flag).cloned()).unwrap();
    assert_eq!((&again.targets, again.names(), &again.keys), (&settings.targets, settings.names(), &settings.keys));
    assert_eq!((again.ca_lifetime, again.adopt, again.mounted()), (settings.ca_lifetime, true, true));
}

#[test]
fn the_default_ca_lifetime_is_what_1y_means() {
    assert_eq!(parse_duration("ca-lifetime", "1y").unwrap(), Settings::new("hook").ca_lifetime);
}

#[test]
fn delivery_is_by_mount_only_with_a_directory() {
    let with_directory = Settings::new("hook").cert_dir("/certs");
    assert!(with_directory.mounted() && !with_directory.delivery(Delivery::Direct).mounted());
    assert!(!Settings::new("hook").mounted());
}
