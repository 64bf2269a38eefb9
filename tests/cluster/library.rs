//! The library's own API.

use certkeel::{EventKind, Settings};
use futures::StreamExt;
use prometheus_client::{encoding::text::encode, registry::Registry};

use crate::support::*;

#[test]
fn the_handle_gives_events_conditions_and_metrics_and_releases_the_lease() {
    let hook = Hook::new("handle", Form::Sidecar, 1, "");
    hook.install_without_pods(Some(free_port()));
    let settings = Settings::new("hook").namespace(&hook.ns).validating(&hook.ns).ip_address([127, 0, 0, 1].into());
    // On one thread nothing runs before the first await, so no event is missed.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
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
            let next = tokio::time::timeout(std::time::Duration::from_secs(120), events.next()).await.unwrap();
            awaited.retain(|kind| Some(*kind) != next);
        }
        keel.started().await.unwrap();
        assert!(keel.is_ready());
        let conditions: Vec<k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition> =
            serde_json::from_value(json!(keel.conditions())).unwrap();
        assert_eq!(conditions.iter().map(|it| &*it.reason).collect::<Vec<_>>(), ["Provisioned", "AsExpected"]);
        let (mut registry, mut page) = (Registry::default(), String::new());
        keel.register_metrics(&mut registry);
        encode(&mut page, &registry).unwrap();
        assert_eq!(metric(&page, "certkeel_leader"), Some(1.0));
        keel.shutdown().await;
        assert_eq!(events.next().await, None);
    });
    assert_eq!(hook.holder(), "");
}
