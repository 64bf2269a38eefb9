//! Changes and faults that a test can apply to a webhook.

use super::*;

impl TestWebhook {
    /// Creates a Secret with these keys and values, or merges them into the one that exists.
    pub fn put_secret(&self, name: &str, data: &[(&str, &str)]) {
        let data: serde_json::Map<_, _> = data
            .iter()
            .map(|(key, value)| (key.to_string(), encode_base64(value).into()))
            .collect();
        let secret = json!({"metadata": {"name": name}, "data": data});
        let created = call("POST", &self.path("secrets"), Some(&secret));
        if created.is_err() {
            patch(
                &self.path(&format!("secrets/{name}")),
                json!({"data": data}),
            );
        }
    }

    /// Writes a leaf, its key and its CA into a Secret under the usual keys, as another issuer
    /// would.
    pub fn put_leaf(&self, secret: &str, leaf: &CertAndKey, ca: &CertAndKey) {
        self.put_secret(
            secret,
            &[
                ("tls.crt", &leaf.cert),
                ("tls.key", &leaf.key),
                ("ca.crt", &ca.cert),
            ],
        );
    }

    /// Overwrites the bundle of the first entry in the webhook configuration.
    pub fn set_bundle(&self, pem: &str) {
        patch(
            &self.configuration_path(),
            json!([
                {
                    "op": "add",
                    "path": "/webhooks/0/clientConfig/caBundle",
                    "value": encode_base64(pem),
                },
            ]),
        );
    }

    /// Kills the leader with SIGKILL. Waits until there is a new leader and the kubelet has
    /// restarted the killed container.
    pub fn kill_leader(&self) {
        let holder = self.lease_holder();
        let restarts = self.restarts();
        signal(self.pid(&self.leader_pod()).unwrap(), "KILL");
        wait_until("a new leader", || {
            self.lease_holder() != holder && self.restarts() > restarts
        });
    }

    /// Evicts the leader's Pod, as a node drain would.
    pub fn evict_leader(&self) {
        let pod = self.leader_pod();
        let eviction =
            json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}});
        create(&self.path(&format!("pods/{pod}/eviction")), &eviction);
    }

    /// Makes the webhook in the first Pod take 15 s for its next reload.
    pub fn stall_next_reload(&self) {
        let mut stream = connect_tls(
            &pod_address(&self.pods()[0], WEBHOOK_PORT),
            &self.host(),
            &self.bundle(),
        )
        .unwrap();
        send_review(&mut stream, "/stall-next-reload");
        assert!(read_review(&mut stream));
    }

    /// Starts a rollout of the Deployment by changing an annotation on its Pod template.
    pub fn restart(&self) {
        let annotations = json!({"restarted": fastrand::u64(..).to_string()});
        patch(
            &self.deployment_path(),
            json!({"spec": {"template": {"metadata": {"annotations": annotations}}}}),
        );
    }

    /// Sets the Deployment's number of replicas, without waiting for the Pods.
    pub fn scale(&self, replicas: usize) {
        patch(
            &self.deployment_path(),
            json!({"spec": {"replicas": replicas}}),
        );
    }

    /// The API path of the Role that `certkeel inject` made for the sidecar.
    pub fn role_path(&self) -> String {
        format!(
            "/apis/rbac.authorization.k8s.io/v1/namespaces/{0}/roles/certkeel.{0}.hook",
            self.ns
        )
    }

    /// Removes one verb on one resource from the sidecar's Role, and waits until the API server
    /// refuses it.
    pub fn revoke(&self, verb: &str, resource: &str) {
        let mut role = get(&self.role_path());
        let rules = role["rules"].as_array_mut().unwrap();
        for rule in rules.iter_mut() {
            if rule["resources"][0] == resource {
                let verbs = rule["verbs"].as_array_mut().unwrap();
                verbs.retain(|granted| granted != verb);
            }
        }
        rules.retain(|rule| !items(&rule["verbs"]).is_empty());
        patch(&self.role_path(), json!({"rules": rules}));
        let can_i = format!(
            "kubectl auth can-i {verb} {resource}/hook-tls -n {0} --as system:serviceaccount:{0}:hook",
            self.ns
        );
        wait_until("the permission to go", || run_line(&can_i, "").code == 1);
    }

    /// Makes the API server refuse updates of the object at `path` by every ServiceAccount in the
    /// test's namespace, until the returned guard is dropped.
    pub fn block_updates(&self, path: &str) -> UpdateBlock {
        let object = get(path);
        let label = format!("{}-block-{}", self.ns, fastrand::u16(..));
        let user = format!("system:serviceaccount:{}:", self.ns);
        let metadata = json!({"name": label, "labels": {"test": self.ns}});
        let resource = path.rsplit('/').nth(1).unwrap();
        let rule = json!({
            "apiGroups": ["*"],
            "apiVersions": ["*"],
            "operations": ["UPDATE"],
            "resources": [resource],
            "resourceNames": [name(&object)],
        });

        // The policy also refuses a dry run that sets the label. That is how the admin learns below
        // that the policy is in force.
        let is_refused = format!(
            "request.userInfo.username.startsWith('{user}') || request.dryRun && has(object.metadata.labels) && '{label}' in object.metadata.labels"
        );
        let policy = json!({
            "matchConstraints": {"resourceRules": [rule]},
            "validations": [
                {"expression": format!("!({is_refused})"), "message": "frozen by the test"},
            ],
        });
        create(POLICIES, &json!({"metadata": metadata, "spec": policy}));
        create(
            BINDINGS,
            &json!({
                "metadata": metadata,
                "spec": {"policyName": label, "validationActions": ["Deny"]},
            }),
        );
        let marked_update = json!({"metadata": {"labels": {&label: ""}}});
        wait_until("the block to take effect", || {
            call("PATCH", &format!("{path}?dryRun=All"), Some(&marked_update)).is_err()
        });
        UpdateBlock(label)
    }
}

/// Keeps an object from being updated. It holds the name of the policy binding that does so, and
/// deletes the binding when dropped.
pub struct UpdateBlock(String);

impl Drop for UpdateBlock {
    fn drop(&mut self) {
        // An error is ignored, because a panic in `drop` would abort a test that is already
        // failing.
        let _ = call("DELETE", &format!("{BINDINGS}/{}", self.0), None);
    }
}
