//! The rules of a restart, on a Deployment with one Pod whose leaf has just been renewed.

use std::{sync::Arc, time::Duration};

use serde_json::{Value, json};

use super::{RestartActions, Restarter};
use crate::{
    clock::{Now, rfc3339},
    model::{
        pod::PodInfo,
        pod_report::PodReport,
        report::Report,
        snapshot::{Known, ServingSecret},
        view::{View, WatchedObjects, project},
    },
    pki::{
        Pair,
        tests::{NOW, ca},
    },
    plan::rotation::tests::{issue_leaf, leaf, set_leaf, settings, steady},
};

const DAY: i64 = 86_400;
const HOUR: i64 = 3600;

struct Scene {
    ca: Pair,
    served: Pair,
    stored: Pair,
    written: i64,
    pod: Value,
    workload: Value,
    places: usize,
    restarter: Restarter,
}

fn parse<T: serde::de::DeserializeOwned>(object: &Value) -> T {
    serde_json::from_str(&object.to_string()).unwrap()
}

impl Scene {
    fn renewed_after(seconds: i64) -> Self {
        let (ca, owner) = (
            ca(),
            json!({"kind": "ReplicaSet", "name": "hook-1", "controller": true}),
        );
        let metadata = json!({"name": "pod", "labels": {"app": "hook", "pod-template-hash": "1"}, "ownerReferences": [owner]});
        let strategy = json!({"type": "RollingUpdate", "rollingUpdate": {"maxSurge": "25%", "maxUnavailable": "25%"}});
        let status = json!({"replicas": 1, "updatedReplicas": 1, "availableReplicas": 1});
        let mut scene = Self {
            served: leaf(&ca),
            stored: leaf(&ca),
            ca,
            written: 0,
            pod: json!({"metadata": metadata, "spec": {"nodeName": "node"}}),
            workload: json!({"metadata": {}, "spec": {"replicas": 1, "strategy": strategy}, "status": status}),
            places: 3,
            restarter: Restarter::new(Duration::from_secs(3600), Vec::new()),
        };
        scene.renew(seconds);
        scene
    }

    fn renew(&mut self, seconds: i64) {
        self.written = NOW + seconds;
        self.stored = issue_leaf(&settings(), &self.ca, self.written);
    }

    fn view(&self, posts_records: bool) -> View {
        let mut member: PodInfo = parse(&self.pod);
        let (serves, claims) = (Some(self.served.chain().clone()), Default::default());
        member.reports.push(PodReport {
            owner: "hook".into(),
            secret: "hook-tls".into(),
            serves,
            details: claims,
        });
        let report = Report {
            restarts: if posts_records {
                self.restarter.records.clone()
            } else {
                Vec::new()
            },
            ..Report::default()
        };
        let service = json!({"metadata": {"name": "hook"}, "spec": {"selector": {"app": "hook"}, "ports": [{"port": 443, "targetPort": 8443}]}});
        let inputs = WatchedObjects {
            service: Some(parse(&service)).into(),
            lease: Some(parse(
                &json!({"metadata": {"annotations": {"certkeel.io/report": json!(report).to_string()}}}),
            ))
            .into(),
            workloads: member.workload.iter().map(|id| (id.clone(), Some(parse(&self.workload)).into())).collect(),
            selected: Some(vec![Arc::new(member)]),
            ..WatchedObjects::default()
        };
        let mut view = project(&settings(), inputs, None);
        view.snapshot = steady(&self.ca);
        set_leaf(&mut view.snapshot, &self.stored, &[&self.ca]);
        view.snapshot.serving = Known::Present(Arc::new(ServingSecret {
            written_at: self.written,
            ..view.snapshot.serving.get().unwrap().clone()
        }));
        view
    }

    fn decide(&mut self, after: i64, posts_records: bool) -> RestartActions {
        let wall = self.written + after;
        let now = Now {
            wall,
            mono: Duration::from_secs((wall - NOW).unsigned_abs()),
        };
        let orders =
            self.restarter
                .decide(&self.view(posts_records), &settings(), self.places, now);
        if let Some((id, mark)) = &orders.start {
            self.workload["spec"]["template"] =
                json!({"metadata": {"annotations": {"certkeel.io/restarted-for": mark}}});
            self.workload["metadata"]["generation"] = 1.into();
            self.restarter.started(id, Ok(()), now);
        }
        orders
    }

    /// Runs up to this many seconds after the renewal. Returns whether a restart began, and the last causes.
    fn run_to(&mut self, after: i64) -> (bool, String) {
        // The last restart has been picked up by now.
        self.workload["metadata"]["generation"] = 0.into();
        let rounds = [after - 20, after, after].map(|after| self.decide(after, true));
        (
            rounds.iter().any(|it| it.start.is_some()),
            rounds[2]
                .problems
                .iter()
                .map(|it| it.cause.name())
                .collect(),
        )
    }
}

fn restarted() -> (bool, String) {
    (true, String::new())
}

#[test]
fn a_pod_gets_its_time_which_is_short_after_a_request() {
    for (renewed_after, patience) in [(60 * DAY, HOUR), (DAY, 120)] {
        let mut scene = Scene::renewed_after(renewed_after);
        assert_eq!(
            [scene.run_to(patience - 1), scene.run_to(patience + 20)],
            [(false, String::new()), restarted()]
        );
    }
}

#[test]
fn nothing_starts_without_a_record_a_free_place_or_the_end_of_a_rollout() {
    let mut scene = Scene::renewed_after(60 * DAY);
    scene.places = 0;
    assert!(!scene.run_to(HOUR).0);
    (scene.places, scene.workload["status"]["replicas"]) = (1, 2.into());
    assert!(!scene.run_to(2 * HOUR).0);
    scene.workload["status"]["replicas"] = 1.into();
    assert!((0..5).all(|_| scene.decide(3 * HOUR, false).start.is_none()));
    assert!(scene.decide(3 * HOUR, true).start.is_some());
}

#[test]
fn a_pod_on_the_kubelets_older_copy_earns_one_more_and_then_restarts_back_off() {
    let mut scene = Scene::renewed_after(DAY);
    let mut outcomes = Vec::new();
    for after in [200, 400, 600, 800] {
        outcomes.push(scene.run_to(after));
        scene.pod["metadata"]["creationTimestamp"] = rfc3339(scene.written + after).into();
    }
    let failed = (false, "RestartFailed".to_owned());
    assert_eq!(
        outcomes,
        [restarted(), restarted(), failed.clone(), failed.clone()]
    );
    scene.renew(DAY + 1000);
    assert_eq!(
        [scene.run_to(200), scene.run_to(2 * HOUR)],
        [failed, restarted()]
    );
}

#[test]
fn a_stuck_rollout_gives_up_its_place() {
    let mut scene = Scene::renewed_after(DAY);
    assert_eq!(scene.run_to(200), restarted());
    scene.workload["status"]["replicas"] = 2.into();
    assert_eq!(
        [
            scene.decide(700, true).rolling,
            scene.decide(801, true).rolling
        ],
        [1, 0]
    );
    assert_eq!(scene.run_to(900), (false, "RestartFailed".into()));
}

#[test]
fn a_restart_that_leaves_no_pod_ready_waits_for_the_last_sixth() {
    let changes: [fn(&mut Scene); 3] = [
        |scene| scene.workload["spec"]["strategy"] = json!({"type": "Recreate"}),
        |scene| scene.pod["spec"]["hostNetwork"] = true.into(),
        |scene| {
            scene.pod["metadata"]["ownerReferences"][0]["kind"] = "StatefulSet".into();
            scene.workload["spec"]["strategy"] = json!({"type": "RollingUpdate"});
        },
    ];
    for change in changes {
        let mut scene = Scene::renewed_after(60 * DAY);
        change(&mut scene);
        assert_eq!(
            [scene.run_to(14 * DAY), scene.run_to(15 * DAY)],
            [(false, "RestartDeferred".into()), restarted()]
        );
    }
}

#[test]
fn what_a_new_template_would_not_move_is_not_touched() {
    let changes: [fn(&mut Scene); 4] = [
        |scene| scene.workload["spec"]["paused"] = true.into(),
        |scene| scene.workload["spec"]["strategy"] = json!({"type": "OnDelete"}),
        |scene| scene.pod["metadata"]["ownerReferences"] = json!([]),
        |scene| scene.pod["metadata"]["ownerReferences"][0]["kind"] = "Rollout".into(),
    ];
    for change in changes {
        let mut scene = Scene::renewed_after(60 * DAY);
        change(&mut scene);
        assert_eq!(scene.run_to(29 * DAY), (false, "RestartImpossible".into()));
    }
}

#[test]
fn a_pod_that_has_reloaded_is_spared_while_its_report_is_late() {
    let mut scene = Scene::renewed_after(DAY);
    scene.restarter.reloaded_pods = vec!["pod".into()];
    assert_eq!(scene.run_to(HOUR), (false, String::new()));
    scene.restarter.reloaded_pods.clear();
    assert_eq!(scene.run_to(HOUR + 20), restarted());
}
