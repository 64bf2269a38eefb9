//! Meshes, quotas, host ports and stopping.

use super::*;

fn pod_after(edit: impl FnOnce(&mut Vec<Value>)) -> Value {
    pod_spec(&mut objects(&convert(&edited_install(edit), &options()).0)).take()
}

#[test]
fn the_sidecar_starts_after_a_native_proxy_and_any_other_proxy_is_refused() {
    let inits = json!([{"name": "rules"}, {"name": "mesh-proxy", "restartPolicy": "Always"}, {"name": "migrate"}]);
    assert_eq!(
        pod_after(|all| pod_spec(all)["initContainers"] = inits)["initContainers"][2]["name"],
        "certkeel"
    );
    let classic = edited_install(|all| {
        pod_spec(all)["containers"]
            .list()
            .push(json!({"name": "istio-proxy"}))
    });
    assert!(refusal(&classic, &options()).contains("--controller"));
    convert(
        &classic,
        &Options {
            controller: true,
            ..options()
        },
    );

    // Gives `None` if the input is refused.
    let warns = |annotations: Value| {
        let text = edited_install(|all| {
            all.push(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "ns", "labels": {"istio-injection": "enabled"}}}));
            first_of_kind(all, "Deployment")["spec"]["template"]["metadata"]["annotations"] =
                annotations;
        });
        inject(text.as_bytes(), &options())
            .ok()
            .map(|(_, notes)| notes.render().contains("Warnings"))
    };
    let native = |value: &str| json!({"sidecar.istio.io/nativeSidecar": value});
    assert_eq!(warns(json!({})), Some(true));
    assert_eq!(warns(native("true")), Some(false));
    assert_eq!(warns(native("false")), None);
    assert_eq!(
        warns(json!({"sidecar.istio.io/inject": "false"})),
        Some(false)
    );
}

#[test]
fn the_pod_stays_within_its_quota_and_keeps_its_class() {
    let beside = |kind: &str, spec: Value| {
        let object =
            json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": "a"}, "spec": spec});
        pod_after(|all| all.push(object))["initContainers"][0]["resources"].take()
    };
    assert_eq!(
        beside("ResourceQuota", json!({"hard": {"pods": 9}}))["limits"],
        json!({"memory": "64Mi"})
    );
    assert_eq!(
        beside("ResourceQuota", json!({"hard": {"limits.cpu": 4}}))["limits"]["cpu"],
        "100m"
    );
    let range =
        json!({"limits": [{"type": "Container", "min": {"cpu": 0.2}, "max": {"memory": "50M"}}]});
    assert_eq!(
        beside("LimitRange", range),
        json!({"requests": {"cpu": 0.2, "memory": "16Mi"}, "limits": {"memory": "50M"}})
    );

    let exact = json!({"requests": {"cpu": "500m"}, "limits": {"cpu": 0.5, "memory": "1Gi"}});
    let guaranteed =
        pod_after(|all| pod_spec(all)["containers"][0]["resources"] = exact)["initContainers"][0]["resources"].take();
    assert_eq!(guaranteed["requests"], guaranteed["limits"]);
    assert_eq!(guaranteed["limits"]["cpu"], "100m");
}

#[test]
fn webhooks_on_the_hosts_network_get_different_ports_even_in_separate_runs() {
    let port = |name: &str| {
        let text = edited_install(|all| pod_spec(all)["hostNetwork"] = true.into())
            .replace("\"hook\"", name);
        sidecars(&convert(&text, &options()).0)[0]
            .text("health-addr")
            .unwrap()
            .to_owned()
    };
    assert_ne!(port("\"a\""), port("\"b\""));
}

#[test]
fn a_container_without_a_stop_delay_gets_one_that_fits_its_grace_period() {
    let pod = pod_after(|all| {
        pod_spec(all)["containers"][0].take_out("", "lifecycle");
        pod_spec(all)["terminationGracePeriodSeconds"] = 0.into();
    });
    assert_eq!(
        pod["containers"][0]["lifecycle"],
        json!({"preStop": {"sleep": {"seconds": 3}}})
    );
    assert_eq!(pod["terminationGracePeriodSeconds"], 4);
    assert!(pod_after(|_| {})["containers"][0]["lifecycle"]["preStop"]["exec"].is_object());
}
