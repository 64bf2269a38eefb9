//! `certkeel manifests`: prints the objects that install the controller.
//!
//! They come from the same files that the Helm chart reads.

use serde_json::{Value, json};

use super::{common_flags, terminal};
use crate::{
    error::Error,
    inject::stream,
    model::{json::Json, lease},
    runtime::controller::options,
    settings::{FlagValue, Flags, UnmanagedMode, check_label, flags},
};

const CONTROLLER_YAML: &str = include_str!("../../config/chart/files/controller.yaml");
const CERTIFICATES_YAML: &str = include_str!("../../config/chart/files/certificates.yaml");
const USER_ROLES_YAML: &str = include_str!("../../config/chart/files/user-roles.yaml");
const READ_ONLY_YAML: &str = include_str!("../../config/chart/files/read-only.yaml");
/// The variable of the admission policy that allows the writes that only `--certificates` makes.
const POLICY_VARIABLE_OFF: &str = r#"{name: certificates, expression: "false"}"#;
const POLICY_VARIABLE_ON: &str = r#"{name: certificates, expression: "true"}"#;

/// Prints the install as a YAML stream. It does not contact a cluster.
pub fn run(given: &Flags) -> Result<(), Error> {
    let install = Install::from_flags(given)?;
    terminal::print(&install.render()?)
}

/// What the flags change in the files.
struct Install {
    image: String,
    /// The controller's own namespace. It is a DNS label, and so is safe to paste into YAML.
    namespace: String,
    /// Empty means all namespaces.
    served_namespaces: Vec<String>,
    /// `--cluster-resource-namespace`. It is `Some` exactly with `--certificates`.
    resource_namespace: Option<String>,
    /// Whether to include the ValidatingAdmissionPolicy and its binding.
    has_policy: bool,
    /// Whether to give Certificates and Issuers to Kubernetes' roles for users.
    has_user_roles: bool,
    unmanaged: UnmanagedMode,
    is_read_only: bool,
}

impl Install {
    fn from_flags(given: &Flags) -> Result<Self, Error> {
        let namespace = flags::OWN_NAMESPACE.read(given)?;
        let namespace = namespace.unwrap_or_else(|| lease::CONTROLLER_NAMESPACE.into());
        check_label(flags::OWN_NAMESPACE.name, &namespace)?;
        let is_read_only = flags::READ_ONLY.read(given)?;
        let has_user_roles = flags::AGGREGATE_ROLES.read(given)?;
        if has_user_roles && !flags::CERTIFICATES.read(given)? {
            return Err(Error::Settings(
                "--aggregate-roles needs --certificates: add that".into(),
            ));
        }
        Ok(Self {
            has_user_roles,
            unmanaged: options::unmanaged_mode(given)?,
            is_read_only,
            image: common_flags::image(given)?,
            namespace,
            served_namespaces: options::served_namespaces(given)?,
            resource_namespace: options::resource_namespace(given)?,
            // A read-only controller has no right that a policy would have to narrow.
            has_policy: !flags::NO_POLICY.read(given)? && !is_read_only,
        })
    }

    fn render(&self) -> Result<String, Error> {
        let yaml = self.source_yaml();
        let stream = stream::read(yaml.as_bytes())?;
        let namespace =
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.namespace}});
        let mut objects = vec![namespace];
        for document in &stream.documents {
            if document.value.is_object() {
                objects.extend(self.adapt(document.value.clone()));
            }
        }
        let rendered = objects.iter().map(|object| stream.render(object, None));
        Ok(rendered.collect())
    }

    /// The text of the files that this install needs, moved to its namespace.
    fn source_yaml(&self) -> String {
        let mut yaml = if self.resource_namespace.is_some() {
            let controller = CONTROLLER_YAML.replace(POLICY_VARIABLE_OFF, POLICY_VARIABLE_ON);
            format!("{CERTIFICATES_YAML}---\n{controller}")
        } else {
            CONTROLLER_YAML.to_owned()
        };
        if self.is_read_only {
            yaml = as_read_only(&yaml);
        }
        if self.has_user_roles {
            yaml = format!("{USER_ROLES_YAML}---\n{yaml}");
        }
        yaml.replace(lease::CONTROLLER_NAMESPACE, &self.namespace)
    }

    /// What one object of the files becomes: itself, several objects, or none.
    fn adapt(&self, mut object: Value) -> Vec<Value> {
        let is_limited = !self.served_namespaces.is_empty();
        match object.kind() {
            "Deployment" => {
                let container = &mut object["spec"]["template"]["spec"]["containers"][0];
                container["image"] = self.image.as_str().into();
                let args = self.controller_args().into_iter().map(Value::from);
                container["args"].list().extend(args);
                vec![object]
            }
            "ClusterRoleBinding" if is_limited && object.name().ends_with(".served") => {
                self.role_bindings(&object)
            }
            kind if kind.starts_with("ValidatingAdmissionPolicy") && !self.has_policy => Vec::new(),
            _ => vec![object],
        }
    }

    /// The arguments to add to the controller's container.
    fn controller_args(&self) -> Vec<String> {
        let mut args = Vec::new();
        if !self.served_namespaces.is_empty() {
            args.push(format!("--namespaces={}", self.served_namespaces.join(",")));
        }
        if let Some(namespace) = &self.resource_namespace {
            args.push("--certificates".into());
            args.push(format!("--cluster-resource-namespace={namespace}"));
        }
        if self.is_read_only {
            args.push("--read-only".into());
        } else if self.unmanaged != UnmanagedMode::Ignore {
            args.push(format!("--unmanaged={}", self.unmanaged.to_text()));
        }
        args
    }

    /// One RoleBinding for each served namespace, so that the role grants nothing in the others.
    fn role_bindings(&self, cluster_role_binding: &Value) -> Vec<Value> {
        let mut bindings = Vec::new();
        for namespace in &self.served_namespaces {
            let mut binding = cluster_role_binding.clone();
            binding["kind"] = "RoleBinding".into();
            binding["metadata"]["namespace"] = namespace.as_str().into();
            bindings.push(binding);
        }
        bindings
    }
}

/// Swaps the ClusterRoles for read-only ones, and renames every object so that both installs can
/// share a namespace.
fn as_read_only(yaml: &str) -> String {
    let is_cluster_role = |object: &&str| object.contains("\nkind: ClusterRole\n");
    let mut objects = vec![READ_ONLY_YAML];
    objects.extend(
        yaml.split("---\n")
            .filter(|object| !is_cluster_role(object)),
    );
    let joined = objects.join("---\n");
    joined.replace(lease::CONTROLLER, lease::READ_ONLY_CONTROLLER)
}
