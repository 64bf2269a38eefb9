//! What the fake API server and the fake proxies share: a listener on loopback, a self-signed
//! certificate, and a log of the requests.

use std::sync::{Arc, LazyLock, Mutex};

use base64::{Engine, prelude::BASE64_STANDARD};
use rustls::{ServerConfig, pki_types::PrivateKeyDer};
use tokio::{
    net::{TcpListener, TcpStream},
    runtime::Runtime,
};
use tokio_rustls::TlsAcceptor;

/// The tests are synchronous, so the servers run here in the background.
static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

/// The certificate of every server, valid for each name by which the tests reach one.
static CERTIFICATE: LazyLock<rcgen::CertifiedKey<rcgen::KeyPair>> = LazyLock::new(|| {
    let names = ["127.0.0.1", "0.0.0.0", "api.invalid"].map(String::from);
    rcgen::generate_simple_self_signed(names).unwrap()
});

/// A server that runs until the test process ends.
pub struct FakeServer {
    /// Its port on 127.0.0.1.
    pub port: u16,
    /// The requests that it has received.
    pub log: RequestLog,
}

/// One connection that a `FakeServer` has accepted.
pub struct AcceptedConnection {
    /// The socket, before any TLS handshake.
    pub stream: TcpStream,
    /// The server's first connection has the number 1.
    pub number: usize,
    /// Where to record the requests.
    pub log: RequestLog,
}

/// The requests that a server has received, one line each.
#[derive(Clone, Default)]
pub struct RequestLog(Arc<Mutex<Vec<String>>>);

impl FakeServer {
    /// Listens on a free port, and runs `serve` in a task of its own for each connection.
    pub fn start<Serving>(serve: impl Fn(AcceptedConnection) -> Serving + Send + 'static) -> Self
    where
        Serving: Future<Output = std::io::Result<()>> + Send + 'static,
    {
        let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let server = Self {
            port: listener.local_addr().unwrap().port(),
            log: RequestLog::default(),
        };
        let log = server.log.clone();
        RUNTIME.spawn(async move {
            for number in 1.. {
                let (stream, _) = listener.accept().await.unwrap();
                let log = log.clone();
                // The task's result is ignored, because a client may hang up at any time.
                tokio::spawn(serve(AcceptedConnection {
                    stream,
                    number,
                    log,
                }));
            }
        });
        server
    }
}

impl RequestLog {
    /// Returns the requests so far, oldest first.
    pub fn lines(&self) -> Vec<String> {
        self.0.lock().unwrap().clone()
    }

    /// Records a request and returns its number. The first has the number 1.
    pub fn record(&self, line: String) -> usize {
        let mut lines = self.0.lock().unwrap();
        lines.push(line);
        lines.len()
    }
}

/// Encodes DER as a PEM block with this label.
pub fn pem(label: &str, der: &[u8]) -> String {
    let body = BASE64_STANDARD.encode(der);
    format!("-----BEGIN {label}-----\n{body}\n-----END {label}-----\n")
}

/// Returns the `certificate-authority-data` with which a kubeconfig trusts these servers.
pub fn certificate_authority_data() -> String {
    BASE64_STANDARD.encode(pem("CERTIFICATE", CERTIFICATE.cert.der()))
}

/// Returns an acceptor that serves the self-signed certificate and asks for no client certificate.
pub fn tls_acceptor() -> TlsAcceptor {
    let chain = vec![CERTIFICATE.cert.der().clone()];
    let key = PrivateKeyDer::try_from(CERTIFICATE.signing_key.serialize_der()).unwrap();
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(chain, key)
        .unwrap();
    TlsAcceptor::from(Arc::new(config))
}
