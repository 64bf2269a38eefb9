//! cert-manager's objects, under a controller of the test's own that has `--certificates`.

use super::*;

pub const CLUSTER_ISSUERS: &str = "/apis/cert-manager.io/v1/clusterissuers";

impl Hook {
    /// Only the controller is installed. The CAs of its ClusterIssuers are in the test's namespace.
    pub fn with_certificates(label: &str, replicas: usize) -> Self {
        let hook = Self::new(label, Form::Bare, replicas, "");
        hook.install_certificates_controller();
        hook
    }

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
        self.until_ready_pods(CONTROLLER_PODS, 1);
    }

    /// `tail` is such as `certificates/hook`.
    pub fn resource(&self, tail: &str) -> String {
        format!("/apis/cert-manager.io/v1/namespaces/{}/{tail}", self.ns)
    }

    /// It is `selfSigned` unless `ca` names a Secret.
    pub fn issuer(&self, name: &str, ca: Option<&str>) -> Value {
        let spec = ca.map_or(
            json!({"selfSigned": {}}),
            |secret| json!({"ca": {"secretName": secret}}),
        );
        json!({"apiVersion": "cert-manager.io/v1", "kind": "Issuer", "metadata": {"name": name, "namespace": self.ns}, "spec": spec})
    }

    /// For Service `name` and Secret `<name>-tls`, unless `more` says otherwise.
    pub fn certificate(&self, name: &str, issuer: &str, more: Value) -> Value {
        let host = format!("{name}.{}.svc", self.ns);
        let mut spec = json!({"secretName": format!("{name}-tls"), "dnsNames": [host], "issuerRef": {"name": issuer}});
        json_patch::merge(&mut spec, &more);
        json!({"apiVersion": "cert-manager.io/v1", "kind": "Certificate", "metadata": {"name": name, "namespace": self.ns}, "spec": spec})
    }

    /// Issuer `self`, Certificate `root`, and Issuer `ca`, which signs with that.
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

    /// The webhook's manifests, whose targets all ask for the CA of Certificate `hook`.
    pub fn annotated_manifests(&self) -> Vec<Value> {
        let mut objects = self.manifests();
        for object in objects
            .iter_mut()
            .filter(|object| object["metadata"]["namespace"].is_null())
        {
            *object = self.injected_from("hook", object.take());
        }
        objects
    }

    pub fn injected_from(&self, certificate: &str, mut target: Value) -> Value {
        target["metadata"]["annotations"]["cert-manager.io/inject-ca-from"] =
            format!("{}/{certificate}", self.ns).into();
        target
    }

    pub fn change_certificate(&self, name: &str, spec: Value) {
        patch(
            &self.resource(&format!("certificates/{name}")),
            json!({"spec": spec}),
        );
    }

    /// Until its `Ready` condition has that reason, for the present spec. Returns the message.
    #[track_caller]
    pub fn until_reason(&self, tail: &str, reason: &str) -> String {
        let mut ready = Value::Null;
        until(&format!("{tail} to be {reason}"), || {
            let object = get(&self.resource(tail));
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

    #[track_caller]
    pub fn until_issued(&self, name: &str) {
        self.until_reason(&format!("certificates/{name}"), "Ready");
    }

    /// Asks for a renewal as `cmctl renew` does, and waits for the answer.
    #[track_caller]
    pub fn renew(&self, name: &str) {
        let path = self.resource(&format!("certificates/{name}"));
        self.until_issued(name);
        let before = get(&path)["status"]["revision"].as_u64();
        self.request_renewal(name);
        until("the renewal", || {
            let certificate = get(&path);
            certificate["status"]["revision"].as_u64() > before
                && condition(&certificate, "Issuing").is_null()
        });
    }

    pub fn request_renewal(&self, name: &str) {
        let issuing = json!({"type": "Issuing", "status": "True", "reason": "ManuallyTriggered"});
        let path = self.resource(&format!("certificates/{name}/status"));
        patch(
            &path,
            json!([{"op": "add", "path": "/status/conditions/-", "value": issuing}]),
        );
    }

    /// The Pods serve the Secret's leaf, as OpenSSL sees it. Unlike rustls, that takes a CA for a leaf.
    #[track_caller]
    pub fn until_served(&self) {
        until("the Pods to serve the Secret's leaf", || {
            let served = |pod: &Value| {
                ders(
                    &tool(
                        &format!("openssl s_client -connect {}", address(pod, 8443)),
                        "",
                    )
                    .out,
                )
            };
            self.pods()
                .iter()
                .all(|pod| served(pod).first() == self.leaf().as_ref())
        });
    }

    /// Whether OpenSSL finds the leaf of one Secret signed by the certificate of another.
    pub fn is_signed_by(&self, secret: &str, ca_secret: &str) -> bool {
        let ca = self.files.path().join("signer");
        std::fs::write(&ca, self.stored(ca_secret, "tls.crt")).unwrap();
        tool(
            &format!("openssl verify -partial_chain -CAfile {}", ca.display()),
            &self.stored(secret, "tls.crt"),
        )
        .code
            == 0
    }
}

/// `Null` if the object has none of that type.
pub fn condition(object: &Value, type_: &str) -> Value {
    items(&object["status"]["conditions"])
        .iter()
        .find(|it| it["type"] == type_)
        .cloned()
        .unwrap_or_default()
}
