//! The verdict that the controller keeps on every webhook, under `--unmanaged`.
//!
//! It is a row of `status -A`, made from the controller's own handshakes and from no Secret.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    calls::judge,
    codes::FixContext,
    evidence::{CalledEntry, Evidence, ServiceBehind},
    finding::Finding,
    renewal::expiry_findings,
    survey::{Row, RowState, problem_as_finding},
};
use crate::{
    clock::{NextWake, Unix},
    model::{
        call::CalledService,
        entry::{Destination, Entry},
        name::NamespacedName,
        problem::Problem,
        target_object::{TargetObject, Targets, WatchedTarget},
    },
    plan::certificates::reference,
};

/// Something that an API server calls.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum WebhookId {
    Service(NamespacedName),
    /// A `url` with no Service known to be behind it.
    Url(Destination),
}

/// What the metrics and Events say of one webhook.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WebhookHealth {
    pub state: RowState,
    /// Why the state is `Failing` or `Warning`.
    pub message: String,
    /// The names of the findings behind `message`, joined by dashes.
    pub cause: String,
    /// When the first certificate that a call depends on expires, if any is known.
    pub expiry: Option<Unix>,
    pub fails_closed: bool,
}

/// Each webhook in `namespaces`, with its targets narrowed to its own entries. An empty list means
/// the whole cluster, which also has the webhooks without a Service.
pub fn webhooks_in(targets: &Targets, namespaces: &[String]) -> BTreeMap<WebhookId, Targets> {
    let mut webhooks = BTreeMap::<WebhookId, Targets>::new();
    for (target_id, target) in targets {
        let mut by_webhook = BTreeMap::<WebhookId, Vec<Arc<Entry>>>::new();
        for entry in &target.object.target.entries {
            by_webhook
                .entry(webhook_of(entry, &target.object))
                .or_default()
                .push(entry.clone());
        }
        for (id, entries) in by_webhook {
            let is_named =
                matches!(&id, WebhookId::Service(name) if namespaces.contains(&name.namespace));
            if namespaces.is_empty() || is_named {
                let narrowed = WatchedTarget {
                    object: Arc::new(target.object.with_only(entries)),
                    watch_error: target.watch_error.clone(),
                };
                webhooks
                    .entry(id)
                    .or_default()
                    .insert(target_id.clone(), narrowed);
            }
        }
    }
    webhooks
}

/// The evidence on a webhook before any handshake.
pub fn evidence(id: &WebhookId, targets: &Targets, called: &CalledService) -> Evidence {
    let mut evidence = Evidence::default();
    let mut behind_url = None;
    if let WebhookId::Service(name) = id {
        evidence.services.insert(name.clone(), called.clone());
        behind_url = Some(ServiceBehind::Annotated(name.clone()));
    }
    for (target_id, target) in targets {
        if let Some(error) = &target.watch_error {
            evidence
                .gaps
                .push(format!("{target_id} may have changed: {error}"));
        }
        for entry in &target.object.target.entries {
            let behind = match entry.destination {
                Destination::Url { .. } => behind_url.clone(),
                Destination::Service { .. } => None,
            };
            evidence.entries.push(CalledEntry {
                target: target_id.clone(),
                entry: entry.clone(),
                behind,
            });
        }
    }
    evidence
}

/// Judges a webhook. `problems` are those of assisting it. `None` if it has no entry.
///
/// `next_wake` learns when a served certificate comes near its end, and when it ends.
pub fn health(
    evidence: &Evidence,
    problems: &[Problem],
    next_wake: &mut NextWake,
) -> Option<WebhookHealth> {
    let now = next_wake.now().wall;
    let verdict = judge(evidence, now);
    for served in &verdict.served {
        let first = &served.first_to_expire;
        next_wake.no_later_than_wall(first.last_sixth_starts_at(first.author()));
        next_wake.no_later_than_wall(first.not_after);
    }
    let mut findings = verdict.findings.clone();
    findings.extend(problems.iter().map(problem_as_finding));
    findings.extend(expiry_findings(&verdict, None, now));

    let destination = &evidence.entries.first()?.entry.destination;
    let row = Row::of_calls(
        destination,
        &verdict,
        &findings,
        &FixContext::without_webhook(),
    );
    let ends = [row.leaf_not_after, row.ca_not_after].into_iter().flatten();
    let is_outdated = row.state == RowState::Fine && !evidence.gaps.is_empty();
    let mut message = row.message.unwrap_or_default();
    let first = findings.iter().find(|finding| finding.message == message);
    let mut cause = first.map(Finding::name).unwrap_or_default().to_owned();
    // In an outage, the user also needs to know why assisting does not end it.
    if row.state == RowState::Failing
        && let Some(problem) = problems.first().map(problem_as_finding)
    {
        message = format!("{message}. {}", problem.message);
        cause = format!("{cause}-{}", problem.name());
    }
    Some(WebhookHealth {
        state: if is_outdated {
            RowState::Unknown
        } else {
            row.state
        },
        message,
        cause,
        expiry: ends.map(|time| time.0).min(),
        fails_closed: row.fails_closed,
    })
}

fn webhook_of(entry: &Entry, target: &TargetObject) -> WebhookId {
    match &entry.destination {
        Destination::Service {
            namespace, name, ..
        } => WebhookId::Service(NamespacedName::new(namespace, name)),
        Destination::Url { .. } => match target.claimed_by.as_deref().and_then(reference::parse) {
            Some(name) => WebhookId::Service(name),
            None => WebhookId::Url(entry.destination.clone()),
        },
    }
}
