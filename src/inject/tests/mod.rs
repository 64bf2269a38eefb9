//! Helpers for the tests of `inject`. Most tests edit one small install and convert it.

mod advice;
mod flags;
mod issuers;
mod programs;
mod reading;
mod several;
mod surroundings;

use serde_json::{Value, json};

use super::*;
use crate::{
    model::json::{Json, pod},
    settings::Flags,
};

const INSTALL: &str = include_str!("../../../tests/fixtures/cert-manager.yaml");

/// A small install that relies on cert-manager, with Service `hook` in namespace `ns`.
fn install() -> String {
    INSTALL.replace("NAMESPACE", "ns")
}

fn options() -> Options {
    Options {
        image: "certkeel:1".into(),
        ..Options::default()
    }
}

fn objects(text: &str) -> Vec<Value> {
    let stream = stream::read(text.as_bytes()).unwrap();
    Manifests::from_stream(&stream)
        .all()
        .map(|(_, object)| object.clone())
        .collect()
}

/// Prints the objects as JSON, one on each line.
fn as_text(objects: &[Value]) -> String {
    objects.iter().map(|object| format!("{object}\n")).collect()
}

/// Returns the first object of this kind.
fn first_of_kind<'a>(objects: &'a mut [Value], kind: &str) -> &'a mut Value {
    objects
        .iter_mut()
        .find(|object| object.kind() == kind)
        .unwrap()
}

/// Returns the first Deployment's Pod spec.
fn pod_spec(objects: &mut [Value]) -> &mut Value {
    &mut first_of_kind(objects, "Deployment")["spec"]["template"]["spec"]
}

/// Returns the output and the summary. Also checks that a second run changes nothing.
#[track_caller]
fn convert(text: &str, options: &Options) -> (String, String) {
    let (output, notes) = inject(text.as_bytes(), options).unwrap();
    let (second_output, second_notes) = inject(output.as_bytes(), options).unwrap();
    assert_eq!(second_output, output);
    assert_eq!(second_notes.changes, Vec::<String>::new());
    (output, notes.render())
}

/// Returns the install as JSON, after `edit` has changed its objects.
fn edited_install(edit: impl FnOnce(&mut Vec<Value>)) -> String {
    let mut all = objects(&install());
    edit(&mut all);
    as_text(&all)
}

/// Lists the kind and name of each object that is not certkeel's.
fn app_object_names(objects: &[Value]) -> Vec<String> {
    objects
        .iter()
        .map(manifests::kind_and_name)
        .filter(|name| !name.contains("certkeel"))
        .collect()
}

/// Returns the error for an input that must be refused.
fn refusal(text: &str, options: &Options) -> String {
    inject(text.as_bytes(), options)
        .err()
        .expect("it was converted")
        .to_string()
}

/// The flags of each sidecar.
fn sidecars(text: &str) -> Vec<Flags> {
    let all = objects(text);
    let inits = all
        .iter()
        .filter_map(pod::template)
        .flat_map(|template| template["spec"]["initContainers"].items());
    inits.filter_map(pod::any_certkeel_flags).collect()
}

fn with_flags(flags: &[(&str, &str)]) -> Options {
    let mut options = options();
    for (flag, text) in flags {
        options.run.insert(flag, *text);
    }
    options
}

fn as_program(name: &str) -> Options {
    Options {
        program: Some(Program::named(name).unwrap()),
        ..options()
    }
}

/// Removes everything that fills the Secret or the bundle.
fn drop_cert_manager(all: &mut Vec<Value>) {
    all.retain(|object| !object["apiVersion"].text().starts_with("cert-manager"));
    first_of_kind(all, "ValidatingWebhookConfiguration").take_out("/metadata", "annotations");
}

/// Returns the spec of the webhook's Certificate.
fn serving_certificate(all: &mut [Value]) -> &mut Value {
    &mut all
        .iter_mut()
        .find(|object| object.name() == "serving")
        .unwrap()["spec"]
}

fn workload(kind: &str, name: &str, container: Value) -> Value {
    let pod = json!({"spec": {"serviceAccountName": name, "containers": [container]}});
    json!({"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name}, "spec": {"template": pod}})
}

/// Lets the account write these resources.
fn allow(all: &mut Vec<Value>, account: &str, resources: &[&str]) {
    let rules = json!([{"apiGroups": ["*"], "resources": resources, "verbs": ["update"]}]);
    all.push(json!({"apiVersion": "v1", "kind": "ClusterRole", "metadata": {"name": account}, "rules": rules}));
    all.push(json!({"apiVersion": "v1", "kind": "ClusterRoleBinding", "metadata": {"name": account},
        "roleRef": {"kind": "ClusterRole", "name": account}, "subjects": [{"kind": "ServiceAccount", "name": account}]}));
}

#[track_caller]
fn assert_contains(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part} is missing from:\n{text}");
    }
}

#[track_caller]
fn assert_lacks(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(!text.contains(part), "{part} should not be in:\n{text}");
    }
}
