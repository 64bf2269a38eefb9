//! Opens a byte stream to the API server, directly or through an HTTP or SOCKS proxy.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use http::Uri;
use hyper::rt::{Read, ReadBufCursor, Write};
use hyper_rustls::HttpsConnectorBuilder;
use hyper_util::client::legacy::connect::{
    Connected, Connection, HttpConnector,
    proxy::{SocksV5, Tunnel},
};
use rustls::ClientConfig;
use tower::{BoxError, ServiceExt};

use super::proxy::Proxy;

const DEFAULT_SOCKS_PORT: u16 = 1080;

/// A stream over any route. With one type for all, the TLS and HTTP code on top is compiled once.
pub struct Socket {
    stream: Box<dyn ByteStream>,
    /// The stream ends at a proxy that reads each request, so requests need an absolute URI.
    is_forwarded: bool,
}

/// Opens a stream for requests to `server`. `tls` is used only to reach an HTTPS proxy: TLS with
/// the API server is the caller's job.
pub async fn open(
    proxy: Option<Proxy>,
    tls: ClientConfig,
    server: Uri,
) -> Result<Socket, BoxError> {
    match proxy {
        None => Ok(Socket::new(tcp_connector().oneshot(server).await?)),
        Some(proxy) if proxy.is_socks() => through_socks_proxy(&proxy, server).await,
        Some(proxy) => through_http_proxy(&proxy, tls, server).await,
    }
}

async fn through_socks_proxy(proxy: &Proxy, server: Uri) -> Result<Socket, BoxError> {
    let host = proxy.address().host().unwrap_or_default();
    let port = proxy.address().port_u16().unwrap_or(DEFAULT_SOCKS_PORT);
    let address = format!("socks5://{host}:{port}").parse()?;
    let mut socks = SocksV5::new(address, tcp_connector());
    if let Some((user, password)) = proxy.socks_login() {
        socks = socks.with_auth(user.into(), password.into());
    }
    let stream = Box::pin(socks.oneshot(server)).await?;
    Ok(Socket::new(stream))
}

async fn through_http_proxy(
    proxy: &Proxy,
    tls: ClientConfig,
    server: Uri,
) -> Result<Socket, BoxError> {
    // As in kubectl, a proxy that speaks TLS is verified with the cluster's CAs.
    let connector = HttpsConnectorBuilder::new()
        .with_tls_config(tls)
        .https_or_http()
        .enable_http1()
        .wrap_connector(tcp_connector());
    if proxy.forwards_requests_to(&server) {
        let stream = Box::pin(connector.oneshot(proxy.address().clone())).await?;
        return Ok(Socket {
            stream: Box::new(stream),
            is_forwarded: true,
        });
    }
    let mut tunnel = Tunnel::new(proxy.address().clone(), connector);
    if let Some(login) = proxy.http_login() {
        tunnel = tunnel.with_auth(login);
    }
    let stream = Box::pin(tunnel.oneshot(server)).await?;
    Ok(Socket::new(stream))
}

fn tcp_connector() -> HttpConnector {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(Duration::from_secs(5)));
    tcp.set_keepalive(Some(Duration::from_secs(30)));
    tcp
}

trait ByteStream: Read + Write + Send + Unpin {}

impl<T: Read + Write + Send + Unpin> ByteStream for T {}

impl Socket {
    fn new(stream: impl ByteStream + 'static) -> Self {
        Self {
            stream: Box::new(stream),
            is_forwarded: false,
        }
    }
}

impl Connection for Socket {
    fn connected(&self) -> Connected {
        Connected::new().proxy(self.is_forwarded)
    }
}

impl Read for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}

impl Write for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
