//! A Deployment or a StatefulSet, its Pods, and their kubelets.

use serde_json::{Value, json};

use super::api::{ModelApi, USER};
use crate::{
    model::{
        kind::{Kind, ObjectRef},
        name::NamespacedName,
        workload::RESTARTED_FOR,
    },
    pki::{Cert, Chain},
};

/// The port that every webhook serves on.
pub const POD_PORT: u16 = 8443;
/// How often a kubelet refreshes a volume when nothing wakes it, in seconds.
const KUBELET_SYNC_PERIOD: u64 = 70;
/// From the creation of a Pod to the start of its container, in seconds.
const STARTUP_TIME: u64 = 2;

/// A workload, and how its program behaves.
pub struct ModelWorkload {
    pub name: NamespacedName,
    /// The Service that selects its Pods.
    pub service: String,
    /// The Secret that its Pods mount.
    pub secret: String,
    pub replicas: usize,
    /// A StatefulSet deletes a Pod before it creates the next. A Deployment surges.
    pub is_stateful: bool,
    /// The program loads new files by itself.
    pub reloads: bool,
    /// Its Pods verify the Pods of every other peer through `ca.crt`.
    pub is_peer: bool,
    /// The controller gets handshakes from its Pods.
    pub is_reachable: bool,
    /// The first this many Pods never become ready.
    pub unready: usize,
    /// Oldest first.
    pub pods: Vec<ModelPod>,
    /// How many Pods it has created.
    pub created: usize,
}

/// One Pod of a workload.
pub struct ModelPod {
    pub name: String,
    /// What the program has loaded. It is `None` until the container has started.
    pub loaded: Option<LoadedFiles>,
    pub is_ready: bool,
    pub next_sync: u64,
    /// The workload's `restarted-for` when the Pod was created.
    template: Value,
    /// The annotations that the kubelet last saw.
    annotations: Value,
    starts_at: u64,
}

/// `tls.crt` and `ca.crt`.
#[derive(Clone, PartialEq)]
pub struct LoadedFiles {
    pub chain: Chain,
    pub cas: Vec<Cert>,
}

impl ModelWorkload {
    /// A Deployment of two Pods that reload, behind the Service of the same name.
    pub fn new(name: NamespacedName, secret: &str) -> Self {
        Self {
            service: name.name.clone(),
            name,
            secret: secret.into(),
            replicas: 2,
            is_stateful: false,
            reloads: true,
            is_peer: false,
            is_reachable: true,
            unready: 0,
            pods: Vec::new(),
            created: 0,
        }
    }

    /// Whether certkeel has ever restarted it.
    pub fn was_restarted(&self, api: &ModelApi) -> bool {
        !self.template(api).is_null()
    }

    /// Advances it by one second. Returns whether a Pod has loaded other files.
    pub fn step(&mut self, api: &mut ModelApi) -> bool {
        if api.get(&self.object()).is_none() {
            api.create(&self.object(), json!({"spec": self.spec()}), USER)
                .unwrap();
        }
        let mut has_loaded = false;
        for index in 0..self.pods.len() {
            has_loaded |= self.step_pod(index, api);
        }
        self.roll(api);
        self.publish_status(api);
        has_loaded
    }

    /// Lets the kubelet act at once on the wakes that it has not seen yet.
    pub fn finish_wakes(&mut self, api: &mut ModelApi) {
        for index in 0..self.pods.len() {
            self.step_pod(index, api);
        }
    }

    pub fn delete_pod(&mut self, index: usize, api: &mut ModelApi) {
        let pod = self.pods.remove(index);
        api.delete(&Kind::POD.named(&self.name.namespace, &pod.name));
    }

    fn object(&self) -> ObjectRef {
        let [deployment, stateful_set, _] = Kind::WORKLOADS;
        let kind = if self.is_stateful {
            stateful_set
        } else {
            deployment
        };
        kind.named(&self.name.namespace, &self.name.name)
    }

    fn spec(&self) -> Value {
        if self.is_stateful {
            return json!({"replicas": self.replicas, "updateStrategy": {"type": "RollingUpdate"}});
        }
        let limits = json!({"maxSurge": 1, "maxUnavailable": 0});
        json!({"replicas": self.replicas, "strategy": {"type": "RollingUpdate", "rollingUpdate": limits}})
    }

    fn template(&self, api: &ModelApi) -> Value {
        let stored = api.get(&self.object()).unwrap();
        stored["spec"]["template"]["metadata"]["annotations"][RESTARTED_FOR].clone()
    }

    fn step_pod(&mut self, index: usize, api: &mut ModelApi) -> bool {
        let pod = &mut self.pods[index];
        let object = Kind::POD.named(&self.name.namespace, &pod.name);
        let annotations = &api.get(&object).unwrap()["metadata"]["annotations"];
        let is_woken = *annotations != pod.annotations;
        let is_starting = pod.loaded.is_none() && api.second >= pod.starts_at;
        let mut has_loaded = false;
        if is_woken || is_starting || api.second >= pod.next_sync {
            pod.annotations = annotations.clone();
            pod.next_sync = api.second + KUBELET_SYNC_PERIOD;
            let secret = NamespacedName::new(&self.name.namespace, &self.secret);
            let files = files_in(&secret, api);
            let loads = is_starting || (self.reloads && pod.loaded.is_some());
            if loads && files.is_some() && files != pod.loaded {
                pod.loaded = files;
                has_loaded = true;
            }
        }
        let is_ready = pod.loaded.is_some() && index >= self.unready;
        if is_ready != pod.is_ready {
            pod.is_ready = is_ready;
            let status = if is_ready { "True" } else { "False" };
            let conditions = json!([{"type": "Ready", "status": status}]);
            api.patch(&object, json!({"status": {"conditions": conditions}}), USER)
                .unwrap();
        }
        has_loaded
    }

    /// Creates or deletes at most one Pod.
    fn roll(&mut self, api: &mut ModelApi) {
        let template = self.template(api);
        let newest_outdated = self.pods.iter().rposition(|pod| pod.template != template);
        let all_started = self.pods.iter().all(|pod| pod.loaded.is_some());
        if self.pods.len() < self.replicas {
            self.add_pod(api);
        } else if let Some(index) = newest_outdated
            && all_started
        {
            if self.is_stateful || self.pods.len() > self.replicas {
                self.delete_pod(index, api);
            } else {
                self.add_pod(api);
            }
        }
    }

    fn add_pod(&mut self, api: &mut ModelApi) {
        self.created += 1;
        let name = format!("{}-{}", self.name.name, self.created);
        let (kind, owner) = if self.is_stateful {
            ("StatefulSet", self.name.name.clone())
        } else {
            ("ReplicaSet", format!("{}-hash", self.name.name))
        };
        let owner = json!({"apiVersion": "apps/v1", "kind": kind, "name": owner, "uid": "1", "controller": true});
        let labels = json!({"app": self.service, "pod-template-hash": "hash"});
        let volume = json!({"name": "tls", "secret": {"secretName": self.secret}});
        let body = json!({
            "metadata": {"labels": labels, "ownerReferences": [owner]},
            "spec": {"nodeName": "node", "volumes": [volume]},
            "status": {"podIPs": [{"ip": "192.0.2.1"}]},
        });
        api.create(&Kind::POD.named(&self.name.namespace, &name), body, USER)
            .unwrap();
        self.pods.push(ModelPod {
            name,
            loaded: None,
            is_ready: false,
            next_sync: api.second + KUBELET_SYNC_PERIOD,
            template: self.template(api),
            annotations: Value::Null,
            starts_at: api.second + STARTUP_TIME,
        });
    }

    fn publish_status(&self, api: &mut ModelApi) {
        let template = self.template(api);
        let stored = api.get(&self.object()).unwrap();
        let status = json!({
            "observedGeneration": stored["metadata"]["generation"].as_i64().unwrap_or(0),
            "replicas": self.pods.len(),
            "updatedReplicas": self.pods.iter().filter(|pod| pod.template == template).count(),
            "availableReplicas": self.pods.iter().filter(|pod| pod.is_ready).count(),
        });
        if stored["status"] != status {
            api.patch(&self.object(), json!({"status": status}), USER)
                .unwrap();
        }
    }
}

fn files_in(secret: &NamespacedName, api: &ModelApi) -> Option<LoadedFiles> {
    let secret = api.secrets.get(secret)?;
    Some(LoadedFiles {
        chain: secret.tls_pair().ok()?.chain().clone(),
        cas: secret.ca_crt().to_vec(),
    })
}
