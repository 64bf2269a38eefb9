//! The library's public API, called from the test's own process.

use certkeel::{Delivery, ErrorKind, EventKind, Settings};
use futures::StreamExt;
use prometheus_client::{encoding::text::encode, registry::Registry};

use crate::support::*;

#[test]
fn the_handle_gives_events_conditions_and_metrics_and_releases_the_lease() {
    let hook = TestWebhook::new("handle", Mode::Sidecar, 1, "");
    hook.install_without_pods(Some(free_port()));
    let settings = Settings::new("hook")
        .namespace(&hook.ns)
        .validating(&hook.ns)
        .ip_address([127, 0, 0, 1].into());
    // On a single thread the library's tasks cannot run before the next await, so the test
    // subscribes before the first event.
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    runtime.block_on(async {
        let keel = settings.health_addr(None).start().await.unwrap();
        let mut events = keel.events().map(|event| event.kind);
        assert!(keel.is_live() && !keel.has_started() && !keel.is_ready());
        let mut awaited = vec![
            EventKind::LeaderElected,
            EventKind::CertificateIssued,
            EventKind::CertificateLoaded,
            EventKind::Ready,
        ];
        while !awaited.is_empty() {
            let next = tokio::time::timeout(std::time::Duration::from_secs(120), events.next())
                .await
                .unwrap();
            awaited.retain(|kind| Some(*kind) != next);
        }
        keel.started().await.unwrap();
        assert!(keel.is_ready());
        let conditions: Vec<k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition> =
            serde_json::from_value(json!(keel.conditions())).unwrap();
        assert_eq!(
            conditions
                .iter()
                .map(|condition| &*condition.reason)
                .collect::<Vec<_>>(),
            ["Provisioned", "AsExpected"]
        );
        let mut registry = Registry::default();
        let mut page = String::new();
        keel.register_metrics(&mut registry);
        encode(&mut page, &registry).unwrap();
        assert_eq!(metric(&page, "certkeel_leader"), Some(1.0));
        keel.shutdown().await;
        assert_eq!(events.next().await, None);
    });
    assert_eq!(hook.lease_holder(), "");
}

#[test]
fn the_library_takes_a_client_or_a_config_and_reports_a_pair_only_once_its_own_resolver_serves_it()
{
    let hook = TestWebhook::new("own-client", Mode::Sidecar, 1, "");
    hook.install_without_pods(None);
    let container = json!({"name": "c", "image": "none", "imagePullPolicy": "Never"});
    let pod = json!({
        "metadata": {"name": "me"},
        "spec": {"serviceAccountName": "hook", "containers": [container]},
    });
    create(&hook.path("pods"), &pod);
    let report =
        || get(&hook.path("pods/me"))["metadata"]["annotations"]["certkeel.io/serves"].take();
    let settings = Settings::new("hook")
        .namespace(&hook.ns)
        .validating(&hook.ns)
        .pod_name("me")
        .health_addr(None);

    // With a client. The program only reads the certificates, so the Pod gets no report.
    let writing_files = settings
        .clone()
        .client(CLIENT.clone())
        .cert_dir(hook.files.path())
        .delivery(Delivery::Direct);
    let keel = RUNTIME.block_on(writing_files.start()).unwrap();
    let mut certificates = keel.certificates();
    let first = RUNTIME.block_on(certificates.next()).unwrap();
    let given = [first.chain_pem(), first.key_pem(), first.ca_bundle_pem()];
    assert_eq!(
        given,
        hook.secret_keys
            .map(|key| hook.secret_value("hook-tls", key))
    );
    assert!(!format!("{first:?}").contains(given[1].lines().nth(1).unwrap()));
    hook.certkeel("rotate").expect_success();
    let second = RUNTIME.block_on(certificates.next()).unwrap();
    assert!(second != first && keel.certificate() == Some(second));
    RUNTIME.block_on(keel.shutdown());
    assert_eq!(
        (RUNTIME.block_on(certificates.next()), report()),
        (None, Value::Null)
    );

    // With a config. The program takes the resolver, so the library knows what is served and
    // reports it.
    let config = RUNTIME.block_on(certkeel::kube::Config::infer()).unwrap();
    let keel = RUNTIME
        .block_on(settings.kube_config(config).start())
        .unwrap();
    let _: std::sync::Arc<dyn certkeel::rustls::server::ResolvesServerCert> = keel.resolver();
    wait_until("the report", || report().is_string());
    RUNTIME.block_on(keel.shutdown());

    // "No" is not a valid name for a Service.
    let error = RUNTIME.block_on(Settings::new("No").start()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Settings);
}
