//! What a replica, the controller and `status -A` cost in a cluster that is full of unrelated
//! objects.

use std::time::Instant;

use crate::{
    Row, fleet::Fleet, in_parallel, pause, row, scale, support::*, try_memory, wait_for_idle_cpu,
};

/// Fills the cluster step by step, and measures after each step.
pub fn crowd() -> Vec<Row> {
    let fleet = Fleet::new(100);
    fleet.label_all();
    fleet.wait_until_idle();
    let alone = fleet.memory("VmRSS");

    let hook = TestWebhook::new("crowd", Mode::Sidecar, 1, "");
    let replicas = scale::start(&hook, 1);
    let mut rows = Vec::new();
    for (from, to) in [(0, 1500), (1500, 15000)] {
        add_secrets_and_pods(&hook, from..to);
        let figure = format!("1 replica, {to} unrelated Secrets and {} Pods", to / 15);
        rows.push(row(&figure, scale::measure(&hook, &replicas), "", ""));
    }
    add_services_and_crds(&hook);
    wait_for_idle_cpu();
    let crowded = fleet.memory("VmRSS");
    rows.push(measure_status());

    // Restart the controller, to measure what its first lists cost among all those objects.
    delete(
        &fleet
            .hook
            .path(&format!("pods?labelSelector={CONTROLLER_PODS}")),
    );
    pause(5.0);
    fleet.hook.wait_for_ready_pods(CONTROLLER_PODS, 2);
    fleet.wait_until_idle();
    let restarted = fleet.memory("VmRSS");
    let peak = fleet.memory("VmHWM");
    rows.push(row(
        "Controller's memory, 100 webhooks beside those, 1,000 Services and 200 CRDs of 500 KB",
        format!("{crowded:.1} MiB"),
        "5 MiB more",
        format!("Before they were made: {alone:.1} MiB. Started among them: {restarted:.1} MiB, peak {peak:.1}"),
    ));
    rows
}

/// Creates a Secret for each number, and a Pod for every fifteenth.
fn add_secrets_and_pods(hook: &TestWebhook, numbers: std::ops::Range<usize>) {
    let secrets = hook.path("secrets");
    let pods = hook.path("pods");
    in_parallel(numbers, |index| {
        let name = format!("other-{index}");
        create(
            &secrets,
            &json!({"metadata": {"name": name}, "stringData": {"x": "x".repeat(1000)}}),
        );
        if index % 15 == 0 {
            create(&pods, &scale::pod_on_no_kubelet(&name, "other"));
        }
    });
}

fn add_services_and_crds(hook: &TestWebhook) {
    let services = hook.path("services");
    in_parallel(0..1000, |index| {
        create(
            &services,
            &json!({"metadata": {"name": format!("other-{index}")}, "spec": {"clusterIP": "None"}}),
        );
    });
    for index in 0..200 {
        let mut crd = hook.crd(&format!("thing{index}s"), Conversion::None);
        crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"] =
            scale::large_schema();
        create(CRDS, &crd);
    }
}

/// Measures the time and the peak memory of `certkeel status -A`.
fn measure_status() -> Row {
    let start = Instant::now();
    let mut peak = 0.0;
    let mut status = Process::start(built_program("certkeel").args(["status", "-A"]));
    while status.exit_code().is_none() {
        peak = try_memory(status.pid(), "VmHWM").unwrap_or(peak);
        pause(0.01);
    }
    let seconds = start.elapsed().as_secs_f64();
    assert!(status.log().contains("/hook-99 "), "{}", status.log());

    let start = Instant::now();
    run_line(&format!("kubectl get --raw {CRDS}"), "").expect_success();
    let beside = format!(
        "`kubectl get --raw` of the CRDs alone: {:.1} s",
        start.elapsed().as_secs_f64()
    );
    row(
        "`status -A` on 100 webhooks and those CRDs",
        format!("{seconds:.1} s and {peak:.0} MiB"),
        "3 s and 50 MiB",
        beside,
    )
}
