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

fn as_text(objects: &[Value]) -> String {
    objects.iter().map(|object| format!("{object}\n")).collect()
}

fn one<'a>(objects: &'a mut [Value], kind: &str) -> &'a mut Value {
    objects
        .iter_mut()
        .find(|object| object.kind() == kind)
        .unwrap()
}

fn spec(objects: &mut [Value]) -> &mut Value {
    &mut one(objects, "Deployment")["spec"]["template"]["spec"]
}

/// Also checks that a second run changes nothing.
#[track_caller]
fn convert(text: &str, options: &Options) -> (String, String) {
    let (output, notes) = inject(text.as_bytes(), options).unwrap();
    let (again, later) = inject(output.as_bytes(), options).unwrap();
    assert_eq!((&again, later.changes), (&output, vec![]));
    (output, notes.render())
}

fn edited(edit: impl FnOnce(&mut Vec<Value>)) -> String {
    let mut all = objects(&install());
    edit(&mut all);
    as_text(&all)
}

fn names(objects: &[Value]) -> Vec<String> {
    objects
        .iter()
        .map(|it| format!("{} {}", it.kind(), it.name()))
        .filter(|it| !it.contains("certkeel"))
        .collect()
}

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
    flags
        .iter()
        .for_each(|(flag, text)| options.run.insert(flag, *text));
    options
}

fn as_program(name: &str) -> Options {
    Options {
        program: Some(Program::named(name).unwrap()),
        ..options()
    }
}

/// Nothing is left that fills the Secret or the bundle.
fn drop_cert_manager(all: &mut Vec<Value>) {
    all.retain(|it| !it["apiVersion"].text().starts_with("cert-manager"));
    one(all, "ValidatingWebhookConfiguration").take_out("/metadata", "annotations");
}

fn serving_certificate(all: &mut [Value]) -> &mut Value {
    &mut all.iter_mut().find(|it| it.name() == "serving").unwrap()["spec"]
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

#[test]
fn each_ambiguity_names_the_flag_that_settles_it() {
    let settles = |flag: &str, text: String, options_with_flag: Options| {
        let Err(Error::Settings(message)) = inject(text.as_bytes(), &options()) else {
            panic!("{flag} was not needed")
        };
        assert!(message.ends_with(flag), "{message}");
        convert(&text, &options_with_flag);
    };
    let second_entry = |all: &mut Vec<Value>, service: Value| {
        one(all, "ValidatingWebhookConfiguration")["webhooks"]
            .list()
            .push(json!({"clientConfig": {"service": service}}));
    };
    settles(
        "--namespace",
        install().replace(", namespace: ns", ""),
        Options {
            namespace: Some("ns".into()),
            ..options()
        },
    );
    let two_ports = edited(|all| {
        second_entry(all, json!({"name": "hook", "namespace": "ns", "port": 444}));
        one(all, "Service")["spec"]["ports"]
            .list()
            .push(json!({"port": 444}));
    });
    settles(
        "--port",
        two_ports,
        Options {
            port: Some(8443),
            ..options()
        },
    );
    let twins = edited(|all| {
        let mut twin = spec(all)["containers"][0].clone();
        twin["name"] = "twin".into();
        spec(all)["containers"].list().push(twin);
    });
    settles(
        "--container",
        twins,
        Options {
            container: Some("twin".into()),
            ..options()
        },
    );
    let two_secrets = edited(|all| {
        drop_cert_manager(all);
        spec(all)["volumes"]
            .list()
            .push(json!({"name": "more", "secret": {"secretName": "more-certs"}}));
        spec(all)["containers"][0]["volumeMounts"]
            .list()
            .push(json!({"name": "more", "mountPath": "/more"}));
    });
    settles(
        "--secret",
        two_secrets,
        Options {
            secret: Some("serving-cert".into()),
            ..options()
        },
    );
}

#[test]
fn the_policy_leaves_alone_what_the_applications_own_roles_grant() {
    let guarded = |role: &str| {
        let text = edited(|all| {
            all.push(json!({"apiVersion": "v1", "kind": "Role", "metadata": {"name": "app"},
                "rules": [{"apiGroups": [""], "resources": ["pods"], "resourceNames": ["x"], "verbs": ["update"]}]}));
            all.push(json!({"apiVersion": "v1", "kind": "RoleBinding", "metadata": {"name": "app"},
                "roleRef": {"kind": "Role", "name": role}, "subjects": [{"kind": "ServiceAccount", "name": "hook"}]}));
        });
        let all = objects(&convert(&text, &options()).0);
        let rules = all
            .iter()
            .flat_map(|it| it["spec"]["matchConstraints"]["resourceRules"].items());
        rules
            .map(|rule| rule["resources"][0].text())
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(
        [guarded("app"), guarded("unknown")],
        [
            "secrets leases validatingwebhookconfigurations deployments",
            ""
        ]
    );
}

#[test]
fn a_refusal_prints_nothing_unless_forced_and_a_warning_is_fatal_when_strict() {
    let broken = edited(|all| {
        one(all, "ValidatingWebhookConfiguration")["webhooks"][0] = json!({
            "clientConfig": {"service": {"name": "hook", "namespace": "ns"}},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["secrets"]}],
        })
    });
    assert!(refusal(&broken, &options()).contains("fails closed on the webhook's own Secrets"));
    let (_, notes) = convert(
        &broken,
        &Options {
            caution: Caution::Force,
            ..options()
        },
    );
    assert!(notes.contains("does not work until you mend this"));

    let strict = Options {
        caution: Caution::Strict,
        ..options()
    };
    let doubtful = edited(|all| all.retain(|it| it.kind() != "ServiceAccount"));
    assert!(
        convert(&doubtful, &options())
            .1
            .contains("Warnings:\n  service account hook is not in the input")
    );
    assert!(refusal(&doubtful, &strict).contains("service account hook"));
    convert(&install(), &strict);
}

#[test]
fn flags_of_run_reach_the_sidecar_and_its_roles_also_on_a_second_run() {
    let late = edited(|all| all.retain(|it| it.kind() != "ValidatingWebhookConfiguration"));
    let mut named = Options {
        services: vec!["hook".into()],
        ..with_flags(&[])
    };
    assert!(refusal(&late, &named).contains("name each with --validating"));
    named.run = with_flags(&[
        ("validating", "late"),
        ("health-addr", ":7000"),
        ("settle", "9s"),
    ])
    .run;
    let output = convert(&late, &named).0;
    assert!(
        ["--validating=late", "\"port\": 7000", "--settle=9s"]
            .iter()
            .all(|it| output.contains(it))
    );
    assert_eq!(
        one(&mut objects(&output), "ClusterRole")["rules"][0]["resourceNames"],
        json!(["late"])
    );

    named.run = with_flags(&[("validating", "later"), ("settle", "8s")]).run;
    named.limits = Amounts::parse("limits", &["memory=8Mi".into()]).unwrap();
    let again = convert(&output, &named).0;
    let flags = sidecars(&again).remove(0);
    assert_eq!(
        (flags.text("validating"), flags.text("settle")),
        (Some("late,later"), Some("8s"))
    );
    assert_eq!(
        spec(&mut objects(&again))["initContainers"][0]["resources"]["requests"]["memory"],
        "8Mi"
    );
}

#[test]
fn the_controller_gets_a_label_and_annotations_and_no_pod_changes() {
    let (output, notes) = convert(
        &install(),
        &Options {
            controller: true,
            ..options()
        },
    );
    let (mut before, mut after) = (objects(&install()), objects(&output));
    assert_eq!(
        one(&mut after, "Deployment"),
        one(&mut before, "Deployment")
    );
    assert_eq!(names(&after).len(), after.len());
    let metadata = &one(&mut after, "Service")["metadata"];
    assert_eq!(metadata["labels"]["certkeel.io/managed"], "true");
    let expected = json!({"certkeel.io/adopt": "true", "certkeel.io/key-encoding": "pkcs1",
        "certkeel.io/key-type": "rsa-2048", "certkeel.io/secret": "serving-cert"});
    assert_eq!(metadata["annotations"], expected);
    let first = notes
        .split("before you apply")
        .nth(1)
        .unwrap()
        .split("Once the")
        .next()
        .unwrap();
    assert!(
        first.contains("certificate.cert-manager.io/serving")
            && first.contains("certkeel.io/services=hook")
    );
    assert!(!output.contains("cert-manager.io") && !notes.contains("secret/serving-cert"));
}
