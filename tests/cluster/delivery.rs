//! How a leaf gets from the serving Secret to what a replica serves.

use std::{fs, process::Command};

use crate::support::*;

#[test]
fn a_renewal_reaches_every_replica_through_the_volume_without_the_kubelets_own_sync() {
    for mode in [Mode::Library, Mode::Sidecar] {
        let hook = TestWebhook::running("renew", mode, 2, "");
        let traffic = Traffic::start(&hook);
        for _ in 0..3 {
            let before = hook.leaf();
            hook.certkeel("rotate --wait").expect_success();
            assert!(hook.leaf() != before && hook.all_pods_serve(hook.leaf().as_ref()));
        }
        // This bound is not a speed target. The kubelet's own syncs are at least 60 s apart, so
        // three renewals that waited for them would take two minutes. The metric leaves out the
        // handshakes that `--wait` also waits for, which are slow on a busy machine.
        for pod in hook.pods() {
            let page = http_get(&pod_address(&pod, HEALTH_PORT), "/metrics").body;
            let delivery =
                |part: &str| metric(&page, &format!("certkeel_delivery_duration_seconds_{part}"));
            assert_eq!(delivery("count"), Some(3.0));
            assert!(delivery("sum").unwrap() < 60.0, "{page}");
        }
        traffic.assert_none_failed();
        assert_eq!((hook.restarts(), hook.cas().len()), (0, 1));
    }
}

#[test]
fn direct_delivery_writes_the_files_for_a_sidecars_webhook() {
    let hook = TestWebhook::running("direct", Mode::Sidecar, 2, "--delivery=direct");
    let ca = hook.ca();
    let traffic = Traffic::start(&hook);
    hook.certkeel("rotate --ca --wait").expect_success();
    hook.wait_until_ca_replaced(&ca);
    traffic.assert_none_failed();
    assert!(
        hook.pods()
            .iter()
            .all(|pod| pod["metadata"]["annotations"]["certkeel.io/wake"].is_null())
    );
}

#[test]
fn a_pod_that_may_not_be_annotated_still_gets_its_certificate_by_the_kubelets_sync() {
    let hook = TestWebhook::new("nopatch", Mode::Sidecar, 0, "");
    apply(&hook.manifests());
    hook.revoke("patch", "pods");
    hook.scale(1);
    hook.wait_until_admitting();
    let leaf = hook.leaf();
    let traffic = Traffic::start(&hook);
    hook.certkeel("rotate").expect_success();
    wait_until("the kubelet's own sync", || {
        hook.leaf() != leaf && hook.all_pods_serve(hook.leaf().as_ref())
    });
    traffic.assert_none_failed();
    assert_eq!(hook.restarts(), 0);
    assert!(hook.logs().contains("cannot patch pods"));
    assert!(hook.pods()[0]["metadata"]["annotations"].is_null());
}

/// The library as a local process that reads its certificate from a directory that the test fills.
struct FileReader<'a> {
    hook: &'a TestWebhook,
    address: String,
    replica: LocalReplica,
    directory: tempfile::TempDir,
}

impl<'a> FileReader<'a> {
    /// `command` runs the test webhook that uses the library.
    fn start(hook: &'a TestWebhook, mut command: Command) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let port = free_port();
        let address = format!("127.0.0.1:{port}");
        command
            .env("CERTKEEL_CERT_DIR", directory.path())
            .env("CERTKEEL_INJECT_ONLY", "true")
            .env("WEBHOOK_ADDR", &address);
        let replica = hook.start_as_replica(&mut command);
        Self {
            hook,
            address,
            replica,
            directory,
        }
    }

    fn serves(&self, leaf: &CertAndKey) -> bool {
        connect_tls(&self.address, &self.hook.host(), &self.hook.bundle())
            .is_some_and(|stream| leaf_of(&stream) == leaf.der())
    }
}

fn write_pair(directory: &std::path::Path, cert: &str, key: &str) {
    fs::create_dir_all(directory).unwrap();
    fs::write(directory.join("tls.crt"), cert).unwrap();
    fs::write(directory.join("tls.key"), key).unwrap();
}

/// Installs a webhook without Pods whose Secret another issuer has filled. Also returns that
/// issuer's CA.
fn with_foreign_secret(label: &str) -> (TestWebhook, CertAndKey) {
    let hook = TestWebhook::new(label, Mode::Sidecar, 1, "--inject-only");
    let ca = new_ca("/CN=ca", P256, None);
    let leaf = ca.issue_leaf("/CN=first", &hook.host(), P256);
    hook.put_leaf("hook-tls", &leaf, &ca);
    hook.install_without_pods(None);
    (hook, ca)
}

#[test]
fn bad_files_never_replace_the_last_good_pair_and_the_next_good_pair_loads() {
    let (hook, ca) = with_foreign_secret("badfiles");
    let reader = FileReader::start(&hook, built_program("examples/test-library"));
    let replica = &reader.replica.process;
    let directory = reader.directory.path();
    let issue_leaf = || ca.issue_leaf("/CN=next", &hook.host(), P256);
    let mut good = issue_leaf();
    write_pair(directory, &good.cert, &good.key);
    wait_until("the first pair", || reader.serves(&good));

    // Spoil the certificate file in four ways. Each is logged, and the last good pair is still
    // served.
    let huge = "x".repeat(2 << 20);
    for complaint in [
        "no PEM block with a certificate",
        "cut short",
        "does not match",
        "2097152 bytes",
    ] {
        let other = issue_leaf();
        let seen = replica.log().matches(complaint).count();
        let spoiled = match complaint {
            "cut short" => &other.cert[..200],
            "does not match" => &other.cert,
            "2097152 bytes" => &huge,
            _ => "",
        };
        fs::write(directory.join("tls.crt"), spoiled).unwrap();
        wait_until(complaint, || {
            replica.log().matches(complaint).count() > seen
        });
        assert!(
            reader.serves(&good)
                && http_get(&reader.replica.health_address, "/readyz").status == 200
        );

        // A byte order mark, text before the PEM block and CRLF line ends are all accepted.
        good = other;
        write_pair(
            directory,
            &format!("\u{feff}subject\r\n{}", good.cert.replace('\n', "\r\n")),
            &good.traditional_key(),
        );
        wait_until("the next good pair", || reader.serves(&good));
    }

    // The directory may even vanish and come back.
    fs::remove_dir_all(directory).unwrap();
    assert!(reader.serves(&good));
    good = issue_leaf();
    write_pair(directory, &good.cert, &good.key);
    wait_until("the pair in the new directory", || reader.serves(&good));
    assert!(
        !replica.log().contains("PRIVATE")
            && !replica.log().contains(good.key.lines().nth(1).unwrap())
    );
}

#[test]
fn polling_takes_over_with_one_warning_when_inotify_is_exhausted() {
    let (hook, ca) = with_foreign_secret("inotify");
    // The limit is set in a new user namespace, so it affects nothing else on the machine.
    let mut command = Command::new("unshare");
    command.args([
        "-Ur",
        "sh",
        "-c",
        "echo 0 >/proc/sys/user/max_inotify_instances && exec \"$0\"",
    ]);
    command.arg(built_program("examples/test-library").get_program());
    let reader = FileReader::start(&hook, command);
    for _ in 0..3 {
        let leaf = ca.issue_leaf("/CN=next", &hook.host(), P256);
        write_pair(reader.directory.path(), &leaf.cert, &leaf.key);
        wait_until("the pair", || reader.serves(&leaf));
    }
    assert_eq!(reader.replica.process.log().matches("polling").count(), 1);
}
