//! TCP listeners, for the health server and the front (the TLS proxy of `--listen`).

use std::{
    io::ErrorKind,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    time::{Duration, Instant},
};

use tokio::net::{TcpListener, TcpStream};

use crate::error::Error;

const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(50);
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

/// Binds `address`. `flag` is the flag that gave it, for the error message.
///
/// `[::]` means every address, so on a machine with no IPv6 it falls back to `0.0.0.0`.
pub async fn listen(flag: &str, address: SocketAddr) -> Result<TcpListener, Error> {
    let mut bound = TcpListener::bind(address).await;
    if let Err(error) = &bound
        && address.ip() == Ipv6Addr::UNSPECIFIED
        && error.kind() != ErrorKind::AddrInUse
    {
        bound = TcpListener::bind((Ipv4Addr::UNSPECIFIED, address.port())).await;
    }
    bound.map_err(|error| {
        Error::Local(format!(
            "cannot listen on {address}: {error}. Pick another --{flag}"
        ))
    })
}

/// Waits for the next connection. It retries after errors, such as running out of file descriptors.
pub async fn accept(listener: &TcpListener) -> TcpStream {
    let mut warnings = WarningThrottle::default();
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                // The connection works without TCP_NODELAY, only with more latency.
                let _ = stream.set_nodelay(true);
                return stream;
            }
            Err(error) => {
                if warnings.is_due() {
                    tracing::warn!(
                        "no connection can be accepted: {error}. Raise the limit of open files"
                    );
                }
                tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
            }
        }
    }
}

/// Limits a repeated warning to one a minute.
#[derive(Default)]
pub struct WarningThrottle {
    last_warning: Option<Instant>,
}

impl WarningThrottle {
    /// Whether to warn. A `true` counts as a warning, and starts the next minute.
    pub fn is_due(&mut self) -> bool {
        let is_due = self
            .last_warning
            .is_none_or(|last| last.elapsed() >= WARNING_INTERVAL);
        if is_due {
            self.last_warning = Some(Instant::now());
        }
        is_due
    }
}
