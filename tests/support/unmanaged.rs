//! Imitates a tool that manages a webhook's certificate, and reads the controller's verdict.

use super::*;

impl TestWebhook {
    /// Installs the webhook with a pair from a new CA, which it returns.
    pub fn install_unmanaged(&self) -> CertAndKey {
        let ca = new_ca("/CN=theirs", P256, None);
        self.put_new_leaf(&ca, P256);
        apply(&self.manifests());
        self.set_bundle(&ca.cert);
        self.wait_until_admitting();
        ca
    }

    /// Writes a new leaf of `ca` into the Secret, and returns it. `options` are OpenSSL's.
    pub fn put_new_leaf(&self, ca: &CertAndKey, options: &str) -> CertAndKey {
        let leaf = ca.issue_leaf("/CN=leaf", &self.host(), options);
        self.put_leaf("hook-tls", &leaf, ca);
        leaf
    }

    /// Applies the manifests without certkeel, whose Pods mount `secret`. An issuer then fills that
    /// Secret and replaces the bundle. Returns its leaf.
    pub fn go_back_to_an_issuer(&self, secret: &str) -> CertAndKey {
        let ca = new_ca("/CN=theirs", P256, None);
        let leaf = ca.issue_leaf("/CN=leaf", &self.host(), P256);
        let mut original = self.bare_manifests();
        pod_spec(&mut original)["volumes"][0]["secret"]["secretName"] = secret.into();
        apply(&original);
        patch(
            &self.path("services/hook"),
            json!({"metadata": {"labels": {"certkeel.io/managed": null}}}),
        );
        self.put_leaf(secret, &leaf, &ca);
        self.set_bundle(&ca.cert);
        leaf
    }

    /// Installs one replica of a controller for the test's namespace, with these further `flags`
    /// of `certkeel manifests`. Returns its Pod once that is ready.
    pub fn install_monitor(&self, flags: &str) -> Value {
        apply(&self.controller_manifests_with(1, flags));
        let selector = if flags.contains("--read-only") {
            "app.kubernetes.io/name%3Dcertkeel-monitor"
        } else {
            CONTROLLER_PODS
        };
        self.wait_for_ready_pods(selector, 1).remove(0)
    }

    /// The value of a `certkeel_webhook_` metric for Service `hook`. `labels` follow its own.
    pub fn webhook_metric(&self, controller: &Value, name: &str, labels: &str) -> Option<f64> {
        let page = http_get(&pod_address(controller, HEALTH_PORT), "/metrics").body;
        metric(
            &page,
            &format!(
                r#"certkeel_webhook_{name}{{namespace="{}",service="hook"{labels}}}"#,
                self.ns
            ),
        )
    }

    /// Whether the `controller` Pod's metrics give Service `hook` this state.
    pub fn has_state(&self, controller: &Value, state: &str) -> bool {
        self.webhook_metric(controller, "state", &format!(r#",state="{state}""#)) == Some(1.0)
    }

    #[track_caller]
    pub fn wait_for_state(&self, controller: &Value, state: &str) {
        wait_until(&format!("the state {state}"), || {
            self.has_state(controller, state)
        });
    }
}
