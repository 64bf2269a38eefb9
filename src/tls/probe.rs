//! A probe: a TLS handshake whose only purpose is to learn which certificate a webhook serves.
//!
//! Any certificate is accepted. That is safe because no data is sent over the connection.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    sync::{Arc, OnceLock},
    time::Duration,
};

use rustls::{
    AlertDescription, ClientConfig,
    client::Resumption,
    pki_types::{CertificateDer, ServerName},
};
use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};
use tokio_rustls::TlsConnector;

use super::verifier::checking_with;
use crate::pki::{Cert, Chain};

/// The limit for a whole probe, including the time to connect.
const PROBE_TIMEOUT: Duration = Duration::from_secs(3);

/// How long a probe waits for the server to close its side of the connection.
const CLOSE_TIMEOUT: Duration = Duration::from_millis(20);

/// Probes the first of `addresses` that accepts a connection, and returns the chain that it
/// presents for `host`.
pub async fn probe_addresses(addresses: &[IpAddr], port: u16, host: &str) -> io::Result<Chain> {
    let connect = async {
        let addresses: Vec<SocketAddr> = addresses
            .iter()
            .map(|address| SocketAddr::new(*address, port))
            .collect();
        let stream = TcpStream::connect(&addresses[..]).await?;
        stream.set_nodelay(true)?;
        Ok(stream)
    };
    probe_stream(connect, host).await
}

/// Probes the server at the other end of the stream that `connect` opens, such as a port forward,
/// and returns the chain that it presents for `host`.
///
/// An error of the kind `InvalidData` means that the server has answered with something that no
/// TLS client would accept.
pub async fn probe_stream<S: AsyncRead + AsyncWrite + Unpin>(
    connect: impl Future<Output = io::Result<S>>,
    host: &str,
) -> io::Result<Chain> {
    let presented = Arc::new(OnceLock::new());
    let config = recording_config(presented.clone()).map_err(io::Error::other)?;
    let handshake = async {
        let stream = connect.await?;
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        let connector = TlsConnector::from(Arc::new(config));
        let mut stream = connector.connect(name, stream).await?;
        // Close in good order and let the server do the same, so that the webhook logs no error.
        stream.shutdown().await?;
        let mut sink = tokio::io::sink();
        let read_to_end = tokio::io::copy(&mut stream, &mut sink);
        timeout(CLOSE_TIMEOUT, read_to_end).await?
    };
    let outcome = timeout(PROBE_TIMEOUT, handshake).await;

    // An error counts only if no chain was seen. For example, a server that demands a client
    // certificate fails the handshake after it has presented its own.
    if let Some(chain) = presented.get() {
        return Ok(chain.clone());
    }
    match outcome {
        Err(timed_out) => Err(timed_out.into()),
        Ok(Err(error)) if has_no_common_algorithm(&error) => {
            Err(io::Error::new(io::ErrorKind::Unsupported, error))
        }
        Ok(Err(error)) => Err(error),
        Ok(Ok(_)) => Err(io::Error::other("it showed no certificate")),
    }
}

/// Go offers ciphers that rustls does not, so an API server's handshake might still succeed.
fn has_no_common_algorithm(error: &io::Error) -> bool {
    let cause = error.get_ref().and_then(|cause| cause.downcast_ref());
    matches!(
        cause,
        Some(
            rustls::Error::PeerIncompatible(_)
                | rustls::Error::AlertReceived(
                    AlertDescription::HandshakeFailure | AlertDescription::InsufficientSecurity
                )
        )
    )
}

/// A client configuration that accepts any chain, and stores it in `presented`.
fn recording_config(presented: Arc<OnceLock<Chain>>) -> Result<ClientConfig, rustls::Error> {
    let builder = checking_with(Box::new(move |leaf, intermediates, _name, _now| {
        if let Some(chain) = parse_chain(leaf, intermediates) {
            presented.get_or_init(|| chain);
        }
        Ok(())
    }))?;
    let mut config = builder.with_no_client_auth();
    // A resumed session would present no certificate.
    config.resumption = Resumption::disabled();
    Ok(config)
}

/// The chain up to the first certificate that cannot be parsed, or `None` if that is the leaf.
fn parse_chain(leaf: &CertificateDer<'_>, intermediates: &[CertificateDer<'_>]) -> Option<Chain> {
    let mut certs = vec![Cert::from_der(leaf).ok()?];
    for der in intermediates {
        let Ok(cert) = Cert::from_der(der) else {
            break;
        };
        certs.push(cert);
    }
    Chain::new(certs).ok()
}
