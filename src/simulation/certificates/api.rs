//! The simulated API server. It keeps each object as JSON, and in the form that a watch delivers.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::{
    api_error::{ApiError, ApiErrorKind},
    clock::{Now, rfc3339},
    model::{
        cert_manager::CertManagerObject,
        kind::{Kind, ObjectRef},
        known::Known,
        name::NamespacedName,
        pod::PodInfo,
        secret::Secret,
        service::Service,
        target_object::{TargetObject, Targets, WatchedTarget},
        watched::Watched,
        workload::Workload,
    },
    pki::tests::NOW,
    settings::TargetKind,
};

/// The field manager of the controller's writes.
pub const CERTKEEL: &str = "certkeel";
/// The field manager of every other write.
pub const USER: &str = "user";

type ByName<T> = BTreeMap<NamespacedName, Arc<T>>;

/// Every object, and the time. The targets are all validating webhook configurations.
#[derive(Default)]
pub struct ModelApi {
    /// Seconds since the start of the history.
    pub second: u64,
    /// Rises with each write.
    pub last_version: u64,
    /// How often the controller has written a target.
    pub bundle_writes: usize,
    /// The controller's writes to these URL paths are refused.
    pub blocked: Vec<String>,
    pub secrets: ByName<Secret>,
    pub services: ByName<Service>,
    pub pods: ByName<PodInfo>,
    pub workloads: ByName<Workload>,
    pub certificates: ByName<CertManagerObject>,
    pub issuers: ByName<CertManagerObject>,
    pub targets: Targets,
    /// By URL path.
    objects: BTreeMap<String, Value>,
}

/// The object of that name, as a watch that has synced knows it.
pub fn known<T>(objects: &ByName<T>, name: &NamespacedName) -> Known<T> {
    objects
        .get(name)
        .cloned()
        .map_or(Known::Absent, Known::Present)
}

impl ModelApi {
    pub fn now(&self) -> Now {
        Now {
            wall: NOW + self.second as i64,
            mono: Duration::from_secs(self.second),
        }
    }

    pub fn get(&self, object: &ObjectRef) -> Option<&Value> {
        self.objects.get(&object.path())
    }

    pub fn pods_in(&self, namespace: &str) -> Vec<Arc<PodInfo>> {
        let pods = self
            .pods
            .iter()
            .filter(|(name, _)| name.namespace == namespace);
        pods.map(|(_, pod)| pod.clone()).collect()
    }

    pub fn create(
        &mut self,
        object: &ObjectRef,
        mut body: Value,
        manager: &str,
    ) -> Result<(), ApiError> {
        if self.get(object).is_some() {
            return Err(ApiError::new(ApiErrorKind::Conflict, "it exists"));
        }
        let metadata = &mut body["metadata"];
        metadata["name"] = object.name.as_str().into();
        metadata["namespace"] = object.namespace.as_str().into();
        metadata["creationTimestamp"] = rfc3339(self.now().wall).into();
        self.store(object, body, manager);
        Ok(())
    }

    /// Applies a JSON patch, which is an array, or a merge patch.
    pub fn patch(
        &mut self,
        object: &ObjectRef,
        patch: Value,
        manager: &str,
    ) -> Result<(), ApiError> {
        let Some(before) = self.get(object) else {
            return Err(ApiError::new(ApiErrorKind::NotFound, "it does not exist"));
        };
        let mut after = before.clone();
        if patch.is_array() {
            let operations: json_patch::Patch = serde_json::from_value(patch).unwrap();
            json_patch::patch(&mut after, &operations).unwrap();
        } else {
            json_patch::merge(&mut after, &patch);
        }
        if after["metadata"]["resourceVersion"] != before["metadata"]["resourceVersion"] {
            return Err(ApiError::new(ApiErrorKind::Conflict, "it has changed"));
        }
        let breaks_immutability = before["immutable"] == true && after["data"] != before["data"];
        if breaks_immutability || (manager == CERTKEEL && self.blocked.contains(&object.path())) {
            return Err(ApiError::new(ApiErrorKind::Refused, "refused"));
        }
        if after == *before {
            return Ok(());
        }
        if after["spec"] != before["spec"] {
            let generation = before["metadata"]["generation"].as_i64().unwrap_or(0);
            after["metadata"]["generation"] = (generation + 1).into();
        }
        self.store(object, after, manager);
        Ok(())
    }

    pub fn delete(&mut self, object: &ObjectRef) {
        self.objects.remove(&object.path());
        self.last_version += 1;
        self.deliver(object, None);
    }

    fn store(&mut self, object: &ObjectRef, mut body: Value, manager: &str) {
        self.last_version += 1;
        body["metadata"]["resourceVersion"] = self.last_version.to_string().into();
        let changes_data = self
            .get(object)
            .is_none_or(|before| before["data"] != body["data"]);
        if object.kind == Kind::SECRET && changes_data {
            // As in a real cluster, any write by a manager moves the time of all of its fields.
            let time = rfc3339(self.now().wall);
            let fields = json!({"f:data": {"f:tls.crt": {}}});
            body["metadata"]["managedFields"] =
                json!([{"manager": manager, "time": time, "fieldsV1": fields}]);
        }
        if object.kind == TargetKind::Validating.into() && manager == CERTKEEL {
            self.bundle_writes += 1;
        }
        self.deliver(object, Some(&body.to_string()));
        self.objects.insert(object.path(), body);
    }

    /// Updates the parsed form. `text` is `None` for a deletion.
    fn deliver(&mut self, object: &ObjectRef, text: Option<&str>) {
        let name = NamespacedName::new(&object.namespace, &object.name);
        match object.kind {
            Kind::SECRET => update(&mut self.secrets, name, text),
            Kind::SERVICE => update(&mut self.services, name, text),
            Kind::POD => update(&mut self.pods, name, text),
            Kind::CERTIFICATE => update(&mut self.certificates, name, text),
            Kind::ISSUER | Kind::CLUSTER_ISSUER => update(&mut self.issuers, name, text),
            kind if Kind::WORKLOADS.contains(&kind) => update(&mut self.workloads, name, text),
            _ => self.deliver_target(&object.name, text),
        }
    }

    fn deliver_target(&mut self, name: &str, text: Option<&str>) {
        let id = TargetKind::Validating.named(name);
        let before = self.targets.remove(&id);
        let Some(text) = text else {
            return;
        };
        let parsed: TargetObject = serde_json::from_str(text).unwrap();
        let before = before.as_ref().map(|target| target.object.as_ref());
        let target = WatchedTarget {
            object: Arc::new(parsed.after(before, self.now().mono)),
            watch_error: None,
        };
        self.targets.insert(id, target);
    }
}

fn update<T: DeserializeOwned>(objects: &mut ByName<T>, name: NamespacedName, text: Option<&str>) {
    match text {
        Some(text) => objects.insert(name, Arc::new(serde_json::from_str(text).unwrap())),
        None => objects.remove(&name),
    };
}
