//! certkeel restarts the workload of a webhook that never reloads its certificate files.

use std::collections::BTreeSet;

use crate::support::*;

/// With `Mode::Bare`, a controller manages the webhook.
fn runs_through_three_renewals_and_a_ca_rotation(mode: Mode) {
    let mut hook = TestWebhook::new("never", mode, 1, "--cert-lifetime=60s --restart-after=3s");
    hook.reload_delay = "1h";
    let manifests = as_list(&hook.manifests());
    let apply_on_server = || {
        run_line(
            "kubectl apply --server-side --validate=false -f -",
            &manifests,
        )
        .expect_success()
    };
    apply_on_server();
    if mode == Mode::Bare {
        hook.install_controller(1);
        hook.label_for_controller("hook");
    }
    hook.wait_until_admitting();

    // Each new leaf needs a restart, and no admission may fail meanwhile.
    let ca = hook.ca();
    let traffic = Traffic::start(&hook);
    let mut leaves = BTreeSet::new();
    wait_until("three renewals", || {
        leaves.extend(hook.leaf().map(|leaf| leaf.to_vec()));
        leaves.len() == 4
    });
    wait_until("the restart", || hook.all_pods_serve(hook.leaf().as_ref()));
    hook.certkeel("rotate --ca").expect_success();
    hook.wait_until_ca_replaced(&ca);
    traffic.assert_none_failed();

    // Applying the manifests again must not roll the Deployment. Only another restart by certkeel
    // may change its generation.
    let generation = get(&hook.deployment_path())["metadata"]["generation"].take();
    let restarted_for_before = hook.restarted_for();
    apply_on_server();
    let after = get(&hook.deployment_path());
    let is_restarted_again = after["spec"]["template"]["metadata"]["annotations"]["certkeel.io/restarted-for"]
        != restarted_for_before;
    assert!(
        after["metadata"]["generation"] == generation
            || is_restarted_again && hook.restarted_for().is_string()
    );
    let issued = hook.events("CertificateRotated").len();
    assert!(
        (4..=issued).contains(&hook.events("WorkloadRestarted").len()),
        "one restart for each of {issued} leaves"
    );
}

#[test]
fn under_the_controller() {
    runs_through_three_renewals_and_a_ca_rotation(Mode::Bare);
}

#[test]
fn beside_a_sidecar() {
    runs_through_three_renewals_and_a_ca_rotation(Mode::Sidecar);
}

#[test]
fn a_restart_that_is_reverted_is_not_made_again() {
    let mut hook = TestWebhook::new("revert", Mode::Bare, 1, "--restart-after=2s");
    hook.reload_delay = "1h";
    hook.install_under_controller(1);
    // This keeps the old Pod running until the test has reverted the restart.
    patch(
        &hook.deployment_path(),
        json!({"spec": {"minReadySeconds": 5}}),
    );
    wait_until("a report", || {
        hook.status()["replicas"][0]["current"] == true
    });
    let traffic = Traffic::start(&hook);
    hook.certkeel("rotate").expect_success();
    wait_until("the restart", || hook.restarted_for().is_string());
    patch(
        &hook.deployment_path(),
        json!({"spec": {"template": {"metadata": {"annotations": null}}}}),
    );
    assert!(
        hook.wait_until_degraded("RestartFailed")
            .contains("reverted")
    );
    traffic.wait_for_requests(60);
    assert_eq!(
        (hook.restarted_for(), hook.events("WorkloadRestarted").len()),
        (Value::Null, 1)
    );
    traffic.assert_none_failed();
}
