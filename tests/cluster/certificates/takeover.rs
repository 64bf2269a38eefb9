//! Taking over from cert-manager, and standing back for it. Its Secrets are made here with OpenSSL.

use crate::support::*;

const THEIR_LEASE: &str =
    "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/cert-manager-controller";

/// A Secret with the type and the annotations that cert-manager gives it.
fn leave_secret(hook: &Hook, certificate: &str, issuer: &str, pair: &Issued, ca: &Issued) {
    let annotations = json!({"cert-manager.io/certificate-name": certificate, "cert-manager.io/issuer-name": issuer,
        "cert-manager.io/issuer-kind": "", "cert-manager.io/issuer-group": ""});
    let data = json!({"tls.crt": pair.cert, "tls.key": pair.traditional_key(), "ca.crt": ca.cert});
    let metadata = json!({"name": format!("{certificate}-tls"), "annotations": annotations});
    create(
        &hook.path("secrets"),
        &json!({"type": "kubernetes.io/tls", "metadata": metadata, "stringData": data}),
    );
}

fn with_bundle(mut objects: Vec<Value>, ca: &Issued) -> Vec<Value> {
    let configuration = find(&mut objects, "ValidatingWebhookConfiguration");
    configuration["webhooks"][0]["clientConfig"]["caBundle"] = encoded(&ca.cert).into();
    objects
}

/// Options for a certificate that is halfway through the usual 90 days.
fn half_used() -> String {
    let date = |days: i64| {
        (jiff::Timestamp::now() + jiff::SignedDuration::from_hours(24 * days))
            .strftime("%Y%m%d%H%M%SZ")
    };
    format!("{RSA} -not_before {} -not_after {}", date(-45), date(45))
}

#[test]
fn what_cert_manager_left_is_kept_until_it_is_due_and_then_moves_under_traffic() {
    let hook = Hook::with_certificates("takeover", 1);
    let names = format!(
        "-addext subjectAltName=critical,DNS:{} -addext basicConstraints=critical,CA:FALSE",
        hook.host()
    );
    let alone = issue("/", &format!("{} {names}", half_used()), None);
    leave_secret(&hook, "hook", "self", &alone, &alone);
    let root = new_ca("/CN=root", &half_used(), None);
    let under = root.leaf("/", &format!("peer.{}.svc", hook.ns), &half_used());
    leave_secret(&hook, "root", "self", &root, &root);
    leave_secret(&hook, "peer", "ca", &under, &root);
    let mut peer = with_bundle(hook.sibling("peer"), &root);
    let configuration = find(&mut peer, "ValidatingWebhookConfiguration");
    *configuration = hook.injected_from("peer", configuration.take());
    apply(&[with_bundle(hook.annotated_manifests(), &alone), peer].concat());
    hook.until_admitting();
    hook.until_sibling_called("peer");

    let traffic = [
        Traffic::start(&hook),
        Traffic::to(&hook, &hook.probe_of("peer")),
    ];
    let leaves = [
        hook.certificate("hook", "self", json!({})),
        hook.certificate("peer", "ca", json!({})),
    ];
    apply(&[&hook.ca_chain(), &leaves[..]].concat());
    for (name, left) in [("hook", &alone), ("root", &root), ("peer", &under)] {
        hook.until_issued(name);
        let secret = format!("{name}-tls");
        until("adoption", || {
            get(&hook.path(&format!("secrets/{secret}")))["metadata"]["annotations"]["certkeel.io/adopted"]
                == "true"
        });
        assert_eq!(
            ders(&hook.stored(&secret, "tls.crt")),
            [left.der()],
            "{name}"
        );
    }
    assert_eq!(hook.bundle(), [alone.der()]);

    hook.change_certificate("hook", json!({"renewBefore": "1200h"}));
    hook.renew("root");
    until("both leaves to move", || {
        hook.leaf() != Some(alone.der()) && hook.is_signed_by("peer-tls", "root-tls")
    });
    assert_ne!(ders(&hook.stored("peer-tls", "tls.crt")), [under.der()]);
    hook.until_served();
    traffic.into_iter().for_each(Traffic::assert_none_failed);
}

#[test]
fn nothing_is_written_while_cert_manager_is_installed_restarts_or_comes_back() {
    let hook = Hook::with_certificates("alone-cert-manager", 0);
    let until_state = |state: &str| {
        let pod = hook.leading_controller();
        until(state, || {
            http_get(&address(&pod, 9797), "/status").1.contains(state)
        });
    };
    let theirs = hook.configuration("Validating", "cert-manager-webhook");
    create(VALIDATING, &theirs);
    until_state("cert-manager-webhook exists");
    let written =
        || ["secrets", "certificates", "issuers"].map(|resource| hook.writes(resource).len());
    apply(&[
        hook.issuer("self", None),
        hook.certificate("hook", "self", json!({})),
    ]);

    // It is restarted: the Lease is held, released, and held again. Then only its configuration is uninstalled.
    let held = || {
        let now = jiff::Timestamp::now()
            .strftime("%Y-%m-%dT%H:%M:%S.000000Z")
            .to_string();
        json!({"holderIdentity": "cert-manager", "renewTime": now, "leaseDurationSeconds": 60})
    };
    let lease = json!({"metadata": {"name": "cert-manager-controller"}, "spec": held()});
    create(THEIR_LEASE.rsplit_once('/').unwrap().0, &lease);
    patch(THEIR_LEASE, json!({"spec": {"holderIdentity": ""}}));
    let renewed = get(&hook.controller_lease())["spec"]["renewTime"].clone();
    until("the controller to have had time", || {
        get(&hook.controller_lease())["spec"]["renewTime"] != renewed
    });
    patch(THEIR_LEASE, json!({"spec": held()}));
    delete(&format!("{VALIDATING}/cert-manager-webhook"));
    until_state("cert-manager-controller is held");
    assert_eq!(written(), [0; 3]);

    delete(THEIR_LEASE);
    hook.until_issued("hook");
    create(VALIDATING, &theirs);
    until_state("cert-manager-webhook exists");
    let leaf = hook.leaf();
    hook.request_renewal("hook");
    let renewed = get(&hook.controller_lease())["spec"]["renewTime"].clone();
    until("the controller to have had time", || {
        get(&hook.controller_lease())["spec"]["renewTime"] != renewed
    });
    assert_eq!(hook.leaf(), leaf);
    delete(&format!("{VALIDATING}/cert-manager-webhook"));
    until("the request to be answered", || hook.leaf() != leaf);
}
