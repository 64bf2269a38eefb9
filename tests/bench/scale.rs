//! Cost at the usual size and at ten times it. Replicas are local processes of the example.

use std::time::Instant;

use crate::{Row, memory, pause, row, seconds_until, support::*};

/// Each process has a Pod to report on. The Pods are on a node that has no kubelet.
pub fn start(hook: &Hook, count: usize) -> Vec<Process> {
    let mut objects = hook.manifests();
    objects.retain(|object| object["kind"] != "Deployment");
    // The policy lets only a Pod's own token annotate it.
    let guarded = &mut find(&mut objects, "ValidatingAdmissionPolicy")["spec"]["matchConstraints"]
        ["resourceRules"];
    guarded
        .as_array_mut()
        .unwrap()
        .retain(|rule| rule["resources"][0] != "pods");
    apply(&objects);
    hook.extra.iter().for_each(enlarge);
    drop(call(
        "POST",
        "/api/v1/nodes",
        Some(&json!({"metadata": {"name": "nowhere"}})),
    ));
    let crds: Vec<&str> = hook.extra.iter().map(name).collect();
    let replica = |index: usize| {
        let pod = format!("replica-{index}");
        let mut command = program("examples/webhook");
        create(&hook.path("pods"), &pod_on_no_kubelet(&pod, "hook"));
        command
            .env("POD_NAME", pod)
            .env("CERTKEEL_SETTLE", "2s")
            .env("CERTKEEL_CRD", crds.join(","));
        hook.as_replica(command.env("WEBHOOK_ADDR", format!("127.0.0.1:{}", free_port())))
            .0
    };
    let replicas: Vec<Process> = (0..count).map(replica).collect();
    seconds_until(Instant::now(), || {
        replicas
            .iter()
            .all(|replica| replica.log().contains("loaded leaf"))
    });
    pause(6.0);
    replicas
}

/// Properties of 500 KB, which is more than `kubectl apply` can carry.
pub fn large_schema() -> Value {
    let field = json!({"type": "string", "description": "x".repeat(1000)});
    (0..480)
        .map(|index| (format!("field{index}"), field.clone()))
        .collect()
}

fn enlarge(crd: &Value) {
    let place = "/spec/versions/0/schema/openAPIV3Schema/properties";
    let step = json!({"op": "add", "path": place, "value": large_schema()});
    let path = format!("{CRDS}/{}", name(crd));
    let stored = patch(&path, json!([step]));
    assert!(stored.to_string().len() > 500_000);
}

/// It has no grace period. No kubelet would confirm its end, and its namespace would never go.
pub fn pod_on_no_kubelet(name: &str, app: &str) -> Value {
    let spec = json!({
        "nodeName": "nowhere",
        "serviceAccountName": "hook",
        "terminationGracePeriodSeconds": 0,
        "tolerations": [{"operator": "Exists"}],
        "containers": [{"name": "c", "image": "none"}],
    });
    json!({"metadata": {"name": name, "labels": {"app": app}}, "spec": spec})
}

/// One CA rotation, and what it and the leader cost.
pub fn measure(hook: &Hook, replicas: &[Process]) -> String {
    let work = || {
        hook.audit()
            .into_iter()
            .filter(|it| !matches!(text(&it["objectRef"]["resource"]), "leases" | "events"))
            .collect::<Vec<_>>()
    };
    let before = work().len();
    hook.certkeel("rotate --ca --wait --timeout 15m").ok();
    pause(3.0);
    let requests = work().split_off(before);
    let writes = requests.iter().filter(|it| it["verb"] == "patch").count();
    let idle = hook.audit().len();
    pause(20.0);
    let leader = replicas
        .iter()
        .find(|replica| replica.log().contains("holds Lease"))
        .unwrap()
        .pid();
    format!(
        "{:.1} MiB (peak {:.1}); {} idle; {writes} writes and {} reads",
        memory(leader, "VmRSS"),
        memory(leader, "VmHWM"),
        3 * (hook.audit().len() - idle),
        requests.len() - writes
    )
}

fn scale_row(figure: String, measured: String) -> Row {
    row(&figure, measured, "", "")
}

pub fn replicas() -> Vec<Row> {
    let with = |count: usize| {
        let hook = Hook::new("replicas", Form::Sidecar, 1, "");
        scale_row(
            format!("{count} replicas: leader's memory; requests a minute; one CA rotation"),
            measure(&hook, &start(&hook, count)),
        )
    };
    vec![with(5), with(50)]
}

pub fn targets() -> Vec<Row> {
    let mut rows = Vec::new();
    for count in [20, 200] {
        let mut hook = Hook::new("crds", Form::Sidecar, 1, "");
        hook.extra = (0..count)
            .map(|index| hook.crd(&format!("thing{index}s"), true))
            .collect();
        let replicas = start(&hook, 1);
        rows.push(scale_row(
            format!("1 replica, {count} CRDs of 500 KB as targets"),
            measure(&hook, &replicas),
        ));
    }
    rows
}
