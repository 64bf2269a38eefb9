//! What `status` has to say. Its JSON form is `-o json`.

use serde::{Serialize, Serializer};

use super::{Condition, Report, readiness};
use crate::{
    clock::{Alarm, Now, Unix, rfc3339, seconds},
    cluster::View,
    pki::Cert,
    plan::{self, Cause, Known, Origin, Plan, Problem, Snapshot, Stage, TargetSlot},
    settings::{TargetId, WebhookSpec},
    text::plain,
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
    pub leaf: Option<Certificate>,
    pub ca: Option<Certificate>,
    pub extra_cas: Vec<ExtraCa>,
    pub targets: Vec<Target>,
    pub replicas: Vec<Replica>,
    #[serde(skip)]
    pub is_ready: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Certificate {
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
    pub certificate: Certificate,
    /// It is on its way in, not out.
    pub next: bool,
    pub held_by: Vec<String>,
}

#[derive(Serialize)]
pub struct Target {
    pub kind: &'static str,
    pub name: String,
    pub entries: usize,
    pub state: &'static str,
}

#[derive(Serialize)]
pub struct Replica {
    pub name: String,
    pub ready: bool,
    pub serves: Option<String>,
    pub current: bool,
}

#[derive(Clone, Copy)]
pub struct Time(pub Unix);

impl Summary {
    /// `extra` is a problem that the caller has found by itself.
    pub fn new(view: &View, spec: &WebhookSpec, extra: Option<Problem>, now: Now) -> Self {
        let world = &view.world;
        let plan = plan::observe(world, spec, now);
        let unrenewed = unrenewed_lease(view, spec, now.wall);
        let leader = if unrenewed.is_some() { None } else { view.lease.get().and_then(|lease| lease.holder()) };

        let posted = Report::posted(view);
        let mut problems: Vec<Problem> = extra.into_iter().collect();
        if leader.is_some() {
            // Only the leader learns of refused writes and of rivals. The rest is seen here, and sooner.
            let seen_here = [Cause::StaleCertificate, Cause::ForeignCertificateExpiring, Cause::InvalidCaSecret];
            problems.extend(posted.problems.iter().filter(|problem| !seen_here.contains(&problem.cause)).cloned());
        }
        // A refused read here is about the user's rights, not the webhook's.
        problems.extend(plan.problems.iter().filter(|problem| problem.cause != Cause::PermissionsLost).cloned());
        problems.extend(unrenewed);
        let ready = readiness::provisioned(view, spec, &mut Alarm::new(now), now.wall);
        let report = posted.next(ready.and_then(|()| readiness::rolled_out(view, spec)), problems, now.wall);

        let renewal = |cert: &Cert| (world.origin() != Origin::Stranger).then(|| cert.due(world.origin().author()));
        let ca_renewal = |ca: &Cert| if spec.ca_secret.is_some() { None } else { renewal(ca) };
        let signer = plan.signer.as_ref().or_else(|| world.find_anchor(world.pair()?.chain(), now.wall));
        let left_alone = plan.left_alone.as_ref().map(|why| why.explain(&spec.secret));
        let target = |(id, slot)| Target::new(id, slot, world, &report.problems, now.wall);
        Self {
            service: spec.service.clone(),
            namespace: spec.namespace.clone(),
            secret: spec.secret.clone(),
            leader: leader.map(plain),
            stage: plan.stage(),
            waiting_for: plan.awaited.as_ref().map(ToString::to_string).or(left_alone).as_deref().map(plain),
            leaf: world.leaf().map(|leaf| Certificate::new(leaf, renewal(leaf))),
            ca: signer.map(|ca| Certificate::new(ca, ca_renewal(ca))),
            extra_cas: extra_cas(world, &plan, signer),
            targets: world.targets.iter().map(target).collect(),
            replicas: replicas(view),
            is_ready: report.is_ready(),
            conditions: report.conditions,
            problems: report.problems,
        }
    }
}

impl Target {
    fn new(id: &TargetId, slot: &TargetSlot, world: &Snapshot, problems: &[Problem], now: Unix) -> Self {
        let has = |cause| Problem::new(cause, id, "").is_among(problems);
        let state = match &slot.known {
            Known::Unread => "Unreadable",
            Known::Absent => "Absent",
            _ if has(Cause::TargetBlocked) || has(Cause::PermissionsLost) => "Blocked",
            _ if has(Cause::RivalInjector) => "Contested",
            Known::Present(target) if target.entries.is_empty() => "Skipped",
            Known::Present(target) if target.verifying().next().is_none() => "Insecure",
            Known::Present(target) if world.pair().is_some_and(|pair| target.trusts(pair.chain(), now)) => "Trusted",
            Known::Present(_) => "NotTrusted",
        };
        let entries = slot.known.get().map_or(0, |target| target.entries.len());
        Self { kind: id.kind.kind(), name: id.name.clone(), entries, state }
    }
}

fn extra_cas(world: &Snapshot, plan: &Plan, signer: Option<&Cert>) -> Vec<ExtraCa> {
    let newest = world.store.get().and_then(|secret| secret.list.newest()).map(|ca| &ca.cert);
    let mut seen: Vec<&Cert> = signer.into_iter().collect();
    let mut extras = Vec::new();
    for ca in plan.cas.iter().chain(world.published()).chain(world.bundled()) {
        if seen.contains(&ca) {
            continue;
        }
        seen.push(ca);
        let next = Some(ca) == newest;
        let held_by = if next { Vec::new() } else { world.pods_behind().map(|pod| pod.name.clone()).collect() };
        extras.push(ExtraCa { certificate: Certificate::new(ca, None), next, held_by });
    }
    extras
}

fn replicas(view: &View) -> Vec<Replica> {
    let live = view.each_member().filter(|member| !member.ended);
    live.map(|member| Replica {
        name: member.pod.name.clone(),
        ready: member.ready,
        serves: member.pod.leaf().map(|leaf| leaf.fingerprint.to_string()),
        current: member.pod.leaf().is_some() && member.pod.leaf() == view.world.leaf(),
    })
    .collect()
}

/// One look cannot time a Lease, so this goes by its timestamp. Both ends use the API server's clock.
pub fn unrenewed_lease(view: &View, spec: &WebhookSpec, now: Unix) -> Option<Problem> {
    let name = &spec.secret;
    let why = match &view.lease {
        Known::Unread => return None,
        Known::Absent => format!("Lease {name} does not exist"),
        Known::Present(lease) => match (lease.metadata.unknown_format("Lease"), lease.renewed()) {
            (Some(why), _) => why,
            (None, Some(renewed)) if now - renewed <= seconds(lease.term()) + 5 => return None,
            (None, renewed) => format!("Lease {name} was last renewed at {}", rfc3339(renewed.unwrap_or(0))),
        },
    };
    Some(Problem::new(
        Cause::LeaseNotRenewed,
        name,
        format!("{why}, so nothing is rotated: start a replica, or read its log"),
    ))
}

impl Certificate {
    fn new(cert: &Cert, renew_at: Option<Unix>) -> Self {
        let (fingerprint, subject) = (cert.fingerprint.to_string(), cert.subject.clone());
        Self { fingerprint, subject, not_after: Time(cert.not_after), renew_at: renew_at.map(Time) }
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&rfc3339(self.0))
    }
}
