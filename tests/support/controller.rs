//! Installs and observes a controller that belongs to one test. It runs in the test's namespace
//! under the shipped admission policy, and usually serves only that namespace.
//!
//! A sibling is a further webhook in the same namespace, with a Service of its own.

use super::*;

/// The label selector of the controller's Pods, encoded for a URL.
pub const CONTROLLER_PODS: &str = "app.kubernetes.io/name%3Dcertkeel-controller";

impl TestWebhook {
    /// Installs a webhook without a sidecar and a controller for it, and waits until the webhook is
    /// called. `flags` become annotations on its Service.
    pub fn running_under_controller(label: &str, replicas: usize, flags: &str) -> Self {
        let hook = Self::new(label, Mode::Bare, replicas, flags);
        hook.install_under_controller(1);
        hook
    }

    /// Installs the webhook and a controller with that many replicas, labels the Service, and waits
    /// until the webhook is called.
    pub fn install_under_controller(&self, controllers: usize) {
        apply(&self.manifests());
        self.install_controller(controllers);
        self.label_for_controller("hook");
        self.wait_until_admitting();
    }

    /// The manifests of a controller that serves only the test's namespace.
    pub fn controller_manifests(&self, replicas: usize) -> Vec<Value> {
        self.controller_manifests_with(replicas, "")
    }

    /// Like `controller_manifests`, with further `flags` for `certkeel manifests`.
    pub fn controller_manifests_with(&self, replicas: usize, flags: &str) -> Vec<Value> {
        let mut objects =
            self.cluster_wide_controller_manifests(&format!("--namespaces {} {flags}", self.ns));
        find_kind(&mut objects, "Deployment")["spec"]["replicas"] = replicas.into();
        objects
    }

    /// The output of `certkeel manifests`, for a controller that runs in the test's namespace.
    pub fn cluster_wide_controller_manifests(&self, flags: &str) -> Vec<Value> {
        let command = format!(
            "certkeel manifests --image certkeel:dev -n {} {flags}",
            self.ns
        );
        let yaml = run_line(&command, "").expect_success();
        let documents = yaml
            .split("---\n")
            .filter_map(|text| serde_saphyr::from_str::<Option<Value>>(text).unwrap());
        let mut objects: Vec<Value> = documents
            .filter(|object| object["kind"] != "Namespace")
            .collect();
        // The label lets `drop` find the cluster-scoped objects.
        for object in &mut objects {
            object["metadata"]["labels"]["test"] = json!(self.ns);
        }
        objects
    }

    /// Installs a controller for the test's namespace, and waits until its replicas are ready.
    pub fn install_controller(&self, replicas: usize) {
        apply(&self.controller_manifests(replicas));
        self.wait_for_ready_pods(CONTROLLER_PODS, replicas);
    }

    /// Labels a Service so that the controller manages it, and turns `self.flags` into annotations
    /// on it.
    pub fn label_for_controller(&self, service: &str) {
        let annotation = |flag: &String| {
            let (name, value) = flag[2..].split_once('=').unwrap_or((&flag[2..], "true"));
            (format!("certkeel.io/{name}"), json!(value))
        };
        let annotations: serde_json::Map<_, _> = self.flags.iter().map(annotation).collect();
        let metadata =
            json!({"labels": {"certkeel.io/managed": "true"}, "annotations": annotations});
        patch(
            &self.path(&format!("services/{service}")),
            json!({"metadata": metadata}),
        );
    }

    /// Sets the annotation `certkeel.io/<name>` on `object`, which is, for example,
    /// `services/hook`. The value `Null` removes it.
    pub fn annotate(&self, object: &str, name: &str, value: impl Into<Value>) {
        patch(
            &self.path(object),
            json!({"metadata": {"annotations": {format!("certkeel.io/{name}"): value.into()}}}),
        );
    }

    /// The manifests of a further webhook. They are this webhook's, with `name` in the names of the
    /// Service, the Deployment, the Secret and the webhook configuration.
    pub fn sibling(&self, name: &str) -> Vec<Value> {
        let text = as_list(&self.manifests())
            .replace(r#""hook""#, &format!("\"{name}\""))
            .replace("hook-tls", &format!("{name}-tls"));
        let mut objects = items(&serde_json::from_str::<Value>(&text).unwrap()["items"]).to_vec();
        objects.retain(|object| object["kind"] != "ServiceAccount");
        pod_spec(&mut objects)["serviceAccountName"] = "hook".into();
        let configuration = find_kind(&mut objects, "ValidatingWebhookConfiguration");
        configuration["metadata"]["name"] = json!(self.sibling_configuration(name));
        configuration["webhooks"][0]["objectSelector"]["matchLabels"]["probe"] =
            json!(self.sibling_configuration(name));
        objects
    }

    /// The name of a sibling's webhook configuration.
    pub fn sibling_configuration(&self, name: &str) -> String {
        format!("{}-{name}", self.ns)
    }

    /// Whether a sibling has a leaf in its Secret and a bundle in its webhook configuration.
    pub fn has_leaf_and_bundle(&self, name: &str) -> bool {
        !self
            .secret_value(&format!("{name}-tls"), "tls.crt")
            .is_empty()
            && !bundle_of(&format!(
                "{VALIDATING}/{}",
                self.sibling_configuration(name)
            ))
            .is_empty()
    }

    /// Waits until the API server calls a sibling successfully.
    #[track_caller]
    pub fn wait_until_sibling_called(&self, name: &str) {
        wait_until("the sibling to be called", || {
            try_admission(&self.ns, &self.sibling_configuration(name), "password")
                .is_err_and(|error| error.contains("denied the request"))
        });
    }

    /// Waits for a Warning Event on `service` that has `reason` and mentions `detail`. Returns its
    /// message.
    #[track_caller]
    pub fn wait_for_warning(&self, service: &str, reason: &str, detail: &str) -> String {
        let is_wanted = |event: &Value| {
            event["involvedObject"]["name"] == service
                && event["type"] == "Warning"
                && text(&event["message"]).contains(detail)
        };
        let mut found = None;
        wait_until(
            &format!("a {reason} Event on {service} with '{detail}'"),
            || {
                found = self.events(reason).into_iter().find(is_wanted);
                found.is_some()
            },
        );
        text(&found.unwrap()["message"]).to_owned()
    }

    /// The user name of the controller's ServiceAccount.
    pub fn controller_account(&self) -> String {
        format!("system:serviceaccount:{}:certkeel-controller", self.ns)
    }

    /// The API path of the controller's Deployment.
    pub fn controller_deployment_path(&self) -> String {
        format!(
            "/apis/apps/v1/namespaces/{}/deployments/certkeel-controller",
            self.ns
        )
    }

    /// The API path of the controller's Lease.
    pub fn controller_lease_path(&self) -> String {
        format!(
            "/apis/coordination.k8s.io/v1/namespaces/{}/leases/certkeel-controller",
            self.ns
        )
    }

    /// The holder of the controller's Lease, or an empty string if there is none.
    pub fn controller_lease_holder(&self) -> String {
        text(&get(&self.controller_lease_path())["spec"]["holderIdentity"]).to_owned()
    }

    /// The controller's Pods.
    pub fn controller_pods(&self) -> Vec<Value> {
        list(&self.path(&format!("pods?labelSelector={CONTROLLER_PODS}")))
    }

    /// Waits until the controller has a leader, and returns the leader's Pod.
    pub fn leading_controller(&self) -> Value {
        wait_until("a leader", || !self.controller_lease_holder().is_empty());
        let holder = self.controller_lease_holder();
        let pod_name = holder.split('_').next().unwrap();
        get(&self.path(&format!("pods/{pod_name}")))
    }

    /// The annotation that certkeel puts on the Pod template when it restarts the Deployment, or
    /// `Null` if it has not done so.
    pub fn restarted_for(&self) -> Value {
        let template = &get(&self.deployment_path())["spec"]["template"];
        template["metadata"]["annotations"]["certkeel.io/restarted-for"].clone()
    }
}
