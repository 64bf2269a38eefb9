//! Holds a new client's requests back until the first of them has opened a connection.
//!
//! hyper learns that the API server speaks HTTP/2 only from a finished handshake. Until then it
//! opens a connection for every request, and afterwards it drops all but one. A controller that
//! starts thousands of watches at once would make thousands of handshakes.

use std::{pin::pin, sync::Arc};

use http::{Request, Response};
use hyper::body::Incoming;
use hyper_util::client::legacy::{
    Client, Error,
    connect::{Connect, capture_connection},
};
use kube::client::Body;
use tokio::sync::Semaphore;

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

    /// Sends the request, once the first one has connected or has failed to.
    pub async fn send(self, mut request: Request<Body>) -> Result<Response<Incoming>, Error> {
        let Ok(_permit) = self.gate.acquire().await else {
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
        sync::atomic::{AtomicUsize, Ordering},
        time::Duration,
    };

    use futures::future::join_all;
    use hyper::{server::conn::http2, service::service_fn};
    use hyper_util::rt::{TokioExecutor, TokioIo};
    use rustls::{ServerConfig, pki_types::PrivateKeyDer};
    use tokio::{
        net::{TcpListener, TcpStream},
        sync::Barrier,
        time::timeout,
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

    /// Sends all requests at once through a new client, and counts those that succeed.
    async fn send_all(listener_port: u16) -> usize {
        let url = format!("https://127.0.0.1:{listener_port}");
        let mut config = kube::Config::new(url.parse().unwrap());
        config.accept_invalid_certs = true;
        let client = Endpoint::new(config).unwrap().client().unwrap();
        let requests = (0..REQUESTS).map(|_| client.send(Request::new(Body::empty())));
        let responses = timeout(Duration::from_secs(60), join_all(requests)).await;
        let responses = responses.expect("some request was held back for good");
        responses.into_iter().flatten().count()
    }

    #[tokio::test]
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

        assert_eq!(send_all(port).await, REQUESTS);
        assert_eq!(connections.load(Ordering::SeqCst), 1);
    }

    #[tokio::test]
    async fn a_first_connection_that_fails_costs_only_its_own_request() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        tokio::spawn(async move {
            drop(listener.accept().await);
            let all_arrived = Arc::new(Barrier::new(REQUESTS - 1));
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(serve(stream, all_arrived.clone()));
            }
        });

        assert_eq!(send_all(port).await, REQUESTS - 1);
    }
}
