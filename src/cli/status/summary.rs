//! What `status` has to say. Its JSON form is `-o json`.

use serde::{Serialize, Serializer};

use crate::{
    Condition, Settings,
    clock::{Alarm, Now, Unix, rfc3339, seconds},
    cluster::View,
    health::{Report, conditions},
    pki::Cert,
    plan::{self, Cause, Known, Origin, Problem, Stage},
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
    pub fn new(view: &View, settings: &Settings, extra: Option<Problem>, now: Now) -> Self {
        let world = &view.world;
        let plan = plan::observe(world, settings, now);
        let mut published = Report::in_lease(view);
        let unrenewed = unrenewed_lease(view, settings, now.wall);
        let holder = view.lease.get().and_then(|lease| lease.holder()).filter(|_| unrenewed.is_none());
        // Only the leader learns of refused writes and of rivals. The rest is seen here, and sooner.
        let from_leader = std::mem::take(&mut published.problems).into_iter();
        let seen_here = [Cause::StaleCertificate, Cause::ForeignCertificateExpiring, Cause::InvalidCaSecret];
        let from_leader = from_leader.filter(|it| holder.is_some() && !seen_here.iter().any(|cause| it.is(*cause)));
        // A refused read here is about the user's rights, not the webhook's.
        let own = plan.problems.iter().filter(|problem| !problem.is(Cause::PermissionsLost)).cloned();
        let ready = conditions::provisioned(view, settings, &mut Alarm::new(now), now.wall);
        let ready = ready.and_then(|()| conditions::rolled_out(view, settings));
        let report = published.next(ready, extra.into_iter().chain(from_leader).chain(own).chain(unrenewed), now.wall);

        let origin = world.serving.get().map_or(Origin::Stranger, |secret| secret.origin);
        let renews = |cert: &Cert| (origin != Origin::Stranger).then(|| cert.due(origin == Origin::Issued));
        let leaf = world.pair().map(|pair| pair.cert());
        let signer = plan.signer.as_ref().or_else(|| world.find_anchor(world.pair()?.chain(), now.wall));
        let next = world
            .store
            .get()
            .and_then(|secret| secret.list.next.as_ref().or(secret.list.current.as_ref()))
            .map(|ca| &ca.cert);
        let mut extras: Vec<&Cert> = Vec::new();
        for ca in plan.cas.iter().chain(world.published()).chain(world.bundled()) {
            extras.extend((Some(ca) != signer && !extras.contains(&ca)).then_some(ca));
        }
        let extra_ca = |ca: &Cert| {
            let behind = world.pods_behind().filter(|_| Some(ca) != next);
            ExtraCa {
                certificate: Certificate::new(ca, None),
                next: Some(ca) == next,
                held_by: behind.map(|pod| pod.name.clone()).collect(),
            }
        };
        let targets = world.targets.iter().map(|slot| {
            let troubled = |cause| report.problems.iter().any(|it| it.is(cause) && it.subject == slot.id.to_string());
            let state = match &slot.known {
                Known::Unread => "Unreadable",
                Known::Absent => "Absent",
                _ if troubled(Cause::TargetBlocked) || troubled(Cause::PermissionsLost) => "Blocked",
                _ if troubled(Cause::RivalInjector) => "Contested",
                Known::Present(target) if target.entries.is_empty() => "Skipped",
                Known::Present(target) if target.verifying().next().is_none() => "Insecure",
                Known::Present(target) if world.pair().is_some_and(|it| target.trusts(it.chain(), now.wall)) => {
                    "Trusted"
                }
                Known::Present(_) => "NotTrusted",
            };
            let entries = slot.known.get().map_or(0, |target| target.entries.len());
            Target { kind: slot.id.kind.kind(), name: slot.id.name.clone(), entries, state }
        });
        let replicas = view.each_member().filter(|member| !member.ended).map(|member| {
            let served = member.pod.serves.as_ref().map(|chain| chain.leaf());
            let (name, serves) = (member.pod.name.clone(), served.map(|leaf| leaf.fingerprint.to_string()));
            Replica { name, ready: member.ready, serves, current: served.is_some() && served == leaf }
        });
        Self {
            service: settings.service.clone(),
            namespace: settings.namespace.clone(),
            secret: settings.secret.clone(),
            leader: holder.map(plain),
            stage: plan.stage,
            waiting_for: plan.awaited.as_deref().or(plan.stranger.as_deref()).map(plain),
            leaf: leaf.map(|leaf| Certificate::new(leaf, renews(leaf))),
            ca: signer.map(|ca| Certificate::new(ca, renews(ca).filter(|_| settings.ca_secret.is_none()))),
            extra_cas: extras.into_iter().map(extra_ca).collect(),
            targets: targets.collect(),
            replicas: replicas.collect(),
            is_ready: report.is_ready(),
            conditions: report.conditions,
            problems: report.problems,
        }
    }
}

/// One look cannot time a Lease, so this goes by its timestamp. Both ends use the API server's clock.
pub fn unrenewed_lease(view: &View, settings: &Settings, now: Unix) -> Option<Problem> {
    let name = &settings.secret;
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
