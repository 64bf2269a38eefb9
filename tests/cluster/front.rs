//! The front: the sidecar's proxy that terminates TLS for a webhook that speaks plain HTTP.

use std::{
    io::{ErrorKind, Read},
    process::Command,
    time::{Duration, Instant},
};

use crate::support::*;

/// A plain HTTP webhook and the front before it, both as local processes.
///
/// The fields are dropped in this order, so the processes end before the namespace is deleted.
struct Setup {
    /// Where the front listens.
    address: String,
    front: Process,
    _webhook: Process,
    hook: TestWebhook,
}

/// Starts a webhook with `start_webhook`, which is given its port, and then the front.
fn start_front(label: &str, start_webhook: impl FnOnce(u16) -> Process) -> Setup {
    let hook = TestWebhook::new(label, Mode::Sidecar, 1, "--ip-address=127.0.0.1");
    let port = free_port();
    let plain_port = free_port();
    hook.install_without_pods(Some(port));
    let webhook = start_webhook(plain_port);
    let front = hook
        .start_local(&format!(
            "run --listen :{port} --forward 127.0.0.1:{plain_port}"
        ))
        .process;
    hook.wait_until_called();
    Setup {
        address: format!("127.0.0.1:{port}"),
        front,
        _webhook: webhook,
        hook,
    }
}

/// Starts the test webhook, and a front that may have only that many open files.
fn start_front_with_file_limit(label: &str, open_files: usize) -> Setup {
    let hook = TestWebhook::new(label, Mode::Sidecar, 1, "--ip-address=127.0.0.1");
    let port = free_port();
    let plain_port = free_port();
    hook.install_without_pods(Some(port));
    let webhook = start_test_webhook(plain_port);
    let line = format!(
        "ulimit -n {open_files}; exec \"$LAB_BIN/certkeel\" run --ip-address=127.0.0.1 --listen :{port} --forward 127.0.0.1:{plain_port}"
    );
    let front = hook
        .start_as_replica(Command::new("sh").args(["-c", &line]))
        .process;
    hook.wait_until_called();
    Setup {
        address: format!("127.0.0.1:{port}"),
        front,
        _webhook: webhook,
        hook,
    }
}

fn start_test_webhook(port: u16) -> Process {
    Process::start(built_program("examples/test-webhook").arg(format!("--plain=127.0.0.1:{port}")))
}

#[test]
fn the_python_example_admits_and_an_open_connection_survives_a_rotation() {
    let python = |port: u16| {
        Process::start(
            Command::new("python3").args(["examples/python/webhook.py", &port.to_string()]),
        )
    };
    let setup = start_front("python", python);
    let Setup { hook, address, .. } = &setup;
    let connect = || connect_tls(address, "127.0.0.1", &hook.bundle()).unwrap();
    let mut open = connect();
    let traffic = Traffic::start(hook);
    hook.certkeel("rotate --wait").expect_success();
    wait_until("the new leaf", || leaf_of(&connect()) != leaf_of(&open));
    send_review(&mut open, "/validate");
    assert!(read_review(&mut open));
    traffic.assert_none_failed();
}

#[test]
fn sigterm_drains_a_request_in_flight_and_closes_idle_connections() {
    let mut setup = start_front("drain", start_test_webhook);
    let Setup {
        hook,
        address,
        front,
        ..
    } = &mut setup;
    let connect = || connect_tls(address, "127.0.0.1", &hook.bundle()).unwrap();
    let mut idle = connect();
    let mut busy = connect();
    send_review(&mut busy, "/slow");
    signal(front.pid(), "TERM");
    assert_eq!(idle.read(&mut [0]).unwrap(), 0);
    assert!(connect_tcp(address).is_none() && read_review(&mut busy));
    assert_eq!(front.wait(), 0);
}

#[test]
fn stalled_handshakes_are_limited_and_timed_out_and_lock_nobody_out() {
    let setup = start_front("stall", start_test_webhook);
    let Setup { hook, address, .. } = &setup;
    let mut stalled: Vec<_> = (0..300).map(|_| connect_tcp(address).unwrap()).collect();
    assert!(connect_tls(address, "127.0.0.1", &hook.bundle()).is_some());
    stalled[0].set_nonblocking(true).unwrap();
    assert_eq!(
        stalled[0].read(&mut [0]).unwrap(),
        0,
        "the oldest has already made room"
    );
    assert_eq!(
        stalled[299].read(&mut [0]).unwrap(),
        0,
        "the newest runs into the timeout"
    );
}

#[test]
fn the_front_is_not_ready_until_its_webhook_accepts() {
    let hook = TestWebhook::new("knock", Mode::Sidecar, 1, "--ip-address=127.0.0.1");
    let port = free_port();
    let plain_port = free_port();
    hook.install_without_pods(Some(port));
    let front = hook.start_local(&format!(
        "run --listen :{port} --forward 127.0.0.1:{plain_port}"
    ));
    wait_until("the certificate", || {
        http_get(&front.health_address, "/startupz").status == 200
    });
    assert_eq!(http_get(&front.health_address, "/readyz").status, 503);
    let webhook = start_test_webhook(plain_port);
    wait_until("readiness", || {
        http_get(&front.health_address, "/readyz").status == 200
    });
    drop(webhook);
    wait_until("readiness to go", || {
        http_get(&front.health_address, "/readyz").status == 503
    });
}

#[test]
fn idle_connections_give_way_at_the_limit_and_when_file_descriptors_are_few() {
    for (open_files, limit) in [(1024, 400), (128, 40)] {
        let setup = start_front_with_file_limit("limit", open_files);
        let Setup {
            hook,
            address,
            front,
            ..
        } = &setup;
        let bundle = hook.bundle();
        let traffic = Traffic::start(hook);
        let use_once = |_| {
            let mut stream = connect_tls(address, "127.0.0.1", &bundle).unwrap();
            send_review(&mut stream, "/validate");
            assert!(read_review(&mut stream));
            stream
        };
        let mut idle: Vec<_> = (0..limit + 50).map(use_once).collect();
        assert_eq!(
            idle[0].read(&mut [0]).unwrap_err().kind(),
            ErrorKind::UnexpectedEof,
            "the oldest was closed"
        );
        front.wait_for_log(&format!("the front is at its limit of {limit}"));
        traffic.assert_none_failed();
    }
}

/// A busy API server can be slow to start its handshake, and it does not retry a call whose
/// connection was closed. So the front must not close a young connection to make room.
#[test]
fn a_new_connection_waits_until_the_oldest_has_had_time_for_its_handshake() {
    for (open_files, limit, seconds) in [(128, 40, 1), (1024, 256, 3)] {
        let setup = start_front_with_file_limit("patient", open_files);
        let Setup { hook, address, .. } = &setup;
        let bundle = hook.bundle();
        let began = Instant::now();
        // Go well past the limit, so that closing the API server's own idle connection does not
        // make enough room.
        let _silent: Vec<_> = (0..limit + 40)
            .map(|_| connect_tcp(address).unwrap())
            .collect();
        assert!(connect_tls(address, "127.0.0.1", &bundle).is_some());
        assert!(
            began.elapsed() >= Duration::from_secs(seconds),
            "one gave way after {:?}",
            began.elapsed()
        );
    }
}
