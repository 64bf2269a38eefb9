//! `make soak`: CA rotations under traffic, each with a random fault. `SOAK_ROTATIONS` and `SOAK_SEED` vary it.

mod support;

use support::*;

const FAULTS: [&str; 11] = [
    "nothing",
    "forced",
    "slow reload",
    "leader killed",
    "leader stalled",
    "rollout",
    "scale",
    "eviction",
    "serving Secret deleted",
    "CA Secret deleted",
    "both Secrets deleted",
];

fn main() {
    let number = |name: &str, usual: u64| std::env::var(name).map_or(usual, |text| text.parse().unwrap());
    let (rotations, mut random) = (number("SOAK_ROTATIONS", 100), fastrand::Rng::with_seed(number("SOAK_SEED", 1)));
    let hook = Hook::running("soak", Form::Sidecar, 3, "");
    let traffic = Traffic::start(&hook);
    for rotation in 1..=rotations {
        let (fault, ca) = (FAULTS[random.usize(..FAULTS.len())], hook.ca());
        println!("rotation {rotation} of {rotations}: {fault} ({} admissions so far)", traffic.sent());
        if fault == "slow reload" {
            hook.stall_next_reload();
        }
        let leaf = hook.leaf();
        hook.certkeel(if fault == "forced" { "rotate --ca --force" } else { "rotate --ca" }).ok();
        // The fault falls anywhere in the rotation, which lasts about 50 requests.
        traffic.let_through(random.usize(..50));
        inflict(&hook, fault);
        hook.until_rolled_out();
        until("the switch", || hook.leaf() != leaf);
        hook.until_replaced(&ca);
        until("a steady state", || hook.status()["stage"] == "Steady");
    }
    let (sent, failures) = traffic.finish();
    failures.iter().for_each(|failure| println!("{failure}"));
    println!("{rotations} CA rotations: {sent} admissions sent, {} failed", failures.len());
    assert!(failures.is_empty());
}

fn inflict(hook: &Hook, fault: &str) {
    let lose = |secrets: &[&str]| secrets.iter().for_each(|name| delete(&hook.path(&format!("secrets/{name}"))));
    match fault {
        "leader killed" => hook.kill_leader(),
        "leader stalled" => {
            let (holder, pid) = (hook.holder(), hook.pid(&hook.leader_pod()).unwrap());
            signal(pid, "STOP");
            until("a new leader", || hook.holder() != holder);
            signal(pid, "CONT");
        }
        "rollout" => hook.restart(),
        "scale" => hook.scale(if hook.pods().len() == 3 { 4 } else { 3 }),
        "eviction" => hook.evict_leader(),
        "serving Secret deleted" => lose(&["hook-tls"]),
        "CA Secret deleted" => lose(&["hook-tls-ca"]),
        "both Secrets deleted" => lose(&["hook-tls", "hook-tls-ca"]),
        _ => {}
    }
}
