//! Finding out what the webhook beside a sidecar serves, or whether the one behind a front listens.

use std::{
    future::pending,
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    time::Duration,
};

use tokio::{
    net::TcpStream,
    sync::watch,
    time::{sleep, timeout},
};

use super::handover::Handover;
use crate::{
    model::counted_pod::Outage,
    pki::Cert,
    plan::delivery::handshakes::{ProbeFailure, ProbeResult, ServedChains},
    runtime::{
        channel::{publish, wait_until},
        context::Context,
        probe::{self, Handshake, ProbeSchedule, ProbedPort},
    },
    settings::ReplicaOptions,
    tls,
};

const LOOPBACK: [IpAddr; 2] = [
    IpAddr::V4(Ipv4Addr::LOCALHOST),
    IpAddr::V6(Ipv6Addr::LOCALHOST),
];

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const PAUSE_WHILE_LISTENING: Duration = Duration::from_secs(2);
const PAUSE_WHILE_NOT_LISTENING: Duration = Duration::from_millis(100);

/// What is known of the webhook in this replica's Pod.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct WebhookState {
    pub served: ServedChains,
    pub outage: Option<Outage>,
}

impl WebhookState {
    /// A front is not ready until its webhook has been seen to listen.
    pub fn at_start(options: &ReplicaOptions) -> Self {
        Self {
            served: ServedChains::default(),
            outage: options.forward.map(|_| Outage::NotListening),
        }
    }
}

/// Keeps `state` current, if the options name a port to look at. It never returns.
pub async fn run(context: &Context, handover: &Handover, state: &watch::Sender<WebhookState>) {
    if let Some(port) = handover.options.verify_port {
        // The webhook does not start before it has a first certificate.
        wait_until(&mut handover.certificate.subscribe(), Option::is_some).await;
        let own_port = OwnPort {
            context,
            handover,
            port,
            state,
        };
        probe::run(own_port).await;
    } else if let Some(address) = handover.options.forward {
        check_listening(address, state).await;
    } else {
        pending::<()>().await;
    }
}

/// Connects to the webhook behind the front again and again, and sends nothing.
async fn check_listening(address: SocketAddr, state: &watch::Sender<WebhookState>) {
    loop {
        let connection = timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await;
        let is_listening = matches!(connection, Ok(Ok(_)));
        drop(connection);

        let mut new_state = WebhookState::default();
        let mut pause = PAUSE_WHILE_LISTENING;
        if !is_listening {
            new_state.outage = Some(Outage::NotListening);
            pause = PAUSE_WHILE_NOT_LISTENING;
        }
        publish(state, new_state);
        sleep(pause).await;
    }
}

/// The webhook's port in the Pod that this sidecar runs in.
struct OwnPort<'a> {
    context: &'a Context,
    handover: &'a Handover,
    port: u16,
    state: &'a watch::Sender<WebhookState>,
}

impl ProbedPort for OwnPort<'_> {
    const SCHEDULE: ProbeSchedule = ProbeSchedule {
        first: Duration::from_millis(20),
        growth: 1.2,
        longest: Duration::from_secs(1),
        settled: Duration::from_secs(5),
    };

    fn namespace(&self) -> &str {
        &self.context.spec.namespace
    }

    fn expected_leaf(&self) -> Option<Cert> {
        let delivered = self.handover.certificate.borrow();
        Some(delivered.as_ref()?.pair.cert().clone())
    }

    async fn leaf_replaced(&self, leaf: Option<&Cert>) {
        let mut deliveries = self.handover.certificate.subscribe();
        wait_until(&mut deliveries, |delivered| {
            delivered.as_ref().map(|delivered| delivered.pair.cert()) != leaf
        })
        .await;
    }

    /// Tries the Pod's own address first, since an API server calls that, and then loopback.
    async fn handshake(&self) -> Handshake {
        let port = self.port;
        let host = self.context.spec.host();
        let addresses = match self.context.watcher.view().own_pod.get() {
            Some(pod) => pod.addresses.clone(),
            None => Vec::new(),
        };
        let on_own_address = tls::probe_addresses(&addresses, port, &host).await;
        let was_refused = match on_own_address {
            Ok(chain) => {
                return Handshake {
                    chain: Ok(chain),
                    only_on_other_address: false,
                };
            }
            // A service mesh may stand in the way on that address, so only a refusal is evidence.
            Err(error) => error.kind() == io::ErrorKind::ConnectionRefused,
        };

        let on_loopback = tls::probe_addresses(&LOOPBACK, port, &host).await;
        let mut only_on_other_address = false;
        if was_refused && on_loopback.is_ok() {
            // The webhook may have begun to listen between the two probes.
            let second_try = tls::probe_addresses(&addresses, port, &host).await;
            only_on_other_address = second_try.is_err();
        }
        let chain = match on_loopback {
            Ok(chain) => Ok(chain),
            Err(error) => Err(ProbeFailure {
                port,
                kind: error.kind(),
            }),
        };
        Handshake {
            chain,
            only_on_other_address,
        }
    }

    fn is_settled(&self, served: &ServedChains, expected: &Cert) -> bool {
        served.is_only(expected)
    }

    /// Probes within a Pod are cheap, so a sidecar proves whatever it finds.
    fn wants_proof(&self, _served: &ServedChains, _expected: &Cert) -> bool {
        true
    }

    fn publish(&self, result: ProbeResult) {
        let outage = if result.served.latest.is_none() {
            Some(Outage::NoHandshake)
        } else if result.only_on_other_address {
            Some(Outage::OnlyOnLoopback)
        } else {
            None
        };
        let served = result.served;
        publish(self.state, WebhookState { served, outage });
    }
}
