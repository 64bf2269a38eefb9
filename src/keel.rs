//! The handle that a library user holds.

use std::{fmt, sync::Arc};

use futures::{Stream, StreamExt, stream};
use prometheus_client::registry::Registry;
use rustls::{ServerConfig, server::ResolvesServerCert};
use tokio::sync::broadcast::error::RecvError;
use tokio_util::sync::CancellationToken;

use crate::{
    Certificate, Condition, Error, Event, Settings,
    runtime::{
        channel::wait_until,
        supervisor::{self, RunningReplica},
    },
};

/// A running certkeel. Clones share it, and it runs on until [`shutdown`](Self::shutdown) even if
/// all are dropped.
#[derive(Clone)]
pub struct Certkeel {
    pub(crate) running: Arc<RunningReplica>,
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
        let running = supervisor::start(self, stop.clone()).await?;
        Ok(Certkeel { running, stop })
    }
}

impl Certkeel {
    /// Waits, with no timeout, until there is a certificate that the API server trusts.
    ///
    /// This is the condition of `/startupz`.
    ///
    /// # Errors
    /// [`Error::Permissions`] with the RBAC rules to add, or whatever else stopped certkeel first.
    pub async fn started(&self) -> Result<(), Error> {
        let mut deliveries = self.running.context.state.delivery.subscribe();
        tokio::select! {
            biased;
            () = wait_until(&mut deliveries, |delivery| delivery.started) => return Ok(()),
            result = self.stopped() => result?,
        }
        let reason = "certkeel was shut down before it had a certificate";
        Err(Error::Local(reason.into()))
    }

    /// A configuration that gives each new handshake the current certificate.
    ///
    /// Set its ALPN protocols as you like. Session resumption is off, since a resumed session skips
    /// the certificate.
    #[must_use]
    pub fn server_config(&self) -> ServerConfig {
        self.running.handover.resolver.server_config()
    }

    /// For a `ServerConfig` of your own, such as one that checks client certificates.
    ///
    /// Turn its session resumption off, since a resumed session skips the certificate.
    #[must_use]
    pub fn resolver(&self) -> Arc<dyn ResolvesServerCert> {
        self.running.handover.resolver.share_with_server()
    }

    /// The pair in use and the CA bundle. `None` until certkeel has [`started`](Self::started).
    #[must_use]
    pub fn certificate(&self) -> Option<Certificate> {
        self.running.handover.certificate.borrow().clone()
    }

    /// The present [`certificate`](Self::certificate) once there is one, and then each change
    /// until the shutdown.
    ///
    /// A slow reader gets only the latest. A server that is fed from here needs
    /// [`Settings::verify_port`].
    pub fn certificates(&self) -> impl Stream<Item = Certificate> + Send + Unpin + use<> {
        let mut changes = self.running.handover.certificate.subscribe();
        // This makes the present certificate the first item.
        changes.mark_changed();
        let certificates = stream::unfold(changes, |mut changes| async move {
            loop {
                changes.changed().await.ok()?;
                let latest = changes.borrow_and_update().clone();
                if let Some(certificate) = latest {
                    return Some((certificate, changes));
                }
            }
        });
        Box::pin(certificates.take_until(self.stop.clone().cancelled_owned()))
    }

    /// What happens from now on. A reader that falls 64 events behind misses the oldest.
    pub fn events(&self) -> impl Stream<Item = Event> + Send + Unpin + use<> {
        let receiver = self.running.context.announcer.subscribe();
        let events = stream::unfold(receiver, |mut receiver| async move {
            loop {
                match receiver.recv().await {
                    Ok(event) => return Some((event, receiver)),
                    Err(RecvError::Lagged(_)) => {}
                    Err(RecvError::Closed) => return None,
                }
            }
        });
        Box::pin(events.take_until(self.stop.clone().cancelled_owned()))
    }

    /// `Ready` and `Degraded`, as `certkeel status` shows them. Empty until the permissions have
    /// been checked.
    #[must_use]
    pub fn conditions(&self) -> Vec<Condition> {
        let report = self.running.context.state.report.borrow();
        report.conditions.clone()
    }

    /// `/livez`, for a webhook that serves its own probes.
    #[must_use]
    pub fn is_live(&self) -> bool {
        self.running.context.check_live().is_ok()
    }

    /// `/startupz`, for a webhook that serves its own probes.
    #[must_use]
    pub fn has_started(&self) -> bool {
        self.running.context.check_started().is_ok()
    }

    /// `/readyz`, for a webhook that serves its own probes.
    #[must_use]
    pub fn is_ready(&self) -> bool {
        self.running.context.check_ready().is_ok()
    }

    /// Adds the `certkeel_` metrics to your own registry.
    pub fn register_metrics(&self, registry: &mut Registry) {
        self.running.context.metrics.register(registry);
    }

    /// Waits until certkeel has stopped.
    ///
    /// # Errors
    /// What stopped it, unless that was [`shutdown`](Self::shutdown).
    pub async fn stopped(&self) -> Result<(), Error> {
        let mut ended = self.running.context.state.ended.subscribe();
        wait_until(&mut ended, Option::is_some).await;
        let result = ended.borrow().clone();
        result.unwrap_or(Ok(()))
    }

    /// Stops all work and releases the Lease. Server configurations keep the last certificate.
    pub async fn shutdown(&self) {
        self.stop.cancel();
        // A caller that wants to know of an earlier failure asks `stopped`.
        let _ = self.stopped().await;
    }
}

impl fmt::Debug for Certkeel {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Certkeel")
            .field("identity", &self.running.context.candidate.identity)
            .finish_non_exhaustive()
    }
}
