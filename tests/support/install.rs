//! The manifests of a test's webhook. Its RBAC and policy come from `certkeel inject`, so every test runs under them.

use serde_json::{Value, json};

use super::{Hook, items, text, tool};

const NEVER: &str = "--restart-after=never";

#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    Sidecar,
    Library,
    /// The test webhook with no certkeel at all.
    Bare,
}

impl Hook {
    /// A webhook as it is before certkeel: Service `hook`, and a hook on the ConfigMaps that are labelled `probe`.
    pub fn bare_manifests(&self) -> Vec<Value> {
        let metadata = json!({"name": "hook", "namespace": self.ns});
        let mut args = vec![
            format!("--tls-cert-file=/certs/{}", self.keys[0]),
            format!("--tls-key-file=/certs/{}", self.keys[1]),
        ];
        args.push(format!("--reload-delay={}", self.reload_delay));
        args.extend(self.webhook_flags.iter().map(|flag| flag.to_string()));
        let container = json!({
            "name": "webhook", "image": "test-webhook:1", "args": args,
            "env": [{"name": "POD_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}],
            "ports": [{"name": "https", "containerPort": 8443}],
            // With no request, a busy machine starves it for seconds on end.
            "resources": {"requests": {"cpu": "30m"}},
            "volumeMounts": [{"name": "certs", "mountPath": "/certs"}],
            "lifecycle": {"preStop": {"exec": {"command": ["sleep", "4"]}}},
        });
        let pod = json!({
            "serviceAccountName": "hook", "containers": [container],
            "volumes": [{"name": "certs", "secret": {"secretName": "hook-tls"}}],
        });
        let mut objects = vec![
            json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}),
            json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata,
                "spec": {"selector": {"app": "hook"}, "ports": [{"port": 443, "targetPort": "https"}]}}),
            json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": {
                "replicas": self.replicas, "selector": {"matchLabels": {"app": "hook"}},
                "strategy": {"rollingUpdate": {"maxUnavailable": 0, "maxSurge": "100%"}},
                "template": {"metadata": {"labels": {"app": "hook"}}, "spec": pod},
            }}),
            self.configuration("Validating", &self.ns),
        ];
        objects.extend(self.extra.iter().cloned());
        objects
    }

    pub fn manifests(&self) -> Vec<Value> {
        let mut objects = self.bare_manifests();
        if self.form == Form::Bare {
            // Without certkeel's probe, nothing else says when it listens.
            pod_spec(&mut objects)["containers"][0]["readinessProbe"] =
                json!({"tcpSocket": {"port": 8443}, "periodSeconds": 1});
            return objects;
        }
        objects = inject(objects);
        let args = pod_spec(&mut objects)["initContainers"][0]["args"]
            .as_array_mut()
            .unwrap();
        args.retain(|arg| {
            !["--adopt", "--ca-name", "--restart-after"]
                .iter()
                .any(|flag| text(arg).starts_with(flag))
        });
        let restarts = self
            .flags
            .iter()
            .any(|flag| flag.starts_with("--restart-after"));
        args.extend((!restarts).then(|| json!(NEVER)));
        args.extend(
            self.flags
                .iter()
                .map(|flag| json!(flag))
                .chain([json!(format!("--ca-name={}", self.keys[2]))]),
        );
        // The second run makes the RBAC follow those flags.
        objects = inject(objects);
        let spec = pod_spec(&mut objects);
        // That is the default, and the first release does not know the flag.
        spec["initContainers"][0]["args"]
            .as_array_mut()
            .unwrap()
            .retain(|arg| arg != NEVER);
        spec["initContainers"][0]["readinessProbe"]["periodSeconds"] = 1.into();
        // The shipped request is sized for the release build. With it, a busy machine starves this one.
        if std::env::var("LAB_BIN").is_ok_and(|build| build.ends_with("debug")) {
            spec["initContainers"][0]["resources"]["requests"]["cpu"] = "30m".into();
        }
        if self.form == Form::Library {
            into_library(spec);
        }
        if self.flags.iter().any(|flag| flag == "--delivery=direct") {
            spec["volumes"] = json!([{"name": "certs", "emptyDir": {}}]);
            let writer = if self.form == Form::Library {
                "containers"
            } else {
                "initContainers"
            };
            spec[writer][0]["volumeMounts"][0]["readOnly"] = false.into();
        }
        objects
    }

    /// The Deployment under another name, whose Pods have the label `app`.
    pub fn second_deployment(&self, name: &str, app: &str) -> Value {
        let mut deployment = find(&mut self.manifests(), "Deployment").take();
        let labels = json!({"app": app, "revision": name});
        deployment["metadata"]["name"] = name.into();
        deployment["spec"]["selector"]["matchLabels"] = labels.clone();
        deployment["spec"]["template"]["metadata"]["labels"] = labels;
        deployment
    }

    /// `kind` is `Validating` or `Mutating`.
    pub fn configuration(&self, kind: &str, name: &str) -> Value {
        let path = if kind == "Mutating" {
            "/mutate"
        } else {
            "/validate"
        };
        json!({
            "apiVersion": "admissionregistration.k8s.io/v1", "kind": format!("{kind}WebhookConfiguration"),
            "metadata": {"name": name, "labels": {"test": self.ns}},
            "webhooks": [{
                "name": "hook.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None",
                "clientConfig": self.client_config(path),
                "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["configmaps"]}],
                "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": self.ns}},
                "objectSelector": {"matchLabels": {"probe": name}},
            }],
        })
    }

    pub fn crd(&self, plural: &str, converts: bool) -> Value {
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let version = |name: &str| json!({"name": name, "served": true, "storage": name == "v1", "schema": schema});
        let webhook = json!({"conversionReviewVersions": ["v1"], "clientConfig": self.client_config("/convert")});
        json!({
            "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("{plural}.{}.example.com", self.ns), "labels": {"test": self.ns}},
            "spec": {
                "group": format!("{}.example.com", self.ns), "scope": "Namespaced",
                "names": {"plural": plural, "kind": format!("K{plural}")},
                "versions": [version("v1"), version("v2")],
                "conversion": if converts { json!({"strategy": "Webhook", "webhook": webhook}) } else { json!({"strategy": "None"}) },
            },
        })
    }

    pub fn api_service(&self) -> Value {
        json!({
            "apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService",
            "metadata": {"name": format!("v1.api.{}.example.com", self.ns), "labels": {"test": self.ns}},
            "spec": {"group": format!("api.{}.example.com", self.ns), "version": "v1", "groupPriorityMinimum": 100,
                "versionPriority": 100, "service": {"name": "hook", "namespace": self.ns}},
        })
    }

    fn client_config(&self, path: &str) -> Value {
        json!({"service": {"name": "hook", "namespace": self.ns, "path": path}})
    }
}

pub fn find<'a>(objects: &'a mut [Value], kind: &str) -> &'a mut Value {
    objects
        .iter_mut()
        .find(|object| object["kind"] == kind)
        .unwrap()
}

pub fn pod_spec(objects: &mut [Value]) -> &mut Value {
    &mut find(objects, "Deployment")["spec"]["template"]["spec"]
}

pub fn as_list(objects: &[Value]) -> String {
    json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string()
}

pub fn inject(objects: Vec<Value>) -> Vec<Value> {
    inject_with(objects, "")
}

pub fn inject_with(objects: Vec<Value>, flags: &str) -> Vec<Value> {
    let policy = if std::env::var("LAB_VERSION").is_ok_and(|it| it.starts_with("1.29")) {
        "--no-policy"
    } else {
        ""
    };
    let output = tool(
        &format!("certkeel inject --image certkeel:0.2.0 {policy} {flags}"),
        &as_list(&objects),
    )
    .ok();
    items(&serde_json::from_str::<Value>(&output).unwrap()["items"]).to_vec()
}

pub fn apply(objects: &[Value]) {
    tool("kubectl apply --validate=false -f -", &as_list(objects)).ok();
}

/// Makes the sidecar the Pod's only container, running the library with the same settings.
fn into_library(spec: &mut Value) {
    let mut container = spec
        .as_object_mut()
        .unwrap()
        .remove("initContainers")
        .unwrap()[0]
        .take();
    let mut variables = std::collections::BTreeMap::<String, Vec<&str>>::new();
    let args = container["args"].take();
    for flag in items(&args)
        .iter()
        .filter_map(|arg| arg.as_str()?.strip_prefix("--"))
    {
        let (flag, value) = flag.split_once('=').unwrap_or((flag, "true"));
        variables
            .entry(format!(
                "CERTKEEL_{}",
                flag.replace('-', "_").to_uppercase()
            ))
            .or_default()
            .push(value);
    }
    variables.remove("CERTKEEL_VERIFY_PORT");
    let variables = variables
        .iter()
        .map(|(name, values)| json!({"name": name, "value": values.join(",")}));
    container["env"].as_array_mut().unwrap().extend(variables);
    container["ports"]
        .as_array_mut()
        .unwrap()
        .push(json!({"name": "https", "containerPort": 8443}));
    container["image"] = "test-library:1".into();
    container["lifecycle"] = spec["containers"][0]["lifecycle"].take();
    container
        .as_object_mut()
        .unwrap()
        .retain(|key, _| key != "restartPolicy" && key != "args");
    spec["containers"] = json!([container]);
}
