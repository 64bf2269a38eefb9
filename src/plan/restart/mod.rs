//! When a workload is restarted. No I/O. `docs/rotation.md` has the rules.

#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, time::Duration};

use crate::{
    api_error::ApiError,
    clock::{NextWake, Now, Unix, backoff, rfc3339, seconds},
    model::{
        pod::PodInfo,
        problem::{Cause, Problem},
        report::{Report, RestartRecord},
        snapshot::{Linger, Origin},
        view::View,
        workload::{Workload, WorkloadId},
    },
    pki::{Cert, Fingerprint},
    settings::{CaRetirement, WebhookSpec},
};

/// The most patience for a leaf that came early, as after `certkeel rotate`.
const WHEN_ASKED: Duration = Duration::from_secs(120);
/// A new leader's reports may be old, so a Pod is watched for this long first.
const SECOND_LOOK: Duration = Duration::from_secs(10);
/// Seconds after which a rollout gives up its place.
const STUCK: i64 = 600;
/// Seconds that a watch gets to show our own write.
const ECHO: i64 = 5;
const DAY: i64 = 86_400;

pub struct Restarter {
    patience: Duration,
    pub records: Vec<RestartRecord>,
    /// Pods that have loaded the leaf, whatever their reports still say. A slow proof is no reason for a restart.
    pub reloaded_pods: Vec<String>,
    /// By Pod: the leaf that it lacks, and since when we have seen that.
    behind_since: BTreeMap<String, (Fingerprint, Duration)>,
    /// By workload: why the last patch failed, and when to try again.
    refusals: BTreeMap<WorkloadId, (ApiError, Duration)>,
}

#[derive(Default)]
pub struct RestartActions {
    /// The workload to patch now, and the mark for its template.
    pub start: Option<(WorkloadId, String)>,
    /// How many of the webhook's workloads take up a place.
    pub rolling: usize,
    pub problems: Vec<Problem>,
    pub wake: Duration,
}

/// A Pod that has had its time to reload.
struct Overdue<'a> {
    member: &'a PodInfo,
    /// When the leaf that it serves has a sixth left.
    last_sixth: Unix,
}

/// One decision in the making.
struct Pass<'a> {
    view: &'a View,
    spec: &'a WebhookSpec,
    leaf: &'a Cert,
    now: Now,
    next_wake: NextWake,
    places: usize,
    orders: RestartActions,
}

impl Restarter {
    pub fn new(patience: Duration, records: Vec<RestartRecord>) -> Self {
        Self {
            patience,
            records,
            reloaded_pods: Vec::new(),
            behind_since: BTreeMap::new(),
            refusals: BTreeMap::new(),
        }
    }

    /// `places` is how many workloads this webhook may have rolling.
    pub fn decide(
        &mut self,
        view: &View,
        spec: &WebhookSpec,
        places: usize,
        now: Now,
    ) -> RestartActions {
        let next_wake = NextWake::new(now);
        let Some(leaf) = view.snapshot.leaf().filter(|_| view.is_complete) else {
            let rolling = self.records.iter().filter(|it| {
                it.is_started && !it.is_over && now.wall < it.at.saturating_add(STUCK)
            });
            return RestartActions {
                rolling: rolling.count(),
                wake: next_wake.at(),
                ..RestartActions::default()
            };
        };
        let mut pass = Pass {
            view,
            spec,
            leaf,
            now,
            next_wake,
            places,
            orders: RestartActions::default(),
        };
        let mut by_workload = BTreeMap::<&WorkloadId, Vec<Overdue<'_>>>::new();
        for overdue in self.overdue_pods(&mut pass) {
            match &overdue.member.workload {
                Some(id) => by_workload.entry(id).or_default().push(overdue),
                None => pass.impossible(
                    format!("Pod {}", overdue.member.name),
                    "is of no Deployment, StatefulSet or DaemonSet",
                ),
            }
        }
        self.records.retain(|record| {
            let is_wanted = by_workload
                .keys()
                .any(|id| id.to_string() == record.workload);
            let has_pods = view
                .workloads
                .keys()
                .any(|id| id.to_string() == record.workload);
            (record.is_started || record.failures > 0 || is_wanted)
                && (has_pods || now.wall < record.at.saturating_add(DAY))
        });
        for (id, workload) in view
            .workloads
            .iter()
            .filter_map(|(id, it)| Some((id, it.get()?)))
        {
            self.follow_rollout(id, workload, &mut pass);
        }
        for (id, pods) in by_workload {
            self.consider(id, &pods, &mut pass);
        }
        RestartActions {
            wake: pass.next_wake.at(),
            ..pass.orders
        }
    }

    /// Takes the result of the patch that `decide` asked for.
    pub fn started(&mut self, id: &WorkloadId, result: Result<(), ApiError>, now: Now) {
        if let Err(fault) = result {
            let pause = Duration::from_secs(if fault.is_refusal() { 60 } else { 2 });
            self.refusals.insert(id.clone(), (fault, now.mono + pause));
        } else if let Some(record) = self.record(id) {
            record.is_started = true;
            record.at = now.wall;
            self.refusals.remove(id);
        }
    }

    fn record(&mut self, id: &WorkloadId) -> Option<&mut RestartRecord> {
        self.records
            .iter_mut()
            .find(|record| record.workload == id.to_string())
    }

    fn overdue_pods<'a>(&mut self, pass: &mut Pass<'a>) -> Vec<Overdue<'a>> {
        let Pass {
            view,
            spec,
            leaf,
            now,
            ..
        } = *pass;
        let before = std::mem::take(&mut self.behind_since);
        let (snapshot, author) = (&view.snapshot, view.snapshot.author());
        let (Some(secret), Some(pair)) = (snapshot.serving.get(), snapshot.pair()) else {
            return Vec::new();
        };
        let is_called = |member: &&PodInfo| {
            let is_ours = !spec.rules().probes_from_outside || member.mounts(&spec.secret);
            member.may_serve
                && member.termination.is_none()
                && is_ours
                && !view.ports_of(member).is_empty()
        };
        let mut overdue = Vec::new();
        for member in view.each_selected_pod().filter(is_called) {
            let Some(served) = member.serves(spec).filter(|chain| chain.leaf() != leaf) else {
                continue;
            };
            // A restart must not take a Pod from a leaf that works to one that does not.
            let would_break = |target: &crate::model::target::Target| {
                !target.trusts(pair.chain(), now.wall) && target.trusts(&served, now.wall)
            };
            if !leaf.is_valid_at(now.wall)
                || snapshot
                    .present_targets()
                    .any(|(_, target)| would_break(target))
            {
                continue;
            }
            let known = before
                .get(&member.name)
                .filter(|(lacked, _)| *lacked == leaf.fingerprint);
            let since = known.map_or(now.mono, |(_, since)| *since);
            self.behind_since
                .insert(member.name.clone(), (leaf.fingerprint, since));

            let (old, is_strangers) = (served.leaf(), snapshot.origin() == Origin::Foreign);
            let lifetime = (old.not_after - old.issued_at(author))
                .min(leaf.not_after - leaf.issued_at(author));
            let mut patience = self
                .patience
                .min(Duration::from_secs(lifetime.max(0).unsigned_abs() / 6));
            // Each of a Certificate's CA rotations lingers.
            let is_scheduled = spec.rules().ca_retirement == CaRetirement::AfterPodReports
                && snapshot
                    .ca_secret
                    .get()
                    .is_some_and(|store| store.list.linger != Linger::No);
            if !is_strangers && !is_scheduled && secret.written_at < snapshot.renewal_due_at(old) {
                patience = patience.min(WHEN_ASKED);
            }
            let last_sixth = old.last_sixth_starts_at(author);
            let due = (secret.written_at.max(member.created) + seconds(patience)).min(last_sixth);
            let look = SECOND_LOOK.min(patience / 2).max(if is_strangers {
                spec.settle
            } else {
                Duration::ZERO
            });
            if pass.next_wake.has_reached(due)
                && pass.next_wake.has_passed(since + look)
                && !self.reloaded_pods.contains(&member.name)
            {
                overdue.push(Overdue { member, last_sixth });
            }
        }
        overdue
    }

    fn follow_rollout(&mut self, id: &WorkloadId, workload: &Workload, pass: &mut Pass<'_>) {
        let Some(record) = self.record(id).filter(|record| record.is_started) else {
            return;
        };
        let has_arrived = workload.restarted_for() == Some(&mark(record))
            || pass.next_wake.has_reached(record.at.saturating_add(ECHO));
        record.is_over |= has_arrived && workload.unfinished().is_none();
        if !record.is_over && !pass.next_wake.has_reached(record.at.saturating_add(STUCK)) {
            pass.orders.rolling += 1;
        } else if !record.is_over {
            pass.fail(
                record,
                &format!("is stuck: {}", workload.unfinished().unwrap_or_default()),
            );
        }
        let mut pods = pass
            .view
            .each_selected_pod()
            .filter(|member| member.workload.as_ref() == Some(id));
        let is_current = |member: &PodInfo| {
            member
                .serves(pass.spec)
                .is_some_and(|chain| chain.leaf() == pass.leaf)
        };
        if record.is_over && workload.restarted_for() == Some(&mark(record)) && pods.all(is_current)
        {
            record.failures = 0;
            record.has_failed = false;
        }
    }

    fn consider(&mut self, id: &WorkloadId, pods: &[Overdue<'_>], pass: &mut Pass<'_>) {
        let Some(workload) = pass
            .view
            .workloads
            .get(id)
            .and_then(|workload| workload.get())
        else {
            return pass.impossible(id, "cannot be read");
        };
        if let Some(why) = workload.why_immovable() {
            return pass.impossible(id, why);
        }
        let leaf = pass.leaf.fingerprint.short();
        let mut next = RestartRecord {
            workload: id.to_string(),
            leaf,
            at: pass.now.wall,
            ..RestartRecord::default()
        };
        let patience = self.patience;
        if let Some(last) = self.record(id) {
            next.failures = last.failures;
            if !last.is_started && last.leaf == next.leaf {
                let last = last.clone();
                return self.start(id, &last, pass);
            }
            if !may_follow(last, &mut next, workload, pods, patience, pass) {
                return;
            }
        }
        if workload.rolling_out().is_some() {
            return;
        }
        let last_sixth = pods.iter().map(|pod| pod.last_sixth).min().unwrap_or(0);
        let uses_host_ports = pods.iter().any(|pod| pod.member.uses_host_ports);
        if !workload.keeps_a_pod_ready(id.kind, uses_host_ports)
            && !pass.next_wake.has_reached(last_sixth)
        {
            let message = format!(
                "{id} serves an old leaf, and would have no ready Pod during a restart. Unless you restart it sooner, \
                 certkeel does at {}",
                rfc3339(last_sixth)
            );
            return pass
                .orders
                .problems
                .push(Problem::new(Cause::RestartDeferred, id, message));
        }
        if pass.orders.rolling < pass.places {
            pass.orders.rolling += 1;
            self.records
                .retain(|record| record.workload != next.workload);
            self.records.push(next);
        }
    }

    /// Only a restart that the cluster has a record of may start.
    fn start(&self, id: &WorkloadId, record: &RestartRecord, pass: &mut Pass<'_>) {
        let refusal = self.refusals.get(id);
        match refusal {
            Some((fault, _)) if fault.is_refusal() => {
                pass.impossible(id, &format!("cannot be patched: {fault}"))
            }
            _ => pass.orders.rolling += 1,
        }
        if refusal.is_none_or(|(_, retry_at)| pass.next_wake.has_passed(*retry_at))
            && Report::stored_in(pass.view).restarts.contains(record)
        {
            pass.orders.start = Some((id.clone(), mark(record)));
        }
    }
}

/// Whether the restart `next` may come after `last`. For the same leaf it is then marked as the second.
fn may_follow(
    last: &mut RestartRecord,
    next: &mut RestartRecord,
    workload: &Workload,
    pods: &[Overdue<'_>],
    patience: Duration,
    pass: &mut Pass<'_>,
) -> bool {
    if last.leaf != next.leaf {
        let pause = backoff(
            patience.clamp(Duration::from_secs(60), Duration::from_secs(3600)),
            last.failures,
            Duration::from_secs(DAY.unsigned_abs()),
        );
        let resumes = last.at.saturating_add(seconds(pause));
        let is_paused = last.failures > 0 && !pass.next_wake.has_reached(resumes);
        if is_paused {
            pass.fail(
                last,
                &format!(
                    "did not help, so the next one waits until {}",
                    rfc3339(resumes)
                ),
            );
        }
        return !is_paused;
    }
    if !last.is_over {
        return false;
    }
    if workload.restarted_for() != Some(&mark(last)) {
        pass.fail(last, "was reverted by whoever applies it");
        return false;
    }
    next.is_second = !last.is_second && pods.iter().all(|pod| pod.member.created >= last.at - ECHO);
    if !next.is_second {
        pass.fail(last, "left its Pods on an old leaf");
    }
    next.is_second
}

fn mark(record: &RestartRecord) -> String {
    if record.is_second {
        format!("{}-2", record.leaf)
    } else {
        record.leaf.clone()
    }
}

impl Pass<'_> {
    fn impossible(&mut self, subject: impl std::fmt::Display, why: &str) {
        let message = format!("{subject} serves an old leaf and is not restarted, since it {why}");
        self.orders
            .problems
            .push(Problem::new(Cause::RestartImpossible, subject, message));
    }

    fn fail(&mut self, record: &mut RestartRecord, how: &str) {
        record.failures = record
            .failures
            .saturating_add(u32::from(!record.has_failed));
        record.has_failed = true;
        let message = format!("the restart of {} {how}", record.workload);
        self.orders.problems.push(Problem::new(
            Cause::RestartFailed,
            &record.workload,
            message,
        ));
    }
}
