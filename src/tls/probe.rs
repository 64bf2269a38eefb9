//! Asking a webhook, by a handshake, which certificate it serves.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    sync::{Arc, OnceLock},
    time::Duration,
};

use rustls::{client::Resumption, pki_types::ServerName};
use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};
use tokio_rustls::TlsConnector;

use crate::pki::{Cert, Chain};

/// The chain that the server on one of these addresses presents for `host`. Any is accepted, since nothing is sent.
pub async fn served_on(addresses: &[IpAddr], port: u16, host: &str) -> io::Result<Chain> {
    let connect = async {
        let addresses: Vec<SocketAddr> = addresses
            .iter()
            .map(|address| (*address, port).into())
            .collect();
        let stream = TcpStream::connect(&addresses[..]).await?;
        stream.set_nodelay(true)?;
        Ok(stream)
    };
    served_over(connect, host).await
}

/// The same over any stream.
pub async fn served_over<S: AsyncRead + AsyncWrite + Unpin>(
    connect: impl Future<Output = io::Result<S>>,
    host: &str,
) -> io::Result<Chain> {
    let seen = Arc::new(OnceLock::new());
    let witness = seen.clone();
    let builder = super::verifier::judging(Box::new(move |leaf, rest, _, _| {
        let certs = [leaf]
            .into_iter()
            .chain(rest)
            .map_while(|der| Cert::from_der(der).ok())
            .collect();
        witness.get_or_init(|| Chain::new(certs).ok());
        Ok(())
    }));
    let mut config = builder.map_err(io::Error::other)?.with_no_client_auth();
    config.resumption = Resumption::disabled();
    let handshake = async {
        let stream = connect.await?;
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        let mut stream = TlsConnector::from(Arc::new(config))
            .connect(name, stream)
            .await?;
        // Saying goodbye and waiting for the answer keeps the webhook's log clean.
        stream.shutdown().await?;
        timeout(
            Duration::from_millis(20),
            tokio::io::copy(&mut stream, &mut tokio::io::sink()),
        )
        .await?
    };
    let ended = timeout(Duration::from_secs(3), handshake).await;
    // A server that demands a client certificate fails the handshake, but has shown its own by then.
    if let Some(Some(chain)) = seen.get() {
        return Ok(chain.clone());
    }
    ended??;
    Err(io::Error::other("it showed no certificate"))
}
