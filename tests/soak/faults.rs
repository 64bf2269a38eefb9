//! One CA rotation with one fault.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_STANDARD};

use crate::{
    fleet::{Controller, Member, Runner, Shape},
    support::*,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    Nothing,
    Forced,
    SlowReload,
    Rollout,
    Scale,
    BlueAndGreen,
    TwoRevisions,
    ServingSecretDeleted,
    CaSecretDeleted,
    BothSecretsDeleted,
    LeaderKilled,
    LeaderStalled,
    LeaderEvicted,
    LeaderConnectionSick,
    ControllerKilled,
    ControllerConnectionSick,
}

pub fn possible_for(member: &Member) -> Vec<Fault> {
    let mut faults = vec![
        Fault::Nothing,
        Fault::Rollout,
        Fault::Scale,
        Fault::ServingSecretDeleted,
    ];
    if member.runner != Runner::Certificate {
        faults.extend([Fault::CaSecretDeleted, Fault::BothSecretsDeleted]);
    }
    if member.has_own_replicas() {
        faults.push(Fault::LeaderConnectionSick);
    }
    if member.shape == Shape::NeverReloads {
        return faults;
    }
    // To kill the library is to kill the webhook, and a lone Pod is not ready without its sidecar.
    if member.runner == Runner::Sidecar {
        faults.extend([Fault::LeaderKilled, Fault::LeaderStalled]);
    }
    if member.has_own_replicas() {
        faults.extend([Fault::LeaderEvicted, Fault::TwoRevisions]);
    } else if member.shape == Shape::Workers {
        // They hit all of the controller's webhooks, wherever those are in their rotations. So only two draw them.
        faults.extend([Fault::ControllerKilled, Fault::ControllerConnectionSick].repeat(2));
    }
    if member.runner != Runner::Library {
        faults.extend([Fault::SlowReload, Fault::BlueAndGreen]);
    }
    // The promise does not cover `--force` with a slow reload.
    if member.shape == Shape::Plain && member.runner != Runner::Certificate {
        faults.push(Fault::Forced);
    }
    faults
}

/// The fault strikes `moment` after the request. Returns when every Pod serves a leaf of the new CA.
pub fn rotate_with(
    fault: Fault,
    moment: Duration,
    member: &Member,
    hook: &mut Hook,
    controller: &Controller,
) {
    match fault {
        Fault::SlowReload => hook.stall_next_reload(),
        Fault::BlueAndGreen => start_slow_green(hook),
        Fault::TwoRevisions => start_second_revision(hook),
        _ => {}
    }
    let old_ca = signing_ca(member, hook);
    match (member.runner, fault) {
        (Runner::Certificate, _) => hook.request_renewal("root"),
        (_, Fault::Forced) => drop(hook.certkeel("rotate --ca --force").ok()),
        _ => drop(hook.certkeel("rotate --ca").ok()),
    }
    std::thread::sleep(moment);
    inflict(fault, hook, controller);
    until_rotated(member, hook, &old_ca);

    if fault == Fault::BlueAndGreen {
        select(hook, "hook");
    }
    if matches!(fault, Fault::BlueAndGreen | Fault::TwoRevisions) {
        delete(&format!(
            "/apis/apps/v1/namespaces/{}/deployments/green",
            hook.ns
        ));
        until("green to go", || {
            list(&hook.path("pods?labelSelector=revision%3Dgreen")).is_empty()
        });
    }
    hook.until_rolled_out();
}

fn inflict(fault: Fault, hook: &Hook, controller: &Controller) {
    let lose = |secret: &str| delete(&hook.path(&format!("secrets/{secret}")));
    match fault {
        Fault::Nothing | Fault::Forced | Fault::SlowReload | Fault::TwoRevisions => {}
        Fault::Rollout => hook.restart(),
        Fault::Scale => hook.scale(hook.replicas + usize::from(hook.pods().len() == hook.replicas)),
        Fault::BlueAndGreen => select(hook, "green"),
        Fault::ServingSecretDeleted => lose("hook-tls"),
        Fault::CaSecretDeleted => lose("hook-tls-ca"),
        Fault::BothSecretsDeleted => ["hook-tls", "hook-tls-ca"].into_iter().for_each(lose),
        Fault::LeaderKilled => {
            let holder = hook.holder();
            signal(hook.pid(&hook.leader_pod()).unwrap(), "KILL");
            until("a new leader", || hook.holder() != holder);
        }
        Fault::LeaderStalled => {
            let holder = hook.holder();
            let pid = hook.pid(&hook.leader_pod()).unwrap();
            signal(pid, "STOP");
            until("a new leader", || hook.holder() != holder);
            signal(pid, "CONT");
        }
        Fault::LeaderEvicted => hook.evict_leader(),
        Fault::LeaderConnectionSick => {
            silence_connections(&hook.path(&format!("pods/{}", hook.leader_pod())))
        }
        Fault::ControllerKilled => {
            let _turn = controller.turn.lock();
            let holder = controller.holder();
            let pod = controller.leader();
            signal(
                pid_in(&controller.ns, pod.rsplit('/').next().unwrap()).unwrap(),
                "KILL",
            );
            // A new Pod, so that the kubelet's pause before a restart does not grow with each kill.
            delete(&pod);
            until("a new leading controller", || {
                ![&holder, ""].contains(&controller.holder().as_str())
            });
        }
        Fault::ControllerConnectionSick => {
            let _turn = controller.turn.lock();
            silence_connections(&controller.leader());
        }
    }
}

fn signing_ca(member: &Member, hook: &Hook) -> Der {
    if member.runner == Runner::Certificate {
        ders(&hook.stored("root-tls", "tls.crt")).remove(0)
    } else {
        hook.ca()
    }
}

fn until_rotated(member: &Member, hook: &Hook, old_ca: &Der) {
    if member.runner != Runner::Certificate {
        hook.until_replaced(old_ca);
        return until("a steady state", || hook.status()["stage"] == "Steady");
    }
    // A Certificate's old CA stays until its leaves expire.
    until("a new root", || signing_ca(member, hook) != *old_ca);
    let root = [signing_ca(member, hook)];
    let has_followed = |pod: &Value| tls(&address(pod, 8443), &hook.host(), &root).is_some();
    until("the Pods to follow the root", || {
        hook.pods().iter().all(has_followed)
    });
    // It does not witness a Certificate's Pods outside the Service.
    let app = get(&hook.path("services/hook"))["spec"]["selector"]["app"].take();
    let selected = hook.path(&format!("pods?labelSelector=app%3D{}", text(&app)));
    until("the controller to report that", || {
        let Some(leaf) = hook.leaf().map(|leaf| BASE64_STANDARD.encode(leaf)) else {
            return false;
        };
        list(&selected)
            .iter()
            .all(|pod| pod["metadata"]["annotations"].to_string().contains(&leaf))
    });
    until("the renewal to end", || {
        condition(&get(&hook.resource("certificates/root")), "Issuing").is_null()
    });
}

fn start_slow_green(hook: &mut Hook) {
    let usual = std::mem::replace(&mut hook.reload_delay, "4s");
    start_green(hook, "green");
    hook.reload_delay = usual;
}

/// It needs a name that the first does not know.
fn start_second_revision(hook: &mut Hook) {
    hook.flags.push("--ip-address=192.0.2.7".into());
    start_green(hook, "hook");
    hook.flags.pop();
}

fn start_green(hook: &Hook, app: &str) {
    let mut green = hook.second_deployment("green", app);
    green["spec"]["replicas"] = 1.into();
    apply(&[green]);
    hook.until_ready_pods("revision%3Dgreen", 1);
}

fn select(hook: &Hook, app: &str) {
    patch(
        &hook.path("services/hook"),
        json!({"spec": {"selector": {"app": app}}}),
    );
}

/// The connections that a Pod has to the API server lose every packet for 20 s. New ones work.
fn silence_connections(pod: &str) {
    let pod = get(pod);
    let pod_ip = text(&pod["status"]["podIP"]);
    let sockets = tool(
        &format!("ss -Htn state established sport = :6443 dst {pod_ip}"),
        "",
    )
    .ok();
    let ports: Vec<&str> = sockets
        .lines()
        .filter_map(|line| line.trim().rsplit(':').next())
        .collect();
    assert!(!ports.is_empty(), "Pod {} has no connection", name(&pod));
    let change_rules = |action: &str| {
        for port in &ports {
            tool(
                &format!("iptables -w {action} INPUT -p tcp -s {pod_ip} --sport {port} -j DROP"),
                "",
            )
            .ok();
            tool(
                &format!("iptables -w {action} OUTPUT -p tcp -d {pod_ip} --dport {port} -j DROP"),
                "",
            )
            .ok();
        }
    };
    change_rules("--insert");
    std::thread::sleep(Duration::from_secs(20));
    change_rules("--delete");
}
