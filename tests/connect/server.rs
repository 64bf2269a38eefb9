//! A small API server and proxies on loopback.

use std::{
    convert::Infallible,
    sync::{Arc, LazyLock, Mutex},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use hyper::{Request, Response, body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use rustls::{ServerConfig, pki_types::PrivateKeyDer};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    runtime::Runtime,
};
use tokio_rustls::TlsAcceptor;

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());
static IDENTITY: LazyLock<rcgen::CertifiedKey<rcgen::KeyPair>> = LazyLock::new(|| {
    rcgen::generate_simple_self_signed(["127.0.0.1", "0.0.0.0", "api.invalid"].map(String::from))
        .unwrap()
});

/// What the servers were asked, one line each.
#[derive(Clone, Default)]
pub struct Log(Arc<Mutex<Vec<String>>>);

impl Log {
    pub fn lines(&self) -> Vec<String> {
        self.0.lock().unwrap().clone()
    }

    fn push(&self, line: String) -> usize {
        let mut lines = self.0.lock().unwrap();
        lines.push(line);
        lines.len()
    }
}

pub fn ca_data() -> String {
    let body = BASE64_STANDARD.encode(IDENTITY.cert.der());
    BASE64_STANDARD.encode(format!(
        "-----BEGIN CERTIFICATE-----\n{body}\n-----END CERTIFICATE-----\n"
    ))
}

fn acceptor() -> TlsAcceptor {
    let key = PrivateKeyDer::try_from(IDENTITY.signing_key.serialize_der()).unwrap();
    let builder = ServerConfig::builder_with_provider(Arc::new(
        rustls::crypto::aws_lc_rs::default_provider(),
    ));
    let builder = builder
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth();
    Arc::new(
        builder
            .with_single_cert(vec![IDENTITY.cert.der().clone()], key)
            .unwrap(),
    )
    .into()
}

fn listen<F: Future<Output: Send> + Send + 'static>(
    each: impl Fn(TcpStream, usize) -> F + Send + 'static,
) -> u16 {
    let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let port = listener.local_addr().unwrap().port();
    RUNTIME.spawn(async move {
        for number in 1.. {
            let (stream, _) = listener.accept().await.unwrap();
            let connection = each(stream, number);
            tokio::spawn(async move { drop(connection.await) });
        }
    });
    port
}

/// An empty cluster. `fail` gets the numbers of the connection and of the request, and may give a status code.
pub fn api_server(fail: fn(usize, usize) -> Option<u16>) -> (u16, Log) {
    let log = Log::default();
    let lines = log.clone();
    let port = listen(move |stream, connection| {
        let log = lines.clone();
        async move {
            let stream = acceptor().accept(stream).await.ok()?;
            answer_as_empty_cluster(stream, log, connection, fail).await
        }
    });
    (port, log)
}

async fn answer_as_empty_cluster(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    log: Log,
    connection: usize,
    fail: fn(usize, usize) -> Option<u16>,
) -> Option<()> {
    let service = service_fn(|request: Request<Incoming>| {
        let header = |name| {
            request
                .headers()
                .get(name)
                .map_or("", |value| value.to_str().unwrap())
        };
        let uri = request.uri().to_string();
        let number = log.push(format!(
            "{uri} [{}] [{}]",
            header("authorization"),
            header("proxy-authorization")
        ));
        let usual = if uri.contains('?') { 200 } else { 404 };
        let code = fail(connection, number).unwrap_or(usual);
        let body = if uri.contains("watch=true") {
            ""
        } else {
            r#"{"metadata": {"resourceVersion": "1"}, "items": []}"#
        };
        let mut response = Response::builder().status(code);
        if code == 429 {
            response = response.header("retry-after", "1");
        }
        async move { Ok::<_, Infallible>(response.body(body.to_owned()).unwrap()) }
    });
    http1::Builder::new()
        .serve_connection(TokioIo::new(stream), service)
        .await
        .ok()
}

/// A proxy for plain HTTP, which answers in the cluster's place.
pub fn forwarding_proxy() -> (u16, Log) {
    let log = Log::default();
    let lines = log.clone();
    (
        listen(move |stream, number| {
            answer_as_empty_cluster(stream, lines.clone(), number, |_, _| None)
        }),
        log,
    )
}

/// A proxy that leads every tunnel to `api_port` on loopback. `scheme` is `http`, `https`, `socks5` or `refusing`.
pub fn tunnelling_proxy(scheme: &'static str, api_port: u16) -> (u16, Log) {
    let log = Log::default();
    let lines = log.clone();
    let port = listen(move |stream, _| {
        let log = lines.clone();
        async move {
            match scheme {
                "https" => tunnel(acceptor().accept(stream).await?, scheme, api_port, log).await,
                _ => tunnel(stream, scheme, api_port, log).await,
            }
        }
    });
    (port, log)
}

async fn tunnel(
    mut client: impl AsyncRead + AsyncWrite + Unpin,
    scheme: &str,
    api_port: u16,
    log: Log,
) -> std::io::Result<()> {
    let answers: &[&[u8]] = match scheme {
        // Asks for a login, takes it, and connects.
        "socks5" => &[&[5, 2], &[1, 0], &[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]],
        "refusing" => &[b"HTTP/1.1 403 Forbidden\r\n\r\n"],
        _ => &[b"HTTP/1.1 200 OK\r\n\r\n"],
    };
    for answer in answers {
        let mut message = Vec::with_capacity(4096);
        client.read_buf(&mut message).await?;
        log.push(String::from_utf8_lossy(&message).into_owned());
        client.write_all(answer).await?;
    }
    let mut server = TcpStream::connect(("127.0.0.1", api_port)).await?;
    tokio::io::copy_bidirectional(&mut client, &mut server)
        .await
        .map(drop)
}
