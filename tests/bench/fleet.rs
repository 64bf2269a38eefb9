//! What the controller costs with many webhooks. They have no Pods, since one kubelet cannot run
//! that many.

use std::time::Instant;

use crate::{Row, in_parallel, memory, pause, row, seconds_until, support::*};

/// Webhooks in one namespace, and a controller for the whole cluster.
pub struct Fleet {
    pub hook: TestWebhook,
    size: usize,
}

impl Fleet {
    /// Creates `size` Services and webhook configurations, and the controller. No Service is
    /// labelled for it yet.
    pub fn new(size: usize) -> Self {
        Self::with_flags(size, "")
    }

    /// Like `new`, with these `flags` for `certkeel manifests`.
    pub fn with_flags(size: usize, flags: &str) -> Self {
        let hook = TestWebhook::new("fleet", Mode::Bare, 0, "");
        let webhooks: Vec<Vec<Value>> = (0..size)
            .map(|index| hook.sibling(&format!("hook-{index}")))
            .collect();
        let services = hook.path("services");
        in_parallel(0..size, |index| {
            let mut objects = webhooks[index].clone();
            let service = find_kind(&mut objects, "Service");
            service["metadata"]["annotations"] =
                json!({"certkeel.io/secret": format!("hook-{index}-tls")});
            // With no Pods, it needs no address.
            service["spec"]["clusterIP"] = "None".into();
            create(&services, service);
            create(
                VALIDATING,
                find_kind(&mut objects, "ValidatingWebhookConfiguration"),
            );
        });
        apply(&hook.cluster_wide_controller_manifests(flags));
        hook.wait_for_ready_pods(CONTROLLER_PODS, 2);
        pause(5.0);
        Self { hook, size }
    }

    /// Labels every Service. Returns the seconds from the first label until the last webhook has
    /// its leaf and its bundle.
    pub fn label_all(&self) -> f64 {
        let services = self.hook.path("services");
        let start = Instant::now();
        let label = json!({"metadata": {"labels": {"certkeel.io/managed": "true"}}});
        in_parallel(0..self.size, |index| {
            patch(&format!("{services}/hook-{index}"), label.clone());
        });
        for name in (0..self.size).map(|index| format!("hook-{index}")) {
            seconds_until(start, || self.hook.has_leaf_and_bundle(&name));
        }
        start.elapsed().as_secs_f64()
    }

    /// A field of the leading controller's `/proc/PID/status`, in MiB.
    pub fn memory(&self, field: &str) -> f64 {
        let leader = self.hook.leading_controller();
        memory(self.hook.pid(name(&leader)).unwrap(), field)
    }

    /// Waits until the controller has sent nothing but Lease renewals for 12 s.
    pub fn wait_until_idle(&self) {
        let count_requests = || {
            self.hook
                .audit_log()
                .iter()
                .filter(|entry| entry["objectRef"]["resource"] != "leases")
                .count()
        };
        seconds_until(Instant::now(), || {
            let before = count_requests();
            pause(12.0);
            count_requests() == before
        });
    }

    /// The watches that the leader and the other replica have open, by the audit log.
    fn open_watches(&self) -> [usize; 2] {
        let log = std::fs::read_to_string(format!("{}/log/audit.jsonl", lab_dir())).unwrap();
        let account = self.hook.controller_account();
        let leader = self.hook.leading_controller();
        let mut counts = [0; 2];
        for line in log.lines().filter(|line| line.contains(&account)) {
            let entry: Value = serde_json::from_str(line).unwrap();
            let pod = &entry["user"]["extra"]["authentication.kubernetes.io/pod-name"][0];
            let count = &mut counts[usize::from(pod != name(&leader))];
            match (text(&entry["verb"]), text(&entry["stage"])) {
                ("watch", "ResponseStarted") => *count += 1,
                ("watch", "ResponseComplete") => *count -= 1,
                _ => {}
            }
        }
        counts
    }

    fn restarts(&self) -> u64 {
        let restarts = |pod: &Value| pod["status"]["containerStatuses"][0]["restartCount"].as_u64();
        self.hook
            .controller_pods()
            .iter()
            .filter_map(restarts)
            .sum()
    }
}

/// Measures the controller with 100 webhooks.
pub fn hundred() -> Vec<Row> {
    let fleet = Fleet::new(100);
    let idle = fleet.memory("VmRSS");
    let seconds = fleet.label_all();
    fleet.wait_until_idle();
    let before = fleet.hook.audit_log().len();
    pause(60.0);
    let requests = fleet.hook.audit_log().len() - before;
    let resident = format!("{idle:.1}; {:.1} MiB", fleet.memory("VmRSS"));
    vec![
        row(
            "100 webhooks at once, from the first label",
            format!("{seconds:.1} s"),
            "5 s",
            "",
        ),
        row(
            "Leading controller's resident memory: idle; 100 webhooks",
            resident,
            "12; 20 MiB",
            "",
        ),
        row(
            "Idle API requests a minute, 100 webhooks, both replicas",
            requests.to_string(),
            "15",
            "",
        ),
    ]
}

/// Measures the controller with 1,000 webhooks.
pub fn thousand() -> Vec<Row> {
    let fleet = Fleet::new(1000);
    let leader = fleet.hook.controller_lease_holder();
    let seconds = fleet.label_all();
    fleet.wait_until_idle();
    assert_eq!(
        (fleet.restarts(), fleet.hook.controller_lease_holder()),
        (0, leader),
        "the controller was disturbed"
    );
    let resident = fleet.memory("VmRSS");
    let peak = fleet.memory("VmHWM");
    let [leader_watches, follower_watches] = fleet.open_watches();
    vec![
        row(
            "1,000 webhooks at once",
            format!("{seconds:.1} s"),
            "12 times that of 100",
            "",
        ),
        row(
            "Its resident memory with them",
            format!("{resident:.1} MiB"),
            "64 MiB",
            format!("Peak: {peak:.1} MiB"),
        ),
        row(
            "Open watches with them: the leader; the other replica",
            format!("{leader_watches}; {follower_watches}"),
            "",
            "",
        ),
    ]
}
