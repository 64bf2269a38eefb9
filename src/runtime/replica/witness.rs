//! Finding out what the webhook beside a sidecar serves, and whether the one behind a front listens.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    time::Duration,
};

use tokio::{
    net::TcpStream,
    sync::watch,
    time::{Instant, sleep, timeout},
};

use crate::{
    Certificate,
    cluster::webhook_watcher::WebhookWatcher,
    model::counted_pod::Outage,
    pki::Chain,
    plan::delivery::handshakes::{HandshakeCounter, ServedChains},
    runtime::channel::publish,
    tls,
};

const SOONEST: Duration = Duration::from_millis(20);
/// While the webhook has not come up or caught up.
const BEHIND: Duration = Duration::from_secs(1);
const IDLE: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Findings {
    pub witnessed: ServedChains,
    pub outage: Option<Outage>,
}

/// Shakes hands from the first delivery on, and often after each. It never ends.
pub async fn shake_hands(
    port: u16,
    watcher: &WebhookWatcher,
    mut delivered: watch::Receiver<Option<Certificate>>,
    findings: &watch::Sender<Findings>,
) {
    drop(delivered.wait_for(Option::is_some).await);
    let started = Instant::now();
    let mut tally = HandshakeCounter::default();
    let mut pause = SOONEST;
    loop {
        let (chain, on_loopback_only) = served(port, watcher).await;
        let hurry = tally.count(chain, started.elapsed());
        let outage = match &tally.witnessed.latest {
            None => Some(Outage::NoHandshake),
            Some(_) => on_loopback_only.then_some(Outage::OnlyOnLoopback),
        };
        publish(
            findings,
            Findings {
                witnessed: tally.witnessed.clone(),
                outage,
            },
        );
        if let Some(short) = hurry {
            sleep(short).await;
            continue;
        }
        let is_current = delivered
            .borrow()
            .as_ref()
            .is_some_and(|it| tally.witnessed.is_only(it.pair.cert()));
        tokio::select! {
            _ = delivered.changed() => pause = SOONEST,
            () = sleep(if is_current { IDLE } else { pause }) => pause = pause.mul_f64(1.2).min(BEHIND),
        }
    }
}

/// Connects to the front's webhook, and sends nothing. It never ends.
pub async fn knock(address: SocketAddr, findings: &watch::Sender<Findings>) {
    loop {
        let listens = matches!(timeout(IDLE, TcpStream::connect(address)).await, Ok(Ok(_)));
        let outage = if listens {
            None
        } else {
            Some(Outage::NotListening)
        };
        publish(
            findings,
            Findings {
                outage,
                ..Findings::default()
            },
        );
        sleep(if listens {
            Duration::from_secs(2)
        } else {
            Duration::from_millis(100)
        })
        .await;
    }
}

/// The Pod's own address comes first, since an API server calls that. Also says if only loopback answers.
async fn served(port: u16, watcher: &WebhookWatcher) -> (Option<Chain>, bool) {
    let host = watcher.spec.host();
    let own: Vec<IpAddr> = watcher
        .view()
        .own_pod
        .get()
        .map(|member| member.addresses.clone())
        .unwrap_or_default();
    let mut is_refused = false;
    if !own.is_empty() {
        match tls::probe_addresses(&own, port, &host).await {
            Ok(chain) => return (Some(chain), false),
            Err(error) => is_refused = error.kind() == std::io::ErrorKind::ConnectionRefused,
        }
    }
    // A service mesh may stand in the way on the Pod's address, so only a refusal there proves anything.
    let chain = tls::probe_addresses(
        &[Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()],
        port,
        &host,
    )
    .await
    .ok();
    // The webhook may have begun to listen between the two.
    let is_refused =
        is_refused && chain.is_some() && tls::probe_addresses(&own, port, &host).await.is_err();
    (chain, is_refused)
}
