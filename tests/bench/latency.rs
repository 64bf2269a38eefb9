//! How long things take.

use std::time::Instant;

use futures::{AsyncBufReadExt, StreamExt};

use crate::{Row, as_shipped, pause, percentile, row, seconds_until, support::*};

/// Three replicas on a Secret that the benchmark writes itself, so that it knows the moment of each write.
fn fed(flags: &str, annotate: bool) -> (Hook, Issued) {
    let hook = Hook::new("feed", Form::Library, 0, &format!("--inject-only {flags}"));
    let ca = new_ca("/CN=ca", P256, None);
    let leaf = ca.leaf("/CN=leaf", &hook.host(), P256);
    hook.put_secret(
        "hook-tls",
        &[
            ("tls.crt", &leaf.cert),
            ("tls.key", &leaf.key),
            ("ca.crt", &ca.cert),
        ],
    );
    apply(&hook.manifests());
    if !annotate {
        hook.revoke("patch", "pods");
    }
    hook.scale(3);
    hook.until_admitting();
    pause(5.0);
    (hook, ca)
}

/// The seconds from each write until `arrived` says so of its leaf.
fn writes(
    hook: &Hook,
    ca: &Issued,
    count: usize,
    mut arrived: impl FnMut(Instant, &Der) -> f64,
) -> Vec<f64> {
    let sample = |_| {
        let leaf = ca.leaf("/CN=leaf", &hook.host(), P256);
        let path = hook.path("secrets/hook-tls");
        // The kubelet syncs a Pod at most once a second, and the last leaf's wake and report each took a turn.
        pause(3.0);
        let start = Instant::now();
        patch(
            &path,
            json!({"data": {"tls.crt": encoded(&leaf.cert), "tls.key": encoded(&leaf.key)}}),
        );
        arrived(start, &leaf.der())
    };
    (0..count).map(sample).collect()
}

fn deliveries(hook: &Hook, ca: &Issued, count: usize) -> Vec<f64> {
    let pods = hook.pods();
    let host = hook.host();
    let cas = [ca.der()];
    writes(hook, ca, count, |start, leaf| {
        let serves = |pod: &Value| {
            tls(&address(pod, 8443), &host, &cas).is_some_and(|stream| leaf_of(&stream) == *leaf)
        };
        pods.iter()
            .map(|pod| seconds_until(start, || serves(pod)))
            .fold(0.0, f64::max)
    })
}

pub fn delivery() -> Vec<Row> {
    std::thread::scope(|scope| {
        // The baseline only waits, so its five runs go on beside each other.
        let unannotated = || {
            let (hook, ca) = fed("", false);
            deliveries(&hook, &ca, 1)[0]
        };
        let slow = [(); 5]
            .map(|()| scope.spawn(unannotated))
            .map(|run| run.join().unwrap());
        let slow = percentile(slow.to_vec(), 50);
        pause(15.0);
        let (hook, ca) = fed("", true);
        let mount = percentile(deliveries(&hook, &ca, 50), 95);
        drop(hook);
        let (hook, ca) = fed("--delivery=direct", true);
        let direct = percentile(deliveries(&hook, &ca, 30), 50);
        let watch =
            hook.path("secrets?watch=1&resourceVersion=0&fieldSelector=metadata.name%3Dhook-tls");
        let watch = http::Request::get(watch).body(vec![]).unwrap();
        let mut events = Box::pin(
            RUNTIME
                .block_on(CLIENT.request_stream(watch))
                .unwrap()
                .lines(),
        );
        let mut next = |start: Instant, _: &Der| {
            RUNTIME
                .block_on(events.next())
                .map(|_| start.elapsed().as_secs_f64())
                .unwrap()
        };
        next(Instant::now(), &ca.der());
        let bare = percentile(writes(&hook, &ca, 15, next), 50);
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

fn one_install(form: Form, in_place: bool) -> f64 {
    let hook = Hook::new("install", form, 2, "");
    let mut objects = as_shipped(&hook);
    if in_place {
        hook.certkeel("ensure").ok();
        let configuration = find(&mut objects, "ValidatingWebhookConfiguration");
        configuration["webhooks"][0]["clientConfig"]["caBundle"] =
            encoded(&hook.stored("hook-tls", "ca.crt")).into();
    }
    pod_spec(&mut objects)["containers"][0]["lifecycle"].take();
    let start = Instant::now();
    apply(&objects);
    seconds_until(start, || {
        get(&hook.deployment())["status"]["readyReplicas"] == 2
    });
    let seconds = seconds_until(start, || {
        review(&hook.ns, &hook.ns, "password").is_err_and(|it| it.contains("denied the request"))
    });
    hook.scale(0);
    until("the Pods to go", || hook.pods().is_empty());
    seconds
}

pub fn install() -> Vec<Row> {
    let ways = [
        (Form::Library, false),
        (Form::Library, true),
        (Form::Sidecar, false),
        (Form::Bare, true),
    ];
    let rounds: Vec<[f64; 4]> = (0..15)
        .map(|_| ways.map(|(form, in_place)| one_install(form, in_place)))
        .collect();
    let [library, same, sidecar, bare] =
        [0, 1, 2, 3].map(|way| percentile(rounds.iter().map(|round| round[way]).collect(), 50));
    vec![
        row(
            "Install until 2 ready replicas admit, library, median of 15",
            format!("{library:.2} s"),
            "baseline + 0.5 s",
            format!("certificate in place: {same:.2} s"),
        ),
        row(
            "The same, sidecar",
            format!("{sidecar:.2} s"),
            "baseline + 2 s",
            format!("certificate in place, no sidecar: {bare:.2} s"),
        ),
    ]
}

pub fn rotation() -> Vec<Row> {
    let hook = Hook::running("rotation", Form::Sidecar, 3, "--settle=5s");
    let rotate = |_| {
        pause(1.0);
        let start = Instant::now();
        hook.certkeel("rotate --ca --wait").ok();
        start.elapsed().as_secs_f64()
    };
    let whole = percentile((0..5).map(rotate).collect(), 50);
    // Repairs in quick succession would count as a rival's doing, so each CA is repaired only twice.
    let hook = Hook::running("repair", Form::Library, 2, "--settle=0s --delivery=direct");
    let repair = |turn: usize| {
        if turn.is_multiple_of(2) {
            hook.certkeel("rotate --ca --wait").ok();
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

pub fn failover() -> Vec<Row> {
    let hook = Hook::new("failover", Form::Sidecar, 1, "");
    hook.install_without_pods(None);
    let mut leader = hook.local("run").0;
    let mut after = |how: &str| {
        leader.until_logged("holds Lease");
        let follower = hook.local("run").0;
        follower.until_logged("loaded leaf");
        // Right after a renewal is the worst moment to die.
        let renewed = get(&hook.lease())["spec"]["renewTime"].take();
        seconds_until(Instant::now(), || {
            get(&hook.lease())["spec"]["renewTime"] != renewed
        });
        let holder = hook.holder();
        let start = Instant::now();
        signal(leader.pid(), how);
        let seconds = seconds_until(start, || ![&holder, ""].contains(&hook.holder().as_str()));
        leader = follower;
        seconds
    };
    let [term, kill] =
        ["TERM", "KILL"].map(|how| percentile((0..3).map(|_| after(how)).collect(), 100));
    vec![row(
        "New leader after SIGTERM; after SIGKILL, worst of 3",
        format!("{term:.2} s; {kill:.1} s"),
        "0.5 s; 16 s",
        "",
    )]
}
