//! A program that uses every public item that commit 3704765 added to the library.
//!
//! Most of the checking is done by the compiler: this file stops compiling if an item goes, or
//! loses a type or a trait that it had in that commit.

use std::{
    fmt::Debug,
    hash::Hash,
    panic::{RefUnwindSafe, UnwindSafe},
    sync::Arc,
    time::Duration,
};

use certkeel::{Certificate, Certkeel, Error, ErrorKind, EventKind, KeyEncoding, Settings};

fn assert_shareable<T: Clone + Debug + PartialEq + Send + Sync + Unpin + 'static>() {}
fn assert_unwind_safe<T: UnwindSafe + RefUnwindSafe>() {}
fn assert_copy_and_eq<T: Copy + Eq>() {}
fn assert_hash<T: Hash>() {}

/// The `'static` bound shows that the stream does not borrow the `Certkeel`.
fn assert_owned_stream(_: impl futures::Stream<Item = Certificate> + Send + Unpin + 'static) {}

#[test]
fn the_types_keep_their_traits() {
    assert_shareable::<Certificate>();

    assert_shareable::<ErrorKind>();
    assert_unwind_safe::<ErrorKind>();
    assert_copy_and_eq::<ErrorKind>();
    assert_hash::<ErrorKind>();

    assert_shareable::<KeyEncoding>();
    assert_unwind_safe::<KeyEncoding>();
    assert_copy_and_eq::<KeyEncoding>();
}

#[test]
fn the_enums_keep_their_variants_and_discriminants() {
    assert_eq!(ErrorKind::Settings as u8, 0);
    assert_eq!(ErrorKind::Permissions as u8, 1);
    assert_eq!(ErrorKind::Cluster as u8, 2);
    assert_eq!(ErrorKind::Local as u8, 3);

    assert_eq!(KeyEncoding::Pkcs1 as u8, 0);
    assert_eq!(KeyEncoding::Pkcs8 as u8, 1);
    assert_eq!(KeyEncoding::default(), KeyEncoding::Pkcs8);

    assert_eq!(EventKind::WorkloadRestarted as u8, 10);
}

#[test]
fn the_methods_keep_their_signatures() {
    let _: fn(&Certificate) -> String = Certificate::chain_pem;
    let _: fn(&Certificate) -> String = Certificate::key_pem;
    let _: fn(&Certificate) -> String = Certificate::ca_bundle_pem;

    let _: fn(&Certkeel) -> Arc<dyn rustls::server::ResolvesServerCert> = Certkeel::resolver;
    let _: fn(&Certkeel) -> Option<Certificate> = Certkeel::certificate;
    let _: fn(&Certkeel) = |keel| assert_owned_stream(keel.certificates());

    let _: fn(&Error) -> ErrorKind = Error::kind;

    let _: fn(Settings, kube::Client) -> Settings = Settings::client;
    let _: fn(Settings, kube::Config) -> Settings = Settings::kube_config;
    let _: fn(Settings, &'static str) -> Settings = Settings::pod_name;
    let _: fn(Settings, String) -> Settings = Settings::pod_name;
    let _: fn(Settings, u16) -> Settings = Settings::verify_port;
    let _: fn(Settings, Duration) -> Settings = Settings::restart_after;
    let _: fn(Settings, KeyEncoding) -> Settings = Settings::key_encoding;
}

#[test]
fn the_crates_in_the_api_are_still_exported() {
    let _: fn(Settings, certkeel::kube::Client) -> Settings = Settings::client;
    let _: fn(&Certkeel) -> certkeel::rustls::ServerConfig = Certkeel::server_config;
    let _: fn(&Certkeel, &mut certkeel::prometheus_client::registry::Registry) =
        Certkeel::register_metrics;
    let _: fn(&Certkeel) = |keel| {
        let _stream = certkeel::futures::StreamExt::boxed(keel.certificates());
    };
}

#[tokio::test]
async fn a_wrong_setting_still_has_the_kind_settings() {
    let error = Settings::new("Bad Name").start().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Settings);
}
