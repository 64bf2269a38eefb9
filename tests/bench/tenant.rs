//! How soon one namespace gets a certificate while a user in another does their worst.

use std::time::Instant;

use crate::{Row, memory, pause, percentile, row, seconds_until, support::*};

const SAMPLES: usize = 20;

pub fn beside_a_tenant() -> Vec<Row> {
    let hook = TestWebhook::new("shared", Mode::Bare, 0, "");
    let tenant = Tenant::beside(&hook);
    apply(&[hook.issuer("self", None)]);
    let issue = |name: String| {
        pause(0.5);
        // The time for an RSA key varies too much for a percentile of so few.
        let certificate =
            hook.certificate(&name, "self", json!({"privateKey": {"algorithm": "ECDSA"}}));
        let start = Instant::now();
        create(&hook.cert_manager_path("certificates"), &certificate);
        seconds_until(start, || {
            !hook
                .secret_value(&format!("{name}-tls"), "tls.crt")
                .is_empty()
        })
    };
    let quiet = (0..SAMPLES)
        .map(|index| issue(format!("quiet-{index}")))
        .collect();

    tenant.add_oversized_certificates();
    tenant.add_wordy_services(10);
    tenant.add_service_with_many_keys();
    tenant.add_service_with_forged_restarts();
    // The slow key is still being generated during the samples.
    tenant.churn_slow_certificate();
    tenant.add_cert_manager_lease();
    let noisy = (0..SAMPLES)
        .map(|index| issue(format!("noisy-{index}")))
        .collect();

    let peak = memory(hook.pid(name(&hook.leading_controller())).unwrap(), "VmHWM");
    vec![row(
        "A new Certificate beside a hostile namespace, 95th percentile of 20; peak memory",
        format!("{:.3} s; {peak:.1} MiB", percentile(noisy, 95)),
        "Twice the quiet figure; 64 MiB",
        format!("Quiet: {:.3} s", percentile(quiet, 95)),
    )]
}
