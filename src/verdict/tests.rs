//! A table of webhooks, each with the state of its five steps. `tests/cluster/verdicts` holds the
//! same function against a real API server.

use std::{sync::Arc, time::Duration};

use rustls::pki_types::{PrivateKeyDer, pem::PemObject};
use serde_json::{Value, json};

use super::{
    calls::{StepState, Verdict, judge},
    codes::{Code, FixContext, FixMode},
    evidence::{CalledEntry, Evidence, Observation, ServiceBehind},
    readiness, renewal, route,
};
use crate::{
    clock::{NextWake, Now},
    model::{
        call::CalledService,
        called_port::CalledPort,
        counted_pod::Outage,
        entry::{Destination, Entry},
        known::Known,
        name::NamespacedName,
        pod::PodInfo,
        pod_report::PodReport,
        problem::Cause,
        report::NotReadyReason,
        service::Service,
        view::View,
    },
    pki::{
        Cert, Chain, KeyType, Name, Pair, Profile,
        tests::{NOW, ca, leaf},
    },
    plan::rotation::tests::{issue_leaf, settings, steady, target_id},
    settings::{Runner, WebhookSpec},
};

const DAY: i64 = 86_400;

/// The inputs of one case. At first they describe a webhook that works.
struct Situation {
    destination: Destination,
    behind: Option<ServiceBehind>,
    bundle: Vec<Cert>,
    is_insecure: bool,
    /// `Null` stands for a Service that does not exist, and `None` for one that is unread.
    service: Option<Value>,
    pods: Option<Vec<Value>>,
    slices: Option<Vec<Value>>,
    /// What is observed of each Pod but `b`.
    observations: Vec<Observation>,
    /// What is observed of the Pod `b`.
    observations_of_b: Vec<Observation>,
    ca: Pair,
    now: i64,
}

fn pod(name: &str, address: u8) -> Value {
    json!({
        "metadata": {"name": name, "labels": {"app": "hook"}},
        "spec": {
            "nodeName": "node",
            "containers": [{"name": "webhook", "ports": [{"name": "https", "containerPort": 8443}]}],
        },
        "status": {
            "podIPs": [{"ip": format!("10.0.0.{address}")}],
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    })
}

fn service() -> Value {
    json!({
        "metadata": {"name": "hook", "namespace": "ns"},
        "spec": {
            "selector": {"app": "hook"},
            "clusterIP": "10.1.0.1",
            "ports": [{"port": 443, "targetPort": "https"}],
        },
    })
}

fn slice(endpoint: Value) -> Value {
    json!({"addressType": "IPv4", "ports": [{"port": 8443, "protocol": "TCP"}], "endpoints": [endpoint]})
}

fn parse<T: serde::de::DeserializeOwned>(value: &Value) -> T {
    serde_json::from_str(&value.to_string()).unwrap()
}

fn served(pair: &Pair) -> Vec<Observation> {
    vec![
        Observation::Connected,
        Observation::Served(pair.chain().clone()),
    ]
}

fn url(host: &str) -> Destination {
    Destination::Url {
        host: Name::from_host(host),
        port: 443,
    }
}

impl Situation {
    fn working() -> Self {
        let ca = ca();
        Self {
            destination: Destination::Service {
                namespace: "ns".into(),
                name: "hook".into(),
                port: 443,
            },
            behind: None,
            bundle: vec![ca.cert().clone()],
            is_insecure: false,
            service: Some(service()),
            pods: Some(vec![pod("a", 1)]),
            slices: None,
            observations: served(&leaf(&ca)),
            observations_of_b: Vec::new(),
            ca,
            now: NOW,
        }
    }

    fn spec(&mut self) -> &mut Value {
        &mut self.service.as_mut().unwrap()["spec"]
    }

    fn first_pod(&mut self) -> &mut Value {
        &mut self.pods.as_mut().unwrap()[0]
    }

    fn add_pod_b(&mut self, observations: Vec<Observation>) -> &mut Value {
        self.observations_of_b = observations;
        let pods = self.pods.as_mut().unwrap();
        pods.push(pod("b", 2));
        pods.last_mut().unwrap()
    }

    fn annotate_target(&mut self) {
        self.behind = Some(ServiceBehind::Annotated(NamespacedName::new("ns", "hook")));
    }

    fn verdict(&self) -> Verdict {
        let mut entry = Entry::new(
            String::new(),
            0,
            self.destination.clone(),
            self.bundle.clone(),
        );
        entry.insecure = self.is_insecure;
        let called = CalledService {
            service: match &self.service {
                Some(Value::Null) => Known::Absent,
                Some(service) => Known::Present(Arc::new(parse(service))),
                None => Known::Unread,
            },
            pods: self
                .pods
                .as_ref()
                .map(|pods| pods.iter().map(|pod| Arc::new(parse(pod))).collect()),
            slices: self
                .slices
                .as_ref()
                .map(|slices| slices.iter().map(parse).collect()),
        };
        let mut evidence = Evidence {
            entries: vec![CalledEntry {
                target: target_id(),
                entry: Arc::new(entry),
                behind: self.behind.clone(),
            }],
            services: [(NamespacedName::new("ns", "hook"), called)].into(),
            ..Evidence::default()
        };
        for routed in route::all_calls(&evidence) {
            let observations = if routed.call.pod == "b" {
                &self.observations_of_b
            } else {
                &self.observations
            };
            evidence
                .observations
                .insert(routed.call, observations.clone());
        }
        judge(&evidence, self.now)
    }
}

/// A description, the change to a working webhook, one letter for each step (Passed, Failed or
/// Unknown), and the code of the first finding.
type TableRow = (&'static str, fn(&mut Situation), &'static str, Option<Code>);

#[rustfmt::skip]
const TABLE: &[TableRow] = &[
    ("nothing is wrong", |_| {}, "PPPPP", None),
    ("no Service", |case| case.service = Some(Value::Null), "FUUUU", Some(Code::NoService)),
    ("an unread Service", |case| case.service = None, "UUUUU", Some(Code::Unreadable)),
    ("another port", |case| case.spec()["ports"][0]["port"] = 444.into(), "FUUUU", Some(Code::NoServicePort)),
    ("a UDP port", |case| case.spec()["ports"][0]["protocol"] = "UDP".into(), "FUUUU", Some(Code::NoServicePort)),
    ("an unknown port name", |case| case.spec()["ports"][0]["targetPort"] = "web".into(), "PFUUU", Some(Code::WrongTargetPort)),
    ("an undeclared port number", |case| case.spec()["ports"][0]["targetPort"] = 9.into(), "PPPPP", None),
    ("a port of a native sidecar", |case| {
        let spec = &mut case.first_pod()["spec"];
        spec["initContainers"] = json!([{"restartPolicy": "Always", "ports": spec["containers"][0]["ports"].take()}]);
        spec["containers"] = json!([]);
    }, "PPPPP", None),
    ("no Pod", |case| case.pods = Some(Vec::new()), "PFUUU", Some(Code::NoReadyEndpoint)),
    ("unread Pods", |case| case.pods = None, "PUUUU", Some(Code::Unreadable)),
    ("no Pod in the Service's family", |case| case.spec()["ipFamilies"] = json!(["IPv6"]), "PFUUU", Some(Code::NoReadyEndpoint)),
    ("an unready Pod", |case| case.first_pod()["status"]["conditions"] = json!([]), "PFUUU", Some(Code::NoReadyEndpoint)),
    ("an unready Pod with an expired leaf", |case| {
        case.first_pod()["status"]["conditions"] = json!([]);
        case.now += 100 * DAY;
    }, "PFUUF", Some(Code::NoReadyEndpoint)),
    ("an unready Pod that is published", |case| {
        case.first_pod()["status"]["conditions"] = json!([]);
        case.spec()["publishNotReadyAddresses"] = true.into();
    }, "PPPPP", None),
    ("only a draining Pod", |case| case.first_pod()["metadata"]["deletionTimestamp"] = "2027-01-01T00:00:00Z".into(), "PPPPP", None),
    ("a bad Pod that is draining", |case| case.add_pod_b(served(&leaf(&ca())))["metadata"]["deletionTimestamp"] = "2027-01-01T00:00:00Z".into(), "PPPPP", None),
    ("a bad Pod without the port", |case| case.add_pod_b(served(&leaf(&ca())))["spec"]["containers"] = json!([]), "PPPPP", None),
    ("a bad second Pod", |case| { case.add_pod_b(served(&leaf(&ca()))); }, "PPPPF", Some(Code::ServedUntrusted)),
    ("an unseen second Pod", |case| { case.add_pod_b(Vec::new()); }, "PPUUU", Some(Code::NoProxy)),
    ("slices without the ready Pod", |case| case.slices = Some(Vec::new()), "PFUUU", Some(Code::NoReadyEndpoint)),
    ("slices and no readable Pods", |case| {
        case.pods = None;
        case.slices = Some(vec![slice(json!({"addresses": ["10.0.0.1"], "targetRef": {"kind": "Pod", "name": "a"}}))]);
    }, "PPPPP", None),
    ("an endpoint that is no Pod", |case| case.slices = Some(vec![slice(json!({"addresses": ["10.9.9.9"]}))]), "PUUUU", Some(Code::TestByHand)),
    ("an endpoint with another address than its Pod", |case| {
        case.slices = Some(vec![slice(json!({"addresses": ["10.9.9.9"], "targetRef": {"kind": "Pod", "name": "a"}}))]);
    }, "PUUUU", Some(Code::TestByHand)),
    ("a headless Service", |case| case.spec()["clusterIP"] = "None".into(), "PUPPP", Some(Code::TestByHand)),
    ("a node-local Service", |case| case.spec()["internalTrafficPolicy"] = "Local".into(), "PUPPP", Some(Code::TestByHand)),
    ("a Service for another proxy", |case| {
        case.service.as_mut().unwrap()["metadata"]["labels"] = json!({"service.kubernetes.io/service-proxy-name": "other"});
    }, "PUPPP", Some(Code::TestByHand)),
    ("a url of the Service's address, on a port that it lacks", |case| {
        case.destination = Destination::Url { host: Name::from_host("10.1.0.1"), port: 8443 };
        case.annotate_target();
    }, "FUUUU", Some(Code::NoServicePort)),
    ("an ExternalName Service", |case| *case.spec() = json!({"type": "ExternalName", "externalName": "example.com"}), "UUUUU", Some(Code::NotDialled)),
    ("a url", |case| case.destination = url("hook.ns.svc"), "UUUUU", Some(Code::NotDialled)),
    ("a url with no bundle", |case| {
        case.destination = url("hook.ns.svc");
        case.bundle.clear();
    }, "UUUUU", Some(Code::NotDialled)),
    ("a url with an annotation", |case| {
        case.destination = url("hook.ns.svc");
        case.annotate_target();
    }, "PPUPP", Some(Code::TestByHand)),
    ("a url with an annotation, and an expired leaf", |case| {
        case.destination = url("hook.ns.svc");
        case.annotate_target();
        case.now += 100 * DAY;
    }, "PPUPF", Some(Code::TestByHand)),
    ("a url that a sidecar serves", |case| {
        case.destination = url("hook.ns.svc");
        case.behind = Some(ServiceBehind::Presumed(NamespacedName::new("ns", "hook")));
    }, "UUUUU", Some(Code::NotDialled)),
    ("a firewall", |case| case.observations[0] = Observation::NotConnected("timed out".into()), "PPFPP", Some(Code::NoConnection)),
    ("no proxy right", |case| case.observations[0] = Observation::ProxyFailed("forbidden".into()), "PPUPP", Some(Code::NoProxy)),
    ("the wrong IP family", |case| case.observations.push(Observation::Outage(Outage::WrongIpFamily)), "PPFPP", Some(Code::WrongAddress)),
    ("no port-forward", |case| case.observations[1] = Observation::ProbeFailed("forbidden".into()), "PPPUU", Some(Code::NoPortForward)),
    ("plain HTTP", |case| case.observations[1] = Observation::BadHandshake("no TLS".into()), "PPPFU", Some(Code::NoHandshake)),
    ("a good chain on some port", |case| case.observations[1] = Observation::MayBeServed(leaf(&case.ca).chain().clone()), "PPPUU", Some(Code::NoPortForward)),
    ("a bad chain in the report", |case| case.observations.push(Observation::MayBeServed(leaf(&ca()).chain().clone())), "PPPPF", Some(Code::ServedUntrusted)),
    ("a client certificate is demanded", |case| case.observations[0] = Observation::AskedForClientCertificate, "PPPPU", Some(Code::TestByHand)),
    ("an expired leaf", |case| case.now += 100 * DAY, "PPPPF", Some(Code::ServedOutOfDate)),
    ("another name", |case| case.observations = served(&issue_leaf(&WebhookSpec::new("ns", "other"), &case.ca, NOW)), "PPPPF", Some(Code::ServedUnfit)),
    ("an empty bundle, and no handshake", |case| {
        case.bundle.clear();
        case.observations.truncate(1);
    }, "PPPUF", Some(Code::NoPortForward)),
    ("an APIService that does not verify", |case| {
        case.bundle.clear();
        case.is_insecure = true;
    }, "PPPPP", None),
];

#[test]
fn each_situation_gets_its_verdict() {
    for (description, change, expected, code) in TABLE {
        let mut situation = Situation::working();
        change(&mut situation);
        let verdict = situation.verdict();
        let letter = |state: &StepState| match state {
            StepState::Passed => 'P',
            StepState::Failed => 'F',
            StepState::Unknown => 'U',
        };
        let steps: String = verdict.entries[0]
            .steps
            .iter()
            .map(|(_, state)| letter(state))
            .collect();
        let first_code = verdict.findings.first().map(|finding| &finding.code);
        assert_eq!(
            (steps.as_str(), first_code),
            (*expected, code.as_ref()),
            "{description}"
        );
        assert_eq!(verdict.is_verified(), *expected == "PPPPP", "{description}");
        assert_eq!(
            verdict.has_failure(),
            expected.contains('F'),
            "{description}"
        );
    }
}

#[test]
fn without_an_entry_or_with_unlisted_targets_nothing_is_verified() {
    assert!(!judge(&Evidence::default(), NOW).is_verified());
    let evidence = Evidence {
        gaps: vec!["apiservices: forbidden".into()],
        ..Evidence::default()
    };
    let verdict = judge(&evidence, NOW);
    assert!(!verdict.is_verified() && !verdict.has_failure());
}

#[test]
fn a_ca_that_ends_long_before_its_leaf_gets_a_warning_unless_the_path_does_not_need_it() {
    let short_ca = Profile::for_ca(KeyType::default(), Duration::from_secs(10 * DAY as u64));
    let mut situation = Situation::working();
    let short_ca = short_ca.issue(None, None, NOW).unwrap();
    situation.bundle.push(short_ca.cert().clone());
    let warnings =
        |situation: &Situation| renewal::expiry_findings(&situation.verdict(), None, NOW);

    let unneeded = vec![leaf(&situation.ca).cert().clone(), short_ca.cert().clone()];
    situation.observations[1] = Observation::Served(Chain::new(unneeded).unwrap());
    assert_eq!(warnings(&situation), []);

    // certkeel's own leaves never outlast their CA, so rcgen issues this one.
    let key = rcgen::KeyPair::try_from(
        &PrivateKeyDer::from_pem_slice(short_ca.key().to_pem().as_bytes()).unwrap(),
    )
    .unwrap();
    let issuer = rcgen::Issuer::from_ca_cert_der(short_ca.cert().der(), key).unwrap();
    let mut params = rcgen::CertificateParams::new(["hook.ns.svc".to_owned()]).unwrap();
    params.not_before = time::OffsetDateTime::from_unix_timestamp(NOW).unwrap();
    params.not_after = time::OffsetDateTime::from_unix_timestamp(NOW + 90 * DAY).unwrap();
    let issued = params
        .signed_by(&rcgen::KeyPair::generate().unwrap(), &issuer)
        .unwrap();
    let needed = vec![
        Cert::from_der(issued.der()).unwrap(),
        short_ca.cert().clone(),
    ];
    situation.observations[1] = Observation::Served(Chain::new(needed).unwrap());
    let codes: Vec<Code> = warnings(&situation)
        .into_iter()
        .map(|finding| finding.code)
        .collect();
    assert_eq!(codes, [Code::IssuerExpiresFirst]);
}

#[test]
fn an_ipv6_url_has_its_brackets() {
    assert_eq!(url("fd00::1").to_string(), "https://[fd00::1]:443");
}

#[test]
fn with_inject_only_no_fix_adds_adopt_beside_it() {
    let context = FixContext {
        is_inject_only: true,
        ..FixContext::of(&settings())
    };
    let fix = context.fill_in(Code::NoCertificateObject.definition().fix);
    assert!(fix.contains("replace inject-only with adopt"), "{fix}");
}

#[test]
fn no_fix_keeps_a_placeholder_and_only_flags_speak_of_adopt() {
    let mut codes: Vec<Code> = Cause::ALL.iter().cloned().map(Code::Degraded).collect();
    codes.extend([
        Code::NoCertificate,
        Code::WrongNames,
        Code::NotTrusted,
        Code::NotMounted,
        Code::ServedUnfit,
    ]);
    for mode in [
        FixMode::Flags,
        FixMode::Annotations,
        FixMode::Certificate,
        FixMode::OtherIssuer,
    ] {
        let context = FixContext {
            mode,
            ..FixContext::of(&settings())
        };
        for code in &codes {
            let fix = context.fill_in(code.definition().fix);
            assert!(!fix.contains('<'), "{fix}");
            assert!(mode == FixMode::Flags || !fix.contains("--adopt"), "{fix}");
        }
    }
}

/// The reason of the leader's `Ready`, for a Pod whose report `change` has adjusted.
fn leaders_reason(spec: &WebhookSpec, change: impl Fn(&mut PodReport)) -> Option<NotReadyReason> {
    let snapshot = steady(&ca());
    let mut report = PodReport::blank(spec);
    report.serves = snapshot.pair().map(|pair| pair.chain().clone());
    report.details.ports = vec![CalledPort {
        port: 8443,
        host: Name::Dns(spec.host()),
    }];
    change(&mut report);
    let mut pod: PodInfo = parse(&pod("a", 1));
    pod.reports.push(report);

    let service: Known<Service> = Known::Present(Arc::new(parse(&service())));
    let pods = Some(vec![Arc::new(pod)]);
    let mut view = View::default();
    view.snapshot = snapshot;
    view.service = service.clone();
    view.selected_pods = pods.clone();
    view.called_services.insert(
        "hook".into(),
        CalledService {
            service,
            pods,
            slices: None,
        },
    );

    let next_wake = &mut NextWake::new(Now {
        wall: NOW,
        mono: Duration::ZERO,
    });
    let readiness = readiness::as_leader(&view, spec, &Default::default(), next_wake, NOW);
    readiness.ready.err().map(|not_ready| not_ready.reason)
}

#[test]
fn a_report_fails_only_the_port_that_it_is_about() {
    let spec = settings();
    let serve_bad_leaf = |report: &mut PodReport| report.serves = Some(leaf(&ca()).chain().clone());
    assert_eq!(leaders_reason(&spec, |_| {}), None);
    assert_eq!(
        leaders_reason(&spec, serve_bad_leaf),
        Some(NotReadyReason::Serving)
    );
    let on_another_port = leaders_reason(&spec, |report| {
        serve_bad_leaf(report);
        report.details.ports[0].port = 9443;
    });
    assert_eq!(on_another_port, None);
    let of_an_earlier_release = leaders_reason(&spec, |report| {
        serve_bad_leaf(report);
        report.details.ports.clear();
    });
    assert_eq!(of_an_earlier_release, Some(NotReadyReason::Serving));
}

#[test]
fn the_outage_that_release_3704765_reports_for_a_refused_connection_fails_nothing() {
    let mut spec = settings();
    spec.runner = Runner::Controller("certkeel-system".into());
    let report_outage = |report: &mut PodReport| report.details.outage = Some(Outage::NoHandshake);
    assert_eq!(
        leaders_reason(&spec, report_outage),
        Some(NotReadyReason::Serving)
    );
    let earlier = leaders_reason(&spec, |report| {
        report_outage(report);
        report.details.ports.clear();
    });
    assert_eq!(earlier, None);
}

/// The evidence for Certificate `ns/serving` with these conditions, while cert-manager runs.
fn under_cert_manager(conditions: Value) -> renewal::RenewalEvidence {
    let certificate = json!({
        "metadata": {"name": "serving", "namespace": "ns"},
        "status": {"conditions": conditions},
    });
    let renewers = super::renewers::Renewers {
        controllers: Some(Vec::new()),
        why_stand_back: Some("it runs".into()),
        cert_manager_leases: [("kube-system".into(), "it is held".into())].into(),
    };
    renewal::RenewalEvidence {
        certificate: Known::Present(Arc::new(parse(&certificate))),
        renewers: Arc::new(renewers),
        ..Default::default()
    }
}

#[test]
fn a_certificate_that_cert_manager_cannot_issue_gets_a_warning() {
    let ready = json!({"type": "Ready", "status": "True"});
    let failed = |type_: &str| json!({"type": type_, "status": "False", "message": "wrong key"});
    let finding = |conditions: Value| under_cert_manager(conditions).renewer("tls").finding;

    assert_eq!(finding(json!([ready])), None);
    let vague = json!({"type": "Ready", "status": "False", "message": "no Secret"});
    for conditions in [
        json!([failed("Ready")]),
        json!([ready, failed("Issuing")]),
        json!([vague, failed("Issuing")]),
    ] {
        let finding = finding(conditions).unwrap();
        assert_eq!(finding.code, Code::NotIssued);
        assert!(finding.message.ends_with("date: wrong key"));
    }
}

#[cfg(feature = "cli")]
#[test]
fn the_fix_for_a_mistyped_injection_annotation_has_the_right_value() {
    let mut evidence = under_cert_manager(json!([]));
    evidence.injection_sources = vec![renewal::NamedCertificate {
        target: Situation::working().verdict().entries[0]
            .entry
            .target
            .clone(),
        annotation: "ns/srving".into(),
        certificate: Known::Absent,
    }];
    let fix = evidence.injection_findings()[0].fix(&FixContext::without_webhook());
    assert_eq!(fix, "set the annotation to ns/serving");
}
