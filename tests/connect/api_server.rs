//! A fake API server for a cluster that has no objects.

use std::{convert::Infallible, io};

use hyper::{Request, Response, body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};

use crate::server::{FakeServer, RequestLog, tls_acceptor};

const EMPTY_LIST: &str = r#"{"metadata": {"resourceVersion": "1"}, "items": []}"#;

/// Which requests the server fails on purpose.
#[derive(Clone, Copy)]
pub enum FailingRequests {
    /// None of them.
    None,
    /// The first request gets 429, with `Retry-After: 1`.
    FirstWith429,
    /// Every request on the first connection gets 503.
    FirstConnectionWith503,
}

/// Starts an API server that speaks HTTPS.
pub fn start(failing: FailingRequests) -> FakeServer {
    FakeServer::start(move |connection| async move {
        let stream = tls_acceptor().accept(connection.stream).await?;
        serve(stream, connection.number, connection.log, failing).await
    })
}

/// Answers the requests on one connection, and logs each as
/// `URI [Authorization] [Proxy-Authorization]`.
pub async fn serve(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    connection_number: usize,
    log: RequestLog,
    failing: FailingRequests,
) -> io::Result<()> {
    let service = service_fn(|request: Request<Incoming>| {
        let uri = request.uri().to_string();
        let login = header(&request, "authorization");
        let proxy_login = header(&request, "proxy-authorization");
        let request_number = log.record(format!("{uri} [{login}] [{proxy_login}]"));

        // Lists and watches have a query. Any other request is for one object, and none exists.
        let has_query = uri.contains('?');
        let status = match failing {
            FailingRequests::FirstWith429 if request_number == 1 => 429,
            FailingRequests::FirstConnectionWith503 if connection_number == 1 => 503,
            _ if has_query => 200,
            _ => 404,
        };
        let response = build_response(&uri, status);
        async move { Ok::<_, Infallible>(response) }
    });
    http1::Builder::new()
        .serve_connection(TokioIo::new(stream), service)
        .await
        .map_err(io::Error::other)
}

/// Returns a header's value, or an empty string if the request lacks it.
fn header<'a>(request: &'a Request<Incoming>, name: &str) -> &'a str {
    match request.headers().get(name) {
        Some(value) => value.to_str().unwrap(),
        None => "",
    }
}

fn build_response(uri: &str, status: u16) -> Response<String> {
    let mut response = Response::builder().status(status);
    if status == 429 {
        response = response.header("retry-after", "1");
    }
    let is_watch = uri.contains("watch=true");
    let body = if is_watch { "" } else { EMPTY_LIST };
    response.body(body.to_owned()).unwrap()
}
