//! Builds and observes cert-manager's Certificates and Issuers. They are served by a certkeel
//! controller that the test installs with `--certificates`.

use super::*;

/// The API path of all ClusterIssuers.
pub const CLUSTER_ISSUERS: &str = "/apis/cert-manager.io/v1/clusterissuers";

impl TestWebhook {
    /// Installs a controller with `--certificates`, but not yet the webhook.
    pub fn with_certificates(label: &str, replicas: usize) -> Self {
        let hook = Self::new(label, Mode::Bare, replicas, "");
        hook.install_certificates_controller();
        hook
    }

    /// Installs one replica of a controller with `--certificates`, and waits until it is ready. It
    /// looks for the CAs of ClusterIssuers in the test's namespace.
    pub fn install_certificates_controller(&self) {
        let mut objects = self.controller_manifests_with(
            1,
            &format!("--certificates --cluster-resource-namespace {}", self.ns),
        );
        pod_spec(&mut objects)["containers"][0]["args"]
            .as_array_mut()
            .unwrap()
            .push("--settle=2s".into());
        apply(&objects);
        self.wait_for_ready_pods(CONTROLLER_PODS, 1);
    }

    /// The API path of a cert-manager object in the test's namespace. `tail` is, for example,
    /// `certificates/hook`.
    pub fn cert_manager_path(&self, tail: &str) -> String {
        format!("/apis/cert-manager.io/v1/namespaces/{}/{tail}", self.ns)
    }

    /// The manifest of an Issuer that signs with the CA in `ca_secret`, or else is `selfSigned`.
    pub fn issuer(&self, name: &str, ca_secret: Option<&str>) -> Value {
        let spec = match ca_secret {
            Some(secret) => json!({"ca": {"secretName": secret}}),
            None => json!({"selfSigned": {}}),
        };
        json!({
            "apiVersion": "cert-manager.io/v1",
            "kind": "Issuer",
            "metadata": {"name": name, "namespace": self.ns},
            "spec": spec,
        })
    }

    /// The manifest of a Certificate for Service `name` and Secret `<name>-tls`. `overrides` is
    /// merged into its spec.
    pub fn certificate(&self, name: &str, issuer: &str, overrides: Value) -> Value {
        let host = format!("{name}.{}.svc", self.ns);
        let mut spec = json!({
            "secretName": format!("{name}-tls"),
            "dnsNames": [host],
            "issuerRef": {"name": issuer},
        });
        json_patch::merge(&mut spec, &overrides);
        json!({
            "apiVersion": "cert-manager.io/v1",
            "kind": "Certificate",
            "metadata": {"name": name, "namespace": self.ns},
            "spec": spec,
        })
    }

    /// The manifests of the self-signed Issuer `self`, the CA Certificate `root`, and the Issuer
    /// `ca`, which signs with `root`.
    pub fn ca_chain(&self) -> Vec<Value> {
        let root = self.certificate(
            "root",
            "self",
            json!({"isCA": true, "commonName": "root", "dnsNames": null}),
        );
        vec![
            self.issuer("self", None),
            root,
            self.issuer("ca", Some("root-tls")),
        ]
    }

    /// The webhook's manifests, with every target annotated to get the CA of Certificate `hook`.
    pub fn annotated_manifests(&self) -> Vec<Value> {
        let mut objects = self.manifests();
        for object in &mut objects {
            // The targets are the only objects without a namespace.
            if object["metadata"]["namespace"].is_null() {
                *object = self.with_ca_injected_from("hook", object.take());
            }
        }
        objects
    }

    /// Returns `target` with the annotation that asks for the CA of `certificate`.
    pub fn with_ca_injected_from(&self, certificate: &str, mut target: Value) -> Value {
        target["metadata"]["annotations"]["cert-manager.io/inject-ca-from"] =
            format!("{}/{certificate}", self.ns).into();
        target
    }

    /// Merges `spec` into the spec of Certificate `name`.
    pub fn change_certificate(&self, name: &str, spec: Value) {
        patch(
            &self.cert_manager_path(&format!("certificates/{name}")),
            json!({"spec": spec}),
        );
    }

    /// Waits until the `Ready` condition of the cert-manager object at `tail` has `reason` for the
    /// current generation. Returns the condition's message.
    #[track_caller]
    pub fn wait_for_ready_reason(&self, tail: &str, reason: &str) -> String {
        let mut ready = Value::Null;
        wait_until(&format!("{tail} to be {reason}"), || {
            let object = get(&self.cert_manager_path(tail));
            ready = condition(&object, "Ready");
            ready["reason"] == reason
                && ready["observedGeneration"] == object["metadata"]["generation"]
        });
        assert_eq!(
            ready["status"] == "True",
            ["Ready", "IsReady", "KeyPairVerified"].contains(&reason)
        );
        text(&ready["message"]).to_owned()
    }

    /// Waits until Certificate `name` is Ready for its current spec.
    #[track_caller]
    pub fn wait_until_issued(&self, name: &str) {
        self.wait_for_ready_reason(&format!("certificates/{name}"), "Ready");
    }

    /// Requests a renewal of Certificate `name`, and waits until it has been issued.
    #[track_caller]
    pub fn renew(&self, name: &str) {
        let path = self.cert_manager_path(&format!("certificates/{name}"));
        self.wait_until_issued(name);
        let before = get(&path)["status"]["revision"].as_u64();
        self.request_renewal(name);
        wait_until("the renewal", || {
            let certificate = get(&path);
            certificate["status"]["revision"].as_u64() > before
                && condition(&certificate, "Issuing").is_null()
        });
    }

    /// Requests a renewal as `cmctl renew` does, by adding the `Issuing` condition.
    pub fn request_renewal(&self, name: &str) {
        let issuing = json!({"type": "Issuing", "status": "True", "reason": "ManuallyTriggered"});
        let path = self.cert_manager_path(&format!("certificates/{name}/status"));
        patch(
            &path,
            json!([{"op": "add", "path": "/status/conditions/-", "value": issuing}]),
        );
    }

    /// Waits until every Pod serves the leaf in the serving Secret.
    ///
    /// This uses OpenSSL because rustls refuses a CA certificate that is served as a leaf.
    #[track_caller]
    pub fn wait_until_served(&self) {
        wait_until("the Pods to serve the Secret's leaf", || {
            let served = |pod: &Value| {
                let command = format!(
                    "openssl s_client -connect {}",
                    pod_address(pod, WEBHOOK_PORT)
                );
                parse_certificates(&run_line(&command, "").stdout)
            };
            self.pods()
                .iter()
                .all(|pod| served(pod).first() == self.leaf().as_ref())
        });
    }

    /// Whether OpenSSL finds the certificate in `secret` to be signed by the one in `ca_secret`.
    pub fn is_signed_by(&self, secret: &str, ca_secret: &str) -> bool {
        let ca = self.files.path().join("signer");
        std::fs::write(&ca, self.secret_value(ca_secret, "tls.crt")).unwrap();
        let command = format!("openssl verify -partial_chain -CAfile {}", ca.display());
        run_line(&command, &self.secret_value(secret, "tls.crt")).code == 0
    }
}

/// The object's status condition of that type, or `Null` if it has none.
pub fn condition(object: &Value, type_: &str) -> Value {
    items(&object["status"]["conditions"])
        .iter()
        .find(|condition| condition["type"] == type_)
        .cloned()
        .unwrap_or_default()
}
