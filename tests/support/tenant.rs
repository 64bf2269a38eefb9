//! A user with the `edit` role in one namespace, and what that user can do to a shared controller.

use super::*;

/// The user, who has no other rights.
const USER: &str = "tenant";

/// A namespace that the user edits.
pub struct Tenant {
    pub home: TestWebhook,
}

impl Tenant {
    /// Makes the namespace, and installs a controller with `--certificates` for both it and that of
    /// `hook`. The controller has the shipped RBAC, policy and memory limit.
    pub fn beside(hook: &TestWebhook) -> Self {
        let home = hook.neighbour("tenant");
        let flags = format!(
            "--namespaces {0},{1} --certificates --cluster-resource-namespace {0} --aggregate-roles",
            hook.ns, home.ns
        );
        let mut objects = hook.cluster_wide_controller_manifests(&flags);
        find_kind(&mut objects, "Deployment")["spec"]["replicas"] = 1.into();
        objects.push(json!({
            "apiVersion": "rbac.authorization.k8s.io/v1",
            "kind": "RoleBinding",
            "metadata": {"name": USER, "namespace": home.ns},
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "edit"},
            "subjects": [{"kind": "User", "name": USER}],
        }));
        apply(&objects);
        hook.wait_for_ready_pods(CONTROLLER_PODS, 1);
        let issuers = home.cert_manager_path("issuers");
        wait_until("the edit role to include Issuers", || {
            call_as(
                Some(USER),
                "POST",
                &issuers,
                Some(&home.issuer("self", None)),
            )
            .is_ok()
        });
        Self { home }
    }

    /// Sends a request as the user.
    #[track_caller]
    pub fn send(&self, method: &str, path: &str, body: Value) -> Value {
        call_as(Some(USER), method, path, Some(&body)).unwrap()
    }

    /// Creates a labelled Service with no Pods. Each of `settings` gets the prefix `certkeel.io/`.
    pub fn add_service(&self, name: &str, settings: &[(&str, &str)]) {
        let annotations: Value = settings
            .iter()
            .map(|(key, value)| (format!("certkeel.io/{key}"), *value))
            .collect();
        self.send(
            "POST",
            &self.home.path("services"),
            service(name, annotations),
        );
    }

    pub fn add_certificate(&self, name: &str, overrides: Value) {
        let certificate = self.home.certificate(name, "self", overrides);
        self.send(
            "POST",
            &self.home.cert_manager_path("certificates"),
            certificate,
        );
    }

    /// Creates a Lease with cert-manager's name that stays held for years.
    pub fn add_cert_manager_lease(&self) {
        let spec = json!({"holderIdentity": USER, "renewTime": "2099-01-01T00:00:00.000000Z"});
        let lease = json!({"metadata": {"name": "cert-manager-controller"}, "spec": spec});
        self.send("POST", &self.leases_path(), lease);
    }

    /// Creates the Certificate `deep`, which has a field nested 130 deep, and `large-0` to
    /// `large-3`, of 1.2 MB each.
    pub fn add_oversized_certificates(&self) {
        let nested = (0..130).fold(json!(0), |inner, _| json!([inner]));
        self.add_certificate("deep", json!({"more": nested}));
        for index in 0..4 {
            self.add_certificate(
                &format!("large-{index}"),
                json!({"more": vec![1_000_000; 150_000]}),
            );
        }
    }

    /// Creates `count` Services from `wordy-0` on, with 50,000 annotations each. Each write to one
    /// takes the API server seconds.
    pub fn add_wordy_services(&self, count: usize) {
        for index in 0..count {
            let name = format!("wordy-{index}");
            let mut annotations: Value = (0..50_000).map(|key| (format!("{key:x}"), "")).collect();
            annotations["certkeel.io/secret"] = format!("{name}-tls").into();
            self.send(
                "POST",
                &self.home.path("services"),
                service(&name, annotations),
            );
        }
    }

    /// Creates the Service `keys`, which names a Secret with 1 MB of P-521 keys.
    pub fn add_service_with_many_keys(&self) {
        let key = issue(
            "/CN=key",
            "-newkey ec -pkeyopt ec_paramgen_curve:P-521",
            None,
        )
        .key;
        let metadata = json!({"name": "keys", "annotations": {"certkeel.io/services": "keys"}});
        let data = json!({"tls.key": key.repeat(1_000_000 / key.len())});
        self.send(
            "POST",
            &self.home.path("secrets"),
            json!({"metadata": metadata, "stringData": data}),
        );
        self.add_service("keys", &[("secret", "keys")]);
    }

    /// Creates a Certificate with an RSA-8192 key, edits it 20 times, and deletes it.
    pub fn churn_slow_certificate(&self) {
        self.add_certificate("slow", json!({"privateKey": {"size": 8192}}));
        let path = self.home.cert_manager_path("certificates/slow");
        for edit in 0..20 {
            self.send(
                "PATCH",
                &path,
                json!({"spec": {"commonName": format!("edit-{edit}")}}),
            );
            wait_until("the controller to see the edit", || {
                let certificate = get(&path);
                condition(&certificate, "Ready")["observedGeneration"]
                    == certificate["metadata"]["generation"]
            });
        }
        self.send("DELETE", &path, json!({}));
    }

    /// Creates the Service `forged`, whose report says that three restarts run until 2099.
    pub fn add_service_with_forged_restarts(&self) {
        let record = |name| json!({"workload": format!("Deployment {name}"), "isStarted": true, "at": 4_070_908_800_i64});
        let report = json!({"restarts": (["a", "b", "c"].map(record))}).to_string();
        // With another issuer the Secret stays empty, and the records are never looked at again.
        self.add_service(
            "forged",
            &[
                ("secret", "forged-tls"),
                ("inject-only", "true"),
                ("report", &report),
            ],
        );
    }

    fn leases_path(&self) -> String {
        format!(
            "/apis/coordination.k8s.io/v1/namespaces/{}/leases",
            self.home.ns
        )
    }
}

fn service(name: &str, annotations: Value) -> Value {
    let metadata = json!({"name": name, "labels": {"certkeel.io/managed": "true"}, "annotations": annotations});
    json!({"metadata": metadata, "spec": {"clusterIP": "None", "selector": {"app": "tenant"}, "ports": [{"port": 443}]}})
}
