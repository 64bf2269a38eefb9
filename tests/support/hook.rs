//! The life cycle of one test's webhook: its namespace, its installation, the states that a test
//! can wait for, and the clean-up.

use std::sync::{PoisonError, RwLock};

use serde_json::{Value, json};

use super::*;

/// Most tests share the cluster and hold this lock for reading. A test that disturbs the whole
/// cluster holds it for writing.
static CLUSTER: RwLock<()> = RwLock::new(());

/// One test's webhook, in a namespace of its own. Its Service, Deployment and ServiceAccount are
/// named `hook`, and its webhook configuration is named after the namespace.
///
/// The fields shape the manifests, so a change takes effect at the next `install`. Dropping the
/// value deletes the namespace and the test's cluster-scoped objects.
pub struct Hook {
    /// The namespace's name.
    pub ns: String,
    /// How certkeel runs in the webhook's Pods.
    pub form: Form,
    /// The Deployment's number of replicas.
    pub replicas: usize,
    /// The flags of `certkeel run`.
    pub flags: Vec<String>,
    /// The serving Secret's keys for the leaf, its private key and the CAs, in that order.
    pub keys: [&'static str; 3],
    /// How long the test webhook waits before it loads changed files.
    pub reload_delay: &'static str,
    /// Further flags of the test webhook. `$(POD_IP)` is the Pod's address.
    pub webhook_flags: &'static [&'static str],
    /// Further objects to install with the webhook.
    pub extra: Vec<Value>,
    /// A directory for the test's own files.
    pub files: tempfile::TempDir,
    /// The read guard or the write guard of `CLUSTER`.
    _cluster_guard: Box<dyn std::any::Any>,
}

impl Hook {
    /// Creates the namespace, whose name starts with `label`, but installs nothing. `flags` are
    /// those of `certkeel run`.
    ///
    /// A `label` that starts with `alone` gives the test the whole cluster to itself.
    pub fn new(label: &str, form: Form, replicas: usize, flags: &str) -> Self {
        let cluster_guard: Box<dyn std::any::Any> = if label.starts_with("alone") {
            Box::new(CLUSTER.write().unwrap_or_else(PoisonError::into_inner))
        } else {
            Box::new(CLUSTER.read().unwrap_or_else(PoisonError::into_inner))
        };
        let ns = format!("{label}-{:04x}", fastrand::u16(..));
        create("/api/v1/namespaces", &json!({"metadata": {"name": ns}}));
        let mut flags: Vec<String> = flags.split_whitespace().map(Into::into).collect();
        if !flags.iter().any(|flag| flag.starts_with("--settle")) {
            flags.push("--settle=2s".into());
        }
        let keys = ["tls.crt", "tls.key", "ca.crt"];
        let files = tempfile::tempdir().unwrap();
        Self {
            ns,
            form,
            replicas,
            flags,
            keys,
            reload_delay: "0s",
            webhook_flags: &[],
            extra: Vec::new(),
            files,
            _cluster_guard: cluster_guard,
        }
    }

    /// Does `new` and then `install`.
    pub fn running(label: &str, form: Form, replicas: usize, flags: &str) -> Self {
        let hook = Self::new(label, form, replicas, flags);
        hook.install();
        hook
    }

    /// Applies the manifests, and waits until they are rolled out and the webhook is called.
    #[track_caller]
    pub fn install(&self) {
        apply(&self.manifests());
        self.until_admitting();
    }

    /// Waits until all of the Deployment's replicas are updated and ready, and its old Pods are
    /// gone.
    #[track_caller]
    pub fn until_rolled_out(&self) {
        until("the rollout", || {
            let deployment = get(&self.deployment());
            let status = &deployment["status"];
            let wanted = &deployment["spec"]["replicas"];
            status["observedGeneration"] == deployment["metadata"]["generation"]
                && ["replicas", "updatedReplicas", "readyReplicas"]
                    .iter()
                    .all(|count| status[count] == *wanted)
                && json!(self.pods().len()) == *wanted
        });
    }

    /// Waits until exactly `count` of the Pods that match `selector` are ready. Returns all that
    /// match. The selector is encoded for a URL, as in `app%3Dhook`.
    #[track_caller]
    pub fn until_ready_pods(&self, selector: &str, count: usize) -> Vec<Value> {
        let is_ready = |pod: &Value| {
            items(&pod["status"]["conditions"])
                .iter()
                .any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
        };
        let mut pods = Vec::new();
        until("ready Pods", || {
            pods = list(&self.path(&format!("pods?labelSelector={selector}")));
            pods.iter().filter(|pod| is_ready(pod)).count() == count
        });
        pods
    }

    /// Waits until the Deployment is rolled out and the API server calls the webhook successfully.
    #[track_caller]
    pub fn until_admitting(&self) {
        self.until_rolled_out();
        self.until_called();
    }

    /// Waits until the webhook denies a request that it should deny. That shows that the API server
    /// reaches it and trusts its leaf.
    #[track_caller]
    pub fn until_called(&self) {
        until("the webhook to be called", || {
            review(&self.ns, &self.ns, "password")
                .is_err_and(|error| error.contains("denied the request"))
        });
    }

    /// Runs a certkeel subcommand, such as `rotate --ca`, for this webhook's Service.
    pub fn certkeel(&self, line: &str) -> Ran {
        tool(
            &format!("certkeel {line} --service hook -n {}", self.ns),
            "",
        )
    }

    /// The output of `certkeel status -o json`. Its first condition is `Ready`, and its second is
    /// `Degraded`.
    pub fn status(&self) -> Value {
        let ran = self.certkeel("status -o json");
        serde_json::from_str(&ran.out).unwrap_or_else(|_| panic!("{ran:?}"))
    }

    /// Waits until `status` gives `reason` for not being ready, and `doctor` finds it too. Returns
    /// the condition's message.
    #[track_caller]
    pub fn until_unready(&self, reason: &str) -> String {
        let mut ready = Value::Null;
        until(&format!("Ready to be False for {reason}"), || {
            ready = self.status()["conditions"][0].clone();
            ready["status"] == "False" && ready["reason"] == reason
        });
        self.until_found(reason);
        text(&ready["message"]).to_owned()
    }

    /// Waits until `certkeel doctor` prints a finding with that code.
    #[track_caller]
    pub fn until_found(&self, code: &str) {
        until(&format!("doctor to find {code}"), || {
            self.certkeel("doctor").out.contains(&format!(" {code}: "))
        });
    }

    /// Waits until an Event has `reason`, and `status` is `Degraded` with a problem of that reason.
    /// Returns the problem's message.
    #[track_caller]
    pub fn until_degraded(&self, reason: &str) -> String {
        until(&format!("a {reason} Event"), || {
            !self.events(reason).is_empty()
        });
        let mut message = None;
        until(&format!("{reason} in the status"), || {
            let status = self.status();
            message = items(&status["problems"])
                .iter()
                .find(|problem| problem["reason"] == reason)
                .map(|problem| text(&problem["message"]).to_owned());
            message.is_some() && status["conditions"][1]["status"] == "True"
        });
        message.unwrap()
    }

    /// Waits until a CA rotation has ended: the serving Secret and the bundle hold one CA, which is
    /// not `old`, and every Pod serves the Secret's leaf.
    #[track_caller]
    pub fn until_replaced(&self, old: &Der) {
        until("the CA rotation to end", || {
            let cas = self.cas();
            cas.len() == 1
                && cas[0] != *old
                && self.bundle() == cas
                && self.all_serve(self.leaf().as_ref())
        });
    }

    /// The path of something in the core API and the test's namespace. `tail` is, for example,
    /// `secrets/hook-tls`.
    pub fn path(&self, tail: &str) -> String {
        format!("/api/v1/namespaces/{}/{tail}", self.ns)
    }

    /// The API path of the webhook's Deployment.
    pub fn deployment(&self) -> String {
        format!("/apis/apps/v1/namespaces/{}/deployments/hook", self.ns)
    }

    /// The API path of the Lease with which the webhook's replicas elect a leader.
    pub fn lease(&self) -> String {
        format!(
            "/apis/coordination.k8s.io/v1/namespaces/{}/leases/hook-tls",
            self.ns
        )
    }

    /// The API path of the webhook's ValidatingWebhookConfiguration.
    pub fn target(&self) -> String {
        format!("{VALIDATING}/{}", self.ns)
    }

    /// The DNS name under which the API server verifies the webhook.
    pub fn host(&self) -> String {
        format!("hook.{}.svc", self.ns)
    }
}

/// The API path of all ValidatingAdmissionPolicies.
pub const POLICIES: &str = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies";
/// The API path of all ValidatingAdmissionPolicyBindings.
pub const BINDINGS: &str =
    "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings";

impl Drop for Hook {
    fn drop(&mut self) {
        // A failed test prints the webhook's state, unless the API server is down.
        if std::thread::panicking() && call("GET", "/readyz", None).is_ok() {
            let status = self.certkeel("status");
            let pods = tool(&format!("kubectl get pods -n {}", self.ns), "").out;
            eprintln!("{}{}{}\n{}", status.out, status.err, pods, self.logs());
        }
        for kind in [VALIDATING, MUTATING, CRDS, API_SERVICES, POLICIES, BINDINGS] {
            try_delete(&format!("{kind}?labelSelector=test%3D{}", self.ns));
        }
        // The policies that `certkeel inject` makes do not have the test's label.
        for kind in [BINDINGS, POLICIES] {
            for service in ["hook", "other"] {
                try_delete(&format!("{kind}/certkeel.{}.{service}", self.ns));
            }
        }
        try_delete(&format!("/apis/apps/v1/namespaces/{}/deployments", self.ns));
        try_delete(&format!("/api/v1/namespaces/{}", self.ns));
    }
}

/// Deletes what is at `path`. An error is ignored, because not every test makes every object.
fn try_delete(path: &str) {
    let _ = call("DELETE", path, None);
}
