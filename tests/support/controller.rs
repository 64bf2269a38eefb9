//! A controller of one test's own. It runs in the test's namespace and serves only that, under the shipped policy.

use super::*;

pub const CONTROLLER_PODS: &str = "app.kubernetes.io/name%3Dcertkeel-controller";

impl Hook {
    /// A plain webhook that the controller has brought up. Our flags become its annotations.
    pub fn controlled(label: &str, replicas: usize, flags: &str) -> Self {
        let hook = Self::new(label, Form::Bare, replicas, flags);
        hook.install_under_controller(1);
        hook
    }

    pub fn install_under_controller(&self, controllers: usize) {
        apply(&self.manifests());
        self.install_controller(controllers);
        self.hand_over("hook");
        self.until_admitting();
    }

    pub fn controller_manifests(&self, replicas: usize) -> Vec<Value> {
        self.controller_manifests_with(replicas, "")
    }

    /// `flags` are those of `certkeel manifests`.
    pub fn controller_manifests_with(&self, replicas: usize, flags: &str) -> Vec<Value> {
        let mut objects =
            self.cluster_wide_controller_manifests(&format!("--namespaces {} {flags}", self.ns));
        find(&mut objects, "Deployment")["spec"]["replicas"] = replicas.into();
        objects
    }

    /// As shipped, but in our namespace.
    pub fn cluster_wide_controller_manifests(&self, flags: &str) -> Vec<Value> {
        let yaml = tool(
            &format!(
                "certkeel manifests --image certkeel:0.2.0 -n {} {flags}",
                self.ns
            ),
            "",
        )
        .ok();
        let documents = yaml
            .split("---\n")
            .filter_map(|text| serde_saphyr::from_str::<Option<Value>>(text).unwrap());
        let mut objects: Vec<Value> = documents
            .filter(|object| object["kind"] != "Namespace")
            .collect();
        objects
            .iter_mut()
            .for_each(|object| object["metadata"]["labels"] = json!({"test": self.ns}));
        objects
    }

    pub fn install_controller(&self, replicas: usize) {
        apply(&self.controller_manifests(replicas));
        self.until_ready_pods(CONTROLLER_PODS, replicas);
    }

    /// Labels a Service, and gives it our flags as annotations.
    pub fn hand_over(&self, service: &str) {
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

    /// `object` is such as `services/hook`. `Null` removes the annotation.
    pub fn annotate(&self, object: &str, name: &str, value: impl Into<Value>) {
        patch(
            &self.path(object),
            json!({"metadata": {"annotations": {format!("certkeel.io/{name}"): value.into()}}}),
        );
    }

    /// A further webhook: our manifests with `name` for the Service, the Deployment, the Secret and the probe.
    pub fn sibling(&self, name: &str) -> Vec<Value> {
        let text = as_list(&self.manifests())
            .replace(r#""hook""#, &format!("\"{name}\""))
            .replace("hook-tls", &format!("{name}-tls"));
        let mut objects = items(&serde_json::from_str::<Value>(&text).unwrap()["items"]).to_vec();
        objects.retain(|object| object["kind"] != "ServiceAccount");
        pod_spec(&mut objects)["serviceAccountName"] = "hook".into();
        let configuration = find(&mut objects, "ValidatingWebhookConfiguration");
        configuration["metadata"]["name"] = json!(self.probe_of(name));
        configuration["webhooks"][0]["objectSelector"]["matchLabels"]["probe"] =
            json!(self.probe_of(name));
        objects
    }

    /// The name of a sibling's configuration.
    pub fn probe_of(&self, name: &str) -> String {
        format!("{}-{name}", self.ns)
    }

    /// Whether a sibling has its leaf and its bundle.
    pub fn is_provided(&self, name: &str) -> bool {
        !self.stored(&format!("{name}-tls"), "tls.crt").is_empty()
            && !bundle_of(&format!("{VALIDATING}/{}", self.probe_of(name))).is_empty()
    }

    #[track_caller]
    pub fn until_sibling_called(&self, name: &str) {
        until("the sibling to be called", || {
            review(&self.ns, &self.probe_of(name), "password")
                .is_err_and(|it| it.contains("denied the request"))
        });
    }

    /// The message of a Warning Event on that Service.
    #[track_caller]
    pub fn until_warned(&self, service: &str, reason: &str, detail: &str) -> String {
        let is_it = |event: &Value| {
            event["involvedObject"]["name"] == service
                && event["type"] == "Warning"
                && text(&event["message"]).contains(detail)
        };
        let mut found = None;
        until(
            &format!("a {reason} Event on {service} with '{detail}'"),
            || {
                found = self.events(reason).into_iter().find(is_it);
                found.is_some()
            },
        );
        text(&found.unwrap()["message"]).to_owned()
    }

    pub fn controller_account(&self) -> String {
        format!("system:serviceaccount:{}:certkeel-controller", self.ns)
    }

    pub fn controller_deployment(&self) -> String {
        format!(
            "/apis/apps/v1/namespaces/{}/deployments/certkeel-controller",
            self.ns
        )
    }

    pub fn controller_lease(&self) -> String {
        format!(
            "/apis/coordination.k8s.io/v1/namespaces/{}/leases/certkeel-controller",
            self.ns
        )
    }

    pub fn controller_holder(&self) -> String {
        text(&get(&self.controller_lease())["spec"]["holderIdentity"]).to_owned()
    }

    pub fn controller_pods(&self) -> Vec<Value> {
        list(&self.path(&format!("pods?labelSelector={CONTROLLER_PODS}")))
    }

    pub fn leading_controller(&self) -> Value {
        until("a leader", || !self.controller_holder().is_empty());
        get(&self.path(&format!(
            "pods/{}",
            self.controller_holder().split('_').next().unwrap()
        )))
    }

    /// The mark of the last restart.
    pub fn restarted_for(&self) -> Value {
        get(&self.deployment())["spec"]["template"]["metadata"]["annotations"]["certkeel.io/restarted-for"].take()
    }
}
