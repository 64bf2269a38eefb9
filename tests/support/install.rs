//! Builds the manifests of a test's webhook. The RBAC and the admission policy come from `certkeel
//! inject`, so every test runs with the permissions that a user would get.

use serde_json::{Value, json};

use super::{TestWebhook, items, run_line, text};

/// The port on which the test webhooks serve TLS.
pub const WEBHOOK_PORT: u16 = 8443;
/// The default port of certkeel's health and metrics server.
pub const HEALTH_PORT: u16 = 9797;

const NEVER_RESTART: &str = "--restart-after=never";

/// How certkeel runs in the webhook's Pods.
#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// As a sidecar beside the test webhook.
    Sidecar,
    /// As a library in the webhook's own process.
    Library,
    /// Not at all. A controller or the test itself has to provide the certificate.
    Bare,
}

/// How a CRD converts between its versions.
#[derive(Clone, Copy)]
pub enum Conversion {
    /// The API server calls the test's webhook, so the CRD is a target.
    Webhook,
    None,
}

impl TestWebhook {
    /// The webhook's manifests without certkeel: a ServiceAccount, a Service, a Deployment and a
    /// ValidatingWebhookConfiguration, followed by `self.extra_objects`.
    pub fn bare_manifests(&self) -> Vec<Value> {
        let metadata = json!({"name": "hook", "namespace": self.ns});
        let mut args = vec![
            format!("--tls-cert-file=/certs/{}", self.secret_keys[0]),
            format!("--tls-key-file=/certs/{}", self.secret_keys[1]),
        ];
        args.push(format!("--reload-delay={}", self.reload_delay));
        args.extend(self.webhook_flags.iter().map(|flag| flag.to_string()));
        // Without a CPU request, the webhook can starve for seconds on a busy machine.
        let container = json!({
            "name": "webhook",
            "image": "test-webhook:1",
            "args": args,
            "env": [{"name": "POD_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}],
            "ports": [{"name": "https", "containerPort": WEBHOOK_PORT}],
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
            json!({
                "apiVersion": "v1",
                "kind": "Service",
                "metadata": metadata,
                "spec": {
                    "selector": {"app": "hook"},
                    "ports": [{"port": 443, "targetPort": "https"}],
                },
            }),
            json!({
                "apiVersion": "apps/v1",
                "kind": "Deployment",
                "metadata": metadata,
                "spec": {
                    "replicas": self.replicas,
                    "selector": {"matchLabels": {"app": "hook"}},
                    "strategy": {"rollingUpdate": {"maxUnavailable": 0, "maxSurge": "100%"}},
                    "template": {"metadata": {"labels": {"app": "hook"}}, "spec": pod},
                },
            }),
            self.configuration("Validating", &self.ns),
        ];
        objects.extend(self.extra_objects.iter().cloned());
        objects
    }

    /// The webhook's manifests, with certkeel added as `self.mode` and `self.flags` ask.
    pub fn manifests(&self) -> Vec<Value> {
        let mut objects = self.bare_manifests();
        if self.mode == Mode::Bare {
            // Without certkeel's readiness probe, nothing else tells when the webhook listens.
            pod_spec(&mut objects)["containers"][0]["readinessProbe"] =
                json!({"tcpSocket": {"port": WEBHOOK_PORT}, "periodSeconds": 1});
            return objects;
        }
        objects = inject(objects);
        self.set_sidecar_flags(pod_spec(&mut objects));
        // The second run makes the RBAC follow those flags.
        objects = inject(objects);

        let spec = pod_spec(&mut objects);
        let sidecar = &mut spec["initContainers"][0];
        // Never restarting is the default, and da3bfa1 does not know the flag.
        sidecar["args"]
            .as_array_mut()
            .unwrap()
            .retain(|arg| arg != NEVER_RESTART);
        sidecar["readinessProbe"]["periodSeconds"] = 1.into();
        // The shipped CPU request is sized for the release build. A debug build would starve with
        // it on a busy machine.
        if std::env::var("LAB_BIN").is_ok_and(|build| build.ends_with("debug")) {
            sidecar["resources"]["requests"]["cpu"] = "30m".into();
        }
        if self.mode == Mode::Library {
            into_library(spec);
        }
        if self.flags.iter().any(|flag| flag == "--delivery=direct") {
            self.use_writable_volume(spec);
        }
        objects
    }

    /// Gives the sidecar `self.flags` in place of the optional flags that `certkeel inject` chose.
    fn set_sidecar_flags(&self, spec: &mut Value) {
        let args = spec["initContainers"][0]["args"].as_array_mut().unwrap();
        for flag in ["--adopt", "--ca-name", "--restart-after"] {
            args.retain(|arg| !text(arg).starts_with(flag));
        }
        let asks_for_restarts = self
            .flags
            .iter()
            .any(|flag| flag.starts_with("--restart-after"));
        if !asks_for_restarts {
            args.push(json!(NEVER_RESTART));
        }
        args.extend(self.flags.iter().map(|flag| json!(flag)));
        args.push(json!(format!("--ca-name={}", self.secret_keys[2])));
    }

    /// Replaces the Secret volume with an `emptyDir` that certkeel may write, for direct delivery.
    fn use_writable_volume(&self, spec: &mut Value) {
        spec["volumes"] = json!([{"name": "certs", "emptyDir": {}}]);
        let writer = if self.mode == Mode::Library {
            "containers"
        } else {
            "initContainers"
        };
        spec[writer][0]["volumeMounts"][0]["readOnly"] = false.into();
    }

    /// A copy of the Deployment named `name`. Its Pods have the labels `app=<app>` and
    /// `revision=<name>`, so the Service selects them only if `app` is `hook`.
    pub fn second_deployment(&self, name: &str, app: &str) -> Value {
        let mut deployment = find_kind(&mut self.manifests(), "Deployment").take();
        let labels = json!({"app": app, "revision": name});
        deployment["metadata"]["name"] = name.into();
        deployment["spec"]["selector"]["matchLabels"] = labels.clone();
        deployment["spec"]["template"]["metadata"]["labels"] = labels;
        deployment
    }

    /// A webhook configuration that calls the webhook for new ConfigMaps in the test's namespace
    /// with the label `probe=<name>`. `kind` is `Validating` or `Mutating`.
    pub fn configuration(&self, kind: &str, name: &str) -> Value {
        let path = if kind == "Mutating" {
            "/mutate"
        } else {
            "/validate"
        };
        json!({
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": format!("{kind}WebhookConfiguration"),
            "metadata": {"name": name, "labels": {"test": self.ns}},
            "webhooks": [
                {
                    "name": "hook.example.com",
                    "admissionReviewVersions": ["v1"],
                    "sideEffects": "None",
                    "clientConfig": self.client_config(path),
                    "rules": [
                        {
                            "apiGroups": [""],
                            "apiVersions": ["v1"],
                            "operations": ["CREATE"],
                            "resources": ["configmaps"],
                        },
                    ],
                    "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": self.ns}},
                    "objectSelector": {"matchLabels": {"probe": name}},
                },
            ],
        })
    }

    /// A CRD with the versions `v1` and `v2`.
    pub fn crd(&self, plural: &str, conversion: Conversion) -> Value {
        let schema = json!({
            "openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true},
        });
        let version = |name: &str| {
            json!({
                "name": name,
                "served": true,
                "storage": name == "v1",
                "schema": schema,
            })
        };
        let webhook = json!({
            "conversionReviewVersions": ["v1"],
            "clientConfig": self.client_config("/convert"),
        });
        let conversion = match conversion {
            Conversion::Webhook => json!({"strategy": "Webhook", "webhook": webhook}),
            Conversion::None => json!({"strategy": "None"}),
        };
        json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {
                "name": format!("{plural}.{}.example.com", self.ns),
                "labels": {"test": self.ns},
            },
            "spec": {
                "group": format!("{}.example.com", self.ns),
                "scope": "Namespaced",
                "names": {"plural": plural, "kind": format!("K{plural}")},
                "versions": [version("v1"), version("v2")],
                "conversion": conversion,
            },
        })
    }

    /// An APIService that the webhook's Service serves.
    pub fn api_service(&self) -> Value {
        json!({
            "apiVersion": "apiregistration.k8s.io/v1",
            "kind": "APIService",
            "metadata": {
                "name": format!("v1.api.{}.example.com", self.ns),
                "labels": {"test": self.ns},
            },
            "spec": {
                "group": format!("api.{}.example.com", self.ns),
                "version": "v1",
                "groupPriorityMinimum": 100,
                "versionPriority": 100,
                "service": {"name": "hook", "namespace": self.ns},
            },
        })
    }

    fn client_config(&self, path: &str) -> Value {
        json!({"service": {"name": "hook", "namespace": self.ns, "path": path}})
    }
}

/// The first of `objects` that has that kind.
pub fn find_kind<'a>(objects: &'a mut [Value], kind: &str) -> &'a mut Value {
    objects
        .iter_mut()
        .find(|object| object["kind"] == kind)
        .unwrap()
}

/// The Pod spec of the first Deployment in `objects`.
pub fn pod_spec(objects: &mut [Value]) -> &mut Value {
    &mut find_kind(objects, "Deployment")["spec"]["template"]["spec"]
}

/// The objects as the JSON text of one `List`.
pub fn as_list(objects: &[Value]) -> String {
    json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string()
}

/// Passes the objects through `certkeel inject`.
pub fn inject(objects: Vec<Value>) -> Vec<Value> {
    inject_with(objects, "")
}

/// Like `inject`, with further flags.
pub fn inject_with(objects: Vec<Value>, flags: &str) -> Vec<Value> {
    // Kubernetes 1.29 does not serve ValidatingAdmissionPolicy v1.
    let policy = if std::env::var("LAB_VERSION").is_ok_and(|version| version.starts_with("1.29")) {
        "--no-policy"
    } else {
        ""
    };
    let output = run_line(
        &format!("certkeel inject --image certkeel:dev {policy} {flags}"),
        &as_list(&objects),
    )
    .expect_success();
    items(&serde_json::from_str::<Value>(&output).unwrap()["items"]).to_vec()
}

/// Applies the objects with `kubectl apply`.
pub fn apply(objects: &[Value]) {
    run_line("kubectl apply --validate=false -f -", &as_list(objects)).expect_success();
}

/// Turns the sidecar into the Pod's only container, which runs the library with the same settings.
fn into_library(spec: &mut Value) {
    let mut init_containers = spec
        .as_object_mut()
        .unwrap()
        .remove("initContainers")
        .unwrap();
    let mut container = init_containers[0].take();
    let variables = flags_as_variables(&container["args"]);
    container["env"].as_array_mut().unwrap().extend(variables);
    container["ports"]
        .as_array_mut()
        .unwrap()
        .push(json!({"name": "https", "containerPort": WEBHOOK_PORT}));
    container["image"] = "test-library:1".into();
    let webhook = &mut spec["containers"][0];
    container["lifecycle"] = webhook["lifecycle"].take();
    // This container answers admissions, which can time out with the sidecar's small CPU request.
    container["resources"]["requests"]["cpu"] = webhook["resources"]["requests"]["cpu"].take();
    container
        .as_object_mut()
        .unwrap()
        .retain(|key, _| key != "restartPolicy" && key != "args");
    spec["containers"] = json!([container]);
}

/// The `env` entries that give the library the settings in the sidecar's `args`.
fn flags_as_variables(args: &Value) -> Vec<Value> {
    let mut variables = std::collections::BTreeMap::<String, Vec<&str>>::new();
    for arg in items(args) {
        let Some(flag) = text(arg).strip_prefix("--") else {
            continue;
        };
        let (flag, value) = flag.split_once('=').unwrap_or((flag, "true"));
        let variable = format!("CERTKEEL_{}", flag.replace('-', "_").to_uppercase());
        variables.entry(variable).or_default().push(value);
    }
    // The library serves TLS itself, so it has no other process's port to probe.
    variables.remove("CERTKEEL_VERIFY_PORT");
    variables
        .iter()
        .map(|(name, values)| json!({"name": name, "value": values.join(",")}))
        .collect()
}
