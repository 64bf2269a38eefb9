//! Whatever a user writes in one namespace, renewals in another go on.

use crate::support::*;

/// A webhook with 30-second leaves under traffic, and a user who edits another namespace.
struct SharedCluster {
    traffic: Traffic,
    tenant: Tenant,
    hook: TestWebhook,
}

impl SharedCluster {
    fn new(label: &str) -> Self {
        let hook = TestWebhook::new(label, Mode::Bare, 1, "--cert-lifetime=30s");
        let tenant = Tenant::beside(&hook);
        apply(&[hook.manifests(), vec![hook.issuer("self", None)]].concat());
        hook.label_for_controller("hook");
        hook.wait_until_admitting();
        let traffic = Traffic::start(&hook);
        Self {
            traffic,
            tenant,
            hook,
        }
    }

    /// Checks that a new Certificate is issued and the leaf is renewed, with no failed request and
    /// no change of leader. Ends the traffic.
    fn assert_undisturbed(self) -> (TestWebhook, Tenant) {
        let Self {
            traffic,
            tenant,
            hook,
        } = self;
        apply(&[hook.certificate("new", "self", json!({}))]);
        hook.wait_until_issued("new");
        let leaf = hook.leaf();
        wait_until("a renewal", || hook.leaf() != leaf);
        traffic.assert_none_failed();
        assert_eq!(
            get(&hook.controller_lease_path())["spec"]["leaseTransitions"],
            0
        );
        (hook, tenant)
    }
}

#[test]
fn oversized_objects_and_slow_keys_affect_only_themselves() {
    let cluster = SharedCluster::new("alone-oversized");
    let SharedCluster { tenant, hook, .. } = &cluster;
    let home = &tenant.home;
    tenant.add_oversized_certificates();
    tenant.add_wordy_services(1);
    tenant.add_service_with_many_keys();
    tenant.churn_slow_certificate();

    let message = home.wait_for_ready_reason("certificates/large-3", "LimitExceeded");
    assert!(message.contains("bytes, and the limit is"), "{message}");
    home.wait_for_warning("keys", "LimitExceeded", "private keys");
    home.wait_for_warning("wordy-0", "LimitExceeded", "labels and annotations");
    let named = format!("Certificate {}/deep is not served", home.ns);
    assert!(hook.logs().contains(&named));

    // A new leader's first lists meet the same objects. With one replica, the handover can take
    // longer than the leaf has left, so it is made without traffic.
    let (hook, tenant) = cluster.assert_undisturbed();
    delete(&hook.path(&format!("pods/{}", name(&hook.leading_controller()))));
    apply(&[hook.certificate("after-restart", "self", json!({}))]);
    hook.wait_until_issued("after-restart");
    hook.certkeel("status --wait").expect_success();
    let wordy = get(&tenant.home.path("services/wordy-0"));
    assert!(wordy["metadata"]["annotations"]["certkeel.io/report"].is_null());
}

#[test]
fn a_users_lease_and_forged_restarts_stop_nothing_elsewhere() {
    let mut cluster = SharedCluster::new("forged");
    cluster.hook.reload_delay = "1000h";
    let SharedCluster { tenant, hook, .. } = &cluster;
    tenant.add_service_with_forged_restarts();
    tenant.add_certificate("own", json!({}));
    tenant.home.wait_until_issued("own");
    tenant.add_cert_manager_lease();
    tenant
        .home
        .wait_for_warning("own", "StandingBack", "delete that Lease");
    let mut lookalike =
        hook.configuration("Validating", &format!("{}-cert-manager-webhook", hook.ns));
    lookalike["webhooks"] = json!([]);
    create(VALIDATING, &lookalike);

    // A webhook that never reloads is still restarted.
    apply(&hook.sibling("frozen"));
    hook.annotate("services/frozen", "restart-after", "1s");
    patch(
        &hook.path("services/frozen"),
        json!({"metadata": {"labels": {"certkeel.io/managed": "true"}}}),
    );
    hook.wait_until_sibling_called("frozen");
    hook.annotate("secrets/frozen-tls", "rotate", "leaf");
    wait_until("the restart", || {
        !hook.events("WorkloadRestarted").is_empty()
    });
    cluster.assert_undisturbed();
}

#[test]
fn a_service_cannot_overwrite_or_delete_what_is_not_its_own() {
    let cluster = SharedCluster::new("overwrite");
    let tenant = &cluster.tenant;
    let home = &tenant.home;

    // The Service may sign with a CA, and asks to adopt it.
    let ca = new_ca("/CN=ca", P256, None);
    home.put_secret("ca", &[("tls.crt", &ca.cert), ("tls.key", &ca.key)]);
    home.annotate("secrets/ca", "services", "signer");
    tenant.add_service("signer", &[("secret", "ca"), ("adopt", "true")]);
    home.wait_for_warning("signer", "SecretNotWritable", "a CA under tls.crt");

    // The Service claims a missing Secret, and the Secret's real owner fills it later.
    tenant.add_service("squatter", &[("secret", "database")]);
    wait_until("the Secret", || {
        !home.secret_value("database", "tls.crt").is_empty()
    });
    home.put_secret("database", &[("password", "theirs")]);
    wait_until("the Service to stop owning it", || {
        get(&home.path("secrets/database"))["metadata"]["ownerReferences"].is_null()
    });
    home.annotate("services/squatter", "ca-name", "password");
    home.wait_for_warning("squatter", "SecretNotWritable", "under password");

    // A Certificate names the Service's CA Secret.
    let before = get(&home.path("secrets/database-ca"));
    tenant.add_certificate("thief", json!({"secretName": "database-ca"}));
    home.wait_for_ready_reason("certificates/thief", "IncorrectCertificate");
    assert_eq!(get(&home.path("secrets/database-ca")), before);

    assert_eq!(home.secret_value("ca", "tls.key"), ca.key);
    assert_eq!(home.secret_value("database", "password"), "theirs");
    cluster.assert_undisturbed();
}

#[test]
fn a_service_that_asks_for_anothers_secret_disturbs_neither_its_renewal_nor_its_marks() {
    let cluster = SharedCluster::new("newcomer");
    let tenant = &cluster.tenant;
    let home = &tenant.home;
    let has_leaf = || !home.secret_value("owner-tls", "tls.crt").is_empty();
    let secret_path = home.path("secrets/owner-tls");

    // The newcomer is the older Service, and has the name that sorts first.
    tenant.add_service("a-newcomer", &[]);
    tenant.add_service("owner", &[("secret", "owner-tls")]);
    wait_until("the owner's leaf", has_leaf);
    home.annotate("services/a-newcomer", "secret", "owner-tls");
    home.wait_for_warning("a-newcomer", "ConsentMissing", "owner-tls");
    delete(&secret_path);
    wait_until("the owner's new leaf", has_leaf);
    assert_eq!(
        get(&secret_path)["metadata"]["labels"]["certkeel.io/service"],
        "owner"
    );
    let (hook, tenant) = cluster.assert_undisturbed();

    // With the controller away, forged settings stay as they are.
    delete(&hook.controller_deployment_path());
    wait_until("the controller to stop", || {
        hook.controller_pods().is_empty()
    });
    let home = &tenant.home;
    let forged = json!({"service": "owner", "shared-with": "a-newcomer", "secret": "owner-tls", "controller": hook.ns});
    home.annotate("services/a-newcomer", "settings", forged.to_string());
    let untouched = || {
        [
            "secrets/owner-tls",
            "secrets/owner-tls-ca",
            "services/owner",
        ]
        .map(|tail| get(&home.path(tail)))
    };
    let before = untouched();
    let command = format!("certkeel uninstall --service a-newcomer -n {}", home.ns);
    assert!(
        run_line(&command, "")
            .expect_success()
            .contains("left as it is")
    );
    assert_eq!(untouched(), before);
}

#[test]
fn a_certificate_stops_when_cert_manager_rewrites_its_secret() {
    let hook = TestWebhook::with_certificates("rewritten", 0);
    apply(&[
        hook.issuer("self", None),
        hook.certificate("hook", "self", json!({})),
    ]);
    hook.wait_until_issued("hook");
    let ca = new_ca("/CN=theirs", P256, None);
    let leaf = ca.issue_leaf("/", &hook.host(), RSA);
    patch(
        &hook.path("secrets/hook-tls?fieldManager=cert-manager-certificates-issuing"),
        json!({"stringData": {"tls.crt": leaf.cert, "tls.key": leaf.key, "ca.crt": ca.cert}}),
    );
    hook.wait_for_warning("hook", "RivalIssuer", "cert-manager wrote it");
    let marks = || get(&hook.path("secrets/hook-tls"))["metadata"]["annotations"].clone();
    assert!(marks()["certkeel.io/adopted"].is_null());

    hook.annotate("secrets/hook-tls", "leaf", Value::Null);
    wait_until("the adoption", || marks()["certkeel.io/adopted"] == "true");
}

#[test]
fn a_second_controller_leaves_a_service_to_the_first_until_that_has_gone() {
    let hook = TestWebhook::running_under_controller("alone-second", 1, "");
    let second = hook.neighbour("second");
    let mut objects = second
        .cluster_wide_controller_manifests(&format!("--namespaces {},{}", hook.ns, second.ns));
    find_kind(&mut objects, "Deployment")["spec"]["replicas"] = 1.into();
    apply(&objects);
    hook.wait_for_warning("hook", "OtherController", &hook.ns);

    let traffic = Traffic::start(&hook);
    hook.certkeel("rotate --ca --wait").expect_success();
    assert!(second.writes("services").is_empty() && second.writes("secrets").is_empty());

    delete(&hook.controller_deployment_path());
    wait_until("the second controller to take over", || {
        let service = get(&hook.path("services/hook"));
        text(&service["metadata"]["annotations"]["certkeel.io/settings"]).contains(&second.ns)
    });
    traffic.assert_none_failed();
}

#[test]
fn the_documented_command_takes_the_rights_of_certificates_away() {
    let hook = TestWebhook::with_certificates("rights", 0);
    let may_list = || {
        let certificates = hook.cert_manager_path("certificates");
        call_as(Some(&hook.controller_account()), "GET", &certificates, None).is_ok()
    };
    assert!(may_list());
    let manifests = |flags: &str| hook.controller_manifests_with(1, flags);
    apply(&manifests(""));
    let all = manifests("--certificates --aggregate-roles");
    let command = "kubectl delete --ignore-not-found -l certkeel.io/component=certificates -f -";
    run_line(command, &as_list(&all)).expect_success();
    wait_until("the rights to go", || !may_list());
    hook.wait_for_ready_pods(CONTROLLER_PODS, 1);
    assert!(call("GET", &hook.controller_deployment_path(), None).is_ok());
}
