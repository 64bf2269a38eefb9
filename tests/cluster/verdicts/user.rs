//! A user who has only some of the rights that the commands use.

use fastrand::Rng;

use crate::support::*;

/// Each is an API group and a resource. docs/operations.md has the same list.
const RIGHTS: [(&str, &str); 15] = [
    ("", "services"),
    ("", "pods"),
    ("", "secrets"),
    ("", "namespaces"),
    ("", "pods/portforward"),
    ("", "pods/proxy"),
    ("", "services/proxy"),
    ("discovery.k8s.io", "endpointslices"),
    ("coordination.k8s.io", "leases"),
    ("apps", "*"),
    (
        "admissionregistration.k8s.io",
        "validatingwebhookconfigurations",
    ),
    (
        "admissionregistration.k8s.io",
        "mutatingwebhookconfigurations",
    ),
    ("apiextensions.k8s.io", "customresourcedefinitions"),
    ("apiregistration.k8s.io", "apiservices"),
    ("cert-manager.io", "*"),
];
const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1";

/// Its ClusterRole is deleted when this is dropped.
pub struct LimitedUser {
    name: String,
    pub kubeconfig: std::path::PathBuf,
    /// The resources that it may not read.
    pub lacks: Vec<String>,
}

impl LimitedUser {
    /// Takes each right away with a chance of one in five.
    pub fn at_random(hook: &TestWebhook, seed: u64) -> Self {
        let mut random = Rng::with_seed(!seed);
        let mut rules = Vec::new();
        let mut lacks = Vec::new();
        for (group, resource) in RIGHTS {
            if random.u8(..5) == 0 {
                lacks.push(format!("{group}/{resource}"));
                continue;
            }
            let verbs = match resource {
                "pods/portforward" => ["get", "create"].as_slice(),
                _ => &["get", "list", "watch"],
            };
            rules.push(json!({"apiGroups": [group], "resources": [resource], "verbs": verbs}));
        }

        let name = format!("{}-limited", hook.ns);
        let metadata = json!({"name": name});
        create(
            &format!("{RBAC}/clusterroles"),
            &json!({"metadata": metadata, "rules": rules}),
        );
        let binding = json!({
            "metadata": metadata,
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": name},
            "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": hook.ns}],
        });
        create(&format!("{RBAC}/clusterrolebindings"), &binding);
        create(
            &hook.path("serviceaccounts"),
            &json!({"metadata": metadata}),
        );
        let request = create(
            &hook.path(&format!("serviceaccounts/{name}/token")),
            &json!({"spec": {}}),
        );

        let admin = std::fs::read_to_string(format!("{}/admin.conf", lab_dir())).unwrap();
        let mut config: Value = serde_saphyr::from_str(&admin).unwrap();
        config["users"][0]["user"]["token"] = request["status"]["token"].clone();
        let kubeconfig = hook.files.path().join("limited.conf");
        std::fs::write(&kubeconfig, config.to_string()).unwrap();
        Self {
            name,
            kubeconfig,
            lacks,
        }
    }
}

impl Drop for LimitedUser {
    fn drop(&mut self) {
        for kind in ["clusterrolebindings", "clusterroles"] {
            // A panic in `drop` would abort a test that is failing already.
            let _ = call("DELETE", &format!("{RBAC}/{kind}/{}", self.name), None);
        }
    }
}
