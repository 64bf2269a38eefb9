//! Fake HTTP, HTTPS and SOCKS5 proxies, which log what a client sends them and check none of it.

use std::io;

use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
};

use crate::{
    api_server::{self, FailingRequests},
    server::{FakeServer, RequestLog, tls_acceptor},
};

const MAX_MESSAGE_BYTES: usize = 4096;

const SOCKS5_ASK_FOR_PASSWORD: &[u8] = &[5, 2];
const SOCKS5_ACCEPT_PASSWORD: &[u8] = &[1, 0];
const SOCKS5_CONNECTED: &[u8] = &[5, 0, 0, 1, 0, 0, 0, 0, 0, 0];

/// How a proxy answers a request for a tunnel.
#[derive(Clone, Copy)]
pub enum TunnelKind {
    /// It accepts `CONNECT`.
    Http,
    /// It accepts `CONNECT` inside TLS.
    Https,
    /// It speaks SOCKS5 and asks for a password.
    Socks5,
    /// It answers `CONNECT` with 403.
    Refusing,
}

/// Starts a proxy for plain HTTP. It forwards nothing, and answers as the API server would.
pub fn start_forwarding() -> FakeServer {
    FakeServer::start(|connection| {
        api_server::serve(
            connection.stream,
            connection.number,
            connection.log,
            FailingRequests::None,
        )
    })
}

/// Starts a proxy that leads every tunnel to `api_port` on loopback, whichever host was asked for.
pub fn start_tunnelling(kind: TunnelKind, api_port: u16) -> FakeServer {
    FakeServer::start(move |connection| async move {
        if let TunnelKind::Https = kind {
            let client = tls_acceptor().accept(connection.stream).await?;
            tunnel(client, kind, api_port, connection.log).await
        } else {
            tunnel(connection.stream, kind, api_port, connection.log).await
        }
    })
}

async fn tunnel(
    mut client: impl AsyncRead + AsyncWrite + Unpin,
    kind: TunnelKind,
    api_port: u16,
    log: RequestLog,
) -> io::Result<()> {
    // The proxy sends one of these replies for each message from the client.
    let replies: &[&[u8]] = match kind {
        TunnelKind::Http | TunnelKind::Https => &[b"HTTP/1.1 200 OK\r\n\r\n"],
        TunnelKind::Socks5 => &[
            SOCKS5_ASK_FOR_PASSWORD,
            SOCKS5_ACCEPT_PASSWORD,
            SOCKS5_CONNECTED,
        ],
        TunnelKind::Refusing => &[b"HTTP/1.1 403 Forbidden\r\n\r\n"],
    };
    for reply in replies {
        let mut message = Vec::with_capacity(MAX_MESSAGE_BYTES);
        client.read_buf(&mut message).await?;
        log.record(String::from_utf8_lossy(&message).into_owned());
        client.write_all(reply).await?;
    }
    let mut api_server = TcpStream::connect(("127.0.0.1", api_port)).await?;
    tokio::io::copy_bidirectional(&mut client, &mut api_server).await?;
    Ok(())
}
