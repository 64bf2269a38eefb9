//! An in-process API server whose every response is given by the test.

use std::{
    convert::Infallible,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::stream;
use http::{Request, Response};
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::body::{Bytes, Frame};
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};

use crate::cluster::api::Api;

/// The server's time, at which the golden certificates are valid.
const DATE: &str = "Sat, 01 Jan 2028 00:00:00 GMT";

/// A client, and the requests that it has sent.
pub struct FakeApi {
    pub api: Arc<Api>,
    requests: mpsc::UnboundedReceiver<PendingRequest>,
}

/// One request, waiting for its answer.
pub struct PendingRequest {
    /// The method and the URI.
    pub line: String,
    pub body: Value,
    answer: oneshot::Sender<Response<UnsyncBoxBody<Bytes, Infallible>>>,
}

/// An open watch. It ends when this is dropped.
pub struct WatchSender(mpsc::UnboundedSender<Bytes>);

impl FakeApi {
    pub fn new() -> Self {
        let (sender, requests) = mpsc::unbounded_channel();
        let service = tower::service_fn(move |request: Request<kube::client::Body>| {
            let sender = sender.clone();
            async move {
                let line = format!("{} {}", request.method(), request.uri());
                let bytes = request.into_body().collect_bytes().await.unwrap();
                let body = serde_json::from_slice(&bytes).unwrap_or_default();
                let (answer, answered) = oneshot::channel();
                // A watch may still send requests after the test has dropped the server.
                let _ = sender.send(PendingRequest { line, body, answer });
                answered.await
            }
        });
        Self {
            api: Api::with_client(kube::Client::new(service, "default")),
            requests,
        }
    }

    /// The next request, which must contain `text`.
    pub async fn expect(&mut self, text: &str) -> PendingRequest {
        let next = tokio::time::timeout(Duration::from_secs(86_400), self.requests.recv()).await;
        let request = next
            .unwrap_or_else(|_| panic!("no request with {text}"))
            .unwrap();
        assert!(request.line.contains(text), "{} lacks {text}", request.line);
        request
    }

    /// Answers every request from now on, and logs each.
    pub fn serve(
        mut self,
        answer: impl Fn(PendingRequest) + Send + 'static,
    ) -> Arc<Mutex<Vec<String>>> {
        let log = Arc::new(Mutex::new(Vec::new()));
        let lines = log.clone();
        tokio::spawn(async move {
            while let Some(request) = self.requests.recv().await {
                lines.lock().unwrap().push(request.line.clone());
                answer(request);
            }
        });
        log
    }
}

impl PendingRequest {
    pub fn reply(self, object: Value) {
        self.reply_with(Response::builder(), object);
    }

    /// Replies with the last page of a list.
    pub fn list(self, items: Vec<Value>) {
        self.reply(json!({"metadata": {"resourceVersion": "10"}, "items": items}));
    }

    pub fn fail(self, code: u16, message: &str) {
        self.reply_with(
            Response::builder().status(code),
            json!({"message": message}),
        );
    }

    pub fn reply_with(self, response: http::response::Builder, object: Value) {
        self.respond(response, Full::from(object.to_string()).boxed_unsync());
    }

    /// Accepts a watch.
    pub fn stream(self) -> WatchSender {
        let (sender, mut lines) = mpsc::unbounded_channel();
        let lines = stream::poll_fn(move |cx| lines.poll_recv(cx));
        let frames = futures::StreamExt::map(lines, |line| Ok(Frame::data(line)));
        self.respond(Response::builder(), StreamBody::new(frames).boxed_unsync());
        WatchSender(sender)
    }

    fn respond(self, response: http::response::Builder, body: UnsyncBoxBody<Bytes, Infallible>) {
        let response = response.header("date", DATE).body(body).unwrap();
        // The client may have given up on the request.
        let _ = self.answer.send(response);
    }
}

impl WatchSender {
    pub fn send(&self, event_type: &str, object: Value) {
        let event = json!({"type": event_type, "object": object});
        self.0.send(format!("{event}\n").into()).unwrap();
    }

    /// Waits until the client has ended the watch.
    pub async fn closed(&self) {
        self.0.closed().await;
    }
}

/// An object of any kind, with only its metadata.
pub fn object(name: &str, version: &str) -> Value {
    json!({"metadata": {"name": name, "namespace": "ns", "resourceVersion": version}})
}
