//! What `status` has to say. Its JSON form is `-o json`.

use serde::{Serialize, Serializer};

use super::readiness;
use crate::{
    clock::{NextWake, Now, Unix, rfc3339, seconds},
    model::{
        known::Known,
        problem::{Cause, Problem},
        report::{Condition, NotReady, Report},
        snapshot::{Origin, Snapshot},
        target::TargetSlot,
        view::View,
    },
    pki::Cert,
    plan::{
        rotation,
        rotation::{Plan, awaited::Stage},
    },
    settings::{Signer, TargetId, WebhookSpec},
    text::sanitize,
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub conditions: Vec<Condition>,
    pub problems: Vec<Problem>,
    pub service: String,
    pub namespace: String,
    pub secret: String,
    pub leader: Option<String>,
    pub stage: Stage,
    pub waiting_for: Option<String>,
    pub leaf: Option<CertificateSummary>,
    pub ca: Option<CertificateSummary>,
    pub extra_cas: Vec<ExtraCa>,
    pub targets: Vec<TargetSummary>,
    pub replicas: Vec<ReplicaSummary>,
    #[serde(skip)]
    pub not_ready: Option<NotReady>,
    /// `not_ready` without what this user may not read.
    #[serde(skip)]
    pub seen_fault: Option<NotReady>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CertificateSummary {
    pub fingerprint: String,
    pub subject: String,
    pub not_after: Time,
    /// Absent when renewing it is not up to certkeel.
    pub renew_at: Option<Time>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ExtraCa {
    #[serde(flatten)]
    pub certificate: CertificateSummary,
    /// It is on its way in, not out.
    pub next: bool,
    pub held_by: Vec<String>,
}

#[derive(Serialize)]
pub struct TargetSummary {
    pub kind: &'static str,
    pub name: String,
    pub entries: usize,
    pub state: &'static str,
}

#[derive(Serialize)]
pub struct ReplicaSummary {
    pub name: String,
    pub ready: bool,
    pub serves: Option<String>,
    pub current: bool,
}

/// Who keeps the webhook's certificate.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ManagedBy {
    Certkeel,
    Other,
}

#[derive(Clone, Copy)]
pub struct Time(pub Unix);

impl Summary {
    pub fn is_ready(&self) -> bool {
        self.not_ready.is_none()
    }

    /// `extra` is a problem that the caller has found by itself.
    pub fn new(
        view: &View,
        spec: &WebhookSpec,
        manager: ManagedBy,
        extra: Option<Problem>,
        now: Now,
    ) -> Self {
        let snapshot = &view.snapshot;
        // certkeel wrote the Secret, and no leader has posted a spec for it.
        let is_unattended = manager == ManagedBy::Other && snapshot.origin() != Origin::Foreign;
        let mut observed = spec.clone();
        if is_unattended {
            observed.signer = Signer::OtherIssuer;
        }
        let plan = rotation::observe(snapshot, &observed, now);
        let unrenewed = if manager == ManagedBy::Certkeel {
            unrenewed_lease(view, spec, now.wall)
        } else {
            None
        };
        let leader = if unrenewed.is_some() {
            None
        } else {
            view.lease.get().and_then(|lease| lease.holder())
        };

        let posted = Report::stored_in(view);
        let mut problems: Vec<Problem> = extra.iter().cloned().collect();
        problems.extend(view.consent_problems.iter().cloned());
        // Not every user may read the controller's Lease.
        if leader.is_some() || spec.runner.is_controller() && unrenewed.is_none() {
            // Only the leader learns of refused writes and of rivals. The rest is seen here, and sooner.
            let seen_here = [
                Cause::StaleCertificate,
                Cause::ForeignCertificateExpiring,
                Cause::InvalidCaSecret,
                Cause::ConsentMissing,
            ];
            problems.extend(
                posted
                    .problems
                    .iter()
                    .filter(|problem| !seen_here.contains(&problem.cause))
                    .cloned(),
            );
        }
        // A refused read here is about the user's rights, not the webhook's.
        problems.extend(
            plan.problems
                .iter()
                .filter(|problem| problem.cause != Cause::PermissionsLost)
                .cloned(),
        );
        problems.extend(unrenewed);
        if manager == ManagedBy::Other {
            problems.retain(|problem| {
                problem.cause == Cause::ForeignCertificateExpiring
                    || Some(problem) == extra.as_ref()
            });
        }
        let next_wake = &mut NextWake::new(now);
        let ready = readiness::provisioned(view, spec, next_wake, now.wall)
            .and_then(|()| readiness::served(view, spec, next_wake, now.wall))
            .and_then(|()| readiness::rolled_out(view, spec));
        let report = posted.next(ready.clone(), problems, now.wall);

        let is_renewed = snapshot.origin() != Origin::Foreign && !is_unattended;
        let renewal =
            |cert: &Cert| is_renewed.then(|| cert.renewal_due_at(snapshot.origin().author()));
        let ca_renewal = |ca: &Cert| {
            if spec.signer.user_ca_secret().is_some() {
                None
            } else {
                renewal(ca)
            }
        };
        let signer = plan
            .signer
            .as_ref()
            .or_else(|| snapshot.find_anchor(snapshot.pair()?.chain(), now.wall));
        let waiting_for = match (&plan.awaited, &plan.left_alone) {
            _ if is_unattended => {
                Some("only a Certificate would renew this: see kubectl get certificates".into())
            }
            _ if manager == ManagedBy::Other => {
                Some("another tool manages this certificate".into())
            }
            (Some(awaited), _) => Some(awaited.to_string()),
            (None, left_alone) => left_alone.as_ref().map(|why| why.explain(&spec.secret)),
        };
        let target =
            |(id, slot)| TargetSummary::new(id, slot, snapshot, &report.problems, now.wall);
        Self {
            service: spec.owner.name().to_owned(),
            namespace: spec.namespace.clone(),
            secret: spec.secret.clone(),
            leader: leader.map(sanitize),
            stage: plan.stage(),
            waiting_for: waiting_for.as_deref().map(sanitize),
            leaf: snapshot
                .leaf()
                .map(|leaf| CertificateSummary::new(leaf, renewal(leaf))),
            ca: signer.map(|ca| CertificateSummary::new(ca, ca_renewal(ca))),
            extra_cas: extra_cas(snapshot, spec, &plan, signer, now.wall),
            targets: snapshot.targets.iter().map(target).collect(),
            replicas: replicas(view, spec),
            not_ready: ready.err(),
            seen_fault: readiness::where_readable(view, spec, next_wake, now.wall).err(),
            conditions: report.conditions,
            problems: report.problems,
        }
    }
}

impl TargetSummary {
    fn new(
        id: &TargetId,
        slot: &TargetSlot,
        snapshot: &Snapshot,
        problems: &[Problem],
        now: Unix,
    ) -> Self {
        let has = |cause| Problem::new(cause, id, "").is_among(problems);
        let state = match &slot.known {
            Known::Unread => "Unreadable",
            Known::Absent => "Absent",
            _ if has(Cause::TargetBlocked) || has(Cause::PermissionsLost) => "Blocked",
            _ if has(Cause::RivalInjector) => "Contested",
            Known::Present(target) if target.entries.is_empty() => "Skipped",
            Known::Present(target) if target.verifying().next().is_none() => "Insecure",
            Known::Present(target)
                if snapshot
                    .pair()
                    .is_some_and(|pair| target.trusts(pair.chain(), now)) =>
            {
                "Trusted"
            }
            Known::Present(_) => "NotTrusted",
        };
        let entries = slot.known.get().map_or(0, |target| target.entries.len());
        Self {
            kind: id.kind.kind(),
            name: id.name.clone(),
            entries,
            state,
        }
    }
}

fn extra_cas(
    snapshot: &Snapshot,
    spec: &WebhookSpec,
    plan: &Plan,
    signer: Option<&Cert>,
    now: Unix,
) -> Vec<ExtraCa> {
    let newest = snapshot
        .ca_secret
        .get()
        .and_then(|secret| secret.list.newest())
        .map(|ca| &ca.cert);
    let mut seen: Vec<&Cert> = signer.into_iter().collect();
    let mut extras = Vec::new();
    for ca in plan
        .cas
        .iter()
        .chain(snapshot.ca_crt())
        .chain(snapshot.cas_in_bundles())
    {
        if seen.contains(&ca) {
            continue;
        }
        seen.push(ca);
        let next = Some(ca) == newest;
        let held_by = if next {
            Vec::new()
        } else {
            snapshot
                .pods_holding(ca, spec, now)
                .iter()
                .map(|pod| pod.name.clone())
                .collect()
        };
        extras.push(ExtraCa {
            certificate: CertificateSummary::new(ca, None),
            next,
            held_by,
        });
    }
    extras
}

fn replicas(view: &View, spec: &WebhookSpec) -> Vec<ReplicaSummary> {
    let replica = |member: &crate::model::pod::PodInfo| {
        let served = member.serves(spec).map(|chain| chain.leaf().clone());
        ReplicaSummary {
            name: member.name.clone(),
            ready: member.ready,
            serves: served.as_ref().map(|leaf| leaf.fingerprint.to_string()),
            current: served.is_some() && served.as_ref() == view.snapshot.leaf(),
        }
    };
    view.each_selected_pod()
        .filter(|member| !member.ended)
        .map(replica)
        .collect()
}

/// One look cannot time a Lease, so this goes by its timestamp. Both ends use the API server's clock.
pub fn unrenewed_lease(view: &View, spec: &WebhookSpec, now: Unix) -> Option<Problem> {
    let name = &crate::model::lease::object_ref_for(spec).name;
    let why = match &view.lease {
        Known::Unread => return None,
        Known::Absent => format!("Lease {name} does not exist"),
        Known::Present(lease) => match (lease.metadata.unknown_format("Lease"), lease.renewed()) {
            (Some(why), _) => why,
            (None, Some(renewed)) if now - renewed <= seconds(lease.term()) + 5 => return None,
            (None, renewed) => format!(
                "Lease {name} was last renewed at {}",
                rfc3339(renewed.unwrap_or(0))
            ),
        },
    };
    Some(Problem::new(
        Cause::LeaseNotRenewed,
        name,
        format!("{why}, so nothing is rotated: start a replica, or read its log"),
    ))
}

impl CertificateSummary {
    fn new(cert: &Cert, renew_at: Option<Unix>) -> Self {
        let (fingerprint, subject) = (cert.fingerprint.to_string(), cert.subject.clone());
        Self {
            fingerprint,
            subject,
            not_after: Time(cert.not_after),
            renew_at: renew_at.map(Time),
        }
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&rfc3339(self.0))
    }
}
