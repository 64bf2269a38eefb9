//! `Ready` and `Degraded`, decided from a view of the cluster.

use serde::{Deserialize, Serialize};

use crate::{
    Settings,
    clock::{Alarm, Unix, rfc3339},
    cluster::{Kind, View, lease},
    pki::Pair,
    plan::{Known, Problem, TargetSlot},
    settings::TargetKind,
    text::{plain, some_of},
};

/// A condition in the Kubernetes form. It serializes as `metav1.Condition` does.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Condition {
    /// `Ready` or `Degraded`.
    #[serde(rename = "type")]
    pub type_: String,
    /// `True` or `False`.
    pub status: String,
    /// One word for programs, such as `Provisioned`.
    pub reason: String,
    /// One line for people. Its wording may change.
    pub message: String,
    /// When `status` last changed, in RFC 3339.
    pub last_transition_time: String,
}

/// What the leader keeps in the Lease, for followers, for `status` and for the next leader.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    pub conditions: Vec<Condition>,
    pub problems: Vec<Problem>,
    pub rotating: bool,
}

/// Why `Ready` is false: a reason and a message.
pub type NotReady = (&'static str, String);

const WORKLOAD: &str = "DeploymentNotReady";

impl Report {
    /// Keeps the Lease small when hundreds of targets fail at once.
    const MOST_PROBLEMS: usize = 20;

    pub fn in_lease(view: &View) -> Self {
        Self::of(view.lease.get())
    }

    pub fn of(lease: Option<&lease::Lease>) -> Self {
        let text = lease.and_then(|lease| lease.metadata.annotation(lease::REPORT));
        let mut report: Self = text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
        let problems = report.problems.iter_mut().flat_map(|it| [&mut it.reason, &mut it.subject, &mut it.message]);
        let conditions = report.conditions.iter_mut().flat_map(|it| [&mut it.message, &mut it.last_transition_time]);
        problems.chain(conditions).for_each(|text| *text = plain(text));
        report
    }

    /// The report that follows this one. A condition whose status stays keeps its time.
    pub fn next(&self, ready: Result<(), NotReady>, found: impl IntoIterator<Item = Problem>, now: Unix) -> Self {
        let mut problems: Vec<Problem> = Vec::new();
        for problem in found {
            if problems.len() < Self::MOST_PROBLEMS && !problems.iter().any(|known| known.same_occurrence(&problem)) {
                problems.push(problem);
            }
        }
        let condition = |type_: &str, holds: bool, reason: &str, message: &str| {
            let status = if holds { "True" } else { "False" };
            let same = self.conditions.iter().find(|before| before.type_ == type_ && before.status == status);
            let last_transition_time = same.map_or_else(|| rfc3339(now), |before| before.last_transition_time.clone());
            Condition {
                type_: type_.into(),
                status: status.into(),
                reason: reason.into(),
                message: plain(message),
                last_transition_time,
            }
        };
        let ready = match ready {
            Ok(()) => condition("Ready", true, "Provisioned", "the certificate is issued, trusted and served"),
            Err((reason, message)) => condition("Ready", false, reason, &message),
        };
        let messages: Vec<&str> = problems.iter().map(|problem| problem.message.as_str()).collect();
        let degraded = match problems.first() {
            Some(first) => condition("Degraded", true, &first.reason, &messages.join("; ")),
            None => condition("Degraded", false, "AsExpected", "nothing is wrong"),
        };
        Self { conditions: vec![ready, degraded], problems, rotating: self.rotating }
    }

    pub fn ready(&self) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.type_ == "Ready")
    }

    pub fn is_ready(&self) -> bool {
        self.ready().is_some_and(|ready| ready.status == "True")
    }

    /// The leader's word on the workload, for a follower, which does not watch it.
    pub fn workload(&self) -> Result<(), NotReady> {
        match self.ready() {
            Some(ready) if ready.status == "True" => Ok(()),
            Some(ready) if ready.reason == WORKLOAD => Err((WORKLOAD, ready.message.clone())),
            _ => Err((WORKLOAD, "the leader has not yet reported on the workload".into())),
        }
    }
}

/// The first two steps of `Ready`: a certificate, and bundles that trust it.
pub fn provisioned(view: &View, settings: &Settings, alarm: &mut Alarm, now: Unix) -> Result<(), NotReady> {
    let pair = issued(view, settings, alarm)
        .map_err(|why| ("CertificateNotIssued", format!("Secret {} {why}", settings.secret)))?;
    let lacking: Vec<String> =
        view.world.targets.iter().filter_map(|slot| not_injected(slot, pair, settings, now)).collect();
    if lacking.is_empty() { Ok(()) } else { Err(("CaBundleNotInjected", some_of(&lacking))) }
}

/// The last step of `Ready`: the workload behind the Service has rolled out.
pub fn rolled_out(view: &View, settings: &Settings) -> Result<(), NotReady> {
    let behind_url = !settings.dns_names.is_empty() || !settings.ip_addresses.is_empty();
    let service = &settings.service;
    let live = || view.each_member().filter(|member| !member.ended && !member.terminating);
    let unready = live().find(|member| !member.ready).map(|member| {
        format!(
            "Pod {} is not ready{}",
            member.pod.name,
            member.trouble.as_ref().map(|it| format!(" ({it})")).unwrap_or_default()
        )
    });
    let unfinished = view.workloads.iter().find_map(|(id, state)| Some(format!("{id}: {}", state.get()?.as_ref()?)));
    let why = match &view.service {
        Known::Absent if behind_url => return Ok(()),
        Known::Absent => format!("Service {service} does not exist"),
        Known::Present(service) if service.selector().is_empty() => return Ok(()),
        _ if !view.members.is_read() => format!("the Pods behind Service {service} cannot be listed"),
        _ if live().next().is_none() => format!("no Pod is behind Service {service}"),
        _ => unfinished.into_iter().chain(unready).collect::<Vec<_>>().join("; "),
    };
    if why.is_empty() { Ok(()) } else { Err((WORKLOAD, why)) }
}

fn issued<'a>(view: &'a View, settings: &Settings, alarm: &mut Alarm) -> Result<&'a Pair, String> {
    let secret = match &view.world.serving {
        Known::Present(secret) => secret,
        Known::Absent => return Err("does not exist".into()),
        Known::Unread => {
            let fault = view.faults.get(&(Kind::SECRET, settings.secret.clone()));
            return Err(fault.map_or("has not been read yet".into(), |fault| format!("cannot be read: {fault}")));
        }
    };
    let flaw = secret.flaw.as_deref().unwrap_or("it is empty");
    let pair = secret.pair.as_ref().ok_or_else(|| format!("holds no usable pair: {flaw}"))?;
    let leaf = pair.cert();
    if alarm.reached(leaf.not_after) {
        return Err(format!("holds a certificate that expired at {}", rfc3339(leaf.not_after)));
    }
    if !alarm.reached(leaf.not_before) {
        return Err(format!("holds a certificate that is not valid before {}", rfc3339(leaf.not_before)));
    }
    match settings.needed_names().iter().find(|name| !leaf.covers(name)) {
        Some(name) => Err(format!("holds a certificate that lacks the name {name}")),
        None => Ok(pair),
    }
}

fn not_injected(slot: &TargetSlot, pair: &Pair, settings: &Settings, now: Unix) -> Option<String> {
    // A Job may run before the chart's other objects exist.
    let optional = slot.id.kind == TargetKind::Crd || settings.once;
    let why = match &slot.known {
        Known::Unread => "cannot be read",
        Known::Absent if !optional => "does not exist",
        Known::Present(target) if target.entries.is_empty() && !optional => "has no entry that points at the webhook",
        Known::Present(target) if !target.trusts(pair.chain(), now) => "does not trust the certificate",
        _ => return None,
    };
    Some(format!("{} {why}", slot.id))
}
