//! certkeel restarts the workload of a webhook that never reloads its certificate files.

use std::collections::BTreeSet;

use crate::support::*;

/// With `Form::Bare`, a controller manages the webhook.
fn runs_through_three_renewals_and_a_ca_rotation(form: Form) {
    let mut hook = Hook::new("never", form, 1, "--cert-lifetime=60s --restart-after=3s");
    hook.reload_delay = "1h";
    let manifests = as_list(&hook.manifests());
    let apply_on_server = || {
        tool(
            "kubectl apply --server-side --validate=false -f -",
            &manifests,
        )
        .ok()
    };
    apply_on_server();
    if form == Form::Bare {
        hook.install_controller(1);
        hook.hand_over("hook");
    }
    hook.until_admitting();

    // Each new leaf needs a restart, and no admission may fail meanwhile.
    let ca = hook.ca();
    let traffic = Traffic::start(&hook);
    let mut leaves = BTreeSet::new();
    until("three renewals", || {
        leaves.extend(hook.leaf().map(|leaf| leaf.to_vec()));
        leaves.len() == 4
    });
    until("the restart", || hook.all_serve(hook.leaf().as_ref()));
    hook.certkeel("rotate --ca").ok();
    hook.until_replaced(&ca);
    traffic.assert_none_failed();

    // Applying the manifests again must not roll the Deployment. Only another restart by certkeel
    // may change its generation.
    let generation = get(&hook.deployment())["metadata"]["generation"].take();
    let restarted_for_before = hook.restarted_for();
    apply_on_server();
    let after = get(&hook.deployment());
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
    runs_through_three_renewals_and_a_ca_rotation(Form::Bare);
}

#[test]
fn beside_a_sidecar() {
    runs_through_three_renewals_and_a_ca_rotation(Form::Sidecar);
}

#[test]
fn a_restart_that_is_reverted_is_not_made_again() {
    let mut hook = Hook::new("revert", Form::Bare, 1, "--restart-after=2s");
    hook.reload_delay = "1h";
    hook.install_under_controller(1);
    // This keeps the old Pod running until the test has reverted the restart.
    patch(&hook.deployment(), json!({"spec": {"minReadySeconds": 5}}));
    until("a report", || {
        hook.status()["replicas"][0]["current"] == true
    });
    let traffic = Traffic::start(&hook);
    hook.certkeel("rotate").ok();
    until("the restart", || hook.restarted_for().is_string());
    patch(
        &hook.deployment(),
        json!({"spec": {"template": {"metadata": {"annotations": null}}}}),
    );
    assert!(hook.until_degraded("RestartFailed").contains("reverted"));
    traffic.let_through(60);
    assert_eq!(
        (hook.restarted_for(), hook.events("WorkloadRestarted").len()),
        (Value::Null, 1)
    );
    traffic.assert_none_failed();
}
