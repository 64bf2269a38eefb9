//! Foreign Secrets: serving Secrets that something other than certkeel has written.

use crate::support::*;

#[test]
fn what_certkeel_cannot_use_is_left_untouched_with_a_warning() {
    for flaw in ["rsa-1024", "encrypted", "mismatched"] {
        let hook = TestWebhook::new(flaw, Mode::Sidecar, 1, "");
        let ca = new_ca("/CN=ca", P256, None);
        let key_options = if flaw == "rsa-1024" {
            "-newkey rsa:1024"
        } else {
            P256
        };
        let leaf = ca.issue_leaf("/CN=leaf", &hook.host(), key_options);
        let key = match flaw {
            "encrypted" => {
                run_line("openssl pkey -aes256 -passout pass:secret", &leaf.key).expect_success()
            }
            "mismatched" => ca.key,
            _ => leaf.key,
        };
        hook.put_secret("hook-tls", &[("tls.crt", &leaf.cert), ("tls.key", &key)]);
        let before = get(&hook.path("secrets/hook-tls"));
        hook.install_without_pods(None);
        let _replica = hook.start_local("run");
        assert!(
            hook.wait_until_degraded("ForeignSecret")
                .contains("--adopt")
        );
        hook.wait_for_doctor_finding("ForeignSecret");
        assert_eq!(get(&hook.path("secrets/hook-tls")), before);
    }
}

#[test]
fn a_charts_empty_secret_keeps_its_label_and_gets_it_back_from_da3bfa1() {
    for starts_with_da3bfa1 in [false, true] {
        let hook = TestWebhook::new("chart", Mode::Sidecar, 1, "");
        let metadata = json!({
            "name": "hook-tls",
            "namespace": hook.ns,
            "labels": {"app.kubernetes.io/managed-by": "Helm"},
            "annotations": {"meta.helm.sh/release-name": "hook"},
        });
        let secret =
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata}).to_string();
        let apply_as_helm = || {
            run_line(
                "kubectl apply --server-side --field-manager helm --validate=false -f -",
                &secret,
            )
        };
        apply_as_helm().expect_success();
        hook.install_without_pods(None);

        // da3bfa1 overwrites the `managed-by` label, so Helm's next apply conflicts. This build has
        // to give the label back.
        if starts_with_da3bfa1 {
            let mut da3bfa1 = built_program("../released/da3bfa1/certkeel");
            let exit_code = hook.start_as_replica(da3bfa1.arg("ensure")).process.wait();
            assert_eq!(exit_code, 0);
            assert!(apply_as_helm().stderr.contains("conflict"));
        }
        let _replica = hook.start_local("run");
        wait_until("a leaf, and an upgrade without a conflict", || {
            hook.leaf().is_some() && apply_as_helm().code == 0
        });
        let leaf = hook.leaf();
        hook.certkeel("rotate").expect_success();
        wait_until("the renewal", || hook.leaf() != leaf);
        apply_as_helm().expect_success();
    }
}

#[test]
fn a_rival_rotator_is_named_and_rotate_does_not_take_its_work_for_ours() {
    let hook = TestWebhook::running("rotator", Mode::Sidecar, 1, "--settle=20s");
    let mut rotate = Process::start(built_program("certkeel").args([
        "rotate",
        "--ca",
        "--wait",
        "--service=hook",
        "-n",
        &hook.ns,
    ]));
    rotate.wait_for_log("requested");
    let ca = new_ca("/CN=rival", P256, None);
    let leaf = ca.issue_leaf("/CN=leaf", &hook.host(), P256);
    hook.put_leaf("hook-tls", &leaf, &ca);
    assert_eq!(rotate.wait(), 1);
    assert!(
        rotate.log().contains("something else has replaced") && !rotate.log().contains("Done.")
    );
    hook.wait_for_doctor_finding("RivalIssuer");
}

#[test]
fn status_says_what_it_cannot_find_and_accepts_a_webhook_that_another_tool_manages() {
    let hook = TestWebhook::new("theirs", Mode::Bare, 1, "");
    assert!(
        hook.certkeel("status")
            .stderr
            .contains("Service hook does not exist")
    );
    assert!(
        run_line("certkeel status --service hook -n nowhere", "")
            .stderr
            .contains("namespace nowhere does not exist")
    );
    let ca = new_ca("/CN=ca", P256, None);
    let leaf = ca.issue_leaf("/CN=leaf", &hook.host(), P256);
    hook.put_leaf("hook-tls", &leaf, &ca);
    apply(&hook.manifests());
    hook.set_bundle(&ca.cert);
    hook.wait_until_admitting();
    let report = hook.certkeel("status").expect_success();
    assert!(
        report.contains("another tool") && !report.contains("nothing is rotated"),
        "{report}"
    );
}
