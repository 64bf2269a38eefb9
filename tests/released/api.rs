//! A program that uses every public item of commit da3bfa1, with the types and traits that it had there.

use std::{
    fmt::Debug,
    net::{IpAddr, SocketAddr},
    panic::{RefUnwindSafe, UnwindSafe},
    path::PathBuf,
    time::Duration,
};

use certkeel::{Certkeel, Condition, Delivery, Error, Event, EventKind, KeyType, Settings};
use futures::Stream;

fn is_shareable<T: Clone + Debug + Send + Sync + Unpin + 'static>() {}
fn is_plain_data<T: Clone + Debug + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + 'static>() {}
fn is_comparable<T: Eq>() {}
fn is_copy<T: Copy>() {}
fn is_error<T: std::error::Error>() {}
fn is_serde<T: serde::Serialize + serde::de::DeserializeOwned>() {}
fn outlives_its_handle(_: impl Stream<Item = Event> + Send + Unpin + 'static) {}
fn is_send<T: Send>(value: T) -> T {
    value
}

fn every_setting(service: impl Into<String>) -> Settings {
    Settings::new(service)
        .namespace("ns")
        .context(String::from("context"))
        .secret("secret")
        .cert_dir(PathBuf::from("/certs"))
        .cert_dir("/certs")
        .delivery(Delivery::Mount)
        .validating("a")
        .mutating("b")
        .crd("c")
        .api_service("d")
        .dns_name("hook.example.com")
        .ip_address(IpAddr::from([127, 0, 0, 1]))
        .cluster_domain("cluster.local")
        .client_auth(true)
        .cert_lifetime(Duration::from_secs(60))
        .ca_lifetime(Duration::from_secs(600))
        .settle(Duration::from_secs(1))
        .key_type(KeyType::default())
        .cert_name("cert")
        .key_name("key")
        .ca_name("ca")
        .adopt(false)
        .inject_only(false)
        .ca_secret("my-ca")
        .health_addr(None::<SocketAddr>)
}

async fn every_method(settings: Settings) -> Result<(), Error> {
    let keel: Certkeel = is_send(settings.start()).await?;
    let () = is_send(keel.started()).await?;
    let _: rustls::ServerConfig = keel.server_config();
    outlives_its_handle(keel.events());
    let _: Vec<Condition> = keel.conditions();
    let _: [bool; 3] = [keel.is_live(), keel.has_started(), keel.is_ready()];
    keel.register_metrics(&mut prometheus_client::registry::Registry::default());
    let () = is_send(keel.shutdown()).await;
    is_send(keel.stopped()).await
}

#[test]
fn the_types_keep_their_traits_fields_and_variants() {
    is_shareable::<Certkeel>();
    is_plain_data::<(
        Settings,
        Condition,
        Delivery,
        Error,
        Event,
        EventKind,
        KeyType,
    )>();
    is_comparable::<(Condition, Delivery, Event, EventKind, KeyType)>();
    is_copy::<(Delivery, EventKind, KeyType)>();
    is_error::<Error>();
    is_serde::<Condition>();
    let _: fn() -> Result<Settings, Error> = Settings::from_env;
    let _: fn(Event) -> (EventKind, String) = |event| (event.kind, event.message);
    let _: fn(Condition) -> [String; 5] = |it| {
        [
            it.type_,
            it.status,
            it.reason,
            it.message,
            it.last_transition_time,
        ]
    };
    let _: fn(Error) -> bool = |it| {
        matches!(
            it,
            Error::Settings { .. }
                | Error::Permissions { .. }
                | Error::Cluster { .. }
                | Error::Local { .. }
        )
    };
    let kinds = [
        EventKind::CertificateLoaded,
        EventKind::CertificateIssued,
        EventKind::CertificateRotated,
        EventKind::CaRotationStarted,
        EventKind::CaRotationCompleted,
        EventKind::CaBundleRepaired,
        EventKind::LeaderElected,
        EventKind::Ready,
        EventKind::NotReady,
        EventKind::Degraded,
    ];
    assert_eq!(kinds.map(|kind| kind as u8), [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]);
}

#[test]
fn the_names_of_key_types_and_deliveries_still_parse() {
    let key_types = ["ecdsa-p256", "ecdsa-p384", "rsa-2048", "rsa-4096"]
        .map(|name| name.parse::<KeyType>().unwrap());
    assert_eq!(
        key_types,
        [
            KeyType::EcdsaP256,
            KeyType::EcdsaP384,
            KeyType::Rsa2048,
            KeyType::Rsa4096
        ]
    );
    assert_eq!(
        ["mount", "direct"].map(|name| name.parse::<Delivery>().unwrap()),
        [Delivery::Mount, Delivery::Direct]
    );
    let errors: [Error; 2] = [
        "x".parse::<KeyType>().unwrap_err(),
        "x".parse::<Delivery>().unwrap_err(),
    ];
    assert!(
        errors
            .iter()
            .all(|error| matches!(error, Error::Settings { .. }))
    );
}

#[tokio::test]
async fn a_wrong_setting_is_still_refused_at_start() {
    assert!(matches!(
        every_method(every_setting("Bad Name")).await,
        Err(Error::Settings { .. })
    ));
}
