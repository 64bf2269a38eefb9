//! Direct TCP, HTTP and TLS connections to a webhook or a replica, which bypass the API server.

use std::{
    io::{Read, Write},
    net::TcpStream,
    sync::{
        Arc,
        atomic::{AtomicU16, Ordering},
    },
    time::Duration,
};

use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use super::Der;

/// A blocking TLS connection.
pub type TlsStream = StreamOwned<ClientConnection, TcpStream>;

/// The answer to `http_get`.
#[derive(Default)]
pub struct HttpResponse {
    pub status: u16,
    pub body: String,
}

/// A port that no other test uses. Nothing else listens on it, because the lab has its own network
/// namespace and these ports are below the ephemeral range.
pub fn free_port() -> u16 {
    static NEXT: AtomicU16 = AtomicU16::new(20000);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// Opens a TCP connection, or returns `None` if that fails.
pub fn connect_tcp(address: &str) -> Option<TcpStream> {
    let stream = TcpStream::connect_timeout(&address.parse().ok()?, Duration::from_secs(3)).ok()?;
    stream
        .set_read_timeout(Some(Duration::from_secs(30)))
        .ok()?;
    stream.set_nodelay(true).ok()?;
    Some(stream)
}

/// Sends a plain HTTP GET. The status is 0 if there is no answer.
pub fn http_get(address: &str, path: &str) -> HttpResponse {
    let exchange = || {
        let mut stream = connect_tcp(address)?;
        let mut answer = String::new();
        write!(
            stream,
            "GET {path} HTTP/1.1\r\nhost: x\r\nconnection: close\r\n\r\n"
        )
        .ok()?;
        stream.read_to_string(&mut answer).ok()?;
        // The status code follows "HTTP/1.1 ".
        let status = answer.get(9..12)?.parse().ok()?;
        let (_headers, body) = answer.split_once("\r\n\r\n")?;
        Some(HttpResponse {
            status,
            body: body.to_owned(),
        })
    };
    exchange().unwrap_or_default()
}

/// Connects and completes a TLS handshake. Returns `None` unless the server's leaf is valid for
/// `host` under one of `cas`.
pub fn connect_tls(address: &str, host: &str, cas: &[Der]) -> Option<TlsStream> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(cas.iter().cloned());
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    let server_name = host.to_owned().try_into().ok()?;
    let connection = ClientConnection::new(Arc::new(config), server_name).ok()?;
    let mut stream = StreamOwned::new(connection, connect_tcp(address)?);
    stream.conn.complete_io(&mut stream.sock).ok()?;
    Some(stream)
}

/// The leaf that the server presented on this connection.
pub fn leaf_of(stream: &TlsStream) -> Der {
    stream.conn.peer_certificates().unwrap()[0].clone()
}

/// Sends a minimal AdmissionReview that the test webhooks allow.
pub fn send_review(stream: &mut impl Write, path: &str) {
    let body = r#"{"request":{"uid":"1","object":{"data":{}}}}"#;
    let request = format!(
        "POST {path} HTTP/1.1\r\nhost: x\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    );
    stream.write_all(request.as_bytes()).unwrap();
}

/// Reads the answer to `send_review`, and returns whether it allows the request.
pub fn read_review(stream: &mut impl Read) -> bool {
    let mut answer = Vec::new();
    let mut buffer = [0; 1024];
    while !answer.ends_with(b"}") {
        match stream.read(&mut buffer) {
            Ok(read @ 1..) => answer.extend_from_slice(&buffer[..read]),
            _ => return false,
        }
    }
    String::from_utf8_lossy(&answer)
        .replace(' ', "")
        .contains(r#""allowed":true"#)
}

/// The value of one series in a `/metrics` page.
pub fn metric(page: &str, series: &str) -> Option<f64> {
    page.lines()
        .find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
}
