//! Runs one CA rotation of one webhook with one fault.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_STANDARD};

use crate::{
    fleet::{Controller, Manager, Reloading, SETTLE, WebhookKind},
    support::*,
};

/// What goes wrong, or merely happens, during a rotation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    Nothing,
    /// The rotation is requested with `--force`.
    Forced,
    /// One Pod takes 15 s to load its next leaf.
    SlowReload,
    Rollout,
    Scale,
    /// The Service switches to a second Deployment that reloads slowly.
    BlueAndGreen,
    /// A second Deployment with other flags runs behind the same Service.
    TwoRevisions,
    ServingSecretDeleted,
    CaSecretDeleted,
    BothSecretsDeleted,
    LeaderKilled,
    /// The leader is stopped until another replica has taken the Lease.
    LeaderStalled,
    LeaderEvicted,
    /// The leader's open connections to the API server lose every packet for a while.
    LeaderConnectionSilent,
    ControllerKilled,
    /// The same happens to the leading controller.
    ControllerConnectionSilent,
}

/// The faults that certkeel should survive for this webhook. One that is listed twice is drawn
/// twice as often.
pub fn possible_for(webhook_kind: &WebhookKind) -> Vec<Fault> {
    let mut faults = vec![Fault::Nothing, Fault::Rollout, Fault::Scale];
    // certkeel does not write the Secret of such a webhook, so it cannot make up for a lost one.
    if webhook_kind.manager == Manager::OtherIssuer {
        faults.extend([Fault::SlowReload, Fault::BlueAndGreen]);
        return faults;
    }
    faults.push(Fault::ServingSecretDeleted);
    if webhook_kind.has_ca_secret() {
        faults.extend([Fault::CaSecretDeleted, Fault::BothSecretsDeleted]);
    }
    if webhook_kind.has_own_replicas() {
        faults.push(Fault::LeaderConnectionSilent);
    }
    if webhook_kind.reloading == Reloading::NeverReloads {
        return faults;
    }
    // Only a sidecar can be killed harmlessly. Killing the library kills the webhook too, and a
    // webhook with one Pod, which has returned above, is not ready without its sidecar.
    if webhook_kind.manager == Manager::Sidecar {
        faults.extend([Fault::LeaderKilled, Fault::LeaderStalled]);
    }
    if webhook_kind.has_own_replicas() {
        faults.extend([Fault::LeaderEvicted, Fault::TwoRevisions]);
    } else if webhook_kind.reloading == Reloading::Workers {
        // These faults hit all of the controller's webhooks, at whatever point of their rotations.
        // So only two webhooks draw them.
        faults.extend([Fault::ControllerKilled, Fault::ControllerConnectionSilent].repeat(2));
    }
    if webhook_kind.manager != Manager::Library {
        faults.extend([Fault::SlowReload, Fault::BlueAndGreen]);
    }
    // certkeel's guarantee does not cover `--force` for a webhook that reloads slowly.
    if webhook_kind.reloading == Reloading::Plain && webhook_kind.has_ca_secret() {
        faults.push(Fault::Forced);
    }
    faults
}

/// Requests a CA rotation, and injects the fault `fault_delay` later. Returns when every Pod serves
/// a leaf of the new CA.
pub fn rotate_with(
    fault: Fault,
    fault_delay: Duration,
    webhook_kind: &WebhookKind,
    hook: &mut TestWebhook,
    controller: &Controller,
) {
    match fault {
        Fault::SlowReload => hook.stall_next_reload(),
        Fault::BlueAndGreen => start_slow_green(hook),
        Fault::TwoRevisions => start_second_revision(hook),
        _ => {}
    }
    let old_ca = signing_ca(webhook_kind, hook);
    match (webhook_kind.manager, fault) {
        (Manager::Certificate(_), _) => hook.request_renewal("root"),
        (Manager::OtherIssuer, _) => rotate_as_other_issuer(hook),
        (_, Fault::Forced) => {
            hook.certkeel("rotate --ca --force").expect_success();
        }
        _ => {
            hook.certkeel("rotate --ca").expect_success();
        }
    }
    std::thread::sleep(fault_delay);
    inject_fault(fault, hook, controller);
    wait_until_rotated(webhook_kind, hook, &old_ca);

    // Remove the second Deployment, so that the next rotation starts from the usual state.
    if fault == Fault::BlueAndGreen {
        select_pods(hook, "hook");
    }
    if matches!(fault, Fault::BlueAndGreen | Fault::TwoRevisions) {
        delete(&format!(
            "/apis/apps/v1/namespaces/{}/deployments/green",
            hook.ns
        ));
        wait_until("green to go", || {
            list(&hook.path("pods?labelSelector=revision%3Dgreen")).is_empty()
        });
    }
    hook.wait_until_rolled_out();
}

/// Replaces the CA as a careful issuer does: the bundle gets the new CA beside the old ones, and the
/// Secret follows when the API servers have seen it.
///
/// No old CA is ever removed. This issuer cannot know when the last worker has reloaded, and the
/// next rotation may begin before then.
fn rotate_as_other_issuer(hook: &TestWebhook) {
    let configuration = get(&hook.configuration_path());
    let old_cas = decode_base64(&configuration["webhooks"][0]["clientConfig"]["caBundle"]);
    let new_ca = new_ca("/CN=theirs", P256, None);
    hook.set_bundle(&(old_cas + &new_ca.cert));
    std::thread::sleep(SETTLE);
    hook.put_new_leaf(&new_ca, P256);
}

fn inject_fault(fault: Fault, hook: &TestWebhook, controller: &Controller) {
    let delete_secret = |secret: &str| delete(&hook.path(&format!("secrets/{secret}")));
    match fault {
        Fault::Nothing | Fault::Forced | Fault::SlowReload | Fault::TwoRevisions => {}
        Fault::Rollout => hook.restart(),
        Fault::Scale => {
            // Alternate between the usual number of replicas and one more.
            let has_usual_size = hook.pods().len() == hook.replicas;
            hook.scale(hook.replicas + usize::from(has_usual_size));
        }
        Fault::BlueAndGreen => select_pods(hook, "green"),
        Fault::ServingSecretDeleted => delete_secret("hook-tls"),
        Fault::CaSecretDeleted => delete_secret("hook-tls-ca"),
        Fault::BothSecretsDeleted => {
            delete_secret("hook-tls");
            delete_secret("hook-tls-ca");
        }
        Fault::LeaderKilled => {
            let holder = hook.lease_holder();
            signal(hook.pid(&hook.leader_pod()).unwrap(), "KILL");
            wait_until("a new leader", || hook.lease_holder() != holder);
        }
        Fault::LeaderStalled => {
            let holder = hook.lease_holder();
            let pid = hook.pid(&hook.leader_pod()).unwrap();
            signal(pid, "STOP");
            wait_until("a new leader", || hook.lease_holder() != holder);
            signal(pid, "CONT");
        }
        Fault::LeaderEvicted => hook.evict_leader(),
        Fault::LeaderConnectionSilent => {
            silence_connections(&hook.path(&format!("pods/{}", hook.leader_pod())))
        }
        Fault::ControllerKilled => {
            let _guard = controller.fault_lock.lock();
            let holder = controller.lease_holder();
            let pod = controller.leader();
            let pod_name = pod.rsplit('/').next().unwrap();
            signal(pid_in(&controller.ns, pod_name).unwrap(), "KILL");
            // Replace the Pod, so that the kubelet's restart back-off does not grow with each kill.
            delete(&pod);
            wait_until("a new leading controller", || {
                ![&holder, ""].contains(&controller.lease_holder().as_str())
            });
        }
        Fault::ControllerConnectionSilent => {
            let _guard = controller.fault_lock.lock();
            silence_connections(&controller.leader());
        }
    }
}

fn signing_ca(webhook_kind: &WebhookKind, hook: &TestWebhook) -> Der {
    if webhook_kind.has_certificate() {
        parse_certificates(&hook.secret_value("root-tls", "tls.crt")).remove(0)
    } else {
        hook.ca()
    }
}

fn wait_until_rotated(webhook_kind: &WebhookKind, hook: &TestWebhook, old_ca: &Der) {
    if webhook_kind.has_ca_secret() {
        hook.wait_until_ca_replaced(old_ca);
        wait_until("a steady state", || hook.status()["stage"] == "Steady");
        return;
    }
    // The old CA stays in the bundle here, so the rotation ends when the Pods have followed.
    wait_until("a new root", || signing_ca(webhook_kind, hook) != *old_ca);
    let root = [signing_ca(webhook_kind, hook)];
    let serves_under_root =
        |pod: &Value| connect_tls(&pod_address(pod, WEBHOOK_PORT), &hook.host(), &root).is_some();
    wait_until("the Pods to follow the root", || {
        hook.pods().iter().all(serves_under_root)
    });
    if webhook_kind.has_certificate() {
        wait_until_renewal_ends(hook);
    }
}

/// Waits until the controller has seen the Pods serve a Certificate's new leaf, and has ended the
/// renewal of the root.
fn wait_until_renewal_ends(hook: &TestWebhook) {
    // For a Certificate, the controller probes only the Pods that the Service selects.
    let app = get(&hook.path("services/hook"))["spec"]["selector"]["app"].take();
    let selected = hook.path(&format!("pods?labelSelector=app%3D{}", text(&app)));
    wait_until("the controller to report that", || {
        let Some(leaf) = hook.leaf().map(|leaf| BASE64_STANDARD.encode(leaf)) else {
            return false;
        };
        list(&selected)
            .iter()
            .all(|pod| pod["metadata"]["annotations"].to_string().contains(&leaf))
    });
    wait_until("the renewal to end", || {
        condition(
            &get(&hook.cert_manager_path("certificates/root")),
            "Issuing",
        )
        .is_null()
    });
}

fn start_slow_green(hook: &mut TestWebhook) {
    let usual = hook.reload_delay;
    hook.reload_delay = "4s";
    start_green(hook, "green");
    hook.reload_delay = usual;
}

/// Starts a revision behind the same Service that needs a name that the first does not know.
fn start_second_revision(hook: &mut TestWebhook) {
    hook.flags.push("--ip-address=192.0.2.7".into());
    start_green(hook, "hook");
    hook.flags.pop();
}

/// Starts the Deployment `green` with one Pod, which has the label `app=<app>`.
fn start_green(hook: &TestWebhook, app: &str) {
    let mut green = hook.second_deployment("green", app);
    green["spec"]["replicas"] = 1.into();
    apply(&[green]);
    hook.wait_for_ready_pods("revision%3Dgreen", 1);
}

/// Points the Service at the Pods with the label `app=<app>`.
fn select_pods(hook: &TestWebhook, app: &str) {
    patch(
        &hook.path("services/hook"),
        json!({"spec": {"selector": {"app": app}}}),
    );
}

/// Drops every packet of the open connections from the Pod at that API path to the API server, for
/// 20 s. New connections work.
fn silence_connections(pod: &str) {
    let pod = get(pod);
    let pod_ip = text(&pod["status"]["podIP"]);
    let sockets = run_line(
        &format!("ss -Htn state established sport = :6443 dst {pod_ip}"),
        "",
    )
    .expect_success();
    let ports: Vec<&str> = sockets
        .lines()
        .filter_map(|line| line.trim().rsplit(':').next())
        .collect();
    assert!(!ports.is_empty(), "Pod {} has no connection", name(&pod));
    let change_rules = |action: &str| {
        for port in &ports {
            run_line(
                &format!("iptables -w {action} INPUT -p tcp -s {pod_ip} --sport {port} -j DROP"),
                "",
            )
            .expect_success();
            run_line(
                &format!("iptables -w {action} OUTPUT -p tcp -d {pod_ip} --dport {port} -j DROP"),
                "",
            )
            .expect_success();
        }
    };
    change_rules("--insert");
    std::thread::sleep(Duration::from_secs(20));
    change_rules("--delete");
}
