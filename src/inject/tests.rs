use serde_json::{Value, json};

use super::*;

const INSTALL: &str = include_str!("../../tests/fixtures/cert-manager.yaml");

fn install() -> String {
    INSTALL.replace("NAMESPACE", "ns")
}

fn options() -> Options {
    Options { image: "certkeel:1".into(), ..Options::default() }
}

fn objects(text: &str) -> Vec<Value> {
    let stream = stream::read(text.as_bytes()).unwrap();
    Manifests::of(&stream).all().map(|(_, object)| object.clone()).collect()
}

fn as_text(objects: &[Value]) -> String {
    objects.iter().map(|object| format!("{object}\n")).collect()
}

fn one<'a>(objects: &'a mut [Value], kind: &str) -> &'a mut Value {
    objects.iter_mut().find(|object| object.kind() == kind).unwrap()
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
    objects.iter().map(|it| format!("{} {}", it.kind(), it.name())).filter(|it| !it.contains("certkeel")).collect()
}

#[test]
fn a_cert_manager_chain_goes_and_untouched_documents_stay_byte_for_byte() {
    let (output, notes) = convert(&install(), &options());
    assert!(
        output.starts_with(install().split("---\n# The webhook").next().unwrap())
            && output.contains("# The webhook itself.")
    );
    assert!(!output.contains("cert-manager.io") && !output.contains("serving-cert") && !output.contains("--adopt"));
    assert!(notes.contains("-n ns certificate.cert-manager.io/root") && notes.contains("-n ns secret/serving-cert"));
    let mut all = objects(&output);
    let spec = spec(&mut all);
    assert_eq!(spec["volumes"][0]["secret"]["defaultMode"], 0o444);
    assert_eq!(
        (&spec["automountServiceAccountToken"], &spec["volumes"][0]["secret"]["optional"]),
        (&json!(false), &json!(true))
    );
    assert!(
        output.contains("value: \"on\"") && output.contains("--health-addr=:9798") && !output.contains("--cert-name")
    );
}

#[test]
fn every_form_of_the_same_input_gives_the_same_objects() {
    let sorted = |text: &str| {
        objects(&convert(text, &options()).0).iter().map(Value::to_string).collect::<std::collections::BTreeSet<_>>()
    };
    let (yaml, all) = (install(), objects(&install()));
    let list = json!({"apiVersion": "v1", "kind": "List", "items": all});
    for form in [
        format!("\u{feff}{}", yaml.replace('\n', "\r\n")),
        format!("---\n---\n# only a comment\n--- # another\n{}\n...\n---", yaml.trim_end()),
        as_text(&all),
        format!("\u{feff}{list:#}"),
        serde_saphyr::to_string(&list).unwrap(),
        as_text(&all).replace("}\n{", "}\n---\n{"),
    ] {
        assert_eq!(sorted(&form), sorted(&yaml));
    }
}

#[test]
fn strings_that_look_like_something_else_stay_strings() {
    let odd = [
        "y",
        "No",
        "0755",
        "1e3",
        "1_000",
        "0x1F",
        "~",
        "null",
        "12:30",
        "2001-01-01",
        "a: b",
        " x",
        "x\n\n",
        "#",
        "",
        "<<",
        "=",
        ".5",
        "0o7",
        "\t",
    ];
    let mut all = objects(&install());
    spec(&mut all)["containers"][0]["command"] = json!(odd);
    let output = convert(&as_text(&all).replace("}\n{", "}\n---\n{"), &options()).0;
    assert_eq!(spec(&mut objects(&output))["containers"][0]["command"], json!(odd));
    for word in ["y", "No", "0755", "1e3", "1_000", "0x1F", ".5", "0o7"] {
        assert!(!output.contains(&format!("- {word}\n")), "kubectl would not read {word} as a string");
    }
}

#[test]
fn what_something_else_uses_stays() {
    let text = edited(|all| {
        all.push(json!({"apiVersion": "cert-manager.io/v1", "kind": "Certificate", "metadata": {"name": "metrics"},
            "spec": {"secretName": "metrics", "issuerRef": {"name": "root"}}}));
    });
    let kept = names(&objects(&convert(&text, &options()).0));
    assert_eq!(
        kept[3..7],
        ["Issuer self-signed", "Certificate root", "Issuer root", "ValidatingWebhookConfiguration ns"]
    );
}

#[test]
fn certgen_goes_with_its_own_rbac_and_leaves_its_failure_policy_and_key_names() {
    let text = edited(|all| {
        all.retain(|it| !it["apiVersion"].text().starts_with("cert-manager"));
        let job = |name: &str, args: Value| {
            json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name},
            "spec": {"template": {"spec": {"serviceAccountName": "gen", "containers": [{"args": args}]}}}})
        };
        let rbac = |kind: &str, name: &str| json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": kind, "metadata": {"name": name}});
        let mut binding = rbac("ClusterRoleBinding", "ns");
        binding["roleRef"] = json!({"kind": "ClusterRole", "name": "ns"});
        binding["subjects"] = json!([{"kind": "ServiceAccount", "name": "gen", "namespace": "ns"}]);
        all.extend([
            job("make", json!(["create", "--host=hook,hook.ns.svc", "--secret-name", "serving-cert"])),
            job(
                "fix",
                json!(["patch", "--webhook-name=ns", "--secret-name=serving-cert", "--patch-failure-policy=Ignore"]),
            ),
            json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "gen"}}),
            binding,
            rbac("ClusterRole", "ns"),
            rbac("ClusterRole", "gen"),
        ]);
    });
    let output = convert(&text, &options()).0;
    assert_eq!(names(&objects(&output))[3..], ["ValidatingWebhookConfiguration ns", "ClusterRole gen"]);
    assert!(
        ["--adopt", "--secret=serving-cert", "--cert-name=cert", "\"Ignore\""].iter().all(|it| output.contains(it))
    );
}

#[test]
fn a_known_rotator_is_switched_off_and_a_second_service_costs_the_readiness_probe() {
    let text = edited(|all| {
        spec(all)["containers"][0]["image"] = "example.com:5000/gatekeeper:v3".into();
        all.push(json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "public"}, "spec": {"selector": {"app": "hook"}}}));
    });
    let output = convert(&text, &options()).0;
    assert!(
        output.contains("--disable-cert-rotation") && output.contains("--client-auth") && !output.contains("/readyz")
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
        let rules = all.iter().flat_map(|it| it["spec"]["matchConstraints"]["resourceRules"].items());
        rules.map(|rule| rule["resources"][0].text()).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(
        [guarded("app"), guarded("unknown")],
        ["secrets leases validatingwebhookconfigurations deployments", ""]
    );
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
    let two_services = edited(|all| {
        second_entry(all, json!({"name": "other", "namespace": "ns"}));
        all.push(json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "other"}}));
    });
    settles("--service", two_services, Options { service: Some("hook".into()), ..options() });
    settles(
        "--namespace",
        install().replace(", namespace: ns", ""),
        Options { namespace: Some("ns".into()), ..options() },
    );
    let two_ports = edited(|all| {
        second_entry(all, json!({"name": "hook", "namespace": "ns", "port": 444}));
        one(all, "Service")["spec"]["ports"].list().push(json!({"port": 444}));
    });
    settles("--port", two_ports, Options { port: Some(8443), ..options() });
    let twins = edited(|all| {
        let mut twin = spec(all)["containers"][0].clone();
        twin["name"] = "twin".into();
        spec(all)["containers"].list().push(twin);
    });
    settles("--container", twins, Options { container: Some("twin".into()), ..options() });
    let two_secrets = edited(|all| {
        all.retain(|it| it.kind() != "Certificate");
        spec(all)["volumes"].list().push(json!({"name": "more", "secret": {"secretName": "more-certs"}}));
        spec(all)["containers"][0]["volumeMounts"].list().push(json!({"name": "more", "mountPath": "/more"}));
    });
    settles("--secret", two_secrets, Options { secret: Some("serving-cert".into()), ..options() });
}

#[test]
fn a_container_with_no_certificate_gets_a_volume_where_its_flags_look() {
    let text = edited(|all| {
        all.retain(|it| it.kind() != "Certificate");
        spec(all)["volumes"] = json!([{"name": "certs", "emptyDir": {}}]);
    });
    let (output, notes) = convert(&text, &options());
    let mounts = spec(&mut objects(&output))["containers"][0]["volumeMounts"].take();
    assert_eq!(mounts, json!([{"name": "certkeel-tls", "mountPath": "/certs", "readOnly": true}]));
    assert!(output.contains("--key-name=server-key.pem") && notes.contains("mounted no certificate"));
}

#[test]
fn the_volume_does_not_take_the_place_of_tmp() {
    let text = edited(|all| {
        all.retain(|it| it.kind() != "Certificate");
        spec(all)["volumes"] = json!([{"name": "tmp", "emptyDir": {}}]);
        spec(all)["containers"][0]["volumeMounts"] = json!([{"name": "tmp", "mountPath": "/tmp"}]);
        spec(all)["containers"][0]["args"] = json!(["--cert-dir=/tmp"]);
    });
    let mounts = spec(&mut objects(&convert(&text, &options()).0))["containers"][0]["volumeMounts"].take();
    assert_eq!((&mounts[0]["name"], &mounts[1]["name"]), (&json!("tmp"), &json!("certkeel-tls")));
}

#[test]
fn pods_that_only_share_the_labels_get_no_sidecar() {
    let pod = |name: &str, restart: &str| {
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": {"app": "hook"}},
            "spec": {"restartPolicy": restart, "containers": [{"name": "other"}]}})
    };
    let pods = [pod("test", "Never"), pod("worker", "Always")];
    let (output, notes) = convert(&edited(|all| all.extend(pods.clone())), &options());
    assert!(objects(&output).ends_with(&pods));
    assert!(notes.contains("also selects Pod worker") && !notes.contains("Pod test"), "{notes}");
}

#[test]
fn a_secret_that_another_webhook_shares_keeps_its_issuer() {
    let mut theirs = Vec::new();
    let text = edited(|all| {
        let twin = |it: &Value| serde_json::from_str(&it.to_string().replace("\"hook\"", "\"other\"")).unwrap();
        theirs = ["Service", "Deployment", "ValidatingWebhookConfiguration"].map(|kind| twin(one(all, kind))).into();
        one(&mut theirs, "ValidatingWebhookConfiguration")["metadata"]["name"] = "other".into();
        all.extend(theirs.clone());
        theirs.extend(all.iter().filter(|it| it["apiVersion"] == "cert-manager.io/v1").cloned());
    });
    let (output, notes) = convert(&text, &Options { service: Some("hook".into()), ..options() });
    let mut all = objects(&output);
    assert!(theirs.iter().all(|it| all.contains(it)) && notes.contains("also serves Service other"));
    let spec = spec(&mut all);
    let mounted = crate::objects::tls_files::mounts(spec, &spec["containers"][0]);
    assert_eq!(mounted.iter().map(|it| &*it.secret).collect::<Vec<_>>(), ["hook-tls"]);
}

#[test]
fn an_application_that_may_write_its_targets_is_suspected_of_a_rotator() {
    let text = edited(|all| {
        all.push(json!({"apiVersion": "v1", "kind": "ClusterRoleBinding", "metadata": {"name": "app"},
            "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"}, "subjects": [{"kind": "ServiceAccount", "name": "hook"}]}));
    });
    let suspected = |text: &str| convert(text, &options()).1.contains("if it has a rotator");
    assert_eq!([suspected(&text), suspected(&install())], [true, false]);
}

#[test]
fn a_placeholder_bundle_goes_with_a_warning() {
    let text = edited(|all| {
        one(all, "ValidatingWebhookConfiguration")["webhooks"][0]["clientConfig"]["caBundle"] = "Cg==".into();
    });
    let (output, notes) = convert(&text, &options());
    assert!(!output.contains("Cg==") && notes.contains("set-last-applied"));
}

#[test]
fn malformed_and_runaway_input_is_refused_with_its_place() {
    let head = "apiVersion: v1\nkind: A\n---\napiVersion: v1\nkind: B\n";
    let laughs: String = (1..12).map(|n| format!("a{n}: &a{n} [{}]\n", format!("*a{}, ", n - 1).repeat(9))).collect();
    let long_laughs = format!("a: &a {}\nb: [{}]\n", "x".repeat(1 << 20), "*a,".repeat(20_000));
    let quoted_port = json!({"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService",
        "metadata": {"name": "a"}, "spec": {"service": {"port": "443"}}});
    let quoted_port = json!({"apiVersion": "v1", "kind": "List", "items": [quoted_port]}).to_string();
    for (text, place) in [
        (format!("{head}data: {{a: [}}\n"), "document 2, line 6"),
        (format!("{head}---\njust words\n"), "document 3, line 7"),
        ("{\"apiVersion\": \"v1\",\n\"kind\" 1}".into(), "document 1, line 2"),
        (head.replace('\n', "\r"), "line 1 ends in a lone CR"),
        ("# nothing\n---\n".into(), "the input holds no objects"),
        (quoted_port, "document 1, line 1: APIService a has a malformed entry"),
        (format!("{head}a0: &a0 x\n{laughs}"), "document 2"),
        (format!("{head}{long_laughs}"), "document 2"),
        (format!("{head}a: {}", "[".repeat(100_000)), "document 2"),
    ] {
        let message =
            std::thread::Builder::new().stack_size(8 << 20).spawn(move || inject(text.as_bytes(), &options()).err());
        let message = message.unwrap().join().unwrap().unwrap().to_string();
        assert!(message.starts_with(place), "{message}");
    }
}

#[test]
fn no_field_of_the_wrong_type_causes_a_panic() {
    fn pointers(value: &Value, at: String, found: &mut Vec<String>) {
        value
            .as_object()
            .into_iter()
            .flatten()
            .for_each(|(key, it)| pointers(it, format!("{at}/{}", key.replace('/', "~1")), found));
        value.items().iter().enumerate().for_each(|(index, it)| pointers(it, format!("{at}/{index}"), found));
        found.push(at);
    }
    let (all, mut places, mut converted) = (json!(objects(&install())), Vec::new(), 0);
    pointers(&all, String::new(), &mut places);
    for (place, wrong) in
        places.iter().flat_map(|place| [json!(null), json!("x"), json!([7])].map(|wrong| (place, wrong)))
    {
        let mut all = all.clone();
        *all.pointer_mut(place).unwrap() = wrong;
        converted +=
            usize::from(inject(as_text(all.items()).as_bytes(), &Options { no_policy: true, ..options() }).is_ok());
    }
    assert!(converted > places.len(), "most fields do not matter");
}
