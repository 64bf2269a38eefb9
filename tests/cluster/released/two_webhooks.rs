//! Observes the two webhooks that the tests of 3704765's controller run in one namespace.
//!
//! - `hook` has a labelled Service, so certkeel makes its CA.
//! - `certified` gets its leaf from the Certificate `certified`, which the Certificate `root`
//!   signs. Renewing `root` is a CA rotation.

use crate::support::*;

/// The name of the second webhook's Service and Certificate.
pub const CERTIFIED: &str = "certified";

/// The CAs that a rotation of each webhook has stored, and that sign once it has finished.
pub struct NextCas {
    pub of_service: Der,
    pub of_root: Der,
}

impl NextCas {
    /// Waits until both CA Secrets hold a new CA. `old_root` is the root before its rotation.
    #[track_caller]
    pub fn wait_until_stored(hook: &TestWebhook, old_root: &Der) -> Self {
        let stored_ca =
            |secret: &str, key: &str| parse_certificates(&hook.secret_value(secret, key)).pop();
        let next_of_service = || stored_ca("hook-tls-ca", "next.crt");
        // A root has no target to wait for, so its next CA may have become the current one.
        let newest_root = || {
            stored_ca("root-tls.certkeel", "next.crt")
                .or_else(|| stored_ca("root-tls.certkeel", "current.crt"))
                .unwrap()
        };
        wait_until("a new CA in both CA Secrets", || {
            next_of_service().is_some() && newest_root() != *old_root
        });
        Self {
            of_service: next_of_service().unwrap(),
            of_root: newest_root(),
        }
    }

    /// Waits until every Pod serves a leaf that one of these very CAs has signed.
    #[track_caller]
    pub fn wait_until_rotations_finish(&self, hook: &TestWebhook) {
        let only_the_next_ca = std::slice::from_ref(&self.of_service);
        wait_until("the Service's next CA to be the only one", || {
            hook.cas() == only_the_next_ca
                && hook.bundle() == only_the_next_ca
                && hook.all_pods_serve(hook.leaf().as_ref())
        });

        // A Certificate's old CA stays until its leaves have expired, so its end is not awaited.
        wait_until("the next root to sign the served leaf", || {
            is_certified_served_under(hook, &self.of_root)
        });
        wait_until("the root's renewal to be reported", || {
            let root = get(&hook.cert_manager_path("certificates/root"));
            condition(&root, "Issuing").is_null()
        });
        hook.wait_until_issued("root");
        hook.wait_until_issued(CERTIFIED);
    }
}

/// The certificate in the Secret of the Certificate `root`.
pub fn signing_root(hook: &TestWebhook) -> Der {
    parse_certificates(&hook.secret_value("root-tls", "tls.crt")).remove(0)
}

/// Waits until the API server reaches both webhooks, and starts sending admissions to each.
pub fn start_traffic_to_both(hook: &TestWebhook) -> [Traffic; 2] {
    hook.wait_until_called();
    hook.wait_until_sibling_called(CERTIFIED);
    [
        Traffic::start(hook),
        Traffic::to(hook, &hook.sibling_configuration(CERTIFIED)),
    ]
}

/// Whether each Pod of `certified` completes a handshake with a client that trusts only `ca`.
fn is_certified_served_under(hook: &TestWebhook, ca: &Der) -> bool {
    let host = format!("{CERTIFIED}.{}.svc", hook.ns);
    let trusted = std::slice::from_ref(ca);
    let pods = list(&hook.path(&format!("pods?labelSelector=app%3D{CERTIFIED}")));
    !pods.is_empty()
        && pods
            .iter()
            .all(|pod| connect_tls(&pod_address(pod, WEBHOOK_PORT), &host, trusted).is_some())
}
