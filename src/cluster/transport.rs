//! What every request goes through: a deadline, `Retry-After`, the clock, and the choice of a healthy connection.
//!
//! kube's retry layer would try a 503 again on the same connection, and forgets `Retry-After` when a caller gives up.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use http::{HeaderValue, Request, Response, StatusCode, header};
use hyper::body::Bytes;
use kube::{Client, client::Body};
use tokio::time::{Instant, timeout};

use super::{connect::Endpoint, refusal, time::Clock};
use crate::api_error::ApiError;

/// Longer than the 10 s that an API server gives a webhook by default, so that its verdict is heard.
const DEADLINE: Duration = Duration::from_secs(12);
/// As many as kubectl makes.
const MOST_ATTEMPTS: u32 = 10;
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// API servers allow a connection 100 streams, and watches must leave room for the other requests.
const USERS_PER_CONNECTION: usize = 80;

pub struct Transport {
    pub clock: Clock,
    /// `None` with a client of the user's, which is then the only connection.
    pub(super) endpoint: Option<Arc<Endpoint>>,
    connections: Mutex<Vec<Arc<Client>>>,
    /// Until when each path must not be asked for.
    pauses: Mutex<BTreeMap<String, Instant>>,
}

/// The body of a successful answer.
pub enum Answer {
    Whole(Bytes),
    /// A watch, with the connection that it occupies.
    Stream(Body, Arc<Client>),
}

enum Attempt {
    Answered(Answer),
    Failed(ApiError),
    ComeBackIn(Duration, ApiError),
}

impl Transport {
    pub fn to(endpoint: Arc<Endpoint>, first: Client) -> Self {
        Self {
            endpoint: Some(endpoint),
            ..Self::through(first)
        }
    }

    pub fn through(client: Client) -> Self {
        Self {
            clock: Clock::new(),
            endpoint: None,
            connections: vec![Arc::new(client)].into(),
            pauses: Mutex::default(),
        }
    }

    /// Later requests go over new connections, which a load balancer may lead to another API server.
    pub fn reconnect(&self) {
        if self.endpoint.is_some() {
            lock(&self.connections).clear();
        }
    }

    pub async fn send(&self, request: Request<Vec<u8>>) -> Result<Answer, ApiError> {
        let path = request.uri().path();
        let mut attempts = 0;
        loop {
            let paused_until = lock(&self.pauses).get(path).copied();
            if let Some(moment) = paused_until {
                tokio::time::sleep_until(moment).await;
                lock(&self.pauses).retain(|_, until| *until > Instant::now());
            }
            attempts += 1;
            match self.attempt(request.clone()).await? {
                Attempt::Answered(answer) => return Ok(answer),
                Attempt::Failed(fault) => return Err(fault),
                Attempt::ComeBackIn(pause, fault) => {
                    lock(&self.pauses)
                        .insert(path.to_owned(), Instant::now() + pause.min(LONGEST_PAUSE));
                    if attempts == MOST_ATTEMPTS {
                        return Err(fault);
                    }
                }
            }
        }
    }

    async fn attempt(&self, mut request: Request<Vec<u8>>) -> Result<Attempt, ApiError> {
        let agent = HeaderValue::from_static(concat!("certkeel/", env!("CARGO_PKG_VERSION")));
        request.headers_mut().insert(header::USER_AGENT, agent);
        // A plugin may wait for a person to log in, so the deadline starts after it.
        if let Some(endpoint) = &self.endpoint
            && let Some(login) = endpoint.credentials.header().await?
        {
            request.headers_mut().insert(header::AUTHORIZATION, login);
        }
        let connection = self.connection()?;
        let attempt = timeout(DEADLINE, self.exchange(&connection, request)).await;
        let attempt = attempt.unwrap_or_else(|_| Err(self.unreachable(&ApiError::no_answer())));
        if attempt.is_err() {
            self.give_up(&connection);
        }
        attempt
    }

    async fn exchange(
        &self,
        connection: &Arc<Client>,
        request: Request<Vec<u8>>,
    ) -> Result<Attempt, ApiError> {
        let is_watch = request
            .uri()
            .query()
            .is_some_and(|query| query.split('&').any(|term| term == "watch=true"));
        let sent = Instant::now();
        let response = connection
            .send(request.map(Body::from))
            .await
            .map_err(|error| self.unreachable(&error))?;
        if sent.elapsed() < Duration::from_secs(2) {
            self.clock.read(
                response
                    .headers()
                    .get(header::DATE)
                    .map_or(&[], HeaderValue::as_bytes),
            );
        }
        let code = response.status();
        if code.is_success() && is_watch {
            return Ok(Attempt::Answered(Answer::Stream(
                response.into_body(),
                connection.clone(),
            )));
        }
        let pause = retry_after(&response);
        let body = response
            .into_body()
            .collect_bytes()
            .await
            .map_err(|error| self.unreachable(&error))?;
        if code.is_success() {
            return Ok(Attempt::Answered(Answer::Whole(body)));
        }

        let fault = refusal::from_answer(code, &body);
        if code == StatusCode::UNAUTHORIZED
            && let Some(endpoint) = &self.endpoint
        {
            endpoint.credentials.rejected();
        }
        // A webhook's failure is a 500 too, and says nothing about the connection.
        if code == StatusCode::UNAUTHORIZED || code.is_server_error() && !fault.is_refusal() {
            self.give_up(connection);
        }
        Ok(match pause {
            Some(pause) => Attempt::ComeBackIn(pause, fault),
            None => Attempt::Failed(fault),
        })
    }

    fn connection(&self) -> Result<Arc<Client>, ApiError> {
        let mut connections = lock(&self.connections);
        let has_room = |it: &&Arc<Client>| {
            self.endpoint.is_none() || Arc::strong_count(it) < USERS_PER_CONNECTION
        };
        if let Some(connection) = connections.iter().find(has_room) {
            return Ok(connection.clone());
        }
        let endpoint = self.endpoint.as_ref().ok_or_else(ApiError::no_answer)?;
        let connection = Arc::new(endpoint.client().map_err(ApiError::unavailable)?);
        connections.push(connection.clone());
        Ok(connection)
    }

    /// The connection gets no further request. It closes when its watches have ended.
    fn give_up(&self, connection: &Arc<Client>) {
        if self.endpoint.is_some() {
            lock(&self.connections).retain(|other| !Arc::ptr_eq(other, connection));
        }
    }

    fn unreachable(&self, error: &dyn std::error::Error) -> ApiError {
        refusal::unreachable(
            error,
            self.endpoint.as_ref().and_then(|endpoint| endpoint.proxy()),
        )
    }
}

fn retry_after(response: &Response<Body>) -> Option<Duration> {
    let header = response.headers().get(header::RETRY_AFTER);
    let asked = header
        .and_then(|seconds| seconds.to_str().ok()?.parse().ok())
        .map(Duration::from_secs);
    match response.status() {
        StatusCode::TOO_MANY_REQUESTS => Some(asked.unwrap_or(Duration::from_secs(1))),
        code if code.is_server_error() => asked,
        _ => None,
    }
}

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
