//! Warns when a monitored webhook starts to fail, or to be at risk.

use std::time::Duration;

use serde_json::json;

use crate::{
    clock::NextWake,
    cluster::{api::Api, write::send_pending},
    model::{
        call::CalledService,
        kind::Kind,
        name::NamespacedName,
        pending_write::{PendingWrite, Request},
    },
    verdict::{
        monitoring::{WebhookHealth, WebhookId},
        survey::RowState,
    },
};

/// Every install fails for a moment, so a state must last this long to get an Event.
const MIN_DURATION: Duration = Duration::from_secs(3);
/// A cause that comes and goes gets one Event in this many seconds.
const EVENT_PERIOD_SECONDS: i64 = 300;

#[derive(Default)]
pub struct StateAnnouncer {
    /// The present state, and since when it has lasted.
    state: Option<(RowState, Duration)>,
    /// The cause for which the present state has had an Event.
    announced_cause: Option<String>,
}

impl StateAnnouncer {
    pub async fn observe(
        &mut self,
        api: &Api,
        id: &WebhookId,
        called: &CalledService,
        health: &WebhookHealth,
        next_wake: &mut NextWake,
    ) {
        let now = next_wake.now();
        let since = match self.state {
            Some((state, since)) if state == health.state => since,
            _ => {
                self.announced_cause = None;
                now.mono
            }
        };
        self.state = Some((health.state, since));
        let reason = match health.state {
            RowState::Failing => "WebhookFailing",
            RowState::Warning => "WebhookAtRisk",
            RowState::Unknown | RowState::Fine => return,
        };
        let is_announced = self.announced_cause.as_ref() == Some(&health.cause);
        if is_announced || !next_wake.has_passed(since + MIN_DURATION) {
            return;
        }
        self.announced_cause = Some(health.cause.clone());

        let message = &health.message;
        let name = match id {
            WebhookId::Service(name) => name,
            WebhookId::Url(url) => return tracing::warn!(event = reason, %url, "{message}"),
        };
        tracing::warn!(
            event = reason,
            namespace = name.namespace,
            service = name.name,
            "{message}"
        );
        let period = now.wall / EVENT_PERIOD_SECONDS;
        let occasion = format!("{reason}-{}-{period}", health.cause).to_lowercase();
        send_event(api, name, called, reason, message, occasion).await;
    }
}

async fn send_event(
    api: &Api,
    name: &NamespacedName,
    called: &CalledService,
    reason: &str,
    message: &str,
    once_for: String,
) {
    let uid = called.service.get().map(|service| &service.metadata.uid);
    let subject = json!({"apiVersion": "v1", "kind": "Service", "namespace": name.namespace, "name": name.name, "uid": uid});
    let write = PendingWrite {
        object: Kind::EVENT.named(&name.namespace, &name.name),
        request: Request::Warn {
            subject,
            reason: reason.into(),
            message: message.into(),
            once_for,
        },
    };
    // A conflict means that this period has its Event already.
    if let Err(error) = send_pending(api, &write).await
        && !error.is_stale_read()
    {
        tracing::warn!("an Event on Service {name} cannot be written: {error}");
    }
}
