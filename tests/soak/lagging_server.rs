//! A second API server on the lab's etcd. It hears late of each change to a webhook configuration.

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
const SPELL: Duration = Duration::from_secs(7);
/// With more than HTTP/2's window on its way, etcd would wait for our answer, and the lag would double.
const MOST_BYTES_HELD: usize = 32 << 10;

pub struct LaggingServer {
    pub client: kube::Client,
    _process: Process,
}

impl LaggingServer {
    pub fn start(longest_lag: Duration, seed: u64) -> Self {
        let port = free_port();
        let relay_port = free_port();
        let lag = watch::Sender::new(Duration::ZERO);
        let listener = RUNTIME
            .block_on(TcpListener::bind(("127.0.0.1", relay_port)))
            .unwrap();
        RUNTIME.spawn(relay_to_etcd(listener, lag.subscribe()));
        // Only that kind goes through the relay, so the admissions themselves are not slowed.
        let detour = format!(
            "admissionregistration.k8s.io/validatingwebhookconfigurations#http://127.0.0.1:{relay_port}"
        );
        let flags = [
            format!("--secure-port={port}"),
            format!("--etcd-servers-overrides={detour}"),
        ];
        let process = Process::start(
            Command::new("tests/lab/lab")
                .args(["api", "second"])
                .args(flags),
        );
        let client = admin_client(Some(format!("https://127.0.0.1:{port}")));
        until("the second API server", || {
            call_through(&client, None, "GET", "/readyz", None).is_ok()
        });
        RUNTIME.spawn(vary(lag, longest_lag, fastrand::Rng::with_seed(seed)));
        Self {
            client,
            _process: process,
        }
    }
}

/// Half of the time the lag is the longest, since that is where a fault would show.
async fn vary(lag: watch::Sender<Duration>, longest: Duration, mut random: fastrand::Rng) {
    loop {
        lag.send_replace(if random.bool() {
            longest
        } else {
            longest.mul_f64(random.f64())
        });
        tokio::time::sleep(SPELL).await;
    }
}

async fn relay_to_etcd(listener: TcpListener, lag: watch::Receiver<Duration>) {
    while let Ok((server, _)) = listener.accept().await {
        tokio::spawn(delay_answers(server, lag.clone()));
    }
}

async fn delay_answers(server: TcpStream, lag: watch::Receiver<Duration>) -> std::io::Result<()> {
    let (mut from_server, mut to_server) = server.into_split();
    let (mut from_etcd, mut to_etcd) = TcpStream::connect(ETCD).await?.into_split();
    let delay = async {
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
            let next_due = held.front().map_or(Instant::now() + SPELL, |(due, _)| *due);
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
        result = tokio::io::copy(&mut from_server, &mut to_etcd) => result.map(drop),
    }
}
