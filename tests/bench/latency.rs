//! How long delivery, the first install, a rotation and a change of leader take with a sidecar or
//! the library.

use std::time::Instant;

use futures::{AsyncBufReadExt, StreamExt};

use crate::{Row, pause, percentile, row, seconds_until, shipped_manifests, support::*};

/// Whether certkeel may annotate its Pod, which makes the kubelet refresh the Secret volume.
#[derive(PartialEq)]
enum Waking {
    Allowed,
    Denied,
}

/// Whether the certificate exists before a webhook is installed.
#[derive(Clone, Copy, PartialEq)]
enum Certificate {
    Missing,
    InPlace,
}

/// Installs three replicas on a Secret that the benchmark writes itself, so that it knows the
/// moment of each write. Also returns the CA.
fn install_with_own_secret(flags: &str, waking: Waking) -> (TestWebhook, CertAndKey) {
    let hook = TestWebhook::new("feed", Mode::Library, 0, &format!("--inject-only {flags}"));
    let ca = new_ca("/CN=ca", P256, None);
    let leaf = ca.issue_leaf("/CN=leaf", &hook.host(), P256);
    hook.put_leaf("hook-tls", &leaf, &ca);
    apply(&hook.manifests());
    if waking == Waking::Denied {
        hook.revoke("patch", "pods");
    }
    hook.scale(3);
    hook.wait_until_admitting();
    pause(5.0);
    (hook, ca)
}

/// Writes `count` leaves to the Secret. `wait_for_arrival` is given the time of each write and its
/// leaf, and returns the seconds that it took to arrive.
fn time_writes(
    hook: &TestWebhook,
    ca: &CertAndKey,
    count: usize,
    mut wait_for_arrival: impl FnMut(Instant, &Der) -> f64,
) -> Vec<f64> {
    let sample = |_| {
        let leaf = ca.issue_leaf("/CN=leaf", &hook.host(), P256);
        let path = hook.path("secrets/hook-tls");
        // The kubelet syncs a Pod at most once a second, and the last leaf caused two syncs: one
        // for the wake and one for the report.
        pause(3.0);
        let start = Instant::now();
        patch(
            &path,
            json!({
                "data": {"tls.crt": encode_base64(&leaf.cert), "tls.key": encode_base64(&leaf.key)},
            }),
        );
        wait_for_arrival(start, &leaf.der())
    };
    (0..count).map(sample).collect()
}

/// The seconds from each of `count` writes until the last Pod serves the leaf.
fn time_deliveries(hook: &TestWebhook, ca: &CertAndKey, count: usize) -> Vec<f64> {
    let pods = hook.pods();
    let host = hook.host();
    let cas = [ca.der()];
    time_writes(hook, ca, count, |start, leaf| {
        let serves = |pod: &Value| {
            connect_tls(&pod_address(pod, WEBHOOK_PORT), &host, &cas)
                .is_some_and(|stream| leaf_of(&stream) == *leaf)
        };
        pods.iter()
            .map(|pod| seconds_until(start, || serves(pod)))
            .fold(0.0, f64::max)
    })
}

/// Measures delivery through the volume and direct delivery, each beside a baseline.
pub fn delivery() -> Vec<Row> {
    std::thread::scope(|scope| {
        // The baseline mostly waits for the kubelet, so its five runs go on at the same time.
        let unannotated = || {
            let (hook, ca) = install_with_own_secret("", Waking::Denied);
            time_deliveries(&hook, &ca, 1)[0]
        };
        let runs: Vec<_> = (0..5).map(|_| scope.spawn(unannotated)).collect();
        let samples = runs.into_iter().map(|run| run.join().unwrap()).collect();
        let slow = percentile(samples, 50);
        pause(15.0);
        let (hook, ca) = install_with_own_secret("", Waking::Allowed);
        let mount = percentile(time_deliveries(&hook, &ca, 50), 95);
        drop(hook);
        let (hook, ca) = install_with_own_secret("--delivery=direct", Waking::Allowed);
        let direct = percentile(time_deliveries(&hook, &ca, 30), 50);

        // The baseline for direct delivery is a bare watch. Its first event is the Secret as it is.
        let watch =
            hook.path("secrets?watch=1&resourceVersion=0&fieldSelector=metadata.name%3Dhook-tls");
        let watch = http::Request::get(watch).body(vec![]).unwrap();
        let stream = RUNTIME.block_on(CLIENT.request_stream(watch)).unwrap();
        let mut events = Box::pin(stream.lines());
        let mut next = |start: Instant, _: &Der| {
            let _event = RUNTIME.block_on(events.next()).unwrap();
            start.elapsed().as_secs_f64()
        };
        next(Instant::now(), &ca.der());
        let bare = percentile(time_writes(&hook, &ca, 15, next), 50);
        vec![
            row(
                "Secret written until 3 replicas serve it, `mount`, 95th percentile of 50",
                format!("{mount:.2} s, {:.0} times faster", slow / mount),
                "0.5 s, 100 times",
                format!("annotation denied, median of 5: {slow:.0} s"),
            ),
            row(
                "The same, `direct`, median of 30",
                format!("{direct:.3} s"),
                "0.03 s",
                format!("a bare watch: {bare:.3} s"),
            ),
        ]
    })
}

/// The seconds from applying the manifests until two replicas are ready and the webhook is called.
fn time_install(mode: Mode, certificate: Certificate) -> f64 {
    let hook = TestWebhook::new("install", mode, 2, "");
    let mut objects = shipped_manifests(&hook);
    if certificate == Certificate::InPlace {
        hook.certkeel("ensure").expect_success();
        let configuration = find_kind(&mut objects, "ValidatingWebhookConfiguration");
        configuration["webhooks"][0]["clientConfig"]["caBundle"] =
            encode_base64(&hook.secret_value("hook-tls", "ca.crt")).into();
    }

    // Remove the `preStop` sleep, so that the Pods go quickly afterwards.
    pod_spec(&mut objects)["containers"][0]["lifecycle"].take();
    let start = Instant::now();
    apply(&objects);
    seconds_until(start, || {
        get(&hook.deployment_path())["status"]["readyReplicas"] == 2
    });
    let seconds = seconds_until(start, || {
        try_admission(&hook.ns, &hook.ns, "password")
            .is_err_and(|error| error.contains("denied the request"))
    });
    hook.scale(0);
    wait_until("the Pods to go", || hook.pods().is_empty());
    seconds
}

/// Measures the first install, beside one whose certificate is already in place.
pub fn install() -> Vec<Row> {
    let ways = [
        (Mode::Library, Certificate::Missing),
        (Mode::Library, Certificate::InPlace),
        (Mode::Sidecar, Certificate::Missing),
        (Mode::Bare, Certificate::InPlace),
    ];
    // The ways take turns, so that a change in the machine's load affects them alike.
    let rounds: Vec<[f64; 4]> = (0..15)
        .map(|_| ways.map(|(mode, certificate)| time_install(mode, certificate)))
        .collect();
    let median = |way: usize| percentile(rounds.iter().map(|round| round[way]).collect(), 50);
    let library = median(0);
    let library_baseline = median(1);
    let sidecar = median(2);
    let sidecar_baseline = median(3);
    vec![
        row(
            "Install until 2 ready replicas admit, library, median of 15",
            format!("{library:.2} s"),
            "baseline + 0.5 s",
            format!("certificate in place: {library_baseline:.2} s"),
        ),
        row(
            "The same, sidecar",
            format!("{sidecar:.2} s"),
            "baseline + 2 s",
            format!("certificate in place, no sidecar: {sidecar_baseline:.2} s"),
        ),
    ]
}

/// Measures a whole CA rotation, and the repair of an emptied bundle.
pub fn rotation() -> Vec<Row> {
    let hook = TestWebhook::running("rotation", Mode::Sidecar, 3, "--settle=5s");
    let rotate = |_| {
        pause(1.0);
        let start = Instant::now();
        hook.certkeel("rotate --ca --wait").expect_success();
        start.elapsed().as_secs_f64()
    };
    let whole = percentile((0..5).map(rotate).collect(), 50);
    // certkeel takes many quick repairs as the sign of a rival injector, and slows down. So each
    // CA's bundle is repaired only twice.
    let hook = TestWebhook::running("repair", Mode::Library, 2, "--settle=0s --delivery=direct");
    let repair = |sample: usize| {
        if sample.is_multiple_of(2) {
            hook.certkeel("rotate --ca --wait").expect_success();
        }
        pause(0.5);
        let start = Instant::now();
        hook.set_bundle("");
        seconds_until(start, || !hook.bundle().is_empty())
    };
    let repaired = percentile((0..30).map(repair).collect(), 50);
    vec![
        row(
            "Whole CA rotation, 3 sidecars, `--settle 5s`, median of 5",
            format!("{whole:.1} s"),
            "7 s",
            "",
        ),
        row(
            "Emptied bundle repaired, median of 30",
            format!("{repaired:.3} s"),
            "0.03 s",
            "",
        ),
    ]
}

/// Measures the time until a follower takes the Lease from a leader that was signalled.
pub fn failover() -> Vec<Row> {
    let hook = TestWebhook::new("failover", Mode::Sidecar, 1, "");
    hook.install_without_pods(None);
    let mut leader = hook.start_local("run").process;
    let mut time_failover = |signal_name: &str| {
        leader.wait_for_log("holds Lease");
        let follower = hook.start_local("run").process;
        follower.wait_for_log("loaded leaf");
        // Signal the leader right after a renewal, when its Lease has the longest time left.
        let renewed = get(&hook.lease_path())["spec"]["renewTime"].take();
        seconds_until(Instant::now(), || {
            get(&hook.lease_path())["spec"]["renewTime"] != renewed
        });
        let holder = hook.lease_holder();
        let start = Instant::now();
        signal(leader.pid(), signal_name);
        let seconds = seconds_until(start, || {
            ![&holder, ""].contains(&hook.lease_holder().as_str())
        });
        leader = follower;
        seconds
    };
    let mut worst_of_three =
        |signal_name: &str| percentile((0..3).map(|_| time_failover(signal_name)).collect(), 100);
    let term = worst_of_three("TERM");
    let kill = worst_of_three("KILL");
    vec![row(
        "New leader after SIGTERM; after SIGKILL, worst of 3",
        format!("{term:.2} s; {kill:.1} s"),
        "0.5 s; 16 s",
        "",
    )]
}
