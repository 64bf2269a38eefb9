//! The rules of a restart, on a Deployment with one Pod whose leaf has just been renewed.

use std::{sync::Arc, time::Duration};

use serde_json::{Value, json};

use super::{planner::RestartActions, restarter::Restarter};
use crate::{
    clock::{Now, rfc3339},
    model::{
        known::Known,
        pod::PodInfo,
        pod_report::PodReport,
        problem::Cause,
        report::{Report, RestartRecord},
        snapshot::ServingSecret,
        target_object::TargetObject,
        view::{View, project},
        watched_objects::WatchedObjects,
    },
    pki::{
        Pair,
        tests::{NOW, ca},
    },
    plan::rotation::tests::{issue_leaf, leaf, set_leaf, settings, steady, target_id},
};

const DAY: i64 = 86_400;
const HOUR: i64 = 3600;

/// A Pod that serves `served_pair`, while the Secret has held `secret_pair` since `renewed_at`.
struct RestartFixture {
    ca: Pair,
    served_pair: Pair,
    secret_pair: Pair,
    renewed_at: i64,
    pod: Value,
    workload: Value,
    /// The rules and selectors of the one entry.
    hook: Value,
    slots: usize,
    restarter: Restarter,
}

fn parse<T: serde::de::DeserializeOwned>(object: &Value) -> T {
    serde_json::from_str(&object.to_string()).unwrap()
}

impl RestartFixture {
    fn renewed_after(seconds: i64) -> Self {
        let ca = ca();
        let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "hook-1", "controller": true});
        let labels = json!({"app": "hook", "pod-template-hash": "1"});
        let metadata = json!({"name": "pod", "labels": labels, "ownerReferences": [owner]});
        let limits = json!({"maxSurge": "25%", "maxUnavailable": "25%"});
        let strategy = json!({"type": "RollingUpdate", "rollingUpdate": limits});
        let spec = json!({"replicas": 1, "strategy": strategy});
        let status = json!({"replicas": 1, "updatedReplicas": 1, "availableReplicas": 1});
        let ready = json!({"conditions": [{"type": "Ready", "status": "True"}]});
        let mut fixture = Self {
            served_pair: leaf(&ca),
            secret_pair: leaf(&ca),
            ca,
            renewed_at: 0,
            pod: json!({"metadata": metadata, "spec": {"nodeName": "node"}, "status": ready}),
            workload: json!({"metadata": {}, "spec": spec, "status": status}),
            hook: json!({}),
            slots: 3,
            restarter: Restarter::new(Duration::from_secs(3600), Vec::new()),
        };
        fixture.renew(seconds);
        fixture
    }

    fn renew(&mut self, seconds: i64) {
        self.renewed_at = NOW + seconds;
        self.secret_pair = issue_leaf(&settings(), &self.ca, self.renewed_at);
    }

    /// With `stores_records`, the Lease holds the restarter's records, as after the leader's report.
    fn view(&self, stores_records: bool) -> View {
        let mut pod: PodInfo = parse(&self.pod);
        pod.reports.push(PodReport {
            owner: "hook".into(),
            secret: "hook-tls".into(),
            serves: Some(self.served_pair.chain().clone()),
            details: Default::default(),
        });
        let mut report = Report::default();
        if stores_records {
            report.restarts = self.restarter.records.clone();
        }
        let annotations = json!({"certkeel.io/report": json!(report).to_string()});
        let lease = json!({"metadata": {"annotations": annotations}});
        let service = json!({
            "metadata": {"name": "hook"},
            "spec": {"selector": {"app": "hook"}, "ports": [{"port": 443, "targetPort": 8443}]},
        });
        let mut watched = WatchedObjects {
            service: Some(parse(&service)).into(),
            lease: Some(parse(&lease)).into(),
            ..WatchedObjects::default()
        };
        if let Some(id) = &pod.workload {
            let workload = Some(parse(&self.workload)).into();
            watched.workloads.insert(id.clone(), workload);
        }
        watched.selected = Some(vec![Arc::new(pod)]);
        let mut view = project(&settings(), watched, None);
        view.snapshot = steady(&self.ca);
        let mut hook = self.hook.clone();
        hook["clientConfig"] = json!({"service": {"namespace": "ns", "name": "hook"}});
        let parsed: TargetObject = parse(&json!({"webhooks": [hook]}));
        let slot = view.snapshot.targets.get_mut(&target_id()).unwrap();
        let mut target = slot.known.get().unwrap().clone();
        Arc::make_mut(&mut target.entries[0]).pod_hook = parsed.target.entries[0].pod_hook.clone();
        slot.known = Some(target).into();
        set_leaf(&mut view.snapshot, &self.secret_pair, &[&self.ca]);
        view.snapshot.serving = Known::Present(Arc::new(ServingSecret {
            written_at: self.renewed_at,
            ..view.snapshot.serving.get().unwrap().clone()
        }));
        view
    }

    /// Decides once, `after` seconds after the renewal, and applies the restart if one starts.
    fn decide(&mut self, after: i64, stores_records: bool) -> RestartActions {
        let wall = self.renewed_at + after;
        let now = Now {
            wall,
            mono: Duration::from_secs((wall - NOW).unsigned_abs()),
        };
        let actions =
            self.restarter
                .decide(&self.view(stores_records), &settings(), self.slots, now);
        if let Some((id, mark)) = &actions.start {
            self.workload["spec"]["template"] =
                json!({"metadata": {"annotations": {"certkeel.io/restarted-for": mark}}});
            self.workload["metadata"]["generation"] = 1.into();
            self.restarter.started(id, Ok(()), now);
        }
        actions
    }

    /// Runs up to this many seconds after the renewal.
    fn run_to(&mut self, after: i64) -> RunResult {
        // The workload's controller has picked up the last restart by now.
        self.workload["metadata"]["generation"] = 0.into();
        // A restart takes three rounds: the Pod is seen, the restart is recorded, and it starts.
        let rounds = [after - 20, after, after].map(|after| self.decide(after, true));
        let last_problems = rounds[2].problems.iter();
        RunResult {
            restarted: rounds.iter().any(|round| round.start.is_some()),
            causes: last_problems.map(|problem| problem.cause.clone()).collect(),
        }
    }
}

#[derive(Debug, PartialEq)]
struct RunResult {
    restarted: bool,
    /// The causes of the last round's problems.
    causes: Vec<Cause>,
}

const RESTARTED: RunResult = RunResult {
    restarted: true,
    causes: Vec::new(),
};
const NOTHING: RunResult = RunResult {
    restarted: false,
    causes: Vec::new(),
};

fn reported(cause: Cause) -> RunResult {
    RunResult {
        restarted: false,
        causes: vec![cause],
    }
}

#[test]
fn a_pod_gets_time_to_reload_and_less_after_an_early_renewal() {
    for (renewed_after, delay) in [(60 * DAY, HOUR), (DAY, 120)] {
        let mut fixture = RestartFixture::renewed_after(renewed_after);
        assert_eq!(fixture.run_to(delay - 1), NOTHING);
        assert_eq!(fixture.run_to(delay + 20), RESTARTED);
    }
}

#[test]
fn nothing_starts_without_a_record_a_free_slot_or_the_end_of_a_rollout() {
    let mut fixture = RestartFixture::renewed_after(60 * DAY);
    fixture.slots = 0;
    assert!(!fixture.run_to(HOUR).restarted);
    fixture.slots = 1;
    fixture.workload["status"]["replicas"] = 2.into();
    assert!(!fixture.run_to(2 * HOUR).restarted);
    fixture.workload["status"]["replicas"] = 1.into();
    assert!((0..5).all(|_| fixture.decide(3 * HOUR, false).start.is_none()));
    assert!(fixture.decide(3 * HOUR, true).start.is_some());
}

#[test]
fn a_pod_on_the_kubelets_older_copy_earns_one_more_and_then_restarts_back_off() {
    let mut fixture = RestartFixture::renewed_after(DAY);
    let mut outcomes = Vec::new();
    for after in [200, 400, 600, 800] {
        outcomes.push(fixture.run_to(after));
        fixture.pod["metadata"]["creationTimestamp"] = rfc3339(fixture.renewed_at + after).into();
    }
    let failed = || reported(Cause::RestartFailed);
    assert_eq!(outcomes, [RESTARTED, RESTARTED, failed(), failed()]);
    fixture.renew(DAY + 1000);
    assert_eq!(fixture.run_to(200), failed());
    assert_eq!(fixture.run_to(2 * HOUR), RESTARTED);
}

#[test]
fn a_stuck_rollout_gives_up_its_slot() {
    let mut fixture = RestartFixture::renewed_after(DAY);
    assert_eq!(fixture.run_to(200), RESTARTED);
    fixture.workload["status"]["replicas"] = 2.into();
    assert_eq!(fixture.decide(700, true).rolling, 1);
    assert_eq!(fixture.decide(801, true).rolling, 0);
    assert_eq!(fixture.run_to(900), reported(Cause::RestartFailed));
}

#[test]
fn forged_records_hold_no_slot() {
    let mut fixture = RestartFixture::renewed_after(DAY);
    let forged =
        ["Deployment hook", "Deployment a", "Deployment b"].map(|workload| RestartRecord {
            workload: workload.into(),
            at: i64::MAX,
            is_started: true,
            ..RestartRecord::default()
        });
    fixture.restarter = Restarter::new(Duration::from_secs(3600), forged.into());
    let now = Now {
        wall: NOW,
        mono: Duration::ZERO,
    };
    assert_eq!(
        fixture
            .restarter
            .decide(&View::default(), &settings(), 3, now)
            .rolling,
        0
    );

    fixture.workload["status"]["replicas"] = 2.into();
    fixture.decide(0, true);
    assert_eq!(fixture.decide(10, true).rolling, 0);
}

#[test]
fn a_restart_that_leaves_no_pod_ready_waits_for_the_last_sixth() {
    let changes: [fn(&mut RestartFixture); 3] = [
        |fixture| fixture.workload["spec"]["strategy"] = json!({"type": "Recreate"}),
        |fixture| fixture.pod["spec"]["hostNetwork"] = true.into(),
        |fixture| {
            fixture.pod["metadata"]["ownerReferences"][0]["kind"] = "StatefulSet".into();
            fixture.workload["spec"]["strategy"] = json!({"type": "RollingUpdate"});
        },
    ];
    for change in changes {
        let mut fixture = RestartFixture::renewed_after(60 * DAY);
        change(&mut fixture);
        assert_eq!(fixture.run_to(14 * DAY), reported(Cause::RestartDeferred));
        assert_eq!(fixture.run_to(15 * DAY), RESTARTED);
    }
}

#[test]
fn a_workload_that_a_new_template_would_not_roll_is_not_touched() {
    let changes: [fn(&mut RestartFixture); 4] = [
        |fixture| fixture.workload["spec"]["paused"] = true.into(),
        |fixture| fixture.workload["spec"]["strategy"] = json!({"type": "OnDelete"}),
        |fixture| fixture.pod["metadata"]["ownerReferences"] = json!([]),
        |fixture| fixture.pod["metadata"]["ownerReferences"][0]["kind"] = "Rollout".into(),
    ];
    for change in changes {
        let mut fixture = RestartFixture::renewed_after(60 * DAY);
        change(&mut fixture);
        assert_eq!(fixture.run_to(29 * DAY), reported(Cause::RestartImpossible));
    }
}

#[test]
fn a_pod_that_has_reloaded_is_spared_while_its_report_is_late() {
    let mut fixture = RestartFixture::renewed_after(DAY);
    fixture.restarter.reloaded_pods = vec!["pod".into()];
    assert_eq!(fixture.run_to(HOUR), NOTHING);
    fixture.restarter.reloaded_pods.clear();
    assert_eq!(fixture.run_to(HOUR + 20), RESTARTED);
}

#[test]
fn a_newer_leaf_does_not_begin_the_wait_again() {
    let mut fixture = RestartFixture::renewed_after(60 * DAY);
    assert_eq!(fixture.run_to(HOUR - 100), NOTHING);
    fixture.renew(60 * DAY + HOUR - 50);
    assert_eq!(fixture.run_to(40), NOTHING);
    assert_eq!(fixture.run_to(70), RESTARTED);
}

#[test]
fn failing_calls_make_a_restart_due_after_ten_seconds_even_with_one_pod() {
    let mut fixture = RestartFixture::renewed_after(60 * DAY);
    fixture.served_pair = leaf(&ca());
    fixture.workload["spec"]["strategy"] = json!({"type": "Recreate"});
    let restarts = [0, 9, 9, 10, 10].map(|after| fixture.decide(after, true).start.is_some());
    assert_eq!(restarts, [false, false, false, false, true]);
}

#[test]
fn a_failing_webhook_that_would_block_its_own_pods_gets_no_early_restart() {
    let all = json!(["*"]);
    let rules =
        json!([{"apiGroups": all, "apiVersions": all, "resources": ["pods"], "operations": all}]);
    let not_in = |key: &str| json!({"matchExpressions": [{"key": key, "operator": "NotIn", "values": ["ns"]}]});
    for (more_fields, expected) in [
        (json!({}), reported(Cause::RestartDeferred)),
        (
            json!({"namespaceSelector": not_in("unknown")}),
            reported(Cause::RestartDeferred),
        ),
        (
            json!({"namespaceSelector": not_in("kubernetes.io/metadata.name")}),
            RESTARTED,
        ),
        (
            json!({"objectSelector": {"matchLabels": {"app": "other"}}}),
            RESTARTED,
        ),
        (json!({"failurePolicy": "Ignore"}), RESTARTED),
    ] {
        let mut fixture = RestartFixture::renewed_after(60 * DAY);
        fixture.served_pair = leaf(&ca());
        fixture.hook = more_fields;
        fixture.hook["rules"] = rules.clone();
        assert_eq!(fixture.run_to(30), expected, "{}", fixture.hook);
    }
}

#[test]
fn no_pod_is_restarted_onto_a_chain_that_does_not_verify() {
    for is_served_chain_trusted in [true, false] {
        let mut fixture = RestartFixture::renewed_after(60 * DAY);
        fixture.secret_pair = issue_leaf(&settings(), &ca(), fixture.renewed_at);
        if !is_served_chain_trusted {
            fixture.served_pair = leaf(&ca());
        }
        assert_eq!(fixture.run_to(29 * DAY), NOTHING);
    }
}

#[test]
fn expiry_is_no_reason_for_an_outage_if_the_secrets_leaf_ends_no_later() {
    let mut fixture = RestartFixture::renewed_after(0);
    fixture.workload["spec"]["strategy"] = json!({"type": "Recreate"});
    assert_eq!(fixture.run_to(89 * DAY), reported(Cause::RestartDeferred));
}

#[test]
fn a_pod_that_has_reloaded_gets_its_full_time_for_the_next_leaf() {
    let mut fixture = RestartFixture::renewed_after(DAY);
    fixture.restarter.reloaded_pods = vec!["pod".into()];
    assert!(!fixture.run_to(HOUR).restarted);
    fixture.renew(DAY + HOUR);
    fixture.restarter.reloaded_pods.clear();
    assert!(!fixture.run_to(60).restarted);
    assert!(fixture.run_to(200).restarted);
}
