//! Faults that would disturb every other test, so these tests run alone.

use std::time::Instant;

use crate::support::*;

#[test]
fn replicas_stay_ready_and_nothing_is_reissued_while_the_api_server_is_down_for_a_minute() {
    /// Starts the API server again when dropped, even if the test fails.
    struct Outage;
    impl Drop for Outage {
        fn drop(&mut self) {
            run_line("tests/lab/lab api start", "").expect_success();
        }
    }
    let hook = TestWebhook::running("alone-outage", Mode::Sidecar, 2, "");
    let secrets = || ["secrets/hook-tls", "secrets/hook-tls-ca"].map(|path| get(&hook.path(path)));
    let before = secrets();
    let pods = hook.pods();
    let leaf = hook.leaf();
    let bundle = hook.bundle();
    let host = hook.host();
    let renewed = get(&hook.lease_path())["spec"]["renewTime"].take();

    // During the outage the replicas stay ready and keep serving their leaf.
    run_line("tests/lab/lab api stop", "").expect_success();
    let outage = Outage;
    let start = Instant::now();
    wait_until("a minute of outage", || {
        for pod in &pods {
            assert_eq!(
                ["/livez", "/readyz"]
                    .map(|path| http_get(&pod_address(pod, HEALTH_PORT), path).status),
                [200; 2]
            );
            assert_eq!(
                connect_tls(&pod_address(pod, WEBHOOK_PORT), &host, &bundle)
                    .map(|stream| leaf_of(&stream)),
                leaf
            );
        }
        start.elapsed().as_secs() >= 60
    });
    assert!(
        http_get(&pod_address(&pods[0], HEALTH_PORT), "/status")
            .body
            .contains("LeaseNotRenewed")
    );

    // Afterwards a leader is elected, and it finds nothing to reissue.
    drop(outage);
    wait_until("a leader at work", || {
        get(&hook.lease_path())["spec"]["renewTime"] != renewed
            && hook.events("LeaderElected").len() > 1
    });
    hook.wait_until_admitting();
    assert_eq!((secrets(), hook.restarts()), (before, 0));
    hook.certkeel("rotate --ca --wait").expect_success();
}
