//! Holds a new client's requests back until the first of them has opened a connection.
//!
//! hyper learns that the API server speaks HTTP/2 only from a finished handshake. Until then it
//! opens a connection for every request, and afterwards it drops all but one. A controller that
//! starts thousands of watches at once would make thousands of handshakes.
//!
//! The gate opens once. Requests that find the connection closed later each connect again.

use std::{pin::pin, sync::Arc, time::Duration};

use http::{Request, Response};
use hyper::body::Incoming;
use hyper_util::client::legacy::{
    Client, Error,
    connect::{Connect, capture_connection},
};
use kube::client::Body;
use tokio::{sync::Semaphore, time::timeout};

/// A handshake can stall. After this long a request connects for itself, which leaves a renewal of
/// the Lease most of its time.
const MAX_WAIT: Duration = Duration::from_secs(1);

/// An HTTP client whose first request connects while the others wait.
#[derive(Clone)]
pub struct GatedClient<C> {
    client: Client<C, Body>,
    /// The first request takes the only permit. Closing the semaphore lets all others pass.
    gate: Arc<Semaphore>,
}

impl<C: Connect + Clone + Send + Sync + 'static> GatedClient<C> {
    /// Wraps a client that has no connection yet.
    pub fn new(client: Client<C, Body>) -> Self {
        Self {
            client,
            gate: Arc::new(Semaphore::new(1)),
        }
    }

    /// Sends the request, once the first one has connected, has failed to, or has stalled.
    pub async fn send(self, mut request: Request<Body>) -> Result<Response<Incoming>, Error> {
        let Ok(Ok(_permit)) = timeout(MAX_WAIT, self.gate.acquire()).await else {
            return self.client.request(request).await;
        };
        let mut connection = capture_connection(&mut request);
        let mut response = pin!(self.client.request(request));
        // The others do not wait for the response, which a webhook can delay by many seconds.
        let early_response = tokio::select! {
            response = &mut response => Some(response),
            _ = connection.wait_for_connection_metadata() => None,
        };
        self.gate.close();
        match early_response {
            Some(response) => response,
            None => response.await,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{
        convert::Infallible,
        future::ready,
        sync::atomic::{AtomicUsize, Ordering},
    };

    use futures::{StreamExt, stream::FuturesUnordered};
    use hyper::{server::conn::http2, service::service_fn};
    use hyper_util::rt::{TokioExecutor, TokioIo};
    use rustls::{ServerConfig, pki_types::PrivateKeyDer};
    use tokio::{
        net::{TcpListener, TcpStream},
        sync::Barrier,
    };
    use tokio_rustls::TlsAcceptor;

    use super::*;
    use crate::cluster::connect::endpoint::Endpoint;

    const REQUESTS: usize = 20;

    fn http2_acceptor() -> TlsAcceptor {
        let generated = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
        let key = PrivateKeyDer::try_from(generated.signing_key.serialize_der()).unwrap();
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![generated.cert.der().clone()], key)
            .unwrap();
        config.alpn_protocols = vec![b"h2".to_vec()];
        TlsAcceptor::from(Arc::new(config))
    }

    /// Answers no request until all of them have arrived.
    async fn serve(stream: TcpStream, all_arrived: Arc<Barrier>) {
        let stream = http2_acceptor().accept(stream).await.unwrap();
        let service = service_fn(move |_| {
            let all_arrived = all_arrived.clone();
            async move {
                all_arrived.wait().await;
                Ok::<_, Infallible>(Response::new(String::new()))
            }
        });
        let server = http2::Builder::new(TokioExecutor::new());
        let _ = server.serve_connection(TokioIo::new(stream), service).await;
    }

    /// Sends all requests at once through a new client, and waits until `expected` have succeeded.
    async fn assert_responses(listener_port: u16, expected: usize) {
        let url = format!("https://127.0.0.1:{listener_port}");
        let mut config = kube::Config::new(url.parse().unwrap());
        config.accept_invalid_certs = true;
        let client = Endpoint::new(config).unwrap().client().unwrap();
        let requests: FuturesUnordered<_> = (0..REQUESTS)
            .map(|_| client.send(Request::new(Body::empty())))
            .collect();
        let successes = requests.filter(|response| ready(response.is_ok()));
        let count = timeout(Duration::from_secs(60), successes.take(expected).count()).await;
        assert_eq!(count, Ok(expected));
    }

    #[tokio::test(start_paused = true)]
    async fn requests_share_one_handshake_and_do_not_wait_for_the_first_response() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let connections = Arc::new(AtomicUsize::new(0));
        let counter = connections.clone();
        tokio::spawn(async move {
            let all_arrived = Arc::new(Barrier::new(REQUESTS));
            while let Ok((stream, _)) = listener.accept().await {
                counter.fetch_add(1, Ordering::SeqCst);
                tokio::spawn(serve(stream, all_arrived.clone()));
            }
        });

        // A running blocking task keeps the paused clock still, so `MAX_WAIT` cannot run out.
        let (_until_the_test_ends, ended) = std::sync::mpsc::channel::<()>();
        tokio::task::spawn_blocking(move || ended.recv_timeout(Duration::from_secs(60)));

        assert_responses(port, REQUESTS).await;
        assert_eq!(connections.load(Ordering::SeqCst), 1);
    }

    #[tokio::test]
    async fn a_first_handshake_that_fails_or_stalls_costs_only_its_own_request() {
        for stalls in [false, true] {
            let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
            let port = listener.local_addr().unwrap().port();
            tokio::spawn(async move {
                let first_connection = listener.accept().await;
                let _kept_open = stalls.then_some(first_connection);
                let all_arrived = Arc::new(Barrier::new(REQUESTS - 1));
                while let Ok((stream, _)) = listener.accept().await {
                    tokio::spawn(serve(stream, all_arrived.clone()));
                }
            });

            assert_responses(port, REQUESTS - 1).await;
        }
    }
}
