//! The life cycle of one test's webhook: its namespace, its installation, the states that a test
//! can wait for, and the clean-up.

use std::sync::{
    LazyLock, PoisonError, RwLock,
    atomic::{AtomicU16, Ordering},
};

use serde_json::{Value, json};

use super::*;

/// Most tests share the cluster and hold this lock for reading. A test that disturbs the whole
/// cluster holds it for writing.
static CLUSTER: RwLock<()> = RwLock::new(());

/// Counting keeps the namespaces of one run apart. The random start keeps them from those that an
/// earlier run has left on the lab.
static NEXT_SUFFIX: LazyLock<AtomicU16> = LazyLock::new(|| AtomicU16::new(fastrand::u16(..)));

/// One test's webhook, in a namespace of its own. Its Service, Deployment and ServiceAccount are
/// named `hook`, and its webhook configuration is named after the namespace.
///
/// The fields shape the manifests, so a change takes effect at the next `install`. Dropping the
/// value deletes its workloads and the test's cluster-scoped objects.
pub struct TestWebhook {
    /// The namespace's name.
    pub ns: String,
    /// How certkeel runs in the webhook's Pods.
    pub mode: Mode,
    /// The Deployment's number of replicas.
    pub replicas: usize,
    /// The flags of `certkeel run`.
    pub flags: Vec<String>,
    /// The serving Secret's keys for the leaf, its private key and the CAs, in that order.
    pub secret_keys: [&'static str; 3],
    /// How long the test webhook waits before it loads changed files.
    pub reload_delay: &'static str,
    /// Further flags of the test webhook. `$(POD_IP)` is the Pod's address.
    pub webhook_flags: &'static [&'static str],
    /// Further objects to install with the webhook.
    pub extra_objects: Vec<Value>,
    /// A directory for the test's own files.
    pub files: tempfile::TempDir,
    /// The read guard or the write guard of `CLUSTER`.
    _cluster_guard: Box<dyn std::any::Any>,
}

impl TestWebhook {
    /// Creates the namespace, whose name starts with `label`, but installs nothing. `flags` are
    /// those of `certkeel run`.
    ///
    /// A `label` that starts with `alone` gives the test the whole cluster to itself.
    pub fn new(label: &str, mode: Mode, replicas: usize, flags: &str) -> Self {
        let cluster_guard: Box<dyn std::any::Any> = if label.starts_with("alone") {
            Box::new(CLUSTER.write().unwrap_or_else(PoisonError::into_inner))
        } else {
            Box::new(CLUSTER.read().unwrap_or_else(PoisonError::into_inner))
        };
        Self::with_guard(label, mode, replicas, flags, cluster_guard)
    }

    /// A second namespace for the same test, with no Pods.
    pub fn neighbour(&self, label: &str) -> Self {
        Self::with_guard(label, Mode::Bare, 0, "", Box::new(()))
    }

    fn with_guard(
        label: &str,
        mode: Mode,
        replicas: usize,
        flags: &str,
        cluster_guard: Box<dyn std::any::Any>,
    ) -> Self {
        let suffix = NEXT_SUFFIX.fetch_add(1, Ordering::Relaxed);
        let ns = format!("{label}-{suffix:04x}");
        create("/api/v1/namespaces", &json!({"metadata": {"name": ns}}));
        let mut flags: Vec<String> = flags.split_whitespace().map(Into::into).collect();
        if !flags.iter().any(|flag| flag.starts_with("--settle")) {
            flags.push("--settle=2s".into());
        }
        let secret_keys = ["tls.crt", "tls.key", "ca.crt"];
        let files = tempfile::tempdir().unwrap();
        Self {
            ns,
            mode,
            replicas,
            flags,
            secret_keys,
            reload_delay: "0s",
            webhook_flags: &[],
            extra_objects: Vec::new(),
            files,
            _cluster_guard: cluster_guard,
        }
    }

    /// Does `new` and then `install`.
    pub fn running(label: &str, mode: Mode, replicas: usize, flags: &str) -> Self {
        let hook = Self::new(label, mode, replicas, flags);
        hook.install();
        hook
    }

    /// Applies the manifests, and waits until they are rolled out and the webhook is called.
    #[track_caller]
    pub fn install(&self) {
        apply(&self.manifests());
        self.wait_until_admitting();
    }

    /// Waits until all of the Deployment's replicas are updated and ready, and its old Pods are
    /// gone.
    #[track_caller]
    pub fn wait_until_rolled_out(&self) {
        wait_until("the rollout", || {
            let deployment = get(&self.deployment_path());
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
    pub fn wait_for_ready_pods(&self, selector: &str, count: usize) -> Vec<Value> {
        let is_ready = |pod: &Value| {
            items(&pod["status"]["conditions"])
                .iter()
                .any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
        };
        let mut pods = Vec::new();
        wait_until("ready Pods", || {
            pods = list(&self.path(&format!("pods?labelSelector={selector}")));
            pods.iter().filter(|pod| is_ready(pod)).count() == count
        });
        pods
    }

    /// Waits until the Deployment is rolled out and the API server calls the webhook successfully.
    #[track_caller]
    pub fn wait_until_admitting(&self) {
        self.wait_until_rolled_out();
        self.wait_until_called();
    }

    /// Waits until the webhook denies a request that it should deny. That shows that the API server
    /// reaches it and trusts its leaf.
    #[track_caller]
    pub fn wait_until_called(&self) {
        wait_until("the webhook to be called", || {
            try_admission(&self.ns, &self.ns, "password")
                .is_err_and(|error| error.contains("denied the request"))
        });
    }

    /// Runs a certkeel subcommand, such as `rotate --ca`, for this webhook's Service.
    pub fn certkeel(&self, line: &str) -> CommandOutput {
        run_line(
            &format!("certkeel {line} --service hook -n {}", self.ns),
            "",
        )
    }

    /// The output of `certkeel status -o json`. Its first condition is `Ready`, and its second is
    /// `Degraded`.
    pub fn status(&self) -> Value {
        let output = self.certkeel("status -o json");
        serde_json::from_str(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"))
    }

    /// Waits until `status` gives `reason` for not being ready, and `doctor` finds it too. Returns
    /// the condition's message.
    #[track_caller]
    pub fn wait_until_unready(&self, reason: &str) -> String {
        let mut ready = Value::Null;
        wait_until(&format!("Ready to be False for {reason}"), || {
            ready = self.status()["conditions"][0].clone();
            ready["status"] == "False" && ready["reason"] == reason
        });
        self.wait_for_doctor_finding(reason);
        text(&ready["message"]).to_owned()
    }

    /// Waits until `certkeel doctor` prints a finding with that code.
    #[track_caller]
    pub fn wait_for_doctor_finding(&self, code: &str) {
        wait_until(&format!("doctor to find {code}"), || {
            self.certkeel("doctor")
                .stdout
                .contains(&format!(" {code}: "))
        });
    }

    /// Waits until an Event has `reason`, and `status` is `Degraded` with a problem of that reason.
    /// Returns the problem's message.
    #[track_caller]
    pub fn wait_until_degraded(&self, reason: &str) -> String {
        wait_until(&format!("a {reason} Event"), || {
            !self.events(reason).is_empty()
        });
        let mut message = None;
        wait_until(&format!("{reason} in the status"), || {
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
    pub fn wait_until_ca_replaced(&self, old: &Der) {
        wait_until("the CA rotation to end", || {
            let cas = self.cas();
            cas.len() == 1
                && cas[0] != *old
                && self.bundle() == cas
                && self.all_pods_serve(self.leaf().as_ref())
        });
    }

    /// The path of something in the core API and the test's namespace. `tail` is, for example,
    /// `secrets/hook-tls`.
    pub fn path(&self, tail: &str) -> String {
        format!("/api/v1/namespaces/{}/{tail}", self.ns)
    }

    /// The API path of the webhook's Deployment.
    pub fn deployment_path(&self) -> String {
        format!("/apis/apps/v1/namespaces/{}/deployments/hook", self.ns)
    }

    /// The API path of the Lease with which the webhook's replicas elect a leader.
    pub fn lease_path(&self) -> String {
        format!(
            "/apis/coordination.k8s.io/v1/namespaces/{}/leases/hook-tls",
            self.ns
        )
    }

    /// The API path of the webhook's ValidatingWebhookConfiguration.
    pub fn configuration_path(&self) -> String {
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

/// The kinds that would go on running, or that a later test's controller would see. The namespace
/// itself stays, because deleting one costs the control plane more than most tests do.
const ACTIVE_KINDS: [(&str, &str); 9] = [
    ("/apis/apps/v1", "deployments"),
    ("/apis/apps/v1", "statefulsets"),
    ("/apis/apps/v1", "daemonsets"),
    ("/apis/apps/v1", "replicasets"),
    ("/api/v1", "pods"),
    ("/api/v1", "services"),
    ("/apis/cert-manager.io/v1", "certificates"),
    ("/apis/cert-manager.io/v1", "issuers"),
    ("/apis/coordination.k8s.io/v1", "leases"),
];

impl Drop for TestWebhook {
    fn drop(&mut self) {
        // A failed test prints the webhook's state, unless the API server is down.
        if std::thread::panicking() && call("GET", "/readyz", None).is_ok() {
            let status = self.certkeel("status");
            let pods = run_line(&format!("kubectl get pods -n {}", self.ns), "").stdout;
            eprintln!(
                "{}{}{}\n{}",
                status.stdout,
                status.stderr,
                pods,
                self.logs()
            );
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
        for (group, plural) in ACTIVE_KINDS {
            try_delete(&format!("{group}/namespaces/{}/{plural}", self.ns));
        }
    }
}

/// Deletes what is at `path`. An error is ignored, because not every test makes every object.
fn try_delete(path: &str) {
    let _ = call("DELETE", path, None);
}
