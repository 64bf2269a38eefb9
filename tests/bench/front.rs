//! The front beside HAProxy. Both end TLS with the same pair in one thread, and pass the bytes to the same server.

use std::{process::Command, time::Instant};

use crate::{Row, percentile, row, support::*};

const CLIENTS: usize = 16;
const ROUNDS: usize = 7;

#[derive(Clone, Copy, PartialEq)]
enum Connections {
    KeptAlive,
    OneForEachRequest,
}

pub fn front() -> Vec<Row> {
    let hook = Hook::new("front", Form::Sidecar, 1, "");
    let [front, haproxy, plain] = [(); 3].map(|()| format!("127.0.0.1:{}", free_port()));
    hook.install_without_pods(None);
    let _webhook = Process::start(program("examples/test-webhook").arg(format!("--plain={plain}")));
    let (ours, _) = hook.local(&format!("run --listen {front} --forward {plain}"));
    ours.until_logged("loaded leaf");
    let _theirs = start_haproxy(&hook, &haproxy, &plain);

    let compare = |figure: &str, connections: Connections| {
        let round = |_| [&front, &haproxy].map(|address| rate(&hook, address, connections));
        let rounds: Vec<[f64; 2]> = (0..ROUNDS).map(round).collect();
        let [ours, theirs] =
            [0, 1].map(|proxy| percentile(rounds.iter().map(|round| round[proxy]).collect(), 50));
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

fn start_haproxy(hook: &Hook, address: &str, plain: &str) -> Process {
    let [pair, config] = ["pair.pem", "haproxy.cfg"].map(|name| hook.files.path().join(name));
    std::fs::write(
        &pair,
        hook.stored("hook-tls", "tls.crt") + &hook.stored("hook-tls", "tls.key"),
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
    until("HAProxy to listen", || dial(address).is_some());
    haproxy
}

/// Requests a second, over 3 s.
fn rate(hook: &Hook, address: &str, connections: Connections) -> f64 {
    let host = hook.host();
    let cas = hook.bundle();
    let start = Instant::now();
    let client = || {
        let mut stream = tls(address, &host, &cas).unwrap();
        let mut answered = 0.0;
        while start.elapsed().as_secs() < 3 {
            send_review(&mut stream, "/validate");
            assert!(read_review(&mut stream));
            answered += 1.0;
            if connections == Connections::OneForEachRequest {
                stream = tls(address, &host, &cas).unwrap();
            }
        }
        answered
    };
    std::thread::scope(|scope| {
        let clients = [(); CLIENTS].map(|()| scope.spawn(client));
        clients
            .into_iter()
            .map(|client| client.join().unwrap())
            .sum::<f64>()
            / 3.0
    })
}
