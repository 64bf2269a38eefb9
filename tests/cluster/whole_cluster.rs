//! Faults that every test would feel. These run alone.

use std::time::Instant;

use crate::support::*;

#[test]
fn replicas_stay_ready_and_nothing_is_reissued_while_the_api_server_is_down_for_a_minute() {
    struct Outage;
    impl Drop for Outage {
        fn drop(&mut self) {
            tool("tests/lab/lab api start", "").ok();
        }
    }
    let hook = Hook::running("alone-outage", Form::Sidecar, 2, "");
    let secrets = || ["secrets/hook-tls", "secrets/hook-tls-ca"].map(|path| get(&hook.path(path)));
    let before = secrets();
    let pods = hook.pods();
    let leaf = hook.leaf();
    let bundle = hook.bundle();
    let host = hook.host();
    let renewed = get(&hook.lease())["spec"]["renewTime"].take();
    tool("tests/lab/lab api stop", "").ok();
    let outage = Outage;
    let start = Instant::now();
    until("a minute of outage", || {
        for pod in &pods {
            assert_eq!(
                ["/livez", "/readyz"].map(|path| http_get(&address(pod, 9797), path).0),
                [200; 2]
            );
            assert_eq!(
                tls(&address(pod, 8443), &host, &bundle).map(|stream| leaf_of(&stream)),
                leaf
            );
        }
        start.elapsed().as_secs() >= 60
    });
    assert!(
        http_get(&address(&pods[0], 9797), "/status")
            .1
            .contains("LeaseNotRenewed")
    );
    drop(outage);
    until("a leader at work", || {
        get(&hook.lease())["spec"]["renewTime"] != renewed && hook.events("LeaderElected").len() > 1
    });
    hook.until_admitting();
    assert_eq!((secrets(), hook.restarts()), (before, 0));
    hook.certkeel("rotate --ca --wait").ok();
}
