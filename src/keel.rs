//! The handle that a library user holds.

use std::{fmt, sync::Arc};

use futures::{Stream, stream};
use prometheus_client::registry::Registry;
use rustls::{ServerConfig, server::ResolvesServerCert};
use tokio::sync::broadcast::error::RecvError;
use tokio_util::sync::CancellationToken;

use crate::{
    Certificate, Condition, Error, Event, Settings,
    runtime::{supervisor, supervisor::Running},
};

/// A running certkeel. Clones share it, and it runs on until [`shutdown`](Self::shutdown) even if all are dropped.
#[derive(Clone)]
pub struct Certkeel {
    pub(crate) running: Arc<Running>,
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
        Ok(Certkeel {
            running: supervisor::start(self, stop.clone()).await?,
            stop,
        })
    }
}

impl Certkeel {
    /// Waits, with no timeout, until there is a certificate that the API server trusts. This is `/startupz`.
    ///
    /// # Errors
    /// [`Error::Permissions`] with the RBAC rules to add, or whatever else stopped certkeel first.
    pub async fn started(&self) -> Result<(), Error> {
        let mut replica = self.running.context.health.replica.subscribe();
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
        self.running.local.resolver.server_config()
    }

    /// For a `ServerConfig` of your own, such as one that checks client certificates.
    ///
    /// Turn its session resumption off, since a resumed session skips the certificate.
    #[must_use]
    pub fn resolver(&self) -> Arc<dyn ResolvesServerCert> {
        self.running.local.resolver.share_with_server()
    }

    /// The pair in use and the CA bundle. `None` until certkeel has [`started`](Self::started).
    #[must_use]
    pub fn certificate(&self) -> Option<Certificate> {
        self.running.local.certificate.borrow().clone()
    }

    /// The present [`certificate`](Self::certificate) once there is one, and then each change until the shutdown.
    ///
    /// A slow reader gets only the latest. A server that is fed from here needs [`Settings::verify_port`].
    pub fn certificates(&self) -> impl Stream<Item = Certificate> + Send + Unpin + use<> {
        let mut changes = self.running.local.certificate.subscribe();
        changes.mark_changed();
        Box::pin(stream::unfold(
            (changes, self.stop.clone()),
            |(mut changes, stop)| async move {
                loop {
                    stop.run_until_cancelled(changes.changed()).await?.ok()?;
                    let latest = changes.borrow_and_update().clone();
                    if let Some(certificate) = latest {
                        return Some((certificate, (changes, stop)));
                    }
                }
            },
        ))
    }

    /// What happens from now on. A reader that falls 64 events behind misses the oldest.
    pub fn events(&self) -> impl Stream<Item = Event> + Send + Unpin + use<> {
        let state = (self.running.context.health.subscribe(), self.stop.clone());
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
        self.running
            .context
            .health
            .report
            .borrow()
            .conditions
            .clone()
    }

    /// `/livez`, for a webhook that serves its own probes.
    #[must_use]
    pub fn is_live(&self) -> bool {
        self.running.context.health.live().is_ok()
    }

    /// `/startupz`, for a webhook that serves its own probes.
    #[must_use]
    pub fn has_started(&self) -> bool {
        self.running.context.health.started().is_ok()
    }

    /// `/readyz`, for a webhook that serves its own probes.
    #[must_use]
    pub fn is_ready(&self) -> bool {
        self.running
            .context
            .health
            .ready(self.running.context.api.now().wall)
            .is_ok()
    }

    /// Adds the `certkeel_` metrics to your own registry.
    pub fn register_metrics(&self, registry: &mut Registry) {
        self.running.context.health.metrics.register(registry);
    }

    /// Waits until certkeel has stopped.
    ///
    /// # Errors
    /// What stopped it, unless that was [`shutdown`](Self::shutdown).
    pub async fn stopped(&self) -> Result<(), Error> {
        let mut ended = self.running.context.health.ended.subscribe();
        let result = ended.wait_for(Option::is_some).await;
        result
            .ok()
            .and_then(|result| result.clone())
            .unwrap_or(Ok(()))
    }

    /// Stops all work and releases the Lease. Server configurations keep the last certificate.
    pub async fn shutdown(&self) {
        self.stop.cancel();
        drop(self.stopped().await);
    }
}

impl fmt::Debug for Certkeel {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Certkeel")
            .field("identity", &self.running.context.candidate.identity)
            .finish_non_exhaustive()
    }
}
