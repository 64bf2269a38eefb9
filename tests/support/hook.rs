//! One test's webhook, in a namespace of its own.

use std::{
    process::Command,
    sync::{PoisonError, RwLock},
};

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
    pub extra: Vec<Value>,
    files: tempfile::TempDir,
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
        let (keys, files) = (["tls.crt", "tls.key", "ca.crt"], tempfile::tempdir().unwrap());
        Self { ns, form, replicas, flags, keys, reload_delay: "0s", extra: Vec::new(), files, _turn: turn }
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
            let (status, wanted) = (&deployment["status"], &deployment["spec"]["replicas"]);
            status["observedGeneration"] == deployment["metadata"]["generation"]
                && ["replicas", "updatedReplicas", "readyReplicas"].iter().all(|count| status[count] == *wanted)
                && json!(self.pods().len()) == *wanted
        });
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
            review(&self.ns, &self.ns, "password").is_err_and(|it| it.contains("denied the request"))
        });
    }

    /// Runs a command of certkeel against this webhook.
    pub fn certkeel(&self, line: &str) -> Ran {
        tool(&format!("certkeel {line} --service hook -n {}", self.ns), "")
    }

    pub fn status(&self) -> Value {
        let ran = self.certkeel("status -o json");
        serde_json::from_str(&ran.out).unwrap_or_else(|_| panic!("{ran:?}"))
    }

    /// Returns the message of that cause of `Degraded`.
    #[track_caller]
    pub fn until_degraded(&self, reason: &str) -> String {
        until(&format!("a {reason} Event"), || !self.events(reason).is_empty());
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
            cas.len() == 1 && cas[0] != *old && self.bundle() == cas && self.all_serve(self.leaf().as_ref())
        });
    }

    pub fn path(&self, tail: &str) -> String {
        format!("/api/v1/namespaces/{}/{tail}", self.ns)
    }

    pub fn deployment(&self) -> String {
        format!("/apis/apps/v1/namespaces/{}/deployments/hook", self.ns)
    }

    pub fn lease(&self) -> String {
        format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases/hook-tls", self.ns)
    }

    pub fn target(&self) -> String {
        format!("{VALIDATING}/{}", self.ns)
    }

    pub fn host(&self) -> String {
        format!("hook.{}.svc", self.ns)
    }

    pub fn stored(&self, secret: &str, key: &str) -> String {
        decoded(&get(&self.path(&format!("secrets/{secret}")))["data"][key])
    }

    pub fn put_secret(&self, name: &str, data: &[(&str, &str)]) {
        let data: serde_json::Map<_, _> =
            data.iter().map(|(key, value)| (key.to_string(), encoded(value).into())).collect();
        if call("POST", &self.path("secrets"), Some(&json!({"metadata": {"name": name}, "data": data}))).is_err() {
            patch(&self.path(&format!("secrets/{name}")), json!({"data": data}));
        }
    }

    pub fn leaf(&self) -> Option<Der> {
        ders(&self.stored("hook-tls", self.keys[0])).into_iter().next()
    }

    pub fn cas(&self) -> Vec<Der> {
        ders(&self.stored("hook-tls", self.keys[2]))
    }

    pub fn ca(&self) -> Der {
        self.cas().remove(0)
    }

    pub fn bundle(&self) -> Vec<Der> {
        bundle_of(&self.target())
    }

    pub fn set_bundle(&self, pem: &str) {
        patch(
            &self.target(),
            json!([{"op": "add", "path": "/webhooks/0/clientConfig/caBundle", "value": encoded(pem)}]),
        );
    }

    pub fn pods(&self) -> Vec<Value> {
        list(&self.path("pods?labelSelector=app%3Dhook"))
    }

    /// By a handshake that the present bundle verifies.
    pub fn all_serve(&self, leaf: Option<&Der>) -> bool {
        let (bundle, pods) = (self.bundle(), self.pods());
        let served = |pod: &Value| tls(&address(pod, 8443), &self.host(), &bundle).map(|stream| leaf_of(&stream));
        leaf.is_some() && !pods.is_empty() && pods.iter().all(|pod| served(pod).as_ref() == leaf)
    }

    pub fn restarts(&self) -> u64 {
        let of = |pod: &Value| {
            ["containerStatuses", "initContainerStatuses"].map(|key| pod["status"][key][0]["restartCount"].as_u64())
        };
        self.pods().iter().flat_map(of).flatten().sum()
    }

    pub fn holder(&self) -> String {
        text(&get(&self.lease())["spec"]["holderIdentity"]).to_owned()
    }

    pub fn leader_pod(&self) -> String {
        until("a leader", || !self.holder().is_empty());
        self.holder().split('_').next().unwrap().to_owned()
    }

    /// The process that runs certkeel in a Pod.
    pub fn pid(&self, pod: &str) -> Option<u32> {
        let wanted = [format!("POD_NAME={pod}"), format!("POD_NAMESPACE={}", self.ns)];
        std::fs::read_dir("/proc").unwrap().flatten().find_map(|entry| {
            let variables = String::from_utf8(std::fs::read(entry.path().join("environ")).ok()?).ok()?;
            let ours = wanted.iter().all(|it| variables.split('\0').any(|variable| variable == it));
            let is_hook = std::fs::read(entry.path().join("cmdline")).ok()?.starts_with(b"sleep");
            entry.file_name().to_str()?.parse().ok().filter(|_| ours && !is_hook)
        })
    }

    /// SIGKILL, and then waits for the next leader and for the killed one's return.
    pub fn kill_leader(&self) {
        let (holder, restarts) = (self.holder(), self.restarts());
        signal(self.pid(&self.leader_pod()).unwrap(), "KILL");
        until("a new leader", || self.holder() != holder && self.restarts() > restarts);
    }

    pub fn evict_leader(&self) {
        let pod = self.leader_pod();
        let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}});
        create(&self.path(&format!("pods/{pod}/eviction")), &eviction);
    }

    /// Makes one test webhook take 15 s over its next reload.
    pub fn stall_next_reload(&self) {
        let mut stream = tls(&address(&self.pods()[0], 8443), &self.host(), &self.bundle()).unwrap();
        send_review(&mut stream, "/stall-next-reload");
        assert!(read_review(&mut stream));
    }

    pub fn restart(&self) {
        let annotations = json!({"restarted": fastrand::u64(..).to_string()});
        patch(&self.deployment(), json!({"spec": {"template": {"metadata": {"annotations": annotations}}}}));
    }

    pub fn scale(&self, replicas: usize) {
        patch(&self.deployment(), json!({"spec": {"replicas": replicas}}));
    }

    /// certkeel's log, from all Pods.
    pub fn logs(&self) -> String {
        let log = |pod: &Value| call("GET", &self.path(&format!("pods/{}/log?container=certkeel", name(pod))), None);
        self.pods().iter().map(|pod| format!("--- {}\n{}", name(pod), text(&log(pod).unwrap_or_default()))).collect()
    }

    pub fn events(&self, reason: &str) -> Vec<Value> {
        list(&self.path(&format!("events?fieldSelector=source%3Dcertkeel,reason%3D{reason}")))
    }

    /// Every request of our service account so far.
    pub fn audit(&self) -> Vec<Value> {
        let log = std::fs::read_to_string(format!("{}/log/audit.jsonl", lab_dir())).unwrap();
        let user = format!("\"system:serviceaccount:{}:hook\"", self.ns);
        let entries =
            log.lines().filter(|line| line.contains(&user)).filter_map(|line| serde_json::from_str::<Value>(line).ok());
        entries.filter(|entry| entry["verb"] != "watch" || entry["stage"] == "ResponseStarted").collect()
    }

    /// Our writes, refused ones too, to one kind of resource.
    pub fn writes(&self, resource: &str) -> Vec<Value> {
        let mut entries = self.audit();
        entries.retain(|it| {
            it["objectRef"]["resource"] == resource && !matches!(text(&it["verb"]), "get" | "list" | "watch")
        });
        entries
    }

    pub fn role(&self) -> String {
        format!("/apis/rbac.authorization.k8s.io/v1/namespaces/{0}/roles/certkeel.{0}.hook", self.ns)
    }

    /// Takes one verb out of our Role, and waits until that has taken effect.
    pub fn revoke(&self, verb: &str, resource: &str) {
        let mut rules = get(&self.role())["rules"].take();
        for rule in rules.as_array_mut().unwrap().iter_mut().filter(|rule| rule["resources"][0] == resource) {
            rule["verbs"].as_array_mut().unwrap().retain(|it| it != verb);
        }
        rules.as_array_mut().unwrap().retain(|rule| !items(&rule["verbs"]).is_empty());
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
        let (label, user) =
            (format!("{}-block-{}", self.ns, fastrand::u16(..)), format!("system:serviceaccount:{}:hook", self.ns));
        let metadata = json!({"name": label, "labels": {"test": self.ns}});
        let resource = path.rsplit('/').nth(1).unwrap();
        let rule = json!({"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["UPDATE"], "resources": [resource], "resourceNames": [name(&object)]});
        let ours = format!(
            "request.userInfo.username == '{user}' || request.dryRun && has(object.metadata.labels) && '{label}' in object.metadata.labels"
        );
        let policy = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": format!("!({ours})"), "message": "frozen by the test"}]});
        create(POLICIES, &json!({"metadata": metadata, "spec": policy}));
        create(BINDINGS, &json!({"metadata": metadata, "spec": {"policyName": label, "validationActions": ["Deny"]}}));
        let probe = json!({"metadata": {"labels": {&label: ""}}});
        until("the block to take effect", || call("PATCH", &format!("{path}?dryRun=All"), Some(&probe)).is_err());
        Block(label)
    }

    /// Everything but the Pods, for a webhook that runs as local processes. With a port, the hook calls that.
    pub fn install_without_pods(&self, port: Option<u16>) {
        let mut objects = self.manifests();
        objects.retain(|object| object["kind"] != "Deployment");
        if let Some(port) = port {
            objects.retain(|object| object["kind"] != "Service");
            let entry = &mut find(&mut objects, "ValidatingWebhookConfiguration")["webhooks"][0];
            entry["clientConfig"] = json!({"url": format!("https://127.0.0.1:{port}/validate")});
        }
        apply(&objects);
    }

    /// Runs `command` with the rights of our service account and our settings. Returns its health address too.
    pub fn as_replica(&self, command: &mut Command) -> (Process, String) {
        let kubeconfig = self.files.path().join("kubeconfig");
        if !kubeconfig.exists() {
            let token =
                create(&self.path("serviceaccounts/hook/token"), &json!({"spec": {"expirationSeconds": 36000}}));
            let admin = std::fs::read_to_string(format!("{}/admin.conf", lab_dir())).unwrap();
            let (before, after) = admin.split_once("token: ").unwrap();
            let rest = &after[after.find('}').unwrap()..];
            std::fs::write(&kubeconfig, format!("{before}token: {}{rest}", text(&token["status"]["token"]))).unwrap();
        }
        let health = format!("127.0.0.1:{}", free_port());
        command.env("KUBECONFIG", kubeconfig).env("CERTKEEL_HEALTH_ADDR", &health).env("CERTKEEL_SERVICE", "hook");
        (Process::start(command.env("CERTKEEL_NAMESPACE", &self.ns).env("CERTKEEL_VALIDATING", &self.ns)), health)
    }

    /// A command of certkeel as a local process, with our flags.
    pub fn local(&self, line: &str) -> (Process, String) {
        self.as_replica(program("certkeel").args(line.split_whitespace()).args(&self.flags))
    }
}

const POLICIES: &str = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies";
const BINDINGS: &str = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings";

pub struct Block(String);

impl Drop for Block {
    fn drop(&mut self) {
        drop(call("DELETE", &format!("{BINDINGS}/{}", self.0), None));
    }
}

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
        for kind in [VALIDATING, MUTATING, CRDS, API_SERVICES, POLICIES] {
            drop(call("DELETE", &format!("{kind}?labelSelector=test%3D{}", self.ns), None));
        }
        for kind in [BINDINGS, POLICIES] {
            drop(call("DELETE", &format!("{kind}/certkeel.{}.hook", self.ns), None));
        }
        drop(call("DELETE", &self.deployment(), None));
        drop(call("DELETE", &format!("/api/v1/namespaces/{}", self.ns), None));
    }
}

pub fn address(pod: &Value, port: u16) -> String {
    format!("{}:{port}", text(&pod["status"]["podIP"]))
}

/// The first bundle of a target of any kind.
pub fn bundle_of(path: &str) -> Vec<Der> {
    let target = get(path);
    let places =
        ["/webhooks/0/clientConfig/caBundle", "/spec/conversion/webhook/clientConfig/caBundle", "/spec/caBundle"];
    places.iter().find_map(|place| target.pointer(place)).map(|bundle| ders(&decoded(bundle))).unwrap_or_default()
}
