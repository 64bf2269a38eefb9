//! Takes each restart through its life: recorded, started, and then over or failed.

use std::{collections::BTreeMap, time::Duration};

use super::{
    overdue::{OverduePod, StalePods},
    planner::{RestartActions, RestartPlanner},
};
use crate::{
    api_error::ApiError,
    clock::{NextWake, Now, Unix, backoff, rfc3339, seconds},
    model::{
        problem::Cause,
        report::{Report, RestartRecord},
        view::View,
        workload::{Workload, WorkloadId},
    },
    settings::WebhookSpec,
};

/// "Limit rollouts": after this long, a rollout counts as stuck and gives up its slot.
const STUCK_AFTER_SECONDS: i64 = 600;
/// A restart for failing calls counts as a repeat until this long after the pause has ended.
const REPEAT_WINDOW_SECONDS: i64 = 600;
/// How long a watch gets to show our own patch.
const WATCH_LAG_SECONDS: i64 = 5;
/// How long a record outlives the last Pod of its workload, counted from the restart.
const KEEP_RECORD_SECONDS: i64 = 86_400;

const RETRY_AFTER_REFUSAL: Duration = Duration::from_secs(60);
const RETRY_AFTER_ERROR: Duration = Duration::from_secs(2);

/// "Back off after failure": the pause is `--restart-after` within these bounds, and doubles with
/// each failure up to [`MAX_PAUSE`].
const MIN_BASE_PAUSE: Duration = Duration::from_secs(60);
const MAX_BASE_PAUSE: Duration = Duration::from_secs(3600);
const MAX_PAUSE: Duration = Duration::from_secs(86_400);

/// Decides one webhook's restarts during one term of the leader.
pub struct Restarter {
    restart_after: Duration,
    /// The latest restart of each workload. The caller stores them in the leader's report.
    pub records: Vec<RestartRecord>,
    /// "Spare reloaded Pods": the Pods that have loaded the leaf, although their reports do not
    /// say so yet. The caller keeps this up to date.
    pub reloaded_pods: Vec<String>,
    /// The Pods that may still reload after a wake, and are not restarted yet. The caller keeps
    /// this up to date.
    pub pods_being_woken: Vec<String>,
    /// How many rollouts the last complete view showed, and when. The records would not do, since
    /// whoever edits a Service can forge them.
    rolling: usize,
    rolling_seen_at: Unix,
    stale_pods: StalePods,
    failed_patches: BTreeMap<WorkloadId, FailedPatch>,
}

struct FailedPatch {
    error: ApiError,
    retry_at: Duration,
}

type OverdueByWorkload<'a> = BTreeMap<&'a WorkloadId, Vec<OverduePod<'a>>>;

impl Restarter {
    /// `records` are those that the last leader stored.
    pub fn new(restart_after: Duration, records: Vec<RestartRecord>) -> Self {
        Self {
            restart_after,
            records,
            reloaded_pods: Vec::new(),
            pods_being_woken: Vec::new(),
            rolling: 0,
            rolling_seen_at: 0,
            stale_pods: StalePods::default(),
            failed_patches: BTreeMap::new(),
        }
    }

    /// Decides what to restart now. `slots` is how many workloads this webhook may roll at once.
    pub fn decide(
        &mut self,
        view: &View,
        spec: &WebhookSpec,
        slots: usize,
        now: Now,
    ) -> RestartActions {
        let leaf = match view.snapshot.leaf() {
            Some(leaf) if view.is_complete => leaf,
            _ => return self.keep_slots(now),
        };
        let mut planner = RestartPlanner {
            view,
            spec,
            leaf,
            slots,
            now,
            next_wake: NextWake::new(now),
            actions: RestartActions::default(),
        };
        // A date in the future would hold a slot for ever.
        for record in &mut self.records {
            record.at = record.at.min(now.wall);
        }
        let overdue = self.overdue_by_workload(&mut planner);
        self.forget_obsolete_records(&overdue, &planner);
        for (id, workload) in &view.workloads {
            if let Some(workload) = workload.get() {
                self.follow_rollout(id, workload, &mut planner);
            }
        }
        for (id, pods) in overdue {
            self.plan_restart(id, &pods, &mut planner);
        }
        self.rolling = planner.actions.rolling;
        self.rolling_seen_at = now.wall;
        RestartActions {
            decide_again_at: planner.next_wake.at(),
            ..planner.actions
        }
    }

    /// Takes the result of the patch that [`decide`](Self::decide) asked for.
    pub fn started(&mut self, id: &WorkloadId, result: Result<(), ApiError>, now: Now) {
        if let Err(error) = result {
            let pause = if error.is_refusal() {
                RETRY_AFTER_REFUSAL
            } else {
                RETRY_AFTER_ERROR
            };
            let retry_at = now.mono + pause;
            let failed = FailedPatch { error, retry_at };
            self.failed_patches.insert(id.clone(), failed);
        } else if let Some(record) = self.record_of(id) {
            record.is_started = true;
            record.at = now.wall;
            self.failed_patches.remove(id);
        }
    }

    /// Starts nothing, and keeps the slots of the rollouts that were seen to be under way.
    pub fn keep_slots(&self, now: Now) -> RestartActions {
        let mut next_wake = NextWake::new(now);
        let is_outdated = next_wake.has_reached(self.rolling_seen_at + STUCK_AFTER_SECONDS);
        RestartActions {
            rolling: if is_outdated { 0 } else { self.rolling },
            decide_again_at: next_wake.at(),
            ..RestartActions::default()
        }
    }

    fn overdue_by_workload<'a>(
        &mut self,
        planner: &mut RestartPlanner<'a>,
    ) -> OverdueByWorkload<'a> {
        let mut by_workload = OverdueByWorkload::new();
        for overdue in
            self.stale_pods
                .find_overdue(self.restart_after, &self.reloaded_pods, planner)
        {
            let pod = overdue.pod;
            if self.pods_being_woken.contains(&pod.name) {
                continue;
            }
            match &pod.workload {
                Some(id) => by_workload.entry(id).or_default().push(overdue),
                None => planner.note_impossible(
                    format!("Pod {}", pod.name),
                    "belongs to no Deployment, StatefulSet or DaemonSet",
                ),
            }
        }
        by_workload
    }

    fn forget_obsolete_records(
        &mut self,
        overdue: &OverdueByWorkload<'_>,
        planner: &RestartPlanner<'_>,
    ) {
        self.records.retain(|record| {
            let is_recorded_workload = |id: &WorkloadId| id.to_string() == record.workload;
            let is_overdue = overdue.keys().copied().any(is_recorded_workload);
            let has_pods = planner.view.workloads.keys().any(is_recorded_workload);
            let is_recent = planner.now.wall < record.at.saturating_add(KEEP_RECORD_SECONDS);
            let matters = record.is_started || record.failures > 0 || is_overdue;
            matters && (has_pods || is_recent)
        });
    }

    /// Updates the record of a started restart from the state of its workload.
    fn follow_rollout(
        &mut self,
        id: &WorkloadId,
        workload: &Workload,
        planner: &mut RestartPlanner<'_>,
    ) {
        let record = match self.record_of(id) {
            Some(record) if record.is_started => record,
            _ => return,
        };
        let has_our_patch = has_patch_of(workload, record);
        // Until the watch has caught up, the workload's status is from before the restart.
        let caught_up_at = record.at.saturating_add(WATCH_LAG_SECONDS);
        let is_up_to_date = has_our_patch || planner.next_wake.has_reached(caught_up_at);
        if is_up_to_date && workload.unfinished().is_none() {
            record.is_over = true;
        }

        if !record.is_over {
            let stuck_at = record.at.saturating_add(STUCK_AFTER_SECONDS);
            if planner.next_wake.has_reached(stuck_at) {
                let progress = workload.unfinished().unwrap_or_default();
                planner.note_failure(record, &format!("is stuck: {progress}"));
            } else if has_our_patch || !is_up_to_date {
                planner.actions.rolling += 1;
            }
        } else if has_our_patch && all_pods_serve_leaf(id, planner) {
            record.failures = 0;
            record.has_failed = false;
        }
    }

    /// Records a restart of a workload with these overdue `pods`, or starts the recorded one.
    fn plan_restart(
        &mut self,
        id: &WorkloadId,
        pods: &[OverduePod<'_>],
        planner: &mut RestartPlanner<'_>,
    ) {
        let known = planner.view.workloads.get(id);
        let Some(workload) = known.and_then(|known| known.get()) else {
            planner.note_impossible(id, "cannot be read");
            return;
        };
        if let Some(why) = workload.why_immovable() {
            planner.note_impossible(id, why);
            return;
        }
        let mut next = RestartRecord {
            workload: id.to_string(),
            leaf: planner.leaf.fingerprint.short(),
            at: planner.now.wall,
            ..RestartRecord::default()
        };
        let restart_after = self.restart_after;
        if let Some(last) = self.record_of(id) {
            next.failures = last.failures;
            if last.leaf != next.leaf {
                if is_backing_off(last, restart_after, planner) {
                    return;
                }
                if planner.spec.rules().restarts_only_when_needed {
                    if defer_repeated_restart(last, planner) {
                        return;
                    }
                    next.repeats = repeats_after(last, pods, planner.now.wall);
                }
            } else if !last.is_started {
                let recorded = last.clone();
                // A Pod may have stopped being ready since the restart was recorded.
                if !defer_outage(id, workload, pods, planner) {
                    self.start_recorded(id, &recorded, planner);
                }
                return;
            } else if earns_second_restart(last, workload, pods, planner) {
                next.is_second = true;
            } else {
                return;
            }
        }
        if workload.rolling_out().is_some() || defer_outage(id, workload, pods, planner) {
            return;
        }
        if planner.actions.rolling < planner.slots {
            planner.actions.rolling += 1;
            self.records
                .retain(|record| record.workload != next.workload);
            self.records.push(next);
        }
    }

    /// "One restart per leaf": a restart starts only once the stored report has its record, so that
    /// the next leader does not repeat it.
    fn start_recorded(
        &self,
        id: &WorkloadId,
        record: &RestartRecord,
        planner: &mut RestartPlanner<'_>,
    ) {
        let failed = self.failed_patches.get(id);
        match failed {
            Some(FailedPatch { error, .. }) if error.is_refusal() => {
                planner.note_impossible(id, &format!("cannot be patched: {error}"));
            }
            _ => planner.actions.rolling += 1,
        }
        let may_patch = failed.is_none_or(|failed| planner.next_wake.has_passed(failed.retry_at));
        if may_patch && Report::stored_in(planner.view).restarts.contains(record) {
            planner.actions.start = Some((id.clone(), annotation_value(record)));
        }
    }

    fn record_of(&mut self, id: &WorkloadId) -> Option<&mut RestartRecord> {
        let name = id.to_string();
        self.records
            .iter_mut()
            .find(|record| record.workload == name)
    }
}

/// "Back off after failure": whether a restart for a new leaf must wait because `last` failed. Such
/// a wait is reported.
fn is_backing_off(
    last: &mut RestartRecord,
    restart_after: Duration,
    planner: &mut RestartPlanner<'_>,
) -> bool {
    let base_pause = restart_after.clamp(MIN_BASE_PAUSE, MAX_BASE_PAUSE);
    let pause = backoff(base_pause, last.failures, MAX_PAUSE);
    let resumes_at = last.at.saturating_add(seconds(pause));
    if last.failures == 0 || planner.next_wake.has_reached(resumes_at) {
        return false;
    }
    let until = rfc3339(resumes_at);
    let how = format!("did not help, so the next one waits until {until}");
    planner.note_failure(last, &how);
    true
}

/// Puts off the restart of an unmanaged webhook while the pause after its last one runs, and reports
/// that. Returns whether it did. Unlike the back-off, it also follows a restart that has helped.
fn defer_repeated_restart(last: &RestartRecord, planner: &mut RestartPlanner<'_>) -> bool {
    let resumes_at = last.at.saturating_add(repeat_pause_seconds(last));
    if !last.is_started || planner.next_wake.has_reached(resumes_at) {
        return false;
    }
    let message = format!(
        "{} serves an old leaf again soon after its restart, so the next one waits until {}",
        last.workload,
        rfc3339(resumes_at)
    );
    planner.note(Cause::RestartDeferred, &last.workload, message);
    true
}

/// A tool that keeps replacing its CA would cause one restart after another, so each doubles the
/// pause. Restarts for expiry are paced by the leaf's lifetime.
fn repeats_after(last: &RestartRecord, pods: &[OverduePod<'_>], now: Unix) -> Option<u32> {
    let window = repeat_pause_seconds(last) + REPEAT_WINDOW_SECONDS;
    let is_soon = now < last.at.saturating_add(window);
    let is_repeat = is_soon && pods.iter().any(|pod| pod.is_failing);
    is_repeat.then(|| last.repeats.unwrap_or(0).saturating_add(1))
}

fn repeat_pause_seconds(last: &RestartRecord) -> i64 {
    seconds(backoff(
        MIN_BASE_PAUSE,
        last.repeats.unwrap_or(0),
        MAX_BASE_PAUSE,
    ))
}

/// "One restart per leaf": whether the `pods` came up on the kubelet's older copy of the Secret,
/// which earns one more restart. Any other finished restart that left them stale is a failure.
fn earns_second_restart(
    last: &mut RestartRecord,
    workload: &Workload,
    pods: &[OverduePod<'_>],
    planner: &mut RestartPlanner<'_>,
) -> bool {
    if !last.is_over {
        return false;
    }
    if !has_patch_of(workload, last) {
        planner.note_failure(last, "was reverted by the tool that applies its manifests");
        return false;
    }
    // The record is dated after the patch, so its Pods can be a little older than the record.
    let is_new = |overdue: &OverduePod<'_>| overdue.pod.created >= last.at - WATCH_LAG_SECONDS;
    if last.is_second || !pods.iter().all(is_new) {
        planner.note_failure(last, "left its Pods on an old leaf");
        return false;
    }
    true
}

/// "Keep a Pod ready": puts off a restart that would leave no Pod ready until the Pods'
/// deadline, and reports that. Returns whether it did.
fn defer_outage(
    id: &WorkloadId,
    workload: &Workload,
    pods: &[OverduePod<'_>],
    planner: &mut RestartPlanner<'_>,
) -> bool {
    let selected = planner.view.each_selected_pod();
    let ready = selected.filter(|pod| pod.workload.as_ref() == Some(id) && pod.takes_calls());
    let ready = i64::try_from(ready.count()).unwrap_or(i64::MAX);
    let uses_host_ports = pods.iter().any(|overdue| overdue.pod.uses_host_ports);
    if ready == 0 || workload.keeps_a_pod_ready(id.kind, ready, uses_host_ports) {
        return false;
    }
    let what_next = match pods.iter().filter_map(|overdue| overdue.deadline).min() {
        Some(deadline) if planner.next_wake.has_reached(deadline) => return false,
        Some(deadline) => format!(
            "Unless you restart it sooner, certkeel does at {}",
            rfc3339(deadline)
        ),
        None => "The new certificate would work for no longer, so certkeel leaves it to you".into(),
    };
    let message = format!(
        "{id} serves an old leaf, and would have no ready Pod during a restart. {what_next}"
    );
    planner.note(Cause::RestartDeferred, id, message);
    true
}

fn all_pods_serve_leaf(id: &WorkloadId, planner: &RestartPlanner<'_>) -> bool {
    let selected = planner.view.each_selected_pod();
    let mut pods = selected.filter(|pod| pod.workload.as_ref() == Some(id));
    pods.all(|pod| {
        let served = pod.serves(planner.spec);
        served.is_some_and(|chain| chain.leaf() == planner.leaf)
    })
}

fn has_patch_of(workload: &Workload, record: &RestartRecord) -> bool {
    workload.restarted_for() == Some(&annotation_value(record))
}

/// The value of `certkeel.io/restarted-for` that starts this restart.
fn annotation_value(record: &RestartRecord) -> String {
    if record.is_second {
        format!("{}-2", record.leaf)
    } else {
        record.leaf.clone()
    }
}
