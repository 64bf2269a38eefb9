//! Compares the front, which is the sidecar's TLS proxy, with HAProxy. Both terminate TLS with the
//! same certificate in one thread, and forward to the same server.

use std::{process::Command, time::Instant};

use crate::{Row, percentile, row, support::*};

const CLIENTS: usize = 16;
const ROUNDS: usize = 7;

#[derive(Clone, Copy, PartialEq)]
enum Connections {
    KeptAlive,
    OneForEachRequest,
}

/// Measures the requests a second through each proxy, with and without keep-alive.
pub fn front() -> Vec<Row> {
    let hook = TestWebhook::new("front", Mode::Sidecar, 1, "");
    let free_address = || format!("127.0.0.1:{}", free_port());
    let front = free_address();
    let haproxy = free_address();
    let plain = free_address();
    hook.install_without_pods(None);
    let _webhook =
        Process::start(built_program("examples/test-webhook").arg(format!("--plain={plain}")));
    let ours = hook
        .start_local(&format!("run --listen {front} --forward {plain}"))
        .process;
    ours.wait_for_log("loaded leaf");
    let _theirs = start_haproxy(&hook, &haproxy, &plain);

    let compare = |figure: &str, connections: Connections| {
        let round = |_| [&front, &haproxy].map(|address| rate(&hook, address, connections));
        let rounds: Vec<[f64; 2]> = (0..ROUNDS).map(round).collect();
        let median =
            |proxy: usize| percentile(rounds.iter().map(|round| round[proxy]).collect(), 50);
        let ours = median(0);
        let theirs = median(1);
        row(
            figure,
            format!("{ours:.0}, or {:.2} times", ours / theirs),
            "1.1 times",
            format!("HAProxy: {theirs:.0}"),
        )
    };
    vec![
        compare(
            "Requests a second through the front, kept alive",
            Connections::KeptAlive,
        ),
        compare(
            "The same, each with a new handshake",
            Connections::OneForEachRequest,
        ),
    ]
}

fn start_haproxy(hook: &TestWebhook, address: &str, plain: &str) -> Process {
    let pair = hook.files.path().join("pair.pem");
    let config = hook.files.path().join("haproxy.cfg");
    std::fs::write(
        &pair,
        hook.secret_value("hook-tls", "tls.crt") + &hook.secret_value("hook-tls", "tls.key"),
    )
    .unwrap();
    let lines = [
        "global\n nbthread 1\n maxconn 400",
        "listen front\n mode tcp\n timeout connect 10s\n timeout client 30s\n timeout server 30s",
        &format!(
            " bind {address} ssl crt {}\n server webhook {plain}\n",
            pair.display()
        ),
    ];
    std::fs::write(&config, lines.join("\n")).unwrap();
    let haproxy = Process::start(Command::new("haproxy").args(["-db", "-f"]).arg(config));
    wait_until("HAProxy to listen", || connect_tcp(address).is_some());
    haproxy
}

/// The requests a second that all clients together get answered, over 3 s.
fn rate(hook: &TestWebhook, address: &str, connections: Connections) -> f64 {
    let host = hook.host();
    let cas = hook.bundle();
    let start = Instant::now();
    let client = || {
        let mut stream = connect_tls(address, &host, &cas).unwrap();
        let mut answered = 0.0;
        while start.elapsed().as_secs() < 3 {
            send_review(&mut stream, "/validate");
            assert!(read_review(&mut stream));
            answered += 1.0;
            if connections == Connections::OneForEachRequest {
                stream = connect_tls(address, &host, &cas).unwrap();
            }
        }
        answered
    };
    std::thread::scope(|scope| {
        let clients: Vec<_> = (0..CLIENTS).map(|_| scope.spawn(client)).collect();
        let answered: f64 = clients
            .into_iter()
            .map(|client| client.join().unwrap())
            .sum();
        answered / 3.0
    })
}
