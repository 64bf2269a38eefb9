//! The front: a proxy that terminates TLS for a webhook that speaks plain HTTP on loopback.
//!
//! It copies bytes in both directions and does not parse them. So it tells whether a request is in
//! flight only by which side sent the last bytes. This file accepts connections, `proxy.rs` serves
//! one, and `connections.rs` limits how many are open.

mod connections;
mod proxy;

use std::{
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use connections::{LONGEST_REQUEST, OpenConnections};
use rustls::ServerConfig;
use tokio::{net::TcpListener, time::timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use crate::net::{self, WarningThrottle};

/// While a limit is reached, how often the front looks for a connection to evict.
const EVICTION_RETRY: Duration = Duration::from_millis(5);

/// Proxies connections to the webhook at `forward` until `stop` is cancelled. It then drains: it
/// accepts no more, and returns once the requests in flight have their responses, or have taken as
/// long as an API server waits.
pub async fn serve(
    listener: TcpListener,
    mut config: ServerConfig,
    forward: SocketAddr,
    stop: CancellationToken,
) {
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    let acceptor = TlsAcceptor::from(Arc::new(config));
    let mut connections = OpenConnections::new();
    let mut warnings = WarningThrottle::default();
    while let Some(stream) = stop.run_until_cancelled(net::accept(&listener)).await {
        wait_for_room(&mut connections, &mut warnings).await;
        let acceptor = acceptor.clone();
        let stop = stop.clone();
        connections.spawn(async move |activity| {
            // An error ends only this connection, and is routine: a client may leave at any time.
            let _ = proxy::serve_connection(acceptor, stream, &activity, forward, stop).await;
        });
    }
    // Closing the listener refuses new connections while the open ones drain.
    drop(listener);
    // After the timeout no API server is waiting any more, and what is still open is closed.
    let _ = timeout(LONGEST_REQUEST, connections.wait_until_all_closed()).await;
}

/// Returns once the limits allow another connection, evicting silent ones if necessary.
async fn wait_for_room(connections: &mut OpenConnections, warnings: &mut WarningThrottle) {
    loop {
        connections.forget_closed();
        let Some(limit) = connections.reached_limit() else {
            return;
        };
        if warnings.is_due() {
            tracing::warn!(
                "the front is at its limit of {limit}: new ones wait until the longest idle ones give way"
            );
        }
        // Let the connections' tasks run first. Only then does a connection notice new bytes, and
        // an evicted one release its file descriptors.
        tokio::task::yield_now().await;
        let has_evicted = connections.evict_one(limit, Instant::now());
        if !has_evicted {
            tokio::time::sleep(EVICTION_RETRY).await;
        }
    }
}
