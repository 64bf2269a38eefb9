//! Beside the released commit: what it stored, what it showed, and an upgrade from it and back.

use crate::support::*;

fn pinned(file: &str) -> String {
    std::fs::read_to_string(format!("tests/released/{file}")).unwrap()
}

/// A stored object, without what tied it to the cluster that it came from.
fn stored(file: &str) -> Value {
    let mut object: Value = serde_json::from_str(&pinned(&format!("stored/{file}.json"))).unwrap();
    let kept = ["name", "labels", "annotations"];
    object["metadata"]
        .as_object_mut()
        .unwrap()
        .retain(|key, _| kept.contains(&key.as_str()));
    object
}

#[track_caller]
fn assert_has_fields(object: &Value, file: &str) {
    for pointer in pinned(file).lines() {
        assert!(
            object.pointer(pointer).is_some(),
            "{pointer} is missing from {object}"
        );
    }
}

#[test]
fn a_rotation_that_the_release_stored_is_finished_and_every_field_series_and_route_is_still_there()
{
    let hook = Hook::new("golden", Form::Sidecar, 1, "");
    hook.install_without_pods(None);
    let mut store = stored("ca-secret");
    store["metadata"]["annotations"]
        .as_object_mut()
        .unwrap()
        .remove("certkeel.io/rotate");
    let next = ders(&decoded(&store["data"]["next.crt"]));
    create(&hook.path("secrets"), &store);
    create(&hook.path("secrets"), &stored("serving-secret"));
    let mut lease = stored("lease");
    let flags = &mut lease["metadata"]["annotations"]["certkeel.io/settings"];
    *flags = text(flags).replace("golden", &hook.ns).into();
    create(hook.lease().strip_suffix("/hook-tls").unwrap(), &lease);
    let mut pod = stored("pod");
    pod["spec"]["serviceAccountName"] = "hook".into();
    pod["spec"]["containers"] = json!([{"name": "c", "image": "none", "imagePullPolicy": "Never"}]);
    pod["spec"]["nodeName"] = "lab".into();
    create(&hook.path("pods"), &pod);
    let silent =
        json!({"metadata": {"name": "silent", "labels": {"app": "hook"}}, "spec": pod["spec"]});
    create(&hook.path("pods"), &silent);

    let mut status = hook.status();
    assert_eq!(
        status["replicas"][0]["serves"],
        status["leaf"]["fingerprint"]
    );
    status["extraCas"]
        .as_array_mut()
        .unwrap()
        .retain(|ca| ca["next"] == false);
    // The stored Lease ran out long ago, which is a problem to show.
    assert_has_fields(&status, "status-fields.txt");

    patch(&hook.lease(), json!({"spec": {"holderIdentity": ""}}));
    let (_replica, health) = hook.local("run");
    until("the stored next CA to be the only one", || {
        hook.bundle() == next && hook.cas() == next
    });
    until("every route", || {
        pinned("routes.txt")
            .lines()
            .all(|route| http_get(&health, route).0 == 200)
    });
    let own: Value = serde_json::from_str(&http_get(&health, "/status").1).unwrap();
    assert_has_fields(&own, "replica-status-fields.txt");
    let page = http_get(&health, "/metrics").1;
    for series in pinned("metrics.txt").lines() {
        assert!(
            metric(&page, series).is_some(),
            "{series} is missing from {page}"
        );
    }
}

#[test]
fn only_the_image_changes_in_mid_rotation_and_changes_back_and_nothing_fails() {
    let hook = Hook::new("upgrade", Form::Sidecar, 2, "");
    let released = |line: &str, input: &str| {
        run(program("../released/certkeel").args(line.split(' ')), input).ok()
    };
    // The release's own RBAC and policy stay for the whole test.
    let manifests = released(
        "inject --image certkeel:released",
        &as_list(&hook.bare_manifests()),
    );
    tool(
        "kubectl apply --validate=false -f -",
        &manifests.replace("--adopt", "--settle=4s"),
    )
    .ok();
    hook.until_admitting();

    let traffic = Traffic::start(&hook);
    for image in ["certkeel:0.2.0", "certkeel:released"] {
        let ca = hook.ca();
        hook.certkeel("rotate --ca").ok();
        until("the new CA in the bundle", || hook.bundle().len() == 2);
        tool(
            &format!(
                "kubectl set image -n {} deployment/hook certkeel={image}",
                hook.ns
            ),
            "",
        )
        .ok();
        hook.until_rolled_out();
        hook.until_replaced(&ca);
        // Each release's commands read what the other's replicas store.
        hook.certkeel("status --wait").ok();
        released(
            &format!("rotate --ca --wait --service hook -n {}", hook.ns),
            "",
        );
        assert_eq!(hook.status()["problems"], json!([]));
    }
    traffic.assert_none_failed();
    assert_eq!(hook.restarts(), 0);
}
