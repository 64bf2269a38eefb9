//! Asking the webhook beside us, by a handshake, which certificate it serves.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    sync::{Arc, OnceLock},
    time::Duration,
};

use rustls::{client::Resumption, pki_types::ServerName};
use tokio::{io::AsyncWriteExt, net::TcpStream, time::timeout};
use tokio_rustls::TlsConnector;

use crate::pki::{Cert, Chain};

/// The chain that the server on this loopback port presents for `host`. Any is accepted, since nothing is sent.
pub async fn served_on(port: u16, host: &str) -> Option<Chain> {
    let seen = Arc::new(OnceLock::new());
    let witness = seen.clone();
    let builder = super::verifier::judging(Box::new(move |leaf, rest, _, _| {
        let certs = [leaf].into_iter().chain(rest).map_while(|der| Cert::from_der(der).ok()).collect();
        witness.get_or_init(|| Chain::new(certs).ok());
        Ok(())
    }));
    let mut config = builder.ok()?.with_no_client_auth();
    config.resumption = Resumption::disabled();
    let handshake = async {
        let addresses = [IpAddr::from(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()].map(|ip| (ip, port).into());
        let stream = TcpStream::connect(&addresses[..]).await.ok()?;
        let name = ServerName::try_from(host.to_owned()).ok()?;
        let mut stream = TlsConnector::from(Arc::new(config)).connect(name, stream).await.ok()?;
        // Saying goodbye and waiting for the answer keeps the webhook's log clean.
        stream.shutdown().await.ok()?;
        timeout(Duration::from_millis(50), tokio::io::copy(&mut stream, &mut tokio::io::sink())).await.ok()
    };
    // A server that demands a client certificate fails the handshake, but has shown its own by then.
    drop(timeout(Duration::from_secs(3), handshake).await);
    seen.get()?.clone()
}
