//! A byte stream to the API server: direct, or through any kind of proxy.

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

trait Stream: Read + Write + Send + Unpin {}
impl<T: Read + Write + Send + Unpin> Stream for T {}

/// One type for every route, so that the TLS and HTTP code on top of it exists once.
pub struct Socket {
    stream: Box<dyn Stream>,
    /// Requests must name the server in full, since a proxy reads them.
    is_forwarded: bool,
}

pub async fn open(
    proxy: Option<Proxy>,
    tls: ClientConfig,
    server: Uri,
) -> Result<Socket, BoxError> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(Duration::from_secs(5)));
    tcp.set_keepalive(Some(Duration::from_secs(30)));
    let Some(proxy) = proxy else {
        return Ok(Socket::new(tcp.oneshot(server).await?));
    };

    if proxy.is_socks() {
        let host = proxy.address().host().unwrap_or_default();
        let address = format!(
            "socks5://{host}:{}",
            proxy.address().port_u16().unwrap_or(1080)
        );
        let mut socks = SocksV5::new(address.parse()?, tcp);
        if let Some((user, password)) = proxy.socks_login() {
            socks = socks.with_auth(user.into(), password.into());
        }
        return Ok(Socket::new(Box::pin(socks.oneshot(server)).await?));
    }
    // As for kubectl, the cluster's CAs also vouch for a proxy that speaks TLS.
    let to_proxy = HttpsConnectorBuilder::new()
        .with_tls_config(tls)
        .https_or_http()
        .enable_http1()
        .wrap_connector(tcp);
    if proxy.forwards_requests_to(&server) {
        let socket = Socket::new(Box::pin(to_proxy.oneshot(proxy.address().clone())).await?);
        return Ok(Socket {
            is_forwarded: true,
            ..socket
        });
    }
    let mut tunnel = Tunnel::new(proxy.address().clone(), to_proxy);
    if let Some(login) = proxy.http_login() {
        tunnel = tunnel.with_auth(login);
    }
    Ok(Socket::new(Box::pin(tunnel.oneshot(server)).await?))
}

impl Socket {
    fn new(stream: impl Stream + 'static) -> Self {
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
        task: &mut Context<'_>,
        buffer: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(task, buffer)
    }
}

impl Write for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        task: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(task, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(task)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(task)
    }
}
