//! The handle that a library user holds.

use std::{fmt, sync::Arc};

use futures::{Stream, stream};
use prometheus_client::registry::Registry;
use rustls::ServerConfig;
use tokio::sync::broadcast::error::RecvError;
use tokio_util::sync::CancellationToken;

use crate::{Condition, Error, Event, Settings, context::Context, supervisor};

/// A running certkeel. Clones share it, and it runs on until [`shutdown`](Self::shutdown) even if all are dropped.
#[derive(Clone)]
pub struct Certkeel {
    pub(crate) context: Arc<Context>,
    stop: CancellationToken,
}

impl Settings {
    /// Starts certkeel on the current Tokio runtime. It sends no request before it returns.
    ///
    /// Follow it with [`Certkeel::started`].
    ///
    /// # Errors
    /// A wrong setting, no cluster to talk to, or a health port that is taken.
    pub async fn start(self) -> Result<Certkeel, Error> {
        let stop = CancellationToken::new();
        Ok(Certkeel { context: supervisor::start(self, stop.clone()).await?, stop })
    }
}

impl Certkeel {
    /// Waits, with no timeout, until there is a certificate that the API server trusts. This is `/startupz`.
    ///
    /// # Errors
    /// [`Error::Permissions`] with the RBAC rules to add, or whatever else stopped certkeel first.
    pub async fn started(&self) -> Result<(), Error> {
        let mut replica = self.context.health.replica.subscribe();
        tokio::select! {
            biased;
            _ = async { replica.wait_for(|state| state.started).await.is_ok() } => Ok(()),
            ended = self.stopped() => ended.and(Err(Error::Local("certkeel was shut down before it had a certificate".into()))),
        }
    }

    /// A configuration that gives each new handshake the current certificate. Set its ALPN protocols as you like.
    ///
    /// Session resumption is off, since a resumed session skips the certificate.
    #[must_use]
    pub fn server_config(&self) -> ServerConfig {
        self.context.resolver.server_config()
    }

    /// What happens from now on. A reader that falls 64 events behind misses the oldest.
    pub fn events(&self) -> impl Stream<Item = Event> + Send + Unpin + use<> {
        let state = (self.context.health.events.subscribe(), self.stop.clone());
        Box::pin(stream::unfold(state, |(mut events, stop)| async move {
            loop {
                match stop.run_until_cancelled(events.recv()).await? {
                    Ok(event) => return Some((event, (events, stop))),
                    Err(RecvError::Lagged(_)) => {}
                    Err(RecvError::Closed) => return None,
                }
            }
        }))
    }

    /// `Ready` and `Degraded`, as `certkeel status` shows them. Empty until the permissions have been checked.
    #[must_use]
    pub fn conditions(&self) -> Vec<Condition> {
        self.context.health.report.borrow().conditions.clone()
    }

    /// `/livez`, for a webhook that serves its own probes.
    #[must_use]
    pub fn is_live(&self) -> bool {
        self.context.health.live().is_ok()
    }

    /// `/startupz`, for a webhook that serves its own probes.
    #[must_use]
    pub fn has_started(&self) -> bool {
        self.context.health.started().is_ok()
    }

    /// `/readyz`, for a webhook that serves its own probes.
    #[must_use]
    pub fn is_ready(&self) -> bool {
        self.context.health.ready(self.context.api.now().wall).is_ok()
    }

    /// Adds the `certkeel_` metrics to your own registry.
    pub fn register_metrics(&self, registry: &mut Registry) {
        self.context.health.metrics.register(registry);
    }

    /// Waits until certkeel has stopped.
    ///
    /// # Errors
    /// What stopped it, unless that was [`shutdown`](Self::shutdown).
    pub async fn stopped(&self) -> Result<(), Error> {
        let mut ended = self.context.health.ended.subscribe();
        let result = ended.wait_for(Option::is_some).await;
        result.ok().and_then(|result| result.clone()).unwrap_or(Ok(()))
    }

    /// Stops all work and releases the Lease. Server configurations keep the last certificate.
    pub async fn shutdown(&self) {
        self.stop.cancel();
        drop(self.stopped().await);
    }
}

impl fmt::Debug for Certkeel {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Certkeel").field("identity", &self.context.seat.identity).finish_non_exhaustive()
    }
}
