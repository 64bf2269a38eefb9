//! A load balancer between a replica and the API server breaks its open connections without closing
//! them.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use futures::StreamExt;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::{Request, Response, body::Incoming, server::conn::http1, service::service_fn};

use crate::support::*;

/// Relays plain HTTP to the API server. It numbers its connections from 0.
#[derive(Default)]
struct Balancer {
    /// How many connections it has accepted.
    connections: AtomicUsize,
    /// On connections with a lower number, new requests get 503 and open watches deliver nothing.
    broken_below: AtomicUsize,
}

impl Balancer {
    fn start(self: Arc<Self>, port: u16) {
        let listener = RUNTIME
            .block_on(tokio::net::TcpListener::bind(("127.0.0.1", port)))
            .unwrap();
        let client = CLIENT.clone();
        RUNTIME.spawn(async move {
            loop {
                let (stream, _) = listener.accept().await.unwrap();
                let stream = hyper_util::rt::TokioIo::new(stream);
                let balancer = self.clone();
                let client = client.clone();
                let number = self.connections.fetch_add(1, Relaxed);
                let relay = move |request| balancer.clone().relay(client.clone(), number, request);
                tokio::spawn(http1::Builder::new().serve_connection(stream, service_fn(relay)));
            }
        });
    }

    async fn relay(
        self: Arc<Self>,
        client: kube::Client,
        number: usize,
        request: Request<Incoming>,
    ) -> Result<
        Response<http_body_util::combinators::UnsyncBoxBody<hyper::body::Bytes, kube::Error>>,
        kube::Error,
    > {
        let is_broken = move || number < self.broken_below.load(Relaxed);
        if is_broken() {
            let empty = Full::default()
                .map_err(|never| match never {})
                .boxed_unsync();
            return Ok(Response::builder().status(503).body(empty).unwrap());
        }
        let (head, body) = request.into_parts();
        let body = body
            .collect()
            .await
            .map_err(kube::Error::HyperError)?
            .to_bytes();
        let response = client.send(Request::from_parts(head, body.into())).await?;
        let is_delivered = move |_: &_| std::future::ready(!is_broken());
        Ok(response.map(|body| {
            StreamBody::new(http_body_util::BodyStream::new(body).filter(is_delivered))
                .boxed_unsync()
        }))
    }
}

#[test]
fn renewals_go_on_when_the_open_connections_answer_only_503_and_their_watches_fall_silent() {
    let hook = TestWebhook::new(
        "balancer",
        Mode::Sidecar,
        1,
        "--ip-address=127.0.0.1 --cert-lifetime=45s",
    );
    let port = free_port();
    let plain_port = free_port();
    let balancer_port = free_port();
    hook.install_without_pods(Some(port));

    // Start a replica whose kubeconfig points at the balancer.
    let balancer = Arc::new(Balancer::default());
    balancer.clone().start(balancer_port);
    let config = json!({
        "clusters": [
            {"name": "c", "cluster": {"server": format!("http://127.0.0.1:{balancer_port}")}},
        ],
        "contexts": [{"name": "c", "context": {"cluster": "c"}}],
        "current-context": "c",
    });
    std::fs::write(hook.files.path().join("kubeconfig"), config.to_string()).unwrap();
    let _webhook = Process::start(
        built_program("examples/test-webhook").arg(format!("--plain=127.0.0.1:{plain_port}")),
    );
    let front = hook
        .start_local(&format!(
            "run --listen :{port} --forward 127.0.0.1:{plain_port}"
        ))
        .process;
    hook.wait_until_called();

    // Break every connection that is open. The next renewal needs new ones.
    let first = hook.leaf();
    let traffic = Traffic::start(&hook);
    let open = balancer.connections.load(Relaxed);
    balancer.broken_below.store(open, Relaxed);
    wait_until("a renewal to be served", || {
        let served = connect_tls(&format!("127.0.0.1:{port}"), "127.0.0.1", &hook.bundle())
            .expect("a valid certificate");
        Some(leaf_of(&served)) != first
    });
    traffic.assert_none_failed();
    assert!(front.log().contains("fallen silent"));
}
