//! Reads the state of a webhook: its Secrets, bundle, Pods, logs, Events and API requests.

use super::*;

impl TestWebhook {
    /// The decoded value of one key in a Secret. It is empty if the Secret or the key is missing.
    pub fn secret_value(&self, secret: &str, key: &str) -> String {
        decode_base64(&get(&self.path(&format!("secrets/{secret}")))["data"][key])
    }

    /// The leaf in the serving Secret.
    pub fn leaf(&self) -> Option<Der> {
        parse_certificates(&self.secret_value("hook-tls", self.secret_keys[0]))
            .into_iter()
            .next()
    }

    /// The CAs in the serving Secret.
    pub fn cas(&self) -> Vec<Der> {
        parse_certificates(&self.secret_value("hook-tls", self.secret_keys[2]))
    }

    /// The first CA in the serving Secret.
    pub fn ca(&self) -> Der {
        self.cas().remove(0)
    }

    /// The CAs in the bundle of the webhook's ValidatingWebhookConfiguration.
    pub fn bundle(&self) -> Vec<Der> {
        bundle_of(&self.configuration_path())
    }

    /// The Pods with the label `app=hook`, including those that are terminating.
    pub fn pods(&self) -> Vec<Value> {
        list(&self.path("pods?labelSelector=app%3Dhook"))
    }

    /// Whether there are Pods and each serves `leaf`, in a handshake that the current bundle
    /// verifies.
    pub fn all_pods_serve(&self, leaf: Option<&Der>) -> bool {
        let bundle = self.bundle();
        let pods = self.pods();
        let served = |pod: &Value| {
            connect_tls(&pod_address(pod, WEBHOOK_PORT), &self.host(), &bundle)
                .map(|stream| leaf_of(&stream))
        };
        leaf.is_some() && !pods.is_empty() && pods.iter().all(|pod| served(pod).as_ref() == leaf)
    }

    /// How often the kubelet has restarted the webhook's and the sidecar's containers, in all Pods
    /// together.
    pub fn restarts(&self) -> u64 {
        let mut total = 0;
        for pod in self.pods() {
            for statuses in ["containerStatuses", "initContainerStatuses"] {
                total += pod["status"][statuses][0]["restartCount"]
                    .as_u64()
                    .unwrap_or_default();
            }
        }
        total
    }

    /// The holder of the webhook's Lease, or an empty string if there is none.
    pub fn lease_holder(&self) -> String {
        text(&get(&self.lease_path())["spec"]["holderIdentity"]).to_owned()
    }

    /// Waits until the replicas have a leader, and returns the name of its Pod.
    pub fn leader_pod(&self) -> String {
        wait_until("a leader", || !self.lease_holder().is_empty());
        self.lease_holder().split('_').next().unwrap().to_owned()
    }

    /// The id of the certkeel process in a Pod of the test's namespace.
    pub fn pid(&self, pod: &str) -> Option<u32> {
        pid_in(&self.ns, pod)
    }

    /// certkeel's logs from the webhook's Pods and the controller's Pods.
    pub fn logs(&self) -> String {
        let mut logs = String::new();
        for pod in [self.pods(), self.controller_pods()].concat() {
            let path = self.path(&format!("pods/{}/log?container=certkeel", name(&pod)));
            // A Pod has no log if its container has not started or it has no sidecar.
            let log = call("GET", &path, None).unwrap_or_default();
            logs += &format!("--- {}\n{}", name(&pod), text(&log));
        }
        logs
    }

    /// The Events with that reason that certkeel has recorded in the test's namespace.
    pub fn events(&self, reason: &str) -> Vec<Value> {
        list(&self.path(&format!(
            "events?fieldSelector=source%3Dcertkeel,reason%3D{reason}"
        )))
    }

    /// The audit log's entries for every request so far by the webhook's and the controller's
    /// ServiceAccounts. A watch counts once.
    pub fn audit_log(&self) -> Vec<Value> {
        let log = std::fs::read_to_string(format!("{}/log/audit.jsonl", lab_dir())).unwrap();
        let users = [
            format!("\"system:serviceaccount:{}:hook\"", self.ns),
            format!("\"username\":\"{}\"", self.controller_account()),
        ];
        let entries = log
            .lines()
            .filter(|line| users.iter().any(|user| line.contains(user)))
            .filter_map(|line| serde_json::from_str::<Value>(line).ok());
        entries
            .filter(|entry| entry["verb"] != "watch" || entry["stage"] == "ResponseStarted")
            .collect()
    }

    /// The entries of `audit_log` that write to one resource, such as `secrets`. Refused writes are
    /// included.
    pub fn writes(&self, resource: &str) -> Vec<Value> {
        let mut entries = self.audit_log();
        entries.retain(|entry| {
            entry["objectRef"]["resource"] == resource
                && !matches!(text(&entry["verb"]), "get" | "list" | "watch")
        });
        entries
    }
}

/// The id of the certkeel process in a Pod. The lab's containers run on this machine, so the
/// process is found in `/proc` by its environment.
pub fn pid_in(namespace: &str, pod: &str) -> Option<u32> {
    let wanted = [
        format!("POD_NAME={pod}"),
        format!("POD_NAMESPACE={namespace}"),
    ];
    for entry in std::fs::read_dir("/proc").unwrap().flatten() {
        // These reads fail if the entry is not a process, or if the process has just ended.
        let Ok(environment) = std::fs::read_to_string(entry.path().join("environ")) else {
            continue;
        };
        let Ok(command_line) = std::fs::read(entry.path().join("cmdline")) else {
            continue;
        };
        let variables: Vec<&str> = environment.split('\0').collect();
        let is_in_pod = wanted
            .iter()
            .all(|variable| variables.contains(&variable.as_str()));
        // The `preStop` hook has the same environment as its container.
        let is_pre_stop_hook = command_line.starts_with(b"sleep");
        if is_in_pod
            && !is_pre_stop_hook
            && let Ok(pid) = entry.file_name().to_string_lossy().parse()
        {
            return Some(pid);
        }
    }
    None
}

/// The address of a port on a Pod, as `IP:port`.
pub fn pod_address(pod: &Value, port: u16) -> String {
    format!("{}:{port}", text(&pod["status"]["podIP"]))
}

/// The CAs in the bundle of the first entry of the target at `path`, which may be of any kind.
pub fn bundle_of(path: &str) -> Vec<Der> {
    let target = get(path);
    let pointers = [
        "/webhooks/0/clientConfig/caBundle",
        "/spec/conversion/webhook/clientConfig/caBundle",
        "/spec/caBundle",
    ];
    pointers
        .iter()
        .find_map(|pointer| target.pointer(pointer))
        .map(|bundle| parse_certificates(&decode_base64(bundle)))
        .unwrap_or_default()
}
