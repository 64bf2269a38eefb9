//! What the controller costs with 100 webhooks.

use std::time::Instant;

use crate::{Row, memory, pause, row, seconds_until, support::*};

const WEBHOOKS: usize = 100;

pub fn controller() -> Vec<Row> {
    let hook = Hook::new("hundred", Form::Bare, 0, "--settle=5s");
    let names: Vec<String> = (0..WEBHOOKS).map(|index| format!("hook-{index}")).collect();
    for name in &names {
        let mut objects = hook.sibling(name);
        let annotations = json!({"certkeel.io/secret": format!("{name}-tls")});
        find(&mut objects, "Service")["metadata"]["annotations"] = annotations;
        // No Pods run, and so no address is needed.
        find(&mut objects, "Service")["spec"]["clusterIP"] = "None".into();
        create(&hook.path("services"), find(&mut objects, "Service"));
        create(VALIDATING, find(&mut objects, "ValidatingWebhookConfiguration"));
    }
    hook.install_controller(2);
    let pid = hook.pid(name(&hook.leading_controller())).unwrap();
    pause(5.0);
    let first = Instant::now();
    for name in &names {
        patch(
            &hook.path(&format!("services/{name}")),
            json!({"metadata": {"labels": {"certkeel.io/managed": "true"}}}),
        );
    }
    let (labelling, last) = (first.elapsed().as_secs_f64(), Instant::now());
    let seconds = seconds_until(last, || {
        pause(0.2);
        list(&hook.path("secrets?fieldSelector=type%3Dkubernetes.io/tls")).len() == WEBHOOKS
    });
    pause(20.0);
    let requests = hook.audit().len();
    pause(60.0);
    let (requests, idle) = (hook.audit().len() - requests, memory(pid, "VmRSS"));

    let before = hook.audit().len();
    let start = Instant::now();
    for index in 0..500 {
        let metadata = json!({"name": format!("unrelated-{index}")});
        create(&hook.path("secrets"), &json!({"metadata": metadata, "stringData": {"a": "b".repeat(4096)}}));
        create(&hook.path("services"), &json!({"metadata": metadata, "spec": {"clusterIP": "None"}}));
        let spec = json!({"schedulerName": "none", "containers": [{"name": "a", "image": "a"}]});
        create(&hook.path("pods"), &json!({"metadata": metadata, "spec": spec}));
    }
    pause((60.0 - start.elapsed().as_secs_f64()).max(0.0));
    let meanwhile = (hook.audit().len() - before) as f64 * 60.0 / start.elapsed().as_secs_f64();
    let crowded = format!("While 500 each of unrelated Secrets, Services and Pods are made: {meanwhile:.0}");
    vec![
        row(
            "From the last of 100 labels to the last certificate",
            format!("{seconds:.1} s"),
            "5 s",
            format!("Labelling took {labelling:.1} s"),
        ),
        row(
            "Leading controller's resident memory",
            format!("{idle:.1} MiB"),
            "20 MiB",
            format!("With the unrelated objects: {:.1} MiB", memory(pid, "VmRSS")),
        ),
        row("Idle API requests a minute, 2 replicas", requests.to_string(), "15", crowded),
    ]
}
