//! Who writes an entry. The simulation has the cases, and these show that the two reconcilers and
//! their watches carry the choice out.

use crate::support::*;

#[test]
fn a_label_beside_a_leftover_certificate_writes_alone_and_the_certificate_says_why() {
    let hook = TestWebhook::with_certificates("two-writers", 1);
    let leftover = hook.certificate("hook", "self", json!({"secretName": "leftover"}));
    apply(
        &[
            vec![hook.issuer("self", None), leftover],
            hook.annotated_manifests(),
        ]
        .concat(),
    );
    hook.label_for_controller("hook");
    hook.wait_until_admitting();
    let message = hook.wait_for_warning("hook", "OtherWriter", "follows Secret hook-tls");
    assert!(message.contains("leftover"), "{message}");
    wait_until("the Certificate's CA to leave", || {
        hook.bundle() == hook.cas()
    });

    let traffic = Traffic::start(&hook);
    let before = hook.writes("validatingwebhookconfigurations").len();
    hook.renew("hook");
    hook.certkeel("rotate --ca --wait").expect_success();
    traffic.assert_none_failed();
    // The new CA enters, and the old one leaves.
    assert_eq!(
        hook.writes("validatingwebhookconfigurations").len() - before,
        2
    );
    assert!(hook.events("RivalInjector").is_empty());
}

#[test]
fn a_webhook_with_a_bundle_set_by_hand_is_restarted() {
    let mut hook = TestWebhook::new("set-by-hand", Mode::Bare, 1, "");
    hook.reload_delay = "1000h";
    hook.install_certificates_controller();
    // A sixth of its lifetime is the longest wait for a reload.
    let short_lived = hook.certificate("hook", "self", json!({"duration": "2m"}));
    apply(
        &[
            vec![hook.issuer("self", None), short_lived],
            hook.manifests(),
        ]
        .concat(),
    );
    hook.wait_until_issued("hook");
    hook.set_bundle(&hook.secret_value("hook-tls", "ca.crt"));
    hook.wait_until_called();

    let traffic = Traffic::start(&hook);
    hook.renew("hook");
    wait_until("the restart", || !hook.restarted_for().is_null());
    hook.wait_until_rolled_out();
    hook.wait_until_served();
    traffic.assert_none_failed();
    assert!(hook.writes("validatingwebhookconfigurations").is_empty());
}
