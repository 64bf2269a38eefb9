//! Sends each request on a healthy connection, with a deadline and with respect for `Retry-After`.
//!
//! kube's retry layer does not fit. It would try a 503 again on the same connection, and it forgets
//! `Retry-After` when a caller gives up.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use http::{HeaderValue, Request, Response, StatusCode, header};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::Bytes;
use kube::{Client, client::Body};
use tokio::time::{Instant, timeout};

use super::{connect::endpoint::Endpoint, mutex::lock, refusal, time::ApiServerClock};
use crate::{
    api_error::{ApiError, ApiErrorKind},
    error::Error,
};

const USER_AGENT: &str = concat!("certkeel/", env!("CARGO_PKG_VERSION"));
/// Longer than the 10 s that an API server gives a webhook by default, so that a webhook's timeout
/// is reported as such.
pub const DEADLINE: Duration = Duration::from_secs(12);
/// As many as kubectl makes.
const MAX_ATTEMPTS: u32 = 10;
const MAX_RETRY_AFTER: Duration = Duration::from_secs(60);
/// The `Date` header of a slower response may be too old to set the clock by.
const PROMPT_RESPONSE: Duration = Duration::from_secs(2);
/// API servers allow 100 streams on a connection, and watches must leave room for other requests.
const STREAMS_PER_CONNECTION: usize = 80;
/// A hundred objects can be 150 MB. A larger page than this is refused, unless it has one object.
const MAX_PAGE_BYTES: usize = 8 << 20;

/// The connections to one cluster.
pub struct Transport {
    /// Set from the responses.
    pub clock: ApiServerClock,
    /// `None` if the user has supplied a client, which is then the only connection.
    pub(super) endpoint: Option<Arc<Endpoint>>,
    /// Each request and each open watch holds a clone, so the strong count measures the load.
    connections: Mutex<Vec<Arc<Client>>>,
    /// For each path that got a `Retry-After`, the time before which it must not be requested.
    paused_until: Mutex<BTreeMap<String, Instant>>,
}

/// The body of a successful response.
pub enum ResponseBody {
    Complete(Bytes),
    /// An open watch. Keep `connection` for as long as `body`, so that the watch counts as load.
    Watch {
        body: Body,
        connection: Arc<Client>,
    },
}

/// How the API server has responded to one attempt.
enum AttemptOutcome {
    Succeeded(ResponseBody),
    Failed(ApiError),
    RetryAfter(Duration, ApiError),
}

impl Transport {
    /// A transport that opens connections as it needs them. Fails if the credentials are unusable.
    pub fn with_endpoint(endpoint: Arc<Endpoint>) -> Result<Self, Error> {
        let first_connection = endpoint.client()?;
        Ok(Self {
            endpoint: Some(endpoint),
            ..Self::with_client(first_connection)
        })
    }

    /// A transport that sends everything through `client`.
    pub fn with_client(client: Client) -> Self {
        Self {
            clock: ApiServerClock::new(),
            endpoint: None,
            connections: Mutex::new(vec![Arc::new(client)]),
            paused_until: Mutex::default(),
        }
    }

    /// Makes later requests use new connections, which a load balancer may route to another API
    /// server.
    pub fn reconnect(&self) {
        if self.endpoint.is_some() {
            lock(&self.connections).clear();
        }
    }

    /// Sends the request, and repeats it only if the API server asks for that.
    pub async fn send(&self, request: Request<Vec<u8>>) -> Result<ResponseBody, ApiError> {
        let path = request.uri().path();
        let mut attempts = 0;
        loop {
            self.wait_while_paused(path).await;
            attempts += 1;
            match self.attempt(request.clone()).await? {
                AttemptOutcome::Succeeded(body) => return Ok(body),
                AttemptOutcome::Failed(error) => return Err(error),
                AttemptOutcome::RetryAfter(pause, error) => {
                    let until = Instant::now() + pause.min(MAX_RETRY_AFTER);
                    lock(&self.paused_until).insert(path.to_owned(), until);
                    if attempts == MAX_ATTEMPTS {
                        return Err(error);
                    }
                }
            }
        }
    }

    /// Sends a request that the API server passes on to a Pod. The response may be the Pod's, so it
    /// is returned as it is, and says nothing about this connection. The caller sets the deadline.
    #[cfg(feature = "cli")]
    pub async fn send_once(
        &self,
        mut request: Request<Vec<u8>>,
    ) -> Result<Response<Body>, ApiError> {
        self.add_headers(&mut request).await?;
        let connection = self.pick_connection()?;
        let response = connection.send(request.map(Body::from)).await;
        response.map_err(|error| self.unreachable(&error))
    }

    async fn add_headers(&self, request: &mut Request<Vec<u8>>) -> Result<(), ApiError> {
        let headers = request.headers_mut();
        headers.insert(header::USER_AGENT, HeaderValue::from_static(USER_AGENT));
        if let Some(endpoint) = &self.endpoint
            && let Some(authorization) = endpoint.credentials.header().await?
        {
            headers.insert(header::AUTHORIZATION, authorization);
        }
        Ok(())
    }

    async fn wait_while_paused(&self, path: &str) {
        let until = lock(&self.paused_until).get(path).copied();
        if let Some(until) = until {
            tokio::time::sleep_until(until).await;
            lock(&self.paused_until).retain(|_, until| *until > Instant::now());
        }
    }

    /// An error means that there was no complete response.
    async fn attempt(&self, mut request: Request<Vec<u8>>) -> Result<AttemptOutcome, ApiError> {
        // A credential plugin may wait for a person to log in, so the deadline starts after it.
        self.add_headers(&mut request).await?;
        let connection = self.pick_connection()?;
        let result = match timeout(DEADLINE, self.exchange(&connection, request)).await {
            Ok(result) => result,
            Err(_) => Err(self.unreachable(&ApiError::no_answer())),
        };
        if result.is_err() {
            self.retire(&connection);
        }
        result
    }

    async fn exchange(
        &self,
        connection: &Arc<Client>,
        request: Request<Vec<u8>>,
    ) -> Result<AttemptOutcome, ApiError> {
        let is_watch = is_watch(&request);
        let max_bytes = max_response_bytes(&request);
        let sent_at = Instant::now();
        let response = connection
            .send(request.map(Body::from))
            .await
            .map_err(|error| self.unreachable(&error))?;
        if sent_at.elapsed() < PROMPT_RESPONSE {
            let date = response.headers().get(header::DATE);
            self.clock
                .observe_date(date.map_or(&[], HeaderValue::as_bytes));
        }

        let code = response.status();
        let pause = retry_after(&response);
        let body = response.into_body();
        if code.is_success() && is_watch {
            let connection = connection.clone();
            return Ok(AttemptOutcome::Succeeded(ResponseBody::Watch {
                body,
                connection,
            }));
        }
        let bytes = match Limited::new(body, max_bytes).collect().await {
            Ok(collected) => collected.to_bytes(),
            Err(error) if error.is::<LengthLimitError>() => {
                let error =
                    ApiError::new(ApiErrorKind::PageTooLarge, "a page of a list is too large");
                return Ok(AttemptOutcome::Failed(error));
            }
            Err(error) => return Err(self.unreachable(&*error)),
        };
        if code.is_success() {
            return Ok(AttemptOutcome::Succeeded(ResponseBody::Complete(bytes)));
        }

        let error = refusal::from_response(code, &bytes);
        self.note_failure(connection, code, &error);
        Ok(match pause {
            Some(pause) => AttemptOutcome::RetryAfter(pause, error),
            None => AttemptOutcome::Failed(error),
        })
    }

    /// Stops using the credentials or the connection, if the failure may be due to them.
    fn note_failure(&self, connection: &Arc<Client>, code: StatusCode, error: &ApiError) {
        if code == StatusCode::UNAUTHORIZED {
            if let Some(endpoint) = &self.endpoint {
                endpoint.credentials.note_rejection();
            }
            // A new client certificate takes effect only on a new connection.
            self.retire(connection);
        }
        // A webhook's failure is a 500 too, and says nothing about the connection.
        if code.is_server_error() && !error.is_refusal() {
            self.retire(connection);
        }
    }

    fn pick_connection(&self) -> Result<Arc<Client>, ApiError> {
        let mut connections = lock(&self.connections);
        let Some(endpoint) = &self.endpoint else {
            return connections.first().cloned().ok_or_else(ApiError::no_answer);
        };
        for connection in connections.iter() {
            if Arc::strong_count(connection) < STREAMS_PER_CONNECTION {
                return Ok(connection.clone());
            }
        }
        let connection = Arc::new(endpoint.client().map_err(ApiError::unavailable)?);
        connections.push(connection.clone());
        Ok(connection)
    }

    /// Sends no further request on the connection. It closes when its watches have ended.
    fn retire(&self, connection: &Arc<Client>) {
        if self.endpoint.is_some() {
            lock(&self.connections).retain(|other| !Arc::ptr_eq(other, connection));
        }
    }

    fn unreachable(&self, error: &dyn std::error::Error) -> ApiError {
        let proxy = self.endpoint.as_ref().and_then(|endpoint| endpoint.proxy());
        refusal::unreachable(error, proxy)
    }
}

/// The page size to try after [`ApiErrorKind::PageTooLarge`].
pub fn smaller_page(page_size: u32) -> u32 {
    (page_size / 5).max(1)
}

fn max_response_bytes(request: &Request<Vec<u8>>) -> usize {
    let mut parameters = request.uri().query().unwrap_or_default().split('&');
    let page_size = parameters.find_map(|parameter| parameter.strip_prefix("limit="));
    match page_size {
        None | Some("1") => usize::MAX,
        Some(_) => MAX_PAGE_BYTES,
    }
}

fn is_watch(request: &Request<Vec<u8>>) -> bool {
    let query = request.uri().query().unwrap_or_default();
    query.split('&').any(|parameter| parameter == "watch=true")
}

/// How long to wait before the request is repeated, or `None` if it should not be.
fn retry_after(response: &Response<Body>) -> Option<Duration> {
    let header = response.headers().get(header::RETRY_AFTER);
    let seconds = header.and_then(|header| header.to_str().ok()?.parse().ok());
    match response.status() {
        StatusCode::TOO_MANY_REQUESTS => Some(Duration::from_secs(seconds.unwrap_or(1))),
        code if code.is_server_error() => seconds.map(Duration::from_secs),
        _ => None,
    }
}
