//! Tests of when an unmanaged webhook's one Pod is woken or restarted, in steps of one second.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use serde_json::{Value, json};

use super::{AssistActions, AssistPlanner, objects::UnmanagedObjects};
use crate::{
    api_error::{ApiError, ApiErrorKind},
    clock::{NextWake, Now},
    model::{
        call::Call,
        called_port::CalledPort,
        meta::base64,
        pod::PodInfo,
        report::Report,
        target_object::{TargetObject, WatchedTarget},
        watched::Watched,
    },
    pki::{
        Name, Pair, certs_to_pem,
        tests::{NOW, ca},
    },
    plan::{
        delivery::handshakes::{ProbeResult, ServedChains},
        rotation::tests::{issue_leaf, settings},
    },
    settings::{Runner, TargetKind, WebhookSpec},
};

const DAY: i64 = 86_400;

struct AssistFixture {
    ca: Pair,
    served: Pair,
    /// The pair in each mounted Secret.
    secrets: BTreeMap<&'static str, Pair>,
    target: Arc<TargetObject>,
    reloads: bool,
    service_labels: Value,
    restarted_for: Option<String>,
    planner: AssistPlanner,
    second: i64,
}

/// The seconds, from the start of a run, at which the Pod was woken and at which it was restarted.
#[derive(Debug, Default, PartialEq)]
struct AssistLog {
    wakes: Vec<i64>,
    restarts: Vec<i64>,
}

fn parse<T: Watched>(object: &Value) -> T {
    T::read(&object.to_string()).unwrap()
}

impl AssistFixture {
    fn new(reloads: bool) -> Self {
        let ca = ca();
        let served = issue_leaf(&settings(), &ca, NOW);
        let defaults = WebhookSpec {
            runner: Runner::Controller("home".into()),
            restart_after: Some(Duration::from_secs(3600)),
            ..WebhookSpec::new("", "")
        };
        let mut fixture = Self {
            secrets: [("tls", served.clone())].into(),
            served,
            ca: ca.clone(),
            target: Arc::new(parse(&json!({}))),
            reloads,
            service_labels: json!({}),
            restarted_for: None,
            planner: AssistPlanner::new(defaults, Vec::new()),
            second: 0,
        };
        fixture.set_bundle(&[&ca]);
        assert_eq!(fixture.run(20), AssistLog::default());
        fixture
    }

    fn now(&self) -> Now {
        Now {
            wall: NOW + self.second,
            mono: Duration::from_secs(self.second.unsigned_abs()),
        }
    }

    fn set_bundle(&mut self, cas: &[&Pair]) {
        self.set_bundles(&[cas]);
    }

    /// Gives the target one entry for each bundle.
    fn set_bundles(&mut self, bundles: &[&[&Pair]]) {
        let mut hooks = Vec::new();
        for cas in bundles {
            let certs: Vec<_> = cas.iter().map(|ca| ca.cert().clone()).collect();
            let client = json!({"service": {"namespace": "ns", "name": "hook"}, "caBundle": base64(certs_to_pem(&certs).as_bytes())});
            hooks.push(json!({"clientConfig": client}));
        }
        let target: TargetObject = parse(&json!({"webhooks": hooks}));
        self.target = Arc::new(target.after(Some(&self.target), self.now().mono));
    }

    fn issue(&mut self, secret: &'static str, ca: &Pair) {
        self.secrets
            .insert(secret, issue_leaf(&settings(), ca, self.now().wall));
    }

    fn replace_ca_at_once(&mut self) {
        let new = ca();
        self.issue("tls", &new);
        self.set_bundle(&[&new]);
    }

    fn objects(&self) -> UnmanagedObjects {
        let volumes: Vec<Value> = self
            .secrets
            .keys()
            .map(|name| json!({"secret": {"secretName": name}}))
            .collect();
        let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "hook-1", "controller": true});
        let pod: PodInfo = parse(&json!({
            "metadata": {"name": "pod", "labels": {"app": "hook", "pod-template-hash": "1"}, "ownerReferences": [owner]},
            "spec": {"nodeName": "node", "volumes": volumes},
            "status": {"podIPs": [{"ip": "10.0.0.1"}], "conditions": [{"type": "Ready", "status": "True"}]},
        }));
        let annotations: Value = self
            .restarted_for
            .iter()
            .map(|mark| ("certkeel.io/restarted-for", mark.as_str()))
            .collect();
        let workload = parse(&json!({
            "metadata": {},
            "spec": {
                "replicas": 1,
                "strategy": {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}},
                "template": {"metadata": {"annotations": annotations}},
            },
            "status": {"replicas": 1, "updatedReplicas": 1, "availableReplicas": 1},
        }));
        let mut secrets = BTreeMap::new();
        for (name, pair) in &self.secrets {
            let data = json!({
                "tls.crt": base64(certs_to_pem(pair.chain().certs()).as_bytes()),
                "server.key": base64(pair.key().to_pem().as_bytes()),
            });
            secrets.insert(
                (*name).to_owned(),
                Arc::new(parse(&json!({"metadata": {}, "data": data}))),
            );
        }
        let records = self.planner.restarter.as_ref().unwrap().records.clone();
        let report = Report {
            restarts_by_service: [("ns/hook".into(), records)].into(),
            ..Report::default()
        };
        let lease = parse(
            &json!({"metadata": {"annotations": {"certkeel.io/report": json!(report).to_string()}}}),
        );
        let call = Call {
            pod: "pod".into(),
            address: pod.addresses[0],
            to: CalledPort {
                port: 8443,
                host: Name::from_host("hook.ns.svc"),
            },
        };
        let probe = ProbeResult {
            served: ServedChains::of(vec![self.served.chain().clone()]),
            ..ProbeResult::default()
        };
        let target = WatchedTarget {
            object: self.target.clone(),
            watch_error: None,
        };
        UnmanagedObjects {
            service: Arc::new(parse(&json!({
                "metadata": {"namespace": "ns", "name": "hook", "labels": self.service_labels},
                "spec": {"selector": {"app": "hook"}, "ports": [{"port": 443, "targetPort": 8443}]},
            }))),
            targets: [(TargetKind::Validating.named("hook"), target)].into(),
            workloads: [(pod.workload.clone().unwrap(), Some(workload).into())].into(),
            pods: vec![Arc::new(pod)],
            secrets,
            lease: Some(lease).into(),
            probes: [(call, probe)].into(),
        }
    }

    fn decide(&mut self) -> AssistActions {
        self.planner
            .decide(&self.objects(), 3, &mut NextWake::new(self.now()))
    }

    fn run(&mut self, seconds: i64) -> AssistLog {
        let mut log = AssistLog::default();
        for second in 0..seconds {
            let mut next_wake = NextWake::new(self.now());
            let actions = self.planner.decide(&self.objects(), 3, &mut next_wake);
            if !actions.wakes.is_empty() {
                log.wakes.push(second);
                if self.reloads {
                    self.served = self.secrets["tls"].clone();
                }
            }
            if let Some((workload, mark)) = actions.restarts.start {
                log.restarts.push(second);
                self.served = self.secrets["tls"].clone();
                self.restarted_for = Some(mark);
                let restarter = self.planner.restarter.as_mut().unwrap();
                restarter.started(&workload, Ok(()), next_wake.now());
            }
            self.second += 1;
        }
        log
    }
}

fn woken_at(second: i64) -> AssistLog {
    AssistLog {
        wakes: vec![second],
        restarts: Vec::new(),
    }
}

#[test]
fn a_pod_is_woken_once_the_secret_and_the_bundle_agree_in_either_order() {
    for is_secret_first in [true, false] {
        let mut fixture = AssistFixture::new(true);
        let new = ca();
        for changes_secret in [is_secret_first, !is_secret_first] {
            assert_eq!(fixture.run(30), AssistLog::default());
            if changes_secret {
                fixture.issue("tls", &new);
            } else {
                fixture.set_bundle(&[&new]);
            }
        }
        assert_eq!(fixture.run(30), woken_at(0));
    }
}

#[test]
fn a_pod_whose_leaf_is_still_trusted_waits_for_the_new_ca_to_settle() {
    let mut fixture = AssistFixture::new(true);
    let [old, new] = [fixture.ca.clone(), ca()];
    fixture.issue("tls", &new);
    fixture.set_bundle(&[&old, &new]);
    assert_eq!(fixture.run(30), woken_at(5));
}

#[test]
fn a_pod_that_never_reloads_is_restarted_only_in_its_leafs_last_sixth() {
    let mut fixture = AssistFixture::new(false);
    fixture.second = 60 * DAY;
    fixture.issue("tls", &fixture.ca.clone());
    let log = fixture.run(200);
    assert_eq!((log.wakes.len(), log.restarts.len()), (8, 0));
    // The lifetime of another tool's leaf includes the hour by which this one is backdated.
    fixture.second = 75 * DAY - 610;
    assert_eq!(fixture.run(30).restarts, [11]);
}

#[test]
fn a_pod_that_reloads_is_not_restarted_even_if_its_leaf_is_renewed_late() {
    let mut fixture = AssistFixture::new(true);
    let [old, new] = [fixture.ca.clone(), ca()];
    fixture.second = 89 * DAY;
    fixture.issue("tls", &new);
    fixture.set_bundle(&[&old, &new]);
    assert_eq!(fixture.run(60), woken_at(5));
}

#[test]
fn restarts_back_off_while_the_other_tool_keeps_replacing_its_ca() {
    let mut fixture = AssistFixture::new(false);
    let mut restarts = Vec::new();
    for round in 0..25 {
        fixture.replace_ca_at_once();
        restarts.extend(
            fixture
                .run(20)
                .restarts
                .iter()
                .map(|second| 20 * round + second),
        );
    }
    let pauses: Vec<i64> = restarts.windows(2).map(|pair| pair[1] - pair[0]).collect();
    assert_eq!((restarts[0], pauses), (13, vec![61, 121, 241]));
}

#[test]
fn several_trusted_pairs_allow_a_wake_and_no_restart() {
    let mut fixture = AssistFixture::new(false);
    let new = ca();
    fixture.issue("tls", &new);
    fixture.issue("other", &new);
    fixture.set_bundle(&[&new]);
    let log = fixture.run(60);
    assert!(!log.wakes.is_empty() && log.restarts.is_empty(), "{log:?}");
}

#[test]
fn a_working_pod_is_not_woken_while_another_of_its_secrets_is_refused() {
    let mut fixture = AssistFixture::new(true);
    fixture.issue("other", &fixture.ca.clone());
    fixture.issue("tls", &ca());
    assert_eq!(fixture.run(60), AssistLog::default());
}

#[test]
fn a_service_can_opt_out() {
    let mut fixture = AssistFixture::new(true);
    fixture.service_labels = json!({"certkeel.io/managed": "false"});
    fixture.replace_ca_at_once();
    assert_eq!(fixture.run(60), AssistLog::default());
}

#[test]
fn a_refused_wake_is_reported_in_place_of_advice_to_reload() {
    let mut fixture = AssistFixture::new(false);
    fixture.issue("tls", &fixture.ca.clone());
    fixture.run(20);
    assert!(fixture.decide().problems[0].message.contains("reload"));
    let refusal = ApiError::new(ApiErrorKind::Forbidden, "denied");
    fixture.planner.woke("pod", &Err(refusal));
    assert!(
        fixture.decide().problems[0]
            .message
            .contains("cannot be woken: denied")
    );
}

#[test]
fn a_restart_keeps_its_slot_while_the_secrets_are_ambiguous() {
    let mut fixture = AssistFixture::new(false);
    fixture.replace_ca_at_once();
    fixture.run(13);
    assert_eq!(fixture.decide().restarts.rolling, 1);
    fixture.secrets.clear();
    assert_eq!(fixture.decide().restarts.rolling, 1);
}

#[test]
fn a_restart_whose_record_finds_no_room_holds_no_slot_and_is_reported() {
    let mut fixture = AssistFixture::new(false);
    fixture.replace_ca_at_once();
    fixture.run(13);
    let mut actions = fixture.decide();
    assert_eq!(actions.restarts.rolling, 1);
    fixture.planner.cancel_unstored_restarts(&[], &mut actions);
    assert_eq!(actions.restarts.rolling, 0);
    assert!(actions.problems[0].message.contains("no room"));
}

#[test]
fn a_new_pair_that_only_one_of_two_bundles_trusts_is_reported_and_not_delivered() {
    let mut fixture = AssistFixture::new(true);
    let [old, new] = [fixture.ca.clone(), ca()];
    fixture.set_bundles(&[&[&old, &new], &[&old]]);
    fixture.issue("tls", &new);
    assert_eq!(fixture.run(30), AssistLog::default());
    assert!(
        fixture.decide().problems[0]
            .message
            .contains("only some bundles")
    );
}
