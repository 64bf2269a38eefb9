//! `config/`, the chart and the docs against their one source, which is what the binary prints. It needs no root.

use std::{
    collections::BTreeSet,
    io::Write,
    process::{Command, Stdio},
};

use serde_json::{Value, json};

fn output(command: &mut Command, input: &str) -> String {
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    child
        .stdin
        .take()
        .unwrap()
        .write_all(input.as_bytes())
        .unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}

fn certkeel(line: &str, input: &str) -> String {
    output(
        Command::new(env!("CARGO_BIN_EXE_certkeel"))
            .env_clear()
            .args(line.split(' ')),
        input,
    )
}

fn helm(line: &str) -> Vec<Value> {
    objects(&output(
        Command::new("tests/lab/lab")
            .args(["tool", "helm"])
            .args(line.split(' ')),
        "",
    ))
}

fn read(path: &str) -> String {
    std::fs::read_to_string(path).unwrap()
}

fn objects(yaml: &str) -> Vec<Value> {
    yaml.split("---\n")
        .filter_map(|text| serde_saphyr::from_str::<Option<Value>>(text).unwrap())
        .collect()
}

fn find<'a>(objects: &'a [Value], kind: &str) -> &'a Value {
    objects
        .iter()
        .find(|object| object["kind"] == kind)
        .unwrap_or_else(|| panic!("no {kind}"))
}

fn pod(objects: &[Value]) -> &Value {
    &find(objects, "Deployment")["spec"]["template"]["spec"]
}

/// What `inject` makes of the example, as if that were a webhook with no certkeel.
fn source() -> Vec<Value> {
    let mut plain =
        objects(&(read("config/base/workload.yaml") + "---\n" + &read("config/base/hooks.yaml")));
    let deployment = plain
        .iter_mut()
        .find(|object| object["kind"] == "Deployment")
        .unwrap();
    deployment["spec"]["template"]["spec"]["containers"] = json!([{
        "name": "webhook", "ports": [{"name": "https", "containerPort": 8443}],
        "volumeMounts": [{"name": "certs", "mountPath": "/certs"}],
    }]);
    let input: Vec<String> = plain
        .iter()
        .map(|object| format!("---\n{object}\n"))
        .collect();
    objects(&certkeel("inject --image certkeel:0.2.0", &input.concat()))
}

/// Each single thing that the roles allow.
fn grants(objects: &[Value]) -> BTreeSet<String> {
    let mut grants = BTreeSet::new();
    for role in objects
        .iter()
        .filter(|object| object["kind"].as_str().unwrap().ends_with("Role"))
    {
        for rule in role["rules"].as_array().unwrap() {
            for resource in rule["resources"].as_array().unwrap() {
                let fields = [
                    &role["kind"],
                    &rule["apiGroups"],
                    resource,
                    &rule["resourceNames"],
                    &rule["verbs"],
                ];
                grants.insert(json!(fields).to_string());
            }
        }
    }
    grants
}

#[track_caller]
fn assert_same_access(copy: &[Value], source: &[Value]) {
    assert_eq!(grants(copy), grants(source));
    for kind in [
        "RoleBinding",
        "ClusterRoleBinding",
        "ValidatingAdmissionPolicyBinding",
    ] {
        assert_eq!(find(copy, kind), find(source, kind));
    }
    let [copy, source] =
        [copy, source].map(|objects| &find(objects, "ValidatingAdmissionPolicy")["spec"]);
    for field in [
        "matchConditions",
        "variables",
        "validations",
        "failurePolicy",
    ] {
        assert_eq!(copy[field], source[field]);
    }
    let guarded = copy["matchConstraints"]["resourceRules"]
        .as_array()
        .unwrap();
    assert!(
        source["matchConstraints"]["resourceRules"]
            .as_array()
            .unwrap()
            .iter()
            .all(|rule| guarded.contains(rule))
    );
}

#[track_caller]
fn assert_same_container(copy: &Value, source: &Value, fields: &[&str]) {
    // A probe may give the port by its name.
    let copy: Value = serde_json::from_str(
        &copy
            .to_string()
            .replace(r#""port":"certkeel""#, r#""port":9797"#),
    )
    .unwrap();
    for field in fields {
        assert_eq!(copy[field], source[field], "{field}");
    }
}

const SHARED: [&str; 5] = [
    "startupProbe",
    "readinessProbe",
    "livenessProbe",
    "resources",
    "securityContext",
];

#[test]
fn the_kustomize_base() {
    let files =
        ["rbac", "policy", "workload"].map(|name| read(&format!("config/base/{name}.yaml")));
    // The library never needs a restart.
    let never = source()
        .iter()
        .map(|object| format!("---\n{object}\n"))
        .collect::<String>()
        .replace("after=1h", "after=never");
    let (base, source) = (
        objects(&files.join("---\n")),
        objects(&certkeel("inject --image certkeel:0.2.0", &never)),
    );
    assert_same_access(&base, &source);
    assert_same_container(
        &pod(&base)["containers"][0],
        &pod(&source)["initContainers"][0],
        &SHARED,
    );
}

#[test]
fn the_chart() {
    let values =
        "--set webhook.image=x,adopt=true,validating={example-webhook},mutating={example-webhook}";
    let (chart, source) = (
        helm(&format!(
            "template example-webhook config/chart -n certkeel-example {values}"
        )),
        source(),
    );
    assert_same_access(&chart, &source);
    let [copy, source] = [&chart, &source].map(|objects| &pod(objects)["initContainers"][0]);
    assert_same_container(copy, source, &SHARED);
    assert_same_container(
        copy,
        source,
        &["name", "image", "restartPolicy", "env", "ports"],
    );
    let args = |container: &Value| {
        container["args"]
            .as_array()
            .unwrap()
            .iter()
            .map(Value::to_string)
            .collect::<BTreeSet<_>>()
    };
    assert_eq!(args(copy), args(source));
}

#[test]
fn the_chart_installs_the_controller_that_manifests_prints() {
    for (flags, values) in [
        ("", ""),
        (
            " --namespaces b,a --no-policy",
            ",controller.namespaces={b,a},policy.enabled=false",
        ),
        (
            " --certificates --namespaces a",
            ",controller.certificates=true,controller.namespaces={a}",
        ),
    ] {
        let printed = objects(&certkeel(
            &format!("manifests --image certkeel:0.2.0 -n home{flags}"),
            "",
        ));
        let chart = helm(&format!(
            "template any config/chart -n home --set controller.enabled=true{values}"
        ));
        assert_eq!(
            (chart.len() + 1, &printed[0]["kind"]),
            (printed.len(), &json!("Namespace"))
        );
        printed[1..]
            .iter()
            .for_each(|object| assert!(chart.contains(object), "{object}"));
    }
}

#[test]
fn the_chart_grants_a_restart_only_under_the_policy() {
    for values in ["policy.enabled=false", "policy.except={deployments}"] {
        let chart = json!(helm(&format!(
            "template a config/chart --set webhook.image=x,{values}"
        )));
        let rules = find(chart.as_array().unwrap(), "Role")["rules"]
            .as_array()
            .unwrap();
        assert_eq!(rules.last().unwrap()["verbs"], json!(["list", "watch"]));
        assert!(!chart.to_string().contains("--restart-after"));
    }
}

#[test]
fn the_chart_refuses_wrong_values_and_takes_its_image_in_either_form() {
    for (values, why) in [
        ("validatng={a}", "validatng"),
        ("adopt=true,injectOnly=true", "exclude each other"),
        ("policy.except={pod}", "except"),
        ("image.repo=a", "repo"),
    ] {
        let line = [
            "tool",
            "helm",
            "template",
            "a",
            "config/chart",
            "--set",
            values,
        ];
        let ran = Command::new("tests/lab/lab").args(line).output().unwrap();
        assert!(
            !ran.status.success() && String::from_utf8_lossy(&ran.stderr).contains(why),
            "{values}"
        );
    }
    for (values, image) in [
        ("image=a/b:1", "a/b:1"),
        ("image.repository=a/b", "a/b:0.2.0"),
        ("image.tag=2", "certkeel:2"),
    ] {
        let chart = helm(&format!(
            "template a config/chart --set controller.enabled=true,{values}"
        ));
        assert_eq!(pod(&chart)["containers"][0]["image"], image);
    }
}

#[test]
fn the_chart_monitors_its_own_pods_with_the_shipped_alerts() {
    for mode in ["controller.enabled=true", "webhook.image=x"] {
        let chart = helm(&format!(
            "template a config/chart --set {mode},podMonitor.enabled=true,prometheusRule.enabled=true"
        ));
        assert_eq!(
            find(&chart, "PodMonitor")["spec"]["selector"],
            find(&chart, "Deployment")["spec"]["selector"]
        );
        assert_eq!(
            find(&chart, "PrometheusRule")["spec"],
            objects(&read("config/monitoring/alerts.yaml"))[0]
        );
    }
}

#[test]
fn the_sidecar_in_the_readme() {
    let readme = read("README.md");
    let shown = objects(
        readme
            .split("```yaml\n")
            .nth(1)
            .unwrap()
            .split("```")
            .next()
            .unwrap(),
    )
    .remove(0);
    let fields = ["name", "restartPolicy", "startupProbe"];
    assert_same_container(
        &shown["initContainers"][0],
        &pod(&source())["initContainers"][0],
        &fields,
    );
}

#[test]
fn the_table_of_permissions() {
    let page = read("docs/security.md").to_lowercase();
    let table = page
        .split("## permissions")
        .nth(1)
        .unwrap()
        .split("\n## ")
        .next()
        .unwrap();
    let rows: Vec<Vec<&str>> = table
        .lines()
        .filter(|line| line.starts_with("| "))
        .map(|it| it.split('|').collect())
        .collect();
    let verbs = |text: &str| {
        text.split(|it: char| !it.is_alphabetic())
            .filter(|it| !it.is_empty())
            .map(String::from)
            .collect::<Vec<_>>()
    };
    let documented = |resource: &str| -> BTreeSet<String> {
        rows.iter()
            .filter(|row| row[1].contains(resource))
            .flat_map(|row| verbs(row[3]))
            .collect()
    };
    let source = source();
    let rules = find(&source, "Role")["rules"].as_array().unwrap();
    for resource in rules.iter().map(|rule| &rule["resources"][0]) {
        let granted = rules
            .iter()
            .filter(|rule| rule["resources"][0] == *resource);
        let granted = granted
            .flat_map(|rule| verbs(&rule["verbs"].to_string()))
            .collect();
        assert_eq!(
            documented(resource.as_str().unwrap()),
            granted,
            "{resource}"
        );
    }
    let targets = &find(&source, "ClusterRole")["rules"][0]["verbs"];
    assert_eq!(
        documented("targets"),
        verbs(&targets.to_string()).into_iter().collect()
    );
}

#[test]
fn the_command_reference() {
    let page = read("docs/reference.md");
    let flags_in = |text: &str| -> BTreeSet<String> {
        let words = text.split(|character: char| !character.is_alphanumeric() && character != '-');
        words
            .filter(|word| word.starts_with("--") && !word.starts_with("---"))
            .map(String::from)
            .collect()
    };
    let top = certkeel("--help", "");
    let listed = top
        .split("Commands:\n")
        .nth(1)
        .unwrap()
        .split("\n\n")
        .next()
        .unwrap()
        .lines();
    let mut real = BTreeSet::new();
    for command in listed
        .filter(|line| !line.starts_with("   "))
        .filter_map(|line| line.split_whitespace().next())
    {
        if command == "help" {
            continue;
        }
        assert!(
            page.contains(&format!("| `{command}")),
            "{command} is not in the reference"
        );
        let help = certkeel(&format!("{command} --help"), "")
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ");
        let options = help.split("Examples:").next().unwrap();
        real.extend(flags_in(options));
        for (before, after) in options
            .match_indices("[default: ")
            .map(|(at, _)| options.split_at(at))
        {
            let default = after["[default: ".len()..].split(']').next().unwrap();
            let Some(flag) = before
                .rsplit_once(" <")
                .and_then(|(start, _)| start.rsplit(' ').next())
            else {
                continue;
            };
            let shows = |line: &str| {
                line.contains(&format!("`{flag}`")) && line.contains(&format!("`{default}`"))
            };
            assert!(
                !flag.starts_with("--") || page.lines().any(shows),
                "the default of {flag} is {default}"
            );
        }
    }
    real.remove("--help");
    assert_eq!(flags_in(&page), real);
}
