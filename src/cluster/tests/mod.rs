//! `cluster/` against a scripted API server, on paused time.

mod applying;
mod permissions;
mod stored;
mod watching;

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
use tokio::sync::mpsc;

use super::api::Api;

/// The golden certificates are valid then.
const DATE: &str = "Sat, 01 Jan 2028 00:00:00 GMT";

pub struct Script {
    pub api: Arc<Api>,
    requests: mpsc::UnboundedReceiver<Asked>,
}

/// One request, waiting for its answer.
pub struct Asked {
    /// The method and the URI.
    pub line: String,
    pub body: Value,
    answer: tokio::sync::oneshot::Sender<Response<UnsyncBoxBody<Bytes, Infallible>>>,
}

/// An open watch. It ends when this is dropped.
pub struct Events(mpsc::UnboundedSender<Bytes>);

impl Script {
    pub fn new() -> Self {
        let (sender, requests) = mpsc::unbounded_channel();
        let service = tower::service_fn(move |request: Request<kube::client::Body>| {
            let sender = sender.clone();
            async move {
                let line = format!("{} {}", request.method(), request.uri());
                let body =
                    serde_json::from_slice(&request.into_body().collect_bytes().await.unwrap())
                        .unwrap_or_default();
                let (answer, answered) = tokio::sync::oneshot::channel();
                drop(sender.send(Asked { line, body, answer }));
                answered.await
            }
        });
        Self {
            api: Api::with_client(kube::Client::new(service, "default")),
            requests,
        }
    }

    /// The next request, which must contain `text`.
    pub async fn expect(&mut self, text: &str) -> Asked {
        let next = tokio::time::timeout(Duration::from_secs(86_400), self.requests.recv()).await;
        let asked = next
            .unwrap_or_else(|_| panic!("no request with {text}"))
            .unwrap();
        assert!(asked.line.contains(text), "{} lacks {text}", asked.line);
        asked
    }

    /// Answers every request from now on, and logs each.
    pub fn serve(mut self, answer: impl Fn(Asked) + Send + 'static) -> Arc<Mutex<Vec<String>>> {
        let log = Arc::new(Mutex::new(Vec::new()));
        let lines = log.clone();
        tokio::spawn(async move {
            while let Some(asked) = self.requests.recv().await {
                lines.lock().unwrap().push(asked.line.clone());
                answer(asked);
            }
        });
        log
    }
}

impl Asked {
    pub fn reply(self, object: Value) {
        self.reply_with(Response::builder(), object);
    }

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
        drop(
            self.answer.send(
                response
                    .header("date", DATE)
                    .body(Full::from(object.to_string()).boxed_unsync())
                    .unwrap(),
            ),
        );
    }

    pub fn stream(self) -> Events {
        let (sender, mut lines) = mpsc::unbounded_channel();
        let frames = stream::poll_fn(move |task| {
            lines
                .poll_recv(task)
                .map(|line| line.map(Frame::data).map(Ok))
        });
        drop(
            self.answer.send(
                Response::builder()
                    .header("date", DATE)
                    .body(StreamBody::new(frames).boxed_unsync())
                    .unwrap(),
            ),
        );
        Events(sender)
    }
}

impl Events {
    pub fn send(&self, change: &str, object: Value) {
        self.0
            .send(format!("{}\n", json!({"type": change, "object": object})).into())
            .unwrap();
    }
}

pub fn object(name: &str, version: &str) -> Value {
    json!({"metadata": {"name": name, "namespace": "ns", "resourceVersion": version}})
}
