//! Reads and compares Kubernetes manifests, for `tests/drift.rs` and `tests/chart.rs`.
//!
//! The "source" is what `certkeel inject` prints. A "copy" is a manifest that is kept by hand and
//! must agree with it, such as the kustomize base or the Helm chart.

use std::{
    collections::BTreeSet,
    io::Write,
    process::{Command, Stdio},
};

use serde_json::{Value, json};

/// The fields that are the same in every container that runs certkeel, as a sidecar or a library.
pub const COMMON_CONTAINER_FIELDS: [&str; 5] = [
    "startupProbe",
    "readinessProbe",
    "livenessProbe",
    "resources",
    "securityContext",
];

/// Runs certkeel with `input` on standard input, and returns what it prints. It must succeed.
pub fn certkeel(arguments: &str, input: &str) -> String {
    let mut child = Command::new(env!("CARGO_BIN_EXE_certkeel"))
        .env_clear()
        .args(arguments.split(' '))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let stdin = child.stdin.as_mut().unwrap();
    stdin.write_all(input.as_bytes()).unwrap();

    let output = child.wait_with_output().unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{errors}");
    String::from_utf8(output.stdout).unwrap()
}

/// Reads a file, given its path from the root of the repository.
pub fn read(path: &str) -> String {
    std::fs::read_to_string(path).unwrap()
}

/// Parses a stream of YAML documents, and skips the empty ones.
pub fn parse_objects(yaml: &str) -> Vec<Value> {
    yaml.split("---\n")
        .filter_map(|document| serde_saphyr::from_str::<Option<Value>>(document).unwrap())
        .collect()
}

/// Writes the objects as a stream of YAML documents, each in JSON syntax.
pub fn to_yaml(objects: &[Value]) -> String {
    objects
        .iter()
        .map(|object| format!("---\n{object}\n"))
        .collect()
}

/// Returns the first object of this kind, which must exist.
pub fn find<'a>(objects: &'a [Value], kind: &str) -> &'a Value {
    objects
        .iter()
        .find(|object| object["kind"] == kind)
        .unwrap_or_else(|| panic!("no {kind}"))
}

/// Returns the items of a value that must be an array.
#[track_caller]
pub fn items(array: &Value) -> &[Value] {
    array.as_array().unwrap()
}

/// Returns the Pod spec of the first Deployment.
pub fn pod_spec(objects: &[Value]) -> &Value {
    &find(objects, "Deployment")["spec"]["template"]["spec"]
}

/// Returns the first init container of the first Deployment, which is where the sidecar goes.
pub fn sidecar(objects: &[Value]) -> &Value {
    &pod_spec(objects)["initContainers"][0]
}

/// Returns what `certkeel inject` makes of these manifests.
pub fn inject(yaml: &str) -> Vec<Value> {
    parse_objects(&certkeel("inject --image certkeel:dev", yaml))
}

/// Returns the source: what `inject` makes of the example webhook, once the example's container
/// is replaced by one that does not use certkeel.
pub fn injected_example() -> Vec<Value> {
    let mut objects = parse_objects(&read("config/base/workload.yaml"));
    objects.extend(parse_objects(&read("config/base/hooks.yaml")));
    let deployment = objects
        .iter_mut()
        .find(|object| object["kind"] == "Deployment")
        .unwrap();
    deployment["spec"]["template"]["spec"]["containers"] = json!([{
        "name": "webhook",
        "ports": [{"name": "https", "containerPort": 8443}],
        "volumeMounts": [{"name": "certs", "mountPath": "/certs"}],
    }]);
    inject(&to_yaml(&objects))
}

/// Asserts that the copy has the source's RBAC and admission policy.
#[track_caller]
pub fn assert_same_access(copy: &[Value], source: &[Value]) {
    assert_eq!(grants(copy), grants(source));
    for kind in [
        "RoleBinding",
        "ClusterRoleBinding",
        "ValidatingAdmissionPolicyBinding",
    ] {
        assert_eq!(find(copy, kind), find(source, kind));
    }

    let copied_policy = &find(copy, "ValidatingAdmissionPolicy")["spec"];
    let source_policy = &find(source, "ValidatingAdmissionPolicy")["spec"];
    for field in [
        "matchConditions",
        "variables",
        "validations",
        "failurePolicy",
    ] {
        assert_eq!(copied_policy[field], source_policy[field]);
    }

    // The copy's policy may match more resources than the source's, but not fewer.
    let copied_rules = items(&copied_policy["matchConstraints"]["resourceRules"]);
    for rule in items(&source_policy["matchConstraints"]["resourceRules"]) {
        assert!(copied_rules.contains(rule), "{rule}");
    }
}

/// Asserts that two containers agree in these fields.
#[track_caller]
pub fn assert_same_container(copy: &Value, source: &Value, fields: &[&str]) {
    // A copy may name the health port in a probe, where the source gives its number.
    let with_port_numbers = copy
        .to_string()
        .replace(r#""port":"certkeel""#, r#""port":9797"#);
    let copy: Value = serde_json::from_str(&with_port_numbers).unwrap();
    for field in fields {
        assert_eq!(copy[field], source[field], "{field}");
    }
}

/// Lists what the Roles and ClusterRoles allow, with one item for each resource of each rule.
/// Two sets of roles then compare equal however they group resources into rules.
fn grants(objects: &[Value]) -> BTreeSet<String> {
    let roles = objects
        .iter()
        .filter(|object| object["kind"].as_str().unwrap().ends_with("Role"));
    let mut grants = BTreeSet::new();
    for role in roles {
        for rule in items(&role["rules"]) {
            for resource in items(&rule["resources"]) {
                let grant = json!([
                    role["kind"],
                    rule["apiGroups"],
                    resource,
                    rule["resourceNames"],
                    rule["verbs"],
                ]);
                grants.insert(grant.to_string());
            }
        }
    }
    grants
}
