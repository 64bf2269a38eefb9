//! What a test can do to a running webhook.

use super::*;

impl Hook {
    pub fn put_secret(&self, name: &str, data: &[(&str, &str)]) {
        let data: serde_json::Map<_, _> = data
            .iter()
            .map(|(key, value)| (key.to_string(), encoded(value).into()))
            .collect();
        if call(
            "POST",
            &self.path("secrets"),
            Some(&json!({"metadata": {"name": name}, "data": data})),
        )
        .is_err()
        {
            patch(
                &self.path(&format!("secrets/{name}")),
                json!({"data": data}),
            );
        }
    }

    pub fn set_bundle(&self, pem: &str) {
        patch(
            &self.target(),
            json!([{"op": "add", "path": "/webhooks/0/clientConfig/caBundle", "value": encoded(pem)}]),
        );
    }

    /// SIGKILL, and then waits for the next leader and for the killed one's return.
    pub fn kill_leader(&self) {
        let holder = self.holder();
        let restarts = self.restarts();
        signal(self.pid(&self.leader_pod()).unwrap(), "KILL");
        until("a new leader", || {
            self.holder() != holder && self.restarts() > restarts
        });
    }

    pub fn evict_leader(&self) {
        let pod = self.leader_pod();
        let eviction =
            json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}});
        create(&self.path(&format!("pods/{pod}/eviction")), &eviction);
    }

    /// Makes one test webhook take 15 s over its next reload.
    pub fn stall_next_reload(&self) {
        let mut stream = tls(
            &address(&self.pods()[0], 8443),
            &self.host(),
            &self.bundle(),
        )
        .unwrap();
        send_review(&mut stream, "/stall-next-reload");
        assert!(read_review(&mut stream));
    }

    pub fn restart(&self) {
        let annotations = json!({"restarted": fastrand::u64(..).to_string()});
        patch(
            &self.deployment(),
            json!({"spec": {"template": {"metadata": {"annotations": annotations}}}}),
        );
    }

    pub fn scale(&self, replicas: usize) {
        patch(&self.deployment(), json!({"spec": {"replicas": replicas}}));
    }

    pub fn role(&self) -> String {
        format!(
            "/apis/rbac.authorization.k8s.io/v1/namespaces/{0}/roles/certkeel.{0}.hook",
            self.ns
        )
    }

    /// Takes one verb out of our Role, and waits until that has taken effect.
    pub fn revoke(&self, verb: &str, resource: &str) {
        let mut rules = get(&self.role())["rules"].take();
        for rule in rules
            .as_array_mut()
            .unwrap()
            .iter_mut()
            .filter(|rule| rule["resources"][0] == resource)
        {
            rule["verbs"]
                .as_array_mut()
                .unwrap()
                .retain(|it| it != verb);
        }
        rules
            .as_array_mut()
            .unwrap()
            .retain(|rule| !items(&rule["verbs"]).is_empty());
        patch(&self.role(), json!({"rules": rules}));
        let question = format!(
            "kubectl auth can-i {verb} {resource}/hook-tls -n {0} --as system:serviceaccount:{0}:hook",
            self.ns
        );
        until("the permission to go", || tool(&question, "").code == 1);
    }

    /// Makes the API server refuse every update of the object at `path` by our service account, until dropped.
    pub fn block(&self, path: &str) -> Block {
        let object = get(path);
        let label = format!("{}-block-{}", self.ns, fastrand::u16(..));
        let user = format!("system:serviceaccount:{}:", self.ns);
        let metadata = json!({"name": label, "labels": {"test": self.ns}});
        let resource = path.rsplit('/').nth(1).unwrap();
        let rule = json!({"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["UPDATE"], "resources": [resource], "resourceNames": [name(&object)]});
        let ours = format!(
            "request.userInfo.username.startsWith('{user}') || request.dryRun && has(object.metadata.labels) && '{label}' in object.metadata.labels"
        );
        let policy = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": format!("!({ours})"), "message": "frozen by the test"}]});
        create(POLICIES, &json!({"metadata": metadata, "spec": policy}));
        create(
            BINDINGS,
            &json!({"metadata": metadata, "spec": {"policyName": label, "validationActions": ["Deny"]}}),
        );
        let probe = json!({"metadata": {"labels": {&label: ""}}});
        until("the block to take effect", || {
            call("PATCH", &format!("{path}?dryRun=All"), Some(&probe)).is_err()
        });
        Block(label)
    }
}

pub struct Block(String);

impl Drop for Block {
    fn drop(&mut self) {
        drop(call("DELETE", &format!("{BINDINGS}/{}", self.0), None));
    }
}
