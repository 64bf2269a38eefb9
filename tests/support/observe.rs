//! What a test can see of a webhook.

use super::*;

impl Hook {
    pub fn stored(&self, secret: &str, key: &str) -> String {
        decoded(&get(&self.path(&format!("secrets/{secret}")))["data"][key])
    }

    pub fn leaf(&self) -> Option<Der> {
        ders(&self.stored("hook-tls", self.keys[0]))
            .into_iter()
            .next()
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

    pub fn pods(&self) -> Vec<Value> {
        list(&self.path("pods?labelSelector=app%3Dhook"))
    }

    /// By a handshake that the present bundle verifies.
    pub fn all_serve(&self, leaf: Option<&Der>) -> bool {
        let bundle = self.bundle();
        let pods = self.pods();
        let served = |pod: &Value| {
            tls(&address(pod, 8443), &self.host(), &bundle).map(|stream| leaf_of(&stream))
        };
        leaf.is_some() && !pods.is_empty() && pods.iter().all(|pod| served(pod).as_ref() == leaf)
    }

    pub fn restarts(&self) -> u64 {
        let of = |pod: &Value| {
            ["containerStatuses", "initContainerStatuses"]
                .map(|key| pod["status"][key][0]["restartCount"].as_u64())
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

    pub fn pid(&self, pod: &str) -> Option<u32> {
        pid_in(&self.ns, pod)
    }

    /// certkeel's log, from all Pods.
    pub fn logs(&self) -> String {
        let log = |pod: &Value| {
            call(
                "GET",
                &self.path(&format!("pods/{}/log?container=certkeel", name(pod))),
                None,
            )
        };
        [self.pods(), self.controller_pods()]
            .concat()
            .iter()
            .map(|pod| format!("--- {}\n{}", name(pod), text(&log(pod).unwrap_or_default())))
            .collect()
    }

    pub fn events(&self, reason: &str) -> Vec<Value> {
        list(&self.path(&format!(
            "events?fieldSelector=source%3Dcertkeel,reason%3D{reason}"
        )))
    }

    /// Every request of our service account and our controller so far.
    pub fn audit(&self) -> Vec<Value> {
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

    /// Our writes, refused ones too, to one kind of resource.
    pub fn writes(&self, resource: &str) -> Vec<Value> {
        let mut entries = self.audit();
        entries.retain(|it| {
            it["objectRef"]["resource"] == resource
                && !matches!(text(&it["verb"]), "get" | "list" | "watch")
        });
        entries
    }
}

/// The process that runs certkeel in a Pod.
pub fn pid_in(namespace: &str, pod: &str) -> Option<u32> {
    let wanted = [
        format!("POD_NAME={pod}"),
        format!("POD_NAMESPACE={namespace}"),
    ];
    std::fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .find_map(|entry| {
            let variables =
                String::from_utf8(std::fs::read(entry.path().join("environ")).ok()?).ok()?;
            let ours = wanted
                .iter()
                .all(|it| variables.split('\0').any(|variable| variable == it));
            let is_hook = std::fs::read(entry.path().join("cmdline"))
                .ok()?
                .starts_with(b"sleep");
            if ours && !is_hook {
                entry.file_name().to_str()?.parse().ok()
            } else {
                None
            }
        })
}

pub fn address(pod: &Value, port: u16) -> String {
    format!("{}:{port}", text(&pod["status"]["podIP"]))
}

/// The first bundle of a target of any kind.
pub fn bundle_of(path: &str) -> Vec<Der> {
    let target = get(path);
    let places = [
        "/webhooks/0/clientConfig/caBundle",
        "/spec/conversion/webhook/clientConfig/caBundle",
        "/spec/caBundle",
    ];
    places
        .iter()
        .find_map(|place| target.pointer(place))
        .map(|bundle| ders(&decoded(bundle)))
        .unwrap_or_default()
}
