//! A load balancer between a replica and the API server goes bad.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use futures::StreamExt;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::{Request, Response, body::Incoming, server::conn::http1, service::service_fn};

use crate::support::*;

/// Relays plain HTTP to the API server. Connections with a number below `sick_below` get 503, and silent watches.
#[derive(Default)]
struct Balancer {
    connections: AtomicUsize,
    sick_below: AtomicUsize,
}

impl Balancer {
    fn start(self: Arc<Self>, port: u16) {
        let listener = RUNTIME
            .block_on(tokio::net::TcpListener::bind(("127.0.0.1", port)))
            .unwrap();
        let client = CLIENT.clone();
        RUNTIME.spawn(async move {
            loop {
                let stream = hyper_util::rt::TokioIo::new(listener.accept().await.unwrap().0);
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
        let is_sick = move || number < self.sick_below.load(Relaxed);
        if is_sick() {
            return Ok(Response::builder()
                .status(503)
                .body(Full::default().map_err(|it| match it {}).boxed_unsync())
                .unwrap());
        }
        let (head, body) = request.into_parts();
        let body = body
            .collect()
            .await
            .map_err(kube::Error::HyperError)?
            .to_bytes();
        let response = client.send(Request::from_parts(head, body.into())).await?;
        let heard = move |_: &_| std::future::ready(!is_sick());
        Ok(response.map(|body| {
            StreamBody::new(http_body_util::BodyStream::new(body).filter(heard)).boxed_unsync()
        }))
    }
}

#[test]
fn renewals_go_on_when_the_open_connections_answer_only_503_and_their_watches_fall_silent() {
    let hook = Hook::new(
        "sick",
        Form::Sidecar,
        1,
        "--ip-address=127.0.0.1 --cert-lifetime=45s",
    );
    let [port, plain, balancer_port] = [(); 3].map(|()| free_port());
    hook.install_without_pods(Some(port));
    let balancer = Arc::new(Balancer::default());
    balancer.clone().start(balancer_port);
    let config = json!({
        "clusters": [{"name": "c", "cluster": {"server": format!("http://127.0.0.1:{balancer_port}")}}],
        "contexts": [{"name": "c", "context": {"cluster": "c"}}], "current-context": "c",
    });
    std::fs::write(hook.files.path().join("kubeconfig"), config.to_string()).unwrap();
    let _webhook =
        Process::start(program("examples/test-webhook").arg(format!("--plain=127.0.0.1:{plain}")));
    let (front, _) = hook.local(&format!("run --listen :{port} --forward 127.0.0.1:{plain}"));
    hook.until_called();

    let first = hook.leaf();
    let traffic = Traffic::start(&hook);
    balancer
        .sick_below
        .store(balancer.connections.load(Relaxed), Relaxed);
    until("a renewal to be served", || {
        let served = tls(&format!("127.0.0.1:{port}"), "127.0.0.1", &hook.bundle())
            .expect("a valid certificate");
        Some(leaf_of(&served)) != first
    });
    traffic.assert_none_failed();
    assert!(front.log().contains("fallen silent"));
}
