//! What a replica costs with the usual number of replicas and targets, and with ten times as many.
//! The replicas are local processes of the example webhook.

use std::time::Instant;

use crate::{Row, memory, pause, row, seconds_until, support::*};

/// Starts `count` replicas, and waits until each has loaded its leaf. Each has a Pod object to
/// report on, on a node without a kubelet.
pub fn start(hook: &TestWebhook, count: usize) -> Vec<Process> {
    let mut objects = hook.manifests();
    objects.retain(|object| object["kind"] != "Deployment");
    // The policy lets only a Pod's own token annotate it. Local processes have no such token, so
    // remove the rule for Pods.
    let guarded = &mut find_kind(&mut objects, "ValidatingAdmissionPolicy")["spec"]["matchConstraints"]
        ["resourceRules"];
    guarded
        .as_array_mut()
        .unwrap()
        .retain(|rule| rule["resources"][0] != "pods");
    apply(&objects);
    for crd in &hook.extra_objects {
        enlarge(crd);
    }
    // The error is ignored, because an earlier section may have created the node.
    let _ = call(
        "POST",
        "/api/v1/nodes",
        Some(&json!({"metadata": {"name": "nowhere"}})),
    );
    let crds: Vec<&str> = hook.extra_objects.iter().map(name).collect();
    let replica = |index: usize| {
        let pod = format!("replica-{index}");
        let mut command = built_program("examples/webhook");
        create(&hook.path("pods"), &pod_on_no_kubelet(&pod, "hook"));
        command
            .env("POD_NAME", pod)
            .env("CERTKEEL_SETTLE", "2s")
            .env("CERTKEEL_CRD", crds.join(","));
        hook.start_as_replica(command.env("WEBHOOK_ADDR", format!("127.0.0.1:{}", free_port())))
            .process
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

/// Schema properties of about 500 KB, which is more than `kubectl apply` can store in its
/// annotation.
pub fn large_schema() -> Value {
    let field = json!({"type": "string", "description": "x".repeat(1000)});
    (0..480)
        .map(|index| (format!("field{index}"), field.clone()))
        .collect()
}

/// Patches `large_schema` into a CRD that exists.
fn enlarge(crd: &Value) {
    let pointer = "/spec/versions/0/schema/openAPIV3Schema/properties";
    let step = json!({"op": "add", "path": pointer, "value": large_schema()});
    let path = format!("{CRDS}/{}", name(crd));
    let stored = patch(&path, json!([step]));
    assert!(stored.to_string().len() > 500_000);
}

/// A Pod on a node without a kubelet. It has no grace period, because nothing would confirm its
/// end, and its namespace could never be deleted.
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

/// Rotates the CA once. Describes the leader's memory, the idle requests a minute, and the
/// rotation's writes and reads.
pub fn measure(hook: &TestWebhook, replicas: &[Process]) -> String {
    let rotation_requests = || {
        hook.audit_log()
            .into_iter()
            .filter(|entry| !matches!(text(&entry["objectRef"]["resource"]), "leases" | "events"))
            .collect::<Vec<_>>()
    };
    let before = rotation_requests().len();
    hook.certkeel("rotate --ca --wait --timeout 15m")
        .expect_success();
    pause(3.0);
    let requests = rotation_requests().split_off(before);
    let writes = requests
        .iter()
        .filter(|request| request["verb"] == "patch")
        .count();
    let before_idle = hook.audit_log().len();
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
        3 * (hook.audit_log().len() - before_idle),
        requests.len() - writes
    )
}

fn scale_row(figure: String, measured: String) -> Row {
    row(&figure, measured, "", "")
}

/// Measures 5 and 50 replicas.
pub fn replicas() -> Vec<Row> {
    let measure_with = |count: usize| {
        let hook = TestWebhook::new("replicas", Mode::Sidecar, 1, "");
        scale_row(
            format!("{count} replicas: leader's memory; requests a minute; one CA rotation"),
            measure(&hook, &start(&hook, count)),
        )
    };
    vec![measure_with(5), measure_with(50)]
}

/// Measures one replica with 20 and with 200 large CRDs as its targets.
pub fn targets() -> Vec<Row> {
    let mut rows = Vec::new();
    for count in [20, 200] {
        let mut hook = TestWebhook::new("crds", Mode::Sidecar, 1, "");
        hook.extra_objects = (0..count)
            .map(|index| hook.crd(&format!("thing{index}s"), Conversion::Webhook))
            .collect();
        let replicas = start(&hook, 1);
        rows.push(scale_row(
            format!("1 replica, {count} CRDs of 500 KB as targets"),
            measure(&hook, &replicas),
        ));
    }
    rows
}
