//! Listening, for the health server and the front.

use std::{
    io::ErrorKind,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    time::{Duration, Instant},
};

use tokio::net::{TcpListener, TcpStream};

use crate::Error;

/// `[::]` means every address, also on a machine with no IPv6.
pub async fn listen(flag: &str, address: SocketAddr) -> Result<TcpListener, Error> {
    let listener = match TcpListener::bind(address).await {
        Err(error)
            if address.ip() == Ipv6Addr::UNSPECIFIED && error.kind() != ErrorKind::AddrInUse =>
        {
            TcpListener::bind((Ipv4Addr::UNSPECIFIED, address.port())).await
        }
        listener => listener,
    };
    listener.map_err(|error| {
        Error::Local(format!(
            "cannot listen on {address}: {error}. Pick another --{flag}"
        ))
    })
}

/// Outlasts errors, such as running out of file descriptors.
pub async fn accept(listener: &TcpListener) -> TcpStream {
    let mut warnings = Occasional::default();
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                stream.set_nodelay(true).unwrap_or_default();
                return stream;
            }
            Err(error) => {
                if warnings.is_due() {
                    tracing::warn!(
                        "no connection can be accepted: {error}. Raise the limit of open files"
                    );
                }
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        }
    }
}

/// Lets a warning through once a minute.
#[derive(Default)]
pub struct Occasional {
    last: Option<Instant>,
}

impl Occasional {
    pub fn is_due(&mut self) -> bool {
        let is_due = self
            .last
            .is_none_or(|last| last.elapsed() >= Duration::from_secs(60));
        if is_due {
            self.last = Some(Instant::now());
        }
        is_due
    }
}
