//! `certkeel manifests`: the controller's install. The chart reads the same file.

use serde_json::{Value, json};

use crate::{Error, inject::stream, model::json::Json};

const INSTALL: &str = include_str!("../../config/chart/files/controller.yaml");
const FOR_CERTIFICATES: &str = include_str!("../../config/chart/files/certificates.yaml");
/// The policy's switch for the writes that only `--certificates` makes.
const POLICY_SWITCH: &str = r#"{name: certificates, expression: "false"}"#;
pub const USUAL_NAMESPACE: &str = "certkeel-system";

pub struct Install {
    pub image: String,
    /// A checked name.
    pub namespace: String,
    /// Empty for all.
    pub namespaces: Vec<String>,
    /// With `--certificates`.
    pub resource_namespace: Option<String>,
    pub policy: bool,
}

impl Install {
    pub fn render(&self) -> Result<String, Error> {
        let mut text = INSTALL.to_owned();
        if self.resource_namespace.is_some() {
            let switched = INSTALL.replace(POLICY_SWITCH, &POLICY_SWITCH.replace("false", "true"));
            text = format!("{FOR_CERTIFICATES}---\n{switched}");
        }
        let text = text.replace(USUAL_NAMESPACE, &self.namespace);
        let stream = stream::read(text.as_bytes())?;
        let mut objects = vec![
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.namespace}}),
        ];
        for object in stream
            .documents
            .iter()
            .map(|document| &document.value)
            .filter(|object| object.is_object())
        {
            objects.extend(self.adapt(object.clone()));
        }
        Ok(objects
            .iter()
            .map(|object| stream.render(object, None))
            .collect())
    }

    fn args(&self) -> Vec<String> {
        let mut args = Vec::new();
        if !self.namespaces.is_empty() {
            args.push(format!("--namespaces={}", self.namespaces.join(",")));
        }
        if let Some(namespace) = &self.resource_namespace {
            args.extend([
                "--certificates".into(),
                format!("--cluster-resource-namespace={namespace}"),
            ]);
        }
        args
    }

    fn adapt(&self, mut object: Value) -> Vec<Value> {
        let is_limited = !self.namespaces.is_empty();
        match object.kind() {
            "Deployment" => {
                let container = &mut object["spec"]["template"]["spec"]["containers"][0];
                container["image"] = self.image.as_str().into();
                container["args"]
                    .list()
                    .extend(self.args().into_iter().map(Value::from));
            }
            "ClusterRoleBinding" if is_limited && object.name().ends_with(".served") => {
                let bind_in = |namespace: &String| {
                    let mut binding = object.clone();
                    binding["kind"] = "RoleBinding".into();
                    binding["metadata"]["namespace"] = namespace.as_str().into();
                    binding
                };
                return self.namespaces.iter().map(bind_in).collect();
            }
            kind if kind.starts_with("ValidatingAdmissionPolicy") && !self.policy => {
                return Vec::new();
            }
            _ => {}
        }
        vec![object]
    }
}
