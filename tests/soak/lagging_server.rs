//! A second API server on the lab's etcd, which learns late of each change to a validating webhook
//! configuration. A relay between it and etcd delays etcd's responses.

use std::{collections::VecDeque, process::Command, time::Duration};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::watch,
    time::Instant,
};

use crate::support::*;

const ETCD: &str = "127.0.0.1:2379";
/// How long one lag lasts before another is drawn.
const LAG_PERIOD: Duration = Duration::from_secs(7);
/// The relay stops delaying when it holds more than this. If it held a whole HTTP/2 flow-control
/// window, etcd would wait for a window update, and the lag would double.
const MOST_BYTES_HELD: usize = 32 << 10;

/// The second API server, which runs until this is dropped.
pub struct LaggingServer {
    pub client: kube::Client,
    _process: Process,
}

impl LaggingServer {
    /// Starts the relay and the API server, and waits until the server is ready.
    pub fn start(longest_lag: Duration, seed: u64) -> Self {
        let port = free_port();
        let relay_port = free_port();
        let lag = watch::Sender::new(Duration::ZERO);
        let listener = RUNTIME
            .block_on(TcpListener::bind(("127.0.0.1", relay_port)))
            .unwrap();
        RUNTIME.spawn(relay_to_etcd(listener, lag.subscribe()));
        // Only that kind goes through the relay, so the admissions themselves are not slowed.
        let etcd_override = format!(
            "admissionregistration.k8s.io/validatingwebhookconfigurations#http://127.0.0.1:{relay_port}"
        );
        let flags = [
            format!("--secure-port={port}"),
            format!("--etcd-servers-overrides={etcd_override}"),
        ];
        let process = Process::start(
            Command::new("tests/lab/lab")
                .args(["api", "second"])
                .args(flags),
        );
        let client = admin_client(Some(format!("https://127.0.0.1:{port}")));
        wait_until("the second API server", || {
            call_through(&client, None, "GET", "/readyz", None).is_ok()
        });
        RUNTIME.spawn(vary_lag(lag, longest_lag, fastrand::Rng::with_seed(seed)));
        Self {
            client,
            _process: process,
        }
    }
}

/// Draws a new lag in each period. Half of the time it is the longest, since that is when a fault
/// would show.
async fn vary_lag(lag: watch::Sender<Duration>, longest: Duration, mut random: fastrand::Rng) {
    loop {
        let next = if random.bool() {
            longest
        } else {
            longest.mul_f64(random.f64())
        };
        lag.send_replace(next);
        tokio::time::sleep(LAG_PERIOD).await;
    }
}

async fn relay_to_etcd(listener: TcpListener, lag: watch::Receiver<Duration>) {
    while let Ok((server, _)) = listener.accept().await {
        tokio::spawn(delay_answers(server, lag.clone()));
    }
}

/// Relays one connection from the API server to etcd, and holds back etcd's bytes for the current
/// lag.
async fn delay_answers(server: TcpStream, lag: watch::Receiver<Duration>) -> std::io::Result<()> {
    let (mut from_server, mut to_server) = server.into_split();
    let (mut from_etcd, mut to_etcd) = TcpStream::connect(ETCD).await?.into_split();
    let delay = async {
        // The bytes from etcd, each with the time at which to pass them on.
        let mut held = VecDeque::<(Instant, Vec<u8>)>::new();
        loop {
            let is_full =
                held.iter().map(|(_, bytes)| bytes.len()).sum::<usize>() > MOST_BYTES_HELD;
            if let Some((_, bytes)) =
                held.pop_front_if(|(due, _)| is_full || *due <= Instant::now())
            {
                to_server.write_all(&bytes).await?;
                continue;
            }
            let next_due = held
                .front()
                .map_or(Instant::now() + LAG_PERIOD, |(due, _)| *due);
            let mut bytes = Vec::with_capacity(64 << 10);
            let Ok(count) = tokio::time::timeout_at(next_due, from_etcd.read_buf(&mut bytes)).await
            else {
                continue;
            };
            if count? == 0 {
                return Ok(());
            }
            held.push_back((Instant::now() + *lag.borrow(), bytes));
        }
    };
    tokio::select! {
        result = delay => result,
        result = tokio::io::copy(&mut from_server, &mut to_etcd) => result.map(|_bytes_copied| ()),
    }
}
