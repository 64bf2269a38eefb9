//! One test's webhook, in a namespace of its own.

use std::sync::{PoisonError, RwLock};

use serde_json::{Value, json};

use super::*;

/// Tests share the cluster, except those that disturb all of it.
static CLUSTER: RwLock<()> = RwLock::new(());

pub struct Hook {
    pub ns: String,
    pub form: Form,
    pub replicas: usize,
    pub flags: Vec<String>,
    pub keys: [&'static str; 3],
    pub reload_delay: &'static str,
    /// Further flags of the test webhook. `$(POD_IP)` is the Pod's address.
    pub webhook_flags: &'static [&'static str],
    pub extra: Vec<Value>,
    pub files: tempfile::TempDir,
    _turn: Box<dyn std::any::Any>,
}

impl Hook {
    /// `flags` are those of `certkeel run`. Nothing is installed yet.
    pub fn new(label: &str, form: Form, replicas: usize, flags: &str) -> Self {
        let turn: Box<dyn std::any::Any> = match label.starts_with("alone") {
            true => Box::new(CLUSTER.write().unwrap_or_else(PoisonError::into_inner)),
            false => Box::new(CLUSTER.read().unwrap_or_else(PoisonError::into_inner)),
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
            _turn: turn,
        }
    }

    pub fn running(label: &str, form: Form, replicas: usize, flags: &str) -> Self {
        let hook = Self::new(label, form, replicas, flags);
        hook.install();
        hook
    }

    #[track_caller]
    pub fn install(&self) {
        apply(&self.manifests());
        self.until_admitting();
    }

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

    #[track_caller]
    pub fn until_ready_pods(&self, selector: &str, count: usize) -> Vec<Value> {
        let is_ready = |pod: &Value| {
            items(&pod["status"]["conditions"])
                .iter()
                .any(|it| it["type"] == "Ready" && it["status"] == "True")
        };
        let mut pods = Vec::new();
        until("ready Pods", || {
            pods = list(&self.path(&format!("pods?labelSelector={selector}")));
            pods.iter().filter(|pod| is_ready(pod)).count() == count
        });
        pods
    }

    #[track_caller]
    pub fn until_admitting(&self) {
        self.until_rolled_out();
        self.until_called();
    }

    /// Until the webhook itself denies what it should, which shows that the API server reaches it.
    #[track_caller]
    pub fn until_called(&self) {
        until("the webhook to be called", || {
            review(&self.ns, &self.ns, "password")
                .is_err_and(|it| it.contains("denied the request"))
        });
    }

    /// Runs a command of certkeel against this webhook.
    pub fn certkeel(&self, line: &str) -> Ran {
        tool(
            &format!("certkeel {line} --service hook -n {}", self.ns),
            "",
        )
    }

    pub fn status(&self) -> Value {
        let ran = self.certkeel("status -o json");
        serde_json::from_str(&ran.out).unwrap_or_else(|_| panic!("{ran:?}"))
    }

    /// Until `status` gives that reason for not being ready, and `doctor` says so too. Returns the message.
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

    #[track_caller]
    pub fn until_found(&self, code: &str) {
        until(&format!("doctor to find {code}"), || {
            self.certkeel("doctor").out.contains(&format!(" {code}: "))
        });
    }

    /// Returns the message of that cause of `Degraded`.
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
                .find(|it| it["reason"] == reason)
                .map(|it| text(&it["message"]).to_owned());
            message.is_some() && status["conditions"][1]["status"] == "True"
        });
        message.unwrap()
    }

    /// Until a CA other than `old` is the only one anywhere, and every Pod serves the Secret's leaf.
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

    pub fn path(&self, tail: &str) -> String {
        format!("/api/v1/namespaces/{}/{tail}", self.ns)
    }

    pub fn deployment(&self) -> String {
        format!("/apis/apps/v1/namespaces/{}/deployments/hook", self.ns)
    }

    pub fn lease(&self) -> String {
        format!(
            "/apis/coordination.k8s.io/v1/namespaces/{}/leases/hook-tls",
            self.ns
        )
    }

    pub fn target(&self) -> String {
        format!("{VALIDATING}/{}", self.ns)
    }

    pub fn host(&self) -> String {
        format!("hook.{}.svc", self.ns)
    }
}

pub const POLICIES: &str = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies";
pub const BINDINGS: &str =
    "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings";

impl Drop for Hook {
    fn drop(&mut self) {
        if std::thread::panicking() && call("GET", "/readyz", None).is_ok() {
            let status = self.certkeel("status");
            eprintln!(
                "{}{}{}\n{}",
                status.out,
                status.err,
                tool(&format!("kubectl get pods -n {}", self.ns), "").out,
                self.logs()
            );
        }
        for kind in [VALIDATING, MUTATING, CRDS, API_SERVICES, POLICIES, BINDINGS] {
            drop(call(
                "DELETE",
                &format!("{kind}?labelSelector=test%3D{}", self.ns),
                None,
            ));
        }
        for (kind, service) in [BINDINGS, POLICIES]
            .iter()
            .flat_map(|kind| [(kind, "hook"), (kind, "other")])
        {
            drop(call(
                "DELETE",
                &format!("{kind}/certkeel.{}.{service}", self.ns),
                None,
            ));
        }
        drop(call(
            "DELETE",
            &format!("/apis/apps/v1/namespaces/{}/deployments", self.ns),
            None,
        ));
        drop(call(
            "DELETE",
            &format!("/api/v1/namespaces/{}", self.ns),
            None,
        ));
    }
}
