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
    let sample = |prefix: &str| -> Vec<f64> {
        (0..SAMPLES)
            .map(|index| issue(format!("{prefix}-{index}")))
            .collect()
    };
    let quiet = sample("quiet");

    tenant.add_oversized_certificates();
    tenant.add_service_with_many_keys();
    tenant.add_service_with_forged_restarts();
    // The slow key is still being generated during the samples.
    tenant.churn_slow_certificate();
    tenant.add_cert_manager_lease();
    let noisy = sample("noisy");
    // These load the API server itself, which shares the machine, so they are measured apart.
    tenant.add_wordy_services(10);
    let wordy = sample("wordy");

    let peak = memory(hook.pid(name(&hook.leading_controller())).unwrap(), "VmHWM");
    let summary = |samples: Vec<f64>| {
        let median = percentile(samples.clone(), 50);
        format!("{median:.3}; {:.3} s", percentile(samples, 95))
    };
    vec![
        row(
            "A new Certificate beside a hostile namespace: median; 95th percentile of 20",
            summary(noisy),
            "Twice the quiet figure",
            format!("Quiet: {}", summary(quiet)),
        ),
        row(
            "The same once it also has 10 Services with 50,000 annotations",
            summary(wordy),
            "Twice the quiet figure",
            "",
        ),
        row(
            "The controller's peak memory meanwhile",
            format!("{peak:.1} MiB"),
            "64 MiB",
            "",
        ),
    ]
}
