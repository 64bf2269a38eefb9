//! One line about each place that the cluster's API servers call, whoever keeps its certificate. No I/O.

use std::{collections::BTreeMap, sync::Arc};

use serde::Serialize;

use super::summary::{Summary, Time};
use crate::{
    clock::{Unix, rfc3339},
    model::{
        entry::{Destination, Entry},
        secret::Secret,
        target_object::TargetObject,
    },
    pki::{Chain, verify},
    settings::{TargetId, TargetKind},
    text::sanitize,
};

/// A certificate with a sixth of its lifetime left, and at most this many seconds, is worth a warning.
const ENDS_SOON: i64 = 30 * 86_400;

/// The entries that call one Service, on any port, or one host and port.
#[derive(Default)]
pub struct Callers {
    pub entries: Vec<(TargetId, Arc<Entry>)>,
    pub claimed_by: Option<String>,
    asks_cert_manager: bool,
}

/// What could be found out about one place.
#[derive(Default)]
pub struct SurveyEvidence {
    pub secret: Option<Secret>,
    pub stored: Option<Chain>,
    /// By a handshake.
    pub served: Option<Chain>,
    /// For a webhook of certkeel's: its status, and the leader's release.
    pub ours: Option<(Summary, Option<String>)>,
    /// Why no call can arrive.
    pub outage: Option<String>,
    pub not_read: Vec<String>,
}

/// Its JSON form is an item of `status -A -o json`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    pub namespace: Option<String>,
    pub service: Option<String>,
    pub url: Option<String>,
    pub state: RowState,
    pub message: Option<String>,
    pub manager: &'static str,
    pub version: Option<String>,
    pub secret: Option<String>,
    pub leaf_not_after: Option<Time>,
    pub ca_not_after: Option<Time>,
    /// `handshake` or `secret`.
    pub leaf_from: Option<&'static str>,
    /// Whether every bundle trusts the leaf, if that is known.
    pub trusted: Option<bool>,
    pub fails_closed: bool,
    pub targets: Vec<String>,
    pub not_read: Vec<String>,
}

/// Worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum RowState {
    Failing,
    Warning,
    Unknown,
    Fine,
}

/// A Service is one place whatever the port, so its key has port 0.
pub fn places(targets: &[(TargetKind, Arc<TargetObject>)]) -> BTreeMap<Destination, Callers> {
    let mut places = BTreeMap::<Destination, Callers>::new();
    for (kind, object) in targets {
        for entry in &object.target.entries {
            let mut place = entry.destination.clone();
            if let Destination::Service { port, .. } = &mut place {
                *port = 0;
            }
            let callers = places.entry(place).or_default();
            callers
                .entries
                .push((kind.named(&object.name), entry.clone()));
            callers.asks_cert_manager |= object.source.is_some();
            callers.claimed_by = callers
                .claimed_by
                .take()
                .or_else(|| object.claimed_by.clone());
        }
    }
    places
}

impl Row {
    pub fn new(place: &Destination, callers: &Callers, found: SurveyEvidence, now: Unix) -> Self {
        let chain = found.served.as_ref().or(found.stored.as_ref());
        // An entry with a url and no bundle goes by the API server's own roots, which are unknown here.
        let uses_system_roots = |entry: &Entry| {
            entry.cas.is_empty() && matches!(entry.destination, Destination::Url { .. })
        };
        let verifying = || {
            callers
                .entries
                .iter()
                .filter(|(_, entry)| !entry.insecure && !uses_system_roots(entry))
        };
        let refusal = |(id, entry): &(TargetId, Arc<Entry>)| match chain {
            Some(chain) => verify(chain, Some(&entry.destination.host()), &entry.cas, now)
                .rejection()
                .map(|why| format!("{id} refuses the leaf: {why}")),
            None => entry
                .cas
                .iter()
                .all(|ca| !ca.is_valid_at(now))
                .then(|| format!("{id} has no valid CA")),
        };
        let refusal = verifying().find_map(refusal);
        let last_ca = |entry: &Entry| {
            entry
                .cas
                .iter()
                .filter(|ca| chain.is_none_or(|it| it.is_anchored_by(ca)))
                .max_by_key(|ca| ca.not_after)
                .cloned()
        };
        let ca = verifying()
            .filter_map(|(_, entry)| last_ca(entry))
            .min_by_key(|ca| ca.not_after);
        let mut dated = chain
            .map(|chain| ("leaf", chain.leaf()))
            .into_iter()
            .chain(ca.iter().map(|ca| ("CA", ca)));
        let ending = dated.find(|(_, cert)| {
            now >= cert
                .last_sixth_starts_at(cert.author())
                .max(cert.not_after - ENDS_SOON)
        });
        let summary = found.ours.as_ref().map(|(summary, _)| summary);
        let unready = summary.and_then(|summary| summary.seen_fault.as_ref());
        let failures = [
            refusal.clone(),
            found.outage.clone(),
            unready
                .filter(|why| why.reason != crate::model::report::NotReadyReason::Workload)
                .map(|why| why.message.clone()),
        ];
        let is_stale =
            found.served.is_some() && found.stored.is_some() && found.served != found.stored;
        let warnings = [
            summary
                .and_then(|summary| summary.problems.first())
                .map(|problem| problem.message.clone()),
            ending.map(|(what, cert)| format!("the {what} ends at {}", rfc3339(cert.not_after))),
            is_stale.then(|| "a Pod serves another leaf than the Secret holds".into()),
            callers
                .entries
                .iter()
                .find(|(_, entry)| entry.insecure)
                .map(|(id, _)| format!("{id} does not verify the certificate")),
            unready.map(|why| why.message.clone()),
        ];
        let trusted = (refusal.is_some() || chain.is_some() && verifying().next().is_some())
            .then_some(refusal.is_none());
        let (state, message) = match (
            failures.into_iter().flatten().next(),
            warnings.into_iter().flatten().next(),
        ) {
            (Some(why), _) => (RowState::Failing, Some(why)),
            (None, Some(why)) => (RowState::Warning, Some(why)),
            (None, None) if trusted.is_none() => (RowState::Unknown, None),
            (None, None) => (RowState::Fine, None),
        };
        let mut targets: Vec<String> = callers
            .entries
            .iter()
            .map(|(id, _)| id.to_string())
            .collect();
        targets.dedup();
        let (namespace, service, url) = match place {
            Destination::Service {
                namespace, name, ..
            } => (Some(sanitize(namespace)), Some(sanitize(name)), None),
            Destination::Url { host, port } => (
                None,
                None,
                Some(sanitize(&format!("https://{host}:{port}"))),
            ),
        };
        Self {
            namespace,
            service,
            url,
            state,
            message: message.as_deref().map(sanitize),
            manager: manager(&found, callers),
            version: found
                .ours
                .as_ref()
                .and_then(|(_, version)| version.as_deref().map(sanitize)),
            secret: found
                .secret
                .as_ref()
                .map(|secret| secret.metadata.name.clone()),
            leaf_not_after: chain.map(|chain| Time(chain.leaf().not_after)),
            ca_not_after: ca.map(|ca| Time(ca.not_after)),
            leaf_from: chain.map(|_| {
                if found.served.is_some() {
                    "handshake"
                } else {
                    "secret"
                }
            }),
            trusted,
            fails_closed: callers.entries.iter().any(|(_, entry)| !entry.fails_open),
            targets,
            not_read: found.not_read,
        }
    }

    pub fn name(&self) -> String {
        let service = || {
            Some(format!(
                "{}/{}",
                self.namespace.as_ref()?,
                self.service.as_ref()?
            ))
        };
        service().or_else(|| self.url.clone()).unwrap_or_default()
    }

    /// The lowest is the worst.
    pub fn rank(&self) -> (RowState, bool, Unix, String) {
        let first_end = [self.leaf_not_after, self.ca_not_after]
            .into_iter()
            .flatten()
            .map(|Time(end)| end)
            .min();
        (
            self.state,
            !self.fails_closed,
            first_end.unwrap_or(Unix::MAX),
            self.name(),
        )
    }
}

/// By the marks that each tool leaves on its Secret.
fn manager(found: &SurveyEvidence, callers: &Callers) -> &'static str {
    let secret = found.secret.as_ref();
    let has_keys = |wanted: &[&str]| {
        secret.is_some_and(|secret| wanted.iter().all(|key| secret.keys().any(|it| it == *key)))
    };
    let has_annotation =
        |key: &str| secret.is_some_and(|secret| secret.metadata.annotation(key).is_some());
    let label =
        secret.and_then(|secret| secret.metadata.labels.get("app.kubernetes.io/managed-by"));
    if found.ours.is_some() || secret.is_some_and(Secret::is_certified) {
        "certkeel"
    } else if has_annotation("cert-manager.io/certificate-name") || callers.asks_cert_manager {
        "cert-manager"
    } else if has_keys(&["ca.key", "ca.crt", "tls.crt"]) {
        "cert-controller"
    } else if has_keys(&["cert", "key", "ca"]) {
        "certgen"
    } else if has_annotation("meta.helm.sh/release-name")
        || label.is_some_and(|label| label == "Helm")
    {
        "Helm"
    } else {
        "unknown"
    }
}
